/* The projective warp with nearest or bilinear taps. It shares its samplers with sample.c, but finds its
 * positions and their taps in one pass, and skips the empty corners of a rotation. */
#include "byte_tiles.h"
#include "float_tiles.h"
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
    char *const target = out, *results = (char *)(fill_pixels + staging_size(p));
    const int bytes = p->dtype == TK_U8 && p->out_dtype == TK_U8 && p->channels <= 4;
    segment g;
    if (p->stream) out = results, may_overrun = 1;
    const int all_done = p->bilinear ? locate(&g, s, column, row, count, p->fill_mode != TK_FILL_CONSTANT || s->fill == 0)
                                     : p->dtype == p->out_dtype;
    const reader r = read_segment(s, &g, out, row);

    const i64 sampled = !p->bilinear || bytes ? p->dtype : TK_F32;
    void *to = sampled == p->out_dtype && may_overrun ? (void *)out : staged;
    int redo = 0;
    if (!p->bilinear) sample_nearest(to, s, &g, column, count, &r, BYTES(fill_pixels));
    else if (bytes && p->channels == 1) sample_grey_bytes(to, (int32_t *)floats, &r, count);
    else if (bytes) sample_bytes(to, &r, count);
    else redo = sample_floats(to, &r, count, p->dtype, 2, 2);
    store_samples(out, p->out_dtype, to, sampled, count * p->channels, floats);
    if (redo || !all_done) finish_pixels(out, s, &g, count, redo, BYTES(fill_pixels));
    if (p->stream) stream_bytes(target, out, count * p->channels * tk_itemsize(p->out_dtype));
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

TK_INLINE void copy_out(const source *s, void *out, const void *from, i64 bytes) {
    if (s->p->stream) stream_bytes(out, from, bytes);
    else memcpy(out, from, (size_t)bytes);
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
    if (before) copy_out(s, out, fill_pixels, before * bytes);
    if (kept) warp_segment(out + before * bytes, s, column + before, row, kept, may_overrun, scratch);
    if (after) copy_out(s, out + (count - after) * bytes, fill_pixels, after * bytes);
}

/* The fill value, as floats and as pixels, and a cleared staging row. */
static void prepare_scratch(float *floats, const warp_job *job) {
    const warp_params *p = job->p;
    const i64 used = longest_segment(p) * p->channels;
    for (i64 i = 0; i < used + 4 * VL && i < staging_size(p); i += VL) {
        vf_store(floats + i, vf_splat(job->fill));
        vf_store(floats + staging_size(p) + i, vf_zero());
    }
    store_row(floats + 2 * staging_size(p), floats, used, p->out_dtype);
}

/* Columns [from, to) of `rows` rows from `item`, in tiles, which keep the source pixels of a rotated strip in the
 * cache until the next rows need them. A segment may spill into pixels that this thread writes later: those to its
 * right, and whole rows before `end`. */
static void warp_strip(const warp_job *job, source *s, i64 item, i64 rows, i64 from, i64 to, i64 end, float *scratch) {
    const warp_params *p = job->p;
    const i64 bytes = p->channels * tk_itemsize(p->out_dtype), top = item % p->out_height, size = segment_size(s);
    const int whole_rows = p->out_width <= size && to - from == p->out_width;
    for (i64 column = from; column < to; column += size) {
        const i64 count = tk_min(size, to - column);
        center_source(s, column, top / TILE_ROWS * TILE_ROWS);
        for (i64 row = 0; row < rows; row++) {
            const i64 later = whole_rows ? (end - item - row) * p->out_width : p->out_width - column;
            warp_trimmed((char *)job->out + ((item + row) * p->out_width + column) * bytes, s, column, top + row, count,
                         (later - tk_round_up(count, VL)) * bytes >= VBYTES, scratch);
        }
    }
}

static void warp_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const warp_job *job = context;
    const warp_params *p = job->p;
    prepare_scratch(scratch, job);
    for (i64 item = begin, rows; item < end; item += rows) {
        const i64 top = item % p->out_height;
        rows = tk_min(TILE_ROWS - top % TILE_ROWS, tk_min(end - item, p->out_height - top));
        source s = open_source(p, job->images, job->matrices, item / p->out_height, job->fill);
        warp_strip(job, &s, item, rows, 0, p->out_width, end, scratch);
    }
    tk_stream_fence();
}

/* Bands of TILE_ROWS rows, so that threads do not decide which pixels a tile takes. Segments do the others. */
static void warp_bands(const void *context, i64 begin, i64 end, void *scratch) {
    const warp_job *job = context;
    const warp_params *p = job->p;
    const i64 bands = tk_ceil_div(p->out_height, TILE_ROWS), width = tile_width(p), size = tk_itemsize(p->dtype);
    int32_t *staged = (int32_t *)scratch + 4 * staging_size(p);
    prepare_scratch(scratch, job);
    for (i64 band = begin; band < end; band++) {
        const i64 top = band % bands * TILE_ROWS, rows = tk_min(TILE_ROWS, p->out_height - top);
        const i64 item = band / bands * p->out_height + top;
        source s = open_source(p, job->images, job->matrices, band / bands, job->fill);
        i64 done = 0;
        for (i64 column = 0; suits_tiles(&s) && column < p->out_width; column += width) {
            const i64 count = tk_min(width, p->out_width - column);
            void *out = out_element(job->out, item * p->out_width + column, p->dtype);
            tile_box box;
            const tile_kind kind = find_box(&box, &s, column, top, rows);
            if (kind == TILE_DECLINED) continue;
            if (done < column) warp_strip(job, &s, item, rows, done, column, item + rows, scratch);
            for (i64 y = 0; kind == TILE_OUTSIDE && y < rows; y++) /* a float's fill value is 0 here */
                memset(out_element(out, y * p->out_width, p->dtype), (int)s.fill, (size_t)(count * size));
            const int made = kind == TILE_OUTSIDE ||
                             (p->dtype == TK_U8 ? warp_byte_tile(out, staged, &s, &box, column, top, count, rows)
                                                : warp_float_tile(out, staged, &s, &box, column, top, count, rows));
            done = made ? column + count : column;
        }
        warp_strip(job, &s, item, rows, done, p->out_width, item + rows, scratch);
    }
    tk_stream_fence();
}

static int transform(const void *params, const void *buffers) {
    const warp_params *p = params;
    const warp_buffers *b = buffers;
    const warp_job job = {.p = p, .out = b->out, .images = b->images, .matrices = b->transforms, .fill = *b->fill};
    const i64 scratch = 16 * staging_size(p);
    if (QUICK_SHUFFLE && p->tiled)
        return tk_parallel_for(p->batch * tk_ceil_div(p->out_height, TILE_ROWS), tk_grain(2 * TILE_ROWS * p->out_width),
                               scratch + STAGED_BYTES + 16, warp_bands, &job);
    return tk_parallel_for(p->batch * p->out_height, tk_grain(p->out_width * (p->channels + 2)), scratch, warp_rows, &job);
}

TK_EXPORT(warp, TK_KERNEL(transform, warp_params, warp_buffers));
