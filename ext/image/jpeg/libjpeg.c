/* JPEG: a survey of the markers, and the decoding of a region.
 *
 * The survey needs no library. For decoding, libjpeg-turbo always reads the headers. Our decoder
 * (scan.h) then takes the files that it can index, and libjpeg-turbo all others. That library
 * reports an error by calling a function that must not return, so its callers use setjmp. */
#include <stdlib.h>
#include <string.h>

#include "scan.h"

/* Offsets in a frame header. Each component has an id, its sampling factors and a table number. */
enum { PRECISION_AT = 0, HEIGHT_AT = 1, WIDTH_AT = 3, COUNT_AT = 5, COMPONENTS_AT = 6 };
enum { COMPONENT_BYTES = 3, FACTORS_AT = COMPONENTS_AT + 1 };
enum { FACTORS_1X1 = 0x11, FACTORS_2X1 = 0x21, FACTORS_2X2 = 0x22 };

/* Fills in `header` from the content of a start-of-frame segment. Returns -1 if it is too short. */
static int read_frame(const uint8_t *frame, size_t bytes, int marker, codec_header *header) {
    if (bytes < COMPONENTS_AT ||
        bytes < COMPONENTS_AT + COMPONENT_BYTES * (size_t)frame[COUNT_AT]) {
        return -1;
    }
    header->height = frame[HEIGHT_AT] << 8 | frame[HEIGHT_AT + 1];
    header->width = frame[WIDTH_AT] << 8 | frame[WIDTH_AT + 1];
    header->channels = frame[COUNT_AT];
    header->native = jpeg_is_usable() && marker <= SOF2 && frame[PRECISION_AT] == 8 &&
                     header->width && header->height &&
                     (frame[COUNT_AT] == 1 || frame[COUNT_AT] == 3);
    /* libjpeg-turbo before 3.0 reads stale memory when it crops rarer sampling factors. In the
     * common ones, only the luma of a colour image has factors other than 1 x 1. */
    header->croppable = 1;
    for (int c = 0; c < frame[COUNT_AT]; c++) {
        int factors = frame[FACTORS_AT + COMPONENT_BYTES * c];
        if (factors != FACTORS_1X1 &&
            (c || frame[COUNT_AT] == 1 || (factors != FACTORS_2X1 && factors != FACTORS_2X2))) {
            header->croppable = 0;
        }
    }
    return 0;
}

/* Passes the stretches of a scan in which every 0xff is followed by a stuffed zero. */
VECTORISED static const uint8_t *skip_stuffed(const uint8_t *at, const uint8_t *end) {
    enum { STRETCH = 256 };
    for (; end - at > STRETCH; at += STRETCH) {
        uint8_t followers = 0;
        for (int i = 0; i < STRETCH; i++) {
            followers |= at[i + 1] & -(at[i] == MARKER_PREFIX);
        }
        if (followers) {
            break;
        }
    }
    return at;
}

codec_status jpeg_survey(const uint8_t *data, size_t bytes, codec_header *header) {
    const uint8_t *at = data + 2;
    const uint8_t *end = data + bytes;
    int frames = 0;
    memset(header, 0, sizeof *header);
    /* Inside entropy-coded data, 0xff is followed only by a stuffed zero or a restart marker. */
    while (end - at >= 2) {
        if (header->scans && *at != MARKER_PREFIX) {
            at = skip_stuffed(at, end);
        }
        at = memchr(at, MARKER_PREFIX, (size_t)(end - at - 1));
        if (!at) {
            break;
        }
        at++;
        int marker = *at;
        if (marker == EOI) {
            return frames && header->scans ? CODEC_OK : CODEC_DAMAGED;
        }
        if (marker == SOI && header->scans) {
            break; /* Another image begins where this should end. */
        }
        if (marker < SOF0 || marker == MARKER_PREFIX || (marker >= RST0 && marker <= SOI)) {
            continue; /* No segment follows these. */
        }
        at++;
        if (end - at < 2) {
            break;
        }
        ptrdiff_t length = at[0] << 8 | at[1];
        if (length > end - at) {
            break;
        }
        if (marker == SOS) {
            header->scans++;
        }
        if (marker <= SOF15 && marker != DHT && marker != JPG && marker != DAC) {
            int is_first = !frames;
            frames++;
            if (is_first &&
                (length < 2 || read_frame(at + 2, (size_t)length - 2, marker, header) < 0)) {
                return CODEC_DAMAGED;
            }
        }
        at += length;
    }
    return CODEC_TRUNCATED;
}

