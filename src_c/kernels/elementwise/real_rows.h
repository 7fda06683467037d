/* The rows of tensorkit/geometry/op_table.py on floats or on doubles. */
#ifndef TK_REAL_ROWS_H
#define TK_REAL_ROWS_H

#include "rows.h"

/* `fast` where `known`, and elsewhere the answer of a function on single values. */
TK_NOINLINE vf patch_pairs(vf fast, vm known, vf u, vf v, real (*exact)(real, real)) {
    real firsts[VL], seconds[VL], lanes[VL];
    vf_store(firsts, u);
    vf_store(seconds, v);
    vf_store(lanes, fast);
    for (int i = 0; i < VL; i++)
        if (!(vm_bits(known) >> i & 1)) lanes[i] = exact(firsts[i], seconds[i]);
    return vf_load(lanes);
}

/* fmodf is slow. For a quotient this small, doubles give the same. */
TK_INLINE real remainder_of(real u, real v) {
    const double quotient = (double)u / v;
    const int is_small = BY_WIDTH(fabs(quotient) < 0x1p28 && fabs(v) <= FLT_MAX, 0);
    return (real)(is_small ? u - (int32_t)quotient * (double)v : fmod(u, v));
}

static real exact_mod(real u, real v) {
    const real rest = remainder_of(u, v);
    return rest == 0 ? (real)copysign(0, v) : (rest < 0) != (v < 0) ? rest + v : rest;
}

/* floor(u / v) would be one too high where the quotient rounds up to a whole number. */
static real exact_div(real u, real v) {
    if (v == 0) return u / v;
    const real rest = remainder_of(u, v), whole = (real)rint((u - rest) / v) - (rest != 0 && (rest < 0) != (v < 0));
    return whole == 0 ? (real)copysign(0, u / v) : whole;
}

/* The floor of a small quotient is at most one too high, which the sign of its remainder shows. */
TK_INLINE vf floor_division(vf u, vf v, int wants_rest) {
    const vf guess = vf_floor(vf_div(u, v));
    const vm is_high = vf_lt(flip_sign(vf_fma(vf_neg(guess), v, u), v), K(0));
    const vf whole = vf_select(is_high, vf_sub(guess, K(1)), guess);
    const vf result = wants_rest ? flip_sign(vf_abs(vf_fma(vf_neg(whole), v, u)), v) : whole;
#ifdef TK_FMA_ROUNDS_ONCE
    const vm known = vm_and(vf_lt(vf_abs(guess), K(ROUNDER / 8)), vf_lt(vf_abs(v), K(INFINITY)));
#else
    const vm known = vf_lt(u, u);
#endif
    return vm_all(known) ? result : patch_pairs(result, known, u, v, wants_rest ? exact_mod : exact_div);
}

/* The powers that losses and their gradients use are products, and black pixels need no logarithm. */
TK_INLINE vf vf_pow(vf u, vf v) {
    const vm one = vf_eq(v, K(1)), three = vf_eq(v, K(3)), whole = vm_or(vm_or(one, three), vf_eq(v, K(2)));
    const vf product = vf_mul(vf_select(one, u, vf_mul(u, u)), vf_select(three, u, K(1)));
    if (vm_all(whole)) return product;
    vm usable;
    const vf power = pow_positive(u, v, &usable), result = vf_select(whole, product, vf_keep(usable, power));
    const vm known = vm_or(vm_or(whole, usable), vm_and(vi_eq(vf_bits(u), vi_splat(0)), vf_lt(K(0), v)));
    return vm_all(known) ? result : patch_pairs(result, known, u, v, BY_WIDTH(powf, pow));
}

TK_INLINE vf vf_elu(vf x, double alpha) { return vm_bits(vf_lt(x, K(0))) ? below_zero(x, vf_mul(vf_expm1(x), K(alpha))) : x; }

TK_INLINE vf huber(vf error, vf delta) {
    const vf slope = clipped(error, vf_neg(delta), delta);
    return vf_mul(slope, vf_sub(error, vf_mul(K(0.5), slope)));
}

/* For a function that is close to x near 0, and whose sums turn -0 into 0. Only doubles pay to keep the sign. */
TK_INLINE vf through_zero(vf x, vf y) { return BY_WIDTH(0, 1) ? vf_select(vf_eq(x, K(0)), x, y) : y; }

/* Long rows that cost no more than a short one on positive values. */
#define EXPONENTIAL_UNITS(X) \
    X(Elu, vf_elu(a, 1))     \
    X(Selu, vf_mul(vf_elu(a, 1.6732632423543772), K(1.0507009873554805)))

