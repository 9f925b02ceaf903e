"""Reading whole files in four system calls each, at a fraction of the cost of `open().read()`."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.number cimport PyNumber_Index
from libc.errno cimport errno
from libc.stdint cimport int64_t

from c_ring cimport *

import os

cnp.import_array()

MAX_FILE_BYTES = 1 << 30


def memory_file(bytes name):
    """The descriptor of an empty memfd. conda's Pythons have no `os.memfd_create`."""
    cdef int fd = sys_memory_named(name)
    if fd < 0:
        raise OSError(errno, os.strerror(errno))
    return fd


cpdef bytes read_file(bytes path):
    cdef const char *name = path
    cdef char *into
    cdef int64_t size, got
    cdef int fd, failure
    with nogil:
        fd = sys_open_file(name, &size)
    if fd < 0:
        raise OSError(errno, os.strerror(errno), os.fsdecode(path))
    try:
        if size > MAX_FILE_BYTES:
            raise ValueError(f"The file has {size:,} bytes, and the limit for one sample is "
                             f"{MAX_FILE_BYTES:,}. Remove it, or read it in a source of your own.")
        content = PyBytes_FromStringAndSize(NULL, size)
        into = content
    except BaseException:
        sys_close(fd)
        raise
    with nogil:  # On a network file system, closing too may wait for the server.
        got = sys_read_file(fd, into, size)
        failure = errno
        sys_close(fd)
    if got < 0:
        raise OSError(failure, os.strerror(failure), os.fsdecode(path))
    return content if got == size else content[:got]


cdef inline Py_ssize_t item(cnp.ndarray numbers, Py_ssize_t index) except -1:
    if not -numbers.shape[0] <= index < numbers.shape[0]:
        raise IndexError(f"index {index} is out of bounds for {numbers.shape[0]:,} files")
    return cnp.PyArray_GETITEM(numbers, cnp.PyArray_GETPTR1(numbers, index % numbers.shape[0]))


cdef class PathTable:
    """Called with an index, it gives a path. Each name ends in a NUL, just before its stop."""

    cdef bytes root, names
    cdef cnp.ndarray starts, stops

    def __init__(self, bytes root not None, bytes names not None, starts not None, stops not None):
        self.root, self.names, self.starts, self.stops = root, names, starts, stops

    def __call__(self, index):
        return self.path(index)

    cdef bytes path(self, Py_ssize_t index):
        cdef bytes name = self.names[item(self.starts, index) : item(self.stops, index) - 1]
        return name if (<char *>name)[0] == c"/" else self.root + name


cdef class FileSamples:
    """Called with an index, it gives a file's content for each field, and `label_of(index)`.

    `read(path, index)` stands in for `read_file`. `why_missing(path)` may say more than the system.
    """

    cdef dict tables
    cdef object label_of, read, why_missing

    def __init__(self, dict tables, label_of, read, why_missing=None):
        self.tables, self.label_of, self.read, self.why_missing = tables, label_of, read, why_missing

    cdef content(self, table, index):
        cdef bytes path = (<PathTable?>table).path(index)
        return read_file(path) if self.read is None else self.read(path, index)

    def __call__(self, index):
        index = PyNumber_Index(index)
        try:
            sample = {field: self.content(table, index) for field, table in self.tables.items()}
        except FileNotFoundError as error:
            if self.why_missing is None or not (reason := self.why_missing(error.filename)):
                raise
            raise FileNotFoundError(error.errno, reason, error.filename) from None
        if self.label_of is not None:
            label = self.label_of(index)
            sample["label"] = label.copy() if isinstance(label, cnp.ndarray) else label
        return sample
