/* Gaussian blur in 16-bit lanes, a row at a time: first down the columns, then across the row.
 *
 * The kernel is symmetric, so the two values that share a weight are added before one
 * multiplication. Values are in 1/128 grey levels, which leaves room for that sum. Weights are in
 * 1/65536. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "effects.h"

enum { VALUE_BITS = 7, VALUE_HALF = 1 << (VALUE_BITS - 1) };
enum { WEIGHT_BITS = 16, WEIGHT_ONE = 1 << WEIGHT_BITS };
enum { FAINT = 16 }; /* The outermost taps are dropped while their weights sum to less. */

/* Fills weights[0..radius], of which the first is halved because its tap is added to itself.
 * Returns the radius that is left without the taps that are too faint to show. */
static int weigh(int radius, double sigma, uint16_t *weights) {
    double total = 1;
    double tail = 0;
    long given = 0;
    int reach = 0;
    for (int i = 1; i <= radius; i++) {
        total += 2 * exp(-0.5 * (i / sigma) * (i / sigma));
    }
    /* Rounding the running sum keeps the errors from adding up. */
    for (int i = radius; i > 0; i--) {
        tail += WEIGHT_ONE * exp(-0.5 * (i / sigma) * (i / sigma)) / total;
        if (!reach && tail < FAINT) {
            continue;
        }
        if (!reach) {
            reach = i;
        }
        weights[i] = lround(tail) - given;
        given += weights[i];
    }
    weights[0] = WEIGHT_ONE / 2 - given;
    return reach;
}

/* Makes row `y`. `line` gets the vertical pass, and has room on both sides for its reflection. */
VECTORISED static void blur_row(const byte_image *image, int y, int reach_x, int reach_y,
                                const uint16_t *across, const uint16_t *down,
                                uint16_t *restrict line, uint16_t *restrict sums,
                                uint8_t *restrict out) {
    ptrdiff_t step = image->channels;
    ptrdiff_t row = image->width * step;
    int last = image->height - 1;
    /* Each product is truncated, and loses half a unit on average. */
    for (ptrdiff_t i = 0; i < row; i++) {
        line[i] = 0;
        sums[i] = VALUE_HALF + (reach_x + reach_y) / 2;
    }
    for (int tap = 0; tap <= reach_y; tap++) {
        const uint8_t *a = image->pixels + abs(y - tap) * row;
        const uint8_t *b = image->pixels + (last - abs(last - y - tap)) * row;
        uint16_t weight = down[tap];
        for (ptrdiff_t i = 0; i < row; i++) {
            line[i] += ((uint32_t)(uint16_t)((a[i] + b[i]) << VALUE_BITS) * weight) >> WEIGHT_BITS;
        }
    }
    for (ptrdiff_t offset = step; offset <= reach_x * step; offset += step) {
        for (ptrdiff_t c = 0; c < step; c++) {
            line[c - offset] = line[c + offset];
            line[row - step + c + offset] = line[row - step + c - offset];
        }
    }
    for (int tap = 0; tap <= reach_x; tap++) {
        const uint16_t *a = line - tap * step;
        const uint16_t *b = line + tap * step;
        uint16_t weight = across[tap];
        for (ptrdiff_t i = 0; i < row; i++) {
            sums[i] += ((uint32_t)(uint16_t)(a[i] + b[i]) * weight) >> WEIGHT_BITS;
        }
    }
    for (ptrdiff_t i = 0; i < row; i++) {
        out[i] = sums[i] >> VALUE_BITS > 255 ? 255 : sums[i] >> VALUE_BITS;
    }
}

int blur(const byte_image *image, int radius_x, int radius_y, double sigma, uint8_t *out) {
    size_t row = (size_t)image->width * image->channels;
    size_t margin = (size_t)radius_x * image->channels;
    uint16_t *sums = malloc((2 * row + 2 * margin + radius_x + radius_y + 2) * sizeof *sums);
    if (!sums) {
        return -1;
    }
    uint16_t *line = sums + row + margin;
    uint16_t *across = line + row + margin;
    uint16_t *down = across + radius_x + 1;
    int reach_x = weigh(radius_x, sigma, across);
    int reach_y = weigh(radius_y, sigma, down);
    for (int y = 0; y < image->height; y++) {
        blur_row(image, y, reach_x, reach_y, across, down, line, sums, out + y * row);
    }
    free(sums);
    return 0;
}
