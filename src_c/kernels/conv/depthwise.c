/* Depthwise convolution with one filter per channel, and its gradients.
 *
 * Lanes run along the channels. Where neighbouring outputs read neighbouring pixels, a few pixels
 * are taken as one `group` whose weights repeat, so that 1 or 3 channels fill the lanes too. */
#include "runtime/parallel.h"
#include "kernels/matmul/epilogue.h"
#include "kernels/matmul/sweep.h"

/* `taps` is the size of the filter, and `splits` the number of partial sums of its gradient. */
TK_PARAMS(depthwise_params, images, channels, taps, splits, EPILOGUE_PARAMS);
TK_BUFFERS(depthwise_buffers,
    float *out;
    const float *x;
    const float *other;
    const sweep *sweeps TK_LENGTH(3);
    const phase *phases;
    TK_OPTIONAL const float *bias TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *residual TK_LENGTH(epilogue_rows * residual_columns);
    TK_OPTIONAL const float *slopes TK_LENGTH(epilogue_columns);
    TK_OPTIONAL const float *numbers TK_LENGTH(4););

enum { GROUPS_AT_ONCE = 8, CHUNK_FLOATS = 2048 };
enum { LONGEST_SUM = 512 };                  /* taps. A longer float32 sum drifts */
enum { SHORT_ROW = 256, ROWS_AT_ONCE = 16 }; /* in floats. Listing such a row's taps takes longer than using them */

typedef struct {
    const depthwise_params *p;
    float *out;
    const float *x, *other; /* the filter, or dy for the filter's gradient */
    const sweep *sweeps;
    const phase *phases;
    i64 group; /* in pixels */
    epilogue steps;
} depthwise_job;

/* Offsets into the input, for a phase's first output, and into the weights. */
typedef struct {
    i64 input, weights;
    i64 starts_three; /* the next two taps read what this one reads for the next two groups */
} tap;

typedef struct {
    const float *x, *weights;
    const tap *taps;
    i64 count;
} row_taps;

static depthwise_job make_job(const void *params, const void *buffers) {
    const depthwise_buffers *b = buffers;
    depthwise_job job = {.p = params, .out = b->out, .x = b->x, .other = b->other, .sweeps = b->sweeps,
                         .phases = b->phases, .group = 1};
    job.steps = EPILOGUE_OF(job.p, b);
    const sweep *width = &job.sweeps[2];
    if (width->stride == 1 && width->out_step == 1 && job.p->channels < 8 * VL)
        while (job.group * job.p->channels % VL) job.group *= 2;
    return job;
}

/* The taps [*first, *end) that are inside an axis, when tap 0 reads `corner`. */
TK_INLINE void clip_taps(const sweep *s, i64 taps, i64 corner, i64 *first, i64 *end) {
    *first = corner < 0 ? tk_ceil_div(-corner, s->dilation) : 0;
    *end = corner + (taps - 1) * s->dilation < s->size ? taps : tk_ceil_div(tk_max(s->size - corner, 0), s->dilation);
}

/* The outputs [*first, *end) of a phase that have taps `low` to `high` inside the axis. */
TK_INLINE void clip_outputs(const sweep *s, const phase *f, i64 low, i64 high, i64 *first, i64 *end) {
    *first = tk_min(tk_ceil_div(tk_max(f->before - low * s->dilation, 0), s->stride), f->outputs);
    *end = tk_ceil_div(tk_max(s->size + f->before - high * s->dilation, 0), s->stride);
    *end = tk_max(tk_min(*end, f->outputs), *first);
}

