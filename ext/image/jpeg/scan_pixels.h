/* The inner loops from coefficients to pixels, one table for each instruction set. */
#ifndef RINGLOAD_SCAN_PIXELS_H
#define RINGLOAD_SCAN_PIXELS_H

#include "scan.h"

enum { SCAN_STEP = 64 }; /* The largest `step`. */

/* The samples for a row of pixels. `near` and `far` are the two nearest rows of Cb and Cr, which
 * have a sample for every h x v pixels. */
typedef struct {
    const uint8_t *luma, *near[2], *far[2];
    int h, v;
} scan_row;

typedef struct {
    /* Turns a quad into samples, and clears it. `steps` is laid out as a quad too. Returns nonzero
     * if its values make the scan odd. */
    int (*transform_quad)(int16_t *quad, const int16_t *steps, uint8_t *out, ptrdiff_t stride);
    /* Both make pixels of three bytes. With `plane`, the channels lie that far apart. */
    void (*colour_row)(const scan_row *row, int width, int bgr, uint8_t *out, ptrdiff_t plane);
    void (*grey_row)(const uint8_t *luma, int width, uint8_t *out);
    int step; /* Rows are read and written up to a multiple of this many pixels. */
} scan_kernels;

extern const scan_kernels scan_avx2, scan_avx512;

#endif
