/* Reducing integers, bools and doubles, in the passes that float_reduce.c describes. */
#define TK_DOUBLES
#include "kernels/elementwise/casts.h"
#include "runtime/parallel.h"
#include "simd/real.h"

TK_PARAMS(reduce_params, op, type, out_type, outer, size, inner, chunk, fold, divisor, squares);
TK_BUFFERS(reduce_buffers,
    TK_TYPED(out_type) *out;
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

enum { STRIP = TK_FOLDED_ROW, BLOCK = 32, BAND = 8, SHORT_SLAB = 128 };

/* A total is just wide enough for the rows of one chunk that share it. */
typedef struct {
    i64 total_type;
    /* totals[i] = the combination of x[r * stride + i] over the rows, and of its old value unless `fresh`. */
    void (*rows)(void *totals, const void *x, i64 rows, i64 stride, i64 width, int fresh);
    /* The same for `slabs` contiguous blocks of rows. */
    void (*slabs)(void *totals, const void *x, i64 slabs, i64 rows, i64 width);
    /* The total of one contiguous line, or NULL if totals are too narrow for that. */
    void (*line)(void *total, const void *x, i64 n);
} reducer;

#define SLABS(name, T, Total, READ, COMBINE)                                                                        \
    static void name##_slabs(void *restrict results, const void *restrict values, i64 slabs, i64 rows, i64 width) { \
        for (i64 i = 0; i < width; i++)                                                                             \
            for (i64 slab = 0; slab < slabs; slab++) {                                                              \
                const T *line = (const T *)values + slab * rows * width + i;                                        \
                Total total = READ(*line);                                                                          \
                for (i64 r = 1; r < rows; r++) total = (Total)COMBINE(total, READ(line[r * width]));                \
                ((Total *)results)[slab * width + i] = total;                                                       \
            }                                                                                                       \
    }

