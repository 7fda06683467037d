/* The two gradients of the projective warp. Both give the same bits for any thread count. */
#include <stdlib.h>

#include "positions.h"

TK_BUFFERS(image_gradient_buffers,
    float *out TK_LENGTH(batch * height * width * channels);
    const float *dy TK_LENGTH(batch * out_height * out_width * channels);
    const float *transforms TK_LENGTH(8 * matrices););
TK_BUFFERS(matrix_gradient_buffers,
    float *out TK_LENGTH(8 * matrices);
    const float *dy TK_LENGTH(batch * out_height * out_width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * height * width * channels);
    const float *transforms TK_LENGTH(8 * matrices);
    const float *fill TK_LENGTH(1););

typedef struct {
    const warp_params *p;
    void *out;
    const float *dy;
    const void *images;
    const float *matrices;
    float fill;
    i64 bands; /* per image */
} gradient_job;

/* The image. This is a scatter, so each band of the result has one writer. It walks the whole of dy
 * in order and takes what lands in its rows: how the bands are cut changes no sum. */

enum { LONG_SUM = 1024 }; /* a float32 sum of more terms than this can be off in its fifth digit */

/* A bound on how many output pixels read one input pixel. It depends on the matrix alone. */
static double most_readers(const warp_params *p, const float *matrix) {
    double a[8];
    for (int i = 0; i < 8; i++) a[i] = matrix[i];
    const double out_width = (double)p->out_width, out_height = (double)p->out_height, all = out_width * out_height;
    const double det = a[0] * (a[4] - a[5] * a[7]) - a[1] * (a[3] - a[5] * a[6]) + a[2] * (a[3] * a[7] - a[4] * a[6]);
    const double last[2] = {(double)(p->width - 1), (double)(p->height - 1)};
    /* Each of these is greatest at a corner. Entry [i][j] of the Jacobian is at most slope[i][j] / k. */
    double most_k = 0, slope[2][2] = {{0}}, beyond[2] = {0};
    for (int corner = 0; corner < 4; corner++) {
        const double u = corner % 2 * (out_width - 1), v = corner / 2 * (out_height - 1), k = a[6] * u + a[7] * v + 1;
        if (!(k > 0 && fabs(det) > 0)) return all;
        most_k = fmax(most_k, k);
        for (int i = 0; i < 2; i++) {
            const double at = (a[3 * i] * u + a[3 * i + 1] * v + a[3 * i + 2]) / k;
            beyond[i] = fmax(beyond[i], fmax(-at, at - last[i]));
            for (int j = 0; j < 2; j++) slope[i][j] = fmax(slope[i][j], fabs(a[3 * i + j] - a[6 + j] * at));
        }
    }
    /* The positions that read a pixel fill `copies` rectangles, whose sides are `side`. */
    double side[2] = {2, 2}, copies = 1;
    for (int i = 0; i < 2; i++) {
        const double periods = ceil(beyond[i] / fmax(last[i], 1));
        if (p->fill_mode == TK_FILL_NEAREST) {
            side[i] += last[i] ? beyond[i] : 2 * beyond[i];
        } else if (p->fill_mode != TK_FILL_CONSTANT) {
            side[i] += periods; /* "wrap" slips by a pixel with each period */
            copies *= 1 + 2 * periods;
        }
    }
    const double scale = most_k * most_k / fabs(det); /* the Jacobian's determinant is det / k^3 */
    const double columns = (side[0] * slope[1][1] + side[1] * slope[0][1]) * scale + 1;
    const double rows = (side[0] * slope[1][0] + side[1] * slope[0][0]) * scale + 1;
    return fmin(copies * fmin(columns, out_width) * fmin(rows, out_height), all);
}

static int has_long_sums(const warp_params *p, const float *matrix) { return most_readers(p, matrix) > LONG_SUM; }

