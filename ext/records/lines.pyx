"""Finding the lines of a text, and checking what a line of JSON has given."""

from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memchr, memcmp

cdef double LARGEST_EXACT = 2.0 ** 63
cdef enum:
    MARK_BYTES = 3  # Of UTF-8's byte-order mark.

cpdef enum Oddity:
    NONE, HUGE_NUMBER, TOO_DEEP


def line_end(const unsigned char[::1] data not None):
    """The place behind the first newline, or 0 if there is none."""
    cdef void *found = memchr(&data[0], c"\n", data.shape[0]) if data.shape[0] else NULL
    return <const unsigned char *>found + 1 - &data[0] if found else 0


def scan(const unsigned char[::1] data not None, Py_ssize_t start, Py_ssize_t searched,
         Py_ssize_t stop, int64_t line, list bounds, list numbers):
    """Append the bounds and the number of each whole line from `start` to `stop`, unless it is blank.

    The first is number `line`, and has no newline before `searched`. The bounds leave out the line's
    ending and any byte-order mark. Returns the start and the number of the next line.
    """
    if not 0 <= start <= searched <= stop <= data.shape[0]:
        raise ValueError("The range lies outside the data.")
    cdef const unsigned char *found
    cdef Py_ssize_t end, text
    while searched < stop:
        found = <const unsigned char *>memchr(&data[searched], c"\n", stop - searched)
        if not found:
            break
        end = found - &data[0]
        searched = end + 1
        # Files that were joined with `cat` have a mark at the start of each part.
        if end - start >= MARK_BYTES and not memcmp(&data[start], b"\xef\xbb\xbf", MARK_BYTES):
            start += MARK_BYTES
        while end > start and data[end - 1] == c"\r":
            end -= 1
        text = start
        while text < end and (data[text] == c" " or data[text] == c"\t" or data[text] == c"\r"):
            text += 1
        if text < end:
            bounds.append(start)
            bounds.append(end)
            numbers.append(line)
        start = searched
        line += 1
    return start, line


cpdef int oddity(value, int levels) except -1:
    """Whether a JSON value has more `levels`, or a float that may stand for a rounded integer."""
    cdef int worst = Oddity.NONE
    if type(value) is float:
        return Oddity.HUGE_NUMBER if fabs(<double>value) >= LARGEST_EXACT else Oddity.NONE
    if type(value) is not dict and type(value) is not list:
        return Oddity.NONE
    if not levels:
        return Oddity.TOO_DEEP
    if type(value) is dict:
        for item in (<dict>value).values():
            worst = max(worst, oddity(item, levels - 1))
    else:
        for item in <list>value:
            worst = max(worst, oddity(item, levels - 1))
    return worst