/* Compilers vectorise loops whose length is a known multiple of the lanes. */
#define INTEGERS(name, T, Total, total_type, READ, COMBINE, identity, has_line)                                                          \
    static void name##_rows(void *restrict results, const void *restrict values, i64 rows, i64 stride, i64 width, int fresh) {           \
        const i64 whole = width & -BLOCK;                                                                                                \
        Total *totals = results;                                                                                                         \
        for (i64 i = 0; fresh && i < whole; i += BLOCK)                                                                                  \
            for (int j = 0; j < BLOCK; j++) (totals + i)[j] = identity;                                                                  \
        for (i64 i = whole; fresh && i < width; i++) totals[i] = identity;                                                               \
        for (i64 r = 0; r < rows; r += 2) {                                                                                              \
            const T *x = (const T *)values + r * stride, *next = x + stride * (r + 1 < rows);                                            \
            if (r + 1 < rows)                                                                                                            \
                for (i64 i = 0; i < whole; i++) totals[i] = (Total)COMBINE(totals[i], (Total)COMBINE((Total)READ(x[i]), READ(next[i]))); \
            else                                                                                                                         \
                for (i64 i = 0; i < whole; i++) totals[i] = (Total)COMBINE(totals[i], READ(x[i]));                                       \
            for (i64 k = r; k < tk_min(r + 2, rows); k++, x = next)                                                                      \
                for (i64 i = whole; i < width; i++) totals[i] = (Total)COMBINE(totals[i], READ(x[i]));                                   \
        }                                                                                                                                \
    }                                                                                                                                    \
    static void name##_line(void *result, const void *values, i64 n) {                                                                   \
        const i64 whole = n & -(sizeof(T) == 1 ? 32 : (i64)(64 / sizeof(T)));                                                            \
        const T *x = values;                                                                                                             \
        enum { WAYS = sizeof(T) == 8 ? 8 : 1 }; /* too few lanes for a compiler to bother */                                             \
        Total totals[WAYS];                                                                                                              \
        for (int j = 0; j < WAYS; j++) totals[j] = identity;                                                                             \
        for (i64 i = 0; i < whole; i += WAYS)                                                                                            \
            TK_UNROLL for (int j = 0; j < WAYS; j++) totals[j] = (Total)COMBINE(totals[j], READ(x[i + j]));                              \
        Total total = totals[0];                                                                                                         \
        for (int j = 1; j < WAYS; j++) total = (Total)COMBINE(total, totals[j]);                                                         \
        for (i64 i = whole; i < n; i++) total = (Total)COMBINE(total, READ(x[i]));                                                       \
        *(Total *)result = total;                                                                                                        \
    }                                                                                                                                    \
    SLABS(name, T, Total, READ, COMBINE)                                                                                                 \
    static const reducer name = {total_type, name##_rows, name##_slabs, has_line ? name##_line : NULL}

/* Compilers may not reorder a sum of doubles, so these are in the vector words. */
#define DOUBLES(name, READ, COMBINE, VECTOR_READ, vector_combine, identity)                                       \
    static void name##_rows(void *results, const void *values, i64 rows, i64 stride, i64 width, int fresh) {      \
        const double *x = values;                                                                                 \
        double *totals = results;                                                                                 \
        i64 i = 0;                                                                                                \
        for (; i + VL <= width; i += VL) {                                                                        \
            vf band = VECTOR_READ(vf_load(x + i));                                                                \
            for (i64 r = 1; r < rows; r++) band = vector_combine(band, VECTOR_READ(vf_load(x + r * stride + i))); \
            vf_store(totals + i, fresh ? band : vector_combine(vf_load(totals + i), band));                       \
        }                                                                                                         \
        for (; i < width; i++) {                                                                                  \
            double band = READ(x[i]);                                                                             \
            for (i64 r = 1; r < rows; r++) band = COMBINE(band, READ(x[r * stride + i]));                         \
            totals[i] = fresh ? band : COMBINE(totals[i], band);                                                  \
        }                                                                                                         \
    }                                                                                                             \
    static void name##_line(void *result, const void *values, i64 n) {                                            \
        const double *x = values;                                                                                 \
        vf total = vf_splat(identity);                                                                            \
        i64 i = 0;                                                                                                \
        while (i + 4 * VL <= n) {                                                                                 \
            vf a = vf_splat(identity), b = a, c = a, d = a;                                                       \
            for (const i64 stop = tk_min(n, i + 128 * VL); i + 4 * VL <= stop; i += 4 * VL) {                     \
                a = vector_combine(a, VECTOR_READ(vf_load(x + i)));                                               \
                b = vector_combine(b, VECTOR_READ(vf_load(x + i + VL)));                                          \
                c = vector_combine(c, VECTOR_READ(vf_load(x + i + 2 * VL)));                                      \
                d = vector_combine(d, VECTOR_READ(vf_load(x + i + 3 * VL)));                                      \
            }                                                                                                     \
            total = vector_combine(total, vector_combine(vector_combine(a, b), vector_combine(c, d)));            \
        }                                                                                                         \
        for (; i + VL <= n; i += VL) total = vector_combine(total, VECTOR_READ(vf_load(x + i)));                  \
        double lanes[VL];                                                                                         \
        vf_store(lanes, total);                                                                                   \
        for (int k = 1; k < VL; k++) lanes[0] = COMBINE(lanes[0], lanes[k]);                                      \
        for (; i < n; i++) lanes[0] = COMBINE(lanes[0], READ(x[i]));                                              \
        *(double *)result = lanes[0];                                                                             \
    }                                                                                                             \
    SLABS(name, double, double, READ, COMBINE)                                                                    \
    static const reducer name = {TK_F64, name##_rows, name##_slabs, name##_line}

#define AS_IS(v) (v)
#define TRUTH(v) ((v) != 0)
#define SQUARE(v) ((v) * (v))
#define VECTOR_SQUARE(v) vf_mul(v, v)
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER_OR_NAN(a, b) ((b) != (b) ? (b) : LARGER(b, a))
#define SMALLER_OR_NAN(a, b) ((b) != (b) ? (b) : SMALLER(b, a))
#define EXTREMES(name, T, type, lowest, highest)                \
    INTEGERS(max_##name, T, T, type, AS_IS, LARGER, lowest, 1); \
    INTEGERS(min_##name, T, T, type, AS_IS, SMALLER, highest, 1)

INTEGERS(sum_bool, uint8_t, uint16_t, TK_U16, TRUTH, ADD, 0, 0);
INTEGERS(sum_u8, uint8_t, uint16_t, TK_U16, AS_IS, ADD, 0, 0);
INTEGERS(sum_u16, uint16_t, int32_t, TK_I32, AS_IS, ADD, 0, 0);
INTEGERS(sum_i16, int16_t, int32_t, TK_I32, AS_IS, ADD, 0, 0);
INTEGERS(sum_i32, int32_t, i64, TK_I64, AS_IS, ADD, 0, 1);
INTEGERS(sum_i64, uint64_t, uint64_t, TK_I64, AS_IS, ADD, 0, 1);
INTEGERS(product_i64, uint64_t, uint64_t, TK_I64, AS_IS, MULTIPLY, 1, 1);
EXTREMES(u8, uint8_t, TK_U8, 0, UINT8_MAX);
EXTREMES(u16, uint16_t, TK_U16, 0, UINT16_MAX);
EXTREMES(i16, int16_t, TK_I16, INT16_MIN, INT16_MAX);
EXTREMES(i32, int32_t, TK_I32, INT32_MIN, INT32_MAX);
EXTREMES(i64, i64, TK_I64, INT64_MIN, INT64_MAX);
DOUBLES(sum_f64, AS_IS, ADD, AS_IS, vf_add, 0);
DOUBLES(squares_f64, SQUARE, ADD, VECTOR_SQUARE, vf_add, 0);
DOUBLES(max_f64, AS_IS, LARGER_OR_NAN, AS_IS, vf_max_nan, -INFINITY);
DOUBLES(min_f64, AS_IS, SMALLER_OR_NAN, AS_IS, vf_min_nan, INFINITY);

#define BY_TYPE(op) \
    [TK_U8] = &op##_u8, [TK_U16] = &op##_u16, [TK_I16] = &op##_i16, [TK_I32] = &op##_i32, [TK_I64] = &op##_i64, [TK_F64] = &op##_f64
static const reducer *const reducers[][TK_DTYPE_COUNT] = {
    [TK_SUM] = {BY_TYPE(sum), [TK_BOOL] = &sum_bool},
    [TK_PRODUCT] = {[TK_I64] = &product_i64},
    [TK_MAXIMUM] = {BY_TYPE(max), [TK_BOOL] = &max_u8},
    [TK_MINIMUM] = {BY_TYPE(min), [TK_BOOL] = &min_u8},
};

typedef struct {
    const reduce_params *p;
    char *out;
    const char *x;
} reduce_job;

typedef struct {
    i64 results[STRIP], totals[STRIP], wide[STRIP];
    double means[STRIP];
} reduce_scratch;

static void store_results(const reduce_job *job, i64 at, reduce_scratch *s, i64 type, i64 n) {
    const reduce_params *p = job->p;
    char *out = job->out + at * type_bytes(p->out_type);
    if (p->divisor == 1) {
        tk_convert(out, p->out_type, s->results, type, n, 0);
        return;
    }
    tk_convert(s->means, TK_F64, s->results, type, n, 0);
    for (i64 i = 0; i < n; i += 4) {
        for (i64 j = n; j < i + 4; j++) s->means[j] = 0;
        for (int j = 0; j < 4; j++) (s->means + i)[j] /= (double)p->divisor;
    }
    tk_convert(out, p->out_type, s->means, TK_F64, n, 0);
}

static void reduce_slabs(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const reducer *t = p->squares ? &squares_f64 : reducers[p->op][p->type];
    reduce_scratch *s = scratch;
    for (i64 slab = begin; slab < end; slab += STRIP / p->inner) {
        const i64 slabs = tk_min(STRIP / p->inner, end - slab);
        t->slabs(s->results, job->x + slab * p->size * p->inner * type_bytes(p->type), slabs, p->size, p->inner);
        store_results(job, slab * p->inner, s, t->total_type, slabs * p->inner);
    }
}

static void combine_rows(const reducer *t, void *totals, const char *x, i64 bytes, i64 rows, i64 stride, i64 width) {
    for (i64 r = 0; r < rows; r += BAND) t->rows(totals, x + r * stride * bytes, tk_min(BAND, rows - r), stride, width, !r);
}

/* Combines the `fold` rows in the totals into one, of `type`. */
static void unfold(void *out, const reduce_params *p, reduce_scratch *s, i64 total_type, i64 type, i64 fold) {
    const reducer *t = reducers[p->op][type];
    char *totals = (char *)s->totals;
    if (type != total_type) tk_convert(totals = (char *)s->wide, type, s->totals, total_type, fold * p->inner, 0);
    for (; fold % 2 == 0 && fold / 2 * p->inner >= BLOCK; fold /= 2)
        t->rows(totals, totals + fold / 2 * p->inner * type_bytes(type), 1, 0, fold / 2 * p->inner, 0);
    t->slabs(out, totals, 1, fold, p->inner);
}

/* Rows that are too short to fill the lanes are taken `fold` at a time, as one longer row. */
static void reduce_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const reducer *t = p->squares ? &squares_f64 : reducers[p->op][p->type];
    const i64 chunks = tk_ceil_div(p->size, p->chunk), strips = tk_ceil_div(p->inner, STRIP), inner = p->inner;
    const i64 bytes = type_bytes(p->type), type = p->fold > 1 && p->op == TK_SUM && p->type != TK_F64 ? TK_I64 : t->total_type;
    i64 column = begin % strips * STRIP, start = begin / strips % chunks * p->chunk, slab = begin / strips / chunks;
    i64 stored = begin / strips * inner + column, held = 0;
    reduce_scratch *s = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 rows = tk_min(p->chunk, p->size - start), width = tk_min(STRIP, inner - column);
        const char *x = job->x + ((slab * p->size + start) * inner + column) * bytes;
        if (held + width > STRIP) {
            store_results(job, stored, s, type, held);
            stored += held;
            held = 0;
        }
        char *results = (char *)s->results + held * type_bytes(type);
        if (inner == 1 && t->line) {
            t->line(results, x, rows);
        } else if (p->fold > 1) {
            const i64 fold = tk_min(p->fold, rows), whole = rows / fold, wide = fold * inner;
            combine_rows(t, s->totals, x, bytes, whole, wide, wide);
            if (rows > whole * fold) t->rows(s->totals, x + whole * wide * bytes, 1, 0, rows * inner - whole * wide, 0);
            unfold(results, p, s, t->total_type, type, fold);
        } else {
            combine_rows(t, results, x, bytes, rows, inner, width);
        }
        held += width;
        if ((column += width) < inner) continue;
        column = 0;
        if ((start += rows) == p->size) {
            start = 0;
            slab++;
        }
    }
    store_results(job, stored, s, type, held);
}

/* `fold * inner` is at most STRIP if `fold` is above 1, and `chunk` at most TK_CHUNK_ROWS `fold`. */
static int reduce_plain(const void *params, const void *buffers) {
    const reduce_params *p = params;
    const reduce_buffers *b = buffers;
    const reduce_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size * p->inner <= SHORT_SLAB && p->inner < BLOCK)
        return tk_parallel_for(p->outer, tk_grain(p->size * p->inner), sizeof(reduce_scratch), reduce_slabs, &job);
    const i64 items = p->outer * tk_ceil_div(p->size, p->chunk) * tk_ceil_div(p->inner, STRIP);
    const i64 grain = tk_grain(tk_min(p->chunk, p->size) * tk_min(p->inner, STRIP) * (1 + type_bytes(p->type)) / 8);
    return tk_parallel_for(items, grain, sizeof(reduce_scratch), reduce_columns, &job);
}

TK_PARAMS(search_params, op, outer, size);
TK_BUFFERS(search_buffers,
    uint8_t *out TK_LENGTH(outer);
    const uint8_t *x TK_LENGTH(outer * size););

typedef struct {
    const search_params *p;
    const search_buffers *b;
} search_job;

static void search_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const search_job *job = context;
    const size_t size = (size_t)job->p->size;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        const uint8_t *x = job->b->x + row * job->p->size;
        /* Bytes that all equal their neighbours are all the first. */
        job->b->out[row] = job->p->op == TK_MINIMUM ? !memchr(x, 0, size) : *x || memcmp(x, x + 1, size - 1);
    }
}

/* `all` or `any` of contiguous rows of bools, each of which stops at the first value that decides it. */
static int search_bools(const void *params, const void *buffers) {
    const search_job job = {.p = params, .b = buffers};
    return tk_parallel_for(job.p->outer, tk_grain(job.p->size / 16), 0, search_rows, &job);
}

TK_EXPORT(reduce_plain, TK_KERNEL(reduce_plain, reduce_params, reduce_buffers),
          TK_KERNEL(search_bools, search_params, search_buffers));
