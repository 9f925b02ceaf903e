/* warp.c's bilinear3 in AVX2, with the same bytes. It finds the inputs of eight pixels at once, and
 * blends them two at a time, one in each half of a register. */
#include "warp.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#define INTS(value) _mm256_set1_epi32(value)
#define UNROLLED _Pragma("GCC unroll 4")

enum { GROUP = 8 };

/* One coordinate of a group. Taking the low or the high words of `a` and `b` puts them in order. */
typedef struct {
    __m256i a, b, step;
} coordinates;

/* Where a group lies along one axis. */
typedef struct {
    __m256i near, far; /* The two inputs. */
    __m256 weight;     /* Of the far one. */
    __m256i inside;
} places;

INLINE AVX2 coordinates from(int64_t at, int64_t step) {
    at -= ONE / 2;
    __m256i a = _mm256_setr_epi64x(at, at + step, at + 4 * step, at + 5 * step);
    return (coordinates){a, _mm256_add_epi64(a, _mm256_set1_epi64x(2 * step)),
                         _mm256_set1_epi64x(GROUP * step)};
}

INLINE AVX2 places next(coordinates *at, int size) {
    __m256i whole =
        (__m256i)_mm256_shuffle_ps((__m256)at->a, (__m256)at->b, _MM_SHUFFLE(3, 1, 3, 1));
    __m256i part =
        (__m256i)_mm256_shuffle_ps((__m256)at->a, (__m256)at->b, _MM_SHUFFLE(2, 0, 2, 0));
    at->a = _mm256_add_epi64(at->a, at->step);
    at->b = _mm256_add_epi64(at->b, at->step);
    /* The top bit of a fraction adds back the half pixel. */
    __m256i centre = _mm256_add_epi32(whole, _mm256_srli_epi32(part, FRACTION - 1));
    __m256i last = INTS(size - 1);
    return (places){
        _mm256_min_epi32(_mm256_max_epi32(whole, INTS(0)), last),
        _mm256_min_epi32(_mm256_max_epi32(_mm256_add_epi32(whole, INTS(1)), INTS(0)), last),
        _mm256_cvtepi32_ps(_mm256_srli_epi32(part, DROPPED_BITS)) * WEIGHT_UNIT,
        _mm256_cmpeq_epi32(_mm256_min_epu32(centre, last), centre),
    };
}

/* Two pixels with a spare channel each. If it is `careful`, it does not read that. */
INLINE AVX2 __m256 two_pixels(const uint8_t *a, const uint8_t *b, image_type type, int careful) {
    if (type == IMAGE_U8) {
        int32_t bytes[2] = {0};
        memcpy(&bytes[0], a, careful ? 3 : 4);
        memcpy(&bytes[1], b, careful ? 3 : 4);
        return _mm256_cvtepi32_ps(
            _mm256_cvtepu8_epi32(_mm_insert_epi32(_mm_cvtsi32_si128(bytes[0]), bytes[1], 1)));
    }
    if (careful) {
        const float *first = (const float *)a;
        const float *second = (const float *)b;
        return _mm256_setr_ps(first[0], first[1], first[2], 0, second[0], second[1], second[2], 0);
    }
    return _mm256_loadu2_m128((const float *)b, (const float *)a);
}

/* Pixel i goes with pixel i + 4, so that no shuffle crosses the halves of a register. */
#define EACH_CHANNEL(group, i) _mm256_permutevar_ps(group, INTS(i))

INLINE AVX2 void blend_group(const uint8_t *pixels, uint32_t offsets[4][GROUP], __m256 across,
                             __m256 down, image_type type, int careful, __m256 mixed[4]) {
    UNROLLED
    for (int i = 0; i < 4; i++) {
        __m256 in[4];
        UNROLLED
        for (int corner = 0; corner < 4; corner++) {
            in[corner] = two_pixels(pixels + offsets[corner][i], pixels + offsets[corner][i + 4],
                                    type, careful);
        }
        __m256 fx = EACH_CHANNEL(across, i);
        __m256 fy = EACH_CHANNEL(down, i);
        mixed[i] = BLEND(in[0], in[1], in[2], in[3], fx, fy);
    }
}

