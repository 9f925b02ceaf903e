/* The protobuf wire format, as far as Example and SequenceExample use it. */
#include <string.h>

#include "records.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

static inline int varint(span *from, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 70 && from->at < from->end; shift += 7) {
        uint8_t byte = *from->at++;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return 1;
    }
    return 0;
}

/* `body` is the field's content, whatever its wire type. */
static inline int next_field(span *from, uint32_t *number, int *wire, span *body) {
    uint64_t tag, size;
    if (from->at == from->end) return 0;
    if (!varint(from, &tag) || tag < 8 || tag >> 32) return MALFORMED;
    *number = (uint32_t)(tag >> 3), *wire = tag & 7;
    body->at = from->at;
    if (*wire == VARINT || *wire == DELIMITED) {
        if (!varint(from, &size)) return MALFORMED;
        if (*wire == VARINT) size = 0;
        else body->at = from->at;
    } else if (*wire == FIXED64 || *wire == FIXED32) {
        size = *wire == FIXED64 ? 8 : 4;
    } else {
        return MALFORMED;
    }
    if (size > (uint64_t)(from->end - from->at)) return MALFORMED;
    body->end = from->at += size;
    return 1;
}

/* The next of the fields 1 to `last`, all of which are messages or strings. */
static inline int next_known(span *from, uint32_t last, uint32_t *number, span *body) {
    int status, wire;
    while ((status = next_field(from, number, &wire, body)) == 1)
        if (*number <= last) return wire == DELIMITED ? 1 : MALFORMED;
    return status;
}

int next_message(span *from, uint32_t number, span *message) {
    uint32_t found;
    int status;
    while ((status = next_known(from, number, &found, message)) == 1 && found != number) {}
    return status;
}

int next_entry(entry_cursor *cursor, span *key, span *value) {
    span entry, body;
    uint32_t number;
    int status;
    /* Concatenated messages merge, so a record may hold any number of either map. */
    while ((status = next_message(&cursor->map, 1, &entry)) == 0) {
        if ((status = next_known(&cursor->record, 2, &number, &cursor->map)) != 1) return status;
        cursor->sequence = number == 2;
    }
    if (status != 1) return status;
    *key = *value = (span){entry.at, entry.at};
    for (int values = 0; (status = next_known(&entry, 2, &number, &body)) == 1;) {
        if (number == 2 && values++) return MALFORMED; /* Protobuf merges them; a span cannot. */
        *(number == 1 ? key : value) = body;
    }
    return status == 0 ? 1 : MALFORMED;
}

static inline int is_named(const wanted_feature *feature, span key, int sequence) {
    ptrdiff_t size = key.end - key.at;
    return feature->name.end - feature->name.at == size && feature->sequence == sequence &&
           !memcmp(feature->name.at, key.at, (size_t)size);
}

int64_t example_locate(span record, wanted_feature *wanted, int count) {
    entry_cursor cursor = {record, {record.at, record.at}, 0};
    span key, value;
    int64_t unwanted = 0;
    int status, previous = count - 1;
    for (int i = 0; i < count; i++) wanted[i].value.at = wanted[i].value.end = NULL;
    while ((status = next_entry(&cursor, &key, &value)) == 1) {
        /* Writers tend to keep one order, so the search starts where it ended last time. */
        int at = count ? wanted[previous].follower : 0, tries = count;
        while (tries && !is_named(&wanted[at], key, cursor.sequence))
            at = at + 1 == count ? 0 : at + 1, tries--;
        if (!tries) {
            unwanted++;
            continue;
        }
        wanted[at].value = value; /* The last of equal keys wins. */
        previous = wanted[previous].follower = at;
    }
    return status == 0 ? unwanted : MALFORMED;
}

int feature_kind_of(span *feature) {
    span rest = *feature, list;
    uint32_t kind = KIND_NONE, number;
    int status;
    for (const uint8_t *at = rest.at; (status = next_known(&rest, KIND_INT64, &number, &list)) == 1;
         at = rest.at)
        if (number != kind) kind = number, feature->at = at;
    return status == 0 ? (int)kind : MALFORMED;
}

#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
static int64_t read_varints(span body, int64_t *restrict out, int64_t count, int64_t room) {
    while (body.at < body.end) {
        uint64_t words[2], value;
        if (body.end - body.at >= 16 && room - count >= 16) {
            memcpy(words, body.at, 16);
            /* All sixteen are stored, and those before the first longer number are kept. */
            for (int i = 0; i < 16; i++) out[count + i] = ((const uint8_t *)words)[i];
            uint64_t low = words[0] & 0x8080808080808080u, high = words[1] & 0x8080808080808080u;
            int small = low ? __builtin_ctzll(low) / 8 : high ? 8 + __builtin_ctzll(high) / 8 : 16;
            body.at += small, count += small;
            if (small == 16) continue;
        }
        do {
            if (!varint(&body, &value)) return MALFORMED;
            if (count < room) out[count] = (int64_t)value;
            count++;
        } while (body.at < body.end && *body.at >= 128);
    }
    return count;
}

int64_t feature_values(span feature, feature_kind kind, void *out, int64_t room) {
    span list, body;
    uint32_t number;
    int64_t count = 0;
    int status, wire;
    while ((status = next_message(&feature, kind, &list)) == 1) {
        while ((status = next_field(&list, &number, &wire, &body)) == 1) {
            int64_t bytes = body.end - body.at;
            if (number != 1) continue;
            if (kind == KIND_BYTES && wire == DELIMITED) {
                if (count < room) ((span *)out)[count] = body;
                count++;
            } else if (kind == KIND_FLOAT && (wire == DELIMITED || wire == FIXED32) && bytes % 4 == 0) {
                int64_t fit = bytes / 4 < room - count ? bytes / 4 : room - count;
                if (fit > 0) memcpy((float *)out + count, body.at, (size_t)fit * 4);
                count += bytes / 4;
            } else if (kind != KIND_INT64 || (wire != DELIMITED && wire != VARINT) ||
                       (count = read_varints(body, out, count, room)) < 0) {
                return MALFORMED;
            }
        }
        if (status) return MALFORMED;
    }
    return status ? MALFORMED : count;
}
