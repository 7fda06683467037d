/* One pass of Fourier transforms, worked out in float64. tensorkit/backends/cpu/spectral.py joins the passes.
 *
 * The input's rows are the `frames` of each of its `signals`, `hop` terms apart among the `samples` of that.
 * Each row has `lines`, and term i of line c is at position c * `line` + i * `step` in its row. Rows end after
 * `terms` positions: the input has zeros beyond, and the output drops the rest. A term is `bytes` long: 4 for a
 * float32, 8 for a complex64 and 16 for a complex128. The tables of doubles hold complex128. */
#include "runtime/atomics.h"
#include "runtime/parallel.h"
#include "stockham.h"

/* A line is multiplied by `window` in float32, and by `before`, and is transformed. With `spectrum`, it is multiplied
 * by that and transformed by `back_turns`. Its term i is then multiplied by the ith power of its entry in `twists`,
 * and by `after`, and divided by `divisor`.
 *
 * `is_half` and `out_is_half` mark a real signal's spectrum, whose terms at position 0 and at `half` are real. On the
 * way back to a signal its other terms count twice, since they stand for their mirror images too.
 *
 * Which terms an infinity or a NaN reaches depends on the order of the sums, so either makes the first one NaN. */
TK_PARAMS(fft_params, signals, frames, samples, hop, lines, length, divisor, half, is_half, terms, bytes, line, step, out_is_half, out_terms,
          out_bytes, out_line, out_step);
TK_BUFFERS(fft_buffers,
    void *out TK_LENGTH(signals * frames * out_terms * out_bytes);
    const void *x TK_LENGTH(signals * samples * bytes);
    TK_OPTIONAL const float *window TK_LENGTH(terms);
    const i64 *radices;
    const double *turns TK_LENGTH(2 * length);
    TK_OPTIONAL const double *before TK_LENGTH(2 * terms);
    TK_OPTIONAL const double *spectrum TK_LENGTH(2 * lines * length);
    TK_OPTIONAL const double *back_turns TK_LENGTH(2 * length);
    TK_OPTIONAL const double *twists TK_LENGTH(2 * lines);
    TK_OPTIONAL const double *after TK_LENGTH(2 * out_terms););

typedef struct {
    const fft_params *p;
    const fft_buffers *b;
    tk_atomic *has_non_finite;
} fft_job;

/* The `count` lines in the lanes, from one row and line on: lines of that row, or if it has one, rows.
 * Spare lanes repeat the last. */
typedef struct {
    i64 row, line, count, are_rows;
} group;

TK_INLINE i64 line_in(const group *g, i64 lane) { return g->are_rows ? 0 : g->line + tk_min(lane, g->count - 1); }

/* A tensor or a table, whose `row_step` is 0. */
typedef struct {
    const void *values;
    i64 row_step, terms, bytes, line, step;
} layout;

/* A term as its parts, lane by lane. */
TK_INLINE double *real_part(term *x, int lane) { return (double *)x + lane; }
TK_INLINE double *imaginary_part(term *x, int lane) { return (double *)x + VL + lane; }

/* A float32 that is loaded is multiplied by `weight` as one. */
TK_INLINE void move_term(term *x, int lane, char *at, i64 bytes, int stores, float weight) {
    double *re = real_part(x, lane), *im = imaginary_part(x, lane);
    if (stores && bytes == 16) ((double *)at)[0] = *re, ((double *)at)[1] = *im;
    else if (stores && bytes == 8) ((float *)at)[0] = (float)*re, ((float *)at)[1] = (float)*im;
    else if (stores) *(float *)at = (float)*re;
    else if (bytes == 16) *re = ((double *)at)[0], *im = ((double *)at)[1];
    else if (bytes == 8) *re = ((float *)at)[0], *im = ((float *)at)[1];
    else *re = *(float *)at * weight, *im = 0;
}

TK_INLINE void move_terms(term *x, i64 length, const group *g, const layout *l, i64 bytes, int stores, const float *window) {
    const i64 step = l->step, last = line_in(g, VL - 1) * l->line, apart = (g->are_rows ? l->row_step : l->line) * bytes;
    uintptr_t at[VL];
    at[0] = (uintptr_t)l->values + (uintptr_t)((g->row * l->row_step + g->line * l->line) * bytes);
    TK_UNROLL for (int j = 1; j < VL; j++) at[j] = at[j - 1] + (uintptr_t)(j < g->count ? apart : 0);
    i64 i = 0;
    for (; i < length && last + i * step < l->terms && (!window || g->are_rows); i++) {
        const float weight = window ? window[i] : 1;
        TK_UNROLL for (int j = 0; j < VL; j++) move_term(x + i, j, (char *)(at[j] + (uintptr_t)(i * step * bytes)), bytes, stores, weight);
    }
    for (; i < length && i * step < l->terms; i++)
        for (int j = 0; j < VL; j++) {
            const i64 position = line_in(g, j) * l->line + i * step;
            if (position < l->terms)
                move_term(x + i, j, (char *)(at[j] + (uintptr_t)(i * step * bytes)), bytes, stores, window ? window[position] : 1);
            else if (!stores) *real_part(x + i, j) = *imaginary_part(x + i, j) = 0;
        }
    for (; i < length && !stores; i++) x[i] = (term){vf_splat(0), vf_splat(0)};
}

TK_NOINLINE void load(term *x, i64 length, const group *g, const layout *l, const float *window) {
    if (l->bytes == 16) move_terms(x, length, g, l, 16, 0, NULL);
    else if (l->bytes == 8) move_terms(x, length, g, l, 8, 0, NULL);
    else move_terms(x, length, g, l, 4, 0, window);
}

