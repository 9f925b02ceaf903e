/* The arithmetic from coefficients to pixels: libjpeg's "slow integer" inverse DCT, "fancy"
 * upsampling and colour conversion. Each rounds and saturates exactly where libjpeg-turbo
 * does.
 *
 * scan_avx2.c and scan_avx512.c include this, after defining their `vector` and what differs
 * between the two. Here every instruction stays within the 16-byte *parts* of a register. A *step*
 * is as many pixels as a register has bytes. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define WORDS(value) V(set1_epi16)(value)
#define UNROLLED _Pragma("GCC unroll 8")

/* The transform's constants have CONST_BITS of fraction, and its first pass keeps PASS1_BITS of
 * fraction for the second. The two passes together make the samples 8 times too large. */
enum {
    CONST_BITS = 13,
    PASS1_BITS = 2,
    PASS1_SHIFT = CONST_BITS - PASS1_BITS,
    PASS2_SHIFT = CONST_BITS + PASS1_BITS + 3,
};

/* Output i of the one-dimensional transform weighs input k with COSINES[i][k]. Output 7 - i has the
 * same weights, with those of the odd inputs negated. They are what libjpeg's steps multiply out
 * to. */
static const int16_t COSINES[4][BLOCK_SIDE] = {
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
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
enum { STEP_PIXELS = sizeof(vector), STEP_WORDS = sizeof(vector) / 2 };

/* Pairs up the words of `a` and `b`: the low or the high four in each part of the registers. */
INLINE vector interleave(vector a, vector b, int high) {
    return high ? V(unpackhi_epi16)(a, b) : V(unpacklo_epi16)(a, b);
}

/* For each pair of words (x, y), a x + b y in 32 bits. */
INLINE vector weigh(vector pairs, int a, int b) {
    return V(madd_epi16)(pairs, V(set1_epi32)((int)((uint32_t)b << 16 | (uint16_t)a)));
}

/* The one-dimensional inverse DCT of four columns or rows in each part of the registers. `pairs`
 * are as in a quad. If it is `sparse`, the last two count as zero. */
INLINE void transform(const vector pairs[4], int sparse, int rounding, int shift, vector out[8]) {
    UNROLLED
    for (int i = 0; i < 4; i++) {
        vector even = weigh(pairs[0], COSINES[i][0], COSINES[i][2]);
        vector odd = weigh(pairs[1], COSINES[i][1], COSINES[i][3]);
        if (!sparse) {
            even = V(add_epi32)(even, weigh(pairs[2], COSINES[i][4], COSINES[i][6]));
            odd = V(add_epi32)(odd, weigh(pairs[3], COSINES[i][5], COSINES[i][7]));
        }
        even = V(add_epi32)(even, V(set1_epi32)(rounding));
        out[i] = V(srai_epi32)(V(add_epi32)(even, odd), shift);
        out[7 - i] = V(srai_epi32)(V(sub_epi32)(even, odd), shift);
    }
}

/* With a block in each part of the registers. If it is `sparse`, only the 4 x 4 lowest frequencies
 * are set. Returns the magnitudes between the passes, combined with "or". */
INLINE vector transform_blocks(int16_t *quad, const int16_t *steps, int sparse, uint8_t *out,
                               ptrdiff_t stride) {
    vector magnitudes = WORDS(0);
    vector between[2][4]; /* Pairs of columns, in the upper and the lower four rows. */
    UNROLLED
    for (int half = 0; half < 2 - sparse; half++) {
        vector pairs[4], rows[8];
        UNROLLED
        for (int i = 0; i < 4 - 2 * sparse; i++) {
            int at = QUAD_WIDTH * (4 * half + i);
            pairs[i] = V(mullo_epi16)(*(vector *)(quad + at), *(const vector *)(steps + at));
            *(vector *)(quad + at) = WORDS(0);
        }
        transform(pairs, sparse, 1 << (PASS1_SHIFT - 1), PASS1_SHIFT, rows);
        UNROLLED
        for (int lower = 0; lower < 2; lower++) {
            vector a = V(packs_epi32)(rows[4 * lower], rows[4 * lower + 1]);
            vector b = V(packs_epi32)(rows[4 * lower + 2], rows[4 * lower + 3]);
            magnitudes |= V(abs_epi16)(a) | V(abs_epi16)(b);
            between[lower][2 * half] =
                (vector)V(shuffle_ps)((floats)a, (floats)b, _MM_SHUFFLE(2, 0, 2, 0));
            between[lower][2 * half + 1] =
                (vector)V(shuffle_ps)((floats)a, (floats)b, _MM_SHUFFLE(3, 1, 3, 1));
        }
    }
    UNROLLED
    for (int lower = 0; lower < 2; lower++) {
        /* Every output has column 0 with a weight of one, so the rounding and the level go in
         * there. */
        enum { OFFSET = (2 * MID_LEVEL + 1) << (PASS2_SHIFT - 1 - CONST_BITS) };
        vector columns[8], bytes[2];
        between[lower][0] = V(add_epi16)(between[lower][0], V(set1_epi32)(OFFSET));
        transform(between[lower], sparse, 0, PASS2_SHIFT, columns);
        UNROLLED
        for (int half = 0; half < 2; half++) {
            const vector *four = columns + 4 * half;
            bytes[half] =
                V(packus_epi16)(V(packs_epi32)(four[0], four[1]), V(packs_epi32)(four[2], four[3]));
            bytes[half] = V(shuffle_epi8)(
                bytes[half], BYTES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
        }
        store_two_rows(V(unpacklo_epi32)(bytes[0], bytes[1]), out + 4 * lower * stride, stride);
        store_two_rows(V(unpackhi_epi32)(bytes[0], bytes[1]), out + (4 * lower + 2) * stride,
                       stride);
    }
    return magnitudes;
}

TARGET static int transform_quad(int16_t *quad, const int16_t *steps, uint8_t *out,
                                 ptrdiff_t stride) {
    vector magnitudes = WORDS(0);
    for (int x = 0; x < QUAD_WIDTH; x += STEP_WORDS) {
        vector high_frequencies = WORDS(0);
        UNROLLED
        for (int i = 2; i < 8; i++) {
            high_frequencies |= *(vector *)(quad + QUAD_WIDTH * i + x);
        }
        if (overlap(high_frequencies, high_frequencies)) {
            magnitudes |= transform_blocks(quad + x, steps + x, 0, out + x, stride);
        } else {
            magnitudes |= transform_blocks(quad + x, steps + x, 1, out + x, stride);
        }
    }
    /* Real pixels give a quarter of this. Below it, none of libjpeg-turbo's sums overflows in
     * either pass, so their order does not matter. */
    enum { TOO_LARGE = 1 << 14 };
    return overlap(magnitudes, WORDS(-TOO_LARGE));
}

/* Makes a step of chroma samples from half as many and their neighbours. Each is 3 parts of the
 * nearer input to 1 of the farther, first between the rows `near` and `far`, and then between
 * columns. `biases` round the even and the odd outputs. */
INLINE void upsample(const uint8_t *near, const uint8_t *far, vector biases[2], vector out[2]) {
    vector sums[3];
    UNROLLED
    for (int i = 0; i < 3; i++) {
        vector a = load_widened(near + i - 1);
        vector b = load_widened(far + i - 1);
        sums[i] = V(add_epi16)(V(mullo_epi16)(a, WORDS(3)), b);
    }
    vector centre = V(mullo_epi16)(sums[1], WORDS(3));
    vector even = V(srli_epi16)(V(add_epi16)(V(add_epi16)(sums[0], biases[0]), centre), 4);
    vector odd = V(srli_epi16)(V(add_epi16)(V(add_epi16)(sums[2], biases[1]), centre), 4);
    out[0] = interleave(even, odd, 0);
    out[1] = interleave(even, odd, 1);
}

/* A step of bytes as words, in the order in which `upsample` gives them. */
INLINE void widen(const uint8_t *samples, vector out[2]) {
    out[0] = V(unpacklo_epi8)(LOAD(samples), WORDS(0));
    out[1] = V(unpackhi_epi8)(LOAD(samples), WORDS(0));
}

/* Interleaves three channels into a step of pixels. */
INLINE void store_pixels(vector a, vector b, vector c, uint8_t *out) {
    /* Byte i of the j-th 16 has channel (i + j) % 3, so each channel needs only one shuffle. */
    a = V(shuffle_epi8)(a, BYTES(0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10, 5));
    b = V(shuffle_epi8)(b, BYTES(5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15, 10));
    c = V(shuffle_epi8)(c, BYTES(10, 5, 0, 11, 6, 1, 12, 7, 2, 13, 8, 3, 14, 9, 4, 15));
    vector mixed[3];
    UNROLLED
    for (int j = 0; j < 3; j++) {
        mixed[j] = blend_third(blend_third(a, b, (4 - j) % 3), c, (5 - j) % 3);
    }
    store_in_turns(mixed, out);
}

/* Stores a step of pixels as RGB or BGR. `blue` and `red` are their Cb and Cr. */
INLINE void convert(const uint8_t *luma, vector blue[2], vector red[2], int bgr, uint8_t *out,
                    ptrdiff_t plane) {
    vector y[2], r[2], g[2], b[2];
    widen(luma, y);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        vector cb = V(sub_epi16)(blue[i], WORDS(MID_LEVEL));
        vector cr = V(sub_epi16)(red[i], WORDS(MID_LEVEL));
        vector mixed[2];
        UNROLLED
        for (int half = 0; half < 2; half++) {
            vector green = weigh(interleave(cb, cr, half), GREEN_CB, GREEN_CR);
            green = V(add_epi32)(green, V(set1_epi32)(GREEN_HALF));
            mixed[half] = V(srai_epi32)(green, GREEN_BITS);
        }
        r[i] = V(add_epi16)(V(add_epi16)(y[i], cr), V(mulhrs_epi16)(cr, WORDS(RED_CR)));
        g[i] = V(add_epi16)(V(sub_epi16)(y[i], cr), V(packs_epi32)(mixed[0], mixed[1]));
        b[i] = V(add_epi16)(V(add_epi16)(y[i], V(add_epi16)(cb, cb)),
                            V(mulhrs_epi16)(cb, WORDS(BLUE_CB)));
    }
    vector reds = V(packus_epi16)(r[0], r[1]);
    vector blues = V(packus_epi16)(b[0], b[1]);
    vector greens = V(packus_epi16)(g[0], g[1]);
    if (plane) {
        *(vector *)(out + (bgr ? 2 * plane : 0)) = reds;
        *(vector *)(out + plane) = greens;
        *(vector *)(out + (bgr ? 0 : 2 * plane)) = blues;
    } else {
        store_pixels(bgr ? blues : reds, greens, bgr ? reds : blues, out);
    }
}

INLINE void colour_row_with(const scan_row *row, int h, int width, int bgr, uint8_t *out,
                            ptrdiff_t plane) {
    const scan_row in = *row; /* The compiler then knows that no store changes it. */
    /* libjpeg rounds even and odd columns differently, so that the errors cancel. */
    vector biases[2] = {WORDS(in.v == 2 ? 8 : 4), WORDS(in.v == 2 ? 7 : 8)};
    for (ptrdiff_t x = 0; x < width; x += STEP_PIXELS) {
        vector blue[2], red[2];
        if (h == 1) {
            widen(in.near[0] + x, blue);
            widen(in.near[1] + x, red);
        } else {
            upsample(in.near[0] + (x >> 1), in.far[0] + (x >> 1), biases, blue);
            upsample(in.near[1] + (x >> 1), in.far[1] + (x >> 1), biases, red);
        }
        convert(in.luma + x, blue, red, bgr, out + (plane ? x : 3 * x), plane);
    }
}

/* Each case gets a loop of its own. */
TARGET static void colour_row(const scan_row *row, int width, int bgr, uint8_t *out,
                              ptrdiff_t plane) {
    if (plane && row->h == 1) {
        colour_row_with(row, 1, width, bgr, out, plane);
    } else if (plane) {
        colour_row_with(row, 2, width, bgr, out, plane);
    } else if (row->h == 1) {
        colour_row_with(row, 1, width, bgr, out, 0);
    } else {
        colour_row_with(row, 2, width, bgr, out, 0);
    }
}

TARGET static void grey_row(const uint8_t *luma, int width, uint8_t *out) {
    for (int x = 0; x < width; x += STEP_PIXELS) {
        store_pixels(LOAD(luma + x), LOAD(luma + x), LOAD(luma + x), out + 3 * x);
    }
}

const scan_kernels KERNELS = {transform_quad, colour_row, grey_row, STEP_PIXELS};
