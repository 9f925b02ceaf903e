#define _GNU_SOURCE
#include "sys.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { NS_PER_SECOND = 1000000000, MEBIBYTE = 1 << 20 };

/* For failure paths: closes `fd` and returns -1, with errno as the failed call left it. */
static int close_keeping_errno(int fd) {
    int reason = errno;
    close(fd);
    errno = reason;
    return -1;
}

int sys_memory_named(const char *name) {
    return memfd_create(name, MFD_CLOEXEC);
}

int sys_memory_create(uint64_t bytes) {
    int fd = sys_memory_named("ringload");
    if (fd < 0) {
        return -1;
    }
    return ftruncate(fd, (off_t)bytes) < 0 ? close_keeping_errno(fd) : fd;
}

uint64_t sys_memory_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY) {
        return UINT64_MAX;
    }
    return limit.rlim_cur;
}

int64_t sys_memory_bytes(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? -1 : status.st_size;
}

int sys_memory_commit(int fd, uint64_t offset, uint64_t bytes) {
    while (fallocate(fd, 0, (off_t)offset, (off_t)bytes) < 0) {
        if (errno == EOPNOTSUPP || errno == ENOSYS) {
            return 0; /* Pages then come on first touch. */
        }
        if (errno != EINTR) {
            return -1;
        }
    }
    return 0;
}

int sys_memory_discard(int fd, uint64_t offset, uint64_t bytes) {
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

void *sys_map(int fd, uint64_t offset, uint64_t bytes) {
    void *address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (address == MAP_FAILED) {
        return NULL;
    }
    madvise(address, bytes, MADV_DONTDUMP); /* A core dump would fill in the sparse part. */
    return address;
}

/* A read fault maps a page's neighbours too, and in shared memory all of them writable. Linux
 * before 5.14 refuses, and pages then come on first touch. */
void sys_populate(void *address, uint64_t bytes) {
    enum { POPULATE_READ = 22 };
    madvise(address, bytes, POPULATE_READ);
}

void sys_unmap(void *address, uint64_t bytes, int discard) {
    if (discard) {
        madvise(address, bytes, MADV_REMOVE);
    }
    munmap(address, bytes);
}

void sys_wait(void *word, uint32_t seen, int64_t timeout_ns) {
    struct timespec timeout = {timeout_ns / NS_PER_SECOND, timeout_ns % NS_PER_SECOND};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout, NULL, 0);
}

int sys_wake(void *word, int count) {
    return (int)syscall(SYS_futex, word, FUTEX_WAKE, count, NULL, NULL, 0);
}

/* A POSIX record lock belongs to the process. PR_SET_PDEATHSIG would follow the forking thread,
 * and getppid() names the fork server rather than the trainer. */
int sys_lifeline_hold(int fd) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
    return fcntl(fd, F_SETLK, &lock);
}

/* Gets the lock only when the trainer has let go of it. */
static void *watchdog(void *fd) {
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1};
    while (fcntl((int)(intptr_t)fd, F_SETLKW, &lock) < 0 && errno == EINTR) {
    }
    _exit(0);
}

int sys_lifeline_watch(int fd) {
    return sys_start_thread(watchdog, (void *)(intptr_t)fd);
}

int sys_start_thread(void *(*run)(void *), void *argument) {
    sigset_t all, before;
    pthread_t thread;
    /* The thread inherits a full mask, so that signals keep going to the worker's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int reason = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (reason == 0) {
        reason = pthread_detach(thread);
    }
    errno = reason;
    return reason ? -1 : 0;
}

void sys_tune_worker(void) {
    /* Same share of the CPU, but a worker that wakes does not preempt the trainer that woke it. */
    struct sched_param priority = {0};
    if (sched_getscheduler(0) == SCHED_OTHER) {
        sched_setscheduler(0, SCHED_BATCH, &priority);
    }
#ifdef M_MMAP_THRESHOLD
    /* Otherwise image-sized blocks go back to the kernel and fault in again for every sample. */
    mallopt(M_MMAP_THRESHOLD, 32 * MEBIBYTE);
    mallopt(M_TRIM_THRESHOLD, 128 * MEBIBYTE);
#endif
}

int sys_open_file(const char *path, int64_t *bytes) {
    struct stat status;
    int fd;
    do {
        fd = open(path, O_RDONLY | O_CLOEXEC);
    } while (fd < 0 && errno == EINTR);
    if (fd < 0) {
        return -1;
    }
    if (fstat(fd, &status) < 0) {
        return close_keeping_errno(fd);
    }
    *bytes = status.st_size;
    return fd;
}

int64_t sys_read_file(int fd, char *into, int64_t bytes) {
    int64_t have = 0;
    while (have < bytes) {
        ssize_t got = read(fd, into + have, (size_t)(bytes - have));
        if (got == 0) {
            break;
        }
        if (got < 0 && errno != EINTR) {
            return -1;
        }
        if (got > 0) {
            have += got;
        }
    }
    return have;
}

int sys_read_at(int fd, void *into, uint64_t bytes, int64_t offset) {
    return pread(fd, into, bytes, offset) == (ssize_t)bytes ? 0 : -1;
}

int sys_write_at(int fd, const void *from, uint64_t bytes, int64_t offset) {
    return pwrite(fd, from, bytes, offset) == (ssize_t)bytes ? 0 : -1;
}

int64_t sys_append(int fd, const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes,
                   uint64_t zeros) {
    static const char padding[8];
    struct iovec parts[] = {{(void *)a, a_bytes}, {(void *)b, b_bytes}, {(void *)padding, zeros}};
    if (writev(fd, parts, 3) != (ssize_t)(a_bytes + b_bytes + zeros)) {
        return -1;
    }
    return lseek(fd, 0, SEEK_CUR);
}

void sys_close(int fd) {
    close(fd);
}

int sys_pid(void) {
    return getpid();
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

int64_t sys_now_ns(void) {
    return read_clock(CLOCK_MONOTONIC);
}

int64_t sys_cpu_ns(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

int64_t sys_sleeps(void) {
    /* Some sandboxes count no switches. There, every absence passes for a sleep. */
    struct rusage usage;
    if (getrusage(RUSAGE_THREAD, &usage) == 0 && usage.ru_nvcsw + usage.ru_nivcsw) {
        return usage.ru_nvcsw;
    }
    return sys_now_ns();
}

int sys_open_run_queue(void) {
    return open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
}

/* The file has three numbers: the time on a core, the time waiting for one, and the turns. */
int64_t sys_run_queue_ns(int fd) {
    char text[80] = {0};
    char *rest = text;
    if (pread(fd, text, sizeof text - 1, 0) <= 0 || !strtoll(text, &rest, 10)) {
        return -1;
    }
    return strtoll(rest, NULL, 10);
}
