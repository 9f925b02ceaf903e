"""From the cells of a table to a sample, to the columns of a batch, or to records.

A *record* has one row in one piece, so that a shuffle fetches a few cache lines for it and not one
for each column. It lives only in a loader's shared memory:

    a byte for each field     its `State`
    a slot for each field     a single number itself; of any other value, where that ends (uint32)
    those other values        their bytes or, if they are odd, a pickle
"""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from c_ring cimport CACHE_LINE_BYTES
from ringload._native.cells cimport *

import pickle

import numpy as np

cnp.import_array()

cdef extern from *:
    object PyArray_Scalar(void *, cnp.dtype, void *)
    void __builtin_prefetch(const void *, int, int)

cpdef enum Kind:
    FIXED, RAGGED, TEXT, BYTES, OBJECT

cdef enum:
    TILE = 64  # Rows that go through all fields together, while they are in the nearest cache.
    EXPECTED_BYTES = 512  # Of a record.
    CELLS_AHEAD = 24
    END_BYTES = 4
    MAX_RECORD_BYTES = 1 << 30
    NOT_ASCII = 0x80


cdef class Field:
    """How the cells of a column become values.

    Cells hold `dtype`, in the `shape` of a fixed value or of one item of a ragged one. `convert`
    turns such arrays into the user's type. `fill` stands in for the bytes of a null.
    `finish(value)` makes the value of an odd cell, and of a null that has no `fill`.
    """

    cdef Kind kind
    cdef cnp.dtype dtype
    cdef tuple shape
    cdef bytes fill
    cdef object convert, finish
    cdef uint32_t width
    cdef bint is_scalar

    def __init__(self, Kind kind, dtype, tuple shape, bytes fill, convert, finish):
        self.kind, self.dtype, self.shape = kind, np.dtype(dtype), shape
        self.fill, self.convert, self.finish = fill, convert, finish
        self.width = self.dtype.itemsize * int(np.prod(shape))
        self.is_scalar = kind == FIXED and not shape
        if not self.width or (kind == FIXED and fill is not None and len(fill) != self.width):
            raise ValueError("The field has no bytes, or its fill has other ones.")

    cdef inline bint settle(self, Cell *cell) except -1:
        """Whether the value lies in the cell's bytes, once a null has been filled."""
        if cell.state == MISSING and self.fill is not None:
            cell[0] = Cell(self.fill, len(self.fill), PRESENT)
        if cell.state != PRESENT:
            return False
        if cell.nbytes != self.width if self.kind == FIXED else (
                self.kind == RAGGED and cell.nbytes % self.width):
            raise ValueError(f"A cell does not have its column's shape, {self.shape}.")
        return True

    cdef cnp.ndarray new_array(self, tuple leading, allocate):
        make = np.empty if allocate is None or self.convert is not None else allocate
        return make(leading + self.shape, self.dtype)

    cdef object converted(self, array):
        return array if self.convert is None else self.convert(array)


cdef inline void copy(char *into, const char *source, size_t nbytes) noexcept:
    if nbytes == 8:
        memcpy(into, source, 8)
    elif nbytes == 4:
        memcpy(into, source, 4)
    elif nbytes:
        memcpy(into, source, nbytes)


ctypedef fused word:
    uint32_t
    uint64_t


cdef inline bint words_from_records(word *column, const Place *places, Py_ssize_t count,
                                    Py_ssize_t field, Py_ssize_t slot, const char *fill) noexcept:
    cdef word value, filler = 0, mask, nulls = 0
    cdef Py_ssize_t row
    if fill:
        memcpy(&filler, fill, sizeof(word))
    for row in range(count):
        memcpy(&value, <const char *>places[row].base + slot, sizeof(word))
        mask = 0 - <word>(<const uint8_t *>places[row].base)[field]  # All ones if it is MISSING.
        column[row], nulls = value & ~mask | filler & mask, nulls | mask
    return fill or not nulls


