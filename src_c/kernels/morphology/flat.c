/* Flat morphology: the maximum or minimum over any outline, at a cost that does not grow with its area.
 *
 * Rows are staged as keys that order as integers: NaN is the largest, and for a minimum the order is
 * reversed. Across a row, a maximum over a long run is built from a few shorter ones. Down the
 * rows, a rectangle takes prefix and suffix maxima in blocks (van Herk, Gil and Werman), and any
 * other outline is cut into chords, each of which updates the output row that it belongs to. */
#include "kernels/shared/keys.h"
#include "kernels/shared/window.h"

/* `chords` is 0 for a full rectangle. `offset` is added to every result; for float32 it holds the bits. */
TK_PARAMS(flat_params, WINDOW_FIELDS, dtype, out_dtype, minimum, chords, offset);
TK_BUFFERS(flat_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * d_size * h_size * w_size * channels);
    const chord *footprint TK_LENGTH(chords); /* sorted by length */);

typedef struct {
    const flat_params *p;
    char *out;
    const void *x;
    const chord *chords;
    i64 dense_rows, phase_rows; /* output rows at stride 1, in all and per phase of the dilation */
    i64 dense_bytes, padded_bytes, pitch;
} flat_job;

enum { FAN = 4, DIRECT_ROWS = 5 };

TK_INLINE vi key_max(vi a, vi b, i64 type) {
    return type == TK_U8 ? vi_max_u8(a, b) : type == TK_U16 ? vi_max_u16(a, b) : vi_max(a, b);
}

/* Maps a float's bits to an int32 of the same order, and back. */
TK_INLINE vi order_bits(vi bits) {
    return vi_xor(bits, vi_shift_right(vi_sub(vi_splat(0), vi_shift_right(bits, 31)), 1));
}

TK_INLINE vi lowest_key(i64 type) { return type == TK_F32 ? order_bits(vf_bits(vf_splat(-INFINITY))) : vi_splat(0); }

static void fill_lowest(char *out, i64 bytes, i64 type) {
    const vi lowest = lowest_key(type);
    for (i64 i = 0; i < bytes; i += VBYTES) vi_store(out + i, lowest);
}

TK_INLINE vi to_key(vi value, vi flip, i64 type) {
    if (type != TK_F32) return vi_xor(value, flip);
    return vi_select(vf_isnan(vf_from_bits(value)), vi_splat(INT32_MAX), vi_xor(order_bits(value), flip));
}

/* An integer key is flipped by `flip`, raised by `offset`, and flipped by `last_flip`. */
TK_INLINE vi from_key(vi key, vi flip, vi offset, vi last_flip, i64 type) {
    key = vi_xor(key, flip);
    if (type == TK_F32) return vf_bits(vf_add(vf_from_bits(order_bits(key)), vf_from_bits(offset)));
    return type == TK_U8 ? vi_add_sat_u8(key, offset) : vi_xor(vi_add_sat_u16(key, offset), last_flip);
}

TK_INLINE void stage_row(char *out, const flat_job *job, i64 row, i64 type) {
    const flat_params *p = job->p;
    const i64 pixel = p->channels * tk_itemsize(type), before = tk_min(p->w_before * pixel, job->padded_bytes);
    const i64 bytes = tk_min(p->w_size * pixel, job->padded_bytes - before);
    const char *from = element(job->x, row * p->w_size * p->channels, p->dtype);
    const vi flip = vi_splat((p->minimum ? -1 : 0) ^ sign_bits(p->out_dtype));
    fill_lowest(out, before, type);
    out += before;
    if (type == TK_F32 && p->dtype != TK_F32) {
        load_row((float *)out, from, bytes / 4, p->dtype);
        from = out;
    }
    i64 i = 0;
    for (; i + VBYTES <= bytes; i += VBYTES) vi_store(out + i, to_key(vi_load(from + i), flip, type));
    if (i < bytes) {
        char rest[VBYTES] = {0};
        memcpy(rest, from + i, (size_t)(bytes - i));
        vi_store(out + i, to_key(vi_load(rest), flip, type));
    }
    fill_lowest(out + bytes, job->padded_bytes - before - bytes, type);
}

