/* The rows of tensorkit/geometry/op_table.py. An item does four neighbouring elements.
 *
 * CASES is the body of a switch over some rows, which work on float4 if FLOATS and else on long4.
 * Buffers are padded to 16 bytes, so the last item may read and write a whole aligned vector. */
#include "shared/elements.cl"
#include "shared/prefetch.cl"

#pragma OPENCL FP_CONTRACT OFF

#if FLOATS
#include "shared/float_rows.cl"
#define TO_T convert_float4

INLINE float value_at(global const void *x, index_t i, int type) {
    return type == F32 ? AS(const float, x)[i] : (float)integer_at(x, i, type);
}
#else
typedef long4 T;
#define TO_T convert_long4
#define WRAP(a, op, b) as_long4(as_ulong4(a) op as_ulong4(b)) /* signed overflow is undefined */
#define value_at integer_at

INLINE T safe(T divisor) { return divisor == 0 || divisor == -1 ? (T)1 : divisor; }

INLINE T floor_mod(T a, T b) {
    const T rest = a % safe(b);
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

INLINE T floor_div(T a, T b) {
    const T down = a / safe(b) - (a % safe(b) != 0 && (a ^ b) < 0 ? (T)1 : (T)0);
    return b == 0 ? (T)0 : b == -1 ? WRAP((T)0, -, a) : down;
}

INLINE T power(T a, T b) {
    T result = b >= 0 || a == 1 || a == -1 ? (T)1 : (T)0;
    for (b = b < 0 ? b & 1 : b; (b.x | b.y | b.z | b.w) != 0; b >>= 1) {
        result = (b & 1) != 0 ? WRAP(result, *, a) : result;
        a = WRAP(a, *, a);
    }
    return result;
}
#endif

/* Elements 4 q to 4 q + 3, of which at least one and at most `left` exist. */
INLINE T vector_at(global const void *x, index_t q, int type, index_t left) {
    if (FLOATS && type == F32) return TO_T(AS(const float4, x)[q]);
    switch (type) {
    case U8: return TO_T(AS(const uchar4, x)[q]);
    case U16: return TO_T(AS(const ushort4, x)[q]);
    case I32: return TO_T(AS(const int4, x)[q]);
    case BOOL: return TO_T(min(AS(const uchar4, x)[q], (uchar)1));
    case I16: return TO_T(AS(const short4, x)[q]);
    default: return TO_T((long4)(AS(const long2, x)[2 * q], AS(const long2, x)[2 * q + (left > 2)]));
    }
}

/* Floats drop their fraction and saturate, and integers wrap. */
INLINE void put_vector(global void *out, index_t q, T v, int type, index_t left) {
#if FLOATS
#define NARROW(to, v) PASTE(PASTE(convert_, to), _sat)(v != v ? (T)0 : v)
#else
#define NARROW(to, v) PASTE(convert_, to)(v)
#endif
    switch (type) {
    case F32: AS(float4, out)[q] = convert_float4(v); break;
    case U8: AS(uchar4, out)[q] = NARROW(uchar4, v); break;
    case U16: AS(ushort4, out)[q] = NARROW(ushort4, v); break;
    case I32: AS(int4, out)[q] = NARROW(int4, v); break;
    case BOOL: AS(char4, out)[q] = convert_char4(v != 0) & (char)1; break;
    case I16: AS(short4, out)[q] = NARROW(short4, v); break;
    default:
        AS(long2, out)[2 * q] = NARROW(long4, v).lo;
        if (left > 2) AS(long2, out)[2 * q + 1] = NARROW(long4, v).hi;
    }
}

/* The dtype of an operand, and how it gives four neighbouring elements of the output. */
typedef struct {
    int type, form;
} Operand;

/* `at` has the offsets of those elements, as far as the form needs them. */
INLINE T load(global const void *x, Operand operand, index_t q, index4 at, index_t left) {
    const int type = operand.type, form = operand.form;
    if (form == CONTIGUOUS || form == ALIGNED_RUNS)
        return vector_at(x, form == CONTIGUOUS ? q : at.s0 / 4, type, left);
    if (form != SCATTERED)
        return (T)value_at(x, at.s0, type);
    return (T)(value_at(x, at.s0, type), value_at(x, at.s1, type), value_at(x, at.s2, type), value_at(x, at.s3, type));
}

/* Four narrow integers an item keep too few bytes in flight, so some items ask for what later ones will read. */
INLINE void fetch_later(global const void *x, Operand operand, index_t q, index_t left) {
    enum { LEAD = 1 << 21 };
    const int type = operand.type, bytes = type == U8 || type == BOOL ? 1 : type == U16 || type == I16 ? 2 : 0;
    if (bytes && operand.form == CONTIGUOUS && left > LEAD)
        fetch_line(AS(const char, x) + (4 * q + LEAD) * bytes);
}

/* A cast has no case: it keeps its operand. */
INLINE T apply(int op, T a, T b, T c) {
    switch (op) { CASES }
    return a;
}

kernel void map(global void *restrict out, global const void *restrict a, global const void *restrict b,
                global const void *restrict c, global const long2 *restrict axes, index_t count, int rank, int op,
                int operands, Operand of_a, Operand of_b, Operand of_c, int hardest_form, int out_type) {
    const index_t q = get_global_id(0), left = count - 4 * q;
    if (left <= 0)
        return;
    if (!FLOATS && q % 8 == 0) {
        fetch_later(a, of_a, q, left);
        fetch_later(b, of_b, q, left);
    }
    index4 first = 0, second = 0, third = 0, fourth = 0; /* each element's offsets in the operands */
    if (hardest_form > ONE_VALUE)
        first = offsets_of(4 * q, axes, rank);
    if (hardest_form == SCATTERED) {
        second = offsets_of(min(4 * q + 1, count - 1), axes, rank);
        third = offsets_of(min(4 * q + 2, count - 1), axes, rank);
        fourth = offsets_of(min(4 * q + 3, count - 1), axes, rank);
    }
    const T x = load(a, of_a, q, (index4)(first.s0, second.s0, third.s0, fourth.s0), left);
    const T y = operands > 1 ? load(b, of_b, q, (index4)(first.s1, second.s1, third.s1, fourth.s1), left) : (T)0;
    const T z = operands > 2 ? load(c, of_c, q, (index4)(first.s2, second.s2, third.s2, fourth.s2), left) : (T)0;
    put_vector(out, q, apply(op, x, y, z), out_type, left);
}
