/* The warp of grey bytes, whose taps are too small to be worth a load each.
 *
 * Each pixel is staged beside the three below it, so any 4x4 window is 16 bytes in a row. A quad of lanes is
 * 2x2 output pixels, and unless the warp shrinks by much, their taps lie in one such window, from which a
 * shuffle picks them. */
#ifndef TK_WARP_BYTE_TILES_H
#define TK_WARP_BYTE_TILES_H

#include "tiles.h"

enum { PAIR_VECTORS = 2 * BYTE_TILE_WIDTH / VL }; /* in two rows of a tile */

TK_INLINE vi push_row(vi taps, vi row) { return vi_or(vi_shift_right(taps, 8), vi_shift_left(row, 24)); }

static void stage_bytes(int32_t *staged, const source *s, tile_box box) {
    for (i64 i = 0; i < box.pitch; i += VL) {
        const tile_column c = open_column(s, &box, i, 3, TK_U8);
        int32_t *to = staged + i;
        vi taps = vi_splat(0);
        TK_UNROLL for (int j = 0; j < 3; j++) taps = push_row(taps, column_row(&c, s, j, 0, TK_U8));
        if (c.is_inner)
            for (i64 j = 3; j < box.height + 3; j++, to += box.pitch)
                vi_store(to, taps = push_row(taps, column_row(&c, s, j, 1, TK_U8)));
        else
            for (i64 j = 3; j < box.height + 3; j++, to += box.pitch)
                vi_store(to, taps = push_row(taps, column_row(&c, s, j, 0, TK_U8)));
    }
}

/* Two rows of a tile. Lanes 0 and 1 of a quad are in the upper, and 2 and 3 in the lower. */
typedef struct {
    int32_t at[PAIR_VECTORS][VL];    /* each quad's window, in bytes */
    int32_t picks[PAIR_VECTORS][VL]; /* each pixel's first tap in its window */
    int32_t weights[2][PAIR_VECTORS][VL];
} tile_pair;

/* In each half of each lane, the least of its quad. */
TK_INLINE vi quad_minimum(vi v) {
    static const uint32_t neighbours[4] = {0x07060504, 0x03020100, 0x0F0E0D0C, 0x0B0A0908};
    static const uint32_t halves[4] = {0x0B0A0908, 0x0F0E0D0C, 0x03020100, 0x07060504};
    v = vi_min_u16(v, vi_quad_shuffle(v, vi_quad_splat(neighbours)));
    return vi_min_u16(v, vi_quad_shuffle(v, vi_quad_splat(halves)));
}

/* Returns whether every tap lies in the box and in its quad's window. */
TK_INLINE int locate_pair(tile_pair *t, const float *a, const tile_box *box, i64 column, i64 row, int bilinear,
                          int affine) {
    const vi lane = vi_iota(), one = vi_splat(1), lower = vi_and(vi_shift_right(lane, 1), one);
    const vf rows = vf_from_int(vi_add(vi_splat((int32_t)row), lower));
    const row_map map = {vf_splat(a[0]), vf_splat(a[3]), vf_splat(a[6]),
                         vf_add(vf_mul(vf_splat(a[1]), rows), vf_splat(a[2])),
                         vf_add(vf_mul(vf_splat(a[4]), rows), vf_splat(a[5])),
                         vf_add(vf_mul(vf_splat(a[7]), rows), vf_splat(1)), affine};
    const vi across = vi_add(vi_shift_left(vi_shift_right(lane, 2), 1), vi_and(lane, one));
    const vi origin = vi_splat((int32_t)(uint32_t)(box->top * 65536 + box->left));
    const vi to_bytes = vi_splat((int32_t)(4 * box->pitch * 65536 + 4)), to_picks = vi_splat(65536 + 4);
    vf columns = vf_from_int(vi_add(vi_splat((int32_t)column), across));
    vi spread = vi_splat(0);
    vm boxed = vm_first(VL);
    for (int v = 0; v < PAIR_VECTORS; v++, columns = vf_add(columns, vf_splat(VL / 2))) {
        const position at = project(&map, columns);
        const vf x = vf_floor(bilinear ? at.x : vf_add(at.x, vf_splat(0.5f)));
        const vf y = vf_floor(bilinear ? at.y : vf_add(at.y, vf_splat(0.5f)));
        if (!affine) boxed = vm_and(boxed, in_box(box, x, y));
        /* The row and the column in the box, as the halves of a lane. */
        const vi place = vi_sub(vi_add(vi_shift_left(vf_trunc_int(y), 16), vf_trunc_int(x)), origin);
        const vi corner = quad_minimum(place), within = vi_sub(place, corner);
        spread = vi_max_u16(spread, within);
        vi_store(t->at[v], vi_dot_i16(corner, to_bytes));
        vi_store(t->picks[v], vi_dot_i16(within, to_picks));
        if (!bilinear) continue;
        const vf fx = vf_sub(at.x, x), fy = vf_sub(at.y, y), gy = vf_sub(vf_splat(1), fy);
        const vf right = vf_mul(fx, vf_splat(BYTE_UNIT)), left = vf_sub(vf_splat(BYTE_UNIT), right);
        TK_UNROLL for (int r = 0; r < 2; r++)
            vi_store(t->weights[r][v], vi_or(vf_round_int(vf_mul(r ? fy : gy, left)),
                                             vi_shift_left(vf_round_int(vf_mul(r ? fy : gy, right)), 16)));
    }
    const vi most = vi_splat(bilinear ? 0x20002 : 0x30003);
    return vm_all(vm_and(boxed, vi_eq(vi_max_u16(spread, most), most)));
}

