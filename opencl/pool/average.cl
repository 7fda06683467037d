/* Average pooling, or with ADJOINT its gradient. For the gradient, `shares` holds one over the
 * count of each window along the depth, then the height, then the width. */

#include "shared/tap.cl"

typedef struct {
    V sum, lost;
} State;

INLINE State begin(void) {
    const State state = {(V)0, (V)0};
    return state;
}

INLINE void visit(State *state, V value, global const float *shares, const Tap *tap) {
    if (ADJOINT)
        value *= shares[tap->place.z] * shares[tap->size.z + tap->place.y] *
                 shares[tap->size.z + tap->size.y + tap->place.x];
    if (RUN_X)
        state->sum += tap->live ? value : (V)0;
    else
        add_compensated(&state->sum, &state->lost, value);
}

INLINE V finish(State state, int taps) {
    return ADJOINT ? state.sum : state.sum / (float)max(taps, 1);
}

#include "shared/walk.cl"
