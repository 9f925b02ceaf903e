/* Affine warps, with Pillow's geometry: a pixel whose centre falls outside takes the fill, and
 * one just inside repeats the edge. */
#include <math.h>
#include <string.h>

#include "effects.h"

#define INLINE static inline __attribute__((always_inline))

/* Coordinates are fixed-point, so that stepping along a row loses nothing. */
enum { FRACTION = 32 };
#define ONE ((int64_t)1 << FRACTION)

typedef float quad __attribute__((vector_size(16)));
typedef int32_t quad_int __attribute__((vector_size(16)));
typedef uint8_t quad_byte __attribute__((vector_size(4)));

static int64_t fold(int64_t at, int size, warp_border border) {
    if (border <= BORDER_EDGE || size == 1) return at < 0 ? 0 : at >= size ? size - 1 : at;
    int64_t repeat = border == BORDER_SYMMETRIC, period = 2 * (size - 1 + repeat);
    if (at < 0) at = -at - repeat;
    if (at >= period) at %= period;
    return at < size ? at : period - repeat - at;
}

INLINE float value_at(const uint8_t *at, image_type type) {
    return type == IMAGE_U8 ? *at : type == IMAGE_U16 ? *(const uint16_t *)at : *(const float *)at;
}

/* Reads four channels, of which the caller keeps three. */
INLINE quad quad_at(const uint8_t *at, image_type type) {
    quad floats;
    quad_byte bytes;
    if (type == IMAGE_F32) return memcpy(&floats, at, 16), floats;
    memcpy(&bytes, at, 4);
    return __builtin_convertvector((quad_int){bytes[0], bytes[1], bytes[2], bytes[3]}, quad);
}

#define BLEND(a, b, c, d) (((a) + ((b) - (a)) * fx) * (1 - fy) + ((c) + ((d) - (c)) * fx) * fy)

INLINE void bilinear(const warp_job *job, int64_t u, int64_t v, image_type type, int channels,
                     int item, uint8_t *out) {
    int64_t x = (u -= ONE / 2) >> FRACTION, y = (v -= ONE / 2) >> FRACTION, x1 = x + 1, y1 = y + 1;
    int64_t width = job->width, height = job->height, pixel = channels * item;
    float fx = (float)(int32_t)((u & (ONE - 1)) >> 8) * 0x1p-24f;
    float fy = (float)(int32_t)((v & (ONE - 1)) >> 8) * 0x1p-24f;
    int inside = x >= 0 && y >= 0 && x1 < width && y1 < height;
    if (!inside) {
        x = fold(x, job->width, job->border), x1 = fold(x1, job->width, job->border);
        y = fold(y, job->height, job->border), y1 = fold(y1, job->height, job->border);
    }
    const uint8_t *top = job->pixels + y * width * pixel, *bottom = job->pixels + y1 * width * pixel;
    const uint8_t *a = top + x * pixel, *b = top + x1 * pixel;
    const uint8_t *c = bottom + x * pixel, *d = bottom + x1 * pixel;
    if (channels == 3 && type != IMAGE_U16 && inside && x1 + y1 + 2 < width + height) {
        quad mixed = BLEND(quad_at(a, type), quad_at(b, type), quad_at(c, type), quad_at(d, type));
        quad_int whole = __builtin_convertvector(mixed + 0.5f, quad_int);
        if (type == IMAGE_F32) memcpy(out, &mixed, 12);
        else for (int i = 0; i < 3; i++) out[i] = (uint8_t)whole[i];
        return;
    }
    for (int at = 0; at < pixel; at += item) {
        float mixed = BLEND(value_at(a + at, type), value_at(b + at, type), value_at(c + at, type),
                            value_at(d + at, type));
        if (type == IMAGE_F32) *(float *)(out + at) = mixed;
        else if (type == IMAGE_U8) out[at] = (uint8_t)(mixed + 0.5f);
        else *(uint16_t *)(out + at) = (uint16_t)(mixed + 0.5f);
    }
}

/* With type IMAGE_OTHER, copies the nearest pixel. */
INLINE void warp_with(const warp_job *shared, image_type type, int channels, int item, uint8_t *out) {
    const warp_job local = *shared, *job = &local; /* Which the stores cannot alias. */
    const double *m = job->m;
    int64_t du = llround(m[0] * ONE), dv = llround(m[3] * ONE), pixel = channels * item;
    for (int row = 0; row < job->out_height; row++) {
        int64_t u = llround((m[0] * 0.5 + m[1] * (row + 0.5) + m[2]) * ONE);
        int64_t v = llround((m[3] * 0.5 + m[4] * (row + 0.5) + m[5]) * ONE);
        for (int column = 0; column < job->out_width; column++, u += du, v += dv, out += pixel) {
            int64_t x = u >> FRACTION, y = v >> FRACTION;
            int outside = (uint64_t)x >= (uint64_t)job->width || (uint64_t)y >= (uint64_t)job->height;
            if (outside && job->border == BORDER_CONSTANT) {
                memcpy(out, job->fill, pixel);
            } else if (type != IMAGE_OTHER) {
                bilinear(job, u, v, type, channels, item, out);
            } else {
                if (outside) x = fold(x, job->width, job->border), y = fold(y, job->height, job->border);
                memcpy(out, job->pixels + (y * job->width + x) * pixel, pixel);
            }
        }
    }
}

VECTORISED void warp(const warp_job *job, uint8_t *out) {
    int channels = job->channels, pixel = channels * job->item_bytes;
    if (!job->bilinear) {
        if (pixel == 1) warp_with(job, IMAGE_OTHER, 1, 1, out);
        else if (pixel == 3) warp_with(job, IMAGE_OTHER, 3, 1, out);
        else if (pixel == 12) warp_with(job, IMAGE_OTHER, 3, 4, out);
        else warp_with(job, IMAGE_OTHER, pixel, 1, out);
    } else if (job->type == IMAGE_F32) {
        if (channels == 3) warp_with(job, IMAGE_F32, 3, 4, out);
        else warp_with(job, IMAGE_F32, channels, 4, out);
    } else if (job->type == IMAGE_U8) {
        if (channels == 3) warp_with(job, IMAGE_U8, 3, 1, out);
        else warp_with(job, IMAGE_U8, channels, 1, out);
    } else {
        warp_with(job, IMAGE_U16, channels, 2, out);
    }
}
