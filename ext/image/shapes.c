/* A shape is filled column by column: a mark goes wherever its outline crosses a column, and a
 * pixel is inside if the marks down to it are odd in number. That happens only in the window that
 * holds both the shape and the view. The output then picks its pixels from that window.
 *
 * An outline is rounded as in pycocotools, so that the masks are the same. */
#include "shapes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "image.h"

/* A column's centre lies between these fine steps and the next. */
enum { BEFORE_CENTRE = SHAPE_SCALE / 2 };

typedef struct {
    int64_t low, high;
} span;

/* Its rows have a spare column, which stays zero. */
typedef struct {
    span x, y;
    ptrdiff_t stride;
    uint8_t *marks, *inside;
} window;

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* The first pixel whose centre is not before a fine coordinate. */
static int64_t pixel_from(int64_t fine) {
    return fine <= BEFORE_CENTRE ? 0 : (fine - BEFORE_CENTRE + SHAPE_SCALE - 1) / SHAPE_SCALE;
}

static void mark(const window *part, int64_t x, int64_t y) {
    if (y < part->y.high) {
        part->marks[most(y - part->y.low, 0) * part->stride + x - part->x.low] ^= 1;
    }
}

static int64_t along(int64_t start, double slope, int64_t steps) {
    return (int64_t)(start + slope * steps + 0.5);
}

/* The line advances one fine step at a time along its longer axis, from that axis' lower end. */
static void mark_edge(const window *part, const int32_t *from, const int32_t *to) {
    int is_steep = llabs((int64_t)to[1] - from[1]) > llabs((int64_t)to[0] - from[0]);
    const int32_t *start = from[is_steep] > to[is_steep] ? to : from;
    const int32_t *end = start == to ? from : to;
    int64_t steps = (int64_t)end[is_steep] - start[is_steep];
    double slope = steps ? ((double)end[!is_steep] - start[!is_steep]) / steps : 0;
    int64_t stop = least(pixel_from(most(from[0], to[0])), part->x.high);
    for (int64_t x = most(pixel_from(least(from[0], to[0])), part->x.low); x < stop; x++) {
        int64_t fine_x = x * SHAPE_SCALE + BEFORE_CENTRE;
        int64_t fine_y;
        if (is_steep) {
            /* The last step on the near side of the centre. The estimate may be off by one. */
            int64_t step = most((int64_t)((fine_x + 0.5 - start[0]) / slope) - 1, 0);
            while (step < steps && (along(start[0], slope, step + 1) > fine_x) == (slope < 0)) {
                step++;
            }
            fine_y = start[1] + step;
        } else {
            int64_t step = fine_x - start[0];
            fine_y = least(along(start[1], slope, step), along(start[1], slope, step + 1));
        }
        mark(part, x, pixel_from(fine_y));
    }
}

/* Adds the marked area to `inside`, and clears the marks. */
VECTORISED static void fill_marked(const window *part) {
    ptrdiff_t stride = part->stride;
    ptrdiff_t bytes = (part->y.high - part->y.low) * stride;
    for (ptrdiff_t row = 0; row < bytes; row += stride) {
        uint8_t *restrict marks = part->marks + row;
        uint8_t *restrict below = marks + stride;
        uint8_t *restrict inside = part->inside + row;
        for (ptrdiff_t x = 0; x < stride; x++) {
            inside[x] |= marks[x];
            below[x] ^= marks[x];
            marks[x] = 0;
        }
    }
}

/* The number of coordinates of the polygon whose count is at `at`, or 0 past the last. */
static ptrdiff_t polygon_at(const shape *drawn, ptrdiff_t at) {
    return at < drawn->count ? most(least(drawn->numbers[at], drawn->count - at - 1), 0) & ~1 : 0;
}

static void fill_polygons(const shape *drawn, const window *part) {
    for (ptrdiff_t at = 1, count; (count = polygon_at(drawn, at)); at += count + 1) {
        const int32_t *points = drawn->numbers + at + 1;
        for (ptrdiff_t i = 0; i < count; i += 2) {
            mark_edge(part, points + i, points + (i + 2) % count);
        }
        fill_marked(part);
    }
}

