/* CRC-32C, and the TFRecord frame that it protects. Assumes a little-endian processor. */
#include <string.h>

#include "records.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define STEP(crc, word) (uint32_t) _mm_crc32_u64(crc, word)
#define AVAILABLE __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define HARDWARE __attribute__((target("+crc")))
#define STEP(crc, word) __crc32cd(crc, word)
#define AVAILABLE (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif

enum { STRIPE = 256 };

static uint32_t by_byte[256], past_stripe[4][256];
static int use_hardware;

static uint32_t bytewise(uint32_t crc, const uint8_t *data, size_t bytes) {
    while (bytes--) crc = by_byte[(crc ^ *data++) & 255] ^ crc >> 8;
    return crc;
}

#ifdef HARDWARE
static inline uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    return word;
}

/* The state after a stripe of zeros. */
static inline uint32_t advance(uint32_t crc) {
    return past_stripe[0][crc & 255] ^ past_stripe[1][crc >> 8 & 255] ^
           past_stripe[2][crc >> 16 & 255] ^ past_stripe[3][crc >> 24];
}

/* The instruction takes three cycles but can start in each, so three stripes run side by side. */
HARDWARE static uint32_t wordwise(uint32_t crc, const uint8_t *data, size_t bytes) {
    for (; bytes >= 3 * STRIPE; bytes -= 3 * STRIPE, data += 3 * STRIPE) {
        uint32_t second = 0, third = 0;
        for (int at = 0; at < STRIPE; at += 8) {
            crc = STEP(crc, word_at(data + at));
            second = STEP(second, word_at(data + STRIPE + at));
            third = STEP(third, word_at(data + 2 * STRIPE + at));
        }
        crc = advance(advance(crc) ^ second) ^ third;
    }
    for (; bytes >= 8; bytes -= 8, data += 8) crc = STEP(crc, word_at(data));
    return bytewise(crc, data, bytes);
}
#else
#define AVAILABLE 0
#define wordwise bytewise
#endif

const char *crc32c_select(int hardware) {
    static const uint8_t zeros[STRIPE];
    for (uint32_t i = 0; i < 256; i++) {
        by_byte[i] = i;
        for (int bit = 0; bit < 8; bit++) by_byte[i] = by_byte[i] >> 1 ^ (by_byte[i] & 1) * 0x82f63b78u;
    }
    for (uint32_t i = 0; i < 1024; i++)
        past_stripe[i >> 8][i & 255] = bytewise((i & 255) << 8 * (i >> 8), zeros, STRIPE);
    use_hardware = hardware && AVAILABLE;
    return use_hardware ? "hardware" : "portable";
}

uint32_t crc32c_masked(const uint8_t *data, size_t bytes) {
    uint32_t crc = ~(use_hardware ? wordwise : bytewise)(~0u, data, bytes);
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

static int guarded(const uint8_t *data, size_t bytes) {
    uint32_t stored;
    memcpy(&stored, data + bytes, 4);
    return crc32c_masked(data, bytes) == stored;
}

frame_status frame_check(const uint8_t *data, size_t bytes, uint64_t *length) {
    *length = 0;
    if (bytes < FRAME_HEAD) return FRAME_SHORT;
    if (!guarded(data, 8)) return FRAME_BAD_LENGTH;
    memcpy(length, data, 8);
    if (bytes < FRAME_HEAD + FRAME_TAIL || *length > bytes - FRAME_HEAD - FRAME_TAIL)
        return FRAME_SHORT;
    return guarded(data + FRAME_HEAD, *length) ? FRAME_OK : FRAME_BAD_PAYLOAD;
}
