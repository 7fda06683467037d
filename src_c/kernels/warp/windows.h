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

TK_INLINE region whole_image(const sample_params *p, const float *polynomials, i64 pixel_stride, fill_handling fill) {
    region r = {.p = p, .polynomials = polynomials, .fill = fill};
    for (int axis = 0; axis < 3; axis++) {
        r.last[axis] = tk_max(size_of(p, axis) - p->taps, 0);
        r.stride[axis] = axis ? r.stride[axis - 1] * size_of(p, axis - 1) : pixel_stride;
    }
    return r;
}

/* The offset of a tap within its window. An axis shorter than a window repeats its last pixel, at weight 0. */
TK_INLINE i64 tap_offset(const region *r, int axis, i64 tap) {
    return tk_min(tap, size_of(r->p, axis) - 1) * r->stride[axis];
}

TK_INLINE void add_offsets(windows *w, const region *r, int axis, i64 i, vi start) {
    const vi offset = vi_mul(vi_sub(start, vi_splat((int32_t)r->first[axis])), vi_splat((int32_t)r->stride[axis]));
    vi_store(w->at + i, axis ? vi_add(vi_load(w->at + i), offset) : offset);
}

/* One axis of a vector that is not all inner. */
TK_INLINE void fold_vector(windows *w, const region *r, int axis, i64 i, int taps, int orders) {
    const sample_params *p = r->p;
    const i64 v = i / VL;
    const axis_taps t = find_axis_taps(p, vf_load(w->positions[axis] + i), size_of(p, axis), taps);
    const vi start = smaller(vi_max(t.start, vi_splat((int32_t)r->first[axis])), vi_splat((int32_t)r->last[axis]));
    add_offsets(w, r, axis, i, start);
    if (!(w->live[v] &= vm_bits(t.live))) return;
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
}

/* One axis of the vectors that start at `edges`. */
TK_NOINLINE void fold_vectors(windows *w, const region *r, int axis, const int32_t *edges, int count, int orders) {
    FOR_TAPS(TAPS, r->p->taps, for (int e = 0; e < count; e++) fold_vector(w, r, axis, edges[e], TAPS, orders));
}

/* One axis of the vectors that are all inner. Lists where the others start, and returns how many they are. */
TK_INLINE int locate_inner_axis(windows *w, const region *r, int axis, i64 count, int32_t *edges, int taps, int orders) {
    const interval inner = inner_interval(r->p, r->first[axis], r->last[axis], taps);
    const float high = size_of(r->p, axis) < taps ? -1 : inner.high, *positions = w->positions[axis];
    const vi stride = vi_splat((int32_t)r->stride[axis]), first = vi_splat((int32_t)r->first[axis]);
    float polynomials[2][AXIS_POLYNOMIALS], *weights = w->weights[0][axis][0];
    TK_UNROLL for (int order = 0; order < orders; order++)
        memcpy(polynomials[order], r->polynomials + order * ORDER_POLYNOMIALS + axis * AXIS_POLYNOMIALS,
               (size_t)taps * 4 * sizeof(float));
    int found = 0;
    for (i64 i = 0; i < count; i += VL) {
        const vf c = vf_load(positions + i);
        if (!vm_all(between(c, inner.low, high))) {
            edges[found++] = (int32_t)i;
            continue;
        }
        const vi offset = vi_mul(vi_sub(inner_start(c, taps), first), stride);
        vi_store(w->at + i, axis ? vi_add(vi_load(w->at + i), offset) : offset);
        const vf fraction = vf_sub(c, vf_from_int(vf_trunc_int(c)));
        TK_UNROLL for (int order = 0; order < orders; order++)
            TK_UNROLL for (int j = 0; j < taps; j++)
                vf_store(weights + (order * 3 * MOST_TAPS + j) * PADDED + i,
                         weight_of(polynomials[order], j, fraction, taps));
    }
    return found;
}

/* Finds the windows of `count` <= SEGMENT positions, with their weights, and if `orders` is 2 the slopes too.
 * A dead pixel beside done ones has weight 0. Returns whether all pixels are done. */
TK_INLINE int locate_windows(windows *w, const region *r, i64 count, int orders) {
    const sample_params *p = r->p;
    const i64 vectors = tk_ceil_div(count, VL);
    const unsigned last_lanes = ALL_LANES >> (vectors * VL - count);
    for (i64 v = 0; v < vectors; v++) {
        w->live[v] = w->done[v] = ALL_LANES;
        w->filled[v] = 0;
    }
    w->live[vectors - 1] = last_lanes;
    for (int axis = 0; axis < p->rank; axis++) {
        int32_t edges[SEGMENT / VL];
        int found;
        FOR_TAPS(TAPS, p->taps, found = locate_inner_axis(w, r, axis, count, edges, TAPS, orders));
        if (found) fold_vectors(w, r, axis, edges, found, orders);
    }
    unsigned all = ALL_LANES;
    const vi limit = vi_splat(r->last_at + 1);
    for (i64 v = 0; v < vectors; v++) {
        const vi at = vi_load(w->at + v * VL);
        const vm is_safe = vi_lt(at, limit);
        if (!vm_all(is_safe)) vi_store(w->at + v * VL, vi_select(is_safe, at, vi_splat(0)));
        w->done[v] &= r->last_at < 0 ? 0 : w->live[v] & vm_bits(is_safe);
        all &= v + 1 < vectors ? w->done[v] : w->done[v] | ~last_lanes;
    }
    return all == ALL_LANES;
}

#endif
