/* The loops that read windows of pixels and weigh them, whatever gave the positions.
 *
 * A vector holds one channel of VL pixels (grey), one pixel in each quad (up to four channels), or VL channels of
 * one pixel (wide). Each sampler does the vectors in which some pixel is `done`, and may write a vector past them.
 * Those that give floats return the sum of their results, which is NaN if a weight of 0 may have met an infinity. */
#ifndef TK_WARP_SAMPLERS_H
#define TK_WARP_SAMPLERS_H

#include "fill_modes.h"

typedef struct {
    const char *base;
    const int32_t *at;    /* each window's offset from `base` */
    const float *weights; /* [order][axis][4 taps][PADDED] */
    const unsigned *done; /* a bit per lane */
    i64 channels;
    i64 rows[4], planes[4]; /* offsets within a window */
    /* Where the same segment will be in the image and in the output (or dy) a few rows further down.
     * Hardware cannot guess either. */
    int prefetches; /* whether the image is large enough for that to pay */
    i64 shift, row, out_bytes;
    uintptr_t next_out;
} reader;

typedef enum { GREY, QUAD, WIDE } layout;

/* For the vector of pixels from i. The lanes take turns from row to row, since under a steep turn each
 * reads a line of its own. */
TK_INLINE void prefetch_pixels(const reader *r, i64 i, int every, int rank) {
    if (!r->prefetches) return;
    TK_UNROLL for (int j = 0; j < VL; j += every / 2) {
        const i64 at = r->shift + r->at[i + j + (r->row & (every / 2 - 1))];
        fetch_at(r->base, rank == 3 && j % every ? at + r->planes[3] : at);
    }
    TK_UNROLL for (int j = 0; j < VL; j += every) tk_prefetch((const void *)(r->next_out + (uintptr_t)((i + j) * r->out_bytes)));
}

/* A tap's weight or its slope, for the pixels from i, for pixel j of each of their quads, or for pixel i alone. */
TK_INLINE vf tap_weight(const reader *r, int order, int axis, int tap, i64 i, int j, layout form) {
    const float *weights = r->weights + ((order * 3 + axis) * 4 + tap) * PADDED + i;
    return form == WIDE ? vf_splat(*weights) : form == GREY ? vf_load(weights) : vf_quad_lane(vf_load(weights), j);
}

/* The taps of one row of each window. For WIDE, `row` includes the first channel. */
TK_INLINE void read_row(vf v[4], const char *row, const int32_t *at, i64 channels, i64 dtype, int taps, layout form) {
    vi lanes[4];
    if (form == WIDE) {
        TK_UNROLL for (int t = 0; t < taps; t++) v[t] = load_as_float(row + *at, t * channels, dtype);
        return;
    }
    if (form == QUAD) {
        TK_UNROLL for (int t = 0; t < taps; t += 2)
            gather_pixel_pairs(v + t, element(row, t * channels, dtype), at, channels, dtype);
        return;
    }
    if (taps == 2) {
        gather_neighbours(row, at, dtype, &lanes[0], &lanes[1]);
    } else if (dtype == TK_F32) {
        TK_UNROLL for (int j = 0; j < 4; j++) lanes[j] = vi_gather_quads(row, at + j, 4);
        vi_quad_transpose(lanes);
    } else if (dtype == TK_U8) {
        const vi all = vi_gather(row, at);
        TK_UNROLL for (int t = 0; t < 4; t++) lanes[t] = vi_and(vi_shift_right(all, 8 * t), vi_splat(0xFF));
    } else {
        vi_gather_pairs(row, at, &lanes[0], &lanes[2]);
        TK_UNROLL for (int t = 0; t < 4; t += 2) {
            lanes[t + 1] = vi_shift_right(lanes[t], 16);
            lanes[t] = vi_and(lanes[t], vi_splat(0xFFFF));
        }
    }
    TK_UNROLL for (int t = 0; t < taps; t++) v[t] = lanes_as_float(lanes[t], dtype);
}

