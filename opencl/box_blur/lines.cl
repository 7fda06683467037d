/* What the box blurs share. They work along the middle axis of [outer, size, inner], and an item has one
 * segment of one line, so neighbouring items read neighbouring values. geometry/box_blur.py explains `taps`,
 * `repeats` and `sources`. */

typedef struct {
    int size, taps, repeats, segment;
} BoxAxis;

typedef struct {
    index_t start, stride; /* of the line */
    int first, end;        /* the outputs */
} Segment;

INLINE Segment segment_of(index_t item, Divisor inner, Divisor segments, int size, int length) {
    const index_t column = divmod(&item, inner);
    const int first = divmod(&item, segments) * length;
    const Segment segment = {item * size * value_of(inner) + column, value_of(inner), first, min(first + length, size)};
    return segment;
}

#define SOME_UNROLLED _Pragma("unroll 8") /* keeps several reads in flight */
