/* Comparing pixels in their own width. The vocabulary has no signed 16-bit maximum, so int16 is compared as
 * uint16, with its sign bits flipped. */
#ifndef TK_KEYS_H
#define TK_KEYS_H

#include "simd/simd.h"

TK_INLINE int32_t sign_bits(i64 dtype) { return dtype == TK_I16 ? (int32_t)0x80008000u : 0; }

/* Runs a statement with `name` the constant TK_F32, TK_U8 or TK_U16. */
#define FOR_KEY(name, dtype, ...)      \
    do {                               \
        if ((dtype) == TK_F32) {       \
            enum { name = TK_F32 };    \
            __VA_ARGS__;               \
        } else if ((dtype) == TK_U8) { \
            enum { name = TK_U8 };     \
            __VA_ARGS__;               \
        } else {                       \
            enum { name = TK_U16 };    \
            __VA_ARGS__;               \
        }                              \
    } while (0)

#endif
