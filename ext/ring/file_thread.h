/* A thread that reads whole files for its owner, one at a time, and never needs the GIL. */
#ifndef RINGLOAD_FILE_THREAD_H
#define RINGLOAD_FILE_THREAD_H

#include <stdbool.h>
#include <stdint.h>

typedef struct file_thread file_thread;

/* Without `data`, the file was beyond the limit, or `error` is an errno. The owner frees it. */
typedef struct {
    char *data;
    int64_t bytes;
    int error;
} file_content;

/* NULL if the system allows no further thread. */
file_thread *file_thread_new(int64_t max_bytes);
/* It leaves once any read has returned. Nobody waits for that, since storage may be stuck. */
void file_thread_drop(file_thread *thread);

/* The file before must have been taken. False if there is no memory for the path. */
bool file_thread_start(file_thread *thread, const char *path);
/* False if the read is still under way: at once, or if it `waits`, after a signal. */
bool file_thread_take(file_thread *thread, bool waits, file_content *content);

#endif
