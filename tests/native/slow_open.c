/* Preloaded, it makes opening a file below a folder named "slow" take SLOW_OPEN_MS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int (*real_open)(const char *, int, ...);
static int delay_us;

__attribute__((constructor)) static void start(void) {
    const char *milliseconds = getenv("SLOW_OPEN_MS");
    delay_us = milliseconds ? 1000 * atoi(milliseconds) : 0;
    real_open = dlsym(RTLD_NEXT, "open64");
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0;
    va_end(rest);
    if (!real_open) {
        start();
    }
    if (strstr(path, "/slow/")) {
        usleep(delay_us);
    }
    return real_open(path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
