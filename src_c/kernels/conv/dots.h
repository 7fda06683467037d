/* The product of panels.h for up to MAX_DOT_COLUMNS columns, which would leave most lanes idle there.
 * Lanes run along the depth instead, and VL sums at a time are then folded into one vector. */
#ifndef TK_DOTS_H
#define TK_DOTS_H

#include "panels.h"

enum { MAX_DOT_COLUMNS = 4 };

/* As [run][vector of the run][column][lane], from a matrix with these steps. */
static void pack_dots(float *to, const float *weights, const product *m, i64 row_step, i64 column_step) {
    for (i64 run = 0; run < m->runs; run++)
        for (i64 k = 0; k < m->length; k += VL)
            for (i64 column = 0; column < m->steps->columns; column++)
                for (i64 i = k; i < k + VL; i++)
                    *to++ = i < m->length ? weights[(run * m->length + i) * row_step + column * column_step] : 0;
}

/* Lane `i` is the sum of the lanes of `sums[i]`. */
TK_INLINE vf fold_lanes(const vf *sums) {
    vf v[VL / 2];
    TK_UNROLL for (int i = 0; i < VL / 2; i++)
        v[i] = vf_add(vf_evens(sums[2 * i], sums[2 * i + 1]), vf_odds(sums[2 * i], sums[2 * i + 1]));
    TK_UNROLL for (int i = 0, count = VL / 4; i < VL / 2 - 1; i++) {
        const int at = i - (VL / 2 - 2 * count);
        v[at] = vf_add(vf_evens(v[2 * at], v[2 * at + 1]), vf_odds(v[2 * at], v[2 * at + 1]));
        if (at == count - 1) count /= 2;
    }
    return v[0];
}

TK_INLINE void dot_pixels(const product *m, i64 first, vf *sums, const int pixels, const int columns) {
    const float *w = m->weights, *x[4];
    vf y[4 * MAX_DOT_COLUMNS];
    TK_UNROLL for (int i = 0; i < pixels; i++) {
        const i64 pixel = tk_min(first + i, m->count - 1);
        x[i] = m->x + (m->pixels ? m->pixels[pixel] : pixel * m->length);
    }
    TK_UNROLL for (int i = 0; i < pixels * columns; i++) y[i] = vf_zero();
    for (i64 run = 0; run < m->runs; run++)
        for (i64 k = m->run_starts[run], end = k + m->length; k < end; k += VL, w += columns * VL)
            TK_UNROLL for (int i = 0; i < pixels; i++) {
                const vf value = k + VL <= end ? vf_load(x[i] + k) : vf_load_n(x[i] + k, end - k);
                TK_UNROLL for (int j = 0; j < columns; j++)
                    y[i * columns + j] = vf_fma(value, vf_load(w + j * VL), y[i * columns + j]);
            }
    TK_UNROLL for (int i = 0; i < pixels * columns; i++) sums[i] = y[i];
}

/* Leaves the epilogue to the caller. */
TK_NOINLINE void multiply_dots(const product *m) {
    enum { WIDE_PIXELS = PANEL_VECTORS == 3 ? 4 : 2 }; /* whose sums fit the registers with 3 or 4 columns */
    const i64 columns = m->steps->columns;
    vf sums[VL * MAX_DOT_COLUMNS];
    for (i64 first = 0; first < m->count; first += VL) {
        if (columns == 1) for (int i = 0; i < VL; i += 4) dot_pixels(m, first + i, sums + i, 4, 1);
        if (columns == 2) for (int i = 0; i < VL; i += 4) dot_pixels(m, first + i, sums + 2 * i, 4, 2);
        if (columns == 3) for (int i = 0; i < VL; i += WIDE_PIXELS) dot_pixels(m, first + i, sums + 3 * i, WIDE_PIXELS, 3);
        if (columns == 4) for (int i = 0; i < VL; i += WIDE_PIXELS) dot_pixels(m, first + i, sums + 4 * i, WIDE_PIXELS, 4);
        const i64 count = tk_min(m->count - first, VL) * columns;
        for (i64 i = 0; i < count; i += VL) store_part(m->out + first * columns + i, fold_lanes(sums + i), tk_min(count - i, VL));
    }
}

#endif
