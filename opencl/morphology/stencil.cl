/* Dilation at stride 1, and its argmax, with the filter in registers.
 *
 * An item has one channel of one column, and `turns` times ROWS rows of it that lie one dilation apart, so
 * that they share their reads. It takes the filter in pieces of TAPS_Y x TAPS_X; with WHOLE, one
 * piece is all of it. STEP is the distance between two taps of a row, or 0 if it is dilated. */

#define LANES 1
#include "shared/lanes.cl"
#include "shared/gate.cl"
#include "shared/prefetch.cl"
#include "morphology/argmax.cl"

typedef struct {
    int y, x;       /* the first output's first tap, which may lie outside the image */
    index_t origin; /* its offset */
    int height, width, channel, channels;
    Axes2 taps, dilation;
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

INLINE bool is_valid(const State *states, V probe) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        probe = larger(probe, states[r].best);
    return probe == probe;
}
#else
#define PROBE(probe, value) (*(probe) += (value))
#define larger fmax
#define is_valid(states, probe) ((probe) < INFINITY)
#endif

/* Comparisons and selections go to a unit of half the rate, and a product that may be skipped does not. */
INLINE int tap_if_larger(int argmax, int tap, V sum, V best) {
#if NVIDIA_SM
    asm("{.reg .pred p; setp.gt.f32 p, %2, %3; @p fma.rn.f32 %0, %0, 0f00000000, %1;}"
        : "+r"(argmax) : "r"(tap), "f"(sum), "f"(best));
    return argmax;
#else
    return sum > best ? tap : argmax;
#endif
}

INLINE void load_piece(V entries[TAPS_Y][TAPS_X], V *probe, global const FILTER *filter, const Item *it,
                       int first_row, int first_column) {
    UNROLLED for (int i = 0; i < TAPS_Y; i++) {
        UNROLLED for (int j = 0; j < TAPS_X; j++) {
            const int tap = WHOLE ? i * TAPS_X + j : (first_row + i) * it->taps.x + first_column + j;
            const bool exists = WHOLE || (first_row + i < it->taps.y && first_column + j < it->taps.x);
            const index_t at = (index_t)tap * it->channels + it->channel;
            entries[i][j] = exists ? LOAD_FLOATS(FILTER, filter + at) : (V)-INFINITY;
            PROBE(probe, entries[i][j]);
        }
    }
}

INLINE void apply_piece(State *states, V *probe, global const T *x, V entries[TAPS_Y][TAPS_X], const Item *it,
                        int first_row, int first_column, bool at_edge) {
    /* Pieces do not come in the order of the taps, so each finds its own argmax first. */
    const bool apart = ARGMAX && !WHOLE;
    State pieces[ROWS];
    UNROLLED for (int row = 0; row < ROWS + TAPS_Y - 1; row++) {
        const bool row_inside = (uint)(it->y + (first_row + row) * it->dilation.y) < (uint)it->height;
        global const T *values = x + (it->origin + (first_row + row) * it->row_step + first_column * it->step);
        UNROLLED for (int j = 0; j < TAPS_X; j++) {
            const bool inside = row_inside & ((uint)(it->x + (first_column + j) * it->dilation.x) < (uint)it->width);
            const V value = !at_edge || inside ? LOAD_FLOATS(T, values + j * it->step) : (V)-INFINITY;
            PROBE(probe, value);
            UNROLLED for (int i = 0; i < TAPS_Y; i++) {
                if (row - i < 0 || row - i >= ROWS)
                    continue;
                State *state = (apart ? pieces : states) + (row - i);
                const V sum = value + entries[i][j];
                const bool starts = i == 0 && j == 0 && (WHOLE || apart);
                const int tap = i * (WHOLE ? TAPS_X : it->taps.x) + j;
                if (ARGMAX)
                    state->argmax = starts ? 0 : tap_if_larger(state->argmax, tap, sum, state->best);
                state->best = starts ? sum : larger(state->best, sum);
            }
        }
    }
    UNROLLED for (int r = 0; r < (apart ? ROWS : 0); r++) {
        const int tap = first_row * it->taps.x + first_column + pieces[r].argmax;
        const bool ties = pieces[r].best == states[r].best && tap < states[r].argmax;
        states[r].argmax = pieces[r].best > states[r].best || ties ? tap : states[r].argmax;
        states[r].best = larger(states[r].best, pieces[r].best);
    }
}

