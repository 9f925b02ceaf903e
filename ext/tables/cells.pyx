"""Finding the cells of an Arrow table in its buffers, whichever chunks they lie in.

pyarrow's `take` first joins a column's chunks, which costs as much as the whole column is large.
"""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t

from c_arrow cimport *

import numpy as np

cnp.import_array()

cpdef enum Step:  # From a range of an array's items to its child's, or to their bytes.
    VALUES, BITS, BINARY, LIST, FIXED_LIST, DICTIONARY

cdef struct Move:
    int64_t step
    int64_t size  # The items of a fixed list, or else the bytes of a value, an offset or an index.

cdef struct Node:  # One array of one chunk.
    const uint8_t *valid
    const char *values  # Or offsets, or indices.
    const char *content
    int64_t offset, length

cdef enum:
    MAX_CELL_BYTES = 1 << 30
    NODE_WORDS = 5

cdef const char *BOOLEANS = b"\0\1"


cdef class Cells:
    """Rows whose cells can be found: those of an Arrow table, or records."""

    cdef int find(self, int field, const Place *places, Py_ssize_t count, Cell *found) except -1:
        raise NotImplementedError

    cdef object odd_value(self, int field, Place place, Cell cell):
        raise NotImplementedError

    cdef void expect(self, const Place *places, Py_ssize_t count) noexcept:
        """These rows come next."""


cdef inline int64_t number(const char *numbers, int64_t at, int64_t size) noexcept:
    """A negative size stands for an unsigned type."""
    if size == 4:
        return (<const int32_t *>numbers)[at]
    if size == 8 or size == -8:
        return (<const int64_t *>numbers)[at]
    if size == 1:
        return (<const int8_t *>numbers)[at]
    if size == 2:
        return (<const int16_t *>numbers)[at]
    if size == -4:
        return (<const uint32_t *>numbers)[at]
    return (<const uint16_t *>numbers)[at] if size == -2 else (<const uint8_t *>numbers)[at]


cdef inline int follow(const Move *move, const Node *node, int64_t start, State on_null,
                       Cell *cell) except -1:
    """Of a validated array only the first and last offsets are known to be good."""
    cdef int64_t count = 1, at, stop
    cell.at, cell.nbytes = NULL, 0
    while True:
        start += node.offset
        if node.valid:
            for at in range(start, start + count):
                if not bit(node.valid, at):
                    cell.state = on_null
                    return 0
        if move.step == VALUES:
            cell.at, count = node.values + start * move.size, count * move.size
            break
        if move.step == BITS:
            cell.at = BOOLEANS + bit(node.values, start)
            break
        if move.step == FIXED_LIST:
            start, stop, on_null = start * move.size, (start + count) * move.size, ODD
        elif move.step == DICTIONARY:
            start = number(node.values, start, move.size)
            stop = min(start, node[1].length) + 1
        elif count:
            stop = number(node.values, start + count, move.size)
            start, on_null = number(node.values, start, move.size), ODD
        else:
            start = stop = 0
        at = (number(node.values, node.offset + node.length, move.size) if move.step == BINARY
              else node[1].length)
        if not 0 <= start <= stop <= at:
            raise ValueError("An offset or an index in the table lies outside its data.")
        count = stop - start
        if move.step == BINARY:
            cell.at = node.content + start
            break
        move += 1
        node += 1
    if count > MAX_CELL_BYTES:
        raise ValueError(f"A cell has {count:,} bytes, and the limit is {<int>MAX_CELL_BYTES:,}.")
    cell.nbytes, cell.state = count, PRESENT


cdef inline bint found_text(const Node *node, int64_t row, Cell *cell) noexcept:
    """The short cut for a usual string. False for a null, and for what `follow` refuses."""
    cdef const int32_t *offsets = <const int32_t *>node.values + node.offset
    cdef int64_t start = offsets[row], stop = offsets[row + 1]
    if not 0 <= start <= stop <= min(offsets[node.length], start + MAX_CELL_BYTES):
        return False
    cell.at, cell.nbytes, cell.state = node.content + start, stop - start, PRESENT
    return not node.valid or bit(node.valid, node.offset + row)


cdef inline const char *start_of(const void *buffer) noexcept:
    """An empty buffer may be NULL, to which C allows no addition, not even of 0."""
    return <const char *>buffer if buffer else BOOLEANS


cdef int describe(const ArrowArray *array, const Move *moves, Py_ssize_t count,
                  Node *nodes) except -1:
    cdef Py_ssize_t at
    cdef int64_t step
    for at in range(count):
        step = moves[at].step
        if array == NULL or array.n_buffers != 1 + (step != FIXED_LIST) + (step == BINARY):
            raise TypeError("The steps do not fit the column.")
        nodes[at].valid = <const uint8_t *>array.buffers[0] if array.null_count else NULL
        nodes[at].values = start_of(array.buffers[1]) if step != FIXED_LIST else NULL
        nodes[at].content = start_of(array.buffers[2]) if step == BINARY else NULL
        nodes[at].offset, nodes[at].length = array.offset, array.length
        array = array.children[0] if array.n_children else array.dictionary


