/* A product of floats whose exponent is carried apart, so that no partial product overflows or underflows. */
#ifndef TK_SCALED_H
#define TK_SCALED_H

#include <math.h>
#include <string.h>

#include "common.h"

/* `part` times 2^exponent. The part is 0, not finite, or within a factor of 2^500 from 1. */
typedef struct {
    double part;
    i64 exponent;
} scaled;

/* Beyond that factor, and neither 0 nor NaN. */
TK_INLINE int is_far(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits <<= 1;
    return bits - ((uint64_t)(1023 - 500) << 53) > (uint64_t)1000 << 53 && bits - 1 < (uint64_t)2047 << 53;
}

#ifdef __GNUC__ /* or its callers would keep their product on the stack */
__attribute__((cold))
#endif
TK_NOINLINE scaled split(double x, i64 exponent) {
    if (fabs(x) == INFINITY) return (scaled){x, 0};
    int own;
    const double part = frexp(x, &own);
    return (scaled){part, exponent + own};
}

TK_INLINE scaled times(scaled product, double x) {
    const scaled factor = is_far(x) ? split(x, product.exponent) : (scaled){x, product.exponent};
    const double part = product.part * factor.part;
    return is_far(part) ? split(part, factor.exponent) : (scaled){part, factor.exponent};
}

/* The same for a float, which needs no splitting. */
TK_INLINE scaled times_float(scaled product, float x) {
    const double part = product.part * x;
    return is_far(part) ? split(part, product.exponent) : (scaled){part, product.exponent};
}

TK_INLINE double two_to(i64 exponent) {
    const i64 bits = (exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* With its power of two at hand as two factors, for a product whose value is read at each step. */
typedef struct {
    double part, first, second;
    i64 exponent;
} running_product;

/* An exponent of 1600 takes any part out of range. A factor of 0 does so with no slow underflow. */
TK_INLINE running_product running(scaled product) {
    const i64 exponent = tk_min(tk_max(product.exponent, -1600), 1600);
    const double first = exponent == -1600 ? 0 : two_to(exponent / 2);
    return (running_product){product.part, first, two_to(exponent - exponent / 2), product.exponent};
}

TK_INLINE running_product moved_on(running_product old, scaled product) {
    if (product.exponent != old.exponent) return running(product);
    old.part = product.part;
    return old;
}

TK_INLINE double running_value(running_product product) { return product.part * product.first * product.second; }
TK_INLINE double value_of(scaled product) { return product.exponent ? running_value(running(product)) : product.part; }

#endif
