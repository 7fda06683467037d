/* window_scatter.cl for images at stride 1, where neighbouring rows can share what they read.
 *
 * An item has LANES channels of one input column, and ROWS rows of it. It takes the window in pieces
 * of TAPS_Y x TAPS_X. Tap (i, j) of the output at (y - i, x - j) lands on the padded input's (y, x). */

#include "shared/lanes.cl"

INLINE Ints load_taps(global const TAP *found, bool inside) {
#if LANES == 4
    if (sizeof(TAP) == 1) { /* NVIDIA's compiler takes a uchar4 apart in three times the instructions */
        const uint word = inside ? *(global const uint *)found : 0;
        return as_int4((uint4)word >> (uint4)(0, 8, 16, 24) & 255);
    }
#endif
    return CONVERT(int)(inside ? LOAD(TAP, found) : (VECTOR(TAP))0);
}

/* `size` is that of dy. With LONG_SUMS the sum of each piece joins a compensated total. */
kernel void scatter(global float *restrict dx, global const float *restrict dy,
                    global const TAP *restrict argmax, index_t count, Divisor chunks, Divisor width,
                    Divisor blocks, int height, Axes2 size, Axes2 window, Axes2 before) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const int channels = CHANNELS;
    const int channel = divmod(&image, chunks) * LANES, x = divmod(&image, width), top = divmod(&image, blocks) * ROWS;
    const int pitch = size.x * channels;
    const Axes2 taps = {WHOLE ? TAPS_Y : window.y, WHOLE ? TAPS_X : window.x};

    V sums[ROWS], totals[ROWS], lost[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        sums[r] = totals[r] = lost[r] = 0;
    ROLLED for (int first_row = 0; first_row < taps.y; first_row += TAPS_Y) {
        ROLLED for (int first_column = 0; first_column < taps.x; first_column += TAPS_X) {
            const int y = top + before.y - first_row, right = x + before.x - first_column;
            const index_t origin = image * size.y * pitch + (y * pitch + right * channels + channel);
            const int first_tap = first_row * taps.x + first_column;
            UNROLLED for (int row = 1 - TAPS_Y; row < ROWS; row++) {
                const bool row_inside = (uint)(y + row) < (uint)size.y;
                global const float *values = dy + (origin + row * pitch);
                global const TAP *found = argmax + (origin + row * pitch);
                UNROLLED for (int j = 0; j < TAPS_X; j++) {
                    /* Outside dy the value is 0, and then the argmax does not matter. */
                    const bool inside = row_inside & ((uint)(right - j) < (uint)size.x) & (first_column + j < taps.x);
                    const V value = inside ? LOAD(float, values - j * channels) : (V)0;
                    const Ints chosen = load_taps(found - j * channels, inside);
                    UNROLLED for (int i = 0; i < TAPS_Y; i++) {
                        const int r = row + i, tap = first_row + i < taps.y ? first_tap + i * taps.x + j : -1;
                        if (r >= 0 && r < ROWS && tap >= 0)
                            sums[r] = chosen == (Ints)tap ? sums[r] + value : sums[r];
                    }
                }
            }
            UNROLLED for (int r = 0; r < (LONG_SUMS ? ROWS : 0); r++) {
                add_compensated(totals + r, lost + r, sums[r]);
                sums[r] = 0;
            }
        }
    }
    const index_t out_pitch = value_of(width) * channels;
    const index_t target = (image * height + top) * out_pitch + x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < height)
            STORE(float, dx + (target + r * out_pitch), LONG_SUMS ? totals[r] : sums[r]);
}
