/* The sliding maximum of x + filter for any filter, and its argmax. With no filter it is
 * max pooling.
 *
 * Input rows are staged in a ring as floats, padded with -inf and split by the stride's phases. Every
 * tap is then one contiguous run over the flattened output row, whatever the channels or the stride.
 * Long rows go strip by strip, so that the ring stays in the nearest cache. */
#include <stdlib.h>

#include "kernels/shared/window.h"

/* With `argmax` the output holds tap indices, as uint8 or int32; otherwise it holds the maxima. */
TK_PARAMS(dilation_params, WINDOW_FIELDS, dtype, out_dtype, has_filter, argmax, stream);
TK_BUFFERS(dilation_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * d_size * h_size * w_size * channels);
    TK_OPTIONAL const float *filter TK_LENGTH(d_taps * h_taps * w_taps * channels););

enum { BLOCK = 8, SLACK = BLOCK * VL, PAIR_BLOCK = VL == 16 ? 8 : 4 /* vectors, as the registers allow */ };
enum { RING_FLOATS = 6144, SHORTEST_STRIP = 768 };

/* The argmax of a window without a candidate, in uint8 and in int32. All its bits are set. */
enum { NO_TAP_U8 = 255, NO_TAP_I32 = -1 };

/* Scratch that a thread, and that all threads together, may take whatever the size of the input. */
enum { THREAD_ALLOWANCE = 1 << 20, TEAM_ALLOWANCE = 32 << 20 };

/* From cheapest to dearest: no NaN about; NaN in the input; a tap that is -inf in some channels. */
enum { PLAIN, WITH_NAN, MASKED };

typedef struct {
    const dilation_params *p;
    void *out;
    const void *x;
    const float *filter;
    const float *patterns; /* per tap, its channels repeated so that a vector can start at any of them */
    const char *dropped;   /* per tap, whether it is -inf in every channel */
    i64 pattern_size, padded_width, phases, phase_size, slot_size, ring_rows;
    i64 period;      /* the fewest elements that are whole vectors, and whole pixels if there is a filter */
    i64 strip_width; /* in output pixels. The last strip also takes what is left over */
    int masked, pairs, streams;
} dilation_job;

/* Output pixels [first, first + width) of each row. */
typedef struct {
    i64 first, width;
} strip;

typedef struct {
    const float *values, *pattern;
    i64 index;
} tap;

typedef struct {
    i64 row; /* counted through the whole input */
    i64 has_nan;
} slot_label;

static void fill_lowest(float *out, i64 count) {
    for (i64 i = 0; i < count; i += VL) vf_store(out + i, vf_splat(-INFINITY));
}

/* Returns whether the row has a NaN. */
TK_INLINE int copy_as_float(float *out, const void *row, i64 count, i64 ahead, i64 dtype) {
    vm nan = vm_first(0);
    i64 i = 0;
    for (; i + 2 * VL <= count; i += 2 * VL) {
        const vf a = load_as_float(row, i, dtype), b = load_as_float(row, i + VL, dtype);
        TK_UNROLL for (int line = 0; line < 2 * VL * tk_itemsize(dtype); line += 64)
            fetch_at(element(row, i, dtype), ahead + line);
        vf_store(out + i, a);
        vf_store(out + i + VL, b);
        if (dtype == TK_F32) nan = vm_or(nan, vf_unordered(a, b));
    }
    for (; i < count; i += VL) {
        const vf a = load_n_as_float(row, i, tk_min(VL, count - i), dtype);
        vf_store(out + i, a);
        nan = vm_or(nan, vf_isnan(a));
    }
    return vm_any(nan);
}

/* The pixels of each phase that `width` outputs read. */
TK_INLINE i64 phase_width(const dilation_params *p, i64 width) {
    return width + (p->w_taps - 1) * p->w_dilation / p->w_stride;
}

