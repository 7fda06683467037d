/* Max pooling, or with FILTERED dilation, and their winners, for any window.
 * MINIMUM turns the pooling into a minimum. */

#include "shared/tap.cl"
#include "morphology/argmax.cl"

INLINE void visit(State *state, V value, global const EXTRA *filter, Tap tap) {
    if (MINIMUM)
        value = -value;
    if (FILTERED)
        value = raised(value, LOAD_FLOATS(EXTRA, filter + ((index_t)tap.index * tap.sizes.w + tap.channel)));
    compete(state, tap.live ? value : (V)-INFINITY, tap.index);
}

INLINE VECTOR(OUT) finish(State state, int taps) {
    if (MINIMUM)
        state.best = -state.best;
    return result_of(state);
}

#include "shared/walk.cl"
