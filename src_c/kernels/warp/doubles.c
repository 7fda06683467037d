/* Sampling in float64, a pixel at a time, by the rule of geometry/sampling.py. */
#include <math.h>

#include "runtime/parallel.h"

/* The coordinates are a field of positions, or matrices of `entries` values. */
TK_PARAMS(doubles_params, rank, batch, depth, height, width, channels, points, out_height, out_width, maps, entries, taps,
          fill_mode, dtype, length);
TK_BUFFERS(doubles_buffers,
    double *out TK_LENGTH(batch * points * channels);
    const double *images TK_LENGTH(batch * depth * height * width * channels);
    const TK_TYPED(dtype) *coordinates TK_LENGTH(maps * length);
    const double *polynomials TK_LENGTH(taps * 4);
    const double *fill TK_LENGTH(1););

typedef struct {
    const doubles_params *p;
    const doubles_buffers *b;
} doubles_job;

enum { MARGIN = 3 };

/* Each tap's pixel along an axis, or -1 for the fill value, and its weight. Gives whether the position is live. */
static int locate(const doubles_job *job, double c, i64 size, i64 *pixels, double *weights) {
    const i64 taps = job->p->taps, mode = job->p->fill_mode;
    const double reach = taps == 4 ? 2 : 1, last = (double)(size - 1);
    if (mode == TK_FILL_CONSTANT ? !(c >= -reach && c < last + reach) : !isfinite(c)) return 0;
    if (mode == TK_FILL_NEAREST) c = c < -MARGIN ? -MARGIN : c > last + MARGIN ? last + MARGIN : c;
    else if (mode != TK_FILL_CONSTANT && fabs(c) > last) c = fmod(c, (double)(2 * size));
    const double rounded = taps == 1 ? c + 0.5 : c;
    i64 whole = (i64)rounded;
    whole -= (double)whole > rounded;
    whole += taps > 1 && c - (double)whole == 1; /* just below 0 the fraction rounds to 1 */
    const double fraction = c > (double)whole ? c - (double)whole : 0;
    for (i64 tap = 0; tap < taps; tap++) {
        const double *a = job->b->polynomials + 4 * tap;
        i64 i = whole + tap - (taps == 4);
        if (i < 0 || i >= size) {
            const i64 phase = (i % (2 * size) + 2 * size) % (2 * size);
            i = mode == TK_FILL_CONSTANT ? -1 : mode == TK_FILL_NEAREST ? (i < 0 ? 0 : size - 1)
              : mode == TK_FILL_PERIODIC ? phase % size : tk_min(phase, 2 * size - 1 - phase);
        }
        pixels[tap] = i, weights[tap] = a[0] + fraction * (a[1] + fraction * (a[2] + fraction * a[3]));
    }
    return 1;
}

TK_INLINE double coordinate(const doubles_job *job, i64 i) {
    return job->p->dtype == TK_F32 ? ((const float *)job->b->coordinates)[i] : ((const double *)job->b->coordinates)[i];
}

/* One row of a matrix, as a0 x + (a1 y + (a2 z + a3)). A last entry that is left out is 1. */
TK_INLINE double projected(const doubles_job *job, i64 first, i64 row, const i64 *pixel) {
    const i64 rank = job->p->rank, start = row * (rank + 1);
    double total = start + rank < job->p->entries ? coordinate(job, first + start + rank) : 1;
    for (i64 axis = rank - 1; axis >= 0; axis--) total = coordinate(job, first + start + axis) * (double)pixel[axis] + total;
    return total;
}

/* Linear taps in an image, in the order of the general loop, with no branch on which are inside. Gives 0 if none may be,
 * or if a fill mode would move one. */
