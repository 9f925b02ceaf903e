/* What the versions of the warp share. */
#ifndef RINGLOAD_WARP_H
#define RINGLOAD_WARP_H

#include "effects.h"

/* Coordinates are fixed-point, so that stepping along a row loses nothing. */
enum { FRACTION = 32 };
#define ONE ((int64_t)1 << FRACTION)

/* A float holds 24 bits exactly, so a fraction drops its other bits on the way to a weight. */
enum { DROPPED_BITS = FRACTION - 24 };
#define WEIGHT_UNIT 0x1p-24f

/* Interpolates between a, b in the upper row and c, d in the lower, for floats or vectors. */
#define BLEND(a, b, c, d, fx, fy)                                                                  \
    (((a) + ((b) - (a)) * (fx)) * (1 - (fy)) + ((c) + ((d) - (c)) * (fx)) * (fy))

/* One output row, which starts at (u, v). They take the jobs that bilinear3 takes. */
void warp_row_avx2(const warp_job *job, int64_t u, int64_t v, int64_t du, int64_t dv, uint8_t *out);
void warp_row_avx512(const warp_job *job, int64_t u, int64_t v, int64_t du, int64_t dv,
                     uint8_t *out);

#endif
