/* The file's layout is described in blob_store.h. */
#include "blob_store.h"

#include <stdlib.h>
#include <string.h>

#include "sys.h"

enum {
    LEVELS = 26,
    FIRST_LEVEL_BITS = 2, /* Level 0 has 2^FIRST_LEVEL_BITS buckets. */
    SLOTS = 8,            /* In a bucket. */
    WORD_BYTES = 8,   /* Of a slot, and of a level's place. Entries are aligned to it as well. */
    OFFSET_BITS = 40, /* The low bits of such a word, which hold an offset in the file. */
};

/* 2^64 divided by the golden ratio. The top bits of a product with it are well mixed. */
#define GOLDEN 0x9e3779b97f4a7c15u

#define OFFSET_OF(word) ((int64_t)((word) & (((uint64_t)1 << OFFSET_BITS) - 1)))

/* Existing files start with these exact bytes. */
static const char MAGIC[16] = "ringload shelf1\n";

typedef struct {
    char magic[16];
    blob_key salt;
    uint64_t levels[LEVELS]; /* Each with a check above its offset. */
} header;

typedef struct {
    blob_key key;
    int64_t bytes;
} entry;

/* The header's word for a level at `offset`. Its check is never zero, so zero means no level. */
static uint64_t checked(int64_t offset, int level) {
    uint64_t check = (uint64_t)(offset + level) * GOLDEN >> OFFSET_BITS | 1;
    return check << OFFSET_BITS | (uint64_t)offset;
}

void blob_store_format(uint8_t *bytes, blob_key salt) {
    header head = {.salt = salt};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    memset(bytes, 0, BLOB_STORE_HEADER);
    memcpy(bytes, &head, sizeof head);
}

int blob_store_attach(blob_store *store) {
    header head;
    if (sys_read_at(store->fd, &head, sizeof head, 0) || memcmp(head.magic, MAGIC, sizeof MAGIC)) {
        return -1;
    }
    store->salt = head.salt;
    return 0;
}

/* Returns the file offset of the key's bucket in that level, or -1 if the level is missing. */
static int64_t read_bucket(const blob_store *store, const header *head, blob_key key, int level,
                           uint64_t slots[SLOTS]) {
    uint64_t hash = (key.low + level * (key.high | 1)) * GOLDEN;
    uint64_t bucket = hash >> (64 - FIRST_LEVEL_BITS - level);
    int64_t start = OFFSET_OF(head->levels[level]);
    int64_t at = start + (int64_t)(bucket * SLOTS * WORD_BYTES);
    if (head->levels[level] != checked(start, level) ||
        sys_read_at(store->fd, slots, SLOTS * WORD_BYTES, at)) {
        return -1;
    }
    return at;
}

/* Returns the file offset of the first slot that is free or has the key's bits. If all of the
 * key's buckets are full, returns -1 - n, where n is the first level that is missing. */
static int64_t locate(const blob_store *store, blob_key key) {
    header head;
    if (sys_read_at(store->fd, &head, sizeof head, 0)) {
        return -1 - LEVELS;
    }
    for (int level = 0; level < LEVELS; level++) {
        uint64_t slots[SLOTS];
        int64_t at = read_bucket(store, &head, key, level, slots);
        if (at < 0) {
            return -1 - level;
        }
        for (int i = 0; i < SLOTS; i++) {
            if (slots[i] && (slots[i] ^ key.high) >> OFFSET_BITS) {
                continue; /* Another key has this slot. */
            }
            return at + WORD_BYTES * i;
        }
    }
    return -1 - LEVELS;
}

/* Returns the file offset of the slot that leads to the key's entry, or -1. It starts at the
 * largest level, since most entries are in the last two. */
