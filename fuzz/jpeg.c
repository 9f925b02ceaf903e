/* Our JPEG decoder against libjpeg-turbo: as it builds the index, as it uses it, after the blob
 * store has been damaged, and with points that no checksum would have stopped. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "jpeg/scan.h"

static uint64_t state;
static int spoil_points;

/* A random number below `limit`, from Knuth's linear congruential generator. */
static uint32_t below(uint32_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) % limit);
}

int __real_scan_region(const jpeg_scan *, scan_reader *, int, const scan_point *,
                       const codec_request *, codec_result *);

/* The linker puts this in front of scan_region, after the index has passed its checksum. */
int __wrap_scan_region(const jpeg_scan *scan, scan_reader *reader, int spacing,
                       const scan_point *points, const codec_request *request,
                       codec_result *result) {
    for (int64_t i = 0; spoil_points && i < scan_points(scan, spacing); i++) {
        ((scan_point *)points)[i] =
            (uint64_t)below(8 * scan->bytes + 9) << POINT_POSITION_SHIFT | below(~0u);
    }
    return __real_scan_region(scan, reader, spacing, points, request, result);
}

static uint8_t sample_at(const image_view *view, int x, int y, int channel) {
    const uint8_t *row = view->pixels + (y - view->top) * view->stride;
    x -= view->left;
    return row[view->plane ? channel * view->plane + x : x * view->channels + channel];
}

/* Decodes a random crop with the index, and aborts if libjpeg-turbo gives other pixels. */
static void compare(const uint8_t *file, size_t bytes, const codec_header *header,
                    const blob_store *index) {
    codec_request request = {.reduction = 1, .mode = below(3), .stores = index};
    request.level = below(2) && __builtin_cpu_supports("avx512bw") ? IMAGE_WIDE : IMAGE_VECTOR;
    request.takes_planes = below(2);
    request.left = below(header->width);
    request.right = request.left + 1 + below(header->width - request.left);
    request.top = below(header->height);
    request.bottom = request.top + 1 + below(header->height - request.top);
    codec_result results[2] = {0};
    request.store_count = 1;
    codec_status ours = jpeg_decode(file, bytes, header, &request, &results[0]);
    if (results[0].index != INDEX_UNUSED && !spoil_points) {
        request.store_count = 0;
        if (ours != CODEC_OK ||
            jpeg_decode(file, bytes, header, &request, &results[1]) != CODEC_OK) {
            abort();
        }
        for (int y = request.top; y < request.bottom; y++) {
            for (int x = request.left; x < request.right; x++) {
                for (int c = 0; c < results[1].view.channels; c++) {
                    if (sample_at(&results[0].view, x, y, c) !=
                        sample_at(&results[1].view, x, y, c)) {
                        abort();
                    }
                }
            }
        }
    }
    free(results[0].block);
    free(results[1].block);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static blob_store index = {-1, -1, 1 << 20};
    if (index.fd < 0) {
        char path[32];
        index.fd = memfd_create("index", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", index.fd);
        index.append_fd = open(path, O_WRONLY | O_APPEND);
    }
    codec_header header;
    if (size < 4 || jpeg_survey(data, size, &header) != CODEC_OK || !header.native ||
        header.scans > 1 || (int64_t)header.width * header.height > 1 << 18) {
        return 0;
    }
    state = 0;
    for (size_t i = 0; i < size; i++) {
        state = state * 31 + data[i];
    }
    uint8_t empty[BLOB_STORE_HEADER];
    blob_store_format(empty, (blob_key){1, 2});
    if (ftruncate(index.fd, 0) || write(index.append_fd, empty, sizeof empty) < 0 ||
        blob_store_attach(&index)) {
        abort();
    }

    /* Bytes after the end marker raise the index's budget, and so vary its spacing. */
    size_t bytes = size + 4096 * below(4) + 4096 * (size < 4096);
    uint8_t *file = calloc(1, bytes);
    memcpy(file, data, size);
    spoil_points = 0;
    compare(file, bytes, &header, &index);
    compare(file, bytes, &header, &index);
    for (int flips = 1 + below(40); flips; flips--) {
        if (pwrite(index.fd, &(uint8_t){below(256)}, 1, below(lseek(index.fd, 0, SEEK_END))) < 0) {
            abort();
        }
    }
    compare(file, bytes, &header, &index);
    spoil_points = 1;
    compare(file, bytes, &header, &index);
    free(file);
    return 0;
}