TK_INLINE int sample_plainly(double *out, const doubles_job *job, const doubles_params *p, i64 image, const double at[2]) {
    const double margin = p->fill_mode == TK_FILL_CONSTANT;
    if (!((at[0] >= -margin) & (at[0] < (double)(p->width - 1) + margin) & (at[1] >= -margin) & (at[1] < (double)(p->height - 1) + margin)))
        return 0;
    const i64 x = (i64)at[0] - ((at[0] < 0) & (at[0] > -1)), y = (i64)at[1] - ((at[1] < 0) & (at[1] > -1));
    const double *a = job->b->polynomials, *taps[4];
    double weights[4];
    i64 steps[4];
    TK_UNROLL for (int t = 0; t < 4; t++) {
        const i64 column = x + t % 2, row = y + t / 2;
        const i64 inside = ((uint64_t)column < (uint64_t)p->width) & ((uint64_t)row < (uint64_t)p->height);
        const double *const sources[2] = {job->b->fill, job->b->images};
        taps[t] = sources[inside] + (((image * p->height + row) * p->width + column) * p->channels & -inside), steps[t] = inside;
        weights[t] = (a[t % 2 * 4] + (at[0] - (double)x) * a[t % 2 * 4 + 1]) * (a[t / 2 * 4] + (at[1] - (double)y) * a[t / 2 * 4 + 1]);
    }
    for (i64 c = 0; c < p->channels; c++) {
        double total = 0;
        TK_UNROLL for (int t = 0; t < 4; t++)
            if (weights[t] != 0) total += weights[t] * taps[t][c * steps[t]];
        out[c] = total;
    }
    return 1;
}

static void sample_range(const void *context, i64 begin, i64 end, void *scratch) {
    const doubles_job *job = context;
    const doubles_params p = *job->p;
    const i64 sizes[3] = {p.width, p.height, p.depth};
    const double fill = *job->b->fill;
    i64 image = begin / p.points, point = begin % p.points, pixels[3][4] = {{0}};
    i64 pixel[3] = {point % p.out_width, point / p.out_width % p.out_height, point / p.out_width / p.out_height};
    double weights[3][4] = {{1}, {1}, {1}};
    (void)scratch;
    for (double *out = job->b->out + begin * p.channels; begin < end; begin++, out += p.channels) {
        const i64 first = p.maps > 1 ? image * p.length : 0;
        const double k = p.entries > p.rank * (p.rank + 1) ? projected(job, first, p.rank, pixel) : 1;
        double at[3] = {0};
        for (i64 axis = 0; axis < p.rank; axis++)
            at[axis] = p.entries ? projected(job, first, axis, pixel) / k : coordinate(job, first + point * p.rank + axis);
        const int is_done = p.taps == 2 && p.rank == 2 && sample_plainly(out, job, &p, image, at);
        int is_live = !is_done;
        for (i64 axis = 0; axis < p.rank && is_live; axis++) is_live = locate(job, at[axis], sizes[axis], pixels[axis], weights[axis]);
        for (i64 c = 0; c < p.channels && !is_done; c++) {
            double total = is_live ? 0 : fill;
            for (i64 z = 0; is_live && z < (p.rank == 3 ? p.taps : 1); z++)
                for (i64 y = 0; y < p.taps; y++) {
                    const i64 row = ((image * p.depth + pixels[2][z]) * p.height + pixels[1][y]) * p.width;
                    for (i64 x = 0; x < p.taps; x++) {
                        const double weight = weights[0][x] * weights[1][y] * weights[2][z];
                        const int is_fill = (pixels[0][x] | pixels[1][y] | pixels[2][z]) < 0;
                        if (weight != 0) total += weight * (is_fill ? fill : job->b->images[(row + pixels[0][x]) * p.channels + c]);
                    }
                }
            out[c] = total;
        }
        if (++pixel[0] == p.out_width) pixel[0] = 0, pixel[1]++;
        if (pixel[1] == p.out_height) pixel[1] = 0, pixel[2]++;
        if (++point == p.points) point = pixel[2] = 0, image++;
    }
}

static int sample_doubles(const void *params, const void *buffers) {
    const doubles_job job = {params, buffers};
    return tk_parallel_for(job.p->batch * job.p->points, tk_grain(16 * job.p->channels), 0, sample_range, &job);
}

TK_EXPORT(warp_doubles, TK_KERNEL(sample_doubles, doubles_params, doubles_buffers));
