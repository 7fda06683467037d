/* Products of floats or doubles along the middle axis of (outer, size, inner), in one pass. */
#define TK_DOUBLES
#include "kernels/elementwise/casts.h"
#include "runtime/parallel.h"
#include "scaled.h"
#include "simd/real.h"

TK_PARAMS(product_params, type, outer, size, inner, fold);
TK_BUFFERS(product_buffers,
    TK_TYPED(type) *out TK_LENGTH(outer * inner);
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

enum { STRIP = TK_FOLDED_ROW, SHORT_SLAB = 64 };

typedef struct {
    const product_params *p;
    char *out;
    const char *x;
} product_job;

/* A row of `scaled`. Until one of them needs an exponent, the exponents are not kept. */
typedef struct {
    double parts[STRIP];
    i64 exponents[STRIP];
    i64 width, has_exponents;
} products;

TK_INLINE double value_at(const void *x, i64 i, i64 type) { return type == TK_F32 ? ((const float *)x)[i] : ((const double *)x)[i]; }

TK_NOINLINE void rescale(products *row, i64 i, double x) {
    if (!row->has_exponents) memset(row->exponents, 0, (size_t)(8 * row->width));
    const scaled product = times_afar((scaled){row->parts[i], row->exponents[i]}, x);
    row->has_exponents = 1;
    row->parts[i] = product.part;
    row->exponents[i] = product.exponent;
}

TK_INLINE vm is_in_reach(vf parts) {
    return vm_and(vf_le(vf_splat(1 / PART_REACH), vf_abs(parts)), vf_le(vf_abs(parts), vf_splat(PART_REACH)));
}

/* Multiplies the first n products by a row of values. */
TK_NOINLINE void multiply_row(products *row, const void *x, i64 type, i64 n) {
    i64 i = 0;
    for (; i + VL <= n; i += VL) {
        const vf old = vf_load(row->parts + i), zero = vf_splat(0);
        const vf factors = type == TK_F32 ? vf_load_floats((const float *)x + i) : vf_load((const double *)x + i);
        const vf parts = vf_mul(old, factors);
        if (vm_all(is_in_reach(parts)) || vm_all(vm_or(vm_or(is_in_reach(parts), vf_isnan(parts)),
                                                       vm_or(vf_eq(old, zero), vf_eq(factors, zero)))))
            vf_store(row->parts + i, parts);
        else /* all of the lanes, since the others are probably not far behind */
            for (i64 j = i; j < i + VL; j++) rescale(row, j, value_at(x, j, type));
    }
    for (; i < n; i++) {
        const double part = row->parts[i] * value_at(x, i, type);
        if (1 / PART_REACH <= fabs(part) && fabs(part) <= PART_REACH) row->parts[i] = part;
        else rescale(row, i, value_at(x, i, type));
    }
}

/* Rows that are too short to fill the lanes are taken `fold` at a time, a power of two, as one longer row. */
static void multiply_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const product_job *job = context;
    const product_params *p = job->p;
    const i64 strips = tk_ceil_div(p->inner, STRIP), bytes = type_bytes(p->type), step = p->fold * p->inner;
    products *row = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 slab = item / strips, column = item % strips * STRIP, width = tk_min(STRIP, p->inner - column);
        const char *x = job->x + (slab * p->size * p->inner + column) * bytes;
        row->width = p->fold * width;
        row->has_exponents = 0;
        for (i64 i = 0; i < row->width; i += VL) vf_store(row->parts + i, vf_splat(1));
        for (i64 at = 0; at < p->size * p->inner; at += step)
            multiply_row(row, x + at * bytes, p->type, tk_min(row->width, p->size * p->inner - at));
        for (i64 half = row->width / 2; half >= width; half /= 2) {
            for (i64 i = 0; row->has_exponents && i < half; i++) row->exponents[i] += row->exponents[half + i];
            multiply_row(row, row->parts + half, TK_F64, half);
        }
        for (i64 i = 0; row->has_exponents && i < width; i++) row->parts[i] = value_of((scaled){row->parts[i], row->exponents[i]});
        tk_convert(job->out + (slab * p->inner + column) * bytes, p->type, row->parts, TK_F64, width, 0);
    }
}

TK_INLINE void multiply_lines(const product_job *job, i64 begin, i64 end, i64 type) {
    const i64 size = job->p->size, inner = job->p->inner;
    for (i64 i = 0; i < inner; i++)
        for (i64 slab = begin; slab < end; slab++) {
            scaled product = {1, 0};
            for (i64 r = 0; r < size; r++) product = times(product, value_at(job->x, (slab * size + r) * inner + i, type));
            if (type == TK_F32) ((float *)job->out)[slab * inner + i] = (float)value_of(product);
            else ((double *)job->out)[slab * inner + i] = value_of(product);
        }
}

static void multiply_slabs(const void *context, i64 begin, i64 end, void *scratch) {
    const product_job *job = context;
    (void)scratch;
    for (i64 slab = begin; slab < end; slab += SHORT_SLAB)
        if (job->p->type == TK_F32) multiply_lines(job, slab, tk_min(slab + SHORT_SLAB, end), TK_F32);
        else multiply_lines(job, slab, tk_min(slab + SHORT_SLAB, end), TK_F64);
}

static int multiply_floats(const void *params, const void *buffers) {
    const product_params *p = params;
    const product_buffers *b = buffers;
    const product_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size * p->inner <= SHORT_SLAB) return tk_parallel_for(p->outer, tk_grain(2 * p->size * p->inner), 0, multiply_slabs, &job);
    return tk_parallel_for(p->outer * tk_ceil_div(p->inner, STRIP), tk_grain(p->size * tk_min(p->inner, STRIP)),
                           sizeof(products), multiply_columns, &job);
}

TK_EXPORT(reduce_product, TK_KERNEL(multiply_floats, product_params, product_buffers));
