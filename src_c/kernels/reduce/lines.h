/* What the kernels share that work along the middle axis of a float tensor (outer, size, inner).
 * A line is the `size` values at one (outer, inner). */
#ifndef TK_LINES_H
#define TK_LINES_H

#include "runtime/parallel.h"
#include "simd/simd.h"

/* Values of a contiguous line that are added in float before the total moves to a double. */
enum { LINE_BLOCK = 256 * VL };

TK_INLINE float identity(int op) { return op == TK_SUM ? 0 : op == TK_MAXIMUM ? -INFINITY : INFINITY; }

TK_INLINE vf combine(int op, vf a, vf b) {
    return op == TK_SUM ? vf_add(a, b) : op == TK_MAXIMUM ? vf_max_nan(a, b) : vf_min_nan(a, b);
}

TK_INLINE double combine_one(int op, double a, double b) {
    if (op == TK_SUM) return a + b;
    return a != a || (op == TK_MAXIMUM ? a > b : a < b) ? a : b;
}

/* Halves the lanes until one is left. */
TK_INLINE float combine_lanes(int op, vf v) {
    float lanes[VL];
    TK_UNROLL
    for (int left = VL; left > 1; left /= 2) v = combine(op, vf_evens(v, v), vf_odds(v, v));
    vf_store(lanes, v);
    return lanes[0];
}

TK_INLINE vf load_some(const float *p, i64 n) { return n >= VL ? vf_load(p) : vf_load_n(p, n); }

TK_INLINE void store_some(float *p, vf v, i64 n) {
    if (n >= VL) vf_store(p, v);
    else vf_store_n(p, v, n);
}

/* Combines n >= 1 contiguous values. */
TK_INLINE float combine_block(int op, const float *x, i64 n) {
    const vf none = vf_splat(identity(op));
    vf total = none;
    i64 i = 0;
    if (n >= 8 * VL) {
        vf parts[8];
        TK_UNROLL
        for (int k = 0; k < 8; k++) parts[k] = vf_load(x + k * VL);
        for (i = 8 * VL; i + 8 * VL <= n; i += 8 * VL) {
            TK_UNROLL
            for (int k = 0; k < 8; k++) parts[k] = combine(op, parts[k], vf_load(x + i + k * VL));
        }
        TK_UNROLL
        for (int k = 0; k < 4; k++) parts[k] = combine(op, parts[k], parts[k + 4]);
        total = combine(op, combine(op, parts[0], parts[1]), combine(op, parts[2], parts[3]));
    }
    for (; i + VL <= n; i += VL) total = combine(op, total, vf_load(x + i));
    if (i < n) total = combine(op, total, vf_select(vm_first(n - i), vf_load_n(x + i, n - i), none));
    return combine_lanes(op, total);
}

/* VL short lines side by side, one in each lane. */
typedef struct {
    i64 start;       /* the element where the first begins */
    int32_t at[VL];  /* the bytes from there to each one's beginning */
} line_group;

/* The lines from `first` on. Lanes past the last line repeat it. */
TK_INLINE void group_lines(line_group *group, i64 first, i64 lines, i64 size, i64 inner) {
    i64 column = inner == 1 ? 0 : first % inner, at = 0;
    group->start = (first - column) * size + column;
    if (inner == 1 && first + VL <= lines) {
        vi_store(group->at, vi_mul(vi_iota(), vi_splat((int32_t)(4 * size))));
        return;
    }
    for (int lane = 0; lane < VL; lane++) {
        group->at[lane] = (int32_t)(4 * at);
        if (first + lane + 1 >= lines) continue;
        if (++column < inner) at++;
        else column = 0, at += (size - 1) * inner + 1;
    }
}

TK_INLINE vf group_load(const line_group *group, const float *x, i64 offset) {
    return vf_from_bits(vi_gather(x + group->start + offset, group->at));
}

#endif
