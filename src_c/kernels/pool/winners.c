/* Which tap of each window holds its first NaN, or else its first maximum, one window at a time. This is for the
 * dtypes that morphology/dilation.c leaves, and for rows that are too short to pay for its staging. */
#include "kernels/shared/window.h"

TK_PARAMS(winners_params, WINDOW_FIELDS, dtype, out_dtype);
TK_BUFFERS(winners_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * d_size * h_size * w_size * channels););

typedef struct {
    const winners_params *p;
    const winners_buffers *b;
} winners_job;

/* An integer in the order of the values, in which both zeros are equal and every NaN is the largest. */
TK_INLINE i64 key_at(const void *x, i64 at, i64 dtype) {
    if (dtype == TK_I64) return ((const i64 *)x)[at];
    if (dtype == TK_I32) return ((const int32_t *)x)[at];
    if (dtype != TK_F32 && dtype != TK_F64) return (i64)load_one(x, at, dtype);
    const double value = dtype == TK_F32 ? ((const float *)x)[at] : ((const double *)x)[at];
    i64 bits;
    memcpy(&bits, &value, sizeof bits);
    const i64 size = bits & INT64_MAX;
    return value != value ? INT64_MAX : bits < 0 ? -size : size;
}

/* One row of outputs. A winner is unpredictable, so no branch depends on it. */
TK_INLINE void find_winners(const winners_job *job, i64 row, i64 image, tap_range deep, tap_range down, i64 dtype) {
    const winners_params *p = job->p;
    const i64 channels = p->channels;
    for (i64 column = 0, at = row * p->w_out * channels; column < p->w_out; column++) {
        const tap_range across = valid_taps(AXIS(p, w), column);
        const int has_taps = deep.first < deep.end && down.first < down.end && across.first < across.end;
        for (i64 c = 0; c < channels; c++, at++) {
            i64 best = INT64_MIN, winner = has_taps ? (deep.first * p->h_taps + down.first) * p->w_taps + across.first : -1;
            for (i64 d = deep.first; d < deep.end; d++)
                for (i64 h = down.first; h < down.end; h++) {
                    const i64 plane = image * p->d_size + deep.origin + d * p->d_dilation;
                    const i64 start = (plane * p->h_size + down.origin + h * p->h_dilation) * p->w_size;
                    for (i64 w = across.first; w < across.end; w++) {
                        const i64 key = key_at(job->b->x, (start + (across.origin + w * p->w_dilation)) * channels + c, dtype);
                        winner += ((d * p->h_taps + h) * p->w_taps + w - winner) & -(i64)(key > best);
                        best = tk_max(best, key);
                    }
                }
            if (p->out_dtype == TK_U8) ((uint8_t *)job->b->out)[at] = (uint8_t)winner;
            else ((int32_t *)job->b->out)[at] = (int32_t)winner;
        }
    }
}

static void winners_range(const void *context, i64 begin, i64 end, void *scratch) {
    const winners_job *job = context;
    const winners_params *p = job->p;
    i64 y = begin % p->h_out, z = begin / p->h_out % p->d_out, image = begin / p->h_out / p->d_out;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        const tap_range deep = valid_taps(AXIS(p, d), z), down = valid_taps(AXIS(p, h), y);
        if (p->dtype == TK_F64) find_winners(job, row, image, deep, down, TK_F64);
        else find_winners(job, row, image, deep, down, p->dtype);
        if (++y < p->h_out) continue;
        y = 0;
        if (++z == p->d_out) z = 0, image++;
    }
}

static int window_winners(const void *params, const void *buffers) {
    const winners_job job = {params, buffers};
    const winners_params *p = params;
    return tk_parallel_for(p->batch * p->d_out * p->h_out, tk_grain(16 * p->w_out * p->channels), 0, winners_range, &job);
}

TK_EXPORT(pool_winners, TK_KERNEL(window_winners, winners_params, winners_buffers));
