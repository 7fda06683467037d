/* The gradient of sampling for the image. It is a scatter, so the image is cut into bands with one writer each.
 *
 * 1. Each output pixel is marked with the band in which its window starts.
 * 2. Each band adds up its own pixels' terms, in order and in double, so that long sums stay accurate.
 *    Windows reach up to taps - 1 layers past the band, and what falls there is its halo.
 * 3. Each halo is added to the next band.
 *
 * The bands depend on the shapes alone. So neither the bits nor the total work depend on the thread count. */
#include "runtime/workspace.h"
#include "windows.h"

TK_BUFFERS(image_gradient_buffers,
    float *out TK_LENGTH(batch * depth * height * width * channels);
    const float *dy TK_LENGTH(batch * points * channels);
    const float *coordinates TK_LENGTH(maps * map_size);
    const float *polynomials TK_LENGTH(96););

/* A group is GROUP pixels of one output row, and a word has a bit for each of WORD groups. */
enum { GROUP = 16, WORD = 64, NO_BAND = 255, BLOCK = 64 };

typedef struct {
    const sample_params *p;
    const image_gradient_buffers *b;
    int axis, shift;   /* bands are 1 << shift layers thick along `axis`, but for the last */
    i64 bands;         /* per image */
    i64 runs, run;     /* a layer is `runs` runs of `run` pixels: the axes after `axis`, and those before it */
    i64 slot;          /* doubles per pixel of the sums */
    i64 segment;       /* the most pixels that are scattered at a time */
    i64 row_groups, words;
    uint8_t *marks;    /* [map][group][GROUP]: each pixel's band */
    uint64_t *visits;  /* [map][band][word]: the groups that have a pixel in the band */
    float *halos;      /* [image][band][run][layer][pixel][channel] */
} scatter_job;

TK_INLINE i64 band_end(const scatter_job *job, i64 band) {
    return band + 1 < job->bands ? (band + 1) << job->shift : size_of(job->p, job->axis);
}

TK_INLINE i64 halo_size(const scatter_job *job) { return job->runs * (job->p->taps - 1) * job->run * job->p->channels; }

/* Some consecutive groups of one row. */
typedef struct {
    i64 row, column, groups, count;
} stretch;

TK_INLINE stretch stretch_from(const scatter_job *job, i64 group, i64 most_groups) {
    const i64 row = quotient(group, job->row_groups), first = group - row * job->row_groups;
    const i64 groups = tk_min(most_groups, job->row_groups - first);
    const stretch s = {row, first * GROUP, groups, tk_min(groups * GROUP, row_length(job->p, row) - first * GROUP)};
    return s;
}

TK_INLINE void mark_pixels(uint8_t *marks, const scatter_job *job, const float *positions, i64 count, int taps) {
    const sample_params *p = job->p;
    const i64 size = size_of(p, job->axis);
    const interval inner = inner_interval(p, 0, size - taps, taps);
    const vi last_band = vi_splat((int32_t)job->bands - 1);
    const int shift = job->shift;
    for (i64 i = 0; i < count; i += VL) {
        const vf c = vf_load(positions + i);
        if (vm_all(between(c, inner.low, inner.high))) {
            vi_store_u8(marks + i, smaller(vi_shift_right(inner_start(c, taps), shift), last_band));
        } else {
            const axis_taps t = find_axis_taps(p, c, size, taps);
            const vi band = smaller(vi_shift_right(t.start, shift), last_band);
            vi_store_u8(marks + i, vi_select(t.live, band, vi_splat(NO_BAND)));
        }
    }
}

TK_INLINE int all_marked(const uint8_t *marks, uint8_t band) {
    uint64_t halves[2];
    memcpy(halves, marks, GROUP);
    return halves[0] == halves[1] && halves[0] == band * UINT64_C(0x0101010101010101);
}

