/* All that C and Python must agree on: codes, limits, the records of tables, and how a kernel declares
 * its parameters and buffers. The extension exports these by name, and backends/cpu/boundary.py checks
 * each launch against them. */
#ifndef TK_BOUNDARY_H
#define TK_BOUNDARY_H

#include <stdint.h>

typedef int64_t i64;

/* Each code with the NumPy dtype that it stands for. */
#define TK_DTYPES(X)                                                                                   \
    X(TK_F32, float32) X(TK_U8, uint8) X(TK_U16, uint16) X(TK_I16, int16) X(TK_I32, int32) X(TK_BOOL, bool) \
    X(TK_I64, int64) X(TK_F16, float16) X(TK_F64, float64)

#define TK_CONSTANTS(X)                                                                        \
    /* What a warp reads outside the image */                                                  \
    X(TK_FILL_CONSTANT, 0)                                                                     \
    X(TK_FILL_REFLECT, 1)                                                                      \
    X(TK_FILL_WRAP, 2)                                                                         \
    X(TK_FILL_NEAREST, 3)                                                                      \
    X(TK_FILL_PERIODIC, 4)                                                                     \
    /* How it interpolates */                                                                  \
    X(TK_NEAREST, 0)                                                                           \
    X(TK_LINEAR, 1)                                                                            \
    X(TK_CUBIC, 2)                                                                             \
    /* Reductions and scans */                                                                 \
    X(TK_SUM, 0)                                                                               \
    X(TK_PRODUCT, 1)                                                                           \
    X(TK_MAXIMUM, 2)                                                                           \
    X(TK_MINIMUM, 3)                                                                           \
    X(TK_FOLDED_ROW, 1024) /* the most values in rows that are folded into one */              \
    X(TK_CHUNK_ROWS, 256)  /* the most rows in a chunk: their sum fits 16 bits for uint8 */    \
    /* How an elementwise operand lies within a tile */                                        \
    X(TK_CONTIGUOUS, 0)                                                                        \
    X(TK_ONE_VALUE, 1)                                                                         \
    X(TK_PATTERN, 2)                                                                           \
    X(TK_TILE_BYTES, 4096) /* of an operand that is staged on the stack */                     \
    X(TK_GRANULE, 32)      /* elements that an elementwise loop takes at a time */             \
    X(TK_SAME_VALUE, 3)    /* one value, and in a fused kernel zeros around it */              \
    /* The passes of a fused kernel over a tile */                                             \
    X(TK_ON_ELEMENTS, 0)                                                                       \
    X(TK_ON_ROWS, 1)                                                                           \
    X(TK_REDUCE_ROWS, 2)                                                                       \
    X(TK_SPREAD_ROWS, 3)                                                                       \
    X(TK_ACCUMULATE, 4)                                                                        \
    /* Limits */                                                                               \
    X(TK_MAX_THREADS, 256)                                                                     \
    X(TK_MAX_LANES, 16)          /* floats in the widest vector */                             \
    X(TK_MAX_SOURCES, 21)        /* of one launch of strided copies */                         \
    X(TK_MOST_INSERTED, 48)      /* elements of a row that are sorted by insertion */          \
    X(TK_FUSED_BUFFERS, 22)      /* of a fused kernel, besides its first output */             \
    X(TK_STREAM_BYTES, 8 << 20)  /* the least output that is written past the caches      */

/* The steps of kernels/fused/interpreter.c, and the rows of kernels/elementwise/. Steps from TK_OP_Pow on call a
 * function, and rows from TK_OP_IsNan on are no steps. */
#define TK_OPS(X)                                                                                        \
    X(End) X(Load) X(Keep) X(Output) X(Truncate) X(SubFrom) X(RealDivInto) X(XdivyInto) X(Equal)         \
    X(NotEqual) X(Less) X(LessEqual) X(Greater) X(GreaterEqual) X(DivWhole)                              \
    X(Neg) X(Abs) X(Sign) X(Square) X(Floor) X(Ceil) X(Round) X(Reciprocal) X(Sqrt) X(Rsqrt) X(Relu)     \
    X(Relu6) X(Add) X(Sub) X(Multiply) X(MulNoNan) X(Xdivy) X(RealDiv) X(DivNoNan) X(SquaredDifference)  \
    X(Maximum) X(Minimum) X(Prelu) X(Step) X(ReluGrad) X(SigmoidGrad) X(TanhGrad) X(Select)              \
    X(ClipByValue) X(NanToNum)                                                                           \
    X(Pow) X(Atan2) X(Exp) X(Expm1) X(Log) X(Log1p) X(Sin) X(Cos) X(Tan) X(Asin) X(Acos) X(Atan) X(Tanh) \
    X(Erf) X(Elu) X(Selu) X(Sigmoid) X(Softplus) X(LogSigmoid) X(FloorDiv) X(Mod) X(Sinh) X(Cosh)        \
    X(Asinh) X(Acosh) X(Atanh) X(Log2) X(Log10) X(Hypot) X(Logaddexp) X(NormalCdf) X(Gelu) X(Silu)       \
    X(IsNan) X(IsInf) X(IsFinite) X(BitwiseAnd) X(BitwiseOr) X(BitwiseXor) X(LeftShift) X(RightShift)    \
    X(LogicalAnd) X(LogicalOr) X(LogicalXor) X(LogicalNot)

