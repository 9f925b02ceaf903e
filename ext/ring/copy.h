/* Copying into shared memory. */
#ifndef RINGLOAD_COPY_H
#define RINGLOAD_COPY_H

#include <stdint.h>
#include <string.h>

#include "sys.h"

enum {
    STREAM_MIN_BYTES = 1024,      /* Shorter copies are left to memcpy. */
    STREAM_PREFETCH_BYTES = 2048, /* How far ahead of the loads the source is requested. */
    COPY_LARGE_ROW_BYTES = 64 << 10,
};

#ifdef __x86_64__
#include <immintrin.h>

/* Both take whole cache lines, and an aligned destination. */
__attribute__((target("avx512f"))) static void stream_avx512(char *into, const char *source,
                                                             size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(__m512i)) {
        _mm_prefetch(source + at + STREAM_PREFETCH_BYTES, _MM_HINT_T1);
        _mm512_stream_si512((void *)(into + at), _mm512_loadu_si512(source + at));
    }
}

__attribute__((target("avx"))) static void stream_avx(char *into, const char *source,
                                                      size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(__m256i)) {
        _mm_prefetch(source + at + STREAM_PREFETCH_BYTES, _MM_HINT_T1);
        _mm256_stream_si256((void *)(into + at), _mm256_loadu_si256((const void *)(source + at)));
    }
}
#endif

/* Bypasses the cache, which saves fetching the old bytes and keeps the worker's own data cached.
 * That is twice as fast for memory that nobody has touched lately. Follow with `stream_fence`.
 *
 * AVX-512 copies a tenth faster. But processors without VBMI2 lower their clock for it, which only
 * pays if the worker may be doing little but copy. */
static inline void stream_bytes(char *into, const char *source, size_t bytes, int mostly_copies) {
#ifdef __x86_64__
    if (bytes >= STREAM_MIN_BYTES && __builtin_cpu_supports("avx")) {
        /* Only the whole cache lines of the destination are streamed. */
        size_t head = -(uintptr_t)into & (CACHE_LINE_BYTES - 1);
        size_t body = (bytes - head) & ~(size_t)(CACHE_LINE_BYTES - 1);
        int wide = mostly_copies ? __builtin_cpu_supports("avx512f")
                                 : __builtin_cpu_supports("avx512vbmi2");
        memcpy(into, source, head);
        (wide ? stream_avx512 : stream_avx)(into + head, source + head, body);
        into += head + body;
        source += head + body;
        bytes -= head + body;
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

/* A large copy bypasses the cache, since no worker reads it soon. */
static inline void copy_shared(char *into, const char *source, size_t bytes, int mostly_copies) {
    if (bytes < COPY_LARGE_ROW_BYTES) {
        memcpy(into, source, bytes);
        return;
    }
    stream_bytes(into, source, bytes, mostly_copies);
    stream_fence();
}

/* Copies a row into a batch. */
static inline void copy_row(char *into, const char *source, size_t bytes) {
    copy_shared(into, source, bytes, 1);
}

#endif
