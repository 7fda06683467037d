/* Matrix products and convolutions: the patches of the input, or their transpose, times a matrix.
 *
 * A plain matrix is the patches of a pointwise convolution, and a filter's gradient is the
 * transposed patches times dy. Each thread packs the part of the right operand that it needs, so
 * there is one parallel region and no barrier. The order of an output's sum follows from the shapes
 * alone: only the blocks of rows and columns depend on the number of threads. */
#include "runtime/parallel.h"
#include "epilogue.h"
#include "microkernel.h"

/* The right operand's value for (tap, channel, column) is at the tap's place, plus `channel *
 * b_row_step + column * b_column_step`. One of the two steps is 1. If `transposed`, its rows are the
 * pixels instead. The depth is cut into `splits` parts, each with a whole output of `out_size` floats. */
TK_PARAMS(gemm_params, matrices, images, channels, columns, b_row_step, b_column_step, transposed, splits, out_size,
          EPILOGUE_PARAMS);
TK_BUFFERS(gemm_buffers,
    float *out TK_LENGTH(splits * out_size);
    const float *a;
    const float *b;
    const sweep *sweeps TK_LENGTH(3);
    const phase *phases;
    const stack_axis *stack;
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

enum {
    PANEL_FLOATS = 64 * 1024, /* the packed block takes half of a level 2 cache of 512 KB */
    MAX_DEPTH = 640,
    MAX_DOT_DEPTH = 4096,
    MAX_TRANSPOSED_DEPTH = 192,
    COPIED_COLUMNS = 16 * TILE_ROWS,
    COPIED_STRIDE = COPIED_COLUMNS + 16, /* an odd number of cache lines, so that rows spread over the sets */
    THREAD_WORK = 1 << 18,               /* the fewest multiplications worth a thread */
};

typedef struct {
    const gemm_params *p;
    float *out;
    const float *a, *b;
    const sweep *sweeps;
    const phase *phases;
    const stack_axis *stack;
    i64 row_blocks, column_blocks, max_depth, max_segments, panel_floats, spare_floats;
    int dots;
    epilogue steps;
} gemm_job;

/* One thread's piece of one product. */
typedef struct {
    patches a;
    const float *b;
    float *out;
    i64 row, row_end, width;
    i64 first_row, column; /* of the product among all rows, and of the block */
    int finishes;          /* these are the last terms of the sums, and an epilogue follows */
    float *panels, *spare, *zeros;
    segment *segments;
    const float **rows;
} block;

static void pack(const gemm_job *job, const block *w, i64 depth, i64 at, i64 count, const float *from) {
    const gemm_params *p = job->p;
    if (job->dots) {
        for (i64 column = 0; column < w->width; column++, from += p->b_column_step * (column < w->width))
            if (p->b_row_step == 1) memcpy(w->panels + column * depth + at, from, (size_t)count * sizeof *from);
            else for (i64 k = 0; k < count; k++) w->panels[column * depth + at + k] = from[k * p->b_row_step];
    } else if (p->b_column_step == 1) {
        pack_rows(w->panels, depth, w->width, at, count, from, p->b_row_step);
    } else {
        pack_columns(w->panels, depth, w->width, at, count, from, p->b_column_step);
    }
}

static void pack_taps(const gemm_job *job, const block *w, i64 begin, i64 end) {
    const i64 channels = job->p->channels;
    for (i64 k = begin, count; k < end; k += count) {
        i64 tap = k / channels, at = k % channels * job->p->b_row_step;
        count = tk_min(end - k, channels - k % channels);
        for (int i = 2; i >= 0; tap /= w->a.phases[i--].taps)
            at += w->a.phases[i].weights + tap % w->a.phases[i].taps * job->sweeps[i].tap_step;
        pack(job, w, end - begin, k - begin, count, w->b + at);
    }
}

/* Points a tile at the next `rows` pixels. */
TK_INLINE void aim_tile(const block *w, tile *t, cursor *c, i64 rows, i64 depth) {
    const patches *a = &w->a;
    if (rows == TILE_ROWS && all_inside(a, c, TILE_ROWS)) {
        TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) t->out[i] = w->out + c->out + i * a->stride;
        for (i64 s = 0; s < t->count; s++) {
            const float *first = a->x + (c->offset + t->segments[s].offset);
            TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) t->rows[s * TILE_ROWS + i] = first + i * a->step;
        }
        advance(a, c, TILE_ROWS);
        return;
    }
    for (i64 i = 0; i < rows; i++, advance(a, c, 1)) {
        float *spare = w->spare + i * (depth + VL);
        t->out[i] = w->out + c->out;
        if (all_inside(a, c, 1))
            for (i64 s = 0; s < t->count; s++) t->rows[s * TILE_ROWS + i] = a->x + (c->offset + t->segments[s].offset);
        else
            for (i64 s = 0; s < t->count; spare += t->segments[s++].length)
                t->rows[s * TILE_ROWS + i] = read_segment(a, c, &t->segments[s], w->zeros, spare);
    }
    for (i64 i = rows; i < TILE_ROWS; i++) {
        t->out[i] = t->out[i - 1];
        for (i64 s = 0; s < t->count; s++) t->rows[s * TILE_ROWS + i] = t->rows[s * TILE_ROWS + i - 1];
    }
}

