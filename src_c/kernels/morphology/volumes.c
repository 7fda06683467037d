/* Flat morphology of volumes under any footprint, at a cost that grows with its chords.
 *
 * It is Horner's rule for maxima. The input rows under the longest chords are combined first. The result is
 * widened by as much as those are longer than the next ones, whose rows then join it, and so on down to one tap.
 * So a chord costs one read, and only a block of output rows is held. Values are compared as keys, whose bits
 * are flipped for a minimum and for int16. */
#include "kernels/shared/keys.h"
#include "kernels/shared/window.h"

TK_PARAMS(volume_params, WINDOW_FIELDS, dtype, minimum, chords);
TK_BUFFERS(volume_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * d_size * h_size * w_size * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * d_size * h_size * w_size * channels);
    const chord *footprint TK_LENGTH(chords); /* by falling length, and then by start */
    const i64 *planes TK_LENGTH(chords);      /* of each chord */);

enum { BLOCK_BYTES = 12 << 10, FAN = 4 };

typedef struct {
    const volume_params *p;
    const volume_buffers *b;
    const char *x_end;
    i64 pixel, row_bytes, pitch, block_rows, blocks;
    int32_t flip, lowest; /* the bits to flip, and the lowest key */
} volume_job;

TK_INLINE vi key_max(vi a, vi b, int type) {
    if (type == TK_F32) return vf_bits(vf_max_nan(vf_from_bits(a), vf_from_bits(b)));
    return type == TK_U8 ? vi_max_u8(a, b) : vi_max_u16(a, b);
}

/* A vector whose first `bytes` bytes have all their bits set. */
TK_INLINE vi first_bytes(i64 bytes) {
    static const int32_t masks[2 * TK_MAX_LANES] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    return vi_load(BYTES(masks + TK_MAX_LANES) - bytes);
}

/* A row's last vector runs into the next row, unless the input ends there. */
TK_INLINE vi load_tail(const char *from, const char *end) {
    if (end - from >= VBYTES) return vi_load(from);
    char rest[VBYTES] = {0};
    for (i64 i = 0; i < end - from; i++) rest[i] = from[i];
    return vi_load(rest);
}

/* Rows that are about to come from memory. Each pass over the block fetches one of these as it goes. */
typedef struct {
    const char *rows[2];
    int next;
} prefetches;

/* For each of `rows` rows, joins `bytes` bytes of `count` input rows to those of the block. */
TK_INLINE void join_rows(char *block, const char *const *sources, int count, i64 rows, i64 bytes, const volume_job *job,
                         const char *ahead, int type) {
    const char *from[FAN], *const x_end = job->x_end;
    const i64 whole = bytes / VBYTES * VBYTES, pitch = job->pitch, row_bytes = job->row_bytes;
    const vi flip = vi_splat(job->flip), lowest = vi_splat(job->lowest), tail = first_bytes(bytes - whole);
    TK_UNROLL for (int s = 0; s < count; s++) from[s] = sources[s];
    for (i64 r = 0, at = 0; r < rows; r++, block += pitch, at += row_bytes) {
        for (i64 i = 0; i < whole; i += VBYTES) {
            vi best = vi_load(block + i);
            fetch_at(ahead, at + i);
            TK_UNROLL for (int s = 0; s < count; s++)
                best = key_max(best, vi_xor(vi_load(from[s] + at + i), flip), type);
            vi_store(block + i, best);
        }
        if (whole == bytes) continue;
        vi best = lowest;
        TK_UNROLL for (int s = 0; s < count; s++)
            best = key_max(best, vi_xor(load_tail(from[s] + at + whole, x_end), flip), type);
        best = vi_xor(vi_and(vi_xor(best, lowest), tail), lowest);
        vi_store(block + whole, key_max(vi_load(block + whole), best, type));
    }
}

TK_NOINLINE void join(char *block, const char **sources, int count, i64 rows, i64 bytes, const volume_job *job,
                      prefetches *wanted) {
    const char *ahead = count > 1 && wanted->next < 2 ? wanted->rows[wanted->next++] : sources[0];
    if (count == 3) sources[3] = sources[2];
    if (count == 1) FOR_KEY(T, job->p->dtype, join_rows(block, sources, 1, rows, bytes, job, ahead, T));
    else if (count == 2) FOR_KEY(T, job->p->dtype, join_rows(block, sources, 2, rows, bytes, job, ahead, T));
    else FOR_KEY(T, job->p->dtype, join_rows(block, sources, FAN, rows, bytes, job, ahead, T));
}

TK_INLINE void widen_once(char *block, i64 bytes, i64 second, i64 last, int type) {
    if (second == last)
        for (i64 i = 0; i < bytes; i += VBYTES)
            vi_store(block + i, key_max(vi_load(block + i), vi_load(block + i + last), type));
    else
        for (i64 i = 0; i < bytes; i += VBYTES)
            vi_store(block + i, key_max(key_max(vi_load(block + i), vi_load(block + i + second), type),
                                        vi_load(block + i + last), type));
}

