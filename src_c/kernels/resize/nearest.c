/* Nearest-neighbour resizing. It only copies, so it takes any dtype: a pixel is `pixel_bytes` bytes. */
#include "runtime/parallel.h"
#include "simd/simd.h"

TK_PARAMS(nearest_params, batch, height, width, out_height, out_width, pixel_bytes);
TK_BUFFERS(nearest_buffers,
    void *out TK_LENGTH(batch * out_height * out_width * pixel_bytes);
    const void *images TK_LENGTH(batch * height * width * pixel_bytes);
    const i64 *rows TK_LENGTH(out_height);
    const i64 *columns TK_LENGTH(out_width););

typedef struct {
    const nearest_params *p;
    char *out;
    const char *images;
    const i64 *rows, *columns; /* the input that each output copies */
} nearest_job;

/* Copies `span` >= `bytes` bytes per pixel: the next pixel overwrites the excess. */
TK_INLINE void copy_pixels(char *out, const char *row, const i64 *columns, i64 count, i64 bytes, i64 span) {
    for (i64 x = 0; x < count; x++) memcpy(out + x * bytes, row + columns[x] * bytes, (size_t)span);
}

static void copy_row(char *out, const char *row, const nearest_job *job) {
    const i64 bytes = job->p->pixel_bytes, count = job->p->out_width, *columns = job->columns;
    i64 fast = count; /* the excess must stay inside both rows, so the last column is copied exactly */
    if (bytes & (bytes - 1))
        for (fast = count - 1; fast > 0 && columns[fast - 1] == job->p->width - 1;) fast--;
    if (bytes == 1) copy_pixels(out, row, columns, fast, 1, 1);
    else if (bytes == 2) copy_pixels(out, row, columns, fast, 2, 2);
    else if (bytes <= 4) copy_pixels(out, row, columns, fast, bytes, 4);
    else if (bytes <= 8) copy_pixels(out, row, columns, fast, bytes, 8);
    else if (bytes <= 16) copy_pixels(out, row, columns, fast, bytes, 16);
    else if (bytes <= 32) copy_pixels(out, row, columns, fast, bytes, 32);
    else fast = 0;
    copy_pixels(out + fast * bytes, row, columns + fast, count - fast, bytes, bytes);
}

static void nearest_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const nearest_job *job = context;
    const nearest_params *p = job->p;
    const i64 out_bytes = p->out_width * p->pixel_bytes;
    i64 previous = -1;
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 source = item / p->out_height * p->height + job->rows[item % p->out_height];
        char *out = job->out + item * out_bytes;
        if (source == previous) memcpy(out, out - out_bytes, (size_t)out_bytes);
        else copy_row(out, job->images + source * p->width * p->pixel_bytes, job);
        previous = source;
    }
}

static int resize_nearest(const void *params, const void *buffers) {
    const nearest_params *p = params;
    const nearest_buffers *b = buffers;
    const nearest_job job = {.p = p, .out = b->out, .images = b->images, .rows = b->rows, .columns = b->columns};
    const i64 grain = tk_grain(p->out_width * tk_ceil_div(p->pixel_bytes, 4));
    return tk_parallel_for(p->batch * p->out_height, grain, 0, nearest_rows, &job);
}

TK_EXPORT(resize_nearest, TK_KERNEL(resize_nearest, nearest_params, nearest_buffers));
