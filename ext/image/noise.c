/* Noise of any distribution and type, as picks from a table of its quantiles. */
#include <string.h>

#include "effects.h"
#include "order.h"

enum { PICKS = 64 / NOISE_BITS }; /* From each 64-bit number of the SplitMix64 generator. */

INLINE void fill(const uint8_t *levels, size_t item, uint64_t state, size_t count, uint8_t *out) {
    for (size_t at = 0; at < count; at += PICKS) {
        state += ORDER_GOLDEN;
        uint64_t bits = order_scramble(state);
        for (size_t i = 0; i < PICKS && at + i < count; i++) {
            memcpy(out + (at + i) * item, levels + bits % (1 << NOISE_BITS) * item, item);
            bits >>= NOISE_BITS;
        }
    }
}

void noise(const uint8_t *levels, size_t item_bytes, uint64_t key, size_t count, uint8_t *out) {
    if (item_bytes == 1) {
        fill(levels, 1, key, count, out);
    } else if (item_bytes == 2) {
        fill(levels, 2, key, count, out);
    } else if (item_bytes == 4) {
        fill(levels, 4, key, count, out);
    } else {
        fill(levels, item_bytes, key, count, out);
    }
}
