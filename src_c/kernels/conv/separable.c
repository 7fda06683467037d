/* A depthwise convolution, with the pointwise ones before and after it if there are any. They take turns
 * on a few rows at a time, so what lies between them never leaves the caches. */
#include "runtime/parallel.h"
#include "panels.h"
#include "sliding.h"

/* `first_` is the pointwise convolution before, and `middle_` the depthwise one if another follows.
 * The other epilogue is that of the output. `channels` are the depthwise ones. */
TK_PARAMS(separable_params, images, height, width, channels, out_height, out_width, taps_y, taps_x, stride_y, stride_x,
          top, left, in_channels, padded_channels, padded_columns, block_rows, first_clamps, first_gates,
          middle_clamps, middle_gates, fetches_output, EPILOGUE_PARAMS);
TK_BUFFERS(separable_buffers,
    float *out TK_LENGTH(images * out_height * out_width * epilogue_columns);
    const float *x TK_LENGTH(images * height * width * in_channels);
    const float *filter TK_LENGTH(taps_y * taps_x * channels);
    TK_OPTIONAL const float *first_weights TK_LENGTH(in_channels * padded_channels);
    TK_OPTIONAL const float *first_bias TK_LENGTH(channels);
    TK_OPTIONAL const float *first_slopes TK_LENGTH(channels);
    TK_OPTIONAL const float *first_numbers TK_LENGTH(4);
    TK_OPTIONAL const float *middle_bias TK_LENGTH(channels);
    TK_OPTIONAL const float *middle_slopes TK_LENGTH(channels);
    TK_OPTIONAL const float *middle_numbers TK_LENGTH(4);
    TK_OPTIONAL const float *last_weights TK_LENGTH(channels * padded_columns);
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

typedef struct {
    const separable_params *p;
    const separable_buffers *b;
    epilogue first, middle, last;
    i64 down;       /* how many blocks an image has */
    i64 ring_pitch; /* from one row of the first convolution's results to the next, or 0 */
} separable_job;

/* The first convolution's latest `taps_y` rows. Rows count through all images. */
typedef struct {
    float *rows;
    i64 end;
} ring;

static const float *depthwise_input(const separable_job *job, ring *made, i64 row) {
    const separable_params *p = job->p;
    const i64 pitch = p->width * p->in_channels;
    const float *x = job->b->x + row * pitch;
    if (!job->ring_pitch) return x;
    float *out = made->rows + row % p->taps_y * job->ring_pitch;
    if (row >= made->end) {
        const i64 panels = count_panels(p->channels);
        product m = plain_product(x, p->width, p->in_channels, job->b->first_weights, &job->first, out, 0);
        look_ahead(&m, x, pitch, pitch * 4, panels);
        multiply_panels(&m, 0, panels, 0);
        made->end = row + 1;
    }
    return out;
}

static void convolve_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const separable_job *job = context;
    const separable_params *p = job->p;
    const separable_buffers *b = job->b;
    ring made = {scratch, 0};
    float *between = made.rows + p->taps_y * job->ring_pitch;
    sliding_row r = {.width = p->width, .channels = p->channels, .out_width = p->out_width, .taps = p->taps_x,
                     .stride = p->stride_x, .left = p->left, .steps = b->last_weights ? &job->middle : &job->last};
    for (i64 block = begin; block < end; block++) {
        const i64 image = block / job->down, y = block % job->down * p->block_rows;
        const i64 rows = tk_min(p->out_height - y, p->block_rows), pixel = (image * p->out_height + y) * p->out_width;
        float *out = b->out + pixel * job->last.columns;
        for (i64 i = 0; i < rows; i++) {
            const i64 corner = (y + i) * p->stride_y - p->top, first = tk_min(tk_max(-corner, 0), p->taps_y);
            r.row_count = tk_min(p->height - corner, p->taps_y) - first;
            for (i64 t = 0; t < r.row_count; t++)
                r.rows[t] = depthwise_input(job, &made, image * p->height + corner + first + t);
            r.weights = b->filter + first * p->taps_x * p->channels;
            r.out = (b->last_weights ? between : out) + i * p->out_width * p->channels;
            r.out_row = pixel + i * p->out_width;
            r.fetches = p->fetches_output && !b->first_weights && !b->last_weights && r.row_count > 0;
            slide_row(&r);
        }
        if (!b->last_weights) continue;
        const i64 panels = count_panels(job->last.columns), pitch = p->width * p->in_channels;
        const i64 unread = image * p->height + (y + rows - 1) * p->stride_y - p->top + p->taps_y;
        product m = plain_product(between, rows * p->out_width, p->channels, b->last_weights, &job->last, out, pixel);
        if (p->fetches_output) m.out_ahead = (uintptr_t)(m.count * job->last.columns) * sizeof(float);
        look_ahead(&m, b->x, unread * pitch, rows * p->stride_y * pitch * 4, panels);
        multiply_panels(&m, 0, panels, 0);
    }
}

static int separable_convolution(const void *params, const void *buffers) {
    const separable_params *p = params;
    const separable_buffers *b = buffers;
    const separable_job job = {
        .p = p, .b = b, .last = EPILOGUE_OF(p, b), .down = tk_ceil_div(p->out_height, p->block_rows),
        .first = make_epilogue(b->first_bias, NULL, b->first_slopes, b->first_numbers, p->channels, 0, 0,
                               p->first_clamps != 0, p->first_gates != 0),
        .middle = make_epilogue(b->middle_bias, NULL, b->middle_slopes, b->middle_numbers, p->channels, 0, 0,
                                p->middle_clamps != 0, p->middle_gates != 0),
        .ring_pitch = b->first_weights ? tk_round_up(p->width * p->channels, 16) : 0};
    const i64 between = p->block_rows * p->out_width * p->channels, count = p->images * job.down;
    const i64 scratch = (p->taps_y * job.ring_pitch + (b->last_weights ? between : 0)) * (i64)sizeof(float);
    i64 grain = tk_grain(between * (p->taps_y * p->taps_x + (b->last_weights ? job.last.columns : 0)) / 4);
    /* Each range makes the rows that it shares with the one before again, so there should be few. */
    if (b->first_weights) grain = tk_max(grain, tk_min(16 * p->taps_y / p->block_rows, count / tk_get_num_threads()));
    return tk_parallel_for(count, grain, scratch, convolve_blocks, &job);
}

TK_EXPORT(conv_separable, TK_KERNEL(separable_convolution, separable_params, separable_buffers));
