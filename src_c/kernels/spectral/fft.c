/* Short Fourier transforms, worked out in float64. The lanes hold different rows, so no step shuffles. */
#include "runtime/parallel.h"

enum { LANES = 8, MAX_RADIX = 13 };

/* A row of `terms` values, each of `parts` floats, goes to one of `out_terms` and `out_parts`. Fewer terms than the
 * length are the first half of a real signal's spectrum. `turns` are the complex powers of the root of unity,
 * and the length is the product of the `radices`, each 2, 4 or odd up to MAX_RADIX. */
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

#define EACH_LANE TK_UNROLL for (int j = 0; j < LANES; j++)

TK_INLINE void turn(term *restrict out, const term *restrict x, const double *by) {
    const double c = by[0], d = by[1];
    EACH_LANE out->re[j] = x->re[j] * c - x->im[j] * d;
    EACH_LANE out->im[j] = x->re[j] * d + x->im[j] * c;
}

TK_INLINE void butterfly(term *restrict sum, term *restrict difference, const term *restrict a, const term *restrict b) {
    EACH_LANE sum->re[j] = a->re[j] + b->re[j];
    EACH_LANE sum->im[j] = a->im[j] + b->im[j];
    EACH_LANE difference->re[j] = a->re[j] - b->re[j];
    EACH_LANE difference->im[j] = a->im[j] - b->im[j];
}

/* The same of a and i b. */
TK_INLINE void crossed_butterfly(term *restrict sum, term *restrict difference, const term *restrict a, const term *restrict b) {
    EACH_LANE sum->re[j] = a->re[j] - b->im[j];
    EACH_LANE sum->im[j] = a->im[j] + b->re[j];
    EACH_LANE difference->re[j] = a->re[j] + b->im[j];
    EACH_LANE difference->im[j] = a->im[j] - b->re[j];
}

TK_INLINE void add_scaled(term *restrict out, const term *restrict x, double scale) {
    EACH_LANE out->re[j] += x->re[j] * scale;
    EACH_LANE out->im[j] += x->im[j] * scale;
}

/* The transform of `first` and t[1] to t[radix - 1], whose terms go `step` apart. Every `step`th turn is a root
 * of its own. An odd radix pairs each term with its mirror, which has the same cosines and the opposite sines. */
TK_INLINE void transform(term *restrict out, const term *restrict first, const term *restrict t, const double *turns, i64 step, i64 radix) {
    term sums[MAX_RADIX / 2 + 1], differences[MAX_RADIX / 2 + 1];
    if (radix == 2) {
        butterfly(out, out + step, first, t + 1);
    } else if (radix == 4) {
        const i64 ahead = turns[2 * step + 1] > 0 ? 1 : 3;
        butterfly(sums, differences, first, t + 2);
        butterfly(sums + 1, differences + 1, t + 1, t + 3);
        butterfly(out, out + 2 * step, sums, sums + 1);
        crossed_butterfly(out + ahead * step, out + (4 - ahead) * step, differences, differences + 1);
    } else {
        term total = *first;
        for (i64 q = 1; 2 * q < radix; q++) {
            butterfly(sums + q, differences + q, t + q, t + radix - q);
            add_scaled(&total, sums + q, 1);
        }
        *out = total;
        for (i64 m = 1; 2 * m < radix; m++) {
            term even = *first, odd = {{0}, {0}};
            for (i64 q = 1, root = m; 2 * q < radix; q++, root += root + m < radix ? m : m - radix) {
                add_scaled(&even, sums + q, turns[2 * root * step]);
                add_scaled(&odd, differences + q, turns[2 * root * step + 1]);
            }
            crossed_butterfly(out + m * step, out + (radix - m) * step, &even, &odd);
        }
    }
}

/* Stockham's pass: joins `radix` transforms of length `done`, and leaves the terms in order. */
TK_INLINE void join(term *restrict out, const term *restrict x, const double *turns, i64 length, i64 done, i64 radix) {
    const i64 apart = length / (done * radix);
    for (i64 k = 0; k < done; k++)
        for (i64 s = 0; s < apart; s++) {
            const term *from = x + k * radix * apart + s;
            term t[MAX_RADIX];
            for (i64 q = 1; q < radix; q++) turn(t + q, from + q * apart, turns + 2 * q * k * apart);
            transform(out + k * apart + s, from, t, turns, done * apart, radix);
        }
}

/* In a real signal's spectrum, the first term and a middle one are real. */
TK_INLINE void clear_ends(term *x, i64 length) {
    EACH_LANE x[0].im[j] = x[length % 2 ? 0 : length / 2].im[j] = 0;
}

static void fft_range(const void *context, i64 begin, i64 end, void *scratch) {
    const fft_job *job = context;
    const fft_params p = *job->p;
    const double scale = p.inverse ? 1.0 / (double)p.length : 1;
    for (i64 group = begin; group < end; group++) {
        const i64 first = group * LANES;
        term *now = scratch, *next = now + p.length;
        const float *x[LANES];
        float *out[LANES];
        for (int j = 0; j < LANES; j++) { /* spare lanes repeat the last row */
            const i64 row = tk_min(first + j, p.rows - 1);
            x[j] = (const float *)job->b->x + row * p.terms * p.parts;
            out[j] = (float *)job->b->out + row * p.out_terms * p.out_parts;
        }
        for (i64 i = 0; i < p.terms && p.parts == 1; i++) {
            EACH_LANE now[i].re[j] = x[j][i];
            EACH_LANE now[i].im[j] = 0;
        }
        for (i64 i = 0; i < p.terms && p.parts == 2; i++) {
            EACH_LANE now[i].re[j] = x[j][2 * i];
            EACH_LANE now[i].im[j] = x[j][2 * i + 1];
        }
        for (i64 i = p.terms; i < p.length; i++) {
            now[i] = now[p.length - i];
            EACH_LANE now[i].im[j] = -now[i].im[j];
        }
        if (p.out_parts == 1) clear_ends(now, p.length);
        for (i64 pass = 0, done = 1; pass < p.passes; done *= job->b->radices[pass++]) {
            term *joined = next;
            const i64 radix = job->b->radices[pass];
            if (radix == 4) join(joined, now, job->b->turns, p.length, done, 4);
            else if (radix == 2) join(joined, now, job->b->turns, p.length, done, 2);
            else join(joined, now, job->b->turns, p.length, done, radix);
            next = now, now = joined;
        }
        if (p.parts == 1) clear_ends(now, p.length);
        for (i64 i = 0; i < p.out_terms; i++) {
            float re[LANES], im[LANES];
            EACH_LANE re[j] = (float)(now[i].re[j] * scale);
            EACH_LANE im[j] = (float)(now[i].im[j] * scale);
            if (p.out_parts == 1) {
                EACH_LANE out[j][i] = re[j];
            } else {
                EACH_LANE out[j][2 * i] = re[j], out[j][2 * i + 1] = im[j];
            }
        }
    }
}

static int fft_rows(const void *params, const void *buffers) {
    const fft_job job = {params, buffers};
    const i64 length = job.p->length;
    return tk_parallel_for(tk_ceil_div(job.p->rows, LANES), tk_grain(8 * LANES * length), 2 * length * (i64)sizeof(term), fft_range, &job);
}

TK_EXPORT(spectral_fft, TK_KERNEL(fft_rows, fft_params, fft_buffers));
