/* From coefficients to pixels, in AVX2: libjpeg's "slow integer" inverse DCT, "fancy" upsampling
 * and colour conversion. Each rounds, wraps and saturates exactly where libjpeg-turbo does.
 *
 * take_row gets each row of MCUs from the Huffman decoder, and transforms its blocks into planes of
 * luma and chroma samples. emit then scales the chroma up and converts 32 pixels at a time. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>
#include <stdlib.h>

typedef __m256i vector;

#define LOAD(at) _mm256_loadu_si256((const void *)(at))
#define WORDS(value) _mm256_set1_epi16(value)
#define BOTH(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
#define UNROLLED _Pragma("GCC unroll 8")

/* The transform's constants have CONST_BITS of fraction, and its first pass keeps PASS1_BITS of
 * fraction for the second. The two passes together make the samples 8 times too large. */
enum {
    CONST_BITS = 13,
    PASS1_BITS = 2,
    PASS1_SHIFT = CONST_BITS - PASS1_BITS,
    PASS2_SHIFT = CONST_BITS + PASS1_BITS + 3,
    ROUNDING_BITS = 10, /* The rounding term needs more than 16 bits, so it is made as a product. */
};

/* libjpeg's constants: FIX_0_298 is 0.298... with CONST_BITS of fraction. */
enum {
    FIX_0_298 = 2446,
    FIX_0_390 = 3196,
    FIX_0_541 = 4433,
    FIX_0_765 = 6270,
    FIX_0_899 = 7373,
    FIX_1_000 = 1 << CONST_BITS,
    FIX_1_175 = 9633,
    FIX_1_501 = 12299,
    FIX_1_847 = 15137,
    FIX_1_961 = 16069,
    FIX_2_053 = 16819,
    FIX_2_562 = 20995,
    FIX_3_072 = 25172,
};

/* YCbCr to RGB. Whole multiples are added separately, so that each factor fits in 16 bits:
 *
 *   R = Y + Cr + 0.402 Cr
 *   G = Y - Cr - 0.344 Cb + 0.286 Cr
 *   B = Y + 2 Cb - 0.228 Cb
 *
 * Green's factors have GREEN_BITS of fraction, and the other two have 15. */
enum { RED_CR = 13173, GREEN_CB = -22554, GREEN_CR = 18734, BLUE_CB = -7471 };
enum { GREEN_BITS = 16, GREEN_HALF = 1 << (GREEN_BITS - 1) };

enum { MID_LEVEL = 128 }; /* The transform and the colour equations centre samples on zero. */
enum { STEP_PIXELS = sizeof(vector) };

/* Pairs up the words of `a` and `b`: the low or the high four in each half of the registers. */
SCAN_INLINE vector interleave(vector a, vector b, int high) {
    return high ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
}

/* For each pair of words (x, y), a x + b y in 32 bits. */
SCAN_INLINE vector weigh(vector pairs, int a, int b) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((int)((uint32_t)b << 16 | (uint16_t)a)));
}

/* Loeffler's one-dimensional inverse DCT across the eight vectors, in place. The even inputs give
 * four terms, and so do the odd inputs. Their sums are the first four outputs, and their
 * differences the last four. Products need 32 bits, so the words are done in two halves. */
