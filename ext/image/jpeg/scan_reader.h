/* What the passes over a scan share: its bits without stuffing, and the Huffman tables. */
#ifndef RINGLOAD_SCAN_READER_H
#define RINGLOAD_SCAN_READER_H

#include <string.h>

#include "scan.h"

#define SCAN_INLINE static inline __attribute__((always_inline)) SCAN_TARGET

enum {
    WINDOW_BITS = 64, /* A window holds the next bits of the scan, the first one at the top. */
    /* x86 ignores the other bits of a shift count, so masking with this costs no instruction. */
    SHIFT_MASK = WINDOW_BITS - 1,
    MAX_CODE_BITS = 16,
    LOOKUP_BITS = 10, /* A Huffman table is indexed by this many bits. */
    MAX_TABLES = 6,   /* DC and AC for three components. */
};

/* A Huffman code stands for a byte. Its high half counts the zero coefficients to skip, and its low
 * half the extra bits that follow the code and give the next coefficient. Without extra bits, an AC
 * code ends the block, except for SIXTEEN_ZEROS. */
enum { ZEROS_SHIFT = 4, SIZE_MASK = 15, MAX_ZEROS = 15, SIXTEEN_ZEROS = 0xf0, MAX_SIZE = 11 };

/* The `advance` of an end of block. It is more than any other, and passes the end of any block. */
enum { END_OF_BLOCK = 80 };

/* A code together with its extra bits. To get the coefficient, read all `bits` as a number and add
 * `offset`, which cancels the code and applies the sign. The sign is known in advance because the
 * lookup includes the first extra bit. */
typedef union {
    struct {
        uint8_t bits;
        uint8_t advance; /* How many coefficients it passes, its own included. */
        uint16_t offset;
    };
    uint32_t word; /* Zero in a table if the code is too long for it. */
} scan_symbol;

/* Where the fields lie in `word`. The lowest is `bits`, so `word` can serve as a shift count. */
enum { ADVANCE_SHIFT = 8, OFFSET_SHIFT = 16 };

/* For the codes that are too long for a table. */
typedef struct {
    /* Left-aligned in MAX_CODE_BITS, the codes of up to `length` bits are below limits[length]. */
    uint32_t limits[MAX_CODE_BITS + 1];
    /* A code of `length` bits stands for symbols[bases[length] + code]. */
    int32_t bases[MAX_CODE_BITS + 1];
    const uint8_t *symbols;
    int is_dc;
} scan_long_codes;

struct scan_reader {
    scan_symbol tables[MAX_TABLES][1 << LOOKUP_BITS];
    scan_long_codes long_codes[MAX_TABLES];
    int dc[3], ac[3]; /* Each component's tables. */
    const jpeg_scan *scan;
    uint32_t *restarts; /* Where each interval after the first starts, in bytes. */
    size_t bytes;
    /* One bits follow the last byte. They are no valid code, so no reader can run through them. */
    uint8_t *bits;
};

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
    scan_symbol symbol = reader->tables[table][window >> (WINDOW_BITS - LOOKUP_BITS)];
    if (__builtin_expect(symbol.word != 0, 1)) {
        return symbol;
    }
    return scan_long_symbol(&reader->long_codes[table], window);
}

/* The coefficient of the symbol at the start of the window. */
SCAN_INLINE int16_t scan_value(scan_symbol symbol, uint64_t window) {
    uint64_t code_and_extra = window >> (-symbol.word & SHIFT_MASK); /* By 64 - symbol.bits. */
    return (int16_t)(code_and_extra + (symbol.word >> OFFSET_SHIFT));
}

#endif
