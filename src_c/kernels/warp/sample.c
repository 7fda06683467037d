/* Sampling images and volumes, at a field of positions or through a matrix. */
#include "source.h"

/* `fill_pixel` is what a dead pixel gets, and `fill` what a tap outside the image reads. */
TK_BUFFERS(sample_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * points * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * depth * height * width * channels);
    const float *coordinates TK_LENGTH(maps * map_size);
    const float *polynomials TK_LENGTH(96);
    const float *fill TK_LENGTH(1);
    const TK_TYPED(out_dtype) *fill_pixel TK_LENGTH(1););

typedef struct {
    const sample_params *p;
    const sample_buffers *b;
} sample_job;

/* A thread's scratch. The four arrays follow it, and each holds a segment's values with room to spare. */
typedef struct {
    windows windows;
    float *floats, *staged;
    char *fill_pixels, *results; /* the last for those on their way past the caches */
} workspace;

/* Wide pixels take shorter segments, so that the scratch stays small. */
TK_INLINE i64 longest_segment(const sample_params *p) {
    return tk_min(p->channels <= 4 ? SEGMENT : p->channels <= 16 ? SHORT_SEGMENT : 16, tk_round_up(p->pitch, 16));
}

TK_INLINE i64 staging_bytes(const sample_params *p) {
    return tk_round_up((longest_segment(p) + 1) * p->channels + VL, 16) * tk_max(4, bytes_of(p->dtype));
}

TK_INLINE int weighs_bytes(const sample_params *p) {
    return p->dtype == TK_U8 && p->out_dtype == TK_U8 && p->rank == 2 && !p->derived && p->channels <= 4 &&
           (p->taps == 2 || (p->taps == 4 && p->channels > 1));
}

/* Copies `span` >= `bytes` bytes per pixel: the next pixel overwrites the excess. A copy is so quick that reading
 * the field would be most of the time, so the next row's positions, of `step` bytes each, are fetched meanwhile. */
TK_INLINE void copy_pixels(char *out, const reader *r, i64 count, const float *field, i64 ahead, i64 step, i64 bytes,
                           i64 span) {
    for (i64 i = 0; i < count; i += VL) {
        for (i64 j = 0; j < VL * step; j += 64) fetch_at(field, (ahead + i) * step + j);
        if (!r->done[(size_t)i / VL]) continue;
        prefetch_pixels(r, i, span > 4 ? 4 : 8, 2);
        TK_UNROLL for (int j = 0; j < VL; j++) memcpy(out + (i + j) * bytes, r->base + r->at[i + j], (size_t)span);
    }
}

TK_NOINLINE void sample_nearest(char *out, const source *s, i64 first, i64 count) {
    const sample_params *p = s->region.p;
    const reader own = s->reader, *r = &own;
    const i64 bytes = s->region.stride[0], ahead = first + p->pitch, step = p->entries ? 0 : 4 * p->rank;
    if (bytes == 1) copy_pixels(out, r, count, s->map, ahead, step, 1, 1);
    else if (bytes <= 4) copy_pixels(out, r, count, s->map, ahead, step, bytes, 4);
    else if (bytes <= 16) copy_pixels(out, r, count, s->map, ahead, step, bytes, 16);
    else copy_pixels(out, r, count, s->map, ahead, step, bytes, bytes);
}

TK_NOINLINE int sample_linear(float *out, const reader *r, i64 count, i64 dtype, i64 rank) {
    return rank == 2 ? sample_floats(out, r, count, dtype, 2, 2) : sample_floats(out, r, count, dtype, 2, 3);
}

TK_NOINLINE int sample_cubic(float *out, const reader *r, i64 count, i64 dtype, i64 rank) {
    return sample_floats(out, r, count, dtype, 4, (int)rank);
}

TK_NOINLINE void add_fill(float *values, const source *s, const windows *w, i64 count) {
    const i64 channels = s->region.p->channels;
    for (i64 first = 0; first < count; first += VL) {
        if (!w->filled[first / VL] || !w->done[first / VL]) continue;
        if (channels == 1) {
            vf_store(values + first, vf_fma(vf_load(w->fill_weight + first), vf_splat(s->fill), vf_load(values + first)));
            continue;
        }
        for (i64 i = first; i < tk_min(first + VL, count); i++)
            for (i64 c = 0; w->fill_weight[i] != 0 && c < channels; c++)
                values[i * channels + c] += w->fill_weight[i] * s->fill;
    }
}