/* A table of records goes from Python as columns, by these names. All fields are i64. */
#define TK_RECORDS(X)                                                                  \
    /* geometry/band.py: the inputs of one output, and where their weights start */    \
    X(band_run, first, count, weights)                                                 \
    X(window_run, first, count)                                                        \
    /* geometry/morphology.py, in taps */                                              \
    X(chord, row, start, length)                                                       \
    /* geometry/conv.py. `phases` counts those of the sweep */                         \
    X(sweep, size, out, stride, dilation, out_step, tap_step, phases)                  \
    X(phase, first, outputs, taps, before, weights)                                    \
    /* geometry/matmul.py */                                                           \
    X(stack_axis, size, a_step, b_step)                                                \
    /* kernels/elementwise/map.c */                                                    \
    X(map_operand, type, form, span)                                                   \
    /* kernels/fused/ */                                                               \
    X(fused_load, input, type, size, form, offset, inner, run, step, begin, end, runs) \
    X(fused_axis, stride, begin, end)                                                  \
    X(fused_pass, kind, op, source, target)                                            \
    X(fused_step, op, b, c)                                                            \
    /* kernels/layout/copy.c */                                                        \
    X(copy_axis, size, read, write)                                                    \
    X(copy_header, source, read, write, unit, first_axis, rank, tile_rows, tile_columns)

#define TK_DTYPE_CODE(code, name) code,
#define TK_CONSTANT_VALUE(name, value) name = (value),
#define TK_OP_CODE(name) TK_OP_##name,
#define TK_RECORD_TYPE(name, ...) \
    typedef struct {              \
        i64 __VA_ARGS__;          \
    } name;
enum { TK_DTYPES(TK_DTYPE_CODE) TK_DTYPE_COUNT };
enum { TK_CONSTANTS(TK_CONSTANT_VALUE) };
enum { TK_OPS(TK_OP_CODE) TK_OP_COUNT };
TK_RECORDS(TK_RECORD_TYPE)

/* Declares a kernel's parameters, all of them i64. Python passes them by these names. */
#define TK_PARAMS(type, ...) TK_PARAMS_(type, __VA_ARGS__)
#define TK_PARAMS_(type, ...)         \
    TK_RECORD_TYPE(type, __VA_ARGS__) \
    static const char type##_fields[] = #__VA_ARGS__

/* Declares a kernel's buffers as C pointers, the output first. Python passes them by these names too:
 *
 *     TK_BUFFERS(scale_buffers,
 *         float *out TK_LENGTH(rows * width);
 *         const TK_TYPED(dtype) *x TK_LENGTH(rows * width);
 *         TK_OPTIONAL const float *factors TK_LENGTH(rows););
 *
 * The type is a scalar, a record, `void` for any dtype, or TK_TYPED for the dtype that a parameter names.
 * TK_LENGTH is a sum or product of parameters, and counts elements, or bytes for `void`. */
#define TK_BUFFERS(type, ...) \
    typedef struct {          \
        __VA_ARGS__           \
    } type;                   \
    static const char type##_fields[] = #__VA_ARGS__
#define TK_TYPED(parameter) void
#define TK_LENGTH(expression)
#define TK_OPTIONAL /* NULL if Python passes None */

enum { TK_OK, TK_NO_MEMORY };

typedef int tk_kernel_fn(const void *params, const void *buffers);

typedef struct {
    const char *name;
    const char *params, *buffers; /* the text of their declarations */
    tk_kernel_fn *run;
} tk_kernel;

/* Ends a kernel's file: TK_EXPORT(nearest, TK_KERNEL(resize_nearest, nearest_params, nearest_buffers)). */
#define TK_KERNEL(function, params, buffers) {#function, params##_fields, buffers##_fields, function}
#define TK_TABLE_(file, isa) tk_##file##_##isa
#define TK_TABLE(file, isa) TK_TABLE_(file, isa)
#define TK_EXPORT(file, ...) const tk_kernel TK_TABLE(file, TK_ISA)[] = {__VA_ARGS__, {0, 0, 0, 0}}

#endif
