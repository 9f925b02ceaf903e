"""Deferred arrays for the operations that an image's plan cannot express."""

cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from c_augment cimport *
from c_image cimport *
from ringload._native.deferred cimport DeferredArray

import numpy as np

cnp.import_array()

NOISE_LEVELS = 1 << NOISE_BITS
MAX_BOX_SIGMA = BOX_MAX_SIGMA
FILTERS = {"nearest": IMAGE_NEAREST, "bilinear": IMAGE_BILINEAR, "bicubic": IMAGE_BICUBIC}

cdef object FLOAT32 = np.dtype(np.float32)
cdef cnp.ndarray ZEROS = np.zeros(64)
cdef dict BORDERS = {"constant": BORDER_CONSTANT, "edge": BORDER_EDGE, "reflect": BORDER_REFLECT,
                     "symmetric": BORDER_SYMMETRIC}
cdef dict ADJUSTMENTS = {
    "brightness": ADJUST_BRIGHTNESS, "contrast": ADJUST_CONTRAST, "saturation": ADJUST_SATURATION,
    "sharpness": ADJUST_SHARPNESS, "hue": ADJUST_HUE, "posterize": ADJUST_POSTERIZE,
    "solarize": ADJUST_SOLARIZE, "autocontrast": ADJUST_AUTOCONTRAST, "equalize": ADJUST_EQUALIZE,
    "channels": ADJUST_CHANNELS}
cdef dict MIXABLE = {"uint8": IMAGE_U8, "float16": IMAGE_F16, "bfloat16": IMAGE_BF16,
                     "float32": IMAGE_F32, "float64": IMAGE_OTHER}


cdef image_level level = IMAGE_PORTABLE


def use_level(image_level wanted):
    global level
    level = wanted


cdef class Effect(DeferredArray):
    """A kernel writes it from `source`, in place of a Python function."""

    cdef cnp.ndarray source

    def __init__(self, *arguments):
        pass


cdef class Warp(Effect):
    """`pixels` seen through `matrix`, which maps output coordinates to theirs."""

    cdef warp_job job
    cdef cnp.ndarray fill

    def __cinit__(self, cnp.ndarray pixels, tuple matrix, int width, int height, str filter,
                  str border, fill):
        if pixels.ndim < 2 or not pixels.size or not cnp.PyArray_ISCARRAY_RO(pixels):
            raise ValueError("A warp needs a packed image.")
        self.job.type, self.job.filter = type_of(pixels.descr), FILTERS[filter]
        if self.job.filter != IMAGE_NEAREST and self.job.type == IMAGE_OTHER:
            raise TypeError(f"Cannot interpolate {pixels.dtype} pixels. Convert them to "
                            'uint8, uint16 or float32, or use interpolation="nearest".')
        cdef int at
        for at in range(6):
            self.job.m[at] = matrix[at]
        for at in range(0, 6, 3):
            if not (abs(self.job.m[at]) * width + abs(self.job.m[at + 1]) * height
                    + abs(self.job.m[at + 2]) < 2.0 ** 30):
                raise ValueError("The transform reaches too far outside the image.")
        self.source, self.dtype = pixels, pixels.descr
        self.shape = ((height, width, pixels.shape[2]) if pixels.ndim == 3
                      else (height, width) + (<object>pixels).shape[2:])
        self.job.width, self.job.height = pixels.shape[1], pixels.shape[0]
        self.job.channels = cnp.PyArray_SIZE(pixels) // (pixels.shape[0] * pixels.shape[1])
        if self.job.filter == IMAGE_BICUBIC and (
                self.job.type != IMAGE_U8 or self.job.channels > 3 or border != "constant"):
            raise TypeError('A bicubic warp needs grey or RGB uint8 pixels. Use "bilinear".')
        self.fill = ZEROS
        if type(fill) is not int or fill or (
                self.job.channels * cnp.PyArray_ITEMSIZE(pixels) > cnp.PyArray_NBYTES(ZEROS)):
            self.fill = np.empty(self.job.channels, self.dtype)
            self.fill[...] = fill
        self.job.pixels, self.job.fill = <uint8_t *>pixels.data, <uint8_t *>self.fill.data
        self.job.item_bytes, self.job.border = cnp.PyArray_ITEMSIZE(pixels), BORDERS[border]
        self.job.out_width, self.job.out_height, self.job.level = width, height, level

    cdef int write(self, uint8_t *out, object owner) except -1:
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

    cdef int write(self, uint8_t *out, object owner) except -1:
        if min_max(<uint8_t *>self.source.data, type_of(self.source.descr),
                   cnp.PyArray_SIZE(self.source), <float *>out) < 0:
            raise ValueError("MinMax met NaN or infinite values. Replace them in an earlier op.")


cdef class ByteEffect(Effect):
    """An effect that keeps the shape of a uint8 image."""

    cdef byte_image image

    def __cinit__(self, cnp.ndarray pixels not None, *arguments):
        if (pixels.ndim < 2 or not pixels.size or type_of(pixels.descr) != IMAGE_U8
                or not cnp.PyArray_ISCARRAY_RO(pixels)):
            raise ValueError("The effect needs a packed uint8 image.")
        self.source, self.shape, self.dtype = pixels, (<object>pixels).shape, pixels.descr
        self.image = byte_image(<uint8_t *>pixels.data, pixels.shape[1], pixels.shape[0],
                                cnp.PyArray_SIZE(pixels) // (pixels.shape[0] * pixels.shape[1]),
                                level)


