/* Bilinear resizing. Source rows are resampled across into a cache of two float rows, and each output
 * row blends the two; or, when shrinking, all four taps are read at once.
 *
 * Whole vectors are read and written throughout: the tables and the cached rows are padded, and a source
 * row near the end of the input is copied before it is read. */
#include "runtime/parallel.h"
#include "kernels/shared/taps.h"

/* The column tables describe pixels, or if `shuffled` quads of output elements, or if `picked` vectors of them.
 * `picked` counts the vectors that hold the first taps of one. A `denominator` marks the shuffled tables of `across_bytes`. */
TK_PARAMS(resize_params, batch, height, width, channels, out_height, out_width, dtype, out_dtype, shuffled, picked,
          denominator, stream);
TK_BUFFERS(resize_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * out_height * out_width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * height * width * channels);
    const i64 *top TK_LENGTH(out_height);
    const float *down TK_LENGTH(out_height);
    const int32_t *left;
    const float *across;
    TK_OPTIONAL const int32_t *picks;);

typedef struct {
    const resize_params *p;
    void *out;
    const char *images;
    const i64 *top;       /* each output row's first source row */
    const float *down;    /* the weight of the row under it, which is not read if this is 0 */
    const int32_t *left;  /* in bytes along a row: each pixel's first tap, or each quad's or vector's window */
    const float *across;  /* the second tap's weight, by pixel or by element */
    const int32_t *picks; /* unless by pixel, each element's first tap within its window */
} resize_job;

enum { CHUNK = 1024, BYTE_STRIP = 1536 /* elements, about */, AHEAD = 1536 /* bytes */ };

TK_INLINE i64 cached_row_size(const resize_params *p) {
    return tk_round_up(tk_round_up(p->out_width, VL) * p->channels + 2 * VL, 16);
}

/* Not a + (b - a) * t, which would turn an infinity into NaN. For the same reason, a `b` of weight 0
 * must be cleared or replaced first. */
TK_INLINE vf blend(vf a, vf b, vf t) { return vf_fma(a, vf_sub(vf_splat(1), t), vf_mul(b, t)); }
TK_INLINE vf blend_taps(vf a, vf b, vf t, i64 dtype) {
    return dtype == TK_F32 ? blend(a, vf_keep(vf_lt(vf_zero(), t), b), t) : vf_lerp(a, b, t);
}

/* One source row, or two that are blended as they are read. */
typedef struct {
    const char *top, *bottom;
    float weight;
    int stream; /* whether a blend of both may go past the caches */
} source_rows;

/* Each of the next seven resamples pixels [from, to) of a row across. The second tap is always the
 * next pixel, even past the row's end, where its weight is 0. */

/* Taps that lie close together: one 16-byte window serves four output elements. */
TK_INLINE void across_shuffled(float *out, const char *row, const resize_job *job, i64 from, i64 to, i64 dtype) {
    const i64 channels = job->p->channels;
    const int32_t *windows = job->left + from * channels / 4, *picks = job->picks;
    const float *weights = job->across;
    const int32_t pixel = (int32_t)(channels * tk_itemsize(dtype));
    const vi second = vi_splat(pixel * (dtype == TK_U8 ? 1 : dtype == TK_F32 ? 0x1010101 : 0x101));
    for (i64 i = from * channels; i < to * channels; i += VL, windows += QUADS) {
        const vi window = vi_gather_quads(row, windows, 1), pick = vi_load(picks + i);
        const vf a = lanes_as_float(vi_quad_shuffle(window, pick), dtype);
        const vf b = lanes_as_float(vi_quad_shuffle(window, vi_add(pick, second)), dtype);
        vf_store(out + i, blend_taps(a, b, vf_load(weights + i), dtype));
    }
}

/* Bytes whose windows are whole words of one vector. A pick's first and third bytes name the two taps, and its
 * second the word that its lane takes. The weights are pairs of int16 over `denominator`, so the sums are exact. */
