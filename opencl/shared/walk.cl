/* Walks the window of every element of an NDHWC result, at any stride, dilation and padding. The
 * including file says what to do there, with State, `begin`, `visit` and `finish`.
 *
 * Along each axis an element reads an evenly spaced run of the source. That holds for a gradient
 * too, whose source is dy. `runs` has the entries of the width, then the height, then the depth.
 * RUN_Z, RUN_Y and RUN_X are bounds on the lengths, which unroll the loops, or else 0.
 * An item has LANES channels of one column, and ROWS rows of it. */

#include "shared/gate.cl"

typedef struct {
    int start, length; /* an empty run starts at 0 */
    int tap;           /* the first tap's share of a tap index */
} Run;

INLINE Run run_at(global const int4 *runs, index_t i) {
    const int4 entry = runs[i];
    const Run run = {entry.s0, entry.s1, entry.s2};
    return run;
}

#if RUN_X
#define EACH(i, bound, run) UNROLLED for (int i = 0; i < bound; i++)
#define LIVE(i, run) (i < run.length)
#else
#define EACH(i, bound, run) for (int i = 0; i < run.length; i++)
#define LIVE(i, run) true
#endif

/* `size` is the source's. */
kernel void walk(global OUT *restrict out, global const T *restrict source, global const EXTRA *restrict extra,
                 global const int4 *restrict runs, index_t count, Divisor chunks, Divisor width, Divisor blocks,
                 Divisor depth, int height, int channels, Axes3 size, Axes3 step, Axes3 tap_step, Gate gate) {
    index_t image = get_global_id(0);
    if (image >= count || !IS_OPEN(gate, extra))
        return;
    const int channel = divmod(&image, chunks) * LANES, x = divmod(&image, width);
    const int top = divmod(&image, blocks) * ROWS, z = divmod(&image, depth);
    const Run across = run_at(runs, x), through = run_at(runs, value_of(width) + height + z);

    VECTOR(OUT) results[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
        const Run down = run_at(runs, value_of(width) + min(top + r, height - 1));
        State state = begin();
        EACH(i, RUN_Z, through) EACH(j, RUN_Y, down) EACH(k, RUN_X, across) {
            /* A step past the end of a run reads its start again, which needs no branch. */
            const Axes3 n = {LIVE(i, through) ? i : 0, LIVE(j, down) ? j : 0, LIVE(k, across) ? k : 0};
            const Axes3 place = {through.start + n.z * step.z, down.start + n.y * step.y,
                                 across.start + n.x * step.x};
            const Tap tap = {
                .at = ((image * size.z + place.z) * size.y + place.y) * size.x * channels +
                      ((index_t)place.x * channels + channel),
                .index = (through.tap + n.z * tap_step.z) + (down.tap + n.y * tap_step.y) +
                         (across.tap + n.x * tap_step.x),
                .channel = channel,
                .channels = channels,
                .place = place,
                .size = size,
                .live = LIVE(i, through) && LIVE(j, down) && LIVE(k, across),
            };
            visit(&state, LOAD_FLOATS(T, source + tap.at), extra, &tap);
        }
        results[r] = finish(state, through.length * down.length * across.length);
    }
    const index_t pitch = value_of(width) * channels;
    const index_t target = ((image * value_of(depth) + z) * height + top) * pitch + (index_t)x * channels + channel;
    UNROLLED for (int r = 0; r < ROWS; r++)
        if (top + r < height)
            STORE(OUT, out + (target + r * pitch), results[r]);
}
