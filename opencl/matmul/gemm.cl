/* Matrix products and convolutions: the patches of the input (im2col), or their transpose, times a matrix.
 *
 * The patches are a matrix that is never built, with a row per output pixel and a column per tap
 * and channel. A plain matrix is the patches of a pointwise convolution. With TRANSPOSED, which
 * gives a filter's gradient, the rows of `b` are the pixels. Otherwise its value for (tap, channel,
 * column) is at the tap's place plus `channel * b_row_step + column * b_column_step`.
 *
 * Positions are (x, y, z). `phases` has two entries for each set of outputs that share their taps:
 * (the first output, the first tap) and (the number of outputs, the number of taps). Each entry of
 * `taps` is (the offset in the input, the place in `b`). `stack` has a size and two steps for each
 * leading axis. The depth is cut into parts of `part_depth`, each with a whole output of its own.
 *
 * A group of ITEMS items makes TILE x TILE outputs, each item 4 rows of 8 columns, and holds a depth
 * of STEP in local memory. */

#define LANES 1
#include "shared/lanes.cl"
#include "shared/epilogue.cl"

typedef struct {
    int4 size, stride, out_size, out_step;
    Divisor channels, width, height, depth;
    index_t pixels; /* the rows of the patches */
    index_t columns, b_row_step, b_column_step;
} Shape;

/* How a launch divides the work. */
typedef struct {
    Divisor down, across, phase_count, splits;
    index_t part_depth, matrix_size, part_size;
} Partition;

typedef struct {
    global const float *a, *b;
    global float *out;
    global const int4 *taps;
    Shape shape;
    int4 first, outputs;
    index_t length;     /* the columns of the patches */
    index_t begin, end; /* of this part of the sum */
    index_t first_row;  /* of this matrix, in the stack's output */
} Product;

typedef struct {
    int4 corner;
    index_t image, out; /* `out` is the output's row, or -1 if there is no such pixel */
} Pixel;

/* Moves `p` to the phase, the part of the depth and the matrix of the stack that `index` stands for. */
INLINE void choose_product(Product *p, index_t index, global const int4 *phases, global const long *stack,
                           const Partition *partition) {
    const index_t phase = divmod(&index, partition->phase_count), split = divmod(&index, partition->splits);
    p->first = phases[2 * phase];
    p->outputs = phases[2 * phase + 1];
    const int first_tap = p->first.s3, tap_count = p->outputs.s3;
    p->taps += first_tap;
    p->length = tap_count * value_of(p->shape.channels);
    p->begin = split * partition->part_depth;
    p->end = min(p->begin + partition->part_depth, TRANSPOSED ? p->shape.pixels : p->length);
    p->out += split * partition->part_size + index * partition->matrix_size;
    p->first_row = index * (TRANSPOSED ? p->length : p->shape.pixels);
    for (; index; stack += 3) {
        const index_t size = stack[0], place = index % size;
        p->a += place * stack[1];
        p->b += place * stack[2];
        index /= size;
    }
}

INLINE Pixel find_pixel(const Product *p, index_t index, index_t end) {
    Pixel pixel;
    int4 at = 0;
    pixel.image = min(index, end);
    at.x = divmod(&pixel.image, p->shape.width);
    at.y = divmod(&pixel.image, p->shape.height);
    at.z = divmod(&pixel.image, p->shape.depth);
    const int4 to = p->first + at * p->shape.out_step;
    const bool exists = index < end && at.x < p->outputs.x && at.y < p->outputs.y && at.z < p->outputs.z;
    pixel.corner = at * p->shape.stride;
    const int4 size = p->shape.out_size;
    pixel.out = exists ? ((pixel.image * size.z + to.z) * size.y + to.y) * size.x + to.x : -1;
    return pixel;
}

