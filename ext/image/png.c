/* PNG with 8 bits a channel and no interlacing, inflated by libdeflate.
 *
 * Decoding has three steps. The chunks are checked and their image data joined. That data is
 * inflated in one call, to lines that each start with a filter byte. Then the filters are undone
 * from the top down to the request's last row, and the requested pixels are converted to its mode.
 */
#include <stdlib.h>
#include <string.h>

#include "codec.h"
#include "png_rows.h"

/* Colour types. */
enum { GREY = 0, RGB = 2, PALETTE = 3, GREY_ALPHA = 4, RGB_ALPHA = 6 };

/* Offsets in the file, whose first chunk is always the header. */
enum { FIRST_CHUNK = 8, WIDTH = 16, HEIGHT = 20, DEPTH = 24, COLOUR = 25, METHODS = 26 };
enum { HEADER_BYTES = 33 };

/* A chunk is its length, its type, its body and a checksum. All but the body take FIELD_BYTES. */
enum { FIELD_BYTES = 4, CHUNK_OVERHEAD = 3 * FIELD_BYTES };
enum { PALETTE_BYTES = 256 * 3 };

static uint32_t big_endian(const uint8_t *at) {
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

codec_status png_survey(const uint8_t *data, size_t bytes, codec_header *header) {
    static const int channels[] = {
        [GREY] = 1, [RGB] = 3, [PALETTE] = 1, [GREY_ALPHA] = 2, [RGB_ALPHA] = 4};
    memset(header, 0, sizeof *header);
    if (bytes < HEADER_BYTES) {
        return CODEC_TRUNCATED;
    }
    uint32_t width = big_endian(data + WIDTH);
    uint32_t height = big_endian(data + HEIGHT);
    if (memcmp(data + FIRST_CHUNK, "\0\0\0\rIHDR", 8) || (width | height) >> 31) {
        return CODEC_OK; /* With `native` unset, so that it is not decoded here. */
    }
    header->width = (int)width;
    header->height = (int)height;
    header->channels = data[COLOUR] <= RGB_ALPHA ? channels[data[COLOUR]] : 0;
    header->native = codec_has_png && width && height && header->channels && data[DEPTH] == 8 &&
                     !memcmp(data + METHODS, "\0\0\0", 3);
    return CODEC_OK;
}

#ifndef RINGLOAD_PNG
const int codec_has_png = 0;

codec_status png_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                        const codec_request *request, codec_result *result) {
    (void)data;
    (void)bytes;
    (void)header;
    (void)request;
    (void)result;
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
    size_t at = FIRST_CHUNK;
    for (;;) {
        if (bytes - at < CHUNK_OVERHEAD || big_endian(data + at) > bytes - at - CHUNK_OVERHEAD) {
            return CODEC_TRUNCATED;
        }
        size_t length = big_endian(data + at);
        const uint8_t *type = data + at + FIELD_BYTES;
        const uint8_t *body = type + FIELD_BYTES;
        if (libdeflate_crc32(0, type, length + FIELD_BYTES) != big_endian(body + length)) {
            return damaged(result, "the checksum of a chunk is wrong");
        }
        if (!memcmp(type, "IEND", FIELD_BYTES)) {
            return needs_palette ? damaged(result, "it has no palette") : CODEC_OK;
        }
        if (!memcmp(type, "IDAT", FIELD_BYTES)) {
            memcpy(stream + *joined, body, length);
            *joined += length;
        } else if (needs_palette && !memcmp(type, "PLTE", FIELD_BYTES)) {
            memset(palette, 0, PALETTE_BYTES);
            memcpy(palette, body, length < PALETTE_BYTES ? length : PALETTE_BYTES);
            needs_palette = 0;
        }
        at += length + CHUNK_OVERHEAD;
    }
}

/* Five pixels a step, which may touch up to 15 bytes beyond both rows. */
VECTORISED static void swap_red_and_blue(const uint8_t *in, int pixels, uint8_t *out) {
    typedef uint8_t five __attribute__((vector_size(16)));
    for (size_t at = 0; at < 3 * (size_t)pixels; at += 15) {
        five x;
        memcpy(&x, in + at, sizeof x);
        x = (five){x[2], x[1],  x[0],  x[5], x[4],  x[3],  x[8],  x[7],
                   x[6], x[11], x[10], x[9], x[14], x[13], x[12], x[15]};
        memcpy(out + at, &x, sizeof x);
    }
}

