/* The positions that output pixels read, from a field or a matrix, and the taps of each. The arithmetic
 * follows tensorkit/geometry/sampling.py step by step. Axes are numbered as in a position: x, y, z. */
#ifndef TK_WARP_COORDINATES_H
#define TK_WARP_COORDINATES_H

#include "runtime/parallel.h"
#include "fill_modes.h"

/* The `points` of each result are walked in `rows` of `pitch`, of which a field's last may be short.
 * `entries` is 0 for a field, and `map_size` counts the floats of one field or matrix. `taps` is per axis.
 * With `moves`, the fill mode moves each position inside as geometry/warp.py does, and taps are clamped.
 * `derived` has a bit for each axis whose weights are derivatives. */
TK_PARAMS(sample_params, rank, batch, depth, height, width, channels, points, rows, pitch, out_height, maps, entries,
          map_size, taps, fill_mode, moves, derived, dtype, out_dtype, stream);

/* `polynomials` is [order][axis][tap][power]: the weights, and then their slopes. */
enum { MOST_TAPS = 4, AXIS_POLYNOMIALS = MOST_TAPS * 4, ORDER_POLYNOMIALS = 3 * AXIS_POLYNOMIALS };

TK_INLINE i64 size_of(const sample_params *p, int axis) { return axis == 0 ? p->width : axis == 1 ? p->height : p->depth; }
TK_INLINE i64 row_length(const sample_params *p, i64 row) { return tk_min(p->pitch, p->points - row * p->pitch); }

TK_INLINE const float *map_of(const sample_params *p, const float *coordinates, i64 image) {
    return coordinates + (p->maps > 1 ? image * p->map_size : 0);
}

/* A 64-bit division takes several times as long on older CPUs. */
TK_INLINE i64 quotient(i64 a, i64 b) { return (a | b) >> 32 ? a / b : (i64)((uint32_t)a / (uint32_t)b); }

/* Line `i` of a matrix along one output row: its value at a column is step * column + start. */
typedef struct {
    float step, start;
} line;

TK_INLINE line matrix_line(const sample_params *p, const float *matrix, int i, float y, float z) {
    const float *a = matrix + i * (p->rank + 1);
    const line l = {a[0], a[1] * y + (p->rank == 3 ? a[2] * z + a[3] : i == 2 ? 1 : a[2])};
    return l;
}

TK_INLINE vf line_at(line l, vf columns) { return vf_add(vf_mul(vf_splat(l.step), columns), vf_splat(l.start)); }

TK_INLINE line denominator_line(const sample_params *p, const float *matrix, float y, float z) {
    const line one = {0, 1};
    return p->entries == 12 ? one : matrix_line(p, matrix, (int)p->rank, y, z);
}

/* Splits VL positions into their axes. For a volume it reads one float more. */
TK_INLINE void split_positions(float *to, const float *field, i64 rank) {
    if (rank == 2) {
        const vf a = vf_load(field), b = vf_load(field + VL);
        vf_store(to, vf_evens(a, b));
        vf_store(to + PADDED, vf_odds(a, b));
    } else {
        static const int32_t quads[4] = {0, 48, 96, 144};
        vi v[4];
        TK_UNROLL for (int j = 0; j < 4; j++) v[j] = vi_gather_quads(field + 3 * j, quads, 1);
        vi_quad_transpose(v);
        TK_UNROLL for (int axis = 0; axis < 3; axis++) vi_store(to + axis * PADDED, v[axis]);
    }
}

TK_INLINE void read_field(float *to, const float *field, i64 count, i64 readable, i64 ahead, i64 rank) {
    const i64 whole = tk_min(count, readable - VL); /* a vector that starts here ends before the field does */
    i64 i = 0;
    for (; i < whole; i += VL) {
        TK_UNROLL for (int j = 0; j < rank * VL; j += 16) fetch_at(field + i * rank + j, ahead);
        split_positions(to + i, field + i * rank, rank);
    }
    if (i < count) {
        float last[3 * VL + 1] = {0};
        memcpy(last, field + i * rank, (size_t)((count - i) * rank) * sizeof(float));
        split_positions(to + i, last, rank);
    }
}

/* Writes `count` positions from (column, row), and more up to a whole vector. Axes lie PADDED apart.
 * The field is prefetched `ahead` positions on. A matrix gives only the axes in [first_axis, end_axis). */
