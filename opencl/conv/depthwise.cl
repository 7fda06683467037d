/* Depthwise convolution and its gradients.
 *
 * T is LANES floats: 4 when each channel has one filter and the channels allow it. `channels`
 * counts the output's in units of T, and the input has `channels / filters`. */

#include "conv/ending.cl"

kernel void forward(global T *out, global const T *x, global const T *filter, global const float *first,
                    global const float *second, global const float *third, index_t count, Axes2 size, Axes2 taps,
                    Axes2 stride, Axes2 dilation, Axes2 before, Divisor channels, Divisor filters, Divisor width,
                    Divisor height, Epilogue epilogue) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t image = i;
    const index_t channel = divmod(&image, channels), source = quotient(channel, filters);
    const index_t sources = quotient(value_of(channels), filters);
    const int left = divmod(&image, width) * stride.x - before.x, top = divmod(&image, height) * stride.y - before.y;
    T sum = 0;
    for (int ty = 0; ty < taps.y; ty++) {
        const int row = top + ty * dilation.y;
        T of_row = 0; /* one sum over a large filter would drift */
        for (int tx = 0; tx < taps.x; tx++) {
            const int column = left + tx * dilation.x;
            if ((uint)row < size.y && (uint)column < size.x)
                of_row += x[((image * size.y + row) * size.x + column) * sources + source] *
                          filter[(ty * taps.x + tx) * value_of(channels) + channel];
        }
        sum += of_row;
    }
    const Ending ending = ending_of(first, second, third, &epilogue);
    out[i] = finished_lanes(&ending, sum, quotient(i, channels), channel * LANES);
}

/* The output whose tap reads `reach` places from the padded start, or -1. */
INLINE int reader(int reach, Divisor stride, int outputs) {
    index_t output = max(reach, 0);
    return divmod(&output, stride) == 0 && reach >= 0 && output < outputs ? (int)output : -1;
}

kernel void input_gradient(global T *dx, global const T *dy, global const T *filter, index_t count,
                           Axes2 outputs, Axes2 taps, Divisor stride_x, Divisor stride_y, Axes2 dilation,
                           Axes2 before, Divisor sources, index_t filters, Divisor width, Divisor height) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t image = i;
    const index_t channel = divmod(&image, sources) * filters, channels = value_of(sources) * filters;
    const int x = divmod(&image, width) + before.x, y = divmod(&image, height) + before.y;
    T sum = 0;
    for (int ty = 0; ty < taps.y; ty++) {
        const int row = reader(y - ty * dilation.y, stride_y, outputs.y);
        T of_row = 0;
        for (int tx = 0; tx < taps.x && row >= 0; tx++) {
            const int column = reader(x - tx * dilation.x, stride_x, outputs.x);
            for (index_t f = channel; f < channel + filters && column >= 0; f++)
                of_row += dy[((image * outputs.y + row) * outputs.x + column) * channels + f] *
                          filter[(ty * taps.x + tx) * channels + f];
        }
        sum += of_row;
    }
    dx[i] = sum;
}

/* Gives [parts, taps, channels]: each part sums `part_pixels` pixels of dy, compensated. */
kernel void filter_gradient(global T *out, global const T *x, global const T *dy, index_t count, Axes2 size,
                            Divisor taps_x, Divisor taps_y, Axes2 stride, Axes2 dilation, Axes2 before,
                            Divisor channels, Divisor filters, Divisor width, Divisor height, index_t pixels,
                            index_t part_pixels) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t part = i;
    const index_t channel = divmod(&part, channels), source = quotient(channel, filters);
    const index_t sources = quotient(value_of(channels), filters);
    const int left = divmod(&part, taps_x) * dilation.x - before.x, top = divmod(&part, taps_y) * dilation.y - before.y;
    T sum = 0, lost = 0;
    for (index_t pixel = part * part_pixels; pixel < min((part + 1) * part_pixels, pixels); pixel++) {
        index_t image = pixel;
        const int column = left + divmod(&image, width) * stride.x, row = top + divmod(&image, height) * stride.y;
        if ((uint)row < size.y && (uint)column < size.x)
            add_compensated(&sum, &lost,
                            x[((image * size.y + row) * size.x + column) * sources + source] *
                                dy[pixel * value_of(channels) + channel]);
    }
    out[i] = sum;
}
