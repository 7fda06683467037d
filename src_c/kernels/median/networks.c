/* The median filter by a sorting network, which finds the medians of `windows` rows at a time in every lane.
 *
 * tensorkit/geometry/median.py makes the networks. The smallest are built in, and the others come as a table
 * of compare-exchanges. A strip of each input row is staged once in a ring, with its edge pixels repeated. */
#include "kernels/shared/keys.h"
#include "kernels/shared/pixels.h"
#include "runtime/parallel.h"
#include "unrolled.h"

/* Values live in `slots`, of which the first hold the pixels under the windows, row by row. An exchange is four
 * slots: for the lesser value, for the greater, and the two to compare. */
TK_PARAMS(network_params, batch, height, width, channels, rows, columns, dtype, windows, slots, exchange_count);
TK_BUFFERS(network_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(batch * height * width * channels);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * height * width * channels);
    const int32_t *exchanges TK_LENGTH(4 * exchange_count);
    const int32_t *medians TK_LENGTH(windows););

enum { STRIP_BYTES = 3072, FETCH_AHEAD = 512, SLOT_VECTORS = 4, SLOT_BYTES = SLOT_VECTORS * VBYTES };

/* Values are compared as TK_F32, TK_U8, TK_U16, or as floats among which there is a NaN. */
enum { WITH_NAN = TK_DTYPE_COUNT };

typedef struct {
    const network_params *p;
    const network_buffers *b;
    i64 pixel, strip_pixels, strips, tiles;
    i64 ring_rows, margin, pitch;
} network_job;

/* The medians of `count` rows of a strip. */
typedef struct {
    const char *const *rows; /* where the window of the first pixel starts in each staged row */
    char *out;
    const char *ahead; /* the input rows that the next tile adds */
    i64 count, bytes, row_bytes, pixel;
} tile;

TK_INLINE vi lesser(vi a, vi b, int type) {
    if (type == TK_F32) return vf_bits(vf_min(vf_from_bits(a), vf_from_bits(b)));
    if (type == WITH_NAN) return vf_bits(vf_min_nan(vf_from_bits(a), vf_from_bits(b)));
    return type == TK_U8 ? vi_min_u8(a, b) : vi_min_u16(a, b);
}

TK_INLINE vi greater(vi a, vi b, int type) {
    if (type == TK_F32) return vf_bits(vf_max(vf_from_bits(a), vf_from_bits(b)));
    if (type == WITH_NAN) return vf_bits(vf_max_nan(vf_from_bits(a), vf_from_bits(b)));
    return type == TK_U8 ? vi_max_u8(a, b) : vi_max_u16(a, b);
}

TK_NOINLINE void store_part(char *out, const char *from, i64 bytes) { memcpy(out, from, (size_t)bytes); }

/* Stages the pixels from `left` on, with those that their windows reach. Returns whether any is NaN. */
static int stage_row(char *out, const network_job *job, const char *row, i64 left, i64 pixels) {
    const network_params *p = job->p;
    const i64 pixel = job->pixel, reach = p->columns / 2;
    const i64 first = tk_max(left - reach, 0), end = tk_min(left + pixels + reach, p->width);
    const i64 bytes = (end - first) * pixel;
    const char *from = row + first * pixel;
    char *to = out + (first - left) * pixel;
    vm nan = vm_first(0);
    if (p->dtype == TK_F32) {
        for (i64 i = 0; i < bytes / 4; i += VL) {
            const float *at = (const float *)from + i;
            const vf value = i + VL <= bytes / 4 ? vf_load(at) : vf_load_n(at, bytes / 4 - i);
            vf_store((float *)to + i, vf_add(value, vf_zero())); /* -0 becomes 0 */
            nan = vm_or(nan, vf_isnan(value));
        }
    } else {
        memcpy(to, from, (size_t)bytes);
        for (i64 i = 0; p->dtype == TK_I16 && i < bytes; i += VBYTES)
            vi_store(to + i, vi_xor(vi_load(to + i), vi_splat(sign_bits(TK_I16))));
    }
    for (i64 i = 1; i <= (first - left + reach) * pixel; i++) to[-i] = to[pixel - i];
    for (i64 i = bytes; i < (left + pixels + reach - first) * pixel; i++) to[i] = to[i - pixel];
    return vm_any(nan);
}

#define READ(value, row, column) const vi value = vi_load(rows[row] + i + column * pixel);
#define LOW(value, a, b) const vi value = lesser(a, b, T);
#define HIGH(value, a, b) const vi value = greater(a, b, T);
#define WRITE(window, value) vi_store(outs[window] + (i - begin), (int)T == TK_U16 ? vi_xor(value, flip) : value);

