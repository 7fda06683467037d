/* Moving elements of any dtype: strided copies, and gathering and adding by index.
 * What moves is a unit of 1, 2, 4, 8 or 16 bytes, which offsets and strides count. */
#include "shared/elements.cl"

/* These match tensorkit/backends/opencl/layout.py. */
enum { UNITS_PER_ITEM = 4, TILE = 32 };

#define FOR_UNIT(bytes, statement)                          \
    switch (bytes) {                                        \
    case 1: { typedef uchar Unit; statement; } break;       \
    case 2: { typedef ushort Unit; statement; } break;      \
    case 4: { typedef uint Unit; statement; } break;        \
    case 8: { typedef uint2 Unit; statement; } break;       \
    default: { typedef uint4 Unit; statement; }             \
    }

/* The strides in `axes` are those of the input and of the output. */
kernel void copy(global void *restrict out, global const void *restrict x, global const long2 *restrict axes,
                 index_t count, int rank, int bytes, index_t read, index_t write) {
    const index_t step = get_local_size(0), first = (index_t)get_group_id(0) * step * UNITS_PER_ITEM + get_local_id(0);
    if (first >= count) return;
#define AT(k) offsets_of(min(first + k * step, count - 1), axes, rank)
#define GET(at) AS(const Unit, x)[read + at.x]
#define PUT(k, at, value) if (first + k * step < count) AS(Unit, out)[write + at.y] = value
    const index4 a = AT(0), b = AT(1), c = AT(2), d = AT(3);
    FOR_UNIT(bytes, Unit p = GET(a); Unit q = GET(b); Unit r = GET(c); Unit s = GET(d);
             PUT(0, a, p); PUT(1, b, q); PUT(2, c, r); PUT(3, d, s))
}

/* A copy whose input runs along the rows and whose output along the columns, with units of up to 4
 * bytes. A group of GROUP items turns one tile in local memory. `axes` holds the other axes. */
kernel void turn(global void *restrict out, global const void *restrict x, global const long2 *restrict axes, int rank,
                 int bytes, index_t read, index_t write, index_t rows, index_t columns, index_t column_read,
                 index_t row_write, Divisor down, Divisor across) {
    local uint tile[TILE][TILE + 1]; /* the spare column spreads a column over all banks */
    index_t rest = get_group_id(0);
    const index_t row = peel(&rest, down) * TILE, column = peel(&rest, across) * TILE;
    const index4 at = offsets_of(rest, axes, rank);
    const int id = get_local_id(0);
    uint values[TILE * TILE / GROUP];
#define EACH _Pragma("unroll") for (int k = 0, i = id; k < TILE * TILE / GROUP; k++, i += GROUP)
#define LOAD(Unit)                                                                          \
    EACH values[k] = row + i % TILE < rows && column + i / TILE < columns                   \
        ? AS(const Unit, x)[read + at.x + row + i % TILE + (column + i / TILE) * column_read] : 0
#define STORE(Unit)                                                 \
    EACH if (row + i / TILE < rows && column + i % TILE < columns)  \
        AS(Unit, out)[write + at.y + (row + i / TILE) * row_write + column + i % TILE] = (Unit)tile[i % TILE][i / TILE]
    if (bytes == 4) { LOAD(uint); } else if (bytes == 2) { LOAD(ushort); } else { LOAD(uchar); }
    EACH tile[i / TILE][i % TILE] = values[k];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (bytes == 4) { STORE(uint); } else if (bytes == 2) { STORE(ushort); } else { STORE(uchar); }
}

/* From a table (batch, outer, size, inner) to rows (batch, outer, picks, inner), by indices (batch, picks). */
kernel void gather(global void *restrict out, global const void *restrict x, global const void *restrict indices,
                   index_t count, Divisor outer, index_t size, Divisor picks, Divisor inner, int bytes, int type) {
    const index_t i = get_global_id(0);
    if (i >= count) return;
    index_t slab = i;
    const index_t column = peel(&slab, inner), pick = peel(&slab, picks);
    const long index = integer_at(indices, quotient(slab, outer) * value_of(picks) + pick, type);
    const index_t at = (slab * size + (index_t)clamp(index, (long)0, (long)size - 1)) * value_of(inner) + column;
    FOR_UNIT(bytes, AS(Unit, out)[i] = AS(const Unit, x)[at])
}

/* The reverse, adding up: an item makes one element of the table. `keys` holds index * picks + pick
 * for each batch, sorted, so each row's picks lie together and are added in a fixed order. */
kernel void add_rows(global void *restrict out, global const void *restrict x, global const long *restrict keys,
                     index_t count, Divisor outer, Divisor size, index_t picks, Divisor inner, int2 types) {
    const index_t i = get_global_id(0);
    if (i >= count) return;
    index_t slab = i, first = 0;
    const index_t column = peel(&slab, inner);
    const long least = (long)peel(&slab, size) * picks;
    keys += quotient(slab, outer) * picks;
    for (index_t last = picks; first < last;) {
        const index_t middle = first + (last - first) / 2;
        if (keys[middle] < least) first = middle + 1;
        else last = middle;
    }
    float total = 0, lost = 0;
    ulong whole = 0;
    for (; first < picks && keys[first] - least < picks; first++) {
        const index_t at = (slab * picks + (index_t)(keys[first] - least)) * value_of(inner) + column;
        if (types.x == F32) add_exactly(&total, &lost, AS(const float, x)[at]);
        else whole += integer_at(x, at, types.x);
    }
    if (types.x == F32) AS(float, out)[i] = total;
    else put_integer(out, i, whole, types.y);
}

/* Rows of `depth` coordinates as flat positions, or -1 where one is out of range. */
kernel void flat_index(global void *restrict out, global const void *restrict indices, global const long *restrict sizes,
                       index_t count, int depth, int2 types) {
    const index_t i = get_global_id(0);
    if (i >= count) return;
    long flat = 0;
    for (int axis = 0; axis < depth && flat >= 0; axis++) {
        const long place = integer_at(indices, i * depth + axis, types.x);
        flat = place < 0 || place >= sizes[axis] ? -1 : flat * sizes[axis] + place;
    }
    put_integer(out, i, flat, types.y);
}

/* `values` holds the unit for off and then that for on. */
kernel void one_hot(global void *restrict out, global const void *restrict indices, global const void *restrict values,
                    index_t count, Divisor depth, int bytes, int type) {
    const index_t i = get_global_id(0);
    if (i >= count) return;
    index_t row = i;
    const index_t column = peel(&row, depth);
    FOR_UNIT(bytes, AS(Unit, out)[i] = AS(const Unit, values)[integer_at(indices, row, type) == column])
}
