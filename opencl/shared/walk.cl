/* Walks the window of every element of an NDHWC result, at any stride, dilation and padding. The
 * including file says what to do there, with State, `begin`, `visit` and `finish`.
 *
 * Along each axis an element reads an evenly spaced run of the source. That holds for a gradient
 * too, whose source is dy. `runs` has the entries of the width, then the height, then the depth:
 * the first place, the count, and the first tap's share of a tap index. An empty run starts at 0.
 * RUN_Z, RUN_Y and RUN_X are bounds on the counts, which unroll the loops, or else 0.
 * An item has LANES channels of one column, and ROWS rows of it. */

#if RUN_X
#define EACH(i, bound, run) UNROLLED for (int i = 0; i < bound; i++)
#define LIVE(i, run) (i < run.y)
#else
#define EACH(i, bound, run) for (int i = 0; i < run.y; i++)
#define LIVE(i, run) true
#endif

/* `sizes` are the source's depth, height, width and channels. `gate` is explained in flat_filter.cl. */
kernel void walk(global OUT *restrict out, global const T *restrict source, global const EXTRA *restrict extra,
                 global const int4 *restrict runs, index_t count, Divisor chunks, Divisor width, Divisor blocks,
                 Divisor depth, int height, int4 sizes, int3 steps, int3 tap_steps, int2 gate) {
    index_t image = get_global_id(0);
    if (image >= count || (gate.x && extra[gate.x] != gate.y))
        return;
    const int channel = peel(&image, chunks) * LANES, x = peel(&image, width);
    const int top = peel(&image, blocks) * ROWS, z = peel(&image, depth);
    const int4 across = runs[x], through = runs[value_of(width) + height + z];

    VECTOR(OUT) results[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const int4 down = runs[value_of(width) + min(top + r, height - 1)];
        State state = begin();
        EACH(i, RUN_Z, through) EACH(j, RUN_Y, down) EACH(k, RUN_X, across) {
            /* A step past the end of a run reads its start again, which needs no branch. */
            const int3 n = (int3)(LIVE(i, through) ? i : 0, LIVE(j, down) ? j : 0, LIVE(k, across) ? k : 0);
            const int3 place = (int3)(through.x, down.x, across.x) + n * steps;
            const int3 tap = (int3)(through.z, down.z, across.z) + n * tap_steps;
            const index_t at = ((image * sizes.x + place.x) * sizes.y + place.y) * sizes.z * sizes.w +
                               ((index_t)place.z * sizes.w + channel);
            const Tap here = {at, tap.x + tap.y + tap.z, channel, place, sizes,
                              LIVE(i, through) && LIVE(j, down) && LIVE(k, across)};
            visit(&state, LOAD_FLOATS(T, source + at), extra, here);
        }
        results[r] = finish(state, through.y * down.y * across.y);
    }
    const index_t pitch = value_of(width) * sizes.w;
    const index_t target = ((image * value_of(depth) + z) * height + top) * pitch + (index_t)x * sizes.w + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < height)
            STORE(OUT, out + (target + r * pitch), results[r]);
}
