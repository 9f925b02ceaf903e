/* PNG with 8 bits a channel and no interlacing, inflated by libdeflate. */
#include <stdlib.h>
#include <string.h>

#include "codec.h"

enum { GREY = 0, RGB = 2, PALETTE = 3, GREY_ALPHA = 4, RGB_ALPHA = 6 };
enum { FIRST_CHUNK = 8, DEPTH = 24, COLOUR = 25, METHODS = 26, HEADER_BYTES = 33 };

static uint32_t big_endian(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

codec_status png_survey(const uint8_t *data, size_t bytes, codec_header *header) {
    static const int channels[] = {1, 0, 3, 1, 2, 0, 4};
    memset(header, 0, sizeof *header);
    if (bytes < HEADER_BYTES) return CODEC_TRUNCATED;
    uint32_t width = big_endian(data + 16), height = big_endian(data + 20);
    if (memcmp(data + FIRST_CHUNK, "\0\0\0\rIHDR", 8) || (width | height) >> 31) return CODEC_OK;
    header->width = (int)width, header->height = (int)height;
    header->channels = data[COLOUR] <= RGB_ALPHA ? channels[data[COLOUR]] : 0;
    header->native = codec_has_png && width && height && header->channels && data[DEPTH] == 8 &&
                     !memcmp(data + METHODS, "\0\0\0", 3);
    return CODEC_OK;
}

#ifndef RINGLOAD_PNG
const int codec_has_png = 0;

codec_status png_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                        const codec_request *request, codec_result *result) {
    (void)data, (void)bytes, (void)header, (void)request, (void)result;
    return CODEC_DAMAGED;
}
#else
const int codec_has_png = 1;

#include <libdeflate.h>

static codec_status damaged(codec_result *result, const char *reason) {
    strcpy(result->message, reason);
    return CODEC_DAMAGED;
}

/* Checks every chunk, joins the image data in `stream` and copies the palette. */
static codec_status read_chunks(const uint8_t *data, size_t bytes, uint8_t *stream, size_t *joined,
                                uint8_t *palette, codec_result *result) {
    int needs_palette = data[COLOUR] == PALETTE;
    for (size_t at = FIRST_CHUNK;;) {
        if (bytes - at < 12 || big_endian(data + at) > bytes - at - 12) return CODEC_TRUNCATED;
        size_t length = big_endian(data + at);
        const uint8_t *type = data + at + 4, *body = type + 4;
        if (libdeflate_crc32(0, type, length + 4) != big_endian(body + length))
            return damaged(result, "the checksum of a chunk is wrong");
        if (!memcmp(type, "IEND", 4))
            return needs_palette ? damaged(result, "it has no palette") : CODEC_OK;
        if (!memcmp(type, "IDAT", 4)) {
            memcpy(stream + *joined, body, length);
            *joined += length;
        } else if (needs_palette && !memcmp(type, "PLTE", 4)) {
            memset(palette, 0, 768);
            memcpy(palette, body, length < 768 ? length : 768);
            needs_palette = 0;
        }
        at += length + 12;
    }
}

typedef int16_t lanes __attribute__((vector_size(16)));
typedef uint8_t packed __attribute__((vector_size(8)));

/* Loads 8 bytes, of which the first `step` are a pixel. */
static inline lanes widen(const uint8_t *at) {
    packed bytes;
    memcpy(&bytes, at, 8);
    return __builtin_convertvector(bytes, lanes);
}

static inline lanes magnitude(lanes x) { return (x ^ (x >> 15)) - (x >> 15); }

/* The filters that depend on the pixel to the left, with all channels of a pixel in one vector.
 * A row is stored apart from its input, so that no load waits for a narrower store. */
static inline __attribute__((always_inline)) void predict(int filter, const uint8_t *in,
                                                          const uint8_t *above, size_t bytes,
                                                          int step, uint8_t *out) {
    lanes left = {0}, corner = {0};
    for (size_t at = 0; at < bytes; at += step) {
        lanes up = widen(above + at), guess = left;
        if (filter == 3) guess = (left + up) >> 1;
        if (filter == 4) {
            lanes to_left = magnitude(up - corner), to_up = magnitude(left - corner);
            lanes to_corner = magnitude(left + up - corner - corner);
            lanes take_corner = to_corner < to_up, other = (to_up < to_left) | (to_corner < to_left);
            guess = (left & ~other) | (other & ((corner & take_corner) | (up & ~take_corner)));
        }
        left = (widen(in + at) + guess) & 255, corner = up;
        packed pixel = __builtin_convertvector(left, packed);
        memcpy(out + at, &pixel, 4);
    }
}

