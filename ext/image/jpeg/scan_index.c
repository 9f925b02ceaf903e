/* The first pass over a scan. It needs no AC values, so it skips several symbols at a lookup. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
enum { SKIP_LOOK = 11, ENDS = 128 };

/* The bits of all symbols whose codes lie in the lookup, and above those 8 the coefficients that
 * they pass, plus ENDS after an end of block. Too long a first code passes 255. */
typedef uint16_t skip_entry;

SCAN_TARGET static void make_skips(const scan_reader *reader, int table, skip_entry *skips) {
    /* The table for `width` bits is at skips[1 << width], and is made of the narrower ones. */
    const scan_long_codes *codes = &reader->long_codes[table];
    skips[1] = 0;
    for (int width = 1; width <= SKIP_LOOK; width++) {
        skip_entry *out = skips + (1 << width), *end = out + (1 << width);
        for (int length = 1, code = 0; length <= width; length++, code <<= 1) {
            for (; (uint32_t)code << (16 - length) < codes->limits[length]; code++) {
                int symbol = codes->symbols[codes->bases[length] + code], size = symbol & 15;
                int ends = !size && symbol != 0xf0, rest = width - length - size;
                int own = size > 11 ? 0 : length + size + (ends ? ENDS : (symbol >> 4) + 1) * 256;
                if (ends || rest <= 0 || !own) {
                    for (int i = 0; i < 1 << (width - length); i++) *out++ = (skip_entry)own;
                    continue;
                }
                for (int extra = 0; extra < 1 << size; extra++, out += 1 << rest) {
                    for (int i = 0; i < 1 << rest; i++) {
                        skip_entry both = (skip_entry)(own + skips[(1 << rest) + i]);
                        out[i] = both & 64 << 8 ? (skip_entry)own : both;
                    }
                }
            }
        }
        while (out < end) *out++ = 0;
    }
    for (int i = 1 << SKIP_LOOK; i < 2 << SKIP_LOOK; i++) skips[i] = skips[i] ? skips[i] : 255 << 8;
}

/* The low 6 bits of `count` say how many bits `window` has. They end where `at` points. */
typedef struct {
    uint64_t window, count;
    const uint8_t *at;
} cursor;

SCAN_INLINE void refill(cursor *c) {
    c->window |= scan_window(c->at, 0) >> (c->count & 63);
    c->at += (~c->count & 63) >> 3;
    c->count |= 56;
}

SCAN_INLINE void consume(cursor *c, uint64_t bits) { c->window <<= bits & 63, c->count -= bits; }

SCAN_INLINE int skip_ac(const scan_reader *reader, int table, const skip_entry *skips, cursor *c) {
    for (uint32_t k = 1;;) {
        uint32_t entry;
        do {
            entry = skips[c->window >> (64 - SKIP_LOOK)];
            if (k + (entry >> 8) >= 64) break;
            k += entry >> 8;
            consume(c, entry);
            entry = skips[c->window >> (64 - SKIP_LOOK)];
            refill(c);
            if (k + (entry >> 8) >= 64) break;
            k += entry >> 8;
            consume(c, entry);
        } while (1);
        if (k + (entry >> 8) - ENDS < 64) {
            consume(c, entry);
            return 0;
        }
        /* The code is long, or the block ends among these symbols without saying so. */
        refill(c);
        scan_symbol symbol = scan_next(reader, table, c->window);
        consume(c, symbol.word);
        if (symbol.advance == END_OF_BLOCK) return symbol.bits ? 0 : -1;
        if ((k += symbol.advance) >= 64) return k == 64 ? 0 : -1;
        refill(c);
    }
}

SCAN_TARGET int scan_index(scan_reader *reader, int spacing, scan_point *points) {
    const jpeg_scan *scan = reader->scan;
    skip_entry skips[3][2 << SKIP_LOOK];
    const skip_entry *chosen[3];
    for (int c = 0; c < scan->components; c++) {
        int same = 0;
        while (reader->ac[same] != reader->ac[c]) same++;
        if (same == c) make_skips(reader, reader->ac[c], skips[c]);
        chosen[c] = skips[same] + (1 << SKIP_LOOK);
    }
    cursor c = {0, 0, reader->bits};
    const uint32_t *restart = reader->restarts;
    int dc[3] = {0}, to_point = 0, to_restart = scan->restart ? scan->restart : -1;
    for (int left = scan->columns * scan->rows; left; left--, to_point--, to_restart--) {
        if (!to_restart) {
            if (c.at - ((c.count & 63) >> 3) != reader->bits + *restart) return -1;
            c = (cursor){0, 0, reader->bits + *restart++};
            dc[0] = dc[1] = dc[2] = 0, to_restart = scan->restart;
        }
        if (!to_point) {
            uint64_t position = 8 * (uint64_t)(c.at - reader->bits) - (c.count & 63);
            *points++ = position << 36 | (uint64_t)(dc[0] & 4095) << 24 | (dc[1] & 4095) << 12 | (dc[2] & 4095);
            to_point = spacing;
        }
        for (int block = 0; block < scan->blocks; block++) {
            int component = scan_component(scan, block);
            refill(&c);
            scan_symbol symbol = scan_next(reader, reader->dc[component], c.window);
            dc[component] += scan_value(symbol, c.window);
            consume(&c, symbol.word);
            refill(&c);
            if (!symbol.bits || (unsigned)(dc[component] + 2048) > 4095 ||
                skip_ac(reader, reader->ac[component], chosen[component], &c))
                return -1;
        }
    }
    return c.at - ((c.count & 63) >> 3) <= reader->bits + reader->bytes ? 0 : -1;
}
#endif
