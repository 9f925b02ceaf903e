/* Preparing a scan: Huffman tables, and the removal of byte stuffing and restart markers. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>
#include <stdlib.h>

enum { PADDING = 64 }; /* Bytes of one bits after the scan. */
enum { MAX_SYMBOLS = 256 };

static const scan_symbol INVALID = {.advance = 1, .ends = BLOCK_VALUES - 1};

/* What a code of `length` bits means, where `positive` is the first extra bit after it. Extra bits
 * that start with 0 stand for a negative value, which is 2^size - 1 less than they read. */
static inline scan_symbol symbol_of(int is_dc, int symbol, uint32_t code, int length,
                                    int positive) {
    int size = symbol & SIZE_MASK;
    int zeros = symbol >> ZEROS_SHIFT;
    if (size > MAX_SIZE || (is_dc && zeros)) {
        return INVALID;
    }
    int ends = !is_dc & !size & (zeros != MAX_ZEROS);
    int bits = length + size;
    uint32_t offset = -(code << size) - (positive ? 0 : (1u << size) - 1);
    return (scan_symbol){
        .bits = (uint8_t)bits,
        .quick_bits = (uint8_t)(bits <= QUICK_BITS ? bits : 0),
        .other_bits = (uint8_t)(WINDOW_BITS - bits),
        .offset = (uint16_t)offset,
        .advance = (uint16_t)(ends ? 1 : zeros + 1),
        .ends = ends ? BLOCK_VALUES - 1 : 0,
    };
}

scan_symbol scan_long_symbol(const scan_long_codes *codes, uint64_t window) {
    uint64_t start = window >> (WINDOW_BITS - MAX_CODE_BITS);
    int length = LOOKUP_BITS;
    for (int shorter = LOOKUP_BITS; shorter <= MAX_CODE_BITS; shorter++) {
        length += start >= codes->limits[shorter];
    }
    /* A short code comes here only if its symbol is invalid. */
    if (length > MAX_CODE_BITS || start < codes->limits[LOOKUP_BITS - 1]) {
        return INVALID;
    }
    uint32_t code = (uint32_t)(window >> (WINDOW_BITS - length));
    int positive = (int)(window << length >> (WINDOW_BITS - 1));
    int symbol = codes->symbols[codes->bases[length] + (int32_t)code];
    return symbol_of(codes->is_dc, symbol, code, length, positive);
}

/* JPEG's codes count upwards, shortest first, so the table fills from its start. A code takes every
 * entry that begins with it: one half for a negative value, the other for a positive value.
 * Returns -1 if the codes are invalid. */
SCAN_TARGET static int make_table(scan_code from, int is_dc, scan_symbol *table,
                                  scan_long_codes *codes) {
    uint32_t code = 0;
    uint32_t filled = 0;
    int at = 0;
    codes->symbols = from.symbols;
    codes->is_dc = is_dc;
    for (int length = 1; length <= MAX_CODE_BITS; length++) {
        int count = from.counts[length];
        if (at + count > MAX_SYMBOLS || code + count >= 1u << length) {
            return -1;
        }
        codes->bases[length] = at - (int32_t)code;
        for (; count; count--) {
            if (is_dc && from.symbols[at] > SIZE_MASK) {
                return -1;
            }
            for (int sign = 0; length < LOOKUP_BITS && sign < 2; sign++) {
                scan_symbol symbol = symbol_of(is_dc, from.symbols[at], code, length, sign);
                uint32_t end = filled + (1u << (LOOKUP_BITS - 1 - length));
                for (; filled < end; filled++) {
                    table[filled] = symbol;
                }
            }
            code++;
            at++;
        }
        codes->limits[length] = code << (MAX_CODE_BITS - length);
        code <<= 1;
    }
    memset(table + filled, 0, ((1 << LOOKUP_BITS) - filled) * sizeof *table);
    return 0;
}

/* Sets chosen[c] to the table of component c. Components with the same codes share a table. */
static int make_tables(scan_reader *reader, const scan_code *codes, int is_dc, int *chosen) {
    for (int c = 0; c < reader->scan->components; c++) {
        int same = 0;
        while (codes[same].counts != codes[c].counts) {
            same++;
        }
        if (same < c) {
            chosen[c] = chosen[same];
        } else {
            chosen[c] = reader->tables++;
        }
        if (same == c && make_table(codes[c], is_dc, scan_table(reader, chosen[c]),
                                    &reader->long_codes[chosen[c]])) {
            return -1;
        }
    }
    return 0;
}

/* Copies the scan to reader->bits, so that the decoders need not look out for markers. In a file,
 * each 0xff of data is followed by a stuffed zero, which is dropped. So are restart markers, whose
 * positions are recorded. Returns -1 unless the end of the image follows `restarts` of them. */
SCAN_TARGET static int unstuff(scan_reader *reader, size_t restarts) {
    const uint8_t *at = reader->scan->data;
    const uint8_t *end = at + reader->scan->bytes;
    uint8_t *out = reader->bits;
    size_t seen = 0;
    for (;;) {
        /* Copy 64 bytes at once, and keep those before the first 0xff. */
        while (end - at >= 64) {
            __m256i low = _mm256_loadu_si256((const void *)at);
            __m256i prefix = _mm256_set1_epi8((char)MARKER_PREFIX);
            __m256i high = _mm256_loadu_si256((const void *)(at + 32));
            _mm256_storeu_si256((void *)out, low);
            _mm256_storeu_si256((void *)(out + 32), high);
            uint64_t found = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, prefix)) |
                             (uint64_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, prefix)) << 32;
            if (found) {
                at += __builtin_ctzll(found);
                out += __builtin_ctzll(found);
                break;
            }
            at += 64;
            out += 64;
        }
        while (at < end && *at != MARKER_PREFIX) {
            *out++ = *at++;
        }
        if (end - at < 2) {
            return -1;
        }
        if (!at[1]) {
            *out++ = MARKER_PREFIX;
        } else if (seen < restarts && at[1] == RST0 + seen % RESTART_MARKERS) {
            reader->restarts[seen] = (uint32_t)(out - reader->bits);
            seen++;
        } else {
            reader->bytes = (size_t)(out - reader->bits);
            memset(out, 0xff, PADDING);
            return at[1] == EOI && seen == restarts ? 0 : -1;
        }
        at += 2;
    }
}

scan_reader *scan_open(const jpeg_scan *scan) {
    size_t mcus = (size_t)scan->columns * scan->rows;
    size_t restarts = scan->restart ? (mcus - 1) / scan->restart : 0;
    /* A block takes two bits or more. */
    if (scan->bytes >= SCAN_MAX_BYTES || mcus * scan->blocks > 4 * scan->bytes) {
        return NULL;
    }
    size_t bytes = sizeof(scan_reader) + sizeof(uint32_t) * restarts + scan->bytes + PADDING;
    scan_reader *reader = aligned_alloc(CACHE_LINE_BYTES, bytes + -bytes % CACHE_LINE_BYTES);
    if (!reader) {
        return NULL;
    }
    reader->scan = scan;
    reader->restarts = (uint32_t *)(reader + 1);
    reader->bits = (uint8_t *)(reader->restarts + restarts);
    reader->tables = 0;
    if (make_tables(reader, scan->dc, 1, reader->dc) ||
        make_tables(reader, scan->ac, 0, reader->ac) || unstuff(reader, restarts)) {
        free(reader);
        return NULL;
    }
    return reader;
}
#endif
