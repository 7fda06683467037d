/* What the `floats` expressions of tensorkit/geometry/op_table.py call. */

typedef float4 T;

INLINE T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : (T)1) / (1 + small);
}

INLINE T softplus(T x) { return (x > 0 ? x : (T)0) + log1p(exp(-fabs(x))); }

/* Between equal infinities, the difference would be NaN. */
INLINE T logaddexp(T a, T b) { return (a > b || a != a ? a : b) + log1p(exp(a == b ? (T)0 : -fabs(a - b))); }

INLINE T gated(T x, T gate) { return x == 0 || gate == 0 ? (T)0 : x * gate; }

/* In the lower tail, erfc would magnify what the rounding of its argument loses. */
INLINE T normal_cdf(T x) {
    const T t = x < -15 ? (T)15 : -x, z = t * M_SQRT1_2_F, lost = fma(t, (T)M_SQRT1_2_F, -z) + t * 1.21016175e-8f;
    return erfc(z) * (z > 0 ? 0.5f - z * lost : (T)0.5f);
}

INLINE T exact_log2(T x) {
    const int4 bits = as_int4(x);
    return x >= FLT_MIN && x < INFINITY && (bits & 0x7FFFFF) == 0 ? convert_float4((bits >> 23) - 127) : log2(x);
}

constant float POWERS_OF_TEN[] = {
    1e-37f, 1e-36f, 1e-35f, 1e-34f, 1e-33f, 1e-32f, 1e-31f, 1e-30f, 1e-29f, 1e-28f, 1e-27f, 1e-26f, 1e-25f,
    1e-24f, 1e-23f, 1e-22f, 1e-21f, 1e-20f, 1e-19f, 1e-18f, 1e-17f, 1e-16f, 1e-15f, 1e-14f, 1e-13f, 1e-12f,
    1e-11f, 1e-10f, 1e-9f, 1e-8f, 1e-7f, 1e-6f, 1e-5f, 1e-4f, 1e-3f, 1e-2f, 1e-1f, 1e0f, 1e1f,
    1e2f, 1e3f, 1e4f, 1e5f, 1e6f, 1e7f, 1e8f, 1e9f, 1e10f, 1e11f, 1e12f, 1e13f, 1e14f,
    1e15f, 1e16f, 1e17f, 1e18f, 1e19f, 1e20f, 1e21f, 1e22f, 1e23f, 1e24f, 1e25f, 1e26f, 1e27f,
    1e28f, 1e29f, 1e30f, 1e31f, 1e32f, 1e33f, 1e34f, 1e35f, 1e36f, 1e37f, 1e38f,
};

INLINE T exact_log10(T x) {
    const T y = log10(x), whole = y > -37 ? fmin(rint(y), (T)38) : (T)-37;
    const int4 at = convert_int4(whole) + 37;
    return x == (T)(POWERS_OF_TEN[at.x], POWERS_OF_TEN[at.y], POWERS_OF_TEN[at.z], POWERS_OF_TEN[at.w]) ? whole : y;
}

INLINE T floor_mod(T a, T b) {
    const T rest = fmod(a, b);
    return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* PoCL 3's vector forms of these are wrong in every lane when one lane is huge. */
#define EACH_LANE(function, v) (T)(function((v).x), function((v).y), function((v).z), function((v).w))
INLINE T sin_of_lanes(T a) { return EACH_LANE(sin, a); }
INLINE T cos_of_lanes(T a) { return EACH_LANE(cos, a); }
INLINE T tan_of_lanes(T a) { return EACH_LANE(tan, a); }
#undef sin
#undef cos
#undef tan
#define sin sin_of_lanes
#define cos cos_of_lanes
#define tan tan_of_lanes

/* floor(a / b) would be one too high where the quotient rounds up to a whole number. */
INLINE T floor_div(T a, T b) {
    const T rest = fmod(a, b), whole = a - rest;
    const T ratio = (T)(divide(whole.x, b.x), divide(whole.y, b.y), divide(whole.z, b.z), divide(whole.w, b.w));
    return b == 0 ? a / b : rint(ratio) - (rest != 0 && (rest < 0) != (b < 0) ? (T)1 : (T)0);
}
