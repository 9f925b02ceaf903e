/* A file's index as an entry in a blob store: a checksum, the spacing, and the points.
 *
 * Its key is a hash of the whole file, so an entry can never be stale. A spacing of 0 records that
 * the file is odd. The hash is part of the format on disk. */
#include "scan_reader.h"

#ifdef RINGLOAD_SCAN
#include <errno.h>
#include <immintrin.h>
#include <stdlib.h>

enum {
    BUDGET_PERCENT = 3, /* An entry may cost this share of its file's size. */
    MIN_POINTS = 4,     /* A file whose budget allows fewer points gets no index. */
    MIN_SPACING = 2,
};

/* The hash reads stripes of 16 bytes for each of its independent lanes. */
enum { LANES = 8, STRIPE_BYTES = LANES * sizeof(__m128i), FINAL_ROUNDS = 4 };

typedef struct {
    uint64_t checksum, spacing;
    scan_point points[];
} entry;

SCAN_INLINE void absorb(__m128i *lanes, const uint8_t *data, __m128i salt) {
    for (int i = 0; i < LANES; i++) {
        __m128i input = _mm_loadu_si128((const void *)(data + 16 * i));
        __m128i mixed = _mm_aesenc_si128(_mm_xor_si128(input, salt), salt);
        mixed = _mm_aesenc_si128(mixed, salt);
        lanes[i] = _mm_aesenc_si128(_mm_aesenc_si128(lanes[i], mixed), salt);
    }
}

/* A 128-bit hash made of AES rounds. It guards against accidents and is not cryptographic: the
 * secret salt only makes collisions harder to design. */
SCAN_TARGET static blob_key hash(blob_key seed, const uint8_t *data, size_t bytes) {
    __m128i salt = _mm_loadu_si128((const void *)&seed);
    __m128i lanes[LANES];
    __m128i sum = _mm_set1_epi64x((int64_t)bytes);
    uint8_t tail[STRIPE_BYTES] = {0};
    for (int i = 0; i < LANES; i++) {
        lanes[i] = _mm_aesenc_si128(_mm_set1_epi32(i), salt);
    }
    while (bytes >= STRIPE_BYTES) {
        absorb(lanes, data, salt);
        bytes -= STRIPE_BYTES;
        data += STRIPE_BYTES;
    }
    memcpy(tail, data, bytes);
    absorb(lanes, tail, salt);
    for (int i = 0; i < LANES; i++) {
        for (int round = 0; round < FINAL_ROUNDS; round++) {
            sum = _mm_aesenc_si128(sum, round ? salt : lanes[i]);
        }
    }
    _mm_storeu_si128((void *)&seed, sum);
    return seed;
}

static size_t size_of(const jpeg_scan *scan, uint64_t spacing) {
    return sizeof(entry) + (spacing ? sizeof(scan_point) * scan_points(scan, (int)spacing) : 0);
}

/* Covers all of the entry after the checksum itself. */
static uint64_t checksum_of(blob_key key, const entry *index, size_t bytes) {
    size_t skip = sizeof index->checksum;
    return hash(key, (const uint8_t *)index + skip, bytes - skip).low;
}

/* Returns whether the store has an intact entry that fits this scan. */
static int load(const blob_store *from, blob_key key, const jpeg_scan *scan, entry *index,
                size_t room) {
    int64_t bytes = blob_store_get(from, key, index, room);
    return bytes >= (int64_t)sizeof *index && index->checksum == checksum_of(key, index, bytes) &&
           index->spacing <= SCAN_MAX_SPACING && size_of(scan, index->spacing) == (size_t)bytes;
}

int scan_indexed(const jpeg_scan *scan, const uint8_t *file, size_t bytes,
                 const codec_request *request, codec_result *result) {
    int64_t budget = (int64_t)bytes * BUDGET_PERCENT / 100;
    int64_t points =
        (budget - BLOB_STORE_OVERHEAD - (int64_t)sizeof(entry)) / (int64_t)sizeof(scan_point);
    if (points < MIN_POINTS || bytes >= SCAN_MAX_BYTES) {
        return -1;
    }
    /* The MCUs divided by the points, rounded up, are the spacing. */
    int64_t spacing = scan_points(scan, (int)points);
    spacing = spacing < MIN_SPACING ? MIN_SPACING : spacing;
    if (spacing > SCAN_MAX_SPACING) {
        return -1;
    }
    size_t room = size_of(scan, spacing);
    entry *index = malloc(room);
    if (!index) {
        return -1;
    }

    blob_key key = {0, 0};
    int found = 0;
    int status = -1;
    for (int i = 0; i < request->store_count && !found; i++) {
        key = hash(request->stores[i].salt, file, bytes);
        found = load(&request->stores[i], key, scan, index, room);
    }
    errno = 0;
    scan_reader *reader = !found || index->spacing ? scan_open(scan) : NULL;
    if (!found) {
        index->spacing = reader && !scan_index(reader, (int)spacing, index->points) ? spacing : 0;
    }
    /* A lack of memory does not make the file odd. */
    if (!found && (index->spacing || errno != ENOMEM)) {
        room = size_of(scan, index->spacing);
        index->checksum = checksum_of(key, index, room);
        /* No store had the entry, so `key` is the one for the last store. */
        const blob_store *last = &request->stores[request->store_count - 1];
        result->index = blob_store_put(last, key, index, room) ? INDEX_FULL : INDEX_BUILT;
    } else {
        result->index = INDEX_HIT;
    }
    if (reader && index->spacing) {
        status = scan_region(scan, reader, (int)index->spacing, index->points, request, result);
    }
    if (status) {
        result->index = INDEX_UNUSED;
    }
    free(reader);
    free(index);
    return status;
}
#endif
