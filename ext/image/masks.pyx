"""Drawing one mask. Output pixel (x, y) shows the mask's pixel (xs[x], ys[y]), or -1 for padding."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cdef extern from "shapes.h" nogil:
    enum:
        SHAPE_POLYGONS, SHAPE_RUNS, SHAPE_SCALE

    ctypedef struct shape:
        const int32_t *numbers
        ptrdiff_t count
        int width, height

    ctypedef struct shape_view:
        const int32_t *xs
        const int32_t *ys
        int width, height

    int shape_draw(const shape *drawn, const shape_view *view, uint8_t *out)

RUNS = SHAPE_RUNS

cdef double MAX_COORDINATE = 1e8

ctypedef fused item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef extern from "Python.h":
    const char *PyUnicode_AsUTF8(object text) except NULL

cdef enum:
    EXACT_DIGITS = 15


def coordinate(str text not None):
    """`float(text)`, sooner. A few digits and their power of ten are exact, so one division rounds."""
    cdef const char *at = PyUnicode_AsUTF8(text)
    cdef long long digits = 0, scale = 0
    if not 1 < len(text) <= EXACT_DIGITS:
        return float(text)
    while at[0]:
        if c'0' <= at[0] <= c'9':
            digits, scale = 10 * digits + (at[0] - c'0'), 10 * scale
        elif at[0] == c'.' and not scale:
            scale = 1
        else:
            return float(text)
        at += 1
    return <double>digits / <double>(scale or 1)


def pack_polygons(list polygons not None):
    """The bytes of a shape, from lists of x, y, x, y and so on. A point or a line is left out."""
    cdef list polygon
    cdef double value
    cdef Py_ssize_t count = 1
    for polygon in polygons:
        if len(polygon) % 2:
            raise ValueError("a polygon has an odd number of coordinates")
        count += len(polygon) + 1 if len(polygon) > 4 else 0
    cdef bytes packed = PyBytes_FromStringAndSize(NULL, count * sizeof(int32_t))
    cdef int32_t *numbers = <int32_t *><char *>packed
    numbers[0], count = SHAPE_POLYGONS, 1
    for polygon in polygons:
        if len(polygon) > 4:
            numbers[count], count = len(polygon), count + 1
            for value in polygon:
                if not -MAX_COORDINATE < value < MAX_COORDINATE:
                    raise ValueError(f"a polygon has the coordinate {value}")
                numbers[count], count = <int32_t>(<int>SHAPE_SCALE * value + 0.5), count + 1
    return packed


def draw_shape(const int32_t[::1] numbers not None, int width, int height,
               const int32_t[::1] xs not None, const int32_t[::1] ys not None,
               uint8_t[:, ::1] out not None):
    """`numbers` is a shape as shapes.h has it, on an image of `width` x `height`."""
    if out.shape[0] != len(ys) or out.shape[1] != len(xs):
        raise ValueError("The mask does not fit.")
    cdef shape drawn = shape(&numbers[0], len(numbers), width, height)
    cdef shape_view view = shape_view(&xs[0], &ys[0], len(xs), len(ys))
    cdef uint8_t *start = &out[0, 0]
    cdef int status
    with nogil:
        status = shape_draw(&drawn, &view, start)
    if status < 0:
        raise MemoryError("Not enough memory to draw a mask.")


def pick_pixels(const item[:, ::1] mask not None, const int32_t[::1] xs not None,
                const int32_t[::1] ys not None, item fill, item[:, ::1] out not None):
    cdef Py_ssize_t x, y, width = len(xs)
    cdef size_t columns = mask.shape[1]
    cdef const int32_t *inputs = &xs[0]
    cdef const item *row
    cdef item *into
    if out.shape[0] != len(ys) or out.shape[1] != width:
        raise ValueError("The mask does not fit.")
    for y in range(len(ys)):
        into = &out[y, 0]
        if y and ys[y] == ys[y - 1]:
            memcpy(into, into - width, width * sizeof(item))
        elif ys[y] < 0:
            for x in range(width):
                into[x] = fill
        else:
            row = &mask[ys[y], 0]
            for x in range(width):
                into[x] = row[inputs[x]] if <size_t>inputs[x] < columns else fill


cdef enum:
    FIRST_LETTER = 48
    LETTER_BITS = 5
    GOES_ON = 1 << LETTER_BITS
    NEGATIVE = GOES_ON >> 1
    MAX_BITS = 35


def run_lengths(bytes text not None):
    """Unpacks COCO's compressed RLE, as int64.

    A number has five bits in each letter, low ones first. From the fourth on, it is the difference
    from the one two places back.
    """
    found = np.empty(len(text), np.int64)
    cdef int64_t[::1] runs = found
    cdef int64_t number = 0
    cdef Py_ssize_t count = 0
    cdef int bits = 0
    cdef unsigned char letter
    for letter in text:
        letter -= FIRST_LETTER
        if letter >= 2 * GOES_ON or bits >= MAX_BITS:
            raise ValueError("its RLE is not COCO's")
        number |= <int64_t>(letter & (GOES_ON - 1)) << bits
        bits += LETTER_BITS
        if not letter & GOES_ON:
            if letter & NEGATIVE:
                number -= <int64_t>1 << bits
            runs[count] = number + (runs[count - 2] if count > 2 else 0)
            count, number, bits = count + 1, 0, 0
    if bits:
        raise ValueError("its RLE is cut off")
    return found[:count]
