from libc.stdint cimport int64_t

# The stages of the worker's loop. Its ops follow from OPS, then its batch ops, then named stages.
cpdef enum LoopStage:
    OFF = -1, READ, PARSE, WRITE, COLLATE, IDLE, OPS

cpdef enum Event:
    SAMPLES, RECORDS, BULK_FAILED, PILLOW, CACHE_HITS, CACHE_STORED, CACHE_FULL,
    INDEX_UNUSED, INDEX_HITS, INDEX_BUILT, INDEX_FULL,  # In the order of `codec_index`.
    READS_AHEAD, REQUESTS, RETRIES, FETCHED_BYTES, CACHED_BYTES, KEPT_BYTES, UNCACHED_BYTES,
    THREADS_NS,  # The CPU time of the worker's other threads.
    LACKING_NS,  # Spent waiting for a read, while there were no further rows to read ahead for.
    EVENTS

# What a worker is doing, for whoever finds it dead or stuck. OUTER is the stage of the loop, or
# the op, in which a named STAGE lies.
cpdef enum Now:
    STAGE, OUTER, SINCE, EPOCH, POSITION, KEY, LOGGED, READS_AT_ONCE, NOW_WORDS

cpdef enum Column:
    WALL, CALLS, BLOCKED, PREEMPTED,
    KEPT,  # The samples that an op has given, if it changes their number.
    COLUMNS


cdef class Meter:
    cdef int64_t[::1] now, events
    cdef int64_t[:, ::1] times, log
    cdef int64_t cpu_mark, wall_mark, queued_mark, sleeps, longest_ns
    cdef int longest_stage, first_named, run_queue
    cdef unsigned long thread
    cdef object names
    cdef dict numbers
    cdef Meter outer

    cdef void close_run_queue(self) noexcept
    cdef int switch(self, int stage) noexcept
    cdef void account_for_absence(self, int stage, int64_t elapsed, int64_t clock,
                                  int64_t cpu) noexcept
    cdef int64_t own_ns(self) noexcept
    cdef int number_of(self, str name, bint native) except -2
    cpdef void mark(self, int64_t code) noexcept


cpdef int enter(int stage, int64_t calls=*) noexcept
cpdef void count(int event, int64_t number=*) noexcept
cdef int named(str name) except -2
cdef int current() noexcept
cdef void reassign(int stage, int64_t nanoseconds) noexcept