static int64_t slot_of(const blob_store *store, blob_key key, int64_t *offset, int64_t *bytes) {
    header head;
    uint64_t slots[SLOTS];
    entry found;
    if (sys_read_at(store->fd, &head, sizeof head, 0)) {
        return -1;
    }
    for (int level = LEVELS - 1; level >= 0; level--) {
        int64_t at = head.levels[level] ? read_bucket(store, &head, key, level, slots) : -1;
        for (int i = 0; at >= 0 && i < SLOTS; i++) {
            if (slots[i] && !((slots[i] ^ key.high) >> OFFSET_BITS) &&
                !sys_read_at(store->fd, &found, sizeof found, OFFSET_OF(slots[i])) &&
                found.key.low == key.low && found.key.high == key.high && found.bytes >= 0) {
                *offset = OFFSET_OF(slots[i]) + (int64_t)sizeof found;
                *bytes = found.bytes;
                return at + WORD_BYTES * i;
            }
        }
    }
    return -1;
}

int64_t blob_store_find(const blob_store *store, blob_key key, int64_t *offset) {
    int64_t bytes;
    return slot_of(store, key, offset, &bytes) < 0 ? -1 : bytes;
}

int64_t blob_store_get(const blob_store *store, blob_key key, void *into, size_t room) {
    int64_t offset;
    int64_t bytes = blob_store_find(store, key, &offset);
    if (bytes < 0 || (uint64_t)bytes > room || sys_read_at(store->fd, into, bytes, offset)) {
        return -1;
    }
    return bytes;
}

/* Appends `a` and `b` as one piece, padded to whole words. Returns the offset of `a`, or -1. */
static int64_t append(const blob_store *store, const void *a, size_t a_bytes, const void *b,
                      size_t b_bytes) {
    int64_t bytes = (int64_t)(a_bytes + b_bytes + WORD_BYTES - 1) & -WORD_BYTES;
    int64_t size = sys_memory_bytes(store->fd);
    if (size < BLOB_STORE_HEADER || size + bytes > store->max_bytes) {
        return -1;
    }
    int64_t end = sys_append(store->append_fd, a, a_bytes, b, b_bytes, bytes - a_bytes - b_bytes);
    if (end > store->max_bytes) {
        sys_memory_discard(store->fd, end - bytes, bytes); /* Other writers took the room first. */
    }
    return end < 0 || end > store->max_bytes || end >> OFFSET_BITS ? -1 : end - bytes;
}

/* Appends an empty level and enters it in the header. If a rival writer has entered one that lies
 * earlier in the file, that one stays. */
static int add_level(const blob_store *store, int level) {
    size_t bytes = (size_t)WORD_BYTES * SLOTS * (1 << FIRST_LEVEL_BITS) << level;
    /* An honest file fills the levels before this one, so a damaged one cannot ask for much. */
    if (level >= LEVELS || (int64_t)bytes > 2 * sys_memory_bytes(store->fd)) {
        return -1;
    }
    void *zeros = calloc(1, bytes);
    int64_t offset = zeros ? append(store, zeros, bytes, NULL, 0) : -1;
    free(zeros);
    uint64_t word = checked(offset, level);
    uint64_t rival_word = 0;
    int64_t at = (int64_t)offsetof(header, levels) + WORD_BYTES * level;
    if (offset < 0 || sys_read_at(store->fd, &rival_word, WORD_BYTES, at)) {
        return -1;
    }
    int64_t rival = OFFSET_OF(rival_word);
    if (rival_word == checked(rival, level) && rival + (int64_t)bytes <= offset) {
        return 0;
    }
    return sys_write_at(store->fd, &word, WORD_BYTES, at);
}

int blob_store_put(const blob_store *store, blob_key key, const void *content, size_t bytes) {
    entry head = {key, (int64_t)bytes};
    int64_t offset = store->append_fd < 0 ? -1 : append(store, &head, sizeof head, content, bytes);
    if (offset < 0) {
        return -1;
    }
    int64_t old_offset, old_bytes;
    int64_t at = slot_of(store, key, &old_offset, &old_bytes);
    if (at < 0 && (at = locate(store, key)) < 0) {
        int missing_level = (int)(-1 - at);
        if (add_level(store, missing_level)) {
            return -1;
        }
        at = locate(store, key);
        if (at < 0) {
            return -1;
        }
    }
    uint64_t slot = key.high >> OFFSET_BITS << OFFSET_BITS | (uint64_t)offset;
    return sys_write_at(store->fd, &slot, WORD_BYTES, at);
}
