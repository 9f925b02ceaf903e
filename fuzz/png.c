/* Whatever both decode must have libpng's pixels, in every mode and crop.
 * The decoder does not read the signature, so its 8 bytes hold the choices. */
#include <assert.h>
#include <libdeflate.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "codec.h"

enum { MEND_CHECKSUMS = 1, DEFLATE_IMAGE_DATA = 2 }; /* Bits of the first byte. */
enum { MAX_PIXELS = 1 << 18, SIGNATURE_BYTES = 8 };
enum { CHUNK_OVERHEAD = 12 }; /* A chunk's length, type and checksum. */

/* Mutations rarely get past a checksum or through deflate, so both are done for them. */
static size_t mend(const uint8_t *data, size_t bytes, uint8_t *out) {
    static struct libdeflate_compressor *deflater;
    if (!deflater) {
        deflater = libdeflate_alloc_compressor(0);
    }
    size_t at = SIGNATURE_BYTES;
    size_t made = SIGNATURE_BYTES;
    memcpy(out, "\x89PNG\r\n\x1a\n", SIGNATURE_BYTES);
    while (data[0] & MEND_CHECKSUMS && bytes - at >= CHUNK_OVERHEAD &&
           png_get_uint_32(data + at) <= bytes - at - CHUNK_OVERHEAD) {
        size_t length = png_get_uint_32(data + at);
        size_t stored = length;
        uint8_t *type = out + made + 4;
        memcpy(type, data + at + 4, length + 4);
        if (data[0] & DEFLATE_IMAGE_DATA && !memcmp(type, "IDAT", 4)) {
            stored =
                libdeflate_zlib_compress(deflater, data + at + 8, length, type + 4, length + 36);
        }
        png_save_uint_32(out + made, stored);
        png_save_uint_32(type + 4 + stored, libdeflate_crc32(0, type, stored + 4));
        at += length + CHUNK_OVERHEAD;
        made += stored + CHUNK_OVERHEAD;
    }
    memcpy(out + made, data + at, bytes - at);
    return made + bytes - at;
}

typedef struct {
    const uint8_t *at, *end;
} input;

static void take(png_structp png, png_bytep out, size_t bytes) {
    input *from = png_get_io_ptr(png);
    if (bytes > (size_t)(from->end - from->at)) {
        png_error(png, "");
    }
    memcpy(out, from->at, bytes);
    from->at += bytes;
}

static void ignore(png_structp png, png_const_charp message) {
}
static void give_up(png_structp png, png_const_charp message) {
    png_longjmp(png, 1);
}

/* Checks the view's rows against libpng's, as far as libpng gets without an error. */
static void compare(input file, const codec_header *header, const codec_request *request,
                    const image_view *view) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore);
    png_infop info = png_create_info_struct(png);
    uint8_t *row = malloc((size_t)header->width * 4);
    if (!setjmp(png_jmpbuf(png))) {
        png_set_read_fn(png, &file, take);
        png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
        png_read_info(png, info);
        if (request->mode != CODEC_STORED) {
            png_set_expand(png);
            png_set_strip_alpha(png);
            png_set_gray_to_rgb(png);
        }
        if (request->mode == CODEC_BGR) {
            png_set_bgr(png);
        }
        png_read_update_info(png, info);
        for (int y = 0; y < request->bottom; y++) {
            png_read_row(png, row, NULL);
            if (request->mode == CODEC_GREY) {
                codec_luma(row, header->width, row);
            }
            assert(y < request->top ||
                   !memcmp(view->pixels + (y - request->top) * view->stride,
                           row + request->left * view->channels,
                           (size_t)(request->right - request->left) * view->channels));
        }
    }
    free(row);
    png_destroy_read_struct(&png, &info, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    if (bytes < SIGNATURE_BYTES) {
        return 0;
    }
    uint8_t *file = malloc(4 * bytes);
    bytes = mend(data, bytes, file);
    file = realloc(file, bytes); /* So that one byte too many is noticed. */

    codec_header header;
    if (png_survey(file, bytes, &header) == CODEC_OK && header.native) {
        codec_request request = {.reduction = 1, .mode = data[1] % 4};
        request.level =
            data[1] & 4 && __builtin_cpu_supports("avx2") ? IMAGE_VECTOR : IMAGE_PORTABLE;
        request.left = data[2] % header.width;
        request.top = data[3] % header.height;
        request.right = header.width - data[4] % (header.width - request.left);
        request.bottom = header.height - data[5] % (header.height - request.top);
        codec_result result = {0};
        if (png_decode(file, bytes, &header, &request, &result) == CODEC_OK) {
            const volatile uint8_t *end =
                result.view.pixels + (request.bottom - request.top) * result.view.stride;
            if (result.view.padded) {
                (void)end[IMAGE_SLACK - 1];
            }
            if ((int64_t)header.width * header.height <= MAX_PIXELS) {
                compare((input){file, file + bytes}, &header, &request, &result.view);
            }
        }
        free(result.block);
    }
    free(file);
    return 0;
}
