/* Where the pixels of a warp read. The arithmetic follows tensorkit/geometry/warp.py step by step.
 *
 * A row is taken a segment at a time. `locate` sorts its pixels into three kinds: inner ones, whose
 * taps can be fetched by whole vectors with no checks; dead ones, which are the fill value; and the
 * few that are left, along the image's edge, which are done one by one. */
#ifndef TK_WARP_POSITIONS_H
#define TK_WARP_POSITIONS_H

#include "runtime/parallel.h"
#include "samplers.h"

/* `dtype` is the image's. `tiled` allows tiles.h, which takes grey uint8, or grey float32 if bilinear.
 * With `stream` a segment is made in the scratch, and then written past the caches. */
TK_PARAMS(warp_params, batch, height, width, channels, out_height, out_width, matrices, bilinear, fill_mode, dtype,
          out_dtype, tiled, stream);

/* One image of the batch. Offsets are 32-bit, so they count from `base`, the start of row `first_row`;
 * for an image under 2 GB that is always row 0. */
typedef struct {
    const warp_params *p;
    const float *matrix;
    const char *pixels, *base;
    i64 pixel_bytes, row_bytes, readable; /* `readable` bytes lie between `pixels` and the input's end */
    i64 first_row, last_row;              /* the rows that inner pixels may read */
    float safe_row;                       /* above it, the end of the input is too far away to matter */
    int32_t last_at;                      /* the largest offset at which whole vectors can be read */
    float fill;
    int prefetches; /* whether the image is large enough for prefetching to pay */
    i64 shift;   /* from a tap to that of the pixel a few output rows down */
} source;

/* The rows of a segment's `values`. The weights lie where a `reader` looks for them. */
enum {
    GX = 0, /* the first taps' weights */
    GY = 4,
    FX = 1, /* the second taps' */
    FY = 5,
    MOVED_X = 2, /* the position after the fill mode, in vectors that are not all inner */
    MOVED_Y = 3
};

typedef struct {
    int32_t at[PADDED]; /* the first tap of a pixel that is `done`, and 0 for the others */
    float values[6][PADDED];
    /* A bit per lane. `done` has the inner pixels, and the others that the vectors get right. */
    unsigned inner[SEGMENT / VL], live[SEGMENT / VL], done[SEGMENT / VL];
} segment;

typedef struct {
    vf k, x, y;
} position;

/* The matrix with the terms of one output row worked out. */
typedef struct {
    vf x_step, y_step, k_step, x_start, y_start, k_start;
    int affine;
} row_map;

/* Each lane may have a row of its own. */
TK_INLINE row_map map_rows(const float *a, vf rows) {
    const row_map map = {vf_splat(a[0]),
                         vf_splat(a[3]),
                         vf_splat(a[6]),
                         vf_add(vf_mul(vf_splat(a[1]), rows), vf_splat(a[2])),
                         vf_add(vf_mul(vf_splat(a[4]), rows), vf_splat(a[5])),
                         vf_add(vf_mul(vf_splat(a[7]), rows), vf_splat(1)),
                         a[6] == 0 && a[7] == 0};
    return map;
}

TK_INLINE row_map map_row(const float *a, i64 row) { return map_rows(a, vf_splat((float)row)); }

TK_INLINE position project(const row_map *map, vf column) {
    position at = {vf_splat(1), vf_add(vf_mul(map->x_step, column), map->x_start),
                   vf_add(vf_mul(map->y_step, column), map->y_start)};
    if (!map->affine) {
        at.k = vf_add(vf_mul(map->k_step, column), map->k_start);
        at.x = vf_div(at.x, at.k);
        at.y = vf_div(at.y, at.k);
    }
    return at;
}

/* Applies the fill mode. Gives the lanes that are not dead; the others get position 0. */
TK_INLINE vm apply_fill_mode(const warp_params *p, vf *x, vf *y) {
    const int constant = p->fill_mode == TK_FILL_CONSTANT;
    const vm live = constant ? vm_and(between(*x, -1, (float)p->width), between(*y, -1, (float)p->height))
                             : vm_and(is_finite(*x), is_finite(*y));
    *x = vf_keep(live, *x);
    *y = vf_keep(live, *y);
    if (!constant) {
        vf slope;
        *x = move_inside(*x, p->width, p->fill_mode, &slope);
        *y = move_inside(*y, p->height, p->fill_mode, &slope);
    }
    return live;
}

