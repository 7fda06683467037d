/* The warp of grey bytes, whose taps are too small to be worth a load each.
 *
 * Each pixel is staged beside the three below it, so any 4x4 window is 16 bytes in a row. A quad of lanes is
 * 2x2 output pixels, and unless the warp shrinks by much, their taps lie in one such window, from which a
 * shuffle picks them. */
#ifndef TK_WARP_BYTE_TILES_H
#define TK_WARP_BYTE_TILES_H

#include "tiles.h"

enum { PAIR_VECTORS = 2 * BYTE_TILE_WIDTH / VL }; /* in two rows of a tile */
enum { LOCATED_PAIRS = 64 / VL };                 /* at a time */

TK_INLINE vi push_row(vi taps, vi row) { return vi_or(vi_shift_right(taps, 8), vi_shift_left(row, 24)); }

TK_INLINE void stage_byte_column(int32_t *to, const tile_column *c, const source *s, const tile_box *box, int is_inner) {
    const i64 height = box->height, pitch = box->pitch;
    vi taps = vi_splat(0);
    TK_UNROLL for (int j = 0; j < 3; j++) taps = push_row(taps, column_row(c, s, j, is_inner, TK_U8));
    i64 j = 3;
    for (; j < height + 2; j += 2, to += 2 * pitch) { /* two at a time, since each waits for the one before */
        const vi first = column_row(c, s, j, is_inner, TK_U8), second = column_row(c, s, j + 1, is_inner, TK_U8);
        vi_store(to, push_row(taps, first));
        taps = vi_or(vi_shift_right(taps, 16), vi_or(vi_shift_left(first, 16), vi_shift_left(second, 24)));
        vi_store(to + pitch, taps);
    }
    if (j < height + 3) vi_store(to, push_row(taps, column_row(c, s, j, is_inner, TK_U8)));
}

/* What all rows of a tile share. Lanes 0 and 1 of a quad are in the upper of two rows, and 2 and 3 in the lower. */
typedef struct {
    float across[3][PAIR_VECTORS][VL]; /* the terms of x, y and k that the column gives */
    uint32_t least[4];                 /* the shuffle that does `quad_minimum` under an affine map */
} tile_columns;

TK_INLINE void map_columns(tile_columns *t, const float *a, i64 column) {
    const vi lane = vi_iota(), across = vi_add(vi_shift_left(vi_shift_right(lane, 2), 1), vi_and(lane, vi_splat(1)));
    vf columns = vf_from_int(vi_add(vi_splat((int32_t)column), across));
    for (int v = 0; v < PAIR_VECTORS; v++, columns = vf_add(columns, vf_splat(VL / 2)))
        TK_UNROLL for (int n = 0; n < 3; n++) vf_store(t->across[n][v], vf_mul(vf_splat(a[3 * n]), columns));
    const uint32_t leftmost = (a[0] < 0) + 2 * (a[1] < 0), highest = (a[3] < 0) + 2 * (a[4] < 0);
    TK_UNROLL for (int i = 0; i < 4; i++) t->least[i] = 0x03020100 + 0x404 * leftmost + 0x4040000 * highest;
}

/* Two rows of a tile. */
typedef struct {
    int32_t at[PAIR_VECTORS][VL];    /* each quad's window, in bytes */
    int32_t picks[PAIR_VECTORS][VL]; /* each pixel's first tap in its window */
    int32_t x[PAIR_VECTORS][VL];     /* in BYTE_UNITs */
    float fy[PAIR_VECTORS][VL];
} tile_pair;

/* In each half of each lane, the least of its quad. */
TK_INLINE vi quad_minimum(vi v) {
    static const uint32_t neighbours[4] = {0x07060504, 0x03020100, 0x0F0E0D0C, 0x0B0A0908};
    static const uint32_t halves[4] = {0x0B0A0908, 0x0F0E0D0C, 0x03020100, 0x07060504};
    v = vi_min_u16(v, vi_quad_shuffle(v, vi_quad_splat(neighbours)));
    return vi_min_u16(v, vi_quad_shuffle(v, vi_quad_splat(halves)));
}

/* Locates `pairs` pairs of rows. Returns whether every tap lies in the box and in its quad's window. */
TK_INLINE int locate_pairs(tile_pair *t, const tile_columns *columns, const float *a, const tile_box *box, i64 row,
                           i64 pairs, int bilinear, int affine) {
    const vf left = vf_splat((float)(-box->left * (bilinear ? BYTE_UNIT : 1))), top = vf_splat((float)(-box->top * 65536));
    const vi to_bytes = vi_splat((int32_t)(4 * box->pitch * 65536 + 4)), to_picks = vi_splat(65536 + 4);
    const vi least = vi_quad_splat(columns->least);
    vf rows = vf_from_int(vi_add(vi_splat((int32_t)row), vi_and(vi_shift_right(vi_iota(), 1), vi_splat(1))));
    vi spread = vi_splat(0);
    vm boxed = vm_first(VL);
    for (; pairs--; t++, rows = vf_add(rows, vf_splat(2))) {
        const row_map map = map_rows(a, rows);
        for (int v = 0; v < PAIR_VECTORS; v++) {
            vf x = vf_add(vf_load(columns->across[0][v]), map.x_start);
            vf y = vf_add(vf_load(columns->across[1][v]), map.y_start);
            if (!affine) {
                const vf k = vf_add(vf_load(columns->across[2][v]), map.k_start);
                x = vf_div(x, k), y = vf_div(y, k);
            }
            if (!bilinear) x = vf_add(x, vf_splat(0.5f)), y = vf_add(y, vf_splat(0.5f));
            if (!affine) boxed = vm_and(boxed, in_box(box, x, y));
            const vf whole_y = vf_floor(y), down = vf_fma(whole_y, vf_splat(65536), top);
            vi place; /* the row and the column in the box, as the halves of a lane */
            if (bilinear) {
                /* This may round up to the column after the box's last, which is staged, and gives the next no weight. */
                const vi units = vf_round_int(vf_fma(x, vf_splat(BYTE_UNIT), left));
                place = vi_or(vf_trunc_int(down), vi_shift_right(units, BYTE_BITS));
                vi_store(t->x[v], units);
                vf_store(t->fy[v], vf_sub(y, whole_y));
            } else {
                place = vf_trunc_int(vf_add(down, vf_add(vf_floor(x), left)));
            }
            const vi corner = affine ? vi_quad_shuffle(place, least) : quad_minimum(place), within = vi_sub(place, corner);
            spread = vi_max_u16(spread, within);
            vi_store(t->at[v], vi_dot_i16(corner, to_bytes));
            vi_store(t->picks[v], vi_dot_i16(within, to_picks));
        }
    }
    const vi most = vi_splat(bilinear ? 0x20002 : 0x30003);
    return vm_all(vm_and(boxed, vi_eq(vi_max_u16(spread, most), most)));
}