static int stage_row(float *slot, const dilation_job *job, i64 row, strip s, float *work) {
    const dilation_params *p = job->p;
    const i64 channels = p->channels, pixels = phase_width(p, s.width), origin = s.first * p->w_stride - p->w_before;
    const i64 size = pixels * p->w_stride * channels, from = tk_min(tk_max(origin, 0), p->w_size);
    const i64 before = tk_min(tk_max(-origin, 0) * channels, size);
    const i64 count = tk_min((p->w_size - from) * channels, size - before);
    const i64 ahead = job->pairs ? 0 : tk_min(p->h_stride, p->h_size) * p->w_size * channels * tk_itemsize(p->dtype);
    const void *source = element(job->x, (row * p->w_size + from) * channels, p->dtype);
    float *padded = p->w_stride == 1 ? slot : work;
    int has_nan;
    fill_lowest(padded, before);
    FOR_DTYPE(T, p->dtype, has_nan = copy_as_float(padded + before, source, count, ahead, T));
    fill_lowest(padded + before + count, size - before - count);
    for (i64 phase = 0; p->w_stride > 1 && phase < job->phases; phase++)
        take_strided(slot + phase * job->phase_size, padded + phase * channels, pixels, p->w_stride, channels);
    return has_nan;
}

/* x + filter, to the bit. AMD's cores take maxima on their adders, so this goes to their multipliers. */
TK_INLINE vf raised(vf x, vf filter) { return VL > 4 ? vf_fma(x, vf_splat(1), filter) : vf_add(x, filter); }

TK_INLINE vf tap_value(vf x, vf filter, int has_filter, int checks) {
    if (!has_filter) return x;
    return checks == MASKED ? vf_select(vf_eq(filter, vf_splat(-INFINITY)), filter, raised(x, filter)) : raised(x, filter);
}

TK_INLINE void store_argmax(void *out, i64 i, vi argmax, i64 count, i64 dtype) {
    if (dtype == TK_I32) {
        vf_store_n((float *)out + i, vf_from_bits(argmax), count);
    } else if (count == VL) {
        vi_store_u8((uint8_t *)out + i, argmax);
    } else {
        uint8_t lanes[VL];
        vi_store_u8(lanes, argmax);
        memcpy((uint8_t *)out + i, lanes, (size_t)count);
    }
}

/* `vectors` vectors that lie `step` apart. They start at the same channel, so they share the filter's. */
TK_INLINE void reduce_block(void *out, i64 at, i64 step, int vectors, i64 lanes, const tap *taps, i64 tap_count,
                            i64 channel, i64 out_dtype, int has_filter, int argmax, int checks) {
    vf best[BLOCK];
    vi best_tap[BLOCK];
    TK_UNROLL for (int v = 0; v < vectors; v++) {
        best[v] = vf_splat(-INFINITY);
        best_tap[v] = vi_splat(out_dtype == TK_U8 ? NO_TAP_U8 : NO_TAP_I32);
    }
    for (const tap *t = taps; t < taps + tap_count; t++) {
        const float *values = t->values + at;
        const vf filter = has_filter ? vf_load(t->pattern + channel) : vf_zero();
        TK_UNROLL for (int v = 0; v < vectors; v++) {
            const vf value = tap_value(vf_load(values + v * step), filter, has_filter, checks);
            if (argmax) {
                const vm better =
                    checks == PLAIN ? vf_lt(best[v], value) : vm_not(vm_or(vf_le(value, best[v]), vf_isnan(best[v])));
                best_tap[v] = vi_select(better, vi_splat((int32_t)t->index), best_tap[v]);
            }
            best[v] = checks == PLAIN ? vf_max(best[v], value) : vf_max_nan(best[v], value);
        }
    }
    TK_UNROLL for (int v = 0; v < vectors; v++) {
        if (argmax) store_argmax(out, at + v * step, best_tap[v], lanes, out_dtype);
        else if (lanes == VL) store_from_float(out, at + v * step, best[v], out_dtype);
        else store_n_from_float(out, at + v * step, best[v], lanes, out_dtype);
    }
}

TK_INLINE i64 next_channel(i64 channel, i64 advance, i64 channels) {
    channel += advance;
    return channel - (channel >= channels ? channels : 0);
}

