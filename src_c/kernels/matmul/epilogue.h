/* What is done to finished sums before they leave the registers or the level 1 cache.
 * tensorkit/geometry/epilogue.py describes the steps, and they give the bits of the elementwise kernels. */
#ifndef TK_EPILOGUE_H
#define TK_EPILOGUE_H

#include "simd/simd.h"

/* A kernel has these parameters, and the optional buffers `bias`, `residual`, `slopes` and `numbers`. */
#define EPILOGUE_PARAMS epilogue_rows, epilogue_columns, residual_columns, residual_is_last, clamps, gates
#define EPILOGUE_OF(p, b)                                                                            \
    make_epilogue((b)->bias, (b)->residual, (b)->slopes, (b)->numbers, (p)->epilogue_columns,        \
                  (p)->residual_columns, (p)->residual_is_last != 0, (p)->clamps != 0, (p)->gates != 0)

typedef struct {
    const float *bias, *residual, *slopes;
    i64 columns, residual_columns;
    int adds_first, adds_last; /* the residual */
    int clamps, gates, has_steps;
    float low, high, shift, scale;
} epilogue;

TK_INLINE epilogue make_epilogue(const float *bias, const float *residual, const float *slopes, const float *numbers,
                                 i64 columns, i64 residual_columns, int residual_is_last, int clamps, int gates) {
    epilogue e = {.bias = bias, .residual = residual, .slopes = slopes, .columns = columns,
                  .residual_columns = residual_columns, .adds_first = residual && !residual_is_last,
                  .adds_last = residual && residual_is_last, .clamps = clamps, .gates = gates,
                  .has_steps = bias || residual || slopes || clamps || gates};
    if (numbers) e.low = numbers[0], e.high = numbers[1], e.shift = numbers[2], e.scale = numbers[3];
    return e;
}

/* Keeps NaN and -0. x86 gives the second operand in both cases. */
TK_INLINE vf clamp_between(vf y, vf low, vf high) {
#if defined(TK_ISA_neon)
    return vf_select(vf_lt(y, low), low, vf_select(vf_lt(high, y), high, y));
#else
    return vf_min(high, vf_max(low, y));
#endif
}

/* Vector `j` of `vectors`, of which the last has `last` lanes. */
TK_INLINE vf load_part(const float *p, int j, int vectors, i64 last) {
    return j < vectors - 1 || last == VL ? vf_load(p + j * VL) : vf_load_n(p + j * VL, last);
}

TK_INLINE void store_part(float *p, vf v, i64 lanes) {
    if (lanes == VL) vf_store(p, v);
    else vf_store_n(p, v, lanes);
}

/* A tile's sums are `y[i * vectors + j]`, from `row` and `column` on. Those after `rows` rows count for nothing. */
typedef struct { i64 row, rows, column, last; } tile_place;

#define EACH_SUM TK_UNROLL for (int j = 0; j < vectors; j++) TK_UNROLL for (int i = 0, n = j; i < height; i++, n += vectors)

TK_INLINE void add_residual(const epilogue *e, vf *y, tile_place at, const int height, const int vectors) {
    const i64 stride = e->residual_columns, left = stride - at.column;
    const float *from = e->residual + at.row * stride + (left > 0 ? at.column : 0);
    TK_UNROLL for (int j = 0; j < vectors; j++) {
        const i64 lanes = tk_max(tk_min(left - j * VL, VL), 0);
        const float *r = from + (lanes ? j * VL : 0);
        if (lanes == VL && at.rows == height)
            TK_UNROLL for (int i = 0; i < height; i++) y[i * vectors + j] = vf_add(y[i * vectors + j], vf_load(r + i * stride));
        else
            TK_UNROLL for (int i = 0; i < height; i++) {
                y[i * vectors + j] = vf_add(y[i * vectors + j], vf_load_n(r, lanes));
                r += i + 1 < at.rows ? stride : 0;
            }
    }
}

