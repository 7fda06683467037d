/* Elementary functions of vectors of floats or doubles, good to about 3 units in the last place, with IEEE's special
 * values. A lane's result never depends on its neighbours, though rare inputs take a slower path. */
#ifndef TK_VMATH_H
#define TK_VMATH_H

#include <float.h>

#include "simd/real.h"
#include "vmath_fits.h"

#if defined(TK_ISA_scalar) || defined(TK_DOUBLES) /* where inlining them all would only take room */
#define MATH TK_NOINLINE
#else
#define MATH TK_INLINE
#endif

#define K(x) vf_splat((real)(x))
#define POLYNOMIAL(x, c) polynomial(x, c, (int)(sizeof c / sizeof *c))

/* The highest power comes first. All but the last terms of a long one go in two chains, for half the latency. */
TK_INLINE vf polynomial(vf x, const real *c, int count) {
    vf y = K(c[0]);
    int i = 1;
    if (count >= 10) {
        const vf square = vf_mul(x, x);
        vf other = K(c[1]);
        TK_UNROLL
        for (i = 2; i + 3 < count; i += 2) y = vf_fma(y, square, K(c[i])), other = vf_fma(other, square, K(c[i + 1]));
        y = vf_fma(y, x, other);
    }
    TK_UNROLL
    for (; i < count; i++) y = vf_fma(y, x, K(c[i]));
    return y;
}

#define REAL_MIN BY_WIDTH(FLT_MIN, DBL_MIN)
#define REAL_MAX BY_WIDTH(FLT_MAX, DBL_MAX)
#define FRACTION_BITS BY_WIDTH(23, 52)
/* Adding this rounds to a whole number, which the low bits of the sum then hold. */
#define ROUNDER BY_WIDTH(0x1.8p23f, 0x1.8p52)
/* Within this, exp is far from overflow and underflow. */
#define EXP_REACH BY_WIDTH(87, 708)
/* The first part is short, so that its multiples are exact. */
#define LN2_HIGH BY_WIDTH(0.693359375f, 0.6931471806019545)
#define LN2_LOW BY_WIDTH(-2.12194440e-4f, -4.2009150726810846e-11)
#define LOG2_E 1.4426950408889634
#define PI 3.141592653589793

TK_INLINE vf flip_sign(vf x, vf by) { return vf_from_bits(vi_xor(vf_bits(x), vi_and(vf_bits(by), vf_bits(K(-0.0))))); }
TK_INLINE vf at_most(vf x, real limit) { return vf_select(vf_lt(K(limit), x), K(limit), x); } /* keeps NaN */
TK_INLINE vf at_least(vf x, real limit) { return vf_select(vf_lt(x, K(limit)), K(limit), x); }
TK_INLINE vf times_two_to(vf x, vi n) { return vf_from_bits(vi_add(vf_bits(x), vi_shift_left(n, FRACTION_BITS))); }

/* exp(x) = 2^n (1 + result), with n in the low bits of *n. */
TK_INLINE vf exp_reduced(vf x, vi *n) {
    static const real c[] = {EXP_FIT};
    const vf rounded = vf_fma(x, K(LOG2_E), K(ROUNDER)), whole = vf_sub(rounded, K(ROUNDER));
    const vf r = vf_fma(whole, K(-LN2_LOW), vf_fma(whole, K(-LN2_HIGH), x));
    *n = vf_bits(rounded);
    return vf_fma(POLYNOMIAL(r, c), vf_mul(r, r), r);
}

/* Scales in two steps, to reach subnormals and infinity. */
TK_NOINLINE vf exp_far(vf x) {
    const vm vanishes = vf_lt(x, K(BY_WIDTH(-104, -746)));
    vi n;
    const vf y = vf_add(exp_reduced(vf_keep(vm_not(vanishes), at_most(x, EXP_REACH + 2)), &n), K(1));
    const vi half = vi_select(vf_lt(x, K(0)), vi_splat(-64), vi_splat(64));
    const vf scaled = vf_mul(times_two_to(y, vi_sub(n, half)), times_two_to(K(1), half));
    return vf_select(vf_isnan(x), x, vf_keep(vm_not(vanishes), scaled));
}

