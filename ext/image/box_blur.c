/* Pillow's Gaussian blur, with the same bytes: three box blurs across the rows, and three down the
 * columns. A box may have a fractional radius, so its two outermost taps weigh less than the
 * others. Each pass repeats the edge, and rounds to bytes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "effects.h"

enum { PASSES = 3, WORD_BITS = 16, WEIGHT_BITS = 24, WEIGHT_ONE = 1 << WEIGHT_BITS };

typedef struct {
    int radius; /* Of the inner taps. */
    uint32_t inner, outer;
} box;

/* Three of them have the variance sigma squared (Gwosdek and others, 2011). The types are those
 * in which Pillow rounds. */
static box box_for(float sigma) {
    float variance = sigma * sigma / PASSES;
    float length = sqrt(12.0 * variance + 1.0);
    float whole = floor((length - 1.0) / 2.0);
    float part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    part /= 6 * (variance - (whole + 1) * (whole + 1));
    float radius = whole + part;
    box found = {(int)radius, (uint32_t)(WEIGHT_ONE / (radius * 2 + 1)), 0};
    found.outer = (WEIGHT_ONE - (2 * found.radius + 1) * found.inner) / 2;
    return found;
}

INLINE uint16_t high_word(uint16_t a, uint16_t b) {
    return ((uint32_t)a * b) >> WORD_BITS;
}

/* `taps` has the 2 * radius + 3 rows to weigh. The sum of the products needs 32 bits, but its
 * pieces fit lanes of 16, of which a vector has twice as many: a weight is a high byte and a low
 * word, and a product with that word is a high and a low word again. */
INLINE void weigh_with(const uint8_t *const *taps, box by, int radius, ptrdiff_t count,
                       uint8_t *restrict out) {
    const uint8_t *rows[2 * BOX_MAX_RADIUS + 3];
    uint16_t inner_high = by.inner >> WORD_BITS, inner_low = (uint16_t)by.inner;
    uint16_t outer_high = by.outer >> WORD_BITS, outer_low = (uint16_t)by.outer;
    memcpy(rows, taps, (2 * radius + 3) * sizeof *rows);
    /* Or the compiler would put the pieces together again. */
    __asm__("" : "+r"(inner_high), "+r"(inner_low), "+r"(outer_high), "+r"(outer_low));
    for (ptrdiff_t i = 0; i < count; i++) {
        uint16_t sum = 0;
        for (int tap = 1; tap <= 2 * radius + 1; tap++) {
            sum += rows[tap][i];
        }
        uint16_t ends = rows[0][i] + rows[2 * radius + 2][i];
        uint16_t low = sum * inner_low;
        uint16_t carry = (uint16_t)(low + (uint16_t)(ends * outer_low)) < low;
        uint16_t high = high_word(sum, inner_low) + high_word(ends, outer_low) + carry;
        high += sum * inner_high + ends * outer_high + (WEIGHT_ONE / 2 >> WORD_BITS);
        out[i] = high >> (WEIGHT_BITS - WORD_BITS);
    }
}

VECTORISED static void weigh(const uint8_t *const *taps, box by, ptrdiff_t count, uint8_t *out) {
    if (by.radius == 0) {
        weigh_with(taps, by, 0, count, out);
    } else if (by.radius == 1) {
        weigh_with(taps, by, 1, count, out);
    } else {
        weigh_with(taps, by, BOX_MAX_RADIUS, count, out);
    }
}

/* Blurs `count` places that are `step` bytes apart, as if they were one long row. The first and the
 * last few are left out. */
static void weigh_inside(const uint8_t *in, ptrdiff_t count, ptrdiff_t step, box by, uint8_t *out) {
    const uint8_t *taps[2 * BOX_MAX_RADIUS + 3];
    ptrdiff_t reach = by.radius + 1;
    if (count > 2 * reach) {
        for (int tap = 0; tap <= 2 * reach; tap++) {
            taps[tap] = in + tap * step;
        }
        weigh(taps, by, (count - 2 * reach) * step, out + reach * step);
    }
}

/* Blurs those first and last few, whose taps repeat the edge. */
INLINE void weigh_edges(const uint8_t *in, int count, ptrdiff_t step, box by, int radius,
                        uint8_t *out) {
    const uint8_t *taps[2 * BOX_MAX_RADIUS + 3];
    int reach = radius + 1;
    for (int at = 0; at < count;
         at = at + 1 == reach && count > 2 * reach ? count - reach : at + 1) {
        for (int tap = 0; tap <= 2 * reach; tap++) {
            int input = at + tap < reach ? 0 : at + tap - reach;
            taps[tap] = in + (input < count ? input : count - 1) * step;
        }
        if (step > 3) {
            weigh(taps, by, step, out + at * step);
        } else {
            weigh_with(taps, by, radius, step, out + at * step);
        }
    }
}

static void across(const byte_image *image, const uint8_t *in, box by, uint8_t *out) {
    int width = image->width;
    ptrdiff_t bytes = (ptrdiff_t)width * image->channels;
    weigh_inside(in, (ptrdiff_t)width * image->height, image->channels, by, out);
    for (ptrdiff_t row = 0; row < bytes * image->height; row += bytes) {
        if (image->channels == 3 && by.radius == 0) {
            weigh_edges(in + row, width, 3, by, 0, out + row);
        } else if (image->channels == 3 && by.radius == 1) {
            weigh_edges(in + row, width, 3, by, 1, out + row);
        } else {
            weigh_edges(in + row, width, image->channels, by, by.radius, out + row);
        }
    }
}

static void down(const byte_image *image, const uint8_t *in, box by, uint8_t *out) {
    ptrdiff_t bytes = (ptrdiff_t)image->width * image->channels;
    weigh_inside(in, image->height, bytes, by, out);
    weigh_edges(in, image->height, bytes, by, by.radius, out);
}

int box_blur(const byte_image *image, double sigma, uint8_t *out) {
    box by = box_for((float)sigma);
    uint8_t *other = malloc((size_t)image->width * image->height * image->channels);
    if (!other) {
        return -1;
    }
    across(image, image->pixels, by, other);
    across(image, other, by, out);
    across(image, out, by, other);
    down(image, other, by, out);
    down(image, out, by, other);
    down(image, other, by, out);
    free(other);
    return 0;
}
