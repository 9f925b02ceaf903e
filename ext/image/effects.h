/* Whole-image operations that do not fit a plan. Images are packed, with interleaved channels. */
#ifndef RINGLOAD_EFFECTS_H
#define RINGLOAD_EFFECTS_H

#include "image.h"

#define INLINE static inline __attribute__((always_inline))

typedef enum { BORDER_CONSTANT, BORDER_EDGE, BORDER_REFLECT, BORDER_SYMMETRIC } warp_border;

/* The centre (x, y) of an output pixel shows the input at (m0 x + m1 y + m2, m3 x + m4 y + m5),
 * where the input covers [0, width) x [0, height). */
typedef struct {
    const uint8_t *pixels, *fill;
    int width, height, channels, item_bytes, out_width, out_height;
    image_filter filter;
    image_level level;
    image_type type;
    warp_border border;
    double m[6];
} warp_job;

/* Nearest takes any type, and bilinear U8, U16 or F32. Bicubic takes up to three channels of U8,
 * with a constant border. */
void warp(const warp_job *job, uint8_t *out);

/* Maps the least of `count` U8 or F32 values to 0 and the greatest to 1; all to 0 if they are
 * equal. Returns -1 if a value, or the distance between the two ends, is not finite. */
int min_max(const uint8_t *values, image_type type, size_t count, float *out);

typedef struct {
    const uint8_t *pixels;
    int width, height, channels;
    image_level level; /* Of the kernels that may work on it. */
} byte_image;

typedef enum {
    ADJUST_BRIGHTNESS, /* The amount of these four is a factor: 1 changes nothing. */
    ADJUST_CONTRAST,
    ADJUST_SATURATION,
    ADJUST_SHARPNESS,
    ADJUST_HUE,       /* In turns. */
    ADJUST_POSTERIZE, /* The bits to keep. */
    ADJUST_SOLARIZE,  /* The first level to invert. */
    ADJUST_AUTOCONTRAST,
    ADJUST_EQUALIZE,
    ADJUST_CHANNELS, /* The number of one of their six orders, in which 0 is RGB. */
} adjustment;

/* Takes grey or RGB. */
void adjust(const byte_image *image, adjustment kind, double amount, uint8_t *out);

/* Looks each value up in the 256 entries that `table` has for its channel. */
void map_levels(const byte_image *image, const uint8_t *table, uint8_t *out);

enum { BOX_MAX_RADIUS = 2, BOX_MAX_SIGMA = 3 };

/* Pillow's GaussianBlur, for a sigma from 0 to BOX_MAX_SIGMA. Returns -1 if memory ran out. */
int box_blur(const byte_image *image, double sigma, uint8_t *out);

/* Reflects at the border, so a radius must be less than its side. Returns -1 if memory ran out. */
int blur(const byte_image *image, int radius_x, int radius_y, double sigma, uint8_t *out);

/* Each row keeps `share` of itself, and takes the rest from the row before it, or the first from
 * the last. IMAGE_OTHER stands for double. */
void mix_rows(uint8_t *batch, size_t rows, size_t row_bytes, image_type type, double share);

enum { NOISE_BITS = 12 };

/* Fills `count` items with even picks from the 2^NOISE_BITS `levels`, which only `key` decides. */
void noise(const uint8_t *levels, size_t item_bytes, uint64_t key, size_t count, uint8_t *out);

#endif
