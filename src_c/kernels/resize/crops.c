/* Crops that are read at given rows and columns. Each step rounds as in the composition of ops/boxes.py. */
#include <math.h>

#include "runtime/parallel.h"

/* An item is a band of one crop's rows, and `chunk` of its columns. */
TK_PARAMS(crop_params, batch, height, width, channels, count, out_height, out_width, chunk, bilinear, dtype, out_dtype);
TK_BUFFERS(crop_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(count * out_height * out_width * channels);
    const TK_TYPED(dtype) *image TK_LENGTH(batch * height * width * channels);
    const TK_TYPED(out_dtype) *rows TK_LENGTH(count * out_height);
    const TK_TYPED(out_dtype) *columns TK_LENGTH(count * out_width);
    const i64 *indices TK_LENGTH(count);
    const TK_TYPED(out_dtype) *fill TK_LENGTH(1););

typedef struct {
    const crop_params *p;
    const crop_buffers *b;
} crop_job;

typedef struct {
    i64 first, second;
    double weight; /* of the second, and negative outside the image */
} taps;

enum { BAND = 64, BLOCK = 8 };

/* On a pixel both taps are that pixel. Half of each keeps an infinity, which a weight of 0 would not. */
TK_INLINE taps taps_at(const crop_params *p, const void *places, i64 i, i64 size) {
    const int is_wide = p->out_dtype == TK_F64;
    const double at = is_wide ? ((const double *)places)[i] : ((const float *)places)[i];
    if (!(at >= 0 && at <= (is_wide ? (double)(size - 1) : (float)(size - 1)))) return (taps){0, 0, -1};
    const i64 whole = (i64)(p->bilinear ? at : is_wide ? at + 0.5 : (float)at + 0.5f), first = tk_min(whole, size - 1);
    const double fraction = p->bilinear ? at - (double)whole : 0;
    return (taps){first, tk_min(first + (fraction > 0), size - 1), fraction > 0 ? fraction : 0.5};
}

#define ACROSS(T, S)                                                                                  \
    for (i64 j = 0; j < count; j++) {                                                                 \
        const S *first = (const S *)image + (row + at[j].first) * p.channels;                         \
        const S *second = (const S *)image + (row + at[j].second) * p.channels;                       \
        const T w = (T)at[j].weight;                                                                  \
        for (i64 c = 0; c < p.channels; c++)                                                          \
            ((T *)out)[j * p.channels + c] = p.bilinear ? first[c] * (1 - w) + second[c] * w : first[c]; \
    }

/* `row` counts the pixels before the one that is read. */
static void blend_across(const crop_job *job, void *restrict out, i64 row, const taps *at, i64 count) {
    const crop_params p = *job->p;
    const void *image = job->b->image;
    if (p.dtype == TK_F64) ACROSS(double, double)
    else if (p.dtype == TK_U8) ACROSS(float, uint8_t)
    else ACROSS(float, float)
}

/* The loop of a fixed length is the one that compilers turn into vectors. */
#define DOWN(name, T)                                                             \
    TK_NOINLINE void name(T *restrict out, const T *a, const T *b, T w, i64 n) {  \
        for (; n >= BLOCK; n -= BLOCK, out += BLOCK, a += BLOCK, b += BLOCK)      \
            for (int i = 0; i < BLOCK; i++) out[i] = a[i] * (1 - w) + b[i] * w;   \
        for (i64 i = 0; i < n; i++) out[i] = a[i] * (1 - w) + b[i] * w;           \
    }
DOWN(blend_floats, float)
DOWN(blend_doubles, double)

/* Two source rows, once blended across, are kept for the output rows that share them. */
static void crop_range(const void *context, i64 begin, i64 end, void *scratch) {
    const crop_job *job = context;
    const crop_params p = *job->p;
    const crop_buffers b = *job->b;
    const i64 bands = tk_ceil_div(p.out_height, BAND), chunks = tk_ceil_div(p.out_width, p.chunk);
    const int is_wide = p.out_dtype == TK_F64;
    taps *across = scratch;
    void *lines[2] = {across + p.chunk, (double *)(across + p.chunk) + p.chunk * p.channels};
    for (i64 item = begin; item < end; item++) {
        const i64 crop = item / chunks / bands, top = item / chunks % bands * BAND, left = item % chunks * p.chunk;
        const i64 count = tk_min(p.chunk, p.out_width - left), n = count * p.channels, index = b.indices[crop];
        i64 held[2] = {-1, -1}, outside = 0;
        for (i64 j = 0; j < count; j++) {
            across[j] = taps_at(&p, b.columns, crop * p.out_width + left + j, p.width);
            outside += across[j].weight < 0;
        }
        for (i64 i = crop * p.out_height + top, last = i + tk_min(BAND, p.out_height - top); i < last; i++) {
            const taps down = taps_at(&p, b.rows, i, p.height);
            const int is_inside = down.weight >= 0 && index >= 0 && index < p.batch;
            void *out = (char *)b.out + (i * p.out_width + left) * p.channels * (is_wide ? 8 : 4);
            if (is_inside && p.bilinear) {
                for (i64 y = down.first; y <= down.second; held[y % 2] = y, y++)
                    if (held[y % 2] != y) blend_across(job, lines[y % 2], (index * p.height + y) * p.width, across, count);
                if (is_wide) blend_doubles(out, lines[down.first % 2], lines[down.second % 2], down.weight, n);
                else blend_floats(out, lines[down.first % 2], lines[down.second % 2], (float)down.weight, n);
            } else if (is_inside) {
                blend_across(job, out, (index * p.height + down.first) * p.width, across, count);
            }
            for (i64 j = 0; j < count && (outside || !is_inside); j++)
                for (i64 c = 0; c < p.channels && (across[j].weight < 0 || !is_inside); c++)
                    if (is_wide) ((double *)out)[j * p.channels + c] = *(const double *)b.fill;
                    else ((float *)out)[j * p.channels + c] = *(const float *)b.fill;
        }
    }
}

static int sample_crops(const void *params, const void *buffers) {
    const crop_job job = {params, buffers};
    const crop_params *p = params;
    const i64 items = p->count * tk_ceil_div(p->out_height, BAND) * tk_ceil_div(p->out_width, p->chunk);
    const i64 scratch = p->chunk * ((i64)sizeof(taps) + 2 * p->channels * (i64)sizeof(double));
    return tk_parallel_for(items, tk_grain(tk_min(BAND, p->out_height) * p->chunk * p->channels), scratch, crop_range, &job);
}

TK_EXPORT(resize_crops, TK_KERNEL(sample_crops, crop_params, crop_buffers));
