/* What the passes over a scan share: its bits without stuffing, and the Huffman tables. */
#ifndef RINGLOAD_SCAN_READER_H
#define RINGLOAD_SCAN_READER_H

#include <string.h>

#include "scan.h"

#define SCAN_INLINE static inline __attribute__((always_inline)) SCAN_TARGET

enum { LOOK = 10, END_OF_BLOCK = 80 };

/* A symbol with its extra bits. Their value is the first `bits` of the stream plus `offset`; the
 * sign is known because the lookup includes the first extra bit. `advance` counts coefficients. */
typedef union {
    struct {
        uint8_t bits, advance;
        uint16_t offset;
    };
    uint32_t word; /* Zero in a table if the code is too long for it. */
} scan_symbol;

/* For the longer codes. Those of `length` bits are below limits[length], left-aligned in 16. */
typedef struct {
    uint32_t limits[17];
    int32_t bases[17];
    const uint8_t *symbols;
    int is_dc;
} scan_long_codes;

struct scan_reader {
    scan_symbol tables[6][1 << LOOK];
    scan_long_codes long_codes[6];
    int dc[3], ac[3]; /* Each component's tables. */
    const jpeg_scan *scan;
    uint32_t *restarts; /* Where each interval after the first starts, in bytes. */
    size_t bytes;
    /* Ones follow the bytes. They are no code, so no reader can run on through them. */
    uint8_t *bits;
};

/* An invalid code gives an end of block that takes no bits. */
scan_symbol scan_long_symbol(const scan_long_codes *codes, uint64_t window);

/* At least 57 bits, at the top. */
SCAN_INLINE uint64_t scan_window(const uint8_t *bits, uint64_t position) {
    uint64_t word;
    memcpy(&word, bits + (position >> 3), 8);
    return __builtin_bswap64(word) << (position & 7);
}

SCAN_INLINE scan_symbol scan_next(const scan_reader *reader, size_t table, uint64_t window) {
    scan_symbol symbol = reader->tables[table][window >> (64 - LOOK)];
    return __builtin_expect(symbol.word != 0, 1) ? symbol
                                                 : scan_long_symbol(&reader->long_codes[table], window);
}

SCAN_INLINE int16_t scan_value(scan_symbol symbol, uint64_t window) {
    return (int16_t)((window >> (-symbol.word & 63)) + (symbol.word >> 16));
}

#endif
