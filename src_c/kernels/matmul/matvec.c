/* Products with too little reuse to pay for packing, and the sum of a split product's parts. */
#include "runtime/parallel.h"
#include "epilogue.h"
#include "sweep.h"

/* The steps are in floats, between rows and along the depth. Outputs are laid out as in gemm.c. */
TK_PARAMS(thin_params, matrices, rows, depth, columns, a_row_step, a_depth_step, b_column_step, splits,
          EPILOGUE_PARAMS);
TK_BUFFERS(thin_buffers,
    float *out TK_LENGTH(splits * matrices * rows * columns);
    const float *a;
    const float *b;
    const stack_axis *stack;
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

enum { STRIP = 2048, ROWS_AT_ONCE = 8 };

typedef struct {
    const thin_params *p;
    float *out;
    const float *a, *b;
    const stack_axis *stack;
    epilogue steps;
} thin_job;

TK_INLINE void add_rows(float *out, const float *a, const float *b, i64 stride, i64 width, const int count) {
    vf weights[ROWS_AT_ONCE];
    i64 j = 0;
    TK_UNROLL for (int k = 0; k < count; k++) weights[k] = vf_splat(a[k]);
    for (; j + VL <= width; j += VL) {
        vf sum = vf_mul(weights[0], vf_load(b + j));
        TK_UNROLL for (int k = 1; k < count; k++) sum = vf_fma(weights[k], vf_load(b + k * stride + j), sum);
        vf_store(out + j, vf_add(vf_load(out + j), sum));
    }
    if (j < width) {
        vf sum = vf_zero();
        for (int k = 0; k < count; k++) sum = vf_fma(vf_splat(a[k]), vf_load_n(b + k * stride + j, width - j), sum);
        vf_store(out + j, vf_add(vf_load(out + j), sum));
    }
}

/* Stretches are added in float, and their sums in double. */
static float dot(const float *a, const float *b, i64 n) {
    double total = 0;
    for (i64 i = 0; i < n;) {
        const i64 stop = tk_min(n, i + 256 * VL);
        vf sums[4] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
        for (; i + 4 * VL <= stop; i += 4 * VL)
            TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vf_fma(vf_load(a + i + k * VL), vf_load(b + i + k * VL), sums[k]);
        for (; i < stop; i += VL)
            sums[0] = vf_fma(vf_load_n(a + i, tk_min(stop - i, VL)), vf_load_n(b + i, tk_min(stop - i, VL)), sums[0]);
        total += vf_sum(vf_add(vf_add(sums[0], sums[1]), vf_add(sums[2], sums[3])));
    }
    return (float)total;
}

static void weigh_strips(const void *context, i64 begin, i64 end, void *scratch) {
    const thin_job *job = context;
    const thin_params *p = job->p;
    const i64 strips = tk_ceil_div(p->columns, STRIP);
    for (i64 item = begin; item < end; item++) {
        const i64 column = item % strips * STRIP, width = tk_min(p->columns - column, STRIP);
        const i64 split = item / strips / p->matrices, last = p->depth * (split + 1) / p->splits;
        const float *a = job->a, *b = job->b + column;
        i64 k = p->depth * split / p->splits;
        find_operands(job->stack, item / strips % p->matrices, &a, &b);
        memset(scratch, 0, (size_t)tk_round_up(width, VL) * sizeof(float));
        if (p->columns == 1) *(float *)scratch = dot(a + k, b + k, last - k), k = last;
        for (; k + ROWS_AT_ONCE <= last; k += ROWS_AT_ONCE)
            add_rows(scratch, a + k, b + k * p->columns, p->columns, width, ROWS_AT_ONCE);
        for (; k < last; k++) add_rows(scratch, a + k, b + k * p->columns, p->columns, width, 1);
        memcpy(job->out + item / strips * p->columns + column, scratch, (size_t)width * sizeof(float));
        if (job->steps.has_steps) {
            const i64 first = item / strips * p->columns + column;
            finish_span(&job->steps, job->out, first, first + width);
        }
    }
}

/* One row times a matrix that is not transposed, and is read once, in the order of its memory. */
static int vector_times_matrix(const void *params, const void *buffers) {
    const thin_params *p = params;
    const thin_buffers *b = buffers;
    const thin_job job = {.p = p, .out = b->out, .a = b->a, .b = b->b, .stack = b->stack, .steps = EPILOGUE_OF(p, b)};
    const i64 grain = tk_grain(p->depth / p->splits * tk_min(p->columns, STRIP) / 2);
    const i64 count = p->splits * p->matrices * tk_ceil_div(p->columns, STRIP);
    return tk_parallel_for(count, grain, STRIP * sizeof(float), weigh_strips, &job);
}

/* A row in each lane. Spare lanes repeat the last. */
static void weigh_short_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const thin_job *job = context;
    const i64 depth = job->p->depth, last = tk_min(end * VL, job->p->rows);
    const float *b = job->b;
    int32_t at[VL];
    (void)scratch;
    for (int j = 0; j < VL; j++) at[j] = (int32_t)(4 * j * depth);
    for (i64 row = begin * VL; row < last; row += VL) {
        const i64 count = tk_min(last - row, VL);
        const float *a = job->a + row * depth;
        vf sum = vf_zero();
        i64 k = 0;
        for (i64 j = count; j < VL; j++) at[j] = at[count - 1];
        for (; count == VL && k + 4 <= depth; k += 4) {
            vi v[4];
            TK_UNROLL for (int j = 0; j < 4; j++) v[j] = vi_gather_quads(a + j * depth + k, at, 4);
            vi_quad_transpose(v);
            TK_UNROLL for (int j = 0; j < 4; j++) sum = vf_fma(vf_from_bits(v[j]), vf_splat(b[k + j]), sum);
        }
        for (; k < depth; k++) sum = vf_fma(vf_from_bits(vi_gather(a + k, at)), vf_splat(b[k]), sum);
        if (count == VL) vf_store(job->out + row, sum);
        else vf_store_n(job->out + row, sum, count);
    }
    if (job->steps.has_steps) finish_span(&job->steps, job->out, begin * VL, last);
}

