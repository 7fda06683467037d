/* The exact rules of a sliding maximum. Integer pixels go through float, which holds their sums.
 * With ARGMAX the result is a tap's index: the first NaN, or else the first maximum. */

typedef struct {
    V best;
    Ints argmax;
} State;

INLINE State begin(void) {
    const State state = {(V)-INFINITY, (Ints)-1};
    return state;
}

/* A filter entry of -inf hides any value. */
INLINE V add_filter(V value, V entry) {
    return entry == (V)-INFINITY ? entry : value + entry;
}

INLINE void update_max(State *state, V value, int tap) {
    const Ints is_larger = !(value <= state->best) & (state->best == state->best);
    state->best = is_larger ? value : state->best;
    state->argmax = is_larger ? (Ints)tap : state->argmax;
}

INLINE VECTOR(OUT) result_of(State state) {
    return ARGMAX ? CONVERT(OUT)(state.argmax) : TO_PIXELS(OUT, SUFFIX)(state.best);
}
