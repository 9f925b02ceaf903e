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

/* A Feistel network over the power of two above `size`. Narrow halves reach too few permutations,
 * so the domain has at least 6 bits and small ones get more rounds. */
static inline uint64_t order_network(uint64_t key, uint64_t size, uint64_t position) {
    enum { MIN_BITS = 6, SMALL_BITS = 12, SMALL_ROUNDS = 12, ROUNDS = 6 };
    int bits = size <= 1 << MIN_BITS ? MIN_BITS : 64 - __builtin_clzll(size - 1);
    int low_bits = bits / 2;
    int rounds = bits < SMALL_BITS ? SMALL_ROUNDS : ROUNDS;
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1;
    uint64_t high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    uint64_t low = position & low_mask;
    uint64_t high = position >> low_bits;
    for (int round = 0; round < rounds; round += 2) {
        key += ORDER_GOLDEN;
        low ^= order_scramble(key ^ high) & low_mask;
        key += ORDER_GOLDEN;
        high ^= order_scramble(key ^ low) & high_mask;
    }
    return high << low_bits | low;
}

/* The image of `position` under the permutation of [0, size) that `key` selects: the network,
 * applied again until it lands inside. */
static inline uint64_t order_permute(uint64_t key, uint64_t size, uint64_t position) {
    do {
        position = order_network(key, size, position);
    } while (position >= size);
    return position;
}

/* The same for many positions, in place. They take turns, so that none waits for its multiplier,
 * and whether one has landed is no branch. */
static inline void order_permute_all(uint64_t key, uint64_t size, uint64_t *positions,
                                     uint64_t count) {
    enum { AT_ONCE = 256 };
    uint64_t *outside[AT_ONCE];
    for (uint64_t first = 0; first < count; first += AT_ONCE) {
        uint64_t left = count - first < AT_ONCE ? count - first : AT_ONCE;
        for (uint64_t n = 0; n < left; n++) {
            outside[n] = positions + first + n;
        }
        while (left) {
            for (uint64_t n = 0; n < left; n++) {
                *outside[n] = order_network(key, size, *outside[n]);
            }
            uint64_t kept = 0;
            for (uint64_t n = 0; n < left; n++) {
                outside[kept] = outside[n];
                kept += *outside[n] >= size;
            }
            left = kept;
        }
    }
}

#endif