TK_INLINE void finish_sums(const epilogue *e, vf *y, tile_place at, const int height, const int vectors) {
    if (e->bias)
        TK_UNROLL for (int j = 0; j < vectors; j++) {
            const vf bias = load_part(e->bias + at.column, j, vectors, at.last);
            TK_UNROLL for (int i = 0; i < height; i++) y[i * vectors + j] = vf_add(y[i * vectors + j], bias);
        }
    if (e->adds_first) add_residual(e, y, at, height, vectors);
    if (e->clamps) {
        const vf low = vf_splat(e->low), high = vf_splat(e->high);
        EACH_SUM y[n] = clamp_between(y[n], low, high);
    } else if (e->slopes) {
        TK_UNROLL for (int j = 0; j < vectors; j++) {
            const vf slope = load_part(e->slopes + at.column, j, vectors, at.last);
            TK_UNROLL for (int i = 0, n = j; i < height; i++, n += vectors)
                y[n] = vf_select(vf_lt(y[n], vf_zero()), vf_mul(y[n], slope), y[n]);
        }
    } else if (e->gates) {
        const vf low = vf_splat(e->low), high = vf_splat(e->high), shift = vf_splat(e->shift);
        EACH_SUM y[n] = vf_mul(vf_mul(y[n], clamp_between(vf_add(y[n], shift), low, high)), vf_splat(e->scale));
    }
    if (e->adds_last) add_residual(e, y, at, height, vectors);
}

#undef EACH_SUM

TK_INLINE void finish_stored_tile(const epilogue *e, float *out, tile_place at, const int height, const int vectors) {
    const i64 stride = e->columns;
    vf y[4];
    TK_UNROLL for (int i = 0; i < height; i++) TK_UNROLL for (int j = 0; j < vectors; j++)
        y[i * vectors + j] = load_part(out + i * stride, j, vectors, at.last);
    finish_sums(e, y, at, height, vectors);
    TK_UNROLL for (int i = 0; i < height; i++) TK_UNROLL for (int j = 0; j < vectors; j++)
        store_part(out + i * stride + j * VL, y[i * vectors + j], at.last);
}

/* Finishes a block of sums that were just stored. `out` is the whole output. */
TK_NOINLINE void finish_block(const epilogue *steps, float *out, i64 row, i64 rows, i64 column, i64 width) {
    const epilogue e = *steps;
    const i64 wide_end = column + width / (4 * VL) * (4 * VL), end = column + width;
    for (i64 i = row; i < row + rows && column < wide_end; i++)
        for (i64 j = column; j < wide_end; j += 4 * VL)
            finish_stored_tile(&e, out + i * e.columns + j, (tile_place){i, 1, j, VL}, 1, 4);
    for (i64 j = wide_end; j < end; j += VL) {
        const i64 last = tk_min(end - j, VL);
        i64 i = row;
        for (; i + 3 <= row + rows; i += 3) finish_stored_tile(&e, out + i * e.columns + j, (tile_place){i, 3, j, last}, 3, 1);
        for (; i < row + rows; i++) finish_stored_tile(&e, out + i * e.columns + j, (tile_place){i, 1, j, last}, 1, 1);
    }
}

enum { FEW_COLUMNS = 2 * VL };

/* The same for whole rows. Many short ones are taken VL at a time, as one row that fills its vectors. */
TK_NOINLINE void finish_rows(const epilogue *e, float *out, i64 row, i64 rows) {
    const i64 columns = e->columns, groups = rows / VL;
    if (columns < FEW_COLUMNS && columns % VL && groups >= 4 && (!e->residual || e->residual_columns == columns)) {
        float bias[FEW_COLUMNS * VL], slopes[FEW_COLUMNS * VL];
        epilogue grouped = *e;
        for (i64 i = 0; i < VL * columns; i += columns)
            for (i64 j = 0; j < columns; j++) {
                if (e->bias) bias[i + j] = e->bias[j];
                if (e->slopes) slopes[i + j] = e->slopes[j];
            }
        if (e->bias) grouped.bias = bias;
        if (e->slopes) grouped.slopes = slopes;
        if (e->residual) grouped.residual += row * columns;
        grouped.columns = grouped.residual_columns = VL * columns;
        finish_block(&grouped, out + row * columns, 0, groups, 0, VL * columns);
        row += groups * VL;
        rows -= groups * VL;
    }
    finish_block(e, out, row, rows, 0, columns);
}

/* The same for elements [begin, end) of the output. */
TK_INLINE void finish_span(const epilogue *e, float *out, i64 begin, i64 end) {
    const i64 columns = e->columns, head = tk_min(tk_round_up(begin, columns), end), rows = (end - head) / columns;
    finish_block(e, out, begin / columns, 1, begin % columns, head - begin);
    finish_rows(e, out, head / columns, rows);
    finish_block(e, out, head / columns + rows, 1, 0, (end - head) % columns);
}

#endif
