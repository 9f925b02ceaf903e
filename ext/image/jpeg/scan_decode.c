/* Huffman decoding of a crop. One stream is bound by the latency of its lookups and by a wrong
 * guess at every block's end, so several rows are decoded at once, each by a table of moves. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <stdlib.h>

enum { LANES = 3, STATES = 64 + END_OF_BLOCK };

/* State block * STATES + k has decoded k coefficients of that block of an MCU, and a symbol adds
 * its advance. The sum picks a move: where to store, and how to go on. */
typedef struct {
    uint16_t state, table, store, step;
} move;

typedef struct {
    uint64_t position;
    size_t move;
    int16_t *out, *end; /* `end` is that of the row, or of the restart interval. */
} cursor;

/* One row of the crop. It starts at the index point before it, which is MCU `first`. */
typedef struct {
    int16_t *coefficients;
    int row, first, reached, stop;
} lane;

typedef struct {
    move moves[SCAN_MAX_BLOCKS * STATES];
    const scan_reader *reader;
    const jpeg_scan *scan;
    const scan_point *points;
    int spacing, left, right;
} decoder;

static void make_moves(decoder *d) {
    uint8_t natural[64];
    for (int sum = 0, k = 0; sum < 15; sum++)
        for (int i = 0; i <= sum; i++) {
            int row = sum % 2 ? i : sum - i, column = sum - row;
            if (row < 8 && column < 8) natural[k++] = (uint8_t)(8 * row + column);
        }
    for (int block = 0; block < d->scan->blocks; block++) {
        int next = (block + 1) % d->scan->blocks, component = scan_component(d->scan, block);
        move *moves = d->moves + block * STATES;
        for (int k = 0; k < 64; k++)
            moves[k] = (move){block * STATES + k, (k ? d->reader->ac : d->reader->dc)[component] << LOOK,
                              natural[k ? k - 1 : 0], 0};
        /* An end of block has the value 0, which the last coefficient can take. */
        for (int k = 64; k < STATES; k++)
            moves[k] = (move){next * STATES, d->reader->dc[scan_component(d->scan, next)] << LOOK, 63, 128};
    }
}

SCAN_INLINE uint32_t step(const move *moves, const scan_reader *reader, cursor *c, uint64_t window) {
    size_t table = moves[c->move].table;
    scan_symbol symbol = ((const scan_symbol *)reader->tables)[table + (window >> (64 - LOOK))];
    if (__builtin_expect(!symbol.word, 0))
        symbol = scan_long_symbol(&reader->long_codes[table >> LOOK], window);
    c->move = (size_t)moves[c->move].state + (uint8_t)(symbol.word >> 8);
    c->out[moves[c->move].store] = scan_value(symbol, window);
    c->out = (int16_t *)((char *)c->out + moves[c->move].step);
    return symbol.word;
}

/* Until one reaches its end, which it may overrun by a symbol. */
SCAN_INLINE void run_with(const decoder *d, cursor *cursors, int count) {
    const scan_reader *reader = d->reader;
    cursor c[LANES];
    for (int i = 0; i < count; i++) c[i] = cursors[i], c[i].position += 8 * (uintptr_t)reader->bits;
    for (;;) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            uint64_t window = scan_window((const uint8_t *)(c[i].position >> 3), 0) << (c[i].position & 7);
            uint32_t first = step(d->moves, reader, &c[i], window);
            c[i].position += (uint8_t)(first + step(d->moves, reader, &c[i], window << (first & 63)));
            if (c[i].out >= cursors[i].end) goto reached;
        }
    }
reached:
    for (int i = 0; i < count; i++) {
        cursors[i].position = c[i].position - 8 * (uintptr_t)reader->bits;
        cursors[i].move = c[i].move, cursors[i].out = c[i].out;
    }
}

SCAN_TARGET __attribute__((noinline)) static void run(const decoder *d, cursor *cursors, int count) {
    if (count == LANES) run_with(d, cursors, LANES);
    else if (count >= 2) run_with(d, cursors, 2);
    else run_with(d, cursors, 1);
}

static void start_interval(const decoder *d, lane *l, cursor *c, uint64_t position) {
    int restart = d->scan->restart, next = restart ? (l->reached / restart + 1) * restart : l->stop;
    size_t mcu = 64 * (size_t)d->scan->blocks;
    c->position = position, c->move = 0, c->out = l->coefficients + (l->reached - l->first) * mcu;
    l->reached = next < l->stop ? next : l->stop;
    c->end = l->coefficients + (l->reached - l->first) * mcu;
}

static int start_row(const decoder *d, lane *l, cursor *c, int row) {
    int point = (row * d->scan->columns + d->left) / d->spacing;
    l->row = row, l->first = l->reached = point * d->spacing;
    l->stop = row * d->scan->columns + d->right;
    start_interval(d, l, c, d->points[point] >> 36);
    return c->position > 8 * d->reader->bytes;
}

/* Turns DC differences into values, and returns the crop's first MCU with all before it cleared. */
static int16_t *finish_row(const decoder *d, const lane *l) {
    const jpeg_scan *scan = d->scan;
    scan_point point = d->points[l->first / d->spacing];
    int16_t dc[3], *block = l->coefficients;
    for (int c = 0; c < 3; c++) dc[c] = (int16_t)((int)((point >> (24 - 12 * c) & 4095) ^ 2048) - 2048);
    for (int mcu = l->first; mcu < l->stop; mcu++) {
        if (scan->restart && mcu % scan->restart == 0) dc[0] = dc[1] = dc[2] = 0;
        for (int b = scan->h * scan->v; b; b--, block += 64) *block = dc[0] = (int16_t)(dc[0] + *block);
        if (scan->components == 1) continue;
        block[0] = dc[1] = (int16_t)(dc[1] + block[0]), block[64] = dc[2] = (int16_t)(dc[2] + block[64]);
        block += 128;
    }
    size_t before = (size_t)(l->row * scan->columns + d->left - l->first) * scan->blocks * 64;
    memset(l->coefficients, 0, 2 * before);
    return l->coefficients + before;
}

int scan_decode(scan_reader *reader, int spacing, const scan_point *points, int left, int right,
                int top, int bottom, scan_sink *sink, void *context) {
    decoder d;
    d.reader = reader, d.scan = reader->scan, d.points = points;
    d.spacing = spacing, d.left = left, d.right = right;
    make_moves(&d);
    size_t room = (size_t)(spacing + right - left + 1) * d.scan->blocks * 64;
    int16_t *memory = aligned_alloc(64, 2 * LANES * room);
    if (!memory) return -1;
    memset(memory, 0, 2 * LANES * room);

    lane lanes[LANES];
    cursor cursors[LANES];
    int count = 0, odd = 0;
    for (; count < LANES && top < bottom; count++) {
        lanes[count].coefficients = memory + count * room;
        odd |= start_row(&d, &lanes[count], &cursors[count], top++);
    }
    while (count && !odd) {
        run(&d, cursors, count);
        int i = 0;
        while (cursors[i].out < cursors[i].end) i++;
        lane *l = &lanes[i];
        memset(cursors[i].end, 0, 128);
        if (l->reached < l->stop) {
            uint64_t start = reader->restarts[l->reached / d.scan->restart - 1];
            start_interval(&d, l, &cursors[i], 8 * start);
            continue;
        }
        odd = sink(context, l->row, finish_row(&d, l));
        if (top < bottom) odd |= start_row(&d, l, &cursors[i], top++);
        else count--, *l = lanes[count], cursors[i] = cursors[count];
    }
    free(memory);
    return odd ? -1 : 0;
}
#endif
