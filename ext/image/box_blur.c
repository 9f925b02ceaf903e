/* Pillow's Gaussian blur, with the same bytes: three box blurs across the rows, and three down the
 * columns. A box may have a fractional radius, so its two outermost taps weigh less than the
 * others. Each pass repeats the edge, and rounds to bytes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "effects.h"

enum { PASSES = 3, WEIGHT_BITS = 24, WEIGHT_ONE = 1 << WEIGHT_BITS };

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

/* `taps` has the 2 * radius + 3 rows to weigh. */
INLINE void weigh_with(const uint8_t *const *taps, box by, int radius, ptrdiff_t count,
                       uint8_t *restrict out) {
    const uint8_t *rows[2 * BOX_MAX_RADIUS + 3];
    memcpy(rows, taps, (2 * radius + 3) * sizeof *rows);
    for (ptrdiff_t i = 0; i < count; i++) {
        uint16_t sum = 0;
        for (int tap = 1; tap <= 2 * radius + 1; tap++) {
            sum += rows[tap][i];
        }
        uint16_t ends = rows[0][i] + rows[2 * radius + 2][i];
        out[i] = (sum * by.inner + ends * by.outer + WEIGHT_ONE / 2) >> WEIGHT_BITS;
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

/* `line` has room for the row and its margins. */
static void across(const uint8_t *row, ptrdiff_t bytes, int channels, box by, uint8_t *line,
                   uint8_t *out) {
    const uint8_t *taps[2 * BOX_MAX_RADIUS + 3];
    ptrdiff_t margin = (by.radius + 1) * channels;
    memcpy(line + margin, row, bytes);
    for (ptrdiff_t i = 0; i < margin; i++) {
        line[margin - 1 - i] = line[margin - 1 - i + channels];
        line[margin + bytes + i] = line[margin + bytes + i - channels];
    }
    for (int tap = 0; tap < 2 * by.radius + 3; tap++) {
        taps[tap] = line + tap * channels;
    }
    weigh(taps, by, bytes, out);
}

static void down(const uint8_t *in, ptrdiff_t bytes, int height, box by, uint8_t *out) {
    const uint8_t *taps[2 * BOX_MAX_RADIUS + 3];
    for (int y = 0; y < height; y++) {
        for (int tap = 0; tap < 2 * by.radius + 3; tap++) {
            int row = y + tap - by.radius - 1;
            row = row < 0 ? 0 : row;
            taps[tap] = in + (row < height ? row : height - 1) * bytes;
        }
        weigh(taps, by, bytes, out + y * bytes);
    }
}

int box_blur(const byte_image *image, double sigma, uint8_t *out) {
    box by = box_for((float)sigma);
    ptrdiff_t bytes = (ptrdiff_t)image->width * image->channels;
    size_t all = bytes * image->height;
    uint8_t *other = malloc(all + bytes + 2 * (BOX_MAX_RADIUS + 1) * image->channels);
    if (!other) {
        return -1;
    }
    for (int pass = 0; pass < PASSES; pass++) {
        for (size_t at = 0; at < all; at += bytes) {
            across((pass ? other : image->pixels) + at, bytes, image->channels, by, other + all,
                   other + at);
        }
    }
    down(other, bytes, image->height, by, out);
    down(out, bytes, image->height, by, other);
    down(other, bytes, image->height, by, out);
    free(other);
    return 0;
}
