/* box.cl for pixels of fewer than four channels, in rows whose length is a multiple of four.
 *
 * An item has four elements that lie side by side in a row, whichever pixels they belong to. Its
 * window reaches at most four more each way, BEFORE pixels of them to the left, so three aligned
 * reads cover it. `shares` has an entry for each element along the width, and starts with those. */

#include "shared/prefetch.cl"

#define SPAN (ROWS + TAPS_Y - 1)

typedef PASTE(T, 4) Quad;

/* The quads to the left, here and to the right, for each row of one plane. Padding gives zeros. */
INLINE void read_plane(float4 (*values)[3], global const Quad *source, index_t corner, int plane,
                       int upper, int quad, Axes3 size) {
    const bool exists = (uint)plane < (uint)size.z;
    const index_t first = corner + (index_t)(exists ? plane : 0) * size.x * size.y;
    UNROLLED for (int j = 0; j < SPAN; j++) {
        const bool row_inside = exists & ((uint)(upper + j) < (uint)size.y);
        global const Quad *row = source + (first + j * size.x);
        UNROLLED for (int k = -1; k < 2; k++)
            values[j][k + 1] = row_inside & ((uint)(quad + k) < (uint)size.x) ? convert_float4(row[k]) : (float4)0;
    }
}

/* The sum across the window for each of the four elements. */
INLINE float4 sum_across(const float4 *quads, const float4 *weights) {
    float line[12];
    UNROLLED for (int k = 0; k < 3; k++) {
        const float4 q = ADJOINT ? quads[k] * weights[k] : quads[k];
        line[4 * k] = q.x;
        line[4 * k + 1] = q.y;
        line[4 * k + 2] = q.z;
        line[4 * k + 3] = q.w;
    }
    float4 sum;
    UNROLLED for (int k = 0; k < TAPS_X; k++) {
        const int i = 4 + (k - BEFORE) * CHANNELS;
        const float4 tap = (float4)(line[i], line[i + 1], line[i + 2], line[i + 3]);
        sum = k ? sum + tap : tap;
    }
    return sum;
}

/* `width` and `size.x` count quads. */
kernel void box(global float4 *restrict out, global const T *restrict elements,
                global const float4 *restrict shares, index_t count, Divisor width, Divisor blocks,
                Divisor slabs, int slab, int depth, int height, Axes3 size, Axes3 before) {
    index_t image = get_global_id(0);
    if (image >= count)
        return;
    global const Quad *source = (global const Quad *)elements;
    const int quad = divmod(&image, width), top = divmod(&image, blocks) * ROWS, front = divmod(&image, slabs) * slab;
    const int upper = top - before.y, back = min(front + slab, depth);

    global const float *through = (global const float *)(shares + (ADJOINT ? size.x : value_of(width)));
    global const float *down = through + (ADJOINT ? size.z : depth);
    float4 across[3];
    float row_weights[SPAN];
    UNROLLED for (int k = 0; k < 3; k++)
        across[k] = shares[ADJOINT ? clamp(quad + k - 1, 0, size.x - 1) : quad];
    UNROLLED for (int j = 0; j < SPAN; j++)
        row_weights[j] = down[ADJOINT ? clamp(upper + j, 0, size.y - 1) : min(top + j, height - 1)];

    float4 planes[TAPS_Z][ROWS], values[SPAN][3];
    UNROLLED for (int i = 0; i < TAPS_Z; i++)
        UNROLLED for (int r = 0; r < ROWS; r++)
            planes[i][r] = 0;
    const index_t corner = (image * size.z * size.y + upper) * size.x + quad;
    read_plane(values, source, corner, front - before.z, upper, quad, size);
    ROLLED for (int z = front - (TAPS_Z - 1); z < back; z++) {
        const int plane = z + TAPS_Z - 1 - before.z;
        const float factor = through[ADJOINT ? clamp(plane, 0, size.z - 1) : max(z, 0)];
        float4 rows[SPAN];
        UNROLLED for (int j = 0; j < SPAN; j++)
            rows[j] = sum_across(values[j], across) * (ADJOINT ? row_weights[j] * factor : 1);
        read_plane(values, source, corner, z + 1 < back ? plane + 1 : -1, upper, quad, size);
        if (z + 2 < back && plane + 2 < size.z) { /* the plane after the one that was just asked for */
            const index_t first_row = (image * size.z + max(plane + 2, 0)) * size.y;
            UNROLLED for (int j = 0; j < ROWS; j++)
                fetch_line(source + (first_row + min(top + j, size.y - 1)) * size.x + min(quad, size.x - 1));
        }
        const index_t target = ((image * depth + z) * height + top) * value_of(width) + quad;
        UNROLLED for (int r = 0; r < ROWS; r++) {
            float4 sum = rows[r];
            UNROLLED for (int j = 1; j < TAPS_Y; j++)
                sum += rows[r + j];
            UNROLLED for (int i = 1; i < TAPS_Z; i++)
                planes[i - 1][r] = planes[i][r];
            planes[TAPS_Z - 1][r] = sum;
            UNROLLED for (int i = 0; i < TAPS_Z - 1; i++)
                sum += planes[i][r];
            if (z >= front && top + r < height)
                out[target + r * value_of(width)] = ADJOINT ? sum : sum * (across[1] * (row_weights[r] * factor));
        }
    }
}