/* `lanes` floats, from float `lane` on, of each of `groups` groups. */
TK_INLINE void sum_taps(const row_taps *r, float *out, i64 out_step, i64 at, i64 step, i64 lane, i64 lanes,
                        const int groups) {
    vf sums[GROUPS_AT_ONCE];
    TK_UNROLL for (int i = 0; i < groups; i++) sums[i] = vf_zero();
    for (const tap *t = r->taps; t < r->taps + r->count; t++) {
        const float *x = r->x + (at + lane + t->input), *w = r->weights + t->weights + lane;
        if (groups > 1 && lanes == VL && t->starts_three) { /* each load then serves three outputs */
            const vf w0 = vf_load(w), w1 = vf_load(r->weights + t[1].weights + lane);
            const vf w2 = vf_load(r->weights + t[2].weights + lane);
            TK_UNROLL for (int i = 0; i < groups + 2; i++) {
                const vf value = vf_load(x + i * step);
                if (i < groups) sums[i] = vf_fma(value, w0, sums[i]);
                if (i >= 1 && i <= groups) sums[i - 1] = vf_fma(value, w1, sums[i - 1]);
                if (i >= 2) sums[i - 2] = vf_fma(value, w2, sums[i - 2]);
            }
            t += 2;
            continue;
        }
        const vf weight = lanes == VL ? vf_load(w) : vf_load_n(w, lanes);
        TK_UNROLL for (int i = 0; i < groups; i++)
            sums[i] = vf_fma(lanes == VL ? vf_load(x + i * step) : vf_load_n(x + i * step, lanes), weight, sums[i]);
    }
    TK_UNROLL for (int i = 0; i < groups; i++)
        if (lanes == VL) vf_store(out + i * out_step + lane, sums[i]);
        else vf_store_n(out + i * out_step + lane, sums[i], lanes);
}

/* GROUPS_AT_ONCE groups of `size` floats. A last vector that would stick out overlaps the one before. */
TK_INLINE void sum_groups(const row_taps *r, float *out, i64 out_step, i64 at, i64 step, i64 size) {
    if (size < VL) {
        sum_taps(r, out, out_step, at, step, 0, size, GROUPS_AT_ONCE);
        return;
    }
    /* Wide pixels are walked in an order that the CPU does not foresee, so the next set is asked for.
     * It may lie past the buffers, which a prefetch allows and a pointer does not. */
    const int prefetches = size >= 64 && step == out_step && r->count;
    const uintptr_t newest_row = prefetches ? (uintptr_t)(r->x + (at + r->taps[r->count - 1].input)) : 0;
    for (i64 lane = 0; lane < size; lane += VL) {
        const uintptr_t ahead = (uintptr_t)(GROUPS_AT_ONCE * (step + lane)) * sizeof(float);
        if (prefetches)
            TK_UNROLL for (int i = 0; i < GROUPS_AT_ONCE * VBYTES; i += 64) {
                tk_prefetch((const void *)(newest_row + ahead + i));
                tk_prefetch((const void *)((uintptr_t)out + ahead + i));
            }
        sum_taps(r, out, out_step, at, step, tk_min(lane, size - VL), VL, GROUPS_AT_ONCE);
    }
}

/* One group, whose channels give the independent sums that keep the multipliers busy. */
TK_NOINLINE void sum_one_group(const row_taps *r, float *out, i64 at, i64 size) {
    i64 lane = 0;
    for (; lane + 4 * VL <= size; lane += 4 * VL) {
        vf sums[4] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
        for (const tap *t = r->taps; t < r->taps + r->count; t++) {
            const float *x = r->x + (at + lane + t->input), *w = r->weights + t->weights + lane;
            TK_UNROLL for (int i = 0; i < 4; i++) sums[i] = vf_fma(vf_load(x + i * VL), vf_load(w + i * VL), sums[i]);
        }
        TK_UNROLL for (int i = 0; i < 4; i++) vf_store(out + lane + i * VL, sums[i]);
    }
    if (size < VL) sum_taps(r, out, 0, at, 0, 0, size, 1);
    else for (; lane < size; lane += VL) sum_taps(r, out, 0, at, 0, tk_min(lane, size - VL), VL, 1);
}

/* Outputs [first, end) of a phase, which all have the taps of `r`. */
TK_NOINLINE void sum_pixels(const depthwise_job *job, const row_taps *r, float *out, i64 first, i64 end) {
    const i64 channels = job->p->channels, group = job->group, many = GROUPS_AT_ONCE * group;
    const i64 step = job->sweeps[2].stride * channels, out_step = job->sweeps[2].out_step * channels;
    i64 j = first;
    for (; end - first >= many && end - j > 2 * group; j += many) {
        j = tk_min(j, end - many); /* a last set that would stick out overlaps the one before */
        sum_groups(r, out + j * out_step, out_step * group, j * step, step * group, channels * group);
    }
    for (; j < end; j += group) sum_one_group(r, out + j * out_step, j * step, tk_min(end - j, group) * channels);
}

