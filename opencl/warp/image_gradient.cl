/* The warp's gradient for its image: a scatter, so the order of its additions is not fixed.
 * LANES is 1, which puts the additions of neighbouring items side by side in memory.
 *
 * A float that takes a million additions drifts. With COMPENSATED each element is an Accumulator instead. */

#include "warp/positions.cl"

/* Gives what the target held before. */
INLINE float fetch_add(global float *target, float term) {
#if NVIDIA_SM
    float before;
    asm volatile("atom.global.add.f32 %0, [%1], %2;" : "=f"(before) : "l"(target), "f"(term));
    return before;
#else
    uint expected, found = 0;
    do {
        expected = found;
        found = atomic_cmpxchg((volatile global uint *)target, expected, as_uint(as_float(expected) + term));
    } while (found != expected);
    return as_float(found);
#endif
}

INLINE void add_atomically(global float *target, float term) {
    if (term == 0)
        return;
#if NVIDIA_SM
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(target), "f"(term));
#else
    fetch_add(target, term);
#endif
}

/* Its value is the sum of the three. `recent` moves to `carried` before it dwarfs the terms, so the
 * rounding errors, which collect in `lost`, stay too small to drift in their turn. */
typedef struct {
    float recent, carried, lost;
} Accumulator;

#define CARRY_RATIO 4096

/* Knuth's two-sum gives the error of an addition exactly. Returns the new sum. */
INLINE float add_keeping_error(global float *target, global float *lost, float term) {
    const float before = fetch_add(target, term), after = before + term, added = after - before;
    const float error = (before - (after - added)) + (term - added);
    if (isfinite(error))
        add_atomically(lost, error);
    return after;
}

INLINE void accumulate(global float *dx, index_t at, float term) {
    if (!COMPENSATED) {
        add_atomically(dx + at, term);
    } else if (term != 0) {
        global Accumulator *sum = (global Accumulator *)dx + at;
        if (fabs(add_keeping_error(&sum->recent, &sum->lost, term)) > CARRY_RATIO * fabs(term))
            add_keeping_error(&sum->carried, &sum->lost,
                              as_float(atomic_xchg((volatile global uint *)&sum->recent, 0)));
    }
}

/* The parts of `value` for two taps. A weight of 0 takes none, even of an inf. */
INLINE float2 split(float value, float fraction) {
    return (float2)(value * (1 - fraction), fraction == 0 ? 0 : value * fraction);
}

kernel void clear(global float4 *out, index_t count) {
    if (get_global_id(0) < count)
        out[get_global_id(0)] = 0;
}

kernel void collect(global float *restrict dx, global const float *restrict accumulators, index_t count) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    global const Accumulator *sum = (global const Accumulator *)accumulators + i;
    dx[i] = sum->carried + (sum->recent + sum->lost);
}

kernel void scatter(global float *dx, global const float *restrict dy,
                    global const float8 *restrict transforms, Warp g) {
    const Item it = item_of(transforms, &g);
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
            accumulate(dx, waiting_at, shift == 0 || shift == -it.channels ? 0 : waiting.x);
            accumulate(dx, waiting_at + it.channels, shift == 0 || shift == it.channels ? 0 : waiting.y);
            accumulate(dx, at, upper.x);
            accumulate(dx, at + it.channels, upper.y);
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
                accumulate(dx, target, weight * upstream[r]);
        }
    }
    accumulate(dx, waiting_at, waiting.x);
    accumulate(dx, waiting_at + it.channels, waiting.y);
}
