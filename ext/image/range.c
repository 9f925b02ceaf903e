/* Stretching values to [0, 1]. It divides, so that both ends are exact. */
#include <math.h>
#include <string.h>

#include "effects.h"

/* Maps a float's bits to an integer that sorts as the float does, and back, by inverting the
 * magnitude of a negative one. Compilers vectorise a search for extremes only in integers. */
static inline int32_t ordered(int32_t bits) {
    return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
}

VECTORISED int min_max(const uint8_t *values, image_type type, size_t count, float *restrict out) {
    float ends[2];
    if (type == IMAGE_U8) {
        uint8_t low = UINT8_MAX;
        uint8_t high = 0;
        for (size_t i = 0; i < count; i++) {
            low = values[i] < low ? values[i] : low;
            high = values[i] > high ? values[i] : high;
        }
        float span = high > low ? high - low : 1;
        for (size_t i = 0; i < count; i++) {
            out[i] = (float)(values[i] - low) / span;
        }
        return 0;
    }
    int32_t low = INT32_MAX;
    int32_t high = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, values + sizeof bits * i, sizeof bits);
        bits = ordered(bits);
        low = bits < low ? bits : low;
        high = bits > high ? bits : high;
    }
    int32_t end_bits[2] = {ordered(low), ordered(high)};
    memcpy(ends, end_bits, sizeof ends);
    if (count && !isfinite(ends[1] - ends[0])) {
        return -1;
    }
    float least = ends[0];
    float span = ends[1] > least ? ends[1] - least : 1;
    for (size_t i = 0; i < count; i++) {
        out[i] = (((const float *)values)[i] - least) / span;
    }
    return 0;
}
