/* Turns a segment's positions into windows: blocks of taps x taps (x taps) pixels that lie inside the image.
 *
 * At the image's edge the fill mode's work goes into the weights: each tap's is added to the pixel of the window
 * that it reads. So the loops that read or write windows check nothing. The few live pixels that no window
 * serves are not `done`, and are taken one by one through `list_taps`. */
#ifndef TK_WARP_WINDOWS_H
#define TK_WARP_WINDOWS_H

#include "coordinates.h"

/* What becomes of a tap that stands for the fill value. */
typedef enum { FILL_IS_DROPPED, FILL_IS_WEIGHED, FILL_IS_LEFT } fill_handling;

/* The pixels that windows may cover. Offsets are 32-bit, and count from the pixel at `first`. */
typedef struct {
    const sample_params *p;
    const float *polynomials;
    i64 first[3], last[3]; /* the starts that a window may have */
    interval inner[3];     /* the positions that have such a window without the fill mode */
    i64 stride[3];
    int32_t last_at; /* the largest offset at which whole vectors can be read, or -1 */
    fill_handling fill;
} region;

typedef struct {
    float positions[3][PADDED];
    int32_t at[PADDED];                     /* each window's offset. All are safe to read if any is done. */
    float weights[2][3][MOST_TAPS][PADDED]; /* and then their slopes */
    float fill_weight[PADDED];              /* only in vectors that are `filled` */
    unsigned live[SEGMENT / VL], done[SEGMENT / VL], filled[SEGMENT / VL]; /* a bit per lane */
} windows;

TK_INLINE void limit_starts(region *r, int axis, i64 first, i64 last) {
    r->first[axis] = first;
    r->last[axis] = last;
    r->inner[axis] = inner_interval(r->p, first, last, (int)r->p->taps);
    if (size_of(r->p, axis) < r->p->taps) r->inner[axis].high = -1;
}

TK_INLINE region whole_image(const sample_params *p, const float *polynomials, i64 pixel_stride, fill_handling fill) {
    region r = {.p = p, .polynomials = polynomials, .fill = fill};
    for (int axis = 0; axis < 3; axis++) {
        limit_starts(&r, axis, 0, tk_max(size_of(p, axis) - p->taps, 0));
        r.stride[axis] = axis ? r.stride[axis - 1] * size_of(p, axis - 1) : pixel_stride;
    }
    return r;
}

/* The offset of a tap within its window. An axis shorter than a window repeats its last pixel, at weight 0. */
TK_INLINE i64 tap_offset(const region *r, int axis, i64 tap) {
    return tk_min(tap, size_of(r->p, axis) - 1) * r->stride[axis];
}

TK_INLINE vi offset_of(const region *r, int axis, vi start) {
    return vi_mul(vi_sub(start, vi_splat((int32_t)r->first[axis])), vi_splat((int32_t)r->stride[axis]));
}

/* The weights of one axis of a vector whose taps are all inside. */
TK_INLINE void store_weights(windows *w, const float *polynomials, int axis, i64 i, vf c, int taps, int orders,
                             int is_derived) {
    const vf fraction = vf_sub(c, vf_from_int(vf_trunc_int(c))), one = vf_splat(1);
    TK_UNROLL for (int order = 0; order < orders; order++)
        TK_UNROLL for (int j = 0; j < taps; j++) {
            const float *own = polynomials + order * ORDER_POLYNOMIALS + axis * AXIS_POLYNOMIALS;
            const vf linear = order ? vf_splat(j ? 1.f : -1.f) : j ? fraction : vf_sub(one, fraction);
            vf_store(w->weights[order][axis][j] + i, taps == 2 && !is_derived ? linear : weight_of(own, j, fraction, taps));
        }
}

/* One axis of a vector that needs the fill mode along it. Returns its share of the offsets. */
TK_INLINE vi fold_axis(windows *w, const region *r, int axis, i64 i, int taps, int orders) {
    const sample_params *p = r->p;
    const i64 v = i / VL;
    const axis_taps t = find_axis_taps(p, vf_load(w->positions[axis] + i), size_of(p, axis), taps);
    const vi start = smaller(vi_max(t.start, vi_splat((int32_t)r->first[axis])), vi_splat((int32_t)r->last[axis]));
    if (!(w->live[v] &= vm_bits(t.live))) return start;
    w->done[v] &= vm_bits(vi_eq(start, t.start));
    for (int order = 0; order < orders; order++) {
        const float *polynomials = r->polynomials + order * ORDER_POLYNOMIALS + axis * AXIS_POLYNOMIALS;
        vf folded[MOST_TAPS], outside = vf_zero();
        TK_UNROLL for (int j = 0; j < taps; j++) folded[j] = vf_zero();
        TK_UNROLL for (int tap = 0; tap < taps; tap++) {
            vf weight = weight_of(polynomials, tap, t.fraction, taps);
            if (order || p->derived >> axis & 1) weight = vf_mul(weight, t.slope);
            const vi place = vi_sub(t.index[tap], start);
            TK_UNROLL for (int j = 0; j < taps; j++)
                folded[j] = vf_add(folded[j], vf_keep(vi_eq(place, vi_splat(j)), weight));
            if (r->fill == FILL_IS_DROPPED) continue;
            const vm is_fill = vm_and(vi_lt(t.index[tap], vi_splat(0)), is_nonzero(weight));
            outside = vf_add(outside, vf_keep(is_fill, weight));
            if (r->fill == FILL_IS_LEFT) w->done[v] &= ~vm_bits(is_fill);
        }
        TK_UNROLL for (int j = 0; j < taps; j++) vf_store(w->weights[order][axis][j] + i, vf_keep(t.live, folded[j]));
        if (r->fill != FILL_IS_WEIGHED) continue;
        const vf before = w->filled[v] ? vf_load(w->fill_weight + i) : vf_zero();
        vf_store(w->fill_weight + i, vf_fma(vf_sub(vf_splat(1), outside), before, outside));
        w->filled[v] = ALL_LANES;
    }
    return offset_of(r, axis, start);
}

