/* A seed must keep giving the same values, so no rounding here may change, nor how many bits are taken. */
#include "draws.h"

#include <math.h>

TK_INLINE float next_float(tk_bits bits) { return (float)(bits.next_word(bits.state) >> 8) * 0x1p-24f; }

void tk_draw_uniform(tk_bits bits, void *out, i64 count, i64 itemsize) {
    if (itemsize == 8)
        for (i64 i = 0; i < count; i++) ((double *)out)[i] = bits.next_double(bits.state);
    else
        for (i64 i = 0; i < count; i++) ((float *)out)[i] = next_float(bits);
}

/* Marsaglia's method, for what lies beyond the lowest layer's rectangle. */
static float from_tail(tk_bits bits) {
    const float start = 3.6541528853610088f, inverse = 0.27366123732975828f;
    for (;;) {
        const float beyond = -inverse * log1pf(-next_float(bits));
        const float level = -log1pf(-next_float(bits));
        if (level + level > beyond * beyond) return start + beyond;
    }
}

void tk_draw_normal(tk_bits bits, float *out, i64 count, const tk_layer *layers) {
    static const float signs[] = {1, -1};
    for (i64 i = 0; i < count;) {
        const uint32_t word = bits.next_word(bits.state);
        const tk_layer *layer = layers + word % TK_LAYERS;
        const float position = (float)(word >> 9), x = position * layer->step;
        out[i] = x * signs[word >> 8 & 1];
        if (position < layer->inside) {
            i++;
        } else if (layer == layers) {
            out[i++] = from_tail(bits) * signs[word >> 17 & 1];
        } else {
            const float level = (layer[-1].height - layer->height) * next_float(bits) + layer->height;
            i += level < exp(-0.5 * x * x);
        }
    }
}

/* Lemire's method on `width` bits at a time, the low ones first. The next value overwrites one that is rejected. */
#define INTEGERS(T, width)                                                                  \
    const uint64_t mask = ((uint64_t)1 << width) - 1, least = (mask + 1 - span) % span;     \
    for (i64 i = 0; i < count;) {                                                           \
        const uint64_t word = bits.next_word(bits.state);                                   \
        for (int shift = 0; shift < 32 && i < count; shift += width) {                      \
            const uint64_t scaled = (word >> shift & mask) * span;                          \
            ((T *)out)[i] = (T)((uint64_t)low + (scaled >> width));                         \
            i += (scaled & mask) >= least;                                                  \
        }                                                                                   \
    }

void tk_draw_integers(tk_bits bits, void *out, i64 count, i64 itemsize, i64 low, uint64_t span) {
    switch (itemsize) {
    case 1: { INTEGERS(uint8_t, 8) } break;
    case 2: { INTEGERS(uint16_t, 16) } break;
    case 4: { INTEGERS(uint32_t, 32) } break;
    default: { INTEGERS(uint64_t, 32) }
    }
}
