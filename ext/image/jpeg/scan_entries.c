/* A file's index as an entry on a blob store: a checksum, the spacing, and the points.
 *
 * Its key is a hash of the whole file, so an entry can never be stale. A spacing of 0 records that
 * the file is odd. The hash is part of the format on disk. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <errno.h>
#include <immintrin.h>
#include <stdlib.h>

enum { PERCENT = 3, MIN_POINTS = 4 };

typedef struct {
    uint64_t checksum, spacing;
    scan_point points[];
} entry;

SCAN_INLINE void absorb(__m128i *lanes, const uint8_t *data, __m128i salt) {
    for (int i = 0; i < 8; i++) {
        __m128i mixed = _mm_aesenc_si128(_mm_xor_si128(_mm_loadu_si128((const void *)(data + 16 * i)), salt), salt);
        lanes[i] = _mm_aesenc_si128(_mm_aesenc_si128(lanes[i], _mm_aesenc_si128(mixed, salt)), salt);
    }
}

/* 128 bits from rounds of AES. It is for accidents; the secret salt merely hinders design. */
SCAN_TARGET static blob_key hash(blob_key seed, const uint8_t *data, size_t bytes) {
    __m128i salt = _mm_loadu_si128((const void *)&seed), lanes[8], sum = _mm_set1_epi64x((int64_t)bytes);
    uint8_t tail[128] = {0};
    for (int i = 0; i < 8; i++) lanes[i] = _mm_aesenc_si128(_mm_set1_epi32(i), salt);
    for (; bytes >= 128; bytes -= 128, data += 128) absorb(lanes, data, salt);
    absorb(lanes, memcpy(tail, data, bytes), salt);
    for (int i = 0; i < 8; i++)
        for (int round = 0; round < 4; round++) sum = _mm_aesenc_si128(sum, round ? salt : lanes[i]);
    _mm_storeu_si128((void *)&seed, sum);
    return seed;
}

static size_t size_of(const jpeg_scan *scan, uint64_t spacing) {
    return sizeof(entry) + (spacing ? sizeof(scan_point) * scan_points(scan, (int)spacing) : 0);
}

static uint64_t checksum_of(blob_key key, const entry *e, size_t bytes) {
    return hash(key, (const uint8_t *)e + 8, bytes - 8).low;
}

static int load(const blob_store *from, blob_key key, const jpeg_scan *scan, entry *e, size_t room) {
    int64_t bytes = blob_store_get(from, key, e, room);
    return bytes >= (int64_t)sizeof *e && e->checksum == checksum_of(key, e, bytes) &&
           e->spacing <= SCAN_MAX_SPACING && size_of(scan, e->spacing) == (size_t)bytes;
}

int scan_indexed(const jpeg_scan *scan, const uint8_t *file, size_t bytes,
                 const codec_request *request, codec_result *result) {
    int64_t points = ((int64_t)bytes * PERCENT / 100 - BLOB_STORE_OVERHEAD - (int64_t)sizeof(entry)) / 8;
    if (points < MIN_POINTS || bytes >= SCAN_MAX_BYTES) return -1;
    int64_t spacing = scan_points(scan, (int)points);
    spacing = spacing < 2 ? 2 : spacing;
    if (spacing > SCAN_MAX_SPACING) return -1;
    size_t room = size_of(scan, spacing);
    entry *e = malloc(room);
    if (!e) return -1;

    blob_key key = {0, 0};
    int found = 0, status = -1;
    for (int i = 0; i < request->store_count && !found; i++) {
        key = hash(request->stores[i].salt, file, bytes);
        found = load(&request->stores[i], key, scan, e, room);
    }
    errno = 0;
    scan_reader *reader = !found || e->spacing ? scan_open(scan) : NULL;
    int short_of_memory = !reader && errno == ENOMEM; /* That does not make the file odd. */
    if (!found && !short_of_memory) {
        e->spacing = reader && !scan_index(reader, (int)spacing, e->points) ? spacing : 0;
        e->checksum = checksum_of(key, e, room = size_of(scan, e->spacing));
        result->index = blob_store_put(&request->stores[request->store_count - 1], key, e, room) ? INDEX_FULL : INDEX_BUILT;
    } else {
        result->index = INDEX_HIT;
    }
    if (reader && e->spacing) status = scan_region(scan, reader, (int)e->spacing, e->points, request, result);
    if (status) result->index = INDEX_UNUSED;
    free(reader);
    free(e);
    return status;
}
#endif
