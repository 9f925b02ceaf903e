/* PNG with 8 bits a channel and no interlacing, inflated by libdeflate.
 *
 * Decoding has three steps. The chunks are checked and their image data joined. That data is
 * inflated in one call, to lines that each start with a filter byte. Then the filters are undone
 * from the top down to the request's last row, and the requested pixels are converted to its mode.
 *
 * A filter stores each byte as the difference from a guess. The guess comes from the same channel
 * of the pixels to the left, above ("up") and above left (the "corner"). */
#include <stdlib.h>
#include <string.h>

#include "codec.h"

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

enum { NONE, SUB, UP, AVERAGE, PAETH }; /* Filter types. */
enum { MARGIN = 16 }; /* The filters read and write this far on both sides of a row. */

/* Two pixels, of up to four channels each. */
typedef int16_t lanes __attribute__((vector_size(16)));
typedef uint64_t halves __attribute__((vector_size(16)));
typedef uint8_t packed __attribute__((vector_size(8)));
typedef uint32_t packed_halves __attribute__((vector_size(8)));

static inline lanes load(const uint8_t *first, const uint8_t *second) {
    uint32_t a, b;
    memcpy(&a, first, 4);
    memcpy(&b, second, 4);
    return __builtin_convertvector((packed)(packed_halves){a, b}, lanes);
}

static inline void store(lanes pixels, uint8_t *first, uint8_t *second) {
    packed_halves both = (packed_halves) __builtin_convertvector(pixels, packed);
    uint32_t a = both[0];
    uint32_t b = both[1];
    memcpy(first, &a, 4);
    memcpy(second, &b, 4);
}

/* How far Paeth's guess is from the corner. This form has the fewest steps that wait for `left`. */
static inline lanes paeth_offset(lanes left, lanes up, lanes corner) {
    lanes limit = 3 * corner - up - left;
    lanes low;
    lanes high;
    for (int i = 0; i < 8; i++) {
        low[i] = left[i] < up[i] ? left[i] : up[i];
    }
    for (int i = 0; i < 8; i++) {
        high[i] = left[i] > up[i] ? left[i] : up[i];
    }
    return ((low - corner) & ~(high > limit)) + ((high - corner) & ~(limit > low));
}

/* Undoes Paeth's filter on `line`, and the filter of the line after it. Each pixel waits for the
 * one before it, so the next row is done alongside, two pixels behind, in the vectors' second
 * halves. With some neighbours masked to zero, Paeth's rule gives every other filter but the
 * average. The caller discards `next_out` in that case. */
static void paeth_pair(const uint8_t *line, const uint8_t *above, ptrdiff_t bytes, int step,
                       uint8_t *out, uint8_t *next_out) {
    const uint8_t *next = line + 1 + bytes;
    uint64_t all = 0x00ff00ff00ff00ffu; /* Keeps the byte in each of a pixel's four lanes. */
    uint64_t paeth = *next == PAETH ? all : 0;
    lanes uses_left = (lanes)(halves){all, *next == SUB ? all : paeth};
    lanes uses_up = (lanes)(halves){all, *next == UP ? all : paeth};
    lanes uses_corner = (lanes)(halves){all, paeth};
    lanes begun = (lanes)(halves){all, 0};
    lanes left = {0};
    lanes corner = {0};
    lanes last = {0};
    lanes before_last = {0};
    ptrdiff_t at = 0;
    ptrdiff_t behind = -2 * step;
    while (behind < bytes) {
        if (!behind) {
            begun = (lanes)(halves){all, all};
        }
        halves up_first = (halves)load(above + at, above + at);
        lanes up = (lanes)(halves){up_first[0], ((halves)before_last)[0]} & uses_up;
        lanes sum = (load(line + 1 + at, next + 1 + behind) & begun) + corner +
                    paeth_offset(left, up, corner);
        before_last = last;
        last = sum & UINT8_MAX;
        left = sum & uses_left;
        corner = up & uses_corner;
        store(last, out + at, next_out + behind);
        at += step;
        behind += step;
    }
}

