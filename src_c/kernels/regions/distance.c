/* The exact Euclidean distance transform, one axis after another (Saito and Toriwaki; Meijster et al.).
 *
 * A mask is a stack of slices: the rows of an image, or the planes of a volume. It is packed into bits by blocks
 * of slices, which give the steps to the nearest zero along the stack. Within a slice, each line of squared
 * distances f then becomes the least f[j] + (i - j)^2, in units of that line's spacing. Where that j is near,
 * vectors try every one. The other lines take the lower envelope of the parabolas, so the time is linear. */
#include <float.h>
#include <stdlib.h>

#include "kernels/shared/pixels.h"
#include "runtime/parallel.h"

/* An image's slices have one row. `spacing` is between slices, rows and columns. */
TK_PARAMS(distance_params, batch, slices, rows, columns, channels);
TK_BUFFERS(distance_buffers,
    float *out TK_LENGTH(batch * slices * rows * columns * channels);
    const uint8_t *mask TK_LENGTH(batch * slices * rows * columns * channels);
    const double *spacing TK_LENGTH(3););

enum { FETCH_AHEAD = 2048 };
enum { NEAR = 48, NEAR_STEP = 4, NEAR_VECTORS = 2, NEAR_SPAN = NEAR_VECTORS * VL };
enum { MOST_BLOCK = 24, LEAST_BLOCK = 4, ENOUGH_BLOCKS = 32 }; /* a float holds the bits of a block exactly */
static const double FLOAT_SAFE = 1e10; /* a factor within this of 1 keeps every square in the range of float32 */

typedef struct {
    const distance_params *p;
    const distance_buffers *b;
    i64 size, pitch, longest; /* the elements of a slice, rounded up to vectors, and of its longest line */
    i64 block, blocks;        /* the slices of a block, and the blocks of a mask */
    int32_t *zeros;           /* by block and element: bit s is set if the block's slice s has a zero there */
    float *above, *below;     /* likewise, the nearest slice outside the block that has one */
    int floats_suffice;
} distance_job;

/* Scratch memory for a line. */
typedef struct {
    float *padded, *best; /* `padded` has NEAR infinities on each side */
    double *f, *result;
    int32_t *sites;
    const float *ahead; /* the line that is written next */
} line;

TK_INLINE vm zeros_at(const uint8_t *mask, i64 count) {
    uint8_t lanes[VL] = {0};
    for (i64 i = 0; count < VL && i < count; i++) lanes[i] = mask[i];
    return vi_eq(vi_load_u8(count < VL ? lanes : mask), vi_splat(0));
}

/* The position of the highest bit that is set, and of the lowest. */
TK_INLINE vf highest_bit(vi bits) {
    return vf_from_int(vi_sub(vi_shift_right(vf_bits(vf_from_int(bits)), FLT_MANT_DIG - 1), vi_splat(FLT_MAX_EXP - 1)));
}
TK_INLINE vf lowest_bit(vi bits) { return highest_bit(vi_and(bits, vi_sub(vi_splat(0), bits))); }

static void pack_zeros(const void *context, i64 begin, i64 end, void *scratch) {
    const distance_job *job = context;
    const i64 size = job->size, whole = size / VL * VL;
    (void)scratch;
    for (i64 block = begin; block < end; block++) {
        const i64 top = block % job->blocks * job->block, count = tk_min(job->block, job->p->slices - top);
        const uint8_t *mask = job->b->mask + (block / job->blocks * job->p->slices + top) * size;
        int32_t *zeros = job->zeros + block * job->pitch;
        memset(zeros, 0, (size_t)job->pitch * sizeof(int32_t));
        for (i64 s = 0; s < count; s++, mask += size) {
            const vi bit = vi_splat(1 << s);
#define MARK(i, lanes) \
    vi_store(zeros + i, vi_select(zeros_at(mask + i, lanes), vi_or(vi_load(zeros + i), bit), vi_load(zeros + i)))
            for (i64 i = 0; i < whole; i += VL) {
                fetch_at(mask, i + FETCH_AHEAD);
                MARK(i, VL);
            }
            if (whole < size) MARK(whole, size - whole);
        }
    }
}

