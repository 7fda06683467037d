/* A banded linear map along each axis of NHWC images, in one pass (see geometry/band.py).
 *
 * An item has LANES channels of one output column and ROWS (four) rows of it. It blends each source row
 * across once, TAPS taps at a time, and adds that to each of the four rows that reads it.
 *   starts          [out_width]: a column's first tap
 *   column_weights  [taps, out_width], with taps a multiple of TAPS
 *   spans           [blocks]: the first source row, how many there are, and their place in:
 *   row_weights     for each of those source rows, its weight in the four output rows
 * A tap of weight 0 is not read. LONG_SUMS is for runs so long that a plain sum would drift. */

#include "shared/lanes.cl"

kernel void resample(global OUT *restrict out, global const T *restrict images,
                     global const int *restrict starts, global const float *restrict column_weights,
                     global const int4 *restrict spans, global const float4 *restrict row_weights,
                     index_t count, Divisor chunks, Divisor out_width, Divisor blocks, int height, int width,
                     int out_height, int taps) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channels = CHANNELS ? CHANNELS : value_of(chunks) * LANES;
    const index_t channel = CHANNELS == LANES ? 0 : divmod(&image, chunks) * LANES;
    const int x = divmod(&image, out_width), block = divmod(&image, blocks);
    const index_t pitch = width * channels, out_pitch = value_of(out_width) * channels;
    const int4 span = spans[block];
    const int first_row = span.s0, rows = span.s1, weights_at = span.s2;
    const index_t first = (image * height + first_row) * pitch + starts[x] * channels + channel;

    V sums[ROWS] = {(V)0, (V)0, (V)0, (V)0}, lost[ROWS] = {(V)0, (V)0, (V)0, (V)0};
    for (int tap = 0; tap < taps; tap += TAPS) {
        float across[TAPS];
        UNROLLED for (int t = 0; t < TAPS; t++)
            across[t] = column_weights[(tap + t) * value_of(out_width) + x];
        for (int row = 0; row < rows; row += DEPTH) {
            V values[DEPTH][TAPS]; /* all are asked for before any is used, to overlap the waits */
            UNROLLED for (int d = 0; d < DEPTH; d++) {
                global const T *p = images + (first + min(row + d, rows - 1) * pitch + tap * channels);
                UNROLLED for (int t = 0; t < TAPS; t++)
                    values[d][t] = across[t] != 0 ? LOAD_FLOATS(T, p + t * channels) : (V)0;
            }
            UNROLLED for (int d = 0; d < DEPTH; d++) {
                const float4 w = row_weights[weights_at + row + d]; /* padded with zeros to whole steps */
                const float down[ROWS] = {w.x, w.y, w.z, w.w};
                V blended = 0;
                UNROLLED for (int t = 0; t < TAPS; t++)
                    blended = fma(values[d][t], (V)across[t], blended);
                UNROLLED for (int r = 0; r < ROWS; r++) {
                    if (!LONG_SUMS)
                        sums[r] = down[r] != 0 ? fma(blended, (V)down[r], sums[r]) : sums[r];
                    else if (down[r] != 0)
                        add_compensated(sums + r, lost + r, blended * down[r]);
                }
            }
        }
    }
    const index_t target = (image * out_height + block * ROWS) * out_pitch + x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (block * ROWS + r < out_height)
            STORE_PIXELS(OUT, out + (target + r * out_pitch), sums[r]);
}
