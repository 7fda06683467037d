/* A separable filter in which each output reads one run of inputs per axis: antialiased, cubic and
 * area resizing, trilinear resizing, and the gradients of every resize.
 *
 * Depth and height go first. They blend whole rows, which fills the lanes at any channel count.
 * The width pass then blends whole pixels. With few channels a pixel is short of a vector, so a block
 * of rows is transposed into a tile whose lanes are rows, and transposed back afterwards. No run is
 * ever padded and taps of weight 0 are skipped, so an inf or a NaN reaches only the outputs that weigh it.
 *
 * A block is walked left to right in strips that stay in the cache. Each output adds its taps in the
 * order of the inputs, however rows are grouped, so threads and slabs do not change a bit. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

/* `zeros_down` and `zeros_across` say that a pass has taps of weight 0 to skip. */
TK_PARAMS(resample_params, batch, depth, height, width, channels, out_depth, out_height, out_width, in_dtype, out_dtype,
          keeps_width, long_down, long_across, zeros_down, zeros_across, stream);
TK_BUFFERS(resample_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * out_depth * out_height * out_width * channels);
    const TK_TYPED(in_dtype) *x TK_LENGTH(batch * depth * height * width * channels);
    const band_run *depth_runs TK_LENGTH(out_depth);
    const band_run *height_runs TK_LENGTH(out_height);
    const band_run *width_runs TK_LENGTH(out_width);
    const float *depth_weights;
    const float *height_weights;
    const float *width_weights;);

/* Inputs [first, first + count), whose weights start at index `weights` of the axis's table. */
typedef struct {
    const band_run *runs;
    const float *weights;
} band;

enum {
    STEP = 4 * VL, /* floats that the row pass takes at a time */
    PITCH = 1040,  /* floats between the staged rows: no power of two, or they would share cache sets */
    PIECE = 1024,  /* floats of a row that are staged at once */
    STRIP = 16384, /* floats in a strip of a block */
    AHEAD = 256,   /* bytes to prefetch by: a block reads more rows at once than the hardware follows */
    WIDE = 16,     /* from this many channels a pixel fills the lanes by itself */
    MAX_ROWS = 4 * VL
};

typedef struct {
    const resample_params *p;
    void *out;
    const char *in;
    band depth, height, width;
    i64 rows;      /* in a block */
    i64 strip;     /* output pixels in a strip */
    i64 tile_span; /* the most floats of a row that the tile holds */
    i64 row_bytes, slice_bytes;
} resample_job;

/* What one output row reads: `count` rows from `first`, in each of `slices` slices. */
typedef struct {
    const char *slice;
    const float *slice_weights, *weights;
    i64 slices, first, count;
} source;

static source source_of(const resample_job *job, i64 row) {
    const resample_params *p = job->p;
    const i64 slice = row / p->out_height;
    const band_run z = job->depth.runs[slice % p->out_depth], y = job->height.runs[row % p->out_height];
    const source s = {job->in + (slice / p->out_depth * p->depth + z.first) * job->slice_bytes,
                      job->depth.weights + z.weights,
                      job->height.weights + y.weights,
                      z.count,
                      y.first,
                      y.count};
    return s;
}

/* ---- The row pass ---- */

/* Adds `taps` rows to the sums of a, of b or of both. */
TK_INLINE void add_rows(vf *a, vf *b, const char *row, i64 row_bytes, i64 taps, const float *wa, const float *wb,
                        int scaled, vf scale, i64 dtype) {
    for (i64 t = 0; t < taps; t++, row += row_bytes) {
        vf ka = a ? vf_splat(wa[t]) : scale, kb = b ? vf_splat(wb[t]) : scale;
        for (i64 at = 0; b && at < STEP * tk_itemsize(dtype); at += 64)
            tk_prefetch((const void *)((uintptr_t)row + (uintptr_t)(AHEAD + at)));
        if (scaled) {
            ka = vf_mul(ka, scale);
            kb = vf_mul(kb, scale);
        }
        TK_UNROLL for (int k = 0; k < 4; k++) {
            const vf x = load_as_float(row, k * VL, dtype);
            if (a) a[k] = vf_fma(x, ka, a[k]);
            if (b) b[k] = vf_fma(x, kb, b[k]);
        }
    }
}

