/* Matrix products and convolutions.
 *
 * A work-group makes TILE_ROWS x TILE_COLUMNS outputs, each item ITEM_ROWS rows of 8 columns, and holds a depth of
 * STEP in local memory. With ALIGNED, both operands are known to come in aligned quads, and
 * B_ACROSS says which way those of `b` lie. Without it, the kernel finds that out as it runs. */

#include "matmul/operands.cl"

#define ITEMS (TILE_ROWS / ITEM_ROWS * TILE_COLUMNS / 8)
#define A_QUADS (TILE_ROWS * STEP / 4 / ITEMS) /* that an item loads for each step */
#define B_QUADS (TILE_COLUMNS * STEP / 4 / ITEMS)

/* A row of a tile in local memory, in quads. The spare one puts a column's values in different banks. */
#define PITCH(width) (width / 4 + 1)

/* An item's quads all start at one depth, so it locates that once for each step. A quad lies across the tile,
 * or else along the depth. */
INLINE int depth_of_quads(int item, bool across) { return across ? item / (ITEMS / STEP) : item % (STEP / 4) * 4; }

INLINE int place_of_quad(int item, int quad, bool across) {
    return across ? (item % (ITEMS / STEP) + quad * (ITEMS / STEP)) * 4 : (item + quad * ITEMS) / (STEP / 4);
}

INLINE void store_quad(local float4 *tile, int pitch, int item, int quad, bool across, float4 values) {
    const int at = place_of_quad(item, quad, across);
    tile += depth_of_quads(item, across) * pitch;
    if (across) {
        tile[at / 4] = values;
        return;
    }
    local float *column = (local float *)tile + at;
    column[0] = values.x;
    column[4 * pitch] = values.y;
    column[8 * pitch] = values.z;
    column[12 * pitch] = values.w;
}

INLINE float4 load_quad(global const float *from, bool exists) {
    return exists ? *(global const float4 *)from : (float4)0;
}

/* Columns `column` to `column + 3` of a pixel's patch. `first` is the place of the first of them. */
INLINE float4 quad_of_a(const Product *p, Place pixel, Place first, index_t column, index_t end) {
    if (ALIGNED || value_of(p->shape.channels) % 4 == 0)
        return load_quad(in_a(p, pixel, first), is_in_a(p, pixel, first));
    float values[4];
    for (int i = 0; i < 4; i++)
        values[i] = value_of_a(p, pixel, find_column(p, column + i, end));
    return vload4(0, values);
}

