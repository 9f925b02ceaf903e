"""An image as a plan: its source, and the edits to make when someone needs the pixels.

A plan has the form crop, resize, crop, flip, normalise, erase, transpose. An edit that does not
fit that form makes the plan so far the source of a new one.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp

from c_blob_store cimport blob_store
from c_image cimport *
from ringload._native.blobs cimport BlobStore
from ringload._native.deferred cimport DeferredArray
from ringload._native.layers cimport Box, Canvas, Layer
from ringload._native.meter cimport WRITE, Event, count, enter, named, reassign

import os

import numpy as np

from ringload._native.decode_errors import TRUNCATED, DecodeError
from ringload._native.effects import FILTERS, Effect, Warp, use_level
from ringload._native.layers import Edited
from ringload._native.leaves import Kind, classify, from_tensor, tv_kind

cnp.import_array()

HAS_JPEG, HAS_PNG = bool(jpeg_is_usable()), bool(codec_has_png)
JPEG_DISPLACED = bool(codec_has_jpeg) and not HAS_JPEG

cdef enum:
    PIXELS_LIMIT = 178_956_970  # Where Pillow refuses, too.
    SCANS_LIMIT = 500

MAX_PIXELS, MAX_SCANS = PIXELS_LIMIT, SCANS_LIMIT

cdef enum:
    FEW_PIXELS = 1 << 17  # Computing so many at once is quicker than a layer.

cdef object UINT8 = np.dtype(np.uint8)
cdef tuple RGB = (3,)  # The usual axes after height and width.
cdef dict MODES = {"RGB": CODEC_RGB, "BGR": CODEC_BGR, "L": CODEC_GREY, None: CODEC_STORED}


cdef dict LEVELS = {"0": IMAGE_PORTABLE, "avx2": IMAGE_VECTOR, "avx512": IMAGE_WIDE}
cdef image_level level = IMAGE_PORTABLE


def select_kernels(most):
    """`most` is a value of RINGLOAD_SIMD. Returns the name of the kernels."""
    global level
    name = image_select_kernels(LEVELS.get(most, image_best_level())).decode()
    level = {"portable": IMAGE_PORTABLE, "avx512": IMAGE_WIDE}.get(name, IMAGE_VECTOR)
    use_level(level)
    return name


KERNELS = select_kernels(os.environ.get("RINGLOAD_SIMD"))
CAN_INDEX = KERNELS != "portable" and jpeg_can_index()


cpdef check_pixels(int64_t width, int64_t height):
    if width * height > PIXELS_LIMIT:
        raise DecodeError(f"The image has {width:,} x {height:,} pixels, and the limit is "
                          f"{MAX_PIXELS:,}. Shrink or remove the file.")


cdef int check(codec_status status, str detail) except -1:
    if status == CODEC_TRUNCATED:
        raise DecodeError(TRUNCATED)
    if status == CODEC_DAMAGED:
        raise DecodeError(f"The image is damaged: {detail}. Fetch the file again, or remove it.")
    if status == CODEC_NO_MEMORY:
        raise MemoryError("Not enough memory to decode the image.")


cdef inline image_axis whole(int length) noexcept:
    return image_axis(0, length, length, 0, length, 0)


cdef inline void narrow(image_axis *axis, int start, int length) noexcept:
    axis.first += axis.count - start - length if axis.flip else start
    axis.count = length


cdef inline void rescale(image_axis *axis, int size) noexcept:
    axis[0] = image_axis(axis.start + axis.first, axis.count, size, 0, size, axis.flip)


def end_of_jpeg_pixels(bytes data):
    """How many bytes it takes to have every pixel of a JPEG, or None if some are missing."""
    cdef const uint8_t *start = data
    cdef size_t nbytes = len(data), end = 0
    cdef int max_scans = MAX_SCANS
    cdef codec_header header
    cdef codec_status status
    if nbytes < 3:
        return None
    jpeg_survey(start, nbytes, &header)
    check_pixels(header.width, header.height)
    with nogil:
        status = jpeg_pixels_end(start, nbytes, max_scans, &end)
    if status == CODEC_TRUNCATED:
        return None
    check(status, "")
    return end


cpdef Image open_encoded(bytes data, mode, bint reduce, tuple stores, rescue):
    """A plan for an image that we decode ourselves, or None if it is a job for Pillow.

    `stores` has up to two for the JPEG index. If decoding fails later, `rescue(data)` may give
    all the pixels instead, or None.
    """
    cdef Image image = Image.__new__(Image)
    cdef const uint8_t *start = data
    if len(data) >= 3 and not memcmp(start, b"\xff\xd8\xff", 3):
        check(jpeg_survey(start, len(data), &image.header), "it has no frame or no scan")
    elif len(data) >= 8 and not memcmp(start, b"\x89PNG\r\n\x1a\n", 8):
        check(png_survey(start, len(data), &image.header), "")
        image.png = True
    check_pixels(image.header.width, image.header.height)
    if image.header.scans > SCANS_LIMIT:
        raise DecodeError(f"The JPEG has {image.header.scans:,} scans, and the limit is "
                          f"{MAX_SCANS}. Save it again, or remove it.")
    if not image.header.native:
        return None
    image.encoded, image.mode, image.source_dtype, image.dtype = data, MODES[mode], UINT8, UINT8
    image.reduce, image.stores, image.rescue = reduce and not image.png, stores[:2], rescue
    image.channels = (image.header.channels if image.mode == CODEC_STORED
                      else 1 if image.mode == CODEC_GREY else 3)
    image.tail = RGB if image.channels == 3 else () if image.channels == 1 else (image.channels,)
    image.plan.x, image.plan.y = whole(image.header.width), whole(image.header.height)
    return image


cpdef Image open_array(pixels):
    """A plan for an array, deferred or not, of height x width x anything. It is never written."""
    cdef Image image = Image.__new__(Image)
    image.start_from(pixels)
    return image


cdef Image open_planar(pixels):
    """It stays CHW, so that `ToCHW` may be left out."""
    cdef Image image = open_array(pixels.transpose(1, 2, 0))
    image.plan.planar = image.came_planar = True
    return image


cpdef as_array(value):
    if type(value) is cnp.ndarray:
        return value
    if isinstance(value, DeferredArray):
        return as_array((<DeferredArray>value).render())  # Masks may give a tensor.
    if type(value) is Image:
        return value.render()
    if isinstance(value, (bytes, str)):
        raise TypeError(f"The field holds {type(value).__name__}, not pixels. "
                        "Put ops.Decode() before this op, or ops.DecodeVideo for a video.")
    return np.asarray(from_tensor(value) if classify(type(value)) is Kind.TENSOR else value)


cdef inline tuple shape_of(pixels):
    return (<DeferredArray>pixels).shape if isinstance(pixels, DeferredArray) else pixels.shape


cpdef bint seems_planar(tuple shape) except -1:
    return len(shape) == 3 and <Py_ssize_t>shape[0] in (1, 3) and min(shape[1], shape[2]) > 4


cpdef bint seems_a_clip(tuple shape) except -1:
    """Further axes count as channels, if the third is too short to be the width of a frame."""
    if shape[3] in (1, 3, 4):
        return 4 * shape[2] > min(shape[:2])
    return shape[2] >= min(shape[:2])


cpdef Image as_image(value):
    if type(value) is Image:
        return value
    if type(value) is not cnp.ndarray and tv_kind(type(value)) == "Image" and value.ndim == 3:
        return open_planar(as_array(value))
    is_kept = isinstance(value, DeferredArray) and not hasattr(value, "_marks_targets")
    pixels = value if is_kept else as_array(value)
    cdef tuple shape = shape_of(pixels)
    if seems_planar(shape):
        raise ValueError(f"An image of shape {shape} seems to be CHW, and built-in ops take "
                         "HWC. Put them before the step that moves the channels.")
    if len(shape) > 3 and seems_a_clip(shape):
        raise ValueError(f"An array of shape {shape} seems to be a clip, and built-in ops take "
                         "clips as T x H x W x C, with up to 4 channels. Put them before the step "
                         "that moves the channels.")
    return open_array(pixels)


def rescaled(pixels, affine, dtype):
    """An array after `Image.rescale_values`."""
    image = open_array(pixels)
    image.rescale_values(affine, dtype)
    return image.render()


cdef class View:
    """What the geometric ops work on: an image, or one with its targets."""

    cpdef (int, int) size(self):
        """The width and the height."""
        raise NotImplementedError

    cpdef crop(self, int left, int top, int width, int height, fill):
        """Keep a box. Any part of it that lies outside the image takes `fill`."""
        raise NotImplementedError

    cpdef pad(self, int left, int top, int right, int bottom, str mode):
        """Extend the image with its own pixels, in one of `numpy.pad`'s modes."""
        raise NotImplementedError

    cpdef resize(self, int width, int height, str filter):
        raise NotImplementedError

    cpdef flip(self, bint horizontal):
        raise NotImplementedError

    cpdef warp(self, tuple matrix, int width, int height, str filter, str border, fill):
        raise NotImplementedError

    cpdef Image picture(self):
        """The image alone."""
        raise NotImplementedError

    @property
    def width(self):
        return self.size()[0]

    @property
    def height(self):
        return self.size()[1]


