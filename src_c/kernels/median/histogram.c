/* The median filter for large windows, by a sliding histogram (Perreault and Hebert, 2007).
 *
 * Each column of a tile keeps the histogram of its pixels under the window's rows, and the window's is their
 * sliding sum. Both have two levels of 16 cumulative counts, so finding a rank is a comparison of vectors. The
 * window's fine counts are brought up to date only where the median falls.
 *
 * The histogram counts byte codes. For uint8 they are the pixels. Other pixels are sorted, tile by tile, and
 * cut into 256 buckets of equal size. The histogram then gives a bucket, and a search of it the median. */
#include "kernels/shared/bits.h"
#include "kernels/shared/pixels.h"
#include "runtime/parallel.h"

TK_PARAMS(histogram_params, batch, height, width, channels, rows, columns, dtype);
TK_BUFFERS(histogram_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * height * width * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * height * width * channels););

enum { BINS = 16, CODES = BINS * BINS, NAN_CODE = CODES - BINS }; /* NaN has the last coarse bin to itself */
enum { BYTE_TILE = 256, SORTED_TILE = 96 };                       /* the least side of a tile's outputs */
static const uint32_t NAN_KEY = UINT32_MAX;

/* Entry i counts the codes up to and including i. */
typedef struct {
    int32_t up_to[BINS];
} counts;

typedef struct {
    uint32_t key, index;
} ranked;

typedef struct {
    const histogram_params *p;
    const histogram_buffers *b;
    i64 tile_height, tile_width, tiles_down, tiles_across;
    i64 most_columns, most_pixels; /* that the windows of a tile reach */
} histogram_job;

/* Outputs [first, end) along one axis, and the `size` inputs from `origin` on that their windows reach. */
typedef struct {
    i64 first, end, origin, size, reach, side;
} extent;

typedef struct {
    extent down, across;
    counts *coarse, *fine; /* by column, and by coarse bin and column */
    uint8_t *codes;
    const ranked *sorted;
    int32_t *ys, *xs; /* of the sorted pixels, from the origin */
    i64 bucket_size, has_nan;
} tile;

TK_INLINE extent extent_of(i64 index, i64 tile_side, i64 side, i64 taps) {
    const i64 first = index * tile_side, end = tk_min(first + tile_side, side), origin = tk_max(first - taps / 2, 0);
    return (extent){first, end, origin, tk_min(end + taps / 2, side) - origin, taps / 2, side};
}

/* The input that a position reads, from the origin. */
TK_INLINE i64 clamped(const extent *e, i64 position) { return tk_min(tk_max(position, 0), e->side - 1) - e->origin; }

/* A window's inputs, from the origin, and how many more taps land on the first and the last of them. */
typedef struct {
    int32_t first, last, more_first, more_last;
} span;

TK_INLINE span span_of(const extent *e, i64 centre) {
    return (span){(int32_t)clamped(e, centre - e->reach), (int32_t)clamped(e, centre + e->reach),
                  (int32_t)tk_max(e->reach - centre, 0), (int32_t)tk_max(centre + e->reach - (e->side - 1), 0)};
}

TK_INLINE int32_t weight_in(span s, i64 at) {
    return 1 + (at == s.first ? s.more_first : 0) + (at == s.last ? s.more_last : 0);
}

/* Keys order as the pixels do. */
TK_INLINE uint32_t key_at(const void *x, i64 i, i64 dtype) {
    if (dtype != TK_F32) return ((const uint16_t *)x)[i] ^ (dtype == TK_I16 ? 0x8000u : 0);
    const float value = ((const float *)x)[i] + 0.0f; /* -0 becomes 0 */
    const uint32_t bits = (uint32_t)read_i32(&value);
    return value != value ? NAN_KEY : bits ^ ((0u - (bits >> 31)) | 0x80000000u);
}

TK_INLINE void store_key(void *out, i64 i, uint32_t key, i64 dtype) {
    if (dtype == TK_F32) write_i32((float *)out + i, (int32_t)(key >> 31 ? key ^ 0x80000000u : ~key));
    else ((uint16_t *)out)[i] = (uint16_t)(key ^ (dtype == TK_I16 ? 0x8000u : 0));
}

