/* A sampling's gradient for its image: a scatter, so the order of its additions is not fixed.
 * LANES is 1, which puts the additions of neighbouring items side by side in memory. */

#include "shared/gate.cl"
#include "warp/accumulate.cl"
#include "warp/taps.cl"

INLINE void scatter_interior(global float *dx, const Item *it, Interior at, float upstream) {
    const float4 across = weights_of(at.fraction.x, 0), down = weights_of(at.fraction.y, 0);
    const float4 through = RANK == 3 ? weights_of(at.fraction.z, 0) : (float4)1;
    UNROLLED for (int k = 0; k < TAPS_Z; k++)
        UNROLLED for (int j = 0; j < TAPS; j++)
            UNROLLED for (int i = 0; i < TAPS; i++)
                accumulate(dx, at.first + k * it->plane + j * it->pitch + i * it->channels,
                           upstream * LANE(through, k) * LANE(down, j) * LANE(across, i), false);
}

INLINE void scatter_anywhere(global float *dx, const Item *it, const Sampling *g, float3 c, float upstream,
                             bool compensated) {
    Located at;
    if (!locate(g, c, &at))
        return;
    const Weights w = weights_at(&at, derivative_of(g));
    ROLLED for (int k = 0; k < TAPS_Z; k++) {
        ROLLED for (int j = 0; j < TAPS; j++) {
            if (LANE(w.z, k) == 0 || LANE(w.y, j) == 0)
                continue;
            UNROLLED for (int i = 0; i < TAPS; i++) {
                const index_t offset = offset_of(it, LANE(at.x.index, i), LANE(at.y.index, j), LANE(at.z.index, k));
                if (LANE(w.x, i) != 0 && offset >= 0)
                    accumulate(dx, offset, upstream * LANE(w.z, k) * LANE(w.y, j) * LANE(w.x, i), compensated);
            }
        }
    }
}

INLINE void scatter_tile(global float *dx, global const float *dy, const Item *it, const Sampling *g,
                         bool compensated) {
    if (it->top >= it->end)
        return;
    float3 c[ROWS];
    float upstream[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const int y = min(it->top + r * it->step, it->end - 1);
        c[r] = position_of(it, g, y);
        upstream[r] = dy[target_of(it, g, y)];
    }
    uint left = 0; /* a bit for each row */
    UNROLLED for (int r = 0; r < ROWS; r++) {
        if (it->top + r * it->step >= it->end)
            continue;
        if (UNROLLS && !compensated && is_interior(g, c[r]) && fabs(upstream[r]) < INFINITY)
            scatter_interior(dx, it, interior_of(it, c[r], true), upstream[r]);
        else
            left |= 1 << r;
    }
    ROLLED for (int y = it->top; left; left >>= 1, y += it->step)
        if (left & 1)
            scatter_anywhere(dx, it, g, position_of(it, g, y), dy[target_of(it, g, y)], compensated);
}

/* A launch that is seldom wanted has fewer groups than tiles, so that skipping it is quick. */
INLINE void scatter_tiles(global float *dx, global const float *dy, global const float *coordinates,
                          const Sampling *g, index_t tiles, bool compensated) {
    ROLLED for (index_t tile = get_group_id(0); tile < tiles; tile += get_num_groups(0)) {
        const Item it = item_of(coordinates, g, tile, get_local_id(0));
        scatter_tile(dx, dy, &it, g, compensated);
    }
}

kernel void scatter(global float *dx, global const float *restrict dy, global const float *restrict coordinates,
                    global const int *restrict counts, Sampling g, index_t tiles, Gate gate) {
    if (IS_OPEN(gate, counts))
        scatter_tiles(dx, dy, coordinates, &g, tiles, false);
}

kernel void scatter_compensated(global float *dx, global const float *restrict dy,
                                global const float *restrict coordinates, global const int *restrict counts,
                                Sampling g, index_t tiles, Gate gate) {
    if (IS_OPEN(gate, counts))
        scatter_tiles(dx, dy, coordinates, &g, tiles, true);
}

/* Two rounds of multiplying by 2^32 over the golden ratio. The high bits are the best mixed. */
INLINE uint hash(uint n) {
    n *= 0x9E3779B9u;
    return (n ^ n >> 15) * 0x9E3779B9u;
}

/* Whether some pixel takes so many additions that they need compensation. One point in every 2^`skip_bits`
 * is counted, in a hash table of 2^`table_bits` entries, under the pixel that it reads. If a count reaches
 * `limit`, the entry after the table is set to 1. */
kernel void find_long_sums(global int *counts, global const float *restrict coordinates, Sampling g,
                           index_t tiles, int skip_bits, int table_bits, int limit) {
    const ulong n = (ulong)get_global_id(0) << skip_bits | hash(get_global_id(0)) >> (32 - skip_bits);
    if (n / (GROUP * ROWS) >= (ulong)tiles)
        return;
    const Item it = item_of(coordinates, &g, n / (GROUP * ROWS), n % GROUP);
    const int y = it.top + (int)(n / GROUP % ROWS) * it.step;
    Located at;
    if (y >= it.end || !locate(&g, position_of(&it, &g, y), &at))
        return;
    const int3 pixel = max(centre_of(&at), (int3)0);
    const uint entry = hash(offset_of(&it, pixel.x, pixel.y, pixel.z)) >> (32 - table_bits);
    if (atomic_inc(counts + entry) + 1 == limit)
        atomic_or(counts + (1 << table_bits), 1);
}
