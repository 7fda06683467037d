/* The vocabulary on floats, or on doubles in a file that first defines TK_DOUBLES. What is written in the words
 * that both have serves both. */
#ifndef TK_REAL_H
#define TK_REAL_H

#ifdef TK_DOUBLES
#include "doubles.h"
typedef double real;
#define BY_WIDTH(for_floats, for_doubles) (for_doubles)
#else
#include "simd.h"
typedef float real;
#define BY_WIDTH(for_floats, for_doubles) (for_floats)
#endif

#if defined(TK_ISA_avx512) || defined(TK_ISA_avx2) || defined(TK_ISA_neon)
#define TK_FMA_ROUNDS_ONCE
#endif

#endif
