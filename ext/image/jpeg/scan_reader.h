/* What the passes over a scan share: its bits without stuffing, and the Huffman tables. */
#ifndef RINGLOAD_SCAN_READER_H
#define RINGLOAD_SCAN_READER_H

#include <string.h>

#include "scan.h"
#include "sys.h"

#define SCAN_INLINE static inline __attribute__((always_inline)) SCAN_TARGET

enum {
    WINDOW_BITS = 64, /* A window holds the next bits of the scan, the first one at the top. */
    /* x86 ignores the other bits of a shift count, so masking with this costs no instruction. */
    SHIFT_MASK = WINDOW_BITS - 1,
    MAX_CODE_BITS = 16,
    LOOKUP_BITS = 10,        /* A Huffman table is indexed by this many bits. */
    MAX_TABLES = 6,          /* DC and AC for three components. */
    STOP_TABLE = MAX_TABLES, /* It is all zeros. */
};

/* A Huffman code stands for a byte. Its high half counts the zero coefficients to skip, and its low
 * half the extra bits that follow the code and give the next coefficient. Without extra bits, an AC
 * code ends the block, except for SIXTEEN_ZEROS. */
enum { ZEROS_SHIFT = 4, SIZE_MASK = 15, MAX_ZEROS = 15, SIXTEEN_ZEROS = 0xf0, MAX_SIZE = 11 };

enum { QUICK_BITS = 18 }; /* Three symbols of this length fit in a window. */

/* A code together with its extra bits. To get the coefficient, read all `bits` as a number and add
 * `offset`, which cancels the code and applies the sign. The sign is known in advance because the
 * lookup includes the first extra bit.
 *
 * With k coefficients decoded before it, (k | ends) + advance are decoded after it. */
typedef struct {
    _Alignas(8) uint8_t quick_bits; /* As `bits`, but zero if that is more than QUICK_BITS. */
    uint8_t ends;                   /* BLOCK_VALUES - 1 for an end of block, and otherwise 0. */
    uint16_t advance, offset;
    uint8_t bits;       /* Zero in a table if the code is too long for it. */
    uint8_t other_bits; /* Of a window. */
} scan_symbol;

/* For the codes that are too long for a table. */
typedef struct {
    /* Left-aligned in MAX_CODE_BITS, the codes of up to `length` bits are below limits[length]. */
    uint32_t limits[MAX_CODE_BITS + 1];
    /* A code of `length` bits stands for symbols[bases[length] + code]. */
    int32_t bases[MAX_CODE_BITS + 1];
    const uint8_t *symbols;
    int is_dc;
} scan_long_codes;

/* A lane decodes a *chunk* at a time: as many tiles as fit in CHUNK_VALUES. */
enum { CHUNK_BLOCKS = SCAN_MAX_BLOCKS * TILE_MCUS, CHUNK_VALUES = CHUNK_BLOCKS * BLOCK_VALUES };

/* What a lane does when it has decoded a certain number of its chunk's coefficients. */
typedef struct {
    uint16_t store; /* Where the last of them goes. */
    uint16_t table; /* The next symbol's Huffman table, times the entries of a table. */
} scan_move;

typedef struct {
    const uint8_t *bytes; /* Where the window was read. */
    uint64_t window;      /* Its lowest one bit tells how many bits from there on are used. */
    uint64_t count;       /* Of the chunk's coefficients that are decoded. */
} scan_cursor;

/* The memory of scan_decode's inner loop. It lies here so that one register reaches it and the
 * tables. */
typedef struct {
    _Alignas(CACHE_LINE_BYTES) int16_t chunks[SCAN_LANES][CHUNK_VALUES];
    scan_cursor cursors[SCAN_LANES];
    scan_move moves[CHUNK_VALUES + MAX_ZEROS + 1];
} scan_lanes;

struct scan_reader {
    scan_lanes lanes;
    scan_symbol symbols[(STOP_TABLE + 1) << LOOKUP_BITS]; /* One table after the other. */
    scan_long_codes long_codes[MAX_TABLES];
    int tables;       /* How many are in use. */
    int dc[3], ac[3]; /* Each component's tables. */
    const jpeg_scan *scan;
    uint32_t *restarts; /* Where each interval after the first starts, in bytes. */
    size_t bytes;
    /* One bits follow the last byte. They are no valid code, so no reader can run through them. */
    uint8_t *bits;
};

static inline scan_symbol *scan_table(scan_reader *reader, size_t table) {
    return reader->symbols + (table << LOOKUP_BITS);
}

/* Decodes the first `count` lanes in turns until one meets a symbol without `quick_bits`, and
 * returns that lane. */
int scan_quick_steps(scan_reader *reader, int count);

/* An invalid code gives an end of block that takes no bits. */
scan_symbol scan_long_symbol(const scan_long_codes *codes, uint64_t window);

/* The window that starts at bit `position`. At least 57 of its bits are from the scan. */
SCAN_INLINE uint64_t scan_window(const uint8_t *bits, uint64_t position) {
    uint64_t word;
    memcpy(&word, bits + (position >> 3), 8);
    return __builtin_bswap64(word) << (position & 7);
}

/* The symbol at the start of the window. */
SCAN_INLINE scan_symbol scan_next(const scan_reader *reader, size_t table, uint64_t window) {
    scan_symbol symbol =
        reader->symbols[(table << LOOKUP_BITS) + (window >> (WINDOW_BITS - LOOKUP_BITS))];
    if (__builtin_expect(symbol.bits != 0, 1)) {
        return symbol;
    }
    return scan_long_symbol(&reader->long_codes[table], window);
}

/* The coefficient of the symbol at the start of the window. */
SCAN_INLINE int16_t scan_value(scan_symbol symbol, uint64_t window) {
    return (int16_t)((window >> symbol.other_bits) + symbol.offset);
}

#endif
