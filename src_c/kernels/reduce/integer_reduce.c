/* Sums, maxima and minima of integers and bools, in the passes that float_reduce.c describes. */
#include "runtime/parallel.h"

TK_PARAMS(reduce_params, op, type, out_type, outer, size, inner, chunk, fold, divisor);
TK_BUFFERS(reduce_buffers,
    TK_TYPED(out_type) *out;
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

enum { STRIP = TK_FOLDED_ROW, BLOCK = 32, SHORT_SLAB = 128 };

/* A total is just wide enough for the rows of one chunk that share it. */
typedef struct {
    i64 bytes;
    /* totals[i] = the combination of x[r * stride + i] over the rows, and of its old value unless `fresh`. */
    void (*rows)(void *totals, const void *x, i64 rows, i64 stride, i64 width, int fresh);
    /* The same for `slabs` contiguous blocks of rows, giving int64, from inputs and from totals. */
    void (*slabs)(i64 *out, const void *x, i64 slabs, i64 rows, i64 width);
    void (*totals)(i64 *out, const void *x, i64 slabs, i64 rows, i64 width);
} reducer;

#define SLABS(name, T, READ, COMBINE)                                               \
    static void name(i64 *out, const void *values, i64 slabs, i64 rows, i64 width) { \
        const T *x = values;                                                        \
        for (i64 slab = 0; slab < slabs; slab++, x += rows * width)                 \
            for (i64 i = 0; i < width; i++) {                                       \
                i64 total = READ(x[i]);                                             \
                for (i64 r = 1; r < rows; r++) total = COMBINE(total, READ(x[r * width + i])); \
                *out++ = total;                                                     \
            }                                                                       \
    }

/* The inner loops' fixed length lets compilers vectorise them. */
#define REDUCER(name, T, Total, READ, COMBINE)                                                      \
    static void name##_row(Total *restrict totals, const T *restrict x, i64 width, int fresh) {     \
        i64 i = 0;                                                                                  \
        for (; fresh && i + BLOCK <= width; i += BLOCK)                                             \
            for (int j = 0; j < BLOCK; j++) (totals + i)[j] = READ((x + i)[j]);                     \
        for (; i + BLOCK <= width; i += BLOCK)                                                      \
            for (int j = 0; j < BLOCK; j++) (totals + i)[j] = (Total)COMBINE((totals + i)[j], READ((x + i)[j])); \
        for (; i < width; i++) totals[i] = fresh ? (Total)READ(x[i]) : (Total)COMBINE(totals[i], READ(x[i])); \
    }                                                                                               \
    static void name##_rows(void *totals, const void *x, i64 rows, i64 stride, i64 width, int fresh) { \
        for (i64 r = 0; r < rows; r++) name##_row(totals, (const T *)x + r * stride, width, fresh && !r); \
    }                                                                                               \
    SLABS(name##_slabs, T, READ, COMBINE)                                                           \
    SLABS(name##_totals, Total, AS_IS, COMBINE)                                                     \
    static const reducer name = {sizeof(T), name##_rows, name##_slabs, name##_totals}

#define AS_IS(v) (v)
#define TRUTH(v) ((v) != 0)
#define ADD(a, b) (i64)((uint64_t)(a) + (uint64_t)(b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

REDUCER(sum_u8, uint8_t, uint16_t, AS_IS, ADD);
REDUCER(sum_u16, uint16_t, uint32_t, AS_IS, ADD);
REDUCER(sum_i32, int32_t, i64, AS_IS, ADD);
REDUCER(sum_bool, uint8_t, uint16_t, TRUTH, ADD);
REDUCER(sum_i64, i64, i64, AS_IS, ADD);
REDUCER(max_u8, uint8_t, uint8_t, AS_IS, LARGER);
REDUCER(max_u16, uint16_t, uint16_t, AS_IS, LARGER);
REDUCER(max_i32, int32_t, int32_t, AS_IS, LARGER);
REDUCER(min_u8, uint8_t, uint8_t, AS_IS, SMALLER);
REDUCER(min_u16, uint16_t, uint16_t, AS_IS, SMALLER);
REDUCER(min_i32, int32_t, int32_t, AS_IS, SMALLER);

static const reducer *const reducers[][TK_DTYPE_COUNT] = {
    [TK_SUM] = {[TK_U8] = &sum_u8, [TK_U16] = &sum_u16, [TK_I32] = &sum_i32, [TK_BOOL] = &sum_bool, [TK_I64] = &sum_i64},
    [TK_MAXIMUM] = {[TK_U8] = &max_u8, [TK_U16] = &max_u16, [TK_I32] = &max_i32, [TK_BOOL] = &max_u8},
    [TK_MINIMUM] = {[TK_U8] = &min_u8, [TK_U16] = &min_u16, [TK_I32] = &min_i32, [TK_BOOL] = &min_u8},
};

typedef struct {
    const reduce_params *p;
    void *out;
    const char *x;
} reduce_job;

static void store_results(const reduce_job *job, i64 at, const i64 *results, i64 n) {
    const i64 type = job->p->out_type;
    const double divisor = (double)job->p->divisor;
#define STORE(T, value) for (i64 i = 0; i < n; i++) ((T *)job->out)[at + i] = (T)(value)
    if (type == TK_F32) STORE(float, (double)results[i] / divisor);
    else if (type == TK_U8) STORE(uint8_t, results[i]);
    else if (type == TK_U16) STORE(uint16_t, results[i]);
    else if (type == TK_I32) STORE(uint32_t, results[i]);
    else if (type == TK_BOOL) STORE(uint8_t, results[i] != 0);
    else STORE(i64, results[i]);
#undef STORE
}

static void reduce_slabs(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const reducer *t = reducers[p->op][p->type];
    for (i64 slab = begin; slab < end; slab += STRIP / p->inner) {
        const i64 slabs = tk_min(STRIP / p->inner, end - slab);
        t->slabs(scratch, job->x + slab * p->size * p->inner * t->bytes, slabs, p->size, p->inner);
        store_results(job, slab * p->inner, scratch, slabs * p->inner);
    }
}

/* Rows that are too short to fill the lanes are taken `fold` at a time, as one longer row. */
static void reduce_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const reducer *t = reducers[p->op][p->type];
    const i64 chunks = tk_ceil_div(p->size, p->chunk), strips = tk_ceil_div(p->inner, STRIP), inner = p->inner;
    i64 *results = scratch, *totals = results + STRIP;
    for (i64 item = begin; item < end; item++) {
        const i64 piece = item / strips, column = item % strips * STRIP, start = piece % chunks * p->chunk;
        const i64 rows = tk_min(p->chunk, p->size - start), width = tk_min(STRIP, inner - column);
        const i64 fold = tk_min(p->fold, rows), whole = rows / fold;
        const char *x = job->x + ((piece / chunks * p->size + start) * inner + column) * t->bytes;
        t->rows(totals, x, whole, fold * inner, fold * width, 1);
        if (rows > whole * fold) t->rows(totals, x + whole * fold * inner * t->bytes, 1, 0, (rows - whole * fold) * width, 0);
        t->totals(results, totals, 1, fold, width);
        store_results(job, piece * inner + column, results, width);
    }
}

/* `fold * inner` is at most STRIP if `fold` is above 1, and `chunk` at most TK_CHUNK_ROWS `fold`. */
static int reduce_integers(const void *params, const void *buffers) {
    const reduce_params *p = params;
    const reduce_buffers *b = buffers;
    const reduce_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size * p->inner <= SHORT_SLAB && p->inner < BLOCK)
        return tk_parallel_for(p->outer, tk_grain(p->size * p->inner), 8 * STRIP, reduce_slabs, &job);
    const i64 items = p->outer * tk_ceil_div(p->size, p->chunk) * tk_ceil_div(p->inner, STRIP);
    const i64 grain = tk_grain(tk_min(p->chunk, p->size) * tk_min(p->inner, STRIP) / 4);
    return tk_parallel_for(items, grain, 16 * STRIP, reduce_columns, &job);
}

TK_EXPORT(reduce_integers, TK_KERNEL(reduce_integers, reduce_params, reduce_buffers));
