cimport numpy as cnp
from libc.stdint cimport uint8_t


cdef struct Box:
    int left, top, width, height


cdef class Layer:
    cdef readonly tuple shape
    cdef readonly object dtype

    cdef cnp.ndarray part(self, int left, int top, int width, int height)


cdef class Canvas(Layer):
    cdef list tiles
    cdef cnp.ndarray pixel

    cdef int paint(self, Box box, bint mirrored, bint upside_down, affine, cnp.ndarray pixel,
                   bint planar, uint8_t *out) except -1