TK_NOINLINE void find_axes(float *to, const sample_params *p, const float *map, i64 column, i64 row, i64 count, i64 ahead,
                           int first_axis, int end_axis) {
    if (!p->entries) {
        const i64 first = row * p->pitch + column;
        if (p->rank == 2) read_field(to, map + 2 * first, count, p->points - first, 8 * ahead, 2);
        else read_field(to, map + 3 * first, count, p->points - first, 12 * ahead, 3);
        return;
    }
    const i64 slice = p->rank == 3 ? quotient(row, p->out_height) : 0;
    const float y = (float)(row - slice * p->out_height), z = (float)slice;
    const line k = denominator_line(p, map, y, z);
    const int is_affine = k.step == 0 && k.start == 1;
    to += first_axis * PADDED;
    for (int axis = first_axis; axis < end_axis; axis++, to += PADDED) {
        const line l = matrix_line(p, map, axis, y, z);
        vf columns = columns_from(column);
        if (is_affine)
            for (i64 i = 0; i < count; i += VL, columns = vf_add(columns, vf_splat(VL)))
                vf_store(to + i, line_at(l, columns));
        else
            for (i64 i = 0; i < count; i += VL, columns = vf_add(columns, vf_splat(VL)))
                vf_store(to + i, vf_div(line_at(l, columns), line_at(k, columns)));
    }
}

TK_INLINE void find_positions(float *to, const sample_params *p, const float *map, i64 column, i64 row, i64 count,
                              i64 ahead) {
    find_axes(to, p, map, column, row, count, ahead, 0, (int)p->rank);
}

/* The taps of VL positions along one axis. */
typedef struct {
    vi index[MOST_TAPS]; /* the pixel that each reads, or -1 for the fill value */
    vi start;            /* of a window of `taps` pixels that holds them all, unless it is on a periodic seam */
    vf fraction, slope;  /* `slope` is that of the fraction against the position */
    vm live;
} axis_taps;

TK_INLINE vi smaller(vi a, vi b) { return vi_select(vi_lt(a, b), a, b); }

TK_INLINE vi modulo(vi i, int32_t period) {
    const vi n = vi_splat(period), zero = vi_splat(0);
    const vi turns = vf_trunc_int(vf_floor(vf_div(vf_from_int(i), vf_splat((float)period))));
    const vi r = vi_sub(i, vi_mul(turns, n)); /* the quotient was rounded, so this can be one period off */
    return vi_select(vi_lt(r, zero), vi_add(r, n), vi_select(vi_lt(r, n), r, vi_sub(r, n)));
}

TK_INLINE axis_taps find_axis_taps(const sample_params *p, vf c, i64 size, int taps) {
    enum { MARGIN = 3 };
    const int32_t n = (int32_t)size;
    const vi zero = vi_splat(0), one = vi_splat(1), last = vi_splat(n - 1);
    const float reach = taps == 4 ? 2 : 1;
    i64 mode = p->fill_mode;
    axis_taps t;
    t.live = mode == TK_FILL_CONSTANT ? between(c, -reach, (float)(n - 1) + reach) : is_finite(c);
    t.slope = vf_splat(1);
    c = vf_keep(t.live, c);
    if (p->moves && mode != TK_FILL_CONSTANT) {
        c = move_inside(c, n, mode, &t.slope);
        mode = TK_FILL_NEAREST;
    } else if (mode == TK_FILL_NEAREST) {
        c = vf_min(vf_max(c, vf_splat(-MARGIN)), vf_splat((float)(n - 1 + MARGIN)));
    } else if (mode != TK_FILL_CONSTANT) {
        c = reduce_huge(c, 2 * (float)n);
    }
    vf whole = vf_floor(taps == 1 ? vf_add(c, vf_splat(0.5f)) : c);
    t.fraction = taps == 1 ? vf_zero() : vf_sub(c, whole);
    const vm rounded_up = vf_eq(t.fraction, vf_splat(1));
    whole = vf_add(whole, vf_keep(rounded_up, vf_splat(1)));
    t.fraction = vf_keep(vm_not(rounded_up), t.fraction);

    vi i = vi_sub(vf_trunc_int(whole), vi_splat(taps == 4));
    t.start = vi_max(i, zero);
    if (mode == TK_FILL_CONSTANT || mode == TK_FILL_NEAREST) {
        TK_UNROLL for (int j = 0; j < taps; j++, i = vi_add(i, one)) {
            const vi clamped = smaller(vi_max(i, zero), last);
            t.index[j] = mode == TK_FILL_NEAREST ? clamped : vi_select(vi_eq(clamped, i), i, vi_splat(-1));
        }
    } else {
        const int32_t period = mode == TK_FILL_REFLECT ? 2 * n : n;
        t.start = i = modulo(i, period);
        TK_UNROLL for (int j = 0; j < taps; j++) {
            t.index[j] = mode == TK_FILL_REFLECT ? smaller(i, vi_sub(vi_splat(period - 1), i)) : i;
            if (mode == TK_FILL_REFLECT) t.start = smaller(t.start, t.index[j]);
            i = vi_select(vi_eq(i, vi_splat(period - 1)), zero, vi_add(i, one));
        }
    }
    if (mode != TK_FILL_PERIODIC || n <= taps) t.start = smaller(t.start, vi_splat(n > taps ? n - taps : 0));
    return t;
}

