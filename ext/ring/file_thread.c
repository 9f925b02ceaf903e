#define _GNU_SOURCE
#include "file_thread.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "sys.h"

struct file_thread {
    sem_t asked, done;
    atomic_int users; /* The owner and the thread. The last of them frees this. */
    atomic_bool leaves;
    int64_t max_bytes;
    char *path;
    file_content content;
};

static file_content content_of(const char *path, int64_t max_bytes) {
    file_content content = {0};
    int fd = sys_open_file(path, &content.bytes);
    if (fd < 0) {
        return (file_content){.error = errno};
    }
    if (content.bytes <= max_bytes) {
        content.data = malloc((size_t)content.bytes + 1);
        if (!content.data || (content.bytes = sys_read_file(fd, content.data, content.bytes)) < 0) {
            content.error = errno;
            free(content.data);
            content.data = NULL;
        }
    }
    sys_close(fd);
    return content;
}

static void let_go(file_thread *thread) {
    if (atomic_fetch_sub(&thread->users, 1) == 1) {
        free(thread->path);
        free(thread->content.data);
        free(thread);
    }
}

static void *serve(void *argument) {
    file_thread *thread = argument;
    while (!thread->leaves) {
        if (sem_wait(&thread->asked) == 0 && !thread->leaves) {
            thread->content = content_of(thread->path, thread->max_bytes);
            sem_post(&thread->done);
        }
    }
    let_go(thread);
    return NULL;
}

file_thread *file_thread_new(int64_t max_bytes) {
    file_thread *thread = malloc(sizeof *thread);
    if (!thread) {
        return NULL;
    }
    *thread = (file_thread){.users = 2, .max_bytes = max_bytes};
    sem_init(&thread->asked, 0, 0);
    sem_init(&thread->done, 0, 0);
    if (sys_start_thread(serve, thread) < 0) {
        free(thread);
        return NULL;
    }
    return thread;
}

void file_thread_drop(file_thread *thread) {
    thread->leaves = true;
    sem_post(&thread->asked);
    let_go(thread);
}

bool file_thread_start(file_thread *thread, const char *path) {
    free(thread->path);
    thread->path = strdup(path);
    return thread->path && sem_post(&thread->asked) == 0;
}

bool file_thread_take(file_thread *thread, bool waits, file_content *content) {
    if ((waits ? sem_wait : sem_trywait)(&thread->done) < 0) {
        return false;
    }
    *content = thread->content;
    thread->content.data = NULL;
    return true;
}
