/* A fused kernel. tensorkit/backends/opencl/fused/source.py writes its PARAMETERS, OPS and BODY.
 *
 * Every value is a quad: four elements of the domain. They are neighbours if ADJACENT, and else as far apart as
 * a line has lanes. A line is a row or a part of one, and without rows it is what one work-group does.
 * An item takes QUADS quads at a time, and starts all their loads before it uses any.
 * Buffers are padded to 16 bytes, so the last aligned quad may be read and written whole. */
#include "shared/elements.cl"
#include "reduce/segments.cl"

#pragma OPENCL FP_CONTRACT OFF

#include "shared/float_rows.cl"

/* ptxas may join a plain product and a plain sum into one rounding, but never an addition that names its own. */
INLINE T plus(T a, T b) {
#if NVIDIA_SM
    float sums[4] = {a.x, a.y, a.z, a.w};
    const float terms[4] = {b.x, b.y, b.z, b.w};
    UNROLLED for (int i = 0; i < 4; i++)
        asm("add.rn.f32 %0, %0, %1;" : "+f"(sums[i]) : "f"(terms[i]));
    return (T)(sums[0], sums[1], sums[2], sums[3]);
#else
    return a + b;
#endif
}

OPS

/* A GPU converts at an eighth of the rate at which it adds. The low bits of 1.5 * 2^23 + n are those of n. */
#define SHIFTER 0x1.8p23f
#define FROM_SHORT(v) (as_float4(convert_int4(v) + as_int(SHIFTER)) - SHIFTER)

INLINE T from_float32(float4 v) { return v; }
INLINE T from_bool(uchar4 v) { return convert_int4(v) != 0 ? (T)1 : (T)0; }
INLINE T from_uint8(uchar4 v) { return FROM_SHORT(v); }
INLINE T from_uint16(ushort4 v) { return FROM_SHORT(v); }
INLINE T from_int16(short4 v) { return FROM_SHORT(v); }
INLINE T from_int32(int4 v) { return convert_float4(v); }

/* Of values that the dtype holds exactly. */
INLINE float4 to_float32(T v) { return v; }
INLINE uchar4 to_bool(T v) { return convert_uchar4((v != 0) & 1); }
INLINE uchar4 to_uint8(T v) { return convert_uchar4(as_uint4(v + SHIFTER)); }
INLINE ushort4 to_uint16(T v) { return convert_ushort4(as_uint4(v + SHIFTER)); }
INLINE short4 to_int16(T v) { return as_short4(to_uint16(v)); }

/* An item's share of a line, in flat indices of the domain. `row` and `last` always exist. */
typedef struct {
    index_t first, end; /* of its first quad, and of the line */
    index_t row, last;  /* the row's first and last element */
    int lanes;
} Share;

INLINE Share share_of_map(index_t count) {
    const int lanes = get_local_size(0);
    const Share share = {4 * ((index_t)get_group_id(0) * lanes * QUADS + (int)get_local_id(0)), count, 0, count - 1,
                         lanes};
    return share;
}

/* A row has `parts` lines of `chunk` elements, of which the last ones may be short or empty. */
INLINE Share share_of_line(const Segment *segment, index_t lines, Divisor parts, index_t chunk, index_t length) {
    index_t row = min(segment->line, lines - 1);
    const index_t start = min(divmod(&row, parts) * chunk, length);
    row *= length;
    const Share share = {row + start + segment->lane * (ADJACENT ? 4 : 1),
                         segment->line < lines ? row + min(start + chunk, length) : 0, row, row + length - 1,
                         segment->size};
    return share;
}

INLINE Segment segment_of_one(void) {
    const Segment segment = {get_global_id(0), 0, 1, 1};
    return segment;
}

#define NEIGHBOURS ((index4)(0, 1, 2, 3))
#define EACH_TURN for (index_t turn = share.first; turn < share.end; turn += 4 * QUADS * share.lanes)
#define ONE_TURN const index_t turn = share.first;
#define EACH_QUAD UNROLLED for (int k = 0; k < QUADS; k++)
#define START (turn + 4 * k * share.lanes)
#define PLACES (START + NEIGHBOURS * (index_t)(ADJACENT ? 1 : share.lanes))
/* A load past the end of a row reads its last elements again, which needs no branch. */
#define SAFE_START min(START, share.last & ~(index_t)3)
#define SAFE_PLACES min(PLACES, (index4)share.last)

INLINE index4 divmod_each(index4 *n, Divisor d) {
    const index4 whole = *n;
    *n = (index4)(quotient(whole.x, d), quotient(whole.y, d), quotient(whole.z, d), quotient(whole.w, d));
    return whole - *n * value_of(d);
}

#define QUAD_AT(type, x, at) AS(const type##4, x)[(at) >> 2]
#define GATHER(type, x, at) (type##4)(x[at.s0], x[at.s1], x[at.s2], x[at.s3])
#define PICK(type, x, at, inside) (type)(inside ? x[at] : 0)
#define GATHER_INSIDE(type, x, at, inside)                                      \
    (type##4)(PICK(type, x, at.s0, inside.s0), PICK(type, x, at.s1, inside.s1), \
              PICK(type, x, at.s2, inside.s2), PICK(type, x, at.s3, inside.s3))

#if ADJACENT
#define PUT(type, out, quad) AS(type##4, out)[START >> 2] = quad
#else
#define PUT(type, out, quad)                           \
    do {                                               \
        const type##4 each = quad;                     \
        const index4 at = PLACES;                      \
        out[at.s0] = each.s0;                          \
        if (at.s1 < share.end) out[at.s1] = each.s1;   \
        if (at.s2 < share.end) out[at.s2] = each.s2;   \
        if (at.s3 < share.end) out[at.s3] = each.s3;   \
    } while (0)
#endif

enum { Sum, Max, Min };

INLINE float identity_of(int op) { return op == Sum ? 0 : op == Max ? -INFINITY : INFINITY; }

INLINE float combine(int op, float a, float b) {
    return op == Sum ? a + b : op == Max ? MAX_NAN(a, b) : MIN_NAN(a, b);
}

/* Takes in the elements of a quad that are before `end`. A sum over many turns is Kahan's. */
INLINE void accumulate(int op, T *total, T *lost, T quad, index4 places, index_t end, bool is_long) {
    quad = convert_int4(places < end) ? quad : (T)identity_of(op);
    if (op != Sum) {
        *total = op == Max ? MAX_NAN(*total, quad) : MIN_NAN(*total, quad);
    } else if (is_long) {
        const T term = quad - *lost, next = *total + term;
        *lost = fabs(next) < INFINITY ? (next - *total) - term : (T)0;
        *total = next;
    } else {
        *total += quad;
    }
}

INLINE float fold(int op, T v) { return combine(op, combine(op, v.x, v.y), combine(op, v.z, v.w)); }

/* Sizes, strides and constants. Those that would overfill the parameters are in a table. */
typedef struct {
    uint words[WORDS];
} Numbers;

kernel void fused(PARAMETERS) {
    BODY
}
