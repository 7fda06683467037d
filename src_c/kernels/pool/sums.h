/* Scaled sums of evenly spaced rows, of which average pooling is made. */
#ifndef TK_POOL_SUMS_H
#define TK_POOL_SUMS_H

#include "kernels/shared/pixels.h"

enum { LONG_RUN = 32, CHUNK = 256, AHEAD = 1024, FAR_AHEAD = 4096 /* bytes */ };

/* `count` rows, `step` elements apart. Row r is weighted by shares[r * share_step], if there are shares. */
typedef struct {
    const void *first;
    i64 step, count;
    const float *shares;
    i64 share_step;
    int distant; /* they lie in the input, which has yet to come from memory */
} rows;

TK_INLINE void sum_vectors(vf *sums, int vectors, rows r, i64 at, i64 lanes, int weighted, i64 dtype) {
    TK_UNROLL for (int v = 0; v < vectors; v++) sums[v] = vf_zero();
    for (i64 i = 0; i < r.count; i++, at += r.step) {
        if (r.distant && vectors > 1)
            TK_UNROLL for (int line = 0; line < vectors * VL * tk_itemsize(dtype); line += 64)
                fetch_at(element(r.first, at, dtype), AHEAD + line);
        TK_UNROLL for (int v = 0; v < vectors; v++) {
            const vf value =
                lanes == VL ? load_as_float(r.first, at + v * VL, dtype) : load_n_as_float(r.first, at, lanes, dtype);
            sums[v] = weighted ? vf_fma(value, vf_splat(r.shares[i * r.share_step]), sums[v]) : vf_add(sums[v], value);
        }
    }
}

/* out[i] = the rows' sum at i, times `scale` and times scales[i] if there are any. */
TK_INLINE void sum_short(float *out, rows r, i64 n, float scale, const float *scales, int weighted, i64 dtype) {
    const vf factor = vf_splat(scale);
    vf sums[4];
    i64 i = 0;
    for (; i + 4 * VL <= n; i += 4 * VL) {
        sum_vectors(sums, 4, r, i, VL, weighted, dtype);
        TK_UNROLL for (int v = 0; v < 4; v++)
            vf_store(out + i + v * VL, vf_mul(sums[v], scales ? vf_mul(factor, vf_load(scales + i + v * VL)) : factor));
    }
    for (; n >= VL && i < n; i += VL) {
        i = tk_min(i, n - VL); /* the last vector overlaps the one before */
        sum_vectors(sums, 1, r, i, VL, weighted, dtype);
        vf_store(out + i, vf_mul(sums[0], scales ? vf_mul(factor, vf_load(scales + i)) : factor));
    }
    if (n < VL) {
        sum_vectors(sums, 1, r, 0, n, weighted, dtype);
        vf_store_n(out, vf_mul(sums[0], scales ? vf_mul(factor, vf_load_n(scales, n)) : factor), n);
    }
}

static void sum_rows(float *out, const rows *r, i64 n, float scale, const float *scales, i64 dtype) {
    if (r->count <= LONG_RUN) {
        if (r->shares) sum_short(out, *r, n, scale, scales, 1, TK_F32);
        else FOR_DTYPE(T, dtype, sum_short(out, *r, n, scale, scales, 0, T));
        return;
    }
    /* Halving a long run keeps the rounding error from growing with its length. */
    const i64 half = r->count / 2;
    for (i64 i = 0; i < n; i += CHUNK) {
        float parts[2 * CHUNK];
        const i64 size = tk_min(CHUNK, n - i);
        const rows a = {element(r->first, i, dtype), r->step, half, r->shares, r->share_step, 0},
                   both = {parts, CHUNK, 2, NULL, 0, 0};
        const rows b = {element(a.first, half * r->step, dtype),
                        r->step,
                        r->count - half,
                        r->shares ? r->shares + half * r->share_step : NULL,
                        r->share_step,
                        0};
        sum_rows(parts, &a, size, 1, NULL, dtype);
        sum_rows(parts + CHUNK, &b, size, 1, NULL, dtype);
        sum_rows(out + i, &both, size, scale, scales ? scales + i : NULL, TK_F32);
    }
}

/* The sum of a window of `taps`, of which `r` is the part inside the input, from tap `before` on. It is halved
 * where the whole window would be, so it has the bits of the dense sum over a zero-padded row. */
static void sum_clipped_window(float *out, rows r, i64 before, i64 taps, i64 n, float scale) {
    if (taps <= LONG_RUN || r.count <= 1) {
        sum_rows(out, &r, n, scale, NULL, TK_F32);
        return;
    }
    const i64 half = taps / 2, left = tk_min(tk_max(half - before, 0), r.count);
    for (i64 i = 0; i < n; i += CHUNK) {
        float parts[2 * CHUNK];
        const i64 size = tk_min(CHUNK, n - i);
        const rows a = {.first = element(r.first, i, TK_F32), .step = r.step, .count = left};
        const rows b = {.first = left < r.count ? element(a.first, left * r.step, TK_F32) : a.first,
                        .step = r.step, .count = r.count - left};
        const rows both = {.first = parts, .step = CHUNK, .count = 2};
        sum_clipped_window(parts, a, before, half, size, 1);
        sum_clipped_window(parts + CHUNK, b, tk_max(before - half, 0), taps - half, size, 1);
        sum_rows(out + i, &both, size, scale, NULL, TK_F32);
    }
}