/* Turns maxima over runs of `have` taps into maxima over up to FAN times as many. It may work in place. */
TK_INLINE i64 lengthen(char *out, const char *runs, i64 have, i64 want, const flat_job *job, uintptr_t ahead,
                       i64 type) {
    const i64 tap = job->p->w_dilation * job->p->channels * tk_itemsize(type), length = tk_min(want, FAN * have);
    const i64 bytes = job->padded_bytes - (length - 1) * tap;
    const char *last = runs + (length - have) * tap;
    if (length <= 2 * have) {
        for (i64 i = 0; i < bytes; i += VBYTES, fetch_at((const void *)ahead, i))
            vi_store(out + i, key_max(vi_load(runs + i), vi_load(last + i), type));
    } else {
        const char *second = runs + have * tap, *third = runs + tk_min(2 * have, length - have) * tap;
        for (i64 i = 0; i < bytes; i += VBYTES, fetch_at((const void *)ahead, i))
            vi_store(out + i, key_max(key_max(vi_load(runs + i), vi_load(second + i), type),
                                      key_max(vi_load(third + i), vi_load(last + i), type), type));
    }
    return length;
}

TK_INLINE void max_into(char *out, const char *a, const char *b, i64 bytes, i64 type) {
    for (i64 i = 0; i < bytes; i += VBYTES) vi_store(out + i, key_max(vi_load(a + i), vi_load(b + i), type));
}

/* Writes dense output row `y` of an image, the maximum of `count` rows of keys, if the stride keeps it. */
TK_INLINE void emit(const flat_job *job, i64 image, i64 y, const char *const *rows, int count, char *spare, i64 type) {
    const flat_params *p = job->p;
    if (y % p->h_stride) return;
    const i64 pixel = p->channels * tk_itemsize(type), bytes = job->dense_bytes;
    /* Lowering a key is raising its complement. */
    const int32_t lowers = p->offset < 0 ? -1 : 0;
    const i64 amount = lowers ? -p->offset : p->offset;
    const i64 per_lane = type == TK_U8 ? 0x1010101 : type == TK_U16 ? 0x10001 : 1;
    const vi flip = vi_splat((p->minimum ? -1 : 0) ^ lowers), last_flip = vi_splat(lowers ^ sign_bits(p->out_dtype));
    const vi offset = vi_splat((int32_t)(uint32_t)(amount * per_lane));
    char *out = job->out + (image * p->h_out + y / p->h_stride) * p->w_out * pixel,
         *to = p->w_stride == 1 ? out : spare;
    for (i64 i = 0; i < bytes; i += VBYTES) {
        vi key = vi_load(rows[0] + i);
        TK_UNROLL for (int r = 1; r < count; r++) key = key_max(key, vi_load(rows[r] + i), type);
        if (i + VBYTES <= bytes) {
            vi_store(to + i, from_key(key, flip, offset, last_flip, type));
        } else {
            char rest[VBYTES];
            vi_store(rest, from_key(key, flip, offset, last_flip, type));
            memcpy(to + i, rest, (size_t)(bytes - i));
        }
    }
    for (i64 x = 0; p->w_stride > 1 && x < p->w_out; x++)
        memcpy(out + x * pixel, spare + x * p->w_stride * pixel, (size_t)pixel);
}

/* Dense output rows first + j * h_dilation, for j < count. Step j of the loop brings in the input row
 * under the first of them, so output j is complete after step j + h_taps - 1. */
