/* Reductions along the middle axis of (outer, size, inner), and running sums.
 *
 * The axis is cut into `chunks` of `chunk` values and the output is (outer, chunks, inner), so a long
 * axis takes several passes. The order of additions depends on the shape alone. */
#include "shared/elements.cl"
#include "reduce/teams.cl"

/* These match tensorkit/backends/opencl/reduce.py. */
enum { SUM, PRODUCT, MAXIMUM, MINIMUM };
enum { SCALARS, ROW_VECTORS, COLUMN_VECTORS };

INLINE float4 combine(int op, float4 a, float4 b) {
    return op == SUM ? a + b : op == PRODUCT ? a * b : op == MAXIMUM ? MAX_NAN(a, b) : MIN_NAN(a, b);
}

/* One member's share of `rows` rows, `stride` apart. Four loads are in flight at a time. */
INLINE float4 share(int op, global const float *x, index_t at, index_t stride, index_t rows, Team team, int vectors) {
    const float none = op == SUM ? 0 : op == PRODUCT ? 1 : op == MAXIMUM ? -INFINITY : INFINITY;
    float4 total = none;
#define VECTOR(k) ROW(AS(const float4, x), k, (float4)none)
    if (vectors)
        for (index_t r = team.member; r < rows; r += 4 * team.size)
            total = combine(op, total, combine(op, combine(op, VECTOR(0), VECTOR(1)), combine(op, VECTOR(2), VECTOR(3))));
    else
        for (index_t r = team.member; r < rows; r += 4 * team.size)
            total = combine(op, total, (float4)(ROW(x, 0, none), ROW(x, 1, none), ROW(x, 2, none), ROW(x, 3, none)));
    return total;
}

/* With vectors, `size` or `inner` counts float4s. */
kernel void reduce_floats(global float *restrict out, global const float *restrict x, index_t lines, index_t size,
                          Divisor inner, Divisor chunks, index_t chunk, int shift, int op, int form, float divisor) {
    local float4 shared[GROUP];
    const index_t stride = value_of(inner);
    const Team team = my_team(shift, stride == 1);
    index_t slab = team.line;
    const index_t column = peel(&slab, inner), start = peel(&slab, chunks) * chunk;
    const index_t rows = team.line < lines ? min(chunk, size - start) : 0, at = rows ? (slab * size + start) * stride + column : 0;
    float4 total = op == SUM ? share(SUM, x, at, stride, rows, team, form) : share(op, x, at, stride, rows, team, form);
#define COMBINE(a, b) combine(op, a, b)
    TEAM_COMBINE(team, shared, total, COMBINE);
    if (team.member || !rows) return;
    if (form == COLUMN_VECTORS) {
        AS(float4, out)[team.line] = total / divisor;
    } else {
        total = combine(op, total, total.zwxy);
        out[team.line] = combine(op, total, total.yxwz).x / divisor;
    }
}

INLINE long combine_integers(int op, long a, long b) {
    return op == SUM ? (long)((ulong)a + (ulong)b) : op == PRODUCT ? (long)((ulong)a * (ulong)b) : op == MAXIMUM ? max(a, b) : min(a, b);
}

/* An integer that is largest for the first NaN, or else for the first of the values that are best.
 * Its low half is the complement of the position. */
INLINE long ranking(global const void *x, index_t i, int type, index_t position, int lowest) {
    int order;
    if (type == F32) {
        const int bits = AS(const int, x)[i], magnitude = bits & INT_MAX;
        order = magnitude > 0x7F800000 ? INT_MAX : (bits < 0) != lowest ? -magnitude : magnitude;
    } else {
        order = (int)integer_at(x, i, type) ^ -lowest;
    }
    return upsample(order, ~(uint)position);
}

/* Also finds positions, as the maximum of rankings. `ranks` is 1 or 2 in the first pass of an argmax
 * or an argmin, and `unranks` is set in the last. */
kernel void reduce_integers(global void *restrict out, global const void *restrict x, index_t lines, index_t size,
                            Divisor inner, Divisor chunks, index_t chunk, int shift, int op, int2 types, float divisor,
                            int ranks, int unranks) {
    local long shared[GROUP];
    const index_t stride = value_of(inner);
    const Team team = my_team(shift, stride == 1);
    index_t slab = team.line;
    const index_t column = peel(&slab, inner), start = peel(&slab, chunks) * chunk;
    const index_t rows = team.line < lines ? min(chunk, size - start) : 0;
    long total = op == SUM ? 0 : op == PRODUCT ? 1 : op == MAXIMUM ? LONG_MIN : LONG_MAX;
    for (index_t r = start + team.member; r < start + rows; r += team.size) {
        const index_t i = (slab * size + r) * stride + column;
        total = combine_integers(op, total, ranks ? ranking(x, i, types.x, r, ranks == 2) : integer_at(x, i, types.x));
    }
#define COMBINE_INTEGERS(a, b) combine_integers(op, a, b)
    TEAM_COMBINE(team, shared, total, COMBINE_INTEGERS);
    if (team.member || !rows) return;
    if (types.y == F32) AS(float, out)[team.line] = (float)total / divisor;
    else put_integer(out, team.line, unranks ? ~total : total, types.y);
}

/* An item runs along one whole line. */
kernel void scan(global void *restrict out, global const void *restrict x, index_t lines, index_t size, Divisor inner,
                 int op, int2 types, int exclusive, int reverse) {
    index_t slab = get_global_id(0);
    if (slab >= lines) return;
    const index_t stride = value_of(inner), column = peel(&slab, inner);
    float total = op == PRODUCT, lost = 0;
    long whole = op == PRODUCT;
    for (index_t r = 0; r < size; r++) {
        const index_t i = (slab * size + (reverse ? size - 1 - r : r)) * stride + column;
        if (types.x == F32) {
            const float before = total;
            if (op == SUM) add_exactly(&total, &lost, AS(const float, x)[i]);
            else total *= AS(const float, x)[i];
            AS(float, out)[i] = exclusive ? before : total;
        } else {
            const long before = whole;
            whole = combine_integers(op, whole, integer_at(x, i, types.x));
            put_integer(out, i, exclusive ? before : whole, types.y);
        }
    }
}