cdef class Chunks(Cells):
    """A table that has passed `validate()`, with a column for each field.

    `routes` has a list of (Step, size) for each column. The cells of a column without any are odd,
    and so are those with a null inside, and the nulls of the columns in `odd_nulls`.
    `fetch(field, row)` gives an odd cell's value.
    """

    def __init__(self, table, list routes, odd_nulls, fetch):
        cdef ArrowArray chunk
        cdef cnp.ndarray nodes
        cdef Py_ssize_t first
        self.table, self.fetch, self.first_steps = table, fetch, [0]
        for route in routes:
            self.first_steps.append(self.first_steps[-1] + len(route))
        self.null_states = [ODD if n in odd_nulls else MISSING for n in range(len(routes))]
        self.steps = np.array([move for route in routes for move in route], np.int64)
        # A chunk's first node holds only its first row.
        self.stride = 1 + len(self.steps)
        described, starts = [], []
        capsule = table.__arrow_c_stream__()
        cdef ArrowArrayStream *stream = <ArrowArrayStream *>PyCapsule_GetPointer(
            capsule, "arrow_array_stream")
        while True:
            if stream.get_next(stream, &chunk):
                raise ValueError("pyarrow cannot export the table.")
            if chunk.release == NULL:
                break
            try:  # The buffers stay, since they are the table's.
                if chunk.n_children != len(routes):
                    raise TypeError("The steps do not fit the table.")
                nodes = np.empty((self.stride, NODE_WORDS), np.int64)
                (<Node *>nodes.data).offset = self.rows
                for column, route in enumerate(routes):
                    first = self.first_steps[column]
                    describe(chunk.children[column], <Move *>cnp.PyArray_DATA(self.steps) + first,
                             len(route), <Node *>nodes.data + 1 + first)
                described.append(nodes)
                starts.append(self.rows)
                self.rows += chunk.length
            finally:
                chunk.release(&chunk)
        self.nodes, self.starts = np.array(described, np.int64), np.array(starts, np.int64)
        self.chunks = len(starts)

    cdef int run_from(self, int field, int64_t row, Run *run) except -1:
        """False unless all of the field's cells lie one after another."""
        cdef Py_ssize_t first = self.first_steps[field]
        cdef const Move *move = <Move *>cnp.PyArray_DATA(self.steps) + first
        cdef const Node *node = <Node *>cnp.PyArray_DATA(self.nodes) + 1 + first
        if self.chunks != 1 or first == <Py_ssize_t>self.first_steps[field + 1] or move.step != VALUES:
            return False
        run[0] = Run(node.values + (node.offset + row) * move.size, node.valid, node.offset + row)
        return True

    cdef int locate(self, int64_t row, Place *place) except -1:
        if not 0 <= row < self.rows:
            raise IndexError(f"There is no row {row:,} among {self.rows:,}.")
        cdef const int64_t *starts = <int64_t *>cnp.PyArray_DATA(self.starts)
        cdef Py_ssize_t chunk = 0, left = self.chunks, half
        while left > 1:
            half = left >> 1
            chunk += half * (starts[chunk + half] <= row)
            left -= half
        place.base = <Node *>cnp.PyArray_DATA(self.nodes) + chunk * self.stride
        place.index = row - starts[chunk]

    cdef int find(self, int field, const Place *places, Py_ssize_t count, Cell *found) except -1:
        cdef Py_ssize_t row, first = self.first_steps[field]
        cdef const Move *moves = <Move *>cnp.PyArray_DATA(self.steps) + first
        cdef State on_null = self.null_states[field]
        cdef const Node *node
        cdef int64_t at, size
        cdef bint is_text
        if first == <Py_ssize_t>self.first_steps[field + 1]:
            for row in range(count):
                found[row] = Cell(NULL, 0, ODD)
        elif moves.step == VALUES:  # Without a branch on the nulls, which none could predict.
            size = moves.size
            for row in range(count):
                node = <const Node *>places[row].base + 1 + first
                at = node.offset + places[row].index
                found[row].at, found[row].nbytes = node.values + at * size, size
                found[row].state = <State>(not bit(node.valid, at)) if node.valid else PRESENT
        else:
            is_text = moves.step == BINARY and moves.size == 4
            for row in range(count):
                node = <const Node *>places[row].base + 1 + first
                if not (is_text and found_text(node, places[row].index, found + row)):
                    follow(moves, node, places[row].index, on_null, found + row)

    cdef object odd_value(self, int field, Place place, Cell cell):
        return self.fetch(field, (<const Node *>place.base).offset + place.index)
