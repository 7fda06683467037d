/* Grey images are warped by tiles. The part of the image that a tile of output reads is staged with the fill value
 * around it, in a layout where one load brings in several taps. Its edges then need no checks. */
#ifndef TK_WARP_TILES_H
#define TK_WARP_TILES_H

#include "positions.h"

enum { BYTE_TILE_WIDTH = VBYTES, FLOAT_TILE_WIDTH = 32, STAGED_BYTES = 40960 /* and a quad more may be read */ };
enum { LONGEST_BOX_SIDE = 256 }; /* so that a place in a box is exact in a float */

/* The pixels of the image, or beyond it, at which a tile's windows may start. */
typedef struct {
    i64 left, top, width, height;
    i64 pitch; /* of the staged rows, in pixels */
    i64 ahead; /* bytes from this tile's pixels to the next one's */
} tile_box;

typedef enum { TILE_DECLINED, TILE_OUTSIDE, TILE_STAGED } tile_kind;

TK_INLINE i64 tile_width(const warp_params *p) { return p->dtype == TK_U8 ? BYTE_TILE_WIDTH : FLOAT_TILE_WIDTH; }

/* A warp that shrinks by much would stage more than it reads, and 2x2 output pixels would not fit a 4x4 window. */
TK_INLINE int suits_tiles(const source *s) {
    const float *a = s->matrix, most = s->p->bilinear ? 1.95f : 2.95f;
    return fabsf(a[0]) + fabsf(a[1]) < most && fabsf(a[3]) + fabsf(a[4]) < most;
}

/* Whether blending the fill value with itself gives it back exactly. */
TK_INLINE int stages_fill(const source *s) {
    if (s->p->fill_mode != TK_FILL_CONSTANT) return 0;
    return s->p->dtype == TK_U8 ? s->fill >= 0 && s->fill <= 255 && s->fill == floorf(s->fill) : !read_i32(&s->fill);
}

/* An affine map moves only one way along a row or a column, rounding included, so the corners bound a tile. For
 * any other they are an estimate, which `in_box` checks. */
static tile_kind find_box(tile_box *box, const source *s, i64 column, i64 row, i64 rows) {
    const warp_params *p = s->p;
    const float *a = s->matrix, shift = p->bilinear ? 0 : 0.5f;
    const int affine = a[6] == 0 && a[7] == 0;
    const i64 sizes[2] = {p->width, p->height};
    if (tk_max(column, row) >= 1 << 23) return TILE_DECLINED; /* where floats stop counting pixels */
    static const float is_right[4] = {0, 1, 0, 1}, is_low[4] = {0, 0, 1, 1};
    const row_map map = map_rows(a, vf_fma(vf_from_bits(vi_quad_splat(is_low)), vf_splat((float)((rows - 1) | 1)),
                                           vf_splat((float)row)));
    const position corners = project(&map, vf_fma(vf_from_bits(vi_quad_splat(is_right)),
                                                  vf_splat((float)(tile_width(p) - 1)), vf_splat((float)column)));
    i64 low[2], high[2];
    TK_UNROLL for (int axis = 0; axis < 2; axis++) {
        const vf at = vf_add(axis ? corners.y : corners.x, vf_splat(shift));
        if (!vm_all(vf_lt(vf_abs(at), vf_splat(1 << 22)))) return TILE_DECLINED;
        int32_t c[VL];
        vi_store(c, vf_trunc_int(vf_floor(at)));
        low[axis] = tk_min(tk_min(c[0], c[1]), tk_min(c[2], c[3])) - !affine;
        high[axis] = tk_max(tk_max(c[0], c[1]), tk_max(c[2], c[3])) + !affine;
    }
    const int takes_fill = stages_fill(s);
    for (int axis = 0; axis < 2; axis++) {
        if (!takes_fill && (low[axis] < !p->bilinear || high[axis] + 1 >= sizes[axis])) return TILE_DECLINED;
        if (affine && takes_fill && (high[axis] < -1 || low[axis] >= sizes[axis])) return TILE_OUTSIDE;
    }
    *box = (tile_box){low[0], low[1], high[0] - low[0] + 1, high[1] - low[1] + 1, 0, 0};
    box->ahead = (i64)(a[3] * (float)tile_width(p)) * s->row_bytes + (i64)(a[0] * (float)tile_width(p)) * s->pixel_bytes;
    box->pitch = tk_round_up(box->width + 1, VL); /* with the last pixel's second tap */
    if (tk_max(box->pitch, box->height) > LONGEST_BOX_SIDE) return TILE_DECLINED;
    return box->pitch * box->height * (p->dtype == TK_U8 ? 4 : 8) <= STAGED_BYTES ? TILE_STAGED : TILE_DECLINED;
}

TK_INLINE vm in_box(const tile_box *box, vf x, vf y) {
    return vm_and(between(x, (float)box->left, (float)(box->left + box->width)),
                  between(y, (float)box->top, (float)(box->top + box->height)));
}

/* VL columns of a box, to be read from top to bottom. */
typedef struct {
    const char *pixels;
    i64 x, top, width, ahead;
    i64 rows; /* of the image, or 0 if no column is in it */
    int is_inner;
    vm inside;
    vi fill;
} tile_column;

/* From column i of the box, with `below` rows more. */
TK_INLINE tile_column open_column(const source *s, const tile_box *box, i64 i, i64 below, i64 dtype) {
    const i64 x = box->left + i, width = s->p->width, height = s->p->height;
    const vm inside = vm_and(vm_not(vm_first(tk_max(-x, 0))), vm_first(tk_max(width - x, 0)));
    const tile_column c = {.pixels = s->pixels, .x = x, .top = box->top, .width = width, .ahead = box->ahead,
                           .rows = vm_any(inside) ? height : 0,
                           .is_inner = vm_all(inside) && box->top >= 0 && box->top + box->height + below <= height,
                           .inside = inside,
                           .fill = vi_splat(dtype == TK_U8 && stages_fill(s) ? (int32_t)s->fill : 0)};
    return c;
}

/* Row j of a column, a pixel to a lane. */
TK_INLINE vi column_row(const tile_column *c, const source *s, i64 j, int is_inner, i64 dtype) {
    const i64 y = c->top + j, size = tk_itemsize(dtype), at = (y * c->width + c->x) * size;
    int32_t lanes[VL];
    if (!is_inner && (uint64_t)y >= (uint64_t)c->rows) return c->fill;
    const char *from = BYTES(lanes);
    if (is_inner || (at >= 0 && at + VL * size <= s->readable)) {
        from = c->pixels + at;
    } else { /* a whole vector would leave the input */
        const i64 first = tk_max(-c->x, 0), end = tk_min(c->width - c->x, VL);
        memset(lanes, 0, sizeof lanes);
        memcpy((char *)lanes + first * size, c->pixels + (at + first * size), (size_t)((end - first) * size));
    }
    fetch_at(from, c->ahead);
    const vi row = dtype == TK_U8 ? vi_load_u8((const uint8_t *)from) : vi_load(from);
    return is_inner ? row : vi_select(c->inside, row, c->fill);
}

#endif