SCAN_INLINE void transform(vector *v, int shift) {
    vector sum = _mm256_add_epi16(v[0], v[4]);
    vector difference = _mm256_sub_epi16(v[0], v[4]);
    vector sum73 = _mm256_add_epi16(v[7], v[3]);
    vector sum51 = _mm256_add_epi16(v[5], v[1]);
    vector out[2][8];
    UNROLLED
    for (int half = 0; half < 2; half++) {
        vector rounding = WORDS(1 << (shift - 1 - ROUNDING_BITS));
        vector sums = interleave(sum73, sum51, half);

        vector outer04 = weigh(interleave(sum, rounding, half), FIX_1_000, 1 << ROUNDING_BITS);
        vector inner04 =
            weigh(interleave(difference, rounding, half), FIX_1_000, 1 << ROUNDING_BITS);
        vector pairs26 = interleave(v[2], v[6], half);
        vector outer26 = weigh(pairs26, FIX_0_541 + FIX_0_765, FIX_0_541);
        vector inner26 = weigh(pairs26, FIX_0_541, FIX_0_541 - FIX_1_847);
        vector even[4] = {
            _mm256_add_epi32(outer04, outer26),
            _mm256_add_epi32(inner04, inner26),
            _mm256_sub_epi32(inner04, inner26),
            _mm256_sub_epi32(outer04, outer26),
        };

        vector pairs71 = interleave(v[7], v[1], half);
        vector pairs53 = interleave(v[5], v[3], half);
        vector shared73 = weigh(sums, FIX_1_175 - FIX_1_961, FIX_1_175);
        vector shared51 = weigh(sums, FIX_1_175, FIX_1_175 - FIX_0_390);
        vector odd[4] = {
            _mm256_add_epi32(weigh(pairs71, -FIX_0_899, FIX_1_501 - FIX_0_899), shared51),
            _mm256_add_epi32(weigh(pairs53, -FIX_2_562, FIX_3_072 - FIX_2_562), shared73),
            _mm256_add_epi32(weigh(pairs53, FIX_2_053 - FIX_2_562, -FIX_2_562), shared51),
            _mm256_add_epi32(weigh(pairs71, FIX_0_298 - FIX_0_899, -FIX_0_899), shared73),
        };
        UNROLLED
        for (int i = 0; i < 4; i++) {
            out[half][i] = _mm256_srai_epi32(_mm256_add_epi32(even[i], odd[i]), shift);
            out[half][7 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even[i], odd[i]), shift);
        }
    }
    UNROLLED
    for (int i = 0; i < 8; i++) {
        v[i] = _mm256_packs_epi32(out[0][i], out[1][i]);
    }
}

/* Three perfect shuffles transpose 8 x 8. */
SCAN_INLINE void shuffle_words(vector *v) {
    vector in[8];
    UNROLLED
    for (int i = 0; i < 8; i++) {
        in[i] = v[i];
    }
    UNROLLED
    for (int i = 0; i < 8; i++) {
        v[i] = interleave(in[i / 2], in[4 + i / 2], i % 2);
    }
}

/* Turns the coefficients of blocks `a` and `b` into 16 x 8 samples at `out`, with one block in each
 * half of the registers. Clears both blocks. Returns the magnitudes in their first rows, after
 * multiplying by the quantisation steps. */
SCAN_INLINE vector two_blocks(int16_t *a, int16_t *b, const vector *steps, uint8_t *out,
                              ptrdiff_t stride) {
    vector v[8], bytes[4];
    UNROLLED
    for (int i = 0; i < 8; i++) {
        vector quantised = _mm256_loadu2_m128i((void *)(b + 8 * i), (void *)(a + 8 * i));
        v[i] = _mm256_mullo_epi16(quantised, steps[i]);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        ((vector *)b)[i] = _mm256_setzero_si256();
        ((vector *)a)[i] = _mm256_setzero_si256();
    }
    vector first = _mm256_abs_epi16(v[0]);
    transform(v, PASS1_SHIFT);
    shuffle_words(v);
    shuffle_words(v);
    shuffle_words(v);
    transform(v, PASS2_SHIFT);
    UNROLLED
    for (int i = 0; i < 4; i++) {
        vector centred = _mm256_packs_epi16(v[2 * i], v[2 * i + 1]);
        bytes[i] = _mm256_xor_si256(centred, _mm256_set1_epi8(-MID_LEVEL));
    }
    /* Transposes back, this time as bytes. */
    UNROLLED
    for (int round = 0; round < 3; round++) {
        vector in[4] = {bytes[0], bytes[1], bytes[2], bytes[3]};
        UNROLLED
        for (int i = 0; i < 2; i++) {
            bytes[2 * i] = _mm256_unpacklo_epi8(in[i], in[2 + i]);
            bytes[2 * i + 1] = _mm256_unpackhi_epi8(in[i], in[2 + i]);
        }
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        /* Each half has two rows of one block. Make that one row of both blocks. */
        _mm256_storeu2_m128i((void *)(out + (2 * i + 1) * stride), (void *)(out + 2 * i * stride),
                             _mm256_permute4x64_epi64(bytes[i], _MM_SHUFFLE(3, 1, 2, 0)));
    }
    return first;
}

