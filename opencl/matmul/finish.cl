/* The epilogue of a sum that was split: adds up `parts` whole outputs of `count` values, and finishes them. */

#include "shared/epilogue.cl"

kernel void finish(global float *restrict out, global const float *restrict sums, global const float *first,
                   global const float *second, global const float *third, index_t count, int parts, Divisor columns,
                   Epilogue epilogue) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    float sum = 0;
    for (int part = 0; part < parts; part++)
        sum += sums[part * count + i];
    index_t row = i;
    const index_t column = divmod(&row, columns);
    const Ending ending = ending_of(first, second, third, &epilogue);
    out[i] = finished(&ending, (float4)sum, row, column, 1).x;
}
