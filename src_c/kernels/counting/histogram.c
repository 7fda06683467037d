/* Histograms. Each part of the input is counted into tables of its own, and a second kernel adds them up.
 *
 * A table has a counter for each value of an integer dtype of up to 16 bits, or else for each bin and one for the
 * values outside. Where tables are small, neighbouring elements go to different copies, so that a run of equal values
 * does not wait on one counter. */
#include "runtime/parallel.h"
#include "kernels/elementwise/casts.h"
#include "kernels/shared/pixels.h"

/* `copies` is 1 or COPIES. A part has fewer than 2^31 elements. */
TK_PARAMS(count_params, size, dtype, parts, copies, counters, bins);
TK_BUFFERS(count_buffers,
    int32_t *out TK_LENGTH(parts * copies * counters);
    const TK_TYPED(dtype) *x TK_LENGTH(size);
    TK_OPTIONAL const double *edges TK_LENGTH(bins + 1);
    TK_OPTIONAL const float *limits TK_LENGTH(bins + 1);); /* geometry/counting.py */

enum { COPIES = 4, BATCH = 256 /* floats whose bins are found before any is counted */ };

typedef struct {
    const count_params *p;
    count_buffers b;
} count_job;

TK_INLINE i64 counter_of(const void *x, i64 i, i64 dtype) {
    if (dtype == TK_I32) return ((const int32_t *)x)[i];
    if (dtype == TK_U8) return ((const uint8_t *)x)[i];
    return dtype == TK_U16 ? ((const uint16_t *)x)[i] : ((const int16_t *)x)[i] + 32768;
}

/* The copies of the table are `stride` counters apart. Whole words are read ahead of the counting, since some CPUs
 * hold a load back until they know where every earlier store goes. */
TK_INLINE void count_values(int32_t *table, i64 stride, const void *x, i64 n, i64 dtype) {
    const int bits = 8 * (int)tk_itemsize(dtype), per_word = 64 / bits;
    const uint64_t mask = ((uint64_t)1 << bits) - 1, signs = dtype == TK_I16 ? 0x8000800080008000 : 0;
    i64 i = 0;
    for (; i + 2 * per_word <= n; i += 2 * per_word) {
        uint64_t words[2];
        memcpy(words, element(x, i, dtype), sizeof words);
        TK_UNROLL for (int k = 0; k < 2 * per_word; k++)
            (table + k % COPIES * stride)[(words[k / per_word] ^ signs) >> k % per_word * bits & mask]++;
    }
    for (; i < n; i++) table[counter_of(x, i, dtype)]++;
}

/* The last bin whose edge a value in range reaches. The guess is mostly right or one off. */
static int32_t find_bin(const double *edges, int32_t bins, double value, int32_t guess) {
    int32_t first = guess > 0 && edges[guess - 1] <= value ? guess - 1 : 0;
    int32_t end = guess + 2 < bins && value < edges[guess + 2] ? guess + 2 : bins;
    while (end - first > 1) {
        const int32_t middle = (first + end) / 2;
        if (edges[middle] <= value) first = middle;
        else end = middle;
    }
    return first;
}

/* The counters of n <= BATCH floats. */
static void find_bins(int32_t *counters, const float *x, i64 n, const count_buffers *b, int32_t bins) {
    const float *limits = b->limits;
    const vf least = vf_splat(limits[0]), most = vf_splat(limits[bins]), last = vf_splat((float)(bins - 1));
    const vf scale = vf_splat((float)bins / (limits[bins] - limits[0]));
    for (i64 i = 0; i < n; i += VL) {
        const vf v = i + VL <= n ? vf_load(x + i) : vf_load_n(x + i, n - i);
        const vf position = vf_mul(vf_sub(v, least), scale);
        const vi guess = vf_trunc_int(vf_min(vf_keep(vf_lt(vf_zero(), position), position), last));
        int32_t offsets[VL];
        vi lower, upper;
        vi_store(offsets, vi_shift_left(guess, 2));
        vi_gather_pairs(limits, offsets, &lower, &upper);
        const vm inside = vm_and(vm_and(vf_le(least, v), vf_le(v, most)), vm_first(n - i));
        const vm above = vm_and(vf_le(vf_from_bits(upper), v), vi_lt(guess, vi_splat(bins - 1)));
        vi_store(counters + i, vi_select(inside, guess, vi_splat(bins)));
        unsigned wrong = vm_bits(vm_and(inside, vm_or(vf_lt(v, vf_from_bits(lower)), above)));
        for (i64 k = i; wrong; k++, wrong >>= 1)
            if (wrong & 1) counters[k] = find_bin(b->edges, bins, x[k], counters[k]);
    }
}

