/* The backward pass of a sliding maximum, given each window's argmax: the index of a tap. Anyone may
 * pass these indices, so each is checked before it is used. */
#include <stdlib.h>

#include "kernels/shared/window.h"

TK_PARAMS(argmax_params, WINDOW_FIELDS, argmax_dtype, stream);
TK_BUFFERS(scatter_buffers,
    float *out TK_LENGTH(batch * d_size * h_size * w_size * channels);
    const float *dy TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(argmax_dtype) *argmax TK_LENGTH(batch * d_out * h_out * w_out * channels););
TK_BUFFERS(tap_sum_buffers,
    float *out TK_LENGTH(d_taps * h_taps * w_taps * channels);
    const float *dy TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(argmax_dtype) *argmax TK_LENGTH(batch * d_out * h_out * w_out * channels););

typedef struct {
    const argmax_params *p;
    void *out;
    const float *dy;
    const void *argmax;
    i64 blocks, period; /* the fewest elements that are whole pixels and whole vectors, or 0 for no tiles */
} argmax_job;

TK_INLINE uint64_t argmax_at(const void *argmax, i64 i, i64 dtype) {
    return dtype == TK_U8 ? ((const uint8_t *)argmax)[i] : ((const uint32_t *)argmax)[i];
}

TK_INLINE vi load_argmax(const void *argmax, i64 i, i64 dtype) {
    return dtype == TK_U8 ? vi_load_u8((const uint8_t *)argmax + i) : vi_load((const int32_t *)argmax + i);
}

/* dx[i] += dy[i] wherever argmax[i] is `tap`. */
TK_INLINE void add_where_argmax(float *dx, const float *dy, const void *argmax, i64 count, i64 tap, i64 dtype) {
    const vi wanted = vi_splat((int32_t)tap);
    i64 i = 0;
    for (; i + VL <= count; i += VL)
        vf_store(dx + i,
                 vf_add(vf_load(dx + i), vf_keep(vi_eq(load_argmax(argmax, i, dtype), wanted), vf_load(dy + i))));
    for (; i < count; i++) dx[i] += argmax_at(argmax, i, dtype) == (uint64_t)tap ? dy[i] : 0;
}

/* Adds to pixels [left, right) of an input row what one output row sends through taps [first, first + w_taps),
 * a tap at a time. */
TK_INLINE void gather_by_tap(float *dx, const float *dy, const void *argmax, const argmax_params *p, i64 first, i64 left,
                             i64 right, i64 dtype) {
    const i64 channels = p->channels;
    for (i64 t = 0; left < right && t < p->w_taps; t++) {
        const i64 shift = t * p->w_dilation - p->w_before;
        const i64 from = shift < left ? tk_ceil_div(left - shift, p->w_stride) : 0;
        const i64 to = shift < right ? tk_min(p->w_out, tk_ceil_div(right - shift, p->w_stride)) : 0;
        const i64 run = p->w_stride == 1 ? to - from : 1;
        for (i64 x = from; x < to; x += run)
            add_where_argmax(dx + (x * p->w_stride + shift) * channels, dy + x * channels,
                             element(argmax, x * channels, dtype), run * channels, first + t, dtype);
    }
}

/* The same for the whole row, which holds floats, or doubles if `wide`. */
TK_INLINE void gather_row(void *dx, const float *dy, const void *argmax, const argmax_params *p, i64 first, int wide,
                          i64 dtype) {
    const i64 channels = p->channels;
    if (!wide && p->w_taps <= 2 * VL && (p->w_stride == 1 || channels >= VL)) {
        gather_by_tap(dx, dy, argmax, p, first, 0, p->w_size, dtype);
        return;
    }
    /* An argmax is unpredictable, so one that belongs to another row is sent to `spill`, not branched on. */
    union {
        float narrow;
        double wide;
    } spill = {.wide = 0};
    for (i64 x = 0, i = 0; x < p->w_out; x++)
        for (i64 c = 0; c < channels; c++, i++) {
            const uint64_t t = argmax_at(argmax, i, dtype) - (uint64_t)first;
            const uint64_t column = (uint64_t)(x * p->w_stride - p->w_before) + t * (uint64_t)p->w_dilation;
            const uintptr_t here = -(uintptr_t)((t < (uint64_t)p->w_taps) & (column < (uint64_t)p->w_size));
            const uintptr_t offset = (uintptr_t)(column * (uint64_t)channels + (uint64_t)c);
            const uintptr_t target = (uintptr_t)dx + (wide ? sizeof(double) : sizeof(float)) * offset;
            const uintptr_t chosen = (target & here) | ((uintptr_t)&spill & ~here);
            if (wide) *(double *)chosen += dy[i];
            else *(float *)chosen += dy[i];
        }
}

