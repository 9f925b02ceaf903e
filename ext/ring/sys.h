/* Every operating-system call of the ring, so that a port replaces one file.
 * Calls that can fail return -1 or NULL and leave the reason in errno. */
#ifndef RINGLOAD_SYS_H
#define RINGLOAD_SYS_H

#include <stdint.h>

enum { CACHE_LINE_BYTES = 64 };

/* Nameless, sparse shared memory that vanishes with its last descriptor and mapping. */
int sys_memory_create(uint64_t bytes);
int sys_memory_named(const char *name); /* An empty memfd. */
/* The largest size that this process may give a file, shared memory included. */
uint64_t sys_memory_limit(void);
/* The size of shared memory, or of any other file. */
int64_t sys_memory_bytes(int fd);
/* Takes the pages now, so that a shortage is an error here instead of a SIGBUS later. */
int sys_memory_commit(int fd, uint64_t offset, uint64_t bytes);
int sys_memory_discard(int fd, uint64_t offset, uint64_t bytes);

void *sys_map(int fd, uint64_t offset, uint64_t bytes);
void sys_populate(void *address, uint64_t bytes); /* Maps its pages at once. */
void sys_unmap(void *address, uint64_t bytes, int discard);

/* Sleeps while the 32-bit word holds `seen`. May return early for any reason. */
void sys_wait(void *word, uint32_t seen, int64_t timeout_ns);
int sys_wake(void *word, int count); /* Returns how many it has woken. */

/* The trainer holds a lifeline until it closes `fd` or dies; forked children do not inherit it.
 * A worker's watchdog thread sleeps on it and ends the process when it is let go. */
int sys_lifeline_hold(int fd);
int sys_lifeline_watch(int fd);
/* Nobody joins it, and it gets no signals. */
int sys_start_thread(void *(*run)(void *), void *argument);

/* Best-effort scheduler and allocator settings for a worker. */
void sys_tune_worker(void);

int sys_open_file(const char *path, int64_t *bytes);
int64_t sys_read_file(int fd, char *into, int64_t bytes);
/* These two return 0 only if all bytes were moved. */
int sys_read_at(int fd, void *into, uint64_t bytes, int64_t offset);
int sys_write_at(int fd, const void *from, uint64_t bytes, int64_t offset);
/* Appends two parts and up to 8 zeros in one piece, and returns where they end. */
int64_t sys_append(int fd, const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes,
                   uint64_t zeros);
void sys_close(int fd);
int sys_pid(void);

int64_t sys_now_ns(void);
/* The calling thread's CPU time, and how often it has given up the processor to wait. */
int64_t sys_cpu_ns(void);
int64_t sys_sleeps(void);
/* A descriptor for the calling thread, from which the second tells how long that thread has waited
 * for a core. Both give -1 where the kernel does not count this. */
int sys_open_run_queue(void);
int64_t sys_run_queue_ns(int fd);

#endif
