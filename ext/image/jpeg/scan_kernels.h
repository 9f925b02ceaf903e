/* The arithmetic from coefficients to pixels: libjpeg's "slow integer" inverse DCT, "fancy"
 * upsampling and colour conversion. Each rounds, wraps and saturates exactly where libjpeg-turbo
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
enum { STEP_PIXELS = sizeof(vector), STEP_WORDS = sizeof(vector) / 2 };

/* Pairs up the words of `a` and `b`: the low or the high four in each part of the registers. */
INLINE vector interleave(vector a, vector b, int high) {
    return high ? V(unpackhi_epi16)(a, b) : V(unpacklo_epi16)(a, b);
}

/* For each pair of words (x, y), a x + b y in 32 bits. */
INLINE vector weigh(vector pairs, int a, int b) {
    return V(madd_epi16)(pairs, V(set1_epi32)((int)((uint32_t)b << 16 | (uint16_t)a)));
}

/* Loeffler's one-dimensional inverse DCT across the eight vectors, in place. The even inputs give
 * four terms, and so do the odd inputs. Their sums are the first four outputs, and their
 * differences the last four. Products need 32 bits, so the words are done in two halves. */
INLINE void transform(vector *v, int shift) {
    vector sum = V(add_epi16)(v[0], v[4]);
    vector difference = V(sub_epi16)(v[0], v[4]);
    vector sum73 = V(add_epi16)(v[7], v[3]);
    vector sum51 = V(add_epi16)(v[5], v[1]);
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
            V(add_epi32)(outer04, outer26),
            V(add_epi32)(inner04, inner26),
            V(sub_epi32)(inner04, inner26),
            V(sub_epi32)(outer04, outer26),
        };

        vector pairs71 = interleave(v[7], v[1], half);
        vector pairs53 = interleave(v[5], v[3], half);
        vector shared73 = weigh(sums, FIX_1_175 - FIX_1_961, FIX_1_175);
        vector shared51 = weigh(sums, FIX_1_175, FIX_1_175 - FIX_0_390);
        vector odd[4] = {
            V(add_epi32)(weigh(pairs71, -FIX_0_899, FIX_1_501 - FIX_0_899), shared51),
            V(add_epi32)(weigh(pairs53, -FIX_2_562, FIX_3_072 - FIX_2_562), shared73),
            V(add_epi32)(weigh(pairs53, FIX_2_053 - FIX_2_562, -FIX_2_562), shared51),
            V(add_epi32)(weigh(pairs71, FIX_0_298 - FIX_0_899, -FIX_0_899), shared73),
        };
        UNROLLED
        for (int i = 0; i < 4; i++) {
            out[half][i] = V(srai_epi32)(V(add_epi32)(even[i], odd[i]), shift);
            out[half][7 - i] = V(srai_epi32)(V(sub_epi32)(even[i], odd[i]), shift);
        }
    }
    UNROLLED
    for (int i = 0; i < 8; i++) {
        v[i] = V(packs_epi32)(out[0][i], out[1][i]);
    }
}

/* Three perfect shuffles transpose 8 x 8. */
INLINE void shuffle_words(vector *v) {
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

/* With a block in each part of the registers. */
TARGET static int transform_quad(int16_t *quad, const int16_t *steps, uint8_t *out,
                                 ptrdiff_t stride) {
    vector largest = WORDS(0);
    for (int x = 0; x < QUAD_WIDTH; x += STEP_WORDS) {
        vector v[8], bytes[4];
        UNROLLED
        for (int i = 0; i < 8; i++) {
            vector *row = (vector *)(quad + QUAD_WIDTH * i + x);
            v[i] = V(mullo_epi16)(*row, REPEATED(_mm_loadu_si128((const void *)(steps + 8 * i))));
            *row = WORDS(0);
        }
        largest |= V(abs_epi16)(v[0]);
        transform(v, PASS1_SHIFT);
        shuffle_words(v);
        shuffle_words(v);
        shuffle_words(v);
        transform(v, PASS2_SHIFT);
        UNROLLED
        for (int i = 0; i < 4; i++) {
            bytes[i] = V(packs_epi16)(v[2 * i], v[2 * i + 1]) ^ V(set1_epi8)(-MID_LEVEL);
        }
        /* Transposes back, this time as bytes. */
        UNROLLED
        for (int round = 0; round < 3; round++) {
            vector in[4] = {bytes[0], bytes[1], bytes[2], bytes[3]};
            UNROLLED
            for (int i = 0; i < 2; i++) {
                bytes[2 * i] = V(unpacklo_epi8)(in[i], in[2 + i]);
                bytes[2 * i + 1] = V(unpackhi_epi8)(in[i], in[2 + i]);
            }
        }
        UNROLLED
        for (int i = 0; i < 4; i++) {
            store_two_rows(bytes[i], out + 2 * i * stride + x, stride);
        }
    }
    /* libjpeg-turbo has a short cut for flat blocks, which overflows differently from this
     * magnitude on. */
    enum { TOO_LARGE = 1 << (15 - PASS1_BITS) };
    return overlap(largest, WORDS(-TOO_LARGE));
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
INLINE void convert(const uint8_t *luma, vector blue[2], vector red[2], int bgr, uint8_t *out) {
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
    store_pixels(bgr ? blues : reds, V(packus_epi16)(g[0], g[1]), bgr ? reds : blues, out);
}

TARGET static void colour_row(const scan_row *row, int width, int bgr, uint8_t *out) {
    const scan_row in = *row; /* The compiler then knows that no store changes it. */
    /* libjpeg rounds even and odd columns differently, so that the errors cancel. */
    vector biases[2] = {WORDS(in.v == 2 ? 8 : 4), WORDS(in.v == 2 ? 7 : 8)};
    for (int x = 0; x < width; x += STEP_PIXELS) {
        vector blue[2], red[2];
        if (in.h == 1) {
            widen(in.near[0] + x, blue);
            widen(in.near[1] + x, red);
        } else {
            upsample(in.near[0] + x / 2, in.far[0] + x / 2, biases, blue);
            upsample(in.near[1] + x / 2, in.far[1] + x / 2, biases, red);
        }
        convert(in.luma + x, blue, red, bgr, out + 3 * x);
    }
}

TARGET static void grey_row(const uint8_t *luma, int width, uint8_t *out) {
    for (int x = 0; x < width; x += STEP_PIXELS) {
        store_pixels(LOAD(luma + x), LOAD(luma + x), LOAD(luma + x), out + 3 * x);
    }
}

const scan_kernels KERNELS = {transform_quad, colour_row, grey_row};
