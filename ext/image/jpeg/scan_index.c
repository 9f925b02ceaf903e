/* The first pass over a scan, which checks it and makes the index.
 *
 * It lists the bit position at which every block ends, and then reads the DC values at those. For
 * the list, AC coefficients are not decoded but skipped, several symbols at one lookup. A block
 * that is invalid gets the end 0.
 *
 * As in scan_decode.c, several lanes run in turns. Restart intervals tell them where to start.
 * Without those, each lane takes a quarter of the bits and pretends that an MCU starts there. It
 * reads nonsense at first, but Huffman codes soon fall into step. Its list counts only from an MCU
 * on whose start the true list has reached as well, so a wrong guess costs nothing but time. */
#include "scan_walk.h"

#ifdef RINGLOAD_SCAN
#include <stdlib.h>

/* A lane's work. It ends with the chunk that fills the list or reaches `limit`. */
typedef struct {
    uint32_t *list, *list_end;
    uint64_t limit;
    int first;       /* The block at which the present chunk was entered. */
    uint32_t **stop; /* If set, it gets the end of what has been listed. */
} stretch;

typedef struct {
    const scan_reader *reader;
    stretch lanes[SCAN_LANES];
    int busy; /* The first this many lanes have work. */
    uint8_t components[CHUNK_BLOCKS];
    scan_walk walk;
} indexer;

/* Passes one symbol of any length. An invalid one overshoots the end of its block, as too many
 * coefficients do, so that this end is never stored. */
SCAN_INLINE void slow_skip(indexer *state, int i) {
    const scan_reader *reader = state->reader;
    scan_walk *walk = &state->walk;
    scan_walker *in = &walk->walkers[i];
    int component = state->components[in->count / BLOCK_VALUES];
    int table = (in->count % BLOCK_VALUES ? reader->ac : reader->dc)[component];
    scan_symbol symbol = scan_next(reader, table, scan_window(reader->bits, in->position));
    in->count = (in->count | symbol.ends) + symbol.advance + !symbol.bits;
    in->position += symbol.bits + !symbol.bits;
    walk->ends[i][walk->moves[in->count].store] = (uint32_t)in->position;
}

/* Runs the lanes until one has finished its work. */
SCAN_TARGET static void finish_one(indexer *state) {
    scan_walk *walk = &state->walk;
    for (;;) {
        int i = scan_quick_skips(walk, state->busy);
        scan_walker *in = &walk->walkers[i];
        if (in->count < CHUNK_VALUES) {
            slow_skip(state, i);
            continue;
        }
        stretch *job = &state->lanes[i];
        size_t blocks = CHUNK_BLOCKS - job->first;
        memcpy(job->list, walk->ends[i] + job->first, blocks * sizeof *job->list);
        memset(walk->ends[i], 0, sizeof walk->ends[i]);
        job->list += blocks;
        job->first = 0;
        in->count = 0;
        if (job->list < job->list_end && in->position < job->limit) {
            continue;
        }
        if (job->stop) {
            *job->stop = job->list;
        }
        /* The last lane's work moves into this lane. */
        int last = --state->busy;
        *job = state->lanes[last];
        *in = walk->walkers[last];
        memmove(walk->ends[i], walk->ends[last], sizeof walk->ends[i]);
        memset(walk->ends[last], 0, sizeof walk->ends[last]);
        return;
    }
}

/* Has `blocks` listed from `position` on. They must be whole MCUs. */
static void start(indexer *state, uint64_t position, uint64_t limit, uint32_t *list, size_t blocks,
                  uint32_t **stop) {
    if (state->busy == SCAN_LANES) {
        finish_one(state);
    }
    int first = (int)((CHUNK_BLOCKS - blocks % CHUNK_BLOCKS) % CHUNK_BLOCKS);
    state->lanes[state->busy] = (stretch){list, list + blocks, limit, first, stop};
    state->walk.walkers[state->busy] = (scan_walker){position, (uint64_t)first * BLOCK_VALUES};
    state->busy++;
}

static void finish_all(indexer *state) {
    while (state->busy) {
        finish_one(state);
    }
}

static void list_intervals(indexer *state, uint32_t *ends, size_t blocks) {
    const scan_reader *reader = state->reader;
    size_t each = (size_t)reader->scan->restart * reader->scan->blocks;
    memset(ends, 0, blocks * sizeof *ends); /* For the blocks that the bits do not last for. */
    for (size_t interval = 0; interval * each < blocks; interval++) {
        uint64_t position = interval ? 8 * (uint64_t)reader->restarts[interval - 1] : 0;
        size_t left = blocks - interval * each;
        start(state, position, 8 * reader->bytes, ends + interval * each, left < each ? left : each,
              NULL);
    }
    finish_all(state);
}

