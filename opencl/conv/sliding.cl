/* A depthwise convolution with a small window that is built in, and no dilation.
 *
 * An item takes COLUMNS pixels of one T of channels at a time, so each load serves every tap that covers it.
 * `channels` counts in units of T, and `across` and `down` an image's items. */

#include "conv/ending.cl"

#define SPAN ((COLUMNS - 1) * STRIDE + TAPS)

/* What those pixels read of row `y`, from column `left` on, with zeros for the padding. */
INLINE void read_line(T *line, global const T *image, Axes2 size, index_t step, int y, int left) {
    const bool has_row = (uint)y < size.y;
    global const T *row = image + (has_row ? y : 0) * (size.x * step);
    UNROLLED for (int i = 0; i < SPAN; i++)
        line[i] = has_row && (uint)(left + i) < size.x ? row[(left + i) * step] : (T)0;
}

/* An item makes ROWS rows. With the filter MIRRORED, this is the input's gradient at a stride of 1. */
kernel void forward(global T *restrict out, global const T *restrict x, global const T *restrict filter,
                    global const float *first, global const float *second, global const float *third, index_t count,
                    Axes2 size, Axes2 outputs, Axes2 before, Divisor channels, Divisor across, Divisor down,
                    Epilogue epilogue) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channel = divmod(&image, channels), step = value_of(channels);
    const int out_x = divmod(&image, across) * COLUMNS, out_y = divmod(&image, down) * ROWS;
    const int left = out_x * STRIDE - before.x, top = out_y * STRIDE - before.y;
    T sums[ROWS][COLUMNS];
    UNROLLED for (int i = 0; i < ROWS * COLUMNS; i++)
        sums[i / COLUMNS][i % COLUMNS] = 0;

    UNROLLED for (int y = 0; y < (ROWS - 1) * STRIDE + TAPS; y++) {
        T line[SPAN];
        read_line(line, x + image * size.y * size.x * step + channel, size, step, top + y, left);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            const int tap_y = y - i * STRIDE;
            UNROLLED for (int tap_x = 0; tap_x < TAPS; tap_x++) {
                if (tap_y < 0 || tap_y >= TAPS)
                    continue;
                const int tap = tap_y * TAPS + tap_x;
                const T weight = filter[(MIRRORED ? TAPS * TAPS - 1 - tap : tap) * step + channel];
                UNROLLED for (int j = 0; j < COLUMNS; j++)
                    sums[i][j] += line[j * STRIDE + tap_x] * weight;
            }
        }
    }

    const Ending ending = ending_of(first, second, third, &epilogue);
    UNROLLED for (int i = 0; i < ROWS; i++) {
        UNROLLED for (int j = 0; j < COLUMNS; j++) {
            if (out_y + i >= outputs.y || out_x + j >= outputs.x)
                continue;
            const index_t pixel = (image * outputs.y + out_y + i) * outputs.x + out_x + j;
            out[pixel * step + channel] = finished_lanes(&ending, sums[i][j], pixel, channel * LANES);
        }
    }
}

/* Gives [parts, taps, channels]. A part is a `block` of one image of dy, small enough for a plain sum. */
kernel void filter_gradient(global T *restrict out, global const T *restrict x,
                            global const T *restrict dy, index_t count, Axes2 size, Axes2 outputs, Axes2 before,
                            Divisor channels, Divisor across, Divisor down, Axes2 block) {
    index_t part = get_global_id(0);
    if (part >= count)
        return;
    const index_t channel = divmod(&part, channels), step = value_of(channels);
    index_t image = part;
    const int first_x = divmod(&image, across) * block.x, first_y = divmod(&image, down) * block.y;
    const int end_x = min(first_x + block.x, outputs.x), end_y = min(first_y + block.y, outputs.y);
    T sums[TAPS * TAPS];
    UNROLLED for (int tap = 0; tap < TAPS * TAPS; tap++)
        sums[tap] = 0;

    for (int out_y = first_y; out_y < end_y; out_y++) {
        for (int out_x = first_x; out_x < end_x; out_x += COLUMNS) {
            global const T *from = dy + ((image * outputs.y + out_y) * outputs.x + out_x) * step + channel;
            T upstream[COLUMNS], line[SPAN];
            UNROLLED for (int j = 0; j < COLUMNS; j++)
                upstream[j] = out_x + j < end_x ? from[j * step] : (T)0;
            UNROLLED for (int tap_y = 0; tap_y < TAPS; tap_y++) {
                read_line(line, x + image * size.y * size.x * step + channel, size, step,
                          out_y * STRIDE - before.y + tap_y, out_x * STRIDE - before.x);
                UNROLLED for (int j = 0; j < COLUMNS; j++)
                    if (out_x + j < end_x) /* or a NaN that no window reads would count */
                        UNROLLED for (int tap_x = 0; tap_x < TAPS; tap_x++)
                            sums[tap_y * TAPS + tap_x] += line[j * STRIDE + tap_x] * upstream[j];
            }
        }
    }
    UNROLLED for (int tap = 0; tap < TAPS * TAPS; tap++)
        out[(part * (TAPS * TAPS) + tap) * step + channel] = sums[tap];
}