int jpeg_can_index(void) {
#ifdef RINGLOAD_SCAN
    return jpeg_is_usable() && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
           __builtin_cpu_supports("aes");
#else
    return 0;
#endif
}

#ifndef RINGLOAD_JPEG
const int codec_has_jpeg = 0;

int jpeg_is_usable(void) {
    return 0;
}

codec_status jpeg_pixels_end(const uint8_t *data, size_t bytes, int max_scans, size_t *end) {
    (void)data;
    (void)bytes;
    (void)max_scans;
    (void)end;
    return CODEC_TRUNCATED;
}

codec_status jpeg_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                         const codec_request *request, codec_result *result) {
    (void)data;
    (void)bytes;
    (void)header;
    (void)request;
    (void)result;
    return CODEC_DAMAGED;
}
#else
const int codec_has_jpeg = 1;

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h> /* It needs the configuration from jpeglib.h. */

/* torchvision before 0.21 brings a libjpeg.so.62 without these. The module must still load. */
#pragma weak jpeg_crop_scanline
#pragma weak jpeg_mem_src
#pragma weak jpeg_skip_scanlines

int jpeg_is_usable(void) {
    return jpeg_crop_scanline && jpeg_mem_src && jpeg_skip_scanlines;
}

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
} error_trap;

static void escape(j_common_ptr decoder) {
    longjmp(((error_trap *)decoder->err)->escape, 1);
}

/* Warnings are about flaws that Pillow decodes through as well. */
static void stay_silent(j_common_ptr decoder, int level) {
    decoder->err->num_warnings += level < 0;
}

#ifdef RINGLOAD_SCAN
enum { MIN_SCAN_WIDTH = 16, MAX_TABLE_NUMBER = 3 };

/* Describes the scan for our decoder, or returns -1 if it is odd. The facts come from libjpeg, so
 * that both decoders understand the headers the same way. */
static int describe_scan(j_decompress_ptr decoder, jpeg_scan *scan) {
    int count = decoder->num_components;
    int h = decoder->max_h_samp_factor;
    int v = decoder->max_v_samp_factor;
    if (decoder->progressive_mode || decoder->arith_code || decoder->comps_in_scan != count ||
        decoder->jpeg_color_space != (count == 1 ? JCS_GRAYSCALE : JCS_YCbCr) ||
        decoder->image_width < MIN_SCAN_WIDTH || decoder->Ss || decoder->Se != BLOCK_VALUES - 1 ||
        decoder->Ah || decoder->Al) {
        return -1;
    }
    *scan = (jpeg_scan){
        .data = decoder->src->next_input_byte,
        .bytes = decoder->src->bytes_in_buffer,
        .width = (int)decoder->image_width,
        .height = (int)decoder->image_height,
        .components = count,
        .h = h,
        .v = v,
        .blocks = h * v + count - 1,
        .restart = (int)decoder->restart_interval,
    };
    scan->columns = (scan->width + BLOCK_SIDE * h - 1) / (BLOCK_SIDE * h);
    scan->rows = (scan->height + BLOCK_SIDE * v - 1) / (BLOCK_SIDE * v);
    for (int c = 0; c < count; c++) {
        const jpeg_component_info *info = &decoder->comp_info[c];
        if (decoder->cur_comp_info[c] != info ||
            (info->dc_tbl_no | info->ac_tbl_no | info->quant_tbl_no) & ~MAX_TABLE_NUMBER) {
            return -1;
        }
        const JHUFF_TBL *dc = decoder->dc_huff_tbl_ptrs[info->dc_tbl_no];
        const JHUFF_TBL *ac = decoder->ac_huff_tbl_ptrs[info->ac_tbl_no];
        const JQUANT_TBL *steps = decoder->quant_tbl_ptrs[info->quant_tbl_no];
        if (!dc || !ac || !steps) {
            return -1;
        }
        scan->dc[c] = (scan_code){dc->bits, dc->huffval};
        scan->ac[c] = (scan_code){ac->bits, ac->huffval};
        memcpy(scan->steps[c], steps->quantval, sizeof scan->steps[c]);
    }
    return 0;
}
#endif

