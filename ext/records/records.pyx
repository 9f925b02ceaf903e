"""Finding the records of a TFRecord stream, and turning Examples into arrays."""

cimport numpy as cnp
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint8_t, uint64_t

from c_records cimport *
from c_ring cimport stream_bytes, stream_fence

import os

import numpy as np

cnp.import_array()

CRC_METHOD = crc32c_select(os.environ.get("RINGLOAD_SIMD") != "0").decode()
KINDS = (None, "bytes", "float32", "int64")

cdef Py_ssize_t STAGING_BYTES = 128 << 10
cdef dict FLAWS = {FRAME_BAD_LENGTH: "length", FRAME_BAD_PAYLOAD: "content"}
cdef list STORED = [None, None, np.dtype(np.float32), np.dtype(np.int64)]


class NotAnExample(ValueError):
    def __str__(self):
        return ("The record is not an Example or a SequenceExample. "
                "Pass raw=True to get its bytes, and parse them in an op.")


cdef inline span span_of(data) except *:
    """The bytes of a buffer, which the caller keeps alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef span whole = span(<uint8_t *>view.buf, <uint8_t *>view.buf + view.len)
    PyBuffer_Release(&view)
    return whole


cdef inline int64_t sound(int64_t status) except -1:
    if status == MALFORMED:
        raise NotAnExample
    return status


def masked_crc(data):
    cdef span whole = span_of(data)
    return crc32c_masked(whole.at, whole.end - whole.at)


def scan(data, Py_ssize_t offset, Py_ssize_t target, list bounds):
    """Append the start and end of each whole record, as if `data` began at `offset`, up to the
    first that ends at `target` or beyond.

    Returns the bytes that they take, the next record's length if known, and which of its checksums
    is wrong, if any.
    """
    cdef span whole = span_of(data)
    cdef Py_ssize_t at = 0
    cdef uint64_t length
    cdef frame_status status
    while True:
        status = frame_check(whole.at + at, whole.end - whole.at - at, &length)
        if status != FRAME_OK:
            return at, length, FLAWS.get(status)
        bounds.append(offset + at + FRAME_HEAD)
        bounds.append(offset + at + FRAME_HEAD + length)
        at += FRAME_HEAD + length + FRAME_TAIL
        if offset + at >= target:
            return at, 0, None


cdef tuple measure(span feature):
    cdef feature_kind kind = <feature_kind>sound(feature_kind_of(&feature))
    return KINDS[kind], sound(feature_values(feature, kind, NULL, 0)) if kind else 0


def survey(record):
    """For each (name, is a feature list): the (kind, count) of each of its steps, or of itself."""
    cdef span whole = span_of(record), key, value, step
    cdef entry_cursor cursor
    cursor.record, cursor.map.at, cursor.map.end, cursor.sequence = whole, whole.at, whole.at, 0
    found = {}
    while sound(next_entry(&cursor, &key, &value)):
        name = key.at[:key.end - key.at].decode("utf-8", "surrogateescape")
        steps = found[name, cursor.sequence != 0] = [] if cursor.sequence else [measure(value)]
        while cursor.sequence and sound(next_message(&value, 1, &step)):
            steps.append(measure(step))
    return found


cdef class Field:
    """How one feature is read. A `size` or `step_size` of -1 is open."""

    cdef object name, dtype, default
    cdef bytes encoded_name
    cdef tuple shape
    cdef feature_kind kind
    cdef bint raw, sequence, direct
    cdef int64_t size, step_size

    def __init__(self, str name, tuple shape, dtype, default, bint raw, bint sequence):
        self.name, self.shape, self.dtype, self.default = name, shape, dtype, default
        self.encoded_name = name.encode("utf-8", "surrogateescape")
        self.raw, self.sequence = raw, sequence
        self.kind = (KIND_BYTES if raw or dtype is bytes or dtype is str
                     else KIND_FLOAT if dtype.kind == "f" else KIND_INT64)
        self.direct = self.kind != KIND_BYTES and dtype == STORED[self.kind]
        self.size = -1 if None in shape else np.prod(shape, dtype=np.int64)
        self.step_size = -1 if None in shape[1:] else np.prod(shape[1:], dtype=np.int64)

    cdef object wrong(self, str problem):
        return ValueError(f"Feature {self.name!r} {problem}.")

    cdef object values(self, span feature):
        """One Feature, as a flat array or a list of strings; None if it has no kind."""
        cdef feature_kind kind = <feature_kind>sound(feature_kind_of(&feature))
        cdef cnp.ndarray out
        cdef span *items
        cdef int64_t i
        if kind == KIND_NONE:
            return None
        if kind != self.kind:
            raise self.wrong(f"holds {KINDS[kind]} values, not {KINDS[self.kind]}")
        cdef int64_t count = sound(feature_values(feature, kind, NULL, 0))
        cdef cnp.npy_intp size = 2 * count if kind == KIND_BYTES else count
        out = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT32 if kind == KIND_FLOAT else cnp.NPY_INT64, 0)
        feature_values(feature, kind, out.data, count)
        if kind != KIND_BYTES:
            return out if self.direct else self.narrowed(out)
        items = <span *>out.data
        strings = [items[i].at[:items[i].end - items[i].at] for i in range(count)]
        if not self.raw:
            return strings if self.dtype is bytes else [string.decode() for string in strings]
        joined = bytearray().join(strings)
        if len(joined) % self.dtype.itemsize:
            raise self.wrong(f"has {len(joined):,} bytes, which is no whole number of {self.dtype}")
        return np.frombuffer(joined, self.dtype)

    cdef object narrowed(self, stored):
        with np.errstate(over="ignore"):
            narrow = stored.astype(self.dtype)
        lost = narrow != stored if self.kind == KIND_INT64 else np.isinf(narrow) > np.isinf(stored)
        if lost.any():
            raise self.wrong(f"holds {stored[lost.argmax()]}, which does not fit {self.dtype}")
        return narrow

    cdef object nothing(self):
        return [] if self.dtype is bytes or self.dtype is str else np.empty(0, self.dtype)

    cdef object steps(self, span feature_list):
        cdef span step
        steps = []
        while sound(next_message(&feature_list, 1, &step)):
            values = self.values(step)
            steps.append(self.nothing() if values is None else values)
            if self.step_size >= 0 and len(steps[-1]) != self.step_size:
                raise self.wrong(f"has {len(steps[-1])} values in step {len(steps) - 1}, "
                                 f"and its shape {self.shape} needs {self.step_size}")
        if self.step_size < 0:
            ragged = np.empty(len(steps), object)
            for at in range(len(steps)):
                ragged[at] = steps[at]
            return ragged
        if steps and type(steps[0]) is not list:
            return np.concatenate(steps)
        return [string for strings in steps for string in strings] or self.nothing()

    cdef object read(self, span value):
        values = None
        if value.at != NULL:
            values = self.steps(value) if self.sequence else self.values(value)
        if values is None:
            if self.default is not None:
                return self.default.copy() if hasattr(self.default, "copy") else self.default
            if self.size >= 0:
                raise self.wrong("is missing, and has no default")
            values = self.nothing()
        if self.step_size < 0:
            return values if len(values) else np.empty(0, object)
        if len(values) != self.size if self.size >= 0 else len(values) % self.step_size:
            raise self.wrong(f"has {len(values):,} values, which does not fit the shape {self.shape}")
        if len(self.shape) == 1:
            return values
        shape = self.shape if self.size >= 0 else (len(values) // self.step_size, *self.shape[1:])
        if type(values) is list:
            return np.array(values, object).reshape(shape).tolist() if shape else values[0]
        return values.reshape(shape)

    cdef bint read_directly(self, span value, char *out) noexcept:
        """Fill a row with `size` values, if that takes no conversion and nothing is amiss."""
        return (self.direct and not self.sequence and value.at != NULL
                and feature_kind_of(&value) == <int>self.kind
                and feature_values(value, self.kind, out, self.size) == self.size)


cdef class Parser:
    """Reads `fields` by their keys. If `strict`, any other feature is an error."""

    cdef list keys, fields, staging
    cdef wanted_feature *wanted
    cdef bint strict

    def __cinit__(self, dict fields, bint strict):
        cdef Field field
        cdef const uint8_t *name
        self.keys, self.fields, self.strict = list(fields), list(fields.values()), strict
        self.wanted = <wanted_feature *>PyMem_Calloc(len(fields) + 1, sizeof(wanted_feature))
        if self.wanted == NULL:
            raise MemoryError
        for at, field in enumerate(self.fields):
            name = field.encoded_name
            self.wanted[at].name = span(name, name + len(field.encoded_name))
            self.wanted[at].sequence = field.sequence

    def __dealloc__(self):
        PyMem_Free(self.wanted)

    cdef int locate(self, span record) except -1:
        if sound(example_locate(record, self.wanted, len(self.fields))) and self.strict:
            raise ValueError("The record has a feature that the first records lack.")

    def parse(self, record):
        cdef int at
        self.locate(span_of(record))
        return {self.keys[at]: (<Field>self.fields[at]).read(self.wanted[at].value)
                for at in range(len(self.fields))}

    def fill(self, list records, columns):
        """Parse records into the rows of a packed column for each field, all of a fixed shape."""
        cdef cnp.ndarray column
        cdef Field field
        cdef Py_ssize_t first, rows, row_bytes, at
        for field, column in zip(self.fields, columns, strict=True):
            if not (field.size >= 0 and column.descr == field.dtype and cnp.PyArray_ISCARRAY(column)
                    and (<object>column).shape == (len(records), *field.shape)):
                raise ValueError("A column does not fit its feature.")
        if self.staging is None:
            row_bytes = sum([field.size * field.dtype.itemsize for field in self.fields])
            rows = 1 + STAGING_BYTES // max(row_bytes, 1)
            self.staging = [np.empty((rows, *field.shape), field.dtype) for field in self.fields]
        # Rows gather in the cache, and then pass it by on their way to the slot.
        try:
            for first in range(0, len(records), len(self.staging[0])):
                rows = min(len(self.staging[0]), len(records) - first)
                self.stage(records, first, rows)
                for at, column in enumerate(columns):
                    row_bytes = cnp.PyArray_NBYTES(column) // len(records)
                    stream_bytes(column.data + first * row_bytes,
                                 (<cnp.ndarray>self.staging[at]).data, rows * row_bytes, False)
        finally:
            stream_fence()

    cdef int stage(self, list records, Py_ssize_t first, Py_ssize_t rows) except -1:
        cdef cnp.ndarray staged
        cdef Field field
        cdef Py_ssize_t row, at, count = len(self.fields)
        cdef span following
        for row in range(rows):
            self.locate(span_of(records[first + row]))
            # Another worker may have written the next record, and long ago.
            following = span_of(records[min(first + row + 1, len(records) - 1)])
            for at in range(count):
                prefetch(following, at, count)
                field, staged = <Field>self.fields[at], <cnp.ndarray>self.staging[at]
                if not field.read_directly(self.wanted[at].value,
                                           staged.data + row * staged.strides[0]):
                    staged[row] = field.read(self.wanted[at].value)
