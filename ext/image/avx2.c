/* The kernels for x86-64 with AVX2, compiled for it function by function. portable.c defines what
 * each of them computes.
 *
 * Resampling rests on `madd`, which multiplies two 16-bit inputs by two weights and adds the
 * products. So inputs are shuffled into pairs, and the taps are taken two at a time. The inline
 * functions are called with constants for the common tap counts, so that their loops unroll. */
#include "kernels.h"

#if !defined(__x86_64__) && !defined(__aarch64__) /* The latter has neon.c. */
const image_kernels *vector_kernels(void) {
    return NULL;
}
#elif defined(__x86_64__)

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define LOAD(at) _mm_loadu_si128((const __m128i *)(at))
#define LOAD2(at) _mm256_loadu_si256((const __m256i *)(at))
#define STORE(at, value) _mm_storeu_si128((__m128i *)(at), value)
#define BOTH(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

/* RGB outputs go in pairs, one to each half of a register. A pair has a vector for every two
 * taps, which holds these two weights once for each channel. */
AVX2 static void prepare(image_taps *taps, int channels) {
    if (channels != 3) {
        return;
    }
    __m128i *vectors = taps->vectors;
    for (int i = 0; i < (taps->outputs + TAPS_GROUP - 1) / TAPS_GROUP * TAPS_GROUP; i++) {
        for (int k = 0; k < taps->width; k += 2) {
            int32_t two_weights = 0;
            if (i < taps->outputs) {
                memcpy(&two_weights, taps->weights + (size_t)i * taps->width + k, 4);
            }
            STORE(vectors + (size_t)(i / 2) * taps->width + k + i % 2, _mm_set1_epi32(two_weights));
        }
    }
}

/* Two output pixels as 32-bit channels, from the inputs that start at `a` and at `b`. A load covers
 * four taps. `near` pairs up the channels of the first two_weights, and `far` those of the other
 * two. */
INLINE __m256i weigh_pair(const uint8_t *a, const uint8_t *b, const __m256i *weights, int width) {
    const __m256i near = BOTH(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    const __m256i far = BOTH(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1);
    __m256i sum = _mm256_set1_epi32(WEIGHT_HALF);
    for (int k = 0; k < width; k += 4) {
        __m256i in =
            _mm256_inserti128_si256(_mm256_castsi128_si256(LOAD(a + 3 * k)), LOAD(b + 3 * k), 1);
        sum = _mm256_add_epi32(
            sum, _mm256_madd_epi16(_mm256_shuffle_epi8(in, near), LOAD2(weights + k / 2)));
        if (k + 2 < width) {
            sum = _mm256_add_epi32(
                sum, _mm256_madd_epi16(_mm256_shuffle_epi8(in, far), LOAD2(weights + k / 2 + 1)));
        }
    }
    return _mm256_srai_epi32(sum, WEIGHT_BITS);
}

/* Four RGB outputs a step. Packing leaves them in the order 0, 2, 1, 3 with a spare byte each,
 * which `tight` undoes. */
INLINE void across3(const uint8_t *row, const image_taps *taps, int width, uint8_t *out) {
    const __m128i tight = _mm_setr_epi8(0, 1, 2, 8, 9, 10, 4, 5, 6, 12, 13, 14, -1, -1, -1, -1);
    const __m256i *weights = taps->vectors;
    const int32_t *first = taps->first;
    const int32_t *end = first + taps->outputs;
    while (first < end) {
        __m256i words = _mm256_packs_epi32(
            weigh_pair(row + 3 * (size_t)first[0], row + 3 * (size_t)first[1], weights, width),
            weigh_pair(row + 3 * (size_t)first[2], row + 3 * (size_t)first[3], weights + width / 2,
                       width));
        __m128i bytes =
            _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
        STORE(out, _mm_shuffle_epi8(bytes, tight));
        first += TAPS_GROUP;
        weights += width;
        out += 3 * TAPS_GROUP;
    }
}

AVX2 static void across(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out) {
    if (channels != 3) {
        portable_kernels.across(row, taps, channels, out);
    } else if (taps->width == 2) {
        across3(row, taps, 2, out);
    } else if (taps->width == 4) {
        across3(row, taps, 4, out);
    } else if (taps->width == 6) {
        across3(row, taps, 6, out);
    } else {
        across3(row, taps, taps->width, out);
    }
}

/* 32 bytes a step, from two rows at a time. The last step overlaps the one before it instead of
 * passing the row's end. */
INLINE void down_with(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                      int bytes, uint8_t *out) {
    const __m256i zero = _mm256_setzero_si256();
    for (int next = 0; next < bytes; next += 32) {
        int at = next + 32 > bytes ? bytes - 32 : next;
        __m256i s0 = _mm256_set1_epi32(WEIGHT_HALF);
        __m256i s1 = s0;
        __m256i s2 = s0;
        __m256i s3 = s0;
        for (int k = 0; k < count; k += 2) {
            int32_t two_weights;
            memcpy(&two_weights, weights + k, 4);
            __m256i weight = _mm256_set1_epi32(two_weights);
            __m256i a = LOAD2(rows + k * stride + at);
            __m256i b = k + 1 < count ? LOAD2(rows + (k + 1) * stride + at) : zero;
            __m256i low = _mm256_unpacklo_epi8(a, b);
            __m256i high = _mm256_unpackhi_epi8(a, b);
            s0 = _mm256_add_epi32(s0, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), weight));
            s1 = _mm256_add_epi32(s1, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), weight));
            s2 = _mm256_add_epi32(s2, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), weight));
            s3 = _mm256_add_epi32(s3, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), weight));
        }
        s0 = _mm256_packs_epi32(_mm256_srai_epi32(s0, WEIGHT_BITS),
                                _mm256_srai_epi32(s1, WEIGHT_BITS));
        s2 = _mm256_packs_epi32(_mm256_srai_epi32(s2, WEIGHT_BITS),
                                _mm256_srai_epi32(s3, WEIGHT_BITS));
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(s0, s2));
    }
}

