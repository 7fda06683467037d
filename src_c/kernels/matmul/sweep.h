/* Reading the tables of tensorkit/geometry/conv.py and matmul.py, which say what each field means. */
#ifndef TK_SWEEP_H
#define TK_SWEEP_H

#include "common.h"

/* One table holds the phases of all three sweeps, axis by axis. */
TK_INLINE const phase *phases_of(const sweep *sweeps, const phase *phases, int axis) {
    for (int i = 0; i < axis; i++) phases += sweeps[i].phases;
    return phases;
}

typedef struct {
    i64 a, b;
} operand_offsets;

/* From the first matrices of the stacks to those of product `index`. */
TK_INLINE operand_offsets find_offsets(const stack_axis *axis, i64 index) {
    operand_offsets at = {0, 0};
    for (; index >= axis->size; index /= axis->size, axis++) {
        at.a += index % axis->size * axis->a_step;
        at.b += index % axis->size * axis->b_step;
    }
    return (operand_offsets){at.a + index * axis->a_step, at.b + index * axis->b_step};
}

TK_INLINE void find_operands(const stack_axis *axis, i64 index, const float **a, const float **b) {
    const operand_offsets at = find_offsets(axis, index);
    *a += at.a, *b += at.b;
}

#endif
