/* Affine warps, with Pillow's geometry: a pixel whose centre falls outside takes the fill, and
 * one just inside repeats the edge.
 *
 * Each output pixel looks up its position (u, v) in the input. Along an output row that position
 * moves by a constant (du, dv). Common pixel formats get their own copies of the loops. */
#include <math.h>
#include <string.h>

#include "sys.h"
#include "warp.h"

/* The output is usually a slot that no cache holds, so it is asked for this far ahead. */
enum { AHEAD_BYTES = 2048 };

typedef float quad __attribute__((vector_size(16)));
typedef int32_t quad_int __attribute__((vector_size(16)));
typedef uint8_t quad_byte __attribute__((vector_size(4)));

/* The pixel in [0, size) that coordinate `at` shows: the nearest edge, or the mirror image. The
 * symmetric border repeats the edge pixel in its mirror image, and the reflecting one does not. */
static int64_t fold(int64_t at, int size, warp_border border) {
    if (border <= BORDER_EDGE || size == 1) {
        if (at < 0) {
            at = 0;
        } else if (at >= size) {
            at = size - 1;
        }
        return at;
    }
    int64_t repeat = border == BORDER_SYMMETRIC;
    int64_t period = 2 * (size - 1 + repeat);
    if (at < 0) {
        at = -at - repeat;
    }
    if (at >= period) {
        at %= period;
    }
    return at < size ? at : period - repeat - at;
}

INLINE float value_at(const uint8_t *at, image_type type) {
    if (type == IMAGE_F32) {
        return *(const float *)at;
    }
    return type == IMAGE_U8 ? *at : *(const uint16_t *)at;
}

/* Reads four channels, of which the caller keeps three. */
INLINE quad quad_at(const uint8_t *at, image_type type) {
    quad floats;
    quad_byte bytes;
    if (type == IMAGE_F32) {
        memcpy(&floats, at, sizeof floats);
        return floats;
    }
    memcpy(&bytes, at, 4);
    return __builtin_convertvector((quad_int){bytes[0], bytes[1], bytes[2], bytes[3]}, quad);
}

/* One output pixel, from the four input pixels whose centres surround (u, v). */
INLINE void bilinear(const warp_job *job, int64_t u, int64_t v, image_type type, int channels,
                     int item, uint8_t *out) {
    u -= ONE / 2;
    v -= ONE / 2;
    int64_t x = u >> FRACTION;
    int64_t y = v >> FRACTION;
    int64_t x1 = x + 1;
    int64_t y1 = y + 1;
    int64_t width = job->width;
    int64_t height = job->height;
    int64_t pixel = channels * item;
    float fx = (float)(int32_t)((u & (ONE - 1)) >> DROPPED_BITS) * WEIGHT_UNIT;
    float fy = (float)(int32_t)((v & (ONE - 1)) >> DROPPED_BITS) * WEIGHT_UNIT;
    if (x < 0 || y < 0 || x1 >= width || y1 >= height) {
        x = fold(x, job->width, job->border);
        x1 = fold(x1, job->width, job->border);
        y = fold(y, job->height, job->border);
        y1 = fold(y1, job->height, job->border);
    }
    const uint8_t *top = job->pixels + y * width * pixel;
    const uint8_t *bottom = job->pixels + y1 * width * pixel;
    const uint8_t *a = top + x * pixel;
    const uint8_t *b = top + x1 * pixel;
    const uint8_t *c = bottom + x * pixel;
    const uint8_t *d = bottom + x1 * pixel;
    for (int at = 0; at < pixel; at += item) {
        float mixed = BLEND(value_at(a + at, type), value_at(b + at, type), value_at(c + at, type),
                            value_at(d + at, type), fx, fy);
        if (type == IMAGE_F32) {
            *(float *)(out + at) = mixed;
        } else if (type == IMAGE_U8) {
            out[at] = (uint8_t)(mixed + 0.5f);
        } else {
            *(uint16_t *)(out + at) = (uint16_t)(mixed + 0.5f);
        }
    }
}

/* The same for a row of a colour image whose border does not fold back. One loop, which compilers
 * vectorise, finds the places; the next blends a pixel at a time. */
