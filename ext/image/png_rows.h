/* Undoing PNG's filters, for a band of rows at a time.
 *
 * A filter stores each byte as the difference from a guess. The guess comes from the same channel
 * of the pixels to the left, above ("up") and above left (the "corner"). */
#ifndef RINGLOAD_PNG_ROWS_H
#define RINGLOAD_PNG_ROWS_H

#include <stddef.h>
#include <stdint.h>

enum { NONE, SUB, UP, AVERAGE, PAETH }; /* Filter types. */
enum { PNG_BAND = 8 };                  /* Rows. */
enum { PNG_MARGIN = 64 }; /* The filters read and write this far on both sides of a row. */

/* Each line is a filter byte and `width` pixels of `step` bytes. One line beyond the band is read,
 * and one row beyond it written. A line with an unknown filter gives garbage. */
typedef struct {
    const uint8_t *lines, *above;
    uint8_t *out;
    ptrdiff_t stride;
    int width, step;
} png_band;

void png_unfilter(const png_band *band);
void png_unfilter_avx2(const png_band *band);

#endif
