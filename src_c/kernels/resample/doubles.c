/* A banded linear map along one axis, in float64. Taps are added in order, and those of weight 0 are skipped. */
#include "runtime/parallel.h"

/* From (outer, size, inner) to (outer, count, inner). A run's inputs are `step` apart. With no `weights` they
 * are all 1. Each sum is divided by its entry of `divisors`. `taps` is the longest run. */
TK_PARAMS(band_params, outer, size, count, inner, step, taps);
TK_BUFFERS(band_buffers,
    double *out TK_LENGTH(outer * count * inner);
    const double *x TK_LENGTH(outer * size * inner);
    const band_run *runs TK_LENGTH(count);
    TK_OPTIONAL const double *weights;
    TK_OPTIONAL const double *divisors TK_LENGTH(count););

typedef struct {
    const band_params *p;
    const band_buffers *b;
} band_job;

TK_INLINE void sum_taps(double *out, const double *x, i64 stride, const double *weights, i64 taps, double divisor, int width) {
    double sums[8] = {0};
    for (i64 tap = 0; tap < taps; tap++) {
        const double weight = weights ? weights[tap] : 1, *row = x + tap * stride;
        if (weight == 0) continue;
        TK_UNROLL
        for (int j = 0; j < width; j++) sums[j] += weight * row[j];
    }
    TK_UNROLL
    for (int j = 0; j < width; j++) out[j] = sums[j] / divisor;
}

static void band_range(const void *context, i64 begin, i64 end, void *scratch) {
    const band_job *job = context;
    const band_params p = *job->p;
    const band_buffers b = *job->b;
    (void)scratch;
    for (i64 item = begin, slab = begin / p.count, at = begin % p.count; item < end; item++) {
        const band_run run = b.runs[at];
        const double *x = b.x + (slab * p.size + run.first) * p.inner, *weights = b.weights ? b.weights + run.weights : NULL;
        const double divisor = b.divisors ? b.divisors[at] : 1;
        double *out = b.out + item * p.inner;
        i64 i = 0;
        for (; i + 8 <= p.inner; i += 8) sum_taps(out + i, x + i, p.step * p.inner, weights, run.count, divisor, 8);
        for (; i + 2 <= p.inner; i += 2) sum_taps(out + i, x + i, p.step * p.inner, weights, run.count, divisor, 2);
        if (i < p.inner) sum_taps(out + i, x + i, p.step * p.inner, weights, run.count, divisor, 1);
        if (++at == p.count) at = 0, slab++;
    }
}

static int band_doubles(const void *params, const void *buffers) {
    const band_job job = {params, buffers};
    return tk_parallel_for(job.p->outer * job.p->count, tk_grain(job.p->inner * job.p->taps), 0, band_range, &job);
}

TK_EXPORT(resample_doubles, TK_KERNEL(band_doubles, band_params, band_buffers));
