/* A depthwise convolution with a small window that is built in, and no dilation.
 *
 * An item makes ROWS x COLUMNS pixels of four channels, so each load serves every tap that covers it.
 * `channels` counts quads, and `across` and `down` an image's items. */

#include "shared/epilogue.cl"

kernel void forward(global float4 *restrict out, global const float4 *restrict x, global const float4 *restrict filter,
                    global const float *first, global const float *second, global const float *third, index_t count,
                    Axes2 size, Axes2 outputs, Axes2 before, Divisor channels, Divisor across, Divisor down,
                    Epilogue epilogue) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channel = divmod(&image, channels), step = value_of(channels);
    const int out_x = divmod(&image, across) * COLUMNS, out_y = divmod(&image, down) * ROWS;
    const int left = out_x * STRIDE - before.x, top = out_y * STRIDE - before.y;
    float4 sums[ROWS][COLUMNS];
    UNROLLED for (int i = 0; i < ROWS * COLUMNS; i++)
        sums[i / COLUMNS][i % COLUMNS] = 0;

    UNROLLED for (int y = 0; y < (ROWS - 1) * STRIDE + TAPS; y++) {
        float4 line[(COLUMNS - 1) * STRIDE + TAPS];
        const bool has_row = (uint)(top + y) < size.y;
        global const float4 *row = x + (image * size.y + (has_row ? top + y : 0)) * size.x * step + channel;
        UNROLLED for (int i = 0; i < (COLUMNS - 1) * STRIDE + TAPS; i++)
            line[i] = has_row && (uint)(left + i) < size.x ? row[(left + i) * step] : (float4)0;
        UNROLLED for (int i = 0; i < ROWS; i++) {
            const int tap_y = y - i * STRIDE;
            UNROLLED for (int tap_x = 0; tap_x < TAPS; tap_x++) {
                if (tap_y < 0 || tap_y >= TAPS)
                    continue;
                const float4 weight = filter[(tap_y * TAPS + tap_x) * step + channel];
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
            out[pixel * step + channel] = finished(&ending, sums[i][j], pixel, channel * 4, 4);
        }
    }
}
