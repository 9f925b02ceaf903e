"""Filling a stream's blocks and finding records in them. `_shards/_summary.py` has the layout."""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from c_ring cimport copy_row


def copy_bytes(unsigned char[::1] into not None, const unsigned char[::1] source not None):
    if into.shape[0] != source.shape[0] or not source.shape[0]:
        raise ValueError("The buffers differ in size, or are empty.")
    copy_row(<char *>&into[0], <const char *>&source[0], source.shape[0])


cdef class Records:
    """Called with block << 32 | number, it gives a view that is good until the block is reused."""

    cdef object ring
    cdef dict mapped
    cdef list superseded
    cdef int head, records_at, bytes_at

    def __init__(self, ring, int head, int records_at, int bytes_at):
        self.ring, self.mapped, self.superseded = ring, {}, []
        self.head, self.records_at, self.bytes_at = head, records_at, bytes_at

    cdef char *reach(self, index, uint64_t nbytes) except NULL:
        cdef tuple entry = self.mapped.get(index)
        if entry is None or <uint64_t>entry[1] < nbytes:
            mapping = self.ring.block(index, nbytes, False)
            self.superseded.append(entry)  # Views of it may be in use. Mappings double in size.
            entry = self.mapped[index] = mapping.address, mapping.nbytes, mapping
        return <char *><uintptr_t>entry[0]

    def __call__(self, uint64_t key):
        index = key >> 32
        cdef int64_t *summary = <int64_t *>self.reach(index, self.head)
        cdef int64_t records = summary[self.records_at], nbytes = summary[self.bytes_at]
        cdef int64_t number = key & <uint64_t>0xffffffffU
        if number >= records:
            raise IndexError(key)
        cdef char *content = self.reach(index, self.head + nbytes + 16 * records) + self.head
        cdef int64_t *bounds = <int64_t *>(content + nbytes) + 2 * number
        return PyMemoryView_FromMemory(content + bounds[0], bounds[1] - bounds[0], PyBUF_READ)
