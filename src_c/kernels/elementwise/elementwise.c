/* The rows of tensorkit/geometry/op_table.py, each a kernel named after its row and its type. */
#include "map.h"

#define ROW(name) \
    static void name##_row(void *restrict out, const void *restrict x, const void *restrict y, const void *restrict z, i64 n, int stream)

TK_INLINE void store_vector(float *out, vf value, int stream) {
    if (stream) vi_stream(out, vf_bits(value));
    else vf_store(out, value);
}

/* Each of these defines a row from an expression in its operands a, b and c. The compiler drops the
 * loads of those that it does not name. */
#define OPERANDS_ARE(type, first, second, third) \
    const type a = first, b = second, c = third; \
    (void)a, (void)b, (void)c
#define VECTORS_AT(i) OPERANDS_ARE(vf, vf_load((const float *)x + i), vf_load((const float *)y + i), vf_load((const float *)z + i))
#define SCALARS_AT(T, i, j) OPERANDS_ARE(T, ((const T *)x + i)[j], ((const T *)y + i)[j], ((const T *)z + i)[j])

/* In the vector words. */
#define VECTOR(name, ...)                                         \
    ROW(name) {                                                   \
        for (i64 i = 0; i < n; i += VL) {                         \
            VECTORS_AT(i);                                        \
            store_vector((float *)out + i, __VA_ARGS__, stream);  \
        }                                                         \
    }
/* In plain C, from T to R. The inner loop's fixed length lets compilers vectorise it. */
#define PLAIN(name, T, R, ...)                          \
    ROW(name) {                                         \
        (void)stream;                                   \
        for (i64 i = 0; i < n; i += TK_GRANULE)         \
            for (int j = 0; j < TK_GRANULE; j++) {      \
                SCALARS_AT(T, i, j);                    \
                ((R *)out + i)[j] = (R)(__VA_ARGS__);   \
            }                                           \
    }
/* One that does not vectorise, and so stops at n. */
#define SCALAR(name, T, ...)                    \
    ROW(name) {                                 \
        (void)stream;                           \
        for (i64 i = 0; i < n; i++) {           \
            SCALARS_AT(T, i, 0);                \
            ((T *)out)[i] = (T)(__VA_ARGS__);   \
        }                                       \
    }

/* fmodf, which is slow. For a quotient this small, doubles give the same. */
TK_INLINE float remainder_of(float u, float v) {
    const double quotient = (double)u / v;
    return fabs(quotient) < 0x1p28 && fabsf(v) <= FLT_MAX ? (float)(u - (int32_t)quotient * (double)v) : fmodf(u, v);
}

static float float_mod(float u, float v) {
    const float rest = remainder_of(u, v);
    return rest == 0 ? copysignf(0, v) : (rest < 0) != (v < 0) ? rest + v : rest;
}

/* floorf(u / v) would be one too high where the quotient rounds up to a whole number. */
static float float_div(float u, float v) {
    if (v == 0) return u / v;
    const float rest = remainder_of(u, v), whole = rintf((u - rest) / v) - (rest != 0 && (rest < 0) != (v < 0));
    return whole == 0 ? copysignf(0, u / v) : whole;
}

/* Vector units have no integer division. In floats that hold the operands with bits to spare, it is exact.
 * Dividing by 0 gives 0, and by -1 may wrap. */
TK_INLINE int32_t divisor(int32_t v) { return (uint32_t)v + 1 > 1 ? v : 1; }

TK_INLINE int32_t floor_quotient(int32_t u, int32_t v, int is_wide) {
    const int32_t whole = is_wide ? (int32_t)((double)u / v) : (int32_t)((float)u / (float)v);
    return whole - ((whole * v != u) & ((u ^ v) < 0));
}

TK_INLINE uint32_t int_mod(int32_t u, int32_t v, int is_wide) {
    return (uint32_t)u - (uint32_t)floor_quotient(u, divisor(v), is_wide) * (uint32_t)divisor(v);
}

TK_INLINE uint32_t int_div(int32_t u, int32_t v, int is_wide) {
    return (uint32_t)floor_quotient(u, divisor(v), is_wide) * (divisor(v) == v ? 1u : (uint32_t)v);
}

