from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from "sys.h" nogil:
    enum:
        CACHE_LINE_BYTES

    int sys_memory_named(const char *name)
    int sys_memory_create(uint64_t nbytes)
    uint64_t sys_memory_limit()
    int64_t sys_memory_bytes(int fd)
    int sys_memory_commit(int fd, uint64_t offset, uint64_t nbytes)
    int sys_memory_discard(int fd, uint64_t offset, uint64_t nbytes)
    void *sys_map(int fd, uint64_t offset, uint64_t nbytes)
    void sys_populate(void *address, uint64_t nbytes)
    void sys_unmap(void *address, uint64_t nbytes, int discard)
    int sys_lifeline_hold(int fd)
    int sys_lifeline_watch(int fd)
    void sys_tune_worker()
    int sys_open_file(const char *path, int64_t *nbytes)
    int64_t sys_read_file(int fd, char *into, int64_t nbytes)
    int sys_read_at(int fd, void *into, uint64_t nbytes, int64_t offset)
    void sys_close(int fd)
    int sys_pid()
    int64_t sys_now_ns()
    int64_t sys_cpu_ns()
    int64_t sys_sleeps()
    int sys_open_run_queue()
    int64_t sys_run_queue_ns(int fd)


cdef extern from "control.h" nogil:
    enum:
        RING_SLOTS
        RING_REQUESTS
        RING_ALIGN
        RING_DATA
        RING_META
        RING_REGIONS

    ctypedef struct ring_control:
        pass

    ctypedef struct ring_task:
        uint64_t epoch, origin, position, keys
        uint32_t rows, range_rows

    ctypedef struct ring_claim:
        ring_task task
        uint32_t ticket, slot, first, count

    ctypedef struct ring_request:
        uint32_t block, can_wait

    uint64_t ring_control_bytes()
    void ring_reset(ring_control *ring, uint32_t slot)
    void ring_order(ring_control *ring, uint32_t slot, const ring_task *task)
    int ring_ready(ring_control *ring, uint32_t slot)
    void ring_await(ring_control *ring, uint32_t *heard, int64_t timeout_ns)
    int ring_await_slot(ring_control *ring, uint32_t slot, uint32_t *heard, int64_t timeout_ns)
    uint64_t ring_result(ring_control *ring, uint32_t slot)
    void ring_cancel(ring_control *ring)
    void ring_stop(ring_control *ring)
    uint32_t ring_send(ring_control *ring, uint32_t worker, const ring_request *request)
    int ring_request_done(ring_control *ring, uint32_t ticket)
    int ring_take(ring_control *ring, uint32_t worker, uint32_t ranges, uint32_t next_request,
                  int64_t timeout_ns, ring_claim *claim)
    int ring_find_request(ring_control *ring, uint32_t worker, uint32_t *next, ring_request *request)
    void ring_end_request(ring_control *ring, uint32_t *next)
    int ring_cancelled(ring_control *ring, uint32_t ticket)
    int ring_finish(ring_control *ring, uint32_t slot, uint32_t rows)
    void ring_publish(ring_control *ring, uint32_t slot, uint64_t result)
    uint64_t ring_layout(ring_control *ring, uint32_t slot, uint64_t offer)
    uint64_t ring_overflow(ring_control *ring, uint32_t slot, uint64_t value)
    uint64_t ring_allocate(ring_control *ring, uint32_t slot, int region, uint64_t nbytes)
    uint64_t ring_used(ring_control *ring, uint32_t slot, int region, uint64_t nbytes)
    uint64_t ring_committed(ring_control *ring, uint32_t slot, int region, uint64_t nbytes)


cdef extern from "order.h" nogil:
    const uint64_t ORDER_GOLDEN
    uint64_t order_scramble(uint64_t x)
    uint64_t order_hash(uint64_t key, uint64_t value)
    void order_permute_all(uint64_t key, uint64_t size, uint64_t *positions, uint64_t count)
    uint64_t order_permute(uint64_t key, uint64_t size, uint64_t position)


cdef extern from "copy.h" nogil:
    void stream_bytes(char *into, const char *source, size_t nbytes, bint mostly_copies)
    void copy_shared(char *into, const char *source, size_t nbytes, bint mostly_copies)
    void stream_fence()
    void copy_row(char *into, const char *source, size_t nbytes)
