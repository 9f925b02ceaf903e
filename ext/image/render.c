/* Runs a plan: resamples the view as Pillow's antialiased resize defines it, and stores each
 * finished row while it is still in the cache. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "store.h"

static int resamples(const image_plan *plan, const image_axis *axis) {
    return axis->scaled != axis->length || plan->reduction > 1;
}

static double filter_weight(image_filter filter, double x) {
    x = fabs(x);
    if (filter == IMAGE_BILINEAR) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1; /* Keys' cubic with a = -0.5. */
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* An axis in the view's pixels. Taps never leave [low, high): a crop has no neighbours. */
typedef struct {
    double start, step, stretch, radius;
    int low, high;
} geometry;

static geometry geometry_of(const image_plan *plan, const image_axis *axis) {
    int by = plan->reduction;
    geometry g = {(double)axis->start / by, (double)axis->length / by / axis->scaled, 1, 0,
                  axis->start / by, (axis->start + axis->length + by - 1) / by};
    g.stretch = g.step > 1 ? g.step : 1;
    g.radius = g.stretch * (plan->filter == IMAGE_BICUBIC ? 2 : 1);
    return g;
}

static double span_of(const geometry *g, int output, int *low, int *high) {
    double centre = g->start + (output + 0.5) * g->step;
    *low = (int)(centre - g->radius + 0.5), *high = (int)(centre + g->radius + 0.5);
    if (*low < g->low) *low = g->low;
    if (*high > g->high) *high = g->high;
    return centre;
}

void image_reach(const image_plan *plan, const image_axis *axis, int *low, int *high) {
    if (!resamples(plan, axis)) {
        *low = axis->start + axis->first, *high = *low + axis->count;
        return;
    }
    geometry g = geometry_of(plan, axis);
    int unused;
    span_of(&g, axis->first, low, &unused);
    span_of(&g, axis->first + axis->count - 1, &unused, high);
}

/* Inputs are counted from `origin`. Everything lives in one block, at taps->vectors. */
static int make_taps(const image_plan *plan, const image_axis *axis, int origin, image_taps *taps) {
    geometry g = geometry_of(plan, axis);
    int low, high, width = 1;
    for (int i = 0; i < axis->count; i++) {
        span_of(&g, axis->first + i, &low, &high);
        if (high - low > width) width = high - low;
    }
    size_t outputs = (axis->count + 3) / 4 * 4, weights = outputs * (width += width % 2);
    if (!(taps->vectors = calloc(1, weights * (16 + 4 + 2) + outputs * 8))) return -1;
    taps->outputs = axis->count, taps->width = width;
    taps->exact = (float *)((char *)taps->vectors + 16 * weights);
    taps->first = (int32_t *)(taps->exact + weights), taps->count = taps->first + outputs;
    taps->weights = (int16_t *)(taps->count + outputs);

    for (int i = 0; i < axis->count; i++) {
        double centre = span_of(&g, axis->first + i, &low, &high), total = 0, sum = 0;
        float *exact = taps->exact + (size_t)i * width;
        taps->first[i] = low - origin, taps->count[i] = high - low;
        for (int k = 0; k < high - low; k++)
            total += exact[k] = (float)filter_weight(plan->filter,
                                                     (low + k + 0.5 - centre) / g.stretch);
        /* Rounding the running sum keeps the total exact, so flat areas keep their value. */
        for (int k = 0, before = 0; k < high - low; k++) {
            sum += exact[k] / total;
            exact[k] = (float)(exact[k] / total);
            int upto = (int)(sum * (1 << WEIGHT_BITS) + 0.5 + (1 << WEIGHT_BITS)) - (1 << WEIGHT_BITS);
            taps->weights[(size_t)i * width + k] = (int16_t)(upto - before);
            before = upto;
        }
    }
    return 0;
}

/* One resampling job. `pixels` is the first pixel that it reads; NULL taps skip an axis. */
typedef struct {
    image_store *store;
    const image_taps *x, *y;
    const uint8_t *pixels;
    ptrdiff_t stride;
    int width, height, channels;
} job;

