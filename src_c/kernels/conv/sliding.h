/* One row of a depthwise convolution that is 3, 5 or 7 taps wide, with a stride of 1 or 2 across and at
 * least 8 channels. A vector of channels is summed for several pixels at once, so that each load serves
 * every tap that covers it. Taps in the padding are skipped, and the rest are added in order. */
#ifndef TK_SLIDING_H
#define TK_SLIDING_H

#include "kernels/matmul/epilogue.h"

enum { SLID_PIXELS = 8, MAX_SLID_ROWS = 7 };

typedef struct {
    const float *rows[MAX_SLID_ROWS]; /* of the input, without those in the padding */
    const float *weights;             /* of the first of them */
    i64 row_count, width, channels, out_width, taps, stride, left;
    const epilogue *steps;
    float *out;
    i64 out_row; /* of the first pixel in the residual */
    int fetches; /* the input and the output are unlikely to lie in the cache */
} sliding_row;

/* A vector of channels jumps from pixel to pixel, which the hardware does not foresee. So each vector's turn
 * fetches its share of some later pixels, in order. Those may lie beyond the row, and need not exist. */
TK_INLINE void fetch_pixels(const float *row, i64 pixel, i64 channels, i64 lane, const int pixels) {
    const uintptr_t start = (uintptr_t)row + (uintptr_t)(pixel * channels + lane * pixels) * sizeof(float);
    TK_UNROLL for (int i = 0; i < pixels * VBYTES; i += 64) tk_prefetch((const void *)(start + (uintptr_t)i));
}

TK_INLINE vf load_lanes(const float *p, i64 lanes, const int is_edge) { return VL > 8 && is_edge ? vf_load_n(p, lanes) : vf_load(p); }

/* gcc would rather load a value again for each multiplication that takes it. */
TK_INLINE vf in_register(vf v) {
#if !defined(_MSC_VER) && (defined(TK_ISA_avx2) || defined(TK_ISA_avx512))
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* At an edge, bit `i` of `inside` says whether the pixels' input `i` exists, and the channels may not fill a vector. */
TK_INLINE void slide_pixels(const sliding_row *r, i64 first, uint32_t inside, const int is_edge, const int taps,
                            const int stride) {
    const i64 channels = r->channels, count = is_edge ? tk_min(r->out_width - first, SLID_PIXELS) : SLID_PIXELS;
    const i64 corner = (first * stride - r->left) * channels;
    const i64 lanes = VL > 8 && is_edge ? tk_min(channels, VL) : VL;
    const uintptr_t step = (uintptr_t)channels * sizeof(float);
    for (i64 next = 0; next < channels; next += VL) {
        const i64 lane = tk_min(next, channels - lanes); /* a last vector that would stick out overlaps the one before */
        const float *weights = r->weights + lane;
        vf y[SLID_PIXELS];
        if (r->fetches) {
            fetch_pixels(r->rows[r->row_count - 1], (first + 2 * SLID_PIXELS) * stride, channels, next, SLID_PIXELS * stride);
            fetch_pixels(r->out, first + SLID_PIXELS, channels, next, SLID_PIXELS);
        }
        TK_UNROLL for (int i = 0; i < SLID_PIXELS; i++) y[i] = vf_zero();
        for (i64 row = 0; row < r->row_count; row++) {
            uintptr_t x = (uintptr_t)r->rows[row] + (uintptr_t)(corner + lane) * sizeof(float); /* maybe in the padding */
            vf w[7];
            TK_UNROLL for (int t = 0; t < taps; t++, weights += channels) w[t] = load_lanes(weights, lanes, is_edge);
            TK_UNROLL for (int pixel = 0; pixel < SLID_PIXELS + (taps - 1) / stride; pixel++)
                TK_UNROLL for (int i = pixel * stride; i < (pixel + 1) * stride; i++, x += step) {
                    if (i >= (SLID_PIXELS - 1) * stride + taps || (is_edge && !(inside >> i & 1))) continue;
                    const vf value = in_register(load_lanes((const float *)x, lanes, is_edge));
                    TK_UNROLL for (int j = 0; j < SLID_PIXELS; j++)
                        if (i >= j * stride && i < j * stride + taps) y[j] = vf_fma(value, w[i - j * stride], y[j]);
                }
        }
        finish_sums(r->steps, y, (tile_place){r->out_row + first, count, lane, lanes}, SLID_PIXELS, 1);
        float *out = r->out + first * channels + lane;
        TK_UNROLL for (int i = 0; i < SLID_PIXELS; i++, out += channels) {
            if (i >= count) break;
            if (VL > 8 && is_edge) vf_store_n(out, y[i], lanes);
            else vf_store(out, y[i]);
        }
    }
}

#define SLIDE(taps, stride)                                                                            \
    TK_NOINLINE void slide_##taps##_##stride(const sliding_row *r) {                                   \
        const i64 span = (SLID_PIXELS - 1) * stride + taps;                                            \
        for (i64 first = 0; first < r->out_width; first += SLID_PIXELS) {                              \
            const i64 corner = first * stride - r->left;                                               \
            const i64 begin = tk_min(tk_max(-corner, 0), span), end = tk_min(tk_max(r->width - corner, 0), span); \
            if (end - begin == span && first + SLID_PIXELS <= r->out_width && r->channels >= VL) \
                slide_pixels(r, first, 0, 0, taps, stride);                                            \
            else slide_pixels(r, first, ((1u << end) - 1) >> begin << begin, 1, taps, stride);         \
        }                                                                                              \
    }
SLIDE(3, 1)
SLIDE(3, 2)
SLIDE(5, 1)
SLIDE(5, 2)
SLIDE(7, 1)
#undef SLIDE

TK_INLINE void slide_row(const sliding_row *r) {
    if (r->taps == 3) (r->stride == 1 ? slide_3_1 : slide_3_2)(r);
    else if (r->taps == 5) (r->stride == 1 ? slide_5_1 : slide_5_2)(r);
    else slide_7_1(r);
}

#endif
