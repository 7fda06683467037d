/* Elementary functions of vectors, good to about 3 units in the last place, with IEEE's special
 * values. A lane's result never depends on its neighbours, though rare inputs take a slower path.
 * The polynomials are minimax fits on the reduced ranges. */
#ifndef TK_VMATH_H
#define TK_VMATH_H

#include <float.h>

#include "simd/simd.h"

#ifdef TK_ISA_scalar /* where inlining them all would only take room */
#define MATH TK_NOINLINE
#else
#define MATH TK_INLINE
#endif

#define K(x) vf_splat(x)
#define POLYNOMIAL(x, c) polynomial(x, c, (int)(sizeof c / sizeof *c))

/* The highest power comes first. */
TK_INLINE vf polynomial(vf x, const float *c, int count) {
    vf y = K(c[0]);
    TK_UNROLL
    for (int i = 1; i < count; i++) y = vf_fma(y, x, K(c[i]));
    return y;
}

/* Adding this rounds to a whole number, which the low bits of the sum then hold. */
#define ROUNDER 12582912.f

TK_INLINE vf flip_sign(vf x, vf by) { return vf_from_bits(vi_xor(vf_bits(x), vi_and(vf_bits(by), vi_splat(INT32_MIN)))); }
TK_INLINE vf at_most(vf x, float limit) { return vf_select(vf_lt(K(limit), x), K(limit), x); } /* keeps NaN */
TK_INLINE vf at_least(vf x, float limit) { return vf_select(vf_lt(x, K(limit)), K(limit), x); }
TK_INLINE vf times_two_to(vf x, vi n) { return vf_from_bits(vi_add(vf_bits(x), vi_shift_left(n, 23))); }

/* exp(x) = 2^n (1 + result), with n in the low bits of *n. */
TK_INLINE vf exp_reduced(vf x, vi *n) {
    static const float c[] = {0.0013882519f, 0.00836651959f, 0.0416672006f, 0.166665435f, 0.49999997f};
    const vf rounded = vf_fma(x, K(1.44269502f), K(ROUNDER)), whole = vf_sub(rounded, K(ROUNDER));
    const vf r = vf_fma(whole, K(2.12194440e-4f), vf_fma(whole, K(-0.693359375f), x));
    *n = vf_bits(rounded);
    return vf_fma(POLYNOMIAL(r, c), vf_mul(r, r), r);
}

/* Scales in two steps, to reach subnormals and infinity. */
TK_NOINLINE vf exp_far(vf x) {
    const vm vanishes = vf_lt(x, K(-104));
    vi n;
    const vf y = vf_add(exp_reduced(vf_keep(vm_not(vanishes), at_most(x, 89)), &n), K(1));
    const vi half = vi_select(vf_lt(x, K(0)), vi_splat(-64), vi_splat(64));
    const vf scaled = vf_mul(times_two_to(y, vi_sub(n, half)), times_two_to(K(1), half));
    return vf_select(vf_isnan(x), x, vf_keep(vm_not(vanishes), scaled));
}

MATH vf vf_exp(vf x) {
    if (!vm_all(vf_lt(vf_abs(x), K(87)))) return exp_far(x);
    vi n;
    const vf y = vf_add(exp_reduced(x, &n), K(1));
    return times_two_to(y, n);
}

/* For |x| < 87. */
TK_INLINE vf expm1_near(vf x) {
    vi n;
    const vf y = exp_reduced(x, &n), scale = times_two_to(K(1), n);
    return vf_fma(y, scale, vf_sub(scale, K(1)));
}

MATH vf vf_expm1(vf x) {
    const vf y = expm1_near(at_least(x, -30));
    const vm near = vf_lt(x, K(87));
    return vm_all(near) ? y : vf_select(near, y, exp_far(x));
}

MATH vf vf_tanh(vf x) {
    const vf y = expm1_near(vf_mul(at_most(vf_abs(x), 10), K(2)));
    return flip_sign(vf_div(y, vf_add(y, K(2))), x);
}

MATH vf vf_sigmoid(vf x) {
    const vf small = vf_exp(vf_neg(vf_abs(x)));
    return vf_div(vf_select(vf_lt(x, K(0)), small, K(1)), vf_add(small, K(1)));
}

TK_INLINE vm is_normal(vf x) { return vm_and(vf_le(K(FLT_MIN), x), vf_le(x, K(FLT_MAX))); } /* and positive */

/* A normal x is 2^e times the result, which lies within a factor of sqrt(2) from 1. */
TK_INLINE vf mantissa(vf x, vf *e) {
    enum { ROOT_HALF = 0x3F3504F3, ONE = 0x3F800000 };
    const vi moved = vi_add(vf_bits(x), vi_splat(ONE - ROOT_HALF));
    *e = vf_from_int(vi_sub(vi_shift_right(moved, 23), vi_splat(127)));
    return vf_from_bits(vi_add(vi_and(moved, vi_splat(0x7FFFFF)), vi_splat(ROOT_HALF)));
}

