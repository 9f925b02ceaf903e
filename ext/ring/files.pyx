"""Reading a whole file in four system calls, at a fraction of the cost of `open().read()`."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.errno cimport errno
from libc.stdint cimport int64_t

from c_ring cimport *

import os

MAX_FILE_BYTES = 1 << 30


def memory_file(bytes name):
    """The descriptor of an empty memfd. conda's Pythons have no `os.memfd_create`."""
    cdef int fd = sys_memory_named(name)
    if fd < 0:
        raise OSError(errno, os.strerror(errno))
    return fd


def read_file(bytes path):
    cdef const char *name = path
    cdef char *into
    cdef int64_t size, got
    cdef int fd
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
        with nogil:
            got = sys_read_file(fd, into, size)
        if got < 0:
            raise OSError(errno, os.strerror(errno), os.fsdecode(path))
    finally:
        sys_close(fd)
    return content if got == size else content[:got]


def read_ahead(bytes path):
    sys_read_ahead(path)
