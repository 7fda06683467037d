/* Shrinking images to exactly half, the commonest resize. The weights along each axis are (1, 3, 3, 1) / 8
 * for antialiased bilinear, the tent, and (1, 1) / 2 for area and plain bilinear. So uint8 sums are exact
 * in 16 bits, at twice the lanes of resample/resample.c's floats, and since none overflows, 32-bit additions serve. */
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

enum { AHEAD = 2048 /* bytes to prefetch by */, MARGIN = 3 * VBYTES /* that a row is read past its ends */ };

typedef struct {
    const halve_params *p;
    uint8_t *out;
    const uint8_t *images;
    i64 bytes;         /* of an input row */
    uint8_t pairs[16]; /* the shuffle that puts each channel of a quad's pixels beside that of the next pixel */
} halve_job;

/* The input bytes that a vector of sums covers. Three channels fill only 12 bytes of a quad. */
TK_INLINE i64 vector_span(i64 channels) { return channels == 3 ? 12 * QUADS : VBYTES; }

/* Weighs each pair of pixels from `at`. */
TK_INLINE vi weigh_pairs(const uint8_t *at, vi pairs, int first, int second, i64 channels) {
    const vi pixels = channels == 3 ? vi_load_triples(at) : vi_load(at);
    return vi_dot_u8(channels == 1 ? pixels : vi_quad_shuffle(pixels, pairs), vi_splat((first + 256 * second) * 0x10001));
}

TK_INLINE vi sum_across(const uint8_t *at, vi pairs, i64 channels, int tent) {
    if (!tent) return weigh_pairs(at, pairs, 1, 1, channels);
    return vi_add(weigh_pairs(at - channels, pairs, 1, 3, channels), weigh_pairs(at + channels, pairs, 3, 1, channels));
}

/* Divides 16-bit lanes by a `total` from 48 to 64, with halves going up. */
TK_INLINE vi divide(vi sums, int32_t total) {
    const int32_t inverse = (1 << 20) / total + 1;
    sums = vi_add(sums, vi_splat(total / 2 * 0x10001));
    if (total == 64) return vi_and(vi_shift_right(sums, 6), vi_splat(0xFF00FF));
    return vi_or(vi_shift_right(vi_dot_i16(sums, vi_splat(inverse)), 20),
                 vi_and(vi_shift_right(vi_dot_i16(sums, vi_splat(inverse << 16)), 4), vi_splat(0xFF0000)));
}

/* One output row from two input rows. For the tent they are the last two of its four, and `carried` goes from what
 * the first two add to this row to what these add to the next. It writes on by up to `room` bytes. */
TK_INLINE void halve_row(uint8_t *out, i64 room, const halve_job *job, const uint8_t *upper, const uint8_t *lower,
                         char *carried, int32_t total, i64 channels, int tent) {
    static const uint8_t close_gaps[16] = {0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13};
    const i64 span = vector_span(channels), bytes = job->bytes, ahead = tk_round_up(AHEAD, 2 * bytes);
    const vi pairs = vi_quad_splat(job->pairs), ones = vi_splat(0x10001);
    for (i64 i = 0; i < bytes; i += 2 * span, out += span) {
        vi means[2];
        fetch_at(out, AHEAD);
        TK_UNROLL for (int v = 0; v < 2; v++) {
            const i64 at = i + v * span;
            if (v == 0 || VBYTES == 64) fetch_at(upper + at, ahead), fetch_at(lower + at, ahead);
            const vi a = sum_across(upper + at, pairs, channels, tent), b = sum_across(lower + at, pairs, channels, tent);
            const vi both = vi_add(a, b);
            if (tent) {
                means[v] = divide(vi_add(vi_add(vi_load(carried), both), vi_add(a, a)), total);
                vi_store(carried, vi_add(both, vi_add(b, b)));
                carried += VBYTES;
            } else { /* every fourth mean is a tie, so halves go to even */
                const vi raised = vi_add(vi_add(both, ones), vi_and(vi_shift_right(both, 2), ones));
                means[v] = vi_and(vi_shift_right(raised, 2), vi_splat(0xFF00FF));
            }
        }
        const i64 left = (bytes - i) / 2;
        uint8_t rest[VBYTES], *to = left + room >= VBYTES ? out : rest;
        const vi pixels = vi_narrow_u16(means[0], means[1]);
        if (channels == 3) {
            const vi closed = vi_quad_shuffle(pixels, vi_quad_splat(close_gaps));
            TK_UNROLL for (int q = 0; q < QUADS; q++) vi_store_quad(to + 12 * q, closed, q);
        } else {
            vi_store(to, pixels);
        }
        if (to == rest) memcpy(out, rest, (size_t)tk_min(left, span));
    }
}

TK_INLINE void halve_by_filter(uint8_t *out, i64 room, const halve_job *job, const uint8_t *upper, const uint8_t *lower,
                               char *carried, int32_t total, i64 channels) {
    if (!job->p->tent) halve_row(out, room, job, upper, lower, carried, 4, channels, 0);
    else if (total == 64) halve_row(out, room, job, upper, lower, carried, 64, channels, 1);
    else halve_row(out, room, job, upper, lower, carried, total, channels, 1);
}

