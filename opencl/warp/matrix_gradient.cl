/* The warp's gradient for its matrix: eight sums for each tile, which a reduction then adds up. */

#include "warp/positions.cl"

kernel void tile_sums(global float *restrict out, global const float *restrict dy,
                      global const T *restrict image, global const float8 *restrict transforms,
                      Warp g, float fill_value) {
    const Item it = item_of(transforms, &g, get_group_id(0));
    float3 plain = 0, by_y = 0; /* the gradients of the numerators and the denominator, and those times y */
    const int end = it.exists ? min(it.top + ROWS * TILE_STEP, it.out_height) : 0;
    for (int y = it.top; y < end; y += TILE_STEP) {
        const V upstream = LOAD(float, dy + target_of(&it, y));
        const float3 p = project(&it, y);
        float2 raw = quotients(p), fraction, slope = 1;
        V a, b, c, d;
        if (is_interior(&it, raw)) {
            const int2 first = convert_int2(raw);
            global const T *upper = image + (it.source + first.y * it.pitch + first.x * it.channels);
            a = LOAD_FLOATS(T, upper);
            b = LOAD_FLOATS(T, upper + it.channels);
            c = LOAD_FLOATS(T, upper + it.pitch);
            d = LOAD_FLOATS(T, upper + it.pitch + it.channels);
            fraction = raw - convert_float2(first);
        } else {
            Located at;
            if (!locate(&it, y, &at))
                continue;
            a = read_tap(image, &it, &at, 0, 0, fill_value);
            b = read_tap(image, &it, &at, 0, 1, fill_value);
            c = read_tap(image, &it, &at, 1, 0, fill_value);
            d = read_tap(image, &it, &at, 1, 1, fill_value);
            raw = (float2)(at.x.raw, at.y.raw);
            fraction = (float2)(at.x.fraction, at.y.fraction);
            slope = (float2)(at.x.slope, at.y.slope);
        }
        /* A NaN counts only where it has weight: not through a dy of 0, nor along a clamped axis. */
        const V along_x = upstream == 0 ? (V)0 : upstream * between_at_edge(b - a, d - c, fraction.y);
        const V along_y = upstream == 0 ? (V)0 : upstream * between_at_edge(c - a, d - b, fraction.x);
        const float2 moved = slope == 0 ? (float2)0 : (float2)(SUM(along_x), SUM(along_y)) * slope * (1 / p.z);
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
        out[get_group_id(0) * 8 + lane] = total;
    }
}