/* A single column may stand for the rows of a product that was turned around, with the same memory. */
static void finish_tile(const gemm_job *job, const block *w, i64 row, i64 rows) {
    row += w->first_row;
    if (job->steps.columns == job->p->columns) finish_block(&job->steps, job->out, row, rows, w->column, w->width);
    else finish_span(&job->steps, job->out, row, row + rows);
}

/* Columns [begin, end) of the patches, times those rows of the right operand. */
static void multiply_patches(const gemm_job *job, const block *w, i64 begin, i64 end, int adds) {
    tile t = {w->rows, w->segments, 0, 1, {0}, adds};
    cursor c;
    if (begin < end) t.count = cut_segments(&w->a, begin, end, w->segments);
    pack_taps(job, w, begin, end);
    seek(&w->a, w->row, &c);
    for (i64 row = w->row, height; row < w->row_end; row += height) {
        height = tile_height(w->row_end - row);
        aim_tile(w, &t, &c, height, end - begin);
        if (job->dots) dot_tile(&t, w->panels, w->width);
        else multiply_tile(&t, w->panels, end - begin, w->width);
        if (w->finishes) finish_tile(job, w, row, height);
    }
}

static void copy_patches(const block *w, i64 segments, cursor c, i64 pixels) {
    const patches *a = &w->a;
    for (i64 pixel = 0; pixel < pixels; pixel++, advance(a, &c, 1)) {
        const int inside = all_inside(a, &c, 1);
        float *to = w->spare + pixel * COPIED_STRIDE;
        for (const segment *g = w->segments; g < w->segments + segments; to += g++->length) {
            const float *from = inside ? a->x + (c.offset + g->offset) : read_segment(a, &c, g, w->zeros, to);
            if (from != to) spill_copy(to, from, g->length);
        }
    }
}