static source open_source(const warp_params *p, const void *images, const float *matrices, i64 image, float fill) {
    const i64 pixel_bytes = p->channels * tk_itemsize(p->dtype), row_bytes = p->width * pixel_bytes;
    const char *pixels = BYTES(images) + image * p->height * row_bytes;
    const float *a = matrices + (p->matrices > 1 ? 8 * image : 0);
    /* Where rows run down the source's columns, the look-ahead must reach the next cache line. */
    const float rows = fabsf(a[4]) < 0.25f ? (float)tk_max(3, 64 / pixel_bytes) : 3.5f;
    const int prefetch_fits = fabsf(a[1]) < 64 && fabsf(a[4]) < 64;
    const source s = {p,
                      a,
                      pixels,
                      pixels,
                      pixel_bytes,
                      row_bytes,
                      (p->batch - image) * p->height * row_bytes,
                      0,
                      0,
                      0,
                      0,
                      fill,
                      p->batch * p->height * row_bytes > (pixel_bytes == 1 ? 1 << 22 : 1 << 19),
                      prefetch_fits ? (i64)(a[4] * rows + 0.5f) * row_bytes + (i64)(a[1] * rows) * pixel_bytes : 0};
    return s;
}

TK_INLINE i64 rows_in_reach(i64 row_bytes) { return (INT32_MAX - 1) / row_bytes; }

/* Only pixels whose taps lie in these rows can be inner. */
static void set_rows(source *s, i64 first, i64 last) {
    const warp_params *p = s->p;
    const i64 overrun = p->channels > 4 ? s->pixel_bytes + VBYTES : 16;
    const i64 touched = (p->bilinear ? s->row_bytes + s->pixel_bytes : 0) + overrun;
    const i64 last_at = tk_min(s->readable - first * s->row_bytes - touched, INT32_MAX - 1);
    s->first_row = first;
    s->last_row = last;
    s->base = s->pixels + first * s->row_bytes;
    s->last_at = (int32_t)(rows_in_reach(s->row_bytes) ? tk_max(-1, last_at) : -1);
    s->safe_row = (float)tk_min(last, first + s->last_at / s->row_bytes - 1);
}

/* Centres the rows that 32-bit offsets reach on where output pixel (column, row) reads. */
static void center_source(source *s, i64 column, i64 row) {
    const warp_params *p = s->p;
    const i64 reach = tk_min(tk_max(rows_in_reach(s->row_bytes), 1), p->height);
    i64 first = 0;
    if (reach < p->height) {
        const row_map map = map_row(s->matrix, row);
        position at = project(&map, vf_splat((float)column));
        float y[VL];
        apply_fill_mode(p, &at.x, &at.y);
        vf_store(y, at.y);
        first = tk_max(0, tk_min((i64)y[0] - reach / 2, p->height - reach));
    }
    set_rows(s, first, first + reach - 1);
}

/* The common case, with no branch: marks the pixels that lie well inside the image. */
TK_INLINE unsigned locate_inner(segment *g, const source *s, row_map map, i64 column, i64 count, int bilinear,
                                int affine) {
    const float right = (float)(s->p->width - 1), top = (float)s->first_row, bottom = s->safe_row;
    const vi pixel_bytes = vi_splat((int32_t)s->pixel_bytes), row_bytes = vi_splat((int32_t)s->row_bytes);
    const vi origin = vi_splat((int32_t)(uint32_t)(s->first_row * s->row_bytes));
    const vf half = vf_splat(0.5f);
    vf columns = columns_from(column);
    unsigned all = ALL_LANES;
    map.affine = affine;
    for (i64 v = 0; v * VL < count; v++, columns = vf_add(columns, vf_splat(VL))) {
        const position at = project(&map, columns);
        const vm inner = vm_and(between(at.x, 0, right), between(at.y, top, bottom));
        const vi ix = vf_trunc_int(bilinear ? at.x : vf_add(at.x, half)),
                 iy = vf_trunc_int(bilinear ? at.y : vf_add(at.y, half));
        vi_store(g->at + v * VL, vi_sub(vi_add(vi_mul(iy, row_bytes), vi_mul(ix, pixel_bytes)), origin));
        if (bilinear) {
            const vf fx = vf_sub(at.x, vf_from_int(ix)), fy = vf_sub(at.y, vf_from_int(iy));
            vf_store(g->values[FX] + v * VL, fx);
            vf_store(g->values[GX] + v * VL, vf_sub(vf_splat(1), fx));
            vf_store(g->values[FY] + v * VL, fy);
            vf_store(g->values[GY] + v * VL, vf_sub(vf_splat(1), fy));
        }
        all &= g->inner[v] = g->live[v] = g->done[v] = vm_bits(inner);
    }
    return all;
}

