/* Huffman decoding of a crop, from bits to coefficients.
 *
 * A plain decoder is slow for two reasons. Each lookup waits for the one before it, and the
 * processor mispredicts the branch at the end of every block. So this one decodes up to three rows
 * of MCUs in turns, and their lookups overlap. And it does not branch at the end of a block: a
 * table of moves says where each value goes and which Huffman table comes next.
 *
 * A row starts at the last index point before it, and the MCUs up to the crop are dropped. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <stdlib.h>

#include "sys.h"

enum {
    MAX_ROWS = 3,                         /* That are decoded in turns. */
    STATES = BLOCK_VALUES + END_OF_BLOCK, /* For each block of an MCU. */
    BLOCK_BYTES = BLOCK_VALUES * sizeof(int16_t),
};

/* State block * STATES + k means that k coefficients of that block of an MCU are decoded. A symbol
 * adds its advance to the state, and the sum picks a move. From k = BLOCK_VALUES on, the moves lead
 * to the next block. */
typedef struct {
    uint16_t state; /* The state after the move. */
    uint16_t table; /* The next symbol's Huffman table, times the entries of a table. */
    uint16_t store; /* Where in the block this symbol's value goes. */
    uint16_t step;  /* How many bytes the output moves on: 0, or BLOCK_BYTES. */
} move;

/* The part of a row's state that changes with every symbol. */
typedef struct {
    uint64_t position; /* In bits. */
    size_t move;       /* The last one made. */
    int16_t *out;      /* The current block. */
    int16_t *end;      /* Of the row, or of the restart interval if that comes first. */
} cursor;

/* One row of the crop. MCUs are numbered from the start of the scan. */
typedef struct {
    int16_t *coefficients;
    int row;
    int first;   /* The MCU of the index point before the row. */
    int reached; /* The MCU at the cursor's `end`. */
    int stop;    /* The MCU after the row's last. */
} row_job;

typedef struct {
    move moves[SCAN_MAX_BLOCKS * STATES];
    const scan_reader *reader;
    const jpeg_scan *scan;
    const scan_point *points;
    int spacing, left, right;
} decoder;

static void make_moves(decoder *dec) {
    /* Coefficients come in zigzag order, one diagonal after the other. */
    uint8_t natural[BLOCK_VALUES];
    int filled = 0;
    for (int diagonal = 0; diagonal < 2 * BLOCK_SIDE - 1; diagonal++) {
        for (int i = 0; i <= diagonal; i++) {
            int row = diagonal % 2 ? i : diagonal - i;
            int column = diagonal - row;
            if (row < BLOCK_SIDE && column < BLOCK_SIDE) {
                natural[filled++] = (uint8_t)(BLOCK_SIDE * row + column);
            }
        }
    }
    for (int block = 0; block < dec->scan->blocks; block++) {
        int next = (block + 1) % dec->scan->blocks;
        int component = scan_component(dec->scan, block);
        move *moves = dec->moves + block * STATES;
        for (int k = 0; k < BLOCK_VALUES; k++) {
            moves[k] = (move){
                .state = block * STATES + k,
                .table = (k ? dec->reader->ac : dec->reader->dc)[component] << LOOKUP_BITS,
                .store = natural[k ? k - 1 : 0],
                .step = 0,
            };
        }
        /* An end of block has the value 0, which the last coefficient can take. */
        for (int k = BLOCK_VALUES; k < STATES; k++) {
            moves[k] = (move){
                .state = next * STATES,
                .table = dec->reader->dc[scan_component(dec->scan, next)] << LOOKUP_BITS,
                .store = BLOCK_VALUES - 1,
                .step = BLOCK_BYTES,
            };
        }
    }
}

/* Decodes and stores the symbol at the start of the window, and returns its word. */
SCAN_INLINE uint32_t step(const move *moves, const scan_reader *reader, cursor *cur,
                          uint64_t window) {
    size_t table = moves[cur->move].table;
    const scan_symbol *tables = (const scan_symbol *)reader->tables;
    scan_symbol symbol = tables[table + (window >> (WINDOW_BITS - LOOKUP_BITS))];
    if (__builtin_expect(!symbol.word, 0)) {
        symbol = scan_long_symbol(&reader->long_codes[table >> LOOKUP_BITS], window);
    }
    cur->move = (size_t)moves[cur->move].state + (uint8_t)(symbol.word >> ADVANCE_SHIFT);
    cur->out[moves[cur->move].store] = scan_value(symbol, window);
    cur->out = (int16_t *)((char *)cur->out + moves[cur->move].step);
    return symbol.word;
}

/* Decodes `count` rows in turns until one reaches its end, which it may overrun by a symbol. */
SCAN_INLINE void run_with(const decoder *dec, cursor *cursors, int count) {
    const scan_reader *reader = dec->reader;
    /* Copies that can live in registers. Their positions count bits from address 0, which saves the
     * register for reader->bits. */
    cursor local[MAX_ROWS];
    for (int i = 0; i < count; i++) {
        local[i] = cursors[i];
        local[i].position += 8 * (uintptr_t)reader->bits;
    }
    for (;;) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            /* A symbol takes at most MAX_CODE_BITS + MAX_SIZE bits, so a window holds two. */
            const uint8_t *byte = (const uint8_t *)(local[i].position >> 3);
            uint64_t window = scan_window(byte, 0) << (local[i].position & 7);
            uint32_t first = step(dec->moves, reader, &local[i], window);
            uint8_t bits = first; /* The low byte of a symbol's word. */
            bits += step(dec->moves, reader, &local[i], window << (first & SHIFT_MASK));
            local[i].position += bits;
            if (local[i].out >= cursors[i].end) {
                goto reached;
            }
        }
    }
