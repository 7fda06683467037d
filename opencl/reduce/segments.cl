/* Sharing the lines of a tensor (outer, size, inner) among work-items.
 *
 * A work-group of GROUP items is split into segments of 1 << shift lanes, and each segment has one line.
 * Neighbouring items read neighbouring memory: they are in one segment if inner is 1, and else in different ones. */

typedef struct {
    index_t line;
    int lane, size, stride; /* `stride` is the distance between lanes within the work-group */
} Segment;

INLINE Segment segment_of(int shift, int is_contiguous) {
    const int id = get_local_id(0), segments = GROUP >> shift;
    Segment segment;
    segment.size = 1 << shift;
    segment.stride = is_contiguous ? 1 : segments;
    segment.lane = is_contiguous ? id & (segment.size - 1) : id >> (popcount(GROUP - 1) - shift);
    segment.line = (index_t)get_group_id(0) * segments + (is_contiguous ? id >> shift : id & (segments - 1));
    return segment;
}

/* In floats, or in float4s if it is read as vectors. */
typedef struct {
    index_t first, stride, length;
} Line;

INLINE float float_at(global const float *x, const Line *line, index_t r, float past_end) {
    return r < line->length ? x[line->first + r * line->stride] : past_end;
}

INLINE float4 vector_at(global const float *x, const Line *line, index_t r, float past_end) {
    return r < line->length ? AS(const float4, x)[line->first + r * line->stride] : (float4)past_end;
}

/* Four values from r on, `step` apart. */
INLINE float4 floats_at(global const float *x, const Line *line, index_t r, int step, float past_end) {
    return (float4)(float_at(x, line, r, past_end), float_at(x, line, r + step, past_end),
                    float_at(x, line, r + 2 * step, past_end), float_at(x, line, r + 3 * step, past_end));
}

/* Leaves in each lane's `value` the reduction of them all by `combine(op, a, b)`. Every item of the
 * work-group must get here. Two rounds of about sqrt(size) reads need fewer barriers than a tree does. */
#define ALL_REDUCE(segment, shared, value, combine, op)                               \
    do {                                                                              \
        const int id = get_local_id(0), leader = id - segment.lane * segment.stride;  \
        const int parts = 1 << (popcount(segment.size - 1) / 2);                      \
        shared[id] = value;                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        if (segment.lane < parts) {                                                   \
            for (int m = parts; m < segment.size; m += parts)                         \
                value = combine(op, value, shared[id + m * segment.stride]);          \
            shared[id] = value;                                                       \
        }                                                                             \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        value = shared[leader];                                                       \
        for (int m = 1; m < parts; m++)                                               \
            value = combine(op, value, shared[leader + m * segment.stride]);          \
    } while (0)

/* The same for a float, in segments whose lanes are neighbours. */
#if NVIDIA_SM >= 30 && GROUP >= 32
INLINE float from_partner(float value, int distance) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(distance));
    return value;
}

/* Each step joins two halves in the same order in both, so that all lanes agree on the sign of a zero. */
#define ROW_REDUCE(segment, shared, value, combine, op)                                        \
    do {                                                                                       \
        const int id = get_local_id(0), leader = (id - segment.lane) / 32;                     \
        UNROLLED for (int distance = 1; distance < 32; distance *= 2) {                        \
            const float other = from_partner(value, distance);                                 \
            if (distance < segment.size)                                                       \
                value = id & distance ? combine(op, other, value) : combine(op, value, other); \
        }                                                                                      \
        if (segment.size > 32) {                                                               \
            if (id % 32 == 0)                                                                  \
                shared[id / 32] = value;                                                       \
            barrier(CLK_LOCAL_MEM_FENCE);                                                      \
            value = shared[leader];                                                            \
            for (int m = 1; m < segment.size / 32; m++)                                        \
                value = combine(op, value, shared[leader + m]);                                \
        }                                                                                      \
    } while (0)
#else
#define ROW_REDUCE ALL_REDUCE
#endif