/* Takes `done` from each pixel whose NaN may have come from a weight of 0. */
TK_NOINLINE void doubt_nans(windows *w, const sample_params *p, const float *values, i64 count) {
    for (i64 first = 0; first < count; first += VL) {
        if (!w->done[first / VL]) continue;
        unsigned doubtful = p->derived ? ALL_LANES : 0;
        for (int axis = 0; axis < p->rank; axis++)
            for (int tap = 0; tap < p->taps; tap++)
                doubtful |= vm_bits(vf_eq(vf_load(w->weights[0][axis][tap] + first), vf_zero()));
        doubtful &= w->done[first / VL];
        for (i64 lane = 0; doubtful >> lane; lane++)
            for (i64 c = 0; doubtful >> lane & 1 && c < p->channels; c++)
                if (isnan(values[(first + lane) * p->channels + c])) w->done[first / VL] &= ~(1u << lane);
    }
}

static void sample_checked(char *out, const source *s, const tap_table *t, int lane, const char *fill_pixel) {
    const sample_params *p = s->region.p;
    if (p->taps == 1 && p->dtype == p->out_dtype) {
        const char *pixel = tap_pixel(s, t, lane, 0, 0, 0);
        memcpy(out, pixel ? pixel : fill_pixel, (size_t)s->region.stride[0]);
        return;
    }
    for (i64 c = 0; c < p->channels; c += VL) {
        const i64 count = tk_min(VL, p->channels - c);
        float values[VL];
        interpolate_checked(values, s, t, lane, -1, c, count);
        store_n_from_float(out, c, vf_load(values), count, p->out_dtype);
    }
}

/* Does the pixels that the samplers left. */
TK_NOINLINE void finish_pixels(char *out, const source *s, const windows *w, i64 count, const char *fill_pixels) {
    const sample_params *p = s->region.p;
    const i64 bytes = p->channels * bytes_of(p->out_dtype);
    i64 fill_from = 0; /* where the run of dead pixels up to here began */
    for (i64 first = 0; first < count; first += VL) {
        if (fill_from == first) { /* a tight loop for the long runs that need nothing */
            while (first + VL < count && w->done[(size_t)first / VL] == ALL_LANES) first += VL;
            fill_from = first;
        }
        const unsigned live = w->live[first / VL], done = w->done[first / VL];
        tap_table t;
        if (live != done) list_taps(&t, p, s->region.polynomials, w->positions[0] + first);
        for (int lane = 0, step = done == ALL_LANES ? VL : 1; live >> lane; lane += step) {
            if (!(live >> lane & 1)) continue;
            const i64 i = first + lane;
            if (fill_from < i) memcpy(out + fill_from * bytes, fill_pixels, (size_t)((i - fill_from) * bytes));
            fill_from = i + step;
            if (!(done >> lane & 1)) sample_checked(out + i * bytes, s, &t, lane, fill_pixels);
        }
    }
    if (fill_from < count) memcpy(out + fill_from * bytes, fill_pixels, (size_t)((count - fill_from) * bytes));
}

/* `count` of a result's points, from `first`. */
static void sample_segment(char *out, const source *s, workspace *space, i64 first, i64 count, int may_overrun) {
    const sample_params *p = s->region.p;
    const reader *r = &s->reader;
    windows *w = &space->windows;
    char *const target = out;
    if (p->stream) out = space->results, may_overrun = 1;
    int all_done = locate_windows(w, &s->region, count, 1);
    const i64 sampled = p->taps == 1 || weighs_bytes(p) ? p->dtype : TK_F32;
    void *to = sampled == p->out_dtype && may_overrun ? (void *)out : space->staged;
    if (p->taps == 1) {
        sample_nearest(to, s, first, count);
    } else if (!weighs_bytes(p)) {
        if ((p->taps == 2 ? sample_linear : sample_cubic)(to, r, count, p->dtype, p->rank)) {
            doubt_nans(w, p, to, count);
            all_done = 0;
        }
        if (s->region.fill == FILL_IS_WEIGHED) add_fill(to, s, w, count);
    } else if (p->channels == 1) {
        sample_grey_bytes(to, (int32_t *)space->floats, r, count);
    } else {
        (p->taps == 2 ? sample_bytes : sample_cubic_bytes)(to, r, count);
    }
    store_samples(out, p->out_dtype, to, sampled, count * p->channels, space->floats);
    if (!all_done) finish_pixels(out, s, w, count, space->fill_pixels);
    if (p->stream) stream_bytes(target, out, count * p->channels * bytes_of(p->out_dtype));
}

