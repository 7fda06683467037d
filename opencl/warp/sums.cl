/* What comes before and after a scatter. There may be fewer items than `count`. */

#include "shared/gate.cl"
#include "warp/accumulator.cl"

kernel void clear(global void *restrict out, global const int *restrict counts, index_t count, Gate gate) {
    if (IS_OPEN(gate, counts))
        for (index_t i = get_global_id(0); i < count; i += get_global_size(0))
            ((global float4 *)out)[i] = 0;
}

kernel void collect(global float *restrict dx, global const float *restrict accumulators,
                    global const int *restrict counts, index_t count, Gate gate) {
    if (!IS_OPEN(gate, counts))
        return;
    for (index_t i = get_global_id(0); i < count; i += get_global_size(0))
        dx[i] = total_of((global const Accumulator *)accumulators + i);
}
