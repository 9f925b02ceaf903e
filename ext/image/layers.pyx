"""Sources of an image's plan that compute only the part that the plan reads."""

cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from ringload._native.meter cimport current, enter

import numpy as np

from ringload._native.decode_errors import DecodeError

cnp.import_array()


cdef class Layer:
    """It has an HWC `shape` and a `dtype`, and never changes."""

    cdef cnp.ndarray part(self, int left, int top, int width, int height):
        """The pixels of a box that lies inside it, for reading only."""
        raise NotImplementedError

    def render(self):
        return self.part(0, 0, self.shape[1], self.shape[0])


cdef class Edited(Layer):
    """An image after `edit(pixels)`, which gives an array and treats each pixel on its own."""

    cdef object image, edit

    def __init__(self, image, edit):
        self.image, self.edit, self.dtype = image.copy(), edit, image.dtype
        self.shape = image.interleaved_shape()

    cdef cnp.ndarray part(self, int left, int top, int width, int height):
        image = self.image.copy()
        image.crop(left, top, width, height, 0)
        pixels = image.interleaved()
        return pixels if self.edit is None else self.edit(pixels)


cdef class Computed(Layer):
    """`part_of(left, top, width, height)` gives a box. Its time goes to the stage that made this."""

    cdef object part_of
    cdef int stage

    def __init__(self, tuple shape, dtype, part_of):
        self.shape, self.dtype, self.part_of, self.stage = shape, dtype, part_of, current()

    cdef cnp.ndarray part(self, int left, int top, int width, int height):
        cdef int caller = enter(self.stage, 0)
        pixels = np.ascontiguousarray(self.part_of(left, top, width, height), self.dtype)
        if pixels.shape != (height, width) + self.shape[2:]:
            raise ValueError(f"A box of {width} x {height} pixels has shape {pixels.shape}.")
        enter(caller, 0)
        return pixels


cdef class Canvas(Layer):
    """Images on a background of `fill`. A tile is (image, left, top, name), and none overlap.

    If a tile has a name, its errors start with that.
    """

    def __init__(self, tuple shape, dtype, fill, list tiles):
        self.shape, self.dtype, self.tiles = shape, dtype, tiles
        self.pixel = np.empty((1, 1) + shape[2:], dtype)
        self.pixel[...] = fill

    cdef cnp.ndarray part(self, int left, int top, int width, int height):
        cdef cnp.ndarray out = np.empty((height, width) + self.shape[2:], self.dtype)
        self.paint(Box(left, top, width, height), False, False, None, self.pixel, False,
                   <uint8_t *>out.data)
        return out

    cdef int paint(self, Box box, bint mirrored, bint upside_down, affine, cnp.ndarray pixel,
                   bint planar, uint8_t *out) except -1:
        """Write a box of it, as a plan would. `pixel` is the background after `affine`."""
        cdef Py_ssize_t planes = cnp.PyArray_SIZE(pixel) if planar else 1
        cdef Py_ssize_t size = cnp.PyArray_NBYTES(pixel) // planes
        cdef Py_ssize_t stride = box.width * size, plane = stride * box.height, channel
        cdef int left, top, x, y, width, height
        cdef list covered = []
        for image, left, top, name in self.tiles:
            x, y = max(left, box.left), max(top, box.top)
            width = min(left + image.width, box.left + box.width) - x
            height = min(top + image.height, box.top + box.height) - y
            if width <= 0 or height <= 0:
                continue
            image = image.copy()
            image.crop(x - left, y - top, width, height, 0)
            x, y = x - box.left, y - box.top
            if mirrored:
                x = box.width - width - x
                image.flip(True)
            if upside_down:
                y = box.height - height - y
                image.flip(False)
            try:
                if affine is not None:
                    image.rescale_values(affine, pixel.dtype)
                image.write_inside(<size_t>(out + y * stride + x * size), planar, stride, plane)
            except DecodeError as error:
                raise DecodeError(f"{name}: {error}") if name else error from None
            covered.append((x, y, width, height))
        covered.sort()
        for channel in range(planes):
            fill_around(covered, box.width, box.height, <uint8_t *>pixel.data + channel * size,
                        size, out + channel * plane)


cdef int fill_around(list covered, int width, int height, const uint8_t *pixel, Py_ssize_t size,
                     uint8_t *out) except -1:
    """Repeat a pixel of `size` bytes outside the boxes, which are sorted from left to right."""
    cdef bytes line = pixel[:size] * width
    cdef const char *pattern = line
    cdef bint is_flat = line[:size] == line[:1] * size
    cdef int top, bottom, at, x, y, wide, high, row
    cdef uint8_t *into
    edges = sorted({0, height, *[each[1] for each in covered],
                    *[each[1] + each[3] for each in covered]})
    for top, bottom in zip(edges, edges[1:]):
        at = 0
        for x, y, wide, high in [*covered, (width, 0, 0, height)]:
            if y <= top < y + high:
                for row in range(top, bottom if x > at else top):
                    into = out + (<Py_ssize_t>row * width + at) * size
                    if is_flat:
                        memset(into, pixel[0], (x - at) * size)
                    else:
                        memcpy(into, pattern, (x - at) * size)
                at = x + wide
