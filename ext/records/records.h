/* TFRecord framing, and the Example and SequenceExample messages. All input is untrusted. */
#ifndef RINGLOAD_RECORDS_H
#define RINGLOAD_RECORDS_H

#include <stddef.h>
#include <stdint.h>

#include "sys.h"

/* Call once first. Returns the name of the method that it chose. */
const char *crc32c_select(int hardware);
uint32_t crc32c_masked(const uint8_t *data, size_t bytes);

typedef enum { FRAME_OK, FRAME_SHORT, FRAME_BAD_LENGTH, FRAME_BAD_PAYLOAD } frame_status;
/* Before the payload come its length and the CRC of that length. After it comes its own CRC. */
enum { FRAME_HEAD = 12, FRAME_TAIL = 4 };

/* Checks the record at `data`. Sets *length as soon as it is known to be sound. */
frame_status frame_check(const uint8_t *data, size_t bytes, uint64_t *length);

typedef struct {
    const uint8_t *at, *end;
} span;

typedef enum { KIND_NONE, KIND_BYTES, KIND_FLOAT, KIND_INT64 } feature_kind;
enum { MALFORMED = -1 };

/* Each of these takes one item off the front of a span and returns 1, 0 at its end or MALFORMED. */
int next_message(span *from, uint32_t number, span *message); /* Skips other fields. */

typedef struct {
    span record, map;
    int sequence; /* Whether `map` holds feature lists. */
} entry_cursor;
int next_entry(entry_cursor *cursor, span *key, span *value);

typedef struct {
    span name;
    int sequence;
    span value;   /* Set by example_locate; `at` is NULL if the record lacks the feature. */
    int follower; /* The feature that came after this one last time. */
} wanted_feature;

/* Returns the number of features that nobody wants, or MALFORMED. */
int64_t example_locate(span record, wanted_feature *wanted, int count);

/* The kind of a Feature, or MALFORMED. Moves its start past lists that a later kind replaces. */
int feature_kind_of(span *feature);

/* Stores the first `room` values, as int64_t, float or span. Returns how many there are in all,
 * or MALFORMED. */
int64_t feature_values(span feature, feature_kind kind, void *out, int64_t room);

/* Prefetches the start of a record in `parts` calls, of which this is number `part`. Asking for all
 * of it at once would stall the processor. */
static inline void prefetch(span record, size_t part, size_t parts) {
    enum { MAX_BYTES = 16384 };
    size_t bytes = (size_t)(record.end - record.at);
    size_t lines = (bytes < MAX_BYTES ? bytes : MAX_BYTES) / CACHE_LINE_BYTES;
    size_t each = lines / parts + 1;
    for (size_t line = part * each; line < (part + 1) * each && line <= lines; line++) {
        __builtin_prefetch(record.at + CACHE_LINE_BYTES * line);
    }
}

#endif
