/* Softmax and its logarithm, along the middle axis of (outer, size, inner). */
#include "shared/elements.cl"
#include "reduce/teams.cl"

enum { KEPT = 4 }; /* the vectors that a member of a softmax keeps in registers; it reads any others again */

/* Four values of a line: vector r if `vectors`, and else values a team apart. Past the end they are -inf. */
INLINE float4 logits_at(global const float *x, index_t at, index_t stride, index_t rows, index_t k, Team team, int vectors) {
    const index_t r = team.member + k * team.size * (vectors ? 1 : 4);
    if (vectors) return ROW(AS(const float4, x), 0, (float4)-INFINITY);
    return (float4)(ROW(x, 0, -INFINITY), ROW(x, 1, -INFINITY), ROW(x, 2, -INFINITY), ROW(x, 3, -INFINITY));
}

INLINE void put_logits(global float *out, index_t at, index_t stride, index_t size, index_t k, Team team, int vectors, float4 v) {
    const index_t r = team.member + k * team.size * (vectors ? 1 : 4);
#define PUT(p, k, value) if (r + k * team.size < size) (p)[at + (r + k * team.size) * stride] = value
    if (vectors) {
        PUT(AS(float4, out), 0, v);
    } else {
        PUT(out, 0, v.x);
        PUT(out, 1, v.y);
        PUT(out, 2, v.z);
        PUT(out, 3, v.w);
    }
}

/* With `vectors`, `size` counts float4s. Each member has `steps` vectors. */
INLINE void softmax_line(global float *out, global const float *x, local float *tops,
                         local float *totals, index_t at, index_t stride, index_t rows, index_t steps, Team team,
                         int vectors, int logarithm) {
#define LOGITS(k) logits_at(x, at, stride, rows, k, team, vectors)
#define PLUS(a, b) (a + b)
    /* fmax drops a NaN, but the sum brings it back. */
    float4 kept[KEPT], high = -INFINITY, sum = 0, lost = 0;
#pragma unroll
    for (int k = 0; k < KEPT; k++) kept[k] = LOGITS(k), high = fmax(high, kept[k]);
    for (index_t k = KEPT; k < steps; k++) high = fmax(high, LOGITS(k));
    float top = fmax(fmax(high.x, high.y), fmax(high.z, high.w));
    TEAM_COMBINE(team, tops, top, fmax);
#pragma unroll
    for (int k = 0; k < KEPT; k++) {
        const float4 power = exp(kept[k] - top);
        sum += power, kept[k] = logarithm ? kept[k] - top : power;
    }
    for (index_t k = KEPT; k < steps; k++) {
        const float4 term = exp(LOGITS(k) - top) - lost, next = sum + term;
        lost = (next - sum) - term, sum = next;
    }
    float total = (sum.x + sum.y) + (sum.z + sum.w);
    TEAM_COMBINE(team, totals, total, PLUS);
    const float scale = logarithm ? 1 : 1 / total, offset = logarithm ? -log(total) : 0;
#pragma unroll
    for (int k = 0; k < KEPT; k++) put_logits(out, at, stride, rows, k, team, vectors, kept[k] * scale + offset);
    for (index_t k = KEPT; k < steps; k++) {
        const float4 shifted = LOGITS(k) - top;
        put_logits(out, at, stride, rows, k, team, vectors, (logarithm ? shifted : exp(shifted)) * scale + offset);
    }
}

kernel void softmax(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                    Divisor inner, index_t steps, int shift, int logarithm) {
    local float tops[GROUP], totals[GROUP];
    const index_t stride = value_of(inner);
    const Team team = my_team(shift, stride == 1);
    index_t slab = team.line;
    const index_t column = peel(&slab, inner), rows = team.line < lines ? size : 0;
    softmax_line(out, x, tops, totals, rows ? slab * size * stride + column : 0, stride, rows, steps, team, 0, logarithm);
}

/* The usual case, without the code of the others: rows of float4s that fit the registers. */
kernel void softmax_rows(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                         int shift, int logarithm) {
    local float tops[GROUP], totals[GROUP];
    const Team team = my_team(shift, 1);
    const index_t rows = team.line < lines ? size : 0;
    softmax_line(out, x, tops, totals, rows ? team.line * size : 0, 1, rows, KEPT, team, 1, logarithm);
}
