/* The hand-over of slots between the trainer and its workers.
 *
 *   FREE -> ORDERED   trainer: ring_order
 *   ORDERED -> READY  whoever accounts for the slot's last row: ring_finish, then ring_publish
 *   READY -> LEASED -> FENCED -> FREE   private to the trainer's process, see pool.pyx
 *
 * Orders queue up in ticket order. One cursor (ticket, row) marks the first unclaimed row, so
 * workers always help the oldest batch. No party holds a lock. If a worker dies, its rows are
 * never finished; the trainer notices between timed waits and abandons the whole ring. If the
 * trainer dies, each worker's watchdog ends it.
 *
 * A request is work on a block for one particular worker. The trainer sends it, and that worker
 * marks it done. No other worker is woken for it. The trainer has at most RING_REQUESTS out at a
 * time.
 *
 * A slot has two bump-allocated regions: DATA holds arrays, META what describes them. */
#ifndef RINGLOAD_CONTROL_H
#define RINGLOAD_CONTROL_H

#include <stdint.h>

enum { RING_SLOTS = 256, RING_REQUESTS = 1024, RING_ALIGN = 64 };
enum { RING_DATA, RING_META, RING_REGIONS };

typedef struct ring_control ring_control;

/* A byte range of META, as offset << 32 | length. Zero means none. */
typedef uint64_t ring_span;

typedef struct {
    uint64_t epoch, origin, position;
    ring_span keys;
    uint32_t rows;
    uint32_t range_rows; /* Workers claim rows in ranges of this many. */
} ring_task;

typedef struct {
    ring_task task;
    uint32_t ticket, slot, first, count;
} ring_claim;

typedef struct {
    uint32_t block;    /* It says what to do, and gets the result. */
    uint32_t can_wait; /* The rows of ordered batches come first. */
} ring_request;

/* Zeroed memory of this size is an empty ring. */
uint64_t ring_control_bytes(void);

/* Trainer. ring_reset empties a FREE slot's regions ahead of its next order. */
void ring_reset(ring_control *ring, uint32_t slot);
void ring_order(ring_control *ring, uint32_t slot, const ring_task *task);
int ring_ready(ring_control *ring, uint32_t slot);
/* Sleeps until requests are done that the trainer should look at. It returns at once if that has
 * happened since it last set `heard`. The second also returns for the slot, and says if it is
 * READY. */
void ring_await(ring_control *ring, uint32_t *heard, int64_t timeout_ns);
int ring_await_slot(ring_control *ring, uint32_t slot, uint32_t *heard, int64_t timeout_ns);
ring_span ring_result(ring_control *ring, uint32_t slot);
uint32_t ring_send(ring_control *ring, uint32_t worker, const ring_request *request);
int ring_request_done(ring_control *ring, uint32_t ticket);
/* Withdraws every order and request. Each slot still turns READY, once no worker is inside it. */
void ring_cancel(ring_control *ring);
void ring_stop(ring_control *ring);

/* Workers. ring_take returns 1 with a claim of at most `ranges` row ranges, 0 without a claim, and
 * -1 on stop. It does not sleep if there are requests from `next_request` on. */
int ring_take(ring_control *ring, uint32_t worker, uint32_t ranges, uint32_t next_request,
              int64_t timeout_ns, ring_claim *claim);
/* Moves *next to this worker's next request and returns 1, or past all requests and returns 0. */
int ring_find_request(ring_control *ring, uint32_t worker, uint32_t *next, ring_request *request);
void ring_end_request(ring_control *ring, uint32_t *next);
int ring_cancelled(ring_control *ring, uint32_t ticket);
/* True for the one caller that must collate the slot and publish it. */
int ring_finish(ring_control *ring, uint32_t slot, uint32_t rows);
void ring_publish(ring_control *ring, uint32_t slot, ring_span result);

/* The first layout offered to a slot stands, and is returned. Offer 0 to only look. */
ring_span ring_layout(ring_control *ring, uint32_t slot, ring_span offer);
/* Puts the overflow value at `offset` in META at the head of the slot's list of such values.
 * Returns the offset of the previous head, or 0. */
uint64_t ring_overflow(ring_control *ring, uint32_t slot, uint64_t offset);

/* Reserves `bytes` of a region, rounded up to RING_ALIGN, and returns their offset. */
uint64_t ring_allocate(ring_control *ring, uint32_t slot, int region, uint64_t bytes);
/* These raise a mark to at least `bytes` and return it. The committed mark survives a reset. */
uint64_t ring_used(ring_control *ring, uint32_t slot, int region, uint64_t bytes);
uint64_t ring_committed(ring_control *ring, uint32_t slot, int region, uint64_t bytes);

#endif
