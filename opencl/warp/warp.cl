/* The projective warp. */

#include "warp/positions.cl"

INLINE V sample_anywhere(global const T *image, const Item *it, int y, float fill) {
    Located at;
    if (!locate(it, y, &at))
        return fill;
    const V a = read_tap(image, it, &at, 0, 0, fill);
    if (!BILINEAR)
        return a;
    const V b = read_tap(image, it, &at, 0, 1, fill);
    const V c = read_tap(image, it, &at, 1, 0, fill), d = read_tap(image, it, &at, 1, 1, fill);
    const float fx = at.x.fraction;
    return between_at_edge(between_at_edge(a, b, fx), between_at_edge(c, d, fx), at.y.fraction);
}

/* If the position is not `interior` this reads the image's corner instead, which needs no branch. */
INLINE Pixel sample_interior(global const T *image, const Item *it, float2 c, bool interior) {
    const int2 first = convert_int2(BILINEAR ? c : c + 0.5f);
    const index_t at = interior ? it->source + first.y * it->pitch + first.x * it->channels : it->source;
    if (!BILINEAR)
        return TO_PIXELS(OUT, SUFFIX)(LOAD_FLOATS(T, image + at));
    const float2 fraction = c - convert_float2(first);
    return blend(image, at, at + it->pitch, it->channels, fraction.x, fraction.y);
}

kernel void warp(global OUT *restrict out, global const T *restrict image,
                 global const float8 *restrict transforms, Warp g, float fill_value) {
    const Item it = item_of(transforms, &g, get_group_id(0));
    if (!it.exists)
        return;
    uint done = 0; /* a bit for each row */
    if (ROWS > 1) { /* with no branch between the rows, their reads overlap */
        const float top = it.top;
        float2 c[ROWS];
        if (it.a.s6 == 0 && it.a.s7 == 0) {
            UNROLLED for (int r = 0; r < ROWS; r++)
                c[r] = project(&it, top + r * TILE_STEP).xy;
        } else {
            UNROLLED for (int r = 0; r < ROWS; r++)
                c[r] = quotients(project(&it, top + r * TILE_STEP));
        }
        /* Float pixels wait on memory, so they gain from every row that joins in. The others wait on
         * arithmetic, and are better off without the bookkeeping. */
        const bool all_or_none = !IS_FLOAT(T) || !BILINEAR;
        bool every = it.top + (ROWS - 1) * TILE_STEP < it.out_height;
        UNROLLED for (int r = 0; r < ROWS; r++) {
            every &= is_interior(&it, c[r]);
            done |= (is_interior(&it, c[r]) & (it.top + r * TILE_STEP < it.out_height)) << r;
        }
        if (all_or_none ? every : done != 0) {
            Pixel results[ROWS];
            UNROLLED for (int r = 0; r < ROWS; r++)
                results[r] = sample_interior(image, &it, c[r], all_or_none || done >> r & 1);
            UNROLLED for (int r = 0; r < ROWS; r++)
                if (all_or_none || done >> r & 1)
                    STORE(OUT, out + target_of(&it, it.top + r * TILE_STEP), results[r]);
            if (all_or_none)
                return;
        }
        done = all_or_none ? 0 : done;
    }
    for (uint left = ~done & ((1 << ROWS) - 1); left; left &= left - 1) {
        const int y = it.top + (31 - clz(left & -left)) * TILE_STEP;
        if (y < it.out_height)
            STORE_PIXELS(OUT, out + target_of(&it, y), sample_anywhere(image, &it, y, fill_value));
    }
}
