/* Our decoder for the one scan of a baseline JPEG, which can start anywhere that an index allows.
 *
 * Its pixels equal those of libjpeg-turbo's x86 SIMD code. A file about which libjpeg would warn,
 * or anything else unusual, is *odd* and left to that library. */
#ifndef RINGLOAD_SCAN_H
#define RINGLOAD_SCAN_H

#include "codec.h"

#if defined(__x86_64__) && defined(RINGLOAD_JPEG)
#define RINGLOAD_SCAN
#define SCAN_TARGET __attribute__((target("avx2,bmi,bmi2,movbe,aes")))
#else
#define SCAN_TARGET
#endif

enum { SCAN_MAX_BLOCKS = 6, SCAN_MAX_BYTES = 1 << 25, SCAN_MAX_SPACING = 4096 };

typedef struct {
    const uint8_t *counts; /* Of the codes with 1 to 16 bits, from counts[1]. */
    const uint8_t *symbols;
} scan_code;

/* What the headers say. An MCU has h x v luma blocks, then one for each chroma component. */
typedef struct {
    const uint8_t *data; /* From the first entropy-coded byte to the end of the file. */
    size_t bytes;
    int width, height, components, h, v;
    int columns, rows, blocks, restart;
    scan_code dc[3], ac[3];
    int16_t steps[3][64]; /* Of quantisation, row by row. */
} jpeg_scan;

/* The state before every `spacing`-th MCU: its bit position without stuffing in the top 28 bits,
 * then 12 bits for each component's DC predictor. */
typedef uint64_t scan_point;

static inline int64_t scan_points(const jpeg_scan *scan, int spacing) {
    return ((int64_t)scan->columns * scan->rows + spacing - 1) / spacing;
}

static inline int scan_component(const jpeg_scan *scan, int block) {
    return block < scan->h * scan->v ? 0 : block - scan->h * scan->v + 1;
}

/* Gets the quantised coefficients of one row of MCUs, row by row in each block. It must leave them
 * zero, and may touch one more MCU, which is zero already. Nonzero stops the decoding. */
typedef int scan_sink(void *context, int row, int16_t *coefficients);

typedef struct scan_reader scan_reader;

/* NULL if the scan is odd or memory is short. The caller frees the reader. */
scan_reader *scan_open(const jpeg_scan *scan);
/* Checks all of the scan. These return 0, or -1 if it is odd. */
int scan_index(scan_reader *reader, int spacing, scan_point *points);
/* Decodes the MCUs [left, right) x [top, bottom), with rows in any order. No `points` whatever can
 * make it leave its buffers. */
int scan_decode(scan_reader *reader, int spacing, const scan_point *points, int left, int right,
                int top, int bottom, scan_sink *sink, void *context);

/* The requested pixels. */
int scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing, const scan_point *points,
                const codec_request *request, codec_result *result);

/* The same, finding or making the points. `file` is all of the JPEG. */
int scan_indexed(const jpeg_scan *scan, const uint8_t *file, size_t bytes,
                 const codec_request *request, codec_result *result);

#endif
