/* A product of floats whose exponent is carried apart, so that no partial product overflows or underflows. */
#ifndef TK_SCALED_H
#define TK_SCALED_H

#include <math.h>
#include <string.h>

#include "common.h"

/* `part` times 2^exponent. The part is 0, not finite, or within a factor of PART_REACH from 1. */
typedef struct {
    double part;
    i64 exponent;
} scaled;

#define PART_REACH 0x1p500

TK_NOINLINE scaled times_afar(scaled product, double x) {
    int own = 0, other = 0;
    const double part = frexp(product.part, &own) * frexp(x, &other);
    return (scaled){part, isfinite(part) ? product.exponent + own + other : 0};
}

TK_INLINE scaled times(scaled product, double x) {
    const double part = product.part * x, size = fabs(part);
    if ((size < 1 / PART_REACH && product.part != 0) || (size > PART_REACH && isfinite(product.part))) return times_afar(product, x);
    return (scaled){part, product.exponent};
}

TK_INLINE double two_to(i64 exponent) {
    const i64 bits = (exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* An exponent of 1600 takes any part out of range. */
TK_INLINE double value_of(scaled product) {
    if (!product.exponent) return product.part;
    const i64 exponent = tk_min(tk_max(product.exponent, -1600), 1600);
    return product.part * two_to(exponent / 2) * two_to(exponent - exponent / 2);
}

#endif
