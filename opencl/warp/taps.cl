/* Where the points of a sampling read, and with what weights. This follows geometry/sampling.py.
 *
 * RANK is 2 or 3, and TAPS is 1, 2 or 4 along each axis. With MATRIX the coordinates are matrices, and
 * otherwise a field of positions. A group of GROUP items covers a tile of one plane of the result. An
 * item has LANES channels of one column, and ROWS rows of it that lie `step` apart. */

#pragma OPENCL FP_CONTRACT OFF

#include "warp/wrap.cl"

#define TAPS_Z (RANK == 3 ? TAPS : 1)
#define CENTRE ((TAPS - 1) / 2) /* the tap that a whole position reads */
#define KEYS_A (-0.75f)

typedef struct {
    Divisor chunks, tiles_across, tiles_down, planes;
    int3 size, derivative; /* along x, y and z */
    index_t channels, points;
    int out_height, out_width;
    int last_width; /* of the last row, which is short if a list of points was cut into rows */
    int tile_shift; /* a tile is 2^this items wide */
    int map_step;   /* 0 when all images share their coordinates, and 1 otherwise */
    int entries, fill_mode;
} Sampling;

typedef struct {
    int x, top, z, step;
    int end;                        /* of the rows that exist in this column */
    index_t channels, pitch, plane; /* the image's strides */
    index_t source;                 /* this item's channels in the first pixel of its image */
    index_t channel, point;         /* and in the result: its column in the first row of its plane */
    global const float *positions;  /* of that point */
    float4 matrix[4];               /* rows that multiply (x, y, z, 1). The last gives the denominator */
    bool projective;
} Item;

INLINE Item item_of(global const float *coordinates, const Sampling *g, index_t tile, int lane) {
    Item it;
    index_t image = tile;
    index_t x = (divmod(&image, g->tiles_across) << g->tile_shift) + (lane & ((1 << g->tile_shift) - 1));
    it.step = GROUP >> g->tile_shift;
    it.top = divmod(&image, g->tiles_down) * (it.step * ROWS) + (lane >> g->tile_shift);
    it.z = MATRIX && RANK == 3 ? divmod(&image, g->planes) : 0;
    it.channel = CHANNELS ? 0 : divmod(&x, g->chunks) * LANES;
    it.x = x;
    it.end = x < g->out_width ? g->out_height - (x >= g->last_width) : 0;
    it.channels = CHANNELS ? CHANNELS : g->channels;
    it.pitch = g->size.x * it.channels;
    it.plane = g->size.y * it.pitch;
    it.source = image * g->size.z * it.plane + it.channel;
    const index_t place = (index_t)it.z * g->out_height * g->out_width + x, map = image * g->map_step;
    it.point = image * g->points + place;
    it.positions = MATRIX ? coordinates : coordinates + (map * g->points + place) * RANK;
    if (MATRIX && RANK == 2) {
        const float8 a = ((global const float8 *)coordinates)[map];
        it.matrix[0] = (float4)(a.s01, 0, a.s2);
        it.matrix[1] = (float4)(a.s34, 0, a.s5);
        it.matrix[3] = (float4)(a.s67, 0, 1);
    } else if (MATRIX) {
        global const float4 *rows = (global const float4 *)(coordinates + map * g->entries);
        UNROLLED for (int i = 0; i < 3; i++)
            it.matrix[i] = rows[i];
        it.matrix[3] = g->entries == 16 ? rows[3] : (float4)(0, 0, 0, 1);
    }
    it.projective = MATRIX && any(it.matrix[3] != (float4)(0, 0, 0, 1));
    return it;
}

INLINE index_t point_of(const Item *it, const Sampling *g, int y) {
    return it->point + (index_t)y * g->out_width;
}

INLINE index_t target_of(const Item *it, const Sampling *g, int y) {
    return point_of(it, g, y) * it->channels + it->channel;
}

INLINE float row_times_pixel(const Item *it, int row, float y) {
    const float4 a = it->matrix[row];
    return a.x * it->x + (a.y * y + (RANK == 3 ? a.z * it->z + a.w : a.w));
}

INLINE float3 position_of(const Item *it, const Sampling *g, int y) {
    if (!MATRIX) {
        global const float *p = it->positions + (index_t)y * g->out_width * RANK;
        return RANK == 3 ? vload3(0, p) : (float3)(*(global const float2 *)p, 0);
    }
    const float3 c = (float3)(row_times_pixel(it, 0, y), row_times_pixel(it, 1, y),
                              RANK == 3 ? row_times_pixel(it, 2, y) : 0);
    if (!it->projective)
        return c;
    const float k = row_times_pixel(it, 3, y);
    return (float3)(divide(c.x, k), divide(c.y, k), RANK == 3 ? divide(c.z, k) : 0);
}

/* A derivative of each tap's weight. In factors, a weight is 0 only where it truly is, and never of the
 * wrong sign. */
INLINE float4 weights_of(float f, int order) {
    const float rest = 1 - f;
    if (TAPS == 1)
        return (float4)(order == 0, 0, 0, 0);
    if (TAPS == 2)
        return order == 0 ? (float4)(rest, f, 0, 0) : order == 1 ? (float4)(-1, 1, 0, 0) : (float4)0;
    const float a = KEYS_A, b = KEYS_A + 2, c = 2 * (KEYS_A + 3), outer = a * f * rest;
    switch (order) {
    case 0:
        return (float4)(outer * rest, rest * fma(fma(-b, f, 1.0f), f, 1.0f),
                        f * fma(fma(-b, rest, 1.0f), rest, 1.0f), outer * f);
    case 1:
        return (float4)(a * rest * fma(-3.0f, f, 1.0f), f * fma(3 * b, f, -c), rest * fma(-3 * b, rest, c),
                        a * f * fma(-3.0f, f, 2.0f));
    case 2: return (float4)(a * (6 * f - 4), 6 * b * f - c, 6 * b * rest - c, a * (2 - 6 * f));
    case 3: return 6 * (float4)(a, b, -b, -a);
    default: return 0;
    }
}

