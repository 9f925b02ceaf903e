/* Undoes PNG's filters on any processor. */
#include "png_rows.h"

#include <string.h>

/* Two pixels, of up to four channels each. */
typedef int16_t lanes __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));
typedef uint8_t packed __attribute__((vector_size(8)));
typedef uint32_t packed_halves __attribute__((vector_size(8)));

static inline lanes load(const uint8_t *first, const uint8_t *second) {
    uint32_t a, b;
    memcpy(&a, first, 4);
    memcpy(&b, second, 4);
    return __builtin_convertvector((packed)(packed_halves){a, b}, lanes);
}

static inline void store(lanes pixels, uint8_t *first, uint8_t *second) {
    packed_halves both = (packed_halves) __builtin_convertvector(pixels, packed);
    uint32_t a = both[0];
    uint32_t b = both[1];
    memcpy(first, &a, 4);
    memcpy(second, &b, 4);
}

/* How far Paeth's guess is from the corner. This form has the fewest steps that wait for `left`. */
static inline lanes paeth_offset(lanes left, lanes up, lanes corner) {
    lanes limit = 3 * corner - up - left;
    lanes low;
    lanes high;
    for (int i = 0; i < 8; i++) {
        low[i] = left[i] < up[i] ? left[i] : up[i];
    }
    for (int i = 0; i < 8; i++) {
        high[i] = left[i] > up[i] ? left[i] : up[i];
    }
    return ((low - corner) & ~(high > limit)) + ((high - corner) & ~(limit > low));
}

/* Undoes Paeth's filter on `line`, and the filter of the line after it. Each pixel waits for the
 * one before it, so the next row is done alongside, two pixels behind, in the vectors' second
 * halves. With some neighbours masked to zero, Paeth's rule gives every other filter but the
 * average. The caller discards `next_out` in that case. */
static void paeth_pair(const uint8_t *line, const uint8_t *above, ptrdiff_t bytes, int step,
                       uint8_t *out, uint8_t *next_out) {
    const uint8_t *next = line + 1 + bytes;
    uint64_t all = 0x00ff00ff00ff00ffu; /* Keeps the byte in each of a pixel's four lanes. */
    uint64_t paeth = *next == PAETH ? all : 0;
    lanes uses_left = (lanes)(halves){all, *next == SUB ? all : paeth};
    lanes uses_up = (lanes)(halves){all, *next == UP ? all : paeth};
    lanes uses_corner = (lanes)(halves){all, paeth};
    lanes begun = (lanes)(halves){all, 0};
    lanes left = {0};
    lanes corner = {0};
    lanes last = {0};
    lanes before_last = {0};
    ptrdiff_t at = 0;
    ptrdiff_t behind = -2 * step;
    while (behind < bytes) {
        if (!behind) {
            begun = (lanes)(halves){all, all};
        }
        halves up_first = (halves)load(above + at, above + at);
        lanes up = (lanes)(halves){up_first[0], ((halves)before_last)[0]} & uses_up;
        lanes sum = (load(line + 1 + at, next + 1 + behind) & begun) + corner +
                    paeth_offset(left, up, corner);
        before_last = last;
        last = sum & UINT8_MAX;
        left = sum & uses_left;
        corner = up & uses_corner;
        store(last, out + at, next_out + behind);
        at += step;
        behind += step;
    }
}

/* Undoes SUB, or with `average` AVERAGE, a pixel at a time. */
static inline __attribute__((always_inline)) void add_left(int average, const uint8_t *in,
                                                           const uint8_t *above, size_t bytes,
                                                           int step, uint8_t *out) {
    lanes left = {0};
    for (size_t at = 0; at < bytes; at += step) {
        if (average) {
            left = (left + load(above + at, above + at)) >> 1;
        }
        left = (load(in + at, in + at) + left) & UINT8_MAX;
        store(left, out + at, out + at);
    }
}

/* Undoes the filter of `line`, whose pixels take `step` bytes each. Returns how many rows it has
 * done: 1 or 2. A row is stored apart from its input, so that no load
 * waits for a narrower store. */
static int unfilter(const uint8_t *line, const uint8_t *above, size_t bytes, int step,
                    uint8_t *restrict out, uint8_t *next_out) {
    const uint8_t *in = line + 1;
    if (*line == NONE) {
        memcpy(out, in, bytes);
    } else if (*line == UP) {
        for (size_t i = 0; i < bytes; i++) {
            out[i] = in[i] + above[i];
        }
    } else if (*line == SUB) {
        add_left(0, in, above, bytes, step, out);
    } else if (*line == AVERAGE) {
        add_left(1, in, above, bytes, step, out);
    }
    if (*line != PAETH) {
        return 1;
    }
    paeth_pair(line, above, (ptrdiff_t)bytes, step, out, next_out);
    return in[bytes] == AVERAGE || in[bytes] > PAETH ? 1 : 2;
}

void png_unfilter(const png_band *band) {
    size_t bytes = (size_t)band->width * band->step;
    for (int y = 0; y < PNG_BAND;) {
        uint8_t *out = band->out + y * band->stride;
        y += unfilter(band->lines + y * (bytes + 1), y ? out - band->stride : band->above, bytes,
                      band->step, out, out + band->stride);
    }
}