cdef bint from_records(char *column, const Place *places, Py_ssize_t count, Py_ssize_t field,
                       Py_ssize_t slot, Py_ssize_t width, const char *fill) noexcept:
    """The short cut for the usual numbers. False for others, and if a null has no fill."""
    cdef Py_ssize_t line
    for line in range(count * width // CACHE_LINE_BYTES):  # The next tile's place.
        __builtin_prefetch(column + count * width + line * CACHE_LINE_BYTES, 1, 3)
    if width == 4:
        return words_from_records(<uint32_t *>column, places, count, field, slot, fill)
    return width == 8 and words_from_records(<uint64_t *>column, places, count, field, slot, fill)


cdef void into_records(char **records, Py_ssize_t count, Run run, Py_ssize_t field, Py_ssize_t slot,
                       Py_ssize_t width) noexcept:
    """Their states are PRESENT so far."""
    cdef Py_ssize_t row
    for row in range(count * width // CACHE_LINE_BYTES):  # There are more columns than prefetchers.
        __builtin_prefetch(run.values + count * width + row * CACHE_LINE_BYTES, 0, 3)
    if width == 4:
        for row in range(count):
            memcpy(records[row] + slot, run.values + 4 * row, 4)
    else:
        for row in range(count):
            copy(records[row] + slot, run.values + width * row, width)
    for row in range(count if run.valid else 0):
        records[row][field] = MISSING * (not bit(run.valid, run.first + row))


cdef inline Py_ssize_t end_at(const char *slot) noexcept:
    cdef uint32_t end
    memcpy(&end, slot, END_BYTES)
    return end


cdef class Layout(Cells):
    """The fields of a table. As `Cells`, it finds them in records: a place is a start and a size."""

    cdef list fields, slots, slots_before
    cdef Py_ssize_t head
    cdef object ragged, texts
    cdef readonly bint is_even
    """All records have the same size."""

    def __init__(self, list fields, ragged, texts):
        """`ragged(values, ends)` and `texts(content, count, is_text)` make columns of a batch."""
        cdef Field field
        self.fields, self.ragged, self.texts = fields, ragged, texts
        self.slots, self.slots_before, self.head, before = [], [], len(fields), -1
        for field in fields:
            self.slots.append(self.head)
            self.slots_before.append(before)
            before = before if field.is_scalar else self.head
            self.head += field.width if field.is_scalar else END_BYTES
        self.is_even = before < 0

    cdef int find(self, int field, const Place *places, Py_ssize_t count, Cell *found) except -1:
        cdef Py_ssize_t row, start, slot = self.slots[field], before = self.slots_before[field]
        cdef bint is_scalar = (<Field>self.fields[field]).is_scalar
        cdef uint32_t width = (<Field>self.fields[field]).width
        cdef const char *record
        for row in range(count):
            record = <const char *>places[row].base
            if is_scalar:
                found[row] = Cell(record + slot, width, <State>record[field])
            else:
                start = self.head if before < 0 else end_at(record + before)
                found[row] = Cell(record + start, end_at(record + slot) - start, <State>record[field])

    cdef object odd_value(self, int field, Place place, Cell cell):
        return pickle.loads(cell.at[:cell.nbytes])

    cdef void expect(self, const Place *places, Py_ssize_t count) noexcept:
        cdef Py_ssize_t row, line, last
        for row in range(count):
            last = min(places[row].index, EXPECTED_BYTES) - 1
            for line in range(last // CACHE_LINE_BYTES + 1):
                __builtin_prefetch(<const char *>places[row].base + line * CACHE_LINE_BYTES, 0, 2)
            __builtin_prefetch(<const char *>places[row].base + last, 0, 2)

    cdef object value(self, Cells cells, int number, Place place):
        cdef Field field = <Field>self.fields[number]
        cdef Cell cell
        cdef cnp.ndarray array
        cells.find(number, &place, 1, &cell)
        if not field.settle(&cell):
            return field.finish(cells.odd_value(number, place, cell) if cell.state == ODD else None)
        if field.kind == TEXT:
            return PyUnicode_DecodeUTF8(cell.at, cell.nbytes, NULL)
        if field.kind == BYTES:
            return PyBytes_FromStringAndSize(cell.at, cell.nbytes)
        if field.is_scalar and field.convert is None:
            return PyArray_Scalar(<void *>cell.at, field.dtype, NULL)
        array = field.new_array(() if field.kind == FIXED else (cell.nbytes // field.width,), None)
        copy(array.data, cell.at, cell.nbytes)
        return field.converted(array)[()] if field.is_scalar else field.converted(array)

    def row_of(self, Chunks chunks not None, int64_t row):
        """A value for each field."""
        cdef Place place
        chunks.locate(row, &place)
        return [self.value(chunks, number, place) for number in range(len(self.fields))]

    def row_in(self, const uint8_t[::1] record not None):
        """The same, from what a `Packer` with this layout has written."""
        cdef Place place = Place(&record[0], len(record))
        return [self.value(self, number, place) for number in range(len(self.fields))]

    def columns_of(self, Chunks chunks not None, const int64_t[:] rows not None, allocate):
        """A column for each field, with arrays from `allocate(shape, dtype)`."""
        cdef cnp.ndarray places = np.empty((len(rows), 2), np.int64)
        cdef Py_ssize_t row
        for row in range(len(rows)):
            chunks.locate(rows[row], <Place *>places.data + row)
        return self.gather(chunks, <Place *>places.data, len(rows), allocate)

    def columns_in(self, const int64_t[:, ::1] spans not None, allocate):
        """The same, from the address and size of each record."""
        return self.gather(self, <const Place *>&spans[0, 0], len(spans), allocate)

    cdef list gather(self, Cells cells, const Place *places, Py_ssize_t count, allocate):
        cdef Field field
        cdef Cell[TILE] found
        cdef Py_ssize_t tile, first, rows
        cdef int number
        # Until their total size is known, there is only a list of the cells that are not fixed.
        cdef list columns = [
            field.new_array((count,), allocate) if field.kind == FIXED
            else np.empty((count, 2), np.int64) for field in self.fields]
        cdef list others = [[] for _ in columns]
        cdef cnp.ndarray column
        for tile in range((count + TILE - 1) // TILE):
            first = tile * TILE
            rows = min(TILE, count - first)
            # In one burst, since the processor then walks several page tables at once.
            cells.expect(places + first + rows, min(TILE, count - first - rows))
            for number in range(len(columns)):
                field, column = <Field>self.fields[number], <cnp.ndarray>columns[number]
                if cells is self and field.is_scalar and from_records(
                        column.data + first * field.width, places + first, rows, number,
                        self.slots[number], field.width, <const char *>field.fill
                        if field.fill is not None else NULL):
                    continue
                if field.kind == FIXED:
                    cells.find(number, places + first, rows, found)
                    store(field, found, first, rows, column.data, <list>others[number])
                else:
                    cells.find(number, places + first, rows, <Cell *>column.data + first)

        for number, field in enumerate(self.fields):
            if field.kind == FIXED:
                made = self.patched(cells, number, places, columns[number], others[number])
            elif field.kind == RAGGED:
                made = self.join_arrays(field, <Cell *>cnp.PyArray_DATA(columns[number]), count,
                                        allocate)
            else:
                made = self.join_texts(field, <Cell *>cnp.PyArray_DATA(columns[number]), count)
            if made is None:
                made = [self.value(cells, number, places[row]) for row in range(count)]
            columns[number] = made
        return columns

    cdef object patched(self, Cells cells, int number, const Place *places, column, list others):
        """This and the next two give None if the values can only be listed."""
        column = (<Field>self.fields[number]).converted(column)
        for row in others:
            value = self.value(cells, number, places[<Py_ssize_t>row])
            if getattr(value, "shape", None) != column.shape[1:]:
                return None
            column[row] = value
        return column

    cdef object join_arrays(self, Field field, Cell *found, Py_ssize_t count, allocate):
        cdef int64_t[::1] ends = np.empty(count, np.int64)
        cdef Py_ssize_t row, items = 0
        for row in range(count):
            if not field.settle(found + row):
                return None
            items += found[row].nbytes // field.width
            ends[row] = items
        cdef cnp.ndarray values = field.new_array((items,), allocate)
        cdef char *into = values.data
        for row in range(count):
            copy(into, found[row].at, found[row].nbytes)
            into += found[row].nbytes
        return self.ragged(field.converted(values), ends.base)

    cdef object join_texts(self, Field field, Cell *found, Py_ssize_t count):
        """In the form that `packing.split_texts` takes."""
        cdef Py_ssize_t row, at, total = 0
        cdef uint8_t bits = 0
        cdef const uint8_t *text
        for row in range(count):
            if not field.settle(found + row) and (found[row].state == ODD or field.kind == OBJECT):
                return None
            found[row].nbytes *= found[row].state == PRESENT
            total += found[row].nbytes
        content = PyBytes_FromStringAndSize(NULL, count * sizeof(int32_t) + total)
        cdef int32_t *sizes = <int32_t *><char *>content
        cdef char *into = <char *>(sizes + count)
        for row in range(count):
            __builtin_prefetch(found[min(row + CELLS_AHEAD, count - 1)].at, 0, 3)
            sizes[row] = <int32_t>found[row].nbytes if found[row].state == PRESENT else -1
            copy(into, found[row].at, found[row].nbytes)
            into += found[row].nbytes
        if field.kind == TEXT:  # Bad text must fail here, where its row can be named.
            text = <const uint8_t *>(sizes + count)
            for at in range(total):
                bits |= text[at]
            for row in range(count if bits & NOT_ASCII else 0):
                PyUnicode_DecodeUTF8(found[row].at, found[row].nbytes, NULL)
        return self.texts(content, count, field.kind == TEXT)


cdef int store(Field field, Cell *found, Py_ssize_t first, Py_ssize_t count, char *column,
               list others) except -1:
    """The rows that are left to Python are zeroed, and added to `others`."""
    cdef Py_ssize_t row, width = field.width
    cdef const char *sources[2]
    cdef int states = PRESENT
    column += first * width
    if field.is_scalar:  # Without a branch on the nulls. Even a null has bytes that can be read.
        for row in range(count):
            states |= found[row].state
        if states == PRESENT:
            for row in range(count):
                copy(column + row * width, found[row].at, width)
            return 0
        if states == MISSING and field.fill is not None:
            sources[<int>MISSING] = field.fill
            for row in range(count):
                sources[<int>PRESENT] = found[row].at
                copy(column + row * width, sources[<int>found[row].state], width)
            return 0
    for row in range(count):
        if field.settle(found + row):
            copy(column + row * width, found[row].at, width)
        else:
            memset(column + row * width, 0, width)
            others.append(first + row)


cdef class Packer:
    """Writes the rows of `chunks` as records. Those of rows i to j take `bounds[j] - bounds[i]`."""

    cdef Layout layout
    cdef Chunks chunks
    cdef cnp.ndarray places
    cdef dict pickles
    cdef readonly cnp.ndarray bounds

    def __init__(self, Layout layout not None, Chunks chunks not None):
        cdef Cell[TILE] found
        cdef Py_ssize_t row, tile, first, rows, count = chunks.rows
        self.layout, self.chunks, self.pickles = layout, chunks, {}
        self.places, self.bounds = np.empty((count, 2), np.int64), np.zeros(count + 1, np.int64)
        cdef int64_t *bounds = <int64_t *>self.bounds.data
        for row in range(count):
            chunks.locate(row, <Place *>self.places.data + row)
        for number in range(len(layout.fields)):
            for tile in range(0 if (<Field>layout.fields[number]).is_scalar
                              else (count + TILE - 1) // TILE):
                first = tile * TILE
                rows = min(TILE, count - first)
                self.find(number, first, rows, found)
                for row in range(rows):
                    bounds[1 + first + row] += found[row].nbytes
        for row in range(count):
            if bounds[1 + row] > MAX_RECORD_BYTES:
                raise ValueError(f"A row exceeds the limit of {<int>MAX_RECORD_BYTES:,} bytes.")
            bounds[1 + row] += bounds[row] + layout.head

    cdef int find(self, int number, Py_ssize_t first, Py_ssize_t count, Cell *found) except -1:
        """An odd cell gets the bytes of its pickle."""
        cdef const Place *places = <Place *>self.places.data + first
        cdef Py_ssize_t row
        cdef bytes content
        self.chunks.find(number, places, count, found)
        for row in range(count):
            if found[row].state == ODD:
                if (content := self.pickles.get((number, first + row))) is None:
                    content = pickle.dumps(self.chunks.odd_value(number, places[row], found[row]), 5)
                    self.pickles[number, first + row] = content
                found[row].at, found[row].nbytes = content, min(len(content), MAX_RECORD_BYTES + 1)

    def write(self, Py_ssize_t start, Py_ssize_t stop, uint8_t[::1] into not None):
        cdef const int64_t *bounds = <int64_t *>self.bounds.data
        if not (0 <= start < stop <= self.chunks.rows and len(into) == bounds[stop] - bounds[start]):
            raise ValueError("The rows do not fit.")
        cdef Cell[TILE] found
        cdef char *records[TILE]
        cdef uint32_t[TILE] ends
        cdef Py_ssize_t row, rows, slot, width, lines, first = start
        cdef const char *ahead
        cdef int number
        cdef Run run
        while first < stop:
            rows = min(TILE, stop - first)
            for row in range(rows):
                records[row] = <char *>&into[0] + bounds[first + row] - bounds[start]
                ends[row] = self.layout.head
                memset(records[row], PRESENT, len(self.layout.fields))
            ahead = <char *>&into[0] + bounds[first + rows] - bounds[start]
            lines = TILE * self.layout.head // CACHE_LINE_BYTES // len(self.layout.fields) + 1
            for number in range(len(self.layout.fields)):
                for row in range(lines):  # The next tile's memory.
                    __builtin_prefetch(ahead + (number * lines + row) * CACHE_LINE_BYTES, 1, 3)
                slot, width = self.layout.slots[number], (<Field>self.layout.fields[number]).width
                if (<Field>self.layout.fields[number]).is_scalar:
                    if self.chunks.run_from(number, first, &run):
                        into_records(records, rows, run, number, slot, width)
                        continue
                    self.chunks.find(number, <Place *>self.places.data + first, rows, found)
                    for row in range(rows):
                        records[row][number] = found[row].state
                        copy(records[row] + slot, found[row].at, found[row].nbytes)
                    continue
                self.find(number, first, rows, found)
                for row in range(rows):
                    records[row][number] = found[row].state
                    copy(records[row] + ends[row], found[row].at, found[row].nbytes)
                    ends[row] += found[row].nbytes
                    memcpy(records[row] + slot, ends + row, END_BYTES)
            first += rows
