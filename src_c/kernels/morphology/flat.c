/* Flat morphology: the maximum or minimum over any outline, at a cost that does not grow with its area.
 * An outline that is no rectangle is cut into chords, each of which updates the output row that it belongs to. */
#include "flat_rectangles.h"

TK_INLINE void stage_row(char *padded, const flat_job *job, i64 row, char *spare, i64 type) {
    const char *from = input_row(job, row, spare);
    const i64 bytes = job->inside_bytes;
    const vi flip = key_flip(job->p);
    char *inside = padded + job->before_bytes;
    fill_lowest(padded, job->before_bytes, type);
    for (i64 i = 0; i < bytes; i += VBYTES) vi_store(inside + i, to_key(vi_load(from + i), flip, type));
    pad_after(padded, job, type);
}

/* Dense output rows first + j * h_dilation, for j < count, in the steps of `slide_rectangle`. */
TK_INLINE void slide_chords(const flat_job *job, i64 image, i64 first, i64 count, char *scratch, i64 type) {
    const flat_params *p = job->p;
    const i64 taps = p->h_taps, pitch = job->pitch, bytes = job->dense_bytes, tap = tap_bytes(p, type);
    char *runs = scratch, *spare = runs + pitch, *ring = spare + pitch;
    fill_lowest(ring, taps * pitch, type);
    for (i64 j = 0, slot = 0; j < count + taps - 1; j++, slot = slot + 1 < taps ? slot + 1 : 0) {
        const i64 y = first + j * p->h_dilation - p->h_before, done = first + (j - taps + 1) * p->h_dilation;
        if (y >= 0 && y < p->h_size) {
            const uintptr_t next = (uintptr_t)job->x + (uintptr_t)((image * p->h_size + y + p->h_dilation) * job->in_pitch);
            stage_row(runs, job, image * p->h_size + y, spare, type);
            i64 have = 1;
            for (const chord *c = job->chords; c < job->chords + p->chords; c++) {
                while (have < c->length) have = lengthen(runs, runs, have, c->length, job, next, type);
                char *target = ring + (slot - c->row + (slot < c->row ? taps : 0)) * pitch;
                if (j >= c->row && j - c->row < count) max_into(target, target, runs + c->start * tap, bytes, type);
            }
        }
        if (j < taps - 1) continue;
        char *oldest = ring + (slot + 1 < taps ? slot + 1 : 0) * pitch;
        if (done % p->h_stride == 0)
            emit(job, image * p->h_out + done / p->h_stride, (const char *[]){oldest}, 1, spare, type);
        fill_lowest(oldest, bytes, type);
    }
}

static void flat_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const flat_job *job = context;
    const flat_params *p = job->p;
    const i64 phases = tk_min(p->h_dilation, job->dense_rows);
    for (i64 item = begin, items; item < end; item += items) {
        const i64 j = item % job->phase_rows, group = item / job->phase_rows,
                  first = group % phases + j * p->h_dilation;
        items = tk_min(end - item, job->phase_rows - j);
        const i64 count = tk_min(items, tk_ceil_div(job->dense_rows - first, p->h_dilation));
        if (count <= 0) continue;
        if (p->chords) FOR_KEY(T, p->out_dtype, slide_chords(job, group / phases, first, count, scratch, T));
        else FOR_KEY(T, p->out_dtype, slide_rectangle(job, group / phases, first, count, scratch, T));
    }
    tk_stream_fence();
}

static int flat_morphology(const void *params, const void *buffers) {
    const flat_params *p = params;
    const i64 pixel = p->channels * tk_itemsize(p->out_dtype);
    const i64 dense_rows = (p->h_out - 1) * p->h_stride + 1, dense_width = (p->w_out - 1) * p->w_stride + 1;
    const i64 padded_bytes = (dense_width + (p->w_taps - 1) * p->w_dilation) * pixel;
    const i64 before_bytes = tk_min(p->w_before * pixel, padded_bytes);
    const i64 in_pitch = p->w_size * p->channels * tk_itemsize(p->dtype);
    const flat_buffers *b = buffers;
    const flat_job job = {.p = p, .out = b->out, .chords = b->footprint,
                          .x = b->x, .x_end = BYTES(b->x) + p->batch * p->h_size * in_pitch, .in_pitch = in_pitch,
                          .dense_rows = dense_rows, .phase_rows = tk_ceil_div(dense_rows, p->h_dilation),
                          .dense_bytes = dense_width * pixel, .padded_bytes = padded_bytes,
                          .before_bytes = before_bytes,
                          .inside_bytes = tk_min(p->w_size * pixel, padded_bytes - before_bytes),
                          .pitch = tk_round_up(padded_bytes + 2 * VBYTES, 64) + 64};
    const int small = !p->chords && !p->offset && p->dtype == p->out_dtype && p->w_stride == 1 &&
                      tk_max(p->h_taps, p->w_taps) <= SMALL_SIDE;
    if (small && tk_min(p->w_size, p->w_out) * pixel >= VBYTES)
        return tk_parallel_for(p->batch * p->h_out, tk_grain(padded_bytes / 4), small_block(&job) * small_pitch(&job) + 64,
                               small_rows, &job);
    if (!p->chords && (p->h_taps <= 3 * p->h_stride || p->h_out <= 3))
        return tk_parallel_for(p->batch * p->h_out, tk_grain(padded_bytes * (2 + tk_min(p->h_taps, p->h_size)) / 8),
                               RECTANGLE_ROWS * job.pitch, separate_rectangles, &job);
    const i64 items = p->batch * tk_min(p->h_dilation, dense_rows) * job.phase_rows;
    /* A range starts by reading h_taps - 1 rows that its neighbour reads too, so ranges are kept long.
     * That also bounds the rings of all threads together by a few times the image. */
    const i64 least = tk_max(tk_min(8 * p->h_taps, items / tk_get_num_threads()), p->h_taps / 4);
    const i64 grain = tk_max(tk_grain(padded_bytes * (1 + p->chords / 4) / 2), least);
    return tk_parallel_for(items, grain, (p->h_taps + RECTANGLE_ROWS) * job.pitch, flat_rows, &job);
}

TK_EXPORT(morphology_flat, TK_KERNEL(flat_morphology, flat_params, flat_buffers));
