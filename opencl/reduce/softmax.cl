/* Softmax and its logarithm, along the middle axis of (outer, size, inner).
 * A lane keeps KEPT quads of logits in registers, and reads any others again. */

#include "shared/elements.cl"
#include "reduce/segments.cl"

INLINE float combine(int op, float a, float b) { return op == SUM ? a + b : fmax(a, b); }

/* A lane's k-th quad: one vector if `vectors`, and else four values a segment apart. Past the end they are -inf. */
INLINE float4 logits_at(global const float *x, const Line *line, const Segment *segment, index_t k, bool vectors) {
    const index_t r = segment->lane + k * segment->size * (vectors ? 1 : 4);
    return vectors ? vector_at(x, line, r, -INFINITY) : floats_at(x, line, r, segment->size, -INFINITY);
}

INLINE void put_quad(global float *out, const Line *line, const Segment *segment, index_t k, bool vectors,
                     float4 quad) {
    const index_t r = segment->lane + k * segment->size * (vectors ? 1 : 4);
    if (vectors) {
        if (r < line->length)
            AS(float4, out)[line->first + r * line->stride] = quad;
        return;
    }
    const float values[4] = {quad.x, quad.y, quad.z, quad.w};
    UNROLLED for (int i = 0; i < 4; i++)
        if (r + i * segment->size < line->length)
            out[line->first + (r + i * segment->size) * line->stride] = values[i];
}

/* Each lane has `steps` quads. */
INLINE void softmax_line(global float *out, global const float *x, local float *tops, local float *totals,
                         const Line *line, const Segment *segment, index_t steps, bool vectors, int logarithm) {
    /* fmax drops a NaN, but the sum brings it back. */
    float4 kept[KEPT], high = -INFINITY, sum = 0, lost = 0;
    UNROLLED for (int k = 0; k < KEPT; k++) {
        kept[k] = logits_at(x, line, segment, k, vectors);
        high = fmax(high, kept[k]);
    }
    for (index_t k = KEPT; k < steps; k++)
        high = fmax(high, logits_at(x, line, segment, k, vectors));
    float top = fmax(fmax(high.x, high.y), fmax(high.z, high.w));
    ALL_REDUCE((*segment), tops, top, combine, MAXIMUM);
    UNROLLED for (int k = 0; k < KEPT; k++) {
        const float4 power = exp(kept[k] - top);
        sum += power;
        kept[k] = logarithm ? kept[k] - top : power;
    }
    for (index_t k = KEPT; k < steps; k++) {
        const float4 term = exp(logits_at(x, line, segment, k, vectors) - top) - lost, next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    float total = (sum.x + sum.y) + (sum.z + sum.w);
    ALL_REDUCE((*segment), totals, total, combine, SUM);
    const float scale = logarithm ? 1 : 1 / total, offset = logarithm ? -log(total) : 0;
    UNROLLED for (int k = 0; k < KEPT; k++)
        put_quad(out, line, segment, k, vectors, kept[k] * scale + offset);
    for (index_t k = KEPT; k < steps; k++) {
        const float4 shifted = logits_at(x, line, segment, k, vectors) - top;
        put_quad(out, line, segment, k, vectors, (logarithm ? shifted : exp(shifted)) * scale + offset);
    }
}

kernel void softmax(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                    Divisor inner, index_t steps, int shift, int logarithm) {
    local float tops[GROUP], totals[GROUP];
    const index_t stride = value_of(inner);
    const Segment segment = segment_of(shift, stride == 1);
    index_t slab = segment.line;
    const index_t column = divmod(&slab, inner), length = segment.line < lines ? size : 0;
    const Line line = {length ? slab * size * stride + column : 0, stride, length};
    softmax_line(out, x, tops, totals, &line, &segment, steps, false, logarithm);
}

/* The usual case, without the code of the others: rows of `size` float4s that fit the registers. */
kernel void softmax_rows(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                         int shift, int logarithm) {
    local float tops[GROUP], totals[GROUP];
    const Segment segment = segment_of(shift, true);
    const index_t length = segment.line < lines ? size : 0;
    const Line line = {length ? segment.line * size : 0, 1, length};
    softmax_line(out, x, tops, totals, &line, &segment, KEPT, true, logarithm);
}