INLINE void bilinear3(const warp_job *job, int64_t u, int64_t v, int64_t du, int64_t dv, int count,
                      image_type type, int item, uint8_t *out) {
    enum { CHUNK = 32, OUTSIDE = -1, LAST = -2 };
    int32_t first[CHUNK]; /* The offset of the upper left input, or OUTSIDE, or LAST. */
    int32_t right[CHUNK], below[CHUNK]; /* From there to its neighbours, or 0 at an edge. */
    int32_t pixel = 3 * item;
    int32_t width = job->width;
    int32_t height = job->height;
    int32_t fills = job->border == BORDER_CONSTANT;
    float across[CHUNK], down[CHUNK];
    while (count > 0) {
        int64_t next_u = u - ONE / 2;
        int64_t next_v = v - ONE / 2;
        for (int i = 0; i < CHUNK; i++) {
            int32_t x = (int32_t)((uint64_t)next_u >> FRACTION);
            int32_t y = (int32_t)((uint64_t)next_v >> FRACTION);
            uint32_t fx = (uint32_t)next_u;
            uint32_t fy = (uint32_t)next_v;
            /* The top bit of a fraction adds back the half pixel. */
            int outside = (x + (fx >> (FRACTION - 1)) >= (uint32_t)width) |
                          (y + (fy >> (FRACTION - 1)) >= (uint32_t)height);
            across[i] = (float)(int32_t)(fx >> DROPPED_BITS) * WEIGHT_UNIT;
            down[i] = (float)(int32_t)(fy >> DROPPED_BITS) * WEIGHT_UNIT;
            right[i] = (uint32_t)x < (uint32_t)width - 1 ? pixel : 0;
            below[i] = (uint32_t)y < (uint32_t)height - 1 ? width * pixel : 0;
            x = x < 0 ? 0 : x;
            x = x >= width ? width - 1 : x;
            y = y < 0 ? 0 : y;
            y = y >= height ? height - 1 : y;
            /* A load of four channels would run past the image's last pixel. */
            int last = (x >= width - 2) & (y >= height - 2);
            int32_t at = last ? LAST : (y * width + x) * pixel;
            first[i] = outside & fills ? OUTSIDE : at;
            next_u += du;
            next_v += dv;
        }
        for (int i = 0; i < CHUNK && i < count; i++) {
            if (first[i] == OUTSIDE) {
                memcpy(out, job->fill, pixel);
            } else if (first[i] == LAST) {
                bilinear(job, u + i * du, v + i * dv, type, 3, item, out);
            } else {
                const uint8_t *a = job->pixels + first[i];
                const uint8_t *c = a + below[i];
                float fx = across[i];
                float fy = down[i];
                quad mixed = BLEND(quad_at(a, type), quad_at(a + right[i], type), quad_at(c, type),
                                   quad_at(c + right[i], type), fx, fy);
                quad_int whole = __builtin_convertvector(mixed + 0.5f, quad_int);
                if (type == IMAGE_F32) {
                    memcpy(out, &mixed, 3 * sizeof(float));
                } else {
                    for (int k = 0; k < 3; k++) {
                        out[k] = (uint8_t)whole[k];
                    }
                }
            }
            out += pixel;
        }
        count -= CHUNK;
        u += CHUNK * du;
        v += CHUNK * dv;
    }
}

/* Rounds as llround does, without the call: it adds just under a half. */
INLINE int64_t fixed(double coordinate) {
    return (int64_t)(coordinate * ONE + copysign(0x1.fffffffffffffp-2, coordinate));
}

/* Warps the whole image. Type IMAGE_OTHER selects the nearest pixel, and any other blends. */
INLINE void warp_with(const warp_job *shared, image_type type, int channels, int item,
                      uint8_t *out) {
    /* With a local copy, the compiler knows that stores to `out` cannot change the job. */
    const warp_job local = *shared;
    const warp_job *job = &local;
    const double *m = job->m;
    int64_t du = fixed(m[0]);
    int64_t dv = fixed(m[3]);
    int64_t pixel = channels * item;
    for (int row = 0; row < job->out_height; row++) {
        int64_t u = fixed(m[0] * 0.5 + m[1] * (row + 0.5) + m[2]);
        int64_t v = fixed(m[3] * 0.5 + m[4] * (row + 0.5) + m[5]);
        for (int64_t at = 0; at < job->out_width * pixel; at += CACHE_LINE_BYTES) {
            __builtin_prefetch((const void *)((uintptr_t)out + AHEAD_BYTES + at), 1);
        }
        if (channels == 3 && (type == IMAGE_U8 || type == IMAGE_F32) &&
            job->border <= BORDER_EDGE && (int64_t)job->width * job->height * pixel <= INT32_MAX) {
#ifdef __x86_64__
            if (job->level != IMAGE_PORTABLE) {
                (job->level == IMAGE_WIDE ? warp_row_avx512 : warp_row_avx2)(shared, u, v, du, dv,
                                                                             out);
                out += job->out_width * pixel;
                continue;
            }
#endif
            bilinear3(job, u, v, du, dv, job->out_width, type, item, out);
            out += job->out_width * pixel;
            continue;
        }
        for (int column = 0; column < job->out_width; column++) {
            int64_t x = u >> FRACTION;
            int64_t y = v >> FRACTION;
            int outside =
                (uint64_t)x >= (uint64_t)job->width || (uint64_t)y >= (uint64_t)job->height;
            if (outside && job->border == BORDER_CONSTANT) {
                memcpy(out, job->fill, pixel);
            } else if (type != IMAGE_OTHER) {
                bilinear(job, u, v, type, channels, item, out);
            } else {
                if (outside) {
                    x = fold(x, job->width, job->border);
                    y = fold(y, job->height, job->border);
                }
                memcpy(out, job->pixels + (y * job->width + x) * pixel, pixel);
            }
            u += du;
            v += dv;
            out += pixel;
        }
    }
}