TK_INLINE void reduce_row(void *out, const dilation_job *job, i64 count, const tap *taps, i64 tap_count, int has_filter,
                          int argmax, int checks) {
    const i64 channels = has_filter ? job->p->channels : 1, dtype = job->p->out_dtype, period = job->period;
    const int vectors = argmax ? BLOCK / 2 : BLOCK;
    const i64 block = vectors * period, advance = VL % channels;
    i64 at = 0, channel = 0;
    const i64 below = job->p->w_out * job->p->channels * tk_itemsize(dtype), block_bytes = block * tk_itemsize(dtype);
    for (; at + block <= count; at += block) {
        for (i64 line = 0; line < block_bytes; line += 64) fetch_at(element(out, at, dtype), below + line);
        for (i64 offset = 0; offset < period;
             offset += VL, channel = next_channel(channel, advance, channels))
            reduce_block(out, at + offset, period, vectors, VL, taps, tap_count, channel, dtype, has_filter, argmax,
                         checks);
    }
    if (at && count - at > block / 4) { /* going over some elements again beats finishing a vector at a time */
        for (i64 offset = 0; offset < period; offset += VL)
            reduce_block(out, count - block + offset, period, vectors, VL, taps, tap_count, offset % channels, dtype,
                         has_filter, argmax, checks);
        return;
    }
    for (; at < count; at += VL, channel = next_channel(channel, advance, channels))
        reduce_block(out, at, 0, 1, tk_min(VL, count - at), taps, tap_count, channel, dtype, has_filter, argmax, checks);
}

TK_INLINE void reduce_with(void *out, const dilation_job *job, i64 n, const tap *taps, i64 count, int has_filter,
                           int checks) {
    if (job->p->argmax) reduce_row(out, job, n, taps, count, has_filter, 1, checks);
    else reduce_row(out, job, n, taps, count, has_filter, 0, checks);
}

TK_NOINLINE void reduce(void *out, const dilation_job *job, i64 n, const tap *taps, i64 count, int checks) {
    if (!job->p->has_filter && checks == PLAIN) reduce_with(out, job, n, taps, count, 0, PLAIN);
    else if (!job->p->has_filter) reduce_with(out, job, n, taps, count, 0, WITH_NAN);
    else if (checks == PLAIN) reduce_with(out, job, n, taps, count, 1, PLAIN);
    else if (checks == WITH_NAN) reduce_with(out, job, n, taps, count, 1, WITH_NAN);
    else reduce_with(out, job, n, taps, count, 1, MASKED);
}

/* One staged row, into the upper of two output rows, the lower, or both. `pattern` is where the upper one's
 * first tap is in `patterns`, or would be. */
TK_INLINE void pair_taps(vf best[2][PAIR_BLOCK], const dilation_job *job, const float *values, const i64 *columns,
                         i64 step, const float *patterns, i64 pattern, int upper, int lower) {
    const i64 taps = job->p->w_taps, size = job->pattern_size;
    for (i64 w = 0; w < taps; w++, pattern += size) {
        const vf above = upper ? vf_load(patterns + pattern) : vf_zero();
        const vf below = lower ? vf_load(patterns + (pattern - taps * size)) : vf_zero();
        const float *at = values + columns[w];
        TK_UNROLL for (int v = 0; v < PAIR_BLOCK; v++) {
            const vf x = vf_load(at + v * step);
            if (upper) best[0][v] = vf_max(best[0][v], raised(x, above));
            if (lower) best[1][v] = vf_max(best[1][v], raised(x, below));
        }
    }
}

/* `count` floats, at least a block, of two output rows, from the h_taps + 1 staged `rows`. A load that is not
 * aligned costs more than its addition and maximum, and here most serve twice. `next` is the input that the next
 * pair brings in. */
