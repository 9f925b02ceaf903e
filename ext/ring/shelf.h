/* A shelf: a file of keyed entries that only grows, shared by processes that never lock it.
 *
 *   header   magic with the version, a salt for the users' hashes, and the places of the levels
 *   level n  4 << n buckets of 8 slots; a slot is 24 bits of the key, then an entry's offset
 *   entry    key, size, content
 *
 * An entry is appended first and entered after, in the first level whose bucket has room. So a
 * writer may die anywhere. Two that race can lose an entry, which is then made again. Nothing read
 * from the file is trusted with memory, but content needs a checksum of its own if the file
 * outlives its writers. Numbers are little-endian. */
#ifndef RINGLOAD_SHELF_H
#define RINGLOAD_SHELF_H

#include <stddef.h>
#include <stdint.h>

/* What an entry costs beside its content, its share of half-empty levels included. */
enum { SHELF_OVERHEAD = 72, SHELF_HEADER = 256 };

typedef struct {
    uint64_t low, high;
} shelf_key;

typedef struct {
    int fd;
    int append_fd; /* Opened with O_APPEND by this very process, or -1 to only read. */
    int64_t max_bytes;
    shelf_key salt;
} shelf;

/* Fills in the SHELF_HEADER bytes of an empty shelf. */
void shelf_format(uint8_t *header, shelf_key salt);
/* Reads the salt. -1 if the file is not a shelf of this version. */
int shelf_attach(shelf *s);

/* The size of an entry's content, which lies at *offset, or -1. */
int64_t shelf_find(const shelf *s, shelf_key key, int64_t *offset);
/* Reads the content, and returns its size; -1 if there is none or it exceeds `room`. */
int64_t shelf_get(const shelf *s, shelf_key key, void *into, size_t room);
/* Adds or replaces an entry, whose content starts at a multiple of 8. -1 if there is no room. */
int shelf_put(const shelf *s, shelf_key key, const void *content, size_t bytes);

#endif
