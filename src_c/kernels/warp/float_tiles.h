/* The bilinear warp of grey floats. Each pixel is staged beside the one below it, so one load has four taps. */
#ifndef TK_WARP_FLOAT_TILES_H
#define TK_WARP_FLOAT_TILES_H

#include "tiles.h"

TK_INLINE void stage_float_column(int32_t *to, const tile_column *c, const source *s, const tile_box *box, int is_inner) {
    const i64 height = box->height, pitch = 2 * box->pitch;
    vi upper = column_row(c, s, 0, is_inner, TK_F32);
    for (i64 j = 1; j <= height; j++, to += pitch) {
        const vi lower = column_row(c, s, j, is_inner, TK_F32);
        vi_store(to, vi_zip(upper, lower, 0));
        vi_store(to + VL, vi_zip(upper, lower, 1));
        upper = lower;
    }
}

enum { LOCATED_ROWS = 4 }; /* at a time */

typedef struct {
    int32_t at[LOCATED_ROWS][FLOAT_TILE_WIDTH]; /* in bytes */
    float fx[LOCATED_ROWS][FLOAT_TILE_WIDTH], fy[LOCATED_ROWS][FLOAT_TILE_WIDTH];
} tile_positions;

/* Returns whether every tap lies in the box. */
TK_INLINE int locate_tile(tile_positions *t, const float *matrix, const tile_box *box, i64 column, i64 row, i64 rows,
                          int affine) {
    const vf left = vf_splat((float)box->left), top = vf_splat((float)box->top), pitch = vf_splat((float)box->pitch);
    vm boxed = vm_first(VL);
    for (i64 j = 0; j < rows; j++) {
        row_map map = map_row(matrix, row + j);
        map.affine = affine;
        TK_UNROLL for (int i = 0; i < FLOAT_TILE_WIDTH; i += VL) {
            const position at = project(&map, columns_from(column + i));
            const vf x = vf_floor(at.x), y = vf_floor(at.y);
            if (!affine) boxed = vm_and(boxed, in_box(box, x, y));
            vi_store(t->at[j] + i, vi_shift_left(vf_trunc_int(vf_fma(vf_sub(y, top), pitch, vf_sub(x, left))), 3));
            vf_store(t->fx[j] + i, vf_sub(at.x, x));
            vf_store(t->fy[j] + i, vf_sub(at.y, y));
        }
    }
    return vm_all(boxed);
}

/* `count` pixels of `rows` rows from (column, row). Returns 0 if a tap lies outside the box, or if a result is NaN,
 * since a weight of 0 may have met an infinity. */
TK_NOINLINE int warp_float_tile(float *out, int32_t *staged, const source *s, const tile_box *box, i64 column, i64 row,
                                i64 count, i64 rows) {
    const float *a = s->matrix;
    const i64 pitch = s->p->out_width;
    for (i64 i = 0; i < box->pitch; i += VL) {
        const tile_column c = open_column(s, box, i, 1, TK_F32);
        if (c.is_inner) stage_float_column(staged + 2 * i, &c, s, box, 1);
        else stage_float_column(staged + 2 * i, &c, s, box, 0);
    }
    vf total = vf_zero();
    for (i64 first = 0; first < rows; first += LOCATED_ROWS) {
        const i64 group = tk_min(LOCATED_ROWS, rows - first);
        tile_positions t;
        if (!(a[6] == 0 && a[7] == 0 ? locate_tile(&t, a, box, column, row + first, group, 1)
                                     : locate_tile(&t, a, box, column, row + first, group, 0)))
            return 0;
        for (i64 j = 0; j < group; j++)
            for (i64 i = 0; i < count; i += VL) {
                float *to = out + (first + j) * pitch + i;
                const weights k = weigh(vf_load(t.fx[j] + i), vf_load(t.fy[j] + i));
                vi by_column[4];
                TK_UNROLL for (int n = 0; n < 4; n++) by_column[n] = vi_gather_quads(staged, t.at[j] + i + n, 4);
                vi_quad_transpose(by_column);
                vf sum = vf_zero();
                TK_UNROLL for (int n = 0; n < 4; n++) sum = vf_fma(vf_from_bits(by_column[n / 2 + n % 2 * 2]), k.w[n], sum);
                total = vf_add(total, sum);
                fetch_at(to, 8 * FLOAT_TILE_WIDTH);
                if (count - i >= VL) vf_store(to, sum);
                else vf_store_n(to, sum, count - i);
            }
    }
    return !vm_any(vf_isnan(total));
}

#endif