static void find_outer_zeros(const void *context, i64 begin, i64 end, void *scratch) {
    const distance_job *job = context;
    const i64 vectors = job->pitch / VL;
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 start = item / vectors * job->blocks * job->pitch + item % vectors * VL;
        vf last = vf_splat(-INFINITY), first = vf_splat(INFINITY);
        for (i64 down = 0, up = job->blocks - 1; up >= 0; down++, up--) {
            const vi upper = vi_load(job->zeros + start + down * job->pitch);
            const vi lower = vi_load(job->zeros + start + up * job->pitch);
            vf_store(job->above + start + down * job->pitch, last);
            vf_store(job->below + start + up * job->pitch, first);
            last = vf_select(vi_eq(upper, vi_splat(0)), last,
                             vf_add(highest_bit(upper), vf_splat((float)(down * job->block))));
            first = vf_select(vi_eq(lower, vi_splat(0)), first,
                              vf_add(lowest_bit(lower), vf_splat((float)(up * job->block))));
        }
    }
}

/* The steps along the stack to the nearest zero, for slice `s` of a block that starts at slice `top`. */
static void count_steps(float *steps, const distance_job *job, i64 block, i64 top, int s) {
    const int32_t *zeros = job->zeros + block * job->pitch;
    const float *above = job->above + block * job->pitch, *below = job->below + block * job->pitch;
    const vf at = vf_splat((float)(top + s)), within = vf_splat((float)s);
    const vi none = vi_splat(0), so_far = vi_splat((1 << s) - 1);
    for (i64 i = 0, size = job->size; i < size; i += VL) {
        const vi bits = vi_load(zeros + i), before = vi_and(bits, so_far), after = vi_xor(bits, before);
        const vf up =
            vf_select(vi_eq(before, none), vf_sub(at, vf_load(above + i)), vf_sub(within, highest_bit(before)));
        const vf down =
            vf_select(vi_eq(after, none), vf_sub(vf_load(below + i), at), vf_sub(lowest_bit(after), within));
        if (i + VL <= size) vf_store(steps + i, vf_min(up, down));
        else vf_store_n(steps + i, vf_min(up, down), size - i);
    }
}

/* From l->padded to l->best. Returns 0, and gives up, if some nearest j may be more than NEAR away. */
static int search_near(const line *l, i64 n) {
    float *const f = l->padded, *const out = l->best;
    for (i64 i = n; i < n + NEAR + NEAR_SPAN; i += VL) vf_store(f + i, vf_splat(INFINITY));
    for (i64 i = 0; i < n; i += NEAR_SPAN) {
        vf best[NEAR_VECTORS];
        TK_UNROLL for (int v = 0; v < NEAR_SPAN; v += TK_MAX_LANES) fetch_at(l->ahead, 4 * (i + v));
        TK_UNROLL for (int v = 0; v < NEAR_VECTORS; v++) best[v] = vf_load(f + i + v * VL);
        if (i + NEAR_SPAN > n)
            TK_UNROLL for (int v = 0; v < NEAR_VECTORS; v++) best[v] = vf_keep(vm_first(n - i - v * VL), best[v]);
        vf square = vf_splat(1), rise = vf_splat(3);
        for (int shift = 1; vm_any(vf_lt(square, vf_max(best[0], best[1]))); shift += NEAR_STEP) {
            if (shift > NEAR) return 0;
            TK_UNROLL for (int s = 0; s < NEAR_STEP; s++) {
                TK_UNROLL for (int v = 0; v < NEAR_VECTORS; v++) {
                    const float *at = f + i + v * VL;
                    best[v] = vf_min(best[v], vf_add(vf_min(vf_load(at - shift - s), vf_load(at + shift + s)), square));
                }
                square = vf_add(square, rise);
                rise = vf_add(rise, vf_splat(2));
            }
        }
        TK_UNROLL for (int v = 0; v < NEAR_VECTORS; v++) vf_store(out + i + v * VL, best[v]);
    }
    return 1;
}

