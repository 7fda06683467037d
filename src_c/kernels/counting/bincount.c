/* How often each integer below `bins` occurs in each row. */
#include <string.h>

#include "runtime/parallel.h"

TK_PARAMS(bincount_params, rows, size, bins, dtype);
TK_BUFFERS(bincount_buffers,
    int32_t *out TK_LENGTH(rows * bins);
    const TK_TYPED(dtype) *x TK_LENGTH(rows * size););

typedef struct {
    const bincount_params *p;
    const bincount_buffers *b;
} bincount_job;

static void count_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const bincount_job *job = context;
    const bincount_params p = *job->p;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        int32_t *counts = job->b->out + row * p.bins;
        memset(counts, 0, (size_t)p.bins * sizeof *counts);
#define COUNT(T)                                                                                 \
    for (const T *x = (const T *)job->b->x + row * p.size, *last = x + p.size; x < last; x++) {  \
        const uint64_t bin = (uint64_t)*x;                                                       \
        if (bin < (uint64_t)p.bins) counts[bin]++;                                               \
    }                                                                                            \
    break
        switch (p.dtype) {
        case TK_U8: COUNT(uint8_t);
        case TK_U16: COUNT(uint16_t);
        case TK_I16: COUNT(int16_t);
        case TK_I32: COUNT(int32_t);
        default: COUNT(i64);
        }
    }
}

static int bincount(const void *params, const void *buffers) {
    const bincount_job job = {params, buffers};
    return tk_parallel_for(job.p->rows, tk_grain(job.p->size + job.p->bins), 0, count_rows, &job);
}

TK_EXPORT(counting_bincount, TK_KERNEL(bincount, bincount_params, bincount_buffers));
