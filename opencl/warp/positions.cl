/* Where the pixels of a warp read. This follows geometry/warp.py operation for operation.
 *
 * A group of GROUP items covers a tile of one image, TILE_WIDTH items wide. An item has LANES channels of
 * COLUMNS columns that lie TILE_WIDTH apart, and `turns` times ROWS rows that lie TILE_STEP apart. */

#pragma OPENCL FP_CONTRACT OFF

#include "shared/blend.cl"
#include "warp/wrap.cl"

#define TILE_STEP (GROUP / TILE_WIDTH)

typedef struct {
    Divisor chunks, tiles_across, tiles_down;
    int height, width, out_height, out_width;
    int matrix_step; /* 0 when all images share one matrix, and 1 otherwise */
    int fill_mode, turns;
} Warp;

typedef struct {
    int height, width, out_height, out_width, fill_mode;
    index_t channels, pitch;
    index_t matrix; /* the index of `a` */
    float8 a;
    int x, top;     /* this item's column and first row */
    bool exists;    /* false past the last column */
    bool bounded;   /* whether every denominator is far from overflow */
    uint2 limits;   /* the bits of the last column and row as floats, or 0 if not `bounded` */
    index_t source; /* this item's channels in the first pixel of its image */
    index_t target; /* and in its column of the first output row */
} Item;

INLINE Item item_of(global const float8 *transforms, const Warp *g, index_t tile) {
    Item it = {g->height, g->width, g->out_height, g->out_width, g->fill_mode};
    const uint lane = get_local_id(0);
    index_t image = tile;
    index_t x = divmod(&image, g->tiles_across) * (TILE_WIDTH * COLUMNS) + lane % TILE_WIDTH;
    it.top = divmod(&image, g->tiles_down) * (TILE_STEP * ROWS * g->turns) + lane / TILE_WIDTH;
    it.channels = CHANNELS ? CHANNELS : value_of(g->chunks) * LANES;
    const index_t channel = CHANNELS ? 0 : divmod(&x, g->chunks) * LANES;
    it.x = x;
    it.exists = x < it.out_width;
    it.pitch = it.width * it.channels;
    it.matrix = image * g->matrix_step;
    it.a = transforms[it.matrix];
    it.bounded = fabs(it.a.s6) + fabs(it.a.s7) < 1e20f;
    it.limits = it.bounded ? as_uint2((float2)(it.width - 1, it.height - 1)) : (uint2)0;
    it.source = image * it.height * it.pitch + channel;
    it.target = (image * it.out_height * it.out_width + x) * it.channels + channel;
    return it;
}

INLINE index_t target_of(const Item *it, int y) {
    return it->target + y * (it->out_width * it->channels);
}

/* The two numerators and the denominator. */
INLINE float3 project_point(float8 a, float x, float y) {
    return (float3)(a.s0 * x + (a.s1 * y + a.s2), a.s3 * x + (a.s4 * y + a.s5), a.s6 * x + (a.s7 * y + 1));
}

INLINE float3 project(const Item *it, float y) {
    return project_point(it->a, it->x, y);
}

INLINE float rough_reciprocal(float k) {
#if NVIDIA_SM
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(k));
    return k;
#else
    return native_recip(k);
#endif
}

INLINE float refined_reciprocal(float k) {
    const float rough = rough_reciprocal(k);
    return fma(fma(-k, rough, 1.0f), rough, rough);
}

/* Both quotients from one reciprocal. Each is corrected by its remainder, which rounds it as a true
 * division would, also on a device whose own division is loose. A tiny denominator gives NaN. A huge
 * one would give 0, so this is only for items that are `bounded`. */
INLINE float2 quotients(float3 p) {
    const float r = refined_reciprocal(p.z);
    const float2 q = p.xy * r;
    return fma(fma((float2)-p.z, q, p.xy), (float2)r, q);
}

/* Whether `quotients` holds and all four taps are inside the image, where every fill mode reads alike.
 * As unsigned integers, negative floats and NaN are above every limit. */
INLINE bool is_interior(const Item *it, float2 c) {
    return (as_uint(c.x) < it->limits.x) & (as_uint(c.y) < it->limits.y);
}

/* Whether a tap may be inside the image. */
INLINE bool is_near(const Item *it, float2 c) {
    return (c.x >= -1) & (c.x < it->width) & (c.y >= -1) & (c.y < it->height);
}

/* Whether `quotients` holds and no fill mode moves the position. */
INLINE bool is_plain(const Item *it, float2 c) {
    return it->fill_mode == FILL_CONSTANT ? it->bounded & isordered(c.x, c.y) : is_interior(it, c);
}

typedef struct {
    float raw, slope, fraction;
    int first;
} Position;