static void mark_words(const void *context, i64 begin, i64 end, void *scratch) {
    const scatter_job *job = context;
    const sample_params *p = job->p;
    const i64 all_groups = tk_ceil_div(row_length(p, p->rows - 1), GROUP) + (p->rows - 1) * job->row_groups;
    float *positions = scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 map = item / job->words, word = item % job->words, groups = tk_min(WORD, all_groups - word * WORD);
        uint8_t *marks = job->marks + item * WORD * GROUP;
        for (i64 g = 0; g < groups;) {
            const stretch s = stretch_from(job, word * WORD + g, groups - g);
            find_axes(positions, p, map_of(p, job->b->coordinates, map), s.column, s.row, s.count, SHORT_SEGMENT, job->axis,
                      job->axis + 1);
            FOR_TAPS(TAPS, p->taps, mark_pixels(marks + g * GROUP, job, positions + job->axis * PADDED, s.count, TAPS));
            if (s.count % GROUP) memset(marks + g * GROUP + s.count, NO_BAND, (size_t)(s.groups * GROUP - s.count));
            g += s.groups;
        }
        uint64_t visits[NO_BAND + 1] = {0};
        for (i64 g = 0; g < groups; g++, marks += GROUP) {
            visits[marks[0]] |= UINT64_C(1) << g;
            if (all_marked(marks, marks[0])) continue;
            for (int i = 1; i < GROUP; i++)
                if (marks[i] != marks[i - 1]) visits[marks[i]] |= UINT64_C(1) << g;
        }
        for (i64 band = 0; band < job->bands; band++)
            job->visits[(map * job->bands + band) * job->words + word] = visits[band];
    }
}

/* A thread's scratch. The arrays that it points to follow it. */
typedef struct {
    char is_prepared; /* by an earlier range, which has left the sums at 0 */
    char padding[63];
    windows windows;
    double factors[MOST_TAPS][BLOCK];            /* the weights along x, and for grey pixels times dy */
    double across[MOST_TAPS * MOST_TAPS][BLOCK]; /* each row's weight */
    region region;                               /* of `sums`, in doubles */
    i64 rows[MOST_TAPS * MOST_TAPS];             /* each row's offset in a window */
    i64 count;                                   /* of the pixels that are waiting */
    float *dy;
    double *wide_dy; /* one block of it */
    double *sums;
} workspace;

/* The vocabulary has no doubles. This loop has a fixed count, which compilers turn into vectors. */
TK_INLINE void widen(double *restrict to, vf v) {
    float lanes[VL];
    vf_store(lanes, v);
    for (int i = 0; i < VL; i++) to[i] = lanes[i];
}

#ifdef __GNUC__ /* which would leave these to scalar code */
typedef double two_doubles __attribute__((vector_size(16), aligned(8), may_alias));
typedef double four_doubles __attribute__((vector_size(32), aligned(8), may_alias));

/* Adds `weight` times (a, b) to two doubles. */
TK_INLINE void add_two(double *to, double a, double b, double weight) {
    *(two_doubles *)to += (two_doubles){a, b} * weight;
}

TK_INLINE void scale_four(double *to, const double *terms, double weight) {
    *(four_doubles *)to = *(const four_doubles *)terms * weight;
}

/* Adds `weight` times four terms. */
TK_INLINE void add_four(double *to, const double *terms, double weight) {
    *(four_doubles *)to += *(const four_doubles *)terms * weight;
}
#else
TK_INLINE void add_two(double *to, double a, double b, double weight) {
    to[0] += a * weight;
    to[1] += b * weight;
}

TK_INLINE void scale_four(double *to, const double *terms, double weight) {
    for (int i = 0; i < 4; i++) to[i] = terms[i] * weight;
}

TK_INLINE void add_four(double *to, const double *terms, double weight) {
    for (int i = 0; i < 4; i++) to[i] += terms[i] * weight;
}
#endif

/* Grey pixels. The windows of neighbours overlap, and a load that partly overlaps a recent store has to wait
 * for it, so every fourth pixel is taken. */
TK_INLINE void scatter_grey(workspace *space, i64 first, i64 count, uint64_t done, int taps, int row_count) {
    const windows *w = &space->windows;
    for (i64 i = 0; i < count; i += VL) {
        if (!(done >> i & ALL_LANES)) continue;
        TK_UNROLL for (int t = 0; t < taps; t++)
            widen(space->factors[t] + i, vf_mul(vf_load(w->weights[0][0][t] + first + i), vf_load(space->dy + first + i)));
    }
    double *rows[MOST_TAPS * MOST_TAPS];
    TK_UNROLL for (int row = 0; row < row_count; row++) rows[row] = space->sums + space->rows[row];
    for (int phase = 0; phase < 4; phase++)
        for (i64 i = phase; i < count; i += 4) {
            if (!(done >> i & 1)) continue;
            const i64 at = w->at[first + i];
            double terms[MOST_TAPS] = {0};
            TK_UNROLL for (int t = 0; t < taps; t++) terms[t] = space->factors[t][i];
            TK_UNROLL for (int row = 0; row < row_count; row++) {
                if (taps == 1) rows[row][at] += terms[0] * space->across[row][i];
                else if (taps == 2) add_two(rows[row] + at, terms[0], terms[1], space->across[row][i]);
                else add_four(rows[row] + at, terms, space->across[row][i]);
            }
        }
}