/* log(x) + shift log(2), for a normal positive x. */
TK_INLINE vf log_normal(vf x, vf shift) {
    static const float c[] = {-0.0763625428f, 0.127636328f, -0.131605133f, 0.142015085f,
                              -0.166233003f, 0.200012356f, -0.250008225f, 0.333333313f};
    vf e;
    const vf f = vf_sub(mantissa(x, &e), K(1));
    e = vf_add(e, shift);
    const vf tail = vf_fma(vf_fma(POLYNOMIAL(f, c), f, K(-0.5f)), vf_mul(f, f), vf_mul(e, K(-2.12194440e-4f)));
    return vf_fma(e, K(0.693359375f), vf_add(f, tail));
}

TK_NOINLINE vf log_rare(vf x) {
    const vm tiny = vf_lt(x, K(FLT_MIN));
    const vf y = log_normal(vf_select(tiny, vf_mul(x, K(16777216)), x), vf_keep(tiny, K(-24)));
    const vf below = vf_select(vf_eq(x, K(0)), K(-INFINITY), K(NAN));
    return vf_select(vf_lt(K(0), x), vf_select(vf_le(x, K(FLT_MAX)), y, x), below);
}

MATH vf vf_log(vf x) { return vm_all(is_normal(x)) ? log_normal(x, K(0)) : log_rare(x); }

/* The second term makes up for what the rounding of 1 + x lost. */
MATH vf vf_log1p(vf x) {
    const vf u = vf_add(x, K(1)), lost = vf_div(vf_sub(x, vf_sub(u, K(1))), u);
    return vf_add(vf_log(u), vf_keep(vm_not(vf_isnan(lost)), lost));
}

MATH vf vf_softplus(vf x) { return vf_add(vf_keep(vf_lt(K(0), x), x), vf_log1p(vf_exp(vf_neg(vf_abs(x))))); }

/* `near`, or where exp(|x|) itself would overflow, half of it. */
TK_INLINE vf or_half_exp(vf near, vf size) {
    const vm is_far = vf_lt(K(80), size);
    if (!vm_bits(is_far)) return near;
    const vf root = exp_far(vf_mul(size, K(0.5f)));
    return vf_select(is_far, vf_mul(vf_mul(root, K(0.5f)), root), near);
}

MATH vf vf_sinh(vf x) {
    const vf size = vf_abs(x), y = expm1_near(at_most(size, 80));
    return flip_sign(or_half_exp(vf_mul(vf_add(y, vf_div(y, vf_add(y, K(1)))), K(0.5f)), size), x);
}

MATH vf vf_cosh(vf x) {
    const vf size = vf_abs(x), y = vf_add(expm1_near(at_most(size, 80)), K(1));
    return or_half_exp(vf_fma(y, K(0.5f), vf_div(K(0.5f), y)), size);
}

/* log1p(small), or log(2 size) where the square that went into `small` might have overflowed. */
TK_NOINLINE vf log1p_or_log_twice(vf small, vf size) {
    const vm is_large = vf_lt(K(1e9f), size);
    return vf_add(vf_log1p(vf_select(is_large, size, small)), vf_keep(is_large, K(0.693147182f)));
}

MATH vf vf_asinh(vf x) {
    const vf size = vf_abs(x), square = vf_mul(x, x);
    const vf rise = vf_div(square, vf_add(vf_sqrt(vf_add(square, K(1))), K(1)));
    return flip_sign(log1p_or_log_twice(vf_add(size, rise), size), x);
}

MATH vf vf_acosh(vf x) {
    const vf t = vf_keep(vf_le(K(1), x), vf_sub(x, K(1)));
    return vf_select(vf_le(K(1), x), log1p_or_log_twice(vf_add(t, vf_sqrt(vf_mul(t, vf_add(t, K(2))))), x), K(NAN));
}

MATH vf vf_atanh(vf x) {
    const vf size = vf_abs(x);
    return flip_sign(vf_mul(vf_log1p(vf_div(vf_add(size, size), vf_sub(K(1), size))), K(0.5f)), x);
}

/* `fast` where `usable`, and elsewhere the C library's answer for x. */
TK_NOINLINE vf patch_lanes(vf fast, vm usable, vf x, float (*exact)(float)) {
    float in[VL], out[VL];
    vf_store(in, x);
    vf_store(out, fast);
    for (int i = 0; i < VL; i++)
        if (!(vm_bits(usable) >> i & 1)) out[i] = exact(in[i]);
    return vf_load(out);
}

/* The leading 12 bits, so that the product of two is exact. */
TK_INLINE vf leading(vf x) { return vf_from_bits(vi_and(vf_bits(x), vi_splat(-4096))); }

