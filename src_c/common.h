/* What every kernel family shares: the boundary with Python, and small helpers. */
#ifndef TK_COMMON_H
#define TK_COMMON_H

#include <stddef.h>

#include "boundary.h"

#ifdef _MSC_VER
#define TK_INLINE static __forceinline
#define TK_NOINLINE static __declspec(noinline)
#define TK_UNROLL
#else
#define TK_INLINE static inline __attribute__((always_inline, unused))
#define TK_NOINLINE static __attribute__((noinline, unused))
#ifndef TK_UNROLL
#define TK_UNROLL _Pragma("GCC unroll 16")
#endif
#endif

TK_INLINE i64 tk_min(i64 a, i64 b) { return a < b ? a : b; }
TK_INLINE i64 tk_max(i64 a, i64 b) { return a > b ? a : b; }
TK_INLINE i64 tk_ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
TK_INLINE i64 tk_round_up(i64 a, i64 b) { return tk_ceil_div(a, b) * b; }
/* Of a pixel or an int32. */
TK_INLINE i64 tk_itemsize(i64 dtype) { return dtype == TK_U8 ? 1 : dtype == TK_U16 || dtype == TK_I16 ? 2 : 4; }

#endif