TK_INLINE void across_bytes(float *out, const char *row, const resize_job *job, i64 from, i64 to) {
    const i64 channels = job->p->channels, ahead = 2 * job->p->width * channels;
    const int32_t *windows = job->left, *picks = job->picks;
    const float *weights = job->across;
    const vf unit = vf_splat(1 / (float)job->p->denominator);
    for (i64 i = from * channels; i < to * channels; i += VL) {
        const char *window = row + windows[(size_t)i / VL];
        const vi pick = vi_load(picks + i), words = vi_permute(vi_load(window), vi_shift_right(pick, 8));
        fetch_at(window, ahead);
        vf_store(out + i, vf_mul(vf_from_int(vi_dot_i16(vi_quad_shuffle(words, pick), vi_load(weights + i))), unit));
    }
}

/* The taps of a vector of output elements lie within two vectors of the row. It blends in the order of the loop
 * by pixel that it stands in for. */
TK_INLINE void across_picked(float *out, source_rows rows, const resize_job *job, i64 from, i64 to, int both, int grey,
                             i64 dtype) {
    const i64 channels = job->p->channels;
    const int32_t *windows = job->left, *picks = job->picks;
    const float *weights = job->across;
    const vf down = vf_splat(rows.weight);
    for (i64 i = from * channels; i < to * channels; i += VL) {
        const vi first = vi_load(picks + i), second = vi_add(first, vi_splat((int32_t)channels));
        vf pixels[2][2], blended[2];
        TK_UNROLL for (int r = 0; r <= both; r++) {
            const char *window = (r ? rows.bottom : rows.top) + windows[(size_t)i / VL];
            fetch_at(window, r ? 2 * AHEAD : AHEAD);
            TK_UNROLL for (int k = 0; k < 2; k++) pixels[r][k] = load_as_float(window, k * VL, dtype);
        }
        if (both && !grey) TK_UNROLL for (int k = 0; k < 2; k++) pixels[0][k] = blend(pixels[0][k], pixels[1][k], down);
        TK_UNROLL for (int r = 0; r <= (both && grey); r++)
            blended[r] = blend_taps(vf_pick(pixels[r][0], pixels[r][1], first), vf_pick(pixels[r][0], pixels[r][1], second),
                                    vf_load(weights + i), dtype);
        if (both) put_vector(out + i, vf_bits(grey ? blend(blended[0], blended[1], down) : blended[0]), rows.stream, AHEAD);
        else vf_store(out + i, blended[0]);
    }
}

/* When enlarging, the first taps lie within one vector, and so do the second. AVX2 picks from one in half the time. */
TK_INLINE void across_near(float *out, const char *row, const resize_job *job, i64 from, i64 to, i64 dtype) {
    const i64 channels = job->p->channels;
    const int32_t *windows = job->left + from * channels / VL, *picks = job->picks;
    const float *weights = job->across;
    for (i64 i = from * channels; i < to * channels; i += VL) {
        const char *window = row + *windows++;
        const vi pick = vi_load(picks + i);
        vf taps[2];
        fetch_at(window, AHEAD);
        TK_UNROLL for (int k = 0; k < 2; k++)
            taps[k] = vf_from_bits(vi_permute(vf_bits(load_as_float(window, k * channels, dtype)), pick));
        vf_store(out + i, blend_taps(taps[0], taps[1], vf_load(weights + i), dtype));
    }
}

/* One channel: both taps come in one load. */
TK_INLINE void across_grey(float *out, source_rows rows, const resize_job *job, i64 from, i64 to, int both, i64 dtype) {
    const int32_t *left = job->left;
    const float *weights = job->across;
    for (i64 x = from; x < to; x += VL) {
        vf taps[2];
        TK_UNROLL for (int r = 0; r <= both; r++) {
            vi a, b;
            fetch_at(r ? rows.bottom : rows.top, left[x] + (i64)AHEAD);
            gather_neighbours(r ? rows.bottom : rows.top, left + x, dtype, &a, &b);
            taps[r] = blend_taps(lanes_as_float(a, dtype), lanes_as_float(b, dtype), vf_load(weights + x), dtype);
        }
        vf_store(out + x, both ? blend(taps[0], taps[1], vf_splat(rows.weight)) : taps[0]);
    }
}