/* exp(y log(x)), with the logarithm and the product carried in two floats each. `usable` tells where
 * that holds: x is normal and positive, and the result is far from overflow and underflow. */
TK_INLINE vf pow_positive(vf x, vf y, vm *usable) {
    static const float c[] = {2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3}; /* log(m) = 2 atanh(s) */
    vf e;
    const vf m = mantissa(x, &e), f = vf_sub(m, K(1)), sum = vf_add(m, K(1)), inverse = vf_div(K(1), sum);
    const vf s_high = leading(vf_mul(f, inverse)), sum_high = leading(sum), sum_low = vf_sub(m, vf_sub(sum_high, K(1)));
    const vf s_low = vf_mul(vf_sub(vf_sub(f, vf_mul(s_high, sum_high)), vf_mul(s_high, sum_low)), inverse);
    const vf s = vf_add(s_high, s_low), z = vf_mul(s, s), octaves = vf_mul(e, K(0.693359375f));
    const vf small = vf_fma(POLYNOMIAL(z, c), vf_mul(z, s), vf_fma(e, K(-2.12194440e-4f), vf_add(s_low, s_low)));
    const vf twice = vf_add(s_high, s_high), log_high = leading(vf_add(vf_add(octaves, twice), small));
    const vf log_low = vf_add(vf_add(vf_sub(octaves, log_high), twice), small);
    const vf high = vf_mul(leading(y), log_high), low = vf_fma(vf_sub(y, leading(y)), log_high, vf_mul(y, log_low));
    const vf product = vf_add(high, low), lost = vf_add(vf_sub(high, product), low);
    *usable = vm_and(is_normal(x), vf_lt(vf_abs(product), K(87)));
    vi n;
    const vf rest = exp_reduced(product, &n);
    return times_two_to(vf_add(vf_add(vf_fma(rest, lost, lost), rest), K(1)), n);
}

/* sin(x + turns pi / 2). The first parts of pi / 2 are short, so their multiples are exact. */
MATH vf sine(vf x, int turns) {
    static const float s[] = {-0.000195156565f, 0.00833216682f, -0.166666552f};
    static const float c[] = {2.44366092e-05f, -0.00138873525f, 0.0416666456f, -0.5f, 1};
    const vf rounded = vf_fma(x, K(0.636619747f), K(ROUNDER)), n = vf_sub(K(ROUNDER), rounded);
    const vf coarse = vf_fma(n, K(0.0004837512969970703f), vf_fma(n, K(1.5703125f), x));
    const vf r = vf_fma(n, K(2.5633440682570896e-12f), vf_fma(n, K(7.549533620476723e-08f), coarse));
    const vf z = vf_mul(r, r);
    const vi quarter = vi_add(vf_bits(rounded), vi_splat(turns));
    const vm even = vi_eq(vi_and(quarter, vi_splat(1)), vi_splat(0));
    const vf y = flip_sign(vf_select(even, vf_fma(POLYNOMIAL(z, s), vf_mul(z, r), r), POLYNOMIAL(z, c)),
                           vf_from_bits(vi_shift_left(quarter, 30)));
    const vm usable = vf_lt(vf_abs(x), K(8192));
    return vm_all(usable) ? y : patch_lanes(y, usable, x, turns ? cosf : sinf);
}

MATH vf vf_atan2(vf y, vf x) {
    static const float c[] = {0.00297454325f, -0.016580997f, 0.0435532406f, -0.07580553f,
                              0.106789291f, -0.142142057f, 0.199941367f, -0.333331674f};
    const vf up = vf_abs(y), across = vf_abs(x);
    const vm steep = vf_lt(across, up);
    const vf ratio = vf_div(vf_select(steep, across, up), vf_select(steep, up, across));
    const vf t = vf_select(vf_eq(up, across), vf_keep(vf_lt(K(0), up), K(1)), ratio), z = vf_mul(t, t);
    vf angle = vf_fma(POLYNOMIAL(z, c), vf_mul(z, t), t);
    angle = vf_select(steep, vf_sub(K(1.57079637f), angle), angle);
    return flip_sign(vf_select(vi_lt(vf_bits(x), vi_splat(0)), vf_sub(K(3.14159274f), angle), angle), y);
}

MATH vf vf_erf(vf x) {
    static const float inner[] = {7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                                  0.112836003f, -0.37612626f, 0.128379166f};
    static const float log_erfc[] = {0.0001855749f, -0.00182616641f, 0.00989089627f, -0.0415006913f,
                                     -0.84311831f, -2.6389668f, -1.84960556f};
    const vf a = at_most(vf_abs(x), 4);
    const vf far = vf_neg(expm1_near(POLYNOMIAL(vf_sub(a, K(1)), log_erfc)));
    return flip_sign(vf_select(vf_le(K(1), a), far, vf_fma(POLYNOMIAL(vf_mul(a, a), inner), a, a)), x);
}

#endif
