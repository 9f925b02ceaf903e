/* Preparing a scan: Huffman tables, and the removal of byte stuffing and restart markers. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <immintrin.h>
#include <stdlib.h>

enum { PADDING = 64, RST0 = 0xd0, EOI = 0xd9 };

static inline scan_symbol symbol_of(int is_dc, int symbol, uint32_t code, int length, int positive) {
    int size = symbol & 15, run = symbol >> 4;
    if (size > 11 || (is_dc && run)) return (scan_symbol){.advance = END_OF_BLOCK};
    int advance = is_dc || size || run == 15 ? run + 1 : END_OF_BLOCK;
    uint32_t offset = -(code << size) - (positive ? 0 : (1u << size) - 1);
    return (scan_symbol){{(uint8_t)(length + size), (uint8_t)advance, (uint16_t)offset}};
}

scan_symbol scan_long_symbol(const scan_long_codes *codes, uint64_t window) {
    int length = LOOK;
    for (int shorter = LOOK; shorter <= 16; shorter++) length += window >> 48 >= codes->limits[shorter];
    if (length > 16) return (scan_symbol){.advance = END_OF_BLOCK};
    uint32_t code = (uint32_t)(window >> (64 - length));
    return symbol_of(codes->is_dc, codes->symbols[codes->bases[length] + (int32_t)code], code, length,
                     (int)(window << length >> 63));
}

SCAN_TARGET static int make_table(scan_code from, int is_dc, scan_symbol *table, scan_long_codes *codes) {
    uint32_t code = 0, filled = 0;
    int at = 0;
    codes->symbols = from.symbols, codes->is_dc = is_dc;
    for (int length = 1; length <= 16; length++, code <<= 1) {
        int count = from.counts[length];
        if (at + count > 256 || code + count >= 1u << length) return -1;
        codes->bases[length] = at - (int32_t)code;
        for (; count; count--, code++, at++) {
            if (is_dc && from.symbols[at] > 15) return -1;
            for (int sign = 0; length < LOOK && sign < 2; sign++) {
                scan_symbol symbol = symbol_of(is_dc, from.symbols[at], code, length, sign);
                for (uint32_t end = filled + (1u << (LOOK - 1 - length)); filled < end; filled++)
                    table[filled] = symbol;
            }
        }
        codes->limits[length] = code << (16 - length);
    }
    memset(table + filled, 0, ((1 << LOOK) - filled) * sizeof *table);
    return 0;
}

static int make_tables(scan_reader *reader, const scan_code *codes, int is_dc, int *chosen, int *made) {
    for (int c = 0; c < reader->scan->components; c++) {
        int same = 0;
        while (codes[same].counts != codes[c].counts) same++;
        chosen[c] = same < c ? chosen[same] : (*made)++;
        if (same == c && make_table(codes[c], is_dc, reader->tables[chosen[c]], &reader->long_codes[chosen[c]]))
            return -1;
    }
    return 0;
}

SCAN_TARGET static int unstuff(scan_reader *reader, size_t restarts) {
    const uint8_t *at = reader->scan->data, *end = at + reader->scan->bytes;
    uint8_t *out = reader->bits;
    for (size_t seen = 0;; at += 2) {
        for (; end - at >= 64; at += 64, out += 64) {
            __m256i low = _mm256_loadu_si256((const void *)at), ones = _mm256_set1_epi8(-1);
            __m256i high = _mm256_loadu_si256((const void *)(at + 32));
            _mm256_storeu_si256((void *)out, low), _mm256_storeu_si256((void *)(out + 32), high);
            uint64_t found = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, ones)) |
                             (uint64_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, ones)) << 32;
            if (found) {
                at += __builtin_ctzll(found), out += __builtin_ctzll(found);
                break;
            }
        }
        while (at < end && *at != 0xff) *out++ = *at++;
        if (end - at < 2) return -1;
        if (!at[1]) {
            *out++ = 0xff;
        } else if (seen < restarts && at[1] == RST0 + seen % 8) {
            reader->restarts[seen++] = (uint32_t)(out - reader->bits);
        } else {
            reader->bytes = (size_t)(out - reader->bits);
            memset(out, 0xff, PADDING);
            return at[1] == EOI && seen == restarts ? 0 : -1;
        }
    }
}

scan_reader *scan_open(const jpeg_scan *scan) {
    size_t mcus = (size_t)scan->columns * scan->rows;
    size_t restarts = scan->restart ? (mcus - 1) / scan->restart : 0;
    /* A block takes two bits or more. */
    if (scan->bytes >= SCAN_MAX_BYTES || mcus * scan->blocks > 4 * scan->bytes) return NULL;
    scan_reader *reader = malloc(sizeof *reader + 4 * restarts + scan->bytes + PADDING);
    if (!reader) return NULL;
    reader->scan = scan, reader->restarts = (uint32_t *)(reader + 1);
    reader->bits = (uint8_t *)(reader->restarts + restarts);
    int made = 0;
    if (make_tables(reader, scan->dc, 1, reader->dc, &made) ||
        make_tables(reader, scan->ac, 0, reader->ac, &made) || unstuff(reader, restarts)) {
        free(reader);
        return NULL;
    }
    return reader;
}
#endif
