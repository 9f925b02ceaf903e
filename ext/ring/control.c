/* All of the ring's atomics. Unmarked operations are sequentially consistent. */
#include "control.h"

#include <limits.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "sys.h"

enum { ORDERED, AWAITED, READY }; /* AWAITED is ORDERED with the trainer asleep on it. */

/* The cursor and a request's address have a ticket in their high half. */
enum { TICKET_SHIFT = 32 };

/* A load and a store that order nothing. */
#define PEEK(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define POKE(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)

typedef struct {
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t state;
    /* Copies of the task's sizes, which a worker reads before its claim is certain. */
    _Atomic uint32_t rows, range_rows;
    _Atomic uint32_t done;
    ring_task task;
    ring_span result;
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t layout;
    _Atomic uint64_t overflow_head, used[RING_REGIONS], committed[RING_REGIONS];
} ring_slot;

typedef struct {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t address; /* ticket << 32 | worker */
    _Atomic uint32_t done;
    ring_request request;
} request_cell;

struct ring_control {
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t cursor;  /* ticket << 32 | row */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t ordered; /* The next order's ticket. */
    _Atomic uint32_t bell; /* Idle workers sleep on it, and it changes when there is news. */
    _Atomic uint32_t sleepers, stopped;
    _Atomic uint32_t sent;                 /* The next request's ticket. */
    _Atomic uint32_t requests_wanted_from; /* Earlier requests are done or cancelled. */
    /* Earlier orders are delivered or cancelled. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t wanted_from;
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t queue[RING_SLOTS]; /* Each ticket's slot. */
    ring_slot slots[RING_SLOTS];
    request_cell requests[RING_REQUESTS];
};

uint64_t ring_control_bytes(void) {
    return sizeof(ring_control);
}

void ring_reset(ring_control *ring, uint32_t index) {
    ring_slot *slot = &ring->slots[index];
    POKE(slot->layout, 0);
    POKE(slot->overflow_head, 0);
    POKE(slot->used[RING_DATA], 0);
    POKE(slot->used[RING_META], RING_ALIGN); /* Offset 0 means none. */
}

void ring_order(ring_control *ring, uint32_t index, const ring_task *task) {
    ring_slot *slot = &ring->slots[index];
    uint32_t ticket = PEEK(ring->ordered);
    slot->task = *task;
    POKE(slot->rows, task->rows);
    POKE(slot->range_rows, task->range_rows);
    POKE(slot->done, 0);
    POKE(slot->state, ORDERED);
    POKE(ring->queue[ticket % RING_SLOTS], index);
    /* [ordered] Pairs with try_claim: whoever sees the ticket sees its task and an empty slot. */
    atomic_store(&ring->ordered, ticket + 1);
    /* [bell] Pairs with ring_take: either we see the sleeper, or its futex sees the new bell.
     * We wake one worker and it wakes the next, so our cost does not grow with their number. */
    atomic_fetch_add(&ring->bell, 1);
    if (atomic_load(&ring->sleepers)) {
        sys_wake(&ring->bell, 1);
    }
}

int ring_ready(ring_control *ring, uint32_t index, int64_t timeout_ns) {
    ring_slot *slot = &ring->slots[index];
    /* [filled] Pairs with ring_publish: whoever sees READY sees every row and the result. */
    uint32_t state = atomic_load(&slot->state);
    if (state == READY || timeout_ns <= 0) {
        return state == READY;
    }
    if (atomic_compare_exchange_strong(&slot->state, &state, AWAITED)) {
        sys_wait(&slot->state, AWAITED, timeout_ns);
    }
    return atomic_load(&slot->state) == READY;
}

ring_span ring_result(ring_control *ring, uint32_t index) {
    return ring->slots[index].result;
}

