/* Fused kernels: tensorkit/geometry/fused.py says what they compute.
 *
 * The domain is cut into tiles of `rows` steps along one axis, times the `inner` elements of the later axes.
 * A tile goes through passes. Most kernels have one, which runs steps on its elements. With reductions, a
 * tile holds whole rows of `length` elements, and other passes reduce these, run steps on one value for each
 * row, and spread such values over their rows again. With `by_row`, nothing is spread: the elements are
 * taken a row at a time, for which such a value is one number. Rows that are too long for a tile are cut into
 * `parts`, each of which accumulates its tiles in order: so the thread count changes no bit. */
#include "kernels/reduce/lines.h"
#include "loads.h"

enum { SHORT_ROW = 12, MOST_PREFETCHED = 16 };

/* The places are the loads, the constants, `tiles` buffers of a tile's size, and `blocks` of a block's. */
TK_PARAMS(fused_params, rank, rows, inner, length, parts, row_tiles, items, grain, stream, prefetch, outputs, loads,
          constants, tiles, blocks, passes, by_row);
TK_BUFFERS(fused_buffers,
    void *out;
    TK_OPTIONAL void *buffers[TK_FUSED_BUFFERS]; /* the other outputs, and then the inputs */
    const i64 *types TK_LENGTH(outputs);
    const i64 *shape TK_LENGTH(rank); /* the axes up to the tile's */
    const fused_load *load_table TK_LENGTH(loads);
    const fused_axis *axes TK_LENGTH(loads * rank);
    const i64 *runs;
    const float *constant_table TK_LENGTH(constants);
    const fused_pass *pass_table TK_LENGTH(passes);
    const fused_step *steps;);

typedef struct {
    const fused_params *p;
    const fused_buffers *b;
    void *outputs[1 + TK_FUSED_BUFFERS];
    i64 tile_floats, floats, places;
} fused_job;

/* What a load's buffer holds, which the next tile may need again. */
typedef struct {
    i64 at, begin, end, rows;
} staged;

typedef struct {
    float *block, *buffers;
    place *places;
    staged *held;
    const float *sources[MOST_PREFETCHED];
    i64 source_count;
    i64 index[64]; /* of the tile, in elements along each axis */
    double totals[1 + TK_FUSED_BUFFERS];
} worker;

static void set_up(worker *w, const fused_job *job, void *scratch) {
    const fused_params *p = job->p;
    w->block = scratch;
    w->buffers = w->block + BLOCK;
    w->places = (place *)(w->block + job->floats);
    w->held = (staged *)(w->places + job->places);
    fill(w->block, 1, BLOCK);
    place *next = w->places;
    float *buffer = w->buffers;
    for (i64 k = 0; k < p->loads; k++, buffer += job->tile_floats) {
        *next++ = job->b->load_table[k].form == TK_ONE_VALUE ? (place){buffer, 0, 0} : (place){buffer, -1, VL};
        w->held[k] = (staged){0, 0, 0, 0};
    }
    for (i64 k = 0; k < p->constants; k++) *next++ = (place){(float *)job->b->constant_table + k, 0, 0};
    for (i64 k = 0; k < p->tiles; k++, buffer += job->tile_floats) *next++ = (place){buffer, -1, VL};
    for (i64 k = 0; k < p->blocks; k++, buffer += BLOCK) *next++ = (place){buffer, 0, VL};
}

