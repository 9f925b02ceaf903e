"""The two kinds of tar header. What is invalid gives None."""

from libc.string cimport memcmp

cdef extern from "<string.h>":
    size_t strnlen(const char *text, size_t limit)

cdef enum:
    NAME = 0
    SIZE = 124
    CHECKSUM = 148
    KIND = 156
    MAGIC = 257
    PREFIX = 345
    BLOCK = 512


cdef bytes text(const char *field, size_t limit):
    return field[:strnlen(field, limit)]


cdef number(const char *field, size_t size):
    if <unsigned char>field[0] == 0x80:
        return int.from_bytes(field[1:size], "big")
    cdef long long value = 0
    cdef unsigned char digit
    for digit in text(field, size).strip():
        if not c"0" <= digit <= c"7":
            return None
        value = 8 * value + digit - c"0"
    return value


def header(bytes block not None):
    """The kind, size and name in the first 512 bytes."""
    if len(block) < BLOCK:
        return None
    cdef const char *raw = block
    cdef int at, total = 0
    for at in range(BLOCK):
        total += <unsigned char>raw[at]
    for at in range(CHECKSUM, KIND):
        total += c" " - <unsigned char>raw[at]
    size = number(raw + SIZE, 12)
    if size is None or total != number(raw + CHECKSUM, KIND - CHECKSUM):
        return None
    name = text(raw + NAME, 100)
    if raw[PREFIX] and not memcmp(raw + MAGIC, b"ustar", 6):
        name = text(raw + PREFIX, 155) + b"/" + name
    return <unsigned char>raw[KIND], size, name


def pax(bytes content not None):
    """The records of an extended header, each of which reads "length key=value" and a newline."""
    cdef const char *raw = content
    cdef Py_ssize_t start = 0, end = len(content), at, length
    found = {}
    while start < end and raw[start]:
        at, length = start, 0
        while c"0" <= raw[at] <= c"9" and length <= end:  # A bytes object ends in a zero.
            length, at = 10 * length + raw[at] - c"0", at + 1
        if raw[at] != c" " or not at - start + 1 < length <= end - start:
            return None
        key, equals, value = raw[at + 1 : start + length - 1].partition(b"=")
        if not (key and equals):
            return None
        found[key] = value
        start += length
    return found