/* Pixels of several channels, four at a time. */
TK_INLINE void scatter_colour(workspace *space, i64 first, i64 count, uint64_t done, i64 channels, i64 slot, int taps,
                              int row_count) {
    const windows *w = &space->windows;
    for (i64 i = 0; i < count; i += VL)
        TK_UNROLL for (int t = 0; t < taps; t++) widen(space->factors[t] + i, vf_load(w->weights[0][0][t] + first + i));
    double *dy = space->wide_dy, *rows[MOST_TAPS * MOST_TAPS];
    for (i64 i = 0; i < count * channels + 3; i += VL) widen(dy + i, vf_load(space->dy + first * channels + i));
    TK_UNROLL for (int row = 0; row < row_count; row++) rows[row] = space->sums + space->rows[row];
    const i64 ahead = space->region.stride[1] * (i64)sizeof(double); /* where the next output row is likely to add */
    for (i64 i = 0; i < count; i++, dy += channels) {
        if (!(done >> i & 1)) continue;
        const i64 at = w->at[first + i];
        for (i64 c = 0; c < slot; c += 4) {
            double terms[MOST_TAPS][4];
            fetch_at(rows[row_count - 1] + at + c, ahead);
            TK_UNROLL for (int t = 0; t < taps; t++) scale_four(terms[t], dy + c, space->factors[t][i]);
            for (int plane = 0; plane < row_count; plane += taps)
                TK_UNROLL for (int y = 0; y < taps; y++) {
                    const double weight = space->across[plane + y][i];
                    TK_UNROLL for (int t = 0; t < taps; t++) add_four(rows[plane + y] + at + t * slot + c, terms[t], weight);
                }
        }
    }
}

/* The same for 2x2 taps, which are few enough for each to have its own weight. */
TK_INLINE void scatter_square(workspace *space, i64 first, i64 count, uint64_t done, i64 channels, i64 slot) {
    const windows *w = &space->windows;
    for (i64 i = 0; i < count; i += VL)
        TK_UNROLL for (int t = 0; t < 4; t++)
            widen(space->factors[t] + i,
                  vf_mul(vf_load(w->weights[0][0][t % 2] + first + i), vf_load(w->weights[0][1][t / 2] + first + i)));
    double *dy = space->wide_dy, *sums = space->sums;
    for (i64 i = 0; i < count * channels + 3; i += VL) widen(dy + i, vf_load(space->dy + first * channels + i));
    const i64 below = space->rows[1];
    for (i64 i = 0; i < count; i++, dy += channels) {
        if (!(done >> i & 1)) continue;
        double *window = sums + w->at[first + i], weights[4], terms[4];
        TK_UNROLL for (int t = 0; t < 4; t++) weights[t] = space->factors[t][i];
        for (i64 c = 0; c < slot; c += 4) {
            fetch_at(window + c, 2 * below * (i64)sizeof(double));
            scale_four(terms, dy + c, 1);
            TK_UNROLL for (int t = 0; t < 4; t++) add_four(window + t / 2 * below + t % 2 * slot + c, terms, weights[t]);
        }
    }
}

TK_INLINE void scatter_block(workspace *space, const scatter_job *job, i64 first, i64 count, uint64_t done, int taps,
                             int rank) {
    const windows *w = &space->windows;
    const int row_count = rank == 3 ? taps * taps : taps;
    if (taps == 2 && rank == 2 && job->slot > 1) {
        if (job->slot == 4) scatter_square(space, first, count, done, job->p->channels, 4);
        else scatter_square(space, first, count, done, job->p->channels, job->slot);
        return;
    }
    for (int row = 0; row < row_count; row++)
        for (i64 i = 0; i < count; i += VL) {
            const vf weight = vf_load(w->weights[0][1][row % taps] + first + i);
            widen(space->across[row] + i,
                  rank == 3 ? vf_mul(weight, vf_load(w->weights[0][2][row / taps] + first + i)) : weight);
        }
    if (job->slot == 1) scatter_grey(space, first, count, done, taps, row_count);
    else scatter_colour(space, first, count, done, job->p->channels, job->slot, taps, row_count);
}