static void aim_load(worker *w, const fused_job *job, i64 k, i64 rows) {
    static const float one = 1;
    const fused_load *l = job->b->load_table + k;
    const i64 last = job->p->rank - 1;
    const fused_axis *axes = job->b->axes + k * job->p->rank;
    const void *x = l->input < 0 ? &one : job->b->buffers[l->input];
    float *buffer = w->buffers + k * job->tile_floats;
    i64 at = l->offset, begin = tk_max(axes[last].begin - w->index[last], 0), end = tk_min(axes[last].end - w->index[last], rows);
    for (i64 axis = 0; axis <= last; axis++) {
        at += w->index[axis] * axes[axis].stride;
        if (axis < last && (w->index[axis] < axes[axis].begin || w->index[axis] >= axes[axis].end)) end = 0;
    }
    if (begin >= end) at = begin = end = 0;
    if (l->form == TK_ONE_VALUE) {
        *buffer = end ? value_at(x, at, l->type) : 0;
    } else if (l->form == TK_CONTIGUOUS && l->type == TK_F32 && end - begin == rows &&
               at + tk_round_up(rows * l->inner, BLOCK) + job->p->by_row * BLOCK <= l->size) {
        w->places[k].at = (float *)x + at;
        if (job->p->prefetch && w->source_count < MOST_PREFETCHED) w->sources[w->source_count++] = w->places[k].at;
    } else {
        const staged wanted = {at, begin, end, rows};
        if (memcmp(&wanted, w->held + k, sizeof wanted)) stage(buffer, l, x, job->b->runs, at, begin, end, rows);
        w->held[k] = wanted;
        w->places[k].at = buffer;
    }
}

#define FOR_REDUCTION(op, ...)                                                \
    do {                                                                      \
        if ((op) == TK_SUM) { enum { OP = TK_SUM }; __VA_ARGS__; }            \
        else if ((op) == TK_MAXIMUM) { enum { OP = TK_MAXIMUM }; __VA_ARGS__; } \
        else { enum { OP = TK_MINIMUM }; __VA_ARGS__; }                       \
    } while (0)

TK_NOINLINE void reduce_rows(i64 op, float *out, const float *x, i64 rows, i64 length) {
    i64 row = 0;
    if (length <= SHORT_ROW) { /* a row in each lane */
        int32_t at[VL];
        vi_store(at, vi_mul(vi_iota(), vi_splat((int32_t)(4 * length))));
        for (; row + VL <= rows; row += VL) {
            vf total = vf_from_bits(vi_gather(x + row * length, at));
            FOR_REDUCTION(op, for (i64 i = 1; i < length; i++)
                                  total = combine(OP, total, vf_from_bits(vi_gather(x + row * length + i, at))));
            vf_store(out + row, total);
        }
    }
    FOR_REDUCTION(op, for (; row < rows; row++) out[row] = combine_block(OP, x + row * length, length));
    fill(out + rows, 1, BLOCK);
}

static void run_by_row(worker *w, const fused_job *job, const fused_pass *pass, const results *out, i64 rows) {
    const i64 length = job->p->length;
    for (i64 row = 0; row < rows; row++) {
        for (const fused_pass *s = job->b->pass_table; s < pass; s++)
            if (s->kind == TK_SPREAD_ROWS) w->places[s->target] = (place){w->places[s->source].at + row, 0, 0};
        run_steps(job->b->steps + pass->source, w->places, out, row * length, (row + 1) * length, w->block);
    }
}

static void run_passes(worker *w, const fused_job *job, i64 start, i64 n) {
    const fused_params *p = job->p;
    const place *places = w->places;
    const i64 rows = p->length > 1 ? n / p->length : n;
    /* A tile that is passed over several times fetches the whole of the next one, in its first pass on elements. */
    results out = {job->outputs, job->b->types, start, p->stream, w->sources, w->source_count, rows < n ? 4 * n : AHEAD};
    for (const fused_pass *s = job->b->pass_table; s < job->b->pass_table + p->passes; s++) {
        if (s->kind == TK_ON_ELEMENTS) {
            if (p->by_row) run_by_row(w, job, s, &out, rows);
            else run_steps(job->b->steps + s->source, places, &out, 0, n, w->block);
            out.source_count = 0;
        } else if (s->kind == TK_ON_ROWS) {
            const results of_rows = {.buffers = job->outputs, .types = job->b->types, .start = start / p->length};
            run_steps(job->b->steps + s->source, places, &of_rows, 0, rows, w->block);
        } else if (s->kind == TK_REDUCE_ROWS) {
            reduce_rows(s->op, places[s->target].at, places[s->source].at, rows, p->length);
        } else if (s->kind == TK_SPREAD_ROWS) {
            if (p->by_row) continue;
            for (i64 row = 0; row < rows; row++) fill(places[s->target].at + row * p->length, places[s->source].at[row], p->length);
            fill(places[s->target].at + n, 1, BLOCK);
        } else {
            double *total = w->totals + s->target;
            FOR_REDUCTION(s->op, *total = combine_one(OP, *total, combine_block(OP, places[s->source].at, n)));
        }
    }
}

