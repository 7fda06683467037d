/* The box blur of uint8, uint16 and int16, exactly.
 *
 * The sums of the columns run down the image: a row enters and a row leaves. Across, a window is the
 * difference of two prefix sums. Those may wrap in 32 bits, which their difference undoes. int16 is shifted
 * to the range of uint16 on the way. geometry/box_blur.py explains `taps`, `repeats` and the sources. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

TK_PARAMS(box_params, batch, height, width, channels, dtype, taps_y, taps_x, repeats_y, repeats_x);
TK_BUFFERS(box_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * height * width * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * height * width * channels);
    const i64 *rows TK_LENGTH(height + taps_y);
    const i64 *columns TK_LENGTH(width + taps_x););

/* How a sum becomes a rounded mean, from the cheapest way on. */
typedef enum {
    MULTIPLY, /* the product in float32 cannot round the wrong way */
    CORRECT,  /* it is at most one off, and the remainder tells */
    COARSE,   /* the same, but the sum has wrapped: the estimate comes from columns without their low bits */
    WIDE      /* all in 64 bits, without vectors */
} division;

enum { MAX_VECTOR_WINDOW = 4096 /* so that coarse sums fit int32 */, MAX_VECTOR_CHANNELS = 1024 };
enum { AHEAD = 1024 };     /* bytes to prefetch by */
enum { SHORT_WINDOW = 7 }; /* up to here, adding the taps is quicker than prefix sums */

typedef struct {
    const box_params *p;
    box_buffers b;
    division method;
    i64 values, area;
    i64 before;      /* the pixel of the mirrored row at which the image's own row starts */
    i64 lead, pitch; /* of each row of sums in scratch: the zeros before it, and its whole length */
    int coarse_bits;
} box_job;

TK_INLINE vi load_unsigned(const void *row, i64 i, i64 dtype) {
    if (dtype == TK_U8) return vi_load_u8((const uint8_t *)row + i);
    const vi v = vi_load_u16((const uint16_t *)row + i);
    return dtype == TK_I16 ? vi_xor(v, vi_splat(0x8000)) : v;
}

TK_INLINE int32_t unsigned_at(const void *row, i64 i, i64 dtype) {
    if (dtype == TK_U8) return ((const uint8_t *)row)[i];
    return ((const uint16_t *)row)[i] ^ (dtype == TK_I16 ? 0x8000 : 0);
}

TK_INLINE const void *image_row(const box_job *job, i64 image, i64 y) {
    return element(job->b.images, (image * job->p->height + y) * job->values, job->p->dtype);
}

/* ---- In vectors of 32 bits ---- */

/* `leaving` may be NULL. */
TK_INLINE void slide_as(int32_t *sums, const void *entering, const void *leaving, i64 n, i64 dtype) {
    i64 i = 0;
    for (; i + VL <= n; i += VL) {
        fetch_at(element(entering, i, dtype), AHEAD);
        const vi sum = vi_add(vi_load(sums + i), load_unsigned(entering, i, dtype));
        vi_store(sums + i, leaving ? vi_sub(sum, load_unsigned(leaving, i, dtype)) : sum);
    }
    for (; i < n; i++) sums[i] += unsigned_at(entering, i, dtype) - (leaving ? unsigned_at(leaving, i, dtype) : 0);
}

TK_NOINLINE void slide(const box_job *job, int32_t *sums, const void *entering, const void *leaving) {
    if (job->p->dtype == TK_U8) slide_as(sums, entering, leaving, job->values, TK_U8);
    else if (job->p->dtype == TK_U16) slide_as(sums, entering, leaving, job->values, TK_U16);
    else slide_as(sums, entering, leaving, job->values, TK_I16);
}

/* The sums of the columns for output row y, from nothing. */
static void start_columns(const box_job *job, int32_t *sums, i64 image, i64 y) {
    const box_params *p = job->p;
    memset(sums, 0, (size_t)job->values * sizeof *sums);
    if (p->repeats_y) {
        for (i64 row = 0; row < p->height; row++) slide(job, sums, image_row(job, image, row), NULL);
        for (i64 i = 0; i < job->values; i++) sums[i] *= (int32_t)p->repeats_y;
    }
    for (i64 t = 0; t < p->taps_y; t++) slide(job, sums, image_row(job, image, job->b.rows[y + t]), NULL);
}

/* Fills pixels [from, end) of the mirrored row from the image's own. */
static void mirror(const box_job *job, int32_t *mirrored, i64 from, i64 end) {
    const i64 channels = job->p->channels, *columns = job->b.columns;
    const int32_t *own = mirrored + job->before * channels;
    for (i64 c = 0; c < channels; c++)
        for (i64 x = from; x < end; x++) mirrored[x * channels + c] = own[columns[x] * channels + c];
}

