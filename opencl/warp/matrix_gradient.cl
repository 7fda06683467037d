/* The warp's gradient for its matrix: eight sums for each tile, which a reduction then adds up. */

#include "warp/positions.cl"

kernel void tile_sums(global float *restrict out, global const float *restrict dy,
                      global const T *restrict image, global const float8 *restrict transforms,
                      Warp g, float fill_value) {
    /* Backwards, since the image's gradient has just left the end of dy in the cache. */
    const index_t tile = get_num_groups(0) - 1 - get_group_id(0);
    const Item it = item_of(transforms, &g, tile);
    float3 plain = 0, by_y = 0; /* the gradients of the numerators and the denominator, and those times y */
    const int end = it.exists ? min(it.top + ROWS * TILE_STEP, it.out_height) : 0;
    for (int y = it.top; y < end; y += TILE_STEP) {
        const V upstream = LOAD(float, dy + target_of(&it, y));
        const float3 p = project(&it, y);
        float2 raw = quotients(p), slope = 1;
        Corners taps;
        float reciprocal = refined_reciprocal(p.z);
        if (is_interior(&it, raw)) {
            taps = interior_corners(image, &it, raw);
        } else if (is_plain(&it, raw)) {
            if (!is_near(&it, raw))
                continue;
            taps = corners_or_fill(image, &it, raw, fill_value);
        } else {
            Located at;
            if (!locate(&it, y, &at))
                continue;
            taps = located_corners(image, &it, &at, fill_value);
            raw = (float2)(at.x.raw, at.y.raw);
            slope = (float2)(at.x.slope, at.y.slope);
            reciprocal = 1 / p.z;
        }
        const V a = taps.a, b = taps.b, c = taps.c, d = taps.d;
        /* A NaN counts only where it has weight: not through a dy of 0, nor along a clamped axis. */
        const V along_x = upstream == 0 ? (V)0 : upstream * between_at_edge(b - a, d - c, taps.fraction.y);
        const V along_y = upstream == 0 ? (V)0 : upstream * between_at_edge(c - a, d - b, taps.fraction.x);
        const float2 moved = slope == 0 ? (float2)0 : (float2)(SUM(along_x), SUM(along_y)) * slope * reciprocal;
        const float3 terms = (float3)(moved, -(moved.x * raw.x + moved.y * raw.y));
        plain += terms;
        by_y = fma(terms, (float3)y, by_y);
    }

    /* Value v of item i goes to [v][i]. Then SPREAD items per value each add up eight of them. */
    enum { SPREAD = GROUP / 8 };
    local float sums[8][GROUP], folded[GROUP];
    const int lane = get_local_id(0);
    const float x = it.x;
    const float mine[8] = {plain.x * x, by_y.x, plain.x, plain.y * x, by_y.y, plain.y, plain.z * x, by_y.z};
    UNROLLED for (int v = 0; v < 8; v++)
        sums[v][lane] = mine[v];
    barrier(CLK_LOCAL_MEM_FENCE);
    float total = 0;
    UNROLLED for (int i = 0; i < 8; i++)
        total += sums[lane / SPREAD][lane % SPREAD + i * SPREAD];
    folded[lane % SPREAD * 8 + lane / SPREAD] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < 8) {
        total = 0;
        for (int i = 0; i < SPREAD; i++)
            total += folded[i * 8 + lane];
        out[tile * 8 + lane] = total;
    }
}
