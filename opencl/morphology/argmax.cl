/* The exact rules of a sliding maximum. Integer pixels go through float, which holds their sums.
 * With WINNERS the result is the winning tap's index: the first NaN, or else the first maximum. */

typedef struct {
    V best;
    Ints winner;
} State;

INLINE State begin(void) {
    const State state = {(V)-INFINITY, (Ints)-1};
    return state;
}

/* A filter entry of -inf hides any value. */
INLINE V raised(V value, V entry) {
    return entry == (V)-INFINITY ? entry : value + entry;
}

INLINE void compete(State *state, V value, int tap) {
    const Ints wins = !(value <= state->best) & (state->best == state->best);
    state->best = wins ? value : state->best;
    state->winner = wins ? (Ints)tap : state->winner;
}

INLINE VECTOR(OUT) result_of(State state) {
    return WINNERS ? CONVERT(OUT)(state.winner) : TO_PIXELS(OUT, SUFFIX)(state.best);
}
