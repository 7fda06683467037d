/* Dilation at stride 1, and its winners, with the filter in registers.
 *
 * An item has one channel of one column, and ROWS rows of it that lie one dilation apart, so
 * that they share their reads. It takes the filter in pieces of TAPS_Y x TAPS_X; with WHOLE, one
 * piece is all of it. STEP is the distance between two taps of a row, or 0 if it is dilated. */

#define LANES 1
#include "shared/lanes.cl"
#include "morphology/argmax.cl"

typedef struct {
    int y, x;       /* the first output's first tap, which may lie outside the image */
    index_t origin; /* its offset */
    int height, width, channel, channels;
    int2 taps, gaps; /* down and across */
    index_t row_step, step;
} Item;

/* The quick pass knows nothing of the rules for NaN and for entries of -inf. It leaves a sign where
 * they may matter, and those items start again. If the maximum keeps NaN, that is the sign. Where it
 * drops NaN, the sign is that `probe`, the sum of all that was read, is NaN or +inf. */
#if NVIDIA_SM >= 80
#define PROBE(probe, value)

INLINE V larger(V a, V b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE bool is_sound(const State *states, V probe) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        probe = larger(probe, states[r].best);
    return probe == probe;
}
#else
#define PROBE(probe, value) (*(probe) += (value))
#define larger fmax
#define is_sound(states, probe) ((probe) < INFINITY)
#endif

INLINE void sweep(State *states, V *probe, global const T *x, global const FILTER *filter,
                  const Item *it, int first_row, int first_column, bool at_edge) {
    V entries[TAPS_Y][TAPS_X];
    UNROLLED for (int i = 0; i < TAPS_Y; i++) {
        UNROLLED for (int j = 0; j < TAPS_X; j++) {
            const int tap = WHOLE ? i * TAPS_X + j : (first_row + i) * it->taps.y + first_column + j;
            const bool exists = WHOLE || (first_row + i < it->taps.x && first_column + j < it->taps.y);
            const index_t at = (index_t)tap * it->channels + it->channel;
            entries[i][j] = exists ? LOAD_FLOATS(FILTER, filter + at) : (V)-INFINITY;
            PROBE(probe, entries[i][j]);
        }
    }
    /* Pieces do not come in the order of the taps, so each finds its own winner first. */
    const bool apart = WINNERS && !WHOLE;
    State pieces[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        pieces[r] = begin();
    UNROLLED for (int row = 0; row < ROWS + TAPS_Y - 1; row++) {
        const bool row_inside = (uint)(it->y + (first_row + row) * it->gaps.x) < (uint)it->height;
        global const T *values = x + (it->origin + (first_row + row) * it->row_step + first_column * it->step);
        UNROLLED for (int j = 0; j < TAPS_X; j++) {
            const bool inside = row_inside & ((uint)(it->x + (first_column + j) * it->gaps.y) < (uint)it->width);
            const V value = !at_edge || inside ? LOAD_FLOATS(T, values + j * it->step) : (V)-INFINITY;
            PROBE(probe, value);
            UNROLLED for (int i = 0; i < TAPS_Y; i++) {
                if (row - i < 0 || row - i >= ROWS)
                    continue;
                State *state = (apart ? pieces : states) + (row - i);
                const V sum = value + entries[i][j];
                if (WINNERS)
                    state->winner = sum > state->best ? i * (WHOLE ? TAPS_X : it->taps.y) + j : state->winner;
                state->best = larger(state->best, sum);
            }
        }
    }
    UNROLLED for (int r = 0; r < (apart ? ROWS : 0); r++) {
        const int tap = first_row * it->taps.y + first_column + pieces[r].winner;
        const bool ties = pieces[r].best == states[r].best && pieces[r].winner >= 0 && tap < states[r].winner;
        states[r].winner = pieces[r].best > states[r].best || ties ? tap : states[r].winner;
        states[r].best = larger(states[r].best, pieces[r].best);
    }
}

INLINE State exactly(global const T *x, global const FILTER *filter, const Item *it, int row) {
    State state = begin();
    for (int i = 0; i < it->taps.x; i++) {
        for (int j = 0; j < it->taps.y; j++) {
            if ((uint)(it->y + (row + i) * it->gaps.x) >= (uint)it->height ||
                (uint)(it->x + j * it->gaps.y) >= (uint)it->width)
                continue;
            const int tap = i * it->taps.y + j;
            const V value = LOAD_FLOATS(T, x + (it->origin + (row + i) * it->row_step + j * it->step));
            const V entry = LOAD_FLOATS(FILTER, filter + ((index_t)tap * it->channels + it->channel));
            compete(&state, raised(value, entry), tap);
        }
    }
    return state;
}

/* `sizes` are the input's height and width. `gate` is explained in flat_filter.cl. */
kernel void stencil(global OUT *restrict out, global const T *restrict x, global const FILTER *restrict filter,
                    index_t count, Divisor width, Divisor phases, Divisor blocks, int height,
                    int2 sizes, int2 taps, int2 gaps, int2 before, int2 gate) {
    index_t image = get_global_id(0);
    if (image >= count || (gate.x && filter[gate.x] != gate.y))
        return;
    const int channels = CHANNELS, channel = image % CHANNELS;
    image /= CHANNELS;
    const int column = peel(&image, width);
    const int phase = peel(&image, phases), top = peel(&image, blocks) * ROWS * gaps.x + phase;
    const index_t pitch = (index_t)sizes.y * channels, out_pitch = value_of(width) * channels;
    const int y = top - before.x, left = column - before.y;
    const index_t origin = (image * sizes.x + y) * pitch + (index_t)left * channels + channel;
    const Item it = {y,    left, origin,         sizes.x, sizes.y, channel, channels,
                     taps, gaps, gaps.x * pitch, STEP ? STEP : (index_t)gaps.y * channels};

    State states[ROWS];
    UNROLLED for (int r = 0; r < ROWS; r++)
        states[r] = begin();
    V probe = 0;
    for (int i = 0; i < (WHOLE ? 1 : taps.x); i += TAPS_Y) {
        for (int j = 0; j < (WHOLE ? 1 : taps.y); j += TAPS_X) {
            if (y + i * gaps.x >= 0 && y + (i + ROWS + TAPS_Y - 2) * gaps.x < sizes.x &&
                left + j * gaps.y >= 0 && left + (j + TAPS_X - 1) * gaps.y < sizes.y)
                sweep(states, &probe, x, filter, &it, i, j, false);
            else
                sweep(states, &probe, x, filter, &it, i, j, true);
        }
    }
    const index_t target = (image * height + top) * out_pitch + (index_t)column * channels + channel;
    if (is_sound(states, probe)) {
        UNROLLED for (int r = 0; r < ROWS; r++)
            if (top + r * gaps.x < height)
                STORE(OUT, out + (target + r * gaps.x * out_pitch), result_of(states[r]));
    } else {
        for (int r = 0; r < ROWS && top + r * gaps.x < height; r++)
            STORE(OUT, out + (target + r * gaps.x * out_pitch), result_of(exactly(x, filter, &it, r)));
    }
}