static uint32_t int_pow(int32_t base, int32_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? int_pow(base, exponent & 1) : 0;
    uint32_t result = 1;
    for (uint32_t factor = (uint32_t)base; exponent; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return result;
}

TK_NOINLINE vf pow_rare(vf result, vm known, vf u, vf v) {
    float bases[VL], exponents[VL], lanes[VL];
    vf_store(bases, u);
    vf_store(exponents, v);
    vf_store(lanes, result);
    for (int i = 0; i < VL; i++)
        if (!(vm_bits(known) >> i & 1)) lanes[i] = powf(bases[i], exponents[i]);
    return vf_load(lanes);
}

/* The powers that losses and their gradients use are products, and black pixels need no logarithm. */
MATH vf vf_pow(vf u, vf v) {
    const vm one = vf_eq(v, K(1)), three = vf_eq(v, K(3)), whole = vm_or(vm_or(one, three), vf_eq(v, K(2)));
    const vf product = vf_mul(vf_select(one, u, vf_mul(u, u)), vf_select(three, u, K(1)));
    if (vm_all(whole)) return product;
    vm usable;
    const vf power = pow_positive(u, v, &usable), result = vf_select(whole, product, vf_keep(usable, power));
    const vm known = vm_or(vm_or(whole, usable), vm_and(vi_eq(vf_bits(u), vi_splat(0)), vf_lt(K(0), v)));
    return vm_all(known) ? result : pow_rare(result, known, u, v);
}

#define LONG_VECTORS(X)                                                                 \
    X(Pow, vf_pow(a, b))                                                                \
    X(Atan2, vf_atan2(a, b))                                                            \
    X(Exp, vf_exp(a))                                                                   \
    X(Expm1, vf_expm1(a))                                                               \
    X(Log, vf_log(a))                                                                   \
    X(Log1p, vf_log1p(a))                                                               \
    X(Sin, sine(a, 0))                                                                  \
    X(Cos, sine(a, 1))                                                                  \
    X(Tan, vf_div(sine(a, 0), sine(a, 1)))                                              \
    X(Asin, vf_atan2(a, vf_sqrt(vf_mul(vf_sub(K(1), a), vf_add(K(1), a)))))             \
    X(Acos, vf_atan2(vf_sqrt(vf_mul(vf_sub(K(1), a), vf_add(K(1), a))), a))             \
    X(Atan, vf_atan2(a, K(1)))                                                          \
    X(Tanh, vf_tanh(a))                                                                 \
    X(Sinh, vf_sinh(a))                                                                 \
    X(Cosh, vf_cosh(a))                                                                 \
    X(Asinh, vf_asinh(a))                                                               \
    X(Acosh, vf_acosh(a))                                                               \
    X(Atanh, vf_atanh(a))                                                               \
    X(Erf, vf_erf(a))                                                                   \
    X(Elu, below_zero(a, vf_expm1(a)))                                                  \
    X(Selu, vf_mul(below_zero(a, vf_mul(vf_expm1(a), K(1.67326324f))), K(1.05070099f))) \
    X(Sigmoid, vf_sigmoid(a))                                                           \
    X(Softplus, vf_softplus(a))                                                         \
    X(LogSigmoid, vf_neg(vf_softplus(vf_neg(a))))

#define FLOAT_VECTORS(X) \
    SHORT_UNARY(X) SHORT_BINARY(X) SHORT_TERNARY(X) LONG_VECTORS(X) X(LeakyRelu, below_zero(a, vf_mul(a, b)))

#define FLOAT_SCALARS(X)            \
    X(FloorDiv, float_div(a, b))    \
    X(Mod, float_mod(a, b))

#define FLOAT_TESTS(X)              \
    X(IsNan, a != a)                \
    X(IsInf, fabsf(a) > FLT_MAX)    \
    X(IsFinite, fabsf(a) <= FLT_MAX)

#define COMPARISONS(X)          \
    X(Equal, a == b)            \
    X(NotEqual, a != b)         \
    X(Less, a < b)              \
    X(LessEqual, a <= b)        \
    X(Greater, a > b)           \
    X(GreaterEqual, a >= b)

/* Arithmetic is unsigned, which wraps where signed overflow would be undefined. */
#define U(value) (uint32_t)(value)
#define INTEGERS(X)                                             \
    X(Add, U(a) + U(b))                                         \
    X(Sub, U(a) - U(b))                                         \
    X(Multiply, U(a) * U(b))                                    \
    X(SquaredDifference, (U(a) - U(b)) * (U(a) - U(b)))         \
    X(Maximum, a > b ? a : b)                                   \
    X(Minimum, a < b ? a : b)                                   \
    X(BitwiseAnd, a & b)                                        \
    X(Select, (b & -(a != 0)) | (c & -(a == 0)))                \
    X(FloorDiv, int_div(a, b, sizeof a > 2))                    \
    X(Mod, int_mod(a, b, sizeof a > 2))                         \
    X(Step, (a > 0) | (b & -(a <= 0)))                          \
    X(Neg, 0 - U(a))                                            \
    X(Square, U(a) * U(a))                                      \
    X(ClipByValue, (a > b ? a : b) < c ? (a > b ? a : b) : c)

#define INTEGER_SCALARS(X) X(Pow, int_pow(a, b))

#define SIGNED(X)                           \
    X(Abs, a < 0 ? 0 - U(a) : U(a))         \
    X(Sign, (a > 0) - (a < 0))              \
    X(Relu, a > 0 ? a : 0)                  \
    X(Relu6, a < 0 ? 0 : a > 6 ? 6 : a)

#define LOGIC(X)                            \
    X(LogicalAnd, (a != 0) & (b != 0))      \
    X(LogicalOr, (a | b) != 0)              \
    X(LogicalXor, (a != 0) ^ (b != 0))      \
    X(LogicalNot, a == 0)

#define F32_VECTOR(name, ...) EACH(VECTOR, name##_float32, __VA_ARGS__)
#define F32_SCALAR(name, ...) EACH(SCALAR, name##_float32, float, __VA_ARGS__)
#define F32_TEST(name, ...) EACH(PLAIN, name##_float32, float, uint8_t, __VA_ARGS__)
#define I32_PLAIN(name, ...) EACH(PLAIN, name##_int32, int32_t, int32_t, __VA_ARGS__)
#define U8_PLAIN(name, ...) EACH(PLAIN, name##_uint8, uint8_t, uint8_t, __VA_ARGS__)
#define SIGNED_PLAIN(name, ...) I32_PLAIN(name, __VA_ARGS__) EACH(PLAIN, name##_int16, int16_t, int16_t, __VA_ARGS__)
#define INTEGER_PLAIN(name, ...) \
    SIGNED_PLAIN(name, __VA_ARGS__) U8_PLAIN(name, __VA_ARGS__) EACH(PLAIN, name##_uint16, uint16_t, uint16_t, __VA_ARGS__)
#define INTEGER_SCALAR(name, ...)                       \
    EACH(SCALAR, name##_int32, int32_t, __VA_ARGS__)    \
    EACH(SCALAR, name##_int16, int16_t, __VA_ARGS__)    \
    EACH(SCALAR, name##_uint8, uint8_t, __VA_ARGS__)    \
    EACH(SCALAR, name##_uint16, uint16_t, __VA_ARGS__)
#define ANY_TEST(name, ...)                                     \
    F32_TEST(name, __VA_ARGS__) U8_PLAIN(name, __VA_ARGS__)     \
    EACH(PLAIN, name##_int32, int32_t, uint8_t, __VA_ARGS__)    \
    EACH(PLAIN, name##_int16, int16_t, uint8_t, __VA_ARGS__)    \
    EACH(PLAIN, name##_uint16, uint16_t, uint8_t, __VA_ARGS__)
#define FUNCTIONS                                                                               \
    FLOAT_VECTORS(F32_VECTOR) FLOAT_SCALARS(F32_SCALAR) FLOAT_TESTS(F32_TEST) COMPARISONS(ANY_TEST) \
    INTEGERS(INTEGER_PLAIN) INTEGER_SCALARS(INTEGER_SCALAR) SIGNED(SIGNED_PLAIN) LOGIC(U8_PLAIN)

#define EACH(form, name, ...) \
    form(name, __VA_ARGS__) static int name(const void *params, const void *buffers) { return map(name##_row, params, buffers); }
FUNCTIONS
#undef EACH

#define LONG_ROW(name, ...) [TK_OP_##name] = name##_float32_row,
row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT] = {LONG_VECTORS(LONG_ROW) FLOAT_SCALARS(LONG_ROW)};

/* Drops the fraction and saturates. NaN gives 0. */
TK_INLINE vi truncated(vf x, float low, float high) {
    return vf_trunc_int(vf_keep(vm_not(vf_isnan(x)), vf_min(vf_max(x, K(low)), K(high))));
}

VECTOR(f32_to_i32, vf_from_bits(vi_select(vf_le(K(2147483648.f), a), vi_splat(INT32_MAX), truncated(a, -2147483648.f, 2147483520.f))))
VECTOR(i32_to_f32, vf_from_int(vf_bits(a)))

TK_INLINE vf widen_u8(const uint8_t *x) { return vf_from_int(vi_load_u8(x)); }
TK_INLINE vf widen_u16(const uint16_t *x) { return vf_from_int(vi_load_u16(x)); }
TK_INLINE vf widen_i16(const uint16_t *x) { return vf_sub(vf_from_int(vi_xor(vi_load_u16(x), vi_splat(0x8000))), K(32768)); }
TK_INLINE void store_i16(uint16_t *out, vi v) { vi_store_u16(out, vi_and(v, vi_splat(0xFFFF))); }
TK_INLINE vf widen_bool(const uint8_t *x) { return vf_keep(vi_lt(vi_splat(0), vi_load_u8(x)), K(1)); }
#define WIDENING(name, T, widen)                                                                          \
    ROW(name) {                                                                                           \
        (void)y, (void)z;                                                                                 \
        for (i64 i = 0; i < n; i += VL) store_vector((float *)out + i, widen((const T *)x + i), stream); \
    }
#define NARROWING(name, T, store, lowest, highest)                                                        \
    ROW(name) {                                                                                           \
        (void)y, (void)z, (void)stream;                                                                   \
        for (i64 i = 0; i < n; i += VL) store((T *)out + i, truncated(vf_load((const float *)x + i), lowest, highest)); \
    }
WIDENING(u8_to_f32, uint8_t, widen_u8)
WIDENING(u16_to_f32, uint16_t, widen_u16)
WIDENING(i16_to_f32, uint16_t, widen_i16)
WIDENING(bool_to_f32, uint8_t, widen_bool)
NARROWING(f32_to_u8, uint8_t, vi_store_u8, 0, 255)
NARROWING(f32_to_u16, uint16_t, vi_store_u16, 0, 65535)
NARROWING(f32_to_i16, uint16_t, store_i16, -32768, 32767)

TK_INLINE vf widen_f16(const uint16_t *x) {
    const vi bits = vi_load_u16(x), size = vi_and(bits, vi_splat(0x7FFF)), moved = vi_shift_left(size, 13);
    const vi normal = vi_add(moved, vi_select(vi_lt(size, vi_splat(0x7C00)), vi_splat(112 << 23), vi_splat(224 << 23)));
    const vf y = vf_select(vi_lt(size, vi_splat(0x400)), vf_mul(vf_from_int(size), K(0x1p-24f)), vf_from_bits(normal));
    return flip_sign(y, vf_from_bits(vi_shift_left(bits, 16)));
}
WIDENING(f16_to_f32, uint16_t, widen_f16)

/* Rounds to the nearest, and ties to even. Adding a half leaves a subnormal's bits at the end of a float. */
ROW(f32_to_f16) {
    (void)y, (void)z, (void)stream;
    for (i64 i = 0; i < n; i += VL) {
        const vf value = vf_load((const float *)x + i), size = at_most(vf_abs(value), 65536);
        const vi odd = vi_and(vi_shift_right(vf_bits(size), 13), vi_splat(1));
        const vi normal = vi_shift_right(vi_add(vi_add(vf_bits(size), vi_splat(0xFFF - (112 << 23))), odd), 13);
        const vi subnormal = vi_sub(vf_bits(vf_add(size, K(0.5f))), vf_bits(K(0.5f)));
        const vi bits = vi_select(vf_isnan(value), vi_splat(0x7E00), vi_select(vf_lt(size, K(0x1p-14f)), subnormal, normal));
        vi_store_u16((uint16_t *)out + i, vi_or(bits, vi_and(vi_shift_right(vf_bits(value), 16), vi_splat(0x8000))));
    }
}

PLAIN(i16_to_i32, int16_t, int32_t, a)
PLAIN(u16_to_u16, uint16_t, uint16_t, a)
PLAIN(f32_to_bool, float, uint8_t, a != 0)
PLAIN(u8_to_u16, uint8_t, uint16_t, a)
PLAIN(u8_to_i32, uint8_t, int32_t, a)
PLAIN(u8_to_bool, uint8_t, uint8_t, a != 0) /* and back, since any byte but 0 is a true bool */
PLAIN(u16_to_u8, uint16_t, uint8_t, a)
PLAIN(u16_to_i32, uint16_t, int32_t, a)
PLAIN(u16_to_bool, uint16_t, uint8_t, a != 0)
PLAIN(i32_to_u8, int32_t, uint8_t, a)
PLAIN(i32_to_u16, int32_t, uint16_t, a)
PLAIN(i32_to_bool, int32_t, uint8_t, a != 0)
PLAIN(bool_to_u16, uint8_t, uint16_t, a != 0)
PLAIN(bool_to_i32, uint8_t, int32_t, a != 0)

/* Integers wrap, so int16 differs from uint16 only where it widens, or comes from a float. */
static row_fn *converter(i64 from, i64 to) {
    static row_fn *const table[TK_DTYPE_COUNT][TK_DTYPE_COUNT] = {
        [TK_F32] = {[TK_U8] = f32_to_u8_row, [TK_U16] = f32_to_u16_row, [TK_I16] = f32_to_i16_row,
                    [TK_I32] = f32_to_i32_row, [TK_BOOL] = f32_to_bool_row, [TK_F16] = f32_to_f16_row},
        [TK_F16] = {[TK_F32] = f16_to_f32_row},
        [TK_U8] = {[TK_F32] = u8_to_f32_row, [TK_U16] = u8_to_u16_row, [TK_I16] = u8_to_u16_row,
                   [TK_I32] = u8_to_i32_row, [TK_BOOL] = u8_to_bool_row},
        [TK_U16] = {[TK_F32] = u16_to_f32_row, [TK_U8] = u16_to_u8_row, [TK_I16] = u16_to_u16_row,
                    [TK_I32] = u16_to_i32_row, [TK_BOOL] = u16_to_bool_row},
        [TK_I16] = {[TK_F32] = i16_to_f32_row, [TK_U8] = u16_to_u8_row, [TK_U16] = u16_to_u16_row,
                    [TK_I32] = i16_to_i32_row, [TK_BOOL] = u16_to_bool_row},
        [TK_I32] = {[TK_F32] = i32_to_f32_row, [TK_U8] = i32_to_u8_row, [TK_U16] = i32_to_u16_row,
                    [TK_I16] = i32_to_u16_row, [TK_BOOL] = i32_to_bool_row},
        [TK_BOOL] = {[TK_F32] = bool_to_f32_row, [TK_U8] = u8_to_bool_row, [TK_U16] = bool_to_u16_row,
                     [TK_I16] = bool_to_u16_row, [TK_I32] = bool_to_i32_row},
    };
    return table[from][to];
}

#define CAST(name, to)                                                                  \
    static int name(const void *params, const void *buffers) {                         \
        return map(converter(((const map_params *)params)->type, to), params, buffers); \
    }
CAST(to_float32, TK_F32)
CAST(to_uint8, TK_U8)
CAST(to_uint16, TK_U16)
CAST(to_int16, TK_I16)
CAST(to_int32, TK_I32)
CAST(to_bool, TK_BOOL)
CAST(to_float16, TK_F16)

#define MAP_KERNEL(name) TK_KERNEL(name, map_params, map_buffers)
#define EACH(form, name, ...) MAP_KERNEL(name),
TK_EXPORT(elementwise, FUNCTIONS MAP_KERNEL(to_float32), MAP_KERNEL(to_uint8), MAP_KERNEL(to_uint16),
          MAP_KERNEL(to_int16), MAP_KERNEL(to_int32), MAP_KERNEL(to_bool), MAP_KERNEL(to_float16));
