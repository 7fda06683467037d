/* A symmetric separable filter that is the same at every pixel, with the image mirrored about its edge.
 *
 * Four output rows share each load of the vertical pass, and the horizontal pass runs along the flattened
 * row. Rows of any length add their taps in the same order, so a part of an image has the bits of the whole.
 *
 * A volume is first blurred along its depth, by the same pass on four slices at a time. Those rows wait in a
 * ring, as floats, for the passes within each slice. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

/* No radius is more than its side. */
TK_PARAMS(blur_params, batch, depth, height, width, channels, dtype, radius_z, radius_y, radius_x, stream);
TK_BUFFERS(blur_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * depth * height * width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * depth * height * width * channels);
    const float *through TK_LENGTH(2 * radius_z + 1);
    const float *down TK_LENGTH(2 * radius_y + 1);
    const float *across TK_LENGTH(2 * radius_x + 1););

enum { ROWS = 4, STEP = 4 * VL };

typedef struct {
    const blur_params *p;
    void *out;
    const void *images;
    const float *through, *down, *across; /* 2 * radius + 1 weights each */
    i64 values, margin, pitch;  /* floats in a row, on either side of it in scratch, and between rows there */
    i64 ring_rows, ring_pitch;  /* of each slice in a volume's ring */
} blur_job;

/* A pass from `taps + ROWS - 1` rows to ROWS rows that are `pitch` floats apart. */
typedef struct {
    const float *weights;
    i64 taps, pitch;
} vertical;

TK_INLINE i64 mirrored(i64 i, i64 size) { return i < 0 ? -1 - i : i < size ? i : tk_max(2 * size - 1 - i, 0); }

/* Adds input row t to the sums of output rows [first, last]. */
TK_INLINE void add_row(vf sums[ROWS][2], const void *const *rows, const float *weights, i64 t, i64 i, int first,
                       int last, i64 dtype) {
    const vf a = load_as_float(rows[t], i, dtype), b = load_as_float(rows[t], i + VL, dtype);
    TK_UNROLL for (int r = first; r <= last; r++) {
        const vf weight = vf_splat(weights[t - r]);
        sums[r][0] = vf_fma(a, weight, sums[r][0]);
        sums[r][1] = vf_fma(b, weight, sums[r][1]);
    }
}

/* ROWS output rows of `end` values. `ahead` is how many bytes later the next block's new rows lie. */
TK_INLINE void blur_down(vertical pass, const void *const *rows, i64 end, i64 ahead, float *out, i64 dtype) {
    const i64 taps = pass.taps, pitch = pass.pitch;
    const float *weights = pass.weights;
    for (i64 i = 0; i < end; i += 2 * VL) {
        i = tk_min(i, end - 2 * VL);
        vf sums[ROWS][2];
        TK_UNROLL for (int r = 0; r < ROWS; r++) sums[r][0] = sums[r][1] = vf_zero();
        TK_UNROLL for (int t = 0; t < ROWS - 1; t++) add_row(sums, rows, weights, t, i, 0, t, dtype);
        for (i64 t = ROWS - 1; t < taps; t++) add_row(sums, rows, weights, t, i, 0, ROWS - 1, dtype);
        TK_UNROLL for (int t = 0; t < ROWS - 1; t++) add_row(sums, rows, weights, taps + t, i, t + 1, ROWS - 1, dtype);
        TK_UNROLL for (int r = 0; r < ROWS; r++) {
            vf_store(out + r * pitch + i, sums[r][0]);
            vf_store(out + r * pitch + i + VL, sums[r][1]);
            TK_UNROLL for (int line = 0; line < 2 * VL * tk_itemsize(dtype); line += 64)
                fetch_at(element(rows[taps - 1 + r], i, dtype), ahead + line);
        }
    }
}

/* The vertical pass for rows that are shorter than two vectors, or for a single tap. */
TK_INLINE void blur_down_simply(vertical pass, const void *const *rows, i64 end, float *out, i64 dtype) {
    const i64 taps = pass.taps;
    for (i64 i = 0; i < end; i += VL) {
        const i64 lanes = tk_min(VL, end - i);
        vf sums[ROWS];
        TK_UNROLL for (int r = 0; r < ROWS; r++) sums[r] = vf_zero();
        for (i64 t = 0; t < taps + ROWS - 1; t++) {
            const vf x = lanes == VL ? load_as_float(rows[t], i, dtype) : load_n_as_float(rows[t], i, lanes, dtype);
            TK_UNROLL for (int r = 0; r < ROWS; r++)
                if (r <= t && t - r < taps) sums[r] = vf_fma(x, vf_splat(pass.weights[t - r]), sums[r]);
        }
        TK_UNROLL for (int r = 0; r < ROWS; r++) vf_store(out + r * pass.pitch + i, sums[r]);
    }
}