INLINE Position position_of(float raw, int size, int fill_mode) {
    const float n = size, last = n - 1;
    float c = raw, slope = 1;
    if (fill_mode == FILL_REFLECT) {
        if (fabs(c) >= (1 << 22)) /* too large for the quotient below to be exact */
            c = fmod(c, n + n);
        float m = c < 0 ? -1 - c : c;
        m = m - (n + n) * floor(divide(m, n + n));
        slope = (c < 0) != (m >= n) ? -1 : 1;
        c = m >= n ? (n + last) - m : m;
    } else if (fill_mode == FILL_WRAP) {
        c = wrapped(c, size);
    }
    if (fill_mode != FILL_CONSTANT && !(c >= 0 && c < last)) {
        c = c >= last ? last : 0;
        slope = 0;
    }
    const float first = floor(BILINEAR ? c : c + 0.5f);
    const Position at = {raw, slope, c - first, (int)first};
    return at;
}

typedef struct {
    Position x, y;
    float k;
} Located;

/* False if the pixel is the fill value whatever the image holds. */
INLINE bool locate(const Item *it, int y, Located *at) {
    const float3 p = project(it, y);
    float2 c = quotients(p);
    if (!(it->bounded && fabs(c.x) < 1e30f && fabs(c.y) < 1e30f)) {
        c = (float2)(divide(p.x, p.z), divide(p.y, p.z));
        if (!(fabs(c.x) < INFINITY && fabs(c.y) < INFINITY))
            return false;
    }
    if (it->fill_mode == FILL_CONSTANT && !is_near(it, c))
        return false;
    at->x = position_of(c.x, it->width, it->fill_mode);
    at->y = position_of(c.y, it->height, it->fill_mode);
    at->k = p.z;
    return true;
}

/* Just left of the image a fraction can round to 1, and then it is the first tap that weighs 0. */
INLINE V between_at_edge(V a, V b, float fraction) {
    return fraction == 1 ? b : between(a, b, fraction);
}

/* The offset of tap (i, j), or -1 if it stands for the fill value. */
INLINE index_t tap_of(const Item *it, const Located *at, int i, int j) {
    const int row = at->y.first + i, column = at->x.first + j;
    const int y = clamp(row, 0, it->height - 1), x = clamp(column, 0, it->width - 1);
    const bool outside = it->fill_mode == FILL_CONSTANT && (y != row || x != column);
    return outside ? -1 : it->source + y * it->pitch + x * it->channels;
}

INLINE V read_tap(global const T *image, const Item *it, const Located *at, int i, int j,
                  float fill_value) {
    const index_t tap = tap_of(it, at, i, j);
    return tap < 0 ? (V)fill_value : LOAD_FLOATS(T, image + tap);
}

/* The taps of the upper row and of the lower one. Nearest sampling has only the first. */
typedef struct {
    V a, b, c, d;
    float2 fraction;
} Corners;

INLINE Corners located_corners(global const T *image, const Item *it, const Located *at, float fill) {
    Corners taps = {read_tap(image, it, at, 0, 0, fill)};
    if (BILINEAR) {
        taps.b = read_tap(image, it, at, 0, 1, fill);
        taps.c = read_tap(image, it, at, 1, 0, fill);
        taps.d = read_tap(image, it, at, 1, 1, fill);
        taps.fraction = (float2)(at->x.fraction, at->y.fraction);
    }
    return taps;
}

/* The linear taps of an interior position. */
INLINE Corners interior_corners(global const T *image, const Item *it, float2 c) {
    const int2 first = convert_int2(c);
    global const T *above = image + (it->source + first.y * it->pitch + first.x * it->channels), *below = above + it->pitch;
    const Corners taps = {LOAD_FLOATS(T, above), LOAD_FLOATS(T, above + it->channels), LOAD_FLOATS(T, below),
                          LOAD_FLOATS(T, below + it->channels), c - convert_float2(first)};
    return taps;
}

#define FAR_OUTSIDE (-2)

/* `located_corners` with no branch, for a plain position that is near or FAR_OUTSIDE. */
INLINE Corners corners_or_fill(global const T *image, const Item *it, float2 c, float fill) {
    const float2 whole = floor(BILINEAR ? c : c + 0.5f);
    const int2 first = convert_int2(whole);
    const bool left = (uint)first.x < (uint)it->width, right = BILINEAR & ((uint)(first.x + 1) < (uint)it->width);
    const bool upper = (uint)first.y < (uint)it->height, lower = BILINEAR & ((uint)(first.y + 1) < (uint)it->height);
    const index_t at = it->source + first.y * it->pitch + first.x * it->channels;
    global const T *above = image + at, *below = above + it->pitch;
    const Corners taps = {upper & left ? LOAD_FLOATS(T, above) : (V)fill,
                          upper & right ? LOAD_FLOATS(T, above + it->channels) : (V)fill,
                          lower & left ? LOAD_FLOATS(T, below) : (V)fill,
                          lower & right ? LOAD_FLOATS(T, below + it->channels) : (V)fill, c - whole};
    return taps;
}
