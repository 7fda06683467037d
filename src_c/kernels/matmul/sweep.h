/* Reading the tables of tensorkit/geometry/conv.py and matmul.py, which say what each field means. */
#ifndef TK_SWEEP_H
#define TK_SWEEP_H

#include "common.h"

/* One table holds the phases of all three sweeps, axis by axis. */
TK_INLINE const phase *phases_of(const sweep *sweeps, const phase *phases, int axis) {
    for (int i = 0; i < axis; i++) phases += sweeps[i].phases;
    return phases;
}

/* Moves `a` and `b` from the first matrices of their stacks to those of product `index`. */
TK_INLINE void find_operands(const stack_axis *axis, i64 index, const float **a, const float **b) {
    for (; index >= axis->size; index /= axis->size, axis++) {
        *a += index % axis->size * axis->a_step;
        *b += index % axis->size * axis->b_step;
    }
    *a += index * axis->a_step;
    *b += index * axis->b_step;
}

#endif
