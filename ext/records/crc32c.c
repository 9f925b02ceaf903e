/* CRC-32C, and the TFRecord frame that it protects. Assumes a little-endian processor.
 *
 * The portable method looks up a byte at a time. The hardware method uses the processor's CRC
 * instruction on three stripes of the data at once. A CRC is linear, so the three results can be
 * joined: advance the first past a stripe of zeros, XOR in the second, and repeat for the third. */
#include <string.h>

#include "records.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define STEP(crc, word) (uint32_t)_mm_crc32_u64(crc, word)
#define AVAILABLE __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define HARDWARE __attribute__((target("+crc")))
#define STEP(crc, word) __crc32cd(crc, word)
#define AVAILABLE (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif

enum { STRIPE = 256 }; /* In bytes. */

#define POLYNOMIAL 0x82f63b78u /* Castagnoli's, with its bits reversed. */

/* TFRecord stores a CRC rotated and offset, since the data may itself contain CRCs. */
enum { MASK_ROTATION = 15 };
#define MASK_OFFSET 0xa282ead8u

enum { LENGTH_BYTES = 8, CRC_BYTES = 4 };

static uint32_t by_byte[256];
/* What each of the four bytes of a state contributes to the state after a stripe of zeros. */
static uint32_t past_stripe[CRC_BYTES][256];
static int use_hardware;

static uint32_t bytewise(uint32_t crc, const uint8_t *data, size_t bytes) {
    while (bytes--) {
        crc = by_byte[(crc ^ *data) & 255] ^ crc >> 8;
        data++;
    }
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
    while (bytes >= 3 * STRIPE) {
        uint32_t second = 0;
        uint32_t third = 0;
        for (int at = 0; at < STRIPE; at += 8) {
            crc = STEP(crc, word_at(data + at));
            second = STEP(second, word_at(data + STRIPE + at));
            third = STEP(third, word_at(data + 2 * STRIPE + at));
        }
        crc = advance(advance(crc) ^ second) ^ third;
        bytes -= 3 * STRIPE;
        data += 3 * STRIPE;
    }
    while (bytes >= 8) {
        crc = STEP(crc, word_at(data));
        bytes -= 8;
        data += 8;
    }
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
        for (int bit = 0; bit < 8; bit++) {
            by_byte[i] = by_byte[i] >> 1 ^ (by_byte[i] & 1) * POLYNOMIAL;
        }
    }
    for (uint32_t i = 0; i < CRC_BYTES * 256; i++) {
        uint32_t place = i >> 8;
        uint32_t byte = i & 255;
        past_stripe[place][byte] = bytewise(byte << 8 * place, zeros, STRIPE);
    }
    use_hardware = hardware && AVAILABLE;
    return use_hardware ? "hardware" : "portable";
}

uint32_t crc32c_masked(const uint8_t *data, size_t bytes) {
    uint32_t (*update)(uint32_t, const uint8_t *, size_t) = use_hardware ? wordwise : bytewise;
    uint32_t crc = ~update(~0u, data, bytes);
    return (crc >> MASK_ROTATION | crc << (32 - MASK_ROTATION)) + MASK_OFFSET;
}

/* Whether these bytes are followed by their masked CRC. */
static int crc_follows(const uint8_t *data, size_t bytes) {
    uint32_t stored;
    memcpy(&stored, data + bytes, CRC_BYTES);
    return crc32c_masked(data, bytes) == stored;
}

frame_status frame_check(const uint8_t *data, size_t bytes, uint64_t *length) {
    *length = 0;
    if (bytes < FRAME_HEAD) {
        return FRAME_SHORT;
    }
    if (!crc_follows(data, LENGTH_BYTES)) {
        return FRAME_BAD_LENGTH;
    }
    memcpy(length, data, LENGTH_BYTES);
    if (bytes < FRAME_HEAD + FRAME_TAIL || *length > bytes - FRAME_HEAD - FRAME_TAIL) {
        return FRAME_SHORT;
    }
    return crc_follows(data + FRAME_HEAD, *length) ? FRAME_OK : FRAME_BAD_PAYLOAD;
}
