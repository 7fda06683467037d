/* Bilinear resize. An item has LANES channels of one output column, in one block of rows.
 * `columns` has each one's first tap, the step to the second, the bits of the second's weight, and with
 * WHOLE_WEIGHTS both weights times `denominator`, as two halves. */

#include "shared/blend.cl"
#include "shared/prefetch.cl"

typedef struct {
    Divisor chunks, out_width, blocks;
    index_t count;
    int height, width, out_height, turns;
    float unit; /* 1 / denominator */
} Resize;

typedef struct {
    index_t first, step, pitch; /* the first tap in the first row, and the way to the second and to the next row */
    index_t target, out_pitch;
    float fraction;
    uint weights;
    int block;
} Column;

INLINE Column column_of(global const int4 *columns, const Resize *g) {
    index_t image = get_global_id(0);
    const index_t channels = CHANNELS ? CHANNELS : value_of(g->chunks) * LANES;
    const index_t channel = CHANNELS ? 0 : divmod(&image, g->chunks) * LANES;
    const int x = divmod(&image, g->out_width), block = divmod(&image, g->blocks);
    const index_t pitch = g->width * channels, out_pitch = value_of(g->out_width) * channels;
    const int4 taps = columns[x];
    const Column column = {
        .first = image * g->height * pitch + taps.s0 * channels + channel,
        /* Integers hold no inf, so the host always gives them two taps, and the step is a constant. */
        .step = CHANNELS && !IS_FLOAT(T) ? CHANNELS : taps.s1 * channels,
        .pitch = pitch,
        .target = image * g->out_height * out_pitch + x * channels + channel,
        .out_pitch = out_pitch,
        .fraction = as_float(taps.s2),
        .weights = taps.s3,
        .block = block,
    };
    return column;
}

#if WHOLE_WEIGHTS /* of RGB bytes on NVIDIA. The sums are exact, and their bits are floats (see RAW) */
INLINE V across(global const T *images, const Column *column, int row) {
    const uint2 six = six_bytes(images, column->first + row * column->pitch);
    const uint red_green = bytes_of(six.x, six.y, 0x4130), blue = bytes_of(six.x, six.y, 0x52), w = column->weights;
    return as_float3((uint3)(dot_low(w, red_green, 0), dot_high(w, red_green, 0), dot_low(w, blue, 0)));
}

INLINE Pixel down(V upper, V lower, float fraction, const Resize *g) {
    return as_uint3(fma(lower - upper, (V)fraction, upper) * g->unit);
}

/* Four neighbouring items write their pixels as three words, which is a third of the traffic to the cache.
 * Every item of the 32 that run in step must get here, or return. */
INLINE void store_together(global OUT *target, Pixel pixel) {
    const uint place = get_local_id(0) % 4, own = bytes_of(bytes_of(pixel.x, pixel.y, 0x40), pixel.z, 0x410);
    uint next;
    asm volatile("shfl.sync.down.b32 %0, %1, 1, 31, -1;" : "=r"(next) : "r"(own));
    const uint word = bytes_of(own, next, place == 0 ? 0x4210 : place == 1 ? 0x5421 : 0x6542);
    if (place < 3)
        *(global uint *)(target + place) = word;
}
#else
#define store_together store_pixel

INLINE V across(global const T *images, const Column *column, int row) {
    return blend_across(images, column->first + row * column->pitch, column->step, column->fraction);
}

INLINE Pixel down(V upper, V lower, float fraction, const Resize *g) {
    return blend_down(upper, lower, fraction);
}
#endif

/* An item takes `turns` times ROWS output rows. `rows` has the two source rows of each and the bits of the second's
 * weight, and is padded to whole blocks. */
kernel void shrink(global OUT *restrict out, global const T *restrict images, global const int4 *restrict columns,
                   global const int4 *restrict rows, Resize g, Prefetch ahead) {
    if (!IS_FLOAT(T)) /* floats keep enough bytes in flight */
        fetch_ahead(images, ahead);
    if (get_global_id(0) >= g.count)
        return;
    const Column column = column_of(columns, &g);
    const int turns = IS_FLOAT(T) ? 1 : g.turns, top = column.block * turns * ROWS;
    global OUT *target = out + (column.target + top * column.out_pitch);
    int left = g.out_height - top;
    rows += top;
    ROLLED for (int turn = 0; turn < turns; turn++, rows += ROWS, left -= ROWS) {
        Pixel results[ROWS];
        UNROLLED for (int r = 0; r < ROWS; r++) {
            const int4 row = rows[r];
            results[r] = down(across(images, &column, row.s0), across(images, &column, row.s1), as_float(row.s2), &g);
        }
        if (left >= ROWS && WHOLE_WEIGHTS && value_of(g.out_width) % 4 == 0) {
            UNROLLED for (int r = 0; r < ROWS; r++, target += column.out_pitch)
                store_together(target, results[r]);
        } else if (left >= ROWS) {
            UNROLLED for (int r = 0; r < ROWS; r++, target += column.out_pitch)
                store_pixel(target, results[r]);
        } else {
            UNROLLED for (int r = 0; r < ROWS - 1; r++)
                if (r < left)
                    store_pixel(target + r * column.out_pitch, results[r]);
            return;
        }
    }
}

/* Outputs share their source rows, so an item blends SPAN of those across, once each, and then writes the outputs
 * between them. `rows` has, for each block and source row: that row, and the first and the end of the outputs
 * between it and the one before. `weights` has each output's weight of its lower row. */
kernel void enlarge(global OUT *restrict out, global const T *restrict images, global const int4 *restrict columns,
                    global const int4 *restrict rows, global const float *restrict weights, Resize g, Prefetch ahead) {
    fetch_ahead(images, ahead);
    if (get_global_id(0) >= g.count)
        return;
    const Column column = column_of(columns, &g);
    V blends[SPAN];
    int4 row[SPAN];
    UNROLLED for (int k = 0; k < SPAN; k++) {
        row[k] = rows[column.block * SPAN + k];
        blends[k] = across(images, &column, row[k].s0);
    }
    int y = row[1].s1;
    global OUT *target = out + (column.target + y * column.out_pitch);
    UNROLLED for (int k = 1; k < SPAN; k++)
        ROLLED for (; y < row[k].s2; y++, target += column.out_pitch)
            store_pixel(target, down(blends[k - 1], blends[k], weights[y], &g));
}