static void run_tiles(worker *w, const fused_job *job, i64 begin, i64 end) {
    const fused_params *p = job->p;
    const i64 last = p->rank - 1, *shape = job->b->shape, per_line = begin ? tk_ceil_div(shape[last], p->rows) : 1;
    i64 line = begin / per_line;
    w->index[last] = begin % per_line * p->rows;
    i64 start = (line * shape[last] + w->index[last]) * p->inner;
    for (i64 axis = last - 1; axis >= 0; line /= shape[axis--]) w->index[axis] = line % shape[axis];
    for (i64 tile = begin; tile < end; tile++) {
        const i64 rows = tk_min(p->rows, shape[last] - w->index[last]);
        w->source_count = 0;
        for (i64 k = 0; k < p->loads; k++) aim_load(w, job, k, rows);
        run_passes(w, job, start, rows * p->inner);
        start += rows * p->inner;
        w->index[last] += rows;
        for (i64 axis = last; axis > 0 && w->index[axis] == shape[axis]; w->index[--axis]++) w->index[axis] = 0;
    }
}

static void run_part(worker *w, const fused_job *job, i64 item) {
    const fused_params *p = job->p;
    const fused_pass *passes = job->b->pass_table, *end = passes + p->passes;
    const i64 first = item / p->parts * p->row_tiles, part = item % p->parts;
    for (const fused_pass *s = passes; s < end; s++)
        if (s->kind == TK_ACCUMULATE) w->totals[s->target] = identity((int)s->op);
    run_tiles(w, job, first + part * p->row_tiles / p->parts, first + (part + 1) * p->row_tiles / p->parts);
    for (const fused_pass *s = passes; s < end; s++)
        if (s->kind == TK_ACCUMULATE) ((float *)job->outputs[s->target])[item] = (float)w->totals[s->target];
}

static void run_items(const void *context, i64 begin, i64 end, void *scratch) {
    const fused_job *job = context;
    worker w;
    set_up(&w, job, scratch);
    if (!job->p->parts) run_tiles(&w, job, begin, end);
    else for (i64 item = begin; item < end; item++) run_part(&w, job, item);
    if (job->p->stream) tk_stream_fence();
}

static int fused(const void *params, const void *buffers) {
    const fused_params *p = params;
    fused_job job = {.p = p, .b = buffers};
    job.outputs[0] = job.b->out;
    for (i64 k = 1; k < p->outputs; k++) job.outputs[k] = job.b->buffers[k - 1];
    /* The odd cache line keeps the buffers from meeting in the same cache sets. */
    job.tile_floats = tk_round_up(p->rows * p->inner, BLOCK) + BLOCK + 16;
    job.floats = (p->loads + p->tiles) * job.tile_floats + (1 + p->blocks) * BLOCK;
    job.places = p->loads + p->constants + p->tiles + p->blocks;
    const i64 scratch = job.floats * (i64)sizeof(float) + job.places * (i64)sizeof(place) + p->loads * (i64)sizeof(staged);
    return tk_parallel_for(p->items, p->grain, scratch, run_items, &job);
}

TK_EXPORT(fused, TK_KERNEL(fused, fused_params, fused_buffers));
