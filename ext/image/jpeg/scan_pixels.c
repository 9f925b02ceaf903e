/* From coefficients to pixels. take_tile transforms what the Huffman decoder gives it into planes
 * of luma and chroma samples. emit then scales the chroma up and converts the colours. */
#include "scan_pixels.h"

#ifdef RINGLOAD_SCAN
#include <stdlib.h>
#include <string.h>

/* The MCUs [left, right) x [top, bottom) on their way to the request's pixels, from column `x`.
 * The planes start at the MCU column `origin`. They are made of *bands*, each a row of MCUs: one
 * for each lane or, if upsampling needs the rows around, one for each row. */
typedef struct {
    _Alignas(SCAN_STEP) int16_t steps[3][QUAD_VALUES];
    const jpeg_scan *scan;
    const codec_request *request;
    const scan_kernels *kernels;
    int left, right, top, bottom, origin, x;
    uint8_t *planes[3], *out;
    ptrdiff_t plane_stride, stride, out_plane;
} region;

/* Upsampling reads a chroma sample beyond each end of a row. The image's edges repeat. */
static void repeat_edges(const region *crop, int band) {
    const jpeg_scan *scan = crop->scan;
    int first = BLOCK_SIDE * (crop->left - crop->origin);
    int last = (scan->width - 1) / 2 - BLOCK_SIDE * crop->origin;
    for (int row = BLOCK_SIDE * band; row < BLOCK_SIDE * (band + 1); row++) {
        for (int c = 1; c < 3; c++) {
            uint8_t *samples = crop->planes[c] + row * crop->plane_stride;
            samples[first - 1] = samples[first];
            if (crop->right == scan->columns) {
                samples[last + 1] = samples[last];
            }
        }
    }
}

/* Converts those of the image's rows [from, to) that the request wants. The first band stands for
 * row `top` of MCUs. */
static void emit(const region *crop, int top, int from, int to) {
    const jpeg_scan *scan = crop->scan;
    const codec_request *request = crop->request;
    int h = scan->h;
    int v = scan->v;
    int width = request->right - crop->x;
    int skip = crop->x - BLOCK_SIDE * h * crop->origin;
    int last_row = (scan->height - 1) / v;
    int grey = request->mode == CODEC_GREY;
    from = from > request->top ? from : request->top;
    to = to < request->bottom ? to : request->bottom;
    for (int y = from; y < to; y++) {
        uint8_t *out = crop->out + (y - request->top) * crop->stride;
        /* The second nearest chroma row is below an odd row and above an even one, if it exists. */
        int near = v == 1 ? y : y / 2;
        int far = v == 1 ? y : near + (y % 2 ? near < last_row : -(y > 0));
        scan_row row = {.h = h, .v = v};
        row.luma = crop->planes[0] + (y - BLOCK_SIDE * v * top) * crop->plane_stride + skip;
        for (int c = 1; c < scan->components; c++) {
            const uint8_t *plane = crop->planes[c] + (h == 1 ? skip : skip / 2);
            row.near[c - 1] = plane + (near - BLOCK_SIDE * top) * crop->plane_stride;
            row.far[c - 1] = plane + (far - BLOCK_SIDE * top) * crop->plane_stride;
        }
        if (scan->components == 3) {
            crop->kernels->colour_row(&row, width, request->mode == CODEC_BGR, out,
                                      crop->out_plane);
            if (grey) {
                codec_luma(out, width, out);
            }
        } else if (grey) {
            memcpy(out, row.luma, width);
        } else {
            crop->kernels->grey_row(row.luma, width, out);
        }
    }
}

