/* The gradient of sampling for its positions or its matrices. It has the same bits for any thread count. */
#include <stdlib.h>

#include "source.h"

TK_BUFFERS(coordinates_gradient_buffers,
    float *out TK_LENGTH(maps * map_size);
    const float *dy TK_LENGTH(batch * points * channels);
    const TK_TYPED(dtype) *images TK_LENGTH(batch * depth * height * width * channels);
    const float *coordinates TK_LENGTH(maps * map_size);
    const float *polynomials TK_LENGTH(96);
    const float *fill TK_LENGTH(1););

enum { MOST_ENTRIES = 16 };

typedef struct {
    const sample_params *p;
    const coordinates_gradient_buffers *b;
    i64 tile_rows, tiles; /* per image */
    double *sums;         /* MOST_ENTRIES for each tile of each image, for matrices */
} gradient_job;

typedef struct {
    windows windows;
    float slopes[3][PADDED];         /* dy times the image's slope, summed over channels */
    float last_dy[4 * VL + 4];       /* a copy of a vector's dy, where reading whole quads would pass the end */
    float staged[3 * SHORT_SEGMENT + 4];
    double totals[3 * SHORT_SEGMENT]; /* over the images that share a field */
} workspace;

/* The slope of some windows along each axis: see `tap_weight` for which. */
TK_INLINE void window_slopes(vf slopes[3], const reader *r, const char *base, i64 i, int j, i64 dtype, int taps,
                             int rank, layout form) {
    vf along_x[2][4], v[4];
    TK_UNROLL for (int t = 0; t < 2 * taps; t++) along_x[t / taps][t % taps] = tap_weight(r, t / taps, 0, t % taps, i, j, form);
    slopes[0] = slopes[1] = slopes[2] = vf_zero();
    for (int z = 0; z < (rank == 3 ? taps : 1); z++) {
        vf x_slope = vf_zero(), y_slope = vf_zero(), value = vf_zero();
        for (int y = 0; y < taps; y++) {
            read_row(v, base + r->planes[z] + r->rows[y], r->at + i + j, r->channels, dtype, taps, form);
            const vf row = dot(v, along_x[0], taps), weight = tap_weight(r, 0, 1, y, i, j, form);
            x_slope = vf_fma(dot(v, along_x[1], taps), weight, x_slope);
            y_slope = vf_fma(row, tap_weight(r, 1, 1, y, i, j, form), y_slope);
            value = vf_fma(row, weight, value);
        }
        if (rank == 2) {
            slopes[0] = x_slope;
            slopes[1] = y_slope;
        } else {
            const vf weight = tap_weight(r, 0, 2, z, i, j, form);
            slopes[0] = vf_fma(x_slope, weight, slopes[0]);
            slopes[1] = vf_fma(y_slope, weight, slopes[1]);
            slopes[2] = vf_fma(value, tap_weight(r, 1, 2, z, i, j, form), slopes[2]);
        }
    }
}

TK_INLINE void grey_slopes(float *out, const reader *r, i64 i, const float *dy, i64 dtype, int taps, int rank) {
    vf slopes[3];
    window_slopes(slopes, r, r->base, i, 0, dtype, taps, rank, GREY);
    TK_UNROLL for (int axis = 0; axis < 3; axis++) vf_store(out + axis * PADDED, vf_mul(slopes[axis], vf_load(dy)));
}

TK_INLINE void narrow_slopes(float *out, const reader *r, i64 i, const float *dy, i64 dtype, int taps, int rank) {
    const int32_t step = (int32_t)(16 * r->channels), quads[4] = {0, step, 2 * step, 3 * step};
    vi terms[3][4];
    TK_UNROLL for (int j = 0; j < 4; j++) {
        vf slopes[3];
        window_slopes(slopes, r, r->base, i, j, dtype, taps, rank, QUAD);
        const vf cotangent = vf_from_bits(vi_gather_quads(dy + j * r->channels, quads, 1));
        TK_UNROLL for (int axis = 0; axis < 3; axis++) terms[axis][j] = vf_bits(vf_mul(slopes[axis], cotangent));
    }
    TK_UNROLL for (int axis = 0; axis < 3; axis++) {
        if (axis == rank) break;
        vi_quad_transpose(terms[axis]);
        vf sum = vf_add(vf_from_bits(terms[axis][0]), vf_from_bits(terms[axis][1]));
        if (r->channels > 2) sum = vf_add(sum, vf_from_bits(terms[axis][2]));
        if (r->channels > 3) sum = vf_add(sum, vf_from_bits(terms[axis][3]));
        vf_store(out + axis * PADDED, sum);
    }
}