/* Makes each key the maximum of `taps` pixels from it on. What runs into the next row is never used. */
static void widen(char *block, i64 rows, i64 taps, const volume_job *job) {
    for (i64 have = 1; have < taps; have = tk_min(3 * have, taps)) {
        const i64 last = (tk_min(3 * have, taps) - have) * job->pixel, second = tk_min(have * job->pixel, last);
        FOR_KEY(T, job->p->dtype, widen_once(block, rows * job->pitch - last, second, last, T));
    }
}

/* Joins the input rows under chords that have one start and length. */
static void join_chords(char *block, const volume_job *job, i64 plane, i64 top, i64 rows, i64 first, i64 end,
                        prefetches *wanted) {
    const volume_params *p = job->p;
    const chord *chords = job->b->footprint;
    const i64 z = plane % p->d_size, shift = chords[first].start - p->w_before;
    const i64 left = tk_max(-shift, 0), right = tk_min(p->w_size + chords[first].length - 1, p->w_size - shift);
    const i64 bytes = (right - left) * job->pixel;
    const char *sources[FAN];
    int count = 0;
    block += left * job->pixel;
    for (i64 c = first; c < end && left < right; c++) {
        const i64 deeper = job->b->planes[c] - p->d_before, y = top + chords[c].row - p->h_before;
        const i64 from = tk_max(-y, 0), to = tk_min(rows, p->h_size - y);
        if (z + deeper < 0 || z + deeper >= p->d_size || from >= to) continue;
        const char *source[FAN] = {BYTES(job->b->x) + ((plane + deeper) * p->h_size + y + from) * job->row_bytes +
                                   (left + shift) * job->pixel};
        if (to - from < rows) join(block + from * job->pitch, source, 1, to - from, bytes, job, wanted);
        else sources[count++] = source[0];
        if (count < FAN) continue;
        join(block, sources, count, rows, bytes, job, wanted);
        count = 0;
    }
    if (count) join(block, sources, count, rows, bytes, job, wanted);
}

/* The planes of a block come one after another, so that the rows that they share are still in the cache. */
static void volume_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const volume_job *job = context;
    const volume_params *p = job->p;
    const chord *chords = job->b->footprint;
    const i64 row_bytes = job->row_bytes, pitch = job->pitch;
    const vi flip = vi_splat(job->flip), lowest = vi_splat(job->lowest);
    char *block = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 band = item / p->d_size, plane = band / job->blocks * p->d_size + item % p->d_size;
        const i64 top = band % job->blocks * job->block_rows, rows = tk_min(job->block_rows, p->h_size - top);
        char *out = (char *)job->b->out + (plane * p->h_size + top) * row_bytes;
        const i64 next_plane = tk_min(plane + p->d_taps - p->d_before, p->batch * p->d_size - 1);
        prefetches wanted = {{BYTES(job->b->x) + (next_plane * p->h_size + top) * row_bytes, out}, 0};
        for (i64 i = 0; i < rows * pitch + VBYTES; i += VBYTES) vi_store(block + i, lowest);
        for (i64 first = 0, next; first < p->chords; first = next) {
            const chord c = chords[first];
            next = first + 1;
            while (next < p->chords && chords[next].length == c.length && chords[next].start == c.start) next++;
            join_chords(block, job, plane, top, rows, first, next, &wanted);
            widen(block, rows, c.length - (next < p->chords ? chords[next].length : 1) + 1, job);
        }
        for (i64 r = 0; r < rows; r++, out += row_bytes) {
            char *keys = block + r * pitch;
            /* A last vector may run into the rows that are written next. */
            const i64 whole = tk_min(row_bytes, (rows - r) * row_bytes - VBYTES + 1);
            i64 i = 0;
            for (; i < whole; i += VBYTES) vi_store(out + i, vi_xor(vi_load(keys + i), flip));
            if (i >= row_bytes) continue;
            vi_store(keys + i, vi_xor(vi_load(keys + i), flip));
            memcpy(out + i, keys + i, (size_t)(row_bytes - i));
        }
    }
}

static int volume_morphology(const void *params, const void *buffers) {
    const volume_params *p = params;
    const volume_buffers *b = buffers;
    const float lowest = -INFINITY;
    volume_job job = {.p = p, .b = b, .pixel = p->channels * tk_itemsize(p->dtype)};
    job.row_bytes = p->w_size * job.pixel;
    job.x_end = BYTES(b->x) + p->batch * p->d_size * p->h_size * job.row_bytes;
    job.pitch = tk_round_up((p->w_size + b->footprint[0].length - 1) * job.pixel, VBYTES);
    job.block_rows = tk_ceil_div(p->h_size, tk_ceil_div(p->h_size, tk_max(BLOCK_BYTES / job.pitch, 1)));
    job.blocks = tk_ceil_div(p->h_size, job.block_rows);
    job.lowest = p->dtype == TK_F32 ? read_i32(&lowest) : 0;
    job.flip = (!p->minimum ? 0 : p->dtype == TK_F32 ? INT32_MIN : -1) ^ sign_bits(p->dtype);
    const i64 block_bytes = job.block_rows * job.pitch;
    return tk_parallel_for(p->batch * job.blocks * p->d_size, tk_grain(block_bytes * (1 + p->chords / 4) / 4),
                           block_bytes + 2 * VBYTES, volume_blocks, &job);
}

TK_EXPORT(morphology_volumes, TK_KERNEL(volume_morphology, volume_params, volume_buffers));
