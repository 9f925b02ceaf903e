"""What the ops that randomly edit an image's values do to each sample."""

from libc.math cimport exp, log, rint, sqrt
from libc.stdint cimport int64_t

from ringload._native.edits cimport Change
from ringload._native.image cimport Image, View, as_array, as_image, open_array, seems_planar
from ringload._native.rows cimport Rng

from ringload._native.effects import Adjusted, Blurred, Patch, pick_noise
from ringload._native.layers import Edited
from ringload._native.moves import rotation


cpdef adjust(View view, str kind, double amount):
    cdef Image image = view.picture()
    image.start_from(Adjusted(image.interleaved(), kind, amount))


cdef adjust_when_needed(View view, str kind, double amount):
    """For an edit that treats each pixel on its own. A later crop then saves decoding too."""
    cdef Image image = view.picture()
    image.start_from(Edited(image, lambda pixels: Adjusted(pixels, kind, amount).render()))


cdef class Augment(Change):
    """`check(image)` raises if the op does not suit the image's type or channels.

    It is asked whatever the draw, so that no error is rare.
    """

    cdef public object check
    cdef object seen_dtype
    cdef int seen_channels

    cdef Image open(self, value):
        image = as_image(value)
        if image.dtype is not self.seen_dtype or image.channels != self.seen_channels:
            self.check(image)
            self.seen_dtype, self.seen_channels = image.dtype, image.channels
        return image


cdef class Jitter(Augment):
    """Makes each of the adjustments (kind, least amount, greatest), in random order."""

    cdef list adjustments

    def __init__(self, list adjustments):
        self.adjustments = adjustments

    cdef change(self, View view, Rng rng):
        cdef list left = self.adjustments[:]
        while left:
            kind, low, high = left.pop(rng.below(len(left)))
            adjust(view, kind, rng.uniform(low, high))


cdef class Grey(Augment):
    cdef change(self, View view, Rng rng):
        adjust(view, "saturation", 0)


cdef class Solarize(Augment):
    cdef double threshold

    def __init__(self, double threshold):
        self.threshold = threshold

    cdef change(self, View view, Rng rng):
        adjust_when_needed(view, "solarize", self.threshold)


cdef class Distort(Augment):
    """Each adjustment has its bounds, and is made with probability `chance`."""

    cdef dict bounds
    cdef double chance

    def __init__(self, dict bounds, double chance):
        self.bounds, self.chance = bounds, chance

    cdef change(self, View view, Rng rng):
        order = ["brightness", "saturation", "hue"]
        order.insert(1 if rng.chance(0.5) else 3, "contrast")
        for kind in order:
            if rng.chance(self.chance):
                low, high = self.bounds[kind]
                if kind == "contrast":  # It needs the mean of the whole image.
                    adjust(view, kind, rng.uniform(low, high))
                else:
                    adjust_when_needed(view, kind, rng.uniform(low, high))
        if rng.chance(self.chance):
            adjust_when_needed(view, "channels", rng.below(6))


cdef class Blur(Augment):
    cdef int width, height
    cdef double low, high

    def __init__(self, kernel_size, sigma):
        (self.width, self.height), (self.low, self.high) = kernel_size, sigma

    cdef Image open(self, value):
        image = Augment.open(self, value)
        width, height = image.size()
        if self.width // 2 >= width or self.height // 2 >= height:
            raise ValueError(
                f"An image of {width} x {height} pixels is too small for a kernel of "
                f"{self.width} x {self.height}. Resize it first, or lower kernel_size.")
        return image

    cdef change(self, View view, Rng rng):
        cdef Image image = <Image?>view
        cdef double sigma = rng.uniform(self.low, self.high)
        image.start_from(Blurred(image.interleaved(), self.width, self.height, sigma))


