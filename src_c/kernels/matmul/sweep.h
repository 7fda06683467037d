/* The tables of tensorkit/geometry/convolution.py and product.py, which say what each field means. */
#ifndef TK_SWEEP_H
#define TK_SWEEP_H

#include "common.h"

typedef struct { i64 size, out, stride, dilation, out_step, tap_step, phases; } sweep;
typedef struct { i64 first, outputs, taps, before, weights; } phase;
typedef struct { i64 size, a_step, b_step; } stack_axis;

/* The phases follow the three sweeps, axis by axis. */
TK_INLINE const phase *phases_of(const sweep *sweeps, int axis) {
    const phase *phases = (const phase *)(sweeps + 3);
    for (int i = 0; i < axis; i++) phases += sweeps[i].phases;
    return phases;
}

/* Moves `a` and `b` from the first matrices of their stacks to those of product `index`. */
TK_INLINE void find_operands(const stack_axis *axis, i64 index, const float **a, const float **b) {
    for (; index >= axis->size; index /= axis->size, axis++)
        *a += index % axis->size * axis->a_step, *b += index % axis->size * axis->b_step;
    *a += index * axis->a_step, *b += index * axis->b_step;
}

#endif
