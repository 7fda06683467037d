/* For the median filter's gradient: the first tap of each window that is NaN or equals the median. */
#include "kernels/shared/pixels.h"
#include "runtime/parallel.h"

TK_PARAMS(argmedian_params, batch, height, width, channels, rows, columns, out_dtype);
TK_BUFFERS(argmedian_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * height * width * channels);
    const float *x TK_LENGTH(batch * height * width * channels);
    const float *median TK_LENGTH(batch * height * width * channels););

typedef struct {
    const argmedian_params *p;
    const argmedian_buffers *b;
} argmedian_job;

enum { STRIP = 1024 }; /* elements whose taps stay in the first cache */

TK_INLINE void mark(int32_t *taps, vf value, vf median, vi tap, vm lanes) {
    vi_store(taps, vi_select(vm_and(lanes, vm_or(vf_eq(value, median), vf_isnan(value))), tap, vi_load(taps)));
}

static void argmedian_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const argmedian_job *job = context;
    const argmedian_params *p = job->p;
    const i64 size = p->width * p->channels;
    int32_t *taps = scratch;
    for (i64 item = begin; item < end; item++)
        for (i64 left = 0, y = item % p->height; left < size; left += STRIP) {
            const i64 right = tk_min(left + STRIP, size);
            const float *median = job->b->median + item * size;
            memset(taps, 0xFF, (size_t)(right - left + VL) * sizeof(int32_t));
            /* From the last tap to the first, so that the first match is written last. */
            for (i64 r = tk_min(p->rows - 1, p->height - 1 - y + p->rows / 2); r >= tk_max(p->rows / 2 - y, 0); r--)
                for (i64 c = p->columns - 1; c >= 0; c--) {
                    const i64 shift = (c - p->columns / 2) * p->channels, to = tk_min(right, size - shift);
                    const float *row = job->b->x + (item + r - p->rows / 2) * size;
                    const vi tap = vi_splat((int32_t)(r * p->columns + c));
                    i64 i = tk_max(left, -shift);
                    for (; i + VL <= to; i += VL)
                        mark(taps + (i - left), vf_load(row + (i + shift)), vf_load(median + i), tap, vm_first(VL));
                    if (i < to)
                        mark(taps + (i - left), vf_load_n(row + (i + shift), to - i), vf_load_n(median + i, to - i),
                             tap, vm_first(to - i));
                }
            void *out = out_element(job->b->out, item * size + left, p->out_dtype);
            if (p->out_dtype == TK_I32) memcpy(out, taps, (size_t)(right - left) * sizeof(int32_t));
            else for (i64 i = 0; i < right - left; i++) ((uint8_t *)out)[i] = (uint8_t)taps[i];
        }
}

static int argmedian(const void *params, const void *buffers) {
    const argmedian_params *p = params;
    const argmedian_job job = {p, buffers};
    const i64 work = p->width * p->channels * tk_min(p->rows * p->columns, 1024) / 4;
    return tk_parallel_for(p->batch * p->height, tk_grain(work), (STRIP + VL) * sizeof(int32_t), argmedian_rows, &job);
}

TK_EXPORT(median_argmedian, TK_KERNEL(argmedian, argmedian_params, argmedian_buffers));
