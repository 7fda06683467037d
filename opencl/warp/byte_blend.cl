/* Blending RGB bytes with NVIDIA's dot product of two 16-bit weights and two bytes, in half the instructions that
 * floats take. The weights add up to 2^15, and a blend is within 0.012 of exact before it is rounded.
 * It comes after shared/bytes.cl. */

#define BLENDS_BYTES (HAS_DOT_PRODUCTS && CHANNELS == 3)
#if BLENDS_BYTES

/* Below 2^23 an integer's bits are a subnormal float, so one product scales it and rounds it to even. */
INLINE uint scaled(uint n, float factor) {
    return as_uint(as_float(n) * factor);
}

/* Its parts for the upper and the lower row, as the two halves of a word. */
INLINE uint split_weight(uint weight, float fraction) {
    return weight + scaled(weight, fraction) * 0xFFFF;
}

/* From two neighbouring pixels of each of two rows. */
INLINE uint3 blend_bytes(uint2 upper, uint2 lower, float2 fraction) {
    const uint share = scaled(1 << 15, fraction.x);
    const uint left = split_weight((1 << 15) - share, fraction.y), right = split_weight(share, fraction.y);
    /* Each byte beside the one below it. */
    const uint red_green = bytes_of(upper.x, lower.x, 0x5140), blue_red = bytes_of(upper.x, lower.x, 0x7362);
    const uint green_blue = bytes_of(upper.y, lower.y, 0x5140);
    return (uint3)(scaled(dot_low(left, red_green, dot_high(right, blue_red, 0)), 0x1p-15f),
                   scaled(dot_high(left, red_green, dot_low(right, green_blue, 0)), 0x1p-15f),
                   scaled(dot_low(left, blue_red, dot_high(right, green_blue, 0)), 0x1p-15f));
}
#endif