MATH vf vf_exp(vf x) {
    if (!vm_all(vf_lt(vf_abs(x), K(EXP_REACH)))) return exp_far(x);
    vi n;
    const vf y = vf_add(exp_reduced(x, &n), K(1));
    return times_two_to(y, n);
}

/* For |x| < EXP_REACH. */
TK_INLINE vf expm1_near(vf x) {
    vi n;
    const vf y = exp_reduced(x, &n), scale = times_two_to(K(1), n);
    return vf_fma(y, scale, vf_sub(scale, K(1)));
}

MATH vf vf_expm1(vf x) {
    const vf y = expm1_near(at_least(x, -40));
    const vm near = vf_lt(x, K(EXP_REACH));
    return vm_all(near) ? y : vf_select(near, y, exp_far(x));
}

MATH vf vf_tanh(vf x) {
    const vf y = expm1_near(vf_min(K(BY_WIDTH(20, 40)), vf_abs(vf_add(x, x))));
    return flip_sign(vf_div(y, vf_add(y, K(2))), x);
}

MATH vf vf_sigmoid(vf x) {
    const vf small = vf_exp(vf_neg(vf_abs(x)));
    return vf_div(vf_select(vf_lt(x, K(0)), small, K(1)), vf_add(small, K(1)));
}

TK_INLINE vm is_normal(vf x) { return vm_and(vf_le(K(REAL_MIN), x), vf_le(x, K(REAL_MAX))); } /* and positive */

/* A normal x is 2^e times the result, which lies within a factor of sqrt(2) from 1. */
TK_INLINE vf mantissa(vf x, vf *e) {
    const vi root_half = vi_splat(BY_WIDTH(0x3F3504F3, 0x3FE6A09E667F3BCD));
    const vi moved = vi_add(vf_bits(x), vi_sub(vf_bits(K(1)), root_half));
    *e = vf_from_int(vi_sub(vi_shift_right(moved, FRACTION_BITS), vi_splat(BY_WIDTH(127, 1023))));
    return vf_from_bits(vi_add(vi_and(moved, vi_splat(BY_WIDTH(0x7FFFFF, 0xFFFFFFFFFFFFF))), root_half));
}

enum { BASE_E, BASE_2, BASE_10 };

/* The logarithm of x 2^shift, for a normal positive x. That of a power of the base is exact. */
TK_INLINE vf log_normal(vf x, vf shift, int base) {
    static const real c[] = {LOG_FIT};
    vf e;
    const vf f = vf_sub(mantissa(x, &e), K(1)), curve = vf_fma(POLYNOMIAL(f, c), f, K(-0.5f));
    e = vf_add(e, shift);
    if (base == BASE_E) return vf_fma(e, K(LN2_HIGH), vf_add(f, vf_fma(curve, vf_mul(f, f), vf_mul(e, K(LN2_LOW)))));
    const vf natural = vf_fma(curve, vf_mul(f, f), f);
    if (base == BASE_2) return vf_fma(natural, K(LOG2_E), e);
    const vf low = vf_mul(e, K(BY_WIDTH(4.605038981195214e-06, -1.9043128467164274e-12)));
    return vf_fma(e, K(BY_WIDTH(0.301025390625, 0.3010299956658855)), vf_fma(natural, K(0.4342944819032518), low));
}

TK_NOINLINE vf log_rare(vf x, int base) {
    const vm tiny = vf_lt(x, K(REAL_MIN));
    const vf y = log_normal(vf_select(tiny, vf_mul(x, K(0x1p54)), x), vf_keep(tiny, K(-54)), base);
    const vf below = vf_select(vf_eq(x, K(0)), K(-INFINITY), K(NAN));
    return vf_select(vf_lt(K(0), x), vf_select(vf_le(x, K(REAL_MAX)), y, x), below);
}

MATH vf logarithm_to(vf x, int base) { return vm_all(is_normal(x)) ? log_normal(x, K(0), base) : log_rare(x, base); }
TK_INLINE vf vf_log(vf x) { return logarithm_to(x, BASE_E); }

/* The second term makes up for what the rounding of 1 + x lost. */
MATH vf vf_log1p(vf x) {
    const vf u = vf_add(x, K(1)), lost = vf_div(vf_sub(x, vf_sub(u, K(1))), u);
    return vf_add(vf_log(u), vf_keep(vm_not(vf_isnan(lost)), lost));
}

