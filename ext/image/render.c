/* Runs a plan: resamples the view as Pillow's antialiased resize defines it, and stores each
 * finished row while it is still in the cache.
 *
 * The two axes are resampled one after the other: "across" a row, and "down" the columns. Along an
 * axis, each output is a weighted sum of a few neighbouring inputs, its taps. When an image
 * shrinks, the filter is stretched by the same factor, so that every input counts. Bytes go through
 * the fixed-point kernels of kernels.h, and wider types through floats. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "store.h"

static int resamples(const image_plan *plan, const image_axis *axis) {
    return axis->scaled != axis->length || plan->reduction > 1;
}

/* The filters, at a distance `x` from the centre. */
static inline double triangle(double x) {
    double weight = 1 - x;
    return (weight + fabs(weight)) * 0.5; /* Zero if it is negative, without a branch. */
}

/* Keys' cubic with a = -0.5. */
static inline double cubic(double x) {
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* An axis in the view's pixels. Taps never leave [low, high): a crop has no neighbours. */
typedef struct {
    double start;
    double step;    /* From one output to the next. */
    double stretch; /* Of the filter. */
    double radius;  /* Of the stretched filter. */
    int low, high;
} geometry;

static geometry geometry_of(const image_plan *plan, const image_axis *axis) {
    int by = plan->reduction;
    geometry geo = {
        .start = (double)axis->start / by,
        .step = (double)axis->length / by / axis->scaled,
        .low = axis->start / by,
        .high = (axis->start + axis->length + by - 1) / by,
    };
    geo.stretch = geo.step > 1 ? geo.step : 1;
    geo.radius = geo.stretch * (plan->filter == IMAGE_BICUBIC ? 2 : 1);
    return geo;
}

/* Finds the inputs [*low, *high) of one output, and returns the position of its centre. */
static inline double span_of(const geometry *geo, int output, int *low, int *high) {
    double centre = geo->start + (output + 0.5) * geo->step;
    int from = (int)(centre - geo->radius + 0.5);
    int to = (int)(centre + geo->radius + 0.5);
    *low = from < geo->low ? geo->low : from;
    *high = to > geo->high ? geo->high : to;
    return centre;
}

void image_reach(const image_plan *plan, const image_axis *axis, int *low, int *high) {
    if (!resamples(plan, axis)) {
        *low = axis->start + axis->first;
        *high = *low + axis->count;
        return;
    }
    geometry geo = geometry_of(plan, axis);
    int unused;
    span_of(&geo, axis->first, low, &unused);
    span_of(&geo, axis->first + axis->count - 1, &unused, high);
}

/* Works out the taps of TAPS_PADDING outputs from `start` on. The inner loops run across the
 * outputs, so that they vectorise. Weights past an output's count are zero, and change no sum.
 * `scratch` has room for all the weights. */
VECTORISED static void weigh_outputs(const geometry *geo, image_filter filter, int first, int start,
                                     image_taps *taps, float *restrict scratch) {
    double centres[TAPS_PADDING], totals[TAPS_PADDING] = {0}, sums[TAPS_PADDING] = {0};
    int lows[TAPS_PADDING], highs[TAPS_PADDING], before[TAPS_PADDING] = {0};
    int width = taps->width;
    for (int i = 0; i < TAPS_PADDING; i++) {
        int output = start + i < taps->outputs ? start + i : taps->outputs - 1;
        centres[i] = span_of(geo, first + output, &lows[i], &highs[i]);
    }
    for (int k = 0; k < width; k++) {
        double weights[TAPS_PADDING];
        for (int i = 0; i < TAPS_PADDING; i++) {
            weights[i] = fabs((lows[i] + k + 0.5 - centres[i]) / geo->stretch);
        }
        for (int i = 0; i < TAPS_PADDING; i++) {
            weights[i] = filter == IMAGE_BILINEAR ? triangle(weights[i]) : cubic(weights[i]);
        }
        for (int i = 0; i < TAPS_PADDING; i++) {
            float weight = (float)weights[i] * (float)(lows[i] + k < highs[i]);
            scratch[TAPS_PADDING * (size_t)k + i] = weight;
            totals[i] += weight;
        }
    }
    for (int k = 0; k < width; k++) {
        float exact[TAPS_PADDING];
        int weights[TAPS_PADDING];
        for (int i = 0; i < TAPS_PADDING; i++) {
            double share = scratch[TAPS_PADDING * (size_t)k + i] / totals[i];
            /* Rounding the running sum keeps the total exact, so flat areas keep their value. A
             * cast truncates towards zero, so the sum is first made positive by adding one. */
            sums[i] += share;
            int upto = (int)(sums[i] * WEIGHT_ONE + 0.5 + WEIGHT_ONE) - WEIGHT_ONE;
            exact[i] = (float)share;
            weights[i] = upto - before[i];
            before[i] = upto;
        }
        for (int i = 0; i < TAPS_PADDING; i++) {
            taps->exact[(size_t)(start + i) * width + k] = exact[i];
            taps->weights[(size_t)(start + i) * width + k] = (int16_t)weights[i];
        }
    }
    for (int i = 0; i < TAPS_PADDING; i++) {
        taps->first[start + i] = lows[i];
        taps->count[start + i] = highs[i] - lows[i];
    }
}

/* Works out the taps of every output along an axis, with inputs counted from `origin`. The caller
 * frees taps->block. Returns -1 if memory ran out. */
VECTORISED static int make_taps(const image_plan *plan, const image_axis *axis, int origin,
                                image_taps *taps) {
    geometry geo = geometry_of(plan, axis);
    int width = 1;
    for (int i = 0; i < axis->count; i++) {
        int low, high;
        span_of(&geo, axis->first + i, &low, &high);
        width = high - low > width ? high - low : width;
    }
    size_t outputs = (axis->count + TAPS_PADDING - 1) / TAPS_PADDING * TAPS_PADDING;
    width += width % 2;
    size_t weights = outputs * width;
    size_t bytes_per_weight = TAPS_VECTOR_BYTES + sizeof *taps->exact + sizeof *taps->weights;
    size_t bytes_per_output = sizeof *taps->first + sizeof *taps->count;
    taps->block = malloc(TAPS_LOAD_BYTES + weights * bytes_per_weight + outputs * bytes_per_output);
    if (!taps->block) {
        return -1;
    }
    taps->outputs = axis->count;
    taps->width = width;
    taps->vectors = (char *)taps->block + -(uintptr_t)taps->block % TAPS_LOAD_BYTES;
    taps->exact = (float *)((char *)taps->vectors + TAPS_VECTOR_BYTES * weights);
    taps->first = (int32_t *)(taps->exact + weights);
    taps->count = taps->first + outputs;
    taps->weights = (int16_t *)(taps->count + outputs);
    for (int start = 0; start < axis->count; start += TAPS_PADDING) {
        weigh_outputs(&geo, plan->filter, axis->first, start, taps, taps->vectors);
    }
    for (size_t i = 0; i < outputs; i++) {
        taps->first[i] -= origin;
    }
    return 0;
}

/* One resampling job. `pixels` is the first pixel that it reads; NULL taps skip an axis. */
typedef struct {
    image_store *store;
    image_taps *x, *y;
    const uint8_t *pixels;
    ptrdiff_t stride;
    int width, height, channels;
    size_t in_bytes, out_bytes; /* Of a row before and after going across. */
    int is_short;               /* Down has short taps. */
} resampling;

static void across(const resampling *job, const uint8_t *row, uint8_t *out) {
    const image_store *store = job->store;
    if (store->view->plane) {
        kernels->short_taps->across_planes(row, store->view->plane, job->x, out, store->row_plane);
    } else {
        kernels->across(row, job->x, job->channels, out);
    }
}

static void down(const resampling *job, const uint8_t *rows, ptrdiff_t stride, int y, size_t bytes,
                 uint8_t *out) {
    const image_taps *taps = job->y;
    rows += taps->first[y] * stride;
    if (job->is_short && bytes >= SHORT_STEP) {
        kernels->short_taps->down(rows, stride, taps, y, (int)bytes, out);
    } else {
        kernels->down(rows, stride, taps->weights + (size_t)y * taps->width, taps->count[y],
                      (int)bytes, out);
    }
}

/* Makes each output row on its own: down into `line`, then across. Either step may be skipped.
 * `padded` says that the kernels may read past the ends of the source's rows. */
static int bytes_down_first(const resampling *job, int padded) {
    size_t room =
        job->in_bytes + (job->x ? (size_t)job->x->width * job->channels : 0) + IMAGE_SLACK;
    uint8_t *line = calloc(1, room + job->out_bytes + IMAGE_SLACK);
    if (!line) {
        return -1;
    }
    for (int y = 0; y < job->store->plan->y.count; y++) {
        const uint8_t *row = line;
        if (job->y) {
            down(job, job->pixels, job->stride, y, job->in_bytes, line);
        } else if (padded) {
            row = job->pixels + y * job->stride;
        } else {
            memcpy(line, job->pixels + y * job->stride, job->in_bytes);
        }
        if (job->x) {
            across(job, row, line + room);
        }
        store_timed(job->store, y, job->x ? line + room : row);
    }
    free(line);
    return 0;
}

/* Resamples each source row across into `narrow` when it is first needed, then goes down. */
static int bytes_across_first(const resampling *job, int padded) {
    size_t bytes = job->out_bytes;
    size_t room = job->in_bytes + (size_t)job->x->width * job->channels + bytes + IMAGE_SLACK;
    uint8_t *line = malloc(room + bytes * job->height + IMAGE_SLACK);
    uint8_t *narrow = line + room;
    if (!line) {
        return -1;
    }
    memset(line, 0, room);
    int have = 0; /* The rows in `narrow`. */
    for (int y = 0; y < job->store->plan->y.count; y++) {
        for (; have < job->y->first[y] + job->y->count[y]; have++) {
            const uint8_t *row = job->pixels + have * job->stride;
            /* The kernel reads past a row's end, so an unpadded row is copied first. */
            across(job, padded ? row : memcpy(line, row, job->in_bytes), narrow + have * bytes);
        }
        down(job, narrow, (ptrdiff_t)bytes, y, bytes, line);
        store_timed(job->store, y, line);
    }
    free(line);
    return 0;
}

static int resample_bytes(resampling *job) {
    image_store *store = job->store;
    const image_plan *plan = store->plan;
    /* Going down first is faster when the height shrinks. Clamping between the passes makes the
     * order visible in a bicubic result, so that filter follows Pillow 13's rule instead. */
    int64_t shrinks_x = plan->x.length - plan->x.scaled;
    int64_t shrinks_y = plan->y.length - plan->y.scaled;
    int down_first = shrinks_y > (plan->filter == IMAGE_BICUBIC ? 2 * shrinks_x : 0);
    int padded = store->view->padded &&
                 (!job->x || job->x->width * job->channels <= IMAGE_SLACK - TAPS_LOAD_BYTES);
    job->in_bytes = (size_t)job->width * job->channels;
    job->out_bytes = (size_t)plan->x.count * job->channels;
    if (store->view->plane) {
        store->row_plane = (plan->x.count + SHORT_STEP - 1) / SHORT_STEP * SHORT_STEP;
        job->in_bytes = 2 * store->view->plane + job->width;
        job->out_bytes = 3 * store->row_plane;
        kernels->short_taps->prepare_planes(job->x, plan->x.flip);
    } else if (job->x) {
        kernels->prepare(job->x, job->channels);
    }
    job->is_short = job->y && job->y->width <= SHORT_TAPS && plan->filter == IMAGE_BILINEAR &&
                    kernels->short_taps;
    if (job->is_short) {
        kernels->short_taps->prepare_down(job->y);
    }
    return down_first || !job->x || !job->y ? bytes_down_first(job, padded)
                                            : bytes_across_first(job, padded);
}

int image_takes_planes(const image_plan *plan) {
    return kernels->short_taps && plan->planar && plan->filter == IMAGE_BILINEAR &&
           plan->reduction == 1 && resamples(plan, &plan->x) &&
           plan->x.length <= 2 * (int64_t)plan->x.scaled;
}

/* Resamples U16 or F32 pixels as floats: down into `line`, then across into `row`. */
static int resample_wide(const resampling *job) {
    const image_plan *plan = job->store->plan;
    int is_u16 = job->store->view->type == IMAGE_U16;
    int channels = job->channels;
    size_t in_values = (size_t)job->width * channels;
    size_t out_values = (size_t)plan->x.count * channels;
    float *line = malloc((in_values + 2 * out_values) * sizeof(float));
    float *row = job->x ? line + in_values : line;
    uint16_t *rounded = (uint16_t *)(line + in_values + out_values);
    if (!line) {
        return -1;
    }
    for (int y = 0; y < plan->y.count; y++) {
        memset(line, 0, (in_values + out_values) * sizeof(float));
        for (int k = 0; k < (job->y ? job->y->count[y] : 1); k++) {
            const uint8_t *in = job->pixels + (job->y ? job->y->first[y] + k : y) * job->stride;
            float weight = job->y ? job->y->exact[(size_t)y * job->y->width + k] : 1;
            if (is_u16) {
                for (size_t i = 0; i < in_values; i++) {
                    line[i] += weight * ((const uint16_t *)in)[i];
                }
            } else {
                for (size_t i = 0; i < in_values; i++) {
                    line[i] += weight * ((const float *)in)[i];
                }
            }
        }
        for (size_t x = 0; job->x && x < (size_t)plan->x.count; x++) {
            for (int k = 0; k < job->x->count[x]; k++) {
                for (int c = 0; c < channels; c++) {
                    row[x * channels + c] += job->x->exact[x * job->x->width + k] *
                                             line[(size_t)(job->x->first[x] + k) * channels + c];
                }
            }
        }
        for (size_t i = 0; is_u16 && i < out_values; i++) {
            float value;
            if (row[i] < 0) {
                value = 0;
            } else if (row[i] > UINT16_MAX) {
                value = UINT16_MAX;
            } else {
                value = row[i] + 0.5f;
            }
            rounded[i] = (uint16_t)value;
        }
        store_timed(job->store, y, is_u16 ? (uint8_t *)rounded : (uint8_t *)row);
    }
    free(line);
    return 0;
}

/* Finds each output's input, counted from `origin`. It adds up the steps as Pillow does, because
 * the rounding errors of that sum decide ties. */
static void nearest_inputs(const image_axis *axis, int origin, int32_t *inputs) {
    double step = (double)axis->length / axis->scaled;
    double at = step * 0.5;
    for (int i = -axis->first; i < axis->count; i++) {
        if (i >= 0) {
            inputs[i] = axis->start - origin + (at < axis->length ? (int)at : axis->length - 1);
        }
        at += step;
    }
}

static int resample_nearest(image_store *store) {
    const image_plan *plan = store->plan;
    const image_view *view = store->view;
    size_t pixel = (size_t)view->channels * view->item_bytes;
    size_t width = plan->x.count;
    size_t table = (width + plan->y.count + 3) / 4 * 4;
    int32_t *xs = malloc(table * sizeof(int32_t) + width * pixel);
    int32_t *ys = xs + width;
    if (!xs) {
        return -1;
    }
    uint8_t *line = (uint8_t *)(xs + table);
    nearest_inputs(&plan->x, view->left, xs);
    nearest_inputs(&plan->y, view->top, ys);
    for (int y = 0; y < plan->y.count; y++) {
        const uint8_t *in = view->pixels + ys[y] * view->stride;
        if (pixel == 1) {
            for (size_t x = 0; x < width; x++) {
                line[x] = in[xs[x]];
            }
        } else if (pixel == 3) {
            for (size_t x = 0; x < width; x++) {
                memcpy(line + 3 * x, in + 3 * (size_t)xs[x], 3);
            }
        } else {
            for (size_t x = 0; x < width; x++) {
                memcpy(line + x * pixel, in + xs[x] * pixel, pixel);
            }
        }
        store_timed(store, y, line);
    }
    free(xs);
    return 0;
}

/* Chooses the method. A plan that resamples neither axis only stores the view's rows. */
static int run(image_store *store) {
    const image_plan *plan = store->plan;
    const image_view *view = store->view;
    int resamples_x = resamples(plan, &plan->x);
    int resamples_y = resamples(plan, &plan->y);
    if ((resamples_x || resamples_y) && plan->filter == IMAGE_NEAREST) {
        return resample_nearest(store);
    }

    int left, right, top, bottom;
    int status = -1;
    image_reach(plan, &plan->x, &left, &right);
    image_reach(plan, &plan->y, &top, &bottom);
    const uint8_t *pixels =
        view->pixels + (top - view->top) * view->stride +
        (ptrdiff_t)(left - view->left) * (view->plane ? 1 : view->channels) * view->item_bytes;
    if (!resamples_x && !resamples_y) {
        store_rows(store, pixels, view->stride);
        return 0;
    }
    image_taps x = {0};
    image_taps y = {0};
    resampling job = {
        .store = store,
        .x = resamples_x ? &x : NULL,
        .y = resamples_y ? &y : NULL,
        .pixels = pixels,
        .stride = view->stride,
        .width = right - left,
        .height = bottom - top,
        .channels = view->channels,
    };
    if ((!resamples_x || !make_taps(plan, &plan->x, left, &x)) &&
        (!resamples_y || !make_taps(plan, &plan->y, top, &y))) {
        status = view->type == IMAGE_U8 ? resample_bytes(&job) : resample_wide(&job);
    }
    free(x.block);
    free(y.block);
    return status;
}

int64_t image_render(const image_plan *plan, const image_view *view, uint8_t *out) {
    image_store store;
    if (store_open(&store, plan, view, out) < 0) {
        return -1;
    }
    int status = run(&store);
    store_close(&store);
    return status < 0 ? -1 : store.spent_ns;
}
