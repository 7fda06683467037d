/* Rows of keys for flat morphology. Keys order as integers: NaN is the largest, and for a minimum the order is
 * reversed. Across a row, a maximum over a long run is built from a few shorter ones. */
#ifndef TK_MORPHOLOGY_FLAT_ROWS_H
#define TK_MORPHOLOGY_FLAT_ROWS_H

#include "kernels/shared/keys.h"
#include "kernels/shared/window.h"

/* `chords` is 0 for a full rectangle. `offset` is added to every result; for float32 it holds the bits. */
TK_PARAMS(flat_params, WINDOW_FIELDS, dtype, out_dtype, minimum, chords, offset, stream);
TK_BUFFERS(flat_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * d_out * h_out * w_out * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * d_size * h_size * w_size * channels);
    const chord *footprint TK_LENGTH(chords); /* sorted by length */);

typedef struct {
    const flat_params *p;
    char *out;
    const char *x, *x_end;
    const chord *chords;
    i64 dense_rows, phase_rows; /* output rows at stride 1, in all and per phase of the dilation */
    i64 dense_bytes, padded_bytes, pitch;
    i64 before_bytes, inside_bytes; /* of a padded row */
    i64 in_pitch;
} flat_job;

enum { FAN = 4 };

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

TK_INLINE vi key_flip(const flat_params *p) { return vi_splat((p->minimum ? -1 : 0) ^ sign_bits(p->out_dtype)); }

/* An input row in the output's dtype, in `spare` unless its last vector can be read where it is. */
TK_INLINE const char *input_row(const flat_job *job, i64 row, char *spare) {
    const char *from = job->x + row * job->in_pitch;
    if (job->p->dtype != job->p->out_dtype) load_row((float *)spare, from, job->inside_bytes / 4, job->p->dtype);
    else if (job->x_end - from >= job->inside_bytes + VBYTES) return from;
    else memcpy(spare, from, (size_t)job->inside_bytes);
    return spare;
}

/* Restores the padding after a row of keys, whose last vector ran into it. */
TK_INLINE void pad_after(char *padded, const flat_job *job, i64 type) {
    const i64 end = job->before_bytes + job->inside_bytes;
    fill_lowest(padded + end, job->padded_bytes - end, type);
}

/* The bytes from one tap to the next. */
TK_INLINE i64 tap_bytes(const flat_params *p, i64 type) { return p->w_dilation * p->channels * tk_itemsize(type); }

/* Turns maxima over runs of `have` taps into maxima over up to FAN times as many. It may work in place. */
TK_INLINE i64 lengthen(char *out, const char *runs, i64 have, i64 want, const flat_job *job, uintptr_t ahead,
                       i64 type) {
    const i64 tap = tap_bytes(job->p, type), length = tk_min(want, FAN * have);
    const i64 bytes = job->padded_bytes - (length - 1) * tap;
    const char *last = runs + (length - have) * tap;
    if (length <= 2 * have) {
        for (i64 i = 0; i < bytes; i += VBYTES, fetch_far((const void *)ahead, i))
            vi_store(out + i, key_max(vi_load(runs + i), vi_load(last + i), type));
    } else {
        const char *second = runs + have * tap, *third = runs + tk_min(2 * have, length - have) * tap;
        for (i64 i = 0; i < bytes; i += VBYTES, fetch_far((const void *)ahead, i))
            vi_store(out + i, key_max(key_max(vi_load(runs + i), vi_load(second + i), type),
                                      key_max(vi_load(third + i), vi_load(last + i), type), type));
    }
    return length;
}

TK_INLINE void max_into(char *out, const char *a, const char *b, i64 bytes, i64 type) {
    for (i64 i = 0; i < bytes; i += VBYTES) vi_store(out + i, key_max(vi_load(a + i), vi_load(b + i), type));
}

/* Writes an output row, the maximum of `count` <= FAN rows of keys at stride 1. */
TK_INLINE void emit(const flat_job *job, i64 row, const char *const *from, int count, char *spare, i64 type) {
    const flat_params *p = job->p;
    const i64 pixel = p->channels * tk_itemsize(type), bytes = job->dense_bytes, out_bytes = p->w_out * pixel;
    /* Lowering a key is raising its complement. */
    const int32_t lowers = p->offset < 0 ? -1 : 0;
    const i64 amount = lowers ? -p->offset : p->offset;
    const i64 per_lane = type == TK_U8 ? 0x1010101 : type == TK_U16 ? 0x10001 : 1;
    const vi flip = vi_splat((p->minimum ? -1 : 0) ^ lowers), last_flip = vi_splat(lowers ^ sign_bits(p->out_dtype));
    const vi offset = vi_splat((int32_t)(uint32_t)(amount * per_lane));
    char *out = job->out + row * out_bytes, *to = p->w_stride == 1 && bytes >= VBYTES ? out : spare;
    const int stream = p->stream && to == out && fills_lines(out, bytes);
    const char *rows[FAN];
    TK_UNROLL for (int r = 0; r < count; r++) rows[r] = from[r];
    for (i64 i = 0, last = tk_max(bytes - VBYTES, 0);; i = tk_min(i + VBYTES, last)) {
        vi key = vi_load(rows[0] + i);
        TK_UNROLL for (int r = 1; r < count; r++) key = key_max(key, vi_load(rows[r] + i), type);
        put_vector(to + i, from_key(key, flip, offset, last_flip, type), stream, out_bytes);
        if (i == last) break;
    }
    if (p->w_stride == 1 && to != out) memcpy(out, spare, (size_t)bytes);
    for (i64 x = 0; p->w_stride > 1 && x < p->w_out; x++)
        memcpy(out + x * pixel, spare + x * p->w_stride * pixel, (size_t)pixel);
}

#endif
