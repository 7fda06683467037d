/* Sequentially consistent atomic integers. MSVC has no <stdatomic.h>. */
#ifndef TK_ATOMICS_H
#define TK_ATOMICS_H

#ifdef _MSC_VER
#include <intrin.h>
typedef volatile long tk_atomic; /* the type that these intrinsics take */
static inline int tk_fetch_add(tk_atomic *value, int n) { return (int)_InterlockedExchangeAdd(value, n); }
static inline int tk_exchange(tk_atomic *value, int n) { return (int)_InterlockedExchange(value, n); }
static inline int tk_compare_exchange(tk_atomic *value, int expected, int n) {
    return _InterlockedCompareExchange(value, n, expected) == expected;
}
#ifdef _M_ARM64 /* where `volatile` orders nothing */
static inline int tk_load(tk_atomic *value) { return tk_fetch_add(value, 0); }
#else
static inline int tk_load(tk_atomic *value) { return (int)*value; }
#endif

#else
#include <stdatomic.h>
typedef atomic_int tk_atomic;
static inline int tk_fetch_add(tk_atomic *value, int n) { return atomic_fetch_add(value, n); }
static inline int tk_exchange(tk_atomic *value, int n) { return atomic_exchange(value, n); }
static inline int tk_compare_exchange(tk_atomic *value, int expected, int n) {
    return atomic_compare_exchange_strong(value, &expected, n);
}
static inline int tk_load(tk_atomic *value) { return atomic_load(value); }
#endif

#endif
