/* The protobuf wire format, as far as Example and SequenceExample use it.
 *
 * A message is a series of fields, each a tag and a content. Nothing is parsed into objects: the
 * functions here cut spans out of the record, and copy only the values that the caller asks for.
 *
 *   record        field 1: a map of Features; field 2: a map of feature lists
 *   map           field 1, repeated: an entry
 *   entry         field 1: the key; field 2: the value
 *   Feature       field 1, 2 or 3: a list of bytes, floats or integers, as in feature_kind
 *   list          field 1, repeated: a value, or several numbers packed together */
#include <string.h>

#include "records.h"

/* A tag is a field's number, above its wire type. */
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { WIRE_BITS = 3, WIRE_MASK = (1 << WIRE_BITS) - 1 };

enum { RECORD_FEATURE_LISTS = 2, MAP_ENTRY = 1, ENTRY_KEY = 1, ENTRY_VALUE = 2, LIST_VALUE = 1 };

/* A varint has seven bits in each byte, lowest first. The eighth says that more bytes follow. */
enum { VARINT_BITS = 7, VARINT_MORE = 1 << VARINT_BITS, VARINT_MAX_BYTES = 10 };
#define MORE_IN_EACH_BYTE 0x8080808080808080u

enum { FLOAT_BYTES = 4 };

/* Takes a varint off the front. Returns 0 if it is cut off or too long. */
static inline int varint(span *from, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < VARINT_MAX_BYTES * VARINT_BITS && from->at < from->end;
         shift += VARINT_BITS) {
        uint8_t byte = *from->at++;
        *value |= (uint64_t)(byte & (VARINT_MORE - 1)) << shift;
        if (byte < VARINT_MORE) {
            return 1;
        }
    }
    return 0;
}

/* Takes a field off the front, and returns 1, 0 at the end, or MALFORMED. `body` is the field's
 * content, whatever its wire type. */
static inline int next_field(span *from, uint32_t *number, int *wire, span *body) {
    uint64_t tag, size;
    if (from->at == from->end) {
        return 0;
    }
    /* Field numbers start at 1, and a tag fits in 32 bits. */
    if (!varint(from, &tag) || tag < 1 << WIRE_BITS || tag >> 32) {
        return MALFORMED;
    }
    *number = (uint32_t)(tag >> WIRE_BITS);
    *wire = tag & WIRE_MASK;
    body->at = from->at;
    if (*wire == VARINT || *wire == DELIMITED) {
        if (!varint(from, &size)) {
            return MALFORMED;
        }
        if (*wire == VARINT) {
            size = 0;
        } else {
            body->at = from->at;
        }
    } else if (*wire == FIXED64 || *wire == FIXED32) {
        size = *wire == FIXED64 ? 8 : 4;
    } else {
        return MALFORMED;
    }
    if (size > (uint64_t)(from->end - from->at)) {
        return MALFORMED;
    }
    from->at += size;
    body->end = from->at;
    return 1;
}

/* The next of the fields 1 to `last`, all of which are messages or strings. */
static inline int next_known(span *from, uint32_t last, uint32_t *number, span *body) {
    for (;;) {
        int wire;
        int status = next_field(from, number, &wire, body);
        if (status != 1) {
            return status;
        }
        if (*number <= last) {
            return wire == DELIMITED ? 1 : MALFORMED;
        }
    }
}

int next_message(span *from, uint32_t number, span *message) {
    uint32_t found;
    int status;
    do {
        status = next_known(from, number, &found, message);
    } while (status == 1 && found != number);
    return status;
}

