/* The values that NumPy's Generator draws from a stream of bits, without its branches on single random bits. */
#ifndef TK_DRAWS_H
#define TK_DRAWS_H

#include "common.h"

typedef struct {
    void *state;
    uint32_t (*next_word)(void *state);
    double (*next_double)(void *state);
} tk_bits;

/* Marsaglia and Tsang's ziggurat. A layer's 23-bit positions are `step` apart, and those under `inside` lie wholly
 * beneath the density, which at its far end is `height`. */
typedef struct {
    float step, inside, height;
} tk_layer;
enum { TK_LAYERS = 256 };

/* On [0, 1): floats, or doubles if `itemsize` is 8. */
void tk_draw_uniform(tk_bits bits, void *out, i64 count, i64 itemsize);
void tk_draw_normal(tk_bits bits, float *out, i64 count, const tk_layer *layers);
/* On [low, low + span), for a span from 2 to 2^32 that the items hold. */
void tk_draw_integers(tk_bits bits, void *out, i64 count, i64 itemsize, i64 low, uint64_t span);

#endif
