"""Reading whole files in four system calls each, at a fraction of the cost of `open().read()`."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyNumber_Index
from libc.errno cimport errno
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from c_ring cimport *


cdef extern from "file_thread.h" nogil:
    ctypedef struct file_thread

    ctypedef struct file_content:
        char *data
        int64_t bytes
        int error

    file_thread *file_thread_new(int64_t max_bytes)
    void file_thread_drop(file_thread *thread)
    bint file_thread_start(file_thread *thread, const char *path)
    bint file_thread_take(file_thread *thread, bint waits, file_content *content)


import os

cnp.import_array()

MAX_FILE_BYTES = 1 << 30


def memory_file(bytes name):
    """The descriptor of an empty memfd. conda's Pythons have no `os.memfd_create`."""
    cdef int fd = sys_memory_named(name)
    if fd < 0:
        raise OSError(errno, os.strerror(errno))
    return fd


cpdef too_large(size):
    return ValueError(f"The file has {size:,} bytes, and the limit for one sample is "
                      f"{MAX_FILE_BYTES:,}. Remove it, or read it in a source of your own.")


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
            raise too_large(size)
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

    cdef content(self, table, index, FileJob job):
        if job is not None:
            return job.file()
        cdef bytes path = (<PathTable?>table).path(index)
        return read_file(path) if self.read is None else self.read(path, index)

    def __call__(self, index):
        return self.sample(PyNumber_Index(index), None)

    def start(self, index, list idle not None):
        """Read a sample that is one local file on a thread, or else return None.

        The thread is a new one or one of `idle`, and goes there afterwards.
        """
        cdef FileJob job = FileJob.__new__(FileJob)
        if self.read is not None or len(self.tables) > 1:
            return None
        try:
            for table in self.tables.values():
                job.path = (<PathTable?>table).path(index)
        except (IndexError, OverflowError):
            return None
        job.samples, job.index, job.idle = self, PyNumber_Index(index), idle
        job.thread = idle.pop() if idle else FileThread()
        return job if job.thread.native and file_thread_start(job.thread.native, job.path) else None

    cdef sample(self, index, FileJob job):
        try:
            sample = {name: self.content(table, index, job) for name, table in self.tables.items()}
        except FileNotFoundError as error:
            if self.why_missing is None or not (reason := self.why_missing(error.filename)):
                raise
            raise FileNotFoundError(error.errno, reason, error.filename) from None
        if self.label_of is not None:
            label = self.label_of(index)
            sample["label"] = label.copy() if isinstance(label, cnp.ndarray) else label
        return sample


cdef class FileThread:
    cdef file_thread *native

    def __cinit__(self):
        self.native = file_thread_new(MAX_FILE_BYTES)

    def __dealloc__(self):
        if self.native:
            file_thread_drop(self.native)


cdef class FileJob:
    """As a `Job`, whose thread would wait for the GIL three times for each file."""

    cdef FileSamples samples
    cdef object index
    cdef bytes path
    cdef FileThread thread  # Until it is done.
    cdef list idle
    cdef file_content content

    def __dealloc__(self):
        free(self.content.data)

    cdef bint take(self, bint waits) except -1:
        cdef bint is_done
        if self.thread is None:
            return True
        if waits:
            with nogil:
                is_done = file_thread_take(self.thread.native, True, &self.content)
        else:
            is_done = file_thread_take(self.thread.native, False, &self.content)
        if is_done:
            self.idle.append(self.thread)
            self.thread = None
        return is_done

    @property
    def is_done(self):
        return self.take(False)

    cpdef wait(self):
        while not self.take(True):
            PyErr_CheckSignals()

    def result(self):
        self.wait()
        return self.samples.sample(self.index, self)

    cdef bytes file(self):
        cdef int error = self.content.error
        if error:
            raise OSError(error, os.strerror(error), os.fsdecode(self.path))
        if not self.content.data:
            raise too_large(self.content.bytes)
        return PyBytes_FromStringAndSize(self.content.data, self.content.bytes)