/* The same in pieces, each summed from 0. `spare` has room for a row of the output. */
static void sum_in_pieces(const depthwise_job *job, row_taps r, tap *taps, float *out, float *spare, i64 first, i64 end) {
    const i64 channels = job->p->channels, out_step = job->sweeps[2].out_step * channels, count = r.count;
    for (i64 done = 0; done < count; done += r.count) {
        r.taps = taps + done, r.count = tk_min(count - done, LONGEST_SUM);
        if (r.count == LONGEST_SUM) taps[done + r.count - 1].starts_three = taps[done + r.count - 2].starts_three = 0;
        sum_pixels(job, &r, done ? spare : out, first, end);
        for (i64 at = first * out_step; done && at < end * out_step; at += out_step)
            for (i64 c = at; c < at + channels; c++) out[c] += spare[c];
    }
}

/* How many rows from `y` on, up to `most`, can share their lists of taps. */
static i64 count_alike(const depthwise_job *job, const phase *down, i64 y, i64 most) {
    const sweep *height = &job->sweeps[1];
    if (height->out_step > 1 || job->sweeps[2].out * job->p->channels > SHORT_ROW) return 1;
    i64 inner, inner_end;
    clip_outputs(height, down, 0, down->taps - 1, &inner, &inner_end);
    return y >= inner && y < inner_end ? tk_min(tk_min(inner_end - y, most), ROWS_AT_ONCE) : 1;
}

/* Lists the taps of rows [top, bottom) and columns [left, right) of two phases, in the plane that starts at `input`
 * and at `weights`. */
static i64 list_taps(const depthwise_job *job, tap *restrict taps, const phase *down, const phase *across, const i64 box[4],
                     i64 input, i64 weights) {
    const sweep height = job->sweeps[1], width = job->sweeps[2];
    const i64 channels = job->p->channels, group = job->group, left = box[2], right = box[3];
    const i64 last_three = width.dilation == width.stride * group ? right - 3 : -1;
    i64 count = 0;
    input -= across->before * channels, weights += down->weights + across->weights;
    for (i64 y = box[0]; y < box[1]; y++)
        for (i64 x = left; x < right; x++)
            taps[count++] = (tap){input + (y * height.dilation * width.size + x * width.dilation) * channels,
                                  (weights + y * height.tap_step + x * width.tap_step) * group, x <= last_three};
    return count;
}

static void convolve_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const depthwise_job *job = context;
    const sweep *depth = job->sweeps, *height = depth + 1, *width = depth + 2;
    const i64 channels = job->p->channels, plane_size = height->size * width->size * channels;
    tap *taps = scratch;
    row_taps r = {job->x, job->other, taps, 0};
    float *spare = (float *)(taps + job->p->taps);
    if (job->group > 1) {
        float *repeated = spare + (job->p->taps > LONGEST_SUM) * width->out * channels;
        for (i64 i = 0; i < job->p->taps * job->group; i++)
            memcpy(repeated + i * channels, job->other + i / job->group * channels, (size_t)channels * sizeof(float));
        r.weights = repeated;
    }
    for (i64 item = begin, rows; item < end; item += rows) {
        const i64 y = item % height->out, z = item / height->out % depth->out, image = item / height->out / depth->out;
        const phase *deep = job->phases + z % depth->out_step;
        const phase *down = phases_of(job->sweeps, job->phases, 1) + y % height->out_step;
        const phase *across = phases_of(job->sweeps, job->phases, 2);
        const i64 corner = y / height->out_step * height->stride - down->before;
        const i64 front = z / depth->out_step * depth->stride - deep->before;
        const i64 start = (image * depth->size + front) * plane_size + corner * width->size * channels;
        i64 box[4], first_plane, end_plane;
        clip_taps(depth, deep->taps, front, &first_plane, &end_plane);
        clip_taps(height, down->taps, corner, &box[0], &box[1]);
        rows = count_alike(job, down, y, end - item);
        for (i64 n = 0; n < width->phases; n++, across++) {
            float *out = job->out + (item * width->out + across->first) * channels;
            i64 inner, inner_end;
            clip_outputs(width, across, 0, across->taps - 1, &inner, &inner_end);
            for (i64 j = 0, next; j < across->outputs; j = next) {
                next = j == inner && inner < inner_end ? inner_end : j + 1;
                clip_taps(width, across->taps, j * width->stride - across->before, &box[2], &box[3]);
                r.count = 0;
                for (i64 d = first_plane; d < end_plane; d++)
                    r.count += list_taps(job, taps + r.count, down, across, box, start + d * depth->dilation * plane_size,
                                         deep->weights + d * depth->tap_step);
                for (i64 row = 0; row < rows; row++) {
                    r.x = job->x + row * height->stride * width->size * channels;
                    if (r.count <= LONGEST_SUM) sum_pixels(job, &r, out + row * width->out * channels, j, next);
                    else sum_in_pieces(job, r, taps, out + row * width->out * channels, spare, j, next);
                }
            }
        }
        if (job->steps.has_steps) finish_rows(&job->steps, job->out, item * width->out, rows * width->out);
    }
}

