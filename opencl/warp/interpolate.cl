/* Reading the taps of a point, for a sampling and for the gradient of its coordinates. */

#include "shared/blend.cl"
#include "warp/taps.cl"

#if LANES == 1
#define ALL(condition) (condition)
#else
#define ALL all
#endif
#define IS_FINITE(v) (fabs(v) < (V)INFINITY)

/* The TAPS pixels from `at` on, in the units of blend.cl: times WEIGHT_SCALE and RESULT_SCALE they are true. */
INLINE void load_taps(global const T *image, index_t at, index_t step, V *values) {
#if TAPS == 4 && (CHANNELS == 1 || CHANNELS == 3)
    if (sizeof(T) == 1) { /* in aligned words, not byte by byte */
        global const uint *aligned = (global const uint *)image + (at >> 2);
        uint words[CHANNELS + 1];
        UNROLLED for (int i = 0; i <= CHANNELS; i++)
            words[i] = i < CHANNELS || at & 3 ? aligned[i] : 0;
        UNROLLED for (int i = 0; i < CHANNELS; i++)
            words[i] = word_at(words[i], words[i + 1], at);
#define BYTE(i) byte_of(words[(i) / 4], (i) % 4)
        UNROLLED for (int t = 0; t < TAPS; t++)
#if CHANNELS == 1
            values[t] = RAW(BYTE(t));
#else
            values[t] = RAW((uint3)(BYTE(3 * t), BYTE(3 * t + 1), BYTE(3 * t + 2)));
#endif
        return;
    }
#endif
    UNROLLED for (int t = 0; t + 1 < TAPS; t += 2)
        load_pair(image, at + t * step, step, values + t, values + t + 1);
}

INLINE V weighted_sum(const V *values, float4 weights) {
    V sum = values[0] * weights.x;
    UNROLLED for (int t = 1; t < TAPS; t++)
        sum = fma(values[t], (V)LANE(weights, t), sum);
    return sum;
}

/* The quick way. It does not ask whether a weight is 0, so a result that is not finite is no result. */
INLINE V interpolate_interior(global const T *image, const Item *it, Interior at) {
    if (TAPS == 1)
        return LOAD_FLOATS(T, image + at.first);
    const float4 across = weights_of(at.fraction.x, 0) * WEIGHT_SCALE, down = weights_of(at.fraction.y, 0);
    V planes[TAPS], rows[TAPS], values[TAPS];
    UNROLLED for (int k = 0; k < TAPS_Z; k++) {
        UNROLLED for (int j = 0; j < TAPS; j++) {
            load_taps(image, at.first + k * it->plane + j * it->pitch, it->channels, values);
            rows[j] = weighted_sum(values, across);
        }
        planes[k] = weighted_sum(rows, down);
    }
    return (RANK == 3 ? weighted_sum(planes, weights_of(at.fraction.z, 0)) : planes[0]) * RESULT_SCALE;
}

INLINE V read_pixel(global const T *image, index_t offset, float fill_value) {
    return offset < 0 ? (V)fill_value : LOAD_FLOATS(T, image + offset);
}

/* The pixel that a derivative reads in place of this tap's, if that is not finite. */
INLINE int stand_in(const Axis *axis, int tap) {
    return axis->fraction == 0 ? LANE(axis->index, CENTRE) : LANE(axis->index, tap);
}

INLINE V sum_of_row(global const T *image, const Item *it, const Located *at, int k, int j, float4 weights,
                    bool is_derivative, V base, float fill_value) {
    V sum = 0;
    UNROLLED for (int i = 0; i < TAPS; i++) {
        const float weight = LANE(weights, i);
        const index_t offset = offset_of(it, LANE(at->x.index, i), LANE(at->y.index, j), LANE(at->z.index, k));
        V value = weight == 0 ? (V)0 : read_pixel(image, offset, fill_value);
        if (is_derivative && !ALL(IS_FINITE(value))) {
            const index_t other = offset_of(it, stand_in(&at->x, i), stand_in(&at->y, j), stand_in(&at->z, k));
            value = IS_FINITE(value) ? value : read_pixel(image, other, fill_value);
        }
        sum = fma(value - base, (V)weight, sum);
    }
    return sum;
}

/* A tap of weight 0 is not read. A derivative's weights add up to 0, so it can take the central pixel off
 * every tap, and then a large mean costs it no digits. */
INLINE V interpolate_anywhere(global const T *image, const Item *it, const Located *at, int3 order,
                              float fill_value) {
    const bool is_derivative = order.x | order.y | order.z;
    const Weights w = weights_at(at, order);
    const int3 centre = centre_of(at);
    V base = is_derivative ? read_pixel(image, offset_of(it, centre.x, centre.y, centre.z), fill_value) : (V)0;
    base = IS_FINITE(base) ? base : (V)0;
    V total = 0;
    ROLLED for (int k = 0; k < TAPS_Z; k++) {
        V plane = 0;
        ROLLED for (int j = 0; j < TAPS; j++) {
            if (LANE(w.z, k) != 0 && LANE(w.y, j) != 0) {
                const V row = sum_of_row(image, it, at, k, j, w.x, is_derivative, base, fill_value);
                plane = fma(row, (V)LANE(w.y, j), plane);
            }
        }
        total = fma(plane, (V)LANE(w.z, k), total);
    }
    return total;
}
