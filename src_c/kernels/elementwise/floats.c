/* Elementwise functions of float32 and float16. */
#include "halves.h"
#include "map.h"
#include "real_rows.h"

#define LONG_ROW(name, ...) [TK_OP_##name] = name##_row,
row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT] = {LONG_VECTORS(LONG_ROW)};

static int map_floats(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

/* The cheapest rows convert float16 in registers, since the trips through a tile would take most of their time. */
#define HALVES(X) SHORT_UNARY(X) SHORT_BINARY(X) EXPONENTIAL_UNITS(X)
#define HALF_ROW(name, ...)                                                        \
    WITH_HALVES ROW(name##_half_row) {                                             \
        (void)stream;                                                              \
        for (i64 i = 0; i < n; i += VL) {                                          \
            const uint16_t *first = x, *second = y;                                \
            const vf a = widen_f16(first + i), b = widen_f16(second + i);          \
            (void)b, (void)z;                                                      \
            store_f16((uint16_t *)out + i, __VA_ARGS__);                           \
        }                                                                          \
    }
#define HALF_CASE(name, ...) [TK_OP_##name] = name##_half_row,
HALVES(HALF_ROW)

static int map_halves(const void *params, const void *buffers) {
    static row_fn *const rows[TK_OP_COUNT] = {HALVES(HALF_CASE)};
    return tk_map(rows[((const map_params *)params)->op], params, buffers);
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

#define FORMULA(name, ...) \
    static int name##_of_floats(const void *params, const void *buffers) { return tk_map(name##_row, params, buffers); }
#define FORMULA_KERNEL(name, ...) TK_KERNEL(name##_of_floats, map_params, map_buffers),
FORMULAS(FORMULA)

TK_EXPORT(elementwise_floats, FORMULAS(FORMULA_KERNEL) TK_KERNEL(map_floats, map_params, map_buffers),
          TK_KERNEL(map_halves, map_params, map_buffers), TK_KERNEL(map_complex, map_params, map_buffers));
