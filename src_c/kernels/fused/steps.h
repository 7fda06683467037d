/* The accumulator machine that runs a fused chain.
 *
 * The running value is a block of eight vectors that stays in registers, so a step is dispatched once for
 * as many as 128 values. Its other operands are read from places: inputs, constants and kept values. */
#ifndef TK_STEPS_H
#define TK_STEPS_H

#include "kernels/elementwise/rows.h"
#include "kernels/shared/pixels.h"

enum { WIDTH = 8, BLOCK = WIDTH * VL, AHEAD = 2048 /* bytes */ };

/* A block's values are at `at + (i & moves)`, and `step` apart from vector to vector. One value has a step
 * of 0. Blocks are read and written whole, so what lies past a tile's end is computed and never used. */
typedef struct {
    float *at;
    i64 moves, step;
} place;

/* Where a pass puts its results. `start` counts the elements before its own. */
typedef struct {
    void *const *buffers;
    const i64 *types;
    i64 start, stream;
    const float *const *sources; /* the inputs that are read in place, for prefetching */
    i64 source_count, ahead;     /* in bytes */
} results;

#define EACH_VECTOR(...) TK_UNROLL for (int j = 0; j < WIDTH; j++) { __VA_ARGS__; }

/* A step's op is twice its code, plus 1 if place b holds one value. */
#define UNARY_STEP(name, ...)                                    \
    case 2 * TK_OP_##name:                                       \
        EACH_VECTOR(const vf a = held[j]; held[j] = __VA_ARGS__) \
        continue;
#define BINARY_STEP(name, ...)                                                                 \
    case 2 * TK_OP_##name:                                                                     \
        EACH_VECTOR(const vf a = held[j], b = vf_load(second + j * VL); held[j] = __VA_ARGS__) \
        continue;                                                                              \
    case 2 * TK_OP_##name + 1: {                                                               \
        const vf b = vf_splat(*second);                                                        \
        EACH_VECTOR(const vf a = held[j]; held[j] = __VA_ARGS__)                               \
        continue;                                                                              \
    }
#define TERNARY_STEP(name, ...)                                                               \
    case 2 * TK_OP_##name:                                                                    \
    case 2 * TK_OP_##name + 1: {                                                              \
        vf spare[2];                                                                          \
        const place *of_b = places + s->b, *of_c = places + s->c;                             \
        const float *bs = vectors_at(of_b, i, spare), *cs = vectors_at(of_c, i, spare + 1);   \
        EACH_VECTOR(const vf a = held[j], b = vf_load(bs + j * of_b->step),                   \
                             c = vf_load(cs + j * of_c->step); held[j] = __VA_ARGS__)         \
        continue;                                                                             \
    }

/* Bools are 0 and 1, and small integers the floats that equal them. */
#define OWN_BINARY(X)                                   \
    X(Load, ((void)a, b))                               \
    X(SubFrom, vf_sub(b, a))                            \
    X(RealDivInto, vf_div(b, a))                        \
    X(XdivyInto, vf_keep(nonzero(b), vf_div(b, a)))     \
    X(Equal, vf_keep(vf_eq(a, b), K(1)))                \
    X(NotEqual, vf_keep(vm_not(vf_eq(a, b)), K(1)))     \
    X(Less, vf_keep(vf_lt(a, b), K(1)))                 \
    X(LessEqual, vf_keep(vf_le(a, b), K(1)))            \
    X(Greater, vf_keep(vf_lt(b, a), K(1)))              \
    X(GreaterEqual, vf_keep(vf_le(b, a), K(1)))

/* A whole number over a positive one of at most 16 bits, with the bits of a division and at less cost. Such a
 * quotient is 2^-41 of itself or more from any tie, and the reciprocal's two parts are closer than 2^-46. */
TK_INLINE vf divide_whole(vf a, vf b) {
#ifdef TK_FMA_ROUNDS_ONCE
    const vf high = vf_div(K(1), b), low = vf_mul(vf_fma(vf_neg(high), b, K(1)), high);
    return vf_fma(a, high, vf_mul(a, low));
#else
    return vf_div(a, b);
#endif
}

TK_INLINE const float *vectors_at(const place *p, i64 i, vf *spare) {
    if (p->step) return p->at + (i & p->moves);
    *spare = vf_splat(*p->at);
    return (const float *)spare;
}

TK_INLINE i64 stored_as(i64 type) { return type == TK_BOOL ? TK_U8 : type; }

/* Runs on elements [first, n) of a tile. `block` has room for BLOCK floats. */
TK_NOINLINE void run_steps(const fused_step *steps, const place *places, const results *out, i64 first, i64 n,
                           float *block) {
    for (i64 i = first; i < n; i += BLOCK) {
        vf held[WIDTH];
        for (i64 k = 0; k < out->source_count; k++)
            TK_UNROLL for (int j = 0; j < BLOCK; j += 16) fetch_far(out->sources[k] + i, out->ahead + 4 * j);
        EACH_VECTOR(held[j] = vf_zero())
        for (const fused_step *s = steps; s->op != 2 * TK_OP_End; s++) {
            float *second = places[s->b].at + (i & places[s->b].moves);
            switch (s->op) {
                SHORT_UNARY(UNARY_STEP)
                SHORT_BINARY(BINARY_STEP)
                OWN_BINARY(BINARY_STEP)
                SHORT_TERNARY(TERNARY_STEP)
                TERNARY_STEP(Truncate, vf_from_int(vf_trunc_int(vf_keep(vm_not(vf_isnan(a)), vf_min(vf_max(a, b), c)))))
            case 2 * TK_OP_DivWhole + 1:
                EACH_VECTOR(held[j] = divide_whole(held[j], vf_splat(*second)))
                continue;
            case 2 * TK_OP_Keep:
                EACH_VECTOR(vf_store(second + j * VL, held[j]))
                continue;
            case 2 * TK_OP_Output: {
                const i64 type = stored_as(out->types[s->c]);
                char *to = out_element(out->buffers[s->c], out->start + i, type);
                if (n - i < BLOCK || (type != TK_F32 && type != TK_U8)) {
                    EACH_VECTOR(vf_store(block + j * VL, held[j]))
                    store_row(to, block, tk_min(n - i, BLOCK), type);
                    break;
                }
                if (type == TK_U8) {
                    TK_UNROLL for (int j = 0; j < WIDTH; j += 4)
                        vi_store(to + j * VL, vi_pack_u8(vf_trunc_int(held[j]), vf_trunc_int(held[j + 1]),
                                                         vf_trunc_int(held[j + 2]), vf_trunc_int(held[j + 3])));
                } else if (out->stream && (uintptr_t)to % VBYTES == 0) {
                    EACH_VECTOR(vi_stream(to + j * VBYTES, vf_bits(held[j])))
                } else {
                    EACH_VECTOR(vf_store((float *)to + j * VL, held[j]))
                }
                continue;
            }
            default: /* both operands are whole blocks in memory */
                TK_TABLE(long_rows, TK_ISA)[s->op / 2](block, second, places[s->c].at + (i & places[s->c].moves),
                                                       second, tk_min(n - i, BLOCK), 0);
            }
            /* No register lives through a call, so the compiler has no reason to keep `held` on the stack. */
            EACH_VECTOR(held[j] = vf_load(block + j * VL))
        }
    }
}

#endif
