/* Forward convolutions of images, and plain products, with packed weights.
 *
 * The outputs are cut into blocks: some whole rows of an image, or a part of one row. If the window
 * reaches into padding, a block's input is first copied with its zeros, so that no tile has an edge. */
#include "runtime/parallel.h"
#include "dots.h"

/* `matrices` of [depth, columns] each become `depth * padded_columns` floats, enough for any instruction set. */
TK_PARAMS(pack_params, matrices, depth, columns, padded_columns, row_step, column_step);
TK_BUFFERS(pack_buffers,
    float *out TK_LENGTH(matrices * depth * padded_columns);
    const float *weights TK_LENGTH(matrices * depth * columns););

typedef struct {
    const pack_params *p;
    const pack_buffers *b;
} pack_job;

static void pack_some(const void *context, i64 begin, i64 end, void *scratch) {
    const pack_job *job = context;
    const pack_params p = *job->p;
    const i64 panels = count_panels(p.columns);
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 first = panel_start(p.columns, item % panels), next = panel_start(p.columns, item % panels + 1);
        const float *from = job->b->weights + item / panels * p.depth * p.columns;
        float *to = job->b->out + (item / panels * p.padded_columns + first) * p.depth;
        for (i64 k = 0; k < p.depth; k++, from += p.row_step)
            for (i64 j = first; j < next; j += VL, to += VL)
                if (p.column_step == 1) vf_store(to, load_part(from + j, 0, 1, tk_min(p.columns - j, VL)));
                else for (i64 i = 0; i < VL; i++) to[i] = j + i < p.columns ? from[(j + i) * p.column_step] : 0;
    }
}

static int pack_panels(const void *params, const void *buffers) {
    const pack_job job = {params, buffers};
    const i64 count = job.p->matrices * count_panels(job.p->columns);
    return tk_parallel_for(count, tk_grain(job.p->depth * VL), 0, pack_some, &job);
}

/* A block has `block_rows` rows of `block_width` outputs. With `streams`, the weights outweigh its input.
 * If `row_step` is not 0, the weights are not packed but have that step and `column_step`, and go to dots.h. */
TK_PARAMS(direct_params, images, height, width, channels, out_height, out_width, taps_y, taps_x, stride_y, stride_x,
          dilation_y, dilation_x, top, left, padded_columns, block_rows, block_width, streams, row_step, column_step,
          fetches_output, EPILOGUE_PARAMS);
