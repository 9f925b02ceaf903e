/* From coefficients to pixels, in AVX2: the "slow integer" inverse DCT, "fancy" upsampling and
 * colour conversion. Each rounds, wraps and saturates exactly where libjpeg-turbo does. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>
#include <stdlib.h>

typedef __m256i vector;

#define LOAD(at) _mm256_loadu_si256((const void *)(at))
#define WORDS(value) _mm256_set1_epi16(value)
#define BOTH(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
#define UNROLLED _Pragma("GCC unroll 8")

SCAN_INLINE vector interleave(vector a, vector b, int high) {
    return high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

SCAN_INLINE vector weigh(vector pairs, int a, int b) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((int)((uint32_t)b << 16 | (uint16_t)a)));
}

/* Loeffler's one-dimensional transform across the eight vectors, with 13-bit constants. */
SCAN_INLINE void transform(vector *v, int shift) {
    vector sum = _mm256_add_epi16(v[0], v[4]), difference = _mm256_sub_epi16(v[0], v[4]);
    vector z3 = _mm256_add_epi16(v[7], v[3]), z4 = _mm256_add_epi16(v[5], v[1]), out[2][8];
    UNROLLED for (int half = 0; half < 2; half++) {
        vector rounding = WORDS(1 << (shift - 11)), z = interleave(z3, z4, half);
        vector a = weigh(interleave(sum, rounding, half), 8192, 1024);
        vector b = weigh(interleave(difference, rounding, half), 8192, 1024);
        vector p26 = interleave(v[2], v[6], half), c = weigh(p26, 10703, 4433), d = weigh(p26, 4433, -10704);
        vector even[4] = {_mm256_add_epi32(a, c), _mm256_add_epi32(b, d), _mm256_sub_epi32(b, d),
                          _mm256_sub_epi32(a, c)};
        vector p71 = interleave(v[7], v[1], half), p53 = interleave(v[5], v[3], half);
        vector e = weigh(z, -6436, 9633), f = weigh(z, 9633, 6437);
        vector odd[4] = {_mm256_add_epi32(weigh(p71, -7373, 4926), f),
                         _mm256_add_epi32(weigh(p53, -20995, 4177), e),
                         _mm256_add_epi32(weigh(p53, -4176, -20995), f),
                         _mm256_add_epi32(weigh(p71, -4927, -7373), e)};
        UNROLLED for (int i = 0; i < 4; i++) {
            out[half][i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd[i]), shift);
            out[half][7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd[i]), shift);
        }
    }
    UNROLLED for (int i = 0; i < 8; i++) v[i] = _mm256_packs_epi32(out[0][i], out[1][i]);
}

/* Three perfect shuffles transpose 8 x 8. */
SCAN_INLINE void shuffle_words(vector *v) {
    vector in[8];
    UNROLLED for (int i = 0; i < 8; i++) in[i] = v[i];
    UNROLLED for (int i = 0; i < 8; i++) v[i] = interleave(in[i / 2], in[4 + i / 2], i % 2);
}

/* Two blocks that lie side by side, one in each half of the registers. Clears them, and returns
 * the magnitudes in their first rows. */
SCAN_INLINE vector two_blocks(int16_t *a, int16_t *b, const vector *steps, uint8_t *out, ptrdiff_t stride) {
    vector v[8], bytes[4];
    UNROLLED for (int i = 0; i < 8; i++)
        v[i] = _mm256_mullo_epi16(_mm256_loadu2_m128i((void *)(b + 8 * i), (void *)(a + 8 * i)), steps[i]);
    UNROLLED for (int i = 0; i < 4; i++) ((vector *)a)[i] = ((vector *)b)[i] = _mm256_setzero_si256();
    vector first = _mm256_abs_epi16(v[0]);
    transform(v, 11);
    shuffle_words(v), shuffle_words(v), shuffle_words(v);
    transform(v, 18);
    UNROLLED for (int i = 0; i < 4; i++)
        bytes[i] = _mm256_xor_si256(_mm256_packs_epi16(v[2 * i], v[2 * i + 1]), _mm256_set1_epi8(-128));
    UNROLLED for (int round = 0; round < 3; round++) {
        vector in[4] = {bytes[0], bytes[1], bytes[2], bytes[3]};
        UNROLLED for (int i = 0; i < 2; i++) {
            bytes[2 * i] = _mm256_unpacklo_epi8(in[i], in[2 + i]);
            bytes[2 * i + 1] = _mm256_unpackhi_epi8(in[i], in[2 + i]);
        }
    }
    UNROLLED for (int i = 0; i < 4; i++)
        _mm256_storeu2_m128i((void *)(out + (2 * i + 1) * stride), (void *)(out + 2 * i * stride),
                             _mm256_permute4x64_epi64(bytes[i], 0xd8));
    return first;
}

