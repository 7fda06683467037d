/* Dropout's mask, and the edges between the classes of categorical distributions. */
#include <math.h>

#include "runtime/parallel.h"

TK_PARAMS(mask_params, count, level);
TK_BUFFERS(mask_buffers,
    uint8_t *out TK_LENGTH(count);
    const i64 *key TK_LENGTH(2););

typedef struct {
    const mask_params *p;
    const mask_buffers *b;
} mask_job;

enum { PER_COUNTER = 8 }; /* Philox gives 256 bits, and an element takes 32 */

TK_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#if defined(__SIZEOF_INT128__) && !defined(_MSC_VER)
    return (uint64_t)((__uint128_t)a * b >> 64);
#else
    const uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    const uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (uint32_t)middle) >> 32);
#endif
}

/* Philox4x64-10 (Salmon et al., 2011). Its counter starts at 1, as NumPy's does. */
static void mask_range(const void *context, i64 begin, i64 end, void *scratch) {
    const mask_params p = *((const mask_job *)context)->p;
    const mask_buffers b = *((const mask_job *)context)->b;
    const uint64_t m0 = 0xD2E7470EE14C6C93u, m1 = 0xCA5A826395121157u;
    (void)scratch;
    for (i64 counter = begin; counter < end; counter++) {
        uint64_t k0 = (uint64_t)b.key[0], k1 = (uint64_t)b.key[1], c[4] = {(uint64_t)counter + 1, 0, 0, 0};
        for (int step = 0; step < 10; step++, k0 += 0x9E3779B97F4A7C15u, k1 += 0xBB67AE8584CAA73Bu) {
            const uint64_t first = c[0], third = c[2];
            c[0] = high_product(m1, third) ^ c[1] ^ k0, c[1] = m1 * third;
            c[2] = high_product(m0, first) ^ c[3] ^ k1, c[3] = m0 * first;
        }
        const i64 first = counter * PER_COUNTER, count = tk_min(p.count - first, PER_COUNTER);
        TK_UNROLL
        for (int i = 0; i < PER_COUNTER; i++)
            if (i < count) b.out[first + i] = (uint32_t)(c[i / 2] >> i % 2 * 32) >= p.level;
    }
}

static int random_mask(const void *params, const void *buffers) {
    const mask_job job = {params, buffers};
    return tk_parallel_for(tk_ceil_div(job.p->count, PER_COUNTER), tk_grain(PER_COUNTER), 0, mask_range, &job);
}

TK_PARAMS(edges_params, rows, size, dtype);
TK_BUFFERS(edges_buffers,
    double *out TK_LENGTH(rows * size);
    const TK_TYPED(dtype) *weights TK_LENGTH(rows * size););

typedef struct {
    const edges_params *p;
    const edges_buffers *b;
} edges_job;

/* The loop of a fixed length is the one that compilers turn into vectors. */
static void divide(double *values, i64 count, double divisor) {
    for (; count >= 8; count -= 8, values += 8)
        for (int i = 0; i < 8; i++) values[i] /= divisor;
    for (i64 i = 0; i < count; i++) values[i] /= divisor;
}

static void edges_range(const void *context, i64 begin, i64 end, void *scratch) {
    const edges_params p = *((const edges_job *)context)->p;
    const edges_buffers b = *((const edges_job *)context)->b;
    (void)scratch;
    for (i64 start = begin * p.size; start < end * p.size; start += p.size) {
        double total = 0;
        int has_negative = 0;
#define ADD_UP(T)                                          \
    for (i64 i = start; i < start + p.size; i++) {         \
        has_negative |= ((const T *)b.weights)[i] < 0;     \
        b.out[i] = total += ((const T *)b.weights)[i];     \
    }
        if (p.dtype == TK_F64) ADD_UP(double) else ADD_UP(float)
        divide(b.out + start, p.size, !has_negative && total > 0 && total < INFINITY ? total : NAN);
    }
}

/* Each row's running sums over its total. If any row is no distribution, the very first edge is NaN. */
static int class_edges(const void *params, const void *buffers) {
    const edges_job job = {params, buffers};
    const int status = tk_parallel_for(job.p->rows, tk_grain(job.p->size), 0, edges_range, &job);
    for (i64 row = 1; row < job.p->rows && status == TK_OK; row++)
        if (isnan(job.b->out[row * job.p->size])) job.b->out[0] = NAN;
    return status;
}

TK_EXPORT(random, TK_KERNEL(random_mask, mask_params, mask_buffers), TK_KERNEL(class_edges, edges_params, edges_buffers));