TK_NOINLINE void blur_vertically(vertical pass, const void *const *rows, i64 values, i64 ahead, float *out, i64 dtype) {
    if (values < 2 * VL || pass.taps == 1) FOR_DTYPE(T, dtype, blur_down_simply(pass, rows, values, out, T));
    else FOR_DTYPE(T, dtype, blur_down(pass, rows, values, ahead, out, T));
}

/* The sum of two large floats could overflow where their mean does not. */
TK_INLINE vf add_pair(vf sum, vf a, vf b, vf weight, i64 dtype) {
    return dtype == TK_F32 ? vf_add(sum, vf_fma(a, weight, vf_mul(b, weight))) : vf_fma(vf_add(a, b), weight, sum);
}

/* The horizontal pass for `count` <= ROWS rows that are shorter than STEP. */
TK_INLINE void blur_across_short(const blur_job *job, const float *rows, i64 count, void *out, i64 dtype) {
    const i64 radius = job->p->radius_x, channels = job->p->channels, pitch = job->pitch;
    const float *weights = job->across + radius;
    for (i64 i = 0; i < job->values; i += VL) {
        vf sums[ROWS];
        TK_UNROLL for (int r = 0; r < ROWS; r++) sums[r] = vf_mul(vf_load(rows + r * pitch + i), vf_splat(weights[0]));
        for (i64 t = 1; t <= radius; t++)
            TK_UNROLL for (int r = 0; r < ROWS; r++) {
                const float *centre = rows + r * pitch + i;
                sums[r] = add_pair(sums[r], vf_load(centre - t * channels), vf_load(centre + t * channels),
                                   vf_splat(weights[t]), dtype);
            }
        TK_UNROLL for (int r = 0; r < ROWS; r++)
            if (r < count) store_n_from_float(out, r * job->values + i, sums[r], tk_min(VL, job->values - i), dtype);
    }
}

/* Values [from, end) of one output row, from a row that has its mirrored margins. */
TK_INLINE void blur_across(const blur_job *job, const float *row, i64 from, i64 end, void *out, i64 dtype) {
    const i64 radius = job->p->radius_x, channels = job->p->channels;
    const float *weights = job->across + radius;
    const int stream = dtype == TK_F32 && job->p->stream && fills_lines(out, 4 * end);
    for (i64 i = from; i < end; i += STEP) {
        i = tk_min(i, end - STEP);
        const float *left = row + i, *right = left;
        vf sums[4];
        TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vf_mul(vf_load(left + k * VL), vf_splat(weights[0]));
        for (i64 t = 1; t <= radius; t++) {
            const vf weight = vf_splat(weights[t]);
            left -= channels;
            right += channels;
            TK_UNROLL for (int k = 0; k < 4; k++)
                sums[k] = add_pair(sums[k], vf_load(left + k * VL), vf_load(right + k * VL), weight, dtype);
        }
        if (dtype == TK_U8)
            vi_store((uint8_t *)out + i, vi_pack_u8(vf_round_int(sums[0]), vf_round_int(sums[1]), vf_round_int(sums[2]),
                                                    vf_round_int(sums[3])));
        else if (stream)
            TK_UNROLL for (int k = 0; k < 4; k++) vi_stream((float *)out + i + k * VL, vf_bits(sums[k]));
        else
            TK_UNROLL for (int k = 0; k < 4; k++) store_from_float(out, i + k * VL, sums[k], dtype);
    }
}

static void mirror_margins(const blur_job *job, float *row) {
    const i64 channels = job->p->channels;
    float *end = row + job->values;
    for (i64 at = 0; at < job->p->radius_x * channels; at += channels)
        for (i64 c = 0; c < channels; c++) {
            row[c - at - channels] = row[at + c];
            end[at + c] = end[c - at - channels];
        }
}

/* Output rows y to y + ROWS of a slice, from the `rows` that they read. */
static void blur_block(const blur_job *job, const void *const *rows, i64 rows_dtype, i64 ahead, i64 slice, i64 y,
                       float *between) {
    const blur_params *p = job->p;
    const i64 values = job->values, count = tk_min(ROWS, p->height - y);
    const vertical down = {job->down, 2 * p->radius_y + 1, job->pitch};
    void *out = out_element(job->out, (slice * p->height + y) * values, p->dtype);
    blur_vertically(down, rows, values, ahead, between, rows_dtype);
    if (values < STEP) {
        for (i64 r = 0; r < ROWS; r++) mirror_margins(job, between + r * job->pitch);
        FOR_DTYPE(T, p->dtype, blur_across_short(job, between, count, out, T));
        return;
    }
    for (i64 r = 0; r < count; r++) {
        mirror_margins(job, between + r * job->pitch);
        FOR_DTYPE(T, p->dtype,
                  blur_across(job, between + r * job->pitch, 0, values, out_element(out, r * values, T), T));
    }
    if (p->stream) tk_stream_fence();
}

/* A thread's scratch is the rows between the two passes of a slice, then the ring, then pointers to rows. */
TK_INLINE i64 scratch_floats(const blur_job *job) { return ROWS * (job->pitch + job->ring_rows * job->ring_pitch); }