/* The same, but with `skip_zeros` a row is left out of each sum in which it has weight 0. */
TK_INLINE void add_weighted_rows(vf *a, vf *b, const char *row, i64 row_bytes, i64 taps, const float *wa,
                                 const float *wb, int scaled, vf scale, int skip_zeros, i64 dtype) {
    if (!skip_zeros) add_rows(a, b, row, row_bytes, taps, wa, wb, scaled, scale, dtype);
    for (i64 t = 0; skip_zeros && t < taps; t++, row += row_bytes) {
        const int to_a = a && wa[t] != 0, to_b = b && wb[t] != 0;
        if (to_a && to_b) add_rows(a, b, row, row_bytes, 1, wa + t, wb + t, scaled, scale, dtype);
        else if (to_a) add_rows(a, 0, row, row_bytes, 1, wa + t, 0, scaled, scale, dtype);
        else if (to_b) add_rows(0, b, row, row_bytes, 1, 0, wb + t, scaled, scale, dtype);
    }
}

/* Floats [from, from + n) of two rows of one slice, n a multiple of STEP. They share their loads. */
TK_INLINE void blend_pair(const resample_job *job, const source *a, const source *b, i64 from, i64 n, float *out_a,
                          float *out_b, int scaled, int skip_zeros, i64 dtype) {
    const i64 row_bytes = job->row_bytes;
    const i64 both = tk_max(tk_min(a->first + a->count - b->first, b->count), 0);
    const i64 only_a = a->count - both, only_b = b->count - both;
    const float *wa = a->weights, *wb = b->weights;
    const char *row_a = element(a->slice + a->first * row_bytes, from, dtype);
    const char *row_b = element(a->slice + b->first * row_bytes, from, dtype);
    for (i64 i = 0; i < n; i += STEP) {
        vf sum_a[4], sum_b[4];
        TK_UNROLL for (int k = 0; k < 4; k++) sum_a[k] = sum_b[k] = vf_zero();
        for (i64 z = 0; z < (scaled ? a->slices : 1); z++) {
            const i64 at = z * job->slice_bytes + i * tk_itemsize(dtype);
            const vf scale = vf_splat(scaled ? a->slice_weights[z] : 1);
            if (skip_zeros && scaled && a->slice_weights[z] == 0) continue;
            add_weighted_rows(sum_a, 0, row_a + at, row_bytes, only_a, wa, 0, scaled, scale, skip_zeros, dtype);
            add_weighted_rows(sum_a, sum_b, row_b + at, row_bytes, both, wa + only_a, wb, scaled, scale, skip_zeros,
                              dtype);
            add_weighted_rows(0, sum_b, row_b + at + both * row_bytes, row_bytes, only_b, 0, wb + both, scaled, scale,
                              skip_zeros, dtype);
        }
        TK_UNROLL for (int k = 0; k < 4; k++) {
            vf_store(out_a + i + k * VL, sum_a[k]);
            vf_store(out_b + i + k * VL, sum_b[k]);
        }
    }
}

TK_NOINLINE void blend_two_rows(const resample_job *job, const source *a, const source *b, i64 from, i64 n,
                                float *out_a, float *out_b) {
    const int scaled = a->slices != 1 || a->slice_weights[0] != 1;
    const int skip_zeros = job->p->zeros_down && job->p->in_dtype == TK_F32;
    if (skip_zeros && scaled) blend_pair(job, a, b, from, n, out_a, out_b, 1, 1, TK_F32);
    else if (skip_zeros) blend_pair(job, a, b, from, n, out_a, out_b, 0, 1, TK_F32);
    else if (scaled) FOR_DTYPE(T, job->p->in_dtype, blend_pair(job, a, b, from, n, out_a, out_b, 1, 0, T));
    else FOR_DTYPE(T, job->p->in_dtype, blend_pair(job, a, b, from, n, out_a, out_b, 0, 0, T));
}