/* The pixels of one block that have a bit in `done`. */
TK_NOINLINE void scatter_done(workspace *space, const scatter_job *job, i64 first, i64 count, uint64_t done) {
    if (job->p->rank == 2) FOR_TAPS(TAPS, job->p->taps, scatter_block(space, job, first, count, done, TAPS, 2));
    else FOR_TAPS(TAPS, job->p->taps, scatter_block(space, job, first, count, done, TAPS, 3));
}

/* The `lanes` of one vector, with every check. A tap of weight 0 gets nothing. */
TK_NOINLINE void scatter_checked(workspace *space, const scatter_job *job, i64 first, unsigned lanes) {
    const sample_params *p = job->p;
    const region *r = &space->region;
    const i64 size = size_of(p, job->axis), start = r->first[job->axis];
    const i64 layers = band_end(job, start >> job->shift) - start + p->taps - 1;
    tap_table t;
    list_taps(&t, p, r->polynomials, space->windows.positions[0] + first);
    for (int lane = 0; lanes >> lane; lane++) {
        if (!(lanes >> lane & 1)) continue;
        i64 offsets[3][MOST_TAPS];
        for (int axis = 0; axis < 3; axis++)
            for (int tap = 0; tap < t.taps[axis]; tap++) {
                i64 index = t.index[axis][tap][lane];
                if (axis == job->axis && index >= 0) {
                    index += (index < t.start[axis][lane] ? size : 0) - start; /* past a periodic seam */
                    if (index >= layers) index = -1; /* another thread changed the positions meanwhile */
                }
                offsets[axis][tap] = index < 0 ? -1 : index * r->stride[axis];
            }
        const float *dy = space->dy + (first + lane) * p->channels;
        for (int z = 0; z < t.taps[2]; z++)
            for (int y = 0; y < t.taps[1]; y++)
                for (int x = 0; x < t.taps[0]; x++) {
                    const double weight =
                        (double)t.weight[0][2][z][lane] * t.weight[0][1][y][lane] * t.weight[0][0][x][lane];
                    if (weight == 0 || (offsets[0][x] | offsets[1][y] | offsets[2][z]) < 0) continue;
                    double *to = space->sums + offsets[0][x] + offsets[1][y] + offsets[2][z];
                    for (i64 c = 0; c < p->channels; c++) to[c] += weight * dy[c];
                }
    }
}

TK_INLINE int all_finite(const float *values, i64 count) {
    vf zeros = vf_zero();
    for (i64 i = 0; i < count; i += VL) zeros = vf_add(zeros, vf_mul(vf_load(values + i), vf_zero()));
    return !vm_any(vf_isnan(zeros));
}

/* Scatters the pixels that are waiting. Windows have taps of weight 0, so they take no dy that is not finite. */
static void scatter_waiting(workspace *space, const scatter_job *job) {
    const i64 count = space->count, channels = job->p->channels;
    windows *w = &space->windows;
    if (!count) return;
    memset(space->dy + count * channels, 0, VBYTES);
    for (int axis = 0; axis < job->p->rank; axis++) /* spare lanes that are inner keep the last vector quick */
        vf_store(w->positions[axis] + count, vf_splat(w->positions[axis][count - 1]));
    locate_windows(w, &space->region, count, 1);
    if (!all_finite(space->dy, count * channels))
        for (i64 i = 0; i < count * channels; i++)
            if (!isfinite(space->dy[i])) w->done[i / channels / VL] &= ~(1u << i / channels % VL);
    for (i64 first = 0; first < count; first += BLOCK) {
        const i64 size = tk_min(BLOCK, count - first);
        uint64_t done = 0;
        for (i64 i = 0; i < size; i += VL) done |= (uint64_t)w->done[(first + i) / VL] << i;
        if (done) scatter_done(space, job, first, size, done);
    }
    for (i64 v = 0; v * VL < count; v++)
        if (w->live[v] != w->done[v]) scatter_checked(space, job, v * VL, w->live[v] & ~w->done[v]);
    space->count = 0;
}