TK_NOINLINE void halve_two_rows(uint8_t *out, i64 room, const halve_job *job, const uint8_t *upper, const uint8_t *lower,
                                char *carried, int32_t total) {
    const i64 channels = job->p->channels;
    if (channels == 1) halve_by_filter(out, room, job, upper, lower, carried, total, 1);
    else if (channels == 3) halve_by_filter(out, room, job, upper, lower, carried, total, 3);
    else halve_by_filter(out, room, job, upper, lower, carried, total, channels);
}

/* The pixel at byte `i` of `rows`, where a side of the tent lies outside the image. */
static void border_pixel(uint8_t *out, const halve_job *job, const uint8_t *const rows[4], i64 i, int row_weight) {
    const i64 channels = job->p->channels;
    const int left = i > 0, right = i + 2 * channels < job->bytes, total = row_weight * (6 + left + right);
    for (i64 c = i; c < i + channels; c++) {
        int sum = total / 2;
        TK_UNROLL for (int k = 0; k < 4; k++) {
            const uint8_t *at = rows[k] + c;
            const int outer = (left ? at[-channels] : 0) + (right ? at[2 * channels] : 0);
            sum += (k % 3 ? 3 : 1) * (3 * (at[0] + at[channels]) + outer);
        }
        *out++ = (uint8_t)(sum / total);
    }
}

TK_INLINE i64 spare_bytes(const halve_job *job) { return tk_round_up(job->bytes + 2 * MARGIN, 64); }

/* An input row that can be read past its ends: in `spare`, if it is near an end of the input. */
static const uint8_t *readable_row(const halve_job *job, i64 row, uint8_t *spare) {
    const i64 after = 2 * job->p->batch * job->p->out_height - 1 - row;
    const uint8_t *from = job->images + row * job->bytes;
    return tk_min(row, after) * job->bytes >= MARGIN ? from : memcpy(spare + MARGIN, from, (size_t)job->bytes);
}

static void halve_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const halve_job *job = context;
    const halve_params *p = job->p;
    const i64 bytes = job->bytes, size = spare_bytes(job), last = bytes - 2 * p->channels;
    uint8_t *spare = (uint8_t *)scratch + size, *zeros = (uint8_t *)scratch + MARGIN;
    char *carried = (char *)spare + 2 * size;
    memset(scratch, 0, (size_t)size);
    for (i64 item = begin, y = begin % p->out_height; item < end; item++, y = y + 1 < p->out_height ? y + 1 : 0) {
        uint8_t *out = job->out + item * bytes / 2;
        const i64 room = (end - 1 - item) * bytes / 2;
        const int above = y > 0, below = y + 1 < p->out_height;
        if (!p->tent || !above || item == begin) /* for the tent, this only fills `carried` */
            halve_two_rows(out, room, job, p->tent && !above ? zeros : readable_row(job, 2 * item - p->tent, spare),
                           readable_row(job, 2 * item + 1 - p->tent, spare + size), carried, 64);
        if (!p->tent) continue;
        halve_two_rows(out, room, job, readable_row(job, 2 * item + 1, spare),
                       below ? readable_row(job, 2 * item + 2, spare + size) : zeros, carried, 8 * (6 + above + below));
        const uint8_t *row = job->images + 2 * item * bytes;
        const uint8_t *rows[4] = {above ? row - bytes : zeros, row, row + bytes, below ? row + 2 * bytes : zeros};
        border_pixel(out, job, rows, 0, 6 + above + below);
        border_pixel(out + last / 2, job, rows, last, 6 + above + below);
    }
}

static int halve(const void *params, const void *buffers) {
    const halve_params *p = params;
    const halve_buffers *b = buffers;
    halve_job job = {.p = p, .out = b->out, .images = b->images, .bytes = 2 * p->out_width * p->channels};
    for (i64 k = 0, c = p->channels; k < 16; k++)
        job.pairs[k] = (uint8_t)((k / (2 * c) * 2 * c + k / 2 % c + k % 2 * c) & 15);
    return tk_parallel_for(p->batch * p->out_height, tk_grain(job.bytes / 4), 5 * spare_bytes(&job), halve_rows, &job);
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
    if (channels > 1 && VL > 4) { /* as many whole pixels as a vector holds */
        int32_t places[VL];
        for (int j = 0; j < VL; j++) places[j] = (int32_t)(j + j / channels * channels);
        const vi first = vi_load(places), second = vi_add(first, vi_splat((int32_t)channels));
        for (i64 i = 0; i < count; i += VL / channels * channels) {
            TK_UNROLL for (int k = 0; k < 2 * VBYTES; k += 64) {
                fetch_at(top, 8 * i + FLOAT_AHEAD + k);
                fetch_at(bottom, 8 * i + FLOAT_AHEAD + k);
            }
            const vf a = mean_of(vf_load(top + 2 * i), vf_load(bottom + 2 * i));
            const vf b = mean_of(vf_load(top + 2 * i + VL), vf_load(bottom + 2 * i + VL));
            put_vector(out + i, vf_bits(mean_of(vf_pick(a, b, first), vf_pick(a, b, second))), 0, FLOAT_AHEAD);
        }
        return;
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
