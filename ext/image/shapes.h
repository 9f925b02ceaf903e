/* COCO's polygons and run lengths as pixels. */
#ifndef RINGLOAD_SHAPES_H
#define RINGLOAD_SHAPES_H

#include <stddef.h>
#include <stdint.h>

/* A shape is a list of numbers whose first is one of these. Each polygon then has the count of its
 * coordinates, and those in 1 / SHAPE_SCALE pixels. Runs are alternately outside and inside the
 * shape, and go down the columns. */
enum { SHAPE_POLYGONS, SHAPE_RUNS };
enum { SHAPE_SCALE = 5 };

typedef struct {
    const int32_t *numbers;
    ptrdiff_t count;
    int width, height; /* Of its image. */
} shape;

/* Output pixel (x, y) shows the image's pixel (xs[x], ys[y]), or 0 where either is negative. */
typedef struct {
    const int32_t *xs, *ys;
    int width, height;
} shape_view;

/* Writes 1 inside the shape, and 0 outside. Any numbers are safe. Returns -1 if memory ran out. */
int shape_draw(const shape *drawn, const shape_view *view, uint8_t *out);

#endif
