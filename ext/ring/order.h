/* Hashing and shuffling as pure functions. Saved loader states rely on these exact values. */
#ifndef RINGLOAD_ORDER_H
#define RINGLOAD_ORDER_H

#include <stdint.h>

/* 2^64 divided by the golden ratio: the step between SplitMix64's states. */
#define ORDER_GOLDEN 0x9e3779b97f4a7c15u

/* SplitMix64's finaliser: a bijection in which every input bit affects every output bit. */
static inline uint64_t order_scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

static inline uint64_t order_hash(uint64_t key, uint64_t value) {
    return order_scramble(order_scramble(key + ORDER_GOLDEN) ^ value);
}

/* The image of `position` under the permutation of [0, size) that `key` selects: a Feistel
 * network over the next power of two, applied again until it lands inside. Narrow halves reach
 * too few permutations, so the domain has at least 6 bits and small ones get more rounds. */
static inline uint64_t order_permute(uint64_t key, uint64_t size, uint64_t position) {
    enum { MIN_BITS = 6, SMALL_BITS = 12, SMALL_ROUNDS = 12, ROUNDS = 6 };
    int bits = size <= 1 << MIN_BITS ? MIN_BITS : 64 - __builtin_clzll(size - 1);
    int low_bits = bits / 2;
    int rounds = bits < SMALL_BITS ? SMALL_ROUNDS : ROUNDS;
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1;
    uint64_t high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    do {
        uint64_t low = position & low_mask;
        uint64_t high = position >> low_bits;
        uint64_t round_key = key;
        for (int round = 0; round < rounds; round += 2) {
            round_key += ORDER_GOLDEN;
            low ^= order_scramble(round_key ^ high) & low_mask;
            round_key += ORDER_GOLDEN;
            high ^= order_scramble(round_key ^ low) & high_mask;
        }
        position = high << low_bits | low;
    } while (position >= size);
    return position;
}

#endif
