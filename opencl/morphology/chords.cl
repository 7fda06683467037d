/* The maximum or minimum under any flat footprint, at two reads for each of its horizontal chords.
 *
 * Level k holds the best of the 2^k pixels from each pixel rightwards. Level 0 is the image, and the
 * others lie one after another in `levels`. Two spans of one level, which may overlap, cover a chord. */

INLINE T best(T a, T b, int minimum) { return minimum ? MIN_NAN(a, b) : MAX_NAN(a, b); }

INLINE global const T *level_of(global const T *x, global const T *levels, index_t count, int k) {
    return k ? levels + (k - 1) * count : x;
}

/* Makes `level` from the one below. A span that leaves its row is never read, so its value is free. */
kernel void double_spans(global T *levels, global const T *x, index_t count, index_t channels, int level,
                         int minimum) {
    const index_t i = get_global_id(0), step = channels << (level - 1);
    global const T *below = level_of(x, levels, count, level - 1);
    if (i < count)
        levels[(level - 1) * count + i] = best(below[i], below[step < count - i ? i + step : i], minimum);
}

/* A chord is its row, its first column, the one after its last, and its plane, from the pixel. */
kernel void chords(global T *restrict out, global const T *restrict x, global const T *restrict levels,
                   global const int4 *restrict table, index_t count, Divisor channels, Divisor width,
                   Divisor height, Divisor depth, int chord_count, int minimum, T padding_value) {
    const index_t i = get_global_id(0), pixel = value_of(channels), pitch = value_of(width) * pixel;
    if (i >= count)
        return;
    index_t rest = quotient(i, channels);
    const int column = divmod(&rest, width), row = divmod(&rest, height), plane = divmod(&rest, depth);
    T result = padding_value;
    for (int c = 0; c < chord_count; c++) {
        const int4 chord = table[c];
        const int down = chord.s0, left = chord.s1, right = chord.s2, deeper = chord.s3;
        const int first = max(left, -column), end = min(right, (int)value_of(width) - column);
        if (first < end && (uint)(row + down) < value_of(height) && (uint)(plane + deeper) < value_of(depth)) {
            const int k = 31 - clz(end - first);
            global const T *spans = level_of(x, levels, count, k) + (i + (deeper * value_of(height) + down) * pitch);
            result = best(result, best(spans[first * pixel], spans[(end - (1 << k)) * pixel], minimum), minimum);
        }
    }
    out[i] = result;
}