TK_INLINE void reduce_pair(float *out, const dilation_job *job, i64 count, const tap *rows, const i64 *columns,
                           uintptr_t next, i64 step) {
    const dilation_params *p = job->p;
    const i64 block = PAIR_BLOCK * step, row_patterns = p->w_taps * job->pattern_size;
    const i64 pitch = p->w_out * p->channels, in_pitch = 4 * p->w_size * p->channels, advance = VL % p->channels;
    const int stream = job->streams && (VL == 16 || step == VL); /* the parts of a line must come together */
    for (i64 start = 0, last = count - block;; start = tk_min(start + block, last)) {
        for (i64 at = start, channel = 0; at < start + step; at += VL) {
            vf best[2][PAIR_BLOCK];
            TK_UNROLL for (int v = 0; v < PAIR_BLOCK; v++) best[0][v] = best[1][v] = vf_splat(-INFINITY);
            const float *patterns = job->patterns + channel;
            const i64 ahead = start + (at - start) * PAIR_BLOCK; /* so that the lines come in order */
            TK_UNROLL for (int i = 0; i < PAIR_BLOCK * VL; i += 16)
                TK_UNROLL for (int r = 0; r < 2; r++) fetch_at((const void *)next, 4 * (ahead + i) + r * in_pitch);
            pair_taps(best, job, rows[0].values + at, columns, step, patterns, 0, 1, 0);
            for (i64 h = 1; h < p->h_taps; h++)
                pair_taps(best, job, rows[h].values + at, columns, step, patterns, h * row_patterns, 1, 1);
            if (!stream)
                TK_UNROLL for (int i = 0; i < PAIR_BLOCK * VL; i += 16)
                    TK_UNROLL for (int r = 2; r < 4; r++) fetch_at(out, 4 * (ahead + i + r * pitch));
            pair_taps(best, job, rows[p->h_taps].values + at, columns, step, patterns, p->h_taps * row_patterns, 0, 1);
            TK_UNROLL for (int r = 0; r < 2; r++)
                TK_UNROLL for (int v = 0; v < PAIR_BLOCK; v++) {
                    float *to = out + r * pitch + at + v * step;
                    if (stream) vi_stream(to, vf_bits(best[r][v]));
                    else vf_store(to, best[r][v]);
                }
            channel = next_channel(channel, advance, p->channels);
        }
        if (start == last) return;
    }
}

TK_INLINE i64 slot_count(const dilation_job *job) { return tk_min(job->p->d_taps, job->p->d_size) * job->ring_rows; }
TK_INLINE i64 work_size(const dilation_job *job) {
    return tk_round_up((job->padded_width + job->phases) * job->p->channels + SLACK, 16);
}

/* The first tap that is inside the input and not left out by the filter. */
static i64 first_candidate(const dilation_job *job, tap_range deep, tap_range down, tap_range across, i64 channel) {
    const dilation_params *p = job->p;
    for (i64 d = deep.first; d < deep.end; d++)
        for (i64 h = down.first; h < down.end; h++)
            for (i64 w = across.first; w < across.end; w++) {
                const i64 index = (d * p->h_taps + h) * p->w_taps + w;
                if (!p->has_filter || job->filter[index * p->channels + channel] != -INFINITY) return index;
            }
    return NO_TAP_I32;
}

/* A search starts from -inf, so it finds no tap in a window whose candidates all tie at -inf. The first of
 * them is the argmax. */
TK_NOINLINE void break_lowest_ties(const dilation_job *job, i64 row) {
    const dilation_params *p = job->p;
    const i64 count = p->w_out * p->channels;
    uint8_t *bytes = out_element(job->out, row * count, p->out_dtype);
    if (!memchr(bytes, NO_TAP_U8, (size_t)(count * tk_itemsize(p->out_dtype)))) return;
    const tap_range deep = valid_taps(AXIS(p, d), row / p->h_out % p->d_out);
    const tap_range down = valid_taps(AXIS(p, h), row % p->h_out);
    for (i64 i = 0; i < count; i++) {
        if (p->out_dtype == TK_U8 ? bytes[i] != NO_TAP_U8 : read_i32(bytes + 4 * i) != NO_TAP_I32) continue;
        const i64 index = first_candidate(job, deep, down, valid_taps(AXIS(p, w), i / p->channels), i % p->channels);
        if (p->out_dtype == TK_U8) bytes[i] = (uint8_t)index;
        else write_i32(bytes + 4 * i, (int32_t)index);
    }
}

/* A thread's scratch. */
typedef struct {
    float *work, *ring;
    slot_label *labels;
    i64 *columns; /* where each tap across starts in a slot */
    tap *taps;
} staging;