/* log(exp(x) + exp(y)). Between equal infinities, the difference would be NaN. */
MATH vf vf_logaddexp(vf x, vf y) {
    const vf gap = vf_keep(vm_not(vf_eq(x, y)), vf_abs(vf_sub(x, y)));
    return vf_add(vf_max_nan(x, y), vf_log1p(vf_exp(vf_neg(gap))));
}

MATH vf vf_softplus(vf x) { return vf_add(vf_keep(vf_lt(K(0), x), x), vf_log1p(vf_exp(vf_neg(vf_abs(x))))); }

/* A power of two keeps the larger square in range. */
MATH vf vf_hypot(vf x, vf y) {
    const real reach = BY_WIDTH(0x1p50f, 0x1p450), scale = BY_WIDTH(0x1p100f, 0x1p700);
    const vf size = vf_max_nan(vf_abs(x), vf_abs(y));
    const vm is_large = vf_lt(K(reach), size), is_small = vf_lt(size, K(1 / reach));
    const vf inward = vf_select(is_large, K(1 / scale), vf_select(is_small, K(scale), K(1)));
    const vf back = vf_select(is_large, K(scale), vf_select(is_small, K(1 / scale), K(1)));
    const vf u = vf_mul(x, inward), v = vf_mul(y, inward), length = vf_sqrt(vf_add(vf_mul(u, u), vf_mul(v, v)));
    return vf_select(vm_or(vf_eq(vf_abs(x), K(INFINITY)), vf_eq(vf_abs(y), K(INFINITY))), K(INFINITY), vf_mul(length, back));
}

/* `near`, or where exp(|x|) itself would overflow, half of it. */
TK_INLINE vf or_half_exp(vf near, vf size) {
    const vm is_far = vf_lt(K(EXP_REACH - 7), size);
    if (!vm_bits(is_far)) return near;
    const vf root = exp_far(vf_mul(size, K(0.5f)));
    return vf_select(is_far, vf_mul(vf_mul(root, K(0.5f)), root), near);
}

MATH vf vf_sinh(vf x) {
    const vf size = vf_abs(x), y = expm1_near(at_most(size, EXP_REACH - 7));
    return flip_sign(or_half_exp(vf_mul(vf_add(y, vf_div(y, vf_add(y, K(1)))), K(0.5f)), size), x);
}

MATH vf vf_cosh(vf x) {
    const vf size = vf_abs(x), y = vf_add(expm1_near(at_most(size, EXP_REACH - 7)), K(1));
    return or_half_exp(vf_fma(y, K(0.5f), vf_div(K(0.5f), y)), size);
}