/* An output element that may send its dy to the first of a run of inputs, and the tap by which it would. */
typedef struct {
    i64 at, tap;
} sender;

enum { SENDER_RUN = 4 * VL, MOST_SENDERS = 255, AHEAD = 2048 /* bytes */ };

/* At stride 1, `count` >= SENDER_RUN inputs that have the same senders. Their sums stay in registers. */
TK_NOINLINE void gather_inner(float *dx, const argmax_job *job, const sender *senders, i64 sender_count, i64 count) {
    const float *dy = job->dy;
    const uint8_t *argmax = job->argmax;
    const i64 newest = sender_count ? senders->at : 0; /* the lowest tap pairs with the last row */
    const int stream = job->p->stream && fills_lines(dx, 4 * count);
    for (i64 i = 0, last = count - SENDER_RUN;; i = tk_min(i + SENDER_RUN, last)) {
        vf sums[4];
        TK_UNROLL for (int v = 0; v < 4; v++) sums[v] = vf_zero();
        fetch_at(argmax, newest + i + AHEAD / 4);
        TK_UNROLL for (int k = 0; k < SENDER_RUN; k += 16) fetch_at(dy, 4 * (newest + i + k) + AHEAD);
        for (const sender *s = senders; s < senders + sender_count; s++) {
            const vi wanted = vi_splat((int32_t)s->tap);
            TK_UNROLL for (int v = 0; v < 4; v++) {
                const i64 at = s->at + i + v * VL;
                sums[v] = vf_add(sums[v], vf_keep(vi_eq(vi_load_u8(argmax + at), wanted), vf_load(dy + at)));
            }
        }
        TK_UNROLL for (int v = 0; v < 4; v++) put_vector(dx + i + v * VL, vf_bits(sums[v]), stream, AHEAD);
        if (i == last) return;
    }
}

/* The output that reads `input` through tap `t`, or -1. */
TK_INLINE i64 reader(axis a, i64 input, i64 t) {
    const i64 position = input + a.before - t * a.dilation;
    return position >= 0 && position % a.stride == 0 && position / a.stride < a.out ? position / a.stride : -1;
}

/* The next tap after `t` that could pair `input` with an output. A stride may be far longer than the input. */
TK_INLINE i64 next_tap(axis a, i64 input, i64 t) {
    if (a.stride <= a.dilation) return t + 1;
    const i64 rest = (input + a.before - t * a.dilation) % a.stride;
    return t + tk_ceil_div(rest ? rest : a.stride, a.dilation);
}

/* A bound on the outputs that read one input. */
TK_INLINE i64 most_readers(axis a) { return tk_min(tk_min(a.out, a.taps), (a.taps - 1) * a.dilation / a.stride + 1); }

enum { LONG_SUM = 1024 }; /* a float32 sum of more terms than this can be off in its fifth digit */

TK_INLINE int has_long_sums(const argmax_params *p) {
    return most_readers(AXIS(p, d)) * most_readers(AXIS(p, h)) * most_readers(AXIS(p, w)) > LONG_SUM;
}

/* The taps through which some output may read `input`. */
TK_INLINE tap_range reading_taps(axis a, i64 input) {
    const i64 past_last = input + a.before - (a.out - 1) * a.stride;
    const tap_range r = {past_last > 0 ? tk_ceil_div(past_last, a.dilation) : 0,
                         tk_min(a.taps, (input + a.before) / a.dilation + 1), 0};
    return r;
}