/* Converts a row to the requested mode. Like Pillow's convert, it drops alpha. */
static void to_mode(const uint8_t *in, int pixels, int colour, int step, const uint8_t *palette,
                    codec_mode mode, uint8_t *restrict out) {
    int grey = colour == GREY || colour == GREY_ALPHA;
    int red = mode == CODEC_BGR ? 2 : 0;
    if (mode == CODEC_STORED || (mode == CODEC_RGB && colour == RGB)) {
        memcpy(out, in, (size_t)pixels * step);
        return;
    }
    if (mode == CODEC_BGR && colour == RGB) {
        swap_red_and_blue(in, pixels, out);
        return;
    }
    for (int i = 0; i < pixels; i++) {
        const uint8_t *rgb = colour == PALETTE ? palette + 3 * *in : in;
        if (mode == CODEC_GREY && grey) {
            *out++ = *in;
        } else if (mode == CODEC_GREY) {
            codec_luma(rgb, 1, out);
            out++;
        } else if (grey) {
            uint8_t level = *in;
            out[2] = level;
            out[1] = level;
            out[0] = level;
            out += 3;
        } else {
            out[0] = rgb[red];
            out[1] = rgb[1];
            out[2] = rgb[2 - red];
            out += 3;
        }
        in += step;
    }
}

/* Inflates the `joined` bytes of `stream`, which must give between `needed` and `room` bytes. */
static codec_status inflate_rows(const uint8_t *stream, size_t joined, uint8_t *lines,
                                 size_t needed, size_t room, codec_result *result) {
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    size_t used;
    size_t made = 0;
    if (!inflater) {
        return CODEC_NO_MEMORY;
    }
    enum libdeflate_result status =
        libdeflate_zlib_decompress_ex(inflater, stream, joined, lines, room, &used, &made);
    libdeflate_free_decompressor(inflater);
    if (status != LIBDEFLATE_SUCCESS) {
        return damaged(result, "its compressed data is invalid");
    }
    return made < needed ? CODEC_TRUNCATED : CODEC_OK;
}

enum {
    SPARE_LINES = 16,         /* Some encoders write a few rows too many, which Pillow ignores. */
    MAX_DEFLATE_RATIO = 1032, /* Deflate cannot pack tighter. */
    WORKING_ROWS = PNG_BAND + 2, /* A band, the row above it and the row below. */
    STREAM_GAP = PNG_MARGIN,     /* Bytes between the inflated lines and the compressed stream. */
};

codec_status png_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                        const codec_request *request, codec_result *result) {
    int step = header->channels;
    int width = request->right - request->left;
    int channels = step;
    if (request->mode != CODEC_STORED) {
        channels = request->mode == CODEC_GREY ? 1 : 3;
    }
    size_t row = (size_t)header->width * step;
    size_t stride = (size_t)width * channels;
    size_t joined = 0;
    size_t kept = stride * (request->bottom - request->top) + IMAGE_SLACK;
    size_t padded = row + 2 * PNG_MARGIN;
    size_t needed = (row + 1) * header->height;
    size_t room = needed + SPARE_LINES * (row + 1);
    if (needed / MAX_DEFLATE_RATIO > bytes) {
        return CODEC_TRUNCATED;
    }

    /* One block holds the output, the working rows, the inflated lines and the joined stream. */
    uint8_t palette[PALETTE_BYTES];
    uint8_t *out = malloc(kept + WORKING_ROWS * padded + room + STREAM_GAP + bytes);
    result->block = out;
    if (!out) {
        return CODEC_NO_MEMORY;
    }
    uint8_t *rows = out + kept + PNG_MARGIN;
    uint8_t *lines = out + kept + WORKING_ROWS * padded;

    codec_status status =
        read_chunks(data, bytes, lines + room + STREAM_GAP, &joined, palette, result);
    if (!status) {
        status = inflate_rows(lines + room + STREAM_GAP, joined, lines, needed, room, result);
    }
    if (status) {
        return status;
    }
    void (*unfilter)(const png_band *) = png_unfilter;
#ifdef __x86_64__
    unfilter = request->level >= IMAGE_VECTOR ? png_unfilter_avx2 : unfilter;
#endif
    memset(out + kept, 0, WORKING_ROWS * padded);
    memset(lines + needed, 0, PNG_BAND * (row + 1) + PNG_MARGIN); /* These fill the last band. */
    for (int y = 0; y < request->bottom; y++) {
        const uint8_t *line = lines + y * (row + 1);
        uint8_t *pixels = rows + (1 + y % PNG_BAND) * padded;
        if (*line > PAETH) {
            return damaged(result, "a row has an unknown filter");
        }
        if (y % PNG_BAND == 0) {
            memcpy(rows, rows + PNG_BAND * padded, row);
            unfilter(&(png_band){line, rows, pixels, (ptrdiff_t)padded, header->width, step});
        }
        if (y >= request->top) {
            to_mode(pixels + (size_t)request->left * step, width, data[COLOUR], step, palette,
                    request->mode, out + (y - request->top) * stride);
        }
    }
    result->view = (image_view){
        .pixels = out,
        .stride = (ptrdiff_t)stride,
        .left = request->left,
        .top = request->top,
        .channels = channels,
        .item_bytes = 1,
        .padded = 1,
        .type = IMAGE_U8,
    };
    return CODEC_OK;
}
#endif
