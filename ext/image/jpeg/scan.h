/* Our decoder for the one scan of a baseline JPEG. With an index, it decodes only a crop.
 *
 * A scan is a sequence of MCUs (minimum coded units), each a few blocks of 8 x 8 coefficients.
 * Huffman codes vary in length, and a block's first (DC) coefficient is stored as the difference
 * from that of the component's previous block. So an MCU can normally be reached only through all
 * the MCUs before it. The index saves the decoder's state every few MCUs, to start from there.
 *
 *   scan_entries.c  finds the index in a blob store, or has it made, and calls the others
 *   scan_open.c     builds the Huffman tables, and copies the scan's bits without the markers
 *   scan_index.c    walks the whole scan once, to check it and to make the index
 *   scan_skips.c    builds the tables for that walk
 *   scan_decode.c   turns the bits of a crop into coefficients
 *   scan_lanes.c    has the inner loops of the walk and of the decoding
 *   scan_pixels.c   turns those coefficients into pixels, with the kernels of scan_kernels.h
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

/* A marker is MARKER_PREFIX and one of the other bytes, by the names in the JPEG standard. */
enum {
    MARKER_PREFIX = 0xff,
    SOF0 = 0xc0,  /* Start of frame, baseline. */
    SOF2 = 0xc2,  /* Start of frame, progressive. */
    DHT = 0xc4,   /* Huffman tables. */
    JPG = 0xc8,   /* Reserved. */
    DAC = 0xcc,   /* Conditioning for arithmetic coding. */
    SOF15 = 0xcf, /* The last kind of start of frame. */
    RST0 = 0xd0,  /* The first of the restart markers, which take turns. */
    SOI = 0xd8,   /* Start of image. */
    EOI = 0xd9,   /* End of image. */
    SOS = 0xda,   /* Start of scan. */
};
enum { RESTART_MARKERS = 8 };

enum { BLOCK_SIDE = 8, BLOCK_VALUES = BLOCK_SIDE * BLOCK_SIDE };

enum {
    SCAN_MAX_BLOCKS = 6,      /* In an MCU: 2 x 2 of luma and two of chroma. */
    SCAN_MAX_BYTES = 1 << 25, /* So that a bit position fits in a scan_point. */
    SCAN_MAX_SPACING = 4096,  /* In MCUs between two points of an index. */
};

typedef struct {
    const uint8_t *counts; /* Of the codes with 1 to 16 bits, from counts[1]. */
    const uint8_t *symbols;
} scan_code;

/* What the headers say. An MCU has h x v luma blocks, then one for each chroma component. */
typedef struct {
    const uint8_t *data; /* From the first entropy-coded byte to the end of the file. */
    size_t bytes;
    int width, height, components, h, v;
    int columns, rows;      /* Of MCUs. */
    int blocks;             /* In each MCU. */
    int restart;            /* The MCUs in a restart interval, or 0 if there are no intervals. */
    scan_code dc[3], ac[3]; /* Each component's Huffman codes. */
    int16_t steps[3][BLOCK_VALUES]; /* Of quantisation, row by row. */
} jpeg_scan;

/* The state before every `spacing`-th MCU: its bit position without stuffing in the top 28 bits,
 * then 12 bits for each component's DC predictor. */
typedef uint64_t scan_point;

enum {
    POINT_DC_BITS = 12,
    POINT_DC_MASK = (1 << POINT_DC_BITS) - 1,
    POINT_DC_SIGN = 1 << (POINT_DC_BITS - 1),
    POINT_POSITION_SHIFT = 3 * POINT_DC_BITS,
};

/* How many points an index with this spacing has. */
static inline int64_t scan_points(const jpeg_scan *scan, int spacing) {
    return ((int64_t)scan->columns * scan->rows + spacing - 1) / spacing;
}

/* The component that a block of an MCU belongs to: 0 for luma, 1 and 2 for chroma. */
static inline int scan_component(const jpeg_scan *scan, int block) {
    return block < scan->h * scan->v ? 0 : block - scan->h * scan->v + 1;
}

/* Coefficients travel in *tiles* of TILE_MCUS neighbours in a row. A tile has a *quad* for each
 * block of an MCU: four blocks that lie side by side in the image. The luma quads come first, row
 * by row. */
enum { TILE_MCUS = 4, QUAD_WIDTH = TILE_MCUS * BLOCK_SIDE, QUAD_VALUES = TILE_MCUS * BLOCK_VALUES };

/* Where a quad has a coefficient of its first block. Each further block lies BLOCK_SIDE values on.
 *
 * The transform multiplies the rows in the pairs (0, 2), (1, 3), (4, 6) and (5, 7), and later the
 * columns. A quad has QUAD_WIDTH values for each pair of rows in the left half of the blocks, and
 * then the same for the right half. */
static inline int quad_place(int row, int column) {
    static const uint8_t ranks[BLOCK_SIDE] = {0, 2, 1, 3, 4, 6, 5, 7};
    return (column / 4 * 4 + ranks[row] / 2) * QUAD_WIDTH + ranks[column] % 4 * 2 + ranks[row] % 2;
}

enum { SCAN_LANES = 4 }; /* The rows of MCUs that are decoded at a time. */

/* Gets the quantised coefficients of the tile that starts at `column`, and must leave them zero. A
 * row's tiles come in order and in one lane. The last one ends with the crop, so the first may
 * start before it. Nonzero stops the decoding. */
typedef int scan_sink(void *context, int lane, int row, int column, int16_t *tile);

typedef struct scan_reader scan_reader;

/* NULL if the scan is odd or memory is short. The caller frees the reader. */
scan_reader *scan_open(const jpeg_scan *scan);
/* Checks all of the scan and fills in `points`. This function and those below return 0, or -1 if
 * the scan is odd or memory is short. */
int scan_index(scan_reader *reader, int spacing, scan_point *points);
/* Decodes the MCUs [left, right) x [top, bottom), and gives them to `sink`, rows in any order.
 * It stays inside its buffers even if `points` holds garbage. */
int scan_decode(scan_reader *reader, int spacing, const scan_point *points, int left, int right,
                int top, int bottom, scan_sink *sink, void *context);

/* Decodes the requested pixels into `result`. */
int scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing, const scan_point *points,
                const codec_request *request, codec_result *result);

/* The same, finding or making the points. `file` is all of the JPEG. */
int scan_indexed(const jpeg_scan *scan, const uint8_t *file, size_t bytes,
                 const codec_request *request, codec_result *result);

#endif