/* The same for one row that is shorter than STEP. */
TK_NOINLINE void blend_short_row(const resample_job *job, const source *s, i64 from, i64 n, float *out) {
    const i64 dtype = job->p->in_dtype;
    for (i64 i = 0; i < n; i += VL) {
        const i64 lanes = tk_min(n - i, VL);
        vf sum = vf_zero();
        for (i64 z = 0; z < s->slices; z++)
            for (i64 t = 0; t < s->count; t++) {
                if (s->weights[t] == 0 || s->slice_weights[z] == 0) continue;
                const char *row = s->slice + z * job->slice_bytes + (s->first + t) * job->row_bytes;
                const vf x =
                    lanes == VL ? load_as_float(row, from + i, dtype) : load_n_as_float(row, from + i, lanes, dtype);
                sum = vf_fma(x, vf_splat(s->weights[t] * s->slice_weights[z]), sum);
            }
        vf_store_n(out + i, sum, lanes);
    }
}

/* The same in double, for runs so long that a float would lose their later terms. */
TK_NOINLINE void blend_long_run(const source *s, i64 slice_bytes, i64 row_bytes, i64 dtype, i64 from, i64 n,
                                float *out) {
    for (i64 i = 0; i < n; i += STEP) {
        const i64 count = tk_min(n - i, STEP);
        double sums[STEP] = {0};
        float values[STEP] = {0};
        for (i64 z = 0; z < s->slices; z++)
            for (i64 t = 0; t < s->count; t++) {
                const double weight = (double)s->weights[t] * s->slice_weights[z];
                if (weight == 0) continue;
                load_row(values, element(s->slice + z * slice_bytes + (s->first + t) * row_bytes, from + i, dtype),
                         count, dtype);
                for (int k = 0; k < STEP; k++) sums[k] += weight * values[k];
            }
        for (i64 k = 0; k < count; k++) out[i + k] = (float)sums[k];
    }
}

/* Floats [from, from + n) of `count` output rows, `pitch` floats apart in `out`. */
static void blend_rows(const resample_job *job, const source *rows, i64 count, i64 from, i64 n, float *out, i64 pitch) {
    const i64 whole = n / STEP * STEP;
    for (i64 r = 0; r < count; r++, out += pitch) {
        const source *a = rows + r;
        if (job->p->long_down) {
            blend_long_run(a, job->slice_bytes, job->row_bytes, job->p->in_dtype, from, n, out);
        } else if (!whole) {
            blend_short_row(job, a, from, n, out);
        } else {
            /* A row without a neighbour in its slice is paired with itself. */
            const int paired = r + 1 < count && a[1].slice == a->slice && a[1].slice_weights == a->slice_weights &&
                               a[1].slices == a->slices && a[1].first >= a->first &&
                               a[1].first + a[1].count >= a->first + a->count;
            const source *b = a + paired;
            float *next = out + paired * pitch;
            blend_two_rows(job, a, b, from, whole, out, next);
            if (whole < n) blend_two_rows(job, a, b, from + n - STEP, STEP, out + n - STEP, next + n - STEP);
            r += paired;
            out = next;
        }
    }
}

/* ---- The pixel pass ---- */

/* `vectors` vectors of each of the pixels [x, end). Pixels are `size` floats apart in `tile` and `out`. */
TK_INLINE void blend_vectors(const band *width, i64 x, i64 end, const float *tile, i64 tile_first, i64 size, float *out,
                             int vectors, int skip_zeros) {
    for (; x < end; x++, out += size) {
        const band_run r = width->runs[x];
        const float *pixel = tile + (r.first * size - tile_first), *weights = width->weights + r.weights;
        vf sums[8];
        TK_UNROLL for (int k = 0; k < vectors; k++) sums[k] = vf_zero();
        for (i64 t = 0; t < r.count; t++, pixel += size) {
            if (skip_zeros && weights[t] == 0) continue;
            const vf weight = vf_splat(weights[t]);
            TK_UNROLL for (int k = 0; k < vectors; k++) sums[k] = vf_fma(vf_load(pixel + k * VL), weight, sums[k]);
        }
        TK_UNROLL for (int k = 0; k < vectors; k++) vf_store(out + k * VL, sums[k]);
    }
}

