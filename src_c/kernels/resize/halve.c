/* Shrinking images to exactly half, the commonest resize. The weights along each axis are (1, 3, 3, 1) / 8
 * for antialiased bilinear, the tent, and (1, 1) / 2 for area and plain bilinear. So uint8 sums are exact
 * in 16 bits, at twice the lanes of resample/resample.c's floats. Even and odd bytes are summed apart, which
 * takes no shuffle, and no sum overflows, so 32-bit additions serve.
 *
 * The job is bound by memory. A row goes piece by piece, so that loading overlaps the arithmetic. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

/* At most 4 channels. Floats have no tent. */
TK_PARAMS(halve_params, batch, out_height, out_width, channels, tent);
TK_BUFFERS(halve_buffers,
    uint8_t *out TK_LENGTH(batch * out_height * out_width * channels);
    const uint8_t *images TK_LENGTH(4 * batch * out_height * out_width * channels););
TK_PARAMS(halve_float_params, batch, out_height, out_width, channels);
TK_BUFFERS(halve_float_buffers,
    float *out TK_LENGTH(batch * out_height * out_width * channels);
    const float *images TK_LENGTH(4 * batch * out_height * out_width * channels););

enum {
    PIECE = 1152, /* input bytes: whole vectors, and whole steps of `decimate`, at any channel count */
    MARGIN = 64,  /* bytes of sums on either side of a piece */
    LINE = 64,    /* bytes in a cache line */
    AHEAD = 2048  /* how far prefetching runs ahead */
};

typedef struct {
    const halve_params *p;
    uint8_t *out;
    const uint8_t *images;
    i64 bytes;         /* of an input row */
    uint8_t picks[16]; /* every other pixel of a quad */
} halve_job;

/* One piece of a row. Byte i's vertical sum is the 16 bits at `sum_at(piece, i)`. */
typedef struct {
    char even[PIECE + 3 * MARGIN], odd[PIECE + 3 * MARGIN];
    uint8_t dense[PIECE + 2 * MARGIN];
    uint8_t short_rows[4][VBYTES]; /* copies of rows that are shorter than a vector */
} piece;

TK_INLINE const char *sum_at(const piece *s, i64 i) { return i & 1 ? s->odd + MARGIN + (i - 1) : s->even + MARGIN + i; }

TK_INLINE vi weigh(vi a, vi b, vi c, vi d, int tent) {
    const vi inner = vi_add(b, c);
    return tent ? vi_add(vi_add(vi_add(a, d), inner), vi_add(inner, inner)) : inner;
}

/* The vertical sums of the vector at byte `i` of a piece. */
TK_INLINE void sum_vector(const uint8_t *const rows[4], i64 i, piece *s, int tent) {
    vi whole[4], odd[4];
    TK_UNROLL for (int k = 0; k < 4; k++) {
        whole[k] = vi_load(rows[k] + i);
        odd[k] = vi_and(vi_shift_right(whole[k], 8), vi_splat(0x00FF00FF));
    }
    const vi odds = weigh(odd[0], odd[1], odd[2], odd[3], tent);
    vi_store(s->odd + MARGIN + i, odds); /* first, or compilers load each row again below */
    /* What the whole words sum to, even wrapped, is the evens plus 256 times the odds. */
    vi_store(s->even + MARGIN + i, vi_sub(weigh(whole[0], whole[1], whole[2], whole[3], tent), vi_shift_left(odds, 8)));
}

/* The result for a window at every pixel, not just at every other one, in byte `place` of each 16 bits.
 * Area ties at every fourth pixel, so its halves go to even. The tent's are rare, and go up. */
TK_INLINE vi sum_columns(const char *const taps[4], i64 i, int place, int tent) {
    const int bits = tent ? 6 : 2;
    const vi ones = vi_splat(0x00010001), low = vi_splat(0x00FF00FF);
    vi sum = weigh(vi_load(taps[0] + i), vi_load(taps[1] + i), vi_load(taps[2] + i), vi_load(taps[3] + i), tent);
    sum = tent ? vi_add(sum, vi_splat(0x00200020)) : vi_add(vi_add(sum, ones), vi_and(vi_shift_right(sum, 2), ones));
    return place ? vi_and(vi_shift_left(sum, 8 - bits), vi_shift_left(low, 8)) : vi_and(vi_shift_right(sum, bits), low);
}

