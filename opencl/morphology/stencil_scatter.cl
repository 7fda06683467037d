/* window_scatter.cl for images at stride 1, where neighbouring rows can share what they read.
 *
 * An item has LANES channels of one input column, and ROWS rows of it. It takes the window in pieces
 * of TAPS_Y x TAPS_X. Tap (i, j) of the output at (y - i, x - j) lands on the padded input's (y, x). */

#include "shared/lanes.cl"

/* `sizes` are the height and width of dy. */
kernel void scatter(global float *restrict dx, global const float *restrict dy,
                    global const WINNER *restrict winners, index_t count, Divisor chunks, Divisor width,
                    Divisor blocks, int height, int2 sizes, int2 taps, int2 before) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const int channels = CHANNELS;
    const int channel = peel(&image, chunks) * LANES, x = peel(&image, width), top = peel(&image, blocks) * ROWS;
    const int pitch = sizes.y * channels;
    if (WHOLE)
        taps = (int2)(TAPS_Y, TAPS_X);

    V sums[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        sums[r] = 0;
    ROLLED for (int first_row = 0; first_row < taps.x; first_row += TAPS_Y) {
        ROLLED for (int first_column = 0; first_column < taps.y; first_column += TAPS_X) {
            const int y = top + before.x - first_row, right = x + before.y - first_column;
            const index_t origin = image * sizes.x * pitch + (y * pitch + right * channels + channel);
            const int first_tap = first_row * taps.y + first_column;
            UNROLLED for (int row = 1 - TAPS_Y; row < ROWS; row++) {
                const bool row_inside = (uint)(y + row) < (uint)sizes.x;
                global const float *values = dy + (origin + row * pitch);
                global const WINNER *found = winners + (origin + row * pitch);
                UNROLLED for (int j = 0; j < TAPS_X; j++) {
                    /* Outside dy the value is 0, and then the winner does not matter. */
                    const bool inside = row_inside & ((uint)(right - j) < (uint)sizes.y) & (first_column + j < taps.y);
                    const V value = inside ? LOAD(float, values - j * channels) : (V)0;
                    const Ints winner = CONVERT(int)(inside ? LOAD(WINNER, found - j * channels) : (VECTOR(WINNER))0);
                    UNROLLED for (int i = 0; i < TAPS_Y; i++) {
                        const int r = row + i, tap = first_row + i < taps.x ? first_tap + i * taps.y + j : -1;
                        if (r >= 0 && r < ROWS && tap >= 0)
                            sums[r] = winner == (Ints)tap ? sums[r] + value : sums[r];
                    }
                }
            }
        }
    }
    const index_t out_pitch = value_of(width) * channels;
    const index_t target = (image * height + top) * out_pitch + x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < height)
            STORE(float, dx + (target + r * out_pitch), sums[r]);
}