static int bytes_down_first(const job *j, int padded) {
    const image_plan *plan = j->store->plan;
    size_t in_bytes = (size_t)j->width * j->channels;
    size_t room = in_bytes + (j->x ? (size_t)j->x->width * j->channels : 0) + IMAGE_SLACK;
    uint8_t *line = calloc(1, room + (size_t)plan->x.count * j->channels + IMAGE_SLACK);
    if (!line) return -1;
    for (int y = 0; y < plan->y.count; y++) {
        const uint8_t *row = line;
        if (j->y)
            kernels->down(j->pixels + j->y->first[y] * j->stride, j->stride,
                          j->y->weights + (size_t)y * j->y->width, j->y->count[y], (int)in_bytes,
                          line);
        else if (padded) row = j->pixels + y * j->stride;
        else memcpy(line, j->pixels + y * j->stride, in_bytes);
        if (j->x) kernels->across(row, j->x, j->channels, line + room);
        store_timed(j->store, y, j->x ? line + room : row);
    }
    free(line);
    return 0;
}

static int bytes_across_first(const job *j, int padded) {
    const image_plan *plan = j->store->plan;
    size_t in_bytes = (size_t)j->width * j->channels, bytes = (size_t)plan->x.count * j->channels;
    size_t room = in_bytes + (size_t)j->x->width * j->channels + bytes + IMAGE_SLACK;
    uint8_t *line = malloc(room + bytes * j->height + IMAGE_SLACK), *narrow = line + room;
    if (!line) return -1;
    memset(line, 0, room);
    for (int y = 0, have = 0; y < plan->y.count; y++) {
        for (; have < j->y->first[y] + j->y->count[y]; have++) {
            const uint8_t *row = j->pixels + have * j->stride;
            kernels->across(padded ? row : memcpy(line, row, in_bytes), j->x, j->channels,
                            narrow + have * bytes);
        }
        kernels->down(narrow + j->y->first[y] * bytes, bytes,
                      j->y->weights + (size_t)y * j->y->width, j->y->count[y], (int)bytes, line);
        store_timed(j->store, y, line);
    }
    free(line);
    return 0;
}

static int resample_bytes(const job *j) {
    const image_plan *plan = j->store->plan;
    /* Going down first is faster when the height shrinks. Clamping between the passes makes the
     * order visible in a bicubic result, so that filter follows Pillow 13's rule instead. */
    int64_t shrinks_x = plan->x.length - plan->x.scaled, shrinks_y = plan->y.length - plan->y.scaled;
    int down_first = shrinks_y > (plan->filter == IMAGE_BICUBIC ? 2 * shrinks_x : 0);
    int padded = j->store->view->padded && (!j->x || j->x->width * j->channels <= IMAGE_SLACK - 16);
    if (j->x) kernels->prepare((image_taps *)j->x, j->channels);
    return down_first || !j->x || !j->y ? bytes_down_first(j, padded) : bytes_across_first(j, padded);
}

static int resample_wide(const job *j) {
    const image_plan *plan = j->store->plan;
    int words = j->store->view->type == IMAGE_U16, channels = j->channels;
    size_t ins = (size_t)j->width * channels, outs = (size_t)plan->x.count * channels;
    float *line = malloc((ins + 2 * outs) * sizeof(float)), *row = j->x ? line + ins : line;
    uint16_t *rounded = (uint16_t *)(line + ins + outs);
    if (!line) return -1;
    for (int y = 0; y < plan->y.count; y++) {
        memset(line, 0, (ins + outs) * sizeof(float));
        for (int k = 0; k < (j->y ? j->y->count[y] : 1); k++) {
            const uint8_t *in = j->pixels + (j->y ? j->y->first[y] + k : y) * j->stride;
            float weight = j->y ? j->y->exact[(size_t)y * j->y->width + k] : 1;
            if (words) for (size_t i = 0; i < ins; i++) line[i] += weight * ((const uint16_t *)in)[i];
            else for (size_t i = 0; i < ins; i++) line[i] += weight * ((const float *)in)[i];
        }
        for (size_t x = 0; j->x && x < (size_t)plan->x.count; x++)
            for (int k = 0; k < j->x->count[x]; k++)
                for (int c = 0; c < channels; c++)
                    row[x * channels + c] += j->x->exact[x * j->x->width + k] *
                                             line[(size_t)(j->x->first[x] + k) * channels + c];
        for (size_t i = 0; words && i < outs; i++)
            rounded[i] = (uint16_t)(row[i] < 0 ? 0 : row[i] > 65535 ? 65535 : row[i] + 0.5f);
        store_timed(j->store, y, words ? (uint8_t *)rounded : (uint8_t *)row);
    }
    free(line);
    return 0;
}

