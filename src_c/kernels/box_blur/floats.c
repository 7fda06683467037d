/* The box blur of float32, by van Herk's method.
 *
 * An axis is cut into blocks of `taps` outputs. A window is then a suffix of one block of inputs and a prefix
 * of the next, so an output costs two additions. Nothing is subtracted, so a NaN or a huge value leaves no
 * trace outside its windows. Sums are in double. A small window just adds its taps.
 *
 * The vertical pass writes the output. The horizontal pass takes LANES rows of that at a time, transposed so
 * that the lanes are rows, and puts them back. geometry/box_blur.py explains `taps`, `repeats` and the sources. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

TK_PARAMS(box_params, batch, height, width, channels, taps_y, taps_x, repeats_y, repeats_x);
TK_BUFFERS(box_buffers,
    float *out TK_LENGTH(batch * height * width * channels);
    const float *images TK_LENGTH(batch * height * width * channels);
    const i64 *rows TK_LENGTH(height + taps_y);
    const i64 *columns TK_LENGTH(width + taps_x););

enum {
    LANES = 16,   /* floats in the loops that the compiler turns into vectors */
    STRIP = 1024, /* floats of a row that are summed together */
    BAND = 16,    /* the least rows in an item of the vertical pass */
    SMALL = 11,   /* the longest side of a small window */
    AHEAD = 1024  /* bytes to prefetch by */
};

typedef struct {
    i64 size, taps, repeats;
    const i64 *sources;
    double scale;
} box_axis;

typedef struct {
    const box_params *p;
    float *out;
    const float *images;
    box_axis down, across;
    i64 values, band; /* floats in a row, and rows in an item of the vertical pass */
    i64 tile_rows;    /* in an item of the horizontal pass */
} box_job;

typedef enum { ADD, ADD_AND_SET, ADD_AND_JOIN } action;

TK_INLINE void step_lanes(double *restrict sums, const float *restrict x, float *restrict out, double scale, i64 lanes,
                          action what) {
    for (i64 k = 0; k < lanes; k++) {
        sums[k] += x[k];
        if (what == ADD_AND_SET) out[k] = (float)(sums[k] * scale);
        if (what == ADD_AND_JOIN) out[k] = (float)(out[k] + sums[k] * scale);
    }
}

/* Adds n floats to their sums, and may set `out` to their share of the mean or add that to it. */
TK_INLINE void step(double *sums, const float *x, float *out, double scale, i64 n, action what) {
    i64 i = 0;
    for (; i + LANES <= n; i += LANES) {
        if (n > LANES) fetch_at(x + i, AHEAD);
        step_lanes(sums + i, x + i, out + i, scale, LANES, what);
    }
    step_lanes(sums + i, x + i, out + i, scale, n - i, what);
}

/* Outputs [first, end) of n <= STRIP lines side by side. `first` starts a block, and a step along the axis is
 * `stride` floats. */
TK_INLINE void blur_lines(const box_axis *axis, float *out, const float *x, i64 stride, i64 n, i64 first, i64 end,
                          double *sums) {
    const i64 taps = axis->taps, *sources = axis->sources;
    const double scale = axis->scale;
    for (; first < end; first += taps) {
        const i64 outputs = tk_min(taps, end - first);
        for (i64 k = 0; k < n; k++) sums[k] = 0;
        if (axis->repeats) {
            for (i64 i = 0; i < axis->size; i++) step(sums, x + i * stride, out, 0, n, ADD);
            for (i64 k = 0; k < n; k++) sums[k] *= (double)axis->repeats;
        }
        i64 i = first + taps - 1;
        for (; i >= first + outputs; i--) step(sums, x + sources[i] * stride, out, 0, n, ADD);
        for (; i >= first; i--) step(sums, x + sources[i] * stride, out + i * stride, scale, n, ADD_AND_SET);
        for (i64 k = 0; k < n; k++) sums[k] = 0;
        for (i = first + 1; i < first + outputs; i++)
            step(sums, x + sources[i + taps - 1] * stride, out + i * stride, scale, n, ADD_AND_JOIN);
    }
}

TK_NOINLINE void blur_strip(const box_axis *axis, float *out, const float *x, i64 stride, i64 n, i64 first, i64 end) {
    double sums[STRIP];
    blur_lines(axis, out, x, stride, n, first, end, sums);
}

