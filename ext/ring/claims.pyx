"""A worker's side of the ring: claiming rows of a slot and writing samples into them.

The first row written to a slot proposes its layout: a signature and, for each leaf, a column or
none. A leaf that does not fit its column exactly becomes an *overflow value*, as does a failure.
A slot without any is finished as it stands.
"""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from c_ring cimport *
from c_text cimport *

import pickle

import numpy as np

from ringload._native.leaves import as_column_value, is_deferred
from ringload._native.samples import flatten

cnp.import_array()

# Overflow values for a whole row carry one of these in place of a leaf's number.
FAILURE = -1
SIGNATURE = -2

cdef enum:
    POPULATED_BYTES = 256 << 10

cdef enum Content:
    ARRAY, TEXT, BYTES, PICKLE

cdef struct Overflow:  # Followed by `ndim` sizes, then `nbytes` of content or of pickled dtype.
    uint64_t before, data, nbytes
    int32_t row, leaf, content, ndim, type_number, largest_character

cdef object INT64 = np.dtype(np.int64), FLOAT64 = np.dtype(np.float64), INT64_SCALAR = np.int64
cdef object deferred_type = None  # The latest that was met.


cdef inline bint defers(value) except -1:
    global deferred_type
    if type(value) is not deferred_type and is_deferred(type(value)):
        deferred_type = type(value)
    return type(value) is deferred_type


cdef inline bint fits(cnp.ndarray column, cnp.ndarray value) noexcept:
    return (value.ndim == column.ndim - 1
            and (not value.ndim
                 or memcmp(value.shape, column.shape + 1, value.ndim * sizeof(cnp.npy_intp)) == 0)
            and cnp.PyArray_EquivArrTypes(column, value))


cdef inline bint would_fit(cnp.ndarray column, tuple shape, cnp.dtype dtype) except -1:
    if len(shape) != column.ndim - 1:
        return False
    for axis in range(len(shape)):
        if <cnp.npy_intp>shape[axis] != column.shape[axis + 1]:
            return False
    return cnp.PyArray_EquivTypes(column.descr, dtype)


cdef inline bint is_plain(cnp.ndarray value) noexcept:
    return cnp.PyArray_ISNUMBER(value) and cnp.PyArray_ISNOTSWAPPED(value)


cdef object spec_of(leaf):
    """The dtype and shape of a leaf's column, or None if it can have none."""
    if not (is_plain(<cnp.ndarray>leaf) if type(leaf) is cnp.ndarray else is_deferred(type(leaf))):
        leaf = as_column_value(leaf)
    return None if leaf is None else (leaf.dtype, leaf.shape)