TK_INLINE vf dot(const vf v[4], const vf weights[4], int taps) {
    vf sum = vf_mul(v[0], weights[0]);
    TK_UNROLL for (int t = 1; t < taps; t++) sum = vf_fma(v[t], weights[t], sum);
    return sum;
}

/* One plane of the windows. Two taps get the product of their weights, which all pixels of a quad share. */
TK_INLINE vf weigh_plane(const reader *r, const char *plane, i64 i, int j, i64 channels, i64 dtype, int taps,
                         layout form) {
    const layout whole = form == QUAD ? GREY : form;
    vf along_x[4], v[4], sum = vf_zero();
    TK_UNROLL for (int t = 0; t < taps; t++) along_x[t] = tap_weight(r, 0, 0, t, i, j, taps == 2 ? whole : form);
    if (taps == 2) {
        TK_UNROLL for (int y = 0; y < 2; y++) {
            read_row(v, y ? plane + r->rows[1] : plane, r->at + i + j, channels, dtype, 2, form);
            TK_UNROLL for (int t = 0; t < 2; t++) {
                const vf weight = vf_mul(tap_weight(r, 0, 1, y, i, j, whole), along_x[t]);
                sum = vf_fma(v[t], form == QUAD ? vf_quad_lane(weight, j) : weight, sum);
            }
        }
        return sum;
    }
    for (int y = 0; y < 4; y++) {
        read_row(v, plane + r->rows[y], r->at + i + j, channels, dtype, 4, form);
        sum = vf_fma(dot(v, along_x, 4), tap_weight(r, 0, 1, y, i, j, form), sum);
    }
    return sum;
}

TK_INLINE vf weigh_window(const reader *r, const char *base, i64 i, int j, i64 channels, i64 dtype, int taps, int rank,
                          layout form) {
    vf sum = vf_zero();
    for (int z = 0; z < taps; z++) {
        const vf plane = weigh_plane(r, rank == 2 ? base : base + r->planes[z], i, j, channels, dtype, taps, form);
        if (rank == 2) return plane;
        sum = vf_fma(plane, tap_weight(r, 0, 2, z, i, j, form), sum);
    }
    return sum;
}

TK_INLINE vf sample_grey(float *out, const reader *r, i64 count, i64 dtype, int taps, int rank) {
    vf total = vf_zero();
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, 8, rank);
        const vf sum = weigh_window(r, r->base, i, 0, 1, dtype, taps, rank, GREY);
        vf_store(out + i, sum);
        total = vf_add(total, sum);
    }
    return total;
}

TK_INLINE vf sample_narrow(float *out, const reader *r, i64 count, i64 channels, i64 dtype, int taps, int rank) {
    vf total = vf_zero();
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, 4, rank);
        vf pixels[4];
        TK_UNROLL for (int j = 0; j < 4; j++)
            pixels[j] = weigh_window(r, r->base, i, j, channels, dtype, taps, rank, QUAD);
        store_pixels(out + i * channels, pixels, channels);
        total = vf_add(total, vf_add(vf_add(pixels[0], pixels[1]), vf_add(pixels[2], pixels[3])));
    }
    return vf_keep(vi_lt(vi_and(vi_iota(), vi_splat(3)), vi_splat((int32_t)channels)), total);
}

TK_INLINE vf sample_wide(float *out, const reader *r, i64 count, i64 dtype, int taps, int rank) {
    const i64 channels = r->channels;
    vf total = vf_zero();
    for (i64 i = 0; i < count; i++, out += channels) {
        if (!r->done[(size_t)i / VL]) continue;
        for (i64 c = 0; c < channels; c += VL) {
            const char *base = element(r->base, c, dtype);
            fetch_at(base, r->shift + r->at[i]);
            const vf sum = weigh_window(r, base, i, 0, channels, dtype, taps, rank, WIDE);
            vf_store(out + c, sum);
            total = vf_add(total, sum);
        }
    }
    return total;
}

