/* Elementwise functions of float32. */
#include "map.h"
#include "real_rows.h"

#define LONG_ROW(name, ...) [TK_OP_##name] = name##_row,
row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT] = {LONG_VECTORS(LONG_ROW)};

static int map_floats(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

ROW(Complex_row) {
    (void)z, (void)stream;
    for (i64 i = 0; i < n; i += TK_GRANULE)
        for (int j = 0; j < TK_GRANULE; j++) {
            ((float *)out + 2 * i)[2 * j] = ((const float *)x + i)[j];
            ((float *)out + 2 * i)[2 * j + 1] = ((const float *)y + i)[j];
        }
}

static int map_complex(const void *params, const void *buffers) { return tk_map(Complex_row, params, buffers); }

TK_EXPORT(elementwise_floats, TK_KERNEL(map_floats, map_params, map_buffers), TK_KERNEL(map_complex, map_params, map_buffers));
