/* 3x3 convolutions of stride 1 by Winograd's F(2x2, 3x3): a tile of 2x2 outputs takes 16 products for each
 * pair of channels instead of 36. Its 4x4 inputs are transformed into 16 points, each point is a plain product
 * with its own weights, and the results are transformed back. The transforms only add, subtract and halve.
 *
 * They can make NaN of an infinity, so a tile that comes out other than finite is computed again directly. */
#include "runtime/parallel.h"
#include "panels.h"

enum { POINTS = 16 };

TK_PARAMS(points_params, size);
TK_BUFFERS(points_buffers,
    float *out TK_LENGTH(16 * size);
    const float *filter TK_LENGTH(9 * size););

TK_INLINE void spread_taps(vf a, vf b, vf c, vf *to, int step) {
    const vf half = vf_splat(0.5f), ends = vf_add(a, c);
    to[0] = a;
    to[step] = vf_mul(vf_add(ends, b), half);
    to[2 * step] = vf_mul(vf_sub(ends, b), half);
    to[3 * step] = c;
}

typedef struct {
    i64 size;
    const points_buffers *b;
} points_job;

static void transform_filter(const void *context, i64 begin, i64 end, void *scratch) {
    const i64 size = ((const points_job *)context)->size;
    const points_buffers *b = ((const points_job *)context)->b;
    (void)scratch;
    for (i64 at = begin * VL; at < end * VL; at += VL) {
        const i64 lanes = tk_min(size - at, VL);
        vf taps[9], rows[12], points[POINTS];
        for (int i = 0; i < 9; i++) taps[i] = load_part(b->filter + i * size + at, 0, 1, lanes);
        for (int x = 0; x < 3; x++) spread_taps(taps[x], taps[3 + x], taps[6 + x], rows + x, 3);
        for (int y = 0; y < 4; y++) spread_taps(rows[3 * y], rows[3 * y + 1], rows[3 * y + 2], points + 4 * y, 1);
        for (int i = 0; i < POINTS; i++) store_part(b->out + i * size + at, points[i], lanes);
    }
}

/* The weights of each point, from those of each tap. */
static int winograd_filter(const void *params, const void *buffers) {
    const points_job job = {((const points_params *)params)->size, buffers};
    return tk_parallel_for(tk_ceil_div(job.size, VL), tk_grain(POINTS * VL), 0, transform_filter, &job);
}

/* A block is `block_tiles` tiles in turn, counted through all images. There are at least VL channels. */
TK_PARAMS(winograd_params, images, height, width, channels, out_height, out_width, top, left, padded_columns,
          block_tiles, EPILOGUE_PARAMS);
