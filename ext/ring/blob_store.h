/* A blob store: a file of keyed entries that only grows, shared by processes that never lock it.
 *
 *   header   magic with the version, a salt for the users' hashes, and the places of the levels
 *   level n  4 << n buckets of 8 slots; a slot is 24 bits of the key, then an entry's offset
 *   entry    key, size, content
 *
 * The levels are hash tables, each twice the size of the one before. A writer first appends an
 * entry, and then points a slot at it, in the first level whose bucket has room. So a writer may
 * die at any moment. Two writers that race can lose an entry, which is then made again.
 *
 * A damaged file cannot cause a bad memory access, but it can give wrong content. Content therefore
 * needs a checksum of its own if the file outlives its writers. Numbers are little-endian. */
#ifndef RINGLOAD_BLOB_STORE_H
#define RINGLOAD_BLOB_STORE_H

#include <stddef.h>
#include <stdint.h>

/* What an entry costs beside its content, its share of half-empty levels included. */
enum { BLOB_STORE_OVERHEAD = 72, BLOB_STORE_HEADER = 256 };

typedef struct {
    uint64_t low, high;
} blob_key;

typedef struct {
    int fd;
    int append_fd; /* Opened with O_APPEND by this very process, or -1 to only read. */
    int64_t max_bytes;
    blob_key salt;
} blob_store;

/* Fills in the BLOB_STORE_HEADER bytes of an empty blob store. */
void blob_store_format(uint8_t *header, blob_key salt);
/* Reads the salt. -1 if the file is not a blob store of this version. */
int blob_store_attach(blob_store *store);

/* The size of an entry's content, which lies at *offset, or -1. */
int64_t blob_store_find(const blob_store *store, blob_key key, int64_t *offset);
/* Reads the content, and returns its size; -1 if there is none or it exceeds `room`. */
int64_t blob_store_get(const blob_store *store, blob_key key, void *into, size_t room);
/* Adds or replaces an entry, whose content starts at a multiple of 8. -1 if there is no room. */
int blob_store_put(const blob_store *store, blob_key key, const void *content, size_t bytes);

#endif