TK_INLINE int lowest_bit(uint64_t bits) {
    static const uint8_t places[64] = {0,  1,  2,  53, 3,  7,  54, 27, 4,  38, 41, 8,  34, 55, 48, 28, 62, 5,  39, 46, 44, 42,
                                       22, 9,  24, 35, 59, 56, 49, 18, 29, 11, 63, 52, 6,  26, 37, 40, 33, 47, 61, 45, 43, 21,
                                       23, 58, 17, 10, 51, 25, 36, 32, 60, 20, 57, 16, 50, 31, 19, 15, 30, 14, 13, 12};
    return places[(bits & (0 - bits)) * UINT64_C(0x022FDD63CC95386D) >> 58]; /* a de Bruijn sequence */
}

/* Adds to the waiting pixels those of a stretch that have this band's mark. */
static void collect(workspace *space, const scatter_job *job, i64 image, stretch s, const uint8_t *marks, int band) {
    const sample_params *p = job->p;
    const i64 channels = p->channels, ahead = p->entries ? p->pitch : 2 * p->pitch;
    const float *dy = job->b->dy + (image * p->points + s.row * p->pitch + s.column) * channels;
    const i64 readable = job->b->dy + p->batch * p->points * channels - dy;
    float *positions = space->windows.positions[0], *found = positions + SEGMENT / 2;
    find_positions(found, p, map_of(p, job->b->coordinates, image), s.column, s.row, s.count, ahead);
    const int rank = (int)p->rank;
    float *waiting_dy = space->dy;
    i64 count = space->count;
    for (i64 first = 0; first < s.count; first += GROUP) {
        for (i64 i = 0; i < GROUP * channels; i += 16) fetch_at(dy + first * channels + i, 16 * p->pitch * channels);
        if (all_marked(marks + first, (uint8_t)band) && (first + GROUP) * channels <= readable) {
            for (int axis = 0; axis < rank; axis++)
                memcpy(positions + axis * PADDED + count, found + axis * PADDED + first, GROUP * sizeof(float));
            for (i64 i = 0; i < GROUP * channels; i += VL)
                vf_store(waiting_dy + count * channels + i, vf_load(dy + first * channels + i));
            count += GROUP;
            continue;
        }
        unsigned own = 0;
        TK_UNROLL for (int i = 0; i < GROUP; i += VL)
            own |= vm_bits(vi_eq(vi_load_u8(marks + first + i), vi_splat(band))) << i;
        while (own) { /* a run of pixels at a time, by whole vectors */
            const unsigned rest = own + (own & (0 - own));
            const i64 begin = lowest_bit(own), from = first + begin, length = lowest_bit(rest) - begin;
            for (int axis = 0; axis < rank; axis++)
                memcpy(positions + axis * PADDED + count, found + axis * PADDED + from, GROUP * sizeof(float));
            if ((from + length) * channels + VL > readable)
                memcpy(waiting_dy + count * channels, dy + from * channels, (size_t)(length * channels) * sizeof(float));
            else
                for (i64 i = 0; i < length * channels; i += VL)
                    vf_store(waiting_dy + count * channels + i, vf_load(dy + from * channels + i));
            count += length;
            own &= rest;
        }
    }
    space->count = count;
}

/* `count` pixels of the sums as floats. They are left at 0 for the next band. */
TK_NOINLINE void take_sums(float *restrict to, double *restrict sums, i64 count, i64 channels, i64 slot) {
    enum { WRITE_AHEAD = 2048 }; /* bytes */
    i64 i = 0;
    if (slot == channels) {
        for (; i + 16 <= count * channels; i += 16) {
            fetch_at(to + i, WRITE_AHEAD);
            for (int k = 0; k < 16; k++) to[i + k] = (float)sums[i + k];
        }
        for (; i < count * channels; i++) to[i] = (float)sums[i];
    } else {
        if (slot == 4)
            for (; i + VL < count; i += VL) { /* the next pixel overwrites the excess */
                float lanes[4 * VL];
                TK_UNROLL for (int k = 0; k < 4 * VL; k += 16) fetch_at(to + i * channels + k, WRITE_AHEAD);
                for (int k = 0; k < 4 * VL; k++) lanes[k] = (float)sums[4 * i + k];
                TK_UNROLL for (int j = 0; j < VL; j++) memcpy(to + (i + j) * channels, lanes + 4 * j, 4 * sizeof(float));
            }
        for (; i + 1 < count; i++)
            for (i64 c = 0; c < slot; c += 4)
                for (int k = 0; k < 4; k++) to[i * channels + c + k] = (float)sums[i * slot + c + k];
        for (i64 c = 0; i < count && c < channels; c++) to[i * channels + c] = (float)sums[i * slot + c];
    }
    memset(sums, 0, (size_t)(count * slot) * sizeof(double));
}