INLINE float4 quad_of_b(const Product *p, index_t k, index_t column, bool across) {
    if (ALIGNED || (across ? p->shape.b_row_step : p->shape.b_column_step) % 4 == 0)
        return load_quad(in_b(p, k, column), is_in_b(p, k, column));
    float values[4];
    for (int i = 0; i < 4; i++) {
        const index_t row = k + i * !across, at = column + i * across;
        values[i] = is_in_b(p, row, at) ? *in_b(p, row, at) : 0.0f;
    }
    return vload4(0, values);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void tiled(global float *out, global const float *a, global const float *b, global const float *first,
           global const float *second, global const float *third, global const int4 *phases, global const int4 *taps,
           global const long *stack, Shape shape, Partition partition, Epilogue epilogue) {
    local float4 a_tile[STEP * PITCH(TILE_ROWS)], b_tile[STEP * PITCH(TILE_COLUMNS)];
    const int item = get_local_id(0);
    index_t group = get_group_id(0);
    const index_t column = divmod(&group, partition.across) * TILE_COLUMNS;
    const index_t row = divmod(&group, partition.down) * TILE_ROWS;
    Product p = {.a = a, .b = b, .out = out, .taps = taps, .shape = shape};
    choose_product(&p, group, phases, stack, &partition);

    const bool b_across = ALIGNED ? B_ACROSS : shape.b_column_step == 1;
    Place rows[A_QUADS];
    UNROLLED for (int i = 0; i < A_QUADS; i++) {
        const index_t at = row + place_of_quad(item, i, TRANSPOSED);
        rows[i] = TRANSPOSED ? find_column(&p, at, p.length) : find_pixel(&p, at, shape.pixels);
    }

    /* Each 32 items make 8 quads across and 4 down. They zigzag, so that neighbours share either operand's quad,
     * which halves the reads of local memory. */
    const int x = item / 2 % 8 + item / 32 % (TILE_COLUMNS / 64) * 8;
    const int y = item % 2 + item / 16 % 2 * 2 + item / 32 / (TILE_COLUMNS / 64) * 4;
    float4 sums[ITEM_ROWS][2];
    UNROLLED for (int i = 0; i < ITEM_ROWS; i++)
        sums[i][0] = sums[i][1] = 0;

    /* The next step's loads are in flight while this step is multiplied. */
    for (index_t k = p.begin; k < p.end + STEP; k += STEP) {
        const index_t a_depth = k + depth_of_quads(item, TRANSPOSED), b_depth = k + depth_of_quads(item, b_across);
        const Place deep = TRANSPOSED ? find_pixel(&p, a_depth, p.end) : find_column(&p, a_depth, p.end);
        float4 next_a[A_QUADS], next_b[B_QUADS];
        UNROLLED for (int i = 0; i < A_QUADS; i++)
            next_a[i] = TRANSPOSED ? quad_of_a(&p, deep, rows[i], row + place_of_quad(item, i, true), p.length)
                                   : quad_of_a(&p, rows[i], deep, a_depth, p.end);
        UNROLLED for (int i = 0; i < B_QUADS; i++)
            next_b[i] = quad_of_b(&p, b_depth, column + place_of_quad(item, i, b_across), b_across);
        if (k > p.begin) {
            UNROLLED for (int step = 0; step < STEP; step++) {
                local const float4 *lefts = a_tile + step * PITCH(TILE_ROWS) + y;
                local const float4 *rights = b_tile + step * PITCH(TILE_COLUMNS) + x;
                UNROLLED for (int i = 0; i < ITEM_ROWS; i += 4) {
                    const float4 left = lefts[i / 4 * (TILE_ROWS / ITEM_ROWS)];
                    UNROLLED for (int j = 0; j < 2; j++) {
                        const float4 right = rights[j * (TILE_COLUMNS / 8)];
                        sums[i][j] += left.x * right;
                        sums[i + 1][j] += left.y * right;
                        sums[i + 2][j] += left.z * right;
                        sums[i + 3][j] += left.w * right;
                    }
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int i = 0; i < A_QUADS; i++)
            store_quad(a_tile, PITCH(TILE_ROWS), item, i, TRANSPOSED, next_a[i]);
        UNROLLED for (int i = 0; i < B_QUADS; i++)
            store_quad(b_tile, PITCH(TILE_COLUMNS), item, i, b_across, next_b[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const Ending ending = ending_of(first, second, third, &epilogue);
    UNROLLED for (int i = 0; i < ITEM_ROWS; i++) {
        const index_t to = output_row(&p, row + (y + i / 4 * (TILE_ROWS / ITEM_ROWS)) * 4 + i % 4);
        UNROLLED for (int j = 0; j < 2; j++)
            write_quad(&p, &ending, to, column + x * 4 + j * (TILE_COLUMNS / 2), sums[i][j]);
    }
}

/* An item per output, for products that would leave most of a tile empty. */
kernel void direct(global float *out, global const float *a, global const float *b, global const float *first,
                   global const float *second, global const float *third, global const int4 *phases,
                   global const int4 *taps, global const long *stack, Shape shape, Partition partition, Epilogue epilogue,
                   index_t count) {
    index_t index = get_global_id(0);
    if (index >= count)
        return;
    const index_t column = divmod(&index, partition.across), row = divmod(&index, partition.down);
    Product p = {.a = a, .b = b, .out = out, .taps = taps, .shape = shape};
    choose_product(&p, index, phases, stack, &partition);
    const index_t to = output_row(&p, row);
    if (to < 0)
        return;
    float sum = 0, lost = 0;
    if (TRANSPOSED) {
        for (index_t k = p.begin; k < p.end; k++) {
            const float left = value_of_a(&p, find_pixel(&p, k, p.end), find_column(&p, row, p.length));
            add_compensated(&sum, &lost, left * *in_b(&p, k, column));
        }
    } else {
        const Place pixel = find_pixel(&p, row, shape.pixels);
        for (index_t k = p.begin, run; k < p.end; k += run) {
            index_t tap = k;
            run = min(p.end - k, value_of(shape.channels) - divmod(&tap, shape.channels));
            const Place start = find_column(&p, k, p.end);
            if (!is_in_a(&p, pixel, start))
                continue;
            global const float *left = in_a(&p, pixel, start), *right = in_b(&p, k, column);
            float of_tap = 0;
            for (index_t i = 0; i < run; i++)
                of_tap += left[i] * right[i * shape.b_row_step];
            add_compensated(&sum, &lost, of_tap);
        }
    }
    const Ending ending = ending_of(first, second, third, &epilogue);
    p.out[to * shape.columns + column] = finished(&ending, (float4)sum, p.first_row + to, column, 1).x;
}
