/* Pixels times weights that were packed beforehand, with the epilogue applied in the registers.
 *
 * The weights' columns are cut evenly into panels of a few vectors. A panel holds its rows one after
 * another, and the last vector of all is filled up with zeros. Each sum runs through the depth in order. */
#ifndef TK_PANELS_H
#define TK_PANELS_H

#include "kernels/matmul/epilogue.h"

#if defined(TK_ISA_avx512) || defined(TK_ISA_neon)
#define PANEL_VECTORS 3
enum { TILE_PIXELS = 8 };
#else
#define PANEL_VECTORS 2
enum { TILE_PIXELS = 6 };
#endif
enum { SHORT_TILE_PIXELS = 4 };

TK_INLINE i64 count_panels(i64 columns) { return tk_ceil_div(columns, PANEL_VECTORS * VL); }

/* The first column of a panel. */
TK_INLINE i64 panel_start(i64 columns, i64 panel) { return tk_ceil_div(columns, VL) * panel / count_panels(columns) * VL; }

/* Memory to fetch into the level 2 cache meanwhile. It need not exist, so it is no pointer. */
typedef struct { uintptr_t at, step; } lookahead;

TK_INLINE void prefetch_far(uintptr_t address) {
#if defined(TK_ISA_avx512) || defined(TK_ISA_avx2)
    _mm_prefetch((const char *)address, _MM_HINT_T1);
#else
    tk_prefetch((const void *)address);
#endif
}

/* Pixel `i` has `runs` runs of `length` values, from `x + pixels[i] + run_starts[r]`. */
typedef struct {
    const float *x;
    const i64 *pixels; /* repeats its last one up to a whole tile. If NULL, they are `length` apart */
    const i64 *run_starts;
    i64 count, runs, length;
    const float *weights;
    const epilogue *steps;
    float *out;   /* of the first pixel */
    i64 out_step; /* from one pixel to the next */
    i64 row;      /* of the first pixel in the residual */
    lookahead ahead;
    uintptr_t out_ahead; /* how many bytes on the output is fetched, or 0 */
} product;

TK_INLINE product plain_product(const float *x, i64 count, i64 depth, const float *weights, const epilogue *steps,
                                float *out, i64 row) {
    static const i64 start = 0;
    const product m = {.x = x, .run_starts = &start, .count = count, .runs = 1, .length = depth, .weights = weights,
                       .steps = steps, .out = out, .out_step = steps->columns, .row = row,
                       .ahead = {(uintptr_t)weights, 0}};
    return m;
}

/* Spreads the fetching of `bytes` over `panels` panels of a product. */
TK_INLINE void look_ahead(product *m, const float *from, i64 skipped, i64 bytes, i64 panels) {
    const i64 turns = tk_ceil_div(m->count, TILE_PIXELS) * m->runs * m->length * panels;
    m->ahead.at = (uintptr_t)from + (uintptr_t)skipped * sizeof(float);
    m->ahead.step = (uintptr_t)tk_min(tk_ceil_div(bytes, turns), 64);
}

TK_INLINE void multiply_pixels(product *m, i64 first, i64 column, i64 last, const int height, const int vectors) {
    const i64 rows = tk_min(m->count - first, height), length = m->length, out_step = m->out_step;
    const float *panel = m->weights + column * m->runs * length, *x[TILE_PIXELS];
    const uintptr_t ahead_step = m->ahead.step;
    uintptr_t ahead = m->ahead.at;
    float *out = m->out + first * out_step + column;
    vf y[TILE_PIXELS * PANEL_VECTORS];
    if (m->pixels) TK_UNROLL for (int i = 0; i < height; i++) x[i] = m->x + m->pixels[first + i];
    else if (rows == height) TK_UNROLL for (int i = 0; i < height; i++) x[i] = m->x + (first + i) * length;
    else TK_UNROLL for (int i = 0; i < height; i++) x[i] = m->x + (first + tk_min(i, rows - 1)) * length;
    TK_UNROLL for (int i = 0; i < height; i++) TK_UNROLL for (int j = 0; j < vectors; j++) y[i * vectors + j] = vf_zero();
    if (m->out_ahead)
        TK_UNROLL for (int i = 0; i < height; i++) TK_UNROLL for (int j = 0; j < vectors * VBYTES; j += 64)
            prefetch_far((uintptr_t)out + (uintptr_t)(i * out_step * 4 + j) + m->out_ahead);
    for (i64 run = 0; run < m->runs; run++) {
        i64 k = m->run_starts[run];
        const i64 end = k + length;
        do {
            vf w[PANEL_VECTORS];
            TK_UNROLL for (int j = 0; j < vectors; j++) w[j] = vf_load(panel + j * VL);
            prefetch_far(ahead);
            TK_UNROLL for (int i = 0; i < height; i++) {
                const vf value = vf_splat(x[i][k]);
                TK_UNROLL for (int j = 0; j < vectors; j++) y[i * vectors + j] = vf_fma(value, w[j], y[i * vectors + j]);
            }
            panel += vectors * VL;
            ahead += ahead_step;
        } while (++k != end);
    }
    m->ahead.at = ahead;
    finish_sums(m->steps, y, (tile_place){m->row + first, rows, column, last}, height, vectors);
    TK_UNROLL for (int i = 0; i < height; i++) {
        if (i >= rows) break;
        TK_UNROLL for (int j = 0; j < vectors; j++)
            store_part(out + i * out_step + j * VL, y[i * vectors + j], j < vectors - 1 ? VL : last);
    }
}

#define MULTIPLY_PANEL(vectors)                                                                             \
    TK_NOINLINE void multiply_panel_##vectors(product *m, i64 column, i64 last) {                           \
        i64 first = 0;                                                                                      \
        for (; m->count - first > SHORT_TILE_PIXELS; first += TILE_PIXELS)                                  \
            multiply_pixels(m, first, column, last, TILE_PIXELS, vectors);                                  \
        if (first < m->count) multiply_pixels(m, first, column, last, SHORT_TILE_PIXELS, vectors);          \
    }
MULTIPLY_PANEL(1)
MULTIPLY_PANEL(2)
#if PANEL_VECTORS == 3
MULTIPLY_PANEL(3)
#endif
#undef MULTIPLY_PANEL

/* Columns [column, end), which are one panel's. */
TK_INLINE void multiply_panel(product *m, i64 column, i64 end) {
    const i64 width = tk_min(end, m->steps->columns) - column;
    if (width <= VL) multiply_panel_1(m, column, width);
#if PANEL_VECTORS == 3
    else if (width > 2 * VL) multiply_panel_3(m, column, width - 2 * VL);
#endif
    else multiply_panel_2(m, column, width - VL);
}

/* Panels [first, end). With `streams`, each fetches the weights after its own. */
TK_NOINLINE void multiply_panels(product *m, i64 first, i64 end, int streams) {
    const i64 columns = m->steps->columns, depth = m->runs * m->length;
    for (i64 panel = first, column = panel_start(columns, first), next; panel < end; panel++, column = next) {
        next = panel_start(columns, panel + 1);
        if (streams) look_ahead(m, m->weights, next * depth, PANEL_VECTORS * VBYTES * depth, 1);
        multiply_panel(m, column, next);
    }
}

#endif
