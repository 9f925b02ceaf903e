cimport numpy as cnp
from libc.stdint cimport uint8_t

from c_image cimport codec_header, codec_mode, codec_result, image_plan
from ringload._native.layers cimport Canvas

cdef class Image


cdef class View:
    cpdef (int, int) size(self)
    cpdef crop(self, int left, int top, int width, int height, fill)
    cpdef pad(self, int left, int top, int right, int bottom, str mode)
    cpdef resize(self, int width, int height, str filter)
    cpdef flip(self, bint horizontal)
    cpdef warp(self, tuple matrix, int width, int height, str filter, str border, fill)
    cpdef Image picture(self)


cdef class Image(View):
    cdef image_plan plan
    cdef codec_header header
    cdef codec_mode mode
    cdef bint reduce, png, came_planar
    cdef bytes encoded
    cdef object source, source_dtype, affine, rescue
    cdef tuple tail, stores, patches
    cdef int source_width, source_height
    cdef readonly int channels
    cdef readonly object dtype

    cpdef int start_from(self, pixels) except -1
    cdef bint untouched(self) except -1
    cdef int restart(self) except -1
    cdef bint resized(self) noexcept
    cpdef rescale_values(self, cnp.ndarray affine, cnp.dtype dtype)
    cpdef to_planar(self)
    cpdef tuple interleaved_shape(self)
    cdef erase(self, patch)
    cpdef cnp.ndarray interleaved(self)
    cdef int write(self, uint8_t *out, bint planar) except -1
    cdef int paint(self, Canvas canvas, uint8_t *out, bint planar) except -1
    cdef int run(self, uint8_t *out, bint planar, Py_ssize_t stride, Py_ssize_t plane) except -1
    cdef cnp.ndarray decode(self, image_plan *plan, codec_result *decoded)


cpdef Image open_encoded(bytes data, mode, bint reduce, tuple stores, rescue)
cpdef Image open_array(pixels)
cpdef as_array(value)
cpdef Image as_image(value)
cpdef bint seems_planar(tuple shape) except -1