/* From l->f to l->result. A zero hides all that lies beyond it, so the line is cut at its zeros. */
static void lower_envelope(const line *l, i64 n) {
    const double *f = l->f;
    double *out = l->result;
    int32_t *sites = l->sites;
    for (i64 first = 0, end; first < n; first = end) {
        for (; first < n && f[first] == 0; first++) out[first] = 0;
        i64 count = 0;
        if (first) sites[count++] = (int32_t)(first - 1);
        for (end = first; end < n; end++) {
            const double next = f[end];
            if (next == INFINITY) continue;
            /* The last site goes if the one before it and the new one are lower everywhere. */
            for (; count > 1; count--) {
                const i64 last = sites[count - 1], before = sites[count - 2];
                const double a = (double)(last - before), b = (double)(end - last);
                if ((next - f[last] + b * b) * a > (f[last] - f[before] - a * a) * b) break;
            }
            sites[count++] = (int32_t)end;
            if (next == 0) break;
        }
        for (i64 i = first, k = 0; i < end; i++) {
#define HEIGHT(k) (f[sites[k]] + (double)((i - sites[k]) * (i - sites[k])))
            double best = count ? HEIGHT(k) : INFINITY;
            for (; k + 1 < count && HEIGHT(k + 1) <= best; k++) best = HEIGHT(k + 1);
            out[i] = best;
        }
    }
}

TK_INLINE void write_roots(float *out, i64 stride, const line *l, i64 n, int is_near, double unit) {
    if (!is_near) {
        for (i64 i = 0; i < n; i++) out[i * stride] = (float)(sqrt(l->result[i]) * unit);
        return;
    }
    float *to = stride == 1 ? out : l->best;
    for (i64 i = 0; i < n; i += VL) {
        const vf roots = vf_mul(vf_sqrt(vf_load(l->best + i)), vf_splat((float)unit));
        if (i + VL <= n) vf_store(to + i, roots);
        else vf_store_n(to + i, roots, n - i);
    }
    for (i64 i = 0; stride > 1 && i < n; i++) out[i * stride] = l->best[i];
}

/* Transforms a line of counted steps, each of which is `step` of the line's own. Returns whether it was near. */
static int transform_steps(const line *l, const float *steps, i64 stride, i64 n, double step, int floats_suffice) {
    const double factor = step * step;
    if (floats_suffice) {
        i64 i = 0;
        for (; stride == 1 && i + VL <= n; i += VL)
            vf_store(l->padded + i, vf_mul(vf_mul(vf_load(steps + i), vf_load(steps + i)), vf_splat((float)factor)));
        for (; i < n; i++) l->padded[i] = steps[i * stride] * steps[i * stride] * (float)factor;
        if (search_near(l, n)) return 1;
    }
    for (i64 i = 0; i < n; i++) l->f[i] = (double)steps[i * stride] * steps[i * stride] * factor;
    lower_envelope(l, n);
    return 0;
}

/* Turns a slice's counted steps into distances. */
static void finish_slice(float *slice, const distance_job *job, const line *l, double *plane) {
    const i64 rows = job->p->rows, columns = job->p->columns, channels = job->p->channels;
    const double *spacing = job->b->spacing, factor = spacing[1] / spacing[2] * (spacing[1] / spacing[2]);
    for (i64 c = 0; c < channels; c++, slice++) {
        if (rows == 1) {
            const int is_near =
                transform_steps(l, slice, channels, columns, spacing[0] / spacing[2], job->floats_suffice);
            write_roots(slice, channels, l, columns, is_near, spacing[2]);
            continue;
        }
        /* Along the rows first, into `plane`, and then down its columns. */
        for (i64 y = 0; y < rows; y++) {
            const int is_near = transform_steps(l, slice + y * columns * channels, channels, columns,
                                                spacing[0] / spacing[2], job->floats_suffice);
            double *to = plane + y * (columns | 1);
            for (i64 x = 0; x < columns; x++) to[x] = is_near ? l->best[x] : l->result[x];
        }
        const double scale = 1 / factor;
        for (i64 x = 0; x < columns; x++) {
            for (i64 y = 0; y < rows; y++) {
                l->f[y] = plane[y * (columns | 1) + x] * scale;
                l->padded[y] = job->floats_suffice ? (float)l->f[y] : 0;
            }
            const int is_near = job->floats_suffice && search_near(l, rows);
            if (!is_near) lower_envelope(l, rows);
            write_roots(slice + x * channels, columns * channels, l, rows, is_near, spacing[1]);
        }
    }
}