/* A whole row whose pixels have `size` floats. */
TK_NOINLINE void blur_row(const box_axis *axis, float *out, const float *x, i64 size) {
    if (size == LANES) {
        double sums[LANES];
        blur_lines(axis, out, x, LANES, LANES, 0, axis->size, sums);
        return;
    }
    for (i64 at = 0; at < size; at += STRIP)
        blur_strip(axis, out + at, x + at, size, tk_min(size - at, STRIP), 0, axis->size);
}

/* Four columns of VL rows, `pitch` floats apart, become four vectors. */
TK_INLINE void transpose_columns(float *out, i64 out_pitch, const float *rows, i64 pitch) {
    const int32_t at[4] = {0, 16 * (int32_t)pitch, 32 * (int32_t)pitch, 48 * (int32_t)pitch};
    vi v[4];
    TK_UNROLL for (int k = 0; k < 4; k++) v[k] = vi_gather_quads(rows + k * pitch, at, 1);
    vi_quad_transpose(v);
    TK_UNROLL for (int k = 0; k < 4; k++) vi_store(out + k * out_pitch, v[k]);
}

/* out[column][row] = x[row][column] */
TK_NOINLINE void transpose(float *out, const float *x, i64 rows, i64 columns) {
    const int in_vectors = 48 * columns <= INT32_MAX;
    const i64 whole_rows = in_vectors ? rows / VL * VL : 0, whole_columns = columns / 4 * 4;
    for (i64 r = 0; r < whole_rows; r += VL)
        for (i64 c = 0; c < whole_columns; c += 4)
            transpose_columns(out + c * rows + r, rows, x + r * columns + c, columns);
    for (i64 r = whole_columns < columns ? 0 : whole_rows; r < rows; r++)
        for (i64 c = r < whole_rows ? whole_columns : 0; c < columns; c++) out[c * rows + r] = x[r * columns + c];
}

/* The horizontal pass over `count` rows, in place. */
static void blur_across(const box_job *job, float *rows, i64 count, float *scratch) {
    const i64 values = job->values;
    float *tile = scratch, *blurred = tile + job->tile_rows * values;
    for (; count > 0; count -= job->tile_rows, rows += job->tile_rows * values) {
        const i64 lanes = tk_min(count, job->tile_rows);
        if (lanes == 1) memcpy(tile, rows, (size_t)values * sizeof(float));
        else transpose(tile, rows, lanes, values);
        blur_row(&job->across, lanes == 1 ? rows : blurred, tile, job->p->channels * lanes);
        if (lanes > 1) transpose(rows, blurred, values, lanes);
    }
}

/* Strips are numbered along a band, then down the image. */
static void vertical_items(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const i64 height = job->p->height, values = job->values;
    const i64 strips = tk_ceil_div(values, STRIP), bands = tk_ceil_div(height, job->band);
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 at = item % strips * STRIP, first = item / strips % bands * job->band;
        const i64 offset = item / strips / bands * height * values + at;
        blur_strip(&job->down, job->out + offset, job->images + offset, values, tk_min(values - at, STRIP), first,
                   tk_min(first + job->band, height));
    }
}

/* Both passes, band by band, while the rows are still in the cache. */
static void whole_bands(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const i64 height = job->p->height, strips = tk_ceil_div(job->values, STRIP), bands = tk_ceil_div(height, job->band);
    i64 done = begin / bands * height + begin % bands * job->band;
    for (i64 band = begin; band < end; band++) {
        const i64 waiting = band / bands * height + tk_min((band % bands + 1) * job->band, height) - done;
        const i64 count = band + 1 < end ? waiting / job->tile_rows * job->tile_rows : waiting;
        vertical_items(job, band * strips, (band + 1) * strips, NULL);
        blur_across(job, job->out + done * job->values, count, scratch);
        done += count;
    }
}

static void horizontal_items(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const i64 first = begin * job->tile_rows, last = tk_min(end * job->tile_rows, job->p->batch * job->p->height);
    blur_across(job, job->out + first * job->values, last - first, scratch);
}

