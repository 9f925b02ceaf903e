/* All of the ring's atomics. Unmarked operations are sequentially consistent. */
#include "control.h"

#include <limits.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "sys.h"

enum { ORDERED, AWAITED, READY }; /* AWAITED is ORDERED with the trainer asleep on it. */

/* Workers beyond this many share bells, and may then sleep until their timeout. */
enum { BELLS = 1024, WORD_BITS = 64 };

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
    _Atomic uint32_t stopped;
    _Atomic uint32_t sent;                 /* The next request's ticket. */
    _Atomic uint32_t requests_wanted_from; /* Earlier requests are done or cancelled. */
    /* Earlier orders are delivered or cancelled. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t wanted_from;
    /* A bell is a word to sleep on, which changes when the sleeper should look up. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t trainers_bell;
    _Atomic uint32_t trainer_sleeps;
    _Atomic uint32_t untold; /* Requests have been done since that bell last rang. */
    alignas(CACHE_LINE_BYTES) _Atomic uint64_t sleepers[BELLS / WORD_BITS]; /* A bit for each. */
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t bells[BELLS];
    alignas(CACHE_LINE_BYTES) _Atomic uint32_t queue[RING_SLOTS]; /* Each ticket's slot. */
    ring_slot slots[RING_SLOTS];
    request_cell requests[RING_REQUESTS];
};

uint64_t ring_control_bytes(void) {
    return sizeof(ring_control);
}

/* Returns whether the worker was asleep, and is now waking. */
static int wake_worker(ring_control *ring, uint32_t worker) {
    _Atomic uint64_t *word = &ring->sleepers[worker % BELLS / WORD_BITS];
    uint64_t bit = (uint64_t)1 << worker % WORD_BITS;
    /* [bell] Pairs with ring_take: either we see the sleeper, or it sees the news. */
    if (!(atomic_load(word) & bit) || !(atomic_fetch_and(word, ~bit) & bit)) {
        return 0;
    }
    atomic_fetch_add(&ring->bells[worker % BELLS], 1);
    return sys_wake(&ring->bells[worker % BELLS], INT_MAX) > 0;
}

/* The lowest sleeper, or -1. Preferring it keeps the same few workers warm. */
static int first_sleeper(ring_control *ring) {
    for (int word = 0; word < BELLS / WORD_BITS; word++) {
        uint64_t bits = atomic_load(&ring->sleepers[word]);
        if (bits) {
            return word * WORD_BITS + __builtin_ctzll(bits);
        }
    }
    return -1;
}

/* A sleeper that does not wake may have been paused, so the next is tried. */
static void wake_one(ring_control *ring) {
    int worker;
    do {
        worker = first_sleeper(ring);
    } while (worker >= 0 && !wake_worker(ring, (uint32_t)worker));
}

static void wake_trainer(ring_control *ring) {
    atomic_store(&ring->untold, 0);
    /* [news] Pairs with ring_await: either we see the sleeper, or its futex sees the new bell. */
    atomic_fetch_add(&ring->trainers_bell, 1);
    if (atomic_load(&ring->trainer_sleeps)) {
        sys_wake(&ring->trainers_bell, 1);
    }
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
    /* We wake one worker and it wakes the next, so our cost does not grow with their number. */
    wake_one(ring);
}

void ring_await(ring_control *ring, uint32_t *heard, int64_t timeout_ns) {
    /* [news] Pairs with wake_trainer. */
    atomic_store(&ring->trainer_sleeps, 1);
    sys_wait(&ring->trainers_bell, *heard, timeout_ns);
    atomic_store(&ring->trainer_sleeps, 0);
    *heard = atomic_load(&ring->trainers_bell);
}

int ring_ready(ring_control *ring, uint32_t index) {
    /* [filled] Pairs with ring_publish: whoever sees READY sees every row and the result. */
    return atomic_load(&ring->slots[index].state) == READY;
}

int ring_await_slot(ring_control *ring, uint32_t index, uint32_t *heard, int64_t timeout_ns) {
    uint32_t state = ORDERED;
    if (atomic_compare_exchange_strong(&ring->slots[index].state, &state, AWAITED) ||
        state == AWAITED) {
        ring_await(ring, heard, timeout_ns);
    }
    return ring_ready(ring, index);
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
    wake_worker(ring, worker);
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

static int has_request(ring_control *ring, uint32_t worker, uint32_t next) {
    for (uint32_t end = atomic_load(&ring->sent); next != end; next++) {
        if (PEEK(ring->requests[next % RING_REQUESTS].address) ==
            ((uint64_t)next << TICKET_SHIFT | worker)) {
            return 1;
        }
    }
    return 0;
}

/* The trainer hears of it once a worker lacks requests or rows. Until then it could do nothing
 * more. */
void ring_end_request(ring_control *ring, uint32_t *next) {
    request_cell *cell = &ring->requests[*next % RING_REQUESTS];
    uint32_t worker = (uint32_t)PEEK(cell->address);
    *next += 1;
    /* [request] Pairs with ring_request_done. */
    atomic_store(&cell->done, 1);
    /* [untold] Pairs with ring_take: either we see the sleeper, or it sees this. */
    atomic_store(&ring->untold, 1);
    if (first_sleeper(ring) >= 0 || !has_request(ring, worker, *next)) {
        wake_trainer(ring);
    }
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
    for (uint32_t worker = 0; worker < BELLS; worker++) {
        wake_worker(ring, worker);
    }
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
    if ((uint32_t)(next >> TICKET_SHIFT) != atomic_load(&ring->ordered)) {
        wake_one(ring);
    }
    return 1;
}

int ring_take(ring_control *ring, uint32_t worker, uint32_t ranges, uint32_t next_request,
              int64_t timeout_ns, ring_claim *claim) {
    _Atomic uint64_t *word = &ring->sleepers[worker % BELLS / WORD_BITS];
    uint64_t bit = (uint64_t)1 << worker % WORD_BITS;
    if (atomic_load(&ring->stopped)) {
        return -1;
    }
    if (try_claim(ring, ranges, claim)) {
        return 1;
    }
    if (timeout_ns <= 0) {
        return 0;
    }
    uint32_t bell = atomic_load(&ring->bells[worker % BELLS]);
    /* [bell] Pairs with wake_worker. */
    atomic_fetch_or(word, bit);
    /* [untold] Pairs with ring_end_request. */
    if (atomic_load(&ring->untold)) {
        wake_trainer(ring);
    }
    if ((uint32_t)(atomic_load(&ring->cursor) >> TICKET_SHIFT) == atomic_load(&ring->ordered) &&
        next_request == atomic_load(&ring->sent) && !atomic_load(&ring->stopped)) {
        sys_wait(&ring->bells[worker % BELLS], bell, timeout_ns);
    }
    atomic_fetch_and(word, ~bit);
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
        wake_trainer(ring);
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