uint32_t ring_send(ring_control *ring, uint32_t worker, const ring_request *request) {
    uint32_t ticket = PEEK(ring->sent);
    request_cell *cell = &ring->requests[ticket % RING_REQUESTS];
    cell->request = *request;
    POKE(cell->done, 0);
    POKE(cell->address, (uint64_t)ticket << TICKET_SHIFT | worker);
    /* [sent] Pairs with ring_find_request: whoever sees the ticket sees its request. */
    atomic_store(&ring->sent, ticket + 1);
    /* [bell] Pairs with ring_take. A futex cannot wake a chosen sleeper. */
    atomic_fetch_add(&ring->bell, 1);
    if (atomic_load(&ring->sleepers)) {
        sys_wake(&ring->bell, INT_MAX);
    }
    return ticket;
}

int ring_request_done(ring_control *ring, uint32_t ticket) {
    /* [request] Pairs with ring_end_request: whoever sees it done sees its block. */
    return (int)atomic_load(&ring->requests[ticket % RING_REQUESTS].done);
}

/* Whether `ticket` lies before `mark`, which is not after `end`. Tickets wrap around. */
static int precedes(uint32_t ticket, uint32_t mark, uint32_t end) {
    return mark != ticket && mark - ticket <= end - ticket;
}

int ring_find_request(ring_control *ring, uint32_t worker, uint32_t *next, ring_request *request) {
    /* [sent] Pairs with ring_send. A cell that has been reused was someone else's. */
    while (*next != atomic_load(&ring->sent)) {
        request_cell *cell = &ring->requests[*next % RING_REQUESTS];
        uint32_t mark = atomic_load(&ring->requests_wanted_from);
        if (PEEK(cell->address) != ((uint64_t)*next << TICKET_SHIFT | worker)) {
            *next += 1;
        } else if (precedes(*next, mark, atomic_load(&ring->sent))) {
            ring_end_request(ring, next);
        } else {
            *request = cell->request;
            return 1;
        }
    }
    return 0;
}

void ring_end_request(ring_control *ring, uint32_t *next) {
    /* [request] Pairs with ring_request_done. */
    uint32_t ticket = *next;
    *next = ticket + 1;
    atomic_store(&ring->requests[ticket % RING_REQUESTS].done, 1);
}

/* Moves the cursor past every order, which claims all unclaimed rows, and finishes those rows. */
void ring_cancel(ring_control *ring) {
    atomic_store(&ring->requests_wanted_from, PEEK(ring->sent));
    uint32_t end = PEEK(ring->ordered);
    atomic_store(&ring->wanted_from, end);
    uint64_t cursor = atomic_exchange(&ring->cursor, (uint64_t)end << TICKET_SHIFT);
    uint32_t claimed = (uint32_t)cursor;
    for (uint32_t ticket = (uint32_t)(cursor >> TICKET_SHIFT); ticket != end; ticket++) {
        uint32_t index = PEEK(ring->queue[ticket % RING_SLOTS]);
        if (ring_finish(ring, index, PEEK(ring->slots[index].rows) - claimed)) {
            ring_publish(ring, index, 0);
        }
        claimed = 0; /* Only the order under the cursor can be partly claimed. */
    }
}

void ring_stop(ring_control *ring) {
    atomic_store(&ring->stopped, 1);
    ring_cancel(ring);
    atomic_fetch_add(&ring->bell, 1);
    sys_wake(&ring->bell, INT_MAX);
}

/* Claims rows of the oldest order by moving the cursor past them. Returns 0 if there are none. If
 * work is left afterwards, it wakes one more worker. */
static int try_claim(ring_control *ring, uint32_t ranges, ring_claim *claim) {
    uint64_t cursor = atomic_load(&ring->cursor);
    uint64_t next;
    do {
        claim->ticket = (uint32_t)(cursor >> TICKET_SHIFT);
        claim->first = (uint32_t)cursor;
        /* [ordered] Pairs with ring_order. */
        if (claim->ticket == atomic_load(&ring->ordered)) {
            return 0;
        }
        /* These may be stale, but then the cursor has moved and the exchange fails. */
        claim->slot = PEEK(ring->queue[claim->ticket % RING_SLOTS]);
        ring_slot *slot = &ring->slots[claim->slot];
        uint64_t left = PEEK(slot->rows) - claim->first;
        uint64_t wanted = (uint64_t)ranges * PEEK(slot->range_rows);
        claim->count = (uint32_t)(wanted < left ? wanted : left);
        next = wanted < left ? cursor + wanted : (uint64_t)(claim->ticket + 1) << TICKET_SHIFT;
    } while (!atomic_compare_exchange_weak(&ring->cursor, &cursor, next));
    claim->task = ring->slots[claim->slot].task;
    if ((uint32_t)(next >> TICKET_SHIFT) != atomic_load(&ring->ordered) &&
        atomic_load(&ring->sleepers)) {
        sys_wake(&ring->bell, 1);
    }
    return 1;
}

