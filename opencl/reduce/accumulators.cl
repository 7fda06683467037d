/* Every reduction but the sum, maximum and minimum of floats accumulates in a long. An encoding says
 * how a value becomes one:
 *   PLAIN           an integer as it is
 *   ARGMAX, ARGMIN  an integer that is largest for the first NaN, or else for the first of the best
 *                   values. Its low half is the complement of the position
 *   SCALED          a float as an exponent and a mantissa, so that no partial product overflows */

INLINE long scaled(float value, int exponent) {
    int more = 0;
    const float mantissa = isfinite(value) ? frexp(value, &more) : value;
    return upsample(add_sat(exponent, more), as_uint(mantissa));
}

INLINE float mantissa_of(long value) { return as_float((uint)value); }
INLINE int exponent_of(long value) { return (int)(value >> 32); }

INLINE long identity_of(int op) {
    return op == SUM              ? 0
           : op == PRODUCT        ? 1
           : op == SCALED_PRODUCT ? (long)as_uint(1.0f)
           : op == MAXIMUM        ? LONG_MIN
                                  : LONG_MAX;
}

INLINE long combine_longs(int op, long a, long b) {
    if (op == SCALED_PRODUCT)
        return scaled(mantissa_of(a) * mantissa_of(b), add_sat(exponent_of(a), exponent_of(b)));
    return op == SUM       ? (long)((ulong)a + (ulong)b)
           : op == PRODUCT ? (long)((ulong)a * (ulong)b)
           : op == MAXIMUM ? max(a, b)
                           : min(a, b);
}

/* Element i, which has this `position` in its line. */
INLINE long load_encoded(global const void *x, index_t i, int type, int encoding, index_t position) {
    if (encoding == PLAIN)
        return integer_at(x, i, type);
    if (encoding == SCALED)
        return scaled(AS(const float, x)[i], 0);
    const int lowest = encoding == ARGMIN;
    int order;
    if (type == F32) {
        const int bits = AS(const int, x)[i], magnitude = bits & INT_MAX;
        order = magnitude > as_int(INFINITY) ? INT_MAX : (bits < 0) != lowest ? -magnitude : magnitude;
    } else {
        order = (int)integer_at(x, i, type) ^ -lowest;
    }
    return upsample(order, ~(uint)position);
}

INLINE void put_decoded(global void *out, index_t i, long value, int type, int encoding) {
    const int out_of_range = 2 * FLT_MAX_EXP; /* not every driver's ldexp takes any exponent */
    if (encoding == SCALED)
        AS(float, out)[i] = ldexp(mantissa_of(value), clamp(exponent_of(value), -out_of_range, out_of_range));
    else
        put_integer(out, i, encoding == PLAIN ? value : ~value, type);
}

/* The dtypes of a pass, and the encodings that it applies and undoes. Between passes, longs are PLAIN. */
typedef struct {
    int type, encoding, out_type, out_encoding;
} Formats;
