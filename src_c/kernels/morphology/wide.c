/* Small grey dilations in float64, int32 and int64, as plain loops. Integers saturate. */
#include <math.h>

#include "common.h"

TK_PARAMS(wide_params, images, channels, dtype);
TK_BUFFERS(wide_buffers,
    TK_TYPED(dtype) *out;
    const TK_TYPED(dtype) *x;
    const TK_TYPED(dtype) *filter;
    const sweep *sweeps TK_LENGTH(2);
    const phase *phases TK_LENGTH(2););

TK_INLINE double with_double(double best, double x, double tap) {
    const double sum = tap == -INFINITY ? tap : x + tap;
    return sum > best || isnan(sum) ? sum : best;
}

TK_INLINE i64 with_integer(i64 best, i64 x, i64 tap) {
    return tap > 0 && x > INT64_MAX - tap ? INT64_MAX : tap < 0 && x < INT64_MIN - tap ? best : tk_max(best, x + tap);
}

/* One output. `x` and `filter` are the places of its channel in the image and in the first tap. */
static void dilate_one(const wide_params *p, const wide_buffers *b, i64 out, i64 x, i64 filter, i64 top, i64 left) {
    const sweep down = b->sweeps[0], across = b->sweeps[1];
    double real = -INFINITY;
    i64 whole = INT64_MIN;
    for (i64 i = 0, row = top; i < b->phases[0].taps; i++, row += down.dilation)
        for (i64 j = 0, column = left; j < b->phases[1].taps; j++, column += across.dilation) {
            if (row < 0 || row >= down.size || column < 0 || column >= across.size) continue;
            const i64 at = x + (row * across.size + column) * p->channels, tap = filter + i * down.tap_step + j * across.tap_step;
#define OPERANDS(T) ((const T *)b->x)[at], ((const T *)b->filter)[tap]
            if (p->dtype == TK_F64) real = with_double(real, OPERANDS(double));
            else if (p->dtype == TK_I64) whole = with_integer(whole, OPERANDS(i64));
            else whole = with_integer(whole, OPERANDS(int32_t));
        }
    if (p->dtype == TK_F64) ((double *)b->out)[out] = real;
    else if (p->dtype == TK_I64) ((i64 *)b->out)[out] = whole;
    else ((int32_t *)b->out)[out] = (int32_t)tk_min(tk_max(whole, INT32_MIN), INT32_MAX);
}

static int dilate_wide(const void *params, const void *buffers) {
    const wide_params *p = params;
    const wide_buffers *b = buffers;
    const sweep down = b->sweeps[0], across = b->sweeps[1];
    for (i64 image = 0, out = 0; image < p->images; image++)
        for (i64 i = 0; i < down.out; i++)
            for (i64 j = 0; j < across.out; j++)
                for (i64 c = 0; c < p->channels; c++)
                    dilate_one(p, b, out++, image * down.size * across.size * p->channels + c, c,
                               i * down.stride - b->phases[0].before, j * across.stride - b->phases[1].before);
    return TK_OK;
}

TK_EXPORT(morphology_wide, TK_KERNEL(dilate_wide, wide_params, wide_buffers));
