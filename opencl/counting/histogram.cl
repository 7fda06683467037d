/* Histograms of T, whose values are all exact as floats. Each work-group counts a share of the input into a
 * table of its own, in local memory if it has at most LOCAL_BINS bins, and `total` adds the tables up.
 * `limits` is explained in geometry/counting.py. */

/* The last bin whose limit a value reaches, or -1 outside the range. Even bins need no search. */
INLINE int bin_of(float value, global const float *limits, int bins, float least, float most, float scale) {
    if (!(least <= value && value <= most))
        return -1;
    const int guess = clamp(convert_int_sat((value - least) * scale), 0, bins - 1);
    if (limits[guess] <= value && (guess == bins - 1 || value < limits[guess + 1]))
        return guess;
    int first = guess > 0 && limits[guess - 1] <= value ? guess - 1 : 0;
    int end = guess + 2 < bins && value < limits[guess + 2] ? guess + 2 : bins;
    while (end - first > 1) {
        const int middle = (first + end) / 2;
        if (limits[middle] <= value)
            first = middle;
        else
            end = middle;
    }
    return first;
}

INLINE void add(local int *near, global int *table, int bins, int bin, int times) {
    if (bin >= 0 && bins <= LOCAL_BINS)
        atomic_add(near + bin, times);
    else if (bin >= 0)
        atomic_add(table + bin, times);
}

kernel void count(global int *out, global const T *restrict x, global const float *restrict limits, index_t size,
                  int bins) {
    local int near[LOCAL_BINS];
    global int *table = out + (index_t)get_group_id(0) * bins;
    for (int bin = get_local_id(0); bin < bins; bin += get_local_size(0)) {
        if (bins <= LOCAL_BINS)
            near[bin] = 0;
        else
            table[bin] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    /* A run of values in one bin, such as a background, is added at once. */
    const float least = limits[0], most = limits[bins], scale = bins / (most - least);
    int current = -1, run = 0;
    for (index_t i = get_global_id(0); i < size / 4; i += get_global_size(0)) {
        const float4 four = convert_float4(((global const PASTE(T, 4) *)x)[i]);
        const float values[4] = {four.x, four.y, four.z, four.w};
        UNROLLED for (int k = 0; k < 4; k++) {
            const int bin = bin_of(values[k], limits, bins, least, most, scale);
            if (bin != current) {
                add(near, table, bins, current, run);
                current = bin;
                run = 0;
            }
            run++;
        }
    }
    add(near, table, bins, current, run);
    if (get_global_id(0) < size % 4)
        add(near, table, bins, bin_of(x[size - 1 - get_global_id(0)], limits, bins, least, most, scale), 1);

    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bins <= LOCAL_BINS && bin < bins; bin += get_local_size(0))
        table[bin] = near[bin];
}

kernel void total(global long *restrict out, global const int *restrict counts, int tables, int bins) {
    const int bin = get_global_id(0);
    if (bin >= bins)
        return;
    long sum = 0;
    _Pragma("unroll 16") for (index_t table = 0; table < tables; table++)
        sum += counts[table * bins + bin];
    out[bin] = sum;
}