#define LANE(v, i) ((i) == 0 ? (v).x : (i) == 1 ? (v).y : (i) == 2 ? (v).z : (v).w)

/* The quick way, for a point whose taps are all inside the image, where every fill mode reads alike. */

INLINE bool is_inside(float c, int size) {
    return (c >= CENTRE) & (c < size - max(TAPS / 2, 1));
}

/* The quick way takes no derivative. */
INLINE bool is_interior(const Sampling *g, float3 c) {
    return is_inside(c.x, g->size.x) & is_inside(c.y, g->size.y) & (RANK == 2 || is_inside(c.z, g->size.z)) &
           (MATRIX || !(g->derivative.x | g->derivative.y | g->derivative.z));
}

typedef struct {
    index_t first; /* the first tap's offset */
    float3 fraction;
} Interior;

/* A point that is not `interior` gets the image's corner, so that reading it needs no branch. */
INLINE Interior interior_of(const Item *it, float3 c, bool interior) {
    const int3 whole = convert_int3(TAPS == 1 ? c + 0.5f : c), first = interior ? whole - CENTRE : (int3)0;
    const index_t offset = (RANK == 3 ? first.z * it->plane : 0) + first.y * it->pitch + first.x * it->channels;
    const Interior at = {it->source + offset, c - convert_float3(whole)};
    return at;
}

/* The way for any point. */

typedef struct {
    int4 index; /* of each tap's pixel, or -1 for the fill value */
    float fraction;
    bool moves; /* false where "wrap" clamps, so that every derivative is 0 */
} Axis;

INLINE Axis axis_of(float c, int size, int fill_mode) {
    Axis axis = {(int4)0, 0, true};
    const float n = size;
    if (fill_mode == FILL_WRAP) {
        c = wrapped(c, size);
        axis.moves = c >= 0 && c < n - 1;
        c = axis.moves ? c : c >= n - 1 ? n - 1 : 0;
    } else if (fill_mode == FILL_NEAREST) {
        c = clamp(c, (float)-MARGIN, n - 1 + MARGIN);
    } else if (fabs(c) >= 0x1p23f && fill_mode != FILL_CONSTANT) {
        c = fmod(c, n + n);
    }
    float whole = floor(TAPS == 1 ? c + 0.5f : c);
    if (TAPS > 1) {
        whole += c - whole == 1; /* just below 0 the fraction rounds to 1 */
        axis.fraction = fmax(c - whole, 0.0f);
    }
    const int first = (int)whole - CENTRE;
    int4 i = first + (int4)(0, 1, 2, 3);
    if (fill_mode == FILL_CONSTANT) {
        i = (i >= 0) & (i < size) ? i : (int4)-1;
    } else if (fill_mode == FILL_REFLECT || fill_mode == FILL_PERIODIC) {
        const int period = fill_mode == FILL_REFLECT ? 2 * size : size;
        i.x = (uint)first < (uint)period ? first : first % period;
        i.x += i.x < 0 ? period : 0;
        i.y = i.x + 1 < period ? i.x + 1 : 0;
        i.z = i.y + 1 < period ? i.y + 1 : 0;
        i.w = i.z + 1 < period ? i.z + 1 : 0;
        i = min(i, 2 * size - 1 - i);
    } else {
        i = clamp(i, (int4)0, (int4)(size - 1));
    }
    axis.index = i;
    return axis;
}

typedef struct {
    Axis x, y, z;
} Located;

INLINE bool is_live(float c, int size, int fill_mode) {
    const int reach = max(TAPS / 2, 1);
    return fill_mode == FILL_CONSTANT ? c >= -reach && c < size - 1 + reach : fabs(c) < INFINITY;
}

/* False if the point is the fill value whatever the image holds. */
INLINE bool locate(const Sampling *g, float3 c, Located *at) {
    const int mode = g->fill_mode;
    if (!is_live(c.x, g->size.x, mode) || !is_live(c.y, g->size.y, mode) ||
        (RANK == 3 && !is_live(c.z, g->size.z, mode)))
        return false;
    const Axis flat = {(int4)0, 0, true};
    at->x = axis_of(c.x, g->size.x, mode);
    at->y = axis_of(c.y, g->size.y, mode);
    at->z = RANK == 3 ? axis_of(c.z, g->size.z, mode) : flat;
    return true;
}

INLINE int3 centre_of(const Located *at) {
    return (int3)(LANE(at->x.index, CENTRE), LANE(at->y.index, CENTRE), LANE(at->z.index, CENTRE));
}

typedef struct {
    float4 x, y, z;
} Weights;

INLINE float4 axis_weights(const Axis *axis, int order) {
    return order && !axis->moves ? (float4)0 : weights_of(axis->fraction, order);
}

INLINE Weights weights_at(const Located *at, int3 order) {
    const Weights w = {axis_weights(&at->x, order.x), axis_weights(&at->y, order.y),
                       RANK == 3 ? axis_weights(&at->z, order.z) : (float4)1};
    return w;
}

INLINE int3 derivative_of(const Sampling *g) {
    return MATRIX ? (int3)0 : g->derivative;
}

/* A pixel's offset, or -1 for the fill value. */
INLINE index_t offset_of(const Item *it, int x, int y, int z) {
    return (x | y | z) < 0 ? -1 : it->source + z * it->plane + y * it->pitch + x * it->channels;
}