TK_INLINE void wide_slopes(float *out, const reader *r, i64 first, const float *dy, i64 dtype, int taps, int rank) {
    const unsigned done = r->done[first / VL];
    for (i64 lane = 0; done >> lane; lane++, dy += r->channels) {
        vf sums[3] = {vf_zero(), vf_zero(), vf_zero()}, slopes[3];
        for (i64 c = 0; c < r->channels; c += VL) {
            const i64 count = tk_min(VL, r->channels - c);
            window_slopes(slopes, r, element(r->base, c, dtype), first + lane, 0, dtype, taps, rank, WIDE);
            const vf cotangent = count == VL ? vf_load(dy + c) : vf_load_n(dy + c, count);
            TK_UNROLL for (int axis = 0; axis < 3; axis++)
                sums[axis] = vf_fma(vf_keep(vm_first(count), slopes[axis]), cotangent, sums[axis]);
        }
        TK_UNROLL for (int axis = 0; axis < 3; axis++)
            if (axis < rank) out[axis * PADDED + lane] = vf_sum(sums[axis]);
    }
}

/* The slopes of the vectors in which some pixel is done. `dy` can be read up to `dy_end`. */
TK_INLINE void window_vectors(workspace *space, const reader *shared, i64 count, const float *dy, const float *dy_end,
                              i64 dtype, int taps, int rank) {
    const reader own = *shared, *r = &own;
    for (i64 i = 0; i < count; i += VL) {
        if (!r->done[(size_t)i / VL]) continue;
        float *out = space->slopes[0] + i;
        const float *values = dy + i * r->channels;
        if (r->channels <= 4 && dy_end - values < VL * r->channels + 4) {
            memset(space->last_dy, 0, sizeof space->last_dy);
            values = memcpy(space->last_dy, values, (size_t)(dy_end - values) * sizeof(float));
        }
        prefetch_pixels(r, i, 4, rank);
        if (r->channels == 1) grey_slopes(out, r, i, values, dtype, taps, rank);
        else if (r->channels <= 4) narrow_slopes(out, r, i, values, dtype, taps, rank);
        else wide_slopes(out, r, i, values, dtype, taps, rank);
    }
}

TK_NOINLINE void window_segment(workspace *space, const source *s, i64 count, const float *dy, const float *dy_end) {
    const sample_params *p = s->region.p;
    const reader *r = &s->reader;
    const int rank = (int)p->rank;
    if (p->taps == 4) FOR_DTYPE(T, p->dtype, window_vectors(space, r, count, dy, dy_end, T, 4, rank));
    else if (p->dtype == TK_F32 && rank == 2) window_vectors(space, r, count, dy, dy_end, TK_F32, 2, 2);
    else FOR_DTYPE(T, p->dtype, window_vectors(space, r, count, dy, dy_end, T, 2, rank));
}

/* The `lanes` of one vector, with every check. A dy of 0 takes nothing from the image. */
TK_NOINLINE void checked_slopes(workspace *space, const source *s, i64 first, unsigned lanes, const float *dy) {
    const sample_params *p = s->region.p;
    tap_table t;
    list_taps(&t, p, s->region.polynomials, space->windows.positions[0] + first);
    for (int lane = 0; lanes >> lane; lane++)
        for (int axis = 0; lanes >> lane & 1 && axis < p->rank; axis++) {
            vf sum = vf_zero();
            for (i64 c = 0; c < p->channels; c += VL) {
                const i64 count = tk_min(VL, p->channels - c);
                const vf cotangent = vf_load_n(dy + (first + lane) * p->channels + c, count);
                if (!vm_any(is_nonzero(cotangent))) continue;
                float slope[VL];
                interpolate_checked(slope, s, &t, lane, axis, c, count);
                sum = vf_add(sum, vf_keep(is_nonzero(cotangent), vf_mul(vf_load(slope), cotangent)));
            }
            space->slopes[axis][first + lane] = vf_sum(sum);
        }
}

TK_INLINE vm lanes_of(unsigned bits) {
    static const int32_t each[16] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return vi_lt(vi_splat(0), vi_and(vi_splat((int32_t)bits), vi_load(each)));
}

