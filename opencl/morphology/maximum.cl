/* Max pooling, or with FILTERED dilation, and their argmax, for any window.
 * MINIMUM turns the pooling into a minimum. */

#include "shared/tap.cl"
#include "morphology/argmax.cl"

INLINE void visit(State *state, V value, global const EXTRA *filter, const Tap *tap) {
    if (MINIMUM)
        value = -value;
    if (FILTERED)
        value = add_filter(value, LOAD_FLOATS(EXTRA, filter + ((index_t)tap->index * tap->channels + tap->channel)));
    update_max(state, tap->live ? value : (V)-INFINITY, tap->index);
}

INLINE VECTOR(OUT) finish(State state, int taps) {
    if (MINIMUM)
        state.best = -state.best;
    return result_of(state);
}

#include "shared/walk.cl"
