/* The first pass over a scan, which checks it and makes the index.
 *
 * A point of the index needs only the bit position and the DC values. So AC coefficients are not
 * decoded but skipped, several symbols at one lookup, with tables made for that purpose. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
enum { SKIP_BITS = 11 }; /* A skip table is indexed by this many bits. */

/* Sums up the symbols whose codes lie within a lookup. The low byte is the bits that they take, and
 * the high byte the coefficients that they pass. */
typedef uint16_t skip_entry;

enum {
    PASSED_SHIFT = 8,
    ENDS = 128,           /* An end of block counts as passing this many. */
    PASSES_UNKNOWN = 255, /* The first code is too long for the lookup, or invalid. */
    PASSES_TOO_MANY = BLOCK_VALUES << PASSED_SHIFT, /* This bit is set if no block has room. */
};

/* Makes a skip table for each width up to SKIP_BITS, at skips[1 << width]. An entry is its first
 * symbol plus the entry for the remaining bits, which a narrower table already has. */
SCAN_TARGET static void make_skips(const scan_reader *reader, int table, skip_entry *skips) {
    const scan_long_codes *codes = &reader->long_codes[table];
    skips[1] = 0;
    for (int width = 1; width <= SKIP_BITS; width++) {
        skip_entry *out = skips + (1 << width);
        skip_entry *end = out + (1 << width);
        int code = 0;
        for (int length = 1; length <= width; length++) {
            for (; (uint32_t)code << (MAX_CODE_BITS - length) < codes->limits[length]; code++) {
                int symbol = codes->symbols[codes->bases[length] + code];
                int size = symbol & SIZE_MASK;
                int ends = !size && symbol != SIXTEEN_ZEROS;
                int rest = width - length - size;
                int own = 0;
                if (size <= MAX_SIZE) {
                    own = length + size +
                          (ends ? ENDS : (symbol >> ZEROS_SHIFT) + 1) * (1 << PASSED_SHIFT);
                }
                if (ends || rest <= 0 || !own) {
                    for (int i = 0; i < 1 << (width - length); i++) {
                        *out++ = (skip_entry)own;
                    }
                    continue;
                }
                for (int extra = 0; extra < 1 << size; extra++) {
                    for (int i = 0; i < 1 << rest; i++) {
                        skip_entry both = (skip_entry)(own + skips[(1 << rest) + i]);
                        out[i] = both & PASSES_TOO_MANY ? (skip_entry)own : both;
                    }
                    out += 1 << rest;
                }
            }
            code <<= 1;
        }
        while (out < end) {
            *out++ = 0;
        }
    }
    for (int i = 1 << SKIP_BITS; i < 2 << SKIP_BITS; i++) {
        skips[i] = skips[i] ? skips[i] : PASSES_UNKNOWN << PASSED_SHIFT;
    }
}

/* `window` has count & SHIFT_MASK unread bits, which end where `at` points. The higher bits of
 * `count` are garbage, so that a whole table entry can be subtracted without masking it. */
typedef struct {
    uint64_t window, count;
    const uint8_t *at;
} cursor;

enum { REFILLED_BITS = 56 };

/* Adds whole bytes, without a branch, until the window has at least REFILLED_BITS. */
SCAN_INLINE void refill(cursor *in) {
    in->window |= scan_window(in->at, 0) >> (in->count & SHIFT_MASK);
    in->at += (~in->count & SHIFT_MASK) >> 3;
    in->count |= REFILLED_BITS;
}

/* Only the lowest bits of `bits` matter, so it may be a skip_entry or a symbol's word. */
SCAN_INLINE void consume(cursor *in, uint64_t bits) {
    in->window <<= bits & SHIFT_MASK;
    in->count -= bits;
}

