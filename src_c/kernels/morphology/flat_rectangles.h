/* Flat morphology over a full rectangle: first down, straight from the input, and then across those rows that
 * the stride keeps. */
#ifndef TK_MORPHOLOGY_FLAT_RECTANGLES_H
#define TK_MORPHOLOGY_FLAT_RECTANGLES_H

#include "flat_rows.h"

/* A thread's rows. `inside` is where the input starts in `padded`, and is aligned. */
typedef struct {
    char *padded, *inside, *runs, *spare, *prefix, *ring;
} rectangle_rows;

enum { RECTANGLE_ROWS = 4 /* before the ring */, AHEAD = 1024 /* bytes */ };

static rectangle_rows lay_out_rows(char *scratch, const flat_job *job) {
    char *padded = scratch + (-job->before_bytes & 63), *runs = scratch + job->pitch;
    const rectangle_rows r = {padded, padded + job->before_bytes, runs, runs + job->pitch, runs + 2 * job->pitch,
                              runs + 3 * job->pitch};
    fill_lowest(padded, job->before_bytes, job->p->out_dtype);
    return r;
}

/* From the maxima down, which are in `r->inside`, to an output row. It prefetches the input row at `next`. */
TK_INLINE void finish_across(const flat_job *job, i64 row, const rectangle_rows *r, uintptr_t next, i64 type) {
    const i64 taps = job->p->w_taps, tap = tap_bytes(job->p, type);
    const char *runs = r->padded, *parts[FAN];
    i64 have = 1;
    pad_after(r->padded, job, type);
    for (; FAN * have < taps; runs = r->runs) have = lengthen(r->runs, runs, have, taps, job, next, type);
    TK_UNROLL for (int k = 0; k < FAN; k++) parts[k] = runs + tk_min(k * have, taps - have) * tap;
    if (taps <= 2 * have) emit(job, row, parts, 2, r->spare, type);
    else emit(job, row, parts, FAN, r->spare, type);
}

TK_NOINLINE void finish_row(const flat_job *job, i64 row, const rectangle_rows *r, uintptr_t next) {
    FOR_KEY(T, job->p->out_dtype, finish_across(job, row, r, next, T));
}

/* Windows that share few rows: each takes the maximum of its own, a few at a time. */
TK_INLINE void maximum_down(const flat_job *job, i64 row, i64 count, const rectangle_rows *r, i64 type) {
    enum { GROUP = 8 };
    const flat_params *p = job->p;
    const i64 bytes = job->inside_bytes, step = p->h_dilation * job->in_pitch;
    const vi flip = key_flip(p);
    char *inside = r->inside;
    fill_lowest(inside, bytes, type);
    for (i64 group; count > 0; count -= group, row += group * p->h_dilation) {
        const char *first = input_row(job, row, r->spare);
        group = tk_min(count, bytes <= 2 * VBYTES ? 8 * GROUP : GROUP);
        if (first == r->spare || job->x_end - first < (group - 1) * step + bytes + VBYTES) group = 1;
        for (i64 i = 0; i < bytes; i += VBYTES) {
            vi best = vi_load(inside + i);
            for (i64 k = 0; k < group; k++) {
                fetch_at(first + k * step + i, AHEAD);
                best = key_max(best, to_key(vi_load(first + k * step + i), flip, type), type);
            }
            vi_store(inside + i, best);
        }
    }
}

static void separate_rectangles(const void *context, i64 begin, i64 end, void *scratch) {
    const flat_job *job = context;
    const flat_params *p = job->p;
    const rectangle_rows r = lay_out_rows(scratch, job);
    for (i64 item = begin; item < end; item++) {
        const tap_range down = valid_taps(AXIS(p, h), item % p->h_out);
        const i64 row = item / p->h_out * p->h_size + down.origin + down.first * p->h_dilation;
        FOR_KEY(T, p->out_dtype, maximum_down(job, row, down.end - down.first, &r, T));
        finish_row(job, item, &r, (uintptr_t)r.padded);
    }
    tk_stream_fence();
}

