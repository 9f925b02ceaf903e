from c_shelf cimport shelf


cdef class Shelf:
    cdef shelf state