cdef class Erase(Augment):
    """`paint(channels, dtype)` gives one pixel or the levels to pick from.

    `noise` is "" for the first, or else says what is picked: each "pixel", or one "colour".
    """

    cdef double least, most, low, high
    cdef object paint
    cdef str noise

    def __init__(self, scale, ratio, paint, str noise):
        self.least, self.most = scale
        self.low, self.high, self.paint, self.noise = log(ratio[0]), log(ratio[1]), paint, noise

    cdef Image open(self, value):
        if type(value) is not Image and seems_planar((value := as_array(value)).shape):
            value = open_array(value.transpose(1, 2, 0))
            value.to_planar()
        return Augment.open(self, value)

    cdef change(self, View view, Rng rng):
        cdef Image image = <Image?>view
        cdef int64_t full_width, full_height, width, height, top, left
        cdef double area, ratio
        full_width, full_height = image.size()
        for _ in range(10):
            area = full_width * full_height * rng.uniform(self.least, self.most)
            ratio = exp(rng.uniform(self.low, self.high))
            height, width = <int64_t>rint(sqrt(area * ratio)), <int64_t>rint(sqrt(area / ratio))
            if height < full_height and width < full_width:
                top = rng.below(full_height - height + 1)
                left = rng.below(full_width - width + 1)
                if width and height:
                    values = self.paint(image.channels, image.dtype)
                    if self.noise == "pixel":
                        values = pick_noise(values, (height, width, image.channels), rng.bits())
                    else:
                        if self.noise:
                            values = pick_noise(values, (1, 1, image.channels), rng.bits())
                        values = values.repeat(width, 1)
                    image.erase(Patch(left, top, height, values))
                return


cdef enum:  # Draws depend on this order.
    IDENTITY, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE,
    BRIGHTNESS, SATURATION, CONTRAST, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, EDITS

cdef tuple FACTORS = ("brightness", "saturation", "contrast", "sharpness")


cdef class Policy(Augment):
    """Makes `count` random edits. Their `magnitude` is below `bins`, and drawn if it is -1."""

    cdef double shear, shift_pixels, shift_share, degrees, factor, lost_bits
    cdef int64_t count, magnitude, bins
    cdef str filter
    cdef object fill

    def __init__(self, limits, count, magnitude, bins, str filter, fill):
        (self.shear, self.shift_pixels, self.shift_share, self.degrees, self.factor,
         self.lost_bits) = limits
        self.count, self.magnitude, self.bins = count, magnitude, bins
        self.filter, self.fill = filter, fill

    cdef change(self, View view, Rng rng):
        cdef int64_t magnitude = rng.below(self.bins) if self.magnitude < 0 else self.magnitude
        for _ in range(self.count):
            self.edit(view, magnitude, rng)

    cdef edit(self, View image, int64_t magnitude, Rng rng):
        cdef int edit = rng.below(EDITS)
        cdef double greatest = self.bins - 1, strength = magnitude / greatest
        cdef double either_way = -strength if rng.chance(0.5) else strength
        if edit == POSTERIZE:
            adjust(image, "posterize", rint(8 - self.lost_bits * strength))
        elif edit == SOLARIZE:
            adjust(image, "solarize", 255 * (greatest - magnitude) / greatest)
        elif edit > SOLARIZE:
            adjust(image, "autocontrast" if edit == AUTOCONTRAST else "equalize", 0)
        elif strength and edit >= BRIGHTNESS:
            adjust(image, FACTORS[edit - BRIGHTNESS], 1 + self.factor * either_way)
        elif strength and edit != IDENTITY:
            self.move(image, edit, either_way)

    cdef move(self, View image, int edit, double strength):
        cdef int width, height, side, shift, left, top
        width, height = image.size()
        cdef str filter = self.filter
        cdef tuple matrix
        if edit == TRANSLATE_X or edit == TRANSLATE_Y:
            side = width if edit == TRANSLATE_X else height
            shift = <int>((self.shift_pixels + self.shift_share * side) * strength)
            left, top = -shift * (edit == TRANSLATE_X), -shift * (edit == TRANSLATE_Y)
            if type(self.fill) is not tuple:  # A crop is the quicker way, but not with a colour.
                return image.crop(left, top, width, height, self.fill)
            filter, matrix = "nearest", (1, 0, left, 0, 1, top)
        elif edit == ROTATE:
            matrix = rotation(self.degrees * strength, width / 2.0, height / 2.0, width / 2.0,
                              height / 2.0)
        elif edit == SHEAR_X:
            matrix = (1, self.shear * strength, 0, 0, 1, 0)
        else:
            matrix = (1, 0, 0, self.shear * strength, 1, 0)
        image.warp(matrix, width, height, filter, "constant", self.fill)