/* The prefix sums of each channel of `row >> bits`. A sum is the one VL pixels earlier plus the last VL pixels,
 * which are added in fours, so no lane waits for another. */
TK_INLINE void prefix_sums(const box_job *job, int32_t *sums, int32_t *fours, const int32_t *row, int bits) {
    const i64 channels = job->p->channels, n = (job->p->width + job->p->taps_x) * channels;
    for (i64 i = 0; i < n; i += VL) {
        vi sum = vi_shift_right(vi_load(row + i), bits);
        TK_UNROLL for (int k = 1; k < 4; k++) sum = vi_add(sum, vi_shift_right(vi_load(row + i - k * channels), bits));
        vi_store(fours + i, sum);
    }
    for (i64 i = 0; i < n; i += VL) {
        vi sum = vi_load(fours + i);
        TK_UNROLL for (int k = 4; k < VL; k += 4) sum = vi_add(sum, vi_load(fours + i - k * channels));
        vi_store(sums + i, vi_add(sum, vi_load(sums + i - VL * channels)));
    }
}

/* The prefix sums before each window, and how many values later it ends. */
typedef struct {
    const int32_t *exact, *coarse;
    i64 length;
    i64 taps, channels; /* of a short window, for which `exact` is the mirrored row itself */
    vf scale;
    vi area;
} windows;

TK_INLINE vi mean_of(const windows *w, vi sum, i64 i, division method) {
    const vi rough = method == COARSE ? vi_sub(vi_load(w->coarse + i + w->length), vi_load(w->coarse + i)) : sum;
    const vi estimate = vf_round_int(vf_mul(vf_from_int(rough), w->scale));
    if (method == MULTIPLY) return estimate;
    /* An odd estimate gives way at exactly a half, too. */
    const vi twice = vi_shift_left(vi_sub(sum, vi_mul(estimate, w->area)), 1);
    const vi limit = vi_sub(w->area, vi_and(estimate, vi_splat(1)));
    const vi up = vi_shift_right(vi_sub(limit, twice), 31), down = vi_shift_right(vi_add(limit, twice), 31);
    return vi_sub(vi_add(estimate, up), down);
}

TK_INLINE void store_four(void *out, const windows *w, i64 i, i64 dtype, division method) {
    const int32_t *first = w->exact + i;
    vi sums[4], means[4];
    TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vi_load(first + k * VL);
    if (w->taps <= SHORT_WINDOW) {
        for (i64 t = 1; t < w->taps; t++)
            TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vi_add(sums[k], vi_load(first + t * w->channels + k * VL));
    } else {
        TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vi_sub(vi_load(first + w->length + k * VL), sums[k]);
    }
    TK_UNROLL for (int k = 0; k < 4; k++) means[k] = mean_of(w, sums[k], i + k * VL, method);
    if (dtype == TK_U8) {
        vi_store(out, vi_pack_u8(means[0], means[1], means[2], means[3]));
    } else {
        const vi shift = vi_splat(dtype == TK_I16 ? 0x8000 : 0);
        TK_UNROLL for (int k = 0; k < 4; k++) vi_store_u16((uint16_t *)out + k * VL, vi_xor(means[k], shift));
    }
}

TK_INLINE void store_means(const box_job *job, void *out, const int32_t *exact, const int32_t *coarse,
                           division method) {
    const i64 channels = job->p->channels, dtype = job->p->dtype, n = job->values;
    const double unit = method == COARSE ? 1 << job->coarse_bits : 1;
    const windows w = {exact, coarse, job->p->taps_x * channels, job->p->taps_x, channels,
                       vf_splat((float)(unit / (double)job->area)), vi_splat((int32_t)job->area)};
    uint16_t last[4 * VL];
    for (i64 i = 0; i < n; i += 4 * VL) {
        const int fits = i + 4 * VL <= n;
        store_four(fits ? out_element(out, i, dtype) : last, &w, i, dtype, method);
        if (!fits) memcpy(out_element(out, i, dtype), last, (size_t)((n - i) * tk_itemsize(dtype)));
    }
}

static void vector_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const box_params *p = job->p;
    int32_t *mirrored = (int32_t *)scratch + job->lead, *columns = mirrored + job->before * p->channels;
    int32_t *fours = mirrored + job->pitch, *exact = fours + job->pitch, *coarse = exact + job->pitch;
    const int32_t *first = p->taps_x > SHORT_WINDOW ? exact - p->channels : mirrored;
    memset(scratch, 0, (size_t)(4 * job->pitch) * sizeof(int32_t));
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / p->height, y = item % p->height;
        void *out = out_element(job->b.out, item * job->values, p->dtype);
        const i64 *rows = job->b.rows + y;
        if (item == begin || y == 0) start_columns(job, columns, image, y);
        else slide(job, columns, image_row(job, image, rows[p->taps_y - 1]), image_row(job, image, rows[-1]));
        mirror(job, mirrored, 0, job->before);
        mirror(job, mirrored, job->before + p->width, p->width + p->taps_x);
        if (p->taps_x > SHORT_WINDOW) prefix_sums(job, exact, fours, mirrored, 0);
        if (job->method == MULTIPLY) {
            store_means(job, out, first, coarse - p->channels, MULTIPLY);
        } else if (job->method == CORRECT) {
            store_means(job, out, first, coarse - p->channels, CORRECT);
        } else {
            prefix_sums(job, coarse, fours, mirrored, job->coarse_bits);
            store_means(job, out, first, coarse - p->channels, COARSE);
        }
    }
}

