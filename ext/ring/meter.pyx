"""A worker's stopwatch. It is always in exactly one stage, so nested work is never counted twice.

Code at any depth calls `previous = enter(stage)` and later `enter(previous, 0)`. Outside a worker
these do nothing. Beside the stages of the loop there are *named* ones, which any source or op may
bring. A worker numbers those as it meets them, and writes their names beside its counters.
"""

from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport PyObject

from c_ring cimport *

cdef extern from *:
    "static __thread PyObject *running_meter;"
    PyObject *running_meter

# Reading the CPU clock is a system call. A shorter stage cannot have been off the CPU for long.
cdef int64_t LONG_NS = 100_000


cdef class Meter:
    """Writes to one worker's row of the shared table, from `start` to `stop` in one thread.

    `names` takes (name, outer stage, native) for each named stage; they are the last of `times`.
    `log` takes (time, stage) at every switch until it is full, and usually has no rows.
    """

    def __cinit__(self):
        self.run_queue = -1

    def __init__(self, int64_t[::1] now not None, int64_t[::1] events not None,
                 int64_t[:, ::1] times not None, names, int64_t[:, ::1] log not None):
        self.names, self.numbers, self.first_named = names, {}, times.shape[0] - len(names)
        if (now.shape[0], events.shape[0], times.shape[1], log.shape[1]) != (
                NOW_WORDS, EVENTS, COLUMNS, 2) or self.first_named < OPS:
            raise ValueError("The counters have the wrong shape.")
        self.now, self.events, self.times, self.log = now, events, times, log

    def start(self):
        global running_meter
        self.outer = <Meter>running_meter if running_meter else None
        running_meter = <PyObject *>self
        if self.thread != <unsigned long>PyThread_get_thread_ident():
            self.close_run_queue()
            self.thread, self.run_queue = PyThread_get_thread_ident(), sys_open_run_queue()
        self.wall_mark, self.cpu_mark, self.sleeps = sys_now_ns(), sys_cpu_ns(), sys_sleeps()
        self.queued_mark = sys_run_queue_ns(self.run_queue)

    cdef void close_run_queue(self) noexcept:
        if self.run_queue >= 0:
            sys_close(self.run_queue)

    def stop(self):
        global running_meter
        self.switch(OFF)
        running_meter = NULL if self.outer is None else <PyObject *>self.outer
        self.outer = None

    def __dealloc__(self):
        global running_meter
        if running_meter == <PyObject *>self:
            running_meter = NULL
        self.close_run_queue()

    cdef int switch(self, int stage) noexcept:
        cdef int64_t clock = sys_now_ns(), elapsed = clock - self.now[<int>SINCE], cpu = 0
        cdef int left = self.now[<int>STAGE]
        if 0 <= left < self.times.shape[0]:
            if elapsed > LONG_NS:
                # Reading the CPU clock is when the kernel notices that our turn is over. The wait
                # for the next turn belongs to the stage that has used this one up.
                cpu = sys_cpu_ns()
                clock = sys_now_ns()
                elapsed = clock - self.now[<int>SINCE]
            self.times[left, <int>WALL] += elapsed
            if elapsed > self.longest_ns and left != WRITE:
                self.longest_ns, self.longest_stage = elapsed, left
            if elapsed > LONG_NS:
                self.account_for_absence(left, elapsed, clock, cpu)
        self.now[<int>STAGE], self.now[<int>SINCE] = stage, clock
        if stage < self.first_named:
            self.now[<int>OUTER] = stage
        if self.log.shape[0]:
            self.mark(stage)
        return left

    cdef void account_for_absence(self, int stage, int64_t elapsed, int64_t clock,
                                  int64_t cpu) noexcept:
        """Time off the CPU was spent waiting for a core, or else asleep if the thread has slept."""
        cdef int64_t sleeps, queued, blocked
        cdef int64_t absent = min(clock - self.wall_mark - (cpu - self.cpu_mark), elapsed)
        self.wall_mark, self.cpu_mark = clock, cpu
        if absent > LONG_NS // 8:
            sleeps, queued = sys_sleeps(), sys_run_queue_ns(self.run_queue)
            blocked = absent - max(queued - self.queued_mark, 0) if sleeps != self.sleeps else 0
            self.times[stage, <int>BLOCKED] += max(blocked, 0)
            self.times[stage, <int>PREEMPTED] += absent - max(blocked, 0)
            self.sleeps, self.queued_mark = sleeps, queued

    cdef int64_t own_ns(self) noexcept:
        """A clock for samples. It stops for writes, as the first one waits for the whole slot."""
        return self.now[<int>SINCE] - self.times[<int>WRITE, <int>WALL]

    cdef int number_of(self, str name, bint native) except -2:
        """If there is no room for another name, the time stays with the present stage."""
        number = self.numbers.get(name)
        if number is None:
            if len(self.numbers) == len(self.names):
                return self.now[<int>STAGE]
            self.names[len(self.numbers)] = name.encode(errors="replace"), self.now[<int>OUTER], native
            number = self.numbers[name] = self.first_named + len(self.numbers)
        return number

    cpdef void mark(self, int64_t code) noexcept:
        cdef int64_t at = self.now[<int>LOGGED]
        if at < self.log.shape[0]:
            self.log[at, 0], self.log[at, 1] = self.now[<int>SINCE], code
            self.now[<int>LOGGED] = at + 1


cpdef int enter(int stage, int64_t calls=1) noexcept:
    """Switch to `stage`, and return the one that was left."""
    if not running_meter:
        return OFF
    if 0 <= stage < (<Meter>running_meter).times.shape[0]:
        (<Meter>running_meter).times[stage, <int>CALLS] += calls
    return (<Meter>running_meter).switch(stage)


cpdef void count(int event, int64_t number=1) noexcept:
    if running_meter and 0 <= event < EVENTS:
        (<Meter>running_meter).events[event] += number


cdef int named(str name) except -2:
    """The number of a stage that is ringload's own work, whichever op sets it off."""
    return (<Meter>running_meter).number_of(name, True) if running_meter else OFF


cdef class Stage:
    """Stage(name): gives a `with` block in a source or op a row of its own in `stats()`.

    The time is taken off the row of the code around it. Outside a worker it does nothing. A loader
    has room for 32 names of 64 bytes. Do not `yield` inside the block.
    """

    cdef str name
    cdef int caller

    def __cinit__(self, str name not None):
        if not name:
            raise ValueError("A Stage needs a name.")
        self.name, self.caller = name, OFF

    def __enter__(self):
        if running_meter:
            self.caller = enter((<Meter>running_meter).number_of(self.name, False))

    def __exit__(self, kind, error, traceback):
        if self.caller != OFF:
            enter(self.caller, 0)


cdef int current() noexcept:
    return (<Meter>running_meter).now[<int>STAGE] if running_meter else OFF


cdef void reassign(int stage, int64_t nanoseconds) noexcept:
    """Book part of the time since the last switch to another stage."""
    if running_meter:
        nanoseconds = min(nanoseconds, sys_now_ns() - (<Meter>running_meter).now[<int>SINCE])
        (<Meter>running_meter).times[stage, <int>WALL] += nanoseconds
        (<Meter>running_meter).now[<int>SINCE] += nanoseconds
