/* Strided copies of any dtype. What moves is a unit of 1, 2, 4, 8 or 16 bytes, which offsets and strides
 * count. The strides in `axes` are those of the input and of the output. */

#include "shared/elements.cl"

/* An item moves UNITS_PER_ITEM units, and asks for them all before it stores any. */
kernel void copy(global void *restrict out, global const void *restrict x, global const long2 *restrict axes,
                 index_t count, int rank, int bytes, index_t read, index_t write) {
    const index_t step = get_local_size(0), first = (index_t)get_group_id(0) * step * UNITS_PER_ITEM + get_local_id(0);
    if (first >= count)
        return;
    index_t from[UNITS_PER_ITEM], to[UNITS_PER_ITEM];
    UNROLLED for (int k = 0; k < UNITS_PER_ITEM; k++) {
        const index4 at = offsets_of(min(first + k * step, count - 1), axes, rank);
        from[k] = read + at.s0;
        to[k] = write + at.s1;
    }
    FOR_UNIT(bytes, Unit, {
        Unit units[UNITS_PER_ITEM];
        UNROLLED for (int k = 0; k < UNITS_PER_ITEM; k++)
            units[k] = AS(const Unit, x)[from[k]];
        UNROLLED for (int k = 0; k < UNITS_PER_ITEM; k++)
            if (first + k * step < count)
                AS(Unit, out)[to[k]] = units[k];
    })
}

#define PER_ITEM (TILE * TILE / GROUP)

/* A tile of a matrix whose `width` runs along memory. */
typedef struct {
    index_t first, pitch;
    index_t width, height; /* what is left of the matrix from the tile's corner on */
} Tile;

INLINE void load_tile(uint *values, global const void *x, const Tile *tile, int bytes) {
    UNROLLED for (int k = 0; k < PER_ITEM; k++) {
        const int i = get_local_id(0) + k * GROUP, across = i % TILE, down = i / TILE;
        const index_t at = tile->first + down * tile->pitch + across;
        values[k] = across >= tile->width || down >= tile->height ? 0
                    : bytes == 4                                  ? AS(const uint, x)[at]
                    : bytes == 2                                  ? AS(const ushort, x)[at]
                                                                  : AS(const uchar, x)[at];
    }
}

INLINE void store_transposed(global void *out, local uint (*values)[TILE + 1], const Tile *tile, int bytes) {
    UNROLLED for (int k = 0; k < PER_ITEM; k++) {
        const int i = get_local_id(0) + k * GROUP, across = i % TILE, down = i / TILE;
        const index_t at = tile->first + down * tile->pitch + across;
        if (across >= tile->width || down >= tile->height)
            continue;
        if (bytes == 4)
            AS(uint, out)[at] = values[across][down];
        else if (bytes == 2)
            AS(ushort, out)[at] = values[across][down];
        else
            AS(uchar, out)[at] = values[across][down];
    }
}

/* A copy whose input runs along the rows and whose output along the columns, with units of up to 4
 * bytes. A group of GROUP items transposes one tile in local memory. `axes` holds the other axes. */
kernel void transpose(global void *restrict out, global const void *restrict x, global const long2 *restrict axes,
                      int rank, int bytes, index_t read, index_t write, index_t rows, index_t columns,
                      index_t column_read, index_t row_write, Divisor down, Divisor across) {
    local uint shared[TILE][TILE + 1]; /* the spare column spreads a column over all banks */
    index_t rest = get_group_id(0);
    const index_t row = divmod(&rest, down) * TILE, column = divmod(&rest, across) * TILE;
    const index4 at = offsets_of(rest, axes, rank);
    const Tile from = {read + at.s0 + column * column_read + row, column_read, rows - row, columns - column};
    const Tile to = {write + at.s1 + row * row_write + column, row_write, columns - column, rows - row};

    /* A constant width in each call keeps branches out of the loops. */
    uint values[PER_ITEM];
    if (bytes == 4)
        load_tile(values, x, &from, 4);
    else if (bytes == 2)
        load_tile(values, x, &from, 2);
    else
        load_tile(values, x, &from, 1);
    UNROLLED for (int k = 0; k < PER_ITEM; k++) {
        const int i = get_local_id(0) + k * GROUP;
        shared[i / TILE][i % TILE] = values[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (bytes == 4)
        store_transposed(out, shared, &to, 4);
    else if (bytes == 2)
        store_transposed(out, shared, &to, 2);
    else
        store_transposed(out, shared, &to, 1);
}
