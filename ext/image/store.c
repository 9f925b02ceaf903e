/* A row goes through up to three steps: mirroring, splitting into planes, and conversion with a
 * gain and a bias. The last step that the plan needs writes to the output, and the others to
 * scratch. */
#include "store.h"

#include <stdlib.h>
#include <string.h>

#include "sys.h"

enum { SCRATCH_ALIGN = 32, BAND_BYTES = 4096 };

int store_open(image_store *store, const image_plan *plan, const image_view *view, uint8_t *out) {
    size_t channels = view->channels;
    size_t values = CONVERT_STEP * channels;
    size_t row_bytes =
        (plan->x.count * channels * view->item_bytes + SCRATCH_ALIGN - 1) & -(size_t)SCRATCH_ALIGN;
    row_bytes = row_bytes < BAND_BYTES ? BAND_BYTES : row_bytes;
    ptrdiff_t item_bytes = plan->gain ? image_type_bytes(plan->type) : view->item_bytes;
    store->plan = plan;
    store->view = view;
    store->out = out;
    store->spent_ns = 0;
    store->row_plane = 0;
    store->stride = plan->x.count * item_bytes * (plan->planar ? 1 : channels);
    store->plane_bytes = store->stride * plan->y.count;
    if (plan->stride) {
        store->stride = plan->stride;
        store->plane_bytes = plan->plane;
    }
    store->streams =
        plan->streams && !plan->stride && ((uintptr_t)out | store->stride) % CACHE_LINE_BYTES == 0;
    store->reversed = malloc(2 * row_bytes + 2 * values * sizeof(float));
    if (!store->reversed) {
        return -1;
    }
    store->planes = store->reversed + row_bytes;
    store->gain = (float *)(store->planes + row_bytes);
    store->bias = store->gain + values;
    for (size_t i = 0; plan->gain && i < values; i++) {
        size_t channel = plan->planar ? i / CONVERT_STEP : i % channels;
        store->gain[i] = plan->gain[channel];
        store->bias[i] = plan->bias[channel];
    }
    return 0;
}

void store_close(image_store *store) {
#ifdef __x86_64__
    __builtin_ia32_sfence(); /* Streaming stores are not ordered with the ring's atomics. */
#endif
    free(store->reversed);
}

/* Copies `count` items of `bytes` each that lie `step` apart. */
static inline void gather_with(const uint8_t *from, ptrdiff_t step, int count, size_t bytes,
                               uint8_t *out) {
    for (int i = 0; i < count; i++) {
        memcpy(out + i * bytes, from + i * step, bytes);
    }
}

/* A constant size turns each memcpy into plain loads and stores. */
static void gather(const uint8_t *from, ptrdiff_t step, int count, size_t bytes, uint8_t *out) {
    if (bytes == 1) {
        gather_with(from, step, count, 1, out);
    } else if (bytes == 2) {
        gather_with(from, step, count, 2, out);
    } else if (bytes == 4) {
        gather_with(from, step, count, 4, out);
    } else if (bytes == 12) {
        gather_with(from, step, count, 12, out);
    } else {
        gather_with(from, step, count, bytes, out);
    }
}

static void mirror(const uint8_t *row, int pixels, ptrdiff_t pixel, uint8_t *out) {
    if (pixel == 3) {
        kernels->reverse3(row, pixels, out);
    } else {
        gather(row + (pixels - 1) * pixel, -pixel, pixels, pixel, out);
    }
}

static void store_planes(const image_store *store, const uint8_t *planes, ptrdiff_t plane,
                         int pixels, uint8_t *out) {
    for (int c = 0; c < store->view->channels; c++) {
        if (!store->plan->gain) {
            memcpy(out + c * store->plane_bytes, planes + c * plane,
                   (size_t)pixels * store->view->item_bytes);
            continue;
        }
        image_affine affine = {store->gain + CONVERT_STEP * c, store->bias + CONVERT_STEP * c,
                               CONVERT_STEP, store->streams};
        kernels->convert(planes + c * plane, store->view->type, pixels, &affine, store->plan->type,
                         out + c * store->plane_bytes);
    }
}

/* The steps after mirroring, for pixels that follow each other in the output. */
static void store_pixels(const image_store *store, const uint8_t *row, int pixels, uint8_t *out) {
    const image_plan *plan = store->plan;
    int channels = store->view->channels;
    ptrdiff_t item = store->view->item_bytes;
    ptrdiff_t pixel = item * channels;
    if (plan->planar && channels > 1) {
        uint8_t *into = plan->gain ? store->planes : out;
        ptrdiff_t plane = plan->gain ? pixels * item : store->plane_bytes;
        if (pixel == 3) {
            kernels->split3(row, pixels, into, plane);
        } else {
            for (int c = 0; c < channels; c++) {
                gather(row + c * item, pixel, pixels, item, into + c * plane);
            }
        }
        if (plan->gain) {
            store_planes(store, into, plane, pixels, out);
        }
    } else if (plan->gain) {
        image_affine affine = {store->gain, store->bias, CONVERT_STEP * channels, store->streams};
        kernels->convert(row, store->view->type, pixels * channels, &affine, plan->type, out);
    } else {
        memcpy(out, row, pixels * pixel);
    }
}

static int only_copies(const image_store *store) {
    return !store->plan->gain && !(store->plan->planar && store->view->channels > 1);
}

static void store_row(const image_store *store, int y, const uint8_t *row) {
    const image_plan *plan = store->plan;
    uint8_t *out = store->out + (plan->y.flip ? plan->y.count - 1 - y : y) * store->stride;
    if (store->row_plane) {
        store_planes(store, row, store->row_plane, plan->x.count, out);
        return;
    }
    if (plan->x.flip) {
        uint8_t *into = only_copies(store) ? out : store->reversed;
        mirror(row, plan->x.count, store->view->item_bytes * store->view->channels, into);
        if (into == out) {
            return;
        }
        row = into;
    }
    store_pixels(store, row, plan->x.count, out);
}

/* Narrow rows are joined into bands, which saves most calls of the kernels. */
void store_rows(const image_store *store, const uint8_t *rows, ptrdiff_t stride) {
    const image_plan *plan = store->plan;
    ptrdiff_t pixel = store->view->item_bytes * store->view->channels;
    ptrdiff_t row_bytes = plan->x.count * pixel;
    int band = (int)(BAND_BYTES / row_bytes);
    if (band < 2 || plan->stride || only_copies(store)) {
        for (int y = 0; y < plan->y.count; y++) {
            store_row(store, y, rows + y * stride);
        }
        return;
    }
    for (int top = 0; top < plan->y.count; top += band) {
        int count = plan->y.count - top < band ? plan->y.count - top : band;
        for (int y = top; y < top + count; y++) {
            const uint8_t *row = rows + (plan->y.flip ? plan->y.count - 1 - y : y) * stride;
            uint8_t *into = store->reversed + (y - top) * row_bytes;
            if (plan->x.flip) {
                mirror(row, plan->x.count, pixel, into);
            } else {
                memcpy(into, row, row_bytes);
            }
        }
        store_pixels(store, store->reversed, count * plan->x.count,
                     store->out + top * store->stride);
    }
}

void store_timed(image_store *store, int y, const uint8_t *row) {
    enum { EVERY = 13 }; /* Prime, so that it keeps no step with pages or tiles. */
    int timed = y % EVERY == EVERY / 2;
    int64_t start = timed ? sys_now_ns() : 0;
    store_row(store, y, row);
    if (timed) {
        store->spent_ns += EVERY * (sys_now_ns() - start);
    }
}
