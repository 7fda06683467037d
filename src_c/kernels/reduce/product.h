/* Products of floats or doubles along the middle axis of (outer, size, inner), in one pass.
 *
 * Bands of values are multiplied as they are, which is quick. Their results, or the values themselves where a band
 * left the range, go into `scaled` products. */
#include <float.h>

#include "runtime/parallel.h"
#include "scaled.h"
#include "simd/real.h"

TK_PARAMS(product_params, type, outer, size, inner);
TK_BUFFERS(product_buffers,
    TK_TYPED(type) *out TK_LENGTH(outer * inner);
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

enum { STRIP = 512, BAND = 16, SHORT_SLAB = 64 };

typedef struct {
    const product_params *p;
    real *out;
    const real *x;
} product_job;

typedef struct {
    scaled totals[STRIP];
    real bands[2][4 * STRIP];
} product_scratch;

/* The product of a few values, if all its digits are right. */
TK_INLINE int multiply_few(real *out, const real *x, i64 rows, i64 stride) {
    real product = *x, least = BY_WIDTH(fabsf, fabs)(product);
    for (i64 r = 1; r < rows; r++) {
        const real size = BY_WIDTH(fabsf, fabs)(product *= x[r * stride]);
        least = least < size ? least : size;
    }
    *out = product;
    return least >= BY_WIDTH(FLT_MIN, DBL_MIN) && fabs(product) < INFINITY;
}

/* The same for n columns. A product of 0 is right too if one of its values is 0. */
TK_NOINLINE int multiply_band(real *out, const real *x, i64 rows, i64 stride, i64 n) {
    for (i64 i = 0; n < VL && i < n; i++)
        if (!multiply_few(out + i, x + i, rows, stride)) return 0;
    for (i64 next = 0; n >= VL && next < n; next += VL) {
        const i64 i = tk_min(next, n - VL);
        const vf smallest = vf_splat(BY_WIDTH(FLT_MIN, DBL_MIN));
        vf product = vf_load(x + i), least = vf_abs(product);
        for (i64 r = 1; r < rows; r++) least = vf_min(least, vf_abs(product = vf_mul(product, vf_load(x + r * stride + i))));
        vf_store(out + i, product);
        const vm is_finite = vf_lt(vf_abs(product), vf_splat(INFINITY));
        vm is_whole = vf_le(smallest, least);
        if (vm_all(vm_and(is_finite, is_whole))) continue;
        for (i64 r = 0; r < rows; r++) is_whole = vm_or(is_whole, vf_eq(vf_load(x + r * stride + i), vf_splat(0)));
        if (!vm_all(vm_and(is_finite, is_whole))) return 0;
    }
    return 1;
}

TK_NOINLINE void multiply_into(scaled *totals, const real *x, i64 rows, i64 stride, i64 n) {
    if (n == 1) {
        scaled total = *totals;
        for (i64 r = 0; r < rows; r++) total = BY_WIDTH(times_float, times)(total, x[r * stride]);
        *totals = total;
    }
    for (i64 r = 0; n > 1 && r < rows; r++)
        for (i64 i = 0; i < n; i++) totals[i] = BY_WIDTH(times_float, times)(totals[i], x[r * stride + i]);
}

/* Contiguous rows, at most BAND strips of them, are cut into a band of longer rows, and so is its result. Where a
 * full band leaves the range, a quarter of one may not. */
static void multiply_folded(product_scratch *s, const real *x, i64 rows, i64 inner) {
    const i64 least_fold = tk_ceil_div(VL, inner);
    for (i64 most = BAND, turn = 0; most >= BAND / 4 && rows >= 2 * least_fold;) {
        const i64 band = tk_min(most, rows / least_fold), fold = rows / band;
        if (!multiply_band(s->bands[turn], x, band, fold * inner, fold * inner)) {
            most /= 4;
            continue;
        }
        multiply_into(s->totals, x + band * fold * inner, rows - band * fold, inner, inner);
        x = s->bands[turn];
        turn ^= 1;
        rows = fold;
    }
    multiply_into(s->totals, x, rows, inner, inner);
}

/* At most BAND strips of one contiguous line. Each lane's exponent is carried apart, and taken out after every band.
 * Gives 0, and does nothing, if a band leaves the range. */
static int multiply_line(scaled *total, const real *x, i64 n) {
    enum { DIGITS = BY_WIDTH(FLT_MANT_DIG, DBL_MANT_DIG) - 1, BIAS = BY_WIDTH(FLT_MAX_EXP, DBL_MAX_EXP) - 1 };
    const vf one = vf_splat(1), infinity = vf_splat(INFINITY);
    vf part = one, exponent = vf_splat(0);
    i64 i = 0;
    while (i + VL <= n) {
        vf a = one, b = one, least = one;
        const i64 stop = tk_min(n, i + BAND * VL);
        for (; i + 2 * VL <= stop; i += 2 * VL) {
            a = vf_mul(a, vf_load(x + i)), b = vf_mul(b, vf_load(x + i + VL));
            least = vf_min(least, vf_min(vf_abs(a), vf_abs(b)));
        }
        if (i + VL <= stop) a = vf_mul(a, vf_load(x + i)), i += VL;
        const vf band = vf_mul(a, b), next = vf_mul(part, band);
        least = vf_min(least, vf_min(vf_abs(a), vf_abs(band)));
        if (!vm_all(vm_and(vf_le(vf_splat(BY_WIDTH(FLT_MIN, DBL_MIN)), least), vf_lt(vf_abs(next), infinity)))) return 0;
        const vi field = vi_and(vf_bits(next), vf_bits(infinity));
        part = vf_from_bits(vi_xor(vi_xor(vf_bits(next), field), vf_bits(one)));
        exponent = vf_add(exponent, vf_sub(vf_from_int(vi_shift_right(field, DIGITS)), vf_splat(BIAS)));
    }
    real parts[VL], exponents[VL];
    vf_store(parts, part), vf_store(exponents, exponent);
    double product = 1, sum = 0;
    TK_UNROLL for (int j = 0; j < VL; j++) product *= parts[j], sum += exponents[j];
    *total = times((scaled){total->part, total->exponent + (i64)sum}, product);
    multiply_into(total, x + i, n - i, 1, 1);
    return 1;
}

static void multiply_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const product_job *job = context;
    const i64 size = job->p->size, inner = job->p->inner, strips = tk_ceil_div(inner, STRIP);
    const i64 step = BAND * tk_max(STRIP / inner, 1);
    product_scratch *s = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 slab = item / strips, column = item % strips * STRIP, width = tk_min(STRIP, inner - column);
        const real *x = job->x + slab * size * inner + column;
        real *out = job->out + slab * inner + column;
        if (size <= BAND && multiply_band(out, x, size, inner, width)) continue;
        for (i64 i = 0; i < width; i++) s->totals[i] = (scaled){1, 0};
        for (i64 r = 0; r < size; r += step) {
            const i64 rows = tk_min(step, size - r);
            if (inner == 1 && multiply_line(s->totals, x + r, rows)) continue;
            if (step > BAND) multiply_folded(s, x + r * inner, rows, inner);
            else if (multiply_band(s->bands[0], x + r * inner, rows, inner, width)) multiply_into(s->totals, s->bands[0], 1, 0, width);
            else multiply_into(s->totals, x + r * inner, rows, inner, width);
        }
        for (i64 i = 0; i < width; i++) out[i] = (real)value_of(s->totals[i]);
    }
}

static void multiply_slabs(const void *context, i64 begin, i64 end, void *scratch) {
    const product_job job = *(const product_job *)context;
    const i64 size = job.p->size, inner = job.p->inner;
    (void)scratch;
    for (i64 first = begin; first < end; first += STRIP)
        for (i64 i = 0; i < inner; i++)
            for (i64 slab = first; slab < tk_min(first + STRIP, end); slab++) {
                const real *x = job.x + slab * size * inner + i;
                if (multiply_few(job.out + slab * inner + i, x, size, inner)) continue;
                scaled total = {1, 0};
                multiply_into(&total, x, size, inner, 1);
                job.out[slab * inner + i] = (real)value_of(total);
            }
}

static int multiply(const product_params *p, const product_buffers *b) {
    const product_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size * p->inner <= SHORT_SLAB && p->inner < 8)
        return tk_parallel_for(p->outer, tk_grain(2 * p->size * p->inner), 0, multiply_slabs, &job);
    return tk_parallel_for(p->outer * tk_ceil_div(p->inner, STRIP), tk_grain(p->size * tk_min(p->inner, STRIP)),
                           sizeof(product_scratch), multiply_columns, &job);
}
