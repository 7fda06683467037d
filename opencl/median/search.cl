/* The median of any window by a search among its values, and the tap that holds a median. */

#include "shared/extremes.cl"

/* An int that orders as the pixel does, and back. -0 counts as 0. */
#if FLOATS
INLINE int flip_negative(int bits) { return bits ^ (bits >> 31 & INT_MAX); }
INLINE int key_of(float value) { return flip_negative(value == 0 ? 0 : as_int(value)); }
INLINE float value_from(int key) { return as_float(flip_negative(key)); }
#else
INLINE int key_of(int value) { return value; }
INLINE int value_from(int key) { return key; }
#endif

/* Each pass counts the taps up to a pivot, and finds the nearest values on both sides of it, one of which is the
 * new bound. The pivot is where the median would be if the values between the bounds were spread evenly, but
 * every third is their midpoint, which limits the passes. */
kernel void search(global T *restrict out, global const T *restrict x, index_t count, Divisor channels,
                   Divisor width, Divisor height, Axes2 reach) {
    const index_t i = get_global_id(0), pixel = value_of(channels), pitch = value_of(width) * pixel;
    if (i >= count)
        return;
    index_t rest = quotient(i, channels);
    const int column = divmod(&rest, width), row = divmod(&rest, height);
    const int last_column = value_of(width) - 1 - column, last_row = value_of(height) - 1 - row;
    const int area = (2 * reach.y + 1) * (2 * reach.x + 1), rank = area / 2;
#define FOR_EACH_TAP(statement)                                                      \
    for (int down = -reach.y; down <= reach.y; down++) {                             \
        global const T *line = x + (i + clamp(down, -row, last_row) * pitch);        \
        for (int across = -reach.x; across <= reach.x; across++) {                   \
            const Value value = line[clamp(across, -column, last_column) * pixel];   \
            statement                                                                \
        }                                                                            \
    }

    Value least = x[i], most = least;
    FOR_EACH_TAP(least = lesser(least, value); most = greater(most, value);)
    int low = key_of(least), high = key_of(most), under_low = 0, up_to_high = area;
    for (int pass = 0; low < high && least == least; pass++) {
        const float share = (rank + 0.5f - under_low) / (up_to_high - under_low);
        const float guess = value_from(low) * (1 - share) + value_from(high) * share;
        const int pivot =
            pass % 3 == 2 || !isfinite(guess) ? hadd(low, high) : clamp(key_of((Value)guess), low, high - 1);
        int up_to_pivot = 0, below = low, above = high;
        FOR_EACH_TAP(const int key = key_of(value);
                     up_to_pivot += key <= pivot;
                     below = key <= pivot ? max(below, key) : below;
                     above = key <= pivot ? above : min(above, key);)
        if (up_to_pivot > rank) {
            high = below;
            up_to_high = up_to_pivot;
        } else {
            low = above;
            under_low = up_to_pivot;
        }
    }
    out[i] = least == least ? value_from(low) : least;
}

/* The first tap inside the image that is NaN or equals the median. */
kernel void argmedian(global TAP *restrict out, global const T *restrict x, global const T *restrict median,
                      index_t count, Divisor channels, Divisor width, Divisor height, Axes2 reach) {
    const index_t i = get_global_id(0), pixel = value_of(channels), pitch = value_of(width) * pixel;
    if (i >= count)
        return;
    index_t rest = quotient(i, channels);
    const int column = divmod(&rest, width), row = divmod(&rest, height);
    const int left = max(-reach.x, -column), right = min(reach.x, (int)value_of(width) - 1 - column);
    const T wanted = median[i];
    int tap = -1;
    for (int down = max(-reach.y, -row); down <= min(reach.y, (int)value_of(height) - 1 - row) && tap < 0; down++)
        for (int across = right; across >= left; across--) {
            const T value = x[i + down * pitch + across * pixel];
            if (value == wanted || value != value)
                tap = (down + reach.y) * (2 * reach.x + 1) + across + reach.x;
        }
    out[i] = (TAP)tap;
}