TK_NOINLINE void store(term *x, i64 length, const group *g, const layout *l) {
    if (l->bytes == 16) move_terms(x, length, g, l, 16, 1, NULL);
    else if (l->bytes == 8) move_terms(x, length, g, l, 8, 1, NULL);
    else move_terms(x, length, g, l, 4, 1, NULL);
}

/* Multiplies the first buffer by a table that has `terms` of the positions in `like`. */
static void multiply(term *buffers[2], i64 length, const group *g, const layout *like, const double *table, i64 terms) {
    if (!table) return;
    const layout factors = {table, 0, terms, 16, like->line, like->step};
    load(buffers[1], length, g, &factors, NULL);
    for (i64 i = 0; i < length; i++) buffers[0][i] = times(buffers[0][i], buffers[1][i]);
}

/* The powers lose a few of float64's digits, none of which a float32 holds. */
static void twist(term *buffers[2], i64 length, const group *g, const double *twists, i64 lines) {
    const layout roots = {twists, 0, lines, 16, 1, 1};
    load(buffers[1], 1, g, &roots, NULL);
    const term root = *buffers[1];
    term power = root;
    for (i64 i = 1; i < length; i++, power = times(power, root)) buffers[0][i] = times(buffers[0][i], power);
}

/* Leaves the term at a position `share` of its real part. */
static void make_real(term *x, i64 length, const group *g, const layout *l, i64 position, double share) {
    if (g->are_rows) {
        x[position] = (term){vf_mul(x[position].re, vf_splat(share)), vf_splat(0)};
        return;
    }
    for (int j = 0; j < VL; j++) {
        const i64 offset = position - line_in(g, j) * l->line, i = offset / l->step;
        if (offset >= 0 && offset % l->step == 0 && i < length) *real_part(x + i, j) *= share, *imaginary_part(x + i, j) = 0;
    }
}

TK_INLINE int is_finite(term x) { return vm_all(vf_lt(vf_abs(vf_add(x.re, x.im)), vf_splat(INFINITY))); }

TK_INLINE i64 groups_in_signal(const fft_params *p) {
    return p->lines > 1 ? p->frames * tk_ceil_div(p->lines, VL) : tk_ceil_div(p->frames, VL);
}

static void fft_range(const void *context, i64 begin, i64 end, void *scratch) {
    const fft_job *job = context;
    const fft_params p = *job->p;
    const fft_buffers b = *job->b;
    const double scale = (p.out_bytes == 4 ? 2.0 : 1.0) / (double)p.divisor;
    const i64 per_row = tk_ceil_div(p.lines, VL), groups = groups_in_signal(&p);
    for (i64 signal = begin / groups, item = begin % groups; begin < end; begin++, item++) {
        if (item == groups) item = 0, signal++;
        const layout x = {(const char *)b.x + signal * p.samples * p.bytes, p.hop, p.terms, p.bytes, p.line, p.step};
        const layout out = {(char *)b.out + signal * p.frames * p.out_terms * p.out_bytes, p.out_terms, p.out_terms,
                            p.out_bytes, p.out_line, p.out_step};
        term *buffers[2] = {scratch, (term *)scratch + p.length};
        group g = {item * VL, 0, tk_min(VL, p.frames - item * VL), 1};
        if (p.lines > 1) g = (group){item / per_row, item % per_row * VL, tk_min(VL, p.lines - item % per_row * VL), 0};
        load(buffers[0], p.length, &g, &x, b.window);
        if (p.is_half) make_real(buffers[0], p.length, &g, &x, 0, 0.5);
        if (p.is_half && p.half) make_real(buffers[0], p.length, &g, &x, p.half, 0.5);
        multiply(buffers, p.length, &g, &x, b.before, p.terms);
        transform(buffers, b.turns, p.length, b.radices);
        if (!is_finite(*buffers[0])) tk_exchange(job->has_non_finite, 1); /* it is the sum of all terms */
        if (b.spectrum) {
            multiply(buffers, p.length, &g, &x, b.spectrum, p.lines * p.length);
            transform(buffers, b.back_turns, p.length, b.radices);
        }
        if (b.twists) twist(buffers, p.length, &g, b.twists, p.lines);
        multiply(buffers, p.length, &g, &out, b.after, p.out_terms);
        if (p.out_is_half) make_real(buffers[0], p.length, &g, &out, 0, 1), make_real(buffers[0], p.length, &g, &out, p.half, 1);
        for (i64 i = 0; scale != 1 && i < p.length; i++) buffers[0][i] = scaled(buffers[0][i], scale);
        store(buffers[0], p.length, &g, &out);
    }
}

static int fft_pass(const void *params, const void *buffers) {
    tk_atomic has_non_finite = 0;
    const fft_job job = {params, buffers, &has_non_finite};
    const i64 length = job.p->length, groups = job.p->signals * groups_in_signal(job.p);
    const int status = tk_parallel_for(groups, tk_grain(8 * VL * length), 2 * length * (i64)sizeof(term), fft_range, &job);
    if (tk_load(&has_non_finite) && job.p->out_bytes == 16) *(double *)job.b->out = NAN;
    else if (tk_load(&has_non_finite)) *(float *)job.b->out = NAN;
    return status;
}

TK_EXPORT(spectral_fft, TK_KERNEL(fft_pass, fft_params, fft_buffers));
