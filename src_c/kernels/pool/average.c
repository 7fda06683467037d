/* Average pooling and its gradient: one sum per axis, each of a few contiguous rows.
 *
 * The two directions are the same computation on different tables. Each result element sums an evenly
 * spaced run of source elements along every axis. The forward pass scales the result by one over its
 * count; the gradient scales the source. Nothing is ever subtracted, so an infinity stays in its windows. */
#include "kernels/shared/window.h"

/* `dense` says that sums across are taken at every position of a zero-padded row, which fills the
 * lanes when pixels are narrow. */
/* `depth`, `height` and `width` are the result's: the window's outputs, or if `backward` its inputs. */
TK_PARAMS(pool_params, WINDOW_FIELDS, dtype, backward, dense, d_step, h_step, w_step, depth, height, width);
TK_BUFFERS(pool_buffers,
    float *out TK_LENGTH(batch * depth * height * width * channels);
    const TK_TYPED(dtype) *source;
    const window_run *deep TK_LENGTH(depth);
    const window_run *down TK_LENGTH(height);
    const window_run *across TK_LENGTH(width);
    const float *d_share TK_LENGTH(d_out);
    const float *h_share TK_LENGTH(h_out);
    const float *w_share;);

typedef struct {
    const pool_params *p;
    float *out;
    const void *source;
    const window_run *deep, *down, *across;          /* by result position */
    const float *d_share, *h_share, *w_share; /* one over each window's count; across, repeated per channel if dense */
    i64 depth, height, width;                 /* of the result */
    i64 source_depth, source_height, source_width;
    i64 row_size, ring_rows;
} pool_job;

enum { LONG_RUN = 32, CHUNK = 256, AHEAD = 1024 };

/* `count` rows, `step` elements apart. Row r is weighted by shares[r * share_step], if there are shares. */
typedef struct {
    const void *first;
    i64 step, count;
    const float *shares;
    i64 share_step;
    int distant; /* they lie in the input, which has yet to come from memory */
} rows;

TK_INLINE void sum_vectors(vf *sums, int vectors, rows r, i64 at, i64 lanes, int weighted, i64 dtype) {
    TK_UNROLL for (int v = 0; v < vectors; v++) sums[v] = vf_zero();
    for (i64 i = 0; i < r.count; i++, at += r.step) {
        if (r.distant && vectors > 1)
            TK_UNROLL for (int line = 0; line < vectors * VL * tk_itemsize(dtype); line += 64)
                fetch_at(element(r.first, at, dtype), AHEAD + line);
        TK_UNROLL for (int v = 0; v < vectors; v++) {
            const vf value =
                lanes == VL ? load_as_float(r.first, at + v * VL, dtype) : load_n_as_float(r.first, at, lanes, dtype);
            sums[v] = weighted ? vf_fma(value, vf_splat(r.shares[i * r.share_step]), sums[v]) : vf_add(sums[v], value);
        }
    }
}

/* out[i] = the rows' sum at i, times `scale` and times scales[i] if there are any. */
TK_INLINE void sum_short(float *out, rows r, i64 n, float scale, const float *scales, int weighted, i64 dtype) {
    const vf factor = vf_splat(scale);
    vf sums[4];
    i64 i = 0;
    for (; i + 4 * VL <= n; i += 4 * VL) {
        sum_vectors(sums, 4, r, i, VL, weighted, dtype);
        TK_UNROLL for (int v = 0; v < 4; v++)
            vf_store(out + i + v * VL, vf_mul(sums[v], scales ? vf_mul(factor, vf_load(scales + i + v * VL)) : factor));
    }
    for (; n >= VL && i < n; i += VL) {
        i = tk_min(i, n - VL); /* the last vector overlaps the one before */
        sum_vectors(sums, 1, r, i, VL, weighted, dtype);
        vf_store(out + i, vf_mul(sums[0], scales ? vf_mul(factor, vf_load(scales + i)) : factor));
    }
    if (n < VL) {
        sum_vectors(sums, 1, r, 0, n, weighted, dtype);
        vf_store_n(out, vf_mul(sums[0], scales ? vf_mul(factor, vf_load_n(scales, n)) : factor), n);
    }
}

static void sum_rows(float *out, const rows *r, i64 n, float scale, const float *scales, i64 dtype) {
    if (r->count <= LONG_RUN) {
        if (r->shares) sum_short(out, *r, n, scale, scales, 1, TK_F32);
        else FOR_DTYPE(T, dtype, sum_short(out, *r, n, scale, scales, 0, T));
        return;
    }
    /* Halving a long run keeps the rounding error from growing with its length. */
    const i64 half = r->count / 2;
    for (i64 i = 0; i < n; i += CHUNK) {
        float parts[2 * CHUNK];
        const i64 size = tk_min(CHUNK, n - i);
        const rows a = {element(r->first, i, dtype), r->step, half, r->shares, r->share_step, 0},
                   both = {parts, CHUNK, 2, NULL, 0, 0};
        const rows b = {element(a.first, half * r->step, dtype),
                        r->step,
                        r->count - half,
                        r->shares ? r->shares + half * r->share_step : NULL,
                        r->share_step,
                        0};
        sum_rows(parts, &a, size, 1, NULL, dtype);
        sum_rows(parts + CHUNK, &b, size, 1, NULL, dtype);
        sum_rows(out + i, &both, size, scale, scales ? scales + i : NULL, TK_F32);
    }
}