enum { VECTOR_BYTES = 32, MISALIGNMENT = 4, ROWS_PER_READ = 16 };

/* The part of jpeg_decode that may escape. The view can start above and left of the request. */
static codec_status read_region(j_decompress_ptr decoder, const uint8_t *data, size_t bytes,
                                const codec_header *header, const codec_request *request,
                                codec_result *result) {
    jpeg_read_header(decoder, TRUE);
    if ((int)decoder->image_width != header->width ||
        (int)decoder->image_height != header->height) {
        strcpy(result->message, "its headers disagree about its size");
        return CODEC_DAMAGED;
    }
#ifdef RINGLOAD_SCAN
    jpeg_scan scan;
    if (request->store_count && request->reduction == 1 && header->croppable &&
        header->scans == 1 && !decoder->err->num_warnings && jpeg_can_index() &&
        !describe_scan(decoder, &scan) && !scan_indexed(&scan, data, bytes, request, result)) {
        return CODEC_OK;
    }
#endif
    int grey = request->mode == CODEC_GREY;
    int luma = grey && decoder->num_components > 1;
    if (grey && !luma) {
        decoder->out_color_space = JCS_GRAYSCALE;
    } else if (request->mode == CODEC_BGR) {
        decoder->out_color_space = JCS_EXT_BGR;
    } else {
        decoder->out_color_space = JCS_EXT_RGB;
    }
    decoder->scale_num = 1;
    decoder->scale_denom = (unsigned)request->reduction;
    jpeg_start_decompress(decoder);

    /* Chroma upsampling treats the edges of a crop as those of the image. One more pixel on each
     * side, and a width of at least 8, make the result equal to that of a full decode. */
    JDIMENSION left = 0;
    JDIMENSION width = decoder->output_width;
    int top = 0;
    if (header->croppable) {
        int low = request->left - 1;
        int high = request->right + 1;
        if (high - low < 2 * BLOCK_SIDE) {
            low -= BLOCK_SIDE;
            high += BLOCK_SIDE;
        }
        left = low < 0 ? 0 : (JDIMENSION)low;
        width = ((JDIMENSION)high < width ? (JDIMENSION)high : width) - left;
        jpeg_crop_scanline(decoder, &left, &width);
        /* Only a single skip from the first row is reliable. */
        top = request->top;
        if (top) {
            jpeg_skip_scanlines(decoder, (JDIMENSION)top);
        }
    }

    /* libjpeg's colour converter bypasses the cache when it stores to aligned rows. We read the
     * rows right away, so we misalign them all. */
    size_t stride =
        ((size_t)width * decoder->output_components + VECTOR_BYTES - 1) & -(size_t)VECTOR_BYTES;
    result->block = malloc(stride * (request->bottom - top) + 2 * IMAGE_SLACK);
    if (!result->block) {
        return CODEC_NO_MEMORY;
    }
    uint8_t *pixels = (uint8_t *)result->block + MISALIGNMENT;
    for (int y = top; y < request->bottom;) {
        JSAMPROW rows[ROWS_PER_READ];
        int count = request->bottom - y < ROWS_PER_READ ? request->bottom - y : ROWS_PER_READ;
        for (int i = 0; i < count; i++) {
            rows[i] = pixels + (y + i - top) * stride;
        }
        count = (int)jpeg_read_scanlines(decoder, rows, (JDIMENSION)count);
        if (!count) {
            return CODEC_TRUNCATED;
        }
        for (int i = 0; luma && i < count; i++) {
            codec_luma(rows[i], (int)width, rows[i]);
        }
        y += count;
    }
    result->view = (image_view){
        .pixels = pixels,
        .stride = (ptrdiff_t)stride,
        .left = (int)left,
        .top = top,
        .channels = grey ? 1 : 3,
        .item_bytes = 1,
        .padded = 1,
        .type = IMAGE_U8,
    };
    return CODEC_OK;
}

