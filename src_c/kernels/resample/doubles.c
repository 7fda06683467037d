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

enum { WIDEST = 8 };

TK_INLINE void sum_taps(double *out, const double *x, i64 stride, const double *weights, i64 taps, const double *divisor, int width) {
    double sums[WIDEST] = {0};
    for (i64 tap = 0; tap < taps; tap++) {
        const double weight = weights ? weights[tap] : 1, *row = x + tap * stride;
        if (weight == 0) continue;
        TK_UNROLL
        for (int j = 0; j < width; j++) sums[j] += weight * row[j];
    }
    if (divisor) {
        TK_UNROLL
        for (int j = 0; j < width; j++) sums[j] /= *divisor;
    }
    TK_UNROLL
    for (int j = 0; j < width; j++) out[j] = sums[j];
}

/* Outputs [begin, end) of one slab. */
TK_INLINE void sum_runs(double *out, const double *slab, const band_job *job, i64 begin, i64 end, i64 inner) {
    const band_buffers b = *job->b;
    const i64 stride = job->p->step * inner;
    for (i64 at = begin; at < end; at++, out += inner) {
        const band_run run = b.runs[at];
        const double *x = slab + run.first * inner, *weights = b.weights ? b.weights + run.weights : NULL;
        const double *divisor = b.divisors ? b.divisors + at : NULL;
        i64 i = 0;
        for (; i + WIDEST <= inner; i += WIDEST) sum_taps(out + i, x + i, stride, weights, run.count, divisor, WIDEST);
        for (; i + 2 <= inner; i += 2) sum_taps(out + i, x + i, stride, weights, run.count, divisor, 2);
        if (i < inner) sum_taps(out + i, x + i, stride, weights, run.count, divisor, 1);
    }
}

static void band_range(const void *context, i64 begin, i64 end, void *scratch) {
    const band_job *job = context;
    const band_params p = *job->p;
    (void)scratch;
    for (i64 slab = begin / p.count, at = begin % p.count, count; begin < end; slab++, at = 0, begin += count) {
        const double *x = job->b->x + slab * p.size * p.inner;
        count = tk_min(p.count - at, end - begin);
        if (p.inner == 1) sum_runs(job->b->out + begin, x, job, at, at + count, 1);
        else sum_runs(job->b->out + begin * p.inner, x, job, at, at + count, p.inner);
    }
}

static int band_doubles(const void *params, const void *buffers) {
    const band_job job = {params, buffers};
    return tk_parallel_for(job.p->outer * job.p->count, tk_grain(job.p->inner * job.p->taps), 0, band_range, &job);
}

TK_EXPORT(resample_doubles, TK_KERNEL(band_doubles, band_params, band_buffers));
