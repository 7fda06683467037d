/* Atomic additions for a scatter. A float that takes a million additions drifts, so with COMPENSATED each
 * element is an Accumulator instead. */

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

#define CARRY_RATIO 4096

/* Knuth's two-sum gives the error of an addition exactly. Returns the new sum. */
INLINE float add_keeping_error(global float *target, global float *lost, float term) {
    const float before = fetch_add(target, term), after = before + term, added = after - before;
    const float error = (before - (after - added)) + (term - added);
    if (isfinite(error))
        add_atomically(lost, error);
    return after;
}

INLINE void accumulate(global float *dx, index_t at, float term) {
    if (!COMPENSATED) {
        add_atomically(dx + at, term);
    } else if (term != 0) {
        global Accumulator *sum = (global Accumulator *)dx + at;
        if (fabs(add_keeping_error(&sum->recent, &sum->lost, term)) > CARRY_RATIO * fabs(term))
            add_keeping_error(&sum->carried, &sum->lost,
                              as_float(atomic_xchg((volatile global uint *)&sum->recent, 0)));
    }
}