TK_INLINE vi sample_quads(const int32_t *staged, const tile_pair *t, int v, int bilinear) {
    const vi windows = vi_gather_quads(staged, t->at[v], 4), first = vi_load(t->picks[v]);
    if (!bilinear) return vi_quad_shuffle(windows, vi_or(first, vi_splat((int32_t)0x80808000u)));
    const vi upper = vi_add(vi_or(first, vi_shift_left(first, 16)), vi_splat((int32_t)0x80048000u));
    const vi lower = vi_add(upper, vi_splat(0x10001));
    return unscale(vi_add(vi_dot_i16(vi_quad_shuffle(windows, upper), vi_load(t->weights[0][v])),
                          vi_dot_i16(vi_quad_shuffle(windows, lower), vi_load(t->weights[1][v]))));
}

TK_INLINE int sample_tile(uint8_t *out, const int32_t *staged, const source *s, const tile_box *box, i64 column, i64 row,
                          i64 count, i64 rows, int bilinear) {
    static const uint8_t by_row[16] = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
    const float *a = s->matrix;
    const i64 pitch = s->p->out_width;
    for (i64 y = 0; y < rows; y += 2) {
        tile_pair t;
        vf halves[2];
        if (!(a[6] == 0 && a[7] == 0 ? locate_pair(&t, a, box, column, row + y, bilinear, 1)
                                     : locate_pair(&t, a, box, column, row + y, bilinear, 0)))
            return 0;
        TK_UNROLL for (int h = 0; h < 2; h++) {
            vi sums[4];
            TK_UNROLL for (int v = 0; v < 4; v++) sums[v] = sample_quads(staged, &t, 4 * h + v, bilinear);
            halves[h] = vf_from_bits(vi_quad_shuffle(vi_pack_u8(sums[0], sums[1], sums[2], sums[3]), vi_quad_splat(by_row)));
        }
        TK_UNROLL for (int r = 0; r < 2; r++) {
            if (y + r == rows) break;
            uint8_t *to = out + (y + r) * pitch, rest[BYTE_TILE_WIDTH];
            fetch_at(to, 128);
            vi_store(count == BYTE_TILE_WIDTH ? to : rest,
                     vf_bits(r ? vf_odds(halves[0], halves[1]) : vf_evens(halves[0], halves[1])));
            if (count < BYTE_TILE_WIDTH) memcpy(to, rest, (size_t)count);
        }
    }
    return 1;
}

/* `count` pixels of `rows` rows from (column, row). Returns 0 if the taps turn out too far apart. */
TK_NOINLINE int warp_byte_tile(uint8_t *out, int32_t *staged, const source *s, const tile_box *box, i64 column, i64 row,
                               i64 count, i64 rows) {
    stage_bytes(staged, s, *box);
    return s->p->bilinear ? sample_tile(out, staged, s, box, column, row, count, rows, 1)
                          : sample_tile(out, staged, s, box, column, row, count, rows, 0);
}

#endif
