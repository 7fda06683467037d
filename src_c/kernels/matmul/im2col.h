/* A convolution's input as a matrix that is never built: a row per output pixel, and a column per
 * tap and channel. Rows are read in place, in segments. Only those that cross the border are copied. */
#ifndef TK_PATCHES_H
#define TK_PATCHES_H

#include "simd/simd.h"
#include "sweep.h"

typedef struct {
    const float *x;
    const sweep *sweeps; /* depth, height and width */
    phase phases[3];
    i64 channels, out_channels;
    i64 row;          /* the floats in a row of the input */
    i64 run;          /* how many columns in turn are neighbours in the input */
    i64 span;         /* from a patch's first float to the end of its last, along a row */
    i64 step, stride; /* from a pixel to the next in a row, in the input and in the output */
    int is_plain;     /* the input itself is the matrix */
} patches;

/* Neighbouring columns. z, y and x (in floats) count from a patch's corner, and `offset` joins them. */
typedef struct { i64 length, z, y, x, offset; } segment;

/* An output pixel, and the corner of its patch, which may lie in the padding. */
typedef struct {
    i64 image, at[3];
    i64 z, y, x, offset, out;
    int rows_inside;
} cursor;

TK_INLINE void describe_patches(patches *p) {
    const sweep *width = &p->sweeps[2];
    const i64 taps = p->phases[2].taps;
    p->row = width->size * p->channels;
    p->run = (width->dilation == 1 ? taps : 1) * p->channels;
    p->span = ((taps - 1) * width->dilation + 1) * p->channels;
    p->step = width->stride * p->channels;
    p->is_plain = 1;
    for (int i = 0; i < 3; i++)
        p->is_plain &= p->phases[i].taps == 1 && p->phases[i].before == 0 && p->sweeps[i].stride == 1 &&
                       p->phases[i].outputs == p->sweeps[i].size;
    p->stride = width->out_step * p->out_channels;
}

/* Cuts columns [begin, end) into segments, and gives their number. */
static i64 cut_segments(const patches *p, i64 begin, i64 end, segment *segments) {
    const sweep *s = p->sweeps;
    const i64 runs_per_row = p->phases[2].taps * p->channels / p->run;
    i64 count = 0, skip = begin % p->run, run = begin / p->run;
    i64 x = run % runs_per_row, y = run / runs_per_row % p->phases[1].taps, z = run / runs_per_row / p->phases[1].taps;
    for (; begin < end; skip = 0) {
        segment *g = &segments[count++];
        g->length = tk_min(p->run - skip, end - begin);
        g->z = z * s[0].dilation;
        g->y = y * s[1].dilation;
        g->x = x * s[2].dilation * p->channels + skip;
        g->offset = (g->z * s[1].size + g->y) * p->row + g->x;
        begin += g->length;
        if (++x < runs_per_row) continue;
        x = 0;
        if (++y < p->phases[1].taps) continue;
        y = 0;
        z++;
    }
    return count;
}

static void locate(const patches *p, cursor *c) {
    const sweep *s = p->sweeps;
    i64 corner[3];
    c->out = c->image;
    c->rows_inside = 1;
    for (int i = 0; i < 3; i++) {
        corner[i] = c->at[i] * s[i].stride - p->phases[i].before;
        c->out = c->out * s[i].out + p->phases[i].first + c->at[i] * s[i].out_step;
        if (i < 2) c->rows_inside &= corner[i] >= 0 && corner[i] + (p->phases[i].taps - 1) * s[i].dilation < s[i].size;
    }
    c->out *= p->out_channels;
    c->z = corner[0];
    c->y = corner[1];
    c->x = corner[2] * p->channels;
    c->offset = ((c->image * s[0].size + c->z) * s[1].size + c->y) * p->row + c->x;
}

static void seek(const patches *p, i64 pixel, cursor *c) {
    for (int i = 2; i >= 0; i--) {
        c->at[i] = pixel % p->phases[i].outputs;
        pixel /= p->phases[i].outputs;
    }
    c->image = pixel;
    locate(p, c);
}

/* Moves on by `count` pixels, which must not pass the end of the row. */
TK_INLINE void advance(const patches *p, cursor *c, i64 count) {
    if ((c->at[2] += count) < p->phases[2].outputs) {
        c->x += count * p->step;
        c->offset += count * p->step;
        c->out += count * p->stride;
        return;
    }
    c->at[2] = 0;
    if (++c->at[1] == p->phases[1].outputs) {
        c->at[1] = 0;
        if (++c->at[0] == p->phases[0].outputs) {
            c->at[0] = 0;
            c->image++;
        }
    }
    locate(p, c);
}

/* Whether the next `count` pixels share a row and touch no padding. */
TK_INLINE int all_inside(const patches *p, const cursor *c, i64 count) {
    return c->rows_inside && c->at[2] + count <= p->phases[2].outputs && c->x >= 0 &&
           c->x + (count - 1) * p->step + p->span <= p->row;
}

/* These two may write up to VL floats too many. */
TK_INLINE void spill_zeros(float *to, i64 count) {
    for (i64 i = 0; i < count; i += VL) vf_store(to + i, vf_zero());
}

TK_INLINE void spill_copy(float *to, const float *from, i64 count) {
    i64 i = 0;
    for (; i + VL <= count; i += VL) vf_store(to + i, vf_load(from + i));
    if (i < count) vf_store(to + i, vf_load_n(from + i, count - i));
}

/* Where a pixel's segment can be read: in the input, in `zeros`, or in `spare`, which it spills into. */
TK_INLINE const float *read_segment(const patches *p, const cursor *c, const segment *g, const float *zeros,
                                    float *spare) {
    const i64 x = c->x + g->x, first = tk_max(-x, 0), end = tk_min(g->length, p->row - x);
    if ((uint64_t)(c->z + g->z) >= (uint64_t)p->sweeps[0].size ||
        (uint64_t)(c->y + g->y) >= (uint64_t)p->sweeps[1].size || first >= end)
        return zeros;
    const float *inside = p->x + (c->offset + g->offset + first);
    if (end - first == g->length) return inside;
    spill_zeros(spare, first);
    spill_copy(spare + first, inside, end - first);
    spill_zeros(spare + end, g->length - end);
    return spare;
}

#endif
