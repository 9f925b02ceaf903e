/* Huffman decoding of a crop, from bits to coefficients.
 *
 * A plain decoder is slow for two reasons. Each lookup waits for the one before it, and the
 * processor mispredicts the branch at the end of every block. So this one decodes several rows of
 * MCUs in turns, each in a *lane*, and their lookups overlap. And it does not branch at the end of
 * a block: a lane counts its coefficients, and a table of moves says for each count where the value
 * goes and which Huffman table comes next.
 *
 * That leaves one branch for a symbol, which the rare long ones take. Where a lane may have to
 * stop, the next table is STOP_TABLE, in which every symbol looks long. scan_lanes.c has the loop
 * for all the others.
 *
 * A row starts at the last index point or restart before it. Tiles left of the crop are dropped. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
/* One row of the crop. MCUs are numbered from the start of the scan. Its chunks are laid out so
 * that the last one is full. */
typedef struct {
    uint64_t end_count; /* At which the lane stops next. */
    int name;           /* The lane's number for the sink. It stays when the row changes lanes. */
    int row;
    int chunk;    /* The chunk's first MCU. */
    int from, to; /* The MCUs between the last stop and the next. */
    int16_t dc[3];
} lane;

typedef struct {
    scan_reader *reader;
    const jpeg_scan *scan;
    const scan_point *points;
    int spacing, left, right, chunk_mcus;
    lane lanes[SCAN_LANES];
    uint8_t components[CHUNK_BLOCKS];
} decoder;

static void make_moves(decoder *dec) {
    const jpeg_scan *scan = dec->scan;
    scan_reader *reader = dec->reader;
    /* Coefficients come in zigzag order, one diagonal after the other. */
    uint16_t places[BLOCK_VALUES];
    int filled = 0;
    for (int diagonal = 0; diagonal < 2 * BLOCK_SIDE - 1; diagonal++) {
        for (int i = 0; i <= diagonal; i++) {
            int row = diagonal % 2 ? i : diagonal - i;
            int column = diagonal - row;
            if (row < BLOCK_SIDE && column < BLOCK_SIDE) {
                places[filled++] = (uint16_t)quad_place(row, column);
            }
        }
    }
    int restarts_within_rows = scan->restart % scan->columns != 0;
    scan_move *moves = reader->lanes.moves;
    for (int number = 0; number < dec->chunk_mcus * scan->blocks; number++) {
        int mcu = number / scan->blocks;
        int block = number % scan->blocks;
        int component = scan_component(scan, block);
        int h = component ? 1 : scan->h;
        int across = mcu % TILE_MCUS * h + block % h;
        int quad = mcu / TILE_MCUS * scan->blocks + block - block % h + across / TILE_MCUS;
        int corner = quad * QUAD_VALUES + across % TILE_MCUS * BLOCK_SIDE;
        int dc = !block && restarts_within_rows ? STOP_TABLE : reader->dc[component];
        dec->components[number] = (uint8_t)component;
        moves->table = (uint16_t)(dc << LOOKUP_BITS);
        /* An end of block has the value 0, which the last coefficient can take. */
        for (int k = 0; k < BLOCK_VALUES; k++) {
            moves[k + 1] = (scan_move){corner + places[k], reader->ac[component] << LOOKUP_BITS};
        }
        moves += BLOCK_VALUES;
    }
    /* Only garbage runs past the chunk's end. */
    moves->table = STOP_TABLE << LOOKUP_BITS;
    for (int k = 1; k <= MAX_ZEROS; k++) {
        moves[k] = moves[0];
    }
    memset(scan_table(reader, STOP_TABLE), 0, sizeof(scan_symbol) << LOOKUP_BITS);
}

/* Decodes one symbol of any length in lane `i`. */
SCAN_INLINE void slow_step(decoder *dec, int i) {
    scan_reader *reader = dec->reader;
    scan_cursor *in = &reader->lanes.cursors[i];
    int component = dec->components[in->count / BLOCK_VALUES];
    int table = (in->count % BLOCK_VALUES ? reader->ac : reader->dc)[component];
    unsigned used = (unsigned)__builtin_ctzll(in->window);
    in->bytes += used / 8;
    uint64_t window = scan_window(in->bytes, used % 8);
    scan_symbol symbol = scan_next(reader, table, window);
    in->window = (uint64_t)1 << (used % 8 + symbol.bits);
    in->count = (in->count | symbol.ends) + symbol.advance;
    reader->lanes.chunks[i][reader->lanes.moves[in->count].store] = scan_value(symbol, window);
}

/* Puts lane `i` at a bit position of the scan. */
static void seek(decoder *dec, int i, uint64_t position) {
    dec->reader->lanes.cursors[i].bytes = dec->reader->bits + position / 8;
    dec->reader->lanes.cursors[i].window = 1u << position % 8;
}

