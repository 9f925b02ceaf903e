/* The vector kernels and the hardware CRC against their portable definitions: see
 * tools/check-neon.sh and tools/sanitize.sh. Usage: kernels [SEED [PLANS]].
 *
 * Every buffer ends at a guard page, or now and then begins at one. Linking with --wrap for malloc,
 * calloc and free extends that to the renderer's own rows. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "effects.h"
#include "kernels.h"
#include "records.h"

enum { MAX_CHANNELS = 5, REGIONS = 12, REGION_BYTES = 8 << 20 };

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

static uint64_t state;
static char doing[512];

static void fail(const char *why) {
    fprintf(stderr, "%s: %s\n", doing, why);
    _exit(1);
}

/* The faults come from the kernels' loads and stores, never from inside stdio. */
static void on_fault(int signal) {
    (void)signal;
    fail("touched a guard page");
}

/* The PCG generator, in its XSH RS variant. */
static uint32_t random_bits(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state ^ state >> 22) >> (22 + (state >> 61)));
}

static int between(int low, int high) {
    return low + (int)(random_bits() % (high - low + 1));
}
static int one_in(int n) {
    return random_bits() % n == 0;
}

static void randomise(uint8_t *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        data[i] = (uint8_t)random_bits();
    }
}

/* Mapped once, since mapping is slow under an emulator. */
static struct {
    uint8_t *start, *taken;
} regions[REGIONS];