/* One matrix that is not transposed, and whose rows would not fill a vector, times a column. */
static int short_rows_times_vector(const void *params, const void *buffers) {
    const thin_params *p = params;
    const thin_buffers *b = buffers;
    const thin_job job = {.p = p, .out = b->out, .a = b->a, .b = b->b, .steps = EPILOGUE_OF(p, b)};
    return tk_parallel_for(tk_ceil_div(p->rows, VL), tk_grain(VL * p->depth), 0, weigh_short_rows, &job);
}

TK_INLINE void multiply_small(const thin_params *p, float *out, const float *a, const float *b) {
    const i64 depth = p->depth, columns = p->columns;
    for (i64 i = 0; i < p->rows; i++, out += columns) {
        const float *row = a + i * p->a_row_step;
        if (p->b_column_step == 1 && columns > 1)
            for (i64 j = 0; j < columns; j += VL) {
                const i64 lanes = tk_min(columns - j, VL);
                vf sum = vf_zero();
                for (i64 k = 0; k < depth; k++)
                    sum = vf_fma(vf_splat(row[k * p->a_depth_step]), vf_load_n(b + k * columns + j, lanes), sum);
                vf_store_n(out + j, sum, lanes);
            }
        else
            for (i64 j = 0; j < columns; j++) {
                float sum = 0;
                for (i64 k = 0; k < depth; k++) sum += row[k * p->a_depth_step] * b[j * depth + k];
                out[j] = sum;
            }
    }
}

static void multiply_smalls(const void *context, i64 begin, i64 end, void *scratch) {
    const thin_job *job = context;
    const thin_params p = *job->p;
    const i64 own_rows = p.epilogue_rows / p.matrices; /* not `rows`, if a row was turned into a column */
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const float *a = job->a, *b = job->b;
        find_operands(job->stack, item, &a, &b);
        multiply_small(&p, job->out + item * p.rows * p.columns, a, b);
        if (job->steps.has_steps) finish_rows(&job->steps, job->out, item * own_rows, own_rows);
    }
}

/* A stack of products that are each smaller than the cost of setting one up. */
static int small_products(const void *params, const void *buffers) {
    const thin_params *p = params;
    const thin_buffers *b = buffers;
    const thin_job job = {.p = p, .out = b->out, .a = b->a, .b = b->b, .stack = b->stack, .steps = EPILOGUE_OF(p, b)};
    return tk_parallel_for(p->matrices, tk_grain(p->rows * p->depth * p->columns + 32), 0, multiply_smalls, &job);
}

/* Sums [parts, size] over its first axis. */
TK_PARAMS(parts_params, parts, size, EPILOGUE_PARAMS);
TK_BUFFERS(parts_buffers,
    float *out TK_LENGTH(size);
    const float *x TK_LENGTH(parts * size);
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

enum { PARTS_BLOCK = 1024 };

typedef struct {
    const parts_params *p;
    float *out;
    const float *parts;
    epilogue steps;
} parts_job;

static void add_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const parts_job *job = context;
    const i64 size = job->p->size;
    for (i64 first = begin * PARTS_BLOCK; first < end * PARTS_BLOCK; first += PARTS_BLOCK) {
        const i64 width = tk_min(size - first, PARTS_BLOCK);
        const float one = 1;
        memset(scratch, 0, (size_t)tk_round_up(width, VL) * sizeof(float));
        for (i64 part = 0; part < job->p->parts; part++)
            add_rows(scratch, &one, job->parts + part * size + first, 0, width, 1);
        memcpy(job->out + first, scratch, (size_t)width * sizeof(float));
        if (job->steps.has_steps) finish_span(&job->steps, job->out, first, first + width);
    }
}

static int add_parts(const void *params, const void *buffers) {
    const parts_params *p = params;
    const parts_buffers *b = buffers;
    const parts_job job = {.p = p, .out = b->out, .parts = b->x, .steps = EPILOGUE_OF(p, b)};
    const i64 blocks = tk_ceil_div(p->size, PARTS_BLOCK);
    return tk_parallel_for(blocks, tk_grain(p->parts * PARTS_BLOCK), PARTS_BLOCK * sizeof(float), add_blocks, &job);
}

TK_EXPORT(matmul_matvec, TK_KERNEL(vector_times_matrix, thin_params, thin_buffers),
          TK_KERNEL(short_rows_times_vector, thin_params, thin_buffers),
          TK_KERNEL(small_products, thin_params, thin_buffers),
          TK_KERNEL(add_parts, parts_params, parts_buffers));
