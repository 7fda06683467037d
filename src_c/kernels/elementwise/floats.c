/* Elementwise functions of float32. */
#include "map.h"
#include "real_rows.h"

#define LONG_ROW(name, ...) [TK_OP_##name] = name##_row,
row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT] = {LONG_VECTORS(LONG_ROW)};

static int map_floats(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

TK_EXPORT(elementwise_floats, TK_KERNEL(map_floats, map_params, map_buffers));
