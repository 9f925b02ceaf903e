/* The tables with which scan_index.c skips symbols. */
#include "scan_walk.h"

#ifdef RINGLOAD_SCAN
/* While a table is made, an entry's low byte is the bits that its symbols take, and the high byte
 * the coefficients that they pass, so that entries can be added. */
enum { PASSED_SHIFT = 8, ENDS = 128 << PASSED_SHIFT, PASSED = ENDS - (1 << PASSED_SHIFT) };

/* Makes a table for each width up to SKIP_BITS, at sums[1 << width]. An entry is its first symbol
 * plus the entry for the remaining bits, which a narrower table already has. */
SCAN_TARGET static void sum_up(const scan_long_codes *codes, uint16_t *sums) {
    for (int width = 1; width <= SKIP_BITS; width++) {
        uint16_t *out = sums + (1 << width);
        uint16_t *end = out + (1 << width);
        int code = 0;
        for (int length = 1; length <= width; length++) {
            for (; (uint32_t)code << (MAX_CODE_BITS - length) < codes->limits[length]; code++) {
                int symbol = codes->symbols[codes->bases[length] + code];
                int size = symbol & SIZE_MASK;
                int ends = !size && symbol != SIXTEEN_ZEROS;
                int rest = width - length - size;
                uint16_t own = 0;
                if (size <= MAX_SIZE && length + size <= QUICK_BITS) {
                    own = (uint16_t)(length + size +
                                     (ends ? ENDS : ((symbol >> ZEROS_SHIFT) + 1) << PASSED_SHIFT));
                }
                if (ends || rest <= 0 || !own) {
                    for (int i = 0; i < 1 << (width - length); i++) {
                        *out++ = own;
                    }
                    continue;
                }
                for (int i = 0; i < 1 << rest; i++) {
                    uint16_t both = (uint16_t)(own + sums[(1 << rest) + i]);
                    int fits = ((both & PASSED) <= MAX_SKIPPED << PASSED_SHIFT) &
                               ((uint8_t)both <= QUICK_BITS);
                    out[i] = fits ? both : own;
                }
                for (int copied = 1 << rest; copied < 1 << (width - length); copied *= 2) {
                    memcpy(out + copied, out, copied * sizeof *out);
                }
                out += 1 << (width - length);
            }
            code <<= 1;
        }
        memset(out, 0, (size_t)(end - out) * sizeof *out);
    }
}

SCAN_TARGET static void make_several(const scan_long_codes *codes, scan_skip *skips) {
    uint16_t sums[2 << SKIP_BITS];
    sum_up(codes, sums);
    for (int i = 0; i < 1 << SKIP_BITS; i++) {
        uint32_t sum = sums[(1 << SKIP_BITS) + i];
        uint32_t rest = sum & ENDS ? 1 << 16 | (BLOCK_VALUES - 1) << 8 : sum >> PASSED_SHIFT << 16;
        uint32_t fields = rest | (uint8_t)sum; /* As a word, so that the loop vectorises. */
        memcpy(&skips[i], &fields, sizeof fields);
    }
}

SCAN_TARGET static void make_single(const scan_symbol *symbols, scan_skip *skips) {
    enum { COPIES = 1 << (SKIP_BITS - LOOKUP_BITS) };
    for (int i = 0; i < 1 << LOOKUP_BITS; i++) {
        uint64_t symbol;
        memcpy(&symbol, &symbols[i], sizeof symbol);
        uint32_t fields = (uint8_t)symbol ? (uint32_t)symbol : 0;
        for (int copy = 0; copy < COPIES; copy++) {
            memcpy(&skips[COPIES * i + copy], &fields, sizeof fields);
        }
    }
}

SCAN_TARGET void scan_prepare_walk(const scan_reader *reader, scan_walk *walk) {
    const jpeg_scan *scan = reader->scan;
    int several[3]; /* Components with the same AC codes share a table. */
    for (int table = 0; table < reader->tables; table++) {
        make_single(reader->symbols + (table << LOOKUP_BITS), walk->skips + (table << SKIP_BITS));
    }
    memset(walk->skips + (STOP_TABLE << SKIP_BITS), 0, sizeof(scan_skip) << SKIP_BITS);
    for (int c = 0; c < scan->components; c++) {
        int same = 0;
        while (reader->ac[same] != reader->ac[c]) {
            same++;
        }
        several[c] = SEVERAL_TABLE + same;
        if (same == c) {
            make_several(&reader->long_codes[reader->ac[c]],
                         walk->skips + (several[c] << SKIP_BITS));
        }
    }

    scan_move *moves = walk->moves;
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        int c = scan_component(scan, block % scan->blocks);
        for (int k = 0; k < BLOCK_VALUES; k++) {
            int table = k + MAX_SKIPPED < BLOCK_VALUES ? several[c] : reader->ac[c];
            moves[k] = (scan_move){CHUNK_BLOCKS, table << SKIP_BITS};
        }
        moves[0] = (scan_move){block ? block - 1 : CHUNK_BLOCKS, reader->dc[c] << SKIP_BITS};
        moves += BLOCK_VALUES;
    }
    for (int k = 0; k <= MAX_ZEROS; k++) {
        moves[k] = (scan_move){k ? CHUNK_BLOCKS : CHUNK_BLOCKS - 1, STOP_TABLE << SKIP_BITS};
    }
    walk->bits = reader->bits;
    memset(walk->ends, 0, sizeof walk->ends);
}
#endif
