/* The rows of tensorkit/geometry/op_table.py on integers and bools. */
#include "map.h"
#include "narrow.h"

/* Arithmetic is unsigned, which wraps where signed overflow would be undefined. These rows give the same bits
 * for a signed dtype, so there is one for each width. */
#define WRAPPING(X, T)                                   \
    X(Add, T, 1u * a + b)                                \
    X(Sub, T, 1u * a - b)                                \
    X(Multiply, T, 1u * a * b)                           \
    X(SquaredDifference, T, (1u * a - b) * (1u * a - b)) \
    X(Neg, T, 0u - a)                                    \
    X(Square, T, 1u * a * a)                             \
    X(BitwiseAnd, T, a & b)                              \
    X(BitwiseOr, T, a | b)                               \
    X(BitwiseXor, T, a ^ b)                              \
    X(Select, T, a ? b : c)

#define ORDERED(X, T)                                            \
    X(Maximum, T, a > b ? a : b)                                 \
    X(Minimum, T, a < b ? a : b)                                 \
    X(ClipByValue, T, (a > b ? a : b) < c ? (a > b ? a : b) : c) \
    X(Step, T, a > 0 ? 1 : b)                                    \
    X(Abs, T, a < 1 && a ? 0 - (uint64_t)a : (uint64_t)a)        \
    X(Sign, T, 2 * (a > 0) - (a != 0))                           \
    X(Relu, T, a > 0 ? a : 0)                                    \
    X(Relu6, T, (a > 0 ? a : 0) < 6 ? (a > 0 ? a : 0) : 6)

#define LOGIC(X, T)                       \
    X(LogicalAnd, T, (a != 0) & (b != 0)) \
    X(LogicalOr, T, (a | b) != 0)         \
    X(LogicalXor, T, (a != 0) ^ (b != 0)) \
    X(LogicalNot, T, a == 0)

#define TYPED_ROW(name, T, ...) PLAIN(name##_##T, T, T, __VA_ARGS__)

/* One count for a whole row vectorises in any width. A count beyond the width shifts every bit out, and a
 * negative one gives 0. */
#define SHIFT(name, T, within, beyond)                                              \
    ROW(name) {                                                                     \
        (void)stream;                                                               \
        const T first = *(const T *)y;                                              \
        if ((uint64_t)first < 8 * sizeof(T) && is_uniform(y, sizeof(T), n)) {       \
            const int count = (int)first & (8 * (int)sizeof(T) - 1);                \
            PLAIN_LOOP(T, T, within)                                                \
            return;                                                                 \
        }                                                                           \
        for (i64 i = 0; i < n; i++) {                                               \
            SCALARS_AT(T, i, 0);                                                    \
            const T count = b;                                                      \
            ((T *)out)[i] = (T)((uint64_t)count < 8 * sizeof(T) ? within : beyond); \
        }                                                                           \
    }

/* Squares and multiplies, once for each bit of the largest exponent in a granule. */
#define POWER(T, U)                                                                                                \
    ROW(Pow_##T) {                                                                                                 \
        if (*(const T *)y == 2 && is_uniform(y, sizeof(T), n)) {                                                   \
            Square_##U(out, x, y, z, n, stream);                                                                   \
            return;                                                                                                \
        }                                                                                                          \
        for (i64 i = 0; i < n; i += TK_GRANULE) {                                                                  \
            U factors[TK_GRANULE], bits[TK_GRANULE], *results = (U *)out + i, left = 0;                            \
            for (int j = 0; j < TK_GRANULE; j++) {                                                                 \
                SCALARS_AT(T, i, j);                                                                               \
                /* A negative power drops its fraction, which leaves only those of 1 and -1. */                    \
                const int is_negative = (b < 1) & (b != 0);                                                        \
                factors[j] = (U)a;                                                                                 \
                left |= bits[j] = (U)(is_negative ? b & 1 : b);                                                    \
                results[j] = (U)(!is_negative | (a == 1) | (a == (T)-1));                                          \
            }                                                                                                      \
            for (; left; left >>= 1)                                                                               \
                for (int j = 0; j < TK_GRANULE; j++) {                                                             \
                    results[j] = (U)(1u * results[j] * (U)((U)((factors[j] - 1u) & (U)(0 - (bits[j] & 1))) + 1u)); \
                    factors[j] = (U)(1u * factors[j] * factors[j]);                                                \
                    bits[j] >>= 1;                                                                                 \
                }                                                                                                  \
        }                                                                                                          \
    }

