"""What the geometric ops do to each sample. Their classes in `ops/` describe the arguments."""

from libc.math cimport M_PI, ceil, cos, exp, fabs, floor, log, rint, sin, sqrt, tan
from libc.stdint cimport int64_t

from ringload._native.edits cimport Change
from ringload._native.image cimport View
from ringload._native.rows cimport Call, Rng

from ringload._native.leaves import marks_targets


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


cdef class RandomAffine(Change):
    cdef tuple degrees, translate, scale, shear, center
    cdef str filter
    cdef object fill

    def __init__(self, degrees, translate, scale, shear, str filter, fill, tuple center):
        self.degrees, self.translate, self.scale, self.shear = degrees, translate, scale, shear
        self.filter, self.fill, self.center = filter, fill, center

    cdef change(self, View view, Rng rng):
        cdef int width, height
        cdef double x, y
        width, height = view.size()
        x, y = self.center or (width / 2.0, height / 2.0)
        cdef double turn = radians(rng.uniform(self.degrees[0], self.degrees[1]))
        cdef double to_x = x + rint(rng.uniform(-1, 1) * self.translate[0] * width)
        cdef double to_y = y + rint(rng.uniform(-1, 1) * self.translate[1] * height)
        cdef double scale = rng.uniform(self.scale[0], self.scale[1])
        cdef double slant_x = tan(radians(rng.uniform(self.shear[0], self.shear[1])))
        cdef double slant_y = tan(radians(rng.uniform(self.shear[2], self.shear[3])))
        # Back through the turn, which is clockwise here, then the shear along y and that along x.
        cdef double c = cos(turn) / scale, s = sin(turn) / scale
        cdef double m3 = slant_y * c - s, m4 = slant_y * s + c
        cdef double m0 = c + slant_x * m3, m1 = s + slant_x * m4
        view.warp((m0, m1, x - m0 * to_x - m1 * to_y, m3, m4, y - m3 * to_x - m4 * to_y),
                  width, height, self.filter, "constant", self.fill)


cdef scale_by(View view, double factor, str filter):
    cdef int width, height
    width, height = view.size()
    view.resize(<int>min(max(width * factor, 1), 2 ** 30),  # Which `resize` refuses.
                <int>min(max(height * factor, 1), 2 ** 30), filter)


cdef class ScaleJitter(Change):
    cdef double width, height, least, most
    cdef str filter

    def __init__(self, target_size, scale_range, str filter):
        # The width comes first, as in torchvision.
        (self.width, self.height), (self.least, self.most) = target_size, scale_range
        self.filter = filter

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double fit = min(self.width / width, self.height / height)
        scale_by(view, fit * rng.uniform(self.least, self.most), self.filter)


cdef class RandomShortestSize(Change):
    cdef tuple sizes
    cdef double max_size
    cdef str filter

    def __init__(self, tuple sizes, double max_size, str filter):
        self.sizes, self.max_size, self.filter = sizes, max_size, filter

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double size = self.sizes[rng.below(len(self.sizes))]
        scale_by(view, min(size / min(width, height), self.max_size / max(width, height)),
                 self.filter)


cdef class Letterbox(Change):
    cdef int height, width
    cdef double most
    cdef str filter
    cdef object fill

    def __init__(self, size, double most, str filter, fill):
        (self.height, self.width), self.most, self.filter, self.fill = size, most, filter, fill

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double factor = min(<double>self.width / width, <double>self.height / height, self.most)
        width, height = max(<int>rint(width * factor), 1), max(<int>rint(height * factor), 1)
        view.resize(width, height, self.filter)
        view.crop(centred(width, self.width), centred(height, self.height), self.width, self.height,
                  self.fill)


cdef class RandomZoomOut(Change):
    cdef double least, most
    cdef object fill

    def __init__(self, side_range, fill):
        (self.least, self.most), self.fill = side_range, fill

    cdef change(self, View view, Rng rng):
        cdef int width, height
        width, height = view.size()
        cdef double factor = rng.uniform(self.least, self.most)
        cdef int wide = <int>min(width * factor, 2 ** 30), high = <int>min(height * factor, 2 ** 30)
        cdef int left = <int>rng.uniform(0, wide - width), top = <int>rng.uniform(0, high - height)
        view.crop(-left, -top, wide, high, self.fill)


cdef enum:
    IOU_ROUNDS = 100  # torchvision would go on for ever if no option can be met.


cdef class RandomIoUCrop(Change):
    cdef double least, most, narrowest, widest
    cdef tuple overlaps
    cdef int trials

    def __init__(self, scale, ratio, tuple overlaps, int trials):
        (self.least, self.most), (self.narrowest, self.widest) = scale, ratio
        self.overlaps, self.trials = overlaps, trials

    cdef change(self, View view, Rng rng):
        cdef const double[:, ::1] boxes = view.boxes_to_follow()
        cdef int full_width, full_height, width, height, left, top
        cdef double overlap
        full_width, full_height = view.size()
        for _ in range(IOU_ROUNDS if len(boxes) else 0):
            overlap = self.overlaps[rng.below(len(self.overlaps))]
            if overlap >= 1:
                return
            for _ in range(self.trials):
                width = <int>(full_width * rng.uniform(self.least, self.most))
                height = <int>(full_height * rng.uniform(self.least, self.most))
                if not (width and height and self.narrowest <= <double>width / height <= self.widest):
                    continue
                left = <int>rng.uniform(0, full_width - width)
                top = <int>rng.uniform(0, full_height - height)
                if best_overlap(boxes, left, top, left + width, top + height) >= max(overlap, 0):
                    return view.crop_by_centres(left, top, width, height)


cdef double best_overlap(const double[:, ::1] boxes, int left, int top, int right, int bottom):
    """The greatest IoU of a crop with a box whose centre it holds, or -1 if there is none."""
    cdef double best = -1, x0, y0, x1, y1, shared, area = <double>(right - left) * (bottom - top)
    for row in range(boxes.shape[0]):
        x0, y0, x1, y1 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        if left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom:
            shared = max(min(x1, right) - max(x0, left), 0) * max(min(y1, bottom) - max(y0, top), 0)
            best = max(best, shared / max(area + (x1 - x0) * (y1 - y0) - shared, 1))
    return best


cdef dict marks = {}


cdef bint is_marked(sample, int levels) except -1:
    if type(sample) is dict:
        for value in (<dict>sample).values():
            if is_mark(value, levels):
                return True
    elif type(sample) is tuple or type(sample) is list:
        for value in sample:
            if is_mark(value, levels):
                return True
    return False


cdef inline bint is_mark(value, int levels) except -1:
    if type(value) is dict:
        return levels and is_marked(value, levels - 1)
    found = marks.get(type(value))
    if found is None:
        found = marks[type(value)] = marks_targets(type(value))
    return found is True


cdef class WithTargets(Call):
    """Runs `moving` on a sample whose types show that it has targets, and `plain` on any other."""

    cdef Call plain
    cdef object moving

    def __init__(self, Call plain not None, moving):
        self.plain, self.moving = plain, moving

    cdef object call(self, sample, Rng rng):
        return self.moving(sample, rng) if is_marked(sample, 1) else self.plain.call(sample, rng)

    cdef object call_on_own(self, sample, Rng rng):
        if is_marked(sample, 1):
            return self.moving(sample, rng)
        return self.plain.call_on_own(sample, rng)
