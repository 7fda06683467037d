/* The dot product of each pair of rows, with no copy in a wider dtype. Integer sums wrap. */
#include "kernels/elementwise/casts.h"
#include "kernels/elementwise/halves.h"
#include "runtime/parallel.h"

/* `b` has as many rows as `a`, or one. */
TK_PARAMS(dots_params, rows, b_rows, size, dtype, out_dtype);
TK_BUFFERS(dots_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(rows);
    const TK_TYPED(dtype) *a TK_LENGTH(rows * size);
    const TK_TYPED(dtype) *b TK_LENGTH(b_rows * size););

typedef struct {
    const dots_params *p;
    const dots_buffers *b;
} dots_job;

enum { BLOCK = 64, LANES = 16, STRETCH = 1024 };

/* `Product` holds a product, and `Part` the sum of a block: the loop that compilers turn into vectors. */
#define INTEGER_DOT(name, T, Product, Part)                                         \
    TK_INLINE uint64_t name(const T *a, const T *b, i64 size) {                     \
        uint64_t total = 0;                                                         \
        for (; size >= BLOCK; size -= BLOCK, a += BLOCK, b += BLOCK) {              \
            Part part = 0;                                                          \
            for (int j = 0; j < BLOCK; j++) part += (Product)a[j] * b[j];           \
            total += (uint64_t)part;                                                \
        }                                                                           \
        for (; size >= LANES; size -= LANES, a += LANES, b += LANES) {              \
            Part part = 0;                                                          \
            for (int j = 0; j < LANES; j++) part += (Product)a[j] * b[j];           \
            total += (uint64_t)part;                                                \
        }                                                                           \
        for (i64 i = 0; i < size; i++) total += (uint64_t)((Product)a[i] * b[i]);   \
        return total;                                                               \
    }
INTEGER_DOT(dot_u8, uint8_t, int32_t, int32_t)
INTEGER_DOT(dot_u16, uint16_t, uint32_t, uint64_t)
INTEGER_DOT(short_dot_i16, int16_t, int32_t, i64)
INTEGER_DOT(dot_u32, uint32_t, uint32_t, uint32_t)
INTEGER_DOT(dot_u64, uint64_t, uint64_t, uint64_t)

/* With BIAS, the sum of two products is unsigned. A lane adds those modulo 2^32, and also their high halves, which
 * tell how often it wrapped. */
TK_INLINE uint64_t dot_i16(const int16_t *a, const int16_t *b, i64 size) {
    enum { BIAS = INT32_MAX, STEP = 2 * VL };
    uint64_t total = 0;
    while (VL > 4 && size >= 4 * BLOCK) {
        const i64 count = tk_min(size / STEP, 1 << 16);
        vi wrapped = vi_splat(0), highs = wrapped;
        for (i64 i = 0; i < count; i++, a += STEP, b += STEP, size -= STEP) {
            const vi pairs = vi_add(vi_dot_i16(vi_load(a), vi_load(b)), vi_splat(BIAS));
            wrapped = vi_add(wrapped, pairs);
            highs = vi_add(highs, vi_shift_right(pairs, 16));
        }
        uint32_t low[VL], high[VL];
        vi_store(low, vi_sub(wrapped, vi_shift_left(highs, 16)));
        vi_store(high, highs);
        for (int j = 0; j < VL; j++) total += ((uint64_t)high[j] << 16) + low[j] - (uint64_t)count * BIAS;
    }
    return total + short_dot_i16(a, b, size);
}

TK_INLINE double add_products(double total, const double *a, const double *b, i64 size) {
    for (i64 i = 0; i < size; i++) total += a[i] * b[i];
    return total;
}

/* Long sums are pairwise. */
static double dot_f64(const double *a, const double *b, i64 size) {
    if (size > STRETCH) {
        const i64 half = tk_round_up(size / 2, LANES);
        return dot_f64(a, b, half) + dot_f64(a + half, b + half, size - half);
    }
    double total = 0;
    if (size >= LANES) {
        double lanes[LANES] = {0};
        for (; size >= LANES; size -= LANES, a += LANES, b += LANES) {
            TK_UNROLL
            for (int j = 0; j < LANES; j++) lanes[j] += a[j] * b[j];
        }
        for (int j = 0; j < LANES; j++) total += lanes[j];
    }
    return add_products(total, a, b, size);
}

TK_INLINE double short_dot_f64(const double *a, const double *b, i64 size) { return add_products(0, a, b, size); }

/* Stretches are added in float, where the products are exact, and their sums in double. */
WITH_HALVES TK_NOINLINE uint16_t dot_f16(const uint16_t *a, const uint16_t *b, i64 size) {
    double total = 0;
    for (i64 i = 0; i < size;) {
        const i64 stop = tk_min(size, i + STRETCH);
        vf evens = vf_zero(), odds = vf_zero();
        for (; i + 2 * VL <= stop; i += 2 * VL) {
            evens = vf_fma(widen_f16(a + i), widen_f16(b + i), evens);
            odds = vf_fma(widen_f16(a + i + VL), widen_f16(b + i + VL), odds);
        }
        for (; i < stop; i += VL) {
            uint16_t first[VL] = {0}, second[VL] = {0};
            memcpy(first, a + i, (size_t)(2 * tk_min(stop - i, VL))), memcpy(second, b + i, (size_t)(2 * tk_min(stop - i, VL)));
            evens = vf_fma(widen_f16(first), widen_f16(second), evens);
        }
        total += vf_sum(vf_add(evens, odds));
    }
    uint16_t rounded;
    tk_convert(&rounded, TK_F16, &total, TK_F64, 1, 0);
    return rounded;
}

static void dots_range(const void *context, i64 begin, i64 end, void *scratch) {
    const dots_job *job = context;
    const dots_buffers b = *job->b;
    const i64 size = job->p->size, b_step = job->p->b_rows > 1 ? size : 0;
    (void)scratch;
#define ROWS(dot, T, Out) \
    for (i64 r = begin; r < end; r++) ((Out *)b.out)[r] = (Out)dot((const T *)b.a + r * size, (const T *)b.b + r * b_step, size)
    switch (job->p->dtype) {
    case TK_U8: ROWS(dot_u8, uint8_t, uint64_t); break;
    case TK_U16: ROWS(dot_u16, uint16_t, uint64_t); break;
    case TK_I16: ROWS(dot_i16, int16_t, uint64_t); break;
    case TK_I32: ROWS(dot_u32, uint32_t, uint32_t); break;
    case TK_I64: ROWS(dot_u64, uint64_t, uint64_t); break;
    case TK_F16: ROWS(dot_f16, uint16_t, uint16_t); break;
    default:
        if (size < LANES) ROWS(short_dot_f64, double, double); /* with no call for each */
        else ROWS(dot_f64, double, double);
    }
}

static int row_dots(const void *params, const void *buffers) {
    const dots_job job = {params, buffers};
    return tk_parallel_for(job.p->rows, tk_grain(job.p->size), 0, dots_range, &job);
}

TK_EXPORT(linalg_row_dots, TK_KERNEL(row_dots, dots_params, dots_buffers));