/* The transpose of the patches of pixels [begin, end), times those rows of the right operand. */
static void multiply_transposed(const gemm_job *job, const block *w, i64 begin, i64 end, int adds) {
    const segment pixels = {end - begin, 0, 0, 0, 0};
    const int in_place = w->a.is_plain && w->a.channels < 256; /* longer rows would share cache sets */
    tile t = {w->rows, &pixels, 1, in_place ? w->a.channels : COPIED_STRIDE, {0}, adds};
    cursor c;
    pack(job, w, end - begin, 0, end - begin, w->b + begin * job->p->b_row_step);
    seek(&w->a, begin, &c);
    for (i64 first = w->row; first < w->row_end; first += COPIED_COLUMNS) {
        const i64 count = tk_min(w->row_end - first, COPIED_COLUMNS);
        const float *columns = in_place ? w->a.x + begin * w->a.channels + first : w->spare;
        if (!in_place) copy_patches(w, cut_segments(&w->a, first, first + count, w->segments), c, end - begin);
        for (i64 row = 0, height; row < count; row += height) {
            height = tile_height(count - row);
            for (int i = 0; i < TILE_ROWS; i++) {
                t.rows[i] = columns + row + tk_min(i, height - 1);
                t.out[i] = w->out + (first + row + tk_min(i, height - 1)) * job->p->columns;
            }
            multiply_tile(&t, w->panels, end - begin, w->width);
            if (w->finishes) finish_tile(job, w, first + row, height);
        }
    }
}

/* Takes the lowest digit off `*index`. Small products cannot afford divisions that do nothing. */
TK_INLINE i64 next_digit(i64 *index, i64 base) {
    if (base == 1) return 0;
    const i64 digit = *index % base;
    *index /= base;
    return digit;
}

/* Where part `index` of `parts` starts, in whole `unit`s. */
TK_INLINE i64 part_start(i64 size, i64 unit, i64 index, i64 parts) {
    return index == 0 ? 0 : index == parts ? size : tk_ceil_div(size, unit) * index / parts * unit;
}

static void multiply_block(const gemm_job *job, block *w, i64 item) {
    const gemm_params *p = job->p;
    const i64 across = next_digit(&item, job->column_blocks);
    i64 pixels = p->images, length = p->channels;
    for (int i = 2; i >= 0; i--) {
        w->a.phases[i] = phases_of(job->sweeps, job->phases, i)[next_digit(&item, job->sweeps[i].phases)];
        pixels *= w->a.phases[i].outputs;
        length *= w->a.phases[i].taps;
    }
    const i64 down = next_digit(&item, job->row_blocks), split = next_digit(&item, p->splits);
    const i64 rows = p->transposed ? length : pixels, depth = p->transposed ? pixels : length;
    const i64 column = part_start(p->columns, PANEL, across, job->column_blocks);
    w->width = part_start(p->columns, PANEL, across + 1, job->column_blocks) - column;
    w->row = part_start(rows, TILE_ROWS, down, job->row_blocks);
    w->row_end = part_start(rows, TILE_ROWS, down + 1, job->row_blocks);
    w->a.x = job->a;
    w->b = job->b + column * p->b_column_step;
    find_operands(job->stack, item, &w->a.x, &w->b);
    w->out = job->out + split * p->out_size + item * rows * p->columns + column;
    w->first_row = item * rows;
    w->column = column;
    describe_patches(&w->a);

    const i64 first = part_start(depth, 1, split, p->splits), size = part_start(depth, 1, split + 1, p->splits) - first;
    const i64 steps = size <= job->max_depth ? 1 : tk_ceil_div(size, job->max_depth);
    for (i64 step = 0; step < steps && w->row < w->row_end; step++) {
        const i64 begin = first + part_start(size, 16, step, steps);
        const i64 end = first + part_start(size, 16, step + 1, steps);
        w->finishes = job->steps.has_steps && step == steps - 1;
        (p->transposed ? multiply_transposed : multiply_patches)(job, w, begin, end, step > 0);
    }
}

static void multiply_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const gemm_job *job = context;
    const i64 zeros = job->p->transposed ? COPIED_COLUMNS : job->max_depth;
    block w;
    w.a.sweeps = job->sweeps;
    w.a.channels = job->p->channels;
    w.a.out_channels = job->p->columns;
    w.panels = scratch;
    w.spare = w.panels + job->panel_floats;
    w.zeros = w.spare + job->spare_floats;
    w.segments = (segment *)(w.zeros + zeros);
    w.rows = (const float **)(w.segments + job->max_segments);
    spill_zeros(w.zeros, zeros);
    for (i64 item = begin; item < end; item++) multiply_block(job, &w, item);
}

