/* The differences between neighbours along an axis, in one pass. Integers wrap. */
#include "kernels/elementwise/halves.h"
#include "runtime/parallel.h"

/* Each of the `outer` slabs gives `run` differences, of elements that are `inner` apart. */
TK_PARAMS(difference_params, outer, run, inner, dtype);
TK_BUFFERS(difference_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(outer * run);
    const TK_TYPED(dtype) *x TK_LENGTH(outer * run + outer * inner););

typedef struct {
    const difference_params *p;
    const difference_buffers *b;
} difference_job;

/* The loop of a fixed length is the one that compilers turn into vectors. */
#define DIFFERENCES(name, T)                                                                       \
    TK_NOINLINE void name(T *restrict out, const T *restrict x, i64 inner, i64 count) {            \
        enum { BLOCK = 64 / sizeof(T) };                                                           \
        for (; count >= BLOCK; count -= BLOCK, out += BLOCK, x += BLOCK)                           \
            for (int j = 0; j < BLOCK; j++) out[j] = (T)((x + inner)[j] - x[j]);                   \
        for (i64 i = 0; i < count; i++) out[i] = (T)(x[inner + i] - x[i]);                         \
    }
DIFFERENCES(of_f32, float)
DIFFERENCES(of_f64, double)
DIFFERENCES(of_u8, uint8_t)
DIFFERENCES(of_u16, uint16_t)
DIFFERENCES(of_u32, uint32_t)
DIFFERENCES(of_u64, uint64_t)

/* Fewer than a vector go through buffers that have room. */
WITH_HALVES TK_NOINLINE void of_f16(uint16_t *out, const uint16_t *x, i64 inner, i64 count) {
    if (count < VL) {
        uint16_t first[VL] = {0}, second[VL] = {0};
        memcpy(first, x, (size_t)(2 * count)), memcpy(second, x + inner, (size_t)(2 * count));
        store_f16(first, vf_sub(widen_f16(second), widen_f16(first)));
        memcpy(out, first, (size_t)(2 * count));
        return;
    }
    for (i64 next = 0; next < count; next += VL) {
        const i64 i = tk_min(next, count - VL);
        store_f16(out + i, vf_sub(widen_f16(x + inner + i), widen_f16(x + i)));
    }
}

static void difference_range(const void *context, i64 begin, i64 end, void *scratch) {
    const difference_job *job = context;
    const difference_params p = *job->p;
    (void)scratch;
    for (i64 slab = begin / p.run, count; begin < end; slab++, begin += count) {
        count = tk_min((slab + 1) * p.run, end) - begin;
#define LINE(name, T) name((T *)job->b->out + begin, (const T *)job->b->x + begin + slab * p.inner, p.inner, count)
        switch (p.dtype) {
        case TK_F32: LINE(of_f32, float); break;
        case TK_F64: LINE(of_f64, double); break;
        case TK_F16: LINE(of_f16, uint16_t); break;
        case TK_U8: LINE(of_u8, uint8_t); break;
        case TK_I32: LINE(of_u32, uint32_t); break;
        case TK_I64: LINE(of_u64, uint64_t); break;
        default: LINE(of_u16, uint16_t);
        }
    }
}

static int differences(const void *params, const void *buffers) {
    const difference_job job = {params, buffers};
    return tk_parallel_for(job.p->outer * job.p->run, 4 * tk_grain(1), 0, difference_range, &job);
}

TK_EXPORT(layout_differences, TK_KERNEL(differences, difference_params, difference_buffers));