/* Makes 32 chroma samples from 16 and their neighbours. Each is 3 parts of the nearer input to 1 of
 * the farther, first between the rows `near` and `far`, and then between columns. `biases` round
 * the even and the odd outputs. */
SCAN_INLINE void upsample(const uint8_t *near, const uint8_t *far, vector biases[2],
                          vector out[2]) {
    vector sums[3];
    UNROLLED
    for (int i = 0; i < 3; i++) {
        vector a = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(near + i - 1)));
        vector b = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(far + i - 1)));
        sums[i] = _mm256_add_epi16(_mm256_mullo_epi16(a, WORDS(3)), b);
    }
    vector centre = _mm256_mullo_epi16(sums[1], WORDS(3));
    vector even =
        _mm256_srli_epi16(_mm256_add_epi16(_mm256_add_epi16(sums[0], biases[0]), centre), 4);
    vector odd =
        _mm256_srli_epi16(_mm256_add_epi16(_mm256_add_epi16(sums[2], biases[1]), centre), 4);
    out[0] = interleave(even, odd, 0);
    out[1] = interleave(even, odd, 1);
}

/* 32 bytes as words, in the order in which `upsample` gives them. */
SCAN_INLINE void widen(const uint8_t *samples, vector out[2]) {
    out[0] = _mm256_unpacklo_epi8(LOAD(samples), _mm256_setzero_si256());
    out[1] = _mm256_unpackhi_epi8(LOAD(samples), _mm256_setzero_si256());
}