reached:
    for (int i = 0; i < count; i++) {
        cursors[i].position = local[i].position - 8 * (uintptr_t)reader->bits;
        cursors[i].move = local[i].move;
        cursors[i].out = local[i].out;
    }
}

/* With a constant count, the loop over the rows unrolls. */
SCAN_TARGET __attribute__((noinline)) static void run(const decoder *dec, cursor *cursors,
                                                      int count) {
    if (count == MAX_ROWS) {
        run_with(dec, cursors, MAX_ROWS);
    } else if (count >= 2) {
        run_with(dec, cursors, 2);
    } else {
        run_with(dec, cursors, 1);
    }
}

/* Aims the cursor at the MCUs from job->reached to the end of the row or of the restart interval.
 * Their bits start at `position`. */
static void start_interval(const decoder *dec, row_job *job, cursor *cur, uint64_t position) {
    int restart = dec->scan->restart;
    int next = restart ? (job->reached / restart + 1) * restart : job->stop;
    size_t mcu_values = BLOCK_VALUES * (size_t)dec->scan->blocks;
    cur->position = position;
    cur->move = 0;
    cur->out = job->coefficients + (job->reached - job->first) * mcu_values;
    job->reached = next < job->stop ? next : job->stop;
    cur->end = job->coefficients + (job->reached - job->first) * mcu_values;
}

/* Returns nonzero if the row's index point lies outside the scan. */
static int start_row(const decoder *dec, row_job *job, cursor *cur, int row) {
    int point = (row * dec->scan->columns + dec->left) / dec->spacing;
    job->row = row;
    job->reached = point * dec->spacing;
    job->first = job->reached;
    job->stop = row * dec->scan->columns + dec->right;
    start_interval(dec, job, cur, dec->points[point] >> POINT_POSITION_SHIFT);
    return cur->position > 8 * dec->reader->bytes;
}

/* Turns DC differences into values, and returns the crop's first MCU with all before it cleared. */
static int16_t *finish_row(const decoder *dec, const row_job *job) {
    const jpeg_scan *scan = dec->scan;
    scan_point point = dec->points[job->first / dec->spacing];
    int16_t dc[3];
    int16_t *block = job->coefficients;
    for (int c = 0; c < 3; c++) {
        uint64_t field = point >> (2 * POINT_DC_BITS - POINT_DC_BITS * c);
        /* Flipping the sign bit and then subtracting it extends the sign. */
        dc[c] = (int16_t)((int)((field & POINT_DC_MASK) ^ POINT_DC_SIGN) - POINT_DC_SIGN);
    }
    for (int mcu = job->first; mcu < job->stop; mcu++) {
        if (scan->restart && mcu % scan->restart == 0) {
            dc[2] = 0;
            dc[1] = 0;
            dc[0] = 0;
        }
        for (int luma_left = scan->h * scan->v; luma_left; luma_left--) {
            dc[0] = (int16_t)(dc[0] + *block);
            *block = dc[0];
            block += BLOCK_VALUES;
        }
        if (scan->components == 1) {
            continue;
        }
        dc[1] = (int16_t)(dc[1] + block[0]);
        block[0] = dc[1];
        dc[2] = (int16_t)(dc[2] + block[BLOCK_VALUES]);
        block[BLOCK_VALUES] = dc[2];
        block += 2 * BLOCK_VALUES;
    }
    size_t before =
        (size_t)(job->row * scan->columns + dec->left - job->first) * scan->blocks * BLOCK_VALUES;
    memset(job->coefficients, 0, sizeof(int16_t) * before);
    return job->coefficients + before;
}

int scan_decode(scan_reader *reader, int spacing, const scan_point *points, int left, int right,
                int top, int bottom, scan_sink *sink, void *context) {
    decoder dec;
    dec.reader = reader;
    dec.scan = reader->scan;
    dec.points = points;
    dec.spacing = spacing;
    dec.left = left;
    dec.right = right;
    make_moves(&dec);
    size_t room = (size_t)(spacing + right - left + 1) * dec.scan->blocks * BLOCK_VALUES;
    int16_t *memory = aligned_alloc(CACHE_LINE_BYTES, sizeof *memory * MAX_ROWS * room);
    if (!memory) {
        return -1;
    }
    memset(memory, 0, sizeof *memory * MAX_ROWS * room);

    row_job jobs[MAX_ROWS];
    cursor cursors[MAX_ROWS];
    int count = 0;
    int odd = 0;
    for (; count < MAX_ROWS && top < bottom; count++) {
        jobs[count].coefficients = memory + count * room;
        odd |= start_row(&dec, &jobs[count], &cursors[count], top);
        top++;
    }
    while (count && !odd) {
        run(&dec, cursors, count);
        int i = 0;
        while (cursors[i].out < cursors[i].end) {
            i++;
        }
        row_job *job = &jobs[i];
        memset(cursors[i].end, 0, BLOCK_BYTES); /* Undoes an overrun. */
        if (job->reached < job->stop) {
            uint64_t start = reader->restarts[job->reached / dec.scan->restart - 1];
            start_interval(&dec, job, &cursors[i], 8 * start);
            continue;
        }
        odd = sink(context, job->row, finish_row(&dec, job));
        if (top < bottom) {
            odd |= start_row(&dec, job, &cursors[i], top);
            top++;
        } else {
            /* No rows are left to start, so the last job takes this one's place. */
            count--;
            *job = jobs[count];
            cursors[i] = cursors[count];
        }
    }
    free(memory);
    return odd ? -1 : 0;
}
#endif