/* Returns whether a result may be NaN. */
TK_INLINE int sample_floats(float *out, const reader *shared, i64 count, i64 dtype, int taps, int rank) {
    const reader own = *shared, *r = &own; /* so that no store can change it */
    vf total;
    if (r->channels == 1) FOR_DTYPE(T, dtype, total = sample_grey(out, r, count, T, taps, rank));
    else if (r->channels == 3 && dtype == TK_F32 && taps == 2) total = sample_narrow(out, r, count, 3, TK_F32, 2, rank);
    else if (r->channels <= 4) FOR_DTYPE(T, dtype, total = sample_narrow(out, r, count, r->channels, T, taps, rank));
    else FOR_DTYPE(T, dtype, total = sample_wide(out, r, count, T, taps, rank));
    return vm_any(vf_isnan(total));
}

/* Images of bytes, to bytes. Weights of 14 bits are off by less than a float32 position is, and let one
 * instruction weigh two taps. */
enum { BYTE_BITS = 14, BYTE_UNIT = 1 << BYTE_BITS };

TK_INLINE vi unscale(vi sum) { return vf_round_int(vf_mul(vf_from_int(sum), vf_splat(1.f / BYTE_UNIT))); }
TK_INLINE vi quad_lane(vi v, int j) { return vf_bits(vf_quad_lane(vf_from_bits(v), j)); }

/* Pairs the two taps of each row if `apart` is 1, and of each column if it is 2. */
TK_INLINE void byte_weights(vi pairs[2], const reader *r, i64 i, int apart) {
    vi weights[4];
    TK_UNROLL for (int t = 0; t < 4; t++) {
        const vf along_x = vf_mul(tap_weight(r, 0, 0, t % 2, i, 0, GREY), vf_splat(BYTE_UNIT));
        weights[t] = vf_round_int(vf_mul(tap_weight(r, 0, 1, t / 2, i, 0, GREY), along_x));
    }
    TK_UNROLL for (int n = 0; n < 2; n++)
        pairs[n] = vi_or(weights[n * (3 - apart)], vi_shift_left(weights[n * (3 - apart) + apart], 16));
}

TK_NOINLINE void sample_grey_bytes(uint8_t *out, int32_t *sums, const reader *shared, i64 count) {
    const reader own = *shared, *r = &own;
    const char *upper = r->base, *lower = upper + r->rows[1];
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, 8, 2);
        const vi bytes = vi_splat(0xFF00FF);
        const vi taps = vi_or(vi_and(vi_gather(upper, r->at + i), vi_splat(0xFFFF)),
                              vi_shift_left(vi_gather(lower, r->at + i), 16));
        vi by_column[2];
        byte_weights(by_column, r, i, 2);
        const vi sum = vi_add(vi_dot_i16(vi_and(taps, bytes), by_column[0]),
                              vi_dot_i16(vi_and(vi_shift_right(taps, 8), bytes), by_column[1]));
        vi_store(sums + i, sum);
    }
    /* A loop of its own: the one above is bound by how long its chain of instructions is. */
    i64 i = 0;
    for (; i + 4 * VL <= count; i += 4 * VL)
        vi_store(out + i, vi_pack_u8(unscale(vi_load(sums + i)), unscale(vi_load(sums + i + VL)),
                                     unscale(vi_load(sums + i + 2 * VL)), unscale(vi_load(sums + i + 3 * VL))));
    for (; i < count; i += VL) vi_store_u8(out + i, unscale(vi_load(sums + i)));
}

/* The shuffle that gives each channel its taps `first` and `first + 1`, as int16. */
TK_INLINE vi pair_picker(i64 channels, int first) {
    static const uint32_t first_taps[4] = {0x80008000, 0x80018001, 0x80028002, 0x80038003};
    return vi_add(vi_quad_splat(first_taps), vi_splat((int32_t)channels * (first + ((first + 1) << 16))));
}