/* Where a tap's channels start in the input, or -1 in the padding. */
INLINE index_t find_tap(const Product *p, Pixel pixel, index_t tap) {
    const int4 at = pixel.corner + p->taps[tap], size = p->shape.size;
    if (pixel.out < 0 || (uint)at.x >= size.x || (uint)at.y >= size.y || (uint)at.z >= size.z)
        return -1;
    return (((pixel.image * size.z + at.z) * size.y + at.y) * size.x + at.x) * value_of(p->shape.channels);
}

INLINE index_t find_in_a(const Product *p, Pixel pixel, index_t column, index_t end) {
    if (column >= end)
        return -1;
    const index_t channel = divmod(&column, p->shape.channels), start = find_tap(p, pixel, column);
    return start < 0 ? -1 : start + channel;
}

INLINE index_t find_in_b(const Product *p, index_t k, index_t column) {
    if (k >= p->end || column >= p->shape.columns)
        return -1;
    if (TRANSPOSED)
        return k * p->shape.b_row_step + column * p->shape.b_column_step;
    const index_t channel = divmod(&k, p->shape.channels);
    const int tap_in_b = p->taps[k].s3;
    return tap_in_b + channel * p->shape.b_row_step + column * p->shape.b_column_step;
}

INLINE float load(global const float *from, index_t at) { return at < 0 ? 0.0f : from[at]; }
INLINE float4 load4(global const float *from, index_t at) {
    return at < 0 ? (float4)(0) : *(global const float4 *)(from + at);
}

/* Four neighbours in memory, as one aligned load where the sizes allow it. */
INLINE float4 quad_of_a(const Product *p, Pixel pixel, index_t column, index_t end) {
    if (value_of(p->shape.channels) % 4 == 0)
        return load4(p->a, find_in_a(p, pixel, column, end));
    float values[4];
    for (int i = 0; i < 4; i++)
        values[i] = load(p->a, find_in_a(p, pixel, column + i, end));
    return vload4(0, values);
}

INLINE float4 quad_of_b(const Product *p, index_t k, index_t column, int across) {
    if ((across ? p->shape.b_row_step : p->shape.b_column_step) % 4 == 0)
        return load4(p->b, find_in_b(p, k, column));
    float values[4];
    for (int i = 0; i < 4; i++)
        values[i] = load(p->b, find_in_b(p, k + i * !across, column + i * across));
    return vload4(0, values);
}

/* A row of a tile in local memory. The spare quad puts a column's values in different banks. */
#define QUADS (TILE / 4 + 1)

INLINE void store_quad(local float4 *tile, int k, int at, float4 values, int across) {
    local float *column = (local float *)(tile + k * QUADS) + at;
    if (across) {
        tile[k * QUADS + at / 4] = values;
        return;
    }
    column[0] = values.x;
    column[4 * QUADS] = values.y;
    column[8 * QUADS] = values.z;
    column[12 * QUADS] = values.w;
}

INLINE void write_quad(const Product *p, const Ending *ending, index_t row, index_t column, float4 values) {
    if (row < 0 || column >= p->shape.columns)
        return;
    values = finished(ending, values, p->first_row + row, column, 4);
    global float *to = p->out + row * p->shape.columns + column;
    if (p->shape.columns % 4 == 0) {
        *(global float4 *)to = values;
        return;
    }
    to[0] = values.x;
    if (column + 1 < p->shape.columns) to[1] = values.y;
    if (column + 2 < p->shape.columns) to[2] = values.z;
    if (column + 3 < p->shape.columns) to[3] = values.w;
}

