/* Reading and adding by index, for any dtype. A table is (batch, outer, size, inner), its rows are
 * (batch, outer, picks, inner), and the indices (batch, picks). */

#include "shared/elements.cl"

/* `inner` counts units of `bytes`. */
kernel void gather(global void *restrict out, global const void *restrict x, global const void *restrict indices,
                   index_t count, Divisor outer, index_t size, Divisor picks, Divisor inner, int bytes, int type) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t slab = i;
    const index_t column = divmod(&slab, inner), pick = divmod(&slab, picks);
    const long index = integer_at(indices, quotient(slab, outer) * value_of(picks) + pick, type);
    const index_t at = (slab * size + (index_t)clamp(index, (long)0, (long)size - 1)) * value_of(inner) + column;
    FOR_UNIT(bytes, Unit, AS(Unit, out)[i] = AS(const Unit, x)[at])
}

typedef struct {
    float real, lost;
    ulong integer;
} Sum;

INLINE void add_element(Sum *sum, global const void *x, index_t at, int type) {
    if (type == F32)
        add_compensated(&sum->real, &sum->lost, AS(const float, x)[at]);
    else
        sum->integer += integer_at(x, at, type);
}

INLINE void put_sum(global void *out, index_t i, const Sum *sum, int type, int out_type) {
    if (type == F32)
        AS(float, out)[i] = sum->real;
    else
        put_integer(out, i, sum->integer, out_type);
}

/* `keys` holds index * picks + pick for each batch, sorted, so the picks of each row of the table lie
 * together and are added in a fixed order. A negative key belongs to no row.
 *
 * This sums each BLOCK of keys that belongs to one row, as float or long, so that no item of add_rows
 * has millions of values to add. It gives (batch, outer, blocks, inner). */
kernel void add_blocks(global void *restrict out, global const void *restrict x, global const long *restrict keys,
                       index_t count, Divisor outer, Divisor blocks, index_t picks, Divisor inner, int type) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t slab = i;
    const index_t column = divmod(&slab, inner), first = divmod(&slab, blocks) * BLOCK;
    keys += quotient(slab, outer) * picks + first;
    const long least = keys[0] / picks * picks;
    Sum sum = {0, 0, 0};
    if (keys[0] >= 0 && keys[BLOCK - 1] - least < picks)
        for (int k = 0; k < BLOCK; k++)
            add_element(&sum, x, (slab * picks + (index_t)(keys[k] - least)) * value_of(inner) + column, type);
    put_sum(out, i, &sum, type, I64);
}

/* The reverse of gather: an item makes one element of the table. With no `blocks`, it reads no `block_sums`. */
kernel void add_rows(global void *restrict out, global const void *x, global const long *restrict keys,
                     global const void *block_sums, index_t count, Divisor outer, Divisor size, index_t picks,
                     index_t blocks, Divisor inner, int type, int out_type) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t slab = i, k = 0;
    const index_t column = divmod(&slab, inner);
    const long least = (long)divmod(&slab, size) * picks;
    keys += quotient(slab, outer) * picks;
    for (index_t last = picks; k < last;) {
        const index_t middle = k + (last - k) / 2;
        if (keys[middle] < least)
            k = middle + 1;
        else
            last = middle;
    }
    Sum sum = {0, 0, 0};
    while (k < picks && keys[k] - least < picks) {
        if (k % BLOCK == 0 && k / BLOCK < blocks && keys[k + BLOCK - 1] - least < picks) {
            const index_t at = (slab * blocks + k / BLOCK) * value_of(inner) + column;
            add_element(&sum, block_sums, at, type == F32 ? F32 : I64);
            k += BLOCK;
        } else {
            add_element(&sum, x, (slab * picks + (index_t)(keys[k] - least)) * value_of(inner) + column, type);
            k++;
        }
    }
    put_sum(out, i, &sum, type, out_type);
}

/* Rows of `depth` coordinates as flat positions, or -1 where one is out of range. */
kernel void flat_index(global void *restrict out, global const void *restrict indices,
                       global const long *restrict sizes, index_t count, int depth, int type, int out_type) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    long flat = 0;
    for (int axis = 0; axis < depth && flat >= 0; axis++) {
        const long place = integer_at(indices, i * depth + axis, type);
        flat = place < 0 || place >= sizes[axis] ? -1 : flat * sizes[axis] + place;
    }
    put_integer(out, i, flat, out_type);
}

/* `values` holds the unit for off and then that for on. */
kernel void one_hot(global void *restrict out, global const void *restrict indices, global const void *restrict values,
                    index_t count, Divisor depth, int bytes, int type) {
    const index_t i = get_global_id(0);
    if (i >= count)
        return;
    index_t row = i;
    const index_t column = divmod(&row, depth);
    FOR_UNIT(bytes, Unit, AS(Unit, out)[i] = AS(const Unit, values)[integer_at(indices, row, type) == column])
}