INLINE AVX2 void store_group(const __m256 mixed[4], image_type type, uint8_t *out) {
    if (type == IMAGE_U8) {
        const __m256i tight = _mm256_broadcastsi128_si256(
            _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
        __m256i whole[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            whole[i] = _mm256_cvttps_epi32(mixed[i] + 0.5f);
        }
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                                            _mm256_packs_epi32(whole[2], whole[3]));
        bytes = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(bytes, tight),
                                            _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
        _mm_storeu_si128((void *)out, _mm256_castsi256_si128(bytes));
        _mm_storel_epi64((void *)(out + 16), _mm256_extracti128_si256(bytes, 1));
        return;
    }
    /* Each half has four pixels, which become three runs of four channels. */
    __m256 runs[3] = {
        _mm256_blend_ps(mixed[0], _mm256_permute_ps(mixed[1], 0), 0x88),
        _mm256_shuffle_ps(mixed[1], mixed[2], _MM_SHUFFLE(1, 0, 2, 1)),
        _mm256_blend_ps(_mm256_permute_ps(mixed[3], _MM_SHUFFLE(2, 1, 0, 0)),
                        _mm256_permute_ps(mixed[2], 2), 0x11),
    };
    UNROLLED
    for (int i = 0; i < 3; i++) {
        _mm256_storeu2_m128((float *)out + 12 + 4 * i, (float *)out + 4 * i, runs[i]);
    }
}

INLINE AVX2 void row_with(const warp_job *shared, int64_t u, int64_t v, int64_t du, int64_t dv,
                          image_type type, int pixel, uint8_t *out) {
    const warp_job job = *shared;
    coordinates us = from(u, du);
    coordinates vs = from(v, dv);
    __m256 fill = two_pixels(job.fill, job.fill, type, 1);
    __m256i fills = INTS(job.border == BORDER_CONSTANT ? -1 : 0);
    for (int left = job.out_width; left > 0; left -= GROUP) {
        places x = next(&us, job.width);
        places y = next(&vs, job.height);
        __m256 outside = (__m256)_mm256_andnot_si256(x.inside & y.inside, fills);
        __m256 mixed[4] = {fill, fill, fill, fill};
        if (_mm256_movemask_ps(outside) != (1 << GROUP) - 1) {
            __m256i upper = _mm256_mullo_epi32(y.near, INTS(job.width * pixel));
            __m256i lower = _mm256_mullo_epi32(y.far, INTS(job.width * pixel));
            __m256i near = _mm256_mullo_epi32(x.near, INTS(pixel));
            __m256i far = _mm256_mullo_epi32(x.far, INTS(pixel));
            __m256i furthest = _mm256_add_epi32(lower, far);
            uint32_t offsets[4][GROUP];
            _mm256_storeu_si256((void *)offsets[0], _mm256_add_epi32(upper, near));
            _mm256_storeu_si256((void *)offsets[1], _mm256_add_epi32(upper, far));
            _mm256_storeu_si256((void *)offsets[2], _mm256_add_epi32(lower, near));
            _mm256_storeu_si256((void *)offsets[3], furthest);
            __asm__("" : "+m"(offsets)); /* Loading them is cheaper than extracting them. */
            if (_mm256_movemask_epi8(
                    _mm256_cmpeq_epi32(furthest, INTS((job.width * job.height - 1) * pixel)))) {
                blend_group(job.pixels, offsets, x.weight, y.weight, type, 1, mixed);
            } else {
                blend_group(job.pixels, offsets, x.weight, y.weight, type, 0, mixed);
            }
            UNROLLED
            for (int i = 0; i < 4; i++) {
                mixed[i] = _mm256_blendv_ps(mixed[i], fill, EACH_CHANNEL(outside, i));
            }
        }
        uint8_t rest[GROUP * 3 * sizeof(float)];
        store_group(mixed, type, left < GROUP ? rest : out);
        if (left < GROUP) {
            memcpy(out, rest, (size_t)left * pixel);
            return;
        }
        out += GROUP * pixel;
    }
}

AVX2 void warp_row_avx2(const warp_job *job, int64_t u, int64_t v, int64_t du, int64_t dv,
                        uint8_t *out) {
    if (job->type == IMAGE_U8) {
        row_with(job, u, v, du, dv, IMAGE_U8, 3, out);
    } else {
        row_with(job, u, v, du, dv, IMAGE_F32, 3 * sizeof(float), out);
    }
}
#endif
