/* The kernels in plain C: the definition that vector kernels must match byte for byte. */
#include <string.h>

#include "kernels.h"

const image_kernels *kernels = &portable_kernels;

/* Skylake and its kin lower their clock for AVX-512, which costs all other code more than the
 * kernels gain. VBMI2 tells the later processors, which do not, from those. */
image_level image_best_level(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512vbmi2")) {
        return IMAGE_WIDE;
    }
#endif
    return IMAGE_VECTOR;
}

const char *image_select_kernels(image_level most) {
    kernels = &portable_kernels;
    if (most >= IMAGE_VECTOR && vector_kernels()) {
        kernels = most >= IMAGE_WIDE && wide_kernels() ? wide_kernels() : vector_kernels();
    }
    return kernels->name;
}

static inline uint8_t to_byte(int32_t sum) {
    sum >>= WEIGHT_BITS;
    uint8_t byte = 0;
    if (sum >= 0) {
        byte = (uint8_t)(sum > UINT8_MAX ? UINT8_MAX : sum);
    }
    return byte;
}

static void prepare(image_taps *taps, int channels) {
    (void)taps;
    (void)channels;
}

static inline void across_with(const uint8_t *row, const image_taps *taps, int channels,
                               uint8_t *out) {
    for (int i = 0; i < taps->outputs; i++) {
        const uint8_t *in = row + (size_t)taps->first[i] * channels;
        const int16_t *weights = taps->weights + (size_t)i * taps->width;
        for (int c = 0; c < channels; c++) {
            int32_t sum = WEIGHT_HALF;
            for (int k = 0; k < taps->count[i]; k++) {
                sum += in[k * channels + c] * weights[k];
            }
            *out++ = to_byte(sum);
        }
    }
}

static void across(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out) {
    if (channels == 3) {
        across_with(row, taps, 3, out);
    } else if (channels == 1) {
        across_with(row, taps, 1, out);
    } else {
        across_with(row, taps, channels, out);
    }
}

/* Sums a block of columns at a time, so that the innermost loop runs along a row and vectorises. */
static void down(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                 int bytes, uint8_t *out) {
    enum { BLOCK = 256 };
    for (int at = 0; at < bytes; at += BLOCK) {
        int32_t sums[BLOCK];
        int size = bytes - at < BLOCK ? bytes - at : BLOCK;
        for (int i = 0; i < size; i++) {
            sums[i] = WEIGHT_HALF;
        }
        for (int k = 0; k < count; k++) {
            for (int i = 0; i < size; i++) {
                sums[i] += rows[k * stride + at + i] * weights[k];
            }
        }
        for (int i = 0; i < size; i++) {
            out[at + i] = to_byte(sums[i]);
        }
    }
}

static void reverse3(const uint8_t *row, int pixels, uint8_t *out) {
    for (int i = 0; i < pixels; i++) {
        memcpy(out + 3 * i, row + 3 * (pixels - 1 - i), 3);
    }
}

static void split3(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane) {
    for (int i = 0; i < pixels; i++) {
        for (int c = 0; c < 3; c++) {
            out[c * plane + i] = row[3 * i + c];
        }
    }
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

/* Both round to nearest, ties to even: they add just under a half, plus the last bit that stays. */
static inline uint16_t to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    uint16_t result = BF16_NAN;
    if (value == value) {
        result = (uint16_t)((bits + BF16_BELOW_HALF + (bits >> BF16_SHIFT & 1)) >> BF16_SHIFT);
    }
    return result;
}

static inline uint16_t to_float16(float value) {
    uint32_t bits = bits_of(value);
    uint32_t sign = bits >> 16 & F16_SIGN;
    uint32_t size = bits & F32_MAGNITUDE;
    if (size > F32_INFINITY) {
        return (uint16_t)(sign | F16_NAN | (size >> F16_SHIFT & F16_NAN_PAYLOAD));
    }
    if (size >= F32_OF_F16_OVERFLOW) {
        return (uint16_t)(sign | F16_INFINITY);
    }
    if (size < F32_OF_F16_MIN_NORMAL) {
        /* Adding 0.5 rounds to the grid of subnormal halves. */
        return (uint16_t)(sign | (bits_of(__builtin_fabsf(value) + 0.5f) - bits_of(0.5f)));
    }
    uint32_t rebiased = size - (F16_REBIAS << F32_FRACTION_BITS);
    return (uint16_t)(sign | (rebiased + F16_BELOW_HALF + (size >> F16_SHIFT & 1)) >> F16_SHIFT);
}

static void convert(const uint8_t *row, image_type from, int count, const image_affine *affine,
                    image_type to, uint8_t *out) {
    int phase = 0;
    for (int i = 0; i < count; i++) {
        float value;
        if (from == IMAGE_U8) {
            value = row[i];
        } else if (from == IMAGE_U16) {
            value = ((const uint16_t *)row)[i];
        } else {
            value = ((const float *)row)[i];
        }
        value = value * affine->gain[phase] + affine->bias[phase];
        if (to == IMAGE_F32) {
            ((float *)out)[i] = value;
        } else {
            ((uint16_t *)out)[i] = to == IMAGE_F16 ? to_float16(value) : to_bfloat16(value);
        }
        phase = phase + 1 == affine->period ? 0 : phase + 1;
    }
}

const image_kernels portable_kernels = {"portable", prepare, across, down,
                                        reverse3,   split3,  convert};