/* Aims lane `i` at the MCUs from `from` to the end of their chunk or of their restart interval. */
static void aim(decoder *dec, int i, int from) {
    lane *job = &dec->lanes[i];
    int restart = dec->scan->restart;
    int mcu_values = dec->scan->blocks * BLOCK_VALUES;
    job->from = from;
    job->to = job->chunk + dec->chunk_mcus;
    if (restart) {
        int interval = from / restart;
        if (interval && from % restart == 0) {
            seek(dec, i, 8 * (uint64_t)dec->reader->restarts[interval - 1]);
            memset(job->dc, 0, sizeof job->dc);
        }
        if ((interval + 1) * restart < job->to) {
            job->to = (interval + 1) * restart;
        }
    }
    dec->reader->lanes.cursors[i].count = (uint64_t)(from - job->chunk) * mcu_values;
    job->end_count = (uint64_t)(job->to - job->chunk) * mcu_values;
}

/* Returns nonzero if the row's index point lies outside the scan. */
static int start_row(decoder *dec, int i, int row) {
    const jpeg_scan *scan = dec->scan;
    lane *job = &dec->lanes[i];
    int wanted = row * scan->columns + dec->left;
    int stop = row * scan->columns + dec->right;
    int from = wanted - wanted % dec->spacing;
    scan_point point = dec->points[wanted / dec->spacing];
    if (point >> POINT_POSITION_SHIFT > 8 * dec->reader->bytes) {
        return 1;
    }
    seek(dec, i, point >> POINT_POSITION_SHIFT);
    for (int c = 0; c < 3; c++) {
        uint64_t field = point >> (2 * POINT_DC_BITS - POINT_DC_BITS * c);
        /* Flipping the sign bit and then subtracting it extends the sign. */
        job->dc[c] = (int16_t)((int)((field & POINT_DC_MASK) ^ POINT_DC_SIGN) - POINT_DC_SIGN);
    }
    if (scan->restart && wanted - wanted % scan->restart > from) {
        from = wanted - wanted % scan->restart;
    }
    job->row = row;
    job->chunk = stop - (stop - from + dec->chunk_mcus - 1) / dec->chunk_mcus * dec->chunk_mcus;
    aim(dec, i, from);
    return 0;
}

/* Turns the DC differences that lane `i` has just decoded into values. */
static void add_up_dc(decoder *dec, int i) {
    lane *job = &dec->lanes[i];
    scan_lanes *memory = &dec->reader->lanes;
    int blocks = dec->scan->blocks;
    for (int block = (job->from - job->chunk) * blocks; block < (job->to - job->chunk) * blocks;
         block++) {
        int16_t *value = &memory->chunks[i][memory->moves[block * BLOCK_VALUES + 1].store];
        int16_t *last = &job->dc[dec->components[block]];
        *last = (int16_t)(*last + *value);
        *value = *last;
    }
}

/* Empties the chunk of lane `i`. Returns nonzero if the sink does. */
static int hand_over(decoder *dec, int i, scan_sink *sink, void *context) {
    const lane *job = &dec->lanes[i];
    size_t tile_values = (size_t)dec->scan->blocks * QUAD_VALUES;
    int16_t *tile = dec->reader->lanes.chunks[i];
    int first = job->chunk - job->row * dec->scan->columns;
    int odd = 0;
    for (int column = first; column < first + dec->chunk_mcus; column += TILE_MCUS) {
        if (column + TILE_MCUS > dec->left) {
            odd |= sink(context, job->name, job->row, column, tile);
        } else {
            memset(tile, 0, sizeof *tile * tile_values);
        }
        tile += tile_values;
    }
    return odd;
}

SCAN_TARGET int scan_decode(scan_reader *reader, int spacing, const scan_point *points, int left,
                            int right, int top, int bottom, scan_sink *sink, void *context) {
    const jpeg_scan *scan = reader->scan;
    scan_lanes *memory = &reader->lanes;
    decoder dec = {reader, scan, points, spacing, left, right};
    dec.chunk_mcus = SCAN_MAX_BLOCKS / scan->blocks * TILE_MCUS;
    make_moves(&dec);
    memset(memory->chunks, 0, sizeof memory->chunks);

    int count = 0;
    int odd = 0;
    for (; count < SCAN_LANES && top < bottom; count++) {
        dec.lanes[count].name = count;
        odd |= start_row(&dec, count, top++);
    }
    while (count && !odd) {
        int i = scan_quick_steps(reader, count);
        lane *job = &dec.lanes[i];
        if (memory->cursors[i].count < job->end_count) {
            slow_step(&dec, i);
            continue;
        }
        add_up_dc(&dec, i);
        if (job->to == job->chunk + dec.chunk_mcus) {
            odd = hand_over(&dec, i, sink, context);
            job->chunk = job->to;
        }
        if (job->to < job->row * scan->columns + right) {
            aim(&dec, i, job->to);
        } else if (top < bottom) {
            odd |= start_row(&dec, i, top++);
        } else {
            /* No rows are left to start, so the last lane's row moves into this lane. */
            count--;
            *job = dec.lanes[count];
            memory->cursors[i] = memory->cursors[count];
            memmove(memory->chunks[i], memory->chunks[count], sizeof memory->chunks[i]);
        }
    }
    return odd ? -1 : 0;
}
#endif
