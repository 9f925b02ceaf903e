#include "blob_store.h"

#include <stdlib.h>
#include <string.h>

#include "sys.h"

enum { LEVELS = 26, SLOTS = 8, OFFSET_BITS = 40 };

#define OFFSET_OF(word) ((int64_t)((word) & (((uint64_t)1 << OFFSET_BITS) - 1)))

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

static uint64_t checked(int64_t offset, int level) {
    return ((uint64_t)(offset + level) * 0x9e3779b97f4a7c15u >> OFFSET_BITS | 1) << OFFSET_BITS | (uint64_t)offset;
}

void blob_store_format(uint8_t *bytes, blob_key salt) {
    header h = {.salt = salt};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    memcpy(memset(bytes, 0, BLOB_STORE_HEADER), &h, sizeof h);
}

int blob_store_attach(blob_store *s) {
    header h;
    if (sys_read_at(s->fd, &h, sizeof h, 0) || memcmp(h.magic, MAGIC, sizeof MAGIC)) return -1;
    s->salt = h.salt;
    return 0;
}

/* The place of the key's slot, or of a free one; *slot gets what is there. If every level is full,
 * the result is -1 - the first missing level. */
static int64_t locate(const blob_store *s, blob_key key, uint64_t *slot) {
    header h;
    *slot = 0;
    if (sys_read_at(s->fd, &h, sizeof h, 0)) return -1 - LEVELS;
    for (int level = 0; level < LEVELS; level++) {
        uint64_t slots[SLOTS], bucket = (key.low + level * (key.high | 1)) * 0x9e3779b97f4a7c15u >> (62 - level);
        int64_t start = OFFSET_OF(h.levels[level]), at = start + (int64_t)(bucket * sizeof slots);
        if (h.levels[level] != checked(start, level) || sys_read_at(s->fd, slots, sizeof slots, at))
            return -1 - level;
        for (int i = 0; i < SLOTS; i++) {
            if (slots[i] && (slots[i] ^ key.high) >> OFFSET_BITS) continue;
            *slot = slots[i];
            return at + 8 * i;
        }
    }
    return -1 - LEVELS;
}

int64_t blob_store_find(const blob_store *s, blob_key key, int64_t *offset) {
    uint64_t slot;
    entry e;
    locate(s, key, &slot);
    if (!slot || sys_read_at(s->fd, &e, sizeof e, OFFSET_OF(slot))) return -1;
    *offset = OFFSET_OF(slot) + (int64_t)sizeof e;
    return e.key.low == key.low && e.key.high == key.high && e.bytes >= 0 ? e.bytes : -1;
}

int64_t blob_store_get(const blob_store *s, blob_key key, void *into, size_t room) {
    int64_t offset, bytes = blob_store_find(s, key, &offset);
    return bytes < 0 || (uint64_t)bytes > room || sys_read_at(s->fd, into, bytes, offset) ? -1 : bytes;
}

/* Returns the offset of the first part, or -1. */
static int64_t append(const blob_store *s, const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    int64_t bytes = (int64_t)(a_bytes + b_bytes + 7) & -8, size = sys_memory_bytes(s->fd);
    if (size < BLOB_STORE_HEADER || size + bytes > s->max_bytes) return -1;
    int64_t end = sys_append(s->append_fd, a, a_bytes, b, b_bytes, bytes - a_bytes - b_bytes);
    if (end > s->max_bytes) sys_memory_discard(s->fd, end - bytes, bytes); /* Others were quicker. */
    return end < 0 || end > s->max_bytes || end >> OFFSET_BITS ? -1 : end - bytes;
}

static int add_level(const blob_store *s, int level) {
    size_t bytes = (size_t)8 * SLOTS * 4 << level;
    /* An honest file fills the levels before this one, so a damaged one cannot ask for much. */
    if (level >= LEVELS || (int64_t)bytes > 2 * sys_memory_bytes(s->fd)) return -1;
    void *zeros = calloc(1, bytes);
    int64_t offset = zeros ? append(s, zeros, bytes, NULL, 0) : -1;
    free(zeros);
    uint64_t word = checked(offset, level), slot_of_rival = 0;
    int64_t at = (int64_t)offsetof(header, levels) + 8 * level;
    if (offset < 0 || sys_read_at(s->fd, &slot_of_rival, 8, at)) return -1;
    int64_t rival = OFFSET_OF(slot_of_rival);
    if (slot_of_rival == checked(rival, level) && rival + (int64_t)bytes <= offset) return 0;
    return sys_write_at(s->fd, &word, 8, at);
}

int blob_store_put(const blob_store *s, blob_key key, const void *content, size_t bytes) {
    entry e = {key, (int64_t)bytes};
    int64_t offset = s->append_fd < 0 ? -1 : append(s, &e, sizeof e, content, bytes), at;
    uint64_t slot;
    if (offset < 0) return -1;
    if ((at = locate(s, key, &slot)) < 0 && (add_level(s, (int)(-1 - at)) || (at = locate(s, key, &slot)) < 0))
        return -1;
    slot = key.high >> OFFSET_BITS << OFFSET_BITS | (uint64_t)offset;
    return sys_write_at(s->fd, &slot, 8, at);
}