/* Each of `count` rows becomes the maximum of itself and those after it. */
TK_INLINE void take_suffixes(char *rows, i64 count, i64 pitch, i64 bytes, i64 type) {
    for (i64 i = 0; i < bytes; i += 2 * VBYTES) {
        vi best[2] = {lowest_key(type), lowest_key(type)};
        for (i64 k = count - 1; k >= 0; k--)
            TK_UNROLL for (int v = 0; v < 2; v++) {
                char *at = rows + k * pitch + i + v * VBYTES;
                vi_store(at, best[v] = key_max(best[v], vi_load(at), type));
            }
    }
}

/* Windows that share many rows take prefix and suffix maxima in blocks (van Herk, Gil and Werman). This does
 * dense output rows first + j * h_dilation, for j < count. Step j of the loop brings in the input row under the
 * first of them, so output j is complete after step j + h_taps - 1. */
TK_INLINE void slide_rectangle(const flat_job *job, i64 image, i64 first, i64 count, char *scratch, i64 type) {
    const flat_params *p = job->p;
    const i64 taps = p->h_taps, pitch = job->pitch, bytes = job->inside_bytes;
    const rectangle_rows r = lay_out_rows(scratch, job);
    const vi flip = key_flip(p);
    for (i64 j = 0, slot = 0; j < count + taps - 1; j++, slot = slot + 1 < taps ? slot + 1 : 0) {
        const i64 y = first + j * p->h_dilation - p->h_before, done = first + (j - taps + 1) * p->h_dilation;
        char *row = r.ring + slot * pitch;
        /* Slots after this one still hold the suffix maxima of the block before. */
        const char *prefix = slot ? r.prefix : row, *suffix = j >= taps && slot + 1 < taps ? row + pitch : row;
        if (y >= 0 && y < p->h_size) {
            const char *from = input_row(job, image * p->h_size + y, r.spare);
            for (i64 i = 0; i < bytes; i += VBYTES) {
                const vi key = to_key(vi_load(from + i), flip, type);
                fetch_far(from + i, AHEAD);
                vi_store(row + i, key);
                const vi so_far = key_max(key, vi_load(prefix + i), type);
                vi_store(r.prefix + i, so_far);
                vi_store(r.inside + i, key_max(so_far, vi_load(suffix + i), type));
            }
        } else {
            fill_lowest(row, bytes, type);
            max_into(r.prefix, prefix, row, bytes, type);
            max_into(r.inside, r.prefix, suffix, bytes, type);
        }
        if (j >= taps - 1 && (p->h_stride == 1 || done % p->h_stride == 0))
            finish_row(job, image * p->h_out + (p->h_stride == 1 ? done : done / p->h_stride), &r,
                       (uintptr_t)job->x + (uintptr_t)((image * p->h_size + y + p->h_dilation) * job->in_pitch));
        if (slot == taps - 1 && j + 1 < count + taps - 1) take_suffixes(r.ring + pitch, taps - 1, pitch, bytes, type);
    }
}

/* A small rectangle needs no keys and no ring: one pass down straight from the input, and one across. */

enum { SMALL_SIDE = 5, SMALL_BLOCK = 4096, SMALL_AHEAD = 2048, BEYOND_CACHE = 4 << 20 /* bytes */ };

TK_INLINE vi extreme(vi a, vi b, int minimum, i64 type) {
    if (type == TK_F32)
        return vf_bits(minimum ? vf_min_nan(vf_from_bits(a), vf_from_bits(b))
                               : vf_max_nan(vf_from_bits(a), vf_from_bits(b)));
    if (type == TK_U8) return minimum ? vi_min_u8(a, b) : vi_max_u8(a, b);
    return minimum ? vi_min_u16(a, b) : vi_max_u16(a, b);
}

/* For each of `repeats` rows, the extreme of `count` runs that are `step` apart. */
typedef struct {
    const char *first;
    i64 step, count, bytes; /* `bytes` is at least a vector, and nothing past it is touched */
    i64 repeats, in_pitch, out_pitch;
} small_runs;