cdef class Adjusted(ByteEffect):
    """Grey or RGB `pixels` after one of the ADJUSTMENTS."""

    cdef adjustment kind
    cdef double amount

    def __cinit__(self, pixels, str kind, double amount):
        if self.image.channels not in (1, 3) or not abs(amount) <= 1e6:
            raise ValueError("An adjustment needs 1 or 3 channels, and an amount of at most 1e6.")
        self.kind, self.amount = ADJUSTMENTS[kind], amount

    cdef int write(self, uint8_t *out, object owner) except -1:
        with nogil:
            adjust(&self.image, self.kind, self.amount, out)


cdef class Blurred(ByteEffect):
    """`pixels` under a Gaussian kernel of `width` x `height`."""

    cdef int radius_x, radius_y
    cdef double sigma

    def __cinit__(self, pixels, int width, int height, double sigma):
        self.radius_x, self.radius_y, self.sigma = width // 2, height // 2, sigma
        if not (0 <= self.radius_x < self.image.width and 0 <= self.radius_y < self.image.height):
            raise ValueError("The kernel does not fit the image.")

    cdef int write(self, uint8_t *out, object owner) except -1:
        cdef int status
        with nogil:
            status = blur(&self.image, self.radius_x, self.radius_y, self.sigma, out)
        if status < 0:
            raise MemoryError("Not enough memory to blur the image.")


cdef class BoxBlurred(ByteEffect):
    """`pixels` after Pillow's `ImageFilter.GaussianBlur(sigma)`."""

    cdef double sigma

    def __cinit__(self, pixels, double sigma):
        if not 0 <= sigma <= BOX_MAX_SIGMA:
            raise ValueError(f"sigma must be from 0 to {MAX_BOX_SIGMA}.")
        self.sigma = sigma

    cdef int write(self, uint8_t *out, object owner) except -1:
        cdef int status
        with nogil:
            status = box_blur(&self.image, self.sigma, out)
        if status < 0:
            raise MemoryError("Not enough memory to blur the image.")


cdef class Mapped(ByteEffect):
    """Grey or RGB `pixels`, looked up in a `table` with 256 bytes for each channel."""

    cdef bytes table

    def __cinit__(self, pixels, bytes table not None):
        if self.image.channels not in (1, 3) or len(table) != 256 * self.image.channels:
            raise ValueError("The table does not fit the image.")
        self.table = table

    cdef int write(self, uint8_t *out, object owner) except -1:
        cdef const uint8_t *table = self.table
        with nogil:
            map_levels(&self.image, table, out)


cdef class Patch:
    """A box of `height` rows to paint over an image. `values` is HWC: all the rows, or one."""

    cdef Py_ssize_t left, top, height
    cdef readonly cnp.ndarray values

    def __cinit__(self, Py_ssize_t left, Py_ssize_t top, Py_ssize_t height,
                  cnp.ndarray values not None):
        if left < 0 or top < 0 or values.ndim != 3 or values.shape[0] not in (1, height):
            raise ValueError("The values do not fit the box.")
        self.left, self.top, self.height, self.values = left, top, height, values

    def with_values(self, values):
        return Patch(self.left, self.top, self.height, values)

    def paint(self, uintptr_t address, Py_ssize_t width, Py_ssize_t height, Py_ssize_t channels,
              dtype, bint planar):
        if (self.left + self.values.shape[1] > width or self.top + self.height > height
                or self.values.shape[2] != channels or self.values.dtype != dtype):
            raise ValueError("The patch does not fit the image.")
        cdef cnp.ndarray values = np.ascontiguousarray(
            self.values.transpose(2, 0, 1) if planar else self.values)
        cdef Py_ssize_t pixel = cnp.PyArray_ITEMSIZE(values) * (1 if planar else channels)
        cdef Py_ssize_t rows = self.values.shape[0], row_bytes = self.values.shape[1] * pixel
        cdef Py_ssize_t plane, y
        for plane in range(channels if planar else 1):
            for y in range(self.height):
                memcpy(<char *>address + ((plane * height + self.top + y) * width + self.left) * pixel,
                       values.data + (plane * rows + (y if rows > 1 else 0)) * row_bytes, row_bytes)


def pick_noise(cnp.ndarray levels not None, shape, uint64_t key):
    """An array of random picks from `levels`."""
    if (cnp.PyArray_SIZE(levels) != NOISE_LEVELS or not cnp.PyArray_ISCARRAY_RO(levels)
            or levels.dtype.hasobject):
        raise ValueError(f"Noise needs {NOISE_LEVELS} packed numbers.")
    cdef cnp.ndarray out = np.empty(shape, levels.dtype)
    noise(<uint8_t *>levels.data, cnp.PyArray_ITEMSIZE(levels), key, cnp.PyArray_SIZE(out),
          <uint8_t *>out.data)
    return out


def mix_with_previous(cnp.ndarray batch not None, str type_name, double share):
    """In place, each row keeps `share` of itself and takes the rest from the one before it."""
    cdef image_type kind = MIXABLE[type_name]
    if not (cnp.PyArray_ISCARRAY(batch) and batch.ndim and batch.size and 0 <= share <= 1):
        raise ValueError("Mixing needs a packed, writable batch.")
    cdef size_t rows = batch.shape[0], row_bytes = cnp.PyArray_NBYTES(batch) // rows
    cdef uint8_t *start = <uint8_t *>batch.data
    with nogil:
        mix_rows(start, rows, row_bytes, kind, share)
