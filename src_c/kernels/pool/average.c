/* Average pooling and its gradient: one sum per axis, each of a few contiguous rows.
 *
 * The two directions are the same computation on different tables. Each result element sums an evenly
 * spaced run of source elements along every axis. The forward pass scales the result by one over its
 * count; the gradient scales the source. Nothing is ever subtracted, so an infinity stays in its windows. */
#include "kernels/shared/window.h"
#include "sums.h"

/* `dense` says that sums across are taken at every position of a zero-padded row, which fills the
 * lanes when pixels are narrow. */
/* `depth`, `height` and `width` are the result's: the window's outputs, or if `backward` its inputs. */
TK_PARAMS(pool_params, WINDOW_FIELDS, dtype, backward, dense, d_step, h_step, w_step, depth, height, width, stream);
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
    i64 row_size, ring_rows, block_rows;
    i64 spilled_pixels; /* that a pixel's last vector runs into */
    int streams_sums;   /* whether the last pass across writes past the caches itself */
} pool_job;

enum { BLOCK_FLOATS = 1024 };
enum { PLANES_AHEAD = 2304 }; /* bytes. A page ahead, the lines would compete for one set of the cache */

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

/* The same for `repeats` rows from y, `out_pitch` apart, whose runs are alike and evenly spaced. */
static void sum_down_rows(float *out, i64 out_pitch, const pool_job *job, i64 image, i64 z, i64 y, i64 repeats,
                          const float *scales, float *ring, i64 *labels) {
    const pool_params *p = job->p;
    const window_run deep = job->deep[z], down = job->down[y];
    if (p->dtype != TK_F32 || deep.count > FEW || down.count > FEW) {
        for (i64 k = 0; k < repeats; k++) sum_down(out + k * out_pitch, job, image, z, y + k, scales, ring, labels);
        return;
    }
    const i64 n = job->source_width * p->channels, plane_size = job->source_height * n;
    const i64 stride = p->backward ? 1 : tk_min(p->h_stride, job->source_height);
    const i64 advance = repeats > 1 ? job->down[y + 1].first - down.first : 0;
    const float *source = (const float *)job->source + image * job->source_depth * plane_size + down.first * n;
    const grid g = {.plane = run_of(source, deep, plane_size, p->d_step, p->backward ? job->d_share : NULL, TK_F32, 1),
                    .row = run_of(job->source, down, n, p->h_step, p->backward ? job->h_share : NULL, TK_F32, 1),
                    .scale = p->backward && deep.count == 1 ? job->d_share[deep.first] : 1,
                    .scales = scales,
                    .repeats = repeats, .in_pitch = advance * n, .out_pitch = out_pitch, .share_pitch = advance,
                    .first_fresh = down.count - stride,
                    .in_ahead = stride > 1 ? tk_round_up(FAR_AHEAD, 4 * stride * n) : PLANES_AHEAD};
    sum_grid(out, &g, n);
}

/* A window's taps across, at every position of `repeats` rows of the scratch. */
static void sum_across_rows(float *out, i64 out_pitch, const pool_job *job, rows taps, i64 repeats, i64 n, float scale,
                            const float *scales) {
    const grid g = {.plane = {.first = taps.first, .count = 1}, .row = taps, .scale = scale, .scales = scales,
                    .repeats = repeats, .in_pitch = job->row_size, .out_pitch = out_pitch, .first_fresh = FEW,
                    .stream = job->streams_sums};
    if (taps.count <= FEW) sum_grid(out, &g, n);
    for (i64 k = 0; taps.count > FEW && k < repeats; k++, taps.first = element(taps.first, job->row_size, TK_F32))
        sum_rows(out + k * out_pitch, &taps, n, scale, scales, TK_F32);
}

