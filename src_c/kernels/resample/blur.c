/* A symmetric separable filter that is the same at every pixel, with the image mirrored about its edge.
 *
 * Four output rows share each load of the vertical pass, and the horizontal pass runs along the flattened
 * row. Rows of any length add their taps in the same order, so a part of an image has the bits of the whole. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

/* Neither radius is more than its side. */
TK_PARAMS(blur_params, batch, height, width, channels, dtype, radius_y, radius_x);
TK_BUFFERS(blur_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * height * width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * height * width * channels);
    const float *down TK_LENGTH(2 * radius_y + 1);
    const float *across TK_LENGTH(2 * radius_x + 1););

enum { ROWS = 4, STEP = 4 * VL };

typedef struct {
    const blur_params *p;
    void *out;
    const void *images;
    const float *down, *across; /* 2 * radius + 1 weights each */
    i64 values, margin, pitch;  /* floats in a row, on either side of it in scratch, and between rows there */
} blur_job;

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

/* Values [from, end) of ROWS output rows. `ahead` is how many bytes later the next block's new rows lie. */
TK_INLINE void blur_down(const blur_job *job, const void *const *rows, i64 from, i64 end, i64 ahead, float *out,
                         i64 dtype) {
    const i64 taps = 2 * job->p->radius_y + 1, pitch = job->pitch;
    const float *weights = job->down;
    for (i64 i = from; i < end; i += 2 * VL) {
        i = tk_min(i, end - 2 * VL);
        vf sums[ROWS][2];
        TK_UNROLL for (int r = 0; r < ROWS; r++) sums[r][0] = sums[r][1] = vf_zero();
        TK_UNROLL for (int t = 0; t < ROWS - 1; t++) add_row(sums, rows, weights, t, i, 0, t, dtype);
        for (i64 t = ROWS - 1; t < taps; t++) add_row(sums, rows, weights, t, i, 0, ROWS - 1, dtype);
        TK_UNROLL for (int t = 0; t < ROWS - 1; t++) add_row(sums, rows, weights, taps + t, i, t + 1, ROWS - 1, dtype);
        TK_UNROLL for (int r = 0; r < ROWS; r++) {
            vf_store(out + r * pitch + i, sums[r][0]);
            vf_store(out + r * pitch + i + VL, sums[r][1]);
            tk_prefetch(BYTES(element(rows[taps - 1 + r], i, dtype)) + ahead);
        }
    }
}

/* The vertical pass for rows that are shorter than two vectors, or for a single tap. */
TK_INLINE void blur_down_simply(const blur_job *job, const void *const *rows, float *out, i64 dtype) {
    const i64 taps = 2 * job->p->radius_y + 1;
    for (i64 i = 0; i < job->values; i += VL) {
        const i64 lanes = tk_min(VL, job->values - i);
        vf sums[ROWS];
        TK_UNROLL for (int r = 0; r < ROWS; r++) sums[r] = vf_zero();
        for (i64 t = 0; t < taps + ROWS - 1; t++) {
            const vf x = lanes == VL ? load_as_float(rows[t], i, dtype) : load_n_as_float(rows[t], i, lanes, dtype);
            TK_UNROLL for (int r = 0; r < ROWS; r++)
                if (r <= t && t - r < taps) sums[r] = vf_fma(x, vf_splat(job->down[t - r]), sums[r]);
        }
        TK_UNROLL for (int r = 0; r < ROWS; r++) vf_store(out + r * job->pitch + i, sums[r]);
    }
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

static void blur_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const blur_job *job = context;
    const blur_params *p = job->p;
    const i64 blocks = tk_ceil_div(p->height, ROWS), values = job->values;
    float *between = (float *)scratch + job->margin;
    const void **rows = (const void **)((float *)scratch + ROWS * job->pitch);
    /* Lanes past a short row are computed and dropped. Stale bits there could be slow subnormals. */
    if (values < STEP) memset(scratch, 0, (size_t)(ROWS * job->pitch) * sizeof(float));
    for (i64 item = begin; item < end; item++) {
        const i64 top = item / blocks * p->height, y = item % blocks * ROWS;
        const i64 ahead = y + p->radius_y + 2 * ROWS <= p->height ? ROWS * values * tk_itemsize(p->dtype) : 0;
        for (i64 t = 0; t < 2 * p->radius_y + ROWS; t++)
            rows[t] = element(job->images, (top + mirrored(y + t - p->radius_y, p->height)) * values, p->dtype);
        if (values < 2 * VL || !p->radius_y) FOR_DTYPE(T, p->dtype, blur_down_simply(job, rows, between, T));
        else FOR_DTYPE(T, p->dtype, blur_down(job, rows, 0, values, ahead, between, T));
        if (values < STEP) {
            void *out = out_element(job->out, (top + y) * values, p->dtype);
            for (i64 r = 0; r < ROWS; r++) mirror_margins(job, between + r * job->pitch);
            FOR_DTYPE(T, p->dtype, blur_across_short(job, between, tk_min(ROWS, p->height - y), out, T));
            continue;
        }
        for (i64 r = 0; r < tk_min(ROWS, p->height - y); r++) {
            void *out = out_element(job->out, (top + y + r) * values, p->dtype);
            mirror_margins(job, between + r * job->pitch);
            FOR_DTYPE(T, p->dtype, blur_across(job, between + r * job->pitch, 0, values, out, T));
        }
    }
}

static int blur(const void *params, const void *buffers) {
    const blur_params *p = params;
    const i64 values = p->width * p->channels, margin = tk_round_up(p->radius_x * p->channels, 16);
    const blur_buffers *b = buffers;
    const blur_job job = {.p = p, .out = b->out, .images = b->images, .down = b->down, .across = b->across,
                          .values = values, .margin = margin, .pitch = tk_round_up(values, 16) + 2 * margin};
    const i64 scratch = ROWS * job.pitch * (i64)sizeof(float) + (2 * p->radius_y + ROWS) * (i64)sizeof(void *);
    const i64 grain = tk_grain(ROWS * values * (p->radius_x + p->radius_y + 2) / 4);
    return tk_parallel_for(p->batch * tk_ceil_div(p->height, ROWS), grain, scratch, blur_blocks, &job);
}

TK_EXPORT(resample_blur, TK_KERNEL(blur, blur_params, blur_buffers));
