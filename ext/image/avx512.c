/* The kernels for x86-64 with AVX-512, where wider registers pay. They work as those of avx2.c do,
 * and leave the other cases to them. A register has four *parts* of 16 bytes. */
#include "kernels.h"

#ifndef __x86_64__
const image_kernels *wide_kernels(void) {
    return NULL;
}
#else

#include <immintrin.h>
#include <string.h>

#define WIDE __attribute__((target("avx512f,avx512bw,avx512vl")))
#define INLINE static inline __attribute__((always_inline)) WIDE
#define LOAD(at) _mm512_loadu_si512(at)
#define BYTES(...) _mm512_broadcast_i32x4(_mm_setr_epi8(__VA_ARGS__))
#define UNROLLED _Pragma("GCC unroll 4")

typedef __m512i vector;

enum {
    PARTS = 4,
    STEP_PIXELS = 16,
    SKIP = -128
}; /* A shuffle makes a zero of SKIP plus a little. */

/* Four RGB outputs share one load, if their inputs lie close enough for that. */
static int shares_loads(const image_taps *taps, int channels) {
    for (int i = 0; i < taps->outputs; i++) {
        if (taps->first[i] - taps->first[i - i % PARTS] > 16) {
            return 0;
        }
    }
    return channels == 3;
}

/* Each output of a group gets a part. The group has a vector that moves the right 16 bytes of the
 * load into each part, one that pairs up the first two taps there, and then one for every two
 * weights. */
WIDE static void prepare(image_taps *taps, int channels) {
    taps->is_wide = shares_loads(taps, channels);
    if (!taps->is_wide) {
        avx2_kernels.prepare(taps, channels);
        return;
    }
    const vector spread = _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3);
    const vector words = _mm512_broadcast_i32x4(_mm_setr_epi32(0, 1, 2, 3));
    const vector pairs =
        BYTES(0, SKIP, 3, SKIP, 1, SKIP, 4, SKIP, 2, SKIP, 5, SKIP, SKIP, SKIP, SKIP, SKIP);
    vector *out = taps->vectors;
    for (int i = 0; i < (taps->outputs + STEP_PIXELS - 1) / STEP_PIXELS * STEP_PIXELS; i += PARTS) {
        __m128i first = _mm_loadu_si128((const void *)(taps->first + i));
        __m128i pixels = _mm_sub_epi32(first, _mm_set1_epi32(taps->first[i]));
        vector bytes = _mm512_permutexvar_epi32(
            spread, _mm512_castsi128_si512(_mm_mullo_epi32(pixels, _mm_set1_epi32(3))));
        vector within = _mm512_shuffle_epi8(bytes & _mm512_set1_epi32(3), _mm512_setzero_si512());
        *out++ = _mm512_add_epi32(_mm512_srli_epi32(bytes, 2), words);
        *out++ = _mm512_add_epi8(pairs, within);
        for (int k = 0; k < taps->width; k += 2) {
            int32_t two_weights[PARTS];
            for (int part = 0; part < PARTS; part++) {
                memcpy(&two_weights[part], taps->weights + (size_t)(i + part) * taps->width + k, 4);
            }
            __m128i four =
                _mm_setr_epi32(two_weights[0], two_weights[1], two_weights[2], two_weights[3]);
            *out++ = _mm512_permutexvar_epi32(spread, _mm512_castsi128_si512(four));
        }
    }
}

/* Four output pixels as 32-bit channels. A load covers four taps. */
INLINE vector weigh_group(const uint8_t *in, const vector *group, int width) {
    vector sum = _mm512_set1_epi32(WEIGHT_HALF);
    vector near = group[1];
    vector far = _mm512_add_epi8(near, _mm512_set1_epi8(2 * 3));
    for (int k = 0; k < width; k += 4) {
        vector parts = _mm512_permutexvar_epi32(group[0], LOAD(in + 3 * k));
        sum = _mm512_add_epi32(
            sum, _mm512_madd_epi16(_mm512_shuffle_epi8(parts, near), group[2 + k / 2]));
        if (k + 2 < width) {
            sum = _mm512_add_epi32(
                sum, _mm512_madd_epi16(_mm512_shuffle_epi8(parts, far), group[3 + k / 2]));
        }
    }
    return _mm512_srai_epi32(sum, WEIGHT_BITS);
}

/* Joins the first 12 bytes of each part. */
INLINE vector joined(vector parts) {
    return _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0), parts);
}

INLINE void across3(const uint8_t *row, const image_taps *taps, int width, uint8_t *out) {
    const vector in_order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const vector tight = BYTES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, SKIP, SKIP, SKIP, SKIP);
    const vector *group = taps->vectors;
    const int32_t *end = taps->first + taps->outputs;
    for (const int32_t *first = taps->first; first < end; first += STEP_PIXELS) {
        vector sums[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            sums[i] = weigh_group(row + 3 * (size_t)first[PARTS * i], group, width);
            group += 2 + width / 2;
        }
        vector pixels = _mm512_packus_epi16(_mm512_packs_epi32(sums[0], sums[1]),
                                            _mm512_packs_epi32(sums[2], sums[3]));
        pixels = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(in_order, pixels), tight);
        _mm512_storeu_si512(out, joined(pixels));
        out += 3 * STEP_PIXELS;
    }
}

