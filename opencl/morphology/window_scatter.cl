/* The gradient of a sliding maximum, as a gather: an input takes dy from each window whose argmax it is. */

#include "shared/tap.cl"

typedef struct {
    V sum, lost;
} State;

INLINE State begin(void) {
    const State state = {(V)0, (V)0};
    return state;
}

INLINE void visit(State *state, V dy, global const EXTRA *argmax, const Tap *tap) {
    /* No byte equals INT_MAX, which saves those a branch. */
    const Ints chosen = CONVERT(int)(LOAD(EXTRA, argmax + tap->at)) == (Ints)(tap->live ? tap->index : INT_MAX);
    if (!RUN_X)
        add_compensated(&state->sum, &state->lost, chosen ? dy : (V)0);
    else if (sizeof(EXTRA) == 1 || tap->live)
        state->sum = chosen ? state->sum + dy : state->sum;
}

INLINE V finish(State state, int taps) {
    return state.sum;
}

#include "shared/walk.cl"
