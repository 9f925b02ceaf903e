/* The kernels for AArch64, where every processor has NEON. portable.c defines what each of them
 * computes.
 *
 * Resampling widens bytes to 16 bits, and adds their products with one weight at a time to 32-bit
 * sums. The inline functions are called with constants for the common tap counts, so that their
 * loops unroll. */
#include "kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* NEON multiplies by a single lane, so the weights serve as they are. */
static void prepare(image_taps *taps, int channels) {
    (void)taps;
    (void)channels;
}

INLINE int16x8_t widen(uint8x8_t bytes) {
    return vreinterpretq_s16_u16(vmovl_u8(bytes));
}

/* Both narrowings saturate, which clamps to [0, 255]. */
INLINE uint8x8_t to_bytes(int32x4_t low, int32x4_t high) {
    return vqmovn_u16(vqshrun_high_n_s32(vqshrun_n_s32(low, WEIGHT_BITS), high, WEIGHT_BITS));
}

/* Adds two RGB pixels to the first three lanes. Reads two bytes more than it uses. */
INLINE int32x4_t weigh_two(int32x4_t sum, const uint8_t *pixels, const int16_t *weights) {
    int32_t two_weights;
    memcpy(&two_weights, weights, 4);
    int16x4_t weight = vreinterpret_s16_s32(vdup_n_s32(two_weights));
    int16x8_t in = widen(vld1_u8(pixels));
    sum = vmlal_lane_s16(sum, vget_low_s16(in), weight, 0);
    return vmlal_lane_s16(sum, vget_low_s16(vextq_s16(in, in, 3)), weight, 1);
}

/* Four outputs a step. The taps are padded with zeros to a multiple of four. */
INLINE void across3(const uint8_t *row, const image_taps *taps, int width, uint8_t *out) {
    const uint8x16_t tight = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 255, 255, 255, 255};
    const int16_t *weights = taps->weights;
    const int32_t *first = taps->first;
    const int32_t *end = first + taps->outputs;
    while (first < end) {
        int32x4_t s0 = vdupq_n_s32(WEIGHT_HALF);
        int32x4_t s1 = s0;
        int32x4_t s2 = s0;
        int32x4_t s3 = s0;
        for (size_t k = 0; k < (size_t)width; k += 2) {
            s0 = weigh_two(s0, row + 3 * (first[0] + k), weights + k);
            s1 = weigh_two(s1, row + 3 * (first[1] + k), weights + k + width);
            s2 = weigh_two(s2, row + 3 * (first[2] + k), weights + k + 2 * (size_t)width);
            s3 = weigh_two(s3, row + 3 * (first[3] + k), weights + k + 3 * (size_t)width);
        }
        vst1q_u8(out, vqtbl1q_u8(vcombine_u8(to_bytes(s0, s1), to_bytes(s2, s3)), tight));
        first += TAPS_GROUP;
        weights += TAPS_GROUP * (size_t)width;
        out += 3 * TAPS_GROUP;
    }
}

static void across(const uint8_t *row, const image_taps *taps, int channels, uint8_t *out) {
    if (channels != 3) {
        portable_kernels.across(row, taps, channels, out);
    } else if (taps->width == 2) {
        across3(row, taps, 2, out);
    } else if (taps->width == 4) {
        across3(row, taps, 4, out);
    } else if (taps->width == 6) {
        across3(row, taps, 6, out);
    } else {
        across3(row, taps, taps->width, out);
    }
}

/* Here and below, the last step overlaps the one before it instead of passing the row's end. */
INLINE void down_with(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                      int bytes, uint8_t *out) {
    for (int next = 0; next < bytes; next += 16) {
        int at = next + 16 > bytes ? bytes - 16 : next;
        int32x4_t s0 = vdupq_n_s32(WEIGHT_HALF);
        int32x4_t s1 = s0;
        int32x4_t s2 = s0;
        int32x4_t s3 = s0;
        for (int k = 0; k < count; k++) {
            uint8x16_t in = vld1q_u8(rows + k * stride + at);
            int16x8_t low = widen(vget_low_u8(in));
            int16x8_t high = widen(vget_high_u8(in));
            s0 = vmlal_n_s16(s0, vget_low_s16(low), weights[k]);
            s1 = vmlal_high_n_s16(s1, low, weights[k]);
            s2 = vmlal_n_s16(s2, vget_low_s16(high), weights[k]);
            s3 = vmlal_high_n_s16(s3, high, weights[k]);
        }
        vst1q_u8(out + at, vcombine_u8(to_bytes(s0, s1), to_bytes(s2, s3)));
    }
}

