/* Average pooling at stride 1 over a small window of TAPS_Z x TAPS_Y x TAPS_X, or its gradient.
 *
 * An item has LANES channels of one column and ROWS rows of it, and moves through `slab` planes.
 * It sums each plane across and down once, and keeps the last TAPS_Z such sums in registers.
 * `shares` holds one over the windows' counts along the depth, the height and the width. They weigh
 * the result, or with ADJOINT the source. */

#include "shared/lanes.cl"

#define SPAN (ROWS + TAPS_Y - 1)

/* What an item reads of one plane, with zeros for the padding. `corner` is its offset in plane 0. */
INLINE void read_plane(V (*values)[TAPS_X], global const T *source, index_t corner, int plane, int upper,
                       int left, Axes3 size, index_t channels) {
    const index_t pitch = size.x * channels;
    const bool exists = (uint)plane < (uint)size.z;
    const index_t first = corner + (exists ? plane : 0) * pitch * size.y;
    UNROLLED for (int j = 0; j < SPAN; j++) {
        const bool row_inside = exists & ((uint)(upper + j) < (uint)size.y);
        global const T *row = source + (first + j * pitch);
        UNROLLED for (int k = 0; k < TAPS_X; k++) {
            const bool inside = row_inside & ((uint)(left + k) < (uint)size.x);
            values[j][k] = inside ? LOAD_FLOATS(T, row + k * channels) : (V)0;
        }
    }
}

kernel void box(global float *restrict out, global const T *restrict source, global const float *restrict shares,
                index_t count, Divisor chunks, Divisor width, Divisor blocks, Divisor slabs, int slab, int depth,
                int height, Axes3 size, Axes3 before) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    const index_t channels = CHANNELS ? CHANNELS : value_of(chunks) * LANES;
    const int channel = CHANNELS == LANES ? 0 : divmod(&image, chunks) * LANES, x = divmod(&image, width);
    const int top = divmod(&image, blocks) * ROWS, front = divmod(&image, slabs) * slab;
    const index_t pitch = size.x * channels, out_pitch = value_of(width) * channels;
    const int left = x - before.x, upper = top - before.y;

    global const float *down = shares + (ADJOINT ? size.z : depth), *across = down + (ADJOINT ? size.y : height);
    float column_weights[TAPS_X], row_weights[SPAN], areas[ROWS];
    if (ADJOINT) {
        UNROLLED for (int k = 0; k < TAPS_X; k++)
            column_weights[k] = across[clamp(left + k, 0, size.x - 1)];
        UNROLLED for (int j = 0; j < SPAN; j++)
            row_weights[j] = down[clamp(upper + j, 0, size.y - 1)];
    } else {
        UNROLLED for (int r = 0; r < ROWS; r++)
            areas[r] = down[min(top + r, height - 1)] * across[x];
    }

    V planes[TAPS_Z][ROWS];
    UNROLLED for (int i = 0; i < TAPS_Z; i++)
        UNROLLED for (int r = 0; r < ROWS; r++)
            planes[i][r] = 0;
    const int back = min(front + slab, depth);
    const index_t corner = (image * size.z * size.y + upper) * pitch + left * channels + channel;
    V values[SPAN][TAPS_X];
    read_plane(values, source, corner, front - before.z, upper, left, size, channels);
    ROLLED for (int z = front - (TAPS_Z - 1); z < back; z++) { /* z is the output that this plane completes */
        const int plane = z + TAPS_Z - 1 - before.z;
        const float factor = shares[ADJOINT ? clamp(plane, 0, size.z - 1) : max(z, 0)];
        V rows[SPAN];
        UNROLLED for (int j = 0; j < SPAN; j++) {
            rows[j] = ADJOINT ? values[j][0] * column_weights[0] : values[j][0];
            UNROLLED for (int k = 1; k < TAPS_X; k++)
                rows[j] += ADJOINT ? values[j][k] * column_weights[k] : values[j][k];
            rows[j] = ADJOINT ? rows[j] * row_weights[j] : rows[j];
        }
        /* The next plane is on its way while this one is summed and stored. */
        read_plane(values, source, corner, z + 1 < back ? plane + 1 : -1, upper, left, size, channels);
        const index_t target = ((image * depth + z) * height + top) * out_pitch + x * channels + channel;
        UNROLLED for (int r = 0; r < ROWS; r++) {
            V sum = rows[r];
            UNROLLED for (int j = 1; j < TAPS_Y; j++)
                sum += rows[r + j];
            UNROLLED for (int i = 1; i < TAPS_Z; i++)
                planes[i - 1][r] = planes[i][r];
            sum = planes[TAPS_Z - 1][r] = ADJOINT ? sum * factor : sum;
            UNROLLED for (int i = 0; i < TAPS_Z - 1; i++)
                sum += planes[i][r];
            if (z >= front && top + r < height)
                STORE(float, out + (target + r * out_pitch), ADJOINT ? sum : sum * (areas[r] * factor));
        }
    }
}
