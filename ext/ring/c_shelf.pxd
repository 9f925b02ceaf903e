from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "shelf.h" nogil:
    enum:
        SHELF_HEADER

    ctypedef struct shelf_key:
        uint64_t low, high

    ctypedef struct shelf:
        int fd, append_fd
        int64_t max_bytes

    void shelf_format(uint8_t *header, shelf_key salt)
    int shelf_attach(shelf *s)
    int64_t shelf_find(const shelf *s, shelf_key key, int64_t *offset)
    int shelf_put(const shelf *s, shelf_key key, const void *content, size_t nbytes)