TK_BUFFERS(direct_buffers,
    float *out TK_LENGTH(images * out_height * out_width * epilogue_columns);
    const float *x TK_LENGTH(images * height * width * channels);
    const float *weights TK_LENGTH(taps_y * taps_x * channels * padded_columns);
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

typedef struct {
    const direct_params *p;
    const direct_buffers *b;
    epilogue steps;
    i64 down, across, panels; /* how many blocks an image has each way, and how many items a block */
    i64 dot_floats;           /* of the weights for dots.h */
    i64 pitch, staged_floats; /* from a row of a block's input to the next, and in all if it is copied */
} direct_job;

TK_INLINE i64 extent(i64 outputs, i64 stride, i64 taps, i64 dilation) { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }

/* Copies `rows` rows of `pixels` pixels, from row `y` and column `x` of an image on. */
static void stage(const direct_job *job, float *to, const float *image, i64 y, i64 x, i64 rows, i64 pixels) {
    const direct_params *p = job->p;
    const i64 first = tk_min(tk_max(-x, 0), pixels), end = tk_max(tk_min(p->width - x, pixels), first);
    const size_t pixel = (size_t)p->channels * sizeof(float);
    for (i64 i = y; i < y + rows; i++, to += job->pitch) {
        if (i < 0 || i >= p->height || first == end) {
            memset(to, 0, (size_t)pixels * pixel);
            continue;
        }
        memset(to, 0, (size_t)first * pixel);
        memcpy(to + first * p->channels, image + (i * p->width + x + first) * p->channels, (size_t)(end - first) * pixel);
        memset(to + end * p->channels, 0, (size_t)(pixels - end) * pixel);
    }
}

static void aim_at_block(const direct_job *job, product *m, i64 block, i64 panels, float *staged, i64 *pixels) {
    const direct_params *p = job->p;
    const i64 image = block / job->across / job->down, y = block / job->across % job->down * p->block_rows;
    const i64 x = block % job->across * p->block_width, row = p->width * p->channels;
    const i64 rows = tk_min(p->out_height - y, p->block_rows), width = tk_min(p->out_width - x, p->block_width);
    const i64 top = y * p->stride_y - p->top, left = x * p->stride_x - p->left;
    const i64 rows_read = extent(rows, p->stride_y, p->taps_y, p->dilation_y), step = p->stride_x * p->channels;
    const float *source = job->b->x + image * p->height * row;
    m->x = job->staged_floats ? staged : source + top * row + left * p->channels;
    if (job->staged_floats)
        stage(job, staged, source, top, left, rows_read, extent(width, p->stride_x, p->taps_x, p->dilation_x));
    m->count = rows * width;
    m->row = (image * p->out_height + y) * p->out_width + x;
    m->out = job->b->out + m->row * job->steps.columns;
    m->out_ahead = p->fetches_output ? (uintptr_t)(m->count * job->steps.columns) * sizeof(float) : 0;
    m->pixels = rows == 1 && step == m->length ? NULL : pixels;
    if (m->pixels) {
        for (i64 i = 0; i < rows; i++)
            for (i64 j = 0, at = i * p->stride_y * job->pitch; j < width; j++, at += step) *pixels++ = at;
        for (int i = 0; i < TILE_PIXELS; i++) pixels[i] = pixels[-1];
    }
    if (job->across == 1) look_ahead(m, source, (top + rows_read) * row, rows * p->stride_y * row * 4, panels);
    else look_ahead(m, source, (top + rows_read - 1) * row + left * p->channels + width * step, width * step * 4, panels);
}

static void convolve_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const direct_job *job = context;
    const direct_params *p = job->p;
    const i64 runs_across = p->dilation_x == 1 ? 1 : p->taps_x;
    float *dots = scratch, *staged = dots + job->dot_floats;
    i64 *run_starts = (i64 *)(staged + job->staged_floats), *pixels = run_starts + p->taps_y * p->taps_x;
    product m = {.run_starts = run_starts, .runs = p->taps_y * runs_across, .length = p->taps_x / runs_across * p->channels,
                 .weights = job->b->weights, .steps = &job->steps, .out_step = job->steps.columns};
    for (i64 run = 0; run < m.runs; run++)
        run_starts[run] = run / runs_across * p->dilation_y * job->pitch + run % runs_across * p->dilation_x * p->channels;
    if (p->row_step) {
        pack_dots(dots, m.weights, &m, p->row_step, p->column_step);
        m.weights = dots;
    }
    for (i64 block = begin / job->panels, first = begin % job->panels; begin < end; block++, first = 0) {
        const i64 panels = tk_min(job->panels - first, end - begin);
        aim_at_block(job, &m, block, panels, staged, pixels);
        if (p->row_step) {
            multiply_dots(&m);
            if (job->steps.has_steps) finish_rows(&job->steps, job->b->out, m.row, m.count);
        } else {
            multiply_panels(&m, first, first + panels, p->streams != 0);
        }
        begin += panels;
    }
}

static int direct_convolution(const void *params, const void *buffers) {
    const direct_params *p = params;
    const direct_buffers *b = buffers;
    direct_job job = {.p = p, .b = b, .steps = EPILOGUE_OF(p, b), .down = tk_ceil_div(p->out_height, p->block_rows),
                      .across = tk_ceil_div(p->out_width, p->block_width), .panels = count_panels(p->epilogue_columns),
                      .pitch = p->width * p->channels};
    if (p->top || p->left || extent(p->out_height, p->stride_y, p->taps_y, p->dilation_y) > p->height ||
        extent(p->out_width, p->stride_x, p->taps_x, p->dilation_x) > p->width) {
        job.pitch = extent(p->block_width, p->stride_x, p->taps_x, p->dilation_x) * p->channels;
        job.staged_floats = tk_round_up(extent(p->block_rows, p->stride_y, p->taps_y, p->dilation_y) * job.pitch, 16);
    }
    const i64 pixels = p->block_rows * p->block_width, taps = p->taps_y * p->taps_x;
    if (p->row_step) job.dot_floats = taps * tk_round_up(p->channels, 16) * p->epilogue_columns;
    const i64 scratch = (job.dot_floats + job.staged_floats) * (i64)sizeof(float) + (taps + pixels + TILE_PIXELS) * (i64)sizeof(i64);
    const i64 grain = tk_grain(pixels * (taps * p->channels + 8) * PANEL_VECTORS * 2);
    return tk_parallel_for(p->images * job.down * job.across * job.panels, grain, scratch, convolve_blocks, &job);
}

TK_EXPORT(conv_direct, TK_KERNEL(pack_panels, pack_params, pack_buffers),
          TK_KERNEL(direct_convolution, direct_params, direct_buffers));