#define LONG_VECTORS(X)                                                     \
    X(Pow, vf_pow(a, b))                                                    \
    X(Atan2, vf_atan2(a, b))                                                \
    X(Exp, vf_exp(a))                                                       \
    X(Expm1, through_zero(a, vf_expm1(a)))                                  \
    X(Log, vf_log(a))                                                       \
    X(Log1p, through_zero(a, vf_log1p(a)))                                  \
    X(Log2, logarithm_to(a, BASE_2))                                        \
    X(Log10, logarithm_to(a, BASE_10))                                      \
    X(Logaddexp, vf_logaddexp(a, b))                                        \
    X(Hypot, vf_hypot(a, b))                                                \
    X(FloorDiv, floor_division(a, b, 0))                                    \
    X(Mod, floor_division(a, b, 1))                                         \
    X(NormalCdf, normal_cdf(a))                                             \
    X(Gelu, vf_gelu(a))                                                     \
    X(Silu, mul_no_nan(a, vf_sigmoid(a)))                                   \
    X(Sin, through_zero(a, sine(a, 0)))                                     \
    X(Cos, sine(a, 1))                                                      \
    X(Tan, through_zero(a, vf_div(sine(a, 0), sine(a, 1))))                 \
    X(Asin, vf_atan2(a, vf_sqrt(vf_mul(vf_sub(K(1), a), vf_add(K(1), a))))) \
    X(Acos, vf_atan2(vf_sqrt(vf_mul(vf_sub(K(1), a), vf_add(K(1), a))), a)) \
    X(Atan, vf_atan2(a, K(1)))                                              \
    X(Tanh, vf_tanh(a))                                                     \
    X(Sinh, vf_sinh(a))                                                     \
    X(Cosh, vf_cosh(a))                                                     \
    X(Asinh, vf_asinh(a))                                                   \
    X(Acosh, vf_acosh(a))                                                   \
    X(Atanh, vf_atanh(a))                                                   \
    X(Erf, vf_erf(a))                                                       \
    EXPONENTIAL_UNITS(X)                                                    \
    X(Sigmoid, vf_sigmoid(a))                                               \
    X(Softplus, vf_softplus(a))                                             \
    X(LogSigmoid, vf_neg(vf_softplus(vf_neg(a))))

/* The FORMULAS of op_table.py, each a kernel of its own. */
#define TERNARY_FORMULAS(X)                       \
    X(sum_of_three, vf_add(vf_add(a, b), c))      \
    X(scaled_difference, vf_mul(vf_sub(a, b), c)) \
    X(lerp, vf_add(a, vf_mul(vf_sub(b, a), c)))

#define BINARY_FORMULAS(X)                   \
    X(product, vf_mul(a, b))                 \
    X(weighted, mul_no_nan(a, b))            \
    X(absolute_error, vf_abs(vf_sub(a, b)))  \
    X(squared_error, vf_mul(vf_sub(a, b), vf_sub(a, b)))

#define FORMULAS(X) BINARY_FORMULAS(X) TERNARY_FORMULAS(X) X(huber, huber(vf_sub(a, b), c))

#define VECTORS(X) SHORT_UNARY(X) SHORT_BINARY(X) SHORT_TERNARY(X) LONG_VECTORS(X)

#define TESTS(X)                                      \
    X(IsNan, a != a)                                  \
    X(IsInf, BY_WIDTH(fabsf, fabs)(a) > REAL_MAX)     \
    X(IsFinite, BY_WIDTH(fabsf, fabs)(a) <= REAL_MAX) \
    X(Equal, a == b)                                  \
    X(NotEqual, a != b)                               \
    X(Less, a < b)                                    \
    X(LessEqual, a <= b)

#define VECTOR_ROW(name, ...) VECTOR(name##_row, __VA_ARGS__)
#define TEST_ROW(name, ...) PLAIN(name##_row, real, uint8_t, __VA_ARGS__)
VECTORS(VECTOR_ROW)
FORMULAS(VECTOR_ROW)
TESTS(TEST_ROW)
SWAPPED(Greater_row, Less_row)
SWAPPED(GreaterEqual_row, LessEqual_row)

#define ROW_CASE(name, ...) case TK_OP_##name: return name##_row;
static row_fn *row_of(i64 op) {
    switch (op) { VECTORS(ROW_CASE) TESTS(ROW_CASE) ROW_CASE(Greater, 0) ROW_CASE(GreaterEqual, 0) }
    return NULL;
}

#endif