/* Interleaves three channels into 32 pixels. */
SCAN_INLINE void store_pixels(vector a, vector b, vector c, uint8_t *out) {
    /* Byte i of the j-th 16 has channel (i + j) % 3, so each channel needs only one shuffle. */
    const vector third[3] = {BOTH(-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1),
                             BOTH(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0),
                             BOTH(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0)};
    a = _mm256_shuffle_epi8(a, BOTH(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
    b = _mm256_shuffle_epi8(b, BOTH(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10));
    c = _mm256_shuffle_epi8(c, BOTH(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15));
    UNROLLED
    for (int j = 0; j < 3; j++) {
        vector mixed = _mm256_blendv_epi8(a, b, third[(4 - j) % 3]);
        mixed = _mm256_blendv_epi8(mixed, c, third[(5 - j) % 3]);
        _mm256_storeu2_m128i((void *)(out + 48 + 16 * j), (void *)(out + 16 * j), mixed);
    }
}

/* Stores 32 pixels as RGB or BGR. `blue` and `red` are their Cb and Cr. */
SCAN_INLINE void convert(const uint8_t *luma, vector blue[2], vector red[2], int bgr,
                         uint8_t *out) {
    vector y[2], r[2], g[2], b[2];
    widen(luma, y);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        vector cb = _mm256_sub_epi16(blue[i], WORDS(MID_LEVEL));
        vector cr = _mm256_sub_epi16(red[i], WORDS(MID_LEVEL));
        vector mixed[2];
        UNROLLED
        for (int half = 0; half < 2; half++) {
            vector green = weigh(interleave(cb, cr, half), GREEN_CB, GREEN_CR);
            green = _mm256_add_epi32(green, _mm256_set1_epi32(GREEN_HALF));
            mixed[half] = _mm256_srai_epi32(green, GREEN_BITS);
        }
        r[i] = _mm256_add_epi16(_mm256_add_epi16(y[i], cr), _mm256_mulhrs_epi16(cr, WORDS(RED_CR)));
        g[i] = _mm256_add_epi16(_mm256_sub_epi16(y[i], cr), _mm256_packs_epi32(mixed[0], mixed[1]));
        b[i] = _mm256_add_epi16(_mm256_add_epi16(y[i], _mm256_add_epi16(cb, cb)),
                                _mm256_mulhrs_epi16(cb, WORDS(BLUE_CB)));
    }
    vector reds = _mm256_packus_epi16(r[0], r[1]);
    vector blues = _mm256_packus_epi16(b[0], b[1]);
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

/* Converts those of the image's rows [from, to) that the request wants. The planes start with row
 * `top` of MCUs. */
SCAN_TARGET static void emit(const region *crop, int top, int from, int to) {
    const jpeg_scan *scan = crop->scan;
    const codec_request *request = crop->request;
    int h = scan->h;
    int v = scan->v;
    int width = request->right - crop->x;
    int skip = crop->x - BLOCK_SIDE * h * crop->left;
    int last_column = (scan->width - 1) / h - BLOCK_SIDE * crop->left;
    int last_row = (scan->height - 1) / v;
    /* libjpeg rounds even and odd columns differently, so that the errors cancel. */
    vector biases[2] = {WORDS(v == 2 ? 8 : 4), WORDS(v == 2 ? 7 : 8)};
    from = from > request->top ? from : request->top;
    to = to < request->bottom ? to : request->bottom;
    /* Upsampling reads a chroma sample beyond each end of a row. The image's edges repeat. */
    for (int row = 0; h == 2 && row < (v == 2 ? BLOCK_SIDE * (crop->bottom - top) : BLOCK_SIDE);
         row++) {
        for (int c = 1; c < 3; c++) {
            uint8_t *samples = crop->planes[c] + row * crop->plane_stride;
            samples[-1] = samples[0];
            if (crop->right == scan->columns) {
                samples[last_column + 1] = samples[last_column];
            }
        }
    }
    for (int y = from; y < to; y++) {
        const uint8_t *luma =
            crop->planes[0] + (y - BLOCK_SIDE * v * top) * crop->plane_stride + skip;
        uint8_t *out = crop->out + (y - request->top) * crop->stride;
        /* The second nearest chroma row is below an odd row and above an even one, if it exists. */
        int other = y;
        if (v != 1) {
            other = y / 2 + (y % 2 ? y / 2 < last_row : -(y > 0));
        }
        ptrdiff_t near = (y / v - BLOCK_SIDE * top) * crop->plane_stride + skip / h;
        ptrdiff_t far = (other - BLOCK_SIDE * top) * crop->plane_stride + skip / h;
        const uint8_t *cb = crop->planes[1];
        const uint8_t *cr = crop->planes[2];
        int bgr = request->mode == CODEC_BGR;
        int grey = request->mode == CODEC_GREY;
        if (scan->components == 1) {
            if (grey) {
                memcpy(out, luma, width);
            } else {
                for (int x = 0; x < width; x += STEP_PIXELS) {
                    store_pixels(LOAD(luma + x), LOAD(luma + x), LOAD(luma + x), out + 3 * x);
                }
            }
            continue;
        }
        for (int x = 0; x < width; x += STEP_PIXELS) {
            vector blue[2], red[2];
            if (h == 1) {
                widen(cb + near + x, blue);
                widen(cr + near + x, red);
            } else {
                upsample(cb + near + x / 2, cb + far + x / 2, biases, blue);
                upsample(cr + near + x / 2, cr + far + x / 2, biases, red);
            }
            convert(luma + x, blue, red, bgr, out + 3 * x);
        }
        if (grey) {
            codec_luma(out, width, out);
        }
    }
}

/* A scan_sink. It transforms blocks in pairs that lie side by side in a plane: two luma blocks of
 * one MCU if that is two blocks wide, and otherwise the same block of two MCUs. */
SCAN_TARGET static int take_row(void *context, int row, int16_t *coefficients) {
    const region *crop = context;
    const jpeg_scan *scan = crop->scan;
    int top = scan->v == 2 ? crop->top : row;
    int mcu_values = BLOCK_VALUES * scan->blocks;
    vector largest = _mm256_setzero_si256();
    for (int block = 0; block < scan->blocks; block += block < scan->h * scan->v ? scan->h : 1) {
        int c = scan_component(scan, block);
        int wide = !c && scan->h == 2;
        int y = c ? BLOCK_SIDE * (row - top) : BLOCK_SIDE * (scan->v * (row - top) + block / 2);
        uint8_t *out = crop->planes[c] + y * crop->plane_stride;
        int16_t *a = coefficients + BLOCK_VALUES * block;
        int16_t *end = coefficients + (crop->right - crop->left) * mcu_values;
        while (a < end) {
            int16_t *b = a + (wide ? BLOCK_VALUES : mcu_values);
            vector magnitudes = two_blocks(a, b, crop->steps[c], out, crop->plane_stride);
            largest = _mm256_or_si256(largest, magnitudes);
            a += wide ? mcu_values : 2 * mcu_values;
            out += 2 * BLOCK_SIDE;
        }
    }
    if (scan->v == 1) {
        emit(crop, row, BLOCK_SIDE * row, BLOCK_SIDE * row + BLOCK_SIDE);
    }
    /* libjpeg-turbo has a short cut for flat blocks, which overflows differently from this
     * magnitude on. Such a scan is odd. */
    enum { TOO_LARGE = 1 << (15 - PASS1_BITS) };
    return !_mm256_testz_si256(largest, WORDS(-TOO_LARGE));
}

/* Along one axis, the MCUs [*first, *stop) that hold the pixels [low, high) and the chroma next to
 * them. The axis has `count` MCUs, each of `factor` luma blocks. */
static void cover(int low, int high, int factor, int count, int *first, int *stop) {
    int margin = 2 * (factor - 1);
    int size = BLOCK_SIDE * factor;
    *first = low > margin ? (low - margin) / size : 0;
    *stop = (high + margin + size - 1) / size;
    if (*stop > count) {
        *stop = count;
    }
}

SCAN_TARGET int scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing,
                            const scan_point *points, const codec_request *request,
                            codec_result *result) {
    region crop = {.scan = scan, .request = request, .x = request->left & -scan->h};
    cover(request->left, request->right, scan->h, scan->columns, &crop.left, &crop.right);
    cover(request->top, request->bottom, scan->v, scan->rows, &crop.top, &crop.bottom);
    for (int c = 0; c < scan->components; c++) {
        for (int i = 0; i < 8; i++) {
            crop.steps[c][i] = _mm256_broadcastsi128_si256(
                _mm_loadu_si128((const void *)(scan->steps[c] + 8 * i)));
        }
    }

    /* Rows are whole steps long, and those of the planes have at least one step to spare. */
    crop.plane_stride = (BLOCK_SIDE * scan->h * (crop.right - crop.left) + (2 * STEP_PIXELS - 1)) /
                        STEP_PIXELS * STEP_PIXELS;
    crop.stride =
        (request->right - crop.x + (STEP_PIXELS - 1)) / STEP_PIXELS *
        (scan->components == 1 && request->mode == CODEC_GREY ? STEP_PIXELS : 3 * STEP_PIXELS);
    size_t chroma_bytes =
        crop.plane_stride * BLOCK_SIDE * (scan->v == 2 ? crop.bottom - crop.top : 1);
    size_t luma_bytes = scan->v * chroma_bytes;
    size_t pixel_bytes = crop.stride * (request->bottom - request->top) + IMAGE_SLACK;
    uint8_t *block =
        aligned_alloc(sizeof(vector), pixel_bytes + luma_bytes + 2 * chroma_bytes + IMAGE_SLACK);
    if (!block) {
        return -1;
    }
    crop.out = block;
    crop.planes[0] = block + pixel_bytes;
    crop.planes[1] = crop.planes[0] + luma_bytes;
    crop.planes[2] = crop.planes[1] + chroma_bytes;
    if (scan_decode(reader, spacing, points, crop.left, crop.right, crop.top, crop.bottom, take_row,
                    &crop)) {
        free(block);
        return -1;
    }
    if (scan->v == 2) {
        emit(&crop, crop.top, 0, scan->height);
    }
    result->block = block;
    result->view = (image_view){
        .pixels = block,
        .stride = crop.stride,
        .left = crop.x,
        .top = request->top,
        .channels = request->mode == CODEC_GREY ? 1 : 3,
        .item_bytes = 1,
        .padded = 1,
        .type = IMAGE_U8,
    };
    return 0;
}
#endif