#define ROWS_OF_WIDTH(U)                    \
    WRAPPING(TYPED_ROW, U)                  \
    PLAIN(Equal_##U, U, uint8_t, a == b)    \
    PLAIN(NotEqual_##U, U, uint8_t, a != b) \
    SHIFT(LeftShift_##U, U, 1u * a << count, 0)

#define ROWS_OF_TYPE(T, U)                                              \
    ORDERED(TYPED_ROW, T)                                               \
    PLAIN(Less_##T, T, uint8_t, a < b)                                  \
    PLAIN(LessEqual_##T, T, uint8_t, a <= b)                            \
    SWAPPED(Greater_##T, Less_##T)                                      \
    SWAPPED(GreaterEqual_##T, LessEqual_##T)                            \
    SHIFT(RightShift_##T, T, a >> count, -((a < 1 && a) & (count > 0))) \
    POWER(T, U)

ROWS_OF_WIDTH(uint8_t)
ROWS_OF_WIDTH(uint16_t)
ROWS_OF_WIDTH(uint32_t)
ROWS_OF_WIDTH(uint64_t)
ROWS_OF_TYPE(uint8_t, uint8_t)
ROWS_OF_TYPE(uint16_t, uint16_t)
ROWS_OF_TYPE(int16_t, uint16_t)
ROWS_OF_TYPE(int32_t, uint32_t)
ROWS_OF_TYPE(int64_t, uint64_t)
LOGIC(TYPED_ROW, uint8_t)

/* The sign of a float16 is a bit. */
PLAIN(Neg_float16, uint16_t, uint16_t, a ^ 0x8000)
PLAIN(Abs_float16, uint16_t, uint16_t, a & 0x7FFF)

/* Vector units have no integer division. In floats that hold the operands with bits to spare, it is exact.
 * Dividing by 0 gives 0, and by -1 may wrap. */
TK_INLINE vi divided(vf a, vf b, int wants_rest) {
    const vf whole = vf_floor(vf_div(a, b));
    return vf_trunc_int(vf_keep(vm_not(vf_eq(b, vf_zero())), wants_rest ? vf_fma(vf_neg(whole), b, a) : whole));
}

#define NARROW_DIVISION(name, T, widen, store, wants_rest)                                              \
    ROW(name) {                                                                                         \
        (void)z, (void)stream;                                                                          \
        for (i64 i = 0; i < n; i += VL)                                                                 \
            store((T *)out + i, divided(widen((const T *)x + i), widen((const T *)y + i), wants_rest)); \
    }
NARROW_DIVISION(divide_bytes, uint8_t, widen_u8, vi_store_u8, 0)
NARROW_DIVISION(Mod_uint8_t, uint8_t, widen_u8, vi_store_u8, 1)
NARROW_DIVISION(FloorDiv_uint16_t, uint16_t, widen_u16, vi_store_u16, 0)
NARROW_DIVISION(Mod_uint16_t, uint16_t, widen_u16, vi_store_u16, 1)
NARROW_DIVISION(FloorDiv_int16_t, uint16_t, widen_i16, store_i16, 0)
NARROW_DIVISION(Mod_int16_t, uint16_t, widen_i16, store_i16, 1)

/* By one number, bytes divide as a product with its reciprocal in 16 bits. */
ROW(FloorDiv_uint8_t) {
    const unsigned first = *(const uint8_t *)y;
    if (first < 2 || !is_uniform(y, 1, n)) {
        divide_bytes(out, x, y, z, n, stream);
        return;
    }
    const uint16_t reciprocal = (uint16_t)(65536 / first + 1);
    PLAIN_LOOP(uint8_t, uint8_t, (uint32_t)a * reciprocal >> 16)
}

/* Dividing by 0 or -1 is multiplying by it, after a division by 1. That takes a loop of its own, since a choice
 * before the division would keep the loop from vectorising. */
#define WORD_DIVISION(name, ...)                                                                   \
    ROW(name) {                                                                                    \
        (void)z, (void)stream;                                                                     \
        for (i64 i = 0; i < n; i += TK_GRANULE) {                                                  \
            const int32_t *a = (const int32_t *)x + i, *b = (const int32_t *)y + i;                \
            int32_t divisors[TK_GRANULE];                                                          \
            for (int j = 0; j < TK_GRANULE; j++) divisors[j] = (uint32_t)b[j] + 1 < 2 ? 1 : b[j];  \
            for (int j = 0; j < TK_GRANULE; j++) {                                                 \
                const int32_t u = a[j], v = divisors[j], cut = (int32_t)((double)u / v);           \
                const uint32_t whole = (uint32_t)cut - ((uint32_t)(u ^ v) >> 31 & (cut * v != u)); \
                ((uint32_t *)out + i)[j] = __VA_ARGS__;                                            \
            }                                                                                      \
        }                                                                                          \
    }
WORD_DIVISION(FloorDiv_int32_t, whole * (uint32_t)(b[j] ^ v ^ 1))
WORD_DIVISION(Mod_int32_t, (uint32_t)u - whole * (uint32_t)v)

TK_INLINE i64 wide_div(i64 u, i64 v) {
    return v == 0 || v == -1 ? (i64)((uint64_t)u * (uint64_t)v) : u / v - ((u % v != 0) & ((u ^ v) < 0));
}

TK_INLINE i64 wide_mod(i64 u, i64 v) {
    const i64 rest = v == 0 || v == -1 ? 0 : u % v;
    return rest + (v & -(i64)((rest != 0) & ((rest ^ v) < 0)));
}

SCALAR(any_FloorDiv, i64, wide_div(a, b))
SCALAR(any_Mod, i64, wide_mod(a, b))

/* Most int64s fit 32 bits, where they divide by the vector. */
static void divide_wide(row_fn *narrow, row_fn *any, i64 *restrict out, const i64 *restrict x, const i64 *restrict y, i64 n) {
    for (i64 i = 0; i < n; i += TK_GRANULE) {
        int32_t a[TK_GRANULE], b[TK_GRANULE], results[TK_GRANULE];
        uint64_t sizes = 0;
        for (int j = 0; j < TK_GRANULE; j++) {
            sizes |= ((uint64_t)x[i + j] + (1 << 30)) | ((uint64_t)y[i + j] + (1 << 30));
            a[j] = (int32_t)x[i + j];
            b[j] = (int32_t)y[i + j];
        }
        if (sizes >> 31) {
            any(out + i, x + i, y + i, x + i, TK_GRANULE, 0);
            continue;
        }
        narrow(results, a, b, a, TK_GRANULE, 0);
        for (int j = 0; j < TK_GRANULE; j++) out[i + j] = results[j];
    }
}

ROW(FloorDiv_int64_t) { (void)z, (void)stream, divide_wide(FloorDiv_int32_t, any_FloorDiv, out, x, y, n); }
ROW(Mod_int64_t) { (void)z, (void)stream, divide_wide(Mod_int32_t, any_Mod, out, x, y, n); }

#define ROW_CASE(name, T, ...) case TK_OP_##name: return name##_##T;
#define ROW_OF(T, U)                                                                                         \
    switch (op) {                                                                                            \
        WRAPPING(ROW_CASE, U) ROW_CASE(Equal, U, 0) ROW_CASE(NotEqual, U, 0) ROW_CASE(LeftShift, U, 0)       \
        ORDERED(ROW_CASE, T) ROW_CASE(Less, T, 0) ROW_CASE(LessEqual, T, 0) ROW_CASE(Greater, T, 0)          \
        ROW_CASE(GreaterEqual, T, 0) ROW_CASE(RightShift, T, 0) ROW_CASE(Pow, T, 0) ROW_CASE(FloorDiv, T, 0) \
        ROW_CASE(Mod, T, 0)                                                                                  \
    }

static row_fn *row_of(i64 op, i64 type) {
    if (type == TK_U8) ROW_OF(uint8_t, uint8_t)
    if (type == TK_U16) ROW_OF(uint16_t, uint16_t)
    if (type == TK_I16) ROW_OF(int16_t, uint16_t)
    if (type == TK_I32) ROW_OF(int32_t, uint32_t)
    if (type == TK_I64) ROW_OF(int64_t, uint64_t)
    if (type == TK_F16) return op == TK_OP_Neg ? Neg_float16 : Abs_float16;
    switch (op) { LOGIC(ROW_CASE, uint8_t) }
    return NULL;
}

static int map_integers(const void *params, const void *buffers) {
    const map_params *p = params;
    return tk_map(row_of(p->op, p->type), p, buffers);
}

TK_EXPORT(elementwise_integers, TK_KERNEL(map_integers, map_params, map_buffers));
