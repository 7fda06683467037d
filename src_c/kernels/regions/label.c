/* Connected-component labelling by a union-find over runs of foreground pixels.
 *
 * The mask is packed into bits, and its runs are numbered in raster order. A run's number is then a count of
 * the run starts up to any of its pixels, so runs need no table of their own. A set's root is its first run,
 * whatever the order of the unions: that gives SciPy's numbering, for any thread count. */
#include <stdlib.h>

#include "kernels/shared/bits.h"
#include "kernels/shared/pixels.h"
#include "runtime/parallel.h"

TK_PARAMS(label_params, batch, depth, height, width, channels, connectivity);
TK_BUFFERS(label_buffers,
    int32_t *out TK_LENGTH(batch * depth * height * width * channels);
    const uint8_t *mask TK_LENGTH(batch * depth * height * width * channels););

enum { WORD = 64, BLOCKS_PER_THREAD = 2, FETCH_AHEAD = 2048 };

/* Rows are counted through the depth, then the channels, and then the batch. */
typedef struct {
    const label_params *p;
    const label_buffers *b;
    i64 rows, mask_rows, words; /* in all, in one mask, and in a row, which ends with a bit that is 0 */
    i64 block_rows;
    uint64_t *bits;
    i64 *first_run; /* of each row, and one more for the end */
    i64 *parents;   /* of each run: itself or an earlier one. In the end, its label */
} label_job;

/* The element where a row starts. */
TK_INLINE i64 start_of(const label_job *job, i64 row) {
    const i64 channels = job->p->channels;
    if (channels == 1) return row * job->p->width;
    const i64 mask = row / job->mask_rows;
    return (mask / channels * job->mask_rows + row % job->mask_rows) * job->p->width * channels + mask % channels;
}

/* Each pixel's left neighbour, given the word before. */
TK_INLINE uint64_t left_of(uint64_t word, uint64_t before) { return word << 1 | before >> (WORD - 1); }

static void pack_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const label_job *job = context;
    const i64 width = job->p->width, channels = job->p->channels, words = job->words;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        const uint8_t *mask = job->b->mask + start_of(job, row);
        uint64_t *bits = job->bits + row * words, before = 0;
        i64 runs = 0;
        for (i64 w = 0; w < words; w++) {
            const i64 count = tk_min(width - w * WORD, WORD);
            uint64_t word = 0;
            i64 i = 0;
            fetch_at(mask, w * WORD + FETCH_AHEAD);
#define PACK(i) word |= (uint64_t)vm_bits(vi_lt(vi_splat(0), vi_load_u8(mask + w * WORD + (i)))) << (i)
            if (channels == 1 && count == WORD) {
                TK_UNROLL for (; i < WORD; i += VL) PACK(i);
            } else {
                for (; channels == 1 && i + VL <= count; i += VL) PACK(i);
                for (; i < count; i++) word |= (uint64_t)(mask[(w * WORD + i) * channels] != 0) << i;
            }
            runs += popcount(word & ~left_of(word, before));
            bits[w] = before = word;
        }
        job->first_run[row + 1] = runs;
    }
}

TK_INLINE i64 root_of(i64 *parents, i64 run) {
    for (; parents[run] != run; run = parents[run]) parents[run] = parents[parents[run]];
    return run;
}

/* Two runs touch where the later one starts within the other, or with `diagonal` just after its end. */
static void join_rows(const label_job *job, i64 row, i64 other, int diagonal) {
    const i64 words = job->words;
    const uint64_t *here = job->bits + row * words, *there = job->bits + other * words;
    const uint64_t slack = diagonal ? UINT64_MAX : 0;
    i64 *parents = job->parents, last_here = job->first_run[row] - 1, last_there = job->first_run[other] - 1;
    uint64_t a_before = 0, b_before = 0;
    for (i64 w = 0; w < words; w++) {
        const uint64_t a = here[w], b = there[w], a_left = left_of(a, a_before), b_left = left_of(b, b_before);
        const uint64_t a_starts = a & ~a_left, b_starts = b & ~b_left;
        uint64_t contacts = (a_starts & (b | (b_left & slack))) | (b_starts & (a | (a_left & slack)));
        for (; contacts; contacts &= contacts - 1) {
            const uint64_t so_far = contacts ^ (contacts - 1);
            const i64 run = last_here + popcount(a_starts & so_far), touched = last_there + popcount(b_starts & so_far);
            const i64 mine = root_of(parents, run), theirs = root_of(parents, parents[touched]);
            parents[tk_max(mine, theirs)] = tk_min(mine, theirs);
            parents[run] = tk_min(mine, theirs);
        }
        last_here += popcount(a_starts);
        last_there += popcount(b_starts);
        a_before = a;
        b_before = b;
    }
}