TK_INLINE void add_floats(float *restrict to, const float *restrict dy, float weight, i64 channels) {
    i64 c = 0;
    for (; c + VL <= channels; c += VL)
        vf_store(to + c, vf_add(vf_load(to + c), vf_mul(vf_load(dy + c), vf_splat(weight))));
    if (channels == 3) {
        to[0] += weight * dy[0];
        to[1] += weight * dy[1];
        to[2] += weight * dy[2];
    } else {
        for (; c < channels; c++) to[c] += weight * dy[c];
    }
}

TK_INLINE void add_doubles(double *restrict to, const float *restrict dy, double weight, i64 channels) {
    i64 c = 0;
    for (; c + 8 <= channels; c += 8) /* a fixed count, which compilers turn into vectors */
        for (int i = 0; i < 8; i++) to[c + i] += weight * dy[c + i];
    if (channels == 3) {
        to[0] += weight * dy[0];
        to[1] += weight * dy[1];
        to[2] += weight * dy[2];
    } else {
        for (; c < channels; c++) to[c] += weight * dy[c];
    }
}

/* Adds to the pixel at `to`, or if `wide` to its place in `sums`, which holds the band in double. */
TK_INLINE void add_scaled(const source *s, double *sums, int wide, float *to, const float *dy, float weight,
                          i64 channels) {
    if (wide) add_doubles(sums + (to - (const float *)s->base), dy, weight, channels);
    else add_floats(to, dy, weight, channels);
}

/* `s` describes dx, with the band as its rows. */
TK_INLINE void scatter_segment(const source *s, double *sums, int wide, const float *dy, i64 column, i64 row, i64 count,
                               i64 channels) {
    const warp_params *p = s->p;
    const ahead next = plan_prefetch(s, dy, row);
    const i64 below = p->width * channels;
    segment g;
    locate(&g, s, column, row, count, 0);
    for (i64 first = 0; first < count; first += VL) {
        const unsigned live = g.live[first / VL], inner = g.inner[first / VL];
        if (!live) continue;
        prefetch_pixels(next, g.at + first, first, 4 * channels, 4);
        const weights k = p->bilinear ? weights_at(&g, first) : weigh(vf_zero(), vf_zero());
        float w[4][VL];
        TK_UNROLL for (int t = 0; t < 4; t++) vf_store(w[t], k.w[t]);
        const unsigned all_taps = inner & vm_bits(vm_and(vf_lt(vf_zero(), k.w[0]), vf_lt(vf_zero(), k.w[3])));
        for (i64 lane = 0, i = first; lane < VL && i < count; lane++, i++) {
            const float *values = dy + i * channels;
            float *dx = (float *)(s->base + g.at[i]);
            if (all_taps >> lane & 1) {
                TK_UNROLL for (int t = 0; t < 4; t++)
                    add_scaled(s, sums, wide, dx + t / 2 * below + t % 2 * channels, values, w[t][lane], channels);
            } else if (inner >> lane & 1) {
                TK_UNROLL for (int t = 0; t < 4; t++)
                    if (w[t][lane] != 0)
                        add_scaled(s, sums, wide, dx + t / 2 * below + t % 2 * channels, values, w[t][lane], channels);
            } else if (live >> lane & 1 && g.y[i] >= (float)(s->first_row - 1) && g.y[i] < (float)(s->last_row + 1)) {
                const taps found = taps_of(s, &g, i);
                for (int t = 0; t < 4; t++)
                    if (w[t][lane] != 0 && found.tap[t] && found.tap[t] >= s->base &&
                        found.tap[t] < s->pixels + (s->last_row + 1) * s->row_bytes)
                        add_scaled(s, sums, wide, (float *)found.tap[t], values, w[t][lane], channels);
            }
        }
    }
}

TK_INLINE void scatter_band(const gradient_job *job, const source *s, i64 image, double *sums, int wide) {
    const warp_params *p = job->p;
    for (i64 tile = 0; tile < p->out_height; tile += TILE_ROWS)
        for (i64 column = 0; column < p->out_width; column += SHORT_SEGMENT)
            for (i64 row = tile; row < tk_min(tile + TILE_ROWS, p->out_height); row++) {
                const float *dy = job->dy + ((image * p->out_height + row) * p->out_width + column) * p->channels;
                const i64 count = tk_min(SHORT_SEGMENT, p->out_width - column);
                if (p->channels == 1) scatter_segment(s, sums, wide, dy, column, row, count, 1);
                else if (p->channels == 3) scatter_segment(s, sums, wide, dy, column, row, count, 3);
                else scatter_segment(s, sums, wide, dy, column, row, count, p->channels);
            }
}

