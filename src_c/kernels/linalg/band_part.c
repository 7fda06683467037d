/* Keeping a band of each matrix, in any dtype, and zeros around it. */
#include <string.h>

#include "runtime/parallel.h"

/* Row r keeps its columns from r + first to before r + end. */
TK_PARAMS(band_params, matrices, rows, columns, bytes, first, end);
TK_BUFFERS(band_buffers,
    void *out TK_LENGTH(matrices * rows * columns * bytes);
    const void *x TK_LENGTH(matrices * rows * columns * bytes););

typedef struct {
    const band_params *p;
    const band_buffers *b;
} band_job;

/* Zeros up to `from`, then a copy up to `to`. */
static void write_run(const band_job *job, i64 done, i64 from, i64 to) {
    const i64 bytes = job->p->bytes;
    char *out = job->b->out;
    memset(out + done * bytes, 0, (size_t)((from - done) * bytes));
    memcpy(out + from * bytes, (const char *)job->b->x + from * bytes, (size_t)((to - from) * bytes));
}

/* Runs that touch are joined, since most rows of a narrow matrix are kept or cleared whole. */
static void band_range(const void *context, i64 begin, i64 end, void *scratch) {
    const band_job *job = context;
    const band_params p = *job->p;
    i64 done = begin * p.columns, from = done, to = done;
    (void)scratch;
    for (i64 item = begin, row = begin % p.rows; item < end; item++, row = row + 1 == p.rows ? 0 : row + 1) {
        const i64 left = tk_max(row + p.first, 0), right = tk_min(row + p.end, p.columns);
        if (left >= right) continue;
        if (item * p.columns + left != to) {
            write_run(job, done, from, to);
            done = to, from = item * p.columns + left;
        }
        to = item * p.columns + right;
    }
    write_run(job, done, from, to);
    write_run(job, to, end * p.columns, end * p.columns);
}

static int band_part(const void *params, const void *buffers) {
    const band_job job = {params, buffers};
    return tk_parallel_for(job.p->matrices * job.p->rows, tk_grain(job.p->columns * job.p->bytes / 4), 0, band_range, &job);
}

TK_EXPORT(linalg_band_part, TK_KERNEL(band_part, band_params, band_buffers));
