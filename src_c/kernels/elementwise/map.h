/* What the files of this folder call in each other. Each instruction set has its own copy. */
#ifndef TK_MAP_H
#define TK_MAP_H

#include "loops.h"

enum { OPERANDS = 3 };

/* The row `op` takes operands of `type` and a third of `third_type`. It gives `result_type`, which is stored as
 * `out_type`. With `sums`, that is float32 or float64 and only the sum of each tile is stored. */
TK_PARAMS(map_params, op, operands, type, third_type, result_type, out_type, rank, rows, inner, tiles, grain, stream, sums);
TK_BUFFERS(map_buffers,
    void *out;
    TK_OPTIONAL const void *inputs[3];
    const map_operand *forms TK_LENGTH(operands); /* `span` counts the elements that a step of the tile's axis reads */
    const i64 *shape TK_LENGTH(rank); /* the axes up to the tile's */
    const i64 *strides TK_LENGTH(operands * rank);
    /* For each operand, the byte in its span that each element of a tile reads. */
    TK_OPTIONAL const int32_t *patterns TK_LENGTH(operands * rows * inner););

/* Runs a row over broadcast tensors. With no row, it is a cast. */
#define tk_map TK_TABLE(map, TK_ISA)
int tk_map(row_fn *function, const map_params *p, const map_buffers *buffers);

/* A kernel that runs one row, and its entry in TK_EXPORT. */
#define ROW_KERNEL(kernel, row) \
    static int kernel(const void *params, const void *buffers) { return tk_map(row, params, buffers); }
#define MAP_KERNEL(kernel) TK_KERNEL(kernel, map_params, map_buffers)

/* Runs a row on exactly n elements of `count` operands. */
#define tk_apply TK_TABLE(apply, TK_ISA)
void tk_apply(row_fn *function, char *out, i64 out_bytes, const char *const *in, const i64 *in_bytes, i64 count, i64 n, int stream);

/* Takes whole granules into [low, high], and NaN to 0. */
#define tk_clamp_doubles TK_TABLE(clamp_doubles, TK_ISA)
void tk_clamp_doubles(double *out, const double *x, i64 n, double low, double high);

#define tk_sum_doubles TK_TABLE(sum_doubles, TK_ISA)
double tk_sum_doubles(const double *x, i64 n);

#endif
