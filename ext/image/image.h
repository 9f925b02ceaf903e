/* Pixel kernels. They know nothing of Python, and trust the sizes that they are given. */
#ifndef RINGLOAD_IMAGE_H
#define RINGLOAD_IMAGE_H

#include <stddef.h>
#include <stdint.h>

typedef enum { IMAGE_U8, IMAGE_U16, IMAGE_F32, IMAGE_F16, IMAGE_BF16, IMAGE_OTHER } image_type;
typedef enum { IMAGE_NEAREST, IMAGE_BILINEAR, IMAGE_BICUBIC } image_filter;

/* Vector kernels may read, but never use, this many bytes past a padded view's last row. */
enum { IMAGE_SLACK = 64 };

/* Rows of interleaved channels. `pixels` is the pixel at (left, top) of the whole image. */
typedef struct {
    const uint8_t *pixels;
    ptrdiff_t stride;
    int left, top, channels, item_bytes, padded;
    image_type type;
} image_view;

/* One axis of a plan: source pixels [start, start + length) are scaled to `scaled` pixels, of
 * which [first, first + count) are kept, and then perhaps reversed. */
typedef struct {
    int start, length, scaled, first, count, flip;
} image_axis;

typedef struct {
    image_axis x, y;
    image_filter filter;
    int reduction; /* The view holds the source at 1 / reduction of its size. */
    int planar;
    /* If `gain` is set, channel c is stored as value * gain[c] + bias[c], in `type`. */
    const float *gain, *bias;
    image_type type;
    int streams;      /* Nobody will read the output soon, so it may bypass the cache. */
    ptrdiff_t stride; /* Between rows of interleaved output. Zero packs them. */
} image_plan;

/* The pixels [*low, *high) of the view that one axis of the plan reads. */
void image_reach(const image_plan *plan, const image_axis *axis, int *low, int *high);

/* Returns an estimate of the nanoseconds that went into storing rows rather than resampling them,
 * or -1 if memory ran out. */
int64_t image_render(const image_plan *plan, const image_view *view, uint8_t *out);

/* Selects the vector kernels or the portable ones, which give the same bytes. Returns a name. */
const char *image_select_kernels(int vector);

#endif
