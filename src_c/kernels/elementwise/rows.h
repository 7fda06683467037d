/* The float rows that a fused kernel shares with the eager ones, so that both give the same bits. */
#ifndef TK_ROWS_H
#define TK_ROWS_H

#include "kernels/shared/vmath.h"
#include "loops.h"

/* The rows that are too long to inline twice, by their TK_OP_ codes. */
extern row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT];

TK_INLINE vm nonzero(vf x) { return vm_not(vf_eq(x, K(0))); }
TK_INLINE vf below_zero(vf x, vf instead) { return vf_select(vf_lt(x, K(0)), instead, x); }
TK_INLINE vf clipped(vf x, vf low, vf high) { return vf_select(vf_lt(x, low), low, vf_select(vf_lt(high, x), high, x)); }
TK_INLINE vf mul_no_nan(vf a, vf b) { return vf_keep(vm_and(nonzero(a), nonzero(b)), vf_mul(a, b)); }
TK_INLINE vf nan_to_num(vf x, vf nan, vf limit) {
    return vf_select(vf_isnan(x), nan, vf_select(vf_eq(vf_abs(x), K(INFINITY)), flip_sign(limit, x), x));
}

/* Expressions in the vectors a, b and c. */
#define SHORT_UNARY(X)                                                            \
    X(Neg, vf_neg(a))                                                             \
    X(Abs, vf_abs(a))                                                             \
    X(Sign, vf_sub(vf_keep(vf_lt(K(0), a), K(1)), vf_keep(vf_lt(a, K(0)), K(1)))) \
    X(Square, vf_mul(a, a))                                                       \
    X(Floor, vf_floor(a))                                                         \
    X(Ceil, vf_neg(vf_floor(vf_neg(a))))                                          \
    X(Round, vf_round(a))                                                         \
    X(Reciprocal, vf_div(K(1), a))                                                \
    X(Sqrt, vf_sqrt(a))                                                           \
    X(Rsqrt, vf_div(K(1), vf_sqrt(a)))                                            \
    X(Relu, at_least(a, 0))                                                       \
    X(Relu6, at_most(at_least(a, 0), 6))

#define SHORT_BINARY(X)                                                        \
    X(Add, vf_add(a, b))                                                       \
    X(Sub, vf_sub(a, b))                                                       \
    X(Multiply, vf_mul(a, b))                                                  \
    X(MulNoNan, mul_no_nan(a, b))                                              \
    X(Xdivy, vf_keep(nonzero(a), vf_div(a, b)))                                \
    X(RealDiv, vf_div(a, b))                                                   \
    X(DivNoNan, vf_keep(vm_not(vf_eq(b, K(0))), vf_div(a, b)))                 \
    X(SquaredDifference, vf_mul(vf_sub(a, b), vf_sub(a, b)))                   \
    X(Maximum, vf_max_nan(a, b))                                               \
    X(Minimum, vf_min_nan(a, b))                                               \
    X(Prelu, below_zero(a, vf_mul(a, b)))                                      \
    X(Step, vf_select(vf_lt(K(0), a), K(1), vf_select(vf_isnan(a), a, b)))     \
    X(ReluGrad, vf_keep(vf_lt(K(0), b), a))                                    \
    X(SigmoidGrad, vf_keep(nonzero(a), vf_mul(vf_mul(a, b), vf_sub(K(1), b)))) \
    X(TanhGrad, vf_keep(nonzero(a), vf_mul(a, vf_sub(K(1), vf_mul(b, b)))))

#define SHORT_TERNARY(X)                       \
    X(Select, vf_select(vf_eq(a, K(0)), c, b)) \
    X(ClipByValue, clipped(a, b, c))           \
    X(NanToNum, nan_to_num(a, b, c))

#endif
