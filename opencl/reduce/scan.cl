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

kernel void block_totals(global void *restrict out, global const void *restrict x, index_t count, Scan scan) {
    const index_t item = get_global_id(0);
    if (item >= count)
        return;
    const Block block = block_of(&scan, item);
    float sum = 0, lost = 0;
    long total = identity_of(scan.op);
    for (index_t r = 0; r < block.length; r++) {
        const index_t i = block.first + r * block.step;
        if (adds_floats(&scan))
            add_compensated(&sum, &lost, AS(const float, x)[i]);
        else
            total = combine_longs(scan.op, total, load_encoded(x, i, scan.formats.type, scan.formats.encoding, 0));
    }
    if (adds_floats(&scan))
        AS(float, out)[item] = sum;
    else
        AS(long, out)[item] = total;
}

/* With one block to a line, it reads no `carries`. */
kernel void scan_blocks(global void *restrict out, global const void *x, global const void *carries, index_t count,
                        Scan scan, int exclusive) {
    const index_t item = get_global_id(0);
    if (item >= count)
        return;
    const Block block = block_of(&scan, item);
    const bool carried = value_of(scan.blocks) > 1;
    if (adds_floats(&scan)) {
        float sum = carried ? AS(const float, carries)[item] : 0, lost = 0;
        for (index_t r = 0; r < block.length; r++) {
            const index_t i = block.first + r * block.step;
            const float before = sum;
            add_compensated(&sum, &lost, AS(const float, x)[i]);
            AS(float, out)[i] = exclusive ? before : sum;
        }
        return;
    }
    long total = carried ? AS(const long, carries)[item] : identity_of(scan.op);
    for (index_t r = 0; r < block.length; r++) {
        const index_t i = block.first + r * block.step;
        const long before = total;
        total = combine_longs(scan.op, total, load_encoded(x, i, scan.formats.type, scan.formats.encoding, 0));
        put_decoded(out, i, exclusive ? before : total, scan.formats.out_type, scan.formats.out_encoding);
    }
}