/* Joins each of rows [begin, end) to its earlier neighbours that are among rows [from, to). */
static void join_neighbours(const label_job *job, i64 begin, i64 end, i64 from, i64 to) {
    const i64 height = job->p->height, depth = job->p->depth, connectivity = job->p->connectivity;
    for (i64 row = begin, y = begin % height, z = begin / height % depth; row < end; row++, y++) {
        if (y == height) {
            y = 0;
            z = z + 1 < depth ? z + 1 : 0;
        }
        if (job->first_run[row] == job->first_run[row + 1]) continue;
        if (y && row - 1 >= from && row - 1 < to) join_rows(job, row, row - 1, connectivity > 1);
        for (i64 down = -1; z && down <= 1; down++) {
            const i64 other = row - height + down, steps = 1 + (down != 0);
            if (steps <= connectivity && y + down >= 0 && y + down < height && other >= from && other < to)
                join_rows(job, row, other, connectivity > steps);
        }
    }
}

static void join_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const label_job *job = context;
    (void)scratch;
    for (i64 block = begin; block < end; block++) {
        const i64 top = block * job->block_rows, bottom = tk_min(top + job->block_rows, job->rows);
        for (i64 run = job->first_run[top], last = job->first_run[bottom]; run < last; run++) job->parents[run] = run;
        join_neighbours(job, top, bottom, top, bottom);
    }
}

/* A parent comes before its run, so it has its label by then. */
static void number_masks(const void *context, i64 begin, i64 end, void *scratch) {
    const label_job *job = context;
    i64 *parents = job->parents;
    (void)scratch;
    for (i64 mask = begin; mask < end; mask++) {
        const i64 last = job->first_run[(mask + 1) * job->mask_rows];
        for (i64 run = job->first_run[mask * job->mask_rows], count = 0; run < last; run++) {
            const i64 parent = parents[run], inherited = parents[parent];
            count += parent == run;
            parents[run] = parent == run ? count : inherited;
        }
    }
}

/* The labels of VL pixels, whose first run has `labels[0]`. A vector seldom has more than two runs. */
TK_INLINE vi painted(uint32_t pixels, const i64 *labels) {
    static const int32_t lane_bits[TK_MAX_LANES] = {1,   2,   4,    8,    16,   32,   64,    128,
                                                    256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    const vi lanes = vi_load(lane_bits);
    vi result = vi_splat(0);
    do {
        TK_UNROLL for (int run = 0; run < 2; run++) {
            const vm unpainted = vi_eq(vi_and(vi_splat((int32_t)pixels), lanes), lanes);
            result = vi_select(unpainted, vi_splat((int32_t)*labels++), result);
            pixels &= pixels + (pixels & (0u - pixels)); /* without the first run */
        }
    } while (pixels);
    return result;
}

static void paint_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const label_job *job = context;
    const i64 width = job->p->width, channels = job->p->channels, words = job->words;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        int32_t *out = job->b->out + start_of(job, row), lanes[WORD];
        const i64 *labels = job->parents + job->first_run[row];
        uint64_t before = 0;
        for (i64 w = 0; w * WORD < width; w++) {
            const uint64_t word = job->bits[row * words + w], left = left_of(word, before);
            const i64 count = tk_min(width - w * WORD, WORD);
            int32_t *to = channels == 1 && count == WORD ? out + w * WORD : lanes;
            TK_UNROLL for (int i = 0; i < WORD; i += VL) {
                const uint32_t pixels = (uint32_t)(word >> i) & ((1u << VL) - 1), lefts = (uint32_t)(left >> i);
                if (i % TK_MAX_LANES == 0) fetch_at(to + i, FETCH_AHEAD);
                vi_store(to + i, painted(pixels, labels - (pixels & lefts & 1)));
                labels += popcount(pixels & ~lefts);
            }
            if (to == lanes && channels == 1) memcpy(out + w * WORD, lanes, (size_t)count * sizeof(int32_t));
            for (i64 i = 0; channels > 1 && i < count; i++) out[(w * WORD + i) * channels] = lanes[i];
            before = word;
        }
    }
}