/* After how many blocks the Huffman tables repeat. A lane could not tell a shorter shift. */
static size_t period_of(const scan_reader *reader) {
    for (int c = 1; c < reader->scan->components; c++) {
        if (reader->dc[c] != reader->dc[0] || reader->ac[c] != reader->ac[0]) {
            return (size_t)reader->scan->blocks;
        }
    }
    return 1;
}

/* `ends` has `room` for each lane. Returns -1 if fewer than `blocks` can be listed. */
static int list_by_guessing(indexer *state, uint32_t *ends, size_t blocks, size_t room) {
    uint64_t bits = 8 * state->reader->bytes;
    size_t period = period_of(state->reader);
    uint32_t *stops[SCAN_LANES];
    for (int i = 0; i < SCAN_LANES; i++) {
        start(state, bits * i / SCAN_LANES, bits * (i + 1) / SCAN_LANES, ends + i * room, blocks,
              &stops[i]);
    }
    finish_all(state);

    uint32_t *known = stops[0]; /* The first lane has not guessed. */
    int lane = 1;
    size_t at = period - 1; /* In that lane's list: the last block of an MCU. */
    while (known < ends + blocks) {
        uint32_t position = known[-1];
        if (!position || position >= bits) {
            return -1;
        }
        const uint32_t *guessed = lane < SCAN_LANES ? ends + lane * room : NULL;
        size_t listed = guessed ? (size_t)(stops[lane] - guessed) : 0;
        while (at < listed && guessed[at] < position) {
            at += period;
        }
        if (!guessed || (at < listed && guessed[at] != position)) {
            start(state, position, 0, known, CHUNK_BLOCKS, &known);
            finish_all(state);
            continue;
        }
        if (at < listed) {
            size_t wanted = (size_t)(ends + blocks - known);
            size_t taken = listed - at - 1 < wanted ? listed - at - 1 : wanted;
            memcpy(known, guessed + at + 1, taken * sizeof *known);
            known += taken;
        }
        lane++;
        at = period - 1;
    }
    return 0;
}

/* Returns -1 if a block is invalid, or does not fit in a point. */
SCAN_TARGET static int make_points(const indexer *state, const uint32_t *ends, int spacing,
                                   scan_point *points) {
    const scan_reader *reader = state->reader;
    const jpeg_scan *scan = reader->scan;
    const uint32_t *restart = reader->restarts;
    int blocks = scan->blocks;
    uint64_t position = 0;
    int dc[3] = {0};
    /* These count down the MCUs until the next point and the next restart interval. */
    int to_point = 0;
    int to_restart = scan->restart ? scan->restart : -1;
    for (int mcus_left = scan->columns * scan->rows; mcus_left; mcus_left--) {
        if (!to_restart) {
            /* An interval must end in the last byte before the next one starts. */
            if ((position + 7) / 8 != *restart) {
                return -1;
            }
            position = 8 * (uint64_t)*restart++;
            memset(dc, 0, sizeof dc);
            to_restart = scan->restart;
        }
        if (!to_point) {
            *points++ = position << POINT_POSITION_SHIFT |
                        (uint64_t)(dc[0] & POINT_DC_MASK) << (2 * POINT_DC_BITS) |
                        (dc[1] & POINT_DC_MASK) << POINT_DC_BITS | (dc[2] & POINT_DC_MASK);
            to_point = spacing;
        }
        for (int block = 0; block < blocks; block++) {
            int component = state->components[block];
            uint64_t window = scan_window(reader->bits, position);
            dc[component] += scan_value(scan_next(reader, reader->dc[component], window), window);
            position = *ends++;
            if (!position || (unsigned)(dc[component] + POINT_DC_SIGN) > POINT_DC_MASK) {
                return -1;
            }
        }
        to_point--;
        to_restart--;
    }
    return position <= 8 * reader->bytes ? 0 : -1;
}

int scan_index(scan_reader *reader, int spacing, scan_point *points) {
    const jpeg_scan *scan = reader->scan;
    size_t blocks = (size_t)scan->columns * scan->rows * scan->blocks;
    size_t room = blocks + CHUNK_BLOCKS;
    indexer *state = malloc(sizeof *state + SCAN_LANES * room * sizeof(uint32_t));
    if (!state) {
        return -1;
    }
    uint32_t *ends = (uint32_t *)(state + 1);
    state->reader = reader;
    state->busy = 0;
    for (int block = 0; block < CHUNK_BLOCKS; block++) {
        state->components[block] = (uint8_t)scan_component(scan, block % scan->blocks);
    }
    scan_prepare_walk(reader, &state->walk);
    int odd = 0;
    if (scan->restart) {
        list_intervals(state, ends, blocks);
    } else {
        odd = list_by_guessing(state, ends, blocks, room);
    }
    odd = odd || make_points(state, ends, spacing, points);
    free(state);
    return odd ? -1 : 0;
}
#endif
