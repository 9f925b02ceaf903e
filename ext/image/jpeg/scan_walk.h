/* Finding where every block of a scan ends, without decoding its coefficients. */
#ifndef RINGLOAD_SCAN_WALK_H
#define RINGLOAD_SCAN_WALK_H

#include "scan_reader.h"

enum { SKIP_BITS = 11 }; /* A skip table is indexed by this many bits. */

/* One symbol or several, summed up. The fields mean what they do in a scan_symbol. All are zero if
 * the first symbol is too long. */
typedef struct {
    uint8_t quick_bits, ends;
    uint16_t advance;
} scan_skip;

/* A reader's Huffman tables keep their numbers, and skip one symbol. After STOP_TABLE, each
 * component has a table that skips several AC symbols. They pass up to MAX_SKIPPED coefficients, so
 * it is not used near the end of a block. */
enum { SEVERAL_TABLE = STOP_TABLE + 1, SKIP_TABLES = SEVERAL_TABLE + 3, MAX_SKIPPED = 7 };

typedef struct {
    uint64_t position; /* In bits. */
    uint64_t count;    /* Of the chunk's coefficients that are passed. */
} scan_walker;

/* The memory of the inner loop. Every step stores its position where its move says: in the entry of
 * `ends` for the block that it has completed, and otherwise in the spare one. */
typedef struct {
    const uint8_t *bits;
    scan_walker walkers[SCAN_LANES];
    uint32_t ends[SCAN_LANES][CHUNK_BLOCKS + 1];
    scan_move moves[CHUNK_VALUES + MAX_ZEROS + 1];
    scan_skip skips[SKIP_TABLES << SKIP_BITS];
} scan_walk;

void scan_prepare_walk(const scan_reader *reader, scan_walk *walk);

/* Moves the first `count` lanes on in turns until one meets an entry without `quick_bits`, and
 * returns that lane. */
int scan_quick_skips(scan_walk *walk, int count);

#endif
