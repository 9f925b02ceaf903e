"""One process's handle on a blob store, which `blob_store.h` describes."""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from c_ring cimport sys_close, sys_read_at
from c_blob_store cimport *

import os


cdef blob_key key_of(bytes key) except *:
    cdef blob_key result
    if len(key) != sizeof(blob_key):
        raise ValueError("A key has 16 bytes.")
    memcpy(&result, <char *>key, sizeof(blob_key))
    return result


def empty_blob_store():
    header = PyBytes_FromStringAndSize(NULL, BLOB_STORE_HEADER)
    blob_store_format(<uint8_t *><char *>header, key_of(os.urandom(16)))
    return header


cdef class BlobStore:
    """Without `max_bytes` it is only read. Raises ValueError if the file is not a blob store."""

    def __cinit__(self):
        self.state.fd = self.state.append_fd = -1

    def __init__(self, path, int64_t max_bytes):
        self.state.max_bytes = max_bytes
        self.state.fd = os.open(path, os.O_RDWR if max_bytes else os.O_RDONLY)
        if max_bytes:
            self.state.append_fd = os.open(path, os.O_WRONLY | os.O_APPEND)
        if blob_store_attach(&self.state) < 0:
            raise ValueError(f"{path} is not a blob store.")

    def get(self, bytes key):
        """A private copy of an entry's content, or None.

        Mapping it would cost each worker more in page faults than the copy does.
        """
        cdef int64_t offset, nbytes = blob_store_find(&self.state, key_of(key), &offset)
        if nbytes < 0:
            return None
        content = PyByteArray_FromStringAndSize(NULL, nbytes)
        return None if sys_read_at(self.state.fd, <char *>content, nbytes, offset) else content

    def put(self, bytes key, bytes content):
        """False if there is no room."""
        return blob_store_put(&self.state, key_of(key), <char *>content, len(content)) == 0

    def __dealloc__(self):
        if self.state.fd >= 0:
            sys_close(self.state.fd)
        if self.state.append_fd >= 0:
            sys_close(self.state.append_fd)
