/* Gaussian blur in 16-bit lanes. Values are in 1/128 grey levels, so that the two which share a
 * weight can be added first; weights are in 1/65536. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "effects.h"

/* Fills weights[0..radius], of which the first is halved because its tap is added to itself.
 * Returns the radius that is left without the taps that are too faint to show. */
static int weigh(int radius, double sigma, uint16_t *weights) {
    double total = 1, tail = 0;
    long given = 0;
    int reach = 0;
    for (int i = 1; i <= radius; i++) total += 2 * exp(-0.5 * (i / sigma) * (i / sigma));
    /* Rounding the running sum keeps the errors from adding up. */
    for (int i = radius; i > 0; i--) {
        tail += 65536 * exp(-0.5 * (i / sigma) * (i / sigma)) / total;
        if (!reach && tail < 16) continue;
        if (!reach) reach = i;
        weights[i] = lround(tail) - given, given += weights[i];
    }
    weights[0] = 32768 - given;
    return reach;
}

VECTORISED static void blur_row(const byte_image *image, int y, int reach_x, int reach_y,
                                const uint16_t *across, const uint16_t *down, uint16_t *restrict line,
                                uint16_t *restrict sums, uint8_t *restrict out) {
    ptrdiff_t step = image->channels, row = image->width * step;
    int last = image->height - 1;
    /* Each product is truncated, and loses half a unit on average. */
    for (ptrdiff_t i = 0; i < row; i++) line[i] = 0, sums[i] = 64 + (reach_x + reach_y) / 2;
    for (int tap = 0; tap <= reach_y; tap++) {
        const uint8_t *a = image->pixels + abs(y - tap) * row;
        const uint8_t *b = image->pixels + (last - abs(last - y - tap)) * row;
        uint16_t weight = down[tap];
        for (ptrdiff_t i = 0; i < row; i++)
            line[i] += ((uint32_t)(uint16_t)((a[i] + b[i]) << 7) * weight) >> 16;
    }
    for (ptrdiff_t offset = step; offset <= reach_x * step; offset += step)
        for (ptrdiff_t c = 0; c < step; c++) {
            line[c - offset] = line[c + offset];
            line[row - step + c + offset] = line[row - step + c - offset];
        }
    for (int tap = 0; tap <= reach_x; tap++) {
        const uint16_t *a = line - tap * step, *b = line + tap * step;
        uint16_t weight = across[tap];
        for (ptrdiff_t i = 0; i < row; i++)
            sums[i] += ((uint32_t)(uint16_t)(a[i] + b[i]) * weight) >> 16;
    }
    for (ptrdiff_t i = 0; i < row; i++) out[i] = sums[i] >> 7 > 255 ? 255 : sums[i] >> 7;
}

int blur(const byte_image *image, int radius_x, int radius_y, double sigma, uint8_t *out) {
    size_t row = (size_t)image->width * image->channels, margin = (size_t)radius_x * image->channels;
    uint16_t *sums = malloc((2 * row + 2 * margin + radius_x + radius_y + 2) * sizeof *sums);
    if (!sums) return -1;
    uint16_t *line = sums + row + margin, *across = line + row + margin, *down = across + radius_x + 1;
    int reach_x = weigh(radius_x, sigma, across), reach_y = weigh(radius_y, sigma, down);
    for (int y = 0; y < image->height; y++)
        blur_row(image, y, reach_x, reach_y, across, down, line, sums, out + y * row);
    free(sums);
    return 0;
}
