/* Softmax and its logarithm, along the middle axis of (outer, size, inner). */
#include "lines.h"
#include "kernels/shared/vmath.h"

TK_PARAMS(softmax_params, outer, size, inner, logarithm, stream);
TK_BUFFERS(softmax_buffers,
    float *out TK_LENGTH(outer * size * inner);
    const float *x TK_LENGTH(outer * size * inner););

enum { STRIP = 256, SHORT_LINE = 32, GROUPS = 4, CACHED_LINE = 16384 };

typedef struct {
    const softmax_params *p;
    float *out;
    const float *x;
} softmax_job;

/* Writes exp(x - top) and gives its sum. Meanwhile the next line is fetched. */
TK_INLINE double exponentials(float *out, const float *x, i64 n, vf top, const float *next) {
    double total = 0;
    for (i64 start = 0; start < n; start += 64 * VL) {
        const i64 stop = tk_min(start + 64 * VL, n);
        vf sum = vf_zero();
        i64 i = start;
        for (; i + 2 * VL <= stop; i += 2 * VL) {
            const vf a = vf_exp(vf_sub(vf_load(x + i), top)), b = vf_exp(vf_sub(vf_load(x + i + VL), top));
            tk_prefetch(next + i);
            if (VL > 8) tk_prefetch(next + i + VL);
            vf_store(out + i, a);
            vf_store(out + i + VL, b);
            sum = vf_add(sum, vf_add(a, b));
        }
        for (; i < stop; i += VL) {
            const vm inside = vm_first(stop - i);
            const vf a = vf_keep(inside, vf_exp(vf_keep(inside, vf_sub(load_some(x + i, stop - i), top))));
            store_some(out + i, a, stop - i);
            sum = vf_add(sum, a);
        }
        total += combine_lanes(TK_SUM, sum);
    }
    return total;
}

/* out = (x - shift) * scale + offset. */
TK_INLINE void rescale(float *out, const float *x, i64 n, vf shift, vf scale, vf offset, int stream) {
    i64 i = stream ? tk_min(n, (i64)(-(uintptr_t)out % VBYTES / 4)) : 0;
    if (i) vf_store_n(out, vf_fma(vf_sub(vf_load_n(x, i), shift), scale, offset), i);
    for (; i + VL <= n; i += VL) {
        const vf value = vf_fma(vf_sub(vf_load(x + i), shift), scale, offset);
        if (stream) vi_stream(out + i, vf_bits(value));
        else vf_store(out + i, value);
    }
    if (i < n) vf_store_n(out + i, vf_fma(vf_sub(vf_load_n(x + i, n - i), shift), scale, offset), n - i);
}

static void softmax_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const softmax_job *job = context;
    const i64 n = job->p->size;
    const int stream = job->p->stream && n >= 64 * VL && n <= CACHED_LINE;
    for (i64 row = begin; row < end; row++) {
        const float *x = job->x + row * n;
        float *out = job->out + row * n, *powers = stream ? scratch : out;
        const vf top = K(combine_block(TK_MAXIMUM, x, n));
        const vf total = K((float)exponentials(powers, x, n, top, row + 1 < end ? x + n : x));
        if (job->p->logarithm) rescale(out, x, n, top, K(1), vf_neg(vf_log(total)), stream);
        else rescale(out, powers, n, K(0), vf_div(K(1), total), K(0), stream);
    }
    if (stream) tk_stream_fence();
}

/* A line in each lane: `width` of them, each `size` values that are `stride` apart. `out` may be `x`. */
TK_NOINLINE void softmax_strip(float *out, const float *x, i64 size, i64 stride, i64 width, i64 logarithm) {
    vf top[STRIP / VL], total[STRIP / VL], lost[STRIP / VL];
    const i64 count = tk_ceil_div(width, VL);
#define EACH_VECTOR for (i64 k = 0, at = r * stride, left = width; k < count; k++, at += VL, left -= VL)
    for (i64 k = 0; k < count; k++) {
        top[k] = K(-INFINITY);
        total[k] = lost[k] = vf_zero();
    }
    for (i64 r = 0; r < size; r++) EACH_VECTOR top[k] = vf_max_nan(top[k], load_some(x + at, left));
    for (i64 r = 0; r < size; r++)
        EACH_VECTOR {
            const vf shifted = vf_sub(load_some(x + at, left), top[k]), power = vf_exp(shifted);
            const vf term = vf_sub(power, lost[k]), sum = vf_add(total[k], term); /* Kahan's summation */
            lost[k] = vf_sub(vf_sub(sum, total[k]), term);
            total[k] = sum;
            store_some(out + at, logarithm ? shifted : power, left);
        }
    for (i64 k = 0; k < count; k++) total[k] = logarithm ? vf_log(total[k]) : vf_div(K(1), total[k]);
    for (i64 r = 0; r < size; r++)
        EACH_VECTOR {
            const vf value = load_some(out + at, left);
            store_some(out + at, logarithm ? vf_sub(value, total[k]) : vf_mul(value, total[k]), left);
        }
#undef EACH_VECTOR
}

static void softmax_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const softmax_job *job = context;
    const softmax_params *p = job->p;
    const i64 strips = tk_ceil_div(p->inner, STRIP);
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 column = item % strips * STRIP, at = item / strips * p->size * p->inner + column;
        softmax_strip(job->out + at, job->x + at, p->size, p->inner, tk_min(STRIP, p->inner - column), p->logarithm);
    }
}

/* Short lines, such as a pixel's classes, are turned into columns and back. */
static void softmax_groups(const void *context, i64 begin, i64 end, void *scratch) {
    const softmax_job *job = context;
    const i64 size = job->p->size, inner = job->p->inner, lines = job->p->outer * inner;
    float *columns = scratch;
    for (i64 first = begin * GROUPS * VL; first < end * GROUPS * VL; first += GROUPS * VL) {
        const i64 count = tk_min(GROUPS, tk_ceil_div(lines - first, VL));
        line_group groups[GROUPS];
        for (i64 g = 0; g < count; g++) {
            group_lines(groups + g, first + g * VL, lines, size, inner);
            for (i64 r = 0; r < size; r++) vf_store(columns + (r * GROUPS + g) * VL, group_load(groups + g, job->x, r * inner));
        }
        softmax_strip(columns, columns, size, GROUPS * VL, count * VL, job->p->logarithm);
        for (i64 g = 0; g < count; g++)
            for (i64 r = 0; r < size; r++) {
                char *out = (char *)(job->out + groups[g].start + r * inner);
                TK_UNROLL
                for (int lane = 0; lane < VL; lane++) memcpy(out + groups[g].at[lane], columns + (r * GROUPS + g) * VL + lane, 4);
            }
    }
}

static int softmax(const void *params, const void *buffers) {
    const softmax_params *p = params;
    const softmax_buffers *b = buffers;
    const softmax_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size <= SHORT_LINE && p->inner < VL)
        return tk_parallel_for(tk_ceil_div(p->outer * p->inner, GROUPS * VL), tk_grain(4 * GROUPS * VL * p->size),
                               GROUPS * VBYTES * p->size, softmax_groups, &job);
    if (p->inner == 1)
        return tk_parallel_for(p->outer, tk_grain(4 * p->size), p->stream ? 4 * tk_min(p->size, CACHED_LINE) : 0, softmax_rows, &job);
    return tk_parallel_for(p->outer * tk_ceil_div(p->inner, STRIP), tk_grain(4 * p->size * tk_min(p->inner, STRIP)), 0,
                           softmax_columns, &job);
}

TK_EXPORT(reduce_softmax, TK_KERNEL(softmax, softmax_params, softmax_buffers));
