/* The bilinear warp's gradient for its image with a constant fill, as a gather: each input pixel looks through the
 * inverse matrix for the output pixels that read it. That needs no atomics, and gives the same bits every time.
 *
 * The tiles cover the input, so `g` has the two sizes swapped. An item's ROWS rows are adjacent. */

#include "shared/gate.cl"
#include "shared/prefetch.cl"
#include "warp/positions.cl"

#define MOST_STRETCH 8     /* output pixels to an input pixel, along an axis */
#define MOST_ANISOTROPY 32 /* the area that is searched over the area that holds readers */
#define MOST_DEPTH 16      /* the denominator and its reciprocal */

/* Scaled so that its last entry is 1 too. `depth` is what it was before. */
INLINE float8 inverse_of(float8 a, float *depth) {
    const float3 by_x = a.s036, by_y = a.s147, offset = (float3)(a.s25, 1);
    const float3 first = cross(by_y, offset), second = cross(offset, by_x), third = cross(by_x, by_y);
    *depth = third.z / dot(by_x, first);
    return (float8)(first, second, third.xy) * (1 / third.z);
}

/* The inverse's Jacobian where it gives `centre`, times its denominator. */
INLINE float4 slopes_of(float8 inverse, float2 centre) {
    return fma(-centre.xxyy, inverse.s6767, inverse.s0134);
}

/* Whether the pixels have few readers, all where the inverse says, rounding apart. While the denominator keeps its
 * sign, each of these is worst at a corner. NaN fails. */
INLINE bool is_mild_at(int corner, float8 inverse, float depth, const Warp *g) {
    const float x = corner & 1 ? g->out_width + 1 : -2, y = corner & 2 ? g->out_height + 2 * ROWS : -2;
    const float3 p = project_point(inverse, x, y);
    const float4 slopes = slopes_of(inverse, p.xy * rough_reciprocal(p.z)) * rough_reciprocal(p.z);
    const float2 reach = fabs(slopes.xz) + fabs(slopes.yw);
    const float stretch = fmax(reach.x, reach.y), area = fabs(slopes.x * slopes.w - slopes.y * slopes.z);
    return p.z > 0.25f && p.z < 4 && fabs(p.z * depth) < MOST_DEPTH && fabs(p.z * depth) * MOST_DEPTH > 1 &&
           stretch < MOST_STRETCH && stretch * stretch < MOST_ANISOTROPY * area;
}

/* Gives the bits of each inverse, and after them 0 if all are mild and else 1. One work-group does it all. */
kernel void invert(global int *restrict out, global const float8 *restrict transforms, int matrices, Warp g) {
    local int wild;
    const int lane = get_local_id(0);
    if (lane == 0)
        wild = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = lane / 4; i < matrices; i += get_local_size(0) / 4) {
        float depth;
        const float8 inverse = inverse_of(transforms[i], &depth);
        if (lane % 4 == 0)
            ((global float8 *)out)[i] = inverse;
        if (!is_mild_at(lane % 4, inverse, depth, &g))
            atomic_or(&wild, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0)
        out[matrices * 8] = wild;
}

/* The first and last column and row of the output that may read this item's pixels. */
INLINE int4 readers_of(const Item *it, float margin) {
    const float2 radius = (float2)(1, 0.5f * (ROWS + 1));
    const float3 p = project(it, it->top + 0.5f * (ROWS - 1));
    const float2 centre = p.xy * rough_reciprocal(p.z);
    const float4 spans = fabs(slopes_of(it->a, centre)) * radius.xyxy;
    const float least_denominator = p.z - dot(fabs(it->a.s67), radius);
    const float2 reach = (spans.xz + spans.yw) * rough_reciprocal(least_denominator) + margin;
    const float2 size = (float2)(it->width, it->height);
    return (int4)(convert_int2_rtp(clamp(centre - reach, (float2)0, size)),
                  convert_int2_rtn(clamp(centre + reach, (float2)-1, size - 1)));
}

INLINE float tent(float distance) {
#if NVIDIA_SM
    float weight;
    asm("sub.sat.f32 %0, 0f3F800000, %1;" : "=f"(weight) : "f"(fabs(distance)));
    return weight;
#else
    return fmax(1 - fabs(distance), 0.0f);
#endif
}

/* Unless `careful`, it does not ask whether a weight is 0, so a sum that is not finite is no result. */
INLINE void add_readers(V *sums, global const float *dy, const Item *it, float8 forward, int4 readers, bool careful) {
    const float2 here = (float2)(it->x, it->top);
    UNROLLED for (int r = 0; r < ROWS; r++)
        sums[r] = 0;
    ROLLED for (int y = readers.y; y <= readers.w; y++) {
        global const float *upstream = dy + (it->source + y * it->pitch + readers.x * it->channels);
        _Pragma("unroll 3") for (float x = readers.x; x <= readers.z; x++, upstream += it->channels) {
            const V value = LOAD(float, upstream);
            /* The quotient is near `here`, so a rough reciprocal finds the rest as well as a division would. */
            const float3 p = project_point(forward, x, y);
            const float2 c = fma(fma(-here, (float2)p.z, p.xy), (float2)rough_reciprocal(p.z), here);
            const float across = tent(c.x - here.x);
            UNROLLED for (int r = 0; r < ROWS; r++) {
                const float down = tent(c.y - (here.y + r));
                if (!careful || (across != 0 && down != 0))
                    sums[r] = fma(value * across, (V)down, sums[r]);
            }
        }
    }
}

/* `margin`, in output pixels, allows for the rounding of both maps. If the gate is shut this writes zeros, to which
 * the scatter adds. */
kernel void gather(global float *restrict dx, global const float *restrict dy, global const float8 *restrict transforms,
                   global const int *restrict inverses, Warp g, float margin, Gate gate, Prefetch ahead) {
    fetch_ahead(dy, ahead);
    Item it = item_of((global const float8 *)inverses, &g, get_group_id(0));
    it.top += get_local_id(0) / TILE_WIDTH * (ROWS - 1);
    if (!it.exists || it.top >= it.out_height)
        return;
    const float8 forward = transforms[it.matrix];
    const int4 readers = IS_OPEN(gate, inverses) ? readers_of(&it, margin) : (int4)(0, 0, -1, -1);
    V sums[ROWS], probe = 0;
    add_readers(sums, dy, &it, forward, readers, false);
    UNROLLED for (int r = 0; r < ROWS; r++)
        probe += sums[r];
    if (!isfinite(SUM(probe)))
        add_readers(sums, dy, &it, forward, readers, true);
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (it.top + r < it.out_height)
            STORE(float, dx + target_of(&it, it.top + r), sums[r]);
}