/* log1p(small), or log(2 size) where the square that went into `small` might have overflowed. */
TK_NOINLINE vf log1p_or_log_twice(vf small, vf size) {
    const vm is_large = vf_lt(K(BY_WIDTH(1e9, 1e17)), size);
    return vf_add(vf_log1p(vf_select(is_large, size, small)), vf_keep(is_large, K(0.6931471805599453)));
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
TK_NOINLINE vf patch_lanes(vf fast, vm usable, vf x, real (*exact)(real)) {
    real in[VL], out[VL];
    vf_store(in, x);
    vf_store(out, fast);
    for (int i = 0; i < VL; i++)
        if (!(vm_bits(usable) >> i & 1)) out[i] = exact(in[i]);
    return vf_load(out);
}

/* The leading half of the bits, so that the product of two is exact. */
TK_INLINE vf leading(vf x) { return vf_from_bits(vi_and(vf_bits(x), vi_splat(-BY_WIDTH(1 << 12, 1 << 27)))); }

#ifndef TK_DOUBLES
/* exp(y log(x)), with the logarithm and the product carried in two floats each. `usable` tells where
 * that holds: x is normal and positive, and the result is far from overflow and underflow. */
TK_INLINE vf pow_positive(vf x, vf y, vm *usable) {
    static const float c[] = {2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3}; /* log(m) = 2 atanh(s) */
    vf e;
    const vf m = mantissa(x, &e), f = vf_sub(m, K(1)), sum = vf_add(m, K(1)), inverse = vf_div(K(1), sum);
    const vf s_high = leading(vf_mul(f, inverse)), sum_high = leading(sum), sum_low = vf_sub(m, vf_sub(sum_high, K(1)));
    const vf s_low = vf_mul(vf_sub(vf_sub(f, vf_mul(s_high, sum_high)), vf_mul(s_high, sum_low)), inverse);
    const vf s = vf_add(s_high, s_low), z = vf_mul(s, s), octaves = vf_mul(e, K(LN2_HIGH));
    const vf small = vf_fma(POLYNOMIAL(z, c), vf_mul(z, s), vf_fma(e, K(LN2_LOW), vf_add(s_low, s_low)));
    const vf twice = vf_add(s_high, s_high), log_high = leading(vf_add(vf_add(octaves, twice), small));
    const vf log_low = vf_add(vf_add(vf_sub(octaves, log_high), twice), small);
    const vf high = vf_mul(leading(y), log_high), low = vf_fma(vf_sub(y, leading(y)), log_high, vf_mul(y, log_low));
    const vf product = vf_add(high, low), lost = vf_add(vf_sub(high, product), low);
    *usable = vm_and(is_normal(x), vf_lt(vf_abs(product), K(EXP_REACH)));
    vi n;
    const vf rest = exp_reduced(product, &n);
    return times_two_to(vf_add(vf_add(vf_fma(rest, lost, lost), rest), K(1)), n);
}
#elif defined(TK_FMA_ROUNDS_ONCE)
/* What the rounding of a product or of a sum lost. A sum's first term is 0 or the larger. */
TK_INLINE vf product_error(vf a, vf b, vf product) { return vf_fma(a, b, vf_neg(product)); }
TK_INLINE vf sum_error(vf a, vf b, vf sum) { return vf_add(vf_sub(a, sum), b); }

/* The same in doubles, whose range takes a second term of the series in two parts. */
TK_INLINE vf pow_positive(vf x, vf y, vm *usable) {
    static const double c[] = {2. / 25, 2. / 23, 2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7, 2. / 5};
    vf e;
    const vf f = vf_sub(mantissa(x, &e), K(1)), sum = vf_add(f, K(2)), inverse = vf_div(K(1), sum), s = vf_mul(f, inverse);
    const vf s_low = vf_mul(vf_neg(vf_fma(s, sum_error(K(2), f, sum), product_error(s, sum, f))), inverse);
    const vf z = vf_mul(s, s), cube = vf_mul(z, s), term = vf_mul(cube, K(2. / 3));
    const vf cube_low = vf_fma(product_error(s, s, z), s, product_error(z, s, cube));
    vf small = vf_fma(cube, vf_fma(POLYNOMIAL(z, c), z, K(0x1p-53 / 3)), product_error(cube, K(2. / 3), term));
    small = vf_fma(vf_add(s_low, s_low), vf_fma(z, vf_add(z, K(1)), K(1)), vf_fma(cube_low, K(2. / 3), small));
    const vf twice = vf_add(s, s), series = vf_add(twice, term), octaves = vf_mul(e, K(LN2_HIGH)), rough = vf_add(octaves, series);
    small = vf_add(vf_fma(e, K(LN2_LOW), small), vf_add(sum_error(twice, term, series), sum_error(octaves, series, rough)));
    const vf logarithm = vf_add(rough, small), product = vf_mul(y, logarithm);
    const vf lost = vf_fma(y, sum_error(rough, small, logarithm), product_error(y, logarithm, product));
    *usable = vm_and(is_normal(x), vf_lt(vf_abs(product), K(EXP_REACH)));
    vi n;
    const vf rest = exp_reduced(product, &n);
    return times_two_to(vf_add(vf_add(vf_fma(rest, lost, lost), rest), K(1)), n);
}
#else
TK_INLINE vf pow_positive(vf x, vf y, vm *usable) {
    *usable = vf_lt(y, y);
    return x;
}
#endif

/* sin(x + turns pi / 2). The first parts of pi / 2 are short, so their multiples are exact. */
MATH vf sine(vf x, int turns) {
    static const real s[] = {SIN_FIT}, c[] = {COS_FIT, -0.5f, 1};
    const vf rounded = vf_fma(x, K(2 / PI), K(ROUNDER)), n = vf_sub(K(ROUNDER), rounded);
    vf r = vf_fma(n, K(BY_WIDTH(1.5703125f, 1.5707963267341256)), x);
    r = vf_fma(n, K(BY_WIDTH(0.0004837512969970703f, 6.077100506303966e-11)), r);
    r = vf_fma(n, K(BY_WIDTH(7.549533620476723e-08f, 2.0222662487111665e-21)), r);
    r = vf_fma(n, K(BY_WIDTH(2.5633440682570896e-12f, 8.4784276603689e-32)), r);
    const vf z = vf_mul(r, r);
    const vi quarter = vi_add(vf_bits(rounded), vi_splat(turns));
    const vm even = vi_eq(vi_and(quarter, vi_splat(1)), vi_splat(0));
    const vf y = flip_sign(vf_select(even, vf_fma(POLYNOMIAL(z, s), vf_mul(z, r), r), POLYNOMIAL(z, c)),
                           vf_from_bits(vi_shift_left(quarter, BY_WIDTH(30, 62))));
    const vm usable = vf_lt(vf_abs(x), K(BY_WIDTH(8192, 1e6)));
    return vm_all(usable) ? y : patch_lanes(y, usable, x, turns ? BY_WIDTH(cosf, cos) : BY_WIDTH(sinf, sin));
}

MATH vf vf_atan2(vf y, vf x) {
    static const real c[] = {ATAN_FIT};
    const vf up = vf_abs(y), across = vf_abs(x);
    const vm steep = vf_lt(across, up);
    const vf ratio = vf_div(vf_select(steep, across, up), vf_select(steep, up, across));
    const vf t = vf_select(vf_eq(up, across), vf_keep(vf_lt(K(0), up), K(1)), ratio), z = vf_mul(t, t);
    vf angle = vf_fma(POLYNOMIAL(z, c), vf_mul(z, t), t);
    angle = vf_select(steep, vf_sub(K(PI / 2), angle), angle);
    return flip_sign(vf_select(vi_lt(vf_bits(x), vi_splat(0)), vf_sub(K(PI), angle), angle), y);
}

#define TAIL_REACH BY_WIDTH(15, 40) /* from here on, the tail below is 0 */

/* The chance that a standard normal value is above t, from 0 to TAIL_REACH. exp would magnify what the rounding of
 * t^2 loses. */
MATH vf normal_tail(vf t) {
    static const real c[] = {TAIL_FIT};
    const vf high = leading(t), square = vf_mul(t, t), inverse = vf_div(K(1), vf_add(t, K(TAIL_PIVOT)));
    const vf lost = vf_fma(vf_sub(t, high), vf_add(t, high), vf_sub(vf_mul(high, high), square));
    const vf ratio = vf_mul(POLYNOMIAL(vf_mul(vf_sub(t, K(TAIL_PIVOT)), inverse), c), inverse);
    return vf_mul(vf_fma(vf_mul(lost, K(-0.5f)), ratio, ratio), vf_exp(vf_mul(square, K(-0.5f))));
}

MATH vf normal_cdf(vf x) {
    const vf tail = normal_tail(at_most(vf_abs(x), TAIL_REACH));
    return vf_select(vf_lt(x, K(0)), tail, vf_select(vf_eq(x, K(0)), K(0.5f), vf_sub(K(1), tail)));
}

/* x times normal_cdf(x). Where the tail is 0, it must not meet an infinity. */
MATH vf vf_gelu(vf x) {
    const vf t = at_most(vf_abs(x), TAIL_REACH);
    return vf_fma(vf_neg(t), normal_tail(t), at_least(x, 0));
}

MATH vf vf_erf(vf x) {
    static const real c[] = {ERF_FIT};
    const vf a = at_most(vf_abs(x), BY_WIDTH(4, 7)), near = vf_fma(POLYNOMIAL(vf_mul(a, a), c), a, a);
    const vm is_far = vf_le(K(1), a);
#ifdef TK_DOUBLES
    const vf far = vm_bits(is_far) ? vf_fma(normal_tail(vf_mul(a, K(1.4142135623730951))), K(-2), K(1)) : near;
#else
    static const float log_erfc[] = {0.0001855749f, -0.00182616641f, 0.00989089627f, -0.0415006913f,
                                     -0.84311831f, -2.6389668f, -1.84960556f};
    const vf far = vf_neg(expm1_near(POLYNOMIAL(vf_sub(a, K(1)), log_erfc)));
#endif
    return flip_sign(vf_select(is_far, far, near), x);
}

#endif