/* ---- In 64 bits ---- */

static void add_row(const box_job *job, i64 *sums, const void *row, i64 times) {
    const i64 n = job->values, dtype = job->p->dtype;
    for (i64 i = 0; i < n; i++) sums[i] += times * unsigned_at(row, i, dtype);
}

/* One channel of an output row. */
static void wide_channel(const box_job *job, void *out, const i64 *sums) {
    const box_params p = *job->p;
    const i64 area = job->area, *columns = job->b.columns;
    const double scale = 1 / (double)area;
    i64 sum = 0;
    for (i64 x = 0; p.repeats_x && x < p.width; x++) sum += p.repeats_x * sums[x * p.channels];
    for (i64 t = 0; t < p.taps_x; t++) sum += sums[columns[t] * p.channels];
    for (i64 x = 0; x < p.width; x++) {
        const i64 estimate = (i64)((double)sum * scale);
        const i64 mean = estimate + (2 * (sum - estimate * area) + (estimate & 1) > area);
        if (p.dtype == TK_U8) ((uint8_t *)out)[x * p.channels] = (uint8_t)mean;
        else ((uint16_t *)out)[x * p.channels] = (uint16_t)(p.dtype == TK_I16 ? mean ^ 0x8000 : mean);
        sum += sums[columns[x + p.taps_x] * p.channels] - sums[columns[x] * p.channels];
    }
}

static void wide_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const box_job *job = context;
    const box_params *p = job->p;
    i64 *sums = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / p->height, y = item % p->height;
        if (item == begin || y == 0) {
            memset(sums, 0, (size_t)job->values * sizeof *sums);
            for (i64 row = 0; p->repeats_y && row < p->height; row++)
                add_row(job, sums, image_row(job, image, row), p->repeats_y);
            for (i64 t = 0; t < p->taps_y; t++) add_row(job, sums, image_row(job, image, job->b.rows[y + t]), 1);
        } else {
            add_row(job, sums, image_row(job, image, job->b.rows[y - 1 + p->taps_y]), 1);
            add_row(job, sums, image_row(job, image, job->b.rows[y - 1]), -1);
        }
        for (i64 c = 0; c < p->channels; c++)
            wide_channel(job, out_element(job->b.out, item * job->values + c, p->dtype), sums + c);
    }
}

static int box_blur_integers(const void *params, const void *buffers) {
    const box_params *p = params;
    const i64 window_y = p->taps_y + p->repeats_y * p->height, window_x = p->taps_x + p->repeats_x * p->width;
    const i64 area = window_y * window_x, largest_sum = area * (p->dtype == TK_U8 ? 255 : 65535);
    box_job job = {.p = p, .b = *(const box_buffers *)buffers, .values = p->width * p->channels, .area = area,
                   .before = window_x / 2 % (2 * p->width), .lead = VL * p->channels};
    job.pitch = job.lead + tk_round_up((p->width + p->taps_x) * p->channels, VL) + 4 * VL;
    /* The bits that are dropped move the mean by less than a quarter. */
    while (8 << job.coarse_bits <= window_y) job.coarse_bits++;
    if (p->repeats_x || tk_max(window_y, window_x) > MAX_VECTOR_WINDOW || p->channels > MAX_VECTOR_CHANNELS)
        job.method = WIDE;
    else if (area % 2 && largest_sum < 1 << 22) /* with an odd area, a mean is at least 1 / (2 area) from a half */
        job.method = MULTIPLY;
    else
        job.method = largest_sum <= INT32_MAX ? CORRECT : COARSE;
    /* Each range starts by adding up a whole window of rows. */
    const i64 rows = p->batch * p->height, grain = tk_max(tk_grain(job.values), p->taps_y / 2);
    if (job.method == WIDE) return tk_parallel_for(rows, grain, job.values * (i64)sizeof(i64), wide_rows, &job);
    return tk_parallel_for(rows, grain, 4 * job.pitch * (i64)sizeof(int32_t), vector_rows, &job);
}

TK_EXPORT(box_blur_integers, TK_KERNEL(box_blur_integers, box_params, box_buffers));
