/* Colour adjustments of uint8 images, with Pillow's rounding. Few of them look values up in a
 * table: arithmetic vectorises, and is several times faster. */
#include <math.h>
#include <string.h>

#include "effects.h"

enum { LEVELS = UINT8_MAX + 1 };

/* A whole number of vectors and of pixels, so that a lane keeps to one channel. */
enum { LANES = 96 };

INLINE uint8_t grey_of(const uint8_t *rgb) {
    return (rgb[0] * LUMA_RED + rgb[1] * LUMA_GREEN + rgb[2] * LUMA_BLUE + LUMA_HALF) >> LUMA_BITS;
}

/* `value` at `factor` times its distance from `base`. */
INLINE uint8_t spread(int base, int value, float factor) {
    int result = (int)((float)base + factor * (float)(value - base));
    result = result < 0 ? 0 : result;
    return result > 255 ? 255 : result;
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

INLINE AVX2 __m256 eight_floats(const uint8_t *in) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)in)));
}

/* Compilers do not see that packing clamps too. Returns how many values it has done. */
AVX2 static size_t spread_avx2(const uint8_t *in, size_t count, const uint8_t *bases, int base,
                               float factor, uint8_t *out) {
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    size_t done = 0;
    for (; done + sizeof(__m256i) <= count; done += sizeof(__m256i)) {
        __m256i parts[4];
        for (int part = 0; part < 4; part++) {
            __m256 from = bases ? eight_floats(bases + done + 8 * part) : _mm256_set1_ps(base);
            parts[part] =
                _mm256_cvttps_epi32(from + factor * (eight_floats(in + done + 8 * part) - from));
        }
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(parts[0], parts[1]),
                                            _mm256_packs_epi32(parts[2], parts[3]));
        _mm256_storeu_si256((__m256i *)(out + done), _mm256_permutevar8x32_epi32(bytes, in_order));
    }
    return done;
}
#endif

/* Spreads each value from its own of `bases` or, if that is NULL, from `base`. */
static void spread_from(image_level level, const uint8_t *restrict in, size_t count,
                        const uint8_t *restrict bases, int base, float factor,
                        uint8_t *restrict out) {
    size_t done = 0;
#ifdef __x86_64__
    done = level == IMAGE_PORTABLE ? 0 : spread_avx2(in, count, bases, base, factor, out);
#endif
    for (size_t i = done; i < count; i++) {
        out[i] = spread(bases ? bases[i] : base, in[i], factor);
    }
}

VECTORISED static int mean_grey(const uint8_t *in, size_t pixels, int channels) {
    enum { CHUNK = 1 << 16 }; /* Few enough pixels for a 32-bit sum, which vectorises better. */
    uint64_t total = 0;
    for (size_t start = 0; start < pixels; start += CHUNK) {
        size_t end = pixels - start < CHUNK ? pixels : start + CHUNK;
        uint32_t sum = 0;
        if (channels == 1) {
            for (size_t i = start; i < end; i++) {
                sum += in[i];
            }
        } else {
            for (size_t i = start; i < end; i++) {
                sum += grey_of(in + 3 * i);
            }
        }
        total += sum;
    }
    return (total + pixels / 2) / pixels;
}

VECTORISED static void to_grey(const uint8_t *restrict in, size_t pixels, uint8_t *restrict out) {
    for (size_t i = 0; i < 3 * pixels; i += 3) {
        uint8_t grey = grey_of(in + i);
        out[i + 2] = grey;
        out[i + 1] = grey;
        out[i] = grey;
    }
}

/* Spreads each channel from its pixel's grey level. */
static void saturate(image_level level, const uint8_t *restrict in, size_t pixels, float factor,
                     uint8_t *restrict out) {
    enum { CHUNK = 1024 };
    uint8_t grey[3 * CHUNK];
    while (pixels) {
        size_t count = pixels < CHUNK ? pixels : CHUNK;
        to_grey(in, count, grey);
        spread_from(level, in, 3 * count, grey, 0, factor, out);
        pixels -= count;
        in += 3 * count;
        out += 3 * count;
    }
}

INLINE int16_t least(int16_t a, int16_t b) {
    return a < b ? a : b;
}
INLINE int16_t most(int16_t a, int16_t b) {
    return a > b ? a : b;
}

/* A turn is given in sixths of the circle, with TURN_BITS of fraction. */
enum { TURN_BITS = 13 };

/* One channel of HSV to RGB, where `hue` includes that channel's offset. Around the circle, the
 * channel falls from `high` by `chroma`, stays low for two sixths, rises, and stays high. */
INLINE uint8_t channel_at(int16_t hue, int16_t high, int16_t chroma) {
    int16_t circle = 6 * chroma;
    int16_t back = hue - circle;
    hue = back < 0 ? hue : back;
    return high - most(0, least(chroma, least(hue, 4 * chroma - hue)));
}

