/* Short Fourier transforms, worked out in float64. The lanes hold different rows, so no step shuffles. */
#include <string.h>

#include "runtime/parallel.h"

enum { LANES = 8 };

/* A row of `terms` values, each of `parts` floats, goes to one of `out_terms` and `out_parts`. Fewer terms than the
 * length are the first half of a real signal's spectrum. `turns` are the complex powers of the root of unity,
 * and the length is the product of the `radices`. */
TK_PARAMS(fft_params, rows, length, terms, parts, out_terms, out_parts, passes, inverse);
TK_BUFFERS(fft_buffers,
    void *out TK_LENGTH(rows * out_terms * out_parts * 4);
    const void *x TK_LENGTH(rows * terms * parts * 4);
    const double *turns TK_LENGTH(2 * length);
    const i64 *radices TK_LENGTH(passes););

typedef struct {
    const fft_params *p;
    const fft_buffers *b;
} fft_job;

typedef struct {
    double re[LANES], im[LANES];
} term;

/* Stockham's pass: joins `radix` transforms of length `done`, and leaves the terms in order. */
static void join(term *restrict out, const term *restrict x, const double *turns, i64 length, i64 done, i64 radix) {
    const i64 apart = length / (done * radix);
    for (i64 k = 0, low = 0; k < done * radix; k++, low = low + 1 == done ? 0 : low + 1)
        for (i64 s = 0; s < apart; s++) {
            const term *from = x + low * radix * apart + s;
            double re[LANES], im[LANES];
            TK_UNROLL
            for (int j = 0; j < LANES; j++) re[j] = from->re[j], im[j] = from->im[j];
            for (i64 q = 1, turn = 0; q < radix; q++) {
                turn += k * apart;
                turn -= turn >= length ? length : 0;
                const term *t = from + q * apart;
                const double c = turns[2 * turn], d = turns[2 * turn + 1];
                TK_UNROLL
                for (int j = 0; j < LANES; j++) re[j] += t->re[j] * c - t->im[j] * d, im[j] += t->re[j] * d + t->im[j] * c;
            }
            term *sum = out + k * apart + s;
            TK_UNROLL
            for (int j = 0; j < LANES; j++) sum->re[j] = re[j], sum->im[j] = im[j];
        }
}

static void fft_range(const void *context, i64 begin, i64 end, void *scratch) {
    const fft_job *job = context;
    const fft_params p = *job->p;
    const double scale = p.inverse ? 1.0 / (double)p.length : 1;
    for (i64 group = begin; group < end; group++) {
        const i64 first = group * LANES, count = tk_min(LANES, p.rows - first);
        term *now = scratch, *next = now + p.length;
        memset(now, 0, (size_t)p.length * sizeof *now);
        for (i64 j = 0; j < count; j++) {
            const float *x = (const float *)job->b->x + (first + j) * p.terms * p.parts;
            for (i64 i = 0; i < p.terms; i++) now[i].re[j] = x[i * p.parts];
            for (i64 i = 0; i < p.terms && p.parts == 2; i++) now[i].im[j] = x[2 * i + 1];
            for (i64 i = p.terms; i < p.length; i++) now[i].re[j] = now[p.length - i].re[j], now[i].im[j] = -now[p.length - i].im[j];
            if (p.out_parts == 1) now[0].im[j] = now[p.length % 2 ? 0 : p.length / 2].im[j] = 0;
        }
        for (i64 pass = 0, done = 1; pass < p.passes; done *= job->b->radices[pass++]) {
            term *joined = next;
            join(joined, now, job->b->turns, p.length, done, job->b->radices[pass]);
            next = now, now = joined;
        }
        for (i64 j = 0; j < count; j++) {
            float *out = (float *)job->b->out + (first + j) * p.out_terms * p.out_parts;
            if (p.parts == 1) now[0].im[j] = now[p.length % 2 ? 0 : p.length / 2].im[j] = 0;
            for (i64 i = 0; i < p.out_terms; i++) out[i * p.out_parts] = (float)(now[i].re[j] * scale);
            for (i64 i = 0; i < p.out_terms && p.out_parts == 2; i++) out[2 * i + 1] = (float)(now[i].im[j] * scale);
        }
    }
}

static int fft_rows(const void *params, const void *buffers) {
    const fft_job job = {params, buffers};
    const i64 length = job.p->length;
    return tk_parallel_for(tk_ceil_div(job.p->rows, LANES), tk_grain(8 * LANES * length), 2 * length * (i64)sizeof(term), fft_range, &job);
}

TK_EXPORT(spectral_fft, TK_KERNEL(fft_rows, fft_params, fft_buffers));
