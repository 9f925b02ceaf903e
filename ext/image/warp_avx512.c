/* warp.c's bilinear3 in AVX-512, with the same bytes. It finds the inputs of sixteen pixels at
 * once, and blends them four at a time.
 *
 * Two neighbours in a row come in one load of eight values, a window, which never leaves the row.
 */
#include "warp.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vl")))
#define INTS(value) _mm512_set1_epi32(value)
#define UNROLLED _Pragma("GCC unroll 4")

enum { GROUP = 16, WINDOW = 8, QUAD_VALUES = 12 };

typedef int32_t ints __attribute__((vector_size(64)));
/* Unsigned, since those beyond the row's end may wrap. */
typedef uint64_t longs __attribute__((vector_size(64)));

/* Where a group lies along one axis. */
typedef struct {
    ints near, far; /* The two inputs. */
    __m512 weight;  /* Of the far one. */
    __mmask16 inside;
} places;

INLINE AVX512 ints least(ints a, int b) {
    return (ints)_mm512_min_epi32((__m512i)a, INTS(b));
}

INLINE AVX512 ints clamped(__m512i at, int size) {
    return least((ints)_mm512_max_epi32(at, INTS(0)), size - 1);
}

/* `at` has the coordinates of the first eight pixels. */
INLINE AVX512 places find(longs at, uint64_t step, int size) {
    const ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    __m512i later = (__m512i)(at + GROUP / 2 * step);
    __m512i part = _mm512_permutex2var_epi32((__m512i)at, (__m512i)even, later);
    __m512i whole = _mm512_permutex2var_epi32((__m512i)at, (__m512i)(even + 1), later);
    /* The top bit of a fraction adds back the half pixel. */
    __m512i centre = _mm512_add_epi32(whole, _mm512_srli_epi32(part, FRACTION - 1));
    return (places){
        clamped(whole, size),
        clamped(_mm512_add_epi32(whole, INTS(1)), size),
        _mm512_cvtepi32_ps(_mm512_srli_epi32(part, DROPPED_BITS)) * WEIGHT_UNIT,
        _mm512_cmplt_epu32_mask(centre, INTS(size)),
    };
}

INLINE AVX512 __m512 two_windows(const uint8_t *pixels, const uint32_t *at, image_type type) {
    const void *a = pixels + at[0];
    const void *b = pixels + at[1];
    if (type == IMAGE_U8) {
        return _mm512_cvtepi32_ps(
            _mm512_cvtepu8_epi32(_mm_unpacklo_epi64(_mm_loadl_epi64(a), _mm_loadl_epi64(b))));
    }
    return (__m512)_mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(a)),
                                      _mm256_loadu_pd(b), 1);
}

/* Stores those of four pixels' values that are marked in `wanted`. */
INLINE AVX512 void store_quad(__m512 mixed, __mmask16 wanted, image_type type, uint8_t *out) {
    if (type == IMAGE_U8) {
        _mm_mask_storeu_epi8(out, wanted, _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(mixed + 0.5f)));
    } else {
        _mm512_mask_storeu_ps(out, wanted, mixed);
    }
}

#define EACH_CHANNEL(group) _mm512_permutexvar_epi32((__m512i)(owner + first), (__m512i)(group))

INLINE AVX512 void row_with(const warp_job *shared, int64_t u, int64_t v, int64_t du, int64_t dv,
                            image_type type, int item, uint8_t *out) {
    const ints owner = {0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3};
    const ints channel = {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2};
    const ints in_windows = owner * WINDOW + channel;
    const longs count = {0, 1, 2, 3, 4, 5, 6, 7};
    const warp_job job = *shared;
    int stride = job.width * 3 * item;
    longs us = (uint64_t)(u - ONE / 2) + count * (uint64_t)du;
    longs vs = (uint64_t)(v - ONE / 2) + count * (uint64_t)dv;
    __m512 fill = type == IMAGE_U8
                      ? _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(7, job.fill)))
                      : _mm512_maskz_loadu_ps(7, job.fill);
    fill = _mm512_permutexvar_ps((__m512i)channel, fill);
    __mmask16 never_fills = job.border == BORDER_CONSTANT ? 0 : UINT16_MAX;
    for (int left = job.out_width; left > 0; left -= GROUP) {
        places x = find(us, du, job.width);
        places y = find(vs, dv, job.height);
        ints start = least(3 * x.near, 3 * job.width - WINDOW);
        ints near = 3 * x.near - start;
        ints far = 3 * x.far - start;
        __m512i inside = _mm512_maskz_set1_epi32((x.inside & y.inside) | never_fills, 1);
        uint32_t upper[GROUP], lower[GROUP];
        _mm512_storeu_si512(upper, (__m512i)(y.near * stride + start * item));
        _mm512_storeu_si512(lower, (__m512i)(y.far * stride + start * item));
        __asm__("" : "+m"(upper), "+m"(lower)); /* Loading them is cheaper than extracting them. */
        uint64_t wanted = ((uint64_t)1 << 3 * (left < GROUP ? left : GROUP)) - 1;
        UNROLLED
        for (int first = 0; first < GROUP; first += 4) {
            __m512i nears = (__m512i)((ints)EACH_CHANNEL(near) + in_windows);
            __m512i fars = (__m512i)((ints)EACH_CHANNEL(far) + in_windows);
            __m512 in[2][2];
            for (int row = 0; row < 2; row++) {
                const uint32_t *at = (row ? lower : upper) + first;
                __m512 one = two_windows(job.pixels, at, type);
                __m512 other = two_windows(job.pixels, at + 2, type);
                in[row][0] = _mm512_permutex2var_ps(one, nears, other);
                in[row][1] = _mm512_permutex2var_ps(one, fars, other);
            }
            __m512 fx = (__m512)EACH_CHANNEL(x.weight);
            __m512 fy = (__m512)EACH_CHANNEL(y.weight);
            __m512 mixed = BLEND(in[0][0], in[0][1], in[1][0], in[1][1], fx, fy);
            __mmask16 shown = _mm512_test_epi32_mask(EACH_CHANNEL(inside), INTS(1));
            mixed = _mm512_mask_blend_ps(shown, fill, mixed);
            store_quad(mixed, wanted >> 3 * first & ((1 << QUAD_VALUES) - 1), type,
                       out + 3 * first * item);
        }
        us += GROUP * (uint64_t)du;
        vs += GROUP * (uint64_t)dv;
        out += 3 * GROUP * item;
    }
}

AVX512 void warp_row_avx512(const warp_job *job, int64_t u, int64_t v, int64_t du, int64_t dv,
                            uint8_t *out) {
    if (3 * job->width < WINDOW) {
        warp_row_avx2(job, u, v, du, dv, out);
    } else if (job->type == IMAGE_U8) {
        row_with(job, u, v, du, dv, IMAGE_U8, 1, out);
    } else {
        row_with(job, u, v, du, dv, IMAGE_F32, sizeof(float), out);
    }
}
#endif
