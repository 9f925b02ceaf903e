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

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { MARGIN = 16 }; /* The filters read and write this far on both sides of a row. */

/* Two pixels, of up to four channels each. */
typedef int16_t lanes __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));
typedef uint8_t packed __attribute__((vector_size(8)));
typedef uint32_t packed_halves __attribute__((vector_size(8)));

static inline lanes load(const uint8_t *first, const uint8_t *second) {
    uint32_t a, b;
    memcpy(&a, first, 4), memcpy(&b, second, 4);
    return __builtin_convertvector((packed)(packed_halves){a, b}, lanes);
}

static inline void store(lanes pixels, uint8_t *first, uint8_t *second) {
    packed_halves both = (packed_halves) __builtin_convertvector(pixels, packed);
    uint32_t a = both[0], b = both[1];
    memcpy(first, &a, 4), memcpy(second, &b, 4);
}

/* How far Paeth's guess is from the corner. This form has the fewest steps that wait for `left`. */
static inline lanes paeth_offset(lanes left, lanes up, lanes corner) {
    lanes limit = 3 * corner - up - left, low, high;
    for (int i = 0; i < 8; i++) low[i] = left[i] < up[i] ? left[i] : up[i];
    for (int i = 0; i < 8; i++) high[i] = left[i] > up[i] ? left[i] : up[i];
    return ((low - corner) & ~(high > limit)) + ((high - corner) & ~(limit > low));
}

/* Each pixel waits for the one before it, so the next row is done alongside, two pixels behind.
 * With some neighbours taken as zero, Paeth's rule is every other filter but the average. */
static void paeth_pair(const uint8_t *line, const uint8_t *above, ptrdiff_t bytes, int step,
                       uint8_t *out, uint8_t *next_out) {
    const uint8_t *next = line + 1 + bytes;
    uint64_t all = 0x00ff00ff00ff00ffu, paeth = *next == PAETH ? all : 0;
    lanes uses_left = (lanes)(halves){all, *next == SUB ? all : paeth};
    lanes uses_up = (lanes)(halves){all, *next == UP ? all : paeth};
    lanes uses_corner = (lanes)(halves){all, paeth}, begun = (lanes)(halves){all, 0};
    lanes left = {0}, corner = {0}, last = {0}, before_last = {0};
    for (ptrdiff_t at = 0, behind = -2 * step; behind < bytes; at += step, behind += step) {
        if (!behind) begun = (lanes)(halves){all, all};
        halves up_first = (halves)load(above + at, above + at);
        lanes up = (lanes)(halves){up_first[0], ((halves)before_last)[0]} & uses_up;
        lanes sum = (load(line + 1 + at, next + 1 + behind) & begun) + corner +
                    paeth_offset(left, up, corner);
        before_last = last, last = sum & 255, left = sum & uses_left, corner = up & uses_corner;
        store(last, out + at, next_out + behind);
    }
}

static inline __attribute__((always_inline)) void add_left(int average, const uint8_t *in,
                                                           const uint8_t *above, size_t bytes,
                                                           int step, uint8_t *out) {
    lanes left = {0};
    for (size_t at = 0; at < bytes; at += step) {
        if (average) left = (left + load(above + at, above + at)) >> 1;
        left = (load(in + at, in + at) + left) & 255;
        store(left, out + at, out + at);
    }
}

/* Returns how many rows it has done: 1, 2, or 0 for an unknown filter. A row is stored apart from
 * its input, so that no load waits for a narrower store. */
static int unfilter(const uint8_t *line, const uint8_t *above, size_t bytes, int step,
                    uint8_t *restrict out, uint8_t *next_out) {
    const uint8_t *in = line + 1;
    if (*line == NONE) memcpy(out, in, bytes);
    else if (*line == UP) for (size_t i = 0; i < bytes; i++) out[i] = in[i] + above[i];
    else if (*line == SUB) add_left(0, in, above, bytes, step, out);
    else if (*line == AVERAGE) add_left(1, in, above, bytes, step, out);
    if (*line != PAETH) return *line < PAETH;
    paeth_pair(line, above, (ptrdiff_t)bytes, step, out, next_out);
    return in[bytes] == AVERAGE || in[bytes] > PAETH ? 1 : 2;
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
    size_t kept = stride * (request->bottom - request->top) + IMAGE_SLACK;
    size_t padded = row + 2 * MARGIN;
    /* Some encoders write a few rows too many, which Pillow ignores. */
    size_t needed = (row + 1) * header->height, room = needed + 16 * (row + 1);
    if (needed / 1032 > bytes) return CODEC_TRUNCATED; /* Deflate cannot pack tighter. */
    uint8_t palette[768], *out = result->block = malloc(kept + 3 * padded + room + 8 + bytes);
    if (!out) return CODEC_NO_MEMORY;
    uint8_t *rows = out + kept + MARGIN, *lines = out + kept + 3 * padded;

    codec_status status = read_chunks(data, bytes, lines + room + 8, &joined, palette, result);
    if (!status) status = inflate_rows(lines + room + 8, joined, lines, needed, room, result);
    if (status) return status;
    memset(out + kept, 0, 3 * padded);
    memset(lines + needed, 0, row + 1 + MARGIN); /* A row for the last one to pair with. */
    for (int y = 0, done = 0; y < request->bottom; y++, done--) {
        uint8_t *pixels = rows + y % 3 * padded;
        if (!done)
            done = unfilter(lines + y * (row + 1), rows + (y + 2) % 3 * padded, row, step, pixels,
                            rows + (y + 1) % 3 * padded);
        if (!done) return damaged(result, "a row has an unknown filter");
        if (y >= request->top)
            to_mode(pixels + (size_t)request->left * step, width, data[COLOUR], step, palette,
                    request->mode, out + (y - request->top) * stride);
    }
    result->view =
        (image_view){out, (ptrdiff_t)stride, request->left, request->top, channels, 1, 1, IMAGE_U8};
    return CODEC_OK;
}
#endif