/* Moves a pair of taps that straddles an end of [0, last] inside. The tap that was outside is
 * dropped, which is right if it had weight 0 or stands for a fill value of 0. */
TK_INLINE void clamp_taps(vf *first, vf *first_weight, vf *second_weight, float last) {
    const vm before = vf_lt(*first, vf_zero()), after = vf_le(vf_splat(last), *first);
    const vf g = *first_weight, f = *second_weight;
    *first = vf_min(vf_max(*first, vf_zero()), vf_splat(last - 1));
    *first_weight = vf_select(before, f, vf_keep(vm_not(after), g));
    *second_weight = vf_select(after, g, vf_keep(vm_not(before), f));
}

/* Does again, with the fill mode, each vector that is not all inner. Returns whether all are now done. */
static int locate_rest(segment *g, const source *s, const row_map *map, i64 column, i64 count, int clamp_edges) {
    const warp_params *p = s->p;
    const float right = (float)(p->width - 1), top = (float)s->first_row, bottom = (float)s->last_row,
                nearest = !p->bilinear;
    const vi origin = vi_splat((int32_t)(uint32_t)(s->first_row * s->row_bytes));
    unsigned all = ALL_LANES;
    for (i64 i = 0, v = 0; i < count; i += VL, v++) {
        if (g->inner[v] == ALL_LANES) continue;
        position at = project(map, columns_from(column + i));
        const vm live = apply_fill_mode(p, &at.x, &at.y);
        if (!(g->live[v] = vm_bits(live))) {
            all = 0;
            continue;
        }
        vf x0 = vf_floor(vf_add(at.x, vf_splat(nearest / 2))), y0 = vf_floor(vf_add(at.y, vf_splat(nearest / 2)));
        vf fx = vf_sub(at.x, x0), fy = vf_sub(at.y, y0), gx = vf_sub(vf_splat(1), fx), gy = vf_sub(vf_splat(1), fy);
        const vm within = vm_and(live, vm_and(between(x0, 0, right + nearest), between(y0, top, bottom + nearest)));
        vm done = within;
        if (clamp_edges) {
            clamp_taps(&x0, &gx, &fx, right);
            clamp_taps(&y0, &gy, &fy, (float)(p->height - 1));
            gx = vf_keep(live, gx);
            fx = vf_keep(live, fx);
            done = vm_and(between(x0, 0, right), between(y0, top, bottom));
            if (p->fill_mode != TK_FILL_CONSTANT) done = vm_and(done, live);
        }
        const vi offset = vi_sub(vi_add(vi_mul(vf_trunc_int(y0), vi_splat((int32_t)s->row_bytes)),
                                        vi_mul(vf_trunc_int(x0), vi_splat((int32_t)s->pixel_bytes))),
                                 origin);
        done = vm_and(done, vi_lt(offset, vi_splat(s->last_at + 1)));
        vi_store(g->at + i, vi_select(done, offset, vi_splat(0)));
        vf_store(g->values[MOVED_X] + i, at.x);
        vf_store(g->values[MOVED_Y] + i, at.y);
        vf_store(g->values[FX] + i, fx);
        vf_store(g->values[FY] + i, fy);
        vf_store(g->values[GX] + i, gx);
        vf_store(g->values[GY] + i, gy);
        g->inner[v] = vm_bits(vm_and(within, done));
        all &= g->done[v] = vm_bits(done);
    }
    return all == ALL_LANES;
}