TK_INLINE const void *input_row(const blur_job *job, i64 slice, i64 y) {
    return element(job->images, (slice * job->p->height + y) * job->values, job->p->dtype);
}

static void image_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const blur_job *job = context;
    const blur_params *p = job->p;
    const i64 blocks = tk_ceil_div(p->height, ROWS), values = job->values;
    const void **rows = (const void **)((float *)scratch + scratch_floats(job));
    /* Lanes past a short row are computed and dropped. Stale bits there could be slow subnormals. */
    if (values < STEP) memset(scratch, 0, (size_t)(ROWS * job->pitch) * sizeof(float));
    for (i64 item = begin; item < end; item++) {
        const i64 slice = item / blocks, y = item % blocks * ROWS;
        const i64 ahead = y + p->radius_y + 2 * ROWS <= p->height ? ROWS * values * tk_itemsize(p->dtype) : 0;
        for (i64 t = 0; t < 2 * p->radius_y + ROWS; t++)
            rows[t] = input_row(job, slice, mirrored(y + t - p->radius_y, p->height));
        blur_block(job, rows, p->dtype, ahead, slice, y, (float *)scratch + job->margin);
    }
}

/* An item is ROWS rows of ROWS slices. Row y of each slice is kept at y % ring_rows. */
static void volume_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const blur_job *job = context;
    const blur_params *p = job->p;
    const i64 blocks = tk_ceil_div(p->height, ROWS), slabs = tk_ceil_div(p->depth, ROWS);
    const i64 row_bytes = job->values * tk_itemsize(p->dtype);
    const vertical through = {job->through, 2 * p->radius_z + 1, job->ring_rows * job->ring_pitch};
    float *ring = (float *)scratch + ROWS * job->pitch;
    const void **rows = (const void **)((float *)scratch + scratch_floats(job));
    memset(scratch, 0, (size_t)(ROWS * job->pitch) * sizeof(float));
    for (i64 item = begin, ready = 0; item < end; item++) {
        const i64 front = item / blocks / slabs * p->depth, z = item / blocks % slabs * ROWS, y = item % blocks * ROWS;
        const i64 needed = tk_min(y + ROWS + p->radius_y, p->height);
        const i64 oldest = tk_max(y - p->radius_y, 0);
        if (item == begin || y == 0) ready = oldest;
        for (; ready < needed; ready++) {
            for (i64 t = 0; t < 2 * p->radius_z + ROWS; t++)
                rows[t] = input_row(job, front + mirrored(z + t - p->radius_z, p->depth), ready);
            blur_vertically(through, rows, job->values, row_bytes, ring + ready % job->ring_rows * job->ring_pitch,
                            p->dtype);
        }
        /* Only outputs past the last row would read before the oldest one. */
        for (i64 t = 0; t < 2 * p->radius_y + ROWS; t++)
            rows[t] = ring + tk_max(mirrored(y + t - p->radius_y, p->height), oldest) % job->ring_rows *
                                 job->ring_pitch;
        for (i64 slice = z; slice < tk_min(z + ROWS, p->depth); slice++) {
            blur_block(job, rows, TK_F32, 0, front + slice, y, (float *)scratch + job->margin);
            for (i64 t = 0; t < 2 * p->radius_y + ROWS; t++) rows[t] = (const float *)rows[t] + through.pitch;
        }
    }
}

static int blur(const void *params, const void *buffers) {
    const blur_params *p = params;
    const i64 values = p->width * p->channels, margin = tk_round_up(p->radius_x * p->channels, 16);
    const blur_buffers *b = buffers;
    const blur_job job = {.p = p, .out = b->out, .images = b->images,
                          .through = b->through, .down = b->down, .across = b->across,
                          .values = values, .margin = margin, .pitch = tk_round_up(values, 16) + 2 * margin,
                          .ring_rows = p->radius_z ? tk_min(2 * p->radius_y + ROWS, p->height) : 0,
                          .ring_pitch = tk_round_up(values, 16) + 16};
    const i64 pointers = 2 * tk_max(p->radius_y, p->radius_z) + ROWS, blocks = tk_ceil_div(p->height, ROWS);
    const i64 scratch = scratch_floats(&job) * (i64)sizeof(float) + pointers * (i64)sizeof(void *);
    const i64 work = ROWS * values * (p->radius_x + p->radius_y + p->radius_z + 2) / 4;
    if (!p->radius_z) return tk_parallel_for(p->batch * p->depth * blocks, tk_grain(work), scratch, image_blocks, &job);
    /* Each range starts by filling the ring. */
    const i64 grain = tk_max(tk_grain(ROWS * work), tk_min(p->radius_y, blocks));
    return tk_parallel_for(p->batch * tk_ceil_div(p->depth, ROWS) * blocks, grain, scratch, volume_blocks, &job);
}

TK_EXPORT(resample_blur, TK_KERNEL(blur, blur_params, blur_buffers));
