/* Comes before every program. The host defines `index_t`: int, or long once a buffer nears 2 GB.
 * NVIDIA_SM is the compute capability on NVIDIA's driver, which takes inline PTX, and 0 elsewhere.
 * MESA is set for that compiler, and EXACT_DIVISION where `/` is correctly rounded. */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b) /* PASTE(T, 4) is float4 when T is float */

#if MESA /* 25.0 drops the stores to a struct that is passed by value to an always_inline function */
#define INLINE static inline
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

/* A size, a stride or a position for each axis of an image, or of a volume. */
typedef struct {
    int y, x;
} Axes2;

typedef struct {
    int z, y, x;
} Axes3;

/* A kernel parameter to divide by. The host passes a positive integer and adds its reciprocal,
 * because a GPU takes some twenty instructions for an integer division. */
typedef uint4 Divisor;

INLINE index_t value_of(Divisor d) {
    return sizeof(index_t) == 4 ? (index_t)d.x : (index_t)upsample(d.w, d.x);
}

/* n / d, for n >= 0. */
INLINE index_t quotient(index_t n, Divisor d) {
    return sizeof(index_t) == 4 ? (index_t)(mul_hi((uint)n << 1, d.y) >> d.z) : n / value_of(d);
}

/* Takes the fastest axis off a flat index: gives *n % d and leaves *n / d. */
INLINE index_t divmod(index_t *n, Divisor d) {
    const index_t whole = *n;
    *n = quotient(whole, d);
    return whole - *n * value_of(d);
}

/* a / b, rounded as IEEE 754 does. A device's own division may be 2.5 ulp off, so that floor(6 / 3) is 1. */
INLINE float divide(float a, float b) {
    const float estimate = a / b;
#if EXACT_DIVISION
    return estimate;
#else
    const float correction = fma(-b, estimate, a) / b;
    return correction != 0 && isfinite(correction) ? estimate + correction : estimate;
#endif
}

/* The larger of two scalars or vectors, and NaN if either is. fmax would drop the NaN. */
#define MAX_NAN(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN_NAN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

/* Floats as image results: TO_PIXELS(uchar, 4)(v) rounds to even and saturates, and NaN gives 0.
 * Leave the lane count empty for a scalar. */
#define TO_PIXELS(type, lanes) PASTE(PASTE(PASTE(convert_, type), lanes), PASTE(ROUNDING_, type))
#define ROUNDING_float
#define ROUNDING_uchar _sat_rte
#define ROUNDING_ushort _sat_rte
#define ROUNDING_short _sat_rte
#define ROUNDING_int _sat_rte