/* The layers that the sums have room for. */
TK_INLINE i64 most_layers(const scatter_job *job) {
    const i64 last = band_end(job, job->bands - 1) - ((job->bands - 1) << job->shift);
    return tk_max(last, band_end(job, 0)) + job->p->taps - 1;
}

/* A window of a narrow image runs past the end of its row, with weights of 0. */
TK_INLINE i64 sums_size(const scatter_job *job) { return (job->runs * most_layers(job) * job->run + MOST_TAPS) * job->slot; }
TK_INLINE i64 dy_bytes(const scatter_job *job) { return tk_round_up(job->segment * job->p->channels + 2 * VL, 16) * 4; }

static workspace *prepare_workspace(void *scratch, const scatter_job *job) {
    const sample_params *p = job->p;
    workspace *space = scratch;
    region *r = &space->region;
    if (space->is_prepared) return space;
    space->is_prepared = 1;
    space->count = 0;
    space->dy = (float *)((char *)scratch + tk_round_up(sizeof(workspace), 64));
    space->wide_dy = (double *)((char *)space->dy + dy_bytes(job));
    space->sums = (double *)((char *)space->wide_dy + 2 * dy_bytes(job));
    memset(space->sums, 0, (size_t)sums_size(job) * sizeof(double));
    *r = whole_image(p, job->b->polynomials, job->slot, FILL_IS_DROPPED);
    for (int axis = job->axis + 1; axis < 3; axis++)
        r->stride[axis] = r->stride[axis - 1] * (axis - 1 == job->axis ? most_layers(job) : size_of(p, axis - 1));
    r->last_at = sums_size(job) < INT32_MAX ? INT32_MAX - 1 : -1;
    for (int row = 0; row < p->taps * p->taps; row++)
        space->rows[row] = tap_offset(r, 1, row % p->taps) + tap_offset(r, 2, row / p->taps);
    return space;
}

static void scatter_bands(const void *context, i64 begin, i64 end, void *scratch) {
    const scatter_job *job = context;
    const sample_params *p = job->p;
    const i64 size = size_of(p, job->axis), layer = job->run * p->channels, halo = p->taps - 1;
    workspace *space = prepare_workspace(scratch, job);
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / job->bands, band = item % job->bands, map = p->maps > 1 ? image : 0;
        const i64 top = band << job->shift, layers = band_end(job, band) - top;
        limit_starts(&space->region, job->axis, top, tk_max(top, tk_min(top + layers - 1, size - p->taps)));
        for (i64 word = 0; word < job->words; word++)
            for (uint64_t visits = job->visits[(map * job->bands + band) * job->words + word]; visits;) {
                if (job->segment - space->count < GROUP) scatter_waiting(space, job);
                const int first = lowest_bit(visits);
                const uint64_t gaps = ~(visits >> first);
                const i64 groups = tk_min(gaps ? lowest_bit(gaps) : WORD, (job->segment - space->count) / GROUP);
                const stretch s = stretch_from(job, word * WORD + first, groups);
                collect(space, job, image, s, job->marks + ((map * job->words + word) * WORD + first) * GROUP, (int)band);
                visits &= ~(((UINT64_C(1) << s.groups) - 1) << first);
            }
        scatter_waiting(space, job);
        for (i64 run = 0; run < job->runs; run++) {
            double *sums = space->sums + run * most_layers(job) * job->run * job->slot;
            float *dx = job->b->out + ((image * job->runs + run) * size + top) * layer;
            for (i64 i = 0, total = layers * job->run, piece = 1 + 2048 / job->slot; i < total; i += piece)
                take_sums(dx + i * p->channels, sums + i * job->slot, tk_min(piece, total - i), p->channels, job->slot);
            take_sums(job->halos + item * halo_size(job) + run * halo * layer, sums + layers * job->run * job->slot,
                      halo * job->run, p->channels, job->slot);
        }
    }
}