/* Input row `row` in a slot of the ring. Adds to `has_nan`. */
TK_INLINE const float *staged_row(const dilation_job *job, const staging *s, i64 slot, i64 row, strip part, i64 *has_nan) {
    float *values = s->ring + slot * job->slot_size;
    if (s->labels[slot].row != row) s->labels[slot] = (slot_label){row, stage_row(values, job, row, part, s->work)};
    *has_nan |= s->labels[slot].has_nan;
    return values;
}

static void single_row(const dilation_job *job, const staging *s, i64 item, strip part) {
    const dilation_params *p = job->p;
    const i64 plane = item / p->h_out;
    const tap_range deep = valid_taps(AXIS(p, d), plane % p->d_out), down = valid_taps(AXIS(p, h), item % p->h_out);
    i64 count = 0, has_nan = 0;
    for (i64 d = deep.first; d < deep.end; d++) {
        for (i64 h = down.first; h < down.end; h++) {
            const i64 y = down.origin + h * p->h_dilation, slot = (d - deep.first) * job->ring_rows + y % job->ring_rows;
            const i64 row = (plane / p->d_out * p->d_size + deep.origin + d * p->d_dilation) * p->h_size + y;
            const float *values = staged_row(job, s, slot, row, part, &has_nan);
            for (i64 w = 0, index = (d * p->h_taps + h) * p->w_taps; w < p->w_taps; w++, index++)
                if (!p->has_filter || !job->dropped[index])
                    s->taps[count++] = (tap){values + s->columns[w],
                                             p->has_filter ? job->patterns + index * job->pattern_size : NULL, index};
        }
    }
    reduce(out_element(job->out, (item * p->w_out + part.first) * p->channels, p->out_dtype), job,
           part.width * p->channels, s->taps, count, job->masked ? MASKED : has_nan ? WITH_NAN : PLAIN);
}

/* Does output rows `item` and the next together if all their rows are inside and have no NaN, and says so. */
TK_NOINLINE int pair_of_rows(const dilation_job *job, const staging *s, i64 item, strip part) {
    const dilation_params *p = job->p;
    const i64 y = item % p->h_out, top = y - p->h_before, first = item / p->h_out * p->h_size + top;
    if (y + 1 == p->h_out || top < 0 || top + p->h_taps >= p->h_size) return 0;
    i64 has_nan = 0;
    for (i64 h = 0, slot = top % job->ring_rows; h <= p->h_taps; h++, slot = slot + 1 < job->ring_rows ? slot + 1 : 0)
        s->taps[h].values = staged_row(job, s, slot, first + h, part, &has_nan);
    if (has_nan) return 0;
    const i64 next = ((first + p->h_taps + 1) * p->w_size + part.first) * p->channels;
    const uintptr_t ahead = (uintptr_t)job->x + (uintptr_t)(4 * next);
    float *out = (float *)job->out + (item * p->w_out + part.first) * p->channels;
    const i64 count = part.width * p->channels;
    /* A constant period saves working out an address for each load. */
    if (job->period == VL) reduce_pair(out, job, count, s->taps, s->columns, ahead, VL);
    else if (job->period == 3 * VL) reduce_pair(out, job, count, s->taps, s->columns, ahead, 3 * VL);
    else reduce_pair(out, job, count, s->taps, s->columns, ahead, job->period);
    return 1;
}

static void staged_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const dilation_job *job = context;
    const dilation_params *p = job->p;
    staging s = {.work = scratch, .ring = (float *)scratch + work_size(job)};
    s.labels = (slot_label *)(s.ring + slot_count(job) * job->slot_size);
    s.columns = (i64 *)(s.labels + slot_count(job));
    s.taps = (tap *)(s.columns + p->w_taps);
    for (i64 t = 0; t < p->w_taps; t++)
        s.columns[t] = t * p->w_dilation % p->w_stride * job->phase_size + t * p->w_dilation / p->w_stride * p->channels;

    for (strip part = {0, 0}; part.first < p->w_out; part.first += part.width) {
        part.width = p->w_out - part.first < 2 * job->strip_width ? p->w_out - part.first : job->strip_width;
        for (i64 i = 0; i < slot_count(job); i++) s.labels[i].row = -1;
        for (i64 item = begin; item < end; item++) {
            if (job->pairs && item + 1 < end && pair_of_rows(job, &s, item, part)) item++;
            else single_row(job, &s, item, part);
        }
    }
    tk_stream_fence();
    for (i64 item = begin; p->argmax && item < end; item++) break_lowest_ties(job, item);
}

