/* Reading encoded images. Headers are always parsed here; pixels need the codec libraries. */
#ifndef RINGLOAD_CODEC_H
#define RINGLOAD_CODEC_H

#include "image.h"
#include "blob_store.h"

typedef enum { CODEC_RGB, CODEC_BGR, CODEC_GREY, CODEC_STORED } codec_mode;
typedef enum { CODEC_OK, CODEC_TRUNCATED, CODEC_DAMAGED, CODEC_NO_MEMORY } codec_status;

enum { CODEC_MESSAGE = 200 };

typedef struct {
    int width, height, channels;
    int scans;
    int native;    /* Our decoder handles this kind of file, and its library was compiled in. */
    int croppable; /* A JPEG whose sampling factors allow decoding only a part of it. */
} codec_header;

/* The pixels [left, right) x [top, bottom) of the image at 1 / reduction of its size. */
typedef struct {
    int left, right, top, bottom, reduction;
    codec_mode mode;
    const blob_store *stores; /* Where to look for a JPEG's index. A new one goes in the last. */
    int store_count;
    int takes_planes;  /* The view may have `plane` set. */
    image_level level; /* The processor must have it. */
} codec_request;

typedef enum { INDEX_UNUSED, INDEX_HIT, INDEX_BUILT, INDEX_FULL } codec_index;

typedef struct {
    image_view view;
    void *block; /* The caller frees it, whatever the status. */
    codec_index index;
    char message[CODEC_MESSAGE];
} codec_result;

extern const int codec_has_jpeg, codec_has_png;

/* False also if another package has loaded an older libjpeg under the name of ours. */
int jpeg_is_usable(void);
/* Whether this build and processor can use an index. */
int jpeg_can_index(void);
/* Walks all markers up to the end of the image, so that truncation shows whatever is decoded. */
codec_status jpeg_survey(const uint8_t *data, size_t bytes, codec_header *header);
/* For a file that does not end properly: OK if its first *end bytes hold every pixel. That
 * may be up to 8 more than it takes. */
codec_status jpeg_pixels_end(const uint8_t *data, size_t bytes, int max_scans, size_t *end);
codec_status jpeg_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                         const codec_request *request, codec_result *result);

/* Reads the header alone. Every decode checks the whole file. */
codec_status png_survey(const uint8_t *data, size_t bytes, codec_header *header);
codec_status png_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                        const codec_request *request, codec_result *result);

/* Pillow's conversion to mode "L". `out` may be `rgb`. */
static inline void codec_luma(const uint8_t *rgb, int pixels, uint8_t *out) {
    for (int i = 0; i < pixels; i++) {
        int sum = rgb[0] * LUMA_RED + rgb[1] * LUMA_GREEN + rgb[2] * LUMA_BLUE;
        out[i] = (uint8_t)((sum + LUMA_HALF) >> LUMA_BITS);
        rgb += 3;
    }
}

#endif
