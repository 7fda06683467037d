/* Sampling an image or a volume at a field of positions, or through matrices. */

#include "warp/interpolate.cl"

INLINE V sample_anywhere(global const T *image, const Item *it, const Sampling *g, int y, float fill_value) {
    const int3 order = derivative_of(g);
    Located at;
    if (!locate(g, position_of(it, g, y), &at))
        return order.x | order.y | order.z ? 0 : fill_value;
    return interpolate_anywhere(image, it, &at, order, fill_value);
}

kernel void sample(global OUT *restrict out, global const T *restrict image,
                   global const float *restrict coordinates, Sampling g, float fill_value) {
    const Item it = item_of(coordinates, &g, get_group_id(0), get_local_id(0));
    if (it.top >= it.end)
        return;
    /* With no branch between the rows, their reads overlap. */
    float3 c[ROWS];
    uint left = 0, interior = 0; /* a bit for each row */
    UNROLLED for (int r = 0; r < ROWS; r++)
        c[r] = position_of(&it, &g, min(it.top + r * it.step, it.end - 1));
    UNROLLED for (int r = 0; r < ROWS; r++) {
        left |= (it.top + r * it.step < it.end) << r;
        interior |= is_interior(&g, c[r]) << r;
    }
    if (interior) {
        V results[ROWS];
        UNROLLED for (int r = 0; r < ROWS; r++)
            results[r] = interpolate_interior(image, &it, interior_of(&it, c[r], interior >> r & 1));
        UNROLLED for (int r = 0; r < ROWS; r++) {
            if ((left & interior) >> r & 1 && (!IS_FLOAT(T) || TAPS == 1 || ALL(IS_FINITE(results[r])))) {
                STORE_PIXELS(OUT, out + target_of(&it, &g, it.top + r * it.step), results[r]);
                left ^= 1 << r;
            }
        }
    }
    ROLLED for (int y = it.top; left; left >>= 1, y += it.step) {
        if (left & 1) { /* a driver need not saturate NaN to 0 */
            const V value = sample_anywhere(image, &it, &g, y, fill_value);
            STORE_PIXELS(OUT, out + target_of(&it, &g, y), IS_FLOAT(OUT) ? value : value == value ? value : (V)0);
        }
    }
}
