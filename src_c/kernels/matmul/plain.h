/* Products in a small register tile, for what gemm.c does not suit: float64, and long sums with few outputs. */
#include "runtime/parallel.h"
#include "simd/real.h"
#include "sweep.h"

/* The steps are in elements. Each of the `splits` parts of the depth has a result of its own. */
TK_PARAMS(plain_params, matrices, rows, depth, columns, a_row_step, a_depth_step, b_depth_step, b_column_step, splits,
          dtype);
TK_BUFFERS(plain_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(splits * matrices * rows * columns);
    const TK_TYPED(dtype) *a;
    const TK_TYPED(dtype) *b;
    const stack_axis *stack;);

/* An item is a band of rows and a panel of columns, which is packed STRETCH rows of b at a time. */
enum { TILE_ROWS = 4, TILE_VECTORS = 3, PANEL = TILE_VECTORS * VL, BAND = 64, STRETCH = 96 };

typedef struct {
    const plain_params *p;
    const plain_buffers *b;
} plain_job;

/* Its lanes beyond `width` become 0. */
static void pack_panel(real *panel, const real *b, const plain_params *p, i64 depth, i64 width) {
    const i64 whole = p->b_column_step == 1 ? width / VL * VL : 0, down = p->b_depth_step, across = p->b_column_step;
    for (i64 k = 0; k < depth; k++, panel += PANEL, b += down) {
        vf_store(panel + (width - 1) / VL * VL, vf_splat(0));
        for (i64 j = 0; j < whole; j += VL) vf_store(panel + j, vf_load(b + j));
        for (i64 j = whole; j < width; j++) panel[j] = b[j * across];
    }
}

/* Adds to `rows` by `width` results. Spare rows repeat the last. */
TK_INLINE void add_tile(real *out, const real *a, const real *panel, const plain_params *p, i64 rows, i64 depth, i64 width,
                        int vectors) {
    vf sums[TILE_ROWS][TILE_VECTORS];
    const real *lines[TILE_ROWS];
    TK_UNROLL for (int r = 0; r < TILE_ROWS; r++) {
        lines[r] = a + tk_min(r, rows - 1) * p->a_row_step;
        TK_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vf_splat(0);
    }
    for (i64 k = 0, step = p->a_depth_step; k < depth; k++)
        TK_UNROLL for (int r = 0; r < TILE_ROWS; r++)
            TK_UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = vf_fma(vf_splat(lines[r][k * step]), vf_load(panel + k * PANEL + v * VL), sums[r][v]);
    real tile[TILE_ROWS][PANEL];
    TK_UNROLL for (int r = 0; r < TILE_ROWS; r++)
        TK_UNROLL for (int v = 0; v < vectors; v++) vf_store(tile[r] + v * VL, sums[r][v]);
    for (i64 r = 0; r < rows; r++, out += p->columns) {
        i64 j = 0;
        for (; j + VL <= width; j += VL) vf_store(out + j, vf_add(vf_load(out + j), vf_load(tile[r] + j)));
        for (; j < width; j++) out[j] += tile[r][j];
    }
}

static void plain_items(const void *context, i64 begin, i64 end, void *scratch) {
    const plain_job *job = context;
    const plain_params *p = job->p;
    const i64 panels = tk_ceil_div(p->columns, PANEL), bands = tk_ceil_div(p->rows, BAND);
    for (i64 item = begin; item < end; item++) {
        const i64 result = item / panels / bands, split = result / p->matrices;
        const i64 left = item % panels * PANEL, width = tk_min(PANEL, p->columns - left);
        const i64 top = item / panels % bands * BAND, height = tk_min(BAND, p->rows - top);
        const operand_offsets at = find_offsets(job->b->stack, result % p->matrices);
        const real *a = (const real *)job->b->a + at.a + top * p->a_row_step;
        const real *b = (const real *)job->b->b + at.b + left * p->b_column_step;
        real *out = (real *)job->b->out + (result * p->rows + top) * p->columns + left;
        for (i64 r = 0; r < height; r++) memset(out + r * p->columns, 0, (size_t)width * sizeof(real));
        for (i64 k = p->depth * split / p->splits, last = p->depth * (split + 1) / p->splits; k < last; k += STRETCH) {
            const i64 depth = tk_min(STRETCH, last - k);
            pack_panel(scratch, b + k * p->b_depth_step, p, depth, width);
            for (i64 r = 0; r < height; r += TILE_ROWS) {
                const real *first = a + r * p->a_row_step + k * p->a_depth_step;
                const i64 rows = tk_min(TILE_ROWS, height - r);
                if (width <= VL) add_tile(out + r * p->columns, first, scratch, p, rows, depth, width, 1);
                else if (width <= 2 * VL) add_tile(out + r * p->columns, first, scratch, p, rows, depth, width, 2);
                else add_tile(out + r * p->columns, first, scratch, p, rows, depth, width, TILE_VECTORS);
            }
        }
    }
}

static int plain_product(const plain_params *p, const plain_buffers *b) {
    const plain_job job = {p, b};
    const i64 items = p->splits * p->matrices * tk_ceil_div(p->rows, BAND) * tk_ceil_div(p->columns, PANEL);
    const i64 work = (tk_min(p->rows, BAND) + TILE_ROWS) * (p->depth / p->splits + 8) * tk_min(p->columns + VL, PANEL) / 8;
    return tk_parallel_for(items, tk_grain(work), tk_min(p->depth, STRETCH) * PANEL * (i64)sizeof(real), plain_items, &job);
}