/* A radix sort by an even number of bytes, so that it ends in `values`. */
static void sort_by_key(ranked *values, ranked *spare, i64 count, int bytes) {
    uint32_t starts[4][256] = {{0}};
    for (i64 i = 0; i < count; i++) {
        const uint32_t key = values[i].key;
        starts[0][key & 255]++;
        starts[1][key >> 8 & 255]++;
        if (bytes == 2) continue;
        starts[2][key >> 16 & 255]++;
        starts[3][key >> 24]++;
    }
    for (int byte = 0; byte < bytes; byte++) {
        uint32_t *start = starts[byte], total = 0;
        for (int digit = 0; digit < 256; digit++) {
            total += start[digit];
            start[digit] = total - start[digit];
        }
        const ranked *from = byte % 2 ? spare : values;
        ranked *to = byte % 2 ? values : spare;
        for (i64 i = 0; i < count; i++) to[start[from[i].key >> 8 * byte & 255]++] = from[i];
    }
}

/* Sorts the tile's pixels, and gives each its bucket as its code. `x` is the first of them. */
static void rank_pixels(tile *t, const void *x, const histogram_params *p, ranked *values, ranked *spare) {
    const i64 height = t->down.size, width = t->across.size, channels = p->channels, dtype = p->dtype;
    i64 count = 0;
    for (i64 y = 0; y < height; y++)
        for (i64 column = 0, at = y * p->width * channels; column < width; column++, at += channels) {
            const uint32_t key = key_at(x, at, dtype);
            values[count] = (ranked){key, (uint32_t)(y * width + column)};
            count += key != NAN_KEY;
        }
    t->has_nan = count < height * width;
    if (t->has_nan) memset(t->codes, NAN_CODE, (size_t)(height * width));
    sort_by_key(values, spare, count, (int)tk_itemsize(dtype));
    t->sorted = values;
    t->bucket_size = tk_round_up(tk_ceil_div(count, t->has_nan ? NAN_CODE : CODES), VL);
    t->ys = (int32_t *)spare;
    t->xs = t->ys + count + VL;
    const double per_row = 1.0 / (double)width;
    for (i64 i = 0, code = 0; i < count; code++)
        for (const i64 end = tk_min(i + t->bucket_size, count); i < end; i++) {
            const i64 index = values[i].index, y = (i64)(((double)index + 0.5) * per_row);
            t->codes[index] = (uint8_t)code;
            t->ys[i] = (int32_t)y;
            t->xs[i] = (int32_t)(index - y * width);
        }
    for (i64 i = count; i < count + VL; i++) t->ys[i] = t->xs[i] = -1;
}

TK_INLINE vm is_inside(vi at, span s) {
    return vm_and(vi_lt(vi_splat(s.first - 1), at), vi_lt(at, vi_splat(s.last + 1)));
}

TK_INLINE vi weights_in(span s, vi at) {
    return vi_add(vi_select(vi_eq(at, vi_splat(s.first)), vi_splat(1 + s.more_first), vi_splat(1)),
                  vi_select(vi_eq(at, vi_splat(s.last)), vi_splat(s.more_last), vi_splat(0)));
}

/* The key of the window's pixel that has `rank` of the window's taps before it in its bucket. */
TK_INLINE uint32_t search_bucket(const tile *t, i64 bucket, int32_t rank, span down, span across) {
    const int repeats = down.more_first | down.more_last | across.more_first | across.more_last;
    const vi zero = vi_splat(0);
    for (i64 i = bucket * t->bucket_size;; i += VL) {
        const vi ys = vi_load(t->ys + i), xs = vi_load(t->xs + i);
        const vm inside = vm_and(is_inside(ys, down), is_inside(xs, across));
        uint32_t lanes = vm_bits(inside);
        int32_t found = popcount(lanes);
        if (repeats) {
            const vi weight = vi_select(inside, vi_mul(weights_in(down, ys), weights_in(across, xs)), zero);
            if (vm_any(vi_lt(vi_splat(1), weight))) {
                int32_t weights[VL];
                vi_store(weights, weight);
                for (int lane = 0; lane < VL; lane++)
                    if ((rank -= weights[lane]) < 0) return t->sorted[i + lane].key;
                continue;
            }
        }
        if (rank >= found) {
            rank -= found;
            continue;
        }
        /* A bisection for the lane, which has no branch to mispredict. */
        int lane = 0;
        TK_UNROLL for (int half = VL / 2; half; half /= 2)
            lane += half & -(popcount(lanes & ((1u << (lane + half)) - 1)) <= rank);
        return t->sorted[i + lane].key;
    }
}

