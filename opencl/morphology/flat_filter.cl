/* Whether a dilation's filter is flat, for one that only the device has seen.
 *
 * The host must not wait for the answer. So this copies the filter and appends 1 if every entry is
 * the same finite value, or else 0. The kernels of both cases are then launched, each with a
 * Gate on that flag. */

kernel void classify(global T *restrict out, global const T *restrict filter, int count) {
    local int uneven[GROUP];
    const int lane = get_local_id(0);
    const float first = filter[0];
    int found = !isfinite(first);
    for (int i = lane; i < count; i += GROUP) {
        out[i] = filter[i];
        found |= filter[i] != first;
    }
    uneven[lane] = found;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0) {
        for (int i = 1; i < GROUP; i++)
            found |= uneven[i];
        out[count] = !found;
    }
}