static int depthwise(const void *params, const void *buffers) {
    const depthwise_job job = make_job(params, buffers);
    const depthwise_params *p = job.p;
    const i64 pixels = (job.group > 1) * job.group * p->taps + (p->taps > LONGEST_SUM) * job.sweeps[2].out;
    const i64 scratch = p->taps * (i64)sizeof(tap) + pixels * p->channels * (i64)sizeof(float);
    const i64 grain = tk_grain(job.sweeps[2].out * p->channels * (p->taps / 8 + 1));
    return tk_parallel_for(p->images * job.sweeps[0].out * job.sweeps[1].out, grain, scratch, convolve_rows, &job);
}

/* Adds the products of `groups` groups of `size` floats to `sums`, which has room for whole vectors. */
TK_NOINLINE void add_products(float *sums, const float *x, i64 step, const float *dy, i64 size, i64 groups) {
    i64 lane = 0;
    for (; lane + VL <= size; lane += VL) {
        vf parts[4] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
        i64 g = 0;
        for (; g + 4 <= groups; g += 4)
            TK_UNROLL for (int i = 0; i < 4; i++)
                parts[i] = vf_fma(vf_load(x + (g + i) * step + lane), vf_load(dy + (g + i) * size + lane), parts[i]);
        for (; g < groups; g++)
            parts[0] = vf_fma(vf_load(x + g * step + lane), vf_load(dy + g * size + lane), parts[0]);
        const vf sum = vf_add(vf_add(parts[0], parts[1]), vf_add(parts[2], parts[3]));
        vf_store(sums + lane, vf_add(vf_load(sums + lane), sum));
    }
    if (lane < size) {
        const i64 lanes = size - lane;
        vf sum = vf_zero();
        for (i64 g = 0; g < groups; g++)
            sum = vf_fma(vf_load_n(x + g * step + lane, lanes), vf_load_n(dy + g * size + lane, lanes), sum);
        vf_store(sums + lane, vf_add(vf_load(sums + lane), sum));
    }
}

/* Adds one row of dy to the sums of the taps in one `plane` of the input, in chunks that stay in the level 1 cache. */
static void correlate_row(const depthwise_job *job, i64 row, i64 plane, float *sums, i64 stride) {
    const sweep *height = &job->sweeps[1], *width = &job->sweeps[2];
    const phase *down = phases_of(job->sweeps, job->phases, 1), *across = phases_of(job->sweeps, job->phases, 2);
    const i64 channels = job->p->channels, group = job->group, size = group * channels;
    const i64 corner = row % height->out * height->stride - down->before;
    const i64 chunk = tk_round_up(tk_max(CHUNK_FLOATS / size, 8), 4) * group;
    i64 top, bottom;
    clip_taps(height, down->taps, corner, &top, &bottom);
    for (i64 from = 0; from < width->out; from += chunk)
        for (i64 tx = 0; tx < across->taps; tx++) {
            i64 first, end;
            clip_outputs(width, across, tx, tx, &first, &end);
            first = tk_max(first, from);
            end = tk_min(end, from + chunk);
            const i64 groups = (end - first) / group, rest = (end - first) % group * channels;
            for (i64 ty = top; ty < bottom && first < end; ty++) {
                const i64 y = plane * height->size + corner + ty * height->dilation;
                const i64 column = first * width->stride + tx * width->dilation - across->before;
                const float *x = job->x + (y * width->size + column) * channels;
                const float *dy = job->other + (row * width->out + first) * channels;
                float *to = sums + (ty * across->taps + tx) * stride;
                add_products(to, x, size * width->stride, dy, size, groups);
                if (rest) add_products(to, x + groups * size, 0, dy + groups * size, rest, 1);
            }
        }
}

