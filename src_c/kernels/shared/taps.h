/* Fetching scattered pixels, for resizing and warping. These read whole vectors: up to 16 bytes
 * from each offset, whatever the size of a pixel. */
#ifndef TK_TAPS_H
#define TK_TAPS_H

#include "pixels.h"

/* Gathered lanes as floats: float32 arrives as its bits, and int16 with zeros above it. */
TK_INLINE vf lanes_as_float(vi lanes, i64 dtype) {
    return dtype == TK_F32 ? vf_from_bits(lanes) : vf_from_int(dtype == TK_I16 ? sign_extend_16(lanes) : lanes);
}

/* Lane i of `a` is the element at base + at[i], and lane i of `b` is the one after it. */
TK_INLINE void gather_neighbours(const void *base, const int32_t *at, i64 dtype, vi *a, vi *b) {
    if (dtype == TK_F32) {
        vi_gather_pairs(base, at, a, b);
    } else {
        const vi both = vi_gather(base, at), mask = vi_splat(dtype == TK_U8 ? 0xFF : 0xFFFF);
        *a = vi_and(both, mask);
        *b = vi_and(vi_shift_right(both, dtype == TK_U8 ? 8 : 16), mask);
    }
}

/* For pixels of up to four channels. Quad q of pair[0] starts with the pixel at base + at[4 * q], and
 * that of pair[1] with the pixel after it. */
TK_INLINE void gather_pixel_pairs(vf pair[2], const void *base, const int32_t *at, i64 channels, i64 dtype) {
    static const uint32_t widen_u8[4] = {0x80808000, 0x80808001, 0x80808002, 0x80808003};
    static const uint32_t widen_u16[4] = {0x80800100, 0x80800302, 0x80800504, 0x80800706};
    const vi quads = vi_gather_quads(base, at, 4);
    if (dtype == TK_F32) {
        pair[0] = vf_from_bits(quads);
        pair[1] = vf_from_bits(vi_gather_quads(element(base, channels, dtype), at, 4));
    } else {
        const vi first = vi_quad_splat(dtype == TK_U8 ? widen_u8 : widen_u16);
        pair[0] = lanes_as_float(vi_quad_shuffle(quads, first), dtype);
        pair[1] = lanes_as_float(
            vi_quad_shuffle(quads, vi_add(first, vi_splat((int32_t)channels * (dtype == TK_U8 ? 1 : 0x202)))), dtype);
    }
}

/* Stores VL pixels, of which number 4 * q + i is quad q of pixels[i]. Each store runs into the next
 * pixel, so they go in order, and up to three floats past the last are overwritten. */
TK_INLINE void store_pixels(float *out, const vf pixels[4], i64 channels) {
    TK_UNROLL for (int q = 0; q < QUADS; q++)
        TK_UNROLL for (int i = 0; i < 4; i++) vi_store_quad(out + (4 * q + i) * channels, vf_bits(pixels[i]), q);
}

#endif