/* For what staging cannot do: a filter with NaN or +inf, which would spoil the padding, a
 * window that is mostly padding, and one whose ring would be far larger than the input. */
static void unstaged_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const dilation_job *job = context;
    const dilation_params *p = job->p;
    (void)scratch;
    for (i64 pixel = begin * p->w_out; pixel < end * p->w_out; pixel++) {
        const i64 row = pixel / p->w_out, plane = row / p->h_out;
        const tap_range deep = valid_taps(AXIS(p, d), plane % p->d_out), down = valid_taps(AXIS(p, h), row % p->h_out);
        const tap_range across = valid_taps(AXIS(p, w), pixel % p->w_out);
        for (i64 c = 0; c < p->channels; c += VL) {
            const i64 lanes = tk_min(VL, p->channels - c);
            vf best = vf_splat(-INFINITY);
            vi best_tap = vi_splat(p->out_dtype == TK_U8 ? NO_TAP_U8 : NO_TAP_I32);
            for (i64 d = deep.first; d < deep.end; d++)
                for (i64 h = down.first; h < down.end; h++)
                    for (i64 w = across.first; w < across.end; w++) {
                        const i64 y = (plane / p->d_out * p->d_size + deep.origin + d * p->d_dilation) * p->h_size +
                                      down.origin + h * p->h_dilation;
                        const i64 index = (d * p->h_taps + h) * p->w_taps + w,
                                  at = y * p->w_size + across.origin + w * p->w_dilation;
                        const vf filter =
                            p->has_filter ? vf_load_n(job->filter + index * p->channels + c, lanes) : vf_zero();
                        const vf value = tap_value(load_n_as_float(job->x, at * p->channels + c, lanes, p->dtype),
                                                   filter, (int)p->has_filter, MASKED);
                        best_tap = vi_select(vm_or(vf_le(value, best), vf_isnan(best)), best_tap, vi_splat((int32_t)index));
                        best = vf_max_nan(best, value);
                    }
            if (p->argmax) store_argmax(job->out, pixel * p->channels + c, best_tap, lanes, p->out_dtype);
            else store_n_from_float(job->out, pixel * p->channels + c, best, lanes, p->out_dtype);
        }
    }
    for (i64 row = begin; p->argmax && row < end; row++) break_lowest_ties(job, row);
}

/* Fills in the filter's tables. Returns whether the staged path can use them. */
static int prepare_filter(dilation_job *job, float *patterns, char *dropped, i64 tap_count) {
    const i64 channels = job->p->channels;
    for (i64 t = 0; t < tap_count; t++) {
        const float *values = job->filter + t * channels;
        i64 left_out = 0;
        for (i64 c = 0; c < channels; c++) {
            if (!(values[c] < INFINITY)) return 0;
            left_out += values[c] == -INFINITY;
        }
        float *pattern = patterns + t * job->pattern_size;
        for (i64 i = 0; i < job->pattern_size; i++) pattern[i] = i < channels ? values[i] : pattern[i - channels];
        dropped[t] = left_out == channels;
        job->masked |= left_out && left_out < channels;
        job->pairs &= !left_out;
    }
    job->patterns = patterns;
    job->dropped = dropped;
    return 1;
}

static i64 staged_scratch(const dilation_job *job) {
    const dilation_params *p = job->p;
    const i64 most_taps = tk_min(p->d_taps, p->d_size) * tk_min(p->h_taps, p->h_size) * p->w_taps;
    return 4 * work_size(job) + slot_count(job) * (4 * job->slot_size + (i64)sizeof(slot_label)) + 8 * p->w_taps +
           (most_taps + 1) * (i64)sizeof(tap);
}

