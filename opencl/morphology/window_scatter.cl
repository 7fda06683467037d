/* The gradient of a sliding maximum, as a gather: an input takes dy from each window that it won. */

#include "shared/tap.cl"

typedef V State;

INLINE State begin(void) {
    return 0;
}

INLINE void visit(State *sum, V dy, global const EXTRA *winners, Tap tap) {
    /* No winner has the index INT_MAX, unless it is an int that stands for none. */
    const Ints won = CONVERT(int)(LOAD(EXTRA, winners + tap.at)) == (Ints)(tap.live ? tap.index : INT_MAX);
    if (sizeof(EXTRA) == 1 || tap.live)
        *sum = won ? *sum + dy : *sum;
}

INLINE V finish(State sum, int taps) {
    return sum;
}

#include "shared/walk.cl"
