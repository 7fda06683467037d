/* The box blur of floats along one axis, by van Herk's method.
 *
 * A segment is whole blocks of `taps` outputs. A window is a suffix of one block of inputs and a prefix of the
 * next. Nothing is subtracted, so a NaN or a huge value leaves no trace outside its windows. */

#include "box_blur/lines.cl"
#include "shared/lanes.cl"

/* `shrink` is a power of two below 1 / window, which keeps the sums in range. `window` is in that unit too. */
kernel void means(global float *restrict out, global const float *restrict x, global const int *restrict sources,
                  index_t count, Divisor inner, Divisor segments, BoxAxis axis, float shrink, float window) {
    if (get_global_id(0) >= count)
        return;
    const Segment s = segment_of(get_global_id(0), inner, segments, axis.size, axis.segment);
    float whole = 0, lost = 0;
    for (int i = 0; axis.repeats && i < axis.size; i++)
        add_compensated(&whole, &lost, x[s.start + i * s.stride] * shrink);
    for (int first = s.first; first < s.end; first += axis.taps) {
        const int end = min(first + axis.taps, s.end);
        float sum = whole * axis.repeats;
        lost = 0;
        SOME_UNROLLED for (int i = first + axis.taps - 1; i >= end; i--)
            add_compensated(&sum, &lost, x[s.start + sources[i] * s.stride] * shrink);
        SOME_UNROLLED for (int i = end - 1; i >= first; i--) {
            add_compensated(&sum, &lost, x[s.start + sources[i] * s.stride] * shrink);
            out[s.start + i * s.stride] = i == first ? divide(sum, window) : sum;
        }
        sum = lost = 0;
        SOME_UNROLLED for (int i = first + 1; i < end; i++) {
            add_compensated(&sum, &lost, x[s.start + sources[i + axis.taps - 1] * s.stride] * shrink);
            out[s.start + i * s.stride] = divide(out[s.start + i * s.stride] + sum, window);
        }
    }
}