/* Each row's two taps are weighed as integers, and the rows as floats. */
TK_INLINE vi sample_quads(const int32_t *staged, const tile_pair *t, int v, int bilinear) {
    static const uint32_t twice[4] = {0x80008000, 0x80048004, 0x80088008, 0x800C800C};
    const vi windows = vi_gather_quads(staged, t->at[v], 4), first = vi_load(t->picks[v]);
    if (!bilinear) return vi_quad_shuffle(windows, vi_or(first, vi_splat((int32_t)0x80808000u)));
    const vi picks = vi_add(vi_quad_shuffle(first, vi_quad_splat(twice)), vi_splat((int32_t)0x80048000u));
    const vi right = vi_and(vi_load(t->x[v]), vi_splat(BYTE_UNIT - 1));
    const vi along_x = vi_or(vi_sub(vi_splat(BYTE_UNIT), right), vi_shift_left(right, 16));
    const vf upper = vf_from_int(vi_dot_i16(vi_quad_shuffle(windows, picks), along_x));
    const vf lower = vf_from_int(vi_dot_i16(vi_quad_shuffle(vi_shift_right(windows, 8), picks), along_x));
    return vf_round_int(vf_mul(vf_lerp(upper, lower, vf_load(t->fy[v])), vf_splat(1.f / BYTE_UNIT)));
}

/* `count` pixels of a pair of rows, or of the upper one if `rows` is 1. */
TK_INLINE void sample_pair(uint8_t *out, i64 pitch, const int32_t *staged, const tile_pair *t, i64 count, i64 rows,
                           int bilinear) {
    static const uint8_t by_row[16] = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
    vf halves[2];
    TK_UNROLL for (int h = 0; h < 2; h++) {
        vi sums[4];
        TK_UNROLL for (int v = 0; v < 4; v++) sums[v] = sample_quads(staged, t, 4 * h + v, bilinear);
        halves[h] = vf_from_bits(vi_quad_shuffle(vi_pack_u8(sums[0], sums[1], sums[2], sums[3]), vi_quad_splat(by_row)));
    }
    TK_UNROLL for (int r = 0; r < 2; r++) {
        if (r == rows) break;
        uint8_t *to = out + r * pitch, rest[BYTE_TILE_WIDTH];
        fetch_at(to, 128);
        vi_store(count == BYTE_TILE_WIDTH ? to : rest,
                 vf_bits(r ? vf_odds(halves[0], halves[1]) : vf_evens(halves[0], halves[1])));
        if (count < BYTE_TILE_WIDTH) memcpy(to, rest, (size_t)count);
    }
}

TK_INLINE int sample_tile(uint8_t *out, const int32_t *staged, const source *s, const tile_box *shared, i64 column,
                          i64 row, i64 count, i64 rows, int bilinear) {
    const tile_box box = *shared; /* these are copied so that no store can change them */
    float a[8];
    memcpy(a, s->matrix, sizeof a);
    const i64 pitch = s->p->out_width;
    tile_columns columns;
    map_columns(&columns, a, column);
    for (i64 first = 0; first < rows; first += 2 * LOCATED_PAIRS) {
        const i64 pairs = tk_min(LOCATED_PAIRS, (rows - first + 1) / 2);
        tile_pair t[LOCATED_PAIRS];
        if (!(a[6] == 0 && a[7] == 0 ? locate_pairs(t, &columns, a, &box, row + first, pairs, bilinear, 1)
                                     : locate_pairs(t, &columns, a, &box, row + first, pairs, bilinear, 0)))
            return 0;
        for (i64 n = 0, y = first; n < pairs; n++, y += 2)
            sample_pair(out + y * pitch, pitch, staged, t + n, count, rows - y, bilinear);
    }
    return 1;
}

/* `count` pixels of `rows` rows from (column, row). Returns 0 if the taps turn out too far apart. */
TK_NOINLINE int warp_byte_tile(uint8_t *out, int32_t *staged, const source *s, const tile_box *box, i64 column, i64 row,
                               i64 count, i64 rows) {
    for (i64 i = 0; i < box->pitch; i += VL) {
        const tile_column c = open_column(s, box, i, 3, TK_U8);
        if (c.is_inner) stage_byte_column(staged + i, &c, s, box, 1);
        else stage_byte_column(staged + i, &c, s, box, 0);
    }
    return s->p->bilinear ? sample_tile(out, staged, s, box, column, row, count, rows, 1)
                          : sample_tile(out, staged, s, box, column, row, count, rows, 0);
}

#endif