/* Writes bytes [begin, end) of UNROLLED_WINDOWS rows, in whole vectors. */
typedef void unrolled_fn(const tile *t, char *const *targets, i64 begin, i64 end, i64 dtype);

#define UNROLLED(name, side, network)                                                                \
    TK_NOINLINE void name(const tile *t, char *const *targets, i64 begin, i64 end, i64 dtype) {      \
        const char *rows[side + UNROLLED_WINDOWS - 1], *ahead = t->ahead;                            \
        char *outs[UNROLLED_WINDOWS];                                                                \
        const i64 pixel = t->pixel, row_bytes = t->row_bytes;                                        \
        const vi flip = vi_splat(sign_bits(dtype));                                                  \
        TK_UNROLL for (int r = 0; r < side + UNROLLED_WINDOWS - 1; r++) rows[r] = t->rows[r];        \
        TK_UNROLL for (int r = 0; r < UNROLLED_WINDOWS; r++) outs[r] = targets[r];                   \
        FOR_KEY(T, dtype, for (i64 i = begin; i < end; i += VBYTES) {                                \
            TK_UNROLL for (int r = 0; r < UNROLLED_WINDOWS; r++) {                                   \
                fetch_at(ahead, r * row_bytes + i);                                                  \
                fetch_at(outs[r], i + FETCH_AHEAD);                                                  \
            }                                                                                        \
            network                                                                                  \
        });                                                                                          \
    }
UNROLLED(unrolled_3x3, 3, MEDIANS_3X3)
#ifdef TK_ISA_scalar /* which would take longer to compile the others than all the other targets together */
static unrolled_fn *const unrolled[] = {unrolled_3x3};
#else
UNROLLED(unrolled_5x5, 5, MEDIANS_5X5)
UNROLLED(unrolled_7x7, 7, MEDIANS_7X7)
static unrolled_fn *const unrolled[] = {unrolled_3x3, unrolled_5x5, unrolled_7x7};
#endif

static unrolled_fn *unrolled_for(const network_params *p) {
    const size_t index = (size_t)(p->rows / 2 - 1);
    const int fits = p->rows == p->columns && p->windows == UNROLLED_WINDOWS;
    return fits && index < sizeof unrolled / sizeof *unrolled ? unrolled[index] : NULL;
}

/* `spare` takes the rows below the image. */
static void unrolled_tile(const tile *t, unrolled_fn *run, i64 dtype, char *spare) {
    char *targets[UNROLLED_WINDOWS], tails[UNROLLED_WINDOWS][VBYTES];
    const i64 whole = t->bytes / VBYTES * VBYTES;
    for (int r = 0; r < UNROLLED_WINDOWS; r++) targets[r] = r < t->count ? t->out + r * t->row_bytes : spare;
    run(t, targets, 0, whole, dtype);
    if (whole == t->bytes) return;
    for (int r = 0; r < UNROLLED_WINDOWS; r++) targets[r] = tails[r];
    run(t, targets, whole, t->bytes, dtype);
    for (int r = 0; r < t->count; r++) store_part(t->out + r * t->row_bytes + whole, tails[r], t->bytes - whole);
}

TK_INLINE void exchange_all(char *slots, const int32_t *exchange, i64 count, int type) {
    for (const int32_t *end = exchange + 4 * count; exchange < end; exchange += 4) {
        char *low = slots + (i64)exchange[0] * SLOT_BYTES, *high = slots + (i64)exchange[1] * SLOT_BYTES;
        const char *first = slots + (i64)exchange[2] * SLOT_BYTES, *second = slots + (i64)exchange[3] * SLOT_BYTES;
        TK_UNROLL for (int i = 0; i < SLOT_BYTES; i += VBYTES) {
            const vi a = vi_load(first + i), b = vi_load(second + i);
            vi_store(low + i, lesser(a, b, type));
            vi_store(high + i, greater(a, b, type));
        }
    }
}

