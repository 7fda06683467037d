/* Stockham's Fourier transform in float64. The lanes hold different lines, so no step shuffles. */
#ifndef TK_STOCKHAM_H
#define TK_STOCKHAM_H

#define TK_DOUBLES
#include "simd/real.h"

enum { MAX_RADIX = 13 };

typedef struct {
    vf re, im;
} term;

TK_INLINE term plus(term a, term b) { return (term){vf_add(a.re, b.re), vf_add(a.im, b.im)}; }
TK_INLINE term minus(term a, term b) { return (term){vf_sub(a.re, b.re), vf_sub(a.im, b.im)}; }
TK_INLINE term plus_i(term a, term b) { return (term){vf_sub(a.re, b.im), vf_add(a.im, b.re)}; }
TK_INLINE term minus_i(term a, term b) { return (term){vf_add(a.re, b.im), vf_sub(a.im, b.re)}; }
TK_INLINE term scaled(term a, double by) { return (term){vf_mul(a.re, vf_splat(by)), vf_mul(a.im, vf_splat(by))}; }
TK_INLINE term times(term a, term b) {
    return (term){vf_sub(vf_mul(a.re, b.re), vf_mul(a.im, b.im)), vf_add(vf_mul(a.re, b.im), vf_mul(a.im, b.re))};
}

/* The transform of t[0] to t[radix - 1], whose terms go `step` apart. Every `step`th turn is a root of its own.
 * An odd radix pairs each term with its mirror, which has the same cosines and the opposite sines. */
TK_INLINE void butterfly(term *out, const term *t, const double *turns, i64 step, i64 radix) {
    if (radix == 2) {
        out[0] = plus(t[0], t[1]), out[step] = minus(t[0], t[1]);
    } else if (radix == 4) {
        const i64 ahead = turns[2 * step + 1] > 0 ? 1 : 3;
        const term evens = plus(t[0], t[2]), odds = plus(t[1], t[3]), a = minus(t[0], t[2]), b = minus(t[1], t[3]);
        out[0] = plus(evens, odds), out[2 * step] = minus(evens, odds);
        out[ahead * step] = plus_i(a, b), out[(4 - ahead) * step] = minus_i(a, b);
    } else {
        term sums[MAX_RADIX / 2 + 1], differences[MAX_RADIX / 2 + 1], total = t[0];
        TK_UNROLL for (i64 q = 1; q <= radix / 2; q++) {
            sums[q] = plus(t[q], t[radix - q]), differences[q] = minus(t[q], t[radix - q]);
            total = plus(total, sums[q]);
        }
        *out = total;
        TK_UNROLL for (i64 m = 1; m <= radix / 2; m++) {
            term even = t[0], odd = {vf_splat(0), vf_splat(0)};
            i64 root = m;
            TK_UNROLL for (i64 q = 1; q <= radix / 2; q++) {
                even = plus(even, scaled(sums[q], turns[2 * root * step]));
                odd = plus(odd, scaled(differences[q], turns[2 * root * step + 1]));
                root += root + m < radix ? m : m - radix;
            }
            out[m * step] = plus_i(even, odd), out[(radix - m) * step] = minus_i(even, odd);
        }
    }
}

/* Joins `radix` transforms of length `done`, of which there are `apart` sets, and leaves the terms in order. */
TK_INLINE void join(term *restrict out, const term *restrict x, const double *restrict turns, i64 done, i64 apart, i64 radix) {
    for (i64 k = 0; k < done; k++)
        for (i64 s = 0; s < apart; s++) {
            const term *from = x + k * radix * apart + s;
            term t[MAX_RADIX];
            t[0] = *from;
            TK_UNROLL for (i64 q = 1; q < radix; q++) {
                const double *by = turns + 2 * q * k * apart;
                t[q] = times(from[q * apart], (term){vf_splat(by[0]), vf_splat(by[1])});
            }
            butterfly(out + k * apart + s, t, turns, done * apart, radix);
        }
}

/* Transforms `length` terms, the product of the `radices`, each 2, 4 or odd up to MAX_RADIX. `turns` are the complex
 * powers of the root of unity. The two buffers trade places at each pass, and the first holds the result. */
TK_NOINLINE void transform(term *buffers[2], const double *turns, i64 length, const i64 *radices) {
    for (i64 done = 1; done < length; done *= *radices++) {
        const i64 radix = *radices, apart = (int32_t)length / (int32_t)(done * radix);
        term *x = buffers[0], *out = buffers[1];
        if (radix == 4) join(out, x, turns, done, apart, 4);
        else if (radix == 2) join(out, x, turns, done, apart, 2);
        else if (radix == 3) join(out, x, turns, done, apart, 3);
        else if (radix == 5) join(out, x, turns, done, apart, 5);
        else if (radix == 7) join(out, x, turns, done, apart, 7);
        else if (radix == 11) join(out, x, turns, done, apart, 11);
        else join(out, x, turns, done, apart, 13);
        buffers[0] = out, buffers[1] = x;
    }
}

#endif
