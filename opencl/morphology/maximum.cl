/* Max pooling, or with FILTERED dilation, and their argmax, for any window.
 * MINIMUM turns the pooling into a minimum. */

#include "shared/tap.cl"
#include "morphology/argmax.cl"

INLINE void visit(State *state, V value, global const EXTRA *filter, const Tap *tap) {
    if (MINIMUM)
        value = -value;
    Ints index = (Ints)(tap->live ? tap->index : -1);
    if (FILTERED) {
        const V entry = LOAD_FLOATS(EXTRA, filter + ((index_t)tap->index * tap->channels + tap->channel));
        value = add_filter(value, entry);
        index = candidate(tap->live ? tap->index : -1, entry);
    }
    update_max(state, tap->live ? value : (V)-INFINITY, index);
}

INLINE VECTOR(OUT) finish(State state, int taps) {
    if (MINIMUM)
        state.best = -state.best;
    return result_of(state);
}

#include "shared/walk.cl"
