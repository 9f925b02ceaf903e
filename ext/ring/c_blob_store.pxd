from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "blob_store.h" nogil:
    enum:
        BLOB_STORE_HEADER

    ctypedef struct blob_key:
        uint64_t low, high

    ctypedef struct blob_store:
        int fd, append_fd
        int64_t max_bytes

    void blob_store_format(uint8_t *header, blob_key salt)
    int blob_store_attach(blob_store *s)
    int64_t blob_store_find(const blob_store *s, blob_key key, int64_t *offset)
    int blob_store_put(const blob_store *s, blob_key key, const void *content, size_t nbytes)
