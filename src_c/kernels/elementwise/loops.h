/* Rows: the loops over contiguous elements that elementwise kernels are made of. */
#ifndef TK_LOOPS_H
#define TK_LOOPS_H

#include <string.h>

#include "common.h"

/* Does n elements, and may go on to the next multiple of TK_GRANULE. With `stream`, `out` is aligned and
 * the function may write it past the caches. An operand that the function lacks is the first one again. */
typedef void row_fn(void *out, const void *a, const void *b, const void *c, i64 n, int stream);

#define ROW(name) \
    TK_NOINLINE void name(void *restrict out, const void *restrict x, const void *restrict y, const void *restrict z, i64 n, int stream)

/* Each of these defines a row from an expression in its operands a, b and c. The compiler drops the
 * loads of those that it does not name. */
#define OPERANDS_ARE(type, first, second, third) \
    const type a = first, b = second, c = third; \
    (void)a, (void)b, (void)c
#define SCALARS_AT(T, i, j) OPERANDS_ARE(T, ((const T *)x + i)[j], ((const T *)y + i)[j], ((const T *)z + i)[j])

#define STORE_VECTOR(out, value) (stream ? vi_stream(out, vf_bits(value)) : vf_store(out, value))

/* In the vector words. */
#define VECTOR(name, ...)                                                                                               \
    ROW(name) {                                                                                                         \
        for (i64 i = 0; i < n; i += VL) {                                                                               \
            OPERANDS_ARE(vf, vf_load((const real *)x + i), vf_load((const real *)y + i), vf_load((const real *)z + i)); \
            const vf value = __VA_ARGS__;                                                                               \
            STORE_VECTOR((real *)out + i, value);                                                                       \
        }                                                                                                               \
    }
/* In plain C, from T to R. The inner loop's fixed length lets compilers vectorise it. */
#define PLAIN_LOOP(T, R, ...)                     \
    for (i64 i = 0; i < n; i += TK_GRANULE)       \
        for (int j = 0; j < TK_GRANULE; j++) {    \
            SCALARS_AT(T, i, j);                  \
            ((R *)out + i)[j] = (R)(__VA_ARGS__); \
        }
#define PLAIN(name, T, R, ...)        \
    ROW(name) {                       \
        (void)stream;                 \
        PLAIN_LOOP(T, R, __VA_ARGS__) \
    }
/* One that does not vectorise, and so stops at n. */
#define SCALAR(name, T, ...)                  \
    ROW(name) {                               \
        (void)stream;                         \
        for (i64 i = 0; i < n; i++) {         \
            SCALARS_AT(T, i, 0);              \
            ((T *)out)[i] = (T)(__VA_ARGS__); \
        }                                     \
    }

/* Another row with its two operands the other way round. */
#define SWAPPED(name, other) ROW(name) { other(out, y, x, z, n, stream); }

/* Whether n elements all have the bits of the first, as those of a number beside a tensor do. */
TK_INLINE int is_uniform(const void *x, i64 bytes, i64 n) { return !memcmp(x, (const char *)x + bytes, (size_t)((n - 1) * bytes)); }

#endif
