"""Plain values, such as JSON gives, on their way to another process of the same loader.

A value is a head, followed by its bytes or its items. Unlike a pickle, text is not encoded.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from c_text cimport *

import pickle

cdef enum Kind:  # A pickle starts with none of these.
    NONE, FALSE, TRUE, INTEGER, FLOAT, BYTES, TEXT, LIST, TUPLE, DICT

cdef enum:
    PICKLE_START = 0x80
    MAX_LEVELS = 200
    EARLIER_BITS = 11
    MIN_SHARING_ROWS = 64
    MAX_SHARED_BYTES = 16  # A head and a tail cover all of it.

cdef packed struct Head:
    uint8_t kind
    uint32_t largest  # Of a text's characters.
    int64_t number    # The value, or the bytes or items that follow.


cdef Py_ssize_t size_of(value, int levels) except -1:
    cdef Py_ssize_t total = sizeof(Head), size
    cdef int too_large = 0
    cls = type(value)
    if cls is str:
        return total + text_bytes(<str>value)
    if cls is bytes:
        return total + len(<bytes>value)
    if cls is int:
        PyLong_AsLongLongAndOverflow(value, &too_large)
        return 0 if too_large else total
    if cls is float or cls is bool or value is None:
        return total
    if cls is dict and levels:
        for key, item in (<dict>value).items():
            if not (size := size_of(key, levels - 1)):
                return 0
            total += size
            if not (size := size_of(item, levels - 1)):
                return 0
            total += size
        return total
    if (cls is list or cls is tuple) and levels:
        for item in value:
            if not (size := size_of(item, levels - 1)):
                return 0
            total += size
        return total
    return 0


def packed_bytes(value):
    """0 if it holds anything but dicts, lists, tuples, text, bytes, None and Python's numbers."""
    return size_of(value, MAX_LEVELS)


cdef char *write(char *at, char *end, value) except NULL:
    cdef Head head = Head(NONE, 0, 0)
    cdef const void *content = NULL
    cdef double real
    cls = type(value)
    if cls is str:
        head.kind, head.number = TEXT, text_bytes(<str>value)
        head.largest, content = PyUnicode_MAX_CHAR_VALUE(value), PyUnicode_DATA(value)
    elif cls is bytes:
        head.kind, head.number, content = BYTES, len(<bytes>value), <const char *>value
    elif cls is int:
        head.kind, head.number = INTEGER, value
    elif cls is float:
        head.kind, real = FLOAT, value
        memcpy(&head.number, &real, sizeof(real))
    elif cls is bool:
        head.kind = TRUE if value else FALSE
    elif value is not None:
        head.kind, head.number = DICT if cls is dict else LIST if cls is list else TUPLE, len(value)
    if end - at < <Py_ssize_t>sizeof(Head) + (head.number if content else 0):
        raise ValueError("The value has grown since it was measured.")
    memcpy(at, &head, sizeof(Head))
    at += sizeof(Head)
    if content:
        memcpy(at, content, head.number)
        return at + head.number
    if head.kind == DICT:
        for key, item in (<dict>value).items():
            at = write(write(at, end, key), end, item)
    elif head.kind == LIST or head.kind == TUPLE:
        for item in value:
            at = write(at, end, item)
    return at


def pack(unsigned char[::1] into not None, value):
    """`into` has the value's `packed_bytes`."""
    write(<char *>&into[0], <char *>&into[0] + into.shape[0], value)


cdef object read(const char **at):
    cdef Head head
    cdef double real
    memcpy(&head, at[0], sizeof(Head))
    at[0] += sizeof(Head)
    cdef const char *content = at[0]
    if head.kind == TEXT or head.kind == BYTES:
        at[0] += head.number
        if head.kind == TEXT:
            return text_from(content, head.number, head.largest)
        return PyBytes_FromStringAndSize(content, head.number)
    if head.kind == DICT:
        fields = {}
        for _ in range(head.number):
            key = read(at)
            fields[key] = read(at)
        return fields
    if head.kind == LIST or head.kind == TUPLE:
        items = [read(at) for _ in range(head.number)]
        return items if head.kind == LIST else tuple(items)
    if head.kind == FLOAT:
        memcpy(&real, &head.number, sizeof(real))
        return real
    return head.number if head.kind == INTEGER else None if head.kind == NONE else head.kind == TRUE


def unpack(record):
    """What `pack` has written, or else a pickle. It comes from our own processes alone."""
    cdef const unsigned char[::1] view = record
    cdef const char *at = <const char *>&view[0]
    return pickle.loads(record) if view[0] == PICKLE_START else read(&at)


cdef struct Earlier:
    uint64_t head, tail
    int64_t size, row


cdef inline bint recall(Earlier *table, const char *at, Py_ssize_t size, Py_ssize_t *row) noexcept:
    """Gives the row of an equal text if that is remembered, and else remembers this one."""
    cdef uint64_t head = 0, tail = 0
    cdef Py_ssize_t byte
    if size >= 8:
        memcpy(&head, at, 8)
        memcpy(&tail, at + size - 8, 8)
    for byte in range(size if size < 8 else 0):
        head = head << 8 | <uint8_t>at[byte]
    cdef Earlier *entry = table + ((head + tail * 31) * 0x9E3779B97F4A7C15ULL >> 64 - EARLIER_BITS)
    if entry.head == head and entry.tail == tail and entry.size == size:
        row[0] = entry.row
        return True
    entry[0] = Earlier(head, tail, size, row[0])
    return False


def split_texts(list holder, Py_ssize_t count, bint is_text):
    """`holder[0]` has `count` sizes as int32, with -1 for None, and then the bytes or the UTF-8.

    Short texts that repeat, as categories do, share one object: making them is the trainer's work.
    """
    cdef const int32_t *sizes = <const int32_t *><const char *><bytes?>holder[0]
    cdef const char *at = <const char *>(sizes + count)
    cdef Py_ssize_t row, size, equal
    cdef Earlier[1 << EARLIER_BITS] earlier
    cdef bint shares = count >= MIN_SHARING_ROWS
    memset(earlier, 0, sizeof(earlier) * shares)
    values = [None] * count
    for row in range(count):
        size, equal = sizes[row], row
        if size < 0:
            continue
        if shares and 0 < size <= MAX_SHARED_BYTES and recall(earlier, at, size, &equal):
            values[row] = values[equal]
        else:
            values[row] = (PyUnicode_DecodeUTF8(at, size, NULL) if is_text
                           else PyBytes_FromStringAndSize(at, size))
        at += size
    return values