static void fill_runs(const shape *drawn, const window *part) {
    int64_t height = drawn->height;
    int64_t start = 0;
    for (ptrdiff_t at = 1; at + 1 < drawn->count; at += 2) {
        start += most(drawn->numbers[at], 0);
        int64_t stop = start + most(drawn->numbers[at + 1], 0);
        for (int64_t x = most(start / height, part->x.low); x < part->x.high && x * height < stop;
             x++) {
            mark(part, x, most(start - x * height, 0));
            mark(part, x, stop - x * height);
        }
        start = stop;
    }
    fill_marked(part);
}

/* The pixels that a view shows along an axis, as far as the image has them. */
static span shown(const int32_t *inputs, int count, int size) {
    span found = {size, 0};
    for (int i = 0; i < count; i++) {
        if (inputs[i] >= 0 && inputs[i] < size) {
            found = (span){least(found.low, inputs[i]), most(found.high, inputs[i] + 1)};
        }
    }
    return found;
}

static void narrow_to_polygons(const shape *drawn, window *part) {
    span fine[2] = {{INT32_MAX, INT32_MIN}, {INT32_MAX, INT32_MIN}};
    for (ptrdiff_t at = 1, count; (count = polygon_at(drawn, at)); at += count + 1) {
        for (ptrdiff_t i = 0; i < count; i++) {
            int32_t value = drawn->numbers[at + 1 + i];
            fine[i % 2] = (span){least(fine[i % 2].low, value), most(fine[i % 2].high, value)};
        }
    }
    part->x.low = most(part->x.low, pixel_from(fine[0].low));
    part->x.high = least(part->x.high, pixel_from(fine[0].high));
    part->y.low = most(part->y.low, pixel_from(fine[1].low));
    part->y.high = least(part->y.high, pixel_from(fine[1].high));
}

/* Writes the rows that cross the window, into an output of zeros. */
static void pick(const window *part, const shape_view *view, int32_t *columns, uint8_t *out) {
    span used = {view->width, 0};
    for (int x = 0; x < view->width; x++) {
        columns[x] = part->stride - 1;
        if (view->xs[x] >= part->x.low && view->xs[x] < part->x.high) {
            columns[x] = view->xs[x] - part->x.low;
            used = (span){least(used.low, x), x + 1};
        }
    }
    for (int y = 0; y < view->height && used.high; y++) {
        uint8_t *restrict row = out + (ptrdiff_t)y * view->width;
        if (view->ys[y] < part->y.low || view->ys[y] >= part->y.high) {
            continue;
        }
        if (y && view->ys[y] == view->ys[y - 1]) {
            memcpy(row + used.low, row + used.low - view->width, used.high - used.low);
            continue;
        }
        const uint8_t *inside = part->inside + (view->ys[y] - part->y.low) * part->stride;
        for (int64_t x = used.low; x < used.high; x++) {
            row[x] = inside[columns[x]];
        }
    }
}

int shape_draw(const shape *drawn, const shape_view *view, uint8_t *out) {
    int has_polygons = drawn->count && drawn->numbers[0] == SHAPE_POLYGONS;
    window part = {.x = shown(view->xs, view->width, drawn->width),
                   .y = shown(view->ys, view->height, drawn->height)};
    memset(out, 0, (size_t)view->width * view->height);
    if (has_polygons) {
        narrow_to_polygons(drawn, &part);
    }
    if (part.x.low >= part.x.high || part.y.low >= part.y.high) {
        return 0;
    }
    part.stride = part.x.high - part.x.low + 1;
    size_t bytes = part.stride * (part.y.high - part.y.low);
    int32_t *columns = calloc(1, view->width * sizeof *columns + 2 * bytes + part.stride);
    if (!columns) {
        return -1;
    }
    part.inside = (uint8_t *)(columns + view->width);
    part.marks = part.inside + bytes;
    (has_polygons ? fill_polygons : fill_runs)(drawn, &part);
    pick(&part, view, columns, out);
    free(columns);
    return 0;
}
