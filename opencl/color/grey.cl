/* RGB pixels of T to grey ones of OUT, which is T or float. The weights are fractions of 2^16, so the sum for
 * an integer pixel is exact in 32 bits. An item has four pixels, which are three aligned vectors. */

typedef PASTE(T, 4) Four;

#define SHIFT ((T)-1 < 0 ? 32768 : 0) /* brings short to the range of ushort */

INLINE OUT grey_of(T red, T green, T blue, int3 weights) {
    if (sizeof(T) == 4) {
        const float3 fractions = convert_float3(weights) * 0x1p-16f;
        return fma((float)blue, fractions.z, fma((float)green, fractions.y, red * fractions.x));
    }
    const uint sum = (uint)(red + SHIFT) * weights.x + (uint)(green + SHIFT) * weights.y +
                     (uint)(blue + SHIFT) * weights.z;
    if (sizeof(OUT) == 4)
        return fma((float)(sum & 0xFFFF), 0x1p-16f, (float)((int)(sum >> 16) - SHIFT));
    return (int)((sum + 0x7FFF + (sum >> 16 & 1)) >> 16) - SHIFT; /* halves go to even */
}

kernel void grey(global OUT *restrict out, global const T *restrict image, index_t pixels, int3 weights) {
    const index_t item = get_global_id(0);
    if (item < pixels / 4) {
        global const Four *rgb = (global const Four *)image + 3 * item;
        const Four a = rgb[0], b = rgb[1], c = rgb[2];
        ((global PASTE(OUT, 4) *)out)[item] =
            (PASTE(OUT, 4))(grey_of(a.x, a.y, a.z, weights), grey_of(a.w, b.x, b.y, weights),
                            grey_of(b.z, b.w, c.x, weights), grey_of(c.y, c.z, c.w, weights));
    } else if (item == pixels / 4) {
        for (index_t i = 4 * item; i < pixels; i++)
            out[i] = grey_of(image[3 * i], image[3 * i + 1], image[3 * i + 2], weights);
    }
}