static void map_regions(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (int i = 0; i < REGIONS; i++) {
        uint8_t *at =
            mmap(NULL, REGION_BYTES + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (at == MAP_FAILED || mprotect(at + page, REGION_BYTES, PROT_READ | PROT_WRITE)) {
            fail("could not map a region");
        }
        regions[i].start = at + page;
    }
}

/* A buffer that touches a guard page. */
static void *take(size_t bytes) {
    for (int i = 0; i < REGIONS && bytes <= REGION_BYTES; i++) {
        if (!regions[i].taken) {
            regions[i].taken = regions[i].start + (one_in(4) ? 0 : REGION_BYTES - bytes);
            return regions[i].taken;
        }
    }
    fail("no region has room");
    return NULL;
}

static void release(void *buffer) {
    for (int i = 0; i < REGIONS; i++) {
        if (regions[i].taken == buffer) {
            regions[i].taken = NULL;
        }
    }
}

void *__wrap_malloc(size_t bytes) { /* Rounded up to keep malloc's alignment. */
    return memset(take((bytes + 15) & ~(size_t)15), (uint8_t)random_bits(), bytes);
}
void *__wrap_calloc(size_t count, size_t bytes) {
    return memset(__wrap_malloc(count * bytes), 0, count * bytes);
}
void __wrap_free(void *buffer) {
    release(buffer);
}

static void expect_same(const uint8_t *expected, const uint8_t *actual, size_t bytes) {
    if (!memcmp(expected, actual, bytes)) {
        return;
    }
    size_t at = 0;
    while (expected[at] == actual[at]) {
        at++;
    }
    char why[80];
    snprintf(why, sizeof why, "byte %zu is %#x instead of %#x", at, actual[at], expected[at]);
    fail(why);
}

static int random_size(int longest) {
    return between(1, one_in(3) && longest > 20 ? 20 : longest);
}

static image_axis random_axis(int longest) {
    image_axis axis = {.start = between(0, 9)};
    axis.length = random_size(longest);
    axis.scaled = one_in(4) ? axis.length : random_size(longest);
    axis.count = axis.scaled;
    if (one_in(3)) {
        axis.first = between(0, axis.scaled - 1);
        axis.count = between(1, axis.scaled - axis.first);
    }
    axis.flip = one_in(2);
    return axis;
}

static float random_float(void) {
    return between(-100000, 100000) / 50001.0f;
}

static void fill_pixels(uint8_t *pixels, size_t bytes, image_type type) {
    static const float special[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0f, 1e-40f, 6e-8f, 65520};
    int extreme = one_in(3); /* Black beside white makes the bicubic filter overshoot. */
    randomise(pixels, bytes);
    if (type == IMAGE_F32) {
        for (size_t i = 0; i < bytes / 4; i++) {
            ((float *)pixels)[i] = extreme && one_in(16) ? special[between(0, COUNT(special) - 1)]
                                                         : 300 * random_float();
        }
    } else {
        for (size_t i = 0; extreme && i < bytes; i++) {
            pixels[i] = pixels[i] & 1 ? 255 : 0;
        }
    }
}

/* The least that a view must hold. */
static void held_span(const image_plan *plan, const image_axis *axis, int *low, int *high) {
    if (plan->filter == IMAGE_NEAREST) {
        *low = axis->start;
        *high = axis->start + axis->length;
    } else {
        image_reach(plan, axis, low, high);
    }
}

/* Points the view at a copy of its pixels in three planes, and returns that. */
static uint8_t *split(image_view *view, int width, int height) {
    ptrdiff_t plane = width + between(0, 9);
    size_t bytes = (3 * height - 1) * plane + width + IMAGE_SLACK;
    uint8_t *planes = take(bytes);
    randomise(planes, bytes);
    for (int y = 0; y < height; y++) {
        for (int i = 0; i < 3 * width; i++) {
            planes[(3 * y + i % 3) * plane + i / 3] = view->pixels[y * view->stride + i];
        }
    }
    view->pixels = planes;
    view->plane = plane;
    view->stride = 3 * plane;
    return planes;
}

/* Renders a random plan with the portable kernels and those of a level. */
static void check_plan(int number, image_level level) {
    image_view view = {0};
    view.type = one_in(4) ? between(IMAGE_U16, IMAGE_F32) : IMAGE_U8;
    view.item_bytes = image_type_bytes(view.type);
    view.channels = one_in(2) ? 3 : between(1, MAX_CHANNELS);
    view.padded = one_in(2);

    image_plan plan = {.type = view.type, .reduction = 1};
    plan.x = random_axis(one_in(10) ? 600 : 90);
    plan.y = random_axis(one_in(20) ? 120 : 16);
    plan.filter = one_in(8) ? IMAGE_NEAREST : between(IMAGE_BILINEAR, IMAGE_BICUBIC);
    if (plan.filter != IMAGE_NEAREST && one_in(6)) {
        plan.reduction = 1 << between(1, 3);
    }
    plan.planar = one_in(2);
    float gain[MAX_CHANNELS], bias[MAX_CHANNELS];
    if (one_in(2)) {
        plan.gain = gain;
        plan.bias = bias;
        plan.type = between(IMAGE_F32, IMAGE_BF16);
        for (int c = 0; c < view.channels; c++) {
            int exponent = one_in(4) ? between(-30, 12) : -6; /* Halves underflow and overflow. */
            gain[c] = one_in(30) ? 0 : ldexpf(random_float(), exponent);
            bias[c] = ldexpf(random_float(), exponent + 6);
        }
    }

    int right, bottom;
    held_span(&plan, &plan.x, &view.left, &right);
    held_span(&plan, &plan.y, &view.top, &bottom);
    size_t row_bytes = (size_t)(right - view.left) * view.channels * view.item_bytes;
    view.stride = row_bytes + (one_in(2) ? between(1, 20) * view.item_bytes : 0);
    size_t in_bytes = (bottom - view.top - 1) * view.stride + row_bytes;
    size_t slack = view.padded ? IMAGE_SLACK : 0;
    uint8_t *pixels = take(in_bytes + slack);
    fill_pixels(pixels, in_bytes, view.type);
    view.pixels = pixels;

    size_t item = image_type_bytes(plan.type);
    size_t out_row = plan.x.count * view.channels * item;
    if (!plan.planar && one_in(4)) {
        plan.stride = out_row + between(1, 20) * item;
    }
    size_t out_bytes = (plan.y.count - 1) * (plan.stride ? (size_t)plan.stride : out_row) + out_row;
    snprintf(doing, sizeof doing,
             "plan %d (%dx%dx%d to %dx%d, type %d to %d, filter %d, flip %d, planar %d, padded %d)",
             number, plan.x.length, plan.y.length, view.channels, plan.x.scaled, plan.y.scaled,
             view.type, plan.type, plan.filter, plan.x.flip, plan.planar, view.padded);

    uint8_t *out[2];
    uint8_t *planes = NULL;
    for (int vector = 0; vector < 2; vector++) {
        randomise(pixels + in_bytes, slack); /* It may be read, but must not matter. */
        out[vector] = take(out_bytes);
        memset(out[vector], 0xa5, out_bytes);
        image_select_kernels(vector ? level : IMAGE_PORTABLE);
        if (view.type == IMAGE_U8 && view.channels == 3 && view.padded &&
            image_takes_planes(&plan)) {
            planes = split(&view, right - view.left, bottom - view.top);
        }
        if (image_render(&plan, &view, out[vector]) < 0) {
            fail("ran out of memory");
        }
    }
    expect_same(out[0], out[1], out_bytes);
    release(pixels);
    if (planes) {
        release(planes);
    }
    release(out[0]);
    release(out[1]);
}

/* Random plans seldom land on a tie. These cover every sign, exponent and leading mantissa, with
 * trailing bits on and beside the ties of both 16-bit types, and so NaNs of either kind. */
static void check_rounding(void) {
    enum { VALUES = 1 << 16 };
    static const uint16_t tails[] = {0,      1,      0x0fff, 0x1000, 0x1001, 0x2000,
                                     0x3000, 0x4000, 0x6000, 0x7fff, 0x8000, 0x8001,
                                     0xc000, 0xefff, 0xf000, 0xffff};
    float gain[8], bias[8];
    for (int i = 0; i < 8; i++) {
        gain[i] = 1;
        bias[i] = -0.0f;
    }
    image_affine identity = {gain, bias, 8};
    uint8_t *in = take(4 * VALUES);
    for (int tail = 0; tail < COUNT(tails); tail++) {
        for (uint32_t i = 0; i < VALUES; i++) {
            memcpy(in + 4 * i, &(uint32_t){i << 16 | tails[tail]}, 4);
        }
        for (image_type to = IMAGE_F32; to <= IMAGE_BF16; to++) {
            snprintf(doing, sizeof doing, "floats that end in %#x, to type %d", tails[tail], to);
            size_t bytes = (size_t)VALUES * image_type_bytes(to);
            uint8_t *expected = take(bytes);
            uint8_t *actual = take(bytes);
            portable_kernels.convert(in, IMAGE_F32, VALUES, &identity, to, expected);
            vector_kernels()->convert(in, IMAGE_F32, VALUES, &identity, to, actual);
            expect_same(expected, actual, bytes);
            release(expected);
            release(actual);
        }
    }
    release(in);
}

/* Every length up to beyond three rounds of stripes, and so every alignment. */
static void check_crc(void) {
    enum { LONGEST = 2500 };
    static uint8_t data[LONGEST];
    static uint32_t expected[LONGEST];
    const uint32_t known = 0xe3069283; /* CRC-32C's check value. */
    randomise(data, LONGEST);
    for (int hardware = 0; hardware < 2; hardware++) {
        const char *name = hardware ? "hardware" : "portable";
        snprintf(doing, sizeof doing, "%s CRC", name);
        if (strcmp(crc32c_select(hardware), name)) {
            fail("is not available");
        }
        if (crc32c_masked((const uint8_t *)"123456789", 9) !=
            (known >> 15 | known << 17) + 0xa282ead8u) {
            fail("misses the check value");
        }
        for (size_t bytes = 0; bytes < LONGEST; bytes++) {
            snprintf(doing, sizeof doing, "%s CRC of %zu bytes", name, bytes);
            uint8_t *copy = take(bytes);
            memcpy(copy, data, bytes);
            uint32_t crc = crc32c_masked(copy, bytes);
            if (hardware && crc != expected[bytes]) {
                fail("differs from the portable one");
            }
            expected[bytes] = crc;
            release(copy);
        }
    }
}

static double signed_unit(void) {
    return between(-1000, 1000) / 1000.0;
}

static void check_warp(int number) {
    int item = one_in(2) ? 1 : sizeof(float);
    warp_job job = {.channels = 3, .item_bytes = item, .filter = IMAGE_BILINEAR};
    job.type = item == 1 ? IMAGE_U8 : IMAGE_F32;
    job.border = one_in(2) ? BORDER_CONSTANT : BORDER_EDGE;
    job.width = between(1, one_in(3) ? 4 : 50);
    job.height = between(1, 20);
    job.out_width = between(1, 50);
    job.out_height = between(1, 10);
    for (int i = 0; i < 6; i++) {
        job.m[i] = signed_unit() * (i % 3 == 2 ? 20 : 1);
    }
    size_t values = 3 * job.width * job.height;
    size_t bytes = 3 * job.out_width * job.out_height * item;
    uint8_t *pixels = take(values * item);
    uint8_t *fill = take(3 * item);
    uint8_t *expected = take(bytes);
    uint8_t *out = take(bytes);
    randomise(pixels, values * item);
    randomise(fill, 3 * item);
    for (size_t i = 0; i < values && item > 1; i++) {
        ((float *)pixels)[i] = ((float *)fill)[i % 3] = (float)signed_unit();
    }
    job.pixels = pixels;
    job.fill = fill;
    snprintf(doing, sizeof doing, "warp %d", number);
    warp(&job, expected);
    for (job.level = IMAGE_VECTOR; job.level <= (wide_kernels() ? IMAGE_WIDE : IMAGE_VECTOR);
         job.level++) {
        randomise(out, bytes);
        warp(&job, out);
        if (memcmp(out, expected, bytes)) {
            fail("differs from the portable one");
        }
    }
    release(pixels);
    release(fill);
    release(expected);
    release(out);
}

int main(int argc, char **argv) {
    unsigned long long seed = argc > 1 ? strtoull(argv[1], NULL, 0) : 1;
    int plans = argc > 2 ? atoi(argv[2]) : 6000;
    state = seed;
    strcpy(doing, "setting up");
    if (!vector_kernels()) {
        fail("this processor has no vector kernels");
    }
    map_regions();
    signal(SIGSEGV, on_fault);
    for (int number = 0; number < plans; number++) {
        check_warp(number);
        check_plan(number, IMAGE_VECTOR);
        if (wide_kernels()) {
            check_plan(number, IMAGE_WIDE);
        }
    }
    check_rounding();
    check_crc();
    printf(
        "Seed %llu: %s matches the portable kernels on %d plans, and so does the hardware CRC.\n",
        seed, image_select_kernels(IMAGE_WIDE), plans);
    return 0;
}