/* `scale` times the sum of `taps` rows of n floats, over `divisor` if that is not 0. */
TK_INLINE void add_rows(float *out, const float *const *rows, i64 taps, i64 n, float scale, float divisor) {
    i64 i = 0;
    for (; i + 4 * VL <= n; i += 4 * VL) {
        vf sums[4] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
        TK_UNROLL for (int line = 0; line < 4 * VBYTES; line += 64)
            fetch_at((divisor ? out : rows[taps - 1]) + i, AHEAD + line);
        for (i64 t = 0; t < taps; t++)
            TK_UNROLL for (int k = 0; k < 4; k++)
                sums[k] = vf_fma(vf_load(rows[t] + i + k * VL), vf_splat(scale), sums[k]);
        TK_UNROLL for (int k = 0; k < 4; k++)
            vf_store(out + i + k * VL, divisor ? vf_div(sums[k], vf_splat(divisor)) : sums[k]);
    }
    for (; i < n; i += VL) {
        const i64 lanes = tk_min(n - i, VL);
        vf sum = vf_zero();
        for (i64 t = 0; t < taps; t++) sum = vf_fma(vf_load_n(rows[t] + i, lanes), vf_splat(scale), sum);
        vf_store_n(out + i, divisor ? vf_div(sum, vf_splat(divisor)) : sum, lanes);
    }
}

static void small_window_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const box_params *p = job->p;
    const i64 channels = p->channels, before = p->taps_x / 2 % (2 * p->width), *columns = job->across.sources;
    const float shrink = 1.0f / 128; /* below 1 / SMALL^2, so that no sum overflows */
    float *mirrored = scratch, *own = mirrored + before * channels;
    const float *rows[SMALL], *shifted[SMALL];
    for (i64 t = 0; t < p->taps_x; t++) shifted[t] = mirrored + t * channels;
    for (i64 item = begin; item < end; item++) {
        const i64 y = item % p->height;
        for (i64 t = 0; t < p->taps_y; t++) rows[t] = job->images + (item - y + job->down.sources[y + t]) * job->values;
        add_rows(own, rows, p->taps_y, job->values, shrink, 0);
        for (i64 t = 0; t < p->taps_x; t++) {
            const i64 x = t < before ? t : t + p->width;
            for (i64 c = 0; c < channels; c++) mirrored[x * channels + c] = own[columns[x] * channels + c];
        }
        add_rows(job->out + item * job->values, shifted, p->taps_x, job->values, 1,
                 (float)(p->taps_y * p->taps_x) * shrink);
    }
}

static box_axis axis_of(i64 size, i64 taps, i64 repeats, const i64 *sources) {
    const box_axis axis = {size, taps, repeats, sources, 1 / (double)(taps + repeats * size)};
    return axis;
}

static int box_blur_floats(const void *params, const void *buffers) {
    const box_params *p = params;
    const box_buffers *b = buffers;
    const i64 values = p->width * p->channels, rows = p->batch * p->height;
    const box_job job = {.p = p, .out = b->out, .images = b->images,
                         .down = axis_of(p->height, p->taps_y, p->repeats_y, b->rows),
                         .across = axis_of(p->width, p->taps_x, p->repeats_x, b->columns),
                         .values = values, .band = tk_round_up(BAND, p->taps_y),
                         .tile_rows = p->channels < LANES ? tk_min(LANES, rows) : 1};
    if (tk_max(p->taps_y, p->taps_x) <= SMALL && !p->repeats_y && !p->repeats_x) {
        const i64 row_bytes = (values + p->taps_x * p->channels) * (i64)sizeof(float);
        return tk_parallel_for(rows, tk_grain(values), row_bytes, small_window_rows, &job);
    }
    const i64 bands = p->batch * tk_ceil_div(p->height, job.band), band_rows = tk_min(job.band, p->height);
    const i64 tile = job.tile_rows * values, scratch = 2 * tile * (i64)sizeof(float);
    if (bands >= 4 * tk_get_num_threads())
        return tk_parallel_for(bands, tk_grain(band_rows * values), scratch, whole_bands, &job);
    /* Too few bands to share out. The sums are the same. */
    const i64 grain = tk_grain(band_rows * tk_min(values, STRIP));
    const int status = tk_parallel_for(bands * tk_ceil_div(values, STRIP), grain, 0, vertical_items, &job);
    if (status != TK_OK) return status;
    return tk_parallel_for(tk_ceil_div(rows, job.tile_rows), tk_grain(tile), scratch, horizontal_items, &job);
}

TK_EXPORT(box_blur_floats, TK_KERNEL(box_blur_floats, box_params, box_buffers));