/* Runs a statement with `name` a compile-time constant equal to `taps`. */
#define FOR_TAPS(name, taps, ...) \
    do {                          \
        if ((taps) == 2) {        \
            enum { name = 2 };    \
            __VA_ARGS__;          \
        } else if ((taps) == 4) { \
            enum { name = 4 };    \
            __VA_ARGS__;          \
        } else {                  \
            enum { name = 1 };    \
            __VA_ARGS__;          \
        }                         \
    } while (0)

/* The positions whose window starts in [first, last] and needs no fill mode lie in [low, high). */
typedef struct {
    float low, high;
} interval;

TK_INLINE interval inner_interval(const sample_params *p, i64 first, i64 last, int taps) {
    /* With one tap, a position that rounds inside from outside may yet be moved elsewhere. */
    const float lead = taps == 4 ? 1 : 0, trail = taps != 1 ? 1 : p->moves ? 0 : 0.25f;
    const interval inner = {(float)first + lead, (float)last + lead + trail};
    return inner;
}

/* The start of the window of such a position. */
TK_INLINE vi inner_start(vf c, int taps) {
    return taps == 1 ? vf_trunc_int(vf_add(c, vf_splat(0.5f))) : vi_sub(vf_trunc_int(c), vi_splat(taps == 4));
}

TK_INLINE vf weight_of(const float *polynomials, int tap, vf fraction, int taps) {
    vf w = vf_splat(polynomials[4 * tap + taps - 1]);
    TK_UNROLL for (int power = taps - 2; power >= 0; power--)
        w = vf_fma(w, fraction, vf_splat(polynomials[4 * tap + power]));
    return w;
}

/* Every tap of VL positions, for pixels that are done one by one. Images have one tap along z. */
typedef struct {
    int32_t index[3][MOST_TAPS][VL], start[3][VL];
    float weight[2][3][MOST_TAPS][VL], fraction[3][VL]; /* weight[1] holds the slopes */
    int taps[3];
} tap_table;

TK_NOINLINE void list_taps(tap_table *table, const sample_params *p, const float *polynomials, const float *positions) {
    for (int axis = 0; axis < p->rank; axis++)
        FOR_TAPS(TAPS, p->taps, {
            const axis_taps t = find_axis_taps(p, vf_load(positions + axis * PADDED), size_of(p, axis), TAPS);
            const float *own = polynomials + axis * AXIS_POLYNOMIALS;
            table->taps[axis] = TAPS;
            vi_store(table->start[axis], t.start);
            vf_store(table->fraction[axis], t.fraction);
            TK_UNROLL for (int j = 0; j < TAPS; j++) {
                const vf slope = weight_of(own + ORDER_POLYNOMIALS, j, t.fraction, TAPS);
                const vf weight = weight_of(own, j, t.fraction, TAPS);
                vi_store(table->index[axis][j], t.index[j]);
                vf_store(table->weight[0][axis][j], p->derived >> axis & 1 ? vf_mul(weight, t.slope) : weight);
                vf_store(table->weight[1][axis][j], vf_mul(slope, t.slope));
            }
        });
    if (p->rank == 3) return;
    table->taps[2] = 1;
    vi_store(table->start[2], vi_splat(0));
    vi_store(table->index[2][0], vi_splat(0));
    vf_store(table->fraction[2], vf_zero());
    vf_store(table->weight[0][2][0], vf_splat(1));
    vf_store(table->weight[1][2][0], vf_zero());
}

#endif