AVX2 static void down(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                      int bytes, uint8_t *out) {
    if (bytes < 32) {
        portable_kernels.down(rows, stride, weights, count, bytes, out);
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

/* Five pixels a step. The sixteenth byte belongs to a pixel that comes later. */
AVX2 static void reverse3(const uint8_t *row, int pixels, uint8_t *out) {
    const __m128i turn = _mm_setr_epi8(13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, -1);
    while (pixels > 5) {
        STORE(out, _mm_shuffle_epi8(LOAD(row + 3 * (size_t)pixels - 16), turn));
        pixels -= 5;
        out += 3 * 5;
    }
    portable_kernels.reverse3(row, pixels, out);
}

AVX2 static void split3(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane) {
    if (pixels < 16) {
        portable_kernels.split3(row, pixels, out, plane);
        return;
    }
    /* Byte i of the j-th 16 has channel (i + j) % 3, so two blends gather a channel. */
    const __m128i third[3] = {_mm_setr_epi8(-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1),
                              _mm_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0),
                              _mm_setr_epi8(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0)};
    const __m128i sort[3] = {_mm_setr_epi8(0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13),
                             _mm_setr_epi8(1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14),
                             _mm_setr_epi8(2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0, 3, 6, 9, 12, 15)};
    for (int next = 0; next < pixels; next += 16) {
        size_t at = next + 16 > pixels ? pixels - 16 : next;
        __m128i a = LOAD(row + 3 * at);
        __m128i b = LOAD(row + 3 * at + 16);
        __m128i c = LOAD(row + 3 * at + 32);
        for (int channel = 0; channel < 3; channel++) {
            __m128i mixed = _mm_blendv_epi8(a, b, third[(channel + 2) % 3]);
            mixed = _mm_blendv_epi8(mixed, c, third[(channel + 1) % 3]);
            STORE(out + channel * plane + at, _mm_shuffle_epi8(mixed, sort[channel]));
        }
    }
}

INLINE __m128i to_bfloat16(__m256 value) {
    __m256i bits = _mm256_castps_si256(value);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, BF16_SHIFT), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(BF16_BELOW_HALF));
    bits = _mm256_blendv_epi8(_mm256_srli_epi32(bits, BF16_SHIFT), _mm256_set1_epi32(BF16_NAN),
                              _mm256_castps_si256(_mm256_cmp_ps(value, value, _CMP_UNORD_Q)));
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

INLINE void convert_with(const uint8_t *row, image_type from, int count, const image_affine *affine,
                         image_type to, uint8_t *out) {
    const float *gain = affine->gain;
    const float *bias = affine->bias;
    int period = affine->period;
    int phase = 0;
    int streams = affine->streams;
    for (; count >= CONVERT_STEP; count -= CONVERT_STEP) {
        __m256 value;
        if (from == IMAGE_F32) {
            value = _mm256_loadu_ps((const float *)row);
        } else if (from == IMAGE_U16) {
            value = _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(LOAD(row)));
        } else {
            value = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)row)));
        }
        value = _mm256_add_ps(_mm256_mul_ps(value, _mm256_loadu_ps(gain + phase)),
                              _mm256_loadu_ps(bias + phase));
        if (to == IMAGE_F32 && streams) {
            _mm256_stream_ps((float *)out, value);
        } else if (to == IMAGE_F32) {
            _mm256_storeu_ps((float *)out, value);
        } else if (to == IMAGE_F16) {
            STORE(out, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
        } else {
            STORE(out, to_bfloat16(value));
        }
        row += CONVERT_STEP * image_type_bytes(from);
        out += CONVERT_STEP * image_type_bytes(to);
        phase = phase + CONVERT_STEP == period ? 0 : phase + CONVERT_STEP;
    }
    if (count) {
        _mm256_zeroupper();
        image_affine rest = {gain + phase, bias + phase, CONVERT_STEP};
        portable_kernels.convert(row, from, count, &rest, to, out);
    }
}

AVX2 static void convert(const uint8_t *row, image_type from, int count, const image_affine *affine,
                         image_type to, uint8_t *out) {
    if (from == IMAGE_U8 && to == IMAGE_F32) {
        convert_with(row, IMAGE_U8, count, affine, IMAGE_F32, out);
    } else {
        convert_with(row, from, count, affine, to, out);
    }
}

const image_kernels avx2_kernels = {"avx2",   prepare, across,  down,
                                    reverse3, split3,  convert, &avx2_short_kernels};

const image_kernels *vector_kernels(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? &avx2_kernels : NULL; /* AVX2 implies F16C. */
}

#endif
