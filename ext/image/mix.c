/* MixUp in place. Rows go from last to first, so each partner is still unmixed, and in strips, so
 * it is still in the cache when its own turn comes. */
#include <string.h>

#include "effects.h"
#include "sys.h"

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A branch around float arithmetic would stop the vectoriser. */
INLINE uint32_t pick(int condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

/* Works out both the normal and the subnormal reading of a float16, and picks one. Rebiasing twice
 * takes the exponent of an infinity or a NaN to that of a float's. */
INLINE float from_half(uint32_t half) {
    uint32_t size = half & F16_MAGNITUDE;
    uint32_t normal = (size << F16_SHIFT) +
                      ((size >= F16_INFINITY ? 2 * F16_REBIAS : F16_REBIAS) << F32_FRACTION_BITS);
    uint32_t tiny = bits_of((float)(int32_t)size * 0x1p-24f); /* The least subnormal. */
    return float_of(pick(size < F16_MIN_NORMAL, tiny, normal) | (half & F16_SIGN) << 16);
}

/* Rounds to nearest, ties to even. A finite `value` must be in range, as a mean of halves is. */
INLINE uint16_t to_half(float value) {
    int32_t size = bits_of(value) & F32_MAGNITUDE;
    int32_t rebiased = size - (F16_REBIAS << F32_FRACTION_BITS);
    uint32_t normal = (rebiased + F16_BELOW_HALF + (size >> F16_SHIFT & 1)) >> F16_SHIFT;
    /* Adding 0.5 rounds to the grid of subnormal halves. */
    uint32_t tiny = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
    uint32_t finite = pick(size < F32_OF_F16_MIN_NORMAL, tiny, normal);
    uint32_t half = pick(size >= F32_INFINITY, size >> F16_SHIFT, finite);
    return (half & F16_MAGNITUDE) | (bits_of(value) >> 16 & F16_SIGN);
}

INLINE float from_bfloat16(uint32_t bits) {
    return float_of(bits << BF16_SHIFT);
}

INLINE uint16_t to_bfloat16(float value) {
    return (bits_of(value) + BF16_BELOW_HALF + (bits_of(value) >> BF16_SHIFT & 1)) >> BF16_SHIFT;
}

INLINE uint8_t to_byte(float value) {
    return (int)(value + 0.5f);
}

/* The loop of mix_strip for one type. `load` and `store` convert an item to and from a float, and
 * are empty for the types that need no conversion. */
#define MIX(item, load, store)                                                                     \
    for (size_t i = 0; i < nbytes / sizeof(item); i++) {                                           \
        ((item *)own)[i] =                                                                         \
            store(load(((item *)own)[i]) * share + load(((const item *)other)[i]) * rest);         \
    }

#ifdef __x86_64__
#include <immintrin.h>

/* The same results as MIX for float16, but faster. Returns the bytes that it has done. */
__attribute__((target("avx2,f16c"))) static size_t
mix_halves(uint8_t *own, const uint8_t *other, size_t nbytes, float share, float rest) {
    size_t at = 0;
    for (; at + 16 <= nbytes; at += 16) {
        __m256 a = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(own + at)));
        __m256 b = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(other + at)));
        __m128i mixed = _mm256_cvtps_ph(a * share + b * rest, _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i *)(own + at), mixed);
    }
    return at;
}
#endif

VECTORISED static void mix_strip(uint8_t *restrict own, const uint8_t *restrict other,
                                 size_t nbytes, image_type type, float share, float rest) {
#ifdef __x86_64__
    if (type == IMAGE_F16 && __builtin_cpu_supports("avx2")) { /* AVX2 implies F16C. */
        size_t done = mix_halves(own, other, nbytes, share, rest);
        own += done;
        other += done;
        nbytes -= done;
    }
#endif
    if (type == IMAGE_U8) {
        MIX(uint8_t, (float), to_byte);
    } else if (type == IMAGE_F16) {
        MIX(uint16_t, from_half, to_half);
    } else if (type == IMAGE_BF16) {
        MIX(uint16_t, from_bfloat16, to_bfloat16);
    } else if (type == IMAGE_F32) {
        MIX(float, , );
    } else {
        MIX(double, , );
    }
}

void mix_rows(uint8_t *batch, size_t rows, size_t row_bytes, image_type type, double share) {
    enum { STRIP = 1 << 16 };
    _Alignas(CACHE_LINE_BYTES) uint8_t last[STRIP]; /* The first row's partner, still unmixed. */
    for (size_t start = 0; rows > 1 && start < row_bytes; start += STRIP) {
        size_t nbytes = row_bytes - start < STRIP ? row_bytes - start : STRIP;
        memcpy(last, batch + (rows - 1) * row_bytes + start, nbytes);
        for (size_t rows_left = rows; rows_left; rows_left--) {
            size_t row = rows_left - 1;
            uint8_t *own = batch + row * row_bytes + start;
            mix_strip(own, row ? own - row_bytes : last, nbytes, type, share, 1 - share);
        }
    }
}