/* Turns the hue. That keeps a pixel's highest and lowest value, whose difference is its chroma.
 * Measuring hue on a circle of six times the chroma avoids all division. */
VECTORISED static void turn_hue(const uint8_t *restrict in, size_t pixels, uint16_t sixths,
                                uint8_t *restrict out) {
    for (size_t i = 0; i < 3 * pixels; i += 3) {
        int16_t r = in[i];
        int16_t g = in[i + 1];
        int16_t b = in[i + 2];
        int16_t high = most(r, most(g, b));
        int16_t chroma = high - least(r, least(g, b));
        /* The hue if red, green or blue is the highest channel. */
        int16_t red = g - b;
        int16_t green = 2 * chroma + b - r;
        int16_t blue = 4 * chroma + r - g;
        /* The turn on this pixel's circle, in half units, as the high word of a product. */
        uint16_t halves = ((uint32_t)(uint16_t)(chroma << (16 + 1 - TURN_BITS)) * sixths) >> 16;
        int16_t hue = high == g ? green : blue;
        hue = (high == r ? red : hue) + ((uint16_t)(halves + 1) >> 1);
        int16_t back = hue - 6 * chroma;
        hue = back < 0 ? hue : back;
        out[i] = channel_at(hue + 5 * chroma, high, chroma);
        out[i + 1] = channel_at(hue + 3 * chroma, high, chroma);
        out[i + 2] = channel_at(hue + chroma, high, chroma);
    }
}

/* Spreads each value from a smoothed one: the 3 x 3 mean in which the centre counts five times.
 * The border stays as it is. */
VECTORISED static void sharpen(const uint8_t *restrict in, ptrdiff_t row, int height,
                               ptrdiff_t step, float factor, uint8_t *restrict out) {
    enum { CENTRE_WEIGHT = 5, TOTAL_WEIGHT = 8 + CENTRE_WEIGHT };
    memcpy(out, in, row * height);
    for (int y = 1; y < height - 1; y++) {
        const uint8_t *at = in + y * row;
        const uint8_t *up = at - row;
        const uint8_t *down = at + row;
        for (ptrdiff_t i = step; i < row - step; i++) {
            uint16_t sum = up[i - step] + up[i] + up[i + step] + at[i - step] +
                           CENTRE_WEIGHT * at[i] + at[i + step] + down[i - step] + down[i] +
                           down[i + step] + TOTAL_WEIGHT / 2;
            out[y * row + i] = spread(sum / TOTAL_WEIGHT, at[i], factor);
        }
    }
}

VECTORISED static void posterize(const uint8_t *restrict in, size_t count, uint8_t mask,
                                 uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) {
        out[i] = in[i] & mask;
    }
}

VECTORISED static void solarize(const uint8_t *restrict in, size_t count, uint8_t threshold,
                                uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) {
        out[i] = in[i] < threshold ? in[i] : 255 - in[i];
    }
}

/* Autocontrast: maps each channel's lowest value to 0 and its highest to 255. It finds the extremes
 * of each lane, joins the lanes of each channel, and then scales lane by lane. */
VECTORISED static void stretch(const uint8_t *restrict in, size_t count, int channels,
                               uint8_t *restrict out) {
    uint8_t low[LANES];
    uint8_t high[LANES] = {0};
    float gain[LANES];
    memset(low, 255, LANES);
    for (size_t at = 0; at < count; at += LANES) {
        size_t lanes = count - at < LANES ? count - at : LANES;
        for (size_t i = 0; i < lanes; i++) {
            low[i] = in[at + i] < low[i] ? in[at + i] : low[i];
            high[i] = in[at + i] > high[i] ? in[at + i] : high[i];
        }
    }
    for (int c = 0; c < channels; c++) {
        int from = 255;
        int to = 0;
        for (int i = c; i < LANES; i += channels) {
            from = least(from, low[i]);
            to = most(to, high[i]);
        }
        if (from == to) {
            from = 0;
            to = 255;
        }
        /* Rounded up, so that a whole quotient is not truncated to the level below. */
        float factor = nextafterf(255.0f / (to - from), INFINITY);
        for (int i = c; i < LANES; i += channels) {
            low[i] = from;
            gain[i] = factor;
        }
    }
    for (size_t at = 0; at < count; at += LANES) {
        size_t lanes = count - at < LANES ? count - at : LANES;
        for (size_t i = 0; i < lanes; i++) {
            out[at + i] = (int)((in[at + i] - low[i]) * gain[i]);
        }
    }
}

INLINE void look_up(const uint8_t *restrict in, size_t count, int channels, const uint8_t *table,
                    uint8_t *restrict out) {
    for (size_t at = 0; at < count; at += channels) {
        for (int c = 0; c < channels; c++) {
            out[at + c] = table[c * LEVELS + in[at + c]];
        }
    }
}