/* `steps` is BINS zeros and then BINS times the weight. */
TK_INLINE void count_code(counts *c, int code, const int32_t *steps) {
    TK_UNROLL for (int i = 0; i < BINS; i += VL)
        vi_store(c->up_to + i, vi_add(vi_load(c->up_to + i), vi_load(steps + BINS - code + i)));
}

static void count_row(const tile *t, i64 y, int32_t weight) {
    int32_t steps[2 * BINS];
    for (int i = 0; i < 2 * BINS; i++) steps[i] = i < BINS ? 0 : weight;
    const i64 width = t->across.size;
    const uint8_t *codes = t->codes + y * width;
    counts *coarse = t->coarse, *fine = t->fine;
    for (i64 x = 0; x < width; x++) {
        const int code = codes[x];
        count_code(coarse + x, code / BINS, steps);
        count_code(fine + code / BINS * width + x, code % BINS, steps);
    }
}

TK_INLINE void add_counts(counts *sum, const counts *added, int32_t weight) {
    TK_UNROLL for (int i = 0; i < BINS; i += VL) {
        const vi more = weight == 1 ? vi_load(added->up_to + i) : vi_mul(vi_load(added->up_to + i), vi_splat(weight));
        vi_store(sum->up_to + i, vi_add(vi_load(sum->up_to + i), more));
    }
}

/* Moves the sum of some columns from the window at `from` to that at `to`. A `from` below 0 means none. */
TK_INLINE void slide(counts *sum, const counts *columns, const extent *across, i64 from, i64 to) {
    counts total = {{0}};
    if (from < 0 || to - from > across->reach) {
        const span s = span_of(across, to);
        for (i64 x = s.first; x <= s.last; x++) add_counts(&total, columns + x, 1);
        add_counts(&total, columns + s.first, s.more_first);
        add_counts(&total, columns + s.last, s.more_last);
        *sum = total;
        return;
    }
    for (i64 x = from + 1; x <= to; x++) {
        const counts *in = columns + (tk_min(x + across->reach, across->side - 1) - across->origin);
        const counts *out = columns + (tk_max(x - across->reach - 1, 0) - across->origin);
        TK_UNROLL for (int i = 0; i < BINS; i += VL)
            vi_store(sum->up_to + i,
                     vi_add(vi_load(sum->up_to + i), vi_sub(vi_load(in->up_to + i), vi_load(out->up_to + i))));
    }
}

/* The bin that holds a rank, which becomes the rank within that bin. */
TK_INLINE int find_bin(const counts *c, int32_t *rank) {
    uint32_t passed = 0;
    TK_UNROLL for (int i = 0; i < BINS; i += VL)
        passed |= vm_bits(vi_lt(vi_load(c->up_to + i), vi_splat(*rank + 1))) << i;
    const int bin = popcount(passed);
    *rank -= c->up_to[(bin - 1) & (BINS - 1)] & -(bin > 0);
    return bin;
}

/* `out` is the image's row. The bucket of each pixel is found before any is searched, which keeps both loops
 * short enough for the processor to overlap their iterations. */
static void median_row(void *out, const tile *t, const histogram_params *p, i64 y, ranked *found) {
    const extent across = t->across;
    const i64 channels = p->channels, dtype = p->dtype;
    const int32_t area = (int32_t)(p->rows * p->columns);
    counts coarse, fine[BINS];
    i64 fine_at[BINS];
    for (int bin = 0; bin < BINS; bin++) fine_at[bin] = -1;
    slide(&coarse, t->coarse, &across, -1, across.first);
    for (i64 x = across.first; x < across.end; x++) {
        if (x > across.first) slide(&coarse, t->coarse, &across, x - 1, x);
        int32_t rank = area / 2;
        const int bin = find_bin(&coarse, &rank);
        slide(fine + bin, t->fine + bin * across.size, &across, fine_at[bin], x);
        fine_at[bin] = x;
        const int code = bin * BINS + find_bin(fine + bin, &rank);
        const int has_nan = t->has_nan && coarse.up_to[BINS - 2] < area;
        if (dtype == TK_U8) ((uint8_t *)out)[x * channels] = (uint8_t)code;
        else found[x - across.first] = (ranked){has_nan ? NAN_KEY : (uint32_t)code, (uint32_t)rank};
    }
    const span down = span_of(&t->down, y);
    for (i64 x = across.first; dtype != TK_U8 && x < across.end; x++, found++) {
        uint32_t key = found->key;
        if (key != NAN_KEY) key = search_bucket(t, key, (int32_t)found->index, down, span_of(&across, x));
        store_key(out, x * channels, key, dtype);
    }
}