/* Pillow accumulates the step, and its rounding decides ties. */
static void nearest_inputs(const image_axis *axis, int origin, int32_t *inputs) {
    double step = (double)axis->length / axis->scaled, at = step * 0.5;
    for (int i = -axis->first; i < axis->count; i++, at += step)
        if (i >= 0) inputs[i] = axis->start - origin + (at < axis->length ? (int)at : axis->length - 1);
}

static int resample_nearest(image_store *store) {
    const image_plan *plan = store->plan;
    const image_view *view = store->view;
    size_t pixel = (size_t)view->channels * view->item_bytes, width = plan->x.count;
    size_t table = (width + plan->y.count + 3) / 4 * 4;
    int32_t *xs = malloc(table * sizeof(int32_t) + width * pixel), *ys = xs + width;
    if (!xs) return -1;
    uint8_t *line = (uint8_t *)(xs + table);
    nearest_inputs(&plan->x, view->left, xs);
    nearest_inputs(&plan->y, view->top, ys);
    for (int y = 0; y < plan->y.count; y++) {
        const uint8_t *in = view->pixels + ys[y] * view->stride;
        if (pixel == 1) for (size_t x = 0; x < width; x++) line[x] = in[xs[x]];
        else if (pixel == 3) for (size_t x = 0; x < width; x++) memcpy(line + 3 * x, in + 3 * (size_t)xs[x], 3);
        else for (size_t x = 0; x < width; x++) memcpy(line + x * pixel, in + xs[x] * pixel, pixel);
        store_timed(store, y, line);
    }
    free(xs);
    return 0;
}

static int run(image_store *store) {
    const image_plan *plan = store->plan;
    const image_view *view = store->view;
    int in_x = resamples(plan, &plan->x), in_y = resamples(plan, &plan->y);
    if ((in_x || in_y) && plan->filter == IMAGE_NEAREST) return resample_nearest(store);

    int left, right, top, bottom, status = -1;
    image_reach(plan, &plan->x, &left, &right);
    image_reach(plan, &plan->y, &top, &bottom);
    const uint8_t *pixels = view->pixels + (top - view->top) * view->stride +
                            (ptrdiff_t)(left - view->left) * view->channels * view->item_bytes;
    if (!in_x && !in_y) {
        for (int y = 0; y < plan->y.count; y++) store_row(store, y, pixels + y * view->stride);
        return 0;
    }
    image_taps x = {0}, y = {0};
    job j = {store, in_x ? &x : NULL, in_y ? &y : NULL, pixels, view->stride,
             right - left, bottom - top, view->channels};
    if ((!in_x || !make_taps(plan, &plan->x, left, &x)) && (!in_y || !make_taps(plan, &plan->y, top, &y)))
        status = view->type == IMAGE_U8 ? resample_bytes(&j) : resample_wide(&j);
    free(x.vectors);
    free(y.vectors);
    return status;
}

int64_t image_render(const image_plan *plan, const image_view *view, uint8_t *out) {
    image_store store;
    if (store_open(&store, plan, view, out) < 0) return -1;
    int status = run(&store);
    store_close(&store);
    return status < 0 ? -1 : store.spent_ns;
}