INLINE State tap_by_tap(global const T *x, global const FILTER *filter, const Item *it, int row) {
    State state = begin();
    for (int i = 0; i < it->taps.y; i++) {
        for (int j = 0; j < it->taps.x; j++) {
            if ((uint)(it->y + (row + i) * it->dilation.y) >= (uint)it->height ||
                (uint)(it->x + j * it->dilation.x) >= (uint)it->width)
                continue;
            const int tap = i * it->taps.x + j;
            const V value = LOAD_FLOATS(T, x + (it->origin + (row + i) * it->row_step + j * it->step));
            const V entry = LOAD_FLOATS(FILTER, filter + ((index_t)tap * it->channels + it->channel));
            update_max(&state, add_filter(value, entry), candidate(tap, entry));
        }
    }
    return state;
}

/* The quick pass over all pieces. Gives whether its states hold. With WHOLE the entries are loaded already. */
INLINE bool apply_filter(State *states, V probe, global const T *x, global const FILTER *filter,
                         V entries[TAPS_Y][TAPS_X], const Item *it) {
    UNROLLED for (int r = 0; r < ROWS; r++)
        states[r] = begin();
    for (int i = 0; i < (WHOLE ? 1 : it->taps.y); i += TAPS_Y) {
        for (int j = 0; j < (WHOLE ? 1 : it->taps.x); j += TAPS_X) {
            if (!WHOLE)
                load_piece(entries, &probe, filter, it, i, j);
            const int top = it->y + i * it->dilation.y, left = it->x + j * it->dilation.x;
            if (top >= 0 && top + (ROWS + TAPS_Y - 2) * it->dilation.y < it->height && left >= 0 &&
                left + (TAPS_X - 1) * it->dilation.x < it->width)
                apply_piece(states, &probe, x, entries, it, i, j, false);
            else
                apply_piece(states, &probe, x, entries, it, i, j, true);
        }
    }
    return is_valid(states, probe);
}

/* `size` is the input's. */
kernel void stencil(global OUT *restrict out, global const T *restrict x, global const FILTER *restrict filter,
                    index_t count, Divisor width, Divisor phases, Divisor blocks, int turns, int height,
                    Axes2 size, Axes2 taps, Axes2 dilation, Axes2 before, Gate gate, Prefetch ahead) {
    index_t image = get_global_id(0);
    if (image >= count || !IS_OPEN(gate, filter))
        return;
    fetch_ahead(x, ahead);
    const int channels = CHANNELS, channel = image % CHANNELS, stride = ROWS * dilation.y;
    image /= CHANNELS;
    const int column = divmod(&image, width), phase = divmod(&image, phases);
    int top = divmod(&image, blocks) * turns * stride + phase;
    const index_t pitch = (index_t)size.x * channels, out_pitch = value_of(width) * channels;
    const int y = top - before.y, left = column - before.x;
    Item it = {
        .y = y,
        .x = left,
        .origin = (image * size.y + y) * pitch + (index_t)left * channels + channel,
        .height = size.y,
        .width = size.x,
        .channel = channel,
        .channels = channels,
        .taps = taps,
        .dilation = dilation,
        .row_step = dilation.y * pitch,
        .step = STEP ? STEP : (index_t)dilation.x * channels,
    };
    V entries[TAPS_Y][TAPS_X], probe = 0;
    if (WHOLE)
        load_piece(entries, &probe, filter, &it, 0, 0);
    const index_t out_step = dilation.y * out_pitch;
    global OUT *target = out + ((image * height + top) * out_pitch + (index_t)column * channels + channel);
    ROLLED for (int turn = 0; turn < turns && top < height; turn++) {
        State states[ROWS];
        const bool valid = apply_filter(states, probe, x, filter, entries, &it);
        bool found = true; /* the quick pass finds no argmax among values that are all -inf */
        UNROLLED for (int r = 0; r < (ARGMAX ? ROWS : 0); r++)
            found &= states[r].best > -INFINITY;
        if (valid && found && top + stride - dilation.y < height) {
            UNROLLED for (int r = 0; r < ROWS; r++, target += out_step)
                *target = result_of(states[r]);
        } else {
            UNROLLED for (int r = 0; r < ROWS; r++)
                if (top + r * dilation.y < height)
                    target[r * out_step] = result_of(states[r]);
            found = true;
            UNROLLED for (int r = 0; r < (ARGMAX ? ROWS : 0); r++)
                found &= states[r].best > -INFINITY || top + r * dilation.y >= height;
            ROLLED for (int r = 0; !(valid && found) && r < ROWS && top + r * dilation.y < height; r++)
                target[r * out_step] = result_of(tap_by_tap(x, filter, &it, r));
            target += ROWS * out_step;
        }
        top += stride;
        it.y += stride;
        it.origin += ROWS * it.row_step;
    }
}
