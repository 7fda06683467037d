/* The projective warp. An item takes `turns` turns down its tile, each of ROWS rows of COLUMNS columns. */

#include "shared/prefetch.cl"
#include "warp/positions.cl"
#include "warp/byte_blend.cl"

#define PIXELS (ROWS * COLUMNS)
#define COLUMN_OF(n) ((n) % COLUMNS * TILE_WIDTH)
#define ROW_OF(n) ((n) / COLUMNS * TILE_STEP)

INLINE V sample_anywhere(global const T *image, const Item *it, int y, float fill) {
    Located at;
    if (!locate(it, y, &at))
        return fill;
    const Corners taps = located_corners(image, it, &at, fill);
    const float2 f = taps.fraction;
    return BILINEAR ? between_at_edge(between_at_edge(taps.a, taps.b, f.x), between_at_edge(taps.c, taps.d, f.x), f.y)
                    : taps.a;
}

INLINE Pixel sample_interior(global const T *image, const Item *it, float2 c) {
    const int2 first = convert_int2(BILINEAR ? c : c + 0.5f);
    const index_t at = it->source + first.y * it->pitch + first.x * it->channels;
    if (!BILINEAR)
        return pixel_of(LOAD_FLOATS(T, image + at));
    const float2 fraction = c - convert_float2(first);
#if BLENDS_BYTES
    if (sizeof(T) == 1 && sizeof(OUT) == 1)
        return blend_bytes(six_bytes(image, at), six_bytes(image, at + it->pitch), fraction);
#endif
    return blend_down(blend_across(image, at, it->channels, fraction.x),
                      blend_across(image, at + it->pitch, it->channels, fraction.x), fraction.y);
}

INLINE global OUT *address_of(global OUT *out, const Item *it, int n) {
    return out + target_of(it, it->top + ROW_OF(n)) + COLUMN_OF(n) * it->channels;
}

INLINE bool exists(const Item *it, int n) {
    return (it->x + COLUMN_OF(n) < it->out_width) & (it->top + ROW_OF(n) < it->out_height);
}

/* Whether it holds in all the items that a GPU runs in step, so that they take one branch. All must ask. */
INLINE bool holds_around(bool condition) {
#if NVIDIA_SM >= 30 && GROUP >= 32
    int all;
    asm volatile("{.reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.all.pred p, p, -1; selp.s32 %0, 1, 0, p;}"
                 : "=r"(all) : "r"((int)condition));
    return all;
#else
    return condition;
#endif
}

/* Writes the pixels that are quick to make, with no branch between their reads. Gives a bit for each other one. */
INLINE uint warp_quickly(global OUT *out, global const T *image, const Item *it, float fill_value) {
    const float left = it->x, top = it->top;
    float2 c[PIXELS];
    if (it->a.s6 == 0 && it->a.s7 == 0) {
        UNROLLED for (int n = 0; n < PIXELS; n++)
            c[n] = project_point(it->a, left + COLUMN_OF(n), top + ROW_OF(n)).xy;
    } else {
        UNROLLED for (int n = 0; n < PIXELS; n++)
            c[n] = quotients(project_point(it->a, left + COLUMN_OF(n), top + ROW_OF(n)));
    }
    Pixel results[PIXELS];
    uint2 furthest = 0;
    UNROLLED for (int n = 0; n < PIXELS; n++)
        furthest = max(furthest, as_uint2(c[n]));
    if (holds_around(exists(it, PIXELS - 1) & is_interior(it, as_float2(furthest)))) {
        UNROLLED for (int n = 0; n < PIXELS; n++)
            results[n] = sample_interior(image, it, c[n]);
        UNROLLED for (int n = 0; n < PIXELS; n++)
            store_pixel(address_of(out, it, n), results[n]);
        return 0;
    }
    uint near = 0, others = 0;
    UNROLLED for (int n = 0; n < PIXELS; n++) {
        near |= (exists(it, n) & is_near(it, c[n])) << n;
        others |= (exists(it, n) & !is_plain(it, c[n])) << n;
        results[n] = pixel_of((V)fill_value);
    }
    if (near & ~others) {
        UNROLLED for (int n = 0; n < PIXELS; n++) {
            /* Just left of the image a fraction would round to 1, which `between` does not allow for. */
            const float2 at = near >> n & 1 ? (c[n] < 0 && c[n] + 1 == 1 ? (float2)0 : c[n]) : (float2)FAR_OUTSIDE;
            const Corners taps = corners_or_fill(image, it, at, fill_value);
            const float2 f = taps.fraction;
            results[n] = pixel_of(BILINEAR ? between(between(taps.a, taps.b, f.x), between(taps.c, taps.d, f.x), f.y)
                                           : taps.a);
        }
    }
    UNROLLED for (int n = 0; n < PIXELS; n++)
        if (exists(it, n) & !(others >> n & 1))
            store_pixel(address_of(out, it, n), results[n]);
    return others;
}

kernel void warp(global OUT *restrict out, global const T *restrict image,
                 global const float8 *restrict transforms, Warp g, float fill_value, Prefetch ahead) {
    fetch_ahead(image, ahead);
    Item it = item_of(transforms, &g, get_group_id(0));
    const int tile_top = it.top - get_local_id(0) / TILE_WIDTH, turn = ROWS * TILE_STEP;
    ROLLED for (int rows = min(g.turns * turn, it.out_height - tile_top); rows > 0; rows -= turn, it.top += turn) {
        uint left = PIXELS > 1 ? warp_quickly(out, image, &it, fill_value) : exists(&it, 0);
        for (; left; left &= left - 1) {
            const uint n = 31 - clz(left & -left);
            Item pixel = it;
            pixel.x += COLUMN_OF(n);
            STORE_PIXELS(OUT, address_of(out, &it, n), sample_anywhere(image, &pixel, it.top + ROW_OF(n), fill_value));
        }
    }
}
