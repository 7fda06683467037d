/* Running sums and products along the middle axis of (outer, size, inner).
 *
 * An item runs along one block of one line. A long line takes three steps: the total of each block, an
 * exclusive scan of those, and then each block from its carry on. Totals and carries are
 * (outer, blocks, inner), in the order of the scan: floats for a sum of floats, and else longs. */

#include "shared/elements.cl"
#include "reduce/accumulators.cl"

typedef struct {
    Divisor inner, blocks;
    index_t size, block;
    int op, reverse;
    Formats formats;
} Scan;

typedef struct {
    index_t first, step, length;
} Block;

INLINE Block block_of(const Scan *scan, index_t slab) {
    const index_t stride = value_of(scan->inner), column = divmod(&slab, scan->inner);
    const index_t start = divmod(&slab, scan->blocks) * scan->block;
    const index_t row = scan->reverse ? scan->size - 1 - start : start;
    const Block block = {(slab * scan->size + row) * stride + column, scan->reverse ? -stride : stride,
                         min(scan->block, scan->size - start)};
    return block;
}

INLINE bool adds_floats(const Scan *scan) { return scan->op == SUM && scan->formats.type == F32; }

/* A scan so far. Terms and results travel as longs, which for a sum of floats hold the bits. */
typedef struct {
    float sum, lost;
    long total;
} Running;

INLINE Running start_of(const Scan *scan, global const void *carries, index_t item, bool carried) {
    const bool floats = adds_floats(scan);
    const Running start = {carried && floats ? AS(const float, carries)[item] : 0, 0,
                           carried && !floats ? AS(const long, carries)[item] : identity_of(scan->op)};
    return start;
}

INLINE long term_at(const Scan *scan, global const void *x, index_t i) {
    return adds_floats(scan) ? AS(const uint, x)[i] : load_encoded(x, i, scan->formats.type, scan->formats.encoding, 0);
}

INLINE long result_of(const Scan *scan, const Running *running) {
    return adds_floats(scan) ? as_uint(running->sum) : running->total;
}

/* Takes a term in, and gives the result at its place. */
INLINE long advance(const Scan *scan, Running *running, long term, bool exclusive) {
    const long before = result_of(scan, running);
    if (adds_floats(scan))
        add_compensated(&running->sum, &running->lost, as_float((uint)term));
    else
        running->total = combine_longs(scan->op, running->total, term);
    return exclusive ? before : result_of(scan, running);
}

INLINE void put_result(const Scan *scan, global void *out, index_t i, long result) {
    if (adds_floats(scan))
        AS(uint, out)[i] = (uint)result;
    else
        put_decoded(out, i, result, scan->formats.out_type, scan->formats.out_encoding);
}

INLINE void put_total(const Scan *scan, global void *out, index_t item, const Running *running) {
    if (adds_floats(scan))
        AS(float, out)[item] = running->sum;
    else
        AS(long, out)[item] = running->total;
}

/* It `gives` INCLUSIVE or EXCLUSIVE results, or the blocks' TOTALS. For those, and with one block to a line, it reads
 * no `carries`. */
kernel void columns(global void *restrict out, global const void *x, global const void *carries, index_t count,
                    Scan scan, int gives) {
    const index_t item = get_global_id(0);
    if (item >= count)
        return;
    const Block block = block_of(&scan, item);
    Running running = start_of(&scan, carries, item, gives != TOTALS && value_of(scan.blocks) > 1);
    for (index_t r = 0, i = block.first; r < block.length; r++, i += block.step) {
        const long result = advance(&scan, &running, term_at(&scan, x, i), gives == EXCLUSIVE);
        if (gives != TOTALS)
            put_result(&scan, out, i, result);
    }
    if (gives == TOTALS)
        put_total(&scan, out, item, &running);
}

/* The same along the last axis, where neighbouring items would read far apart. So RUN terms of each item's block go
 * through local memory at a time, and RUN items move them. A group is a multiple of RUN, and at most MOST_ITEMS. */
kernel void rows(global void *restrict out, global const void *x, global const void *carries, index_t count,
                 Scan scan, int gives) {
    enum { RUN = 8, MOST_ITEMS = 128 };
    local long staged[MOST_ITEMS][RUN + 1]; /* the spare one puts the items' runs in different banks */
    local index_t firsts[MOST_ITEMS], lengths[MOST_ITEMS];
    const int own = get_local_id(0), place = own % RUN, team = own - place;
    const index_t item = min((index_t)get_global_id(0), count - 1);
    const Block block = block_of(&scan, item);
    const index_t length = get_global_id(0) < count ? block.length : 0;
    firsts[own] = block.first;
    lengths[own] = length;
    Running running = start_of(&scan, carries, item, gives != TOTALS && value_of(scan.blocks) > 1);
    for (index_t done = 0; done < scan.block; done += RUN) {
        const index_t r = done + place;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (adds_floats(&scan)) { /* with no branch between the reads */
            uint terms[RUN];
            UNROLLED for (int j = 0; j < RUN; j++)
                terms[j] = r < lengths[team + j] ? AS(const uint, x)[firsts[team + j] + r * block.step] : 0;
            UNROLLED for (int j = 0; j < RUN; j++)
                staged[team + j][place] = terms[j];
        } else {
            for (int j = team; j < team + RUN; j++)
                if (r < lengths[j])
                    staged[j][place] = term_at(&scan, x, firsts[j] + r * block.step);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < RUN && done + j < length; j++)
            staged[own][j] = advance(&scan, &running, staged[own][j], gives == EXCLUSIVE);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = team; gives != TOTALS && j < team + RUN; j++)
            if (r < lengths[j])
                put_result(&scan, out, firsts[j] + r * block.step, staged[j][place]);
    }
    if (gives == TOTALS && length)
        put_total(&scan, out, item, &running);
}