static void scatter_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const argmax_job *job = context;
    const argmax_params *p = job->p;
    const i64 size = p->w_size * p->channels;
    const int wide = has_long_sums(p);
    double *sums = scratch;
    /* Pixels [left, right) of a row are read through every tap across. */
    const i64 left = tk_max((p->w_taps - 1) * p->w_dilation - p->w_before, 0);
    const i64 right = tk_min(p->w_size, p->w_out - p->w_before), inner = (right - left) * p->channels;
    const int has_inner = p->w_stride == 1 && p->argmax_dtype == TK_U8 && p->w_taps <= 2 * VL && inner >= SENDER_RUN &&
                          p->d_taps * p->h_taps * p->w_taps <= MOST_SENDERS;
    sender senders[MOST_SENDERS];
    for (i64 item = begin; item < end; item++) {
        const i64 y = item % p->h_size, z = item / p->h_size % p->d_size, image = item / p->h_size / p->d_size;
        const tap_range deep = reading_taps(AXIS(p, d), z), down = reading_taps(AXIS(p, h), y);
        float *dx = (float *)job->out + item * size;
        i64 sender_count = 0;
        if (wide) {
            memset(sums, 0, (size_t)size * sizeof(double));
        } else {
            const i64 cleared = has_inner ? left * p->channels : size, skipped = has_inner ? cleared + inner : size;
            memset(dx, 0, (size_t)cleared * sizeof(float));
            memset(dx + skipped, 0, (size_t)(size - skipped) * sizeof(float));
        }
        for (i64 d = deep.first; d < deep.end; d = next_tap(AXIS(p, d), z, d)) {
            const i64 plane = reader(AXIS(p, d), z, d);
            for (i64 h = down.first; plane >= 0 && h < down.end; h = next_tap(AXIS(p, h), y, h)) {
                const i64 row = reader(AXIS(p, h), y, h), first = (d * p->h_taps + h) * p->w_taps;
                if (row < 0) continue;
                const i64 at = ((image * p->d_out + plane) * p->h_out + row) * p->w_out * p->channels;
                const void *argmax = element(job->argmax, at, p->argmax_dtype);
                if (has_inner) {
                    gather_by_tap(dx, job->dy + at, argmax, p, first, 0, left, TK_U8);
                    gather_by_tap(dx, job->dy + at, argmax, p, first, right, p->w_size, TK_U8);
                    for (i64 t = 0; t < p->w_taps; t++)
                        senders[sender_count++] =
                            (sender){at + (left + p->w_before - t * p->w_dilation) * p->channels, first + t};
                } else if (wide) gather_row(sums, job->dy + at, argmax, p, first, 1, TK_I32); /* so many taps need int32 */
                else if (p->argmax_dtype == TK_U8) gather_row(dx, job->dy + at, argmax, p, first, 0, TK_U8);
                else gather_row(dx, job->dy + at, argmax, p, first, 0, TK_I32);
            }
        }
        if (has_inner) gather_inner(dx + left * p->channels, job, senders, sender_count, inner);
        for (i64 i = 0; wide && i < size; i++) dx[i] = (float)sums[i];
    }
    tk_stream_fence();
}

static int window_scatter(const void *params, const void *buffers) {
    const argmax_params *p = params;
    const scatter_buffers *b = buffers;
    const argmax_job job = {.p = p, .out = b->out, .dy = b->dy, .argmax = b->argmax};
    const i64 size = p->w_size * p->channels, scratch = has_long_sums(p) ? size * (i64)sizeof(double) : 0;
    return tk_parallel_for(p->batch * p->d_size * p->h_size, tk_grain(2 * size), scratch, scatter_rows, &job);
}

/* Each block of pixels has sums of its own, with one more tap for "none". */
TK_INLINE void sum_block(double *sums, const argmax_job *job, i64 begin, i64 end, uint64_t taps, i64 dtype) {
    const i64 channels = job->p->channels;
    const float *dy = job->dy;
    const void *argmax = job->argmax;
    for (i64 i = begin * channels; i < end * channels;)
        for (i64 c = 0; c < channels; c++, i++) {
            const uint64_t t = argmax_at(argmax, i, dtype);
            sums[(i64)(t < taps ? t : taps) * channels + c] += dy[i];
        }
}

/* With few taps, trying each on whole vectors beats following the argmax. A tile is TILE vectors that start at the
 * same channel. Only TILES_PER_SUM of them add up in float32, before they join the doubles. */
enum { TILE = VL == 16 ? 8 : 4, TILES_PER_SUM = 16, LONGEST_PERIOD = 1024 };