TK_INLINE void slide_down(const flat_job *job, i64 image, i64 first, i64 count, char *scratch, i64 type) {
    const flat_params *p = job->p;
    const i64 taps = p->h_taps, pitch = job->pitch, bytes = job->dense_bytes;
    const i64 tap_bytes = p->w_dilation * p->channels * tk_itemsize(type);
    const i64 in_bytes = p->w_size * p->channels * tk_itemsize(p->dtype),
              out_bytes = p->w_out * p->channels * tk_itemsize(type);
    char *runs = scratch, *prefix = runs + pitch, *ring = prefix + pitch;
    if (p->chords) fill_lowest(ring, taps * pitch, type);
    for (i64 j = 0, slot = 0; j < count + taps - 1; j++, slot = slot + 1 < taps ? slot + 1 : 0) {
        const i64 y = first + j * p->h_dilation - p->h_before, done = first + (j - taps + 1) * p->h_dilation;
        const int inside = y >= 0 && y < p->h_size, ready = j >= taps - 1;
        char *row = ring + slot * pitch, *oldest = slot + 1 < taps ? row + pitch : ring;
        /* The first pass across fetches the next input row, and the second this step's output row. */
        const uintptr_t next[2] = {(uintptr_t)job->x + (uintptr_t)((image * p->h_size + y + p->h_dilation) * in_bytes),
                                   (uintptr_t)job->out +
                                       (uintptr_t)((image * p->h_out + done / p->h_stride) * out_bytes)};
        if (inside) stage_row(p->chords || p->w_taps > 1 ? runs : row, job, image * p->h_size + y, type);

        if (p->chords) {
            i64 have = 1;
            for (const chord *c = job->chords; inside && c < job->chords + p->chords; c++) {
                while (have < c->length) have = lengthen(runs, runs, have, c->length, job, next[have > 1], type);
                char *target = ring + (slot - c->row + (slot < c->row ? taps : 0)) * pitch;
                if (j >= c->row && j - c->row < count)
                    max_into(target, target, runs + c->start * tap_bytes, bytes, type);
            }
            if (ready) {
                emit(job, image, done, (const char *[]){oldest}, 1, runs, type);
                fill_lowest(oldest, bytes, type);
            }
            continue;
        }

        if (!inside) fill_lowest(row, bytes, type);
        for (i64 have = 1; inside && have < p->w_taps;)
            have = lengthen(FAN * have >= p->w_taps ? row : runs, runs, have, p->w_taps, job, next[have > 1], type);
        if (taps <= DIRECT_ROWS) {
            const char *rows[DIRECT_ROWS];
            for (i64 r = 0; r < DIRECT_ROWS; r++) rows[r] = ring + tk_min(r, taps - 1) * pitch;
            if (ready && taps <= 3) emit(job, image, done, rows, 3, runs, type);
            else if (ready) emit(job, image, done, rows, DIRECT_ROWS, runs, type);
        } else {
            /* Slots after this one still hold the suffix maxima of the block before. */
            if (slot) max_into(prefix, slot == 1 ? ring : prefix, row, bytes, type);
            if (ready) emit(job, image, done, (const char *[]){slot ? prefix : row, oldest}, 2, runs, type);
            for (i64 s = taps - 2; slot == taps - 1 && s > 0; s--)
                max_into(ring + s * pitch, ring + s * pitch, ring + (s + 1) * pitch, bytes, type);
        }
    }
}

static void flat_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const flat_job *job = context;
    const flat_params *p = job->p;
    const i64 phases = tk_min(p->h_dilation, job->dense_rows);
    for (i64 item = begin, items; item < end; item += items) {
        const i64 j = item % job->phase_rows, group = item / job->phase_rows,
                  first = group % phases + j * p->h_dilation;
        items = tk_min(end - item, job->phase_rows - j);
        const i64 count = tk_min(items, tk_ceil_div(job->dense_rows - first, p->h_dilation));
        if (count > 0) FOR_KEY(T, p->out_dtype, slide_down(job, group / phases, first, count, scratch, T));
    }
}

/* A small rectangle needs no keys and no ring: one pass down straight from the input, and one across. */

TK_INLINE vi extreme(vi a, vi b, int minimum, i64 type) {
    if (type == TK_F32)
        return vf_bits(minimum ? vf_min_nan(vf_from_bits(a), vf_from_bits(b))
                               : vf_max_nan(vf_from_bits(a), vf_from_bits(b)));
    if (type == TK_U8) return minimum ? vi_min_u8(a, b) : vi_max_u8(a, b);
    return minimum ? vi_min_u16(a, b) : vi_max_u16(a, b);
}

/* `bytes` is at least a vector, and nothing past it is touched. */
TK_INLINE void extreme_of(char *out, const char *const *from, int count, i64 bytes, int minimum, i64 type) {
    const char *rows[DIRECT_ROWS];
    const vi flip = vi_splat(sign_bits(type));
    TK_UNROLL for (int r = 0; r < count; r++) rows[r] = from[r];
    for (i64 i = 0, last = bytes - VBYTES;; i = tk_min(i + VBYTES, last)) {
        vi best = vi_xor(vi_load(rows[0] + i), flip);
        TK_UNROLL for (int r = 1; r < count; r++)
            best = extreme(best, vi_xor(vi_load(rows[r] + i), flip), minimum, type);
        vi_store(out + i, vi_xor(best, flip));
        if (i == last) return;
    }
}

