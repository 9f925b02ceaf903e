/* Copying into shared memory. */
#ifndef RINGLOAD_COPY_H
#define RINGLOAD_COPY_H

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

/* Both take whole cache lines, and an aligned destination. */
__attribute__((target("avx512f"))) static void stream_avx512(char *into, const char *source,
                                                             size_t bytes) {
    for (size_t at = 0; at < bytes; at += 64) {
        _mm_prefetch(source + at + 2048, _MM_HINT_T1);
        _mm512_stream_si512((void *)(into + at), _mm512_loadu_si512(source + at));
    }
}

__attribute__((target("avx"))) static void stream_avx(char *into, const char *source,
                                                      size_t bytes) {
    for (size_t at = 0; at < bytes; at += 32) {
        _mm_prefetch(source + at + 2048, _MM_HINT_T1);
        _mm256_stream_si256((void *)(into + at), _mm256_loadu_si256((const void *)(source + at)));
    }
}
#endif

/* Bypasses the cache, which saves fetching the old bytes and keeps the worker's own data cached.
 * That is twice as fast for memory that nobody has touched lately. Follow with `stream_fence`. */
static inline void stream_bytes(char *into, const char *source, size_t bytes) {
#ifdef __x86_64__
    if (bytes >= 1024 && __builtin_cpu_supports("avx")) {
        size_t head = -(uintptr_t)into & 63, body = (bytes - head) & ~(size_t)63;
        memcpy(into, source, head);
        (__builtin_cpu_supports("avx512f") ? stream_avx512 : stream_avx)(into + head, source + head,
                                                                         body);
        into += head + body, source += head + body, bytes -= head + body;
    }
#endif
    memcpy(into, source, bytes);
}

/* Streaming stores are not ordered with the ring's atomics. */
static inline void stream_fence(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

/* No worker reads a large row again soon. */
static inline void copy_row(char *into, const char *source, size_t bytes) {
    if (bytes < 64 << 10) {
        memcpy(into, source, bytes);
        return;
    }
    stream_bytes(into, source, bytes);
    stream_fence();
}

#endif