/* Locates `count` <= SEGMENT pixels from (column, row). Returns whether all of them are done.
 * `clamp_edges` lets vectors do the image's edge too, which needs a fill value of 0 or none. */
TK_NOINLINE int locate(segment *g, const source *s, i64 column, i64 row, i64 count, int clamp_edges) {
    const row_map map = map_row(s->matrix, row);
    const unsigned all = s->p->bilinear ? map.affine ? locate_inner(g, s, map, column, count, 1, 1)
                                                     : locate_inner(g, s, map, column, count, 1, 0)
                         : map.affine   ? locate_inner(g, s, map, column, count, 0, 1)
                                        : locate_inner(g, s, map, column, count, 0, 0);
    return all == ALL_LANES || locate_rest(g, s, &map, column, count, clamp_edges);
}

TK_INLINE reader read_segment(const source *s, const segment *g, const void *out, i64 row) {
    const i64 out_bytes = s->p->channels * tk_itemsize(s->p->out_dtype);
    reader r; /* without an initialiser, which would clear it for each segment */
    r.base = s->base;
    r.at = g->at;
    r.weights = g->values[0];
    r.done = g->done;
    r.channels = s->p->channels;
    r.rows[1] = s->row_bytes;
    r.prefetches = s->prefetches;
    r.shift = s->shift;
    r.row = row;
    r.out_bytes = out_bytes;
    r.next_out = (uintptr_t)out + (uintptr_t)(s->p->stream ? 0 : 2 * s->p->out_width * out_bytes);
    return r;
}

typedef struct {
    vf w[4];
} weights;

TK_INLINE weights weigh(vf fx, vf fy) {
    const vf gx = vf_sub(vf_splat(1), fx), gy = vf_sub(vf_splat(1), fy);
    const weights r = {{vf_mul(gy, gx), vf_mul(gy, fx), vf_mul(fy, gx), vf_mul(fy, fx)}};
    return r;
}

/* A live pixel's taps, row by row. A tap outside the image is NULL and stands for the fill value. */
typedef struct {
    const char *tap[4];
    float fx, fy;
} taps;

TK_INLINE taps taps_of(const source *s, const segment *g, i64 pixel) {
    const warp_params *p = s->p;
    if (g->inner[pixel / VL] >> pixel % VL & 1) {
        const char *at = s->base + g->at[pixel], *below = at + s->row_bytes;
        const taps t = {{at, at + s->pixel_bytes, below, below + s->pixel_bytes},
                        g->values[FX][pixel], g->values[FY][pixel]};
        return t;
    }
    const float shift = p->bilinear ? 0 : 0.5f, x = g->values[MOVED_X][pixel] + shift, y = g->values[MOVED_Y][pixel] + shift;
    const i64 x0 = x < 0 ? -1 : (i64)x, y0 = y < 0 ? -1 : (i64)y;
    taps t = {{0}, p->bilinear ? x - (float)x0 : 0, p->bilinear ? y - (float)y0 : 0};
    TK_UNROLL for (int i = 0; i < 4; i++) {
        i64 column = x0 + i % 2, row = y0 + i / 2;
        if (p->fill_mode != TK_FILL_CONSTANT) {
            column = tk_min(column, p->width - 1);
            row = tk_min(row, p->height - 1);
        }
        if ((uint64_t)column < (uint64_t)p->width && (uint64_t)row < (uint64_t)p->height)
            t.tap[i] = s->pixels + row * s->row_bytes + column * s->pixel_bytes;
    }
    return t;
}

/* `count` <= VL channels of a tap. */
TK_INLINE vf tap_channels(const source *s, const char *tap, i64 channel, i64 count) {
    if (!tap) return vf_splat(s->fill);
    const i64 dtype = s->p->dtype;
    const int has_room = s->pixels + s->readable - tap >= s->pixel_bytes + VBYTES;
    return has_room ? load_as_float(tap, channel, dtype) : load_n_as_float(tap, channel, count, dtype);
}

#endif
