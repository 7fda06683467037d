/* The operands of a product: the patches of the input (im2col), or their transpose, and a matrix.
 *
 * The patches are a matrix that is never built, with a row per output pixel and a column per tap
 * and channel. With TRANSPOSED, which gives a filter's gradient, the rows of `b` are the pixels. Otherwise
 * its value for (tap, channel, column) is at the tap's place plus `channel * b_row_step + column * b_column_step`.
 * AXES is how many axes the window may have. With 0, the input is known to be a plain matrix.
 *
 * Positions are (x, y, z). `phases` has two entries for each set of outputs that share their taps:
 * (the first output, the first tap) and (the number of outputs, the number of taps). Each entry of
 * `taps` is (the offset in the input, the place in `b`). `stack` has a size and two steps for each
 * leading axis. The depth is cut into parts of `part_depth`, each with a whole output of its own. */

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

/* Unsigned, since the offset of a place in the padding may wrap. */
typedef PASTE(u, index_t) offset_t;

/* A patch's corner, or a column's distance from it. The sum of the two is a place in the input. */
typedef struct {
    int4 at;
    offset_t offset;
    bool exists;
} Place;

INLINE offset_t offset_of(const Product *p, offset_t image, int4 at) {
    const int4 size = p->shape.size;
    return (((image * size.z + at.z) * size.y + at.y) * size.x + at.x) * value_of(p->shape.channels);
}

/* Takes a pixel's position in its phase off `*index`, which leaves its image. */
INLINE int4 position_of(const Product *p, index_t *index) {
    int4 at = 0;
    at.x = divmod(index, p->shape.width);
    at.y = divmod(index, p->shape.height);
    if (AXES == 3)
        at.z = divmod(index, p->shape.depth);
    return at;
}

INLINE bool is_in_phase(const Product *p, int4 at) {
    return at.x < p->outputs.x && at.y < p->outputs.y && at.z < p->outputs.z;
}

INLINE Place find_pixel(const Product *p, index_t pixel, index_t end) {
    if (AXES == 0)
        return (Place){(int4)0, (offset_t)pixel * value_of(p->shape.channels), pixel < end};
    index_t image = min(pixel, end);
    const int4 at = position_of(p, &image), corner = at * p->shape.stride;
    return (Place){corner, offset_of(p, image, corner), pixel < end && is_in_phase(p, at)};
}

INLINE Place find_column(const Product *p, index_t column, index_t end) {
    if (AXES == 0)
        return (Place){(int4)0, column, column < end};
    index_t tap = column < end ? column : 0;
    const index_t channel = divmod(&tap, p->shape.channels);
    const int4 at = p->taps[tap];
    return (Place){at, offset_of(p, 0, at) + channel, column < end};
}

INLINE bool is_in_a(const Product *p, Place pixel, Place column) {
    const uint4 at = as_uint4(pixel.at) + as_uint4(column.at), size = as_uint4(p->shape.size);
    return pixel.exists & column.exists & (AXES == 0 || ((at.x < size.x) & (at.y < size.y))) & (AXES < 3 || at.z < size.z);
}

INLINE global const float *in_a(const Product *p, Place pixel, Place column) {
    return p->a + (offset_t)(pixel.offset + column.offset);
}

INLINE float value_of_a(const Product *p, Place pixel, Place column) {
    return is_in_a(p, pixel, column) ? *in_a(p, pixel, column) : 0.0f;
}

/* Where row `k` of `b` starts. Past the end of the sum, that is somewhere not to be read. */
INLINE offset_t find_row_of_b(const Product *p, index_t k) {
    if (TRANSPOSED || AXES == 0)
        return (offset_t)k * p->shape.b_row_step;
    index_t tap = k < p->end ? k : 0;
    const index_t channel = divmod(&tap, p->shape.channels);
    return p->taps[tap].s3 + channel * p->shape.b_row_step;
}

INLINE bool is_in_b(const Product *p, index_t k, index_t column) { return (k < p->end) & (column < p->shape.columns); }

INLINE global const float *in_b(const Product *p, index_t k, index_t column) {
    return p->b + (offset_t)(find_row_of_b(p, k) + (offset_t)column * p->shape.b_column_step);
}

/* The output's row for a row of the product, or -1 if there is none. */
INLINE index_t output_row(const Product *p, index_t row) {
    if (row >= (TRANSPOSED ? p->length : p->shape.pixels))
        return -1;
    if (TRANSPOSED || AXES == 0)
        return row;
    const int4 at = position_of(p, &row), to = p->first + at * p->shape.out_step, size = p->shape.out_size;
    return is_in_phase(p, at) ? ((row * size.z + to.z) * size.y + to.y) * size.x + to.x : -1;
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
