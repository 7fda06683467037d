/* Reading one image of the batch: by windows, and with every check for the pixels that those leave. */
#ifndef TK_WARP_SOURCE_H
#define TK_WARP_SOURCE_H

#include "samplers.h"
#include "windows.h"

typedef struct {
    region region; /* in bytes */
    const char *pixels;
    const float *map;
    i64 readable; /* the bytes between `pixels` and the input's end */
    float fill;
    reader reader;
} source;

TK_INLINE source open_source(const sample_params *p, const void *images, const float *coordinates,
                             const float *polynomials, i64 image, float fill, fill_handling handling) {
    if (p->fill_mode != TK_FILL_CONSTANT || fill == 0) handling = FILL_IS_DROPPED;
    source s = {.region = whole_image(p, polynomials, p->channels * bytes_of(p->dtype), handling), .fill = fill};
    const i64 image_bytes = s.region.stride[2] * p->depth;
    s.pixels = BYTES(images) + image * image_bytes;
    s.readable = (p->batch - image) * image_bytes;
    s.map = map_of(p, coordinates, image);
    s.reader.channels = p->channels;
    /* A cache line of grey bytes serves many pixels, so they wait for little unless a field pushes them out. */
    const i64 bytes = p->batch * image_bytes, field_bytes = p->maps * p->map_size * (i64)sizeof(float);
    s.reader.prefetches = bytes > 1 << 19 && (s.region.stride[0] > 1 || bytes + field_bytes > 1 << 22);
    for (int tap = 0; tap < MOST_TAPS; tap++) {
        s.reader.rows[tap] = tap_offset(&s.region, 1, tap);
        s.reader.planes[tap] = tap_offset(&s.region, 2, tap);
    }
    return s;
}

/* Readies `s` for the tile around (column, row): what 32-bit offsets reach is centred on where that pixel reads,
 * and prefetching follows the step from its row to the next. */
static void aim_source(source *s, windows *w, i64 column, i64 row) {
    region *r = &s->region;
    const sample_params *p = r->p;
    const int outer = (int)p->rank - 1;
    const i64 last = tk_max(size_of(p, outer) - p->taps, 0), reach = (INT32_MAX - 1) / r->stride[outer] - 1;
    s->reader.shift = 0;
    if (s->reader.prefetches || reach < last) {
        const i64 next = (row + 1) * p->pitch + column < p->points ? row + 1 : row;
        find_positions(w->positions[0], p, s->map, column, row, 1, 0);
        find_positions(w->positions[0] + VL, p, s->map, column, next, 1, 0);
        /* Where rows run along the source's x, the look-ahead must reach the next cache line. */
        const float across = w->positions[0][VL] - w->positions[0][0];
        const float rows = fabsf(across) > 0.95f ? (float)tk_max(3, 64 / r->stride[0]) : 3.5f;
        for (int axis = 0; axis < p->rank; axis++) {
            const float step = w->positions[axis][VL] - w->positions[axis][0];
            if (fabsf(step) < 64) s->reader.shift += (i64)floorf(step * rows + 0.5f) * r->stride[axis];
        }
    }
    if (p->taps == 4 && s->reader.shift > 0) s->reader.shift += s->reader.rows[2]; /* the leading row is the new one */
    if (reach < last) {
        int32_t start[VL];
        vi_store(start, find_axis_taps(p, vf_load(w->positions[outer]), size_of(p, outer), 1).start);
        const i64 first = tk_max(0, tk_min(start[0] - reach / 2, last - tk_max(reach, 0)));
        limit_starts(r, outer, first, first + tk_max(reach, 0));
    }
    const i64 skipped = r->first[outer] * r->stride[outer];
    const i64 overrun = p->channels > 4 ? r->stride[0] + VBYTES : tk_max(r->stride[0], 16);
    const i64 touched =
        s->reader.planes[p->taps - 1] + s->reader.rows[p->taps - 1] + (p->taps - 1) * r->stride[0] + overrun;
    r->last_at = reach < 0 ? -1 : (int32_t)tk_max(-1, tk_min(s->readable - skipped - touched, INT32_MAX - 1));
    s->reader.base = s->pixels + skipped;
    s->reader.at = w->at;
    s->reader.done = w->done;
    s->reader.weights = w->weights[0][0][0];
}

/* The pixel that a lane's tap reads, or NULL for the fill value. */
TK_INLINE const char *tap_pixel(const source *s, const tap_table *t, int lane, int x, int y, int z) {
    const i64 column = t->index[0][x][lane], row = t->index[1][y][lane], plane = t->index[2][z][lane];
    const i64 *stride = s->region.stride;
    return (column | row | plane) < 0 ? NULL : s->pixels + plane * stride[2] + row * stride[1] + column * stride[0];
}

/* `count` <= VL channels of such a pixel. */
TK_INLINE vf read_channels(const source *s, const char *pixel, i64 channel, i64 count) {
    if (!pixel) return vf_splat(s->fill);
    const i64 dtype = s->region.p->dtype;
    const int has_room = s->pixels + s->readable - pixel >= s->region.stride[0] + VBYTES;
    return has_room ? load_as_float(pixel, channel, dtype) : load_n_as_float(pixel, channel, count, dtype);
}

/* `count` <= VL channels of a live pixel, or of its slope if `along` is an axis. See geometry/sampling.py
 * for what becomes of taps that are not finite. */
TK_NOINLINE void interpolate_checked(float *out, const source *s, const tap_table *t, int lane, int along, i64 channel,
                                     i64 count) {
    const int is_slope = along >= 0 || s->region.p->derived;
    vf sum = vf_zero();
    for (int z = 0; z < t->taps[2]; z++)
        for (int y = 0; y < t->taps[1]; y++) {
            const float across = t->weight[along == 2][2][z][lane] * t->weight[along == 1][1][y][lane];
            for (int x = 0; across != 0 && x < t->taps[0]; x++) {
                const float weight = across * t->weight[along == 0][0][x][lane];
                if (weight == 0) continue;
                vf value = read_channels(s, tap_pixel(s, t, lane, x, y, z), channel, count);
                if (is_slope && !vm_all(is_finite(value))) {
                    int other[3] = {x, y, z};
                    for (int axis = 0; axis < 3; axis++)
                        if (t->fraction[axis][lane] == 0) other[axis] = (t->taps[axis] - 1) / 2;
                    const char *stand_in = tap_pixel(s, t, lane, other[0], other[1], other[2]);
                    value = vf_select(is_finite(value), value, read_channels(s, stand_in, channel, count));
                }
                sum = vf_fma(value, vf_splat(weight), sum);
            }
        }
    vf_store(out, sum);
}

#endif