/* Only "periodic" gives the last band a halo, which belongs to the first. */
static void add_halos(const void *context, i64 begin, i64 end, void *scratch) {
    const scatter_job *job = context;
    const sample_params *p = job->p;
    const i64 size = size_of(p, job->axis), layer = job->run * p->channels, halo = p->taps - 1;
    const i64 count = tk_min(halo, size) * layer;
    (void)scratch;
    for (i64 item = begin; item < end; item++) {
        const i64 image = item / job->bands, top = band_end(job, item % job->bands) % size;
        for (i64 run = 0; run < job->runs && (top || p->fill_mode == TK_FILL_PERIODIC); run++) {
            float *dx = job->b->out + ((image * job->runs + run) * size + top) * layer;
            const float *from = job->halos + item * halo_size(job) + run * halo * layer;
            i64 i = 0;
            for (; i + VL <= count; i += VL) vf_store(dx + i, vf_add(vf_load(dx + i), vf_load(from + i)));
            for (; i < count; i++) dx[i] += from[i];
        }
    }
}

/* Bands cut the outermost axis that is long enough. They are thin, for many threads and a small scratch,
 * but not so thin that most groups lie in several or that the halos are large. */
static void choose_bands(scatter_job *job) {
    enum { ENOUGH_BANDS = 64, SMALL_SUMS = 1 << 15 };
    const sample_params *p = job->p;
    job->axis = (int)p->rank - 1;
    for (int axis = job->axis - 1; axis >= 0; axis--)
        if (size_of(p, job->axis) < 96 && size_of(p, axis) > 2 * size_of(p, job->axis)) job->axis = axis;
    job->runs = job->run = 1;
    for (int axis = 0; axis < 3; axis++)
        if (axis != job->axis) *(axis < job->axis ? &job->run : &job->runs) *= size_of(p, axis);
    const i64 size = size_of(p, job->axis);
    for (job->shift = p->rank == 2 || job->axis == 0 ? 4 : p->taps == 4 ? 3 : 2;; job->shift++) {
        /* The last band is at least as thick as a window. */
        job->bands = tk_max(1, tk_ceil_div(size - (p->taps - 1), (i64)1 << job->shift));
        const int is_small = job->runs * job->run * job->slot << job->shift < SMALL_SUMS;
        if (job->bands == 1 || (job->bands < NO_BAND && !(is_small && p->batch * job->bands >= 2 * ENOUGH_BANDS))) return;
    }
}

static int sample_image_grad(const void *params, const void *buffers) {
    const sample_params *p = params;
    scatter_job job = {.p = p, .b = buffers, .slot = p->channels == 1 ? 1 : tk_round_up(p->channels, 4)};
    choose_bands(&job);
    job.segment = p->channels <= 16 ? SHORT_SEGMENT : 2 * GROUP;
    job.row_groups = tk_ceil_div(p->pitch, GROUP);
    job.words = tk_ceil_div(p->rows * job.row_groups, WORD);
    const i64 words = p->maps * job.words, items = p->batch * job.bands;
    const size_t mark_bytes = (size_t)(words * WORD * GROUP), visit_bytes = (size_t)(words * job.bands) * sizeof(uint64_t);
    const size_t halo_bytes = (size_t)(items * halo_size(&job) + 1) * sizeof(float);
    job.marks = tk_borrow(mark_bytes);
    job.visits = tk_borrow(visit_bytes);
    job.halos = tk_borrow(halo_bytes);
    int status = job.marks && job.visits && job.halos ? TK_OK : TK_NO_MEMORY;
    if (status == TK_OK)
        status = tk_parallel_for(words, tk_grain(WORD * GROUP), 3 * PADDED * sizeof(float), mark_words, &job);
    const i64 work = p->points / job.bands * (p->channels + 4) * p->taps / 2 + sums_size(&job) / 2;
    const i64 scratch = (i64)sizeof(workspace) + 64 + 3 * dy_bytes(&job) + sums_size(&job) * (i64)sizeof(double);
    if (status == TK_OK) status = tk_parallel_for(items, tk_grain(work), scratch, scatter_bands, &job);
    if (status == TK_OK && p->taps > 1) status = tk_parallel_for(items, tk_grain(halo_size(&job)), 0, add_halos, &job);
    tk_give_back(job.marks, mark_bytes);
    tk_give_back(job.visits, visit_bytes);
    tk_give_back(job.halos, halo_bytes);
    return status;
}

TK_EXPORT(warp_image_gradient, TK_KERNEL(sample_image_grad, sample_params, image_gradient_buffers));
