/* The maximum or minimum of runs along one axis, for the dtypes and shapes that the tuned kernels leave. NaN wins. */
#include <math.h>

#include "runtime/parallel.h"

/* From (outer, size, inner) to (outer, count, inner). A run's inputs are `step` apart, and `taps` is the longest. */
TK_PARAMS(extreme_params, outer, size, count, inner, step, taps, dtype, minimum);
TK_BUFFERS(extreme_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(outer * count * inner);
    const TK_TYPED(dtype) *x TK_LENGTH(outer * size * inner);
    const window_run *runs TK_LENGTH(count););

typedef struct {
    const extreme_params *p;
    const extreme_buffers *b;
} extreme_job;

/* A minimum is the maximum of values that `FLIP` has put in the opposite order. */
#define EXTREMES(T, lowest, FLIP, is_nan)                                                  \
    for (i64 i = 0; i < p.inner; i++) {                                                    \
        const T *x = (const T *)b.x + (slab * p.size + run.first) * p.inner + i;           \
        T best = lowest, value = 0;                                                        \
        for (i64 tap = 0; tap < run.count && !(is_nan); tap++) {                           \
            value = FLIP(x[tap * p.step * p.inner]);                                       \
            best = best > value ? best : value;                                            \
        }                                                                                  \
        ((T *)b.out)[item * p.inner + i] = (T)FLIP(best);                                  \
    }
#define INVERTED(value) ((value) ^ mask)
#define NEGATED(value) ((value) * sign)

static void extreme_range(const void *context, i64 begin, i64 end, void *scratch) {
    const extreme_job *job = context;
    const extreme_params p = *job->p;
    const extreme_buffers b = *job->b;
    const int32_t mask = p.minimum ? -1 : 0;
    const double sign = p.minimum ? -1 : 1;
    (void)scratch;
    for (i64 item = begin, slab = begin / p.count, at = begin % p.count; item < end; item++) {
        const window_run run = b.runs[at];
        if (p.dtype == TK_F64) EXTREMES(double, -INFINITY, NEGATED, value != value)
        else if (p.dtype == TK_I32) EXTREMES(int32_t, INT32_MIN, INVERTED, 0)
        else if (p.dtype == TK_F32) EXTREMES(float, -INFINITY, (float)NEGATED, value != value)
        else if (p.dtype == TK_U8) EXTREMES(uint8_t, 0, (uint8_t)INVERTED, 0)
        else if (p.dtype == TK_U16) EXTREMES(uint16_t, 0, (uint16_t)INVERTED, 0)
        else if (p.dtype == TK_I16) EXTREMES(int16_t, INT16_MIN, (int16_t)INVERTED, 0)
        else EXTREMES(i64, INT64_MIN, INVERTED, 0)
        if (++at == p.count) at = 0, slab++;
    }
}

static int band_extremes(const void *params, const void *buffers) {
    const extreme_job job = {params, buffers};
    return tk_parallel_for(job.p->outer * job.p->count, tk_grain(job.p->inner * job.p->taps), 0, extreme_range, &job);
}

TK_EXPORT(pool_extremes, TK_KERNEL(band_extremes, extreme_params, extreme_buffers));
