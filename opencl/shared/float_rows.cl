/* What the `floats` expressions of tensorkit/geometry/op_table.py call. */

typedef float4 T;

INLINE T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : (T)1) / (1 + small);
}

INLINE T softplus(T x) { return (x > 0 ? x : (T)0) + log1p(exp(-fabs(x))); }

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
