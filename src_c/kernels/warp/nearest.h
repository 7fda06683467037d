/* Nearest sampling for the warp. It only copies, so it leaves no live pixel to finish. */
#ifndef TK_WARP_NEAREST_H
#define TK_WARP_NEAREST_H

#include "positions.h"

/* Half a pixel on from the position of each of `columns`, so that truncating rounds it. */
TK_INLINE position shifted(const row_map *map, vf columns) {
    position at = project(map, columns);
    at.x = vf_add(at.x, vf_splat(0.5f));
    at.y = vf_add(at.y, vf_splat(0.5f));
    return at;
}

TK_INLINE int all_inside(position at, float left, float right, float top, float bottom) {
    return vm_all(vm_and(between(at.x, left, right), between(at.y, top, bottom)));
}

/* Stores the offsets of the pixels from `first` for as long as whole vectors lie inside, and returns
 * where that ends. Under an affine map a position only moves one way along a row, rounding
 * included, so two vectors inside vouch for all between them. */
TK_INLINE i64 locate_run(int32_t *offsets, const source *s, row_map map, i64 column, i64 first, i64 count, int affine,
                         i64 bytes) {
    /* A position within half a pixel outside would round inside, but "wrap" sends it elsewhere. */
    const float margin = s->p->fill_mode == TK_FILL_WRAP, right = (float)s->p->width - margin;
    const float top = (float)s->first_row + margin, bottom = s->safe_row + 1 - margin;
    const vi row_bytes = vi_splat((int32_t)s->row_bytes),
             origin = vi_splat((int32_t)(uint32_t)(s->first_row * s->row_bytes));
    map.affine = affine;
    vf columns = columns_from(column + first);
    i64 end = tk_round_up(count, VL);
    if (affine) {
        position at = shifted(&map, columns);
        if (!all_inside(at, margin, right, top, bottom)) return first;
        while (!all_inside(shifted(&map, columns_from(column + end - VL)), margin, right, top, bottom)) end -= VL;
    }
    for (i64 i = first; i < end; i += VL, columns = vf_add(columns, vf_splat(VL))) {
        const position at = shifted(&map, columns);
        if (!affine && !all_inside(at, margin, right, top, bottom)) return i;
        const vi across = bytes == 1 ? vf_trunc_int(at.x) : vi_mul(vf_trunc_int(at.x), vi_splat((int32_t)bytes));
        vi_store(offsets + i, vi_sub(vi_add(vi_mul(vf_trunc_int(at.y), row_bytes), across), origin));
    }
    return end;
}

/* A vector of pixels of any kind. Returns which are live; the others are copied from `fill_pixels`. */
TK_INLINE unsigned copy_checked(char *out, const source *s, const row_map *map, i64 column, const char *fill_pixels,
                                i64 bytes) {
    const warp_params *p = s->p;
    position at = project(map, columns_from(column));
    vm live = p->fill_mode == TK_FILL_CONSTANT ? vm_first(VL) : apply_fill_mode(p, &at.x, &at.y);
    const vf x = vf_add(at.x, vf_splat(0.5f)), y = vf_add(at.y, vf_splat(0.5f));
    live = vm_and(live, vm_and(between(x, 0, (float)p->width), between(y, 0, (float)p->height)));
    const unsigned bits = vm_bits(live);
    if (!bits) {
        memcpy(out, fill_pixels, (size_t)(VL * bytes));
        return 0;
    }
    int32_t xs[VL], ys[VL];
    vi_store(xs, vf_trunc_int(vf_keep(live, x)));
    vi_store(ys, vf_trunc_int(vf_keep(live, y)));
    for (i64 j = 0; j < VL; j++) {
        const char *from[2] = {fill_pixels, s->pixels + ys[j] * s->row_bytes + xs[j] * bytes};
        memcpy(out + j * bytes, from[bits >> j & 1], (size_t)bytes);
    }
    return bits;
}

/* Copies `span` >= `bytes` bytes per pixel: the next pixel overwrites the excess. */
TK_INLINE void copy_nearest(char *out, const source *s, segment *g, i64 column, i64 count, const reader *r,
                            const char *fill_pixels, i64 bytes, i64 span) {
    const row_map map = map_row(s->matrix, r->row);
    const char *base = s->base;
    for (i64 i = 0; i < count;) {
        const i64 end = map.affine ? locate_run(g->at, s, map, column, i, count, 1, bytes)
                                   : locate_run(g->at, s, map, column, i, count, 0, bytes);
        for (; i < end; i += VL) {
            g->live[(size_t)i / VL] = g->done[(size_t)i / VL] = ALL_LANES;
            prefetch_pixels(r, i, span > 4 ? 4 : 8, 2);
            TK_UNROLL for (int j = 0; j < VL; j++) memcpy(out + (i + j) * bytes, base + g->at[i + j], (size_t)span);
        }
        for (unsigned live = 0; i < count && !live; i += VL)
            g->live[i / VL] = g->done[i / VL] = live =
                copy_checked(out + i * bytes, s, &map, column + i, fill_pixels, bytes);
    }
}

TK_NOINLINE void sample_nearest(char *out, const source *s, segment *g, i64 column, i64 count, const reader *shared,
                                const char *fill_pixels) {
    const reader own = *shared, *r = &own;
    const i64 bytes = s->pixel_bytes;
    if (bytes == 1) copy_nearest(out, s, g, column, count, r, fill_pixels, 1, 1);
    else if (bytes == 3) copy_nearest(out, s, g, column, count, r, fill_pixels, 3, 4);
    else if (bytes == 4) copy_nearest(out, s, g, column, count, r, fill_pixels, 4, 4);
    else if (bytes == 12) copy_nearest(out, s, g, column, count, r, fill_pixels, 12, 16);
    else if (bytes <= 16) copy_nearest(out, s, g, column, count, r, fill_pixels, bytes, 16);
    else copy_nearest(out, s, g, column, count, r, fill_pixels, bytes, bytes);
}

#endif
