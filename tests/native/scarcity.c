/* Preloaded, it makes one request by ringload or a codec for memory or disk space fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_memalign(size_t, size_t);

enum { HEAP, SHARED, DISK };

/* Shared with forked workers, so that a test sees whether the failure was reached. */
static struct {
    _Atomic long left;
    int kind, lasting;
} *plan;

/* Request `number` of this kind fails, and with `lasting` every later one. 0 ends that. */
void fail_request(int kind, long number, int lasting) {
    if (!plan) {
        plan = (void *)syscall(SYS_mmap, NULL, sizeof *plan, PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    }
    plan->kind = number ? kind : -1;
    plan->lasting = lasting;
    plan->left = number;
}

int has_failed(void) {
    return plan->left <= 0;
}

/* Counts a request from the code at `caller`, and returns whether it must fail. */
static int fails(int kind, void *caller) {
    Dl_info info;
    if (!plan || plan->kind != kind || !dladdr(caller, &info)) {
        return 0;
    }
    if (!strstr(info.dli_fname, "ringload/_native/") && !strstr(info.dli_fname, "/libjpeg.so") &&
        !strstr(info.dli_fname, "/libdeflate.so")) {
        return 0;
    }
    long left = atomic_fetch_sub(&plan->left, 1) - 1;
    if (left > 0 || (left < 0 && !plan->lasting)) {
        return 0;
    }
    errno = ENOMEM;
    return 1;
}

#define FAILS(kind) fails(kind, __builtin_return_address(0))

void *malloc(size_t bytes) {
    return FAILS(HEAP) ? NULL : __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) {
    return FAILS(HEAP) ? NULL : __libc_calloc(count, bytes);
}

void *aligned_alloc(size_t step, size_t bytes) {
    return FAILS(HEAP) ? NULL : __libc_memalign(step, bytes);
}

void *mmap64(void *at, size_t bytes, int access, int flags, int fd, off64_t offset) {
    return FAILS(SHARED) ? MAP_FAILED
                         : (void *)syscall(SYS_mmap, at, bytes, access, flags, fd, offset);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t bytes) {
    return !mode && FAILS(SHARED) ? -1 : (int)syscall(SYS_fallocate, fd, mode, offset, bytes);
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    return FAILS(SHARED) || FAILS(DISK) ? -1 : syscall(SYS_writev, fd, parts, count);
}

extern __typeof(mmap) mmap __attribute__((alias("mmap64")));
extern __typeof(fallocate) fallocate __attribute__((alias("fallocate64")));