/* Two to four channels: a pixel per quad. */
TK_INLINE void across_narrow(float *out, source_rows rows, const resize_job *job, i64 from, i64 to, i64 channels,
                             int both, i64 dtype) {
    const int32_t *left = job->left;
    const float *weights = job->across;
    for (i64 x = from; x < to; x += VL) {
        const vf t = vf_load(weights + x);
        vf pixels[4];
        TK_UNROLL for (int i = 0; i < 4; i++) {
            vf taps[2], below[2];
            gather_pixel_pairs(taps, rows.top, left + x + i, channels, dtype);
            if (both) {
                gather_pixel_pairs(below, rows.bottom, left + x + i, channels, dtype);
                TK_UNROLL for (int k = 0; k < 2; k++) taps[k] = blend(taps[k], below[k], vf_splat(rows.weight));
            }
            pixels[i] = blend_taps(taps[0], taps[1], vf_quad_lane(t, i), dtype);
        }
        TK_UNROLL for (int i = 0; i < VL; i += 4) {
            fetch_at(rows.top, left[x + i] + (i64)AHEAD);
            if (both) {
                fetch_at(rows.bottom, left[x + i] + (i64)AHEAD);
                fetch_at(out + (x + i) * channels, AHEAD);
            }
        }
        store_pixels(out + x * channels, pixels, channels);
    }
}

TK_INLINE void across_wide(float *out, source_rows rows, const resize_job *job, i64 from, i64 to, int both, i64 dtype) {
    const i64 channels = job->p->channels;
    for (i64 x = from; x < to; x++) {
        const char *top = rows.top + job->left[x], *bottom = both ? rows.bottom + job->left[x] : NULL;
        const vf t = vf_splat(job->across[x]);
        for (i64 c = 0; c < channels; c += VL) {
            vf taps[2];
            TK_UNROLL for (int k = 0; k < 2; k++) {
                taps[k] = load_as_float(top, c + k * channels, dtype);
                if (both)
                    taps[k] = blend(taps[k], load_as_float(bottom, c + k * channels, dtype), vf_splat(rows.weight));
            }
            fetch_at(element(both ? bottom : top, c + channels, dtype), AHEAD);
            vf_store(out + x * channels + c, blend_taps(taps[0], taps[1], t, dtype));
        }
    }
}

TK_INLINE void across_pixels(float *out, source_rows rows, const resize_job *job, i64 from, i64 to, int both) {
    const i64 channels = job->p->channels, dtype = job->p->dtype;
    if (job->p->picked && both && channels == 1) FOR_DTYPE(T, dtype, across_picked(out, rows, job, from, to, 1, 1, T));
    else if (job->p->picked) FOR_DTYPE(T, dtype, across_picked(out, rows, job, from, to, both, 0, T));
    else if (channels == 1) FOR_DTYPE(T, dtype, across_grey(out, rows, job, from, to, both, T));
    else if (channels == 3 && dtype == TK_F32) across_narrow(out, rows, job, from, to, 3, both, TK_F32);
    else if (channels <= 4) FOR_DTYPE(T, dtype, across_narrow(out, rows, job, from, to, channels, both, T));
    else FOR_DTYPE(T, dtype, across_wide(out, rows, job, from, to, both, T));
}

TK_NOINLINE void resample_across(float *out, const char *row, const resize_job *job, i64 from, i64 to) {
    if (VL > 4 && job->p->picked == 1) FOR_DTYPE(T, job->p->dtype, across_near(out, row, job, from, to, T));
    else if (!job->p->shuffled) across_pixels(out, (source_rows){row, NULL, 0, 0}, job, from, to, 0);
    else if (VL > 4 && job->p->denominator) across_bytes(out, row, job, from, to);
    else FOR_DTYPE(T, job->p->dtype, across_shuffled(out, row, job, from, to, T));
}

TK_NOINLINE void resample_both(float *out, source_rows rows, const resize_job *job, i64 from, i64 to) {
    across_pixels(out, rows, job, from, to, 1);
}

