/* One pass of Fourier transforms, worked out in float64. tensorkit/backends/cpu/spectral.py joins the passes.
 *
 * Each of the `rows` has `lines`, and term i of line c is at position c * `line` + i * `step` in its row. Rows end
 * after `terms` positions: the input has zeros beyond, and the output drops the rest. A term is `bytes` long:
 * 4 for a float32, 8 for a complex64 and 16 for a complex128. The tables hold complex128, by position. */
#include "runtime/atomics.h"
#include "runtime/parallel.h"
#include "stockham.h"

/* A line is multiplied by `before`, and transformed. With `spectrum`, it is multiplied by that and transformed by
 * `back_turns`. Its term i is then multiplied by the ith power of its entry in `twists`, and by `after`, and
 * divided by `divisor`. The terms at position 0 and at `half` of a real signal's spectrum are real. If the input is
 * one, its other terms count twice, since they stand for their mirror images too.
 *
 * Which terms an infinity or a NaN reaches depends on the order of the sums, so either makes the first one NaN. */
TK_PARAMS(fft_params, rows, lines, length, divisor, half, is_half, terms, bytes, line, step, out_is_half, out_terms,
          out_bytes, out_line, out_step);
TK_BUFFERS(fft_buffers,
    void *out TK_LENGTH(rows * out_terms * out_bytes);
    const void *x TK_LENGTH(rows * terms * bytes);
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

/* The lines of a group, one in each lane. Spare lanes repeat the last. */
typedef struct {
    i64 rows[VL], lines[VL], last_line;
} group;

/* A tensor or a table, whose `row_step` is 0. */
typedef struct {
    const void *values;
    i64 row_step, terms, bytes, line, step;
} layout;

/* A term as its parts, lane by lane. */
TK_INLINE double *real_part(term *x, int lane) { return (double *)x + lane; }
TK_INLINE double *imaginary_part(term *x, int lane) { return (double *)x + VL + lane; }

TK_INLINE void move_term(term *x, int lane, char *at, i64 bytes, int stores) {
    double *re = real_part(x, lane), *im = imaginary_part(x, lane);
    if (stores && bytes == 16) ((double *)at)[0] = *re, ((double *)at)[1] = *im;
    else if (stores && bytes == 8) ((float *)at)[0] = (float)*re, ((float *)at)[1] = (float)*im;
    else if (stores) *(float *)at = (float)*re;
    else if (bytes == 16) *re = ((double *)at)[0], *im = ((double *)at)[1];
    else *re = ((float *)at)[0], *im = bytes == 8 ? ((float *)at)[1] : 0;
}

TK_INLINE void move_terms(term *x, i64 length, const group *g, const layout *l, i64 bytes, int stores) {
    const i64 step = l->step, last = g->last_line * l->line, stride = step * bytes;
    uintptr_t at[VL];
    for (int j = 0; j < VL; j++) at[j] = (uintptr_t)l->values + (uintptr_t)((g->rows[j] * l->row_step + g->lines[j] * l->line) * bytes);
    i64 i = 0;
    for (; i < length && last + i * step < l->terms; i++) {
        TK_UNROLL for (int j = 0; j < VL; j++) move_term(x + i, j, (char *)(at[j] + (uintptr_t)(i * stride)), bytes, stores);
    }
    for (; i < length && i * step < l->terms; i++)
        for (int j = 0; j < VL; j++)
            if (g->lines[j] * l->line + i * step < l->terms) move_term(x + i, j, (char *)(at[j] + (uintptr_t)(i * stride)), bytes, stores);
            else if (!stores) *real_part(x + i, j) = *imaginary_part(x + i, j) = 0;
    for (; i < length && !stores; i++) x[i] = (term){vf_splat(0), vf_splat(0)};
}

TK_NOINLINE void load(term *x, i64 length, const group *g, const layout *l) {
    if (l->bytes == 16) move_terms(x, length, g, l, 16, 0);
    else if (l->bytes == 8) move_terms(x, length, g, l, 8, 0);
    else move_terms(x, length, g, l, 4, 0);
}

TK_NOINLINE void store(term *x, i64 length, const group *g, const layout *l) {
    if (l->bytes == 16) move_terms(x, length, g, l, 16, 1);
    else if (l->bytes == 8) move_terms(x, length, g, l, 8, 1);
    else move_terms(x, length, g, l, 4, 1);
}

/* Multiplies the first buffer by a table that has `terms` of the positions in `like`. */
static void multiply(term *buffers[2], i64 length, const group *g, const layout *like, const double *table, i64 terms) {
    if (!table) return;
    const layout factors = {table, 0, terms, 16, like->line, like->step};
    load(buffers[1], length, g, &factors);
    for (i64 i = 0; i < length; i++) buffers[0][i] = times(buffers[0][i], buffers[1][i]);
}

/* The powers lose a few of float64's digits, none of which a float32 holds. */
static void twist(term *buffers[2], i64 length, const group *g, const double *twists, i64 lines) {
    const layout roots = {twists, 0, lines, 16, 1, 1};
    load(buffers[1], 1, g, &roots);
    const term root = *buffers[1];
    term power = root;
    for (i64 i = 1; i < length; i++, power = times(power, root)) buffers[0][i] = times(buffers[0][i], power);
}

/* Leaves the term at a position `share` of its real part. */
static void make_real(term *x, i64 length, const group *g, const layout *l, i64 position, double share) {
    if (l->step == 1 && !g->last_line) {
        x[position] = (term){vf_mul(x[position].re, vf_splat(share)), vf_splat(0)};
        return;
    }
    for (int j = 0; j < VL; j++) {
        const i64 offset = position - g->lines[j] * l->line, i = offset / l->step;
        if (offset >= 0 && offset % l->step == 0 && i < length) *real_part(x + i, j) *= share, *imaginary_part(x + i, j) = 0;
    }
}

static int are_finite(const term *x, i64 length) {
    vm finite = vf_eq(vf_splat(0), vf_splat(0));
    for (i64 i = 0; i < length; i++) finite = vm_and(finite, vf_lt(vf_abs(vf_add(x[i].re, x[i].im)), vf_splat(INFINITY)));
    return vm_all(finite);
}

static void fft_range(const void *context, i64 begin, i64 end, void *scratch) {
    const fft_job *job = context;
    const fft_params p = *job->p;
    const fft_buffers b = *job->b;
    const layout x = {b.x, p.terms, p.terms, p.bytes, p.line, p.step};
    const layout out = {b.out, p.out_terms, p.out_terms, p.out_bytes, p.out_line, p.out_step};
    const double scale = (p.out_bytes == 4 ? 2.0 : 1.0) / (double)p.divisor;
    i64 row = begin * VL / p.lines, line = begin * VL % p.lines;
    for (i64 item = begin; item < end; item++) {
        term *buffers[2] = {scratch, (term *)scratch + p.length};
        group g;
        g.last_line = 0;
        for (int j = 0; j < VL; j++) {
            g.rows[j] = row, g.lines[j] = line, g.last_line = tk_max(g.last_line, line);
            if (line + 1 < p.lines) line++;
            else if (row + 1 < p.rows) row++, line = 0;
        }
        load(buffers[0], p.length, &g, &x);
        if (!are_finite(buffers[0], p.length)) tk_exchange(job->has_non_finite, 1);
        if (p.is_half) make_real(buffers[0], p.length, &g, &x, 0, 0.5);
        if (p.is_half && p.half) make_real(buffers[0], p.length, &g, &x, p.half, 0.5);
        multiply(buffers, p.length, &g, &x, b.before, p.terms);
        transform(buffers, b.turns, p.length, b.radices);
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
    const i64 length = job.p->length, groups = tk_ceil_div(job.p->rows * job.p->lines, VL);
    const int status = tk_parallel_for(groups, tk_grain(8 * VL * length), 2 * length * (i64)sizeof(term), fft_range, &job);
    if (tk_load(&has_non_finite) && job.p->out_bytes == 16) *(double *)job.b->out = NAN;
    else if (tk_load(&has_non_finite)) *(float *)job.b->out = NAN;
    return status;
}

TK_EXPORT(spectral_fft, TK_KERNEL(fft_pass, fft_params, fft_buffers));
