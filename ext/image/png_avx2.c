/* Undoes PNG's filters on eight rows at once.
 *
 * A pixel waits for its neighbours to the left and above, so the rows advance along a diagonal:
 * each has 32 bits of a register, and lags one pixel behind the row above it. */
#include "png_rows.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define UNROLLED _Pragma("GCC unroll 4")

typedef __m256i vector;

enum { STEP_PIXELS = 4, HALF = PNG_BAND / 2 };

/* In each half, from four pixels of a row in each vector to a pixel of four rows, or back. */
INLINE void transpose(vector v[4]) {
    UNROLLED
    for (int round = 0; round < 2; round++) {
        vector in[4] = {v[0], v[1], v[2], v[3]};
        v[0] = _mm256_unpacklo_epi32(in[0], in[2]);
        v[1] = _mm256_unpackhi_epi32(in[0], in[2]);
        v[2] = _mm256_unpacklo_epi32(in[1], in[3]);
        v[3] = _mm256_unpackhi_epi32(in[1], in[3]);
    }
}

/* Paeth's rule within 8 bits. If the corner is in the lowest third between the other two, or below
 * that, the guess is the higher one, and the other way round. */
INLINE vector paeth(vector left, vector up, vector corner) {
    vector low = _mm256_min_epu8(left, up);
    vector high = _mm256_max_epu8(left, up);
    vector below = _mm256_subs_epu8(corner, low);
    vector above = _mm256_subs_epu8(high, corner);
    vector takes_high =
        _mm256_cmpeq_epi8(_mm256_min_epu8(below, _mm256_subs_epu8(above, below)), below);
    vector takes_low =
        _mm256_cmpeq_epi8(_mm256_min_epu8(above, _mm256_subs_epu8(below, above)), above);
    return _mm256_blendv_epi8(_mm256_blendv_epi8(corner, low, takes_low), high, takes_high);
}

INLINE vector rows_with(vector filters, int filter) {
    return _mm256_cmpeq_epi32(filters, _mm256_set1_epi32(filter));
}

/* With some neighbours masked to zero, Paeth's rule gives every other filter but the average. */
INLINE void band_with(const png_band *shared, vector filters, int averages) {
    static const int8_t spreads[4][16] = {{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3},
                                          {0, 1, 1, 1, 2, 3, 3, 3, 4, 5, 5, 5, 6, 7, 7, 7},
                                          {0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11},
                                          {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    static const int8_t packs[4][16] = {{0, 4, 8, 12},
                                        {0, 1, 4, 5, 8, 9, 12, 13},
                                        {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
                                        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    const png_band band = *shared;
    ptrdiff_t step = band.step;
    ptrdiff_t in_lag = band.width * step + 1 - step;
    ptrdiff_t out_lag = band.stride - step;
    vector spread = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)spreads[step - 1]));
    vector pack = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)packs[step - 1]));
    vector uses_corner = rows_with(filters, PAETH);
    vector uses_left = uses_corner | rows_with(filters, SUB);
    vector uses_up = uses_corner | rows_with(filters, UP);
    vector columns = _mm256_setr_epi32(0, -1, -2, -3, -4, -5, -6, -7);
    vector left = _mm256_setzero_si256();
    vector corner = left;
    for (ptrdiff_t at = 0; at < (band.width + PNG_BAND - 1) * step; at += STEP_PIXELS * step) {
        vector v[4];
        UNROLLED
        for (int i = 0; i < 4; i++) {
            const uint8_t *in = band.lines + 1 + at + i * in_lag;
            v[i] = _mm256_shuffle_epi8(
                _mm256_loadu2_m128i((const void *)(in + HALF * in_lag), (const void *)in), spread);
        }
        transpose(v);
        UNROLLED
        for (int i = 0; i < STEP_PIXELS; i++) {
            int32_t first_up;
            memcpy(&first_up, band.above + at + i * step, sizeof first_up);
            vector up =
                _mm256_permutevar8x32_epi32(left, _mm256_setr_epi32(0, 0, 1, 2, 3, 4, 5, 6));
            up = _mm256_blend_epi32(up, _mm256_set1_epi32(first_up), 1);
            vector guess = paeth(left & uses_left, up & uses_up, corner & uses_corner);
            if (averages) {
                vector mean =
                    _mm256_sub_epi8(_mm256_avg_epu8(left, up), (left ^ up) & _mm256_set1_epi8(1));
                guess |= mean & rows_with(filters, AVERAGE);
            }
            /* Left of the image, all is zero. */
            left =
                _mm256_add_epi8(_mm256_andnot_si256(_mm256_srai_epi32(columns, 31), v[i]), guess);
            columns = _mm256_add_epi32(columns, _mm256_set1_epi32(1));
            corner = up;
            v[i] = left;
        }
        transpose(v);
        UNROLLED
        for (int i = 0; i < 4; i++) {
            uint8_t *out = band.out + at + i * out_lag;
            _mm256_storeu2_m128i((void *)(out + HALF * out_lag), (void *)out,
                                 _mm256_shuffle_epi8(v[i], pack));
        }
    }
}

AVX2 void png_unfilter_avx2(const png_band *band) {
    const uint8_t *line = band->lines;
    ptrdiff_t bytes = (ptrdiff_t)band->width * band->step + 1;
    vector filters =
        _mm256_setr_epi32(line[0], line[bytes], line[2 * bytes], line[3 * bytes], line[4 * bytes],
                          line[5 * bytes], line[6 * bytes], line[7 * bytes]);
    if (_mm256_movemask_epi8(rows_with(filters, AVERAGE))) {
        band_with(band, filters, 1);
    } else {
        band_with(band, filters, 0);
    }
}
#endif