TK_NOINLINE void scatter_band_wide(const gradient_job *job, const source *s, i64 image, double *sums, i64 size) {
    float *dx = (float *)s->base;
    memset(sums, 0, (size_t)size * sizeof(double));
    scatter_band(job, s, image, sums, 1);
    for (i64 i = 0; i < size; i++) dx[i] = (float)sums[i];
}

static void scatter_bands(const void *context, i64 begin, i64 end, void *scratch) {
    const gradient_job *job = context;
    const warp_params *p = job->p;
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / job->bands, band = item % job->bands;
        const i64 top = p->height * band / job->bands, bottom = p->height * (band + 1) / job->bands;
        source s = open_source(p, job->out, job->matrices, image, 0);
        set_rows(&s, top, bottom - 1);
        if (has_long_sums(p, s.matrix)) {
            scatter_band_wide(job, &s, image, scratch, (bottom - top) * p->width * p->channels);
        } else {
            memset((char *)s.base, 0, (size_t)((bottom - top) * s.row_bytes));
            scatter_band(job, &s, image, NULL, 0);
        }
    }
}

static int transform_image_grad(const void *params, const void *buffers) {
    const warp_params *p = params;
    const i64 size = p->out_height * p->out_width * (p->channels + 4);
    const i64 for_threads = tk_min(tk_ceil_div(tk_get_num_threads(), p->batch), 1 + size / 65536);
    const i64 for_offsets = tk_ceil_div(p->height, tk_max(1, rows_in_reach(4 * p->width * p->channels)));
    const i64 bands = tk_min(tk_max(for_threads, for_offsets), p->height);
    const image_gradient_buffers *b = buffers;
    const gradient_job job = {.p = p, .out = b->out, .dy = b->dy, .matrices = b->transforms, .bands = bands};
    int wide = 0;
    for (i64 i = 0; i < p->matrices && !wide; i++) wide = has_long_sums(p, b->transforms + 8 * i);
    const i64 scratch = wide ? tk_ceil_div(p->height, bands) * p->width * p->channels * (i64)sizeof(double) : 0;
    return tk_parallel_for(p->batch * bands, tk_grain(size / bands), scratch, scatter_bands, &job);
}

/* The matrix. Each band of TILE_ROWS output rows gives eight sums, which are added in order. */

typedef struct {
    vf x, y;
} slopes;

TK_INLINE slopes differences(const vf v[4], vf fx, vf fy, vf dy) {
    const slopes r = {vf_mul(dy, vf_lerp(vf_sub(v[1], v[0]), vf_sub(v[3], v[2]), fy)),
                      vf_mul(dy, vf_lerp(vf_sub(v[2], v[0]), vf_sub(v[3], v[1]), fx))};
    return r;
}