/* The commonest windows are so small that loops over their taps would cost more than the sums. */
enum { FEW = 3 };

/* Up to FEW rows of floats in each of up to FEW planes, for each of `repeats` results. */
typedef struct {
    rows plane, row; /* `plane.first` is the first of all. Either both have shares, or neither */
    float scale;
    const float *scales;
    i64 repeats, in_pitch, out_pitch, share_pitch; /* from each result to the next */
    i64 first_fresh, in_ahead;                     /* rows from this one are prefetched, by so many bytes */
    int stream;                                    /* only for a single plane */
} grid;

/* In the order of a sum over planes and then one over rows. A single plane's share is part of the scale. */
TK_INLINE vf grid_vector(const float *at, const grid *g, const vf *plane_shares, const vf *row_shares, int planes,
                         int row_count, int weighted) {
    vf total = vf_zero();
    TK_UNROLL for (int r = 0; r < row_count; r++) {
        vf sum = vf_zero();
        TK_UNROLL for (int z = 0; z < planes; z++) {
            const vf value = vf_load(at + (z * g->plane.step + r * g->row.step));
            sum = weighted && planes > 1 ? vf_fma(value, plane_shares[z], sum) : z ? vf_add(sum, value) : value;
        }
        if (r >= g->first_fresh)
            TK_UNROLL for (int z = 0; z < planes; z++) fetch_at(at + (z * g->plane.step + r * g->row.step), g->in_ahead);
        total = weighted ? vf_fma(sum, row_shares[r], total) : vf_add(total, sum);
    }
    return total;
}

TK_INLINE void sum_sized_grid(float *out, const grid *shared, i64 n, int planes, int row_count, int weighted) {
    const grid own = *shared, *g = &own; /* so that no store can change it */
    const vf factor = vf_splat(g->scale);
    vf plane_shares[FEW], row_shares[FEW];
    TK_UNROLL for (int z = 0; z < planes; z++)
        plane_shares[z] = vf_splat(weighted ? g->plane.shares[z * g->plane.share_step] : 1);
    for (i64 k = 0; k < g->repeats; k++) {
        const float *first = (const float *)g->plane.first + k * g->in_pitch;
        float *to = out + k * g->out_pitch;
        TK_UNROLL for (int r = 0; r < row_count; r++)
            row_shares[r] = vf_splat(weighted ? g->row.shares[k * g->share_pitch + r * g->row.share_step] : 1);
        for (i64 i = 0, last = n - VL;; i = tk_min(i + VL, last)) { /* the last vector overlaps the one before */
            const vf sum = grid_vector(first + i, g, plane_shares, row_shares, planes, row_count, weighted);
            const vf result = vf_mul(sum, g->scales ? vf_mul(factor, vf_load(g->scales + i)) : factor);
            if (planes == 1) put_vector(to + i, vf_bits(result), g->stream, FAR_AHEAD);
            else vf_store(to + i, result);
            if (i == last) break;
        }
    }
}

/* Runs a statement with `name` a compile-time constant equal to `count`, which is from 1 to FEW. */
#define FOR_FEW(name, count, ...)  \
    do {                           \
        if ((count) == 1) {        \
            enum { name = 1 };     \
            __VA_ARGS__;           \
        } else if ((count) == 2) { \
            enum { name = 2 };     \
            __VA_ARGS__;           \
        } else {                   \
            enum { name = 3 };     \
            __VA_ARGS__;           \
        }                          \
    } while (0)

/* The same sums for rows that are shorter than a vector. */
static void sum_short_grid(float *out, const grid *g, i64 n) {
    const vf factor = g->scales ? vf_mul(vf_splat(g->scale), vf_load_n(g->scales, n)) : vf_splat(g->scale);
    const float *shares = g->row.shares;
    for (i64 k = 0; k < g->repeats; k++) {
        vf total = vf_zero();
        for (i64 r = 0; r < g->row.count; r++) {
            const i64 at = k * g->in_pitch + r * g->row.step;
            vf sum;
            if (g->plane.count == 1) sum = vf_load_n((const float *)g->plane.first + at, n);
            else sum_vectors(&sum, 1, g->plane, at, n, shares != NULL, TK_F32);
            total = shares ? vf_fma(sum, vf_splat(shares[k * g->share_pitch + r * g->row.share_step]), total)
                           : vf_add(total, sum);
        }
        vf_store_n(out + k * g->out_pitch, vf_mul(total, factor), n);
    }
}

TK_NOINLINE void sum_grid(float *out, const grid *g, i64 n) {
    if (n < VL) sum_short_grid(out, g, n);
    else if (g->row.shares) FOR_FEW(P, g->plane.count, FOR_FEW(R, g->row.count, sum_sized_grid(out, g, n, P, R, 1)));
    else FOR_FEW(P, g->plane.count, FOR_FEW(R, g->row.count, sum_sized_grid(out, g, n, P, R, 0)));
}

#endif