/* 32 samples from 16 and their neighbours: 3 parts of the nearer to 1 of the farther, each way. */
SCAN_INLINE void upsample(const uint8_t *near, const uint8_t *far, vector biases[2], vector out[2]) {
    vector sums[3];
    UNROLLED for (int i = 0; i < 3; i++) {
        vector a = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(near + i - 1)));
        vector b = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(far + i - 1)));
        sums[i] = _mm256_add_epi16(_mm256_mullo_epi16(a, WORDS(3)), b);
    }
    vector centre = _mm256_mullo_epi16(sums[1], WORDS(3));
    vector even = _mm256_srli_epi16(_mm256_add_epi16(_mm256_add_epi16(sums[0], biases[0]), centre), 4);
    vector odd = _mm256_srli_epi16(_mm256_add_epi16(_mm256_add_epi16(sums[2], biases[1]), centre), 4);
    out[0] = interleave(even, odd, 0), out[1] = interleave(even, odd, 1);
}

SCAN_INLINE void widen(const uint8_t *samples, vector out[2]) {
    out[0] = _mm256_unpacklo_epi8(LOAD(samples), _mm256_setzero_si256());
    out[1] = _mm256_unpackhi_epi8(LOAD(samples), _mm256_setzero_si256());
}

SCAN_INLINE void store_pixels(vector a, vector b, vector c, uint8_t *out) {
    /* Byte i of the j-th 16 has channel (i + j) % 3, so each channel needs only one shuffle. */
    const vector third[3] = {BOTH(-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1),
                             BOTH(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0),
                             BOTH(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0)};
    a = _mm256_shuffle_epi8(a, BOTH(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
    b = _mm256_shuffle_epi8(b, BOTH(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10));
    c = _mm256_shuffle_epi8(c, BOTH(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15));
    UNROLLED for (int j = 0; j < 3; j++) {
        vector mixed = _mm256_blendv_epi8(_mm256_blendv_epi8(a, b, third[(4 - j) % 3]), c, third[(5 - j) % 3]);
        _mm256_storeu2_m128i((void *)(out + 48 + 16 * j), (void *)(out + 16 * j), mixed);
    }
}

SCAN_INLINE void convert(const uint8_t *luma, vector blue[2], vector red[2], int bgr, uint8_t *out) {
    vector y[2], r[2], g[2], b[2];
    widen(luma, y);
    UNROLLED for (int i = 0; i < 2; i++) {
        vector cb = _mm256_sub_epi16(blue[i], WORDS(128)), cr = _mm256_sub_epi16(red[i], WORDS(128)), mixed[2];
        UNROLLED for (int half = 0; half < 2; half++)
            mixed[half] = _mm256_srai_epi32(
                _mm256_add_epi32(weigh(interleave(cb, cr, half), -22554, 18734), _mm256_set1_epi32(32768)), 16);
        r[i] = _mm256_add_epi16(_mm256_add_epi16(y[i], cr), _mm256_mulhrs_epi16(cr, WORDS(13173)));
        g[i] = _mm256_add_epi16(_mm256_sub_epi16(y[i], cr), _mm256_packs_epi32(mixed[0], mixed[1]));
        b[i] = _mm256_add_epi16(_mm256_add_epi16(y[i], _mm256_add_epi16(cb, cb)),
                                _mm256_mulhrs_epi16(cb, WORDS(-7471)));
    }
    vector reds = _mm256_packus_epi16(r[0], r[1]), blues = _mm256_packus_epi16(b[0], b[1]);
    store_pixels(bgr ? blues : reds, _mm256_packus_epi16(g[0], g[1]), bgr ? reds : blues, out);
}

/* The MCUs [left, right) x [top, bottom) on their way to the request's pixels, from column `x`.
 * Planes hold one row of MCUs, or all of them if upsampling needs the rows around. */
typedef struct {
    vector steps[3][8];
    const jpeg_scan *scan;
    const codec_request *request;
    int left, right, top, bottom, x;
    uint8_t *planes[3], *out;
    ptrdiff_t plane_stride, stride;
} region;

/* The rows [from, to) of the image, with row `top` of MCUs at the start of the planes. */
SCAN_TARGET static void emit(const region *r, int top, int from, int to) {
    const jpeg_scan *scan = r->scan;
    const codec_request *request = r->request;
    int h = scan->h, v = scan->v, width = request->right - r->x, skip = r->x - 8 * h * r->left;
    int last_column = (scan->width - 1) / h - 8 * r->left, last_row = (scan->height - 1) / v;
    vector biases[2] = {WORDS(v == 2 ? 8 : 4), WORDS(v == 2 ? 7 : 8)};
    from = from > request->top ? from : request->top, to = to < request->bottom ? to : request->bottom;
    for (int row = 0; h == 2 && row < (v == 2 ? 8 * (r->bottom - top) : 8); row++) {
        for (int c = 1; c < 3; c++) { /* The image's edges repeat. */
            uint8_t *samples = r->planes[c] + row * r->plane_stride;
            samples[-1] = samples[0];
            if (r->right == scan->columns) samples[last_column + 1] = samples[last_column];
        }
    }
    for (int y = from; y < to; y++) {
        const uint8_t *luma = r->planes[0] + (y - 8 * v * top) * r->plane_stride + skip;
        uint8_t *out = r->out + (y - request->top) * r->stride;
        int other = v == 1 ? y : y / 2 + (y % 2 ? y / 2 < last_row : -(y > 0));
        ptrdiff_t near = (y / v - 8 * top) * r->plane_stride + skip / h;
        ptrdiff_t far = (other - 8 * top) * r->plane_stride + skip / h;
        const uint8_t *cb = r->planes[1], *cr = r->planes[2];
        int bgr = request->mode == CODEC_BGR, grey = request->mode == CODEC_GREY;
        if (scan->components == 1) {
            if (grey) memcpy(out, luma, width);
            else for (int x = 0; x < width; x += 32) store_pixels(LOAD(luma + x), LOAD(luma + x), LOAD(luma + x), out + 3 * x);
            continue;
        }
        for (int x = 0; x < width; x += 32) {
            vector blue[2], red[2];
            if (h == 1) {
                widen(cb + near + x, blue), widen(cr + near + x, red);
            } else {
                upsample(cb + near + x / 2, cb + far + x / 2, biases, blue);
                upsample(cr + near + x / 2, cr + far + x / 2, biases, red);
            }
            convert(luma + x, blue, red, bgr, out + 3 * x);
        }
        if (grey) codec_luma(out, width, out);
    }
}

SCAN_TARGET static int take_row(void *context, int row, int16_t *coefficients) {
    const region *r = context;
    const jpeg_scan *scan = r->scan;
    int top = scan->v == 2 ? r->top : row, mcu = 64 * scan->blocks;
    vector largest = _mm256_setzero_si256();
    for (int block = 0; block < scan->blocks; block += block < scan->h * scan->v ? scan->h : 1) {
        int c = scan_component(scan, block), wide = !c && scan->h == 2;
        int y = c ? 8 * (row - top) : 8 * (scan->v * (row - top) + block / 2);
        uint8_t *out = r->planes[c] + y * r->plane_stride;
        int16_t *a = coefficients + 64 * block, *end = coefficients + (r->right - r->left) * mcu;
        for (; a < end; a += wide ? mcu : 2 * mcu, out += 16)
            largest = _mm256_or_si256(largest, two_blocks(a, a + (wide ? 64 : mcu), r->steps[c], out, r->plane_stride));
    }
    if (scan->v == 1) emit(r, row, 8 * row, 8 * row + 8);
    /* libjpeg-turbo has a short cut for flat blocks, which overflows differently from here on. */
    return !_mm256_testz_si256(largest, WORDS(-8192));
}

/* The MCUs of `size` pixels that hold [low, high) and the chroma next to it. */
static void cover(int low, int high, int factor, int count, int *first, int *stop) {
    int margin = 2 * (factor - 1), size = 8 * factor;
    *first = low > margin ? (low - margin) / size : 0, *stop = (high + margin + size - 1) / size;
    if (*stop > count) *stop = count;
}

SCAN_TARGET int scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing, const scan_point *points,
                            const codec_request *request, codec_result *result) {
    region r = {.scan = scan, .request = request, .x = request->left & -scan->h};
    cover(request->left, request->right, scan->h, scan->columns, &r.left, &r.right);
    cover(request->top, request->bottom, scan->v, scan->rows, &r.top, &r.bottom);
    for (int c = 0; c < scan->components; c++)
        for (int i = 0; i < 8; i++)
            r.steps[c][i] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(scan->steps[c] + 8 * i)));

    r.plane_stride = (8 * scan->h * (r.right - r.left) + 63) / 32 * 32;
    r.stride = (request->right - r.x + 31) / 32 * (scan->components == 1 && request->mode == CODEC_GREY ? 32 : 96);
    size_t chroma = r.plane_stride * 8 * (scan->v == 2 ? r.bottom - r.top : 1), luma = scan->v * chroma;
    size_t pixels = r.stride * (request->bottom - request->top) + IMAGE_SLACK;
    uint8_t *block = aligned_alloc(32, pixels + luma + 2 * chroma + IMAGE_SLACK);
    if (!block) return -1;
    r.out = block, r.planes[0] = block + pixels;
    r.planes[1] = r.planes[0] + luma, r.planes[2] = r.planes[1] + chroma;
    if (scan_decode(reader, spacing, points, r.left, r.right, r.top, r.bottom, take_row, &r)) {
        free(block);
        return -1;
    }
    if (scan->v == 2) emit(&r, r.top, 0, scan->height);
    result->block = block;
    result->view = (image_view){block, r.stride, r.x, request->top, request->mode == CODEC_GREY ? 1 : 3, 1, 1, IMAGE_U8};
    return 0;
}
#endif
