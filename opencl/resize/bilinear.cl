/* Bilinear resize. An item has LANES channels of one column, and ROWS rows of it.
 * `table` has the Taps of each column, and then of each row. */

#include "shared/blend.cl"
#include "shared/prefetch.cl"

typedef struct {
    int first, step; /* from it to the second tap */
    float weight;    /* the second tap's */
} Taps;

INLINE Taps taps_at(global const int4 *table, index_t i) {
    const int4 entry = table[i];
    const Taps taps = {entry.s0, entry.s1, as_float(entry.s2)};
    return taps;
}

kernel void resize_bilinear(global OUT *restrict out, global const T *restrict images,
                            global const int4 *restrict table, index_t count, Divisor chunks,
                            Divisor out_width, Divisor blocks, int out_height, int height, int width,
                            Prefetch ahead) {
    if (!IS_FLOAT(T))
        fetch_ahead(images, ahead);
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channels = CHANNELS ? CHANNELS : value_of(chunks) * LANES;
    const index_t channel = CHANNELS ? 0 : divmod(&image, chunks) * LANES;
    const int x = divmod(&image, out_width), top = divmod(&image, blocks) * ROWS;
    const index_t pitch = width * channels, out_pitch = value_of(out_width) * channels;

    const Taps column = taps_at(table, x);
    const index_t first = image * height * pitch + column.first * channels + channel;
    /* Integers hold no inf, so the host always gives them two taps, and the step is a constant. */
    const index_t step = CHANNELS && !IS_FLOAT(T) ? CHANNELS : column.step * channels;
    global const int4 *rows = table + value_of(out_width) + top; /* padded to whole blocks */
    Pixel results[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const Taps row = taps_at(rows, r);
        const index_t upper = first + row.first * pitch;
        results[r] = blend(images, upper, upper + row.step * pitch, step, column.weight, row.weight);
    }
    const index_t target = (image * out_height + top) * out_pitch + x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < out_height)
            STORE(OUT, out + (target + r * out_pitch), results[r]);
}
