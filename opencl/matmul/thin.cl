/* Products and convolutions with at most four columns, whose channels come in aligned quads.
 *
 * A team of 2^shift items shares one row of the patches, so that it reads them side by side. A group is GROUP items. */

#include "matmul/operands.cl"

/* Rows `k` to `k + 3` of one column. */
INLINE float4 quad_down(const Product *p, global const float *first) {
    const index_t step = p->shape.b_row_step;
    return step == 1 ? *(global const float4 *)first : (float4)(first[0], first[step], first[2 * step], first[3 * step]);
}

kernel void thin(global float *out, global const float *a, global const float *b, global const float *first,
                 global const float *second, global const float *third, global const int4 *phases,
                 global const int4 *taps, global const long *stack, Shape shape, Partition partition, Epilogue epilogue,
                 int shift) {
    local float4 shares[GROUP];
    const int item = get_local_id(0), team = 1 << shift, member = item & (team - 1);
    index_t group = get_group_id(0);
    const index_t row = divmod(&group, partition.down) * (GROUP >> shift) + (item >> shift);
    Product p = {.a = a, .b = b, .out = out, .taps = taps, .shape = shape};
    choose_product(&p, group, phases, stack, &partition);

    const Place pixel = find_pixel(&p, row, shape.pixels);
    float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
    for (index_t k = p.begin + 4 * member; k < p.end; k += 4 * team) {
        const Place column = find_column(&p, k, p.end);
        if (!is_in_a(&p, pixel, column))
            continue;
        const float4 left = *(global const float4 *)in_a(&p, pixel, column);
        global const float *right = in_b(&p, k, 0);
        UNROLLED for (int j = 0; j < 4; j++)
            if (j < shape.columns)
                sums[j] += left * quad_down(&p, right + j * shape.b_column_step);
    }
    float4 total = (float4)(dot(sums[0], (float4)1), dot(sums[1], (float4)1), dot(sums[2], (float4)1), dot(sums[3], (float4)1));
    shares[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member == 0) {
        for (int other = 1; other < team; other++)
            total += shares[item + other];
        const Ending ending = ending_of(first, second, third, &epilogue);
        write_quad(&p, &ending, output_row(&p, row), 0, total);
    }
}
