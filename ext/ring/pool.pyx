"""The trainer's side of the ring: which slot is where, and the leases on delivered ones.

    FREE -> ORDERED -> READY -> LEASED -> FENCED -> FREE
      order      (workers)   take     last view dies   release

FENCED is skipped unless the pool is `fencing`. This bookkeeping is private to the process, so a
forked child frees nothing, and no method runs Python code, so Ctrl-C cannot leave it half done.
"""

cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from c_ring cimport *

cnp.import_array()

SLOTS, REQUESTS = RING_SLOTS, RING_REQUESTS


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(type cls, cnp.dtype dtype, int ndim, cnp.npy_intp *shape,
                                cnp.npy_intp *strides, void *data, int flags, void *prototype)


cdef enum SlotState:
    FREE, ORDERED, CANCELLED, LEASED, FENCED

cdef tuple STATE_NAMES = ("free", "ordered", "cancelled", "leased", "fenced")


cdef class Lease:
    """Exports the arrays of one batch, and is the base of every view of them."""

    cdef Pool pool
    cdef char *address
    cdef object alias
    cdef readonly int slot
    cdef object mapping
    cdef readonly uint64_t nbytes
    cdef readonly bytes description

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.nbytes, 0, flags)

    def arrays(self, list fields, uint64_t copy_below, alias=None):
        """An array for each Field: a view, or a copy if it has fewer bytes.

        With `alias`, a mapping from `Pool.alias`, the views have their addresses in that.
        """
        cdef char *address = self.address
        cdef cnp.npy_intp sizes[64]
        cdef uint64_t nbytes, offset
        cdef cnp.dtype dtype
        cdef cnp.ndarray array
        cdef tuple shape
        cdef list arrays = []
        if alias is not None:
            if alias.nbytes < self.nbytes:
                raise ValueError("The alias is shorter than its slot.")
            address, self.alias = <char *><uintptr_t>alias.address, alias
        for shape, dtype, offset in fields:
            nbytes = dtype.itemsize
            for axis in range(len(shape)):  # The shape of an array, so at most 64 long.
                sizes[axis] = shape[axis]
                nbytes *= sizes[axis]
            if offset + nbytes > self.nbytes:
                raise ValueError("A field lies outside its slot.")
            Py_INCREF(dtype)  # The constructor steals a reference.
            if nbytes < copy_below:
                array = PyArray_NewFromDescr(cnp.ndarray, dtype, len(shape), sizes, NULL, NULL, 0, NULL)
                memcpy(array.data, address + offset, nbytes)
            else:
                array = PyArray_NewFromDescr(cnp.ndarray, dtype, len(shape), sizes, NULL,
                                             address + offset, cnp.NPY_ARRAY_CARRAY, NULL)
                cnp.set_array_base(array, self)
            arrays.append(array)
        return arrays

    def __dealloc__(self):
        if self.pool is not None:
            self.pool.move(self.slot, FENCED if self.pool.fencing else FREE)
            self.pool.held -= 1
            self.pool.fenced += self.pool.fencing
            if self.pool.wakeups is not None:
                self.pool.wakeups.put(None)