TK_INLINE void locate_edge(windows *w, const region *r, i64 i, int taps, int orders) {
    const i64 v = i / VL;
    vi at = vi_splat(0);
    for (int axis = 0; axis < r->p->rank && w->live[v]; axis++) {
        const vf c = vf_load(w->positions[axis] + i);
        if (vm_all(between(c, r->inner[axis].low, r->inner[axis].high))) {
            store_weights(w, r->polynomials, axis, i, c, taps, orders, 1);
            at = vi_add(at, offset_of(r, axis, inner_start(c, taps)));
        } else {
            at = vi_add(at, fold_axis(w, r, axis, i, taps, orders));
        }
    }
    const vm is_safe = vi_lt(at, vi_splat(r->last_at + 1));
    vi_store(w->at + i, vi_select(is_safe, at, vi_splat(0)));
    w->done[v] &= r->last_at < 0 ? 0 : w->live[v] & vm_bits(is_safe);
}

/* The vectors that start at `edges`. Returns whether all their lanes are done. */
TK_INLINE int locate_edges(windows *w, const region *r, const int32_t *edges, int count, int orders) {
    unsigned all = ALL_LANES;
    for (int e = 0; e < count; e++) {
        FOR_TAPS(TAPS, r->p->taps, locate_edge(w, r, edges[e], TAPS, orders));
        all &= w->done[edges[e] / VL];
    }
    return all == ALL_LANES;
}

/* The common case: the vectors whose taps are all inside. Lists where the others start, and returns their count. */
TK_INLINE int locate_inner(windows *w, const region *shared, i64 count, int32_t *edges, int taps, int rank, int orders) {
    const region own = *shared, *r = &own; /* so that no store can change it */
    const vi limit = vi_splat(r->p->derived || r->last_at < 0 ? INT32_MIN : r->last_at + 1);
    int found = 0;
    for (i64 i = 0, v = 0; i < count; i += VL, v++) {
        vf c[3] = {vf_zero(), vf_zero(), vf_zero()};
        vi at = vi_splat(0);
        vm is_inner = vm_first(VL);
        w->live[v] = w->done[v] = ALL_LANES;
        TK_UNROLL for (int axis = 0; axis < rank; axis++) {
            c[axis] = vf_load(w->positions[axis] + i);
            is_inner = vm_and(is_inner, between(c[axis], r->inner[axis].low, r->inner[axis].high));
            at = vi_add(at, offset_of(r, axis, inner_start(c[axis], taps)));
        }
        w->filled[v] = 0;
        if (!vm_all(vm_and(is_inner, vi_lt(at, limit)))) {
            edges[found++] = (int32_t)i;
            continue;
        }
        vi_store(w->at + i, at);
        TK_UNROLL for (int axis = 0; axis < rank; axis++)
            store_weights(w, r->polynomials, axis, i, c[axis], taps, orders, 0);
    }
    return found;
}

/* Finds the windows of `count` <= SEGMENT positions, with their weights, and if `orders` is 2 the slopes too.
 * A dead pixel beside done ones has weight 0. Returns true only if all pixels are done. */
TK_INLINE int locate_windows(windows *w, const region *r, i64 count, int orders) {
    int32_t edges[SEGMENT / VL];
    int found;
    if (r->p->rank == 2) FOR_TAPS(TAPS, r->p->taps, found = locate_inner(w, r, count, edges, TAPS, 2, orders));
    else FOR_TAPS(TAPS, r->p->taps, found = locate_inner(w, r, count, edges, TAPS, 3, orders));
    const int all_done = locate_edges(w, r, edges, found, orders);
    if (count % VL) {
        w->live[count / VL] &= (1u << count % VL) - 1;
        w->done[count / VL] &= (1u << count % VL) - 1;
    }
    return all_done;
}

#endif