static i64 common_divisor(i64 a, i64 b) { return b ? common_divisor(b, a % b) : a; }

/* Cuts `products` outputs into about `wanted` blocks in all. Square ones repeat the least packing. */
static void choose_blocks(gemm_job *job, i64 products, i64 rows, i64 wanted) {
    const i64 panels = tk_ceil_div(job->p->columns, PANEL), tiles = tk_ceil_div(rows, TILE_ROWS);
    i64 across = 1;
    while (across < panels && tk_ceil_div(panels, across) * PANEL * job->max_depth > PANEL_FLOATS)
        across = tk_min(2 * across, panels);
    while (products * across < wanted && 2 * across <= panels &&
           job->p->columns / across >= rows / tk_ceil_div(wanted, products * across))
        across *= 2;
    const i64 made = products * across, even = made >= 4 * wanted ? 1 : wanted / common_divisor(wanted, made);
    job->column_blocks = across;
    job->row_blocks = tk_min(tiles, tk_max(tk_ceil_div(wanted, made), tk_min(even, tiles / 16)));
}

static int gemm(const void *params, const void *buffers) {
    const gemm_params *p = params;
    const gemm_buffers *b = buffers;
    gemm_job job = {.p = p, .out = b->out, .a = b->a, .b = b->b, .sweeps = b->sweeps, .phases = b->phases,
                    .stack = b->stack, .steps = EPILOGUE_OF(p, b)};
    i64 pixels = p->images, length = p->channels, products = p->matrices * p->splits;
    for (int i = 0; i < 3; i++) { /* no phase is larger than this */
        const phase *phases = phases_of(job.sweeps, job.phases, i);
        i64 taps = 1;
        for (i64 j = 0; j < job.sweeps[i].phases; j++) taps = tk_max(taps, phases[j].taps);
        pixels *= phases[0].outputs;
        length *= taps;
        products *= job.sweeps[i].phases;
    }
    const i64 rows = p->transposed ? length : pixels, depth = tk_ceil_div(p->transposed ? pixels : length, p->splits);
    job.dots = !p->transposed && p->channels >= VL && p->columns < VL && p->columns * (depth / VL + 12) < depth;
    const i64 limit = p->transposed ? MAX_TRANSPOSED_DEPTH : job.dots ? MAX_DOT_DEPTH : MAX_DEPTH;
    job.max_depth = tk_round_up(tk_ceil_div(depth, tk_ceil_div(depth, limit)), 16);

    const double work = (double)products * (double)(rows + 8) * (double)(p->columns + 8) * (double)(depth + 8);
    const i64 worth = (i64)fmin(work / THREAD_WORK, 1e9), threads = tk_max(1, tk_min(tk_get_num_threads(), worth));
    choose_blocks(&job, products, rows, threads > 1 && worth >= 16 * threads ? 4 * threads : threads);

    const i64 widest = tk_ceil_div(tk_ceil_div(p->columns, PANEL), job.column_blocks) * PANEL;
    const i64 cut = p->transposed ? COPIED_COLUMNS : job.max_depth; /* the most columns cut into segments */
    job.max_segments = cut / p->channels + 2;
    job.panel_floats = job.max_depth * (job.dots ? p->columns : widest);
    job.spare_floats = p->transposed ? job.max_depth * COPIED_STRIDE : TILE_ROWS * (job.max_depth + 16);
    const i64 scratch = (job.panel_floats + job.spare_floats + cut) * (i64)sizeof(float) +
                        job.max_segments * (i64)(sizeof(segment) + TILE_ROWS * sizeof(float *));
    const i64 count = products * job.row_blocks * job.column_blocks;
    return tk_parallel_for(count, tk_max(count / tk_max(worth, 1), 1), scratch, multiply_blocks, &job);
}

TK_EXPORT(matmul_gemm, TK_KERNEL(gemm, gemm_params, gemm_buffers));