int ring_take(ring_control *ring, uint32_t ranges, uint32_t next_request, int64_t timeout_ns,
              ring_claim *claim) {
    uint32_t bell = atomic_load(&ring->bell);
    if (atomic_load(&ring->stopped)) {
        return -1;
    }
    if (try_claim(ring, ranges, claim)) {
        return 1;
    }
    if (timeout_ns <= 0 || next_request != atomic_load(&ring->sent)) {
        return 0;
    }
    /* [bell] Pairs with ring_order. */
    atomic_fetch_add(&ring->sleepers, 1);
    sys_wait(&ring->bell, bell, timeout_ns);
    atomic_fetch_sub(&ring->sleepers, 1);
    return try_claim(ring, ranges, claim);
}

int ring_cancelled(ring_control *ring, uint32_t ticket) {
    uint32_t mark = atomic_load(&ring->wanted_from);
    return precedes(ticket, mark, atomic_load(&ring->ordered));
}

int ring_finish(ring_control *ring, uint32_t index, uint32_t rows) {
    ring_slot *slot = &ring->slots[index];
    uint32_t all = PEEK(slot->rows); /* After the addition the slot may be someone else's. */
    /* [rows] Pairs with itself: the last to add sees what all the others wrote. */
    return atomic_fetch_add(&slot->done, rows) + rows == all;
}

void ring_publish(ring_control *ring, uint32_t index, ring_span result) {
    ring_slot *slot = &ring->slots[index];
    slot->result = result;
    /* [filled] Pairs with ring_ready. */
    if (atomic_exchange(&slot->state, READY) == AWAITED) {
        sys_wake(&slot->state, 1);
    }
}

ring_span ring_layout(ring_control *ring, uint32_t index, ring_span offer) {
    /* [layout] Pairs with itself: whoever sees a span sees the bytes in it. */
    uint64_t standing = 0;
    if (!offer) {
        return atomic_load(&ring->slots[index].layout);
    }
    if (atomic_compare_exchange_strong(&ring->slots[index].layout, &standing, offer)) {
        return offer;
    }
    return standing;
}

uint64_t ring_overflow(ring_control *ring, uint32_t index, uint64_t offset) {
    /* Only the finisher walks the list, after [rows]. */
    return atomic_exchange_explicit(&ring->slots[index].overflow_head, offset,
                                    memory_order_relaxed);
}

static uint64_t aligned(uint64_t bytes) {
    return (bytes + RING_ALIGN - 1) & -(uint64_t)RING_ALIGN;
}

uint64_t ring_allocate(ring_control *ring, uint32_t index, int region, uint64_t bytes) {
    return atomic_fetch_add(&ring->slots[index].used[region], aligned(bytes));
}

static uint64_t raise_mark(_Atomic uint64_t *mark, uint64_t bytes) {
    uint64_t now = atomic_load(mark);
    while (now < bytes && !atomic_compare_exchange_weak(mark, &now, bytes)) {
    }
    return now < bytes ? bytes : now;
}

uint64_t ring_used(ring_control *ring, uint32_t index, int region, uint64_t bytes) {
    return raise_mark(&ring->slots[index].used[region], aligned(bytes));
}

uint64_t ring_committed(ring_control *ring, uint32_t index, int region, uint64_t bytes) {
    return raise_mark(&ring->slots[index].committed[region], bytes);
}