/* The weights of four inputs, for a place `d` past the second. Pillow's warps have a = -1. */
INLINE quad cubic_weights(float d) {
    return (((quad){-1, 1, -1, 1} * d + (quad){2, -2, 1, -1}) * d + (quad){-1, 0, 1, 0}) * d +
           (quad){0, 1, 0, 0};
}

/* One output pixel of bytes, from the 4 x 4 inputs around (u, v). It truncates, as Pillow does. */
INLINE void bicubic(const warp_job *job, int64_t u, int64_t v, uint8_t *out) {
    u -= ONE / 2;
    v -= ONE / 2;
    int64_t x = (u >> FRACTION) - 1;
    int64_t y = (v >> FRACTION) - 1;
    int64_t channels = job->channels;
    int64_t stride = job->width * channels;
    quad across = cubic_weights((float)(int32_t)((u & (ONE - 1)) >> DROPPED_BITS) * WEIGHT_UNIT);
    quad down = cubic_weights((float)(int32_t)((v & (ONE - 1)) >> DROPPED_BITS) * WEIGHT_UNIT);
    int is_plain = channels == 3 && x >= 0 && y >= 0 && x + 4 < job->width && y + 3 < job->height;
    quad sum = {0};
    for (int k = 0; k < 4; k++) {
        quad row = {0};
        for (int i = 0; i < 4; i++) {
            if (is_plain) {
                row += quad_at(job->pixels + (y + k) * stride + (x + i) * 3, IMAGE_U8) * across[i];
                continue;
            }
            uint8_t pixel[4] = {0};
            const uint8_t *line = job->pixels + fold(y + k, job->height, BORDER_EDGE) * stride;
            memcpy(pixel, line + fold(x + i, job->width, BORDER_EDGE) * channels, channels);
            row += quad_at(pixel, IMAGE_U8) * across[i];
        }
        sum += row * down[k];
    }
    /* A flat area must keep its level, whatever the rounding of the weights. */
    quad_int whole = __builtin_convertvector(sum + 0x1p-10f, quad_int);
    whole &= whole > 0;
    whole |= whole > UINT8_MAX;
    for (int c = 0; c < 3 && c < channels; c++) {
        out[c] = (uint8_t)whole[c];
    }
}

INLINE void warp_bicubic(const warp_job *shared, uint8_t *out) {
    const warp_job job = *shared;
    const double *m = job.m;
    int64_t du = fixed(m[0]);
    int64_t dv = fixed(m[3]);
    for (int row = 0; row < job.out_height; row++) {
        int64_t u = fixed(m[0] * 0.5 + m[1] * (row + 0.5) + m[2]);
        int64_t v = fixed(m[3] * 0.5 + m[4] * (row + 0.5) + m[5]);
        for (int column = 0; column < job.out_width; column++) {
            if ((uint64_t)(u >> FRACTION) < (uint64_t)job.width &&
                (uint64_t)(v >> FRACTION) < (uint64_t)job.height) {
                bicubic(&job, u, v, out);
            } else {
                memcpy(out, job.fill, job.channels);
            }
            u += du;
            v += dv;
            out += job.channels;
        }
    }
}

VECTORISED void warp(const warp_job *job, uint8_t *out) {
    int channels = job->channels;
    int pixel = channels * job->item_bytes;
    if (job->filter == IMAGE_BICUBIC) {
        warp_bicubic(job, out);
    } else if (job->filter == IMAGE_NEAREST) {
        if (pixel == 1) {
            warp_with(job, IMAGE_OTHER, 1, 1, out);
        } else if (pixel == 3) {
            warp_with(job, IMAGE_OTHER, 3, 1, out);
        } else if (pixel == 12) {
            warp_with(job, IMAGE_OTHER, 3, 4, out);
        } else {
            warp_with(job, IMAGE_OTHER, pixel, 1, out);
        }
    } else if (job->type == IMAGE_F32) {
        if (channels == 3) {
            warp_with(job, IMAGE_F32, 3, 4, out);
        } else {
            warp_with(job, IMAGE_F32, channels, 4, out);
        }
    } else if (job->type == IMAGE_U8) {
        if (channels == 3) {
            warp_with(job, IMAGE_U8, 3, 1, out);
        } else {
            warp_with(job, IMAGE_U8, channels, 1, out);
        }
    } else {
        warp_with(job, IMAGE_U16, channels, 2, out);
    }
}