/* Moves past the AC coefficients of one block. Returns -1 if they are invalid. */
SCAN_INLINE int skip_ac(const scan_reader *reader, int table, const skip_entry *skips, cursor *in) {
    uint32_t passed = 1; /* The DC coefficient. */
    for (;;) {
        uint32_t entry;
        /* Skip while the block goes on. One refill is enough for two lookups. */
        for (;;) {
            entry = skips[in->window >> (WINDOW_BITS - SKIP_BITS)];
            if (passed + (entry >> PASSED_SHIFT) >= BLOCK_VALUES) {
                break;
            }
            passed += entry >> PASSED_SHIFT;
            consume(in, entry);
            entry = skips[in->window >> (WINDOW_BITS - SKIP_BITS)];
            refill(in);
            if (passed + (entry >> PASSED_SHIFT) >= BLOCK_VALUES) {
                break;
            }
            passed += entry >> PASSED_SHIFT;
            consume(in, entry);
        }
        /* The usual case: the entry's last symbol is this block's end of block. */
        if (passed + (entry >> PASSED_SHIFT) - ENDS < BLOCK_VALUES) {
            consume(in, entry);
            return 0;
        }
        /* The code is long, or the block fills up among these symbols. Take a single symbol. */
        refill(in);
        scan_symbol symbol = scan_next(reader, table, in->window);
        consume(in, symbol.word);
        if (symbol.advance == END_OF_BLOCK) {
            return symbol.bits ? 0 : -1;
        }
        passed += symbol.advance;
        if (passed >= BLOCK_VALUES) {
            return passed == BLOCK_VALUES ? 0 : -1;
        }
        refill(in);
    }
}

SCAN_TARGET int scan_index(scan_reader *reader, int spacing, scan_point *points) {
    const jpeg_scan *scan = reader->scan;
    skip_entry skips[3][2 << SKIP_BITS];
    const skip_entry *chosen[3]; /* Components with the same AC codes share a skip table. */
    for (int c = 0; c < scan->components; c++) {
        int same = 0;
        while (reader->ac[same] != reader->ac[c]) {
            same++;
        }
        if (same == c) {
            make_skips(reader, reader->ac[c], skips[c]);
        }
        chosen[c] = skips[same] + (1 << SKIP_BITS);
    }

    cursor in = {0, 0, reader->bits};
    const uint32_t *restart = reader->restarts;
    int dc[3] = {0};
    /* These count down the MCUs until the next point and the next restart interval. */
    int to_point = 0;
    int to_restart = scan->restart ? scan->restart : -1;
    for (int mcus_left = scan->columns * scan->rows; mcus_left; mcus_left--) {
        if (!to_restart) {
            /* An interval must end in the last byte before the next one starts. */
            if (in.at - ((in.count & SHIFT_MASK) >> 3) != reader->bits + *restart) {
                return -1;
            }
            in = (cursor){0, 0, reader->bits + *restart};
            restart++;
            dc[2] = 0;
            dc[1] = 0;
            dc[0] = 0;
            to_restart = scan->restart;
        }
        if (!to_point) {
            uint64_t position = 8 * (uint64_t)(in.at - reader->bits) - (in.count & SHIFT_MASK);
            *points++ = position << POINT_POSITION_SHIFT |
                        (uint64_t)(dc[0] & POINT_DC_MASK) << (2 * POINT_DC_BITS) |
                        (dc[1] & POINT_DC_MASK) << POINT_DC_BITS | (dc[2] & POINT_DC_MASK);
            to_point = spacing;
        }
        for (int block = 0; block < scan->blocks; block++) {
            int component = scan_component(scan, block);
            refill(&in);
            scan_symbol symbol = scan_next(reader, reader->dc[component], in.window);
            dc[component] += scan_value(symbol, in.window);
            consume(&in, symbol.word);
            refill(&in);
            /* The code must be valid, and the DC value must fit in a point. */
            if (!symbol.bits || (unsigned)(dc[component] + POINT_DC_SIGN) > POINT_DC_MASK) {
                return -1;
            }
            if (skip_ac(reader, reader->ac[component], chosen[component], &in)) {
                return -1;
            }
        }
        to_point--;
        to_restart--;
    }
    return in.at - ((in.count & SHIFT_MASK) >> 3) <= reader->bits + reader->bytes ? 0 : -1;
}
#endif