/* One pixel of `count` <= FEW taps, by whole vectors. */
TK_INLINE void sum_pixel(float *out, rows r, i64 channels, float scale, int count, int weighted) {
    vf shares[FEW];
    TK_UNROLL for (int t = 0; t < count; t++) shares[t] = vf_splat(weighted ? r.shares[t * r.share_step] : 1);
    for (i64 c = 0; c < channels; c += VL) {
        vf sum = vf_zero();
        TK_UNROLL for (int t = 0; t < count; t++) {
            const vf value = vf_load((const float *)r.first + c + t * r.step);
            sum = weighted ? vf_fma(value, shares[t], sum) : vf_add(sum, value);
        }
        fetch_at(out + c, FAR_AHEAD);
        vf_store(out + c, weighted ? sum : vf_mul(sum, vf_splat(scale)));
    }
}

/* Sums pixels from x for as long as each has few taps and spills only into the next. Returns where that ends.
 * `span` is the channels, or VL if they fit one vector. */
TK_INLINE i64 sum_small_pixels(float *out, const pool_job *job, const float *row, i64 x, float scale, i64 span,
                               int backward) {
    const i64 channels = job->p->channels, step = job->p->w_step, end = job->width - job->spilled_pixels;
    const window_run *across = job->across;
    const float *shares = job->w_share;
    for (out += x * channels; x < end && (uint64_t)across[x].count - 1 < FEW; x++, out += channels) {
        const rows r = {row + across[x].first * channels, step * channels, 0, shares + across[x].first * backward, step, 0};
        FOR_FEW(TAPS, across[x].count, sum_pixel(out, r, span, backward ? 1 : scale * shares[x], TAPS, backward));
    }
    return x;
}

/* `row` can be read a vector past its end. */
static void sum_across_pixels(float *out, const pool_job *job, const float *row, float scale) {
    const pool_params *p = job->p;
    const i64 channels = p->channels;
    for (i64 x = 0; x < job->width; x++) {
        if (p->backward)
            x = channels <= VL ? sum_small_pixels(out, job, row, x, 1, VL, 1)
                               : sum_small_pixels(out, job, row, x, 1, channels, 1);
        else if (p->w_taps <= LONG_RUN)
            x = channels <= VL ? sum_small_pixels(out, job, row, x, scale, VL, 0)
                               : sum_small_pixels(out, job, row, x, scale, channels, 0);
        if (x == job->width) return;
        const rows r = run_of(row, job->across[x], channels, p->w_step, p->backward ? job->w_share : NULL, TK_F32, 0);
        const float factor = p->backward ? 1 : scale * job->w_share[x];
        float *pixel = out + x * channels;
        if (!p->backward && p->w_taps > LONG_RUN && r.count < p->w_taps)
            sum_clipped_window(pixel, r, valid_taps(AXIS(p, w), x).first, p->w_taps, channels, factor);
        else if (r.count > LONG_RUN) sum_rows(pixel, &r, channels, factor, NULL, TK_F32);
        else if (p->backward) sum_short(pixel, r, channels, 1, NULL, 1, TK_F32);
        else sum_short(pixel, r, channels, factor, NULL, 0, TK_F32);
    }
}

/* A row of whole windows that are 2 by 2, in one or two planes. They share so little that a pass down would only
 * add a copy. `lanes` is VL, or the channels if they are fewer. */
TK_INLINE void sum_squares(float *out, const pool_job *job, const float *first, float scale, i64 lanes, int planes) {
    const pool_params *p = job->p;
    const i64 channels = p->channels, n = job->source_width * channels, last = channels - lanes, width = job->width;
    const i64 steps[3] = {p->d_step * job->source_height * n, p->h_step * n, p->w_step * channels};
    const i64 stride = p->w_stride * channels, ahead = tk_round_up(FAR_AHEAD, 4 * tk_min(p->h_stride, 4) * n);
    const vf factor = vf_splat(scale * job->w_share[0]);
    for (i64 x = 0; x < width; x++)
        for (i64 c = 0;; c = tk_min(c + VL, last)) { /* the last vector overlaps the one before */
            vf total = vf_zero();
            TK_UNROLL for (int t = 0; t < 2; t++) {
                vf columns[2];
                TK_UNROLL for (int r = 0; r < 2; r++)
                    TK_UNROLL for (int z = 0; z < planes; z++) {
                        const float *at = first + (x * stride + c + z * steps[0] + r * steps[1] + t * steps[2]);
                        const vf value = lanes == VL ? vf_load(at) : vf_load_n(at, lanes);
                        if (t == 0 || (lanes == VL && VL == 16)) fetch_far(at, ahead);
                        columns[r] = z ? vf_add(columns[r], value) : value;
                    }
                total = vf_add(total, vf_add(columns[0], columns[1]));
            }
            fetch_at(out + x * channels + c, FAR_AHEAD);
            if (lanes == VL) vf_store(out + x * channels + c, vf_mul(total, factor));
            else vf_store_n(out + x * channels, vf_mul(total, factor), lanes);
            if (c == last) break;
        }
}