static void table_tile(const tile *t, const network_job *job, char *slots, int has_nan) {
    const network_params *p = job->p;
    const i64 columns = p->columns, pixel = t->pixel;
    const vi flip = vi_splat(sign_bits(p->dtype));
    for (i64 at = 0; at < t->bytes; at += SLOT_BYTES) {
        char *slot = slots;
        for (i64 r = 0; r < job->ring_rows; r++) {
            const char *from = t->rows[r] + at;
            for (i64 c = 0; c < columns; c++, from += pixel, slot += SLOT_BYTES)
                TK_UNROLL for (int i = 0; i < SLOT_BYTES; i += VBYTES) vi_store(slot + i, vi_load(from + i));
        }
        if (has_nan) exchange_all(slots, job->b->exchanges, p->exchange_count, WITH_NAN);
        else FOR_KEY(T, p->dtype, exchange_all(slots, job->b->exchanges, p->exchange_count, T));
        for (i64 r = 0; r < t->count; r++) {
            char *median = slots + (i64)job->b->medians[r] * SLOT_BYTES, *out = t->out + r * t->row_bytes + at;
            char tail[SLOT_BYTES], *to = at + SLOT_BYTES <= t->bytes ? out : tail;
            TK_UNROLL for (int i = 0; i < SLOT_BYTES; i += VBYTES) vi_store(to + i, vi_xor(vi_load(median + i), flip));
            if (to == tail) store_part(out, tail, t->bytes - at);
        }
    }
}

static void network_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const network_job *job = context;
    const network_params *p = job->p;
    const i64 row_bytes = p->width * job->pixel, ring_rows = job->ring_rows;
    unrolled_fn *const built_in = unrolled_for(p);
    char *slots = scratch, *spare = slots + p->slots * SLOT_BYTES, *ring = spare + job->pitch;
    const char **rows = (const char **)(ring + ring_rows * job->pitch);
    memset(ring, 0, (size_t)(ring_rows * job->pitch)); /* lanes past a row's end are compared too */
    i64 last_nan = -1;
    for (i64 item = begin; item < end; item++) {
        const i64 top = item % job->tiles * p->windows, left = item / job->tiles % job->strips * job->strip_pixels;
        const i64 image = item / job->tiles / job->strips * p->height * row_bytes;
        const i64 pixels = tk_min(job->strip_pixels, p->width - left);
        const int is_first = item == begin || !top;
        if (is_first) last_nan = -1;
        for (i64 r = 0, slot = top % ring_rows; r < ring_rows; r++, slot = slot + 1 < ring_rows ? slot + 1 : 0) {
            char *staged = ring + slot * job->pitch + job->margin;
            const i64 y = tk_min(tk_max(top + r - p->rows / 2, 0), p->height - 1);
            if ((is_first || r >= p->rows - 1) &&
                stage_row(staged, job, BYTES(job->b->x) + image + y * row_bytes, left, pixels))
                last_nan = top + r;
            rows[r] = staged - p->columns / 2 * job->pixel;
        }
        const i64 next = tk_min(top + p->windows + p->rows / 2, p->height - 1);
        const tile t = {.rows = rows,
                        .out = (char *)job->b->out + image + top * row_bytes + left * job->pixel,
                        .ahead = BYTES(job->b->x) + image + next * row_bytes + left * job->pixel,
                        .count = tk_min(p->windows, p->height - top),
                        .bytes = pixels * job->pixel, .row_bytes = row_bytes, .pixel = job->pixel};
        if (built_in && last_nan < top) unrolled_tile(&t, built_in, p->dtype, spare);
        else table_tile(&t, job, slots, last_nan >= top);
    }
}

static int median_by_network(const void *params, const void *buffers) {
    const network_params *p = params;
    network_job job = {.p = p, .b = buffers, .pixel = p->channels * tk_itemsize(p->dtype),
                       .tiles = tk_ceil_div(p->height, p->windows), .ring_rows = p->rows + p->windows - 1};
    const i64 widest = tk_max(STRIP_BYTES / job.pixel, 4 * p->columns);
    job.strip_pixels = tk_ceil_div(p->width, tk_ceil_div(p->width, widest));
    job.strips = tk_ceil_div(p->width, job.strip_pixels);
    job.margin = tk_round_up(p->columns / 2 * job.pixel, 64);
    job.pitch = 2 * job.margin + tk_round_up(job.strip_pixels * job.pixel + SLOT_BYTES, 64);
    const i64 scratch = p->slots * SLOT_BYTES + (1 + job.ring_rows) * job.pitch + job.ring_rows * (i64)sizeof(char *);
    const i64 work = job.strip_pixels * job.pixel * (p->exchange_count + 32) / 64;
    return tk_parallel_for(p->batch * job.strips * job.tiles, tk_grain(work), scratch, network_tiles, &job);
}

TK_EXPORT(median_networks, TK_KERNEL(median_by_network, network_params, network_buffers));