cdef class Pool:
    cdef object ring, control_mapping
    cdef ring_control *control
    cdef SlotState states[RING_SLOTS]
    cdef int queue[RING_SLOTS]
    cdef uint32_t head, heard
    cdef list mappings
    cdef char *addresses[RING_SLOTS * RING_REGIONS]
    cdef uint64_t reaches[RING_SLOTS * RING_REGIONS]
    cdef public bint fencing
    cdef public object wakeups  # If set, a SimpleQueue that gets an item whenever a lease dies.
    cdef public list log  # If set, it gets (time, slot, the name of its state) for every move.
    cdef readonly int pending, held, fenced, slots

    def __cinit__(self, ring):
        self.ring = ring
        self.control_mapping = ring.control
        self.control = <ring_control *><uintptr_t>ring.control.address
        self.mappings = [None] * (RING_SLOTS * RING_REGIONS)

    cdef void move(self, int slot, SlotState state) noexcept:
        self.states[slot] = state
        if self.log is not None:
            self.log.append((sys_now_ns(), slot, STATE_NAMES[state]))

    cdef char *reach(self, int slot, int region, uint64_t nbytes) except NULL:
        """The start of a region, mapped for at least `nbytes`."""
        cdef int at = slot * RING_REGIONS + region
        if nbytes > self.reaches[at] or self.addresses[at] == NULL:
            self.mappings[at] = self.ring.window(slot, region, nbytes)
            self.addresses[at] = <char *><uintptr_t>self.mappings[at].address
            self.reaches[at] = nbytes
        return self.addresses[at]

    cdef int free_slot(self) noexcept:
        """The lowest free slot, so that the same few stay warm; -1 if there is none."""
        cdef int slot
        for slot in range(RING_SLOTS):
            if self.states[slot] == FREE or (
                    self.states[slot] == CANCELLED and ring_ready(self.control, slot)):
                return slot
        return -1

    cdef int open(self) except -1:
        if self.control == NULL:
            raise ValueError("The ring is closed.")

    def order(self, batch):
        """Queue a Task for the workers. False if every slot is taken."""
        cdef ring_task task = ring_task(
            epoch=batch.epoch, origin=batch.origin, position=batch.position, keys=0,
            rows=batch.rows, range_rows=batch.range_rows)
        cdef bytes keys = batch.keys
        cdef uint64_t offset
        self.open()
        cdef int slot = self.free_slot()
        if slot < 0:
            return False
        ring_reset(self.control, slot)
        if keys is not None:
            offset = ring_allocate(self.control, slot, RING_META, len(keys))
            memcpy(self.reach(slot, RING_META, offset + len(keys)) + offset, <char *>keys, len(keys))
            task.keys = offset << 32 | <uint64_t>len(keys)
        ring_order(self.control, slot, &task)
        self.move(slot, ORDERED)
        self.queue[(self.head + self.pending) % RING_SLOTS] = slot
        self.pending += 1
        self.slots = max(self.slots, slot + 1)
        return True

    def take(self, int64_t timeout_ns):
        """Lease the oldest order's slot, or return None if a request or the timeout comes first."""
        self.open()
        if not self.pending:
            return None
        cdef ring_control *control = self.control
        cdef int slot = self.queue[self.head % RING_SLOTS]
        cdef bint ready = ring_ready(control, slot)
        if not ready and timeout_ns > 0:
            keep_mapped = self.control_mapping
            with nogil:
                ready = ring_await_slot(control, slot, &self.heard, timeout_ns)
            self.open()
            del keep_mapped
        if not ready:
            return None

        cdef uint64_t result = ring_result(control, slot)
        cdef Lease lease = Lease.__new__(Lease)
        cdef char *meta = self.reach(slot, RING_META, (result >> 32) + <uint32_t>result)
        lease.description = PyBytes_FromStringAndSize(meta + (result >> 32), <uint32_t>result)
        lease.nbytes = ring_used(control, slot, RING_DATA, 0)
        lease.address = self.reach(slot, RING_DATA, lease.nbytes)
        lease.mapping = self.mappings[slot * RING_REGIONS + RING_DATA]
        lease.slot = slot
        lease.pool = self
        self.move(slot, LEASED)
        self.held += 1
        self.head += 1
        self.pending -= 1
        return lease

    def await_requests(self, int64_t timeout_ns):
        """Sleep until there are finished requests to look at."""
        self.open()
        cdef ring_control *control = self.control
        keep_mapped = self.control_mapping
        with nogil:
            ring_await(control, &self.heard, timeout_ns)
        del keep_mapped

    def cancel(self):
        """Withdraw all orders without waiting for the workers that are inside them."""
        self.open()
        ring_cancel(self.control)
        while self.pending:
            self.pending -= 1
            self.move(self.queue[(self.head + self.pending) % RING_SLOTS], CANCELLED)

    def draining(self):
        """Whether a worker is still inside a withdrawn order."""
        self.open()
        return any([self.states[slot] == CANCELLED and not ring_ready(self.control, slot)
                    for slot in range(self.slots)])

    def send_request(self, uint32_t worker, uint32_t block, bint can_wait):
        """Have a worker do what is written in a block. Returns the request's ticket."""
        cdef ring_request sent = ring_request(block=block, can_wait=can_wait)
        self.open()
        return ring_send(self.control, worker, &sent)

    def request_done(self, uint32_t ticket):
        self.open()
        return ring_request_done(self.control, ticket) != 0

    def alias(self, int slot, uint64_t nbytes):
        """A second mapping of the first `nbytes` of a slot's arrays, at an address of its own."""
        self.open()
        return self.ring.alias(slot, RING_DATA, nbytes)

    def fenced_slots(self):
        """The slots whose last view has died. Each awaits `release`."""
        return [slot for slot in range(self.slots) if self.states[slot] == FENCED]

    def slots_in_use(self):
        """Those with a batch or a fence."""
        return [slot for slot in range(self.slots) if self.states[slot] >= LEASED]

    def release(self, int slot):
        if 0 <= slot < RING_SLOTS and self.states[slot] == FENCED:
            self.move(slot, FREE)
            self.fenced -= 1

    def stop(self):
        """Ask the workers to leave."""
        if self.control != NULL:
            ring_stop(self.control)

    def close(self):
        """Free the memory, that of held batches when they die. The workers must be gone."""
        if self.control != NULL:
            self.ring.discard_blocks()
            for slot in range(0 if self.ring.keeps_slots else self.slots):
                if self.states[slot] < LEASED:
                    self.ring.discard(slot)
                else:
                    self.mappings[slot * RING_REGIONS + RING_DATA].discard_when_unmapped()
        self.disown()

    def disown(self):
        """Let go of the ring without touching it, as a forked child must."""
        if self.control != NULL:
            self.control = NULL
            self.ring.close()
            self.ring = self.control_mapping = self.mappings = None