/* For VL inner pixels of up to four channels: dy times the image's slope, summed over channels. */
TK_INLINE slopes narrow_slopes(const source *s, const segment *g, i64 i, const float *dy, i64 dtype) {
    const i64 channels = s->p->channels;
    const vf fx = vf_load(g->fx + i), fy = vf_load(g->fy + i);
    vf v[4];
    if (channels == 1) {
        vi lanes[4];
        gather_neighbours(s->base, g->at + i, dtype, &lanes[0], &lanes[1]);
        gather_neighbours(s->base + s->row_bytes, g->at + i, dtype, &lanes[2], &lanes[3]);
        TK_UNROLL for (int t = 0; t < 4; t++) v[t] = lanes_as_float(lanes[t], dtype);
        return differences(v, fx, fy, vf_load(dy));
    }
    const int32_t step = (int32_t)(16 * channels), quads[4] = {0, step, 2 * step, 3 * step};
    vi x[4], y[4];
    TK_UNROLL for (int j = 0; j < 4; j++) {
        gather_pixel_pairs(v, s->base, g->at + i + j, channels, dtype);
        gather_pixel_pairs(v + 2, s->base + s->row_bytes, g->at + i + j, channels, dtype);
        const slopes r = differences(v, vf_quad_lane(fx, j), vf_quad_lane(fy, j),
                                     vf_from_bits(vi_gather_quads(dy + j * channels, quads, 1)));
        x[j] = vf_bits(r.x);
        y[j] = vf_bits(r.y);
    }
    vi_quad_transpose(x);
    vi_quad_transpose(y);
    slopes sum = {vf_from_bits(x[0]), vf_from_bits(y[0])};
    TK_UNROLL for (int c = 1; c < 4; c++)
        if (c < channels) {
            sum.x = vf_add(sum.x, vf_from_bits(x[c]));
            sum.y = vf_add(sum.y, vf_from_bits(y[c]));
        }
    return sum;
}

TK_INLINE vm is_finite(vf v) { return vf_lt(vf_abs(v), vf_splat(INFINITY)); }
TK_INLINE vm is_nonzero(vf v) { return vm_not(vf_eq(v, vf_zero())); }

/* The same for one live pixel of any kind. A dy of 0 takes nothing from the image. Nor does a tap of weight 0
 * that is not finite: its neighbour stands in for it, which makes that slope 0. */
TK_NOINLINE void pixel_slopes(float *x, float *y, const source *s, const taps *t, const float *dy) {
    const warp_params *p = s->p;
    slopes sum = {vf_zero(), vf_zero()};
    for (i64 c = 0; c < p->channels; c += VL) {
        const i64 n = tk_min(VL, p->channels - c);
        vf v[4];
        TK_UNROLL for (int i = 0; i < 4; i++) v[i] = tap_channels(s, t->tap[i], c, n);
        for (int i = 0; t->fx == 0 && i < 4; i += 2) v[i + 1] = vf_select(is_finite(v[i + 1]), v[i + 1], v[i]);
        for (int i = 0; t->fy == 0 && i < 2; i++) v[i + 2] = vf_select(is_finite(v[i + 2]), v[i + 2], v[i]);
        const vf cotangent = vf_load_n(dy + c, n); /* 0 in the lanes past n */
        const slopes r = differences(v, vf_splat(t->fx), vf_splat(t->fy), cotangent);
        sum.x = vf_add(sum.x, vf_keep(is_nonzero(cotangent), r.x));
        sum.y = vf_add(sum.y, vf_keep(is_nonzero(cotangent), r.y));
    }
    *x = vf_sum(sum.x);
    *y = vf_sum(sum.y);
}