/* All vectors of those pixels, as many at a time as there are registers for. */
TK_INLINE void blend_channels(const band *width, i64 x, i64 end, const float *tile, i64 tile_first, i64 size,
                              float *out, int skip_zeros) {
    for (i64 i = 0; i < size;) {
        i = tk_min(i, size - VL); /* the last vector may overlap the one before */
        const i64 left = (size - i) / VL;
        const int vectors = left >= 8 ? 8 : left >= 6 ? 6 : left >= 4 ? 4 : left >= 3 ? 3 : left >= 2 ? 2 : 1;
        if (vectors == 8) blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 8, skip_zeros);
        else if (vectors == 6) blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 6, skip_zeros);
        else if (vectors == 4) blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 4, skip_zeros);
        else if (vectors == 3) blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 3, skip_zeros);
        else if (vectors == 2) blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 2, skip_zeros);
        else blend_vectors(width, x, end, tile + i, tile_first, size, out + i, 1, skip_zeros);
        i += vectors * VL;
    }
}

/* Output pixels [x, end), of `size` >= VL floats each. `tile` starts at float `tile_first` of the row. */
TK_NOINLINE void blend_pixels(const resample_job *job, i64 x, i64 end, const float *tile, i64 tile_first, i64 size,
                              float *out) {
    const band width = job->width;
    if (job->p->long_across) {
        static const float one = 1;
        for (; x < end; x++, out += size) {
            const band_run r = width.runs[x];
            const source s = {
                BYTES(tile + (r.first * size - tile_first)), &one, width.weights + r.weights, 1, 0, r.count};
            blend_long_run(&s, 0, size * 4, TK_F32, 0, size, out);
        }
        return;
    }
    if (job->p->zeros_across) blend_channels(&width, x, end, tile, tile_first, size, out, 1);
    else blend_channels(&width, x, end, tile, tile_first, size, out, 0);
}

/* ---- Moving between rows and the tile ---- */

/* Four columns of VL rows become four vectors. `at` holds the byte offset of every fourth row. */
TK_INLINE void transpose_columns(const float *rows, i64 pitch, const int32_t *at, float *out, i64 out_pitch) {
    vi v[4];
    TK_UNROLL for (int k = 0; k < 4; k++) v[k] = vi_gather_quads(rows + k * pitch, at, 1);
    vi_quad_transpose(v);
    TK_UNROLL for (int k = 0; k < 4; k++) vi_store(out + k * out_pitch, v[k]);
}

/* n floats, rounded up to four, of VL staged rows go to the lanes of n vectors, `pitch` floats apart. */
TK_NOINLINE void to_lanes(const float *staged, i64 n, float *tile, i64 pitch) {
    const int32_t at[4] = {0, 16 * PITCH, 32 * PITCH, 48 * PITCH};
    for (i64 i = 0; i < n; i += 4) transpose_columns(staged + i, PITCH, at, tile + i * pitch, pitch);
}

/* The reverse, with n rounded up to VL. */
TK_INLINE void from_lanes_by(const float *tile, i64 pitch, i64 n, float *staged) {
    const int32_t at[4] = {0, 16 * (int32_t)pitch, 32 * (int32_t)pitch, 48 * (int32_t)pitch};
    for (i64 i = 0; i < n; i += VL)
        TK_UNROLL for (int r = 0; r < VL; r += 4)
            transpose_columns(tile + i * pitch + r, pitch, at, staged + r * PITCH + i, PITCH);
}

TK_NOINLINE void from_lanes(const float *tile, i64 pitch, i64 n, float *staged) {
    if (pitch == VL) from_lanes_by(tile, VL, n, staged);
    else if (pitch == 2 * VL) from_lanes_by(tile, 2 * VL, n, staged);
    else from_lanes_by(tile, 4 * VL, n, staged);
}