static workspace *prepare_workspace(void *scratch, const sample_params *p, const void *fill_pixel) {
    workspace *space = scratch;
    const i64 size = staging_bytes(p), item = bytes_of(p->out_dtype), used = longest_segment(p) * p->channels * item;
    char *arrays = (char *)scratch + tk_round_up(sizeof(workspace), 64);
    space->floats = (float *)arrays;
    space->staged = (float *)(arrays + size);
    space->fill_pixels = arrays + 2 * size;
    space->results = arrays + 3 * size;
    memset(arrays, 0, (size_t)(2 * size));
    memcpy(space->fill_pixels, fill_pixel, (size_t)item);
    for (i64 filled = item; filled < used; filled *= 2)
        memcpy(space->fill_pixels + filled, space->fill_pixels, (size_t)tk_min(filled, used - filled));
    return space;
}

/* The steeper the turn, the more source rows a segment crosses, and they must fit the nearest cache. */
static i64 segment_size(const source *s, windows *w, i64 row) {
    const sample_params *p = s->region.p;
    const i64 longest = longest_segment(p);
    if (longest <= SHORT_SEGMENT || s->region.stride[0] > 4 || row_length(p, row) <= SHORT_SEGMENT)
        return tk_min(longest, SHORT_SEGMENT);
    find_positions(w->positions[0], p, s->map, 0, row, 1, 0);
    find_positions(w->positions[0] + VL, p, s->map, SHORT_SEGMENT, row, 1, 0);
    return fabsf(w->positions[1][VL] - w->positions[1][0]) < 0.2f * SHORT_SEGMENT ? longest : SHORT_SEGMENT;
}

/* Tiles keep the source pixels of a rotated strip in the cache until the next rows need them. */
static void sample_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const sample_job *job = context;
    const sample_params *p = job->p;
    const sample_buffers *b = job->b;
    const i64 bytes = p->channels * bytes_of(p->out_dtype);
    const int weighs_fill = p->taps > 1 && !weighs_bytes(p) && !p->derived && isfinite(*b->fill);
    workspace *space = prepare_workspace(scratch, p, b->fill_pixel);
    for (i64 item = begin, rows; item < end; item += rows) {
        const i64 image = item / p->rows, top = item % p->rows, tile_top = top / TILE_ROWS * TILE_ROWS;
        rows = tk_min(tile_top + TILE_ROWS - top, tk_min(end - item, p->rows - top));
        source s = open_source(p, b->images, b->coordinates, b->polynomials, image, *b->fill, FILL_IS_LEFT);
        if (weighs_fill && s.region.fill == FILL_IS_LEFT) s.region.fill = FILL_IS_WEIGHED;
        if (p->taps == 1 && p->fill_mode == TK_FILL_CONSTANT) s.region.fill = FILL_IS_LEFT;
        const i64 size = segment_size(&s, &space->windows, tile_top), tile_end = tk_min((top + rows) * p->pitch, p->points);
        s.reader.out_bytes = bytes;
        for (i64 column = 0; column < row_length(p, top); column += size) {
            aim_source(&s, &space->windows, column, tile_top);
            for (i64 row = top; row < top + rows && column < row_length(p, row); row++) {
                const i64 count = tk_min(size, row_length(p, row) - column), first = row * p->pitch + column;
                char *out = (char *)b->out + (image * p->points + first) * bytes;
                /* A segment may spill into pixels that this thread writes later. */
                const i64 later = p->pitch > size ? row_length(p, row) - column : tile_end - first;
                s.reader.row = row;
                s.reader.next_out = p->stream ? (uintptr_t)space->staged : (uintptr_t)out + (uintptr_t)(2 * p->pitch * bytes);
                find_positions(space->windows.positions[0], p, s.map, column, row, count, p->taps > 1 ? 2 * p->pitch : 0);
                sample_segment(out, &s, space, first, count, (later - tk_round_up(count, VL)) * bytes >= VBYTES);
            }
        }
    }
    tk_stream_fence();
}

static int sample(const void *params, const void *buffers) {
    const sample_params *p = params;
    const sample_job job = {p, buffers};
    const i64 work = p->pitch * (p->channels + 2) * (p->taps == 4 ? 3 : 1) * (p->rank - 1);
    return tk_parallel_for(p->batch * p->rows, tk_grain(work), (i64)sizeof(workspace) + 64 + 4 * staging_bytes(p),
                           sample_rows, &job);
}

TK_EXPORT(warp_sample, TK_KERNEL(sample, sample_params, sample_buffers));