/* Undoes SUB, or with `average` AVERAGE, a pixel at a time. */
static inline __attribute__((always_inline)) void add_left(int average, const uint8_t *in,
                                                           const uint8_t *above, size_t bytes,
                                                           int step, uint8_t *out) {
    lanes left = {0};
    for (size_t at = 0; at < bytes; at += step) {
        if (average) {
            left = (left + load(above + at, above + at)) >> 1;
        }
        left = (load(in + at, in + at) + left) & UINT8_MAX;
        store(left, out + at, out + at);
    }
}

/* Undoes the filter of `line`, whose pixels take `step` bytes each. Returns how many rows it has
 * done: 1, 2, or 0 for an unknown filter. A row is stored apart from its input, so that no load
 * waits for a narrower store. */
static int unfilter(const uint8_t *line, const uint8_t *above, size_t bytes, int step,
                    uint8_t *restrict out, uint8_t *next_out) {
    const uint8_t *in = line + 1;
    if (*line == NONE) {
        memcpy(out, in, bytes);
    } else if (*line == UP) {
        for (size_t i = 0; i < bytes; i++) {
            out[i] = in[i] + above[i];
        }
    } else if (*line == SUB) {
        add_left(0, in, above, bytes, step, out);
    } else if (*line == AVERAGE) {
        add_left(1, in, above, bytes, step, out);
    }
    if (*line != PAETH) {
        return *line < PAETH;
    }
    paeth_pair(line, above, (ptrdiff_t)bytes, step, out, next_out);
    return in[bytes] == AVERAGE || in[bytes] > PAETH ? 1 : 2;
}

/* Five pixels a step, which may touch up to MARGIN bytes beyond both rows. */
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
    ROTATING_ROWS = 3,        /* The row above, the current row and the next. */
    STREAM_GAP = 8,           /* Bytes between the inflated lines and the compressed stream. */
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
    size_t padded = row + 2 * MARGIN;
    size_t needed = (row + 1) * header->height;
    size_t room = needed + SPARE_LINES * (row + 1);
    if (needed / MAX_DEFLATE_RATIO > bytes) {
        return CODEC_TRUNCATED;
    }

    /* One block holds the output, the rotating rows, the inflated lines and the joined stream. */
    uint8_t palette[PALETTE_BYTES];
    uint8_t *out = malloc(kept + ROTATING_ROWS * padded + room + STREAM_GAP + bytes);
    result->block = out;
    if (!out) {
        return CODEC_NO_MEMORY;
    }
    uint8_t *rows = out + kept + MARGIN;
    uint8_t *lines = out + kept + ROTATING_ROWS * padded;

    codec_status status =
        read_chunks(data, bytes, lines + room + STREAM_GAP, &joined, palette, result);
    if (!status) {
        status = inflate_rows(lines + room + STREAM_GAP, joined, lines, needed, room, result);
    }
    if (status) {
        return status;
    }
    memset(out + kept, 0, ROTATING_ROWS * padded);
    memset(lines + needed, 0, row + 1 + MARGIN); /* A row for the last one to pair with. */
    int done = 0; /* The rows from `y` on that are already unfiltered. */
    for (int y = 0; y < request->bottom; y++) {
        uint8_t *pixels = rows + y % ROTATING_ROWS * padded;
        if (!done) {
            done = unfilter(lines + y * (row + 1), rows + (y + 2) % ROTATING_ROWS * padded, row,
                            step, pixels, rows + (y + 1) % ROTATING_ROWS * padded);
        }
        if (!done) {
            return damaged(result, "a row has an unknown filter");
        }
        if (y >= request->top) {
            to_mode(pixels + (size_t)request->left * step, width, data[COLOUR], step, palette,
                    request->mode, out + (y - request->top) * stride);
        }
        done--;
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
