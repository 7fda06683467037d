/* The float rows that a fused kernel shares with the eager ones, so that both give the same bits. */
#ifndef TK_ROWS_H
#define TK_ROWS_H

#include "kernels/shared/vmath.h"

/* Does n elements, and may go on to the next multiple of TK_GRANULE. With `stream`, `out` is aligned and
 * the function may write it past the caches. An operand that the function lacks is the first one again. */
typedef void row_fn(void *out, const void *a, const void *b, const void *c, i64 n, int stream);

/* The rows that are too long to inline twice, by their TK_OP_ codes. */
extern row_fn *const TK_TABLE(long_rows, TK_ISA)[TK_OP_COUNT];

TK_INLINE vm nonzero(vf x) { return vm_not(vf_eq(x, K(0))); }
TK_INLINE vf below_zero(vf x, vf instead) { return vf_select(vf_lt(x, K(0)), instead, x); }
TK_INLINE vf clipped(vf x, vf low, vf high) { return vf_select(vf_lt(x, low), low, vf_select(vf_lt(high, x), high, x)); }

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
    X(MulNoNan, vf_keep(vm_and(nonzero(a), nonzero(b)), vf_mul(a, b)))         \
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
    X(ClipByValue, clipped(a, b, c))

#endif
