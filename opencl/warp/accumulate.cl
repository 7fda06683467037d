/* Atomic additions for a scatter. A float that takes a million additions drifts, so in a compensated
 * scatter each element is an Accumulator instead. */

#include "warp/accumulator.cl"

/* Gives what the target held before. */
INLINE float fetch_add(global float *target, float term) {
#if NVIDIA_SM
    float before;
    asm volatile("atom.global.add.f32 %0, [%1], %2;" : "=f"(before) : "l"(target), "f"(term));
    return before;
#else
    uint expected, found = 0;
    do {
        expected = found;
        found = atomic_cmpxchg((volatile global uint *)target, expected, as_uint(as_float(expected) + term));
    } while (found != expected);
    return as_float(found);
#endif
}

INLINE void add_atomically(global float *target, float term) {
    if (term == 0)
        return;
#if NVIDIA_SM
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(target), "f"(term));
#else
    fetch_add(target, term);
#endif
}

#if DOUBLE_SUMS
INLINE void add_to(global Accumulator *sum, float term) {
    asm volatile("red.global.add.f64 [%0], %1;" ::"l"(sum), "d"((double)term));
}
#else
#define CARRY_RATIO 4096

/* Knuth's two-sum: the exact error of a + b, or 0 if that is not finite. */
INLINE float error_of_sum(float a, float b) {
    const float sum = a + b, added = sum - a, error = (a - (sum - added)) + (b - added);
    return isfinite(error) ? error : 0;
}

/* Adds to one of the sum's parts, and returns its new value. */
INLINE float add_keeping_error(global Accumulator *sum, global float *part, float term) {
    const float before = fetch_add(part, term), error = error_of_sum(before, term);
    if (error != 0)
        add_atomically(&sum->residue, error_of_sum(fetch_add(&sum->lost, error), error));
    return before + term;
}

INLINE void add_to(global Accumulator *sum, float term) {
    if (fabs(add_keeping_error(sum, &sum->recent, term)) > CARRY_RATIO * fabs(term))
        add_keeping_error(sum, &sum->carried, as_float(atomic_xchg((volatile global uint *)&sum->recent, 0)));
}
#endif

/* `compensated` is a constant of each kernel. */
INLINE void accumulate(global float *dx, index_t at, float term, bool compensated) {
    if (!compensated)
        add_atomically(dx + at, term);
    else if (term != 0)
        add_to((global Accumulator *)dx + at, term);
}
