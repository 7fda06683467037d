/* The warp's gradient for its image: a scatter, so the order of its additions is not fixed.
 * LANES is 1, which puts the additions of neighbouring items side by side in memory. */

#include "shared/gate.cl"
#include "warp/accumulate.cl"
#include "warp/positions.cl"

/* The parts of `value` for two taps. A weight of 0 takes none, even of an inf. */
INLINE float2 split(float value, float fraction) {
    return (float2)(value * (1 - fraction), fraction == 0 ? 0 : value * fraction);
}

INLINE void scatter_rows(global float *dx, global const float *dy, const Item it, bool compensated) {
    if (!it.exists)
        return;
    float upstream[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        upstream[r] = dy[target_of(&it, min(it.top + r * TILE_STEP, it.out_height - 1))];
    /* A row's lower taps are mostly the next row's upper ones, so they wait to be added together. */
    float2 waiting = 0;
    index_t waiting_at = 0;
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const int y = it.top + r * TILE_STEP;
        if (y >= it.out_height)
            break;
        const float2 c = quotients(project(&it, y));
        if (BILINEAR && ROWS > 1 && is_interior(&it, c)) {
            const int2 first = convert_int2(c);
            const float2 f = c - convert_float2(first);
            const index_t at = it.source + first.y * it.pitch + first.x * it.channels;
            const float2 rows = split(upstream[r], f.y);
            float2 upper = split(rows.x, f.x);
            const index_t shift = at - waiting_at;
            upper.x += shift == 0 ? waiting.x : shift == it.channels ? waiting.y : 0;
            upper.y += shift == 0 ? waiting.y : shift == -it.channels ? waiting.x : 0;
            accumulate(dx, waiting_at, shift == 0 || shift == -it.channels ? 0 : waiting.x, compensated);
            accumulate(dx, waiting_at + it.channels, shift == 0 || shift == it.channels ? 0 : waiting.y, compensated);
            accumulate(dx, at, upper.x, compensated);
            accumulate(dx, at + it.channels, upper.y, compensated);
            waiting = split(rows.y, f.x);
            waiting_at = at + it.pitch;
            continue;
        }
        Located at;
        if (!locate(&it, y, &at))
            continue;
        const float fx = BILINEAR ? at.x.fraction : 0, fy = BILINEAR ? at.y.fraction : 0;
        UNROLLED for (int tap = 0; tap < (BILINEAR ? 4 : 1); tap++) {
            const float weight = (tap & 2 ? fy : 1 - fy) * (tap & 1 ? fx : 1 - fx);
            const index_t target = tap_of(&it, &at, tap >> 1, tap & 1);
            if (weight != 0 && target >= 0)
                accumulate(dx, target, weight * upstream[r], compensated);
        }
    }
    accumulate(dx, waiting_at, waiting.x, compensated);
    accumulate(dx, waiting_at + it.channels, waiting.y, compensated);
}

/* A launch that is seldom wanted has fewer groups than tiles, so that skipping it is quick. */
kernel void scatter(global float *dx, global const float *restrict dy, global const float8 *restrict transforms,
                    global const int *restrict counts, Warp g, index_t tiles, Gate gate) {
    if (IS_OPEN(gate, counts))
        ROLLED for (index_t tile = get_group_id(0); tile < tiles; tile += get_num_groups(0))
            scatter_rows(dx, dy, item_of(transforms, &g, tile), false);
}

kernel void scatter_compensated(global float *dx, global const float *restrict dy,
                                global const float8 *restrict transforms, global const int *restrict counts, Warp g,
                                index_t tiles, Gate gate) {
    if (IS_OPEN(gate, counts))
        ROLLED for (index_t tile = get_group_id(0); tile < tiles; tile += get_num_groups(0))
            scatter_rows(dx, dy, item_of(transforms, &g, tile), true);
}