TK_INLINE vf blend_at(const float *a, const float *b, vf t, i64 i) { return blend(vf_load(a + i), vf_load(b + i), t); }

/* `in_range` says that the rows came from bytes, so bytes need no clamping. */
TK_INLINE void blend_down(void *out, const float *a, const float *b, float weight, i64 count, i64 dtype, int in_range,
                          int stream) {
    const vf t = vf_splat(weight);
    i64 i = 0;
    if (dtype == TK_F32 && stream) { /* the whole cache lines */
        const i64 head = tk_min((i64)((0 - (uintptr_t)out) % 64 / 4), count), end = count - (count - head) % 16;
        for (; i < head; i += VL) vf_store_n((float *)out + i, blend_at(a, b, t, i), tk_min(head - i, VL));
        for (i = head; i < end; i += VL) vi_stream((float *)out + i, vf_bits(blend_at(a, b, t, i)));
    }
    for (; i + 4 * VL <= count; i += 4 * VL) {
        TK_UNROLL for (int line = 0; line < 4 * VL * tk_itemsize(dtype); line += 64)
            fetch_at(element(out, i, dtype), AHEAD + line);
        if (dtype == TK_U8 && in_range)
            vi_store((uint8_t *)out + i,
                     vi_pack_u8(vf_round_int(blend_at(a, b, t, i)), vf_round_int(blend_at(a, b, t, i + VL)),
                                vf_round_int(blend_at(a, b, t, i + 2 * VL)),
                                vf_round_int(blend_at(a, b, t, i + 3 * VL))));
        else
            TK_UNROLL for (int j = 0; j < 4 * VL; j += VL)
                store_from_float(out, i + j, blend_at(a, b, t, i + j), dtype);
    }
    for (; i + VL <= count; i += VL) store_from_float(out, i, blend_at(a, b, t, i), dtype);
    if (i < count) store_n_from_float(out, i, blend_at(a, b, t, i), count - i, dtype);
}

TK_INLINE i64 overrun(const resize_params *p) { return p->channels * tk_itemsize(p->dtype) + 2 * VBYTES; }
TK_INLINE i64 spare_size(const resize_params *p) {
    return tk_round_up(p->width * p->channels * tk_itemsize(p->dtype) + overrun(p), 64);
}

/* A source row that can be read past its end. `spare` has room for two copies. */
TK_INLINE const char *readable_row(const resize_job *job, i64 row, char *spare) {
    const resize_params *p = job->p;
    const i64 bytes = p->width * p->channels * tk_itemsize(p->dtype);
    if ((p->batch * p->height - 1 - row) * bytes >= overrun(p)) return job->images + row * bytes;
    spare += (row & 1) * spare_size(p);
    memset(spare + bytes, 0, (size_t)overrun(p));
    return memcpy(spare, job->images + row * bytes, (size_t)bytes);
}

/* When the height shrinks, few source rows serve two outputs, and all four taps are read directly. */
static void shrink_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const resize_job *job = context;
    const resize_params *p = job->p;
    const i64 channels = p->channels, count = p->out_width * channels;
    /* Pixels that go straight to the output, where what they spill is still in the row. */
    const i64 direct = p->out_dtype == TK_F32 ? tk_max(p->out_width - (p->picked ? 0 : VL), 0) / VL * VL : 0;
    const int stream = p->stream && fills_lines(job->out, 4 * count);
    float *floats = scratch;
    char *spare = (char *)(floats + cached_row_size(p));
    i64 first = begin / p->out_height * p->height, y = begin % p->out_height;
    for (i64 item = begin; item < end; item++, y++) {
        if (y == p->out_height) {
            y = 0;
            first += p->height;
        }
        const float weight = job->down[y];
        const i64 top = first + job->top[y];
        const source_rows rows = {readable_row(job, top, spare), readable_row(job, top + (weight != 0), spare),
                                  weight != 0 ? weight : 0.5f, stream};
        void *out = out_element(job->out, item * count, p->out_dtype);
        if (direct) resample_both(out, rows, job, 0, direct);
        if (direct == p->out_width) continue;
        resample_both(floats, (source_rows){rows.top, rows.bottom, rows.weight, 0}, job, direct, p->out_width);
        store_row(out_element(out, direct * channels, p->out_dtype), floats + direct * channels,
                  count - direct * channels, p->out_dtype);
    }
    tk_stream_fence();
}

