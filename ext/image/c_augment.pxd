from libc.stdint cimport uint8_t, uint64_t

from c_image cimport image_level, image_type


cdef extern from "effects.h" nogil:
    ctypedef struct byte_image:
        const uint8_t *pixels
        int width, height, channels
        image_level level

    ctypedef enum adjustment:
        ADJUST_BRIGHTNESS, ADJUST_CONTRAST, ADJUST_SATURATION, ADJUST_SHARPNESS, ADJUST_HUE
        ADJUST_POSTERIZE, ADJUST_SOLARIZE, ADJUST_AUTOCONTRAST, ADJUST_EQUALIZE, ADJUST_CHANNELS

    void adjust(const byte_image *image, adjustment kind, double amount, uint8_t *out)
    void map_levels(const byte_image *image, const uint8_t *table, uint8_t *out)
    int box_blur(const byte_image *image, double sigma, uint8_t *out)
    int blur(const byte_image *image, int radius_x, int radius_y, double sigma, uint8_t *out)
    void mix_rows(uint8_t *batch, size_t rows, size_t row_bytes, image_type type, double share)

    enum:
        NOISE_BITS, BOX_MAX_SIGMA

    void noise(const uint8_t *levels, size_t item_bytes, uint64_t key, size_t count, uint8_t *out)
