/* The gradient of a dilation's filter: dy summed by argmax and channel, for each block of pixels.
 *
 * A group has SLOTS taps, `width` channels and `steps * depth` pixels, where width * depth <= GROUP.
 * Each item keeps its sums in a column of local memory, so no addition is atomic. A reduction adds
 * up the [blocks, taps, channels] result. BATCH pixels are read before any is used, and `steps` is a
 * multiple of that. */

kernel void block_sums(global float *restrict out, global const float *restrict dy,
                       global const TAP *restrict argmax, index_t pixels, int channels, int taps,
                       int steps, int depth, Divisor width, Divisor channel_blocks, Divisor tap_blocks) {
    local float sums[SLOTS][GROUP];
    const int lane = get_local_id(0);
    /* Backwards, since the input's gradient has just left the end of dy and the argmax in the cache. */
    index_t block = get_num_groups(0) - 1 - get_group_id(0), layer = lane;
    const int first_channel = divmod(&block, channel_blocks) * value_of(width);
    const int first_tap = divmod(&block, tap_blocks) * SLOTS;
    const int channel = first_channel + divmod(&layer, width);
    for (int slot = 0; slot < SLOTS; slot++)
        sums[slot][lane] = 0;

    const index_t start = block * steps * depth, end = start + min(pixels - start, (index_t)steps * depth);
    if (layer < depth && channel < channels) {
        for (index_t pixel = start + layer; pixel < end; pixel += BATCH * depth) {
            float values[BATCH];
            uint slots[BATCH];
            UNROLLED for (int i = 0; i < BATCH; i++) {
                const index_t at = min(pixel + i * depth, end - 1) * channels + channel;
                values[i] = dy[at];
                slots[i] = (uint)argmax[at] - first_tap;
            }
            UNROLLED for (int i = 0; i < BATCH; i++)
                if (slots[i] < SLOTS && pixel + i * depth < end)
                    sums[slots[i]][lane] += values[i];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int i = lane; i < SLOTS * value_of(width); i += GROUP) {
        index_t slot = i;
        const int column = divmod(&slot, width);
        float total = 0;
        for (int j = 0; j < depth; j++)
            total += sums[slot][j * value_of(width) + column];
        if (first_tap + slot < taps && first_channel + column < channels)
            out[(block * taps + first_tap + slot) * channels + first_channel + column] = total;
    }
}