TK_INLINE i64 ranked_count(const histogram_job *job) { return job->p->dtype == TK_U8 ? 0 : job->most_pixels + VL; }

static void histogram_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const histogram_job *job = context;
    const histogram_params *p = job->p;
    const i64 channels = p->channels, row = p->width * channels;
    ranked *values = (ranked *)((counts *)scratch + (1 + BINS) * job->most_columns);
    ranked *spare = values + ranked_count(job), *found = spare + ranked_count(job);
    for (i64 item = begin; item < end; item++) {
        const i64 place = item / channels, band = place / job->tiles_across;
        const i64 first = band / job->tiles_down * p->height * row + item % channels;
        tile t = {.down = extent_of(band % job->tiles_down, job->tile_height, p->height, p->rows),
                  .across = extent_of(place % job->tiles_across, job->tile_width, p->width, p->columns),
                  .coarse = scratch, .codes = (uint8_t *)(found + job->tile_width)};
        const i64 width = t.across.size;
        const void *x = element(job->b->x, first + t.down.origin * row + t.across.origin * channels, p->dtype);
        t.fine = t.coarse + width;
        if (p->dtype != TK_U8) rank_pixels(&t, x, p, values, spare);
        for (i64 y = 0; p->dtype == TK_U8 && y < t.down.size; y++) {
            const uint8_t *from = (const uint8_t *)x + y * row;
            uint8_t *codes = t.codes + y * width;
            for (i64 column = 0; column < width; column++) codes[column] = from[column * channels];
        }

        memset(t.coarse, 0, (size_t)((1 + BINS) * width) * sizeof(counts));
        const span start = span_of(&t.down, t.down.first);
        for (i64 y = start.first; y <= start.last; y++) count_row(&t, y, weight_in(start, y));
        for (i64 y = t.down.first; y < t.down.end; y++) {
            if (y > t.down.first) {
                count_row(&t, clamped(&t.down, y - t.down.reach - 1), -1);
                count_row(&t, clamped(&t.down, y + t.down.reach), 1);
            }
            median_row(out_element(job->b->out, first + y * row, p->dtype), &t, p, y, found);
        }
    }
}

static int median_by_histogram(const void *params, const void *buffers) {
    const histogram_params *p = params;
    const i64 least = p->dtype == TK_U8 ? BYTE_TILE : SORTED_TILE;
    histogram_job job = {.p = p, .b = buffers};
    job.tile_height = tk_ceil_div(p->height, tk_ceil_div(p->height, tk_max(least, p->rows)));
    job.tile_width = tk_ceil_div(p->width, tk_ceil_div(p->width, tk_max(least, p->columns)));
    job.tiles_down = tk_ceil_div(p->height, job.tile_height);
    job.tiles_across = tk_ceil_div(p->width, job.tile_width);
    job.most_columns = tk_min(job.tile_width + p->columns - 1, p->width);
    job.most_pixels = job.most_columns * tk_min(job.tile_height + p->rows - 1, p->height);
    const i64 scratch = (1 + BINS) * job.most_columns * (i64)sizeof(counts) +
                        (2 * ranked_count(&job) + job.tile_width) * (i64)sizeof(ranked) + job.most_pixels;
    return tk_parallel_for(p->batch * job.tiles_down * job.tiles_across * p->channels, tk_grain(32 * job.most_pixels),
                           scratch, histogram_tiles, &job);
}

TK_EXPORT(median_histogram, TK_KERNEL(median_by_histogram, histogram_params, histogram_buffers));
