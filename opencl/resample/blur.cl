/* A symmetric filter of a short radius, with the image mirrored about its edges. The radii are built in, so the
 * taps unroll and an item's ROWS outputs share its loads. Every output adds its taps in the same order. */

INLINE int mirrored(int i, int size) {
    while (i < 0 || i >= size)
        i = i < 0 ? -1 - i : 2 * size - 1 - i;
    return i;
}

/* Outputs `first` to `first + ROWS` of a line whose values are `stride` apart. */
INLINE void blur_line(float sums[ROWS], global const T *line, index_t stride, int first, int size,
                      global const float *weights) {
    float values[ROWS + 2 * RADIUS]; /* all are asked for before any is used, to overlap the waits */
    if (first >= RADIUS && first + ROWS + RADIUS <= size) {
        UNROLLED for (int t = 0; t < ROWS + 2 * RADIUS; t++)
            values[t] = line[(first - RADIUS + t) * stride];
    } else if (size >= ROWS + RADIUS) { /* one reflection is enough */
        UNROLLED for (int t = 0; t < ROWS + 2 * RADIUS; t++) {
            const int i = first - RADIUS + t;
            values[t] = line[min(max(i, -1 - i), 2 * size - 1 - i) * stride];
        }
    } else {
        UNROLLED for (int t = 0; t < ROWS + 2 * RADIUS; t++)
            values[t] = line[mirrored(first - RADIUS + t, size) * stride];
    }
    UNROLLED for (int r = 0; r < ROWS; r++)
        sums[r] = 0;
    UNROLLED for (int t = 0; t <= 2 * RADIUS; t++) {
        const float weight = weights[t];
        UNROLLED for (int r = 0; r < ROWS; r++)
            sums[r] = fma(values[r + t], weight, sums[r]);
    }
}

/* Along the middle axis of [outer, size, inner]. */
kernel void blur_axis(global OUT *restrict out, global const T *restrict x, global const float *restrict weights,
                      index_t count, Divisor inner, Divisor blocks, int size) {
    index_t item = get_global_id(0);
    if (item >= count)
        return;
    const index_t stride = value_of(inner), column = divmod(&item, inner);
    const int first = divmod(&item, blocks) * ROWS;
    const index_t start = item * size * stride + column;
    float sums[ROWS];
    blur_line(sums, x + start, stride, first, size, weights);
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (first + r < size)
            out[start + (first + r) * stride] = TO_PIXELS(OUT, )(sums[r]);
}

/* Down and across NHWC images. A work-group has ROWS rows of a tile. Each item blurs one column down into local
 * memory, and those that are not in the tile's margins then blur across. */
kernel void blur_images(global OUT *restrict out, global const T *restrict x, global const float *restrict down,
                        global const float *restrict across, Divisor tiles, Divisor blocks, Divisor channels,
                        int height, int width) {
    local float columns[ROWS][GROUP];
    index_t image = get_group_id(0);
    const int step = value_of(channels), margin = RADIUS_X * step, here = get_local_id(0);
    const int outputs = get_local_size(0) - 2 * margin;
    const index_t pitch = (index_t)width * step;
    index_t pixel = divmod(&image, tiles) * outputs + here; /* counted from the start of the left margin */
    const index_t at = pixel - margin;
    const int channel = divmod(&pixel, channels), first = divmod(&image, blocks) * ROWS;
    float sums[ROWS];
    if (at < pitch + margin) {
        const index_t source = (index_t)mirrored(pixel - RADIUS_X, width) * step + channel;
        blur_line(sums, x + (image * height * pitch + source), pitch, first, height, down);
        UNROLLED for (int r = 0; r < ROWS; r++)
            columns[r][here] = sums[r];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (here < margin || here >= margin + outputs || at >= pitch)
        return;
    UNROLLED for (int r = 0; r < ROWS; r++)
        sums[r] = 0;
    UNROLLED for (int t = 0; t <= 2 * RADIUS_X; t++) {
        const float weight = across[t];
        UNROLLED for (int r = 0; r < ROWS; r++)
            sums[r] = fma(columns[r][here - margin + t * step], weight, sums[r]);
    }
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (first + r < height)
            out[(image * height + first + r) * pitch + at] = TO_PIXELS(OUT, )(sums[r]);
}
