"""The ring's memory: one sparse file, of which each process maps the parts it needs.

The file starts with the control words and the workers' counters. Every region of every slot
has a fixed, very large range after them, so a slot grows without moving: a longer mapping
replaces the old one, which stays valid for as long as anything refers to it. The second half
of the file is divided in the same way among the blocks of a stream.
"""

import os

from cpython.buffer cimport PyBuffer_FillInfo
from libc.errno cimport errno
from libc.stdint cimport uint64_t, uintptr_t

from c_ring cimport *

cdef uint64_t GRANULE = 1 << 16  # The largest page size of any supported system.
cdef uint64_t PAGE = os.sysconf("SC_PAGE_SIZE")
cdef uint64_t REGION_BYTES = <uint64_t>1 << 38
cdef uint64_t UNCHECKED_BYTES = 32 << 20  # Asking how much memory is left takes a while.
cdef uint64_t RANGES = 2 * (RING_SLOTS * RING_REGIONS + 2)

BLOCKS = 1 << 15  # Each takes a mapping, and a process may have about twice as many.


cdef uint64_t granules(uint64_t nbytes) noexcept:
    return (nbytes + GRANULE - 1) // GRANULE * GRANULE


cdef uint64_t pages(uint64_t nbytes) noexcept:
    return (nbytes + PAGE - 1) // PAGE * PAGE


cdef object shortage(str action, uint64_t nbytes):
    cdef int reason = errno
    return MemoryError(
        f"Cannot {action} {nbytes / 2**20:,.1f} MiB of shared memory: {os.strerror(reason)}.")


cdef class Mapping:
    """One shared mapping, unmapped with its last reference."""

    cdef readonly uintptr_t address
    cdef readonly uint64_t nbytes
    cdef int discarding_pid
    cdef bytearray populated  # For each granule.

    def __cinit__(self, int fd, uint64_t offset, uint64_t nbytes):
        self.address = <uintptr_t>sys_map(fd, offset, nbytes)
        if not self.address:
            raise shortage("map", nbytes)
        self.nbytes = nbytes

    def discard_when_unmapped(self):
        self.discarding_pid = sys_pid()

    def populate(self, uint64_t start, uint64_t nbytes):
        """Map the pages of a part that has memory and is about to be written, unless that is done.

        A fault for each takes longer than writing it, and every worker has to map every page.
        """
        cdef uint64_t first = start // GRANULE, stop = granules(start + nbytes) // GRANULE
        if self.populated is None:
            self.populated = bytearray(granules(self.nbytes) // GRANULE)
        if 0 in self.populated[first:stop]:
            self.populated[first:stop] = b"\1" * (stop - first)
            with nogil:
                sys_populate(<void *>(self.address + first * GRANULE), (stop - first) * GRANULE)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, <void *>self.address, self.nbytes, 0, flags)

    def __dealloc__(self):
        if self.address:
            sys_unmap(<void *>self.address, self.nbytes, self.discarding_pid == sys_pid())