static void correlate_splits(const void *context, i64 begin, i64 end, void *scratch) {
    const depthwise_job *job = context;
    const depthwise_params *p = job->p;
    const sweep *depth = job->sweeps;
    const i64 rows = p->images * depth->out * job->sweeps[1].out, stride = tk_round_up(job->group * p->channels, VL);
    float *sums = scratch;
    for (i64 split = begin; split < end; split++) {
        float *out = job->out + split * p->taps * p->channels;
        memset(sums, 0, (size_t)(p->taps * stride) * sizeof(float));
        for (i64 row = rows * split / p->splits; row < rows * (split + 1) / p->splits; row++) {
            const i64 slice = row / job->sweeps[1].out, front = slice % depth->out * depth->stride - job->phases->before;
            i64 d, end_plane;
            for (clip_taps(depth, job->phases->taps, front, &d, &end_plane); d < end_plane; d++)
                correlate_row(job, row, slice / depth->out * depth->size + front + d * depth->dilation,
                              sums + d * (p->taps / job->phases->taps) * stride, stride);
        }
        for (i64 t = 0; t < p->taps; t++, out += p->channels) {
            memcpy(out, sums + t * stride, (size_t)p->channels * sizeof(float));
            for (i64 i = 1; i < job->group; i++)
                for (i64 c = 0; c < p->channels; c++) out[c] += sums[t * stride + i * p->channels + c];
        }
    }
}

/* Gives [splits, taps, channels]: each part sums some of the rows. */
static int depthwise_filter_gradient(const void *params, const void *buffers) {
    const depthwise_job job = make_job(params, buffers);
    const i64 scratch = job.p->taps * tk_round_up(job.group * job.p->channels, VL) * (i64)sizeof(float);
    return tk_parallel_for(job.p->splits, 1, scratch, correlate_splits, &job);
}

/* With several filters per channel, each value is repeated `copies` times, and the copies' gradients added. */
TK_PARAMS(copies_params, count, copies, adds);
TK_BUFFERS(copies_buffers,
    float *out;
    const float *x;);

typedef struct {
    const copies_params *p;
    float *out;
    const float *x;
} copies_job;

static void copy_range(const void *context, i64 begin, i64 end, void *scratch) {
    const copies_job *job = context;
    const i64 copies = job->p->copies;
    (void)scratch;
    for (i64 i = begin; i < end; i++)
        if (job->p->adds) {
            float sum = 0;
            for (i64 j = 0; j < copies; j++) sum += job->x[i * copies + j];
            job->out[i] = sum;
        } else if ((end - i - 1) * copies >= VL) { /* the next values overwrite the excess */
            for (i64 j = 0; j < copies; j += VL) vf_store(job->out + i * copies + j, vf_splat(job->x[i]));
        } else {
            for (i64 j = 0; j < copies; j++) job->out[i * copies + j] = job->x[i];
        }
}

static int channel_copies(const void *params, const void *buffers) {
    const copies_buffers *b = buffers;
    const copies_job job = {.p = params, .out = b->out, .x = b->x};
    return tk_parallel_for(job.p->count, tk_grain(job.p->copies), 0, copy_range, &job);
}

TK_EXPORT(conv_depthwise, TK_KERNEL(depthwise, depthwise_params, depthwise_buffers),
          TK_KERNEL(depthwise_filter_gradient, depthwise_params, depthwise_buffers),
          TK_KERNEL(channel_copies, copies_params, copies_buffers));
