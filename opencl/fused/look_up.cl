/* Each level of `x` picks its result from a table of [256, channels].
 *
 * An item takes QUADS quads, a work-group apart, and starts all their loads before it uses any.
 * Buffers are padded to 16 bytes, so the last quad may be read and written whole. */

typedef PASTE(T, 4) Quad;

kernel void look_up(global T *restrict out, global const uchar *restrict x, global const T *restrict table,
                    index_t quads, Divisor channels) {
    const index_t lanes = get_local_size(0), first = get_group_id(0) * lanes * QUADS + get_local_id(0);
    const int count = value_of(channels);
    uchar4 levels[QUADS];
    UNROLLED for (int k = 0; k < QUADS; k++)
        levels[k] = ((global const uchar4 *)x)[min(first + k * lanes, quads - 1)];
    UNROLLED for (int k = 0; k < QUADS; k++) {
        if (first + k * lanes >= quads)
            return;
        int4 at = convert_int4(levels[k]);
#if BY_CHANNEL
        index_t pixel = 4 * (first + k * lanes);
        int4 channel = (int)divmod(&pixel, channels) + (int4)(0, 1, 2, 3);
        channel -= channel >= count ? (int4)count : (int4)0;
        channel -= channel >= count ? (int4)count : (int4)0;
        at = at * count + channel;
#endif
        ((global Quad *)out)[first + k * lanes] = (Quad)(table[at.x], table[at.y], table[at.z], table[at.w]);
    }
}
