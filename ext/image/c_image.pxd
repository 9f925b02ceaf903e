cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t

from c_blob_store cimport blob_store


cdef extern from "image.h" nogil:
    ctypedef enum image_type:
        IMAGE_U8, IMAGE_U16, IMAGE_F32, IMAGE_F16, IMAGE_BF16, IMAGE_OTHER

    ctypedef enum image_filter:
        IMAGE_NEAREST, IMAGE_BILINEAR, IMAGE_BICUBIC

    ctypedef struct image_view:
        const uint8_t *pixels
        ptrdiff_t stride
        int left, top, channels, item_bytes, padded
        image_type type
        ptrdiff_t plane

    ctypedef struct image_axis:
        int start, length, scaled, first, count, flip

    ctypedef struct image_plan:
        image_axis x, y
        image_filter filter
        int reduction, planar, streams
        const float *gain
        const float *bias
        image_type type
        ptrdiff_t stride, plane

    void image_reach(const image_plan *plan, const image_axis *axis, int *low, int *high)
    int image_takes_planes(const image_plan *plan)
    int64_t image_render(const image_plan *plan, const image_view *view, uint8_t *out)
    ctypedef enum image_level:
        IMAGE_PORTABLE, IMAGE_VECTOR, IMAGE_WIDE

    image_level image_best_level()
    const char *image_select_kernels(image_level most)


cdef extern from "codec.h" nogil:
    ctypedef enum codec_mode:
        CODEC_RGB, CODEC_BGR, CODEC_GREY, CODEC_STORED

    ctypedef enum codec_status:
        CODEC_OK, CODEC_TRUNCATED, CODEC_DAMAGED, CODEC_NO_MEMORY

    ctypedef struct codec_header:
        int width, height, channels, scans, native, croppable

    ctypedef struct codec_request:
        int left, right, top, bottom, reduction
        codec_mode mode
        const blob_store *stores
        int store_count, takes_planes
        image_level level

    ctypedef enum codec_index:
        INDEX_UNUSED, INDEX_HIT, INDEX_BUILT, INDEX_FULL

    ctypedef struct codec_result:
        image_view view
        void *block
        codec_index index
        char message[200]

    const int codec_has_jpeg, codec_has_png
    int jpeg_is_usable()
    int jpeg_can_index()
    codec_status jpeg_survey(const uint8_t *data, size_t nbytes, codec_header *header)
    codec_status jpeg_pixels_end(const uint8_t *data, size_t nbytes, int max_scans, size_t *end)
    codec_status jpeg_decode(const uint8_t *data, size_t nbytes, const codec_header *header,
                             const codec_request *request, codec_result *result)
    codec_status png_survey(const uint8_t *data, size_t nbytes, codec_header *header)
    codec_status png_decode(const uint8_t *data, size_t nbytes, const codec_header *header,
                            const codec_request *request, codec_result *result)


cdef extern from "effects.h" nogil:
    ctypedef enum warp_border:
        BORDER_CONSTANT, BORDER_EDGE, BORDER_REFLECT, BORDER_SYMMETRIC

    ctypedef struct warp_job:
        const uint8_t *pixels
        const uint8_t *fill
        int width, height, channels, item_bytes, out_width, out_height
        image_filter filter
        image_level level
        image_type type
        warp_border border
        double m[6]

    void warp(const warp_job *job, uint8_t *out)
    int min_max(const uint8_t *values, image_type type, size_t count, float *out)


cdef inline image_type type_of(cnp.dtype dtype) noexcept:
    if dtype.type_num == cnp.NPY_UINT8:
        return IMAGE_U8
    if dtype.type_num == cnp.NPY_UINT16:
        return IMAGE_U16
    return IMAGE_F32 if dtype.type_num == cnp.NPY_FLOAT32 else IMAGE_OTHER
