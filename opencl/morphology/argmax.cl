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

/* The tap's index, or -1 in the lanes that its filter entry leaves out. */
INLINE Ints candidate(int tap, V entry) {
    return entry == (V)-INFINITY ? (Ints)-1 : (Ints)tap;
}

/* `tap` is -1 where `value` is padding or left out. The first other tap is taken even if it is -inf. */
INLINE void update_max(State *state, V value, Ints tap) {
    Ints is_larger = !(value <= state->best) & (state->best == state->best);
    if (ARGMAX)
        is_larger |= state->argmax < (Ints)0;
    state->best = is_larger ? value : state->best;
    state->argmax = is_larger ? tap : state->argmax;
}

INLINE VECTOR(OUT) result_of(State state) {
    return ARGMAX ? CONVERT(OUT)(state.argmax) : TO_PIXELS(OUT, SUFFIX)(state.best);
}