TK_INLINE rows run_of(const void *base, window_run r, i64 size, i64 step, const float *shares, i64 dtype, int distant) {
    const rows result = {element(base, r.first * size, dtype), step * size, r.count,
                         shares ? shares + r.first : NULL,     step,        distant};
    return result;
}

/* Sums over depth and height into one row. Sums over depth wait in a ring for the rows that share them.
 * Each stands in the ring twice, so that a run of them is evenly spaced even where it wraps. */
static void sum_down(float *out, const pool_job *job, i64 image, i64 z, i64 y, const float *scales, float *ring,
                     i64 *labels) {
    const pool_params *p = job->p;
    const i64 n = job->source_width * p->channels, plane_size = job->source_height * n;
    const window_run deep = job->deep[z], down = job->down[y];
    const void *volume = element(job->source, image * job->source_depth * plane_size, p->dtype);
    const float *d_shares = p->backward ? job->d_share : NULL, *h_shares = p->backward ? job->h_share : NULL;
    if (deep.count == 1) {
        const rows r =
            run_of(element(volume, deep.first * plane_size, p->dtype), down, n, p->h_step, h_shares, p->dtype, 1);
        sum_rows(out, &r, n, d_shares ? d_shares[deep.first] : 1, scales, p->dtype);
        return;
    }
    const i64 first_slot = down.first % job->ring_rows;
    for (i64 i = 0; i < down.count; i++) {
        const i64 row = down.first + i * p->h_step, slot = first_slot + i * p->h_step,
                  label = (image * job->depth + z) * job->source_height + row;
        const i64 twin = slot < job->ring_rows ? slot + job->ring_rows : slot - job->ring_rows;
        if (labels[slot] == label) continue;
        labels[slot] = label;
        if (labels[twin] == label) {
            memcpy(ring + slot * job->row_size, ring + twin * job->row_size, (size_t)n * sizeof(float));
        } else {
            const rows r =
                run_of(element(volume, row * n, p->dtype), deep, plane_size, p->d_step, d_shares, p->dtype, 1);
            sum_rows(ring + slot * job->row_size, &r, n, 1, NULL, p->dtype);
        }
    }
    const rows r = {ring + first_slot * job->row_size,
                    p->h_step * job->row_size,
                    down.count,
                    h_shares ? h_shares + down.first : NULL,
                    p->h_step,
                    0};
    sum_rows(out, &r, n, 1, scales, TK_F32);
}

/* The sum of a window of `taps`, of which `r` is the part inside the input, from tap `before` on. It is halved
 * where the whole window would be, so it has the bits of the dense sum over a zero-padded row. */
static void sum_clipped_window(float *out, rows r, i64 before, i64 taps, i64 n, float scale) {
    if (taps <= LONG_RUN || r.count <= 1) {
        sum_rows(out, &r, n, scale, NULL, TK_F32);
        return;
    }
    const i64 half = taps / 2, left = tk_min(tk_max(half - before, 0), r.count);
    for (i64 i = 0; i < n; i += CHUNK) {
        float parts[2 * CHUNK];
        const i64 size = tk_min(CHUNK, n - i);
        const rows a = {.first = element(r.first, i, TK_F32), .step = r.step, .count = left};
        const rows b = {.first = left < r.count ? element(a.first, left * r.step, TK_F32) : a.first,
                        .step = r.step, .count = r.count - left};
        const rows both = {.first = parts, .step = CHUNK, .count = 2};
        sum_clipped_window(parts, a, before, half, size, 1);
        sum_clipped_window(parts + CHUNK, b, tk_max(before - half, 0), taps - half, size, 1);
        sum_rows(out + i, &both, size, scale, NULL, TK_F32);
    }
}

static void sum_across_pixels(float *out, const pool_job *job, const float *row, float scale) {
    const pool_params *p = job->p;
    const i64 channels = p->channels;
    for (i64 x = 0; x < job->width; x++, out += channels) {
        const rows r = run_of(row, job->across[x], channels, p->w_step, p->backward ? job->w_share : NULL, TK_F32, 0);
        const float factor = p->backward ? 1 : scale * job->w_share[x];
        if (!p->backward && p->w_taps > LONG_RUN && r.count < p->w_taps)
            sum_clipped_window(out, r, valid_taps(AXIS(p, w), x).first, p->w_taps, channels, factor);
        else if (r.count > LONG_RUN) sum_rows(out, &r, channels, factor, NULL, TK_F32);
        else if (p->backward) sum_short(out, r, channels, 1, NULL, 1, TK_F32);
        else sum_short(out, r, channels, factor, NULL, 0, TK_F32);
    }
}