INLINE index_t output_row(const Product *p, index_t row) {
    return TRANSPOSED ? (row < p->length ? row : -1) : find_pixel(p, row, p->shape.pixels).out;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void tiled(global float *out, global const float *a, global const float *b, global const float *first,
           global const float *second, global const float *third, global const int4 *phases, global const int4 *taps,
           global const long *stack, Shape shape, Partition partition, Epilogue epilogue) {
    local float4 a_tile[STEP * QUADS], b_tile[STEP * QUADS];
    const int item = get_local_id(0);
    index_t group = get_group_id(0);
    const index_t column = divmod(&group, partition.across) * TILE, row = divmod(&group, partition.down) * TILE;
    Product p = {.a = a, .b = b, .out = out, .taps = taps, .shape = shape};
    choose_product(&p, group, phases, stack, &partition);

    /* Each item loads two quads of each operand, at (k, at) in its tile and one jump further. */
    const int b_across = shape.b_column_step == 1;
    const int2 by_rows = (int2)(item / 16, item % 16 * 4), by_depth = (int2)(item % 4 * 4, item / 4);
    const int2 a0 = TRANSPOSED ? by_rows : by_depth, a1 = a0 + (TRANSPOSED ? (int2)(8, 0) : (int2)(0, 32));
    const int2 b0 = b_across ? by_rows : by_depth, b1 = b0 + (b_across ? (int2)(8, 0) : (int2)(0, 32));
    const Pixel pixel0 = find_pixel(&p, row + a0.y, shape.pixels), pixel1 = find_pixel(&p, row + a1.y, shape.pixels);

    float8 sums[4] = {(float8)(0), (float8)(0), (float8)(0), (float8)(0)};
    /* The next step's loads are in flight while this step is multiplied. */
    for (index_t k = p.begin; k < p.end + STEP; k += STEP) {
        float4 next[4];
        if (TRANSPOSED) {
            next[0] = quad_of_a(&p, find_pixel(&p, k + a0.x, p.end), row + a0.y, p.length);
            next[1] = quad_of_a(&p, find_pixel(&p, k + a1.x, p.end), row + a1.y, p.length);
        } else {
            next[0] = quad_of_a(&p, pixel0, k + a0.x, p.end);
            next[1] = quad_of_a(&p, pixel1, k + a1.x, p.end);
        }
        next[2] = quad_of_b(&p, k + b0.x, column + b0.y, b_across);
        next[3] = quad_of_b(&p, k + b1.x, column + b1.y, b_across);
        if (k > p.begin) {
            UNROLLED for (int i = 0; i < STEP; i++) {
                const float4 left = a_tile[i * QUADS + item / 8];
                const float8 right = (float8)(b_tile[i * QUADS + item % 8], b_tile[i * QUADS + item % 8 + 8]);
                sums[0] += left.x * right;
                sums[1] += left.y * right;
                sums[2] += left.z * right;
                sums[3] += left.w * right;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        store_quad(a_tile, a0.x, a0.y, next[0], TRANSPOSED);
        store_quad(a_tile, a1.x, a1.y, next[1], TRANSPOSED);
        store_quad(b_tile, b0.x, b0.y, next[2], b_across);
        store_quad(b_tile, b1.x, b1.y, next[3], b_across);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    const Ending ending = ending_of(first, second, third, &epilogue);
    UNROLLED for (int i = 0; i < 4; i++) {
        const index_t to = output_row(&p, row + item / 8 * 4 + i);
        write_quad(&p, &ending, to, column + item % 8 * 4, sums[i].lo);
        write_quad(&p, &ending, to, column + item % 8 * 4 + 32, sums[i].hi);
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
            const float left = load(p.a, find_in_a(&p, find_pixel(&p, k, p.end), row, p.length));
            add_compensated(&sum, &lost, left * p.b[find_in_b(&p, k, column)]);
        }
    } else {
        const Pixel pixel = find_pixel(&p, row, shape.pixels);
        for (index_t k = p.begin, run; k < p.end; k += run) {
            index_t tap = k;
            run = min(p.end - k, value_of(shape.channels) - divmod(&tap, shape.channels));
            const index_t left = find_in_a(&p, pixel, k, p.end), right = find_in_b(&p, k, column);
            for (index_t i = 0; i < run && left >= 0; i++)
                sum += p.a[left + i] * p.b[right + i * shape.b_row_step];
        }
    }
    const Ending ending = ending_of(first, second, third, &epilogue);
    p.out[to * shape.columns + column] = finished(&ending, (float4)sum, p.first_row + to, column, 1).x;
}
