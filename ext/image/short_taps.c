/* Resampling with short taps, in AVX2: up to four weights, none of them negative. A bilinear resize
 * to half the size or more has those.
 *
 * `maddubs` multiplies twice as many values as `madd`, but takes weights of only 8 bits. So a
 * weight is split into 128 * coarse + fine, and the two sums are joined at the end, which is exact.
 */
#include "kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) AVX2
#define LOAD(at) _mm256_loadu_si256((const void *)(at))
#define UNROLLED _Pragma("GCC unroll 4")

typedef __m256i vector;

enum { FINE_BITS = 7, FINE_ONE = 1 << FINE_BITS };
enum {
    PART_OUTPUTS = 8,
    PART_BYTES = 16
}; /* What half a register makes, and from how many inputs. */

/* For two taps each. The coarse weights are negated, since 128 does not fit but -128 does. */
typedef struct {
    uint16_t coarse[2][TAPS_PADDING], fine[2][TAPS_PADDING];
} split_weights;

/* The weights with the largest remainders are rounded up, as many as make the coarse ones add up to
 * 128. Then the positive fine ones add up to 128 at most, so that neither sum overflows 16 bits. */
AVX2 static void split(const image_taps *taps, int start, split_weights *out) {
    int16_t weights[SHORT_TAPS][TAPS_PADDING] = {0};
    for (int k = 0; k < taps->width; k++) {
        for (int i = 0; i < TAPS_PADDING; i++) {
            weights[k][i] = taps->weights[(size_t)(start + i) * taps->width + k];
        }
    }
    typedef int16_t words __attribute__((vector_size(sizeof weights[0])));
    words whole[SHORT_TAPS], rests[SHORT_TAPS], coarse[SHORT_TAPS], fine[SHORT_TAPS], total = {0};
    memcpy(whole, weights, sizeof whole);
    for (int k = 0; k < SHORT_TAPS; k++) {
        rests[k] = whole[k] & (FINE_ONE - 1);
        total += rests[k];
    }
    for (int k = 0; k < SHORT_TAPS; k++) {
        words rank = {0}; /* A comparison gives -1 where it holds. */
        for (int other = 0; other < SHORT_TAPS; other++) {
            rank -= other < k ? rests[other] >= rests[k] : rests[other] > rests[k];
        }
        words up = rank < total >> FINE_BITS;
        coarse[k] = up - (whole[k] >> FINE_BITS);
        fine[k] = rests[k] - (up & FINE_ONE);
    }
    for (int pair = 0; pair < 2; pair++) {
        const vector *c = (const vector *)coarse + 2 * pair;
        const vector *f = (const vector *)fine + 2 * pair;
        const vector low = _mm256_set1_epi16(UINT8_MAX);
        _mm256_storeu_si256((void *)out->coarse[pair], (c[0] & low) | _mm256_slli_epi16(c[1], 8));
        _mm256_storeu_si256((void *)out->fine[pair], (f[0] & low) | _mm256_slli_epi16(f[1], 8));
    }
}

/* 16 outputs as words, from pairs of inputs: those of the first two taps, and of the others. */
INLINE vector weigh(const vector inputs[2], const vector coarse[2], const vector fine[2],
                    int pairs) {
    vector most = _mm256_maddubs_epi16(inputs[0], coarse[0]);
    vector rest = _mm256_maddubs_epi16(inputs[0], fine[0]);
    if (pairs == 2) {
        most = _mm256_add_epi16(most, _mm256_maddubs_epi16(inputs[1], coarse[1]));
        rest = _mm256_add_epi16(rest, _mm256_maddubs_epi16(inputs[1], fine[1]));
    }
    vector sum = _mm256_sub_epi16(_mm256_srai_epi16(rest, FINE_BITS), most);
    return _mm256_mulhrs_epi16(sum, _mm256_set1_epi16(1 << (15 - WEIGHT_BITS + FINE_BITS)));
}

AVX2 static void prepare_down(image_taps *taps) {
    for (int start = 0; start < taps->outputs; start += TAPS_PADDING) {
        split(taps, start, (split_weights *)taps->vectors + start / TAPS_PADDING);
    }
}

INLINE void down_step(const uint8_t *const rows[SHORT_TAPS], size_t at, const vector coarse[2],
                      const vector fine[2], int pairs, uint8_t *out) {
    vector low[2], high[2];
    for (int pair = 0; pair < pairs; pair++) {
        vector a = LOAD(rows[2 * pair] + at);
        vector b = LOAD(rows[2 * pair + 1] + at);
        low[pair] = _mm256_unpacklo_epi8(a, b);
        high[pair] = _mm256_unpackhi_epi8(a, b);
    }
    _mm256_storeu_si256((void *)(out + at), _mm256_packus_epi16(weigh(low, coarse, fine, pairs),
                                                                weigh(high, coarse, fine, pairs)));
}

