"""Deferred arrays for the operations that an image's plan cannot express."""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uintptr_t

from c_image cimport *
from ringload._native.meter cimport current, enter

import numpy as np

cnp.import_array()

cdef object FLOAT32 = np.dtype(np.float32)
cdef cnp.ndarray ZEROS = np.zeros(64)
cdef dict BORDERS = {"constant": BORDER_CONSTANT, "edge": BORDER_EDGE, "reflect": BORDER_REFLECT,
                     "symmetric": BORDER_SYMMETRIC}


cdef class Effect:
    """An immutable deferred array. Its time is booked to the stage that made it."""

    cdef readonly tuple shape
    cdef readonly object dtype
    cdef cnp.ndarray source
    cdef int stage

    def __cinit__(self, *arguments):
        self.stage = current()

    cdef int write(self, uint8_t *out) except -1:
        raise NotImplementedError

    def copy(self):
        return self

    def render(self):
        cdef cnp.ndarray out = np.empty(self.shape, self.dtype)
        self.render_into(<uintptr_t>out.data)
        return out

    cpdef render_into(self, uintptr_t address):
        cdef int caller = enter(self.stage, 0)
        self.write(<uint8_t *>address)
        enter(caller, 0)


cdef class Warp(Effect):
    """`pixels` seen through `matrix`, which maps output coordinates to theirs."""

    cdef warp_job job
    cdef cnp.ndarray fill

    def __cinit__(self, cnp.ndarray pixels, matrix, int width, int height, str filter, str border,
                  fill):
        if pixels.ndim < 2 or not pixels.size or not cnp.PyArray_ISCARRAY_RO(pixels):
            raise ValueError("A warp needs a packed image.")
        self.job.type, self.job.bilinear = type_of(pixels.descr), filter != "nearest"
        if self.job.bilinear and self.job.type == IMAGE_OTHER:
            raise TypeError(f"Cannot interpolate {pixels.dtype} pixels. Convert them to "
                            'uint8, uint16 or float32, or use interpolation="nearest".')
        self.job.m = matrix
        for at in (0, 3):
            if not (abs(self.job.m[at]) * width + abs(self.job.m[at + 1]) * height
                    + abs(self.job.m[at + 2]) < 2.0 ** 30):
                raise ValueError("The transform reaches too far outside the image.")
        self.source, self.dtype = pixels, pixels.descr
        self.shape = (height, width) + (<object>pixels).shape[2:]
        self.job.width, self.job.height = pixels.shape[1], pixels.shape[0]
        self.job.channels = cnp.PyArray_SIZE(pixels) // (pixels.shape[0] * pixels.shape[1])
        self.fill = ZEROS
        if type(fill) is not int or fill or (
                self.job.channels * cnp.PyArray_ITEMSIZE(pixels) > cnp.PyArray_NBYTES(ZEROS)):
            self.fill = np.empty(self.job.channels, self.dtype)
            self.fill[...] = fill
        self.job.pixels, self.job.fill = <uint8_t *>pixels.data, <uint8_t *>self.fill.data
        self.job.item_bytes, self.job.border = cnp.PyArray_ITEMSIZE(pixels), BORDERS[border]
        self.job.out_width, self.job.out_height = width, height

    cdef int write(self, uint8_t *out) except -1:
        with nogil:
            warp(&self.job, out)


cdef class UnitRange(Effect):
    """`values` stretched to [0, 1], as float32."""

    def __cinit__(self, cnp.ndarray values):
        if values.descr.type_num not in (cnp.NPY_UINT8, cnp.NPY_FLOAT32):
            # The offset goes first, as float32 may be too coarse for it.
            wide = values.astype(np.float64)
            values = np.asarray(wide - wide.min(initial=np.inf), np.float32)
        self.source = values if cnp.PyArray_ISCARRAY_RO(values) else values.astype(
            values.dtype.newbyteorder("="), "C")
        self.shape, self.dtype = (<object>values).shape, FLOAT32

    cdef int write(self, uint8_t *out) except -1:
        if min_max(<uint8_t *>self.source.data, type_of(self.source.descr),
                   cnp.PyArray_SIZE(self.source), <float *>out) < 0:
            raise ValueError("MinMax met NaN or infinite values. Replace them in an earlier op.")
