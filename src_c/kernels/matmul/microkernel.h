/* The register tile of the matrix product, and the panels that it reads its right operand from. */
#ifndef TK_TILE_H
#define TK_TILE_H

#include "im2col.h"

/* The sums of a tile, one row of a panel and a broadcast value must all fit in the registers. */
#if defined(TK_ISA_avx512) || defined(TK_ISA_neon)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
enum { TILE_ROWS = 6, SHORT_TILE_ROWS = 4, PANEL = TILE_VECTORS * VL };

/* The rows of the next tile, of `left`. Two short tiles cost less than a whole one and a short one. */
TK_INLINE i64 tile_height(i64 left) {
    return left > TILE_ROWS && left <= 2 * SHORT_TILE_ROWS ? SHORT_TILE_ROWS : tk_min(left, TILE_ROWS);
}

/* The left operand of a tile and where its rows go. A short tile repeats its last row. */
typedef struct {
    const float **rows; /* TILE_ROWS for each segment */
    const segment *segments;
    i64 count, step; /* the number of segments, and the distance between a row's values */
    float *out[TILE_ROWS];
    int adds; /* to what the output holds */
} tile;

TK_INLINE void multiply_vectors(const tile *t, const float *panel, i64 column, i64 last,
                                const int height, const int vectors) {
    const i64 step = t->step;
    vf sums[TILE_ROWS][TILE_VECTORS];
    TK_UNROLL for (int i = 0; i < height; i++) {
        tk_prefetch(t->out[i] + column);
        TK_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vf_zero();
    }
    for (i64 s = 0; s < t->count; s++) {
        const float *rows[TILE_ROWS], *end = panel + t->segments[s].length * vectors * VL;
        i64 k = 0;
        TK_UNROLL for (int i = 0; i < height; i++) rows[i] = t->rows[s * TILE_ROWS + i];
        do {
            vf b[TILE_VECTORS];
            TK_UNROLL for (int j = 0; j < vectors; j++) b[j] = vf_load(panel + j * VL);
            TK_UNROLL for (int i = 0; i < height; i++) {
                const vf a = vf_splat(rows[i][k]);
                TK_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vf_fma(a, b[j], sums[i][j]);
            }
            k += step;
            panel += vectors * VL;
        } while (panel != end);
    }
    /* Every load comes before any store, as two rows may be the same one. */
    if (t->adds)
        TK_UNROLL for (int i = 0; i < height; i++) TK_UNROLL for (int j = 0; j < vectors; j++) {
            const float *from = t->out[i] + column + j * VL;
            sums[i][j] = vf_add(sums[i][j], j < vectors - 1 || last == VL ? vf_load(from) : vf_load_n(from, last));
        }
    TK_UNROLL for (int i = 0; i < height; i++) {
        float *to = t->out[i] + column;
        TK_UNROLL for (int j = 0; j < vectors; j++)
            if (j < vectors - 1 || last == VL) vf_store(to + j * VL, sums[i][j]);
            else vf_store_n(to + j * VL, sums[i][j], last);
    }
}

/* A tile times the panels for `width` columns, each `depth` deep. */
TK_NOINLINE void multiply_tile(const tile *t, const float *panels, i64 depth, i64 width) {
    i64 column = 0;
    if (t->out[SHORT_TILE_ROWS - 1] == t->out[TILE_ROWS - 1])
        for (; width - column >= PANEL; column += PANEL, panels += depth * PANEL)
            multiply_vectors(t, panels, column, VL, SHORT_TILE_ROWS, TILE_VECTORS);
    for (; width - column > PANEL - VL; column += PANEL, panels += depth * PANEL)
        multiply_vectors(t, panels, column, tk_min(width - column - (PANEL - VL), VL), TILE_ROWS, TILE_VECTORS);
    const i64 rest = width - column;
    if (rest <= 0) return;
    if (rest <= VL) multiply_vectors(t, panels, column, rest, TILE_ROWS, 1);
#if TILE_VECTORS == 4
    else if (rest <= 2 * VL) multiply_vectors(t, panels, column, rest - VL, TILE_ROWS, 2);
    else multiply_vectors(t, panels, column, rest - 2 * VL, TILE_ROWS, 3);
#endif
}

/* The same with the lanes along the depth, for too few columns to fill them. `columns` holds each in turn. */
TK_NOINLINE void dot_tile(const tile *t, const float *columns, i64 width) {
    for (i64 column = 0; column < width; column++) {
        vf sums[TILE_ROWS];
        float totals[TILE_ROWS];
        TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) sums[i] = vf_zero();
        for (i64 s = 0; s < t->count; s++) {
            const float **rows = t->rows + s * TILE_ROWS;
            const i64 length = t->segments[s].length;
            i64 k = 0;
            for (; k + VL <= length; k += VL) {
                const vf b = vf_load(columns + k);
                TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) sums[i] = vf_fma(vf_load(rows[i] + k), b, sums[i]);
            }
            if (k < length) {
                const vf b = vf_load_n(columns + k, length - k);
                TK_UNROLL for (int i = 0; i < TILE_ROWS; i++)
                    sums[i] = vf_fma(vf_load_n(rows[i] + k, length - k), b, sums[i]);
            }
            columns += length;
        }
        TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) totals[i] = vf_sum(sums[i]) + (t->adds ? t->out[i][column] : 0);
        TK_UNROLL for (int i = 0; i < TILE_ROWS; i++) t->out[i][column] = totals[i];
    }
}

/* Rows [at, at + count) of panels that are `depth` deep, from a matrix whose rows are `stride` apart.
 * The last panel is only as many vectors wide as it needs, and is filled up with zeros. */
static void pack_rows(float *panels, i64 depth, i64 width, i64 at, i64 count, const float *from, i64 stride) {
    const i64 whole = width / PANEL * PANEL, rest = tk_round_up(width - whole, VL);
    for (i64 k = at; k < at + count; k++, from += stride) {
        for (i64 column = 0; column < whole; column += PANEL)
            TK_UNROLL for (int j = 0; j < PANEL; j += VL)
                vf_store(panels + column * depth + k * PANEL + j, vf_load(from + column + j));
        spill_copy(panels + whole * depth + k * rest, from + whole, width - whole);
    }
}

/* The same from a matrix whose columns are `stride` apart. */
static void pack_columns(float *panels, i64 depth, i64 width, i64 at, i64 count, const float *from, i64 stride) {
    const int offsets_fit = stride < INT32_MAX / VBYTES;
    for (i64 column = 0; column < width; column += VL, from += VL * stride * (column < width)) {
        const i64 start = column / PANEL * PANEL, wide = tk_min(tk_round_up(width - start, VL), PANEL);
        const i64 lanes = tk_min(width - column, VL);
        float *to = panels + start * depth + at * wide + (column - start);
        i64 k = 0;
        if (offsets_fit) {
            int32_t offsets[VL];
            for (int j = 0; j < VL; j++) offsets[j] = (int32_t)(tk_min(j, lanes - 1) * stride * 4);
            for (; k + 4 <= count; k += 4) {
                vi v[4];
                TK_UNROLL for (int j = 0; j < 4; j++) v[j] = vi_gather_quads(from + k, offsets + j, 4);
                vi_quad_transpose(v);
                TK_UNROLL for (int j = 0; j < 4; j++) vi_store(to + (k + j) * wide, v[j]);
            }
        }
        for (; k < count; k++)
            for (i64 j = 0; j < VL; j++) to[k * wide + j] = j < lanes ? from[j * stride + k] : 0;
    }
}

#endif