/* Fills `slopes` for a segment, with 0 at its dead pixels and up to a whole vector. */
static void find_slopes(workspace *space, source *s, const gradient_job *job, i64 image, i64 column, i64 row, i64 count) {
    const sample_params *p = job->p;
    const float *dy = job->b->dy + (image * p->points + row * p->pitch + column) * p->channels;
    windows *w = &space->windows;
    s->reader.row = row;
    s->reader.out_bytes = p->channels * (i64)sizeof(float);
    s->reader.next_out = (uintptr_t)dy + (uintptr_t)(2 * p->pitch * s->reader.out_bytes);
    find_positions(w->positions[0], p, s->map, column, row, count, 2 * p->pitch);
    locate_windows(w, &s->region, count, 2);
    window_segment(space, s, count, dy, job->b->dy + p->batch * p->points * p->channels);
    for (i64 i = 0, v = 0; i < count; i += VL, v++) {
        vf sum = vf_add(vf_load(space->slopes[0] + i), vf_load(space->slopes[1] + i));
        if (p->rank == 3) sum = vf_add(sum, vf_load(space->slopes[2] + i));
        const unsigned done = w->done[v] & vm_bits(is_finite(sum));
        if (done == ALL_LANES) continue;
        for (int axis = 0; axis < p->rank; axis++)
            vf_store(space->slopes[axis] + i, vf_keep(lanes_of(done), vf_load(space->slopes[axis] + i)));
        if (w->live[v] & ~done) checked_slopes(space, s, i, w->live[v] & ~done, dy);
    }
}

/* Joins the axes of `count` slopes. It may write a vector's worth of positions and one float more. */
static void join_slopes(float *out, const workspace *space, i64 count, i64 rank) {
    for (i64 i = 0; i < count; i += VL) {
        vi v[4];
        TK_UNROLL for (int axis = 0; axis < 4; axis++) v[axis] = vi_load(space->slopes[axis < rank ? axis : 0] + i);
        if (rank == 2) {
            const vi low = vi_quad_zip_low(v[0], v[1]), high = vi_quad_zip_high(v[0], v[1]);
            TK_UNROLL for (int q = 0; q < QUADS; q++) {
                vi_store_quad(out + 2 * i + 8 * q, low, q);
                vi_store_quad(out + 2 * i + 8 * q + 4, high, q);
            }
        } else {
            vi_quad_transpose(v);
            const vf positions[4] = {vf_from_bits(v[0]), vf_from_bits(v[1]), vf_from_bits(v[2]), vf_from_bits(v[3])};
            store_pixels(out + 3 * i, positions, 3);
        }
    }
}

TK_INLINE source source_of(const gradient_job *job, i64 image) {
    const coordinates_gradient_buffers *b = job->b;
    return open_source(job->p, b->images, b->coordinates, b->polynomials, image, *b->fill, FILL_IS_LEFT);
}

/* One segment of a field that the whole batch shares. */
static void sum_over_batch(float *out, workspace *space, const gradient_job *job, i64 column, i64 row, i64 count) {
    const sample_params *p = job->p;
    memset(space->totals, 0, sizeof space->totals);
    for (i64 image = 0; image < p->batch; image++) {
        source s = source_of(job, image);
        aim_source(&s, &space->windows, column, row);
        find_slopes(space, &s, job, image, column, row, count);
        join_slopes(space->staged, space, count, p->rank);
        for (i64 i = 0; i < count * p->rank; i++) space->totals[i] += space->staged[i];
    }
    for (i64 i = 0; i < count * p->rank; i++) out[i] = (float)space->totals[i];
}

/* The sum of the lanes of each of four vectors. */
TK_INLINE void sum_lanes(double sums[4], const vf v[4]) {
    vi quads[4] = {vf_bits(v[0]), vf_bits(v[1]), vf_bits(v[2]), vf_bits(v[3])};
    float lanes[VL];
    vi_quad_transpose(quads);
    vf_store(lanes, vf_add(vf_add(vf_from_bits(quads[0]), vf_from_bits(quads[1])),
                           vf_add(vf_from_bits(quads[2]), vf_from_bits(quads[3]))));
    TK_UNROLL for (int q = 1; q < QUADS; q++)
        for (int n = 0; n < 4; n++) lanes[n] += lanes[4 * q + n];
    for (int n = 0; n < 4; n++) sums[n] = lanes[n];
}