/* Makes a result row if its windows are such, and says so. */
TK_NOINLINE int pool_squares(float *out, const pool_job *job, i64 image, i64 z, i64 y, float scale) {
    const pool_params *p = job->p;
    const window_run deep = job->deep[z], down = job->down[y];
    if (p->backward || p->dtype != TK_F32 || deep.count > 2 || down.count != 2 || p->w_taps != 2 || p->w_before ||
        job->across[job->width - 1].count != 2)
        return 0;
    const i64 row = (image * job->source_depth + deep.first) * job->source_height + down.first;
    const float *first = (const float *)job->source + row * job->source_width * p->channels;
    if (p->channels >= VL && deep.count == 2) sum_squares(out, job, first, scale, VL, 2);
    else if (p->channels >= VL) sum_squares(out, job, first, scale, VL, 1);
    else if (deep.count == 2) sum_squares(out, job, first, scale, p->channels, 2);
    else sum_squares(out, job, first, scale, p->channels, 1);
    return 1;
}

/* A thread's scratch. The first four have a row for each of a block's. */
typedef struct {
    float *padded, *work, *finished, *thinned, *ring;
    i64 *labels;
} pool_scratch;

/* `count` result rows from y. All are summed down before any is summed across: a load that straddles two
 * fresh stores has to wait for both. */
static void pool_block(float *out, const pool_job *job, i64 image, i64 z, i64 y, i64 count, const pool_scratch *s) {
    const pool_params *p = job->p;
    const i64 channels = p->channels, n = job->width * channels, pitch = job->row_size, stride = p->w_stride;
    const float scale = p->backward ? 1 : job->d_share[z] * job->h_share[y];
    const rows taps = {.first = s->padded + (p->backward ? p->w_before * channels : 0),
                       .step = p->w_dilation * channels, .count = p->w_taps};
    if (!p->dense) {
        i64 made = 0; /* all of the rows or none, since they are alike */
        while (made < count && pool_squares(out + made * n, job, image, z, y + made, scale)) made++;
        if (made) return;
        sum_down_rows(s->work, pitch, job, image, z, y, count, NULL, s->ring, s->labels);
        for (i64 k = 0; k < count; k++) sum_across_pixels(out + k * n, job, s->work + k * pitch, scale);
    } else if (p->backward) {
        /* Each window's share goes where its last tap is; sums over the taps then spread it back. */
        float *shares = s->padded + (p->w_taps - 1) * taps.step;
        sum_down_rows(stride == 1 ? shares : s->work, pitch, job, image, z, y, count, job->w_share, s->ring, s->labels);
        for (i64 k = 0; stride > 1 && k < count; k++)
            for (i64 c = 0; c < channels; c++)
                for (i64 x = 0; x < p->w_out; x++)
                    shares[k * pitch + x * stride * channels + c] = s->work[k * pitch + x * channels + c];
        sum_across_rows(out, n, job, taps, count, n, 1, NULL);
    } else {
        sum_down_rows(s->padded + p->w_before * channels, pitch, job, image, z, y, count, NULL, s->ring, s->labels);
        if (stride == 1) {
            sum_across_rows(out, n, job, taps, count, n, scale, job->w_share);
            return;
        }
        sum_across_rows(s->work, pitch, job, taps, count, ((p->w_out - 1) * stride + 1) * channels, 1, NULL);
        for (i64 k = 0; k < count; k++)
            take_strided(s->thinned + k * pitch, s->work + k * pitch, p->w_out, stride, channels);
        sum_across_rows(out, n, job, (rows){.first = s->thinned, .count = 1}, count, n, scale, job->w_share);
    }
}