TK_BUFFERS(winograd_buffers,
    float *out TK_LENGTH(images * out_height * out_width * epilogue_columns);
    const float *x TK_LENGTH(images * height * width * channels);
    const float *filter TK_LENGTH(9 * channels * epilogue_columns);
    const float *weights TK_LENGTH(16 * channels * padded_columns);
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

enum { PANEL_FLOATS = PANEL_VECTORS * VL };

typedef struct {
    const winograd_params *p;
    const winograd_buffers *b;
    epilogue steps;
    i64 down, across, tiles, panels;
    i64 input_step, sum_step; /* from one point to the next in scratch: odd numbers of cache lines */
} winograd_job;

typedef struct { i64 image, y, x; } corner; /* a tile's first output */

TK_INLINE corner corner_of(const winograd_job *job, i64 tile) {
    return (corner){tile / job->across / job->down, tile / job->across % job->down * 2, tile % job->across * 2};
}

TK_INLINE void next_corner(const winograd_params *p, corner *c) {
    if ((c->x += 2) < p->out_width) return;
    c->x = 0;
    if ((c->y += 2) < p->out_height) return;
    c->y = 0;
    c->image++;
}

TK_INLINE void find_inputs(const winograd_job *job, corner c, const float *zeros, const float *pixels[POINTS]) {
    const winograd_params *p = job->p;
    const i64 y = c.y - p->top, x = c.x - p->left, at = ((c.image * p->height + y) * p->width + x) * p->channels;
    TK_UNROLL for (int i = 0; i < 4; i++) TK_UNROLL for (int j = 0; j < 4; j++) {
        const int inside = (uint64_t)(y + i) < (uint64_t)p->height && (uint64_t)(x + j) < (uint64_t)p->width;
        pixels[4 * i + j] = inside ? job->b->x + (at + (i * p->width + j) * p->channels) : zeros;
    }
}

TK_INLINE void to_points(vf *v, int step) {
    const vf a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
    v[0] = vf_sub(a, c), v[step] = vf_add(b, c), v[2 * step] = vf_sub(c, b), v[3 * step] = vf_sub(b, d);
}

static void transform_inputs(const winograd_job *job, corner c, i64 count, const float *zeros, float *to) {
    const i64 channels = job->p->channels, step = job->input_step;
    for (i64 tile = 0; tile < count; tile++, to += channels, next_corner(job->p, &c)) {
        const float *pixels[POINTS];
        find_inputs(job, c, zeros, pixels);
        for (i64 next = 0; next < channels; next += VL) {
            const i64 lane = tk_min(next, channels - VL);
            vf v[POINTS];
            TK_UNROLL for (int i = 0; i < POINTS; i++) v[i] = vf_load(pixels[i] + lane);
            TK_UNROLL for (int i = 0; i < 4; i++) to_points(v + i, 4);
            TK_UNROLL for (int i = 0; i < 4; i++) to_points(v + 4 * i, 1);
            TK_UNROLL for (int i = 0; i < POINTS; i++) vf_store(to + i * step + lane, v[i]);
        }
    }
}

TK_NOINLINE void sum_directly(const winograd_job *job, corner c, const float *zeros, i64 column, i64 lanes, vf y[4]) {
    const float *pixels[POINTS], *filter = job->b->filter;
    find_inputs(job, c, zeros, pixels);
    for (int i = 0; i < 4; i++) y[i] = vf_zero();
    for (int tap = 0; tap < 9; tap++)
        for (i64 k = 0; k < job->p->channels; k++, filter += job->steps.columns) {
            const vf w = vf_load_n(filter + column, lanes);
            TK_UNROLL for (int i = 0; i < 4; i++)
                y[i] = vf_fma(vf_splat(pixels[(tap / 3 + i / 2) * 4 + tap % 3 + i % 2][k]), w, y[i]);
        }
}

/* Columns [first, end) of `count` tiles, from the sums of their points. */
static void transform_sums(const winograd_job *job, corner c, i64 count, const float *zeros, const float *sums,
                           i64 first, i64 end) {
    const winograd_params *p = job->p;
    const epilogue steps = job->steps;
    const i64 step = job->sum_step, columns = steps.columns;
    for (i64 tile = 0; tile < count; tile++, sums += PANEL_FLOATS, next_corner(p, &c)) {
        const i64 pixel = (c.image * p->out_height + c.y) * p->out_width + c.x, wide = tk_min(p->out_width - c.x, 2);
        for (i64 column = first; column < end; column += VL) {
            const i64 lanes = tk_min(columns - column, VL);
            const float *from = sums + (column - first);
            vf rows[8], y[4];
            TK_UNROLL for (int i = 0; i < 4; i++) {
                const vf b = vf_load(from + (4 + i) * step), d = vf_load(from + (8 + i) * step);
                rows[i] = vf_add(vf_load(from + i * step), vf_add(b, d));
                rows[4 + i] = vf_sub(vf_sub(b, d), vf_load(from + (12 + i) * step));
            }
            TK_UNROLL for (int i = 0; i < 2; i++) {
                y[2 * i] = vf_add(rows[4 * i], vf_add(rows[4 * i + 1], rows[4 * i + 2]));
                y[2 * i + 1] = vf_sub(vf_sub(rows[4 * i + 1], rows[4 * i + 2]), rows[4 * i + 3]);
            }
            /* Each output decides for itself, so that its bits do not depend on what lies beyond its window. */
            if (vm_any(vf_isnan(vf_mul(vf_add(vf_add(y[0], y[1]), vf_add(y[2], y[3])), vf_zero())))) {
                vf direct[4];
                sum_directly(job, c, zeros, column, lanes, direct);
                TK_UNROLL for (int i = 0; i < 4; i++) y[i] = vf_select(vf_isnan(vf_mul(y[i], vf_zero())), direct[i], y[i]);
            }
            TK_UNROLL for (int i = 0; i < 2; i++) {
                const i64 row = pixel + i * p->out_width;
                if (c.y + i == p->out_height) break;
                finish_sums(&steps, y + 2 * i, (tile_place){row, wide, column, lanes}, 2, 1);
                store_part(job->b->out + row * columns + column, y[2 * i], lanes);
                if (wide == 2) store_part(job->b->out + (row + 1) * columns + column, y[2 * i + 1], lanes);
            }
        }
    }
}

static void convolve_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const winograd_job *job = context;
    const winograd_params *p = job->p;
    const i64 columns = job->steps.columns, channels = p->channels, point_weights = channels * p->padded_columns;
    float *inputs = scratch, *sums = inputs + POINTS * job->input_step, *zeros = sums + POINTS * job->sum_step;
    const epilogue none = {.columns = PANEL_FLOATS};
    memset(zeros, 0, (size_t)channels * sizeof(float));
    for (i64 item = begin; item < end; item++) {
        const i64 tile = item / job->panels * p->block_tiles, count = tk_min(job->tiles - tile, p->block_tiles);
        const i64 panel = item % job->panels, first = panel_start(columns, panel), last = panel_start(columns, panel + 1);
        const corner c = corner_of(job, tile);
        if (item == begin || panel == 0) transform_inputs(job, c, count, zeros, inputs);
        for (int point = 0; point < POINTS; point++) {
            const float *weights = job->b->weights + point * point_weights + first * channels;
            const i64 next = point < POINTS - 1 ? point_weights : (last - first) * channels - point * point_weights;
            product m = plain_product(inputs + point * job->input_step, count, channels, weights, &none,
                                      sums + point * job->sum_step, 0);
            look_ahead(&m, weights, next, (last - first) * channels * 4, 1);
            multiply_panel(&m, 0, last - first);
        }
        transform_sums(job, c, count, zeros, sums, first, last);
    }
}

static int winograd_convolution(const void *params, const void *buffers) {
    const winograd_params *p = params;
    const winograd_buffers *b = buffers;
    winograd_job job = {.p = p, .b = b, .steps = EPILOGUE_OF(p, b), .down = tk_ceil_div(p->out_height, 2),
                        .across = tk_ceil_div(p->out_width, 2), .panels = count_panels(p->epilogue_columns),
                        .input_step = tk_round_up(p->block_tiles * p->channels, 32) + 16,
                        .sum_step = tk_round_up(p->block_tiles * PANEL_FLOATS, 32) + 16};
    job.tiles = p->images * job.down * job.across;
    const i64 scratch = (POINTS * (job.input_step + job.sum_step) + p->channels) * (i64)sizeof(float);
    const i64 count = tk_ceil_div(job.tiles, p->block_tiles) * job.panels;
    /* A range transforms its blocks' inputs, so few ranges should share a block. */
    return tk_parallel_for(count, tk_max(tk_min(job.panels, count / tk_get_num_threads()), 1), scratch, convolve_blocks, &job);
}

TK_EXPORT(conv_winograd, TK_KERNEL(winograd_filter, points_params, points_buffers),
          TK_KERNEL(winograd_convolution, winograd_params, winograd_buffers));
