/* Converting between any two dtypes, for kernels that stage their values in a wider one. */
#ifndef TK_CASTS_H
#define TK_CASTS_H

#include "common.h"

TK_INLINE i64 type_bytes(i64 type) {
    return type == TK_I64 || type == TK_F64 ? 8 : type == TK_BOOL ? 1 : type == TK_F16 ? 2 : tk_itemsize(type);
}

/* Exactly n elements, as `tk.cast` has it. With `stream`, `out` may be written past the caches. */
#define tk_convert TK_TABLE(convert, TK_ISA)
void tk_convert(void *out, i64 to, const void *x, i64 from, i64 n, int stream);

#endif