static void sum_segment(double sums[8], const source *s, i64 column, i64 row, i64 count, const float *dy,
                        const float *dy_end) {
    const warp_params *p = s->p;
    const i64 channels = p->channels;
    const row_map map = map_row(s->matrix, row);
    vf plain[3] = {vf_zero(), vf_zero(), vf_zero()}, by_column[3] = {vf_zero(), vf_zero(), vf_zero()};
    const ahead next = plan_prefetch(s, dy, row);
    segment g;
    locate(&g, s, column, row, count, 0);
    for (i64 i = 0; i < count; i += VL, dy += VL * channels) {
        if (!g.live[i / VL]) continue;
        const i64 lanes = tk_min(VL, count - i);
        const unsigned inner = g.inner[i / VL], live = g.live[i / VL] & ((1u << lanes) - 1);
        unsigned done = channels <= 4 && dy_end - dy >= VL * channels + 4 ? inner : 0;
        slopes r = {vf_zero(), vf_zero()};
        prefetch_pixels(next, g.at + i, i, 4 * channels, 4);
        if (done) FOR_DTYPE(T, p->dtype, r = narrow_slopes(s, &g, i, dy, T));
        done &= vm_bits(is_finite(vf_add(r.x, r.y))); /* the others are done again, with care */
        if (live & ~done) {
            float x[VL], y[VL];
            vf_store(x, r.x);
            vf_store(y, r.y);
            for (i64 lane = 0; lane < lanes; lane++) {
                if (!((live & ~done) >> lane & 1)) continue;
                const taps t = taps_of(s, &g, i + lane);
                pixel_slopes(x + lane, y + lane, s, &t, dy + lane * channels);
            }
            r.x = vf_load(x);
            r.y = vf_load(y);
        }

        const vf columns = columns_from(column + i);
        const position at = project(&map, columns);
        vf x = at.x, y = at.y, x_slope, y_slope;
        const vm counts = vm_and(apply_fill_mode(p, &x, &y, &x_slope, &y_slope), vm_first(lanes));
        const vf scale = vf_div(vf_splat(1), at.k);
        const vf gx = vf_keep(is_nonzero(x_slope), vf_mul(vf_mul(r.x, x_slope), scale));
        const vf gy = vf_keep(is_nonzero(y_slope), vf_mul(vf_mul(r.y, y_slope), scale));
        const vf terms[3] = {gx, gy, vf_neg(vf_fma(gx, at.x, vf_mul(gy, at.y)))};
        TK_UNROLL for (int t = 0; t < 3; t++) {
            const vf term = vf_keep(counts, terms[t]);
            plain[t] = vf_add(plain[t], term);
            by_column[t] = vf_fma(term, columns, by_column[t]);
        }
    }
    for (int t = 0; t < 3; t++) {
        const double sum = vf_sum(plain[t]);
        sums[3 * t] += vf_sum(by_column[t]);
        sums[3 * t + 1] += sum * (double)row;
        if (t < 2) sums[3 * t + 2] += sum;
    }
}

static void sum_bands(const void *context, i64 begin, i64 end, void *scratch) {
    const gradient_job *job = context;
    const warp_params *p = job->p;
    const float *dy_end = job->dy + p->batch * p->out_height * p->out_width * p->channels;
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / job->bands, top = item % job->bands * TILE_ROWS;
        source s = open_source(p, job->images, job->matrices, image, job->fill);
        double sums[8] = {0};
        for (i64 column = 0; column < p->out_width; column += SHORT_SEGMENT) {
            center_source(&s, column, top);
            for (i64 row = top; row < tk_min(top + TILE_ROWS, p->out_height); row++)
                sum_segment(sums, &s, column, row, tk_min(SHORT_SEGMENT, p->out_width - column),
                            job->dy + ((image * p->out_height + row) * p->out_width + column) * p->channels, dy_end);
        }
        memcpy((double *)job->out + 8 * item, sums, sizeof sums);
    }
}

static int transform_matrix_grad(const void *params, const void *buffers) {
    const warp_params *p = params;
    const i64 bands = tk_ceil_div(p->out_height, TILE_ROWS), items = p->batch * bands, each = items / p->matrices;
    double *sums = malloc((size_t)items * 8 * sizeof(double));
    if (!sums) return TK_NO_MEMORY;
    const matrix_gradient_buffers *b = buffers;
    const gradient_job job = {.p = p, .out = sums, .dy = b->dy, .images = b->images, .matrices = b->transforms,
                              .fill = *b->fill, .bands = bands};
    const int status =
        tk_parallel_for(items, tk_grain(TILE_ROWS * p->out_width * (p->channels + 2)), 0, sum_bands, &job);
    for (i64 i = 0; status == TK_OK && i < 8 * p->matrices; i++) {
        double total = 0;
        for (i64 band = 0; band < each; band++) total += sums[(i / 8 * each + band) * 8 + i % 8];
        b->out[i] = (float)total;
    }
    free(sums);
    return status;
}

TK_EXPORT(warp_gradients, TK_KERNEL(transform_image_grad, warp_params, image_gradient_buffers),
          TK_KERNEL(transform_matrix_grad, warp_params, matrix_gradient_buffers));
