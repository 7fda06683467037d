/* Elementwise functions of float32 and float16. */
#include "halves.h"
#include "map.h"
#include "real_rows.h"

#define LONG_ROW(name, ...) [TK_OP_##name] = name##_row,
row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT] = {LONG_VECTORS(LONG_ROW)};

static int map_floats(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

/* The cheapest rows convert float16 in registers, since the trips through a tile would take most of their time.
 * A third operand, which is most often a factor, is float32. */
#define HALVES(X) SHORT_UNARY(X) SHORT_BINARY(X) EXPONENTIAL_UNITS(X)
#define HALF_ROW(name, operands, Out, store, ...)                               \
    WITH_HALVES ROW(name##_half_row) {                                          \
        (void)stream;                                                           \
        for (i64 i = 0; i < n; i += VL) {                                       \
            const vf first = widen_f16((const uint16_t *)x + i);                \
            OPERANDS_ARE(vf, first, widen_f16((const uint16_t *)y + i),         \
                         operands > 2 ? vf_load((const float *)z + i) : first); \
            store((Out *)out + i, __VA_ARGS__);                                 \
        }                                                                       \
    }
#define SHORT_HALF_ROW(name, ...) HALF_ROW(name, 2, uint16_t, store_f16, __VA_ARGS__)
#define HALF_CASE(name, ...) [TK_OP_##name] = name##_half_row,
HALVES(SHORT_HALF_ROW)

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

ROW_KERNEL(map_complex, Complex_row)

#define FORMULA(name, ...) ROW_KERNEL(name##_of_floats, name##_row)
/* Of float16, those of two inputs give float32, since a sum follows. */
#define BINARY_HALF_FORMULA(name, ...) HALF_ROW(name, 2, float, vf_store, __VA_ARGS__) ROW_KERNEL(name##_of_halves, name##_half_row)
#define TERNARY_HALF_FORMULA(name, ...) HALF_ROW(name, 3, uint16_t, store_f16, __VA_ARGS__) ROW_KERNEL(name##_of_halves, name##_half_row)
FORMULAS(FORMULA)
BINARY_FORMULAS(BINARY_HALF_FORMULA)
TERNARY_FORMULAS(TERNARY_HALF_FORMULA)

#define FORMULA_ENTRY(name, ...) MAP_KERNEL(name##_of_floats),
#define HALF_FORMULA_ENTRY(name, ...) MAP_KERNEL(name##_of_halves),
TK_EXPORT(elementwise_floats, FORMULAS(FORMULA_ENTRY) BINARY_FORMULAS(HALF_FORMULA_ENTRY) TERNARY_FORMULAS(HALF_FORMULA_ENTRY)
          MAP_KERNEL(map_floats), MAP_KERNEL(map_halves), MAP_KERNEL(map_complex));
