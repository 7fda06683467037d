/* Running sums and products along the middle axis of (outer, size, inner). Floats run in doubles. */
#include "runtime/parallel.h"
#include "scaled.h"

TK_PARAMS(scan_params, op, type, outer, size, inner, exclusive, reverse);
TK_BUFFERS(scan_buffers,
    TK_TYPED(type) *out TK_LENGTH(outer * size * inner);
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

enum { STRIP = 512, BLOCK = 8, SHORT_LINE = 32, CHUNK = 2048 };

typedef struct {
    const scan_params *p;
    void *out;
    const void *x;
    i64 first, step; /* from a line's start to where its scan starts, and from there on */
    i64 late, rows;  /* from a value to the result that it first enters, and how many do */
} scan_job;

/* Lines that lie close keep their total in a register, and others run a strip of totals down the rows. */
#define SCAN(name, T, Total, COMBINE, VALUE, block, ...)                                                                         \
    TK_INLINE void name##_row(T *restrict out, const T *restrict x, Total *restrict totals, i64 width) {                         \
        i64 i = 0;                                                                                                               \
        for (; block > 1 && i + block <= width; i += block)                                                                      \
            for (int j = 0; j < block; j++) (out + i)[j] = (T)VALUE((totals + i)[j] = COMBINE((totals + i)[j], (x + i)[j]));     \
        for (; i < width; i++) out[i] = (T)VALUE(totals[i] = COMBINE(totals[i], x[i]));                                          \
    }                                                                                                                            \
    static void name(const void *context, i64 begin, i64 end, void *scratch) {                                                   \
        const scan_job job = *(const scan_job *)context;                                                                         \
        const i64 size = job.p->size, inner = job.p->inner, strips = tk_ceil_div(inner, STRIP);                                  \
        const Total identity = __VA_ARGS__;                                                                                      \
        T *out = job.out;                                                                                                        \
        const T *x = job.x;                                                                                                      \
        const int by_line = inner <= (block > 1 ? 1 : 4);                                                                        \
        for (i64 i = 0; by_line && i < inner; i++)                                                                               \
            for (i64 item = begin; item < end; item++) {                                                                         \
                i64 at = item * size * inner + i + job.first;                                                                    \
                Total total = identity;                                                                                          \
                out[at] = (T)VALUE(identity);                                                                                    \
                for (i64 r = 0; r < job.rows; r++, at += job.step) out[at + job.late] = (T)VALUE(total = COMBINE(total, x[at])); \
            }                                                                                                                    \
        for (i64 item = begin; !by_line && item < end; item++) {                                                                 \
            const i64 column = item % strips * STRIP, width = tk_min(STRIP, inner - column);                                     \
            i64 at = item / strips * size * inner + column + job.first;                                                          \
            for (i64 i = 0; i < width; i++) out[at + i] = (T)VALUE(((Total *)scratch)[i] = identity);                            \
            for (i64 r = 0; r < job.rows; r++, at += job.step) name##_row(out + at + job.late, x + at, scratch, width);          \
        }                                                                                                                        \
    }

#define AS_IS(v) (v)
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define TIMES(a, b) moved_on(a, times((scaled){(a).part, (a).exponent}, b))
#define TIMES_FLOAT(a, b) moved_on(a, times_float((scaled){(a).part, (a).exponent}, b))
SCAN(sum_f32, float, double, ADD, AS_IS, BLOCK, 0)
SCAN(sum_f64, double, double, ADD, AS_IS, BLOCK, 0)
SCAN(sum_i32, uint32_t, uint32_t, ADD, AS_IS, BLOCK, 0)
SCAN(sum_i64, uint64_t, uint64_t, ADD, AS_IS, BLOCK, 0)
SCAN(product_f32, float, running_product, TIMES_FLOAT, running_value, 1, {1, 1, 1, 0})
SCAN(product_f64, double, running_product, TIMES, running_value, 1, {1, 1, 1, 0})
SCAN(plain_product_f64, double, double, MULTIPLY, AS_IS, BLOCK, 1)
SCAN(product_i32, uint32_t, uint32_t, MULTIPLY, AS_IS, 1, 1)
SCAN(product_i64, uint64_t, uint64_t, MULTIPLY, AS_IS, 1, 1)

/* The top bit is set unless a double is normal: its exponent is then all zeros or all ones. */
TK_INLINE uint64_t abnormal(const double *value) {
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    const uint64_t exponent = bits >> 52 & 2047;
    return (exponent - 1) | (2046 - exponent);
}

TK_INLINE int all_normal(const double *values, i64 count) {
    uint64_t lanes[BLOCK] = {0}, signs = 0;
    for (; count >= BLOCK; count -= BLOCK, values += BLOCK)
        for (int j = 0; j < BLOCK; j++) lanes[j] |= abnormal(values + j);
    for (int j = 0; j < BLOCK; j++) signs |= lanes[j] | (j < count ? abnormal(values + j) : 0);
    return !(signs >> 63);
}

/* Short products seldom leave the range of normal doubles, and within it plain ones have the same bits. */
static void short_product_f64(const void *context, i64 begin, i64 end, void *scratch) {
    const scan_job *job = context;
    const i64 size = job->p->size, inner = job->p->inner, strips = tk_ceil_div(inner, STRIP);
    const i64 step = strips > 1 ? 1 : 1 + CHUNK / (size * inner);
    for (; begin < end; begin += step) {
        const i64 items = tk_min(step, end - begin), column = begin % strips * STRIP;
        const double *out = (const double *)job->out + begin / strips * size * inner + column;
        plain_product_f64(job, begin, begin + items, scratch);
        const i64 rows = strips > 1 ? size : 1, count = strips > 1 ? tk_min(STRIP, inner - column) : items * size * inner;
        i64 row = 0;
        while (row < rows && all_normal(out + row * inner, count)) row++;
        if (row < rows) product_f64(job, begin, begin + items, scratch);
    }
}

static int scan(const void *params, const void *buffers) {
    static tk_range_fn *const scans[][TK_DTYPE_COUNT] = {
        [TK_SUM] = {[TK_F32] = sum_f32, [TK_F64] = sum_f64, [TK_I32] = sum_i32, [TK_I64] = sum_i64},
        [TK_PRODUCT] = {[TK_F32] = product_f32, [TK_F64] = product_f64, [TK_I32] = product_i32, [TK_I64] = product_i64},
    };
    const scan_params *p = params;
    const scan_buffers *b = buffers;
    const i64 step = p->reverse ? -p->inner : p->inner, width = tk_min(p->inner, STRIP);
    const scan_job job = {.p = p, .out = b->out, .x = b->x, .first = p->reverse ? (p->size - 1) * p->inner : 0,
                          .step = step, .late = p->exclusive ? step : 0, .rows = p->size - p->exclusive};
    const int is_short = p->op == TK_PRODUCT && p->type == TK_F64 && p->size <= SHORT_LINE;
    return tk_parallel_for(p->outer * tk_ceil_div(p->inner, STRIP), tk_grain(p->size * width), width * (i64)sizeof(running_product),
                           is_short ? short_product_f64 : scans[p->op][p->type], &job);
}

TK_EXPORT(reduce_scan, TK_KERNEL(scan, scan_params, scan_buffers));
