/* Sums [parts, size] over its first axis, in blocks of `block` parts. Gives [blocks, size]. */

kernel void add_parts(global float *out, global const float *x, index_t count, index_t parts,
                      index_t block, Divisor size) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t first = i;
    const index_t at = peel(&first, size);
    float sum = 0;
    for (index_t part = first * block; part < min((first + 1) * block, parts); part++)
        sum += x[part * value_of(size) + at];
    out[i] = sum;
}