/* Keeps every other pixel, `bytes` of them in all. It may write on, up to `room` bytes. */
TK_INLINE void decimate(const halve_job *job, const uint8_t *dense, i64 bytes, i64 room, uint8_t *out, i64 channels) {
    const i64 step = (16 + channels) / (2 * channels) * channels;
    const int32_t at[4] = {0, (int32_t)(2 * step), (int32_t)(4 * step), (int32_t)(6 * step)};
    const vi pick = vi_quad_splat(job->picks);
    const i64 fast = tk_min(bytes, room - (QUADS - 1) * step - 15);
    i64 i = 0;
    for (; i < fast; i += QUADS * step) {
        const vi v = vi_quad_shuffle(vi_gather_quads(dense + 2 * i, at, 1), pick);
        TK_UNROLL for (int q = 0; q < QUADS; q++) vi_store_quad(out + i + q * step, v, q);
    }
    for (; i < bytes; i += channels) memcpy(out + i, dense + 2 * i, (size_t)channels);
}

/* Input bytes [from, from + n) of a row. */
TK_INLINE void halve_piece(const halve_job *job, const uint8_t *const rows[4], i64 from, i64 n, piece *s, uint8_t *out,
                           i64 channels, int tent) {
    const i64 end = tk_min(n + (tent ? 4 : 0), job->bytes - from);
    const uintptr_t upper = (uintptr_t)rows[1 + tent] + (uintptr_t)(from + AHEAD),
                    lower = upper + (uintptr_t)job->bytes;
    const uintptr_t skip = from + AHEAD < job->bytes ? 0 : (uintptr_t)job->bytes; /* on to the next two rows */
    const uint8_t *const here[4] = {rows[0] + from, rows[1] + from, rows[2] + from, rows[3] + from};
    i64 i = 0;
    for (; i + LINE <= end; i += LINE) {
        TK_UNROLL for (int k = 0; k < LINE; k += VBYTES) sum_vector(here, i + k, s, tent);
        tk_prefetch((const void *)(upper + skip + (uintptr_t)i));
    }
    for (; i < end; i += VBYTES) sum_vector(here, tk_max(tk_min(i, end - VBYTES), -from), s, tent);
    if (tent && from) sum_vector(here, -VBYTES, s, tent);
    const char *evens[4], *odds[4];
    TK_UNROLL for (int k = 0; k < 4; k++) {
        evens[k] = sum_at(s, (k - 1) * channels);
        odds[k] = sum_at(s, (k - 1) * channels + 1);
    }
    for (i = 0; i < n; i += LINE) {
        TK_UNROLL for (int k = 0; k < LINE; k += VBYTES) {
            const vi even = sum_columns(evens, i + k, 0, tent);
            vi_store(s->dense + i + k, channels == 1 ? even : vi_or(even, sum_columns(odds, i + k, 1, tent)));
        }
        tk_prefetch((const void *)(lower + skip + (uintptr_t)i));
        tk_prefetch((const void *)((uintptr_t)out + (uintptr_t)((AHEAD + i) >> 1)));
    }
    decimate(job, s->dense, n / 2, (job->bytes - from) / 2, out, channels);
}

TK_INLINE void halve_by_filter(const halve_job *job, const uint8_t *const rows[4], i64 from, i64 n, piece *s,
                               uint8_t *out, i64 channels) {
    if (job->p->tent) halve_piece(job, rows, from, n, s, out, channels, 1);
    else halve_piece(job, rows, from, n, s, out, channels, 0);
}

/* The pixel at input byte `i` of a piece, where part of the tent lies outside the image. */
static void border_pixel(const piece *s, i64 i, i64 channels, int left, int right, int row_weight, uint8_t *out) {
    const float total = (float)(row_weight * (6 + left + right));
    for (i64 c = 0; c < channels; c++) {
        uint16_t v[4];
        TK_UNROLL for (int k = 0; k < 4; k++) memcpy(v + k, sum_at(s, i + (k - 1) * channels + c), 2);
        out[i / 2 + c] = (uint8_t)((float)(left * v[0] + 3 * (v[1] + v[2]) + right * v[3]) / total + 0.5f);
    }
}

static void halve_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const halve_job *job = context;
    const halve_params *p = job->p;
    const i64 bytes = job->bytes, channels = p->channels, pair = 2 * channels;
    piece *s = scratch;
    const uint8_t *zeros = (const uint8_t *)(s + 1);
    memset(s, 0, sizeof *s + (size_t)tk_max(bytes, VBYTES));
    for (i64 item = begin; item < end; item++) {
        const int above = item % p->out_height > 0, below = item % p->out_height < p->out_height - 1;
        const uint8_t *row = job->images + 2 * item * bytes;
        const uint8_t *rows[4] = {above ? row - bytes : zeros, row, row + bytes, below ? row + 2 * bytes : zeros};
        for (int k = 0; bytes < VBYTES && k < 4; k++) rows[k] = memcpy(s->short_rows[k], rows[k], (size_t)bytes);
        for (i64 from = 0; from < bytes; from += PIECE) {
            const i64 n = tk_min(bytes - from, PIECE);
            uint8_t *out = job->out + (item * bytes + from) / 2;
            if (channels == 1) halve_by_filter(job, rows, from, n, s, out, 1);
            else if (channels == 2) halve_by_filter(job, rows, from, n, s, out, 2);
            else if (channels == 3) halve_by_filter(job, rows, from, n, s, out, 3);
            else halve_by_filter(job, rows, from, n, s, out, 4);
            for (i64 i = 0; p->tent && i < n; i += above && below ? tk_max(n - pair, pair) : pair) {
                const int left = from + i > 0, right = from + i + pair < bytes;
                if (!(left && right && above && below))
                    border_pixel(s, i, channels, left, right, 6 + above + below, out);
            }
        }
    }
}

