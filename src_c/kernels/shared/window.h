/* A window sliding over channels-last volumes: the fields of tensorkit/geometry/window.py. Along each
 * axis, tap t of output o reads input o * stride + t * dilation - before, if that exists. */
#ifndef TK_WINDOW_H
#define TK_WINDOW_H

#include "runtime/parallel.h"
#include "pixels.h"

#define WINDOW_FIELDS                                                                                        \
    batch, channels, d_size, d_out, d_taps, d_stride, d_dilation, d_before, h_size, h_out, h_taps, h_stride, \
        h_dilation, h_before, w_size, w_out, w_taps, w_stride, w_dilation, w_before

typedef struct {
    i64 size, out, taps, stride, dilation, before;
} axis;

#define AXIS(p, name)                                                                                      \
    ((axis){(p)->name##_size, (p)->name##_out, (p)->name##_taps, (p)->name##_stride, (p)->name##_dilation, \
            (p)->name##_before})

/* Taps [first, end) of one output are inside the input, and tap t reads origin + t * dilation. */
typedef struct {
    i64 first, end, origin;
} tap_range;

TK_INLINE tap_range valid_taps(axis a, i64 out) {
    const i64 origin = out * a.stride - a.before;
    tap_range r = {0, a.taps, origin};
    if (origin < 0) r.first = tk_ceil_div(-origin, a.dilation);
    if (origin + (a.taps - 1) * a.dilation >= a.size)
        r.end = origin < a.size ? tk_ceil_div(a.size - origin, a.dilation) : 0;
    return r;
}

/* Copies every `stride`th pixel. It reads and writes up to two vectors past the pixels. */
TK_NOINLINE void take_strided(float *out, const float *row, i64 pixels, i64 stride, i64 channels) {
    if (channels == 1 && stride == 2) {
        for (i64 x = 0; x < pixels; x += VL)
            vf_store(out + x, vf_evens(vf_load(row + 2 * x), vf_load(row + 2 * x + VL)));
    } else if (channels <= 4) {
        for (i64 x = 0; x < pixels; x++) memcpy(out + x * channels, row + x * stride * channels, 16);
    } else {
        for (i64 x = 0; x < pixels; x++)
            for (i64 c = 0; c < channels; c += VL)
                vf_store(out + x * channels + c, vf_load(row + x * stride * channels + c));
    }
}

#endif
