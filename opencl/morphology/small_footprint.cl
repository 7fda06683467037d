/* The maximum, or with MINIMUM the minimum, of a volume under a small footprint that is built in.
 *
 * An item makes PLANES by ROWS results of one column, and reads each voxel under them once. The host spells
 * that out as STEPS. For each input ROW, it STARTs a span at one tap and TAKEs more, and whenever the span
 * covers a row of the footprint it GIVEs it to the results whose windows have that row there. */

#include "shared/extremes.cl"

#if MINIMUM
#define BEST lesser
#else
#define BEST greater
#endif

#define ROW(z, y)                                \
    inside = has_plane[z] & has_row[y];          \
    at = corner + z * plane_size + y * pitch;
#define TAP(column) (inside & has_column[column] ? (Value)x[at + (column - BEFORE_X) * pixel] : padding)
#define START(column) span = TAP(column);
#define TAKE(column) span = BEST(span, TAP(column));
#define FIRST(z, y) results[z][y] = span;
#define GIVE(z, y) results[z][y] = BEST(results[z][y], span);

kernel void extremes(global T *restrict out, global const T *restrict x, index_t count, Divisor row_size,
                     Divisor row_blocks, Divisor plane_blocks, index_t channels, int depth,
                     int height, T padding_value) {
    index_t rest = get_global_id(0);
    if (rest >= count)
        return;
    const index_t pitch = value_of(row_size), plane_size = height * pitch, pixel = CHANNELS ? CHANNELS : channels;
    const index_t element = divmod(&rest, row_size);
    const int top = divmod(&rest, row_blocks) * ROWS, front = divmod(&rest, plane_blocks) * PLANES;
    const index_t first = (rest * depth + front) * plane_size + top * pitch + element;
    const index_t corner = first - BEFORE_Z * plane_size - BEFORE_Y * pitch;

    bool has_plane[PLANES + TAPS_Z - 1], has_row[ROWS + TAPS_Y - 1], has_column[TAPS_X], inside;
    UNROLLED for (int z = 0; z < PLANES + TAPS_Z - 1; z++)
        has_plane[z] = z == BEFORE_Z || (uint)(front + z - BEFORE_Z) < depth;
    UNROLLED for (int y = 0; y < ROWS + TAPS_Y - 1; y++)
        has_row[y] = y == BEFORE_Y || (uint)(top + y - BEFORE_Y) < height;
    UNROLLED for (int c = 0; c < TAPS_X; c++)
        has_column[c] = c < BEFORE_X ? element >= (BEFORE_X - c) * pixel
                                     : c == BEFORE_X || element + (c - BEFORE_X) * pixel < pitch;

    const Value padding = padding_value;
    Value span, results[PLANES][ROWS];
    index_t at;
    STEPS
    UNROLLED for (int z = 0; z < PLANES; z++)
        UNROLLED for (int y = 0; y < ROWS; y++)
            if (has_plane[z + BEFORE_Z] & has_row[y + BEFORE_Y])
                out[first + z * plane_size + y * pitch] = results[z][y];
}
