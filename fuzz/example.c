/* The ways to read an Example must agree, and stay inside the record and the room given.
 * tfrecord.py compares the values with protobuf's. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "records.h"

enum { WANTED = 4 };

static void read_feature(span feature, span record) {
    static const size_t item_bytes[] = {0, sizeof(span), sizeof(float), sizeof(int64_t)};
    int kind = feature_kind_of(&feature);
    if (kind <= KIND_NONE) {
        return;
    }
    int64_t count = feature_values(feature, kind, NULL, 0);
    assert(count <= feature.end - feature.at);
    /* Room for 16 more integers selects the vector path, and less room the plain one. */
    int64_t known = count < 0 ? 20 : count;
    int64_t rooms[] = {known + 16, known, known / 2, 15};
    void *all = NULL;
    for (int i = 0; i < 4; i++) {
        void *out = malloc(rooms[i] * item_bytes[kind]);
        assert(feature_values(feature, kind, out, rooms[i]) == count);
        int64_t stored = count < rooms[i] ? count : rooms[i];
        if (!all) {
            all = out;
        } else {
            assert(stored <= 0 || !memcmp(all, out, stored * item_bytes[kind]));
            free(out);
        }
    }
    for (int64_t i = 0; kind == KIND_BYTES && i < count; i++) {
        span string = ((span *)all)[i];
        assert(record.at <= string.at && string.at <= string.end && string.end <= record.end);
    }
    free(all);
}

static int is_named(const wanted_feature *feature, span key, int sequence) {
    return feature->sequence == sequence &&
           feature->name.end - feature->name.at == key.end - key.at &&
           !memcmp(feature->name.at, key.at, key.end - key.at);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    span record = {data, data + bytes};
    span key;
    span value;
    span step;
    entry_cursor cursor = {record, {data, data}, 0};
    wanted_feature wanted[WANTED] = {0};
    span last[WANTED] = {0};
    int count = 0;
    int status;
    int64_t unwanted = 0;
    for (;;) {
        status = next_entry(&cursor, &key, &value);
        if (status != 1) {
            break;
        }
        int at = 0;
        while (at < count && !is_named(&wanted[at], key, cursor.sequence)) {
            at++;
        }
        if (at == count && count < WANTED) {
            wanted[count] = (wanted_feature){key, cursor.sequence};
            count++;
        }
        if (at < count) {
            last[at] = value;
        } else {
            unwanted++;
        }
        if (!cursor.sequence) {
            read_feature(value, record);
        }
        while (cursor.sequence && next_message(&value, 1, &step) == 1) {
            read_feature(step, record);
        }
    }
    /* The second pass starts from the order that the first saw. */
    for (int pass = 0; pass < 2; pass++) {
        assert(example_locate(record, wanted, count) == (status ? MALFORMED : unwanted));
        for (int at = 0; at < count; at++) {
            assert(!memcmp(&wanted[at].value, &last[at], sizeof(span)));
        }
    }
    return 0;
}
