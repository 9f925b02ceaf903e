/* MixUp in place. Rows go from last to first, so each partner is still unmixed, and in strips, so
 * it is still in the cache when its own turn comes. */
#include <string.h>

#include "effects.h"

INLINE float float_of(uint32_t bits) {
    float value;
    return memcpy(&value, &bits, 4), value;
}

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    return memcpy(&bits, &value, 4), bits;
}

/* A branch around float arithmetic would stop the vectoriser. */
INLINE uint32_t pick(int condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

INLINE float from_half(uint32_t half) {
    uint32_t size = half & 0x7fff, normal = (size << 13) + ((size >= 0x7c00 ? 224 : 112) << 23);
    uint32_t tiny = bits_of((float)(int32_t)size * 0x1p-24f);
    return float_of(pick(size < 0x400, tiny, normal) | (half & 0x8000) << 16);
}

/* A finite `value` must be in range, as a mean of halves is. */
INLINE uint16_t to_half(float value) {
    int32_t size = bits_of(value) & 0x7fffffff;
    uint32_t normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t tiny = bits_of(float_of(size) + 0.5f) - bits_of(0.5f);
    uint32_t half = pick(size >= 255 << 23, size >> 13, pick(size < 113 << 23, tiny, normal));
    return (half & 0x7fff) | (bits_of(value) >> 16 & 0x8000);
}

INLINE float from_brain(uint32_t brain) { return float_of(brain << 16); }

INLINE uint16_t to_brain(float value) {
    return (bits_of(value) + 0x7fff + (bits_of(value) >> 16 & 1)) >> 16;
}

INLINE uint8_t to_byte(float value) { return (int)(value + 0.5f); }

#define MIX(item, load, store)                                        \
    for (size_t i = 0; i < nbytes / sizeof(item); i++)                \
    ((item *)own)[i] = store(load(((item *)own)[i]) * share + load(((const item *)other)[i]) * rest)

#ifdef __x86_64__
#include <immintrin.h>

/* Gives the numbers of the portable loop. Returns the bytes that it has done. */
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

VECTORISED static void mix_strip(uint8_t *restrict own, const uint8_t *restrict other, size_t nbytes,
                                 image_type type, float share, float rest) {
#ifdef __x86_64__
    if (type == IMAGE_F16 && __builtin_cpu_supports("avx2")) { /* Which never comes without F16C. */
        size_t done = mix_halves(own, other, nbytes, share, rest);
        own += done, other += done, nbytes -= done;
    }
#endif
    if (type == IMAGE_U8) MIX(uint8_t, (float), to_byte);
    else if (type == IMAGE_F16) MIX(uint16_t, from_half, to_half);
    else if (type == IMAGE_BF16) MIX(uint16_t, from_brain, to_brain);
    else if (type == IMAGE_F32) MIX(float, , );
    else MIX(double, , );
}

void mix_rows(uint8_t *batch, size_t rows, size_t row_bytes, image_type type, double share) {
    enum { STRIP = 1 << 16 };
    _Alignas(64) uint8_t last[STRIP];
    for (size_t start = 0; rows > 1 && start < row_bytes; start += STRIP) {
        size_t nbytes = row_bytes - start < STRIP ? row_bytes - start : STRIP;
        memcpy(last, batch + (rows - 1) * row_bytes + start, nbytes);
        for (size_t row = rows; row--;) {
            uint8_t *own = batch + row * row_bytes + start;
            mix_strip(own, row ? own - row_bytes : last, nbytes, type, share, 1 - share);
        }
    }
}
