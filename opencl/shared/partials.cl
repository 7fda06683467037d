/* Adds up the middle axis of [outer, terms, inner] in a fixed order. A group makes one sum. */

#define LANES 1
#include "shared/lanes.cl"

kernel void add_partials(global float *restrict out, global const float *restrict partials, index_t terms,
                         Divisor inner) {
    const int lane = get_local_id(0);
    index_t outer = get_group_id(0);
    const index_t place = peel(&outer, inner);
    float sum = 0, lost = 0;
    for (index_t term = lane; term < terms; term += GROUP)
        add_compensated(&sum, &lost, partials[(outer * terms + term) * value_of(inner) + place]);
    local float sums[GROUP];
    sums[lane] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0) {
        sum = lost = 0;
        for (int i = 0; i < GROUP; i += 4)
            add_compensated(&sum, &lost, (sums[i] + sums[i + 1]) + (sums[i + 2] + sums[i + 3]));
        out[get_group_id(0)] = sum;
    }
}
