/* A sampling's gradient for its coordinates. An item has every channel of its points, LANES at a time.
 * The result is a gradient for each point of each image, or with MATRIX the entries' sums for each tile. */

#include "warp/interpolate.cl"

/* `upstream` times the slope along each axis, summed over the lanes. As for interpolate_interior, a result
 * that is not finite is no result. */
INLINE float3 slopes_interior(global const T *image, const Item *it, Interior at, V upstream) {
    const float3 f = at.fraction;
    V level[TAPS], by_x[TAPS], by_y[TAPS], base = 0; /* of each plane */
    UNROLLED for (int k = 0; k < TAPS_Z; k++) {
        V rows[TAPS], row_slopes[TAPS], values[TAPS];
        UNROLLED for (int j = 0; j < TAPS; j++) {
            load_taps(image, at.first + k * it->plane + j * it->pitch, it->channels, values);
            base = k + j == 0 && TAPS == 2 ? values[0] : base;
            if (k + j == 0 && TAPS == 4) { /* the central tap, which is never far from those with weight */
                V central[TAPS];
                load_taps(image, at.first + (RANK == 3) * it->plane + it->pitch, it->channels, central);
                base = central[CENTRE];
            }
            UNROLLED for (int i = 0; i < TAPS; i++)
                values[i] -= base;
            rows[j] = weighted_sum(values, weights_of(f.x, 0) * WEIGHT_SCALE);
            row_slopes[j] = weighted_sum(values, weights_of(f.x, 1) * WEIGHT_SCALE);
        }
        level[k] = weighted_sum(rows, weights_of(f.y, 0));
        by_x[k] = weighted_sum(row_slopes, weights_of(f.y, 0));
        by_y[k] = weighted_sum(rows, weights_of(f.y, 1));
    }
    const V x = (RANK == 3 ? weighted_sum(by_x, weights_of(f.z, 0)) : by_x[0]) * RESULT_SCALE * upstream;
    const V y = (RANK == 3 ? weighted_sum(by_y, weights_of(f.z, 0)) : by_y[0]) * RESULT_SCALE * upstream;
    const V z = RANK == 3 ? weighted_sum(level, weights_of(f.z, 1)) * RESULT_SCALE * upstream : (V)0;
    return (float3)(SUM(x), SUM(y), SUM(z));
}

INLINE float3 slopes_anywhere(global const T *image, const Item *it, const Sampling *g, const Located *at,
                              V upstream, float fill_value) {
    float3 slopes = 0;
    ROLLED for (int axis = 0; axis < RANK; axis++) {
        const int3 along = (int3)(axis == 0, axis == 1, axis == 2);
        const V slope = interpolate_anywhere(image, it, at, derivative_of(g) + along, fill_value);
        const V term = upstream == 0 ? (V)0 : upstream * slope;
        const float sum = SUM(term);
        slopes = (float3)(along.x ? sum : slopes.x, along.y ? sum : slopes.y, along.z ? sum : slopes.z);
    }
    return slopes;
}

/* Sums over all the channels. False if the point adds to no gradient. */
INLINE bool slopes_of(global const float *dy, global const T *image, Item it, const Sampling *g, float3 c,
                      float fill_value, float3 *total) {
    const bool interior = is_interior(g, c);
    float3 sum = 0, lost = 0;
    ROLLED for (index_t channel = 0; channel < it.channels; channel += LANES, it.source += LANES) {
        const V upstream = LOAD(float, dy + channel);
        float3 slopes = NAN;
        if (interior)
            slopes = slopes_interior(image, &it, interior_of(&it, c, true), upstream);
        if (!(fabs(slopes.x + slopes.y + slopes.z) < INFINITY)) {
            Located at;
            if (!locate(g, c, &at))
                return false;
            slopes = slopes_anywhere(image, &it, g, &at, upstream, fill_value);
        }
        const float3 corrected = slopes - lost, next = CHANNELS ? slopes : sum + corrected; /* Kahan's sum */
        lost = fabs(next) < (float3)INFINITY ? (next - sum) - corrected : (float3)0;
        sum = next;
    }
    *total = sum;
    return true;
}

#define MATRIX_SIDE (RANK + 1)
#define ENTRIES (RANK == 2 ? 8 : 16) /* at most */
#define PARTS 8

/* Adds up the group's values of each entry. First PARTS items for each entry take a share. */
INLINE void add_up(global float *out, const float *mine, int entries, local float *sums, local float *parts) {
    const int lane = get_local_id(0), pitch = GROUP + PARTS; /* which avoids bank conflicts */
    UNROLLED for (int v = 0; v < ENTRIES; v++)
        sums[v * pitch + lane] = mine[v];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int part = lane; part < entries * PARTS; part += GROUP) {
        float total = 0;
        UNROLLED for (int i = 0; i < GROUP; i += PARTS)
            total += sums[part / PARTS * pitch + part % PARTS + i];
        parts[part] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int v = lane; v < entries; v += GROUP) {
        float total = 0;
        UNROLLED for (int i = 0; i < PARTS; i++)
            total += parts[v * PARTS + i];
        out[v] = total;
    }
}

kernel void slopes(global float *restrict out, global const float *restrict dy, global const T *restrict image,
                   global const float *restrict coordinates, Sampling g, float fill_value) {
    const Item it = item_of(coordinates, &g, get_group_id(0), get_local_id(0));
    float4 plain = 0, by_y = 0; /* the gradients of the numerators and the denominator, and those times y */
    const int end = min(it.top + ROWS * it.step, it.end);
    ROLLED for (int y = it.top; y < end; y += it.step) {
        const float3 c = position_of(&it, &g, y);
        float3 s = 0;
        const bool live = slopes_of(dy + target_of(&it, &g, y), image, it, &g, c, fill_value, &s);
        if (!MATRIX && RANK == 2) {
            ((global float2 *)out)[point_of(&it, &g, y)] = s.xy;
        } else if (!MATRIX) {
            vstore3(s, point_of(&it, &g, y), out);
        } else if (live) {
            if (it.projective)
                s /= row_times_pixel(&it, 3, y);
            const float denominator = -(s.x * c.x + s.y * c.y + (RANK == 3 ? s.z * c.z : 0));
            const float4 terms = RANK == 3 ? (float4)(s, denominator) : (float4)(s.xy, denominator, 0);
            plain += terms;
            by_y = fma(terms, (float4)y, by_y);
        }
    }
#if MATRIX
    local float sums[ENTRIES * (GROUP + PARTS)], parts[ENTRIES * PARTS];
    float mine[ENTRIES];
    UNROLLED for (int v = 0; v < ENTRIES; v++) {
        const int row = v / MATRIX_SIDE, column = v % MATRIX_SIDE;
        const float factor = column == 0 ? it.x : column == RANK ? 1 : it.z;
        mine[v] = column == 1 ? LANE(by_y, row) : LANE(plain, row) * factor;
    }
    add_up(out + get_group_id(0) * g.entries, mine, g.entries, sums, parts);
#endif
}