cdef class Ring:
    """The shared file. Without `fd` it is created, and this process becomes its trainer.

    `available_memory()` says by how many bytes it may still grow.
    """

    cdef readonly int fd
    cdef readonly Mapping control
    cdef public bint keeps_slots  # Someone else gives their memory back.
    cdef uint64_t region_bytes
    cdef list windows
    cdef dict blocks
    cdef object available_memory

    def __cinit__(self, available_memory, int fd=-1):
        self.available_memory, self.fd = available_memory, fd
        self.blocks = {}
        self.windows = [None] * (RING_SLOTS * RING_REGIONS)
        if fd < 0:
            region_bytes = min(REGION_BYTES, sys_memory_limit() // RANGES // GRANULE * GRANULE)
            if region_bytes < ring_control_bytes():
                raise MemoryError("The file size limit leaves no room for shared memory. "
                                  "Raise it with `ulimit -f unlimited`.")
            self.fd = sys_memory_create(region_bytes * RANGES)
            if self.fd < 0 or sys_lifeline_hold(self.fd) < 0:
                raise OSError(errno, f"Cannot create shared memory: {os.strerror(errno)}")
        self.region_bytes = sys_memory_bytes(self.fd) // RANGES
        self.control = self.committed(0, ring_control_bytes())

    def twin(self):
        """The same file through a descriptor of its own. Closing that ends the workers too."""
        return Ring(self.available_memory, os.dup(self.fd))

    def successor(self):
        """A new ring whose slots have the same memory. The last one and its workers must be gone."""
        sys_memory_discard(self.fd, 0, self.start(0, 0))
        cdef Ring ring = self.twin()
        if sys_lifeline_hold(ring.fd) < 0:
            raise OSError(errno, f"Cannot reuse shared memory: {os.strerror(errno)}")
        ring.keeps_slots = True
        return ring

    cdef Mapping committed(self, uint64_t offset, uint64_t nbytes):
        if sys_memory_commit(self.fd, offset, granules(nbytes)) < 0:
            raise shortage("allocate", nbytes)
        return Mapping(self.fd, offset, granules(nbytes))

    cdef uint64_t start(self, int slot, int region) noexcept nogil:
        return (2 + slot * RING_REGIONS + region) * self.region_bytes

    def counters(self, uint64_t nbytes):
        return self.committed(self.region_bytes, nbytes)

    def window(self, int slot, int region, uint64_t nbytes):
        """A mapping of at least the first `nbytes` of a region, all backed by memory."""
        if self.control is None:
            raise ValueError("The ring is closed.")
        cdef ring_control *control = <ring_control *>self.control.address
        cdef Mapping window = self.windows[slot * RING_REGIONS + region]
        cdef uint64_t have = ring_committed(control, slot, region, 0), need = granules(nbytes)
        cdef int status
        if need > self.region_bytes:
            raise MemoryError(
                f"A batch needs {nbytes / 2**20:,.0f} MiB, and the limit is "
                f"{self.region_bytes / 2**20:,.0f} MiB. Use a smaller batch_size, or raise "
                "`ulimit -f` if it is set.")
        if need > have:
            # The kernel would not refuse, but kill some process.
            if need - have > UNCHECKED_BYTES and need - have > self.available_memory():
                raise MemoryError(f"A batch needs {need / 2**20:,.0f} MiB of shared memory.")
            with nogil:
                status = sys_memory_commit(self.fd, self.start(slot, region) + have, need - have)
            if status < 0:
                raise shortage("allocate", need)
            ring_committed(control, slot, region, need)
        if window is None or window.nbytes < need:
            # Address space is cheap, while a new mapping faults every page in again.
            need = min(2 * need + 16 * GRANULE, self.region_bytes)
            window = Mapping(self.fd, self.start(slot, region), need)
            self.windows[slot * RING_REGIONS + region] = window
        return window

    def alias(self, int slot, int region, uint64_t nbytes):
        """A new mapping of the first `nbytes` of a region, or of all if it is shorter."""
        return Mapping(self.fd, self.start(slot, region), min(granules(nbytes), self.region_bytes))

    cdef uint64_t block_limit(self) noexcept:
        return RANGES // 2 * self.region_bytes // <uint64_t>BLOCKS // GRANULE * GRANULE

    cdef uint64_t block_start(self, uint64_t index) noexcept:
        return RANGES // 2 * self.region_bytes + index * self.block_limit()

    def block(self, uint64_t index, uint64_t nbytes):
        """A mapping of at least the first `nbytes` of a block, which may lack memory."""
        cdef Mapping mapping = self.blocks.get(index)
        if mapping is None or mapping.nbytes < nbytes:
            if nbytes > self.block_limit():
                raise MemoryError(f"A block needs {nbytes:,} bytes. Raise `ulimit -f`.")
            # Small mappings share a page table. Larger ones leave room to grow.
            nbytes = GRANULE if nbytes <= GRANULE else granules(2 * nbytes + 32 * GRANULE)
            mapping = Mapping(self.fd, self.block_start(index), min(nbytes, self.block_limit()))
            self.blocks[index] = mapping
        return mapping

    def resize_block(self, uint64_t index, uint64_t have, uint64_t need):
        """Back `need` bytes of a block with memory, in place of `have`. Returns its new size."""
        need = pages(need)
        if need > self.block_limit():
            raise MemoryError(f"A block needs {need:,} bytes. Raise `ulimit -f`.")
        if need < have:
            sys_memory_discard(self.fd, self.block_start(index) + need, have - need)
        elif need > have:
            if sys_memory_commit(self.fd, self.block_start(index) + have, need - have) < 0:
                raise shortage("allocate", need)
        return need

    def discard_blocks(self):
        sys_memory_discard(self.fd, RANGES // 2 * self.region_bytes, RANGES // 2 * self.region_bytes)

    def discard(self, int slot):
        """Give a slot's memory back. Only for a ring that no worker will write again."""
        sys_memory_discard(self.fd, self.start(slot, 0), RING_REGIONS * self.region_bytes)

    def become_worker(self):
        """End this process as soon as the trainer closes the ring or dies."""
        sys_tune_worker()
        if sys_lifeline_watch(self.fd) < 0:
            raise OSError(errno, f"Cannot start a watchdog thread: {os.strerror(errno)}")

    def close(self):
        self.control, self.blocks = None, {}
        self.windows = [None] * (RING_SLOTS * RING_REGIONS)
        if self.fd >= 0:
            sys_close(self.fd)
            self.fd = -1

    def __dealloc__(self):
        if self.fd >= 0:
            sys_close(self.fd)
