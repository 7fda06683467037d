/* What every kernel of the family does to positions, and how it cuts a row into segments. */
#ifndef TK_WARP_FILL_MODES_H
#define TK_WARP_FILL_MODES_H

#include "kernels/shared/taps.h"

enum { SEGMENT = 1024, SHORT_SEGMENT = 256, TILE_ROWS = 32, ALL_LANES = (1 << VL) - 1 };
enum { PADDED = SEGMENT + 80 }; /* arrays a whole page apart would share their places in the cache */

TK_INLINE vf columns_from(i64 column) { return vf_add(vf_iota(), vf_splat((float)column)); }
TK_INLINE vm is_finite(vf v) { return vf_lt(vf_abs(v), vf_splat(INFINITY)); }
TK_INLINE vm is_nonzero(vf v) { return vm_not(vf_eq(v, vf_zero())); }

/* Takes whole periods from finite positions that are too large to divide exactly. Signs are kept. */
TK_INLINE vf reduce_huge(vf c, float period) {
    const float huge = 1 << 22;
    if (vm_all(vf_lt(vf_abs(c), vf_splat(huge)))) return c;
    float lanes[VL];
    vf_store(lanes, c);
    for (int i = 0; i < VL; i++)
        if (fabsf(lanes[i]) >= huge) lanes[i] = fmodf(lanes[i], period);
    return vf_load(lanes);
}

/* Brings positions into [0, size - 1], for every fill mode but the constant one. */
TK_INLINE vf move_inside(vf c, i64 size, i64 fill_mode, vf *slope) {
    const vf zero = vf_zero(), one = vf_splat(1), n = vf_splat((float)size), last = vf_sub(n, one);
    if (fill_mode == TK_FILL_REFLECT) c = reduce_huge(c, 2 * (float)size);
    const vm negative = vf_lt(c, zero);
    *slope = one;
    if (fill_mode == TK_FILL_REFLECT) {
        const vf period = vf_add(n, n);
        vf m = vf_select(negative, vf_sub(vf_neg(one), c), c);
        m = vf_sub(m, vf_mul(period, vf_floor(vf_div(m, period))));
        const vm back = vf_le(n, m);
        *slope = vf_mul(vf_select(negative, vf_neg(one), one), vf_select(back, vf_neg(one), one));
        c = vf_select(back, vf_sub(vf_add(n, last), m), m);
    } else if (fill_mode == TK_FILL_WRAP && size > 1) {
        const vf turns = vf_floor(vf_div(vf_abs(c), last));
        const vf above = vf_select(vf_lt(last, c), vf_sub(c, vf_mul(n, turns)), c);
        c = vf_select(negative, vf_add(c, vf_mul(n, vf_add(turns, one))), above);
    }
    const vm inside = vm_and(vf_le(zero, c), vf_lt(c, last));
    *slope = vf_keep(inside, *slope);
    return vf_select(inside, c, vf_keep(vf_le(last, c), last));
}

TK_INLINE vm between(vf c, float low, float high) { return vm_and(vf_le(vf_splat(low), c), vf_lt(c, vf_splat(high))); }

#endif
