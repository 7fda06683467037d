/* RGB to grey. The weights are fractions of 2^16, so the sum for an integer pixel is exact in 32 bits. */
#include "runtime/parallel.h"
#include "kernels/shared/pixels.h"

/* `out_dtype` is `dtype` or float32. `shuffles` says that the CPU can shuffle bytes quickly. */
TK_PARAMS(grey_params, pixels, dtype, out_dtype, shuffles);
TK_BUFFERS(grey_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(pixels);
    const TK_TYPED(dtype) *image TK_LENGTH(3 * pixels);
    const int32_t *weights TK_LENGTH(3););

enum {
    STEP = 4 * VL, /* pixels at a time */
    OVERRUN = 5,   /* pixels after a step that its 16-byte loads may touch */
    BLOCK = 4096,  /* pixels in an item of the parallel loop */
    AHEAD = 2048   /* bytes to prefetch by */
};
static const float UNIT = 1.0f / 65536;

typedef struct {
    const grey_params *p;
    grey_buffers b;
} grey_job;

/* Bytes to bytes. Green's weight is past int16, so half of it goes with red and half with blue. */
static void grey_bytes(uint8_t *out, const uint8_t *rgb, i64 steps, const int32_t *weights) {
    static const int32_t quads[4] = {0, 12, 24, 36};
    static const uint32_t red_green[4] = {0x80018000, 0x80048003, 0x80078006, 0x800A8009};
    const vi pick_red = vi_quad_splat(red_green), pick_blue = vi_add(pick_red, vi_splat(2));
    const int32_t half = weights[1] / 2;
    const vi with_red = vi_splat(weights[0] | half << 16), with_blue = vi_splat(weights[2] | (weights[1] - half) << 16);
    for (; steps; steps--, out += STEP, rgb += 3 * STEP) {
        vi grey[4];
        TK_UNROLL for (int line = 0; line < 3 * STEP; line += 64) fetch_at(rgb, AHEAD + line);
        TK_UNROLL for (int k = 0; k < 4; k++) {
            const vi bytes = vi_gather_quads(rgb + 3 * VL * k, quads, 1);
            const vi sum = vi_add(vi_dot_i16(vi_quad_shuffle(bytes, pick_red), with_red),
                                  vi_dot_i16(vi_quad_shuffle(bytes, pick_blue), with_blue));
            grey[k] = vf_round_int(vf_mul(vf_from_int(sum), vf_splat(UNIT)));
        }
        vi_store(out, vi_pack_u8(grey[0], grey[1], grey[2], grey[3]));
    }
}

/* Lane i of words[k] is the k-th four bytes from the start of pixel i. */
TK_INLINE void load_words(vi words[4], const void *rgb, i64 dtype) {
    const int32_t pixel = 3 * (int32_t)tk_itemsize(dtype), quads[4] = {0, 4 * pixel, 8 * pixel, 12 * pixel};
    TK_UNROLL for (int k = 0; k < 4; k++) words[k] = vi_gather_quads(BYTES(rgb) + k * pixel, quads, 1);
    vi_quad_transpose(words);
}

/* The weighted sum of VL integer pixels. int16 is shifted to the range of uint16. */
TK_INLINE vi integer_sum(const vi words[4], const vi weights[3], i64 dtype) {
    const int bits = dtype == TK_U8 ? 8 : 16;
    const vi channels[3] = {words[0], vi_shift_right(words[0], bits),
                            dtype == TK_U8 ? vi_shift_right(words[0], 16) : words[1]};
    vi sum = vi_splat(0);
    TK_UNROLL for (int c = 0; c < 3; c++) {
        const vi value = vi_and(channels[c], vi_splat((1 << bits) - 1));
        sum = vi_add(sum, vi_mul(dtype == TK_I16 ? vi_xor(value, vi_splat(0x8000)) : value, weights[c]));
    }
    return sum;
}

