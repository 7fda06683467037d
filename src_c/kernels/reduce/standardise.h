/* Layer normalisation of contiguous rows, by the method of tensorkit/ops/layer_norm.py. A row stays in the cache
 * between its passes. */
#include <float.h>

#include "kernels/elementwise/casts.h"
#include "runtime/parallel.h"
#include "simd/real.h"

TK_PARAMS(standardise_params, rows, size, type, out_type);
TK_BUFFERS(standardise_buffers,
    TK_TYPED(out_type) *out TK_LENGTH(rows * size);
    const TK_TYPED(type) *x TK_LENGTH(rows * size);
    const double *epsilon TK_LENGTH(1););

enum { REAL_TYPE = BY_WIDTH(TK_F32, TK_F64), WAYS = 4, STRETCH = 64 * WAYS * VL };

typedef struct {
    const standardise_params *p;
    const standardise_buffers *b;
} standardise_job;

/* A value goes to (x - origin) * scale - mean. */
typedef struct {
    real origin, scale, mean;
} shift;

TK_INLINE vf shifted(vf x, shift s) {
    return vf_sub(vf_mul(vf_sub(x, vf_splat(s.origin)), vf_splat(s.scale)), vf_splat(s.mean));
}

/* Of n >= VL values. A NaN may or may not show, as it spoils the mean anyway. */
static void find_range(const real *x, i64 n, real *low, real *high) {
    vf least = vf_load(x + n - VL), negated = vf_neg(least);
    for (i64 i = 0; i + VL < n; i += 2 * VL) {
        const vf a = vf_load(x + i), b = vf_load(x + tk_min(i + VL, n - VL));
        least = vf_min(least, vf_min(a, b)), negated = vf_min(negated, vf_min(vf_neg(a), vf_neg(b)));
    }
    real lows[VL], highs[VL];
    vf_store(lows, least), vf_store(highs, vf_neg(negated));
    *low = *lows, *high = *highs;
    for (int j = 1; j < VL; j++) *low = lows[j] < *low ? lows[j] : *low, *high = highs[j] > *high ? highs[j] : *high;
}

TK_INLINE vf summand(vf x, shift s, int squares) { return squares ? vf_mul(shifted(x, s), shifted(x, s)) : shifted(x, s); }

/* The mean of n >= VL shifted values, or of their squares. Stretches are added in lanes, and their sums in double. */
TK_INLINE double mean_of(const real *x, i64 n, shift s, int squares) {
    static const real places[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    double total = 0;
    for (i64 i = 0; i < n;) {
        const i64 stop = tk_min(n, i + STRETCH);
        vf sums[WAYS] = {vf_splat(0), vf_splat(0), vf_splat(0), vf_splat(0)};
        for (; i + WAYS * VL <= stop; i += WAYS * VL)
            TK_UNROLL for (int k = 0; k < WAYS; k++) sums[k] = vf_add(sums[k], summand(vf_load(x + i + k * VL), s, squares));
        for (; i < stop; i += VL) { /* the last vector overlaps the one before */
            const i64 at = tk_min(i, n - VL);
            sums[0] = vf_add(sums[0], vf_keep(vf_le(vf_splat((real)(i - at)), vf_load(places)), summand(vf_load(x + at), s, squares)));
        }
        real lanes[VL];
        vf_store(lanes, vf_add(vf_add(sums[0], sums[1]), vf_add(sums[2], sums[3])));
        TK_UNROLL for (int half = VL / 2; half; half /= 2)
            TK_UNROLL for (int j = 0; j < half; j++) lanes[j] += lanes[j + half];
        total += *lanes;
    }
    return total / (double)n;
}

/* The power of two at or below a size, kept so far inside the range that its reciprocal and any square are too. */
TK_INLINE double unit_of(double size) {
    const double reach = BY_WIDTH(0x1p102, 0x1p969);
    uint64_t bits;
    size = size > reach ? reach : size > 1 / reach ? size : 1 / reach;
    memcpy(&bits, &size, sizeof bits);
    bits &= (uint64_t)2047 << 52;
    memcpy(&size, &bits, sizeof bits);
    return size;
}

/* `out` may be `x`. */
static void standardise_row(real *out, const real *x, i64 n, double epsilon) {
    real low, high;
    find_range(x, n, &low, &high);
    const real origin = low > 0 ? low : high < 0 ? high : 0, spread = high - origin > origin - low ? high - origin : origin - low;
    const double root = sqrt(epsilon), scale = 1 / unit_of(spread > root ? spread : root);
    shift s = {origin, (real)scale, 0};
    s.mean = (real)mean_of(x, n, s, 0);
    const real variance = (real)(mean_of(x, n, s, 1) + epsilon * scale * scale);
    const vf factor = vf_splat(variance == 0 ? 0 : (real)(1 / sqrt(variance))), last = vf_load(x + n - VL);
    for (i64 i = 0; i + VL < n; i += VL) vf_store(out + i, vf_mul(shifted(vf_load(x + i), s), factor));
    vf_store(out + n - VL, vf_mul(shifted(last, s), factor));
}

static void standardise_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const standardise_job *job = context;
    const standardise_params p = *job->p;
    for (i64 row = begin; row < end; row++) {
        const void *x = (const char *)job->b->x + row * p.size * type_bytes(p.type);
        void *out = (char *)job->b->out + row * p.size * type_bytes(p.out_type);
        if (p.type != REAL_TYPE) tk_convert(scratch, REAL_TYPE, x, p.type, p.size, 0), x = scratch;
        standardise_row(p.out_type == REAL_TYPE ? out : scratch, x, p.size, *job->b->epsilon);
        if (p.out_type != REAL_TYPE) tk_convert(out, p.out_type, scratch, REAL_TYPE, p.size, 0);
    }
}

/* `size` is at least TK_MAX_LANES. */
static int standardise(const standardise_params *p, const standardise_buffers *b) {
    const standardise_job job = {p, b};
    const int is_staged = p->type != REAL_TYPE || p->out_type != REAL_TYPE;
    return tk_parallel_for(p->rows, tk_grain(2 * p->size), is_staged * p->size * (i64)sizeof(real), standardise_rows, &job);
}