cdef class Claim:
    """The rows that this worker holds: `count` from `first`, of a batch of `rows`."""

    cdef object ring, control_mapping, layouts, meta_window
    cdef ring_control *control
    cdef ring_claim claim
    cdef uint64_t meta_reach, data_reach
    cdef uint32_t worker, next_request
    cdef list signature
    cdef readonly object layout, data_window
    cdef readonly list columns, data_windows
    cdef readonly bint request_can_wait
    cdef readonly uint64_t epoch, origin, position
    cdef readonly uint32_t ticket, slot, rows, range_rows, first, count

    def __cinit__(self, ring, layouts, uint32_t worker):
        self.worker = worker
        self.ring, self.control_mapping, self.layouts = ring, ring.control, layouts
        self.control = <ring_control *><uintptr_t>ring.control.address

    def take(self, uint32_t ranges, int64_t timeout_ns):
        """Claim up to `ranges` row ranges. Returns 1, 0 if there is no work in time, or -1 to stop."""
        cdef int status
        with nogil:
            status = ring_take(self.control, self.worker, ranges, self.next_request, timeout_ns,
                               &self.claim)
        if status == 1:
            self.begin()
        return status

    cdef begin(self):
        self.epoch, self.origin = self.claim.task.epoch, self.claim.task.origin
        self.position, self.ticket = self.claim.task.position, self.claim.ticket
        self.rows, self.range_rows = self.claim.task.rows, self.claim.task.range_rows
        self.first, self.count, self.slot = self.claim.first, self.claim.count, self.claim.slot
        self.layout = self.columns = self.signature = None
        self.meta_window = self.data_window = None
        self.meta_reach = self.data_reach = 0
        self.data_windows = []

    def put_aside(self):
        """Keep the rows for later, so that `take` may claim more. Returns what `take_up` needs."""
        return PyBytes_FromStringAndSize(<char *>&self.claim, sizeof(ring_claim))

    def take_up(self, bytes aside not None):
        if len(aside) != sizeof(ring_claim):
            raise ValueError("This is no claim.")
        memcpy(&self.claim, <char *>aside, sizeof(ring_claim))
        self.begin()

    def request(self):
        """The block of this worker's next request, or -1. It sets `request_can_wait`."""
        cdef ring_request found
        if not ring_find_request(self.control, self.worker, &self.next_request, &found):
            return -1
        self.request_can_wait = found.can_wait
        return found.block

    def end_request(self):
        ring_end_request(self.control, &self.next_request)

    def cancelled(self):
        return ring_cancelled(self.control, self.claim.ticket) != 0

    def finish(self):
        """Hand the rows in. True if they were the last, so that we must `publish`."""
        return ring_finish(self.control, self.claim.slot, self.claim.count) != 0

    def publish(self, bytes description):
        ring_publish(self.control, self.claim.slot, self.store(description))

    def keys(self):
        return self.load(self.claim.task.keys) if self.claim.task.keys else None

    cdef char *meta_at(self, uint64_t offset, uint64_t nbytes) except NULL:
        if offset + nbytes > self.meta_reach or self.meta_window is None:
            if offset + nbytes >> 32:
                raise MemoryError("The strings and objects of a batch exceed 4 GiB. "
                                  "Use a smaller batch_size, or return arrays.")
            self.meta_window = self.ring.window(
                self.claim.slot, RING_META, (offset + nbytes) | 0xffff)
            self.meta_reach = (offset + nbytes) | 0xffff  # Only once the memory is there.
        return <char *><uintptr_t>self.meta_window.address + offset

    cdef object data_to(self, uint64_t end):
        if end > self.data_reach or self.data_window is None:
            window = self.ring.window(self.claim.slot, RING_DATA, end | 0xffff)
            self.data_reach = end | 0xffff  # Only once the memory is there.
            if window is not self.data_window:
                self.data_window = window
                self.data_windows.append(window)
        return self.data_window

    cdef uint64_t reserve_meta(self, uint64_t nbytes) except? 0:
        # Memory first, so that a refused request leaves room for the report of its failure.
        self.meta_at(ring_used(self.control, self.claim.slot, RING_META, 0), nbytes)
        return ring_allocate(self.control, self.claim.slot, RING_META, nbytes)

    cdef uint64_t store(self, bytes content) except 0:
        cdef uint64_t offset = self.reserve_meta(len(content))
        memcpy(self.meta_at(offset, len(content)), <char *>content, len(content))
        return offset << 32 | <uint64_t>len(content)

    cdef bytes load(self, uint64_t span):
        return PyBytes_FromStringAndSize(self.meta_at(span >> 32, <uint32_t>span), <uint32_t>span)

    cdef uint64_t reserve(self, uint64_t nbytes) except? 0:
        # Memory first, so that a refused request does not count towards the slot's size.
        self.data_to(ring_used(self.control, self.claim.slot, RING_DATA, 0) + nbytes)
        cdef uint64_t offset = ring_allocate(self.control, self.claim.slot, RING_DATA, nbytes)
        self.data_to(offset + nbytes)
        return offset

    def allocate(self, shape, dtype):
        """An uninitialised array in the slot."""
        nbytes = dtype.itemsize
        for size in shape:
            nbytes *= size
        offset = self.reserve(nbytes)
        return np.ndarray(shape, dtype, self.data_window, offset)

    cpdef adopt_layout(self, list signature=None, list leaves=None):
        """Set `layout` and `columns` to the slot's, proposing a sample's if it has none."""
        cdef uint64_t span = ring_layout(self.control, self.claim.slot, 0)
        if not span:
            if signature is None:
                return
            offer = self.store(self.layouts.propose(
                tuple(signature), tuple([spec_of(leaf) for leaf in leaves])))
            span = ring_layout(self.control, self.claim.slot, offer)
        layout = self.layouts.parse(self.load(span), self.rows)
        self.columns = layout.columns(self.data_to(layout.nbytes))
        ring_used(self.control, self.claim.slot, RING_DATA, layout.nbytes)
        self.layout, self.signature = layout, layout.signature
        for column in self.columns:
            if column is not None:
                self.populate(<cnp.ndarray>column)

    cdef populate(self, cnp.ndarray column):
        """The claimed rows, if they are large."""
        cdef uint64_t row_bytes = cnp.PyArray_NBYTES(column) // max(self.rows, 1)
        if self.count * row_bytes >= POPULATED_BYTES:
            start = <uintptr_t>column.data + self.first * row_bytes - self.data_window.address
            self.data_window.populate(start, self.count * row_bytes)

    cdef bint is_flat_like_layout(self, dict sample) except -1:
        """Whether `flatten` would give the slot's signature, and the values as they are."""
        cdef list signature = self.signature
        cdef Py_ssize_t at = 0
        if signature[0] is not dict or len(signature) != 2 + len(sample):
            return False
        cdef tuple keys = signature[1]
        if len(keys) != len(sample):
            return False
        for key, value in sample.items():
            if key != keys[at] or signature[2 + at] is not None or not (
                    type(value) is int or type(value) is cnp.ndarray or type(value) is str
                    or type(value) is INT64_SCALAR or defers(value)):
                return False
            at += 1
        return True

    def write(self, uint32_t row, sample):
        cdef int leaf = 0
        if row >= self.rows:
            raise IndexError(row)
        if self.layout is not None and type(sample) is dict and self.is_flat_like_layout(sample):
            for value in (<dict>sample).values():
                column = self.columns[leaf]
                if column is None or not self.put(<cnp.ndarray>column, row, value):
                    self.spill(row, leaf, np.asarray(value) if type(value) is INT64_SCALAR else value)
                leaf += 1
            return
        cdef list signature = [], leaves = []
        flatten(sample, signature, leaves)
        if self.layout is None:
            self.adopt_layout(signature, leaves)
        if signature != self.signature:
            self.add_overflow(row, SIGNATURE, signature)
            for leaf in range(len(leaves)):
                self.spill(row, leaf, leaves[leaf])
            return
        for leaf in range(len(leaves)):
            column = self.columns[leaf]
            if column is None or not self.put(<cnp.ndarray>column, row, leaves[leaf]):
                self.spill(row, leaf, leaves[leaf])

    cdef bint put(self, cnp.ndarray column, uint32_t row, value) except -1:
        cdef char *into = column.data + row * column.strides[0]
        cdef int too_large
        if type(value) is cnp.ndarray:
            if not fits(column, <cnp.ndarray>value):
                return False
            if cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value):
                copy_row(into, (<cnp.ndarray>value).data, cnp.PyArray_NBYTES(<cnp.ndarray>value))
            else:
                column[row] = value
        elif type(value) is int:
            if column.ndim != 1 or column.descr is not INT64:
                return False
            (<int64_t *>into)[0] = PyLong_AsLongLongAndOverflow(value, &too_large)
            return not too_large
        elif type(value) is INT64_SCALAR:
            if column.ndim != 1 or column.descr is not INT64:
                return False
            cnp.PyArray_ScalarAsCtype(value, into)
        elif type(value) is float:
            if column.ndim != 1 or column.descr is not FLOAT64:
                return False
            (<double *>into)[0] = value
        elif defers(value):
            if not would_fit(column, value.shape, value.dtype):
                return False
            value._render_into(<uintptr_t>into, column)
        else:
            value = as_column_value(value)
            return value is not None and self.put(column, row, value)
        return True

    cdef spill(self, uint32_t row, int leaf, value):
        cdef cnp.ndarray array
        cdef Overflow *entry
        if type(value) is str or type(value) is bytes:
            return self.add_overflow(row, leaf, value)
        if type(value) is cnp.ndarray and is_plain(<cnp.ndarray>value):
            source = value
        elif defers(value):
            source = value
        else:
            source = as_column_value(value)
            if source is None:
                return self.add_overflow(row, leaf, value)

        if type(source) is cnp.ndarray:
            array = source
            offset = self.reserve(cnp.PyArray_NBYTES(array))
            if cnp.PyArray_IS_C_CONTIGUOUS(array):
                copy_row(<char *><uintptr_t>self.data_window.address + <uint64_t>offset,
                         array.data, cnp.PyArray_NBYTES(array))
            else:
                np.ndarray(source.shape, source.dtype, self.data_window, offset)[...] = source
        else:
            array = self.allocate(source.shape, source.dtype)
            offset = <uintptr_t>array.data - self.data_window.address
            source._render_into(<uintptr_t>array.data, array)
        cdef bytes dtype = b"" if is_plain(array) else pickle.dumps(array.descr)
        entry = self.append(row, leaf, ARRAY, array.ndim, <char *>dtype, len(dtype))
        entry.data, entry.type_number = offset, cnp.PyArray_TYPE(array)
        if array.ndim:
            memcpy(entry + 1, array.shape, array.ndim * sizeof(cnp.npy_intp))

    cpdef add_overflow(self, uint32_t row, int leaf, value):
        """Leave any picklable value for the worker that finishes the slot."""
        cdef Py_ssize_t nbytes
        cdef Overflow *entry
        if type(value) is str:
            nbytes = text_bytes(<str>value)
            entry = self.append(row, leaf, TEXT, 0, PyUnicode_DATA(value), nbytes)
            entry.largest_character = PyUnicode_MAX_CHAR_VALUE(value)
        elif type(value) is bytes:
            self.append(row, leaf, BYTES, 0, <char *>value, len(<bytes>value))
        else:
            content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
            self.append(row, leaf, PICKLE, 0, <char *>content, len(content))

    cdef Overflow *append(self, uint32_t row, int leaf, Content content, int ndim,
                          const void *payload, uint64_t nbytes) except NULL:
        cdef uint64_t head = sizeof(Overflow) + ndim * sizeof(cnp.npy_intp)
        cdef uint64_t offset = self.reserve_meta(head + nbytes)
        cdef Overflow *entry = <Overflow *>self.meta_at(offset, head + nbytes)
        entry.row, entry.leaf, entry.content, entry.ndim = row, leaf, content, ndim
        entry.nbytes = nbytes
        memcpy(<char *>entry + head, payload, nbytes)
        entry.before = ring_overflow(self.control, self.claim.slot, offset)
        return entry

    def overflow(self):
        """All overflow values of a finished slot, as {leaf: {row: value}}. Arrays are views of it."""
        cdef uint64_t offset = ring_overflow(self.control, self.claim.slot, 0)
        cdef dict values = {}
        cdef Overflow *entry
        cdef char *payload
        if not offset:
            return values
        cdef char *base = self.meta_at(0, ring_used(self.control, self.claim.slot, RING_META, 0))
        window = self.data_to(ring_used(self.control, self.claim.slot, RING_DATA, 0))
        cdef char *data = <char *><uintptr_t>window.address
        while offset:
            entry = <Overflow *>(base + offset)
            payload = <char *>(entry + 1) + entry.ndim * sizeof(cnp.npy_intp)
            if entry.content == BYTES:
                value = payload[:entry.nbytes]
            elif entry.content == TEXT:
                value = text_from(payload, entry.nbytes, entry.largest_character)
            elif entry.content == PICKLE:
                value = pickle.loads(payload[:entry.nbytes])
            elif entry.nbytes:
                shape = [(<cnp.npy_intp *>(entry + 1))[axis] for axis in range(entry.ndim)]
                value = np.ndarray(shape, pickle.loads(payload[:entry.nbytes]), window, entry.data)
            else:
                value = cnp.PyArray_SimpleNewFromData(
                    entry.ndim, <cnp.npy_intp *>(entry + 1), entry.type_number, data + entry.data)
                cnp.set_array_base(value, window)
            rows = values.get(entry.leaf)
            if rows is None:
                rows = values[entry.leaf] = {}
            (<dict>rows)[entry.row] = value
            offset = entry.before
        return values

    def offset_of(self, cnp.ndarray array):
        """Where an array lies in the slot, or None unless it is there whole and aligned."""
        cdef uintptr_t start = <uintptr_t>array.data, base
        if cnp.PyArray_IS_C_CONTIGUOUS(array) and start % RING_ALIGN == 0:
            for window in self.data_windows:
                base = window.address
                if base <= start < base + <uint64_t>window.nbytes:
                    return start - base
        return None