TK_NOINLINE void small_pass(char *out, const char *first, i64 step, i64 count, i64 bytes, const flat_params *p) {
    const char *rows[DIRECT_ROWS];
    for (i64 r = 0; r < DIRECT_ROWS; r++) rows[r] = first + tk_min(r, count - 1) * step;
    if (count <= 3 && p->minimum) FOR_DTYPE(T, p->dtype, extreme_of(out, rows, 3, bytes, 1, T));
    else if (count <= 3) FOR_DTYPE(T, p->dtype, extreme_of(out, rows, 3, bytes, 0, T));
    else if (p->minimum) FOR_DTYPE(T, p->dtype, extreme_of(out, rows, DIRECT_ROWS, bytes, 1, T));
    else FOR_DTYPE(T, p->dtype, extreme_of(out, rows, DIRECT_ROWS, bytes, 0, T));
}

static void small_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const flat_job *job = context;
    const flat_params *p = job->p;
    const i64 pixel = p->channels * tk_itemsize(p->dtype), row_bytes = p->w_size * pixel;
    const vi padding_value = p->dtype == TK_F32 ? vf_bits(vf_splat(p->minimum ? INFINITY : -INFINITY))
                                                : vi_splat((p->minimum ? -1 : 0) ^ sign_bits(p->dtype));
    char *padded = scratch;
    for (i64 item = begin, image = begin / p->h_out, y = begin % p->h_out; item < end; item++, y++) {
        if (y == p->h_out) {
            y = 0;
            image++;
        }
        const tap_range down = valid_taps(AXIS(p, h), y);
        for (i64 i = 0; (item == begin || down.first >= down.end) && i < job->padded_bytes; i += VBYTES)
            vi_store(padded + i, padding_value);
        if (down.first < down.end)
            small_pass(padded + p->w_before * pixel,
                       BYTES(job->x) + (image * p->h_size + down.origin + down.first * p->h_dilation) * row_bytes,
                       p->h_dilation * row_bytes, down.end - down.first, row_bytes, p);
        small_pass(job->out + item * job->dense_bytes, padded, p->w_dilation * pixel, p->w_taps, job->dense_bytes, p);
    }
}

static int flat_morphology(const void *params, const void *buffers) {
    const flat_params *p = params;
    const i64 pixel = p->channels * tk_itemsize(p->out_dtype);
    const i64 dense_rows = (p->h_out - 1) * p->h_stride + 1, dense_width = (p->w_out - 1) * p->w_stride + 1;
    const i64 padded_bytes = (dense_width + (p->w_taps - 1) * p->w_dilation) * pixel;
    const flat_buffers *b = buffers;
    const flat_job job = {.p = p, .out = b->out, .x = b->x, .chords = b->footprint,
                          .dense_rows = dense_rows, .phase_rows = tk_ceil_div(dense_rows, p->h_dilation),
                          .dense_bytes = dense_width * pixel, .padded_bytes = padded_bytes,
                          .pitch = tk_round_up(padded_bytes + 2 * VBYTES, 64)};
    const int small = !p->chords && !p->offset && p->dtype == p->out_dtype && p->w_stride == 1 &&
                      tk_max(p->h_taps, p->w_taps) <= DIRECT_ROWS;
    if (small && tk_min(p->w_size, p->w_out) * pixel >= VBYTES)
        return tk_parallel_for(p->batch * p->h_out, tk_grain(padded_bytes / 4), job.pitch + p->w_size * pixel,
                               small_rows, &job);
    const i64 items = p->batch * tk_min(p->h_dilation, dense_rows) * job.phase_rows;
    /* A range starts by reading h_taps - 1 rows that its neighbour reads too, so ranges are kept long.
     * That also bounds the rings of all threads together by a few times the image. */
    const i64 least = tk_max(tk_min(8 * p->h_taps, items / tk_get_num_threads()), p->h_taps / 4);
    const i64 grain = tk_max(tk_grain(padded_bytes * (1 + p->chords / 4) / 2), least);
    return tk_parallel_for(items, grain, (p->h_taps + 2) * job.pitch, flat_rows, &job);
}

TK_EXPORT(morphology_flat, TK_KERNEL(flat_morphology, flat_params, flat_buffers));