/* Adds a segment's share to the gradient of each entry of the matrix. */
static void add_matrix_terms(double *sums, const workspace *space, const source *s, i64 column, i64 row, i64 count) {
    const sample_params *p = s->region.p;
    const windows *w = &space->windows;
    const int rank = (int)p->rank;
    const i64 slice = rank == 3 ? quotient(row, p->out_height) : 0, y = row - slice * p->out_height;
    const line k = denominator_line(p, s->map, (float)y, (float)slice);
    vf plain[4], by_column[4];
    TK_UNROLL for (int n = 0; n < 4; n++) plain[n] = by_column[n] = vf_zero();
    for (i64 i = 0; i < count; i += VL) {
        const vf columns = columns_from(column + i);
        vf terms[4];
        TK_UNROLL for (int n = 0; n < 4; n++) terms[n] = n < rank ? vf_load(space->slopes[n] + i) : vf_zero();
        if (p->entries != 12) { /* terms[3] is the denominator's */
            const vm live = lanes_of(w->live[i / VL]);
            const vf scale = vf_div(vf_splat(1), line_at(k, columns));
            TK_UNROLL for (int n = 0; n < 3; n++) {
                if (n == rank) break;
                terms[n] = vf_keep(is_nonzero(terms[n]), vf_mul(terms[n], scale));
                terms[3] = vf_sub(terms[3], vf_keep(live, vf_mul(terms[n], vf_load(w->positions[n] + i))));
            }
        }
        TK_UNROLL for (int n = 0; n < 4; n++) {
            plain[n] = vf_add(plain[n], terms[n]);
            by_column[n] = vf_fma(terms[n], columns, by_column[n]);
        }
    }
    double plain_sums[4], column_sums[4];
    sum_lanes(plain_sums, plain);
    sum_lanes(column_sums, by_column);
    TK_UNROLL for (int n = 0; n < 4; n++) {
        if (n == 3 ? p->entries == 12 : n == rank) continue;
        double *line_sums = sums + (n == 3 ? rank : n) * (rank + 1);
        const double sum = plain_sums[n];
        line_sums[0] += column_sums[n];
        line_sums[1] += sum * (double)y;
        if (rank == 3) line_sums[2] += sum * (double)slice;
        line_sums[rank] += sum;
    }
}

static void gradient_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const gradient_job *job = context;
    const sample_params *p = job->p;
    workspace *space = scratch;
    for (int axis = 0; axis < 3; axis++) memset(space->slopes[axis], 0, SHORT_SEGMENT * sizeof(float));
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / job->tiles, top = item % job->tiles * job->tile_rows;
        source s = source_of(job, image);
        double sums[MOST_ENTRIES] = {0};
        for (i64 column = 0; column < row_length(p, top); column += SHORT_SEGMENT) {
            aim_source(&s, &space->windows, column, top);
            for (i64 row = top; row < top + job->tile_rows && column < row_length(p, row); row++) {
                const i64 count = tk_min(SHORT_SEGMENT, row_length(p, row) - column);
                float *out = p->entries ? NULL : job->b->out + (image * p->points + row * p->pitch + column) * p->rank;
                if (out && p->maps < p->batch) {
                    sum_over_batch(out, space, job, column, row, count);
                    continue;
                }
                find_slopes(space, &s, job, image, column, row, count);
                if (out) {
                    join_slopes(space->staged, space, count, p->rank);
                    memcpy(out, space->staged, (size_t)(count * p->rank) * sizeof(float));
                } else {
                    add_matrix_terms(sums, space, &s, column, row, count);
                }
            }
        }
        if (p->entries) memcpy(job->sums + item * MOST_ENTRIES, sums, sizeof sums);
    }
}

static int sample_coordinates_grad(const void *params, const void *buffers) {
    const sample_params *p = params;
    const i64 images = p->entries ? p->batch : p->maps, tile_rows = images * p->rows < 16 * TILE_ROWS ? 8 : TILE_ROWS;
    gradient_job job = {.p = p, .b = buffers, .tile_rows = tile_rows, .tiles = tk_ceil_div(p->rows, tile_rows)};
    const i64 items = images * job.tiles, each = items / p->maps;
    if (p->entries && !(job.sums = malloc((size_t)items * MOST_ENTRIES * sizeof(double)))) return TK_NO_MEMORY;
    const i64 work = tile_rows * p->pitch * (p->channels + 2) * (p->rank - 1) * (p->batch / images);
    const int status = tk_parallel_for(items, tk_grain(work), sizeof(workspace), gradient_tiles, &job);
    for (i64 i = 0; status == TK_OK && i < p->maps * p->entries; i++) {
        double total = 0;
        for (i64 tile = 0; tile < each; tile++)
            total += job.sums[(i / p->entries * each + tile) * MOST_ENTRIES + i % p->entries];
        job.b->out[i] = (float)total;
    }
    free(job.sums);
    return status;
}

TK_EXPORT(warp_coordinates_gradient, TK_KERNEL(sample_coordinates_grad, sample_params, coordinates_gradient_buffers));
