/* Where the pixels of a warp read. This follows geometry/warp.py operation for operation.
 *
 * A group of GROUP items covers a tile of one image, TILE_WIDTH items wide. An item has LANES
 * channels of one column, and ROWS rows that lie TILE_STEP apart. */

#pragma OPENCL FP_CONTRACT OFF

#include "shared/blend.cl"

#define TILE_STEP (GROUP / TILE_WIDTH)

enum { FILL_CONSTANT, FILL_REFLECT, FILL_WRAP, FILL_NEAREST }; /* as in FILL_MODES */

typedef struct {
    int height, width, out_height, out_width, fill_mode;
    index_t channels, pitch;
    float8 a;
    int x, top;     /* this item's column and first row */
    bool exists;    /* false past the last column */
    bool tame;      /* whether every denominator is far from overflow */
    uint2 limits;   /* the bits of the last column and row as floats, or 0 if not `tame` */
    index_t source; /* this item's channels in the first pixel of its image */
    index_t target; /* and in its column of the first output row */
} Item;

/* `matrix_step` is 0 when all images share one matrix, and 1 otherwise. */
INLINE Item item_of(global const float8 *transforms, int4 sizes, Divisor chunks,
                    Divisor tiles_across, Divisor tiles_down, int matrix_step, int fill_mode) {
    Item it = {sizes.x, sizes.y, sizes.z, sizes.w, fill_mode};
    const uint lane = get_local_id(0);
    index_t image = get_group_id(0);
    index_t x = peel(&image, tiles_across) * TILE_WIDTH + lane % TILE_WIDTH;
    it.top = peel(&image, tiles_down) * (TILE_STEP * ROWS) + lane / TILE_WIDTH;
    it.channels = CHANNELS ? CHANNELS : value_of(chunks) * LANES;
    const index_t channel = CHANNELS ? 0 : peel(&x, chunks) * LANES;
    it.x = x;
    it.exists = x < it.out_width;
    it.pitch = it.width * it.channels;
    it.a = transforms[image * matrix_step];
    it.tame = fabs(it.a.s6) + fabs(it.a.s7) < 1e20f;
    it.limits = it.tame ? as_uint2((float2)(it.width - 1, it.height - 1)) : (uint2)0;
    it.source = image * it.height * it.pitch + channel;
    it.target = (image * it.out_height * it.out_width + x) * it.channels + channel;
    return it;
}

INLINE index_t target_of(const Item *it, int y) {
    return it->target + y * (it->out_width * it->channels);
}

/* The two numerators and the denominator. */
INLINE float3 project(const Item *it, float y) {
    const float8 a = it->a;
    const float x = it->x;
    return (float3)(a.s0 * x + (a.s1 * y + a.s2), a.s3 * x + (a.s4 * y + a.s5), a.s6 * x + (a.s7 * y + 1));
}

/* Both quotients from one reciprocal. Each is corrected by its remainder, which rounds it as a true
 * division would, also on a device whose own division is loose. A tiny denominator gives NaN. A huge
 * one would give 0, so this is only for items that are `tame`. */
INLINE float2 quotients(float3 p) {
#if NVIDIA_SM
    float rough;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(p.z));
#else
    const float rough = native_recip(p.z);
#endif
    const float r = fma(fma(-p.z, rough, 1.0f), rough, rough);
    const float2 q = p.xy * r;
    return fma(fma((float2)-p.z, q, p.xy), (float2)r, q);
}

/* Whether `quotients` holds and all four taps are inside the image, where every fill mode reads alike.
 * As unsigned integers, negative floats and NaN are above every limit. */
INLINE bool is_interior(const Item *it, float2 c) {
    return (as_uint(c.x) < it->limits.x) & (as_uint(c.y) < it->limits.y);
}

typedef struct {
    float raw, slope, fraction;
    int first;
} Position;

INLINE Position position_of(float raw, int size, int fill_mode) {
    const float n = size, last = n - 1;
    float c = raw, slope = 1;
    if (fill_mode == FILL_REFLECT) {
        float m = c < 0 ? -1 - c : c;
        m = m - (n + n) * floor(m / (n + n));
        slope = (c < 0) != (m >= n) ? -1 : 1;
        c = m >= n ? (n + last) - m : m;
    } else if (fill_mode == FILL_WRAP && size > 1) {
        if (c < 0)
            c = c + n * (floor(-c / last) + 1);
        else if (c > last)
            c = c - n * floor(c / last);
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
    if (!(it->tame && fabs(c.x) < 1e30f && fabs(c.y) < 1e30f)) {
        c = p.xy / p.z;
        if (!(fabs(c.x) < INFINITY && fabs(c.y) < INFINITY))
            return false;
    }
    if (it->fill_mode == FILL_CONSTANT && !(c.x >= -1 && c.x < it->width && c.y >= -1 && c.y < it->height))
        return false;
    at->x = position_of(c.x, it->width, it->fill_mode);
    at->y = position_of(c.y, it->height, it->fill_mode);
    at->k = p.z;
    return true;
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