TK_INLINE void grey_vectors(void *out, const void *rgb, i64 pixels, const grey_job *job, i64 dtype) {
    const int to_float = job->p->out_dtype == TK_F32;
    const vi shift = vi_splat(dtype == TK_I16 ? 0x8000 : 0);
    vi weights[3];
    vf fractions[3];
    for (int c = 0; c < 3; c++) {
        weights[c] = vi_splat(job->b.weights[c]);
        fractions[c] = vf_splat((float)job->b.weights[c] * UNIT);
    }
    for (i64 i = 0; i < pixels; i += VL) {
        vi words[4];
        TK_UNROLL for (int line = 0; line < 3 * VL * tk_itemsize(dtype); line += 64)
            fetch_at(element(rgb, 3 * i, dtype), AHEAD + line);
        load_words(words, element(rgb, 3 * i, dtype), dtype);
        if (dtype == TK_F32) {
            vf sum = vf_mul(vf_from_bits(words[0]), fractions[0]);
            TK_UNROLL for (int c = 1; c < 3; c++) sum = vf_fma(vf_from_bits(words[c]), fractions[c], sum);
            vf_store((float *)out + i, sum);
            continue;
        }
        const vi sum = integer_sum(words, weights, dtype), whole = vi_shift_right(sum, 16);
        if (to_float) {
            const vf fraction = vf_from_int(vi_and(sum, vi_splat(0xFFFF)));
            vf_store((float *)out + i, vf_fma(fraction, vf_splat(UNIT), vf_from_int(vi_sub(whole, shift))));
            continue;
        }
        const vi half_to_even = vi_add(vi_and(whole, vi_splat(1)), vi_splat(0x7FFF));
        const vi rounded = vi_shift_right(vi_add(sum, half_to_even), 16);
        if (dtype == TK_U8) vi_store_u8((uint8_t *)out + i, rounded);
        else vi_store_u16((uint16_t *)out + i, vi_xor(rounded, shift));
    }
}

TK_NOINLINE void grey_steps(void *out, const void *rgb, i64 steps, const grey_job *job) {
    if (job->p->out_dtype == TK_U8 && job->p->shuffles) grey_bytes(out, rgb, steps, job->b.weights);
    else FOR_DTYPE(T, job->p->dtype, grey_vectors(out, rgb, steps * STEP, job, T));
}

static void grey_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const grey_job *job = context;
    const grey_params *p = job->p;
    const i64 first = begin * BLOCK, last = tk_min(end * BLOCK, p->pixels);
    const i64 steps = tk_max(tk_min(last, p->pixels - OVERRUN) - first, 0) / STEP;
    (void)scratch;
    grey_steps(out_element(job->b.out, first, p->out_dtype), element(job->b.image, 3 * first, p->dtype), steps, job);
    /* The end of the image goes through buffers that have room. */
    for (i64 i = first + steps * STEP; i < last; i += STEP) {
        const i64 count = tk_min(last - i, STEP);
        float rgb[3 * (STEP + OVERRUN)] = {0}, grey[STEP];
        memcpy(rgb, element(job->b.image, 3 * i, p->dtype), (size_t)(3 * count * tk_itemsize(p->dtype)));
        grey_steps(grey, rgb, 1, job);
        memcpy(out_element(job->b.out, i, p->out_dtype), grey, (size_t)(count * tk_itemsize(p->out_dtype)));
    }
}

/* These sums need 64 bits. */
static void grey_int32_blocks(const void *context, i64 begin, i64 end, void *scratch) {
    const grey_job *job = context;
    const int32_t *rgb = job->b.image;
    int32_t *out = job->b.out;
    const i64 red = job->b.weights[0], green = job->b.weights[1], blue = job->b.weights[2];
    (void)scratch;
    for (i64 i = begin * BLOCK, last = tk_min(end * BLOCK, job->p->pixels); i < last; i++) {
        const i64 sum = rgb[3 * i] * red + rgb[3 * i + 1] * green + rgb[3 * i + 2] * blue;
        out[i] = (int32_t)((sum + 0x7FFF + (sum >> 16 & 1)) >> 16);
    }
}

static int rgb_to_grey(const void *params, const void *buffers) {
    const grey_job job = {.p = params, .b = *(const grey_buffers *)buffers};
    const i64 grain = tk_grain(BLOCK * tk_itemsize(job.p->dtype) / 2);
    return tk_parallel_for(tk_ceil_div(job.p->pixels, BLOCK), grain, 0,
                           job.p->dtype == TK_I32 ? grey_int32_blocks : grey_blocks, &job);
}

TK_EXPORT(color_grey, TK_KERNEL(rgb_to_grey, grey_params, grey_buffers));
