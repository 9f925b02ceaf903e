/* Pixel kernels. They know nothing of Python, and trust the sizes that they are given. */
#ifndef RINGLOAD_IMAGE_H
#define RINGLOAD_IMAGE_H

#include <stddef.h>
#include <stdint.h>

/* Compiles a loop for AVX2 as well, to be chosen when the library is loaded. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

typedef enum { IMAGE_U8, IMAGE_U16, IMAGE_F32, IMAGE_F16, IMAGE_BF16, IMAGE_OTHER } image_type;
typedef enum { IMAGE_NEAREST, IMAGE_BILINEAR, IMAGE_BICUBIC } image_filter;

/* The bits of a float, and of the 16-bit types. A bfloat16 is the high half of a float. A float16
 * has a narrower exponent and F16_SHIFT fewer bits of fraction than a float. */
enum {
    F32_FRACTION_BITS = 23,
    F32_MAGNITUDE = 0x7fffffff,
    F32_INFINITY = 0x7f800000,

    BF16_SHIFT = 16,
    BF16_BELOW_HALF = 0x7fff, /* Just under half of the last bit that is kept. */
    BF16_NAN = 0x7fc0,

    F16_SHIFT = 13,
    F16_BELOW_HALF = 0xfff,
    F16_REBIAS = 127 - 15, /* The difference between the biases of the two exponents. */
    F16_SIGN = 0x8000,
    F16_MAGNITUDE = 0x7fff,
    F16_MIN_NORMAL = 0x400,
    F16_INFINITY = 0x7c00,
    F16_NAN = 0x7e00,
    F16_NAN_PAYLOAD = 0x1ff,

    /* As floats: the least normal float16, and the least value that rounds to its infinity. */
    F32_OF_F16_MIN_NORMAL = 0x38800000,
    F32_OF_F16_OVERFLOW = 0x477ff000,
};

/* Vector kernels may read, but never use, this many bytes past a padded view's last row. */
enum { IMAGE_SLACK = 128 };

/* Pillow's grey level of an RGB pixel: 0.299 R + 0.587 G + 0.114 B, in fixed point. */
enum { LUMA_BITS = 16, LUMA_HALF = 1 << (LUMA_BITS - 1) };
enum { LUMA_RED = 19595, LUMA_GREEN = 38470, LUMA_BLUE = 7471 };

/* Rows of interleaved channels. `pixels` is the pixel at (left, top) of the whole image. If `plane`
 * is set, each row has one channel after the other instead, that many bytes apart. */
typedef struct {
    const uint8_t *pixels;
    ptrdiff_t stride;
    int left, top, channels, item_bytes, padded;
    image_type type;
    ptrdiff_t plane;
} image_view;

/* One axis of a plan: source pixels [start, start + length) are scaled to `scaled` pixels, of
 * which [first, first + count) are kept, and then perhaps reversed. */
typedef struct {
    int start, length, scaled, first, count, flip;
} image_axis;

/* A crop, a resize, flips and a normalisation, which image_render carries out together. */
typedef struct {
    image_axis x, y;
    image_filter filter;
    int reduction; /* The view holds the source at 1 / reduction of its size. */
    int planar;
    /* If `gain` is set, channel c is stored as value * gain[c] + bias[c], in `type`. */
    const float *gain, *bias;
    image_type type;
    int streams; /* Nobody will read the output soon, so it may bypass the cache. */
    /* Between the rows of the output, and between its planes. A stride of zero packs both. */
    ptrdiff_t stride, plane;
} image_plan;

/* The pixels [*low, *high) of the view that one axis of the plan reads. */
void image_reach(const image_plan *plan, const image_axis *axis, int *low, int *high);

/* Whether a padded view of three planes of bytes suits the plan. That is then the quickest kind. */
int image_takes_planes(const image_plan *plan);

/* Returns an estimate of the nanoseconds that went into storing rows rather than resampling them,
 * or -1 if memory ran out. */
int64_t image_render(const image_plan *plan, const image_view *view, uint8_t *out);

typedef enum { IMAGE_PORTABLE, IMAGE_VECTOR, IMAGE_WIDE } image_level;

/* The highest level that is quicker on this processor, if it has it at all. */
image_level image_best_level(void);

/* Selects the best kernels up to a level that this processor has, and returns their name. All give
 * the same bytes. */
const char *image_select_kernels(image_level most);

#endif
