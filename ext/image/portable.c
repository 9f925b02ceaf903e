/* The kernels in plain C: the definition that vector kernels must match byte for byte. */
#include <string.h>

#include "kernels.h"

const image_kernels *kernels = &portable_kernels;

const char *image_select_kernels(int vector) {
    kernels = vector && vector_kernels() ? vector_kernels() : &portable_kernels;
    return kernels->name;
}

static inline uint8_t to_byte(int32_t sum) {
    sum >>= WEIGHT_BITS;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

static void prepare(image_taps *taps, int channels) { (void)taps, (void)channels; }

static inline void across_with(const uint8_t *row, const image_taps *taps, int channels,
                               uint8_t *out) {
    for (int i = 0; i < taps->outputs; i++) {
        const uint8_t *in = row + (size_t)taps->first[i] * channels;
        const int16_t *weights = taps->weights + (size_t)i * taps->width;
        for (int c = 0; c < channels; c++) {
            int32_t sum = WEIGHT_HALF;
            for (int k = 0; k < taps->count[i]; k++) sum += in[k * channels + c] * weights[k];
            *out++ = to_byte(sum);
        }
    }
}

static void across(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out) {
    if (channels == 3) across_with(row, taps, 3, out);
    else if (channels == 1) across_with(row, taps, 1, out);
    else across_with(row, taps, channels, out);
}

static void down(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                 int bytes, uint8_t *out) {
    enum { BLOCK = 256 };
    for (int at = 0; at < bytes; at += BLOCK) {
        int32_t sums[BLOCK];
        int size = bytes - at < BLOCK ? bytes - at : BLOCK;
        for (int i = 0; i < size; i++) sums[i] = WEIGHT_HALF;
        for (int k = 0; k < count; k++)
            for (int i = 0; i < size; i++) sums[i] += rows[k * stride + at + i] * weights[k];
        for (int i = 0; i < size; i++) out[at + i] = to_byte(sums[i]);
    }
}

static void reverse3(const uint8_t *row, int pixels, uint8_t *out) {
    for (int i = 0; i < pixels; i++) memcpy(out + 3 * i, row + 3 * (pixels - 1 - i), 3);
}

static void split3(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane) {
    for (int i = 0; i < pixels; i++)
        for (int c = 0; c < 3; c++) out[c * plane + i] = row[3 * i + c];
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

/* Both round to nearest, ties to even. */
static inline uint16_t to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return value != value ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline uint16_t to_float16(float value) {
    uint32_t bits = bits_of(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
    if (size > 0x7f800000) return (uint16_t)(sign | 0x7e00 | (size >> 13 & 0x1ff));
    if (size >= 0x477ff000) return (uint16_t)(sign | 0x7c00);
    if (size < 0x38800000) /* Adding 0.5 rounds to the grid of subnormal halves. */
        return (uint16_t)(sign | (bits_of(__builtin_fabsf(value) + 0.5f) - bits_of(0.5f)));
    return (uint16_t)(sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13);
}

static void convert(const uint8_t *row, image_type from, int count, const image_affine *affine,
                    image_type to, uint8_t *out) {
    for (int i = 0, phase = 0; i < count; i++, phase = phase + 1 == affine->period ? 0 : phase + 1) {
        float value = from == IMAGE_U8    ? row[i]
                      : from == IMAGE_U16 ? ((const uint16_t *)row)[i]
                                          : ((const float *)row)[i];
        value = value * affine->gain[phase] + affine->bias[phase];
        if (to == IMAGE_F32) ((float *)out)[i] = value;
        else ((uint16_t *)out)[i] = to == IMAGE_F16 ? to_float16(value) : to_bfloat16(value);
    }
}

const image_kernels portable_kernels = {"portable", prepare, across, down, reverse3, split3, convert};
