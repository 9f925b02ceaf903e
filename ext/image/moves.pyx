"""What the geometric ops do to each sample. `ops/_geometry.py` describes the arguments."""

from libc.math cimport M_PI, ceil, cos, exp, fabs, floor, log, rint, sin, sqrt
from libc.stdint cimport int64_t

from ringload._native.edits cimport Change
from ringload._native.image cimport View
from ringload._native.rows cimport Rng


cpdef tuple rotation(double degrees, double x, double y, double to_x, double to_y):
    """The matrix that turns around (x, y), which ends up at (to_x, to_y)."""
    cdef double c = cos(radians(degrees)), s = sin(radians(degrees))
    return c, -s, x - c * to_x + s * to_y, s, c, y - s * to_x - c * to_y


cdef inline double radians(double degrees) noexcept:
    return degrees * (M_PI / 180)


cdef class Flip(Change):
    cdef bint horizontal

    def __init__(self, bint horizontal):
        self.horizontal = horizontal

    cdef change(self, View view, Rng rng):
        view.flip(self.horizontal)


cdef class Resize(Change):
    cdef int height, width
    cdef str filter

    def __init__(self, size, str filter):
        (self.height, self.width), self.filter = size, filter

    cdef change(self, View view, Rng rng):
        view.resize(self.width, self.height, self.filter)


cdef class ResizeShortSide(Change):
    cdef double size, max_size
    cdef str filter

    def __init__(self, double size, double max_size, str filter):
        self.size, self.max_size, self.filter = size, max_size, filter

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double shorter = self.size
        cdef double longer = floor(self.size * max(width, height) / min(width, height))
        if longer > self.max_size:
            shorter, longer = max(1, floor(self.max_size * shorter / longer)), self.max_size
        longer = min(longer, 2 ** 30)  # Which `resize` refuses.
        if width <= height:
            view.resize(<int>shorter, <int>longer, self.filter)
        else:
            view.resize(<int>longer, <int>shorter, self.filter)


cdef inline int centred(int have, int want) noexcept:
    return <int>rint((have - want) / 2.0) if have >= want else -((want - have) // 2)


cdef class CenterCrop(Change):
    cdef int height, width
    cdef object fill

    def __init__(self, size, fill):
        (self.height, self.width), self.fill = size, fill

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        view.crop(centred(width, self.width), centred(height, self.height), self.width, self.height,
                  self.fill)


cdef class RandomCrop(Change):
    cdef int height, width, left, top, right, bottom
    cdef bint pad_if_needed, fills
    cdef object fill
    cdef str mode

    def __init__(self, size, padding, bint pad_if_needed, fill, str mode):
        self.height, self.width = size
        self.left, self.top, self.right, self.bottom = padding
        self.pad_if_needed, self.fill = pad_if_needed, fill
        self.mode, self.fills = mode, mode == "constant"

    cdef change(self, View view, Rng rng):
        cdef int left = self.left, top = self.top, right = self.right, bottom = self.bottom
        cdef int width, height
        width, height = view.size()
        cdef int spare_x = width + left + right - self.width
        cdef int spare_y = height + top + bottom - self.height
        if (spare_x < 0 or spare_y < 0) and not self.pad_if_needed:
            raise ValueError(
                f"An image of {width} x {height} pixels is too small for a crop of "
                f"{self.width} x {self.height}. Resize it first, or set pad_if_needed=True.")
        if spare_x < 0:
            left, right, spare_x = left - spare_x, right - spare_x, -spare_x
        if spare_y < 0:
            top, bottom, spare_y = top - spare_y, bottom - spare_y, -spare_y
        cdef int y = rng.below(spare_y + 1)
        cdef int x = rng.below(spare_x + 1)
        if self.fills:
            view.crop(x - left, y - top, self.width, self.height, self.fill)
        else:
            view.pad(left, top, right, bottom, self.mode)
            view.crop(x, y, self.width, self.height, 0)


cdef class RandomResizedCrop(Change):
    cdef int height, width
    cdef double least, most, narrowest, widest
    cdef str filter

    def __init__(self, size, scale, ratio, str filter):
        (self.height, self.width), self.filter = size, filter
        (self.least, self.most), (self.narrowest, self.widest) = scale, ratio

    cdef change(self, View view, Rng rng):
        self.crop(view, rng)
        view.resize(self.width, self.height, self.filter)

    cdef crop(self, View view, Rng rng):
        cdef int64_t full_width, full_height, width, height, top
        cdef double area, ratio
        full_width, full_height = view.size()
        for _ in range(10):
            area = full_width * full_height * rng.uniform(self.least, self.most)
            ratio = exp(rng.uniform(log(self.narrowest), log(self.widest)))
            width, height = <int64_t>rint(sqrt(area * ratio)), <int64_t>rint(sqrt(area / ratio))
            if 0 < width <= full_width and 0 < height <= full_height:
                top = rng.below(full_height - height + 1)
                return view.crop(rng.below(full_width - width + 1), top, width, height, 0)
        width, height, ratio = full_width, full_height, <double>full_width / full_height
        if ratio < self.narrowest:
            height = max(1, <int64_t>rint(width / self.narrowest))
        elif ratio > self.widest:
            width = max(1, <int64_t>rint(height * self.widest))
        view.crop((full_width - width) // 2, (full_height - height) // 2, width, height, 0)


cdef inline int extent(double centre, double radius) noexcept:
    return <int>(ceil(centre + radius - 1e-9) - floor(centre - radius + 1e-9))


cdef class RandomRotation(Change):
    cdef double low, high
    cdef bint expand
    cdef tuple center
    cdef str filter, border
    cdef object fill

    def __init__(self, degrees, str filter, bint expand, tuple center, fill, str border):
        (self.low, self.high), self.filter, self.expand = degrees, filter, expand
        self.center, self.fill, self.border = center, fill, border

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double degrees = rng.uniform(self.low, self.high), x = width / 2.0, y = height / 2.0
        cdef double c, s
        if self.center and not self.expand:
            x, y = self.center
        cdef double to_x = x, to_y = y
        if self.expand:
            c, s = fabs(cos(radians(degrees))), fabs(sin(radians(degrees)))
            if c < 1e-12:
                width, height = height, width
            else:
                width, height = extent(x, c * x + s * y), extent(y, s * x + c * y)
            to_x, to_y = width / 2.0, height / 2.0
        view.warp(rotation(degrees, x, y, to_x, to_y), width, height, self.filter, self.border,
                  self.fill)