TK_INLINE i64 line_size(const distance_job *job) {
    return tk_round_up(job->longest + 2 * (NEAR + NEAR_SPAN), TK_MAX_LANES);
}

/* An odd pitch keeps the elements of a column in different sets of the cache. */
TK_INLINE i64 plane_size(const distance_params *p) { return p->rows > 1 ? p->rows * (p->columns | 1) : 0; }

static void distance_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const distance_job *job = context;
    const i64 size = job->size, n = line_size(job);
    float *floats = scratch;
    double *doubles = (double *)(floats + 3 * n);
    line l = {.padded = floats + NEAR, .best = floats + n, .sites = (int32_t *)(floats + 2 * n),
              .f = doubles, .result = doubles + n};
    for (i64 i = 0; i < NEAR; i++) floats[i] = INFINITY;
    for (i64 block = begin; block < end; block++) {
        const i64 top = block % job->blocks * job->block, bottom = tk_min(top + job->block, job->p->slices);
        for (i64 s = top; s < bottom; s++) {
            float *steps = job->b->out + (block / job->blocks * job->p->slices + s) * size;
            count_steps(steps, job, block, top, (int)(s - top));
            l.ahead = steps + size;
            finish_slice(steps, job, &l, doubles + 2 * n);
        }
    }
}

TK_INLINE int is_moderate(double ratio) { return ratio * ratio < FLOAT_SAFE && ratio * ratio > 1 / FLOAT_SAFE; }

static int distance_transform(const void *params, const void *buffers) {
    const distance_params *p = params;
    distance_job job = {.p = p, .b = buffers, .size = p->rows * p->columns * p->channels,
                        .longest = tk_max(p->rows, p->columns)};
    const double *spacing = job.b->spacing;
    job.floats_suffice = is_moderate(spacing[0] / spacing[2]) && is_moderate(spacing[1] / spacing[2]);
    job.pitch = tk_round_up(job.size, VL);
    job.block = tk_min(tk_max(p->batch * p->slices / ENOUGH_BLOCKS, LEAST_BLOCK), MOST_BLOCK);
    job.blocks = tk_ceil_div(p->slices, job.block);
    const i64 blocks = p->batch * job.blocks, grain = tk_grain(job.block * job.size);
    const i64 scratch = line_size(&job) * 3 * (i64)sizeof(float) +
        (2 * line_size(&job) + plane_size(p)) * (i64)sizeof(double);
    if (!(job.above = malloc((size_t)(3 * blocks * job.pitch) * sizeof(float)))) return TK_NO_MEMORY;
    job.below = job.above + blocks * job.pitch;
    job.zeros = (int32_t *)(job.below + blocks * job.pitch);
    int status = tk_parallel_for(blocks, 4 * grain, 0, pack_zeros, &job);
    if (!status)
        status = tk_parallel_for(p->batch * job.pitch / VL, tk_grain(job.blocks * VL), 0, find_outer_zeros, &job);
    if (!status) status = tk_parallel_for(blocks, grain, scratch, distance_blocks, &job);
    free(job.above);
    return status;
}

TK_EXPORT(regions_distance, TK_KERNEL(distance_transform, distance_params, distance_buffers));