/* How many of `most` rows from `down` have runs of one length that rise evenly. */
static i64 alike_rows(const window_run *down, i64 most) {
    const i64 advance = most > 1 ? down[1].first - down[0].first : 0;
    i64 count = 1;
    while (advance > 0 && count < most && down[count].count == down->count &&
           down[count].first == down->first + count * advance)
        count++;
    return count;
}

static void pool_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const pool_job *job = context;
    const pool_params *p = job->p;
    const i64 n = job->width * p->channels, block_size = job->block_rows * job->row_size;
    float *floats = scratch, *ring = floats + 4 * block_size;
    const pool_scratch s = {floats, floats + block_size, floats + 2 * block_size, floats + 3 * block_size, ring,
                            (i64 *)(ring + 2 * job->ring_rows * job->row_size)};
    memset(floats, 0, (size_t)(2 * block_size) * sizeof(float));
    for (i64 i = 0; i < 2 * job->ring_rows; i++) s.labels[i] = -1;

    /* Streaming by way of the scratch costs a copy, and pays from twice the size. */
    const int stream = p->stream && !job->streams_sums && 4 * p->batch * job->depth * job->height * n >= 2 * TK_STREAM_BYTES;
    i64 y = begin % job->height, z = begin / job->height % job->depth, image = begin / job->height / job->depth;
    for (i64 item = begin, count = 0; item < end; item += count, y += count) {
        if (y == job->height) {
            y = 0;
            z++;
        }
        if (z == job->depth) {
            z = 0;
            image++;
        }
        float *out = stream ? s.finished : job->out + item * n;
        const window_run *down = job->down + y;
        const float *previous = stream ? s.finished + tk_max(count - 1, 0) * n : out - (count ? n : 0);
        const int repeats = p->backward && count && y && !memcmp(down - 1, down, sizeof *down);
        count = repeats ? 1 : alike_rows(down, tk_min(job->block_rows, tk_min(end - item, job->height - y)));
        if (!job->deep[z].count || !down->count) memset(out, 0, (size_t)(count * n) * sizeof(float));
        else if (!repeats) pool_block(out, job, image, z, y, count, &s);
        else if (out != previous) memcpy(out, previous, (size_t)n * sizeof(float));
        if (stream) stream_bytes(job->out + item * n, out, 4 * count * n);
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
    const i64 row_size = tk_round_up(widest * p->channels + 2 * VL, 16);
    const pool_buffers *b = buffers;
    const pool_job job = {.p = p, .out = b->out, .source = b->source,
                          .deep = b->deep, .down = b->down, .across = b->across,
                          .d_share = b->d_share, .h_share = b->h_share, .w_share = b->w_share,
                          .depth = p->depth, .height = p->height, .width = p->width,
                          .source_depth = source[0], .source_height = source[1], .source_width = source[2],
                          .row_size = row_size, .ring_rows = ring_rows,
                          .block_rows = tk_min(tk_ceil_div(BLOCK_FLOATS, row_size), p->height),
                          .spilled_pixels = (tk_round_up(p->channels, VL) - 1) / p->channels,
                          .streams_sums = p->stream && p->dense && p->w_stride == 1 && p->h_stride == 1 && p->w_taps <= FEW &&
                                          fills_lines(b->out, 4 * p->width * p->channels)};
    const i64 items = p->batch * result[0] * result[1];
    const i64 work = p->batch * p->channels * (in[0] * in[1] * in[2] + out[0] * out[1] * out[2]);
    const i64 scratch = 4 * (4 * job.block_rows + 2 * ring_rows) * row_size + 16 * ring_rows;
    return tk_parallel_for(items, tk_grain(work / items), scratch, pool_rows, &job);
}

TK_EXPORT(pool_average, TK_KERNEL(average_pool, pool_params, pool_buffers));