static void down(const uint8_t *rows, ptrdiff_t stride, const int16_t *weights, int count,
                 int bytes, uint8_t *out) {
    if (bytes < 16) {
        portable_kernels.down(rows, stride, weights, count, bytes, out);
    } else if (count == 2) {
        down_with(rows, stride, weights, 2, bytes, out);
    } else if (count == 3) {
        down_with(rows, stride, weights, 3, bytes, out);
    } else if (count == 4) {
        down_with(rows, stride, weights, 4, bytes, out);
    } else {
        down_with(rows, stride, weights, count, bytes, out);
    }
}

static void reverse3(const uint8_t *row, int pixels, uint8_t *out) {
    if (pixels < 16) {
        portable_kernels.reverse3(row, pixels, out);
        return;
    }
    const uint8x16_t turn = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    for (int next = 0; next < pixels; next += 16) {
        size_t at = next + 16 > pixels ? pixels - 16 : next;
        uint8x16x3_t in = vld3q_u8(row + 3 * (pixels - 16 - at));
        for (int c = 0; c < 3; c++) {
            in.val[c] = vqtbl1q_u8(in.val[c], turn);
        }
        vst3q_u8(out + 3 * at, in);
    }
}

static void split3(const uint8_t *row, int pixels, uint8_t *out, ptrdiff_t plane) {
    if (pixels < 16) {
        portable_kernels.split3(row, pixels, out, plane);
        return;
    }
    for (int next = 0; next < pixels; next += 16) {
        size_t at = next + 16 > pixels ? pixels - 16 : next;
        uint8x16x3_t in = vld3q_u8(row + 3 * at);
        for (int c = 0; c < 3; c++) {
            vst1q_u8(out + c * plane + at, in.val[c]);
        }
    }
}

/* In integers: BFCVT is optional, and keeps the sign and payload of a NaN. */
INLINE uint16x4_t to_bfloat16(float32x4_t value) {
    uint32x4_t bits = vreinterpretq_u32_f32(value);
    uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, BF16_SHIFT), vdupq_n_u32(1));
    uint16x4_t rounded = vaddhn_u32(vaddq_u32(bits, odd), vdupq_n_u32(BF16_BELOW_HALF));
    return vbsl_u16(vmovn_u32(vceqq_f32(value, value)), rounded, vdup_n_u16(BF16_NAN));
}

INLINE void convert_with(const uint8_t *row, image_type from, int count, const image_affine *affine,
                         image_type to, uint8_t *out) {
    const float *gain = affine->gain;
    const float *bias = affine->bias;
    int period = affine->period;
    int phase = 0;
    while (count >= CONVERT_STEP) {
        float32x4_t low, high;
        if (from == IMAGE_F32) {
            low = vld1q_f32((const float *)row);
            high = vld1q_f32((const float *)row + 4);
        } else {
            uint16x8_t words =
                from == IMAGE_U16 ? vld1q_u16((const uint16_t *)row) : vmovl_u8(vld1_u8(row));
            low = vcvtq_f32_u32(vmovl_u16(vget_low_u16(words)));
            high = vcvtq_f32_u32(vmovl_high_u16(words));
        }
        /* Only -ffp-contract=off keeps the compiler from fusing these. */
        low = vaddq_f32(vmulq_f32(low, vld1q_f32(gain + phase)), vld1q_f32(bias + phase));
        high = vaddq_f32(vmulq_f32(high, vld1q_f32(gain + phase + 4)), vld1q_f32(bias + phase + 4));
        if (to == IMAGE_F32) {
            vst1q_f32((float *)out, low);
            vst1q_f32((float *)out + 4, high);
        } else if (to == IMAGE_F16) {
            float16x8_t halves = vcvt_high_f16_f32(vcvt_f16_f32(low), high);
            vst1q_u16((uint16_t *)out, vreinterpretq_u16_f16(halves));
        } else {
            vst1q_u16((uint16_t *)out, vcombine_u16(to_bfloat16(low), to_bfloat16(high)));
        }
        row += CONVERT_STEP * image_type_bytes(from);
        out += CONVERT_STEP * image_type_bytes(to);
        count -= CONVERT_STEP;
        phase = phase + CONVERT_STEP == period ? 0 : phase + CONVERT_STEP;
    }
    if (count) {
        image_affine rest = {gain + phase, bias + phase, CONVERT_STEP};
        portable_kernels.convert(row, from, count, &rest, to, out);
    }
}

static void convert(const uint8_t *row, image_type from, int count, const image_affine *affine,
                    image_type to, uint8_t *out) {
    if (from == IMAGE_U8 && to == IMAGE_F32) {
        convert_with(row, IMAGE_U8, count, affine, IMAGE_F32, out);
    } else {
        convert_with(row, from, count, affine, to, out);
    }
}

const image_kernels *vector_kernels(void) {
    static const image_kernels neon = {"neon", prepare, across, down, reverse3, split3, convert};
    return &neon;
}

#endif
