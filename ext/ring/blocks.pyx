"""Filling a stream's blocks and finding records in them. `_shards/_summary.py` has the layout."""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from c_ring cimport copy_shared

import numpy as np


def copy_bytes(unsigned char[::1] into not None, const unsigned char[::1] source not None):
    if into.shape[0] != source.shape[0] or not source.shape[0]:
        raise ValueError("The buffers differ in size, or are empty.")
    copy_shared(<char *>&into[0], <const char *>&source[0], source.shape[0], False)


def keys_at(const int64_t[:] places not None, const int64_t[::1] ends not None,
            const int64_t[::1] bases not None):
    """Each place, plus the base of the first block that ends behind it."""
    keys = np.empty(len(places), np.int64)
    cdef int64_t[::1] out = keys
    cdef const int64_t *table = &ends[0]
    cdef Py_ssize_t row, block, left, half
    cdef int64_t place
    for row in range(len(places)):
        place, block, left = places[row], 0, len(ends)
        while left > 1:  # Unlike NumPy's search, it has no branch to mispredict.
            half = left >> 1
            block += half * (table[block + half - 1] <= place)
            left -= half
        out[row] = place + bases[block]
    return keys


cdef struct Summary:  # The first words of `_shards/_summary.py`'s.
    int64_t block, records, shard, first, step, repeat, leaf, content_bytes, label_words

cdef struct KnownBlock:
    uint64_t name
    const char *content
    const int64_t *bounds
    int64_t records, start, size, step

cdef enum:  # The columns of a trace, as in `_shards/_records.py`.
    LEAF, SHARD, RECORD, LABEL, VARIANT, TRACE_WORDS

cdef enum:
    BLOCK_SHIFT = 32
    BLOCK_MASK = 0xffff
    KNOWN_BLOCKS = 1024

cdef extern from *:
    void __builtin_prefetch(const void *, int, int)


cdef class Records:
    """Called with a record's key, it gives a view that is good until the block is reused.

    `head` is the size of a block's summary.
    """

    cdef object ring
    cdef dict mapped
    cdef list superseded
    cdef int head

    def __init__(self, ring, int head):
        self.ring, self.head, self.mapped, self.superseded = ring, head, {}, []

    cdef char *reach(self, index, uint64_t nbytes) except NULL:
        cdef tuple entry = self.mapped.get(index)
        if entry is None or <uint64_t>entry[1] < nbytes:
            mapping = self.ring.block(index, nbytes)
            if entry is not None:  # Views of it may be in use. Mappings double in size.
                self.superseded.append(entry)
            entry = self.mapped[index] = mapping.address, mapping.nbytes, mapping
        return <char *><uintptr_t>entry[0]

    cdef Summary *block_of(self, uint64_t key) except NULL:
        """All of it is mapped, up to its labels."""
        index = key >> BLOCK_SHIFT & BLOCK_MASK
        cdef Summary *summary = <Summary *>self.reach(index, self.head)
        if <uint32_t>key >= summary.records:
            raise IndexError(key)
        cdef uint64_t table_bytes = (2 + summary.label_words) * summary.records * sizeof(int64_t)
        return <Summary *>self.reach(index, self.head + summary.content_bytes + table_bytes)

    def __call__(self, uint64_t key):
        cdef Summary *summary = self.block_of(key)
        cdef char *content = <char *>summary + self.head
        cdef int64_t *bounds = <int64_t *>(content + summary.content_bytes) + 2 * <uint32_t>key
        return PyMemoryView_FromMemory(content + bounds[0], bounds[1] - bounds[0], PyBUF_READ)

    def traces(self, const int64_t[:] keys not None):
        """Where each record came from. An op's output has its whole trace as its label."""
        table = np.zeros((len(keys), TRACE_WORDS), np.int64)
        cdef int64_t[:, ::1] traces = table
        cdef Summary *summary
        cdef int64_t *label
        cdef int64_t number
        cdef Py_ssize_t row
        for row in range(len(keys)):
            summary, number = self.block_of(keys[row]), <uint32_t>keys[row]
            label = <int64_t *>(<char *>summary + self.head + summary.content_bytes)
            label += 2 * summary.records + number * summary.label_words
            if summary.label_words == TRACE_WORDS:
                memcpy(&traces[row, 0], label, TRACE_WORDS * sizeof(int64_t))
                continue
            traces[row, <int>LEAF] = summary.leaf
            traces[row, <int>SHARD] = summary.shard
            traces[row, <int>RECORD] = summary.first + number * summary.step
            traces[row, <int>LABEL] = label[0] if summary.label_words else 0
        return table


cdef class RecordList:
    """The records of some keys, as a sequence."""

    cdef Records records
    cdef const int64_t[:] keys

    def __init__(self, Records records not None, const int64_t[:] keys not None):
        self.records, self.keys = records, keys

    def __len__(self):
        return len(self.keys)

    def __getitem__(self, Py_ssize_t row):
        return self.records(self.keys[row])

    def spans(self, bint are_even=False):
        """The address and the size of each.

        If a block's records are sure to be of one size and evenly spaced, their bounds need not be
        fetched from memory.
        """
        table = np.empty((len(self.keys), 2), np.int64)
        cdef int64_t[:, ::1] spans = table
        cdef KnownBlock[KNOWN_BLOCKS] known
        cdef KnownBlock *block
        cdef const int64_t *bounds
        cdef uint64_t key
        cdef Py_ssize_t row
        memset(known, 0, sizeof(known))
        for row in range(len(self.keys)):
            key = self.keys[row]
            block = known + (key >> BLOCK_SHIFT) % KNOWN_BLOCKS
            if block.name != key >> BLOCK_SHIFT or <uint32_t>key >= block.records:
                self.look_up(key, block)
            if are_even:
                spans[row, 0] = <uintptr_t>block.content + block.start + <uint32_t>key * block.step
                spans[row, 1] = block.size
            else:
                bounds = block.bounds + 2 * <uint32_t>key
                __builtin_prefetch(bounds, 0, 2)
                spans[row, 0], spans[row, 1] = <uintptr_t>block.content, <uintptr_t>bounds
        for row in range(0 if are_even else len(self.keys)):  # By now the bounds have arrived.
            bounds = <int64_t *><uintptr_t>spans[row, 1]
            spans[row, 0] += bounds[0]
            spans[row, 1] = bounds[1] - bounds[0]
        return table

    cdef int look_up(self, uint64_t key, KnownBlock *block) except -1:
        cdef Summary *summary = self.records.block_of(key)
        block.name, block.records = key >> BLOCK_SHIFT, summary.records
        block.content = <char *>summary + self.records.head
        block.bounds = <int64_t *>(block.content + summary.content_bytes)
        block.start, block.size = block.bounds[0], block.bounds[1] - block.bounds[0]
        block.step = block.bounds[2] - block.start if summary.records > 1 else 0


cdef class Parsed:
    """Called with a record's key, it gives `parse(record)`."""

    cdef object records, parse

    def __init__(self, records, parse):
        self.records, self.parse = records, parse

    def __call__(self, key):
        return self.parse(self.records(key))