static int label_runs(label_job *job) {
    const label_params *p = job->p;
    const i64 grain = tk_grain(p->width), reach = p->depth > 1 ? p->height + 1 : 1; /* in rows, of a neighbour */
    int status = tk_parallel_for(job->rows, 4 * grain, 0, pack_rows, job);
    job->first_run[0] = 0;
    for (i64 row = 0; !status && row < job->rows; row++) job->first_run[row + 1] += job->first_run[row];
    if (status) return status;
    const i64 runs = job->first_run[job->rows];
    if (!(job->parents = malloc((size_t)(runs + 2) * sizeof(i64)))) return TK_NO_MEMORY;
    job->parents[runs] = job->parents[runs + 1] = 0; /* `painted` reads ahead */

    /* Blocks are joined within themselves side by side, and then to each other by this thread. */
    job->block_rows =
        tk_max(tk_ceil_div(job->rows, BLOCKS_PER_THREAD * tk_get_num_threads()), tk_max(grain, 8 * reach));
    if ((status = tk_parallel_for(tk_ceil_div(job->rows, job->block_rows), 1, 0, join_blocks, job))) return status;
    for (i64 top = job->block_rows; top < job->rows; top += job->block_rows)
        join_neighbours(job, top, tk_min(top + reach, job->rows), 0, top);
    const i64 masks = p->batch * p->channels;
    if ((status = tk_parallel_for(masks, tk_grain(runs / masks), 0, number_masks, job))) return status;
    return tk_parallel_for(job->rows, grain, 0, paint_rows, job);
}

static int label(const void *params, const void *buffers) {
    const label_params *p = params;
    label_job job = {.p = p, .b = buffers, .mask_rows = p->depth * p->height, .words = p->width / WORD + 1};
    job.rows = p->batch * p->channels * job.mask_rows;
    job.bits = malloc((size_t)(job.rows * job.words) * sizeof(uint64_t));
    job.first_run = malloc((size_t)(job.rows + 1) * sizeof(i64));
    const int status = job.bits && job.first_run ? label_runs(&job) : TK_NO_MEMORY;
    free(job.bits);
    free(job.first_run);
    free(job.parents);
    return status;
}

TK_PARAMS(count_params, batch, slices, size, channels);
TK_BUFFERS(count_buffers,
    int32_t *out TK_LENGTH(batch * channels);
    const int32_t *labels TK_LENGTH(batch * slices * size * channels););

static int32_t highest_label(const int32_t *labels, i64 size, i64 channels) {
    int32_t lanes[VL], highest = 0;
    vi best = vi_splat(0);
    i64 i = 0;
    for (; channels == 1 && i + VL <= size; i += VL) best = vi_max(best, vi_load(labels + i));
    vi_store(lanes, best);
    for (int lane = 0; i && lane < VL; lane++) highest = (int32_t)tk_max(highest, lanes[lane]);
    for (; i < size; i++) highest = (int32_t)tk_max(highest, labels[i * channels]);
    return highest;
}

/* Goes back from the last slice until one lacks the highest label so far. That component starts after this
 * slice, and so do all later ones. */
static int count_labels(const void *params, const void *buffers) {
    const count_params *p = params;
    const count_buffers *b = buffers;
    for (i64 mask = 0; mask < p->batch * p->channels; mask++) {
        const int32_t *labels = b->labels + mask / p->channels * p->slices * p->size * p->channels + mask % p->channels;
        int32_t count = 0;
        for (i64 s = p->slices - 1; s >= 0; s--) {
            const int32_t highest = highest_label(labels + s * p->size * p->channels, p->size, p->channels);
            if (highest < count) break;
            count = highest;
        }
        b->out[mask] = count;
    }
    return TK_OK;
}

TK_EXPORT(regions_label, TK_KERNEL(label, label_params, label_buffers),
          TK_KERNEL(count_labels, count_params, count_buffers));