/* The same for any other dtype, which is compared as float64. */
static void find_wide_bins(int32_t *counters, const void *x, i64 dtype, i64 n, const double *edges, int32_t bins) {
    const double least = edges[0], most = edges[bins], scale = bins / (most - least), last = bins - 1;
    double values[BATCH];
    tk_convert(values, TK_F64, x, dtype, n, 0);
    for (i64 i = 0; i < n; i++) {
        const double v = values[i], position = (v - least) * scale, above = position > 0 ? position : 0;
        const int32_t guess = (int32_t)(above < last ? above : last);
        const int is_inside = (v >= least) & (v <= most), is_wrong = (v < edges[guess]) | (v >= edges[guess + 1]);
        counters[i] = is_inside ? guess : bins;
        if (is_inside & is_wrong) counters[i] = find_bin(edges, bins, v, guess);
    }
}

static void count_parts(const void *context, i64 begin, i64 end, void *scratch) {
    const count_job *job = context;
    const count_params *p = job->p;
    const i64 length = tk_ceil_div(p->size, p->parts), stride = p->copies == COPIES ? p->counters : 0;
    (void)scratch;
    for (i64 part = begin; part < end; part++) {
        const i64 first = tk_min(part * length, p->size), n = tk_min(length, p->size - first);
        const void *x = BYTES(job->b.x) + first * type_bytes(p->dtype);
        int32_t *table = job->b.out + part * p->copies * p->counters;
        memset(table, 0, (size_t)(p->copies * p->counters) * sizeof *table);
        if (p->dtype == TK_U8) count_values(table, stride, x, n, TK_U8);
        if (p->dtype == TK_U16) count_values(table, stride, x, n, TK_U16);
        if (p->dtype == TK_I16) count_values(table, stride, x, n, TK_I16);
        for (i64 i = 0; job->b.edges && i < n; i += BATCH) {
            const i64 count = tk_min(n - i, BATCH);
            const void *batch = BYTES(x) + i * type_bytes(p->dtype);
            int32_t counters[BATCH];
            if (p->dtype == TK_F32) find_bins(counters, batch, count, &job->b, (int32_t)p->bins);
            else find_wide_bins(counters, batch, p->dtype, count, job->b.edges, (int32_t)p->bins);
            count_values(table, stride, counters, count, TK_I32);
        }
    }
}

static int histogram_count(const void *params, const void *buffers) {
    const count_job job = {.p = params, .b = *(const count_buffers *)buffers};
    return tk_parallel_for(job.p->parts, 1, 0, count_parts, &job);
}

/* Bin b is the sum of counters [firsts[b], firsts[b + 1]) of every table. */
TK_PARAMS(total_params, tables, counters, bins);
TK_BUFFERS(total_buffers,
    i64 *out TK_LENGTH(bins);
    const int32_t *counts TK_LENGTH(tables * counters);
    const int32_t *firsts TK_LENGTH(bins + 1););

typedef struct {
    const total_params *p;
    total_buffers b;
} total_job;

static void total_bins(const void *context, i64 begin, i64 end, void *scratch) {
    const total_job *job = context;
    const int32_t *counts = job->b.counts, *firsts = job->b.firsts;
    (void)scratch;
    memset(job->b.out + begin, 0, (size_t)(end - begin) * sizeof(i64));
    for (i64 table = 0; table < job->p->tables; table++, counts += job->p->counters)
        for (i64 bin = begin; bin < end; bin++) {
            i64 sum = 0;
            for (int32_t counter = firsts[bin]; counter < firsts[bin + 1]; counter++) sum += counts[counter];
            job->b.out[bin] += sum;
        }
}

static int histogram_total(const void *params, const void *buffers) {
    const total_job job = {.p = params, .b = *(const total_buffers *)buffers};
    const i64 grain = tk_grain(job.p->tables * tk_ceil_div(job.p->counters, job.p->bins));
    return tk_parallel_for(job.p->bins, grain, 0, total_bins, &job);
}

TK_EXPORT(counting_histogram, TK_KERNEL(histogram_count, count_params, count_buffers),
          TK_KERNEL(histogram_total, total_params, total_buffers));