/* A decoder is never reused: it would lend its tables to a later file that lacks them. */
codec_status jpeg_decode(const uint8_t *data, size_t bytes, const codec_header *header,
                         const codec_request *request, codec_result *result) {
    struct jpeg_decompress_struct decoder = {0};
    error_trap trap;
    decoder.err = jpeg_std_error(&trap.manager);
    trap.manager.error_exit = escape;
    trap.manager.emit_message = stay_silent;
    if (setjmp(trap.escape)) {
        trap.manager.format_message((j_common_ptr)&decoder, result->message);
        jpeg_destroy_decompress(&decoder);
        return trap.manager.msg_code == JERR_OUT_OF_MEMORY ? CODEC_NO_MEMORY : CODEC_DAMAGED;
    }
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, data, bytes);
    codec_status status = read_region(&decoder, data, bytes, header, request, result);
    jpeg_destroy_decompress(&decoder);
    return status;
}

/* After these warnings libjpeg would make up the pixels that it lacks. */
static void escape_at_gap(j_common_ptr decoder, int level) {
    int code = decoder->err->msg_code;
    if (level < 0 &&
        (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
        escape(decoder);
    }
}

/* Whether the scans so far hold every bit of every coefficient. Adds the scan just read to `seen`,
 * which has a bit for each component. */
static int is_complete(j_decompress_ptr decoder, int *seen) {
    for (int c = 0; c < decoder->comps_in_scan; c++) {
        *seen |= 1 << decoder->cur_comp_info[c]->component_index;
    }
    for (int c = 0; decoder->progressive_mode && c < decoder->num_components; c++) {
        for (int k = 0; k < DCTSIZE2; k++) {
            if (decoder->coef_bits[c][k]) {
                return 0;
            }
        }
    }
    return *seen == (1 << decoder->num_components) - 1;
}

/* The part of jpeg_pixels_end that may escape. It reads scans without making pixels of them. */
static codec_status read_scans(j_decompress_ptr decoder, const uint8_t *data, size_t bytes,
                               int max_scans, size_t *end) {
    jpeg_read_header(decoder, TRUE);
    if (decoder->arith_code) {
        return CODEC_TRUNCATED; /* Its data may end anywhere, without a warning. */
    }
    decoder->buffered_image = TRUE;
    jpeg_start_decompress(decoder);
    int seen = 0;
    while (decoder->input_scan_number <= max_scans) {
        int step = jpeg_consume_input(decoder);
        if (step == JPEG_REACHED_EOI || step == JPEG_SUSPENDED) {
            break;
        }
        if (step != JPEG_SCAN_COMPLETED || !is_complete(decoder, &seen)) {
            continue;
        }
        /* Past the last byte, libjpeg reads an end marker of its own. */
        size_t at = (uintptr_t)decoder->src->next_input_byte - (uintptr_t)data;
        if (at > bytes) {
            *end = bytes;
        } else {
            *end = at - (decoder->unread_marker ? 2 : 0);
        }
        return CODEC_OK;
    }
    return CODEC_TRUNCATED;
}

codec_status jpeg_pixels_end(const uint8_t *data, size_t bytes, int max_scans, size_t *end) {
    struct jpeg_decompress_struct decoder = {0};
    error_trap trap;
    if (!jpeg_is_usable()) {
        return CODEC_TRUNCATED;
    }
    decoder.err = jpeg_std_error(&trap.manager);
    trap.manager.error_exit = escape;
    trap.manager.emit_message = escape_at_gap;
    if (setjmp(trap.escape)) {
        jpeg_destroy_decompress(&decoder);
        return trap.manager.msg_code == JERR_OUT_OF_MEMORY ? CODEC_NO_MEMORY : CODEC_TRUNCATED;
    }
    jpeg_create_decompress(&decoder);
    jpeg_mem_src(&decoder, data, bytes);
    codec_status status = read_scans(&decoder, data, bytes, max_scans, end);
    jpeg_destroy_decompress(&decoder);
    return status;
}
#endif
