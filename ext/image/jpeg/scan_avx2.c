/* scan_kernels.h with registers of 32 bytes. */
#include "scan_pixels.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>

typedef __m256i vector;
typedef __m256 floats;

#define KERNELS scan_avx2
#define TARGET __attribute__((target("avx2")))
#define V(name) _mm256_##name
#define LOAD(at) _mm256_loadu_si256((const void *)(at))
#define BYTES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

TARGET static inline vector load_widened(const uint8_t *bytes) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)bytes));
}

/* Whether the two have a set bit in common. */
TARGET static inline int overlap(vector a, vector b) {
    return !_mm256_testz_si256(a, b);
}

/* In each part, every third byte from `first` on comes from `b`. */
TARGET static inline vector blend_third(vector a, vector b, int first) {
    const vector thirds[3] = {BYTES(-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1),
                              BYTES(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0),
                              BYTES(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0)};
    return _mm256_blendv_epi8(a, b, thirds[first]);
}

/* Each part has two rows of one block. */
TARGET static inline void store_two_rows(vector rows, uint8_t *out, ptrdiff_t stride) {
    _mm256_storeu2_m128i((void *)(out + stride), (void *)out,
                         _mm256_permute4x64_epi64(rows, _MM_SHUFFLE(3, 1, 2, 0)));
}

/* Stores the first part of all three, then their second, and so on. */
TARGET static inline void store_in_turns(const vector three[3], uint8_t *out) {
    for (int i = 0; i < 3; i++) {
        _mm256_storeu2_m128i((void *)(out + 48 + 16 * i), (void *)(out + 16 * i), three[i]);
    }
}

#include "scan_kernels.h"
#endif