/* n floats go to float `at` of an output row. */
static void write_row(const resample_job *job, i64 row, i64 at, const float *values, i64 n) {
    const resample_params *p = job->p;
    void *out = out_element(job->out, row * p->out_width * p->channels + at, p->out_dtype);
    if (p->out_dtype == TK_U8 && p->in_dtype != TK_F32 && n >= STEP) { /* no NaN, and nothing past int32 */
        for (i64 i = 0; i < n; i += STEP) {
            i = tk_min(i, n - STEP);
            vi v[4];
            TK_UNROLL for (int k = 0; k < 4; k++) v[k] = vf_round_int(vf_load(values + i + k * VL));
            vi_store((uint8_t *)out + i, vi_pack_u8(v[0], v[1], v[2], v[3]));
        }
    } else if (p->stream) {
        stream_bytes(out, values, 4 * n);
    } else {
        store_row(out, values, n, p->out_dtype);
    }
}

/* ---- Blocks of rows ---- */

/* Floats [first, end) of a row. */
typedef struct {
    i64 first, end;
} span;

/* What the strip of outputs from `x` reads, lengthened to whole steps of the row pass past `held`. */
static span span_of(const resample_job *job, i64 x, i64 held) {
    const resample_params *p = job->p;
    const band_run last = job->width.runs[tk_min(x + job->strip, p->out_width) - 1];
    const i64 first = job->width.runs[x].first * p->channels, from = tk_max(first, held);
    const i64 missing = tk_max((last.first + last.count) * p->channels - from, 0);
    const span s = {first, tk_min(from + tk_round_up(missing, STEP), p->width * p->channels)};
    return s;
}

/* Moves what is still needed to the front of a tile that has `depth` floats for each one of a row. */
static void slide(float *tile, span held, i64 first, i64 depth) {
    if (held.first < first && first < held.end)
        memmove(tile, tile + (first - held.first) * depth, (size_t)((held.end - first) * depth) * sizeof(float));
}

static void narrow_block(const resample_job *job, const source *rows, i64 row, i64 count, float *scratch) {
    const i64 channels = job->p->channels, lanes = job->rows, out_width = job->p->out_width;
    float *staged = scratch, *tile = staged + VL * PITCH, *blended = tile + job->tile_span * lanes;
    span held = {0, 0};
    for (i64 x = 0; x < out_width; x += job->strip) {
        const span wanted = span_of(job, x, held.end);
        slide(tile, held, wanted.first, lanes);
        for (i64 r = 0; r < count; r += VL)
            for (i64 at = tk_max(wanted.first, held.end); at < wanted.end; at += PIECE) {
                const i64 n = tk_min(wanted.end - at, PIECE);
                blend_rows(job, rows + r, tk_min(count - r, VL), at, n, staged, PITCH);
                to_lanes(staged, n, tile + (at - wanted.first) * lanes + r, lanes);
            }
        held = wanted;
        const i64 end = tk_min(x + job->strip, out_width), floats = (end - x) * channels;
        blend_pixels(job, x, end, tile, held.first * lanes, channels * lanes, blended);
        for (i64 r = 0; r < count; r += VL)
            for (i64 at = 0; at < floats; at += PIECE) {
                const i64 n = tk_min(floats - at, PIECE);
                from_lanes(blended + at * lanes + r, lanes, n, staged);
                for (i64 k = 0; k < tk_min(count - r, VL); k++)
                    write_row(job, row + r + k, x * channels + at, staged + k * PITCH, n);
            }
    }
}

static void wide_block(const resample_job *job, const source *rows, i64 row, i64 count, float *scratch) {
    const resample_params *p = job->p;
    const i64 channels = p->channels, pitch = job->tile_span;
    float *tile = scratch, *blended = tile + job->rows * pitch;
    span held = {0, 0};
    for (i64 x = 0; x < p->out_width; x += job->strip) {
        const span wanted = span_of(job, x, held.end);
        const i64 from = tk_max(wanted.first, held.end), end = tk_min(x + job->strip, p->out_width);
        for (i64 r = 0; r < count; r++) slide(tile + r * pitch, held, wanted.first, 1);
        blend_rows(job, rows, count, from, wanted.end - from, tile + (from - wanted.first), pitch);
        held = wanted;
        for (i64 r = 0; r < count; r++) {
            const int direct = p->out_dtype == TK_F32 && !p->stream;
            float *out = direct ? (float *)job->out + ((row + r) * p->out_width + x) * channels : blended;
            blend_pixels(job, x, end, tile + r * pitch, held.first, channels, out);
            if (!direct) write_row(job, row + r, x * channels, blended, (end - x) * channels);
        }
    }
}

