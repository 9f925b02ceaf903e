/* scan_kernels.h with registers of 64 bytes. scan_avx2.c says what each function does. */
#include "scan_pixels.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>

typedef __m512i vector;
typedef __m512 floats;

#define KERNELS scan_avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512vl")))
#define V(name) _mm512_##name
#define LOAD(at) _mm512_loadu_si512(at)
#define BYTES(...) _mm512_broadcast_i32x4(_mm_setr_epi8(__VA_ARGS__))

TARGET static inline vector load_widened(const uint8_t *bytes) {
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)bytes));
}

TARGET static inline int overlap(vector a, vector b) {
    return _mm512_test_epi16_mask(a, b) != 0;
}

TARGET static inline vector blend_third(vector a, vector b, int first) {
    uint64_t part = (uint16_t)(0x9249u << first);
    return _mm512_mask_blend_epi8(part * 0x0001000100010001u, a, b);
}

TARGET static inline void store_two_rows(vector rows, uint8_t *out, ptrdiff_t stride) {
    rows = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), rows);
    _mm256_storeu_si256((void *)out, _mm512_castsi512_si256(rows));
    _mm256_storeu_si256((void *)(out + stride), _mm512_extracti64x4_epi64(rows, 1));
}

TARGET static inline void store_in_turns(const vector three[3], uint8_t *out) {
    vector even_ab = _mm512_shuffle_i32x4(three[0], three[1], _MM_SHUFFLE(2, 0, 2, 0));
    vector odd_bc = _mm512_shuffle_i32x4(three[1], three[2], _MM_SHUFFLE(3, 1, 3, 1));
    vector even_c_odd_a = _mm512_shuffle_i32x4(three[2], three[0], _MM_SHUFFLE(3, 1, 2, 0));
    vector *to = (vector *)out;
    _mm512_storeu_si512(to, _mm512_shuffle_i32x4(even_ab, even_c_odd_a, _MM_SHUFFLE(2, 0, 2, 0)));
    _mm512_storeu_si512(to + 1, _mm512_shuffle_i32x4(odd_bc, even_ab, _MM_SHUFFLE(3, 1, 2, 0)));
    _mm512_storeu_si512(to + 2,
                        _mm512_shuffle_i32x4(even_c_odd_a, odd_bc, _MM_SHUFFLE(3, 1, 3, 1)));
}

#include "scan_kernels.h"
#endif
