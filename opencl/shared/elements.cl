/* Reading and writing tensors whose dtype and rank are known only at run time. Every item of a
 * launch takes the same branches, which costs a GPU little, and one program serves all dtypes.
 * The host defines their codes: F32, U8, U16, I32, BOOL, I16 and I64. */

typedef PASTE(index_t, 4) index4;

#define AS(type, p) ((global type *)(p))

/* Element i of any integer dtype. */
INLINE long integer_at(global const void *x, index_t i, int type) {
    switch (type) {
    case U8: return AS(const uchar, x)[i];
    case U16: return AS(const ushort, x)[i];
    case I32: return AS(const int, x)[i];
    case BOOL: return AS(const uchar, x)[i] != 0;
    case I16: return AS(const short, x)[i];
    default: return AS(const long, x)[i];
    }
}

/* Narrow dtypes wrap. */
INLINE void put_integer(global void *out, index_t i, long value, int type) {
    switch (type) {
    case F32: AS(float, out)[i] = (float)value; break;
    case U8: AS(uchar, out)[i] = (uchar)value; break;
    case U16:
    case I16: AS(ushort, out)[i] = (ushort)value; break;
    case I32: AS(uint, out)[i] = (uint)value; break;
    case BOOL: AS(uchar, out)[i] = value != 0; break;
    default: AS(long, out)[i] = value;
    }
}

/* A statement for the type `Unit` that has this many bytes. */
#define FOR_UNIT(bytes, Unit, statement)               \
    switch (bytes) {                                   \
    case 1: { typedef uchar Unit; statement; } break;  \
    case 2: { typedef ushort Unit; statement; } break; \
    case 4: { typedef uint Unit; statement; } break;   \
    case 8: { typedef uint2 Unit; statement; } break;  \
    default: { typedef uint4 Unit; statement; }        \
    }

/* Where a flat index lies in each of up to four strided tensors. `axes` holds, from the fastest axis
 * on, the size as a Divisor and the four strides as longs. */
INLINE index4 offsets_of(index_t flat, global const long2 *axes, int rank) {
    index4 at = 0;
    for (int axis = 0; axis < rank; axis++, axes += 3) {
        const index_t place = axis + 1 < rank ? divmod(&flat, as_uint4(axes[0])) : flat;
        at += place * PASTE(convert_, PASTE(index_t, 4))((long4)(axes[1], axes[2]));
    }
    return at;
}

/* Adds to a float sum without drift, by Kahan's method. `lost` starts at 0. */
INLINE void add_compensated(float *sum, float *lost, float value) {
    const float term = value - *lost, next = *sum + term;
    *lost = isfinite(next) ? (next - *sum) - term : 0;
    *sum = next;
}