WIDE static void across(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out) {
    if (!taps->is_wide) {
        avx2_kernels.across(row, taps, channels, out);
    } else if (taps->width == 2) {
        across3(row, taps, 2, out);
    } else if (taps->width == 4) {
        across3(row, taps, 4, out);
    } else {
        across3(row, taps, taps->width, out);
    }
}

INLINE void down_with(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                      int bytes, uint8_t *restrict out) {
    const vector zero = _mm512_setzero_si512();
    for (int next = 0; next < bytes; next += sizeof(vector)) {
        int at = next + (int)sizeof(vector) > bytes ? bytes - (int)sizeof(vector) : next;
        vector s0 = _mm512_set1_epi32(WEIGHT_HALF);
        vector s1 = s0;
        vector s2 = s0;
        vector s3 = s0;
        for (int k = 0; k < count; k += 2) {
            int32_t two_weights;
            memcpy(&two_weights, weights + k, 4);
            vector weight = _mm512_set1_epi32(two_weights);
            vector a = LOAD(rows + k * stride + at);
            vector b = k + 1 < count ? LOAD(rows + (k + 1) * stride + at) : zero;
            vector low = _mm512_unpacklo_epi8(a, b);
            vector high = _mm512_unpackhi_epi8(a, b);
            s0 = _mm512_add_epi32(s0, _mm512_madd_epi16(_mm512_unpacklo_epi8(low, zero), weight));
            s1 = _mm512_add_epi32(s1, _mm512_madd_epi16(_mm512_unpackhi_epi8(low, zero), weight));
            s2 = _mm512_add_epi32(s2, _mm512_madd_epi16(_mm512_unpacklo_epi8(high, zero), weight));
            s3 = _mm512_add_epi32(s3, _mm512_madd_epi16(_mm512_unpackhi_epi8(high, zero), weight));
        }
        s0 = _mm512_packs_epi32(_mm512_srai_epi32(s0, WEIGHT_BITS),
                                _mm512_srai_epi32(s1, WEIGHT_BITS));
        s2 = _mm512_packs_epi32(_mm512_srai_epi32(s2, WEIGHT_BITS),
                                _mm512_srai_epi32(s3, WEIGHT_BITS));
        _mm512_storeu_si512(out + at, _mm512_packus_epi16(s0, s2));
    }
}

WIDE static void down(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                      int bytes, uint8_t *out) {
    if (bytes < (int)sizeof(vector)) {
        avx2_kernels.down(rows, stride, weights, count, bytes, out);
    } else if (count == 2) {
        down_with(rows, stride, weights, 2, bytes, out);
    } else if (count == 3) {
        down_with(rows, stride, weights, 3, bytes, out);
    } else if (count == 4) {
        down_with(rows, stride, weights, 4, bytes, out);
    } else {
        down_with(rows, stride, weights, count, bytes, out);
    }
}

enum { PIXEL_WORDS = 0xfff }; /* Masks the 12 words of 32 bits that 16 pixels take. */

/* The last step overlaps the one before it, here and below. */
WIDE static void reverse3(const uint8_t *row, int pixels, uint8_t *out) {
    if (pixels < STEP_PIXELS) {
        avx2_kernels.reverse3(row, pixels, out);
        return;
    }
    const vector backwards = _mm512_setr_epi32(9, 10, 11, 0, 6, 7, 8, 0, 3, 4, 5, 0, 0, 1, 2, 0);
    const vector turn = BYTES(9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, SKIP, SKIP, SKIP, SKIP);
    for (int next = 0; next < pixels; next += STEP_PIXELS) {
        size_t at = next + STEP_PIXELS > pixels ? pixels - STEP_PIXELS : next;
        vector in = _mm512_maskz_loadu_epi32(PIXEL_WORDS, row + 3 * (pixels - STEP_PIXELS - at));
        in = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(backwards, in), turn);
        _mm512_mask_storeu_epi32(out + 3 * at, PIXEL_WORDS, joined(in));
    }
}

WIDE static void split3(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane) {
    if (pixels < STEP_PIXELS) {
        avx2_kernels.split3(row, pixels, out, plane);
        return;
    }
    const vector apart = _mm512_setr_epi32(0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0);
    const vector sort = BYTES(0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11, SKIP, SKIP, SKIP, SKIP);
    const vector planes = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 0, 0, 0, 0);
    for (int next = 0; next < pixels; next += STEP_PIXELS) {
        size_t at = next + STEP_PIXELS > pixels ? pixels - STEP_PIXELS : next;
        vector in = _mm512_maskz_loadu_epi32(PIXEL_WORDS, row + 3 * at);
        in = _mm512_shuffle_epi8(_mm512_permutexvar_epi32(apart, in), sort);
        in = _mm512_permutexvar_epi32(planes, in);
        _mm_storeu_si128((void *)(out + at), _mm512_castsi512_si128(in));
        _mm_storeu_si128((void *)(out + plane + at), _mm512_extracti32x4_epi32(in, 1));
        _mm_storeu_si128((void *)(out + 2 * plane + at), _mm512_extracti32x4_epi32(in, 2));
    }
}

static void convert(const uint8_t *row, image_type from, int count, const image_affine *affine,
                    image_type to, uint8_t *out) {
    avx2_kernels.convert(row, from, count, affine, to, out);
}

const image_kernels *wide_kernels(void) {
    static const image_kernels avx512 = {"avx512", prepare, across,  down,
                                         reverse3, split3,  convert, &avx2_short_kernels};
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") ? &avx512
                                                                                    : NULL;
}

#endif