/* When the width is left as it is. */
static void plain_block(const resample_job *job, const source *rows, i64 row, i64 count, float *staged) {
    const i64 floats = job->p->width * job->p->channels;
    for (i64 at = 0; at < floats; at += PIECE) {
        const i64 n = tk_min(floats - at, PIECE);
        blend_rows(job, rows, count, at, n, staged, PITCH);
        for (i64 r = 0; r < count; r++) write_row(job, row + r, at, staged + r * PITCH, n);
    }
}

static i64 all_rows(const resample_params *p) { return p->batch * p->out_depth * p->out_height; }

static i64 scratch_floats(const resample_job *job) {
    const i64 blended = job->strip * job->p->channels + VL;
    if (job->p->keeps_width) return job->rows * PITCH;
    if (job->p->channels >= WIDE) return job->rows * job->tile_span + blended;
    return VL * PITCH + (job->tile_span + blended) * job->rows;
}

static void resample_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const resample_job *job = context;
    const resample_params *p = job->p;
    /* Lanes without a row are computed and dropped. Stale bits there could be slow subnormals. */
    if (end * job->rows > all_rows(p)) memset(scratch, 0, (size_t)scratch_floats(job) * sizeof(float));
    for (i64 block = begin; block < end; block++) {
        const i64 row = block * job->rows, count = tk_min(job->rows, all_rows(p) - row);
        source rows[MAX_ROWS];
        for (i64 r = 0; r < count; r++) rows[r] = source_of(job, row + r);
        (p->keeps_width        ? plain_block
         : p->channels >= WIDE ? wide_block
                               : narrow_block)(job, rows, row, count, scratch);
    }
    tk_stream_fence();
}

static int resample(const void *params, const void *buffers) {
    const resample_params *p = params;
    const i64 channels = p->channels, row_bytes = p->width * channels * tk_itemsize(p->in_dtype);
    const resample_buffers *b = buffers;
    resample_job job = {.p = p, .out = b->out, .in = b->x,
                        .depth = {.runs = b->depth_runs, .weights = b->depth_weights},
                        .height = {.runs = b->height_runs, .weights = b->height_weights},
                        .width = {.runs = b->width_runs, .weights = b->width_weights},
                        .rows = 2, .strip = 1, .row_bytes = row_bytes, .slice_bytes = row_bytes * p->height};
    if (!p->keeps_width && channels < WIDE) {
        /* Enough rows that a pixel of the tile is several vectors, whose sums hide each other's latency. */
        job.rows = channels == 1 ? 4 * VL : channels == 2 ? 2 * VL : VL;
        while (job.rows > VL && job.rows >= all_rows(p)) job.rows /= 2;
    }
    /* A strip reads or writes about STRIP floats, and slides by at least its overlap. */
    const i64 longer = tk_max(p->width, p->out_width), middle = job.width.runs[p->out_width / 2].count;
    const i64 pixels = tk_max(STRIP / tk_max(job.rows, 8) / channels, middle);
    job.strip = tk_min(tk_max(tk_min(pixels, longer) * p->out_width / longer, 1), p->out_width);
    if (job.strip > VL) job.strip -= job.strip % VL;
    for (i64 x = 0; x < p->out_width; x += job.strip) {
        const span s = span_of(&job, x, 0);
        job.tile_span = tk_max(job.tile_span, tk_round_up(s.end - s.first, 16) + STEP + 16);
    }
    const i64 taps = job.height.runs[p->out_height / 2].count * job.depth.runs[p->out_depth / 2].count;
    const i64 work = job.rows * channels * (p->width * (taps + 2) + p->out_width * (middle + 2)) / 8;
    return tk_parallel_for(tk_ceil_div(all_rows(p), job.rows), tk_grain(work),
                           scratch_floats(&job) * (i64)sizeof(float), resample_blocks, &job);
}

TK_EXPORT(resample, TK_KERNEL(resample, resample_params, resample_buffers));