/* Pixel 4 * q + j is quad q of sums[j]. */
TK_INLINE void store_byte_pixels(uint8_t *out, const vi sums[4], i64 channels) {
    static const uint8_t compact[3][16] = {{0, 1, 4, 5, 8, 9, 12, 13},
                                           {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
                                           {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    const vi pixels =
        vi_quad_shuffle(vi_quad_pack_u8(sums[0], sums[1], sums[2], sums[3]), vi_quad_splat(compact[channels - 2]));
    TK_UNROLL for (int q = 0; q < QUADS; q++) vi_store_quad(out + 4 * q * channels, pixels, q);
}

TK_NOINLINE void sample_bytes(uint8_t *out, const reader *shared, i64 count) {
    const reader own = *shared, *r = &own;
    const char *upper = r->base, *lower = upper + r->rows[1];
    const vi pairs = pair_picker(r->channels, 0);
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, 8, 2);
        vi row_weights[2], sums[4];
        byte_weights(row_weights, r, i, 1);
        TK_UNROLL for (int j = 0; j < 4; j++) {
            const vi a = vi_quad_shuffle(vi_gather_quads(upper, r->at + i + j, 4), pairs);
            const vi b = vi_quad_shuffle(vi_gather_quads(lower, r->at + i + j, 4), pairs);
            sums[j] = unscale(
                vi_add(vi_dot_i16(a, quad_lane(row_weights[0], j)), vi_dot_i16(b, quad_lane(row_weights[1], j))));
        }
        store_byte_pixels(out + i * r->channels, sums, r->channels);
    }
}

/* One quad holds a row's four taps. They are weighed as integers, and the rows as floats. */
TK_NOINLINE void sample_cubic_bytes(uint8_t *out, const reader *shared, i64 count) {
    const reader own = *shared, *r = &own;
    const vi left = pair_picker(r->channels, 0), right = pair_picker(r->channels, 2);
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, 8, 2);
        vi along_x[4], sums[4];
        TK_UNROLL for (int t = 0; t < 4; t++)
            along_x[t] = vf_round_int(vf_mul(tap_weight(r, 0, 0, t, i, 0, GREY), vf_splat(BYTE_UNIT)));
        TK_UNROLL for (int t = 0; t < 4; t += 2)
            along_x[t] = vi_or(vi_and(along_x[t], vi_splat(0xFFFF)), vi_shift_left(along_x[t + 1], 16));
        TK_UNROLL for (int j = 0; j < 4; j++) {
            vf sum = vf_zero();
            TK_UNROLL for (int y = 0; y < 4; y++) {
                const vi taps = vi_gather_quads(r->base + r->rows[y], r->at + i + j, 4);
                const vi row = vi_add(vi_dot_i16(vi_quad_shuffle(taps, left), quad_lane(along_x[0], j)),
                                      vi_dot_i16(vi_quad_shuffle(taps, right), quad_lane(along_x[2], j)));
                sum = vf_fma(vf_from_int(row), tap_weight(r, 0, 1, y, i, j, QUAD), sum);
            }
            sums[j] = vf_round_int(vf_mul(sum, vf_splat(1.f / BYTE_UNIT)));
        }
        store_byte_pixels(out + i * r->channels, sums, r->channels);
    }
}

TK_INLINE i64 bytes_of(i64 dtype) { return dtype == TK_BOOL ? 1 : dtype == TK_I64 ? 8 : tk_itemsize(dtype); }

/* Moves a sampler's results to the output, unless it wrote there. `floats` is room for them as floats. */
TK_INLINE void store_samples(void *out, i64 out_dtype, const void *samples, i64 dtype, i64 count, float *floats) {
    if (dtype == out_dtype) {
        if (samples != out) memcpy(out, samples, (size_t)(count * bytes_of(dtype)));
    } else if (out_dtype == TK_F32) {
        load_row(out, samples, count, dtype);
    } else {
        if (dtype != TK_F32) load_row(floats, samples, count, dtype);
        store_row(out, dtype == TK_F32 ? samples : floats, count, out_dtype);
    }
}

#endif
