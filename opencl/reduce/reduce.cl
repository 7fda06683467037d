/* Reductions along the middle axis of (outer, size, inner).
 *
 * The axis is cut into `chunks` of `chunk` values and the output is (outer, chunks, inner), so a long
 * axis takes several passes. The order of additions depends on the shape alone. */

#include "shared/elements.cl"
#include "reduce/segments.cl"
#include "reduce/accumulators.cl"

INLINE float4 combine(int op, float4 a, float4 b) {
    return op == SUM ? a + b : op == MAXIMUM ? MAX_NAN(a, b) : MIN_NAN(a, b);
}

/* One lane's share of a line. Four loads are in flight at a time. */
INLINE float4 reduce_share(int op, global const float *x, const Line *line, const Segment *segment, int form) {
    const float identity = op == SUM ? 0 : op == MAXIMUM ? -INFINITY : INFINITY;
    const int step = segment->size;
    float4 total = identity;
    if (form == SCALARS) {
        for (index_t r = segment->lane; r < line->length; r += 4 * step)
            total = combine(op, total, floats_at(x, line, r, step, identity));
        return total;
    }
    for (index_t r = segment->lane; r < line->length; r += 4 * step) {
        const float4 a = vector_at(x, line, r, identity), b = vector_at(x, line, r + step, identity);
        const float4 c = vector_at(x, line, r + 2 * step, identity), d = vector_at(x, line, r + 3 * step, identity);
        total = combine(op, total, combine(op, combine(op, a, b), combine(op, c, d)));
    }
    return total;
}

/* With ROW_VECTORS `size` counts float4s, and with COLUMN_VECTORS `inner` does. */
kernel void reduce_floats(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                          Divisor inner, Divisor chunks, index_t chunk, int shift, int op, int form, float divisor) {
    local float4 shared[GROUP];
    const index_t stride = value_of(inner);
    const Segment segment = segment_of(shift, stride == 1);
    index_t slab = segment.line;
    const index_t column = divmod(&slab, inner), start = divmod(&slab, chunks) * chunk;
    const index_t length = segment.line < lines ? min(chunk, size - start) : 0;
    const Line line = {length ? (slab * size + start) * stride + column : 0, stride, length};
    float4 total = op == SUM ? reduce_share(SUM, x, &line, &segment, form) : reduce_share(op, x, &line, &segment, form);
    ALL_REDUCE(segment, shared, total, combine, op);
    if (segment.lane || !length)
        return;
    if (form != COLUMN_VECTORS) {
        total = combine(op, total, total.zwxy);
        total = combine(op, total, total.yxwz);
    }
    if (divisor != 1)
        total = (float4)(divide(total.x, divisor), divide(total.y, divisor), divide(total.z, divisor),
                         divide(total.w, divisor));
    if (form == COLUMN_VECTORS)
        AS(float4, out)[segment.line] = total;
    else
        out[segment.line] = total.x;
}

kernel void reduce_longs(global void *restrict out, global const void *restrict x, index_t lines, index_t size,
                         Divisor inner, Divisor chunks, index_t chunk, int shift, int op, Formats formats,
                         float divisor) {
    local long shared[GROUP];
    const index_t stride = value_of(inner);
    const Segment segment = segment_of(shift, stride == 1);
    index_t slab = segment.line;
    const index_t column = divmod(&slab, inner), start = divmod(&slab, chunks) * chunk;
    const index_t length = segment.line < lines ? min(chunk, size - start) : 0;
    long total = identity_of(op);
    for (index_t r = start + segment.lane; r < start + length; r += segment.size) {
        const index_t i = (slab * size + r) * stride + column;
        total = combine_longs(op, total, load_encoded(x, i, formats.type, formats.encoding, r));
    }
    ALL_REDUCE(segment, shared, total, combine_longs, op);
    if (segment.lane || !length)
        return;
    if (divisor != 1)
        AS(float, out)[segment.line] = divide((float)total, divisor);
    else
        put_decoded(out, segment.line, total, formats.out_type, formats.out_encoding);
}
