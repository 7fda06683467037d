/* The box blur of integers T, exactly, by running sums in SUM, which is int or long. */

#include "box_blur/lines.cl"

/* Halves go to even. The estimate is at most one off, and the remainder tells which way. */
INLINE T rounded_mean(SUM sum, SUM area, float scale) {
    const int estimate = convert_int_rte(sum * scale);
    const SUM twice = 2 * (sum - estimate * area), limit = area - (estimate & 1);
    return estimate + (twice > limit) - (twice < -limit);
}

/* Sets out[i] to `result`, an expression in `sum`, for each output of this item's segment. */
#define SLIDE(result)                                                                                    \
    if (get_global_id(0) >= count)                                                                       \
        return;                                                                                          \
    const Segment s = segment_of(get_global_id(0), inner, segments, axis.size, axis.segment);            \
    SUM sum = 0;                                                                                         \
    for (int i = 0; axis.repeats && i < axis.size; i++)                                                  \
        sum += x[s.start + i * s.stride];                                                                \
    sum *= axis.repeats;                                                                                 \
    SOME_UNROLLED for (int i = s.first; i < s.first + axis.taps; i++)                                    \
        sum += x[s.start + sources[i] * s.stride];                                                       \
    SOME_UNROLLED for (int i = s.first; i < s.end; i++) {                                                \
        out[s.start + i * s.stride] = (result);                                                          \
        sum += x[s.start + sources[i + axis.taps] * s.stride] - x[s.start + sources[i] * s.stride];      \
    }

kernel void sums(global SUM *restrict out, global const T *restrict x, global const int *restrict sources,
                 index_t count, Divisor inner, Divisor segments, BoxAxis axis) {
    SLIDE(sum)
}

kernel void means(global T *restrict out, global const SUM *restrict x, global const int *restrict sources,
                  index_t count, Divisor inner, Divisor segments, BoxAxis axis, SUM area, float scale) {
    SLIDE(rounded_mean(sum, area, scale))
}
