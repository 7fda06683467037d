/* The projective warp. */
#include "nearest.h"

TK_BUFFERS(warp_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * out_height * out_width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * height * width * channels);
    const float *transforms TK_LENGTH(8 * matrices);
    const float *fill TK_LENGTH(1););

typedef struct {
    const warp_params *p;
    void *out;
    const void *images;
    const float *matrices;
    float fill;
} warp_job;

/* Each sampler does the vectors of a segment in which some pixel is `done`, and may write a vector past
 * them. It returns the sum of its results, which is NaN if a weight of 0 may have met an infinity. */

TK_INLINE vf sample_grey(float *out, const source *s, const segment *g, i64 count, ahead next, i64 dtype) {
    const char *upper = s->base, *lower = upper + s->row_bytes;
    vf total = vf_zero();
    for (i64 i = 0; i < count; i += VL) {
        if (!g->done[i / VL]) continue;
        const weights k = weights_at(g, i);
        prefetch_pixels(next, g->at + i, i, tk_itemsize(s->p->out_dtype), 8);
        vi v[4];
        gather_neighbours(upper, g->at + i, dtype, &v[0], &v[1]);
        gather_neighbours(lower, g->at + i, dtype, &v[2], &v[3]);
        vf sum = vf_zero();
        TK_UNROLL for (int t = 0; t < 4; t++) sum = vf_fma(lanes_as_float(v[t], dtype), k.w[t], sum);
        vf_store(out + i, sum);
        total = vf_add(total, sum);
    }
    return total;
}

TK_INLINE vf sample_narrow(float *out, const source *s, const segment *g, i64 count, ahead next, i64 channels,
                           i64 dtype) {
    const char *upper = s->base, *lower = upper + s->row_bytes;
    const i64 out_bytes = channels * tk_itemsize(s->p->out_dtype);
    vf total = vf_zero();
    for (i64 i = 0; i < count; i += VL) {
        if (!g->done[i / VL]) continue;
        const weights k = weights_at(g, i);
        prefetch_pixels(next, g->at + i, i, out_bytes, 4);
        vf pixels[4];
        TK_UNROLL for (int j = 0; j < 4; j++) {
            vf v[4];
            gather_pixel_pairs(v, upper, g->at + i + j, channels, dtype);
            gather_pixel_pairs(v + 2, lower, g->at + i + j, channels, dtype);
            pixels[j] = vf_zero();
            TK_UNROLL for (int t = 0; t < 4; t++) pixels[j] = vf_fma(v[t], vf_quad_lane(k.w[t], j), pixels[j]);
        }
        store_pixels(out + i * channels, pixels, channels);
        total = vf_add(total, vf_add(vf_add(pixels[0], pixels[1]), vf_add(pixels[2], pixels[3])));
    }
    return vf_keep(vi_lt(vi_and(vi_iota(), vi_splat(3)), vi_splat((int32_t)channels)), total);
}

TK_INLINE vf sample_wide(float *out, const source *s, const segment *g, i64 count, ahead next, i64 dtype) {
    const i64 channels = s->p->channels, step = s->row_bytes;
    vf total = vf_zero();
    for (i64 i = 0; i < count; i++, out += channels) {
        if (!g->done[i / VL]) continue;
        const weights k = weigh_all(vf_splat(g->gx[i]), vf_splat(g->fx[i]), vf_splat(g->gy[i]), vf_splat(g->fy[i]));
        const char *upper = s->base + g->at[i];
        for (i64 c = 0; c < channels; c += VL) {
            tk_prefetch((const void *)(next.source + (uintptr_t)(g->at[i] + c * tk_itemsize(dtype))));
            vf sum = vf_zero();
            TK_UNROLL for (int t = 0; t < 4; t++)
                sum = vf_fma(load_as_float(upper + t / 2 * step, c + t % 2 * channels, dtype), k.w[t], sum);
            vf_store(out + c, sum);
            total = vf_add(total, sum);
        }
    }
    return total;
}

/* Bytes to bytes. Weights of 14 bits are off by less than a float32 position is, and let one
 * instruction weigh two taps: those of a row if `apart` is 1, and of a column if it is 2. */