TK_INLINE void extreme_of(char *out, small_runs s, int count, int minimum, int prefetches, i64 type) {
    const vi flip = vi_splat(sign_bits(type));
    for (i64 k = 0; k < s.repeats; k++) {
        const char *rows[SMALL_SIDE];
        char *to = out + k * s.out_pitch;
        TK_UNROLL for (int r = 0; r < count; r++) rows[r] = s.first + k * s.in_pitch + tk_min(r, s.count - 1) * s.step;
        for (i64 i = 0, last = s.bytes - VBYTES;; i = tk_min(i + VBYTES, last)) {
            vi best = vi_xor(vi_load(rows[0] + i), flip);
            TK_UNROLL for (int r = 1; r < count; r++)
                best = extreme(best, vi_xor(vi_load(rows[r] + i), flip), minimum, type);
            if (prefetches) {
                fetch_at(rows[count - 1] + i, SMALL_AHEAD);
                fetch_at(to + i, SMALL_AHEAD);
            }
            vi_store(to + i, vi_xor(best, flip));
            if (i == last) break;
        }
    }
}

TK_INLINE void extreme_by_count(char *out, small_runs s, int minimum, int large, i64 dtype) {
    if (s.count > 3) FOR_DTYPE(T, dtype, extreme_of(out, s, SMALL_SIDE, minimum, 1, T));
    else if (large) FOR_DTYPE(T, dtype, extreme_of(out, s, 3, minimum, 1, T));
    else FOR_DTYPE(T, dtype, extreme_of(out, s, 3, minimum, 0, T)); /* so little work that prefetching would show */
}

TK_NOINLINE void small_pass(char *out, const small_runs *s, const flat_params *p) {
    const int large = p->batch * p->h_size * s->bytes >= BEYOND_CACHE;
    if (p->minimum) extreme_by_count(out, *s, 1, large, p->dtype);
    else extreme_by_count(out, *s, 0, large, p->dtype);
}

/* Short rows go several at a time: a load that straddles two fresh stores has to wait for both. */
TK_INLINE i64 small_pitch(const flat_job *job) {
    return tk_round_up(tk_max(job->padded_bytes, job->before_bytes + job->in_pitch), 64);
}
TK_INLINE i64 small_block(const flat_job *job) { return tk_max(SMALL_BLOCK / small_pitch(job), 1); }

static void small_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const flat_job *job = context;
    const flat_params *p = job->p;
    const i64 pixel = p->channels * tk_itemsize(p->dtype), pitch = small_pitch(job), block = small_block(job);
    const i64 reach = (p->h_taps - 1) * p->h_dilation;
    const vi padding_value = p->dtype == TK_F32 ? vf_bits(vf_splat(p->minimum ? INFINITY : -INFINITY))
                                                : vi_splat((p->minimum ? -1 : 0) ^ sign_bits(p->dtype));
    char *padded = (char *)scratch + (-job->before_bytes & 63);
    for (i64 item = begin, image = begin / p->h_out, y = begin % p->h_out, count; item < end; item += count, y += count) {
        if (y == p->h_out) {
            y = 0;
            image++;
        }
        const tap_range down = valid_taps(AXIS(p, h), y);
        const i64 taps = down.end - down.first, most = tk_min(block, tk_min(end - item, p->h_out - y));
        for (count = 1; count < most && down.origin >= 0 && down.origin + count * p->h_stride + reach < p->h_size;) count++;
        for (i64 i = 0; (item == begin || taps <= 0) && i < (item == begin ? block : 1) * pitch; i += VBYTES)
            vi_store(padded + i, padding_value);
        if (taps > 0) {
            const char *first = job->x + (image * p->h_size + down.origin + down.first * p->h_dilation) * job->in_pitch;
            const small_runs rows = {first, p->h_dilation * job->in_pitch, taps, job->in_pitch,
                                     count, p->h_stride * job->in_pitch,   pitch};
            small_pass(padded + job->before_bytes, &rows, p);
        }
        const small_runs across = {padded, p->w_dilation * pixel, p->w_taps, job->dense_bytes,
                                   count,  pitch,                 job->dense_bytes};
        small_pass(job->out + item * job->dense_bytes, &across, p);
    }
}

#endif
