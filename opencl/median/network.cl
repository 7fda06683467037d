/* The median filter by a sorting network in registers. An item makes WINDOWS results, one below another.
 *
 * The host spells the network out as STEPS: see tensorkit/geometry/median.py. Every tap has a path to its
 * window's median, so a NaN arrives there. */

#include "shared/extremes.cl"

#define READ(value, row, column) const Value value = x[rows[row] + columns[column]];
#define LOW(value, a, b) const Value value = lesser(a, b);
#define HIGH(value, a, b) const Value value = greater(a, b);
#define WRITE(window, value)    \
    if (top + window < height) \
        out[first + (top + window) * pitch + element] = value + (Value)0; /* -0 becomes 0 */

kernel void medians(global T *restrict out, global const T *restrict x, index_t count, Divisor row_size,
                    Divisor blocks, Divisor channels, int height) {
    index_t rest = get_global_id(0);
    if (rest >= count)
        return;
    const index_t pitch = value_of(row_size), pixel = value_of(channels), element = divmod(&rest, row_size);
    const int top = divmod(&rest, blocks) * WINDOWS;
    const index_t first = rest * height * pitch, channel = element - quotient(element, channels) * pixel;
    index_t rows[TAPS_Y + WINDOWS - 1], columns[TAPS_X];
    UNROLLED for (int r = 0; r < TAPS_Y + WINDOWS - 1; r++)
        rows[r] = first + clamp(top + r - TAPS_Y / 2, 0, height - 1) * pitch;
    UNROLLED for (int c = 0; c < TAPS_X; c++)
        columns[c] = clamp(element + (c - TAPS_X / 2) * pixel, channel, pitch - pixel + channel);
    STEPS
}