/* Does whole tiles of the pixels from `begin`, and returns where they end. `partial` holds `period` floats per tap. */
static i64 sum_tiles(double *sums, float *partial, const argmax_job *job, i64 begin, i64 end, i64 taps) {
    const i64 channels = job->p->channels, period = job->period, tile_pixels = TILE * period / channels;
    while (end - begin >= tile_pixels) {
        memset(partial, 0, (size_t)(taps * period) * sizeof(float));
        for (int n = 0; n < TILES_PER_SUM && end - begin >= tile_pixels; n++, begin += tile_pixels)
            for (i64 offset = 0; offset < period; offset += VL) {
                const float *dy = job->dy + begin * channels;
                const uint8_t *argmax = (const uint8_t *)job->argmax + begin * channels;
                vf values[TILE];
                vi winners[TILE];
                TK_UNROLL for (int v = 0; v < TILE; v++) {
                    fetch_at(dy + offset * TILE + v * VL, 4 * TILE * period + AHEAD);
                    values[v] = vf_load(dy + offset + v * period);
                    winners[v] = vi_load_u8(argmax + offset + v * period);
                }
                for (i64 t = 0; t < taps; t++) {
                    vf halves[2] = {vf_load(partial + t * period + offset), vf_zero()};
                    TK_UNROLL for (int v = 0; v < TILE; v++)
                        halves[v % 2] = vf_add(halves[v % 2], vf_keep(vi_eq(winners[v], vi_splat((int32_t)t)), values[v]));
                    vf_store(partial + t * period + offset, vf_add(halves[0], halves[1]));
                }
            }
        for (i64 i = 0; i < period; i += channels)
            for (i64 t = 0; t < taps; t++)
                for (i64 c = 0; c < channels; c++) sums[t * channels + c] += partial[t * period + i + c];
    }
    return begin;
}

static void sum_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const argmax_job *job = context;
    const argmax_params *p = job->p;
    const i64 taps = p->d_taps * p->h_taps * p->w_taps, size = (taps + 1) * p->channels;
    const i64 pixels = p->batch * p->d_out * p->h_out * p->w_out;
    for (i64 block = begin; block < end; block++) {
        const i64 to = pixels * (block + 1) / job->blocks;
        i64 from = pixels * block / job->blocks;
        memset(scratch, 0, (size_t)size * sizeof(double));
        if (job->period) from = sum_tiles(scratch, (float *)((double *)scratch + size), job, from, to, taps);
        if (p->argmax_dtype == TK_U8) sum_block(scratch, job, from, to, (uint64_t)taps, TK_U8);
        else sum_block(scratch, job, from, to, (uint64_t)taps, TK_I32);
        memcpy((double *)job->out + block * size, scratch, (size_t)size * sizeof(double));
    }
}

static int window_tap_sum(const void *params, const void *buffers) {
    const argmax_params *p = params;
    const i64 taps = p->d_taps * p->h_taps * p->w_taps, size = (taps + 1) * p->channels;
    const i64 pixels = p->batch * p->d_out * p->h_out * p->w_out;
    /* The blocks depend on the shapes alone, so the sums do not depend on the thread count. */
    const i64 blocks = tk_max(1, tk_min(64, tk_min(pixels / (16 * taps), pixels * p->channels / 16384)));
    double *sums = malloc((size_t)(blocks * size) * sizeof(double));
    if (!sums) return TK_NO_MEMORY;
    const tap_sum_buffers *b = buffers;
    i64 period = p->channels;
    while (period % VL) period *= 2;
    if (p->argmax_dtype != TK_U8 || taps > 2 * VL || period > LONGEST_PERIOD) period = 0;
    const argmax_job job = {.p = p, .out = sums, .dy = b->dy, .argmax = b->argmax, .blocks = blocks, .period = period};
    const int status = tk_parallel_for(blocks, 1, 8 * size + 4 * taps * period, sum_blocks, &job);
    for (i64 i = 0; status == TK_OK && i < taps * p->channels; i++) {
        double total = 0;
        for (i64 block = 0; block < blocks; block++) total += sums[block * size + i];
        b->out[i] = (float)total;
    }
    free(sums);
    return status;
}

TK_EXPORT(morphology_argmax, TK_KERNEL(window_scatter, argmax_params, scatter_buffers),
          TK_KERNEL(window_tap_sum, argmax_params, tap_sum_buffers));