static int halve(const void *params, const void *buffers) {
    const halve_params *p = params;
    const halve_buffers *b = buffers;
    halve_job job = {.p = p, .out = b->out, .images = b->images, .bytes = 2 * p->out_width * p->channels};
    for (int k = 0; k < 16; k++) job.picks[k] = (uint8_t)((2 * k - k % p->channels) & 15);
    return tk_parallel_for(p->batch * p->out_height, tk_grain(job.bytes / 2), (i64)sizeof(piece) + job.bytes + VBYTES,
                           halve_rows, &job);
}

/* ---- Floats ---- */

enum { FLOAT_AHEAD = 1536 /* bytes */, OVERRUN = 2 * VL /* floats that a row may read or write past its end */ };

typedef struct {
    const halve_float_params *p;
    float *out;
    const float *images;
} halve_float_job;

/* Halves first: the sum of two large floats could overflow. */
TK_INLINE vf mean_of(vf a, vf b) { return vf_fma(a, vf_splat(0.5f), vf_mul(b, vf_splat(0.5f))); }

TK_INLINE void halve_float_row(float *out, const float *top, const float *bottom, i64 count, i64 channels) {
    for (i64 i = 0; channels == 1 && i < count; i += VL) {
        const vf a = mean_of(vf_load(top + 2 * i), vf_load(bottom + 2 * i));
        const vf b = mean_of(vf_load(top + 2 * i + VL), vf_load(bottom + 2 * i + VL));
        vf_store(out + i, mean_of(vf_evens(a, b), vf_odds(a, b)));
    }
    const int32_t step = (int32_t)(8 * channels), quads[4] = {0, step, 2 * step, 3 * step};
    for (i64 i = 0; channels > 1 && i < count; i += QUADS * channels) {
        vf mean = vf_zero();
        fetch_at(top, 8 * i + FLOAT_AHEAD);
        fetch_at(bottom, 8 * i + FLOAT_AHEAD);
        TK_UNROLL for (int t = 0; t < 4; t++) {
            const vi tap = vi_gather_quads((t < 2 ? top : bottom) + 2 * i + t % 2 * channels, quads, 1);
            mean = vf_fma(vf_from_bits(tap), vf_splat(0.25f), mean);
        }
        TK_UNROLL for (int q = 0; q < QUADS; q++) vi_store_quad(out + i + q * channels, vf_bits(mean), q);
    }
}

static void halve_float_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const halve_float_job *job = context;
    const halve_float_params *p = job->p;
    const i64 count = p->out_width * p->channels, items = p->batch * p->out_height;
    float *spare_out = scratch, *spare_in = spare_out + count + OVERRUN;
    for (i64 item = begin; item < end; item++) {
        const float *top = job->images + 4 * count * item;
        if ((items - 1 - item) * 4 * count < OVERRUN) {
            memset(spare_in + 4 * count, 0, OVERRUN * sizeof(float));
            top = memcpy(spare_in, top, (size_t)(4 * count) * sizeof(float));
        }
        float *out = job->out + item * count;
        float *to = (end - 1 - item) * count >= OVERRUN ? out : spare_out; /* a row may spill into the next ones */
        halve_float_row(to, top, top + 2 * count, count, p->channels);
        if (to != out) memcpy(out, to, (size_t)count * sizeof(float));
    }
}

static int halve_floats(const void *params, const void *buffers) {
    const halve_float_params *p = params;
    const halve_float_buffers *b = buffers;
    const halve_float_job job = {.p = p, .out = b->out, .images = b->images};
    const i64 count = p->out_width * p->channels;
    return tk_parallel_for(p->batch * p->out_height, tk_grain(2 * count), (5 * count + 2 * OVERRUN) * (i64)sizeof(float),
                           halve_float_rows, &job);
}

TK_EXPORT(resize_halve, TK_KERNEL(halve, halve_params, halve_buffers),
          TK_KERNEL(halve_floats, halve_float_params, halve_float_buffers));