/* A scan_sink. */
static int take_tile(void *context, int lane, int row, int column, int16_t *tile) {
    const region *crop = context;
    const jpeg_scan *scan = crop->scan;
    int band = scan->v == 2 ? row - crop->top : lane;
    ptrdiff_t stride = crop->plane_stride;
    ptrdiff_t corner = BLOCK_SIDE * (column - crop->origin);
    int odd = 0;
    for (int c = 0; c < scan->components; c++) {
        int h = c ? 1 : scan->h;
        int v = c ? 1 : scan->v;
        for (int y = 0; y < v; y++) {
            uint8_t *out = crop->planes[c] + BLOCK_SIDE * (v * band + y) * stride + h * corner;
            for (int x = 0; x < h; x++) {
                odd |= crop->kernels->transform_quad(tile, crop->steps[c], out + QUAD_WIDTH * x,
                                                     stride);
                tile += QUAD_VALUES;
            }
        }
    }
    if (column + TILE_MCUS == crop->right) {
        if (scan->h == 2) {
            repeat_edges(crop, band);
        }
        if (scan->v == 1) {
            emit(crop, row - band, BLOCK_SIDE * row, BLOCK_SIDE * row + BLOCK_SIDE);
        }
    }
    return odd;
}

/* Along one axis, the MCUs [*first, *stop) that hold the pixels [low, high) and the chroma next to
 * them. The axis has `count` MCUs, each of `factor` luma blocks. */
static void cover(int low, int high, int factor, int count, int *first, int *stop) {
    int margin = 2 * (factor - 1);
    int size = BLOCK_SIDE * factor;
    *first = low > margin ? (low - margin) / size : 0;
    *stop = (high + margin + size - 1) / size;
    if (*stop > count) {
        *stop = count;
    }
}

static int round_up(int number, int multiple) {
    return (number + multiple - 1) / multiple * multiple;
}

int scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing, const scan_point *points,
                const codec_request *request, codec_result *result) {
    region crop = {.scan = scan, .request = request, .x = request->left & -scan->h};
    crop.kernels = request->level == IMAGE_WIDE ? &scan_avx512 : &scan_avx2;
    cover(request->left, request->right, scan->h, scan->columns, &crop.left, &crop.right);
    cover(request->top, request->bottom, scan->v, scan->rows, &crop.top, &crop.bottom);
    for (int c = 0; c < scan->components; c++) {
        for (int k = 0; k < BLOCK_VALUES; k++) {
            int16_t *steps = crop.steps[c] + quad_place(k / BLOCK_SIDE, k % BLOCK_SIDE);
            for (int block = 0; block < TILE_MCUS; block++) {
                steps[BLOCK_SIDE * block] = scan->steps[c][k];
            }
        }
    }
    int columns = round_up(crop.right - crop.left, TILE_MCUS);
    crop.origin = crop.right - columns;

    /* The planes' rows have at least one step to spare. */
    crop.plane_stride = round_up(BLOCK_SIDE * scan->h * columns, SCAN_STEP) + SCAN_STEP;
    ptrdiff_t width = round_up(request->right - crop.x, crop.kernels->step);
    int grey = request->mode == CODEC_GREY;
    crop.stride = scan->components == 1 && grey ? width : 3 * width;
    crop.out_plane = request->takes_planes && scan->components == 3 && !grey ? width : 0;
    size_t chroma_bytes =
        crop.plane_stride * BLOCK_SIDE * (scan->v == 2 ? crop.bottom - crop.top : SCAN_LANES);
    size_t luma_bytes = scan->v * chroma_bytes;
    size_t pixel_bytes = crop.stride * (request->bottom - request->top) + IMAGE_SLACK;
    pixel_bytes += -pixel_bytes % SCAN_STEP;
    uint8_t *block = aligned_alloc(SCAN_STEP, pixel_bytes + luma_bytes + 2 * chroma_bytes);
    if (!block) {
        return -1;
    }
    crop.out = block;
    crop.planes[0] = block + pixel_bytes;
    crop.planes[1] = crop.planes[0] + luma_bytes;
    crop.planes[2] = crop.planes[1] + chroma_bytes;
    if (scan_decode(reader, spacing, points, crop.left, crop.right, crop.top, crop.bottom,
                    take_tile, &crop)) {
        free(block);
        return -1;
    }
    if (scan->v == 2) {
        emit(&crop, crop.top, 0, scan->height);
    }
    result->block = block;
    result->view = (image_view){
        .pixels = block,
        .stride = crop.stride,
        .left = crop.x,
        .top = request->top,
        .channels = request->mode == CODEC_GREY ? 1 : 3,
        .item_bytes = 1,
        .padded = 1,
        .type = IMAGE_U8,
        .plane = crop.out_plane,
    };
    return 0;
}
#endif
