/* The last step of a plan, row by row: flips, channel layout and normalisation. */
#ifndef RINGLOAD_STORE_H
#define RINGLOAD_STORE_H

#include "kernels.h"

typedef struct {
    const image_plan *plan;
    const image_view *view;
    uint8_t *out;
    uint8_t *reversed, *planes; /* Room for a band of rows after its flip, and after its split. */
    float *gain, *bias;         /* The plan's values, repeated as image_affine wants them. */
    ptrdiff_t stride, plane_bytes;
    ptrdiff_t row_plane; /* If set, rows come mirrored and split, with planes this far apart. */
    int64_t spent_ns;
    int streams;
} image_store;

/* Returns -1 if memory ran out. Otherwise store_close must follow. */
int store_open(image_store *store, const image_plan *plan, const image_view *view, uint8_t *out);
/* Stores all rows. Each holds plan->x.count pixels in the view's format. */
void store_rows(const image_store *store, const uint8_t *rows, ptrdiff_t stride);
/* Stores one, adding to `spent_ns`. `y` counts before any flip. Only a sample of the rows is timed.
 */
void store_timed(image_store *store, int y, const uint8_t *row);
void store_close(image_store *store);

#endif