cdef class Image(View):
    cpdef int start_from(self, pixels) except -1:
        cdef tuple shape = shape_of(pixels)
        cdef cnp.dtype dtype = (<DeferredArray>pixels).dtype if isinstance(
            pixels, DeferredArray) else pixels.dtype
        cdef tuple tail = RGB if len(shape) == 3 and shape[2] == 3 else shape[2:]
        cdef int64_t height = 0, width = 0, channels = 1, size
        if len(shape) >= 2:
            height, width = shape[0], shape[1]
        for size in tail:
            channels *= size
        # It may have no channels, as the masks of an image without objects do.
        if not (height and width) or dtype.kind not in b"biufV":
            raise ValueError(f"An array of shape {shape} and type {dtype} is not an image. "
                             "Point the op's key= at one.")
        if width * channels >= 1 << 28 or height >= 1 << 28:
            raise ValueError(f"An image of shape {shape} is too large.")
        if isinstance(pixels, cnp.ndarray) and not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>pixels):
            dtype = dtype.newbyteorder("=")
            pixels = np.require(pixels, dtype, "CA")
        self.source, self.source_dtype, self.encoded, self.affine = pixels, dtype, None, None
        self.tail, self.channels, self.patches, self.dtype = tail, channels, None, dtype
        self.source_width, self.source_height = width, height
        self.plan.x, self.plan.y = whole(width), whole(height)

    cdef bint untouched(self) except -1:
        """Whether the plan, its layout aside, leaves an array as it is."""
        return (self.encoded is None and self.affine is None and not self.resized()
                and not (self.plan.x.flip or self.plan.y.flip)
                and self.plan.x.count == self.source_width
                and self.plan.y.count == self.source_height)

    cdef int restart(self) except -1:
        """Begin a new plan on the result of this one."""
        cdef bint is_small = <int64_t>self.plan.x.count * self.plan.y.count <= FEW_PIXELS
        self.start_from(self.interleaved() if self.patches or is_small else Edited(self, None))

    cdef bint resized(self) noexcept:
        return self.plan.x.scaled != self.plan.x.length or self.plan.y.scaled != self.plan.y.length

    cpdef (int, int) size(self):
        return self.plan.x.count, self.plan.y.count

    cpdef Image picture(self):
        return self

    cpdef tuple interleaved_shape(self):
        return (self.plan.y.count, self.plan.x.count) + self.tail

    @property
    def shape(self):
        if self.plan.planar:
            return (self.channels, self.plan.y.count, self.plan.x.count)
        return self.interleaved_shape()

    def copy(self):
        cdef Image twin = Image.__new__(Image)
        twin.plan, twin.header, twin.mode, twin.reduce = self.plan, self.header, self.mode, self.reduce
        twin.encoded, twin.source, twin.source_dtype = self.encoded, self.source, self.source_dtype
        twin.affine, twin.tail, twin.channels, twin.png = self.affine, self.tail, self.channels, self.png
        twin.stores, twin.patches, twin.rescue = self.stores, self.patches, self.rescue
        twin.dtype, twin.came_planar = self.dtype, self.came_planar
        twin.source_width, twin.source_height = self.source_width, self.source_height
        return twin

    cpdef crop(self, int left, int top, int width, int height, fill):
        cdef int x = max(left, 0), y = max(top, 0)
        cdef int inside_x = min(left + width, self.plan.x.count) - x
        cdef int inside_y = min(top + height, self.plan.y.count) - y
        cdef cnp.ndarray canvas
        if width < 1 or height < 1 or <int64_t>width * height > 16 * <int64_t>PIXELS_LIMIT:
            raise ValueError(f"Cannot crop to {width} x {height} pixels.")
        if self.patches:
            self.restart()
        if inside_x > 0 and inside_y > 0:
            narrow(&self.plan.x, x, inside_x)
            narrow(&self.plan.y, y, inside_y)
        if inside_x == width and inside_y == height:
            return
        if <int64_t>width * height <= FEW_PIXELS:
            canvas = np.empty((height, width) + self.tail, self.dtype)
            canvas[...] = fill
            if inside_x > 0 and inside_y > 0:
                self.run(<uint8_t *>canvas.data + (y - top) * canvas.strides[0]
                         + (x - left) * canvas.strides[1], False, canvas.strides[0], 0)
            self.start_from(canvas)
        else:
            tiles = [(self.copy(), x - left, y - top, "")] * (inside_x > 0 and inside_y > 0)
            self.start_from(Canvas((height, width) + self.tail, self.dtype, fill, tiles))

    cpdef resize(self, int width, int height, str filter):
        cdef image_filter chosen = FILTERS[filter]
        if width == self.plan.x.count and height == self.plan.y.count:
            return
        if width < 1 or height < 1 or <int64_t>width * height > PIXELS_LIMIT:
            raise ValueError(f"Cannot resize an image of {self.width} x {self.height} pixels to "
                             f"{width} x {height}. Crop it first, or set max_size=.")
        # A mirror commutes with the filters, but not with the ties of nearest.
        if self.resized() or self.affine is not None or self.patches or (
                chosen == IMAGE_NEAREST and (self.plan.x.flip or self.plan.y.flip)):
            self.restart()
        if chosen != IMAGE_NEAREST and type_of(self.source_dtype) == IMAGE_OTHER:
            raise TypeError(f"Cannot interpolate {self.source_dtype} pixels. Convert them to "
                            'uint8, uint16 or float32, or use interpolation="nearest".')
        rescale(&self.plan.x, width)
        rescale(&self.plan.y, height)
        self.plan.filter = chosen

    cpdef flip(self, bint horizontal):
        if self.patches:
            self.restart()
        if horizontal:
            self.plan.x.flip = not self.plan.x.flip
        else:
            self.plan.y.flip = not self.plan.y.flip

    cpdef rescale_values(self, cnp.ndarray affine, cnp.dtype dtype):
        """Map channel c to `value * affine[0, c] + affine[1, c]`, as a float of `dtype`."""
        if not (affine.ndim == 2 and affine.shape[0] == 2 and affine.shape[1] == self.channels
                and type_of(affine.descr) == IMAGE_F32 and cnp.PyArray_ISCARRAY_RO(affine)
                and (dtype.itemsize == 2 or type_of(dtype) == IMAGE_F32)):
            raise ValueError("The gains and biases do not fit the image.")
        if self.affine is not None:
            self.restart()
        if type_of(self.source_dtype) == IMAGE_OTHER:
            self.start_from(self.interleaved().astype(np.float32))
        if self.patches:
            self.patches = tuple([patch.with_values(rescaled(patch.values, affine, dtype))
                                  for patch in self.patches])
        self.affine, self.dtype = affine, dtype
        self.plan.gain = <float *>affine.data
        self.plan.bias = self.plan.gain + self.channels
        self.plan.type = (IMAGE_F32 if dtype.itemsize == 4
                          else IMAGE_F16 if dtype.type_num == cnp.NPY_FLOAT16 else IMAGE_BF16)

    cpdef to_planar(self):
        if (self.plan.planar and not self.came_planar) or len(self.tail) > 1:
            raise ValueError(f"ToCHW needs an HW or HWC image, and this one has shape {self.shape}. "
                             "Use it once, after the geometric ops.")
        self.plan.planar, self.came_planar = True, False

    cpdef pad(self, int left, int top, int right, int bottom, str mode):
        widths = [(top, bottom), (left, right)] + [(0, 0)] * len(self.tail)
        self.start_from(np.pad(self.interleaved(), widths, mode))

    cpdef warp(self, tuple matrix, int width, int height, str filter, str border, fill):
        if self.channels:
            self.start_from(Warp(self.interleaved(), matrix, width, height, filter, border, fill))
        else:
            self.start_from(np.empty((height, width) + self.tail, self.dtype))

    cdef erase(self, patch):
        """Paint a `Patch` over the finished pixels, wherever they are written."""
        self.patches = (*(self.patches or ()), patch)

    cpdef cnp.ndarray interleaved(self):
        """The HWC pixels, for reading only."""
        if self.untouched() and not self.patches:
            return self.source.render() if isinstance(self.source, Layer) else as_array(self.source)
        cdef cnp.ndarray out = np.empty(self.interleaved_shape(), self.dtype)
        self.write(<uint8_t *>out.data, False)
        return out

    def render(self):
        cdef cnp.ndarray out = np.empty(self.shape, self.dtype)
        self.write(<uint8_t *>out.data, self.plan.planar)
        return out

    def _render_into(self, uintptr_t address, owner):
        """Write the pixels to memory that has room for `shape` items of `dtype`."""
        self.plan.streams = <int64_t>self.plan.x.count * self.plan.y.count >= 128 * 128
        try:
            self.write(<uint8_t *>address, self.plan.planar)
        finally:
            self.plan.streams = False

    def write_inside(self, uintptr_t address, bint planar, Py_ssize_t stride, Py_ssize_t plane):
        """Write the pixels into a larger image, whose rows and planes are that many bytes apart."""
        if self.patches:
            self.restart()
        self.run(<uint8_t *>address, planar, stride, plane)

    cdef int write(self, uint8_t *out, bint planar) except -1:
        self.run(out, planar, 0, 0)
        for patch in self.patches or ():
            patch.paint(<uintptr_t>out, self.width, self.height, self.channels, self.dtype, planar)

    cdef int paint(self, Canvas canvas, uint8_t *out, bint planar) except -1:
        """Its tiles go straight to the output."""
        cdef image_axis x = self.plan.x, y = self.plan.y
        pixel = canvas.pixel if self.affine is None else rescaled(canvas.pixel, self.affine,
                                                                  self.dtype)
        canvas.paint(Box(x.start + x.first, y.start + y.first, x.count, y.count), x.flip, y.flip,
                     self.affine, pixel, planar, out)

    cdef int run(self, uint8_t *out, bint planar, Py_ssize_t stride, Py_ssize_t plane) except -1:
        cdef image_plan plan = self.plan
        cdef codec_result decoded
        cdef cnp.ndarray pixels = None
        cdef int64_t storing_ns
        cdef int caller, left = 0, top = 0, right, bottom
        if not self.channels:
            return 0
        plan.planar, plan.stride, plan.plane, plan.reduction = planar, stride, plane, 1
        if self.encoded is not None:
            pass
        elif isinstance(self.source, Layer):
            if type(self.source) is Canvas and not (stride or self.resized()):
                return self.paint(self.source, out, planar)
            left, right, top, bottom = 0, self.source_width, 0, self.source_height
            if plan.filter != IMAGE_NEAREST or not self.resized():
                image_reach(&plan, &plan.x, &left, &right)
                image_reach(&plan, &plan.y, &top, &bottom)
            pixels = (<Layer>self.source).part(left, top, right - left, bottom - top)
        else:
            if not isinstance(self.source, cnp.ndarray):
                if self.untouched() and not (planar or stride) and isinstance(self.source, Effect):
                    (<DeferredArray>self.source)._render_into(<uintptr_t>out, None)
                    return 0
                self.source = self.source.render()
            pixels = self.source
        if self.affine is None:
            plan.gain = NULL
        decoded.block, decoded.message[0], decoded.index = NULL, 0, INDEX_UNUSED
        caller = enter(WRITE if self.encoded is None else named("Decode"), self.encoded is not None)
        try:
            if self.encoded is not None:
                pixels = self.decode(&plan, &decoded)
            if pixels is not None:
                decoded.view = image_view(
                    <uint8_t *>pixels.data, cnp.PyArray_NBYTES(pixels) // pixels.shape[0], left, top,
                    self.channels, cnp.PyArray_ITEMSIZE(pixels), 0, type_of(pixels.descr), 0)
            enter(named("Resize") if self.resized() else WRITE, self.resized())
            with nogil:
                storing_ns = image_render(&plan, &decoded.view, out)
            if storing_ns > 0:
                reassign(WRITE, storing_ns)
        finally:
            free(decoded.block)
            enter(caller, 0)
        if storing_ns < 0:
            raise MemoryError("Not enough memory to resize the image.")

    cdef cnp.ndarray decode(self, image_plan *plan, codec_result *decoded):
        """Fills in `decoded`, or else returns the whole image."""
        cdef const uint8_t *data = self.encoded
        cdef size_t nbytes = len(self.encoded)
        cdef codec_request request
        cdef codec_status status
        cdef blob_store stores[2]
        request.stores, request.store_count = stores, len(self.stores)
        for at in range(request.store_count):
            stores[at] = (<BlobStore?>self.stores[at]).state
        while (self.reduce and plan.filter != IMAGE_NEAREST and plan.reduction < 8
               and plan.x.length // (2 * plan.reduction) >= plan.x.scaled
               and plan.y.length // (2 * plan.reduction) >= plan.y.scaled):
            plan.reduction *= 2
        request.mode, request.reduction, request.level = self.mode, plan.reduction, level
        if self.mode == CODEC_STORED and not self.png:
            request.mode = CODEC_GREY if self.channels == 1 else CODEC_RGB
        request.takes_planes = image_takes_planes(plan)
        image_reach(plan, &plan.x, &request.left, &request.right)
        image_reach(plan, &plan.y, &request.top, &request.bottom)
        with nogil:
            if self.png:
                status = png_decode(data, nbytes, &self.header, &request, decoded)
            else:
                status = jpeg_decode(data, nbytes, &self.header, &request, decoded)
        if request.store_count and not self.png:
            count(<int>Event.INDEX_UNUSED + <int>decoded.index)
        if status == CODEC_OK:
            return None
        pixels = None if status == CODEC_NO_MEMORY else self.rescue(self.encoded)
        if pixels is None or (pixels.shape, pixels.dtype) != (
                (self.header.height, self.header.width) + self.tail, UINT8):
            check(status, decoded.message.decode(errors="replace"))
        plan.reduction = 1
        return np.ascontiguousarray(pixels)