static void pool_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const pool_job *job = context;
    const pool_params *p = job->p;
    const i64 channels = p->channels, n = job->width * channels, reach = (p->w_taps - 1) * p->w_dilation;
    float *padded = scratch, *work = padded + job->row_size, *thinned = work + job->row_size,
          *finished = thinned + job->row_size;
    float *ring = finished + job->row_size;
    i64 *labels = (i64 *)(ring + 2 * job->ring_rows * job->row_size);
    const rows taps = {
        padded + (p->backward ? p->w_before * channels : 0), p->w_dilation * channels, p->w_taps, NULL, 0, 0};
    memset(padded, 0, (size_t)job->row_size * sizeof(float));
    for (i64 i = 0; i < 2 * job->ring_rows; i++) labels[i] = -1;

    /* A large result goes past the cache, which it would only flush. */
    const int stream = streams(job->out, n, p->batch * job->depth * job->height);
    i64 y = begin % job->height, z = begin / job->height % job->depth, image = begin / job->height / job->depth;
    for (i64 item = begin; item < end; item++, y++) {
        if (y == job->height) {
            y = 0;
            z++;
        }
        if (z == job->depth) {
            z = 0;
            image++;
        }
        float *out = stream ? finished : job->out + item * n;
        const window_run deep = job->deep[z], down = job->down[y];
        const float scale = p->backward ? 1 : job->d_share[z] * job->h_share[y];
        if (!deep.count || !down.count) {
            memset(out, 0, (size_t)n * sizeof(float));
        } else if (p->backward && item > begin && y && !memcmp(&job->down[y - 1], &down, sizeof down)) {
            if (!stream) memcpy(out, out - n, (size_t)n * sizeof(float));
        } else if (!p->dense) {
            sum_down(work, job, image, z, y, NULL, ring, labels);
            sum_across_pixels(out, job, work, scale);
        } else if (p->backward) {
            /* Each window's share goes where its last tap is; sums over the taps then spread it back. */
            float *shares = padded + reach * channels;
            sum_down(p->w_stride == 1 ? shares : work, job, image, z, y, job->w_share, ring, labels);
            for (i64 c = 0; p->w_stride > 1 && c < channels; c++)
                for (i64 x = 0; x < p->w_out; x++) shares[x * p->w_stride * channels + c] = work[x * channels + c];
            sum_rows(out, &taps, n, 1, NULL, TK_F32);
        } else {
            sum_down(padded + p->w_before * channels, job, image, z, y, NULL, ring, labels);
            if (p->w_stride == 1) {
                sum_rows(out, &taps, n, scale, job->w_share, TK_F32);
            } else {
                sum_rows(work, &taps, ((p->w_out - 1) * p->w_stride + 1) * channels, 1, NULL, TK_F32);
                take_strided(thinned, work, p->w_out, p->w_stride, channels);
                sum_rows(out, &(rows){thinned, 0, 1, NULL, 0, 0}, n, scale, job->w_share, TK_F32);
            }
        }
        for (i64 i = 0; stream && i < n; i += VL) vi_stream(job->out + item * n + i, vi_load(finished + i));
    }
    tk_stream_fence();
}

static int average_pool(const void *params, const void *buffers) {
    const pool_params *p = params;
    const i64 in[3] = {p->d_size, p->h_size, p->w_size}, out[3] = {p->d_out, p->h_out, p->w_out};
    const i64 *result = p->backward ? in : out, *source = p->backward ? out : in;
    const i64 reach = (p->w_taps - 1) * p->w_dilation;
    const i64 widest = p->dense ? tk_max(p->w_before + p->w_size, (p->w_out - 1) * p->w_stride + 1) + reach
                                : tk_max(source[2], result[2]);
    const i64 ring_rows = p->d_taps > 1 ? tk_min((tk_min(p->h_taps, source[1]) - 1) * p->h_step + 1, source[1]) : 0;
    const pool_buffers *b = buffers;
    const pool_job job = {.p = p, .out = b->out, .source = b->source,
                          .deep = b->deep, .down = b->down, .across = b->across,
                          .d_share = b->d_share, .h_share = b->h_share, .w_share = b->w_share,
                          .depth = p->depth, .height = p->height, .width = p->width,
                          .source_depth = source[0], .source_height = source[1], .source_width = source[2],
                          .row_size = tk_round_up(widest * p->channels + 2 * VL, 16), .ring_rows = ring_rows};
    const i64 items = p->batch * result[0] * result[1];
    const i64 work = p->batch * p->channels * (in[0] * in[1] * in[2] + out[0] * out[1] * out[2]);
    return tk_parallel_for(items, tk_grain(work / items), 4 * (4 + 2 * ring_rows) * job.row_size + 16 * ring_rows,
                           pool_rows, &job);
}

TK_EXPORT(pool_average, TK_KERNEL(average_pool, pool_params, pool_buffers));