/* Whole blocks, and as many as let the ring fit. A window that reaches far would stage its overlap too often. */
static i64 strip_width(const dilation_params *p, i64 period, i64 ring_rows) {
    const i64 slots = tk_max(tk_min(p->d_taps, p->d_size) * ring_rows, 1);
    const i64 floats = tk_max(RING_FLOATS / slots / p->w_stride, SHORTEST_STRIP), block = BLOCK * period;
    const i64 width = tk_ceil_div(tk_max(floats / block, 1) * block, p->channels);
    return width < 4 * phase_width(p, 0) ? p->w_out : tk_min(width, p->w_out);
}

static int window_max(const void *params, const void *buffers) {
    const dilation_params *p = params;
    const i64 tap_count = p->d_taps * p->h_taps * p->w_taps, reach = (p->w_taps - 1) * p->w_dilation;
    i64 period = p->has_filter ? p->channels : 1;
    while (period % VL) period *= 2;
    const int pairs = p->has_filter && !p->argmax && p->dtype == TK_F32 && p->out_dtype == TK_F32 &&
                      p->d_taps == 1 && p->d_size == 1 && p->d_out == 1 && !p->d_before && p->h_stride == 1 &&
                      p->h_dilation == 1 && p->w_out * p->channels >= PAIR_BLOCK * period;
    const i64 ring_rows = tk_min((p->h_taps - 1) * p->h_dilation + 1 + pairs, p->h_size);
    const i64 width = strip_width(p, period, ring_rows);
    const i64 phase_pixels = phase_width(p, width + p->w_out % width), rows = p->batch * p->d_out * p->h_out;
    const i64 phase_floats = phase_pixels * p->channels;
    const dilation_buffers *b = buffers;
    dilation_job job = {.p = p, .out = b->out, .x = b->x, .filter = b->filter,
                        .pattern_size = tk_round_up(p->channels + VL - 1, VL),
                        .padded_width = phase_pixels * p->w_stride,
                        .phases = tk_min(p->w_stride, reach + 1),
                        .phase_size = phase_floats < SLACK ? phase_floats : tk_round_up(phase_floats + SLACK, 16),
                        .ring_rows = ring_rows, .period = period, .strip_width = width, .pairs = pairs,
                        .streams = p->stream && fills_lines(b->out, 4 * p->w_out * p->channels)};
    /* Phases are written in order, so short ones may run into the next, and only the last needs slack. */
    job.slot_size = tk_round_up(job.phases * job.phase_size + (phase_floats < SLACK ? SLACK : 0), 16);
    const i64 image_bytes = 4 * p->channels * (p->d_size * p->h_size * p->w_size + p->d_out * p->h_out * p->w_out +
                                               (p->has_filter ? tap_count : 0));
    int staged = job.padded_width <= 4 * tk_max(p->w_size, p->w_out) + 64, status;
    const i64 scratch = staged ? staged_scratch(&job) : 0;
    /* Staging is worth more memory where a vector spans several outputs. */
    staged = staged && scratch <= THREAD_ALLOWANCE + (p->w_out >= 8 ? 32 : 2) * image_bytes;
    char *tables = NULL;
    if (staged && p->has_filter) {
        const i64 pattern_bytes = 4 * tap_count * job.pattern_size;
        if (!(tables = malloc((size_t)(pattern_bytes + tap_count + 64)))) return TK_NO_MEMORY;
        char *aligned = tables + (-(uintptr_t)tables & 63);
        staged = prepare_filter(&job, (float *)aligned, aligned + pattern_bytes, tap_count);
    }
    const i64 grain = tk_grain(p->w_out * p->channels * (1 + tk_min(tap_count, 1024) / 8));
    if (staged) {
        const i64 most_threads = tk_max((TEAM_ALLOWANCE + 4 * p->batch * image_bytes) / scratch, 1);
        status = tk_parallel_for(rows, tk_max(grain, rows / most_threads), scratch, staged_rows, &job);
    } else {
        status = tk_parallel_for(rows, grain, 0, unstaged_rows, &job);
    }
    free(tables);
    return status;
}

TK_EXPORT(morphology_dilation, TK_KERNEL(window_max, dilation_params, dilation_buffers));
