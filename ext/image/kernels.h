/* The inner loops, one table for each instruction set. Each works on a single row. */
#ifndef RINGLOAD_KERNELS_H
#define RINGLOAD_KERNELS_H

#include "image.h"

/* Weights are fixed-point. A sum starts at WEIGHT_HALF, so that the final shift rounds it. */
enum { WEIGHT_BITS = 14, WEIGHT_ONE = 1 << WEIGHT_BITS, WEIGHT_HALF = WEIGHT_ONE / 2 };

enum {
    TAPS_PADDING = 16,      /* The taps are padded to a multiple of this, with the last output. */
    TAPS_GROUP = 4,         /* The outputs that the AVX2 and NEON kernels make at once. */
    TAPS_VECTOR_BYTES = 24, /* The room in `vectors` for each weight. */
    TAPS_LOAD_BYTES = 64,   /* The widest load, and the alignment of `vectors`. */
    CONVERT_STEP = 8,       /* The values that a vector kernel converts at once. */
};

/* Output i weighs `count[i]` inputs from `first[i]`. Its weights start at i * width, where width
 * is even, and are zero after its count. */
typedef struct {
    int outputs, width;
    int32_t *first, *count;
    int16_t *weights;
    float *exact;  /* The same weights as floats, for pixels wider than a byte. */
    void *vectors; /* Whatever the kernels' `prepare` made of the weights. */
    int is_wide;   /* They are laid out for AVX-512. */
    void *block;   /* Holds all the arrays. */
} image_taps;

/* Gains and biases repeat. The period is a multiple of CONVERT_STEP and of the channel count. */
typedef struct {
    const float *gain, *bias;
    int period;
    int streams; /* The row is whole cache lines, which may bypass the cache. */
} image_affine;

enum { SHORT_TAPS = 4, SHORT_STEP = 32 };

/* Quicker kernels for up to SHORT_TAPS weights, none of them negative. */
typedef struct {
    void (*prepare_down)(image_taps *taps);
    /* Makes output `y`, of at least SHORT_STEP bytes. `rows` is its first input. */
    void (*down)(const uint8_t *rows, ptrdiff_t stride, const image_taps *taps, int y, int bytes,
                 uint8_t *out);
    /* The outputs' first inputs may be up to two apart. With `flip`, they come out mirrored. */
    void (*prepare_planes)(image_taps *taps, int flip);
    /* For a row of three planes. It writes whole steps. */
    void (*across_planes)(const uint8_t *row, ptrdiff_t plane, const image_taps *taps, uint8_t *out,
                          ptrdiff_t out_plane);
} short_kernels;

typedef struct {
    const char *name;
    /* Fills taps->vectors, for `across`. */
    void (*prepare)(image_taps *taps, int channels);
    /* Resamples a row horizontally. It may read `width` pixels and TAPS_LOAD_BYTES past the row,
     * and write IMAGE_SLACK bytes past `out`. */
    void (*across)(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out);
    /* Resamples vertically: `out` is the weighted sum of `count` rows. */
    void (*down)(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                 int bytes, uint8_t *out);
    /* For pixels of three bytes: mirrors a row, and splits a row into three planes. */
    void (*reverse3)(const uint8_t *row, int pixels, uint8_t *out);
    void (*split3)(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane);
    /* Converts `count` values of type U8, U16 or F32 to F32, F16 or BF16. */
    void (*convert)(const uint8_t *row, image_type from, int count, const image_affine *affine,
                    image_type to, uint8_t *out);
    const short_kernels *short_taps; /* NULL if there are none. */
} image_kernels;

extern const short_kernels avx2_short_kernels;

extern const image_kernels portable_kernels, avx2_kernels;
extern const image_kernels *kernels;
/* AVX2 or NEON, and AVX-512. NULL if this processor lacks them. */
const image_kernels *vector_kernels(void);
const image_kernels *wide_kernels(void);

static inline int image_type_bytes(image_type type) {
    int bytes = 1;
    if (type != IMAGE_U8) {
        bytes = type == IMAGE_F32 ? 4 : 2;
    }
    return bytes;
}

#endif
