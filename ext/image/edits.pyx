"""What built-in ops do to each sample, without the interpreter: here, those that draw nothing.

An op's class checks its arguments and makes one of these. They call back only for a rare case, or
for an answer that they then keep.
"""

cimport numpy as cnp

from ringload._native.image cimport as_array, as_image, open_array, open_encoded

from ringload._native.clips import Clip, as_clip
from ringload._native.decode_errors import DecodeError
from ringload._native.effects import UnitRange
from ringload._native.image import seems_a_clip

cnp.import_array()


cdef inline clip_of(value):
    """`as_clip`, without the interpreter for an image."""
    if type(value) is Image or (type(value) is not Clip and len(getattr(value, "shape", ())) < 4):
        return None
    return as_clip(value)


cdef class Change(Call):
    """Changes an image's plan with probability `p`. A subclass defines `change`."""

    cdef Image open(self, value):
        return as_image(value)

    cdef change(self, View view, Rng rng):
        raise NotImplementedError

    cpdef apply(self, View view, Rng rng):
        if self.p == 1 or rng.chance(self.p):
            self.change(view, rng)

    cdef object call(self, value, Rng rng):
        if (clip := clip_of(value)) is not None:
            return clip.edited(self, rng)
        image = self.open(value)
        self.apply(image, rng)
        return image


cdef class Open(Call):
    """`open_encoded`. What it does not take, or finds damaged, goes to `otherwise(data, rng)`."""

    cdef object mode, rescue, otherwise
    cdef tuple stores
    cdef bint reduce

    def __init__(self, mode, bint reduce, tuple stores, rescue, otherwise):
        self.mode, self.reduce, self.stores = mode, reduce, stores
        self.rescue, self.otherwise = rescue, otherwise

    cdef object call(self, data, Rng rng):
        if type(data) is bytes:
            try:
                image = open_encoded(data, self.mode, self.reduce, self.stores, self.rescue)
                if image is not None:
                    return image
            except DecodeError:
                pass
        return self.otherwise(data, rng)


cdef class Rescale(Call):
    """`Image.rescale_values` with `affine_for(dtype, channels)`.

    If that is `uniform`, it suits any layout, such as T x C x H x W.
    """

    cdef object affine_for, affine, seen_dtype, dtype
    cdef int seen_channels
    cdef bint uniform

    def __init__(self, affine_for, dtype, bint uniform):
        self.affine_for, self.dtype, self.uniform = affine_for, dtype, uniform

    cdef object call(self, value, Rng rng):
        cdef Image image
        if type(value) is Image:
            image = value
        elif (clip := clip_of(value)) is not None:
            return clip.edited(self, rng)
        elif (value := as_array(value)).ndim < 2:  # A row of features is a pixel of many channels.
            return self.call(value.reshape(1, 1, -1), rng).render().reshape(value.shape)
        elif self.uniform and value.ndim > 3 and seems_a_clip(value.shape):
            # As a plan, later ops would take it for an image.
            return self.call(open_array(value), rng).render()
        else:
            image = as_image(value)
        if image.dtype is not self.seen_dtype or image.channels != self.seen_channels:
            self.affine = self.affine_for(image.dtype, image.channels)
            self.seen_dtype, self.seen_channels = image.dtype, image.channels
        image.rescale_values(self.affine, self.dtype)
        return image


cdef class ToPlanar(Call):
    """With `before_time`, the channels of a clip come before its frames."""

    cdef bint before_time

    def __init__(self, bint before_time=False):
        self.before_time = before_time

    cdef object call(self, value, Rng rng):
        if (clip := clip_of(value)) is not None:
            return Clip(clip.edited(self, rng).frames, clip.counts, self.before_time)
        image = as_image(value)
        image.to_planar()
        return image


cdef class ToUnitRange(Call):
    cdef object call(self, value, Rng rng):
        return UnitRange(as_array(value))


cdef class AddLastAxis(Call):
    cdef object call(self, value, Rng rng):
        return as_array(value)[..., None]
