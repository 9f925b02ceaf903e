/* The ring's protocol between threads, for ThreadSanitizer: see tools/sanitize.sh.
 *
 * Everything handed over here is plain memory that only control.c orders, so a missing ordering
 * is a reported race. Waits are far longer than the whole run, so a lost wake-up is a failure. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control.h"

enum { WORKERS = 4, SLOTS = 5, ROWS = 12, BLOCKS = 6, DEADLINE_S = 60 };
enum { OFFSETS = ROWS + 1 }; /* One for each row, after the offset that means none. */

#define FOREVER_NS (2LL * DEADLINE_S * 1000000000)

static ring_control *ring;
static uint32_t heard;

static struct {
    uint64_t key;              /* From the trainer to every worker. */
    uint64_t rows[ROWS];       /* From each worker to the finisher and the trainer. */
    uint64_t layouts[ROWS];    /* From the first worker to the others. */
    uint64_t earlier[OFFSETS]; /* The list of overflow values. */
} slots[SLOTS];

static uint64_t blocks[BLOCKS];
static uint32_t addressees[BLOCKS];

static uint32_t draw(uint64_t *state, uint32_t below) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33) % below;
}

/* Lets other threads in between two steps, even on one core. */
static void dawdle(uint64_t *state) {
    if (!draw(state, 4)) {
        sched_yield();
    }
}

/* A worker's part of a batch. The worker that finishes the batch checks it and publishes it. */
static void fill(const ring_claim *claim, uint64_t *state) {
    __typeof__(*slots) *slot = &slots[claim->slot];
    assert(slot->key == claim->task.position && claim->first + claim->count <= claim->task.rows);
    ring_span layout = ring_layout(ring, claim->slot, 0);
    if (!layout) {
        slot->layouts[claim->first] = slot->key;
        dawdle(state);
        layout = ring_layout(ring, claim->slot, claim->first + 1);
    }
    assert(slot->layouts[layout - 1] == slot->key);
    for (uint32_t row = claim->first; row < claim->first + claim->count; row++) {
        if (ring_cancelled(ring, claim->ticket)) {
            break;
        }
        uint64_t offset = ring_allocate(ring, claim->slot, RING_META, 1) / RING_ALIGN;
        assert(offset < OFFSETS && ring_committed(ring, claim->slot, RING_META, offset) >= offset);
        slot->earlier[offset] = ring_overflow(ring, claim->slot, offset);
        dawdle(state);
        slot->rows[row] += slot->key + row;
    }
    if (!ring_finish(ring, claim->slot, claim->count)) {
        return;
    }
    uint64_t overflow_values = 0;
    uint64_t sum = 0;
    for (uint64_t at = ring_overflow(ring, claim->slot, 0); at; at = slot->earlier[at]) {
        overflow_values++;
    }
    for (uint32_t row = 0; row < claim->task.rows; row++) {
        sum += slot->rows[row];
    }
    assert(overflow_values == claim->task.rows || ring_cancelled(ring, claim->ticket));
    dawdle(state);
    ring_publish(ring, claim->slot, sum);
}

static void *work(void *argument) {
    uint32_t worker = (uint32_t)(uintptr_t)argument;
    uint32_t next = 0;
    uint64_t state = worker;
    ring_claim claim;
    ring_request request;
    for (;;) {
        while (ring_find_request(ring, worker, &next, &request)) {
            assert(addressees[request.block] == worker && request.can_wait == request.block % 2);
            dawdle(&state);
            blocks[request.block]++;
            ring_end_request(ring, &next);
        }
        int status = ring_take(ring, worker, 1 + draw(&state, 3), next, FOREVER_NS, &claim);
        if (status < 0) {
            return NULL;
        }
        if (status) {
            fill(&claim, &state);
        }
    }
}

typedef struct {
    uint64_t key; /* Zero if nothing is out. */
    uint32_t rows, ticket;
    int cancelled;
} pending;

/* Waits for the slot's order, if one is out, and checks its rows. */
static void collect(uint32_t slot, pending *order) {
    uint64_t sum = 0;
    if (!order->key) {
        return;
    }
    while (!ring_await_slot(ring, slot, &heard, FOREVER_NS)) {
    }
    for (uint32_t row = 0; row < order->rows; row++) {
        uint64_t value = slots[slot].rows[row];
        assert(value == order->key + row || (order->cancelled && !value));
        sum += value;
    }
    assert(ring_result(ring, slot) == sum || (order->cancelled && !ring_result(ring, slot)));
    order->key = 0;
}

static void place(uint32_t slot, pending *order, uint64_t key, uint64_t *state) {
    *order = (pending){.key = key, .rows = 1 + draw(state, ROWS)};
    memset(&slots[slot], 0, sizeof slots[slot]);
    slots[slot].key = key;
    ring_reset(ring, slot);
    ring_order(
        ring, slot,
        &(ring_task){.position = key, .rows = order->rows, .range_rows = 1 + draw(state, 3)});
}

static void await_request(uint32_t block, pending *request) {
    if (!request->key) {
        return;
    }
    while (!ring_request_done(ring, request->ticket)) {
        ring_await(ring, &heard, FOREVER_NS);
    }
    assert(blocks[block] == request->key + 1 ||
           (request->cancelled && blocks[block] == request->key));
    request->key = 0;
}

static void send_request(uint32_t block, pending *request, uint64_t key, uint32_t worker) {
    blocks[block] = key;
    addressees[block] = worker;
    ring_request message = {.block = block, .can_wait = block % 2};
    *request = (pending){.key = key, .ticket = ring_send(ring, worker, &message)};
}

int main(int count, char **arguments) {
    uint64_t steps = count > 1 ? strtoull(arguments[1], NULL, 10) : 30000;
    uint64_t state = 1;
    pthread_t threads[WORKERS];
    pending orders[SLOTS] = {0};
    pending requests[BLOCKS] = {0};
    uint32_t block = 0;
    alarm(DEADLINE_S);
    ring = aligned_alloc(RING_ALIGN, ring_control_bytes());
    memset(ring, 0, ring_control_bytes());
    for (uintptr_t i = 0; i < WORKERS; i++) {
        assert(!pthread_create(&threads[i], NULL, work, (void *)i));
    }

    for (uint64_t step = 1; step <= steps; step++) {
        /* A read request's wake-up would make up for an order's, and the reverse, so phases of only
         * one kind alternate with mixed ones. */
        uint32_t phase = step / 500 % 3;
        uint32_t slot = draw(&state, SLOTS);
        if (phase == 0 || (phase == 2 && draw(&state, 2))) {
            collect(slot, &orders[slot]);
            place(slot, &orders[slot], step, &state);
        } else {
            block = (block + 1) % BLOCKS;
            await_request(block, &requests[block]);
            send_request(block, &requests[block], step, draw(&state, WORKERS));
        }
        dawdle(&state);
        if (draw(&state, 40) && step < steps) {
            continue;
        }
        if (step < steps) {
            ring_cancel(ring);
        } else {
            ring_stop(ring);
        }
        for (int i = 0; i < SLOTS; i++) {
            orders[i].cancelled = 1;
        }
        for (int i = 0; i < BLOCKS; i++) {
            requests[i].cancelled = 1;
        }
    }
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        collect(slot, &orders[slot]);
    }
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(threads[i], NULL);
    }
    free(ring);
    printf("The ring took %llu orders and requests.\n", (unsigned long long)steps);
    return 0;
}
