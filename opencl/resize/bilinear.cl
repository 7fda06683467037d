/* Bilinear resize. An item has LANES channels of one column, and ROWS rows of it.
 * A table entry is the offset of the first tap, the step to the second and that one's weight. */

#include "shared/blend.cl"

kernel void resize_bilinear(global OUT *restrict out, global const T *restrict images,
                            global const int4 *restrict table, index_t count, Divisor chunks,
                            Divisor out_width, Divisor blocks, int out_height, int height, int width) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channels = CHANNELS ? CHANNELS : value_of(chunks) * LANES;
    const index_t channel = CHANNELS ? 0 : peel(&image, chunks) * LANES;
    const int x = peel(&image, out_width), top = peel(&image, blocks) * ROWS;
    const index_t pitch = width * channels, out_pitch = value_of(out_width) * channels;

    const int4 column = table[x];
    const index_t first = image * height * pitch + column.x * channels + channel;
    /* Integers hold no inf, so the host always gives them two taps, and the step is a constant. */
    const index_t step = CHANNELS && !IS_FLOAT(T) ? CHANNELS : column.y * channels;
    global const int4 *rows = table + value_of(out_width) + top; /* padded to whole blocks */
    Pixel results[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const int4 row = rows[r];
        const index_t upper = first + row.x * pitch;
        results[r] = blend(images, upper, upper + row.y * pitch, step, as_float(column.z), as_float(row.z));
    }
    const index_t target = (image * out_height + top) * out_pitch + x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < out_height)
            STORE(OUT, out + (target + r * out_pitch), results[r]);
}