INLINE void down_with(const uint8_t *top, ptrdiff_t stride, const image_taps *taps, int y,
                      int pairs, size_t bytes, uint8_t *out) {
    const split_weights *weights = (const split_weights *)taps->vectors + y / TAPS_PADDING;
    const uint8_t *rows[SHORT_TAPS];
    vector coarse[2], fine[2];
    for (int k = 0; k < 2 * pairs; k++) {
        rows[k] = top + (k < taps->count[y] ? k : 0) * stride;
        coarse[k / 2] = _mm256_set1_epi16((int16_t)weights->coarse[k / 2][y % TAPS_PADDING]);
        fine[k / 2] = _mm256_set1_epi16((int16_t)weights->fine[k / 2][y % TAPS_PADDING]);
    }
    for (size_t at = 0; at < bytes - sizeof(vector); at += sizeof(vector)) {
        down_step(rows, at, coarse, fine, pairs, out);
    }
    down_step(rows, bytes - sizeof(vector), coarse, fine, pairs, out);
}

AVX2 static void down(const uint8_t *rows, ptrdiff_t stride, const image_taps *taps, int y,
                      int bytes, uint8_t *out) {
    if (taps->count[y] <= 2) {
        down_with(rows, stride, taps, y, 1, bytes, out);
    } else {
        down_with(rows, stride, taps, y, 2, bytes, out);
    }
}

/* For 16 outputs, of which each half of a register makes eight from one load. */
typedef struct {
    vector coarse[2], fine[2];
    vector pairs; /* Picks the inputs of the first two taps. */
    int32_t first[2];
} group;

/* Packing two groups takes their halves in turns, so that is how the outputs are dealt out. */
AVX2 static void prepare_planes(image_taps *taps, int flip) {
    group *groups = taps->vectors;
    int outputs = taps->outputs;
    split_weights weights;
    int split_from = -1;
    for (int start = 0; start < (outputs + SHORT_STEP - 1) / SHORT_STEP * SHORT_STEP;
         start += PART_OUTPUTS) {
        int part = start / PART_OUTPUTS;
        group *into = &groups[part / 4 * 2 + part % 2];
        int half = part / 2 % 2;
        int sources[PART_OUTPUTS];
        for (int i = 0; i < PART_OUTPUTS; i++) {
            int output = start + i < outputs ? start + i : outputs - 1;
            sources[i] = flip ? outputs - 1 - output : output;
        }
        int32_t first = taps->first[sources[flip ? PART_OUTPUTS - 1 : 0]];
        into->first[half] = first;
        for (int i = 0; i < PART_OUTPUTS; i++) {
            int lane = sources[i] % TAPS_PADDING;
            if (split_from != sources[i] - lane) {
                split_from = sources[i] - lane;
                split(taps, split_from, &weights);
            }
            size_t at = PART_BYTES * half + 2 * i;
            uint16_t two_inputs = (uint16_t)((taps->first[sources[i]] - first) * 0x0101 + 0x0100);
            memcpy((char *)&into->pairs + at, &two_inputs, 2);
            for (int pair = 0; pair < 2; pair++) {
                memcpy((char *)&into->coarse[pair] + at, &weights.coarse[pair][lane], 2);
                memcpy((char *)&into->fine[pair] + at, &weights.fine[pair][lane], 2);
            }
        }
    }
}

INLINE void across_with(const uint8_t *row, ptrdiff_t plane, const image_taps *taps, int pairs,
                        uint8_t *restrict out, ptrdiff_t out_plane) {
    const group *groups = taps->vectors;
    for (uint8_t *end = out + taps->outputs; out < end; out += SHORT_STEP) {
        vector words[3][2];
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const uint8_t *low = row + groups->first[0];
            const uint8_t *high = row + groups->first[1];
            UNROLLED
            for (int c = 0; c < 3; c++) {
                vector inputs[2];
                for (int pair = 0; pair < pairs; pair++) {
                    ptrdiff_t at = c * plane + 2 * pair;
                    inputs[pair] = _mm256_shuffle_epi8(
                        _mm256_loadu2_m128i((const void *)(high + at), (const void *)(low + at)),
                        groups->pairs);
                }
                words[c][i] = weigh(inputs, groups->coarse, groups->fine, pairs);
            }
            groups++;
        }
        UNROLLED
        for (int c = 0; c < 3; c++) {
            _mm256_storeu_si256((void *)(out + c * out_plane),
                                _mm256_packus_epi16(words[c][0], words[c][1]));
        }
    }
}

AVX2 static void across_planes(const uint8_t *row, ptrdiff_t plane, const image_taps *taps,
                               uint8_t *out, ptrdiff_t out_plane) {
    if (taps->width == 2) {
        across_with(row, plane, taps, 1, out, out_plane);
    } else {
        across_with(row, plane, taps, 2, out, out_plane);
    }
}

const short_kernels avx2_short_kernels = {prepare_down, down, prepare_planes, across_planes};
#endif