TK_INLINE void byte_weights(vi pairs[2], const segment *g, i64 i, int apart) {
    const vf unit = vf_splat(16384);
    const weights k = weigh_all(vf_mul(vf_load(g->gx + i), unit), vf_mul(vf_load(g->fx + i), unit), vf_load(g->gy + i),
                                vf_load(g->fy + i));
    TK_UNROLL for (int n = 0; n < 2; n++) {
        const int first = n * (3 - apart);
        pairs[n] = vi_or(vf_round_int(k.w[first]), vi_shift_left(vf_round_int(k.w[first + apart]), 16));
    }
}

TK_INLINE vi unscale(vi sum) { return vf_round_int(vf_mul(vf_from_int(sum), vf_splat(1.f / 16384))); }

TK_NOINLINE void sample_grey_bytes(uint8_t *out, int32_t *sums, const source *s, const segment *g, i64 count, ahead next) {
    const char *upper = s->base, *lower = upper + s->row_bytes;
    for (i64 i = 0; i < count; i += VL) {
        if (!g->done[(size_t)i / VL]) continue;
        prefetch_pixels(next, g->at + i, i, 1, 8);
        const vi bytes = vi_splat(0xFF00FF);
        const vi taps = vi_or(vi_and(vi_gather(upper, g->at + i), vi_splat(0xFFFF)),
                              vi_shift_left(vi_gather(lower, g->at + i), 16));
        vi by_column[2];
        byte_weights(by_column, g, i, 2);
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

TK_NOINLINE void sample_bytes(uint8_t *out, const source *s, const segment *g, i64 count, ahead next) {
    static const uint32_t first_taps[4] = {0x80008000, 0x80018001, 0x80028002, 0x80038003};
    static const uint8_t compact[3][16] = {{0, 1, 4, 5, 8, 9, 12, 13},
                                            {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
                                            {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    const char *upper = s->base, *lower = upper + s->row_bytes;
    const i64 channels = s->p->channels;
    const vi pairs =
        vi_add(vi_quad_splat(first_taps), vi_splat((int32_t)channels << 16)); /* each channel's two taps as int16 */
    for (i64 i = 0; i < count; i += VL) {
        if (!g->done[i / VL]) continue;
        prefetch_pixels(next, g->at + i, i, channels, 8);
        vi row_weights[2], sums[4];
        byte_weights(row_weights, g, i, 1);
        TK_UNROLL for (int j = 0; j < 4; j++) {
            const vi a = vi_quad_shuffle(vi_gather_quads(upper, g->at + i + j, 4), pairs);
            const vi b = vi_quad_shuffle(vi_gather_quads(lower, g->at + i + j, 4), pairs);
            const vi sum = vi_add(vi_dot_i16(a, vf_bits(vf_quad_lane(vf_from_bits(row_weights[0]), j))),
                                  vi_dot_i16(b, vf_bits(vf_quad_lane(vf_from_bits(row_weights[1]), j))));
            sums[j] = unscale(sum);
        }
        const vi pixels =
            vi_quad_shuffle(vi_quad_pack_u8(sums[0], sums[1], sums[2], sums[3]), vi_quad_splat(compact[channels - 2]));
        TK_UNROLL for (int q = 0; q < QUADS; q++) vi_store_quad(out + (i + 4 * q) * channels, pixels, q);
    }
}

/* One pixel with every check, in which a tap of weight 0 adds nothing. */
TK_INLINE void sample_exactly(void *out, const source *s, const taps *t) {
    const weights k = weigh(vf_splat(t->fx), vf_splat(t->fy));
    for (i64 c = 0, channels = s->p->channels; c < channels; c += VL) {
        const i64 count = tk_min(VL, channels - c);
        vf sum = vf_zero();
        TK_UNROLL for (int i = 0; i < 4; i++)
            sum = vf_fma(vf_keep(vf_lt(vf_zero(), k.w[i]), tap_channels(s, t->tap[i], c, count)), k.w[i], sum);
        store_n_from_float(out, c, sum, count, s->p->out_dtype);
    }
}

/* Does the pixels that the samplers left, and with `redo` the inner ones too. `fill_pixels` is a segment
 * of the fill value. */
TK_NOINLINE void finish_pixels(char *out, const source *s, const segment *g, i64 count, int redo, const char *fill_pixels) {
    const i64 bytes = s->p->channels * tk_itemsize(s->p->out_dtype);
    i64 fill_from = 0; /* where the run of dead pixels up to here began */
    for (i64 first = 0; first < count; first += VL) {
        const unsigned live = g->live[first / VL], done = redo ? 0 : g->done[first / VL];
        if (!live) continue;
        if (done == ALL_LANES) {
            if (fill_from < first) memcpy(out + fill_from * bytes, fill_pixels, (size_t)((first - fill_from) * bytes));
            fill_from = first + VL;
            continue;
        }
        for (i64 lane = 0, i = first; lane < VL && i < count; lane++, i++) {
            if (!(live >> lane & 1)) continue;
            if (fill_from < i) memcpy(out + fill_from * bytes, fill_pixels, (size_t)((i - fill_from) * bytes));
            fill_from = i + 1;
            if (done >> lane & 1) continue;
            const taps t = taps_of(s, g, i);
            sample_exactly(out + i * bytes, s, &t);
        }
    }
    if (fill_from < count) memcpy(out + fill_from * bytes, fill_pixels, (size_t)((count - fill_from) * bytes));
}

/* Wide pixels take shorter segments, so that the scratch stays small. */
TK_INLINE i64 longest_segment(const warp_params *p) {
    return tk_min(p->channels <= 4 ? SEGMENT : p->channels <= 16 ? SHORT_SEGMENT : 16, tk_round_up(p->out_width, 16));
}

/* The steeper the turn, the more source rows a segment crosses, and they must fit the nearest cache. */
TK_INLINE i64 segment_size(const source *s) {
    return tk_min(fabsf(s->matrix[3]) < 0.2f && s->pixel_bytes <= 4 ? SEGMENT : SHORT_SEGMENT, longest_segment(s->p));
}

TK_INLINE i64 staging_size(const warp_params *p) {
    return tk_round_up((longest_segment(p) + 1) * p->channels + VL, 16);
}

static void warp_segment(char *out, const source *s, i64 column, i64 row, i64 count, int may_overrun, float *scratch) {
    const warp_params *p = s->p;
    float *floats = scratch, *staged = scratch + staging_size(p), *fill_pixels = staged + staging_size(p);
    const i64 elements = count * p->channels;
    const int bytes = p->dtype == TK_U8 && p->out_dtype == TK_U8 && p->channels <= 4;
    segment g;
    const int all_done = p->bilinear ? locate(&g, s, column, row, count, p->fill_mode != TK_FILL_CONSTANT || s->fill == 0)
                                     : p->dtype == p->out_dtype;
    const ahead next = plan_prefetch(s, out, row);

    const i64 sampled = !p->bilinear || bytes ? p->dtype : TK_F32;
    void *to = sampled == p->out_dtype && may_overrun ? (void *)out : staged;
    vf total = vf_zero();
    if (!p->bilinear) sample_nearest(to, s, &g, column, count, next, BYTES(fill_pixels));
    else if (bytes && p->channels == 1) sample_grey_bytes(to, (int32_t *)floats, s, &g, count, next);
    else if (bytes) sample_bytes(to, s, &g, count, next);
    else if (p->channels == 1) FOR_DTYPE(T, p->dtype, total = sample_grey(to, s, &g, count, next, T));
    else if (p->channels == 3 && p->dtype == TK_F32) total = sample_narrow(to, s, &g, count, next, 3, TK_F32);
    else if (p->channels <= 4) FOR_DTYPE(T, p->dtype, total = sample_narrow(to, s, &g, count, next, p->channels, T));
    else FOR_DTYPE(T, p->dtype, total = sample_wide(to, s, &g, count, next, T));

    if (sampled == p->out_dtype) {
        if (!may_overrun) memcpy(out, staged, (size_t)(elements * tk_itemsize(sampled)));
    } else if (p->out_dtype == TK_F32) {
        load_row((float *)out, staged, elements, sampled);
    } else {
        if (sampled != TK_F32) load_row(floats, staged, elements, sampled);
        store_row(out, sampled == TK_F32 ? staged : floats, elements, p->out_dtype);
    }
    const int redo = vm_any(vf_isnan(total));
    if (redo || !all_done) finish_pixels(out, s, &g, count, redo, BYTES(fill_pixels));
}

/* A bit for each side of the image that an affine map puts this pixel beyond. */
TK_INLINE int sides_passed(const source *s, i64 column, i64 row) {
    const float *a = s->matrix, u = (float)column, v = (float)row;
    const float x = a[0] * u + (a[1] * v + a[2]), y = a[3] * u + (a[4] * v + a[5]);
    return (x < -1) | (x >= (float)s->p->width) << 1 | (y < -1) << 2 | (y >= (float)s->p->height) << 3;
}

/* How many of `count` pixels from `column`, going by `step`, are surely dead. A position only moves one
 * way along a row, so all pixels between two that lie beyond the same side do too. */
static i64 fill_run(const source *s, i64 column, i64 step, i64 row, i64 count) {
    const int sides = sides_passed(s, column, row);
    if (!sides || !(sides & sides_passed(s, column + step * (4 * VL - 1), row))) return 0; /* too few to pay */
    i64 dead = 0;
    for (i64 jump = SEGMENT; jump >= VL; jump /= 2)
        if (dead + jump <= count && sides & sides_passed(s, column + step * (dead + jump - 1), row)) dead += jump;
    return dead;
}

/* A rotated image has large empty corners, which need not be located. */
static void warp_trimmed(char *out, const source *s, i64 column, i64 row, i64 count, int may_overrun, float *scratch) {
    const warp_params *p = s->p;
    const int trims = count >= SHORT_SEGMENT / 2 && p->fill_mode == TK_FILL_CONSTANT &&
                      s->matrix[6] == 0 && s->matrix[7] == 0;
    const i64 before = trims ? fill_run(s, column, 1, row, count) : 0;
    const i64 after = trims && before < count ? fill_run(s, column + count - 1, -1, row, count - before) : 0;
    const i64 bytes = p->channels * tk_itemsize(p->out_dtype), kept = count - before - after;
    const float *fill_pixels = scratch + 2 * staging_size(p);
    if (before) memcpy(out, fill_pixels, (size_t)(before * bytes));
    if (kept) warp_segment(out + before * bytes, s, column + before, row, kept, may_overrun, scratch);
    if (after) memcpy(out + (count - after) * bytes, fill_pixels, (size_t)(after * bytes));
}

/* Tiles keep the source pixels of a rotated strip in the cache until the next rows need them. */
static void warp_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const warp_job *job = context;
    const warp_params *p = job->p;
    const i64 bytes = p->channels * tk_itemsize(p->out_dtype);
    float *floats = scratch;
    const i64 used = longest_segment(p) * p->channels;
    for (i64 i = 0; i < used + 4 * VL && i < staging_size(p); i += VL) {
        vf_store(floats + i, vf_splat(job->fill));
        vf_store(floats + staging_size(p) + i, vf_zero());
    }
    store_row(floats + 2 * staging_size(p), floats, used, p->out_dtype);
    for (i64 item = begin, rows; item < end; item += rows) {
        const i64 top = item % p->out_height;
        rows = tk_min(TILE_ROWS - top % TILE_ROWS, tk_min(end - item, p->out_height - top));
        source s = open_source(p, job->images, job->matrices, item / p->out_height, job->fill);
        const i64 size = segment_size(&s);
        for (i64 column = 0; column < p->out_width; column += size) {
            const i64 count = tk_min(size, p->out_width - column);
            center_source(&s, column, top / TILE_ROWS * TILE_ROWS);
            for (i64 row = 0; row < rows; row++) {
                /* A segment may spill into pixels that this thread writes later. */
                const i64 later = p->out_width > size ? p->out_width - column : (end - item - row) * p->out_width;
                warp_trimmed((char *)job->out + ((item + row) * p->out_width + column) * bytes, &s, column, top + row,
                             count, (later - tk_round_up(count, VL)) * bytes >= VBYTES, scratch);
            }
        }
    }
}

static int transform(const void *params, const void *buffers) {
    const warp_params *p = params;
    const warp_buffers *b = buffers;
    const warp_job job = {.p = p, .out = b->out, .images = b->images, .matrices = b->transforms, .fill = *b->fill};
    return tk_parallel_for(p->batch * p->out_height, tk_grain(p->out_width * (p->channels + 2)), 12 * staging_size(p),
                           warp_rows, &job);
}

TK_EXPORT(warp, TK_KERNEL(transform, warp_params, warp_buffers));