int next_entry(entry_cursor *cursor, span *key, span *value) {
    span entry, body;
    uint32_t number;
    int status;
    /* Concatenated messages merge, so a record may hold any number of either map. */
    while ((status = next_message(&cursor->map, MAP_ENTRY, &entry)) == 0) {
        status = next_known(&cursor->record, RECORD_FEATURE_LISTS, &number, &cursor->map);
        if (status != 1) {
            return status;
        }
        cursor->sequence = number == RECORD_FEATURE_LISTS;
    }
    if (status != 1) {
        return status;
    }
    /* A key or a value that is left out is empty. */
    *value = (span){entry.at, entry.at};
    *key = *value;
    int values = 0;
    for (;;) {
        status = next_known(&entry, ENTRY_VALUE, &number, &body);
        if (status != 1) {
            break;
        }
        if (number == ENTRY_VALUE) {
            if (values) {
                return MALFORMED; /* Protobuf merges several values; a span cannot. */
            }
            values++;
        }
        span *field = number == ENTRY_KEY ? key : value;
        *field = body;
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
    int status;
    int previous = count - 1;
    for (int i = 0; i < count; i++) {
        wanted[i].value.end = NULL;
        wanted[i].value.at = NULL;
    }
    for (;;) {
        status = next_entry(&cursor, &key, &value);
        if (status != 1) {
            break;
        }
        /* Writers tend to keep one order, so the search starts where it ended last time. */
        int at = count ? wanted[previous].follower : 0;
        int tries = count;
        while (tries && !is_named(&wanted[at], key, cursor.sequence)) {
            at = at + 1 == count ? 0 : at + 1;
            tries--;
        }
        if (!tries) {
            unwanted++;
            continue;
        }
        wanted[at].value = value; /* The last of equal keys wins. */
        wanted[previous].follower = at;
        previous = at;
    }
    return status == 0 ? unwanted : MALFORMED;
}

int feature_kind_of(span *feature) {
    span rest = *feature;
    span list;
    uint32_t kind = KIND_NONE;
    uint32_t number;
    int status;
    const uint8_t *at = rest.at;
    for (;;) {
        status = next_known(&rest, KIND_INT64, &number, &list);
        if (status != 1) {
            break;
        }
        if (number != kind) {
            kind = number;
            feature->at = at;
        }
        at = rest.at;
    }
    return status == 0 ? (int)kind : MALFORMED;
}

/* Adds the varints in `body` to the `count` values so far, and returns the new count or MALFORMED.
 * Values beyond `room` are only counted. Numbers below 128 take one byte each, so it widens sixteen
 * bytes at once, and decodes only the longer numbers one by one. */
#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
static int64_t read_varints(span body, int64_t *restrict out, int64_t count, int64_t room) {
    while (body.at < body.end) {
        uint64_t words[2], value;
        enum { GROUP = sizeof words };
        if (body.end - body.at >= GROUP && room - count >= GROUP) {
            memcpy(words, body.at, GROUP);
            /* All sixteen are stored, and those before the first longer number are kept. */
            for (int i = 0; i < GROUP; i++) {
                out[count + i] = ((const uint8_t *)words)[i];
            }
            uint64_t low = words[0] & MORE_IN_EACH_BYTE;
            uint64_t high = words[1] & MORE_IN_EACH_BYTE;
            int small;
            if (low) {
                small = __builtin_ctzll(low) / 8;
            } else if (high) {
                small = 8 + __builtin_ctzll(high) / 8;
            } else {
                small = GROUP;
            }
            body.at += small;
            count += small;
            if (small == GROUP) {
                continue;
            }
        }
        do {
            if (!varint(&body, &value)) {
                return MALFORMED;
            }
            if (count < room) {
                out[count] = (int64_t)value;
            }
            count++;
        } while (body.at < body.end && *body.at >= VARINT_MORE);
    }
    return count;
}

int64_t feature_values(span feature, feature_kind kind, void *out, int64_t room) {
    span list, body;
    uint32_t number;
    int64_t count = 0;
    int status, wire;
    for (;;) {
        status = next_message(&feature, kind, &list);
        if (status != 1) {
            break;
        }
        for (;;) {
            status = next_field(&list, &number, &wire, &body);
            if (status != 1) {
                break;
            }
            int64_t bytes = body.end - body.at;
            if (number != LIST_VALUE) {
                continue;
            }
            if (kind == KIND_BYTES && wire == DELIMITED) {
                if (count < room) {
                    ((span *)out)[count] = body;
                }
                count++;
            } else if (kind == KIND_FLOAT && (wire == DELIMITED || wire == FIXED32) &&
                       bytes % FLOAT_BYTES == 0) {
                int64_t fit =
                    bytes / FLOAT_BYTES < room - count ? bytes / FLOAT_BYTES : room - count;
                if (fit > 0) {
                    memcpy((float *)out + count, body.at, (size_t)fit * FLOAT_BYTES);
                }
                count += bytes / FLOAT_BYTES;
            } else if (kind == KIND_INT64 && (wire == DELIMITED || wire == VARINT)) {
                count = read_varints(body, out, count, room);
                if (count < 0) {
                    return MALFORMED;
                }
            } else {
                return MALFORMED;
            }
        }
        if (status) {
            return MALFORMED;
        }
    }
    return status ? MALFORMED : count;
}