def stack_rows(list rows, cnp.ndarray out):
    """Copy arrays that have the shape and type of its rows into `out`, which is packed."""
    cdef cnp.ndarray row
    if len(rows) != len(out) or not cnp.PyArray_ISCARRAY(out):
        raise ValueError("The rows do not fit.")
    for number, row in enumerate(rows):
        if fits(out, row) and cnp.PyArray_IS_C_CONTIGUOUS(row):
            copy_row(out.data + <Py_ssize_t>number * out.strides[0], row.data, cnp.PyArray_NBYTES(row))
        else:
            out[number] = row
    return out


def longest_row(list rows):
    """The greatest length, if all are packed vectors of one type of number. Otherwise -1."""
    cdef Py_ssize_t longest = -1
    for row in rows:
        if not (type(row) is cnp.ndarray and cnp.PyArray_NDIM(row) == 1 and is_plain(row)
                and cnp.PyArray_IS_C_CONTIGUOUS(row)
                and cnp.PyArray_TYPE(row) == cnp.PyArray_TYPE(rows[0])):
            return -1
        longest = max(longest, cnp.PyArray_SIZE(row))
    return longest


def copy_row_starts(list rows, cnp.ndarray out):
    """Copy such vectors to the starts of the rows of `out`."""
    cdef cnp.ndarray row
    if not (out.ndim == 2 and 0 <= longest_row(rows) <= out.shape[1] and len(rows) == len(out)
            and cnp.PyArray_ISCARRAY(out) and cnp.PyArray_EquivArrTypes(out, rows[0])):
        raise ValueError("The rows do not fit.")
    for number, row in enumerate(rows):
        memcpy(out.data + <Py_ssize_t>number * out.strides[0], row.data, cnp.PyArray_NBYTES(row))