/* Output rows between the same two source rows are made together, a chunk of columns at a time. That
 * keeps the chunk in the nearest cache, and memory busy while the arithmetic runs. */
static void resize_strip(const resize_job *job, i64 begin, i64 end, i64 left, i64 right, void *scratch) {
    const resize_params *p = job->p;
    const i64 channels = p->channels, count = p->out_width * channels;
    const i64 chunk = p->shuffled ? 1024 : tk_round_up(tk_ceil_div(CHUNK, channels), channels % 16 ? 16 : 1);
    float *cache[2] = {scratch, (float *)scratch + cached_row_size(p)};
    char *spare = (char *)(cache[1] + cached_row_size(p));
    i64 cached[2] = {-1, -1}; /* source row r is kept in slot r % 2 */
    i64 first = begin / p->out_height * p->height, y = begin % p->out_height;
    for (i64 item = begin, rows; item < end; item += rows, y += rows) {
        if (y == p->out_height) {
            y = 0;
            first += p->height;
        }
        for (rows = 1; item + rows < end && y + rows < p->out_height && job->top[y + rows] == job->top[y];) rows++;
        const i64 top = first + job->top[y];
        const char *fresh[2] = {NULL, NULL};
        for (i64 row = top; row <= top + (job->down[y + rows - 1] != 0); row++)
            if (cached[row & 1] != row) fresh[row & 1] = readable_row(job, cached[row & 1] = row, spare);

        for (i64 from = left; from < right; from += chunk) {
            const i64 to = tk_min(from + chunk, right), at = from * channels;
            for (int slot = 0; slot < 2; slot++)
                if (fresh[slot]) resample_across(cache[slot], fresh[slot], job, from, to);
            for (i64 r = 0; r < rows; r++) {
                const float weight = job->down[y + r];
                FOR_DTYPE(T, p->out_dtype,
                          blend_down(out_element(job->out, (item + r) * count + at, T), cache[top & 1] + at,
                                     cache[(top + (weight != 0)) & 1] + at, weight != 0 ? weight : 0.5f,
                                     (to - from) * channels, T, p->dtype == TK_U8, (int)p->stream));
            }
        }
    }
}

/* Bytes take so little arithmetic that their tables must stay in the nearest cache too, so they go strip by strip. */
static void resize_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const resize_job *job = context;
    const resize_params *p = job->p;
    const i64 strips = p->denominator ? tk_ceil_div(p->out_width * p->channels, BYTE_STRIP) : 1;
    const i64 strip = tk_round_up(tk_ceil_div(p->out_width, strips), 64);
    for (i64 left = 0; left < p->out_width; left += strip)
        resize_strip(job, begin, end, left, tk_min(left + strip, p->out_width), scratch);
    tk_stream_fence();
}

static int resize_bilinear(const void *params, const void *buffers) {
    const resize_params *p = params;
    const resize_buffers *b = buffers;
    const resize_job job = {.p = p, .out = b->out, .images = b->images, .top = b->top, .down = b->down,
                            .left = b->left, .across = b->across, .picks = b->picks};
    const int shrinks = !p->shuffled && 4 * p->height >= 5 * p->out_height;
    const i64 grain = tk_grain((p->out_width + tk_min(p->width, 8 * p->out_width) / 2) * p->channels);
    const i64 scratch = 8 * cached_row_size(p) + 2 * spare_size(p);
    return tk_parallel_for(p->batch * p->out_height, grain, scratch, shrinks ? shrink_rows : resize_rows, &job);
}

TK_EXPORT(resize_bilinear, TK_KERNEL(resize_bilinear, resize_params, resize_buffers));