/* Maps each level to the share of its channel's values that lie below it. Like Pillow, it leaves
 * the highest level that occurs out of the total. */
INLINE void equalize(const uint8_t *restrict in, size_t count, int channels,
                     uint8_t *restrict out) {
    /* Neighbours are often equal, and would wait for each other on one counter. */
    enum { WAYS = 6 };
    size_t counts[WAYS][LEVELS] = {{0}};
    size_t at = 0;
    uint8_t table[3][LEVELS];
    for (; at + WAYS <= count; at += WAYS) {
        for (int way = 0; way < WAYS; way++) {
            counts[way][in[at + way]]++;
        }
    }
    for (; at < count; at++) {
        counts[at % WAYS][in[at]]++;
    }
    for (int way = channels; way < WAYS; way++) {
        for (int level = 0; level < LEVELS; level++) {
            counts[way % channels][level] += counts[way][level];
        }
    }
    for (int c = 0; c < channels; c++) {
        int top = 255;
        while (!counts[c][top]) {
            top--;
        }
        size_t step = (count / channels - counts[c][top]) / 255;
        size_t below = step / 2;
        for (size_t level = 0; level < LEVELS; level++) {
            size_t result = step ? below / step : level;
            table[c][level] = result > 255 ? 255 : result;
            below += counts[c][level];
        }
    }
    look_up(in, count, channels, (const uint8_t *)table, out);
}

INLINE void reorder_with(const uint8_t *restrict in, size_t pixels, int red, int green,
                         uint8_t *restrict out) {
    for (size_t i = 0; i < 3 * pixels; i += 3) {
        out[i] = in[i + red];
        out[i + 1] = in[i + green];
        out[i + 2] = in[i + 3 - red - green];
    }
}

/* Each order has its own loop, since only a constant one vectorises. */
VECTORISED static void reorder(const uint8_t *in, size_t pixels, int order, uint8_t *out) {
    if (order == 1) {
        reorder_with(in, pixels, 0, 2, out);
    } else if (order == 2) {
        reorder_with(in, pixels, 1, 0, out);
    } else if (order == 3) {
        reorder_with(in, pixels, 1, 2, out);
    } else if (order == 4) {
        reorder_with(in, pixels, 2, 0, out);
    } else if (order == 5) {
        reorder_with(in, pixels, 2, 1, out);
    } else {
        memcpy(out, in, 3 * pixels);
    }
}

void map_levels(const byte_image *image, const uint8_t *table, uint8_t *out) {
    size_t count = (size_t)image->width * image->height * image->channels;
    if (image->channels == 1) {
        look_up(image->pixels, count, 1, table, out);
    } else {
        look_up(image->pixels, count, 3, table, out);
    }
}

void adjust(const byte_image *image, adjustment kind, double amount, uint8_t *out) {
    const uint8_t *in = image->pixels;
    int channels = image->channels;
    size_t pixels = (size_t)image->width * image->height;
    size_t count = pixels * channels;
    switch (kind) {
    case ADJUST_BRIGHTNESS:
        spread_from(image->level, in, count, NULL, 0, amount, out);
        break;
    case ADJUST_CONTRAST:
        spread_from(image->level, in, count, NULL, mean_grey(in, pixels, channels), amount, out);
        break;
    case ADJUST_SATURATION:
        if (channels == 1) {
            memcpy(out, in, count);
        } else if (amount == 0) {
            to_grey(in, pixels, out);
        } else {
            saturate(image->level, in, pixels, amount, out);
        }
        break;
    case ADJUST_HUE:
        if (channels == 1) {
            memcpy(out, in, count);
        } else {
            turn_hue(in, pixels, lround((amount - floor(amount)) * (6 << TURN_BITS)), out);
        }
        break;
    case ADJUST_SHARPNESS:
        sharpen(in, (ptrdiff_t)image->width * channels, image->height, channels, amount, out);
        break;
    case ADJUST_POSTERIZE:
        posterize(in, count, 0xff00 >> (int)fmin(fmax(amount, 0), 8), out);
        break;
    case ADJUST_SOLARIZE:
        solarize(in, count, ceil(fmin(fmax(amount, 0), 255)), out);
        break;
    case ADJUST_AUTOCONTRAST:
        stretch(in, count, channels, out);
        break;
    case ADJUST_CHANNELS:
        if (channels == 1) {
            memcpy(out, in, count);
        } else {
            reorder(in, pixels, amount, out);
        }
        break;
    case ADJUST_EQUALIZE:
        if (channels == 1) {
            equalize(in, count, 1, out);
        } else {
            equalize(in, count, 3, out);
        }
    }
}
