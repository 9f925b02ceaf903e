# A str as its code units. Copying those is many times quicker than going through UTF-8.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

cdef extern from "Python.h":
    object PyUnicode_New(Py_ssize_t length, uint32_t largest)
    Py_ssize_t PyUnicode_GetLength(object text) except -1
    void *PyUnicode_DATA(object text)
    int PyUnicode_KIND(object text)
    uint32_t PyUnicode_MAX_CHAR_VALUE(object text)


cdef inline Py_ssize_t text_bytes(str text) except -1:
    """Call it before the macros above, since it makes an old-style str ready for them."""
    cdef Py_ssize_t length = PyUnicode_GetLength(text)
    return length * PyUnicode_KIND(text)


cdef inline str text_from(const char *units, Py_ssize_t nbytes, uint32_t largest):
    """`largest` is the original's PyUnicode_MAX_CHAR_VALUE."""
    text = PyUnicode_New(nbytes // (1 if largest < 0x100 else 2 if largest < 0x10000 else 4), largest)
    memcpy(PyUnicode_DATA(text), units, nbytes)
    return text