static int unfilter(const uint8_t *line, const uint8_t *above, size_t bytes, int step,
                    uint8_t *restrict out) {
    const uint8_t *in = line + 1;
    if (*line == 0) memcpy(out, in, bytes);
    else if (*line == 2) for (size_t i = 0; i < bytes; i++) out[i] = in[i] + above[i];
    else if (*line == 1) predict(1, in, above, bytes, step, out);
    else if (*line == 3) predict(3, in, above, bytes, step, out);
    else if (*line == 4) predict(4, in, above, bytes, step, out);
    return *line <= 4;
}

/* As Pillow's convert, which drops alpha. */
static void to_mode(const uint8_t *in, int pixels, int colour, int step, const uint8_t *palette,
                    codec_mode mode, uint8_t *restrict out) {
    int grey = colour == GREY || colour == GREY_ALPHA, red = mode == CODEC_BGR ? 2 : 0;
    if (mode == CODEC_STORED || (mode == CODEC_RGB && colour == RGB)) {
        memcpy(out, in, (size_t)pixels * step);
        return;
    }
    for (int i = 0; i < pixels; i++, in += step) {
        const uint8_t *rgb = colour == PALETTE ? palette + 3 * *in : in;
        if (mode == CODEC_GREY && grey) *out++ = *in;
        else if (mode == CODEC_GREY) codec_luma(rgb, 1, out++);
        else if (grey) out[0] = out[1] = out[2] = *in, out += 3;
        else out[0] = rgb[red], out[1] = rgb[1], out[2] = rgb[2 - red], out += 3;
    }
}

static codec_status inflate_rows(const uint8_t *stream, size_t joined, uint8_t *lines, size_t needed,
                                 size_t room, codec_result *result) {
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    size_t used, made = 0;
    if (!inflater) return CODEC_NO_MEMORY;
    enum libdeflate_result status =
        libdeflate_zlib_decompress_ex(inflater, stream, joined, lines, room, &used, &made);
    libdeflate_free_decompressor(inflater);
    if (status != LIBDEFLATE_SUCCESS) return damaged(result, "its compressed data is invalid");
    return made < needed ? CODEC_TRUNCATED : CODEC_OK;
}

codec_status png_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                        const codec_request *request, codec_result *result) {
    int step = header->channels, width = request->right - request->left;
    int channels = request->mode == CODEC_STORED ? step : request->mode == CODEC_GREY ? 1 : 3;
    size_t row = (size_t)header->width * step, stride = (size_t)width * channels, joined = 0;
    size_t kept = stride * (request->bottom - request->top) + IMAGE_SLACK, padded = row + 16;
    /* Some encoders write a few rows too many, which Pillow ignores. */
    size_t needed = (row + 1) * header->height, room = needed + 16 * (row + 1);
    if (needed / 1032 > bytes) return CODEC_TRUNCATED; /* Deflate cannot pack tighter. */
    uint8_t palette[768], *out = result->block = malloc(kept + 2 * padded + room + 8 + bytes);
    if (!out) return CODEC_NO_MEMORY;
    uint8_t *rows[2] = {out + kept, out + kept + padded}, *lines = rows[1] + padded;

    codec_status status = read_chunks(data, bytes, lines + room + 8, &joined, palette, result);
    if (!status) status = inflate_rows(lines + room + 8, joined, lines, needed, room, result);
    if (status) return status;
    memset(rows[0], 0, 2 * padded);
    for (int y = 0; y < request->bottom; y++) {
        if (!unfilter(lines + y * (row + 1), rows[~y & 1], row, step, rows[y & 1]))
            return damaged(result, "a row has an unknown filter");
        if (y >= request->top)
            to_mode(rows[y & 1] + (size_t)request->left * step, width, data[COLOUR], step, palette,
                    request->mode, out + (y - request->top) * stride);
    }
    result->view =
        (image_view){out, (ptrdiff_t)stride, request->left, request->top, channels, 1, 1, IMAGE_U8};
    return CODEC_OK;
}
#endif
