/* Copying a row into a slot. */
#ifndef RINGLOAD_COPY_H
#define RINGLOAD_COPY_H

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* No worker reads a large row again, so it bypasses the cache: that saves fetching the slot's
 * old bytes, and keeps the worker's own data cached. */
static inline void copy_row(char *into, const char *source, size_t bytes) {
#ifdef __SSE2__
    if (bytes >= 64 << 10) {
        size_t at = -(uintptr_t)into & 63;
        memcpy(into, source, at);
        for (; at + 64 <= bytes; at += 64) {
            _mm_prefetch(source + at + 2048, _MM_HINT_T1);
            for (int part = 0; part < 64; part += 16)
                _mm_stream_si128((__m128i *)(into + at + part),
                                 _mm_loadu_si128((const __m128i *)(source + at + part)));
        }
        _mm_sfence();
        into += at, source += at, bytes -= at;
    }
#endif
    memcpy(into, source, bytes);
}

#endif
