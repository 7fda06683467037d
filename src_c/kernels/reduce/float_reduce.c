/* Reducing float32 along the middle axis of (outer, size, inner).
 *
 * The axis is cut into chunks of `chunk` values, and the output is (outer, chunks, inner). A long
 * axis thus takes several passes, whose cuts depend on the shape alone: this keeps sums accurate and
 * their bits the same for any thread count. */
#include "kernels/elementwise/casts.h"
#include "lines.h"

/* `x` may be float16, and with `squares` its squares are reduced. */
TK_PARAMS(reduce_params, op, type, outer, size, inner, chunk, fold, divisor, squares);
TK_BUFFERS(reduce_buffers,
    float *out;
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););
TK_BUFFERS(argmax_buffers,
    int32_t *out TK_LENGTH(outer * inner);
    const float *x TK_LENGTH(outer * size * inner););

enum { STRIP = 2048, ARGMAX_STRIP = 512, BAND = 8, SHORT_LINE = 16, STAGED_GROUPS = 2048 };

typedef struct {
    const reduce_params *p;
    void *out;
    const void *x;
} reduce_job;

#define FOR_OP(op, ...)                                             \
    do {                                                            \
        if ((op) == TK_SUM) { enum { OP = TK_SUM }; __VA_ARGS__; }        \
        else if ((op) == TK_MAXIMUM) { enum { OP = TK_MAXIMUM }; __VA_ARGS__; }   \
        else { enum { OP = TK_MINIMUM }; __VA_ARGS__; }                \
    } while (0)

TK_NOINLINE double combine_line(int op, const float *x, i64 n) {
    double total = identity(op);
    FOR_OP(op, for (i64 i = 0; i < n; i += LINE_BLOCK)
                   total = combine_one(OP, total, combine_block(OP, x + i, tk_min(LINE_BLOCK, n - i))));
    return total;
}

TK_INLINE int is_staged(const reduce_params *p) { return p->squares || p->type != TK_F32; }

/* The n values from `at` on that are to be reduced, made in a buffer that stays in the cache. */
TK_NOINLINE const float *staged(const reduce_job *job, i64 at, i64 n, float *buffer) {
    const float *x = buffer;
    if (job->p->type == TK_F32) x = (const float *)job->x + at;
    else tk_convert(buffer, TK_F32, (const uint16_t *)job->x + at, TK_F16, n, 0);
    for (i64 i = 0; job->p->squares && i < n; i += VL) {
        const vf value = load_some(x + i, n - i);
        vf_store(buffer + i, vf_mul(value, value));
    }
    return buffer;
}

TK_INLINE double reduce_line(const reduce_job *job, i64 at, i64 n, float *buffer) {
    const int op = (int)job->p->op;
    if (!is_staged(job->p)) return combine_line(op, (const float *)job->x + at, n);
    double total = identity(op);
    for (i64 i = 0; i < n; i += LINE_BLOCK) {
        const i64 count = tk_min(LINE_BLOCK, n - i);
        total = combine_one(op, total, combine_line(op, staged(job, at + i, count, buffer), count));
    }
    return total;
}

static void reduce_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    i64 chunks = tk_ceil_div(p->size, p->chunk), row = begin / chunks, start = begin % chunks * p->chunk;
    for (i64 item = begin; item < end; item++) {
        const double total = reduce_line(job, row * p->size + start, tk_min(p->chunk, p->size - start), scratch);
        ((float *)job->out)[item] = (float)(p->divisor == 1 ? total : total / (double)p->divisor);
        if ((start += p->chunk) >= p->size) {
            start = 0;
            row++;
        }
    }
}

static void reduce_groups(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const i64 lines = p->outer * p->inner, size = p->size, inner = p->inner;
    const vf divisor = vf_splat((float)p->divisor);
    const float *x = job->x;
    for (i64 first = begin * VL, held = 0, from = 0; first < end * VL; first += VL) {
        line_group group;
        group_lines(&group, first, lines, size, inner);
        if (is_staged(p) && group.start + group.at[VL - 1] / 4 + (size - 1) * inner >= from + held) {
            from = group.start - group.start % (size * inner);
            held = tk_min(STAGED_GROUPS, lines * size - from);
            x = staged(job, from, held, scratch);
        }
        group.start -= from;
        vf total = group_load(&group, x, 0);
        FOR_OP(p->op, for (i64 r = 1; r < size; r++) total = combine(OP, total, group_load(&group, x, r * inner)));
        store_some((float *)job->out + first, vf_div(total, divisor), lines - first);
    }
}

/* Combines up to BAND rows into `totals`, which they start if `fresh`. */
TK_INLINE void combine_band(int op, float *totals, const float *x, i64 rows, i64 stride, i64 width, int fresh) {
    i64 i = 0;
    if (rows == BAND)
        for (; i + VL <= width; i += VL) {
            vf pairs[BAND / 2];
            TK_UNROLL
            for (int r = 0; r < BAND / 2; r++)
                pairs[r] = combine(op, vf_load(x + 2 * r * stride + i), vf_load(x + (2 * r + 1) * stride + i));
            const vf band = combine(op, combine(op, pairs[0], pairs[1]), combine(op, pairs[2], pairs[3]));
            vf_store(totals + i, fresh ? band : combine(op, vf_load(totals + i), band));
        }
    for (; i < width; i += VL) {
        vf band = load_some(x + i, width - i);
        for (i64 r = 1; r < rows; r++) band = combine(op, band, load_some(x + r * stride + i, width - i));
        store_some(totals + i, fresh ? band : combine(op, load_some(totals + i, width - i), band), width - i);
    }
}

TK_NOINLINE void combine_rows(int op, float *totals, const float *x, i64 rows, i64 stride, i64 width, int fresh) {
    FOR_OP(op, for (i64 r = 0; r < rows; r += BAND)
                   combine_band(OP, totals, x + r * stride, tk_min(BAND, rows - r), stride, width, fresh && !r));
}

/* The same, for the input's rows from `at` on. */
static void reduce_strip(const reduce_job *job, float *totals, i64 at, i64 rows, i64 stride, i64 width, int fresh, float *buffer) {
    const int op = (int)job->p->op;
    const i64 room = tk_round_up(width, VL);
    if (!is_staged(job->p)) combine_rows(op, totals, (const float *)job->x + at, rows, stride, width, fresh);
    for (i64 r = 0; is_staged(job->p) && r < rows; r += BAND) {
        const i64 band = tk_min(BAND, rows - r);
        for (i64 k = 0; k < band; k++) staged(job, at + (r + k) * stride, width, buffer + k * room);
        combine_rows(op, totals, buffer, band, room, width, fresh && !r);
    }
}

/* Rows that are too short to fill the lanes are taken `fold` at a time, as one longer row. */
static void reduce_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const i64 chunks = tk_ceil_div(p->size, p->chunk), strips = tk_ceil_div(p->inner, STRIP), inner = p->inner;
    const int op = (int)p->op;
    i64 column = begin % strips * STRIP, start = begin / strips % chunks * p->chunk, slab = begin / strips / chunks;
    float *out = (float *)job->out + begin / strips * inner + column, *buffer = (float *)scratch + TK_FOLDED_ROW;
    for (i64 item = begin; item < end; item++) {
        const i64 rows = tk_min(p->chunk, p->size - start), width = tk_min(STRIP, inner - column);
        const i64 at = (slab * p->size + start) * inner + column;
        if (p->fold > 1 && rows >= p->fold) {
            const i64 whole = rows / p->fold, wide = p->fold * inner;
            reduce_strip(job, scratch, at, whole, wide, wide, 1, buffer);
            reduce_strip(job, scratch, at + whole * wide, 1, 0, rows * inner - whole * wide, 0, buffer);
            combine_rows(op, out, scratch, p->fold, inner, inner, 1);
        } else {
            reduce_strip(job, out, at, rows, inner, width, 1, buffer);
        }
        for (i64 i = 0; p->divisor != 1 && i < width; i += VL)
            store_some(out + i, vf_div(load_some(out + i, width - i), vf_splat((float)p->divisor)), width - i);
        out += width;
        if ((column += width) < inner) continue;
        column = 0;
        if ((start += rows) == p->size) {
            start = 0;
            slab++;
        }
    }
}

static int reduce_floats(const void *params, const void *buffers) {
    const reduce_params *p = params;
    const reduce_buffers *b = buffers;
    const reduce_job job = {.p = p, .out = b->out, .x = b->x};
    const i64 pieces = p->outer * tk_ceil_div(p->size, p->chunk), rows = tk_min(p->chunk, p->size);
    if (p->size <= SHORT_LINE && p->inner < 4)
        return tk_parallel_for(tk_ceil_div(p->outer * p->inner, VL), tk_grain(VL * rows), 4 * STAGED_GROUPS, reduce_groups, &job);
    if (p->inner == 1) return tk_parallel_for(pieces, tk_grain(rows / 2), is_staged(p) * 4 * LINE_BLOCK, reduce_rows, &job);
    return tk_parallel_for(pieces * tk_ceil_div(p->inner, STRIP), tk_grain(rows * tk_min(p->inner, STRIP) / 2),
                           4 * (TK_FOLDED_ROW + is_staged(p) * BAND * STRIP), reduce_columns, &job);
}

/* Whether `value` takes the place of `best`, which came before it. The first NaN keeps its place. */
TK_INLINE vm beats(int op, vf value, vf best) {
    return vm_and(vf_eq(best, best), vm_not(op == TK_MAXIMUM ? vf_le(value, best) : vf_le(best, value)));
}

/* Finds the best block by its extreme alone, and then looks into that one. */
static void argmax_in_rows(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const int op = (int)job->p->op;
    const i64 size = job->p->size;
    (void)scratch;
    for (i64 row = begin; row < end; row++) {
        const float *x = (const float *)job->x + row * size;
        float best = identity(op);
        i64 at = 0;
        for (i64 i = 0; i < size && best == best; i += LINE_BLOCK) {
            const float value = (float)combine_line(op, x + i, tk_min(LINE_BLOCK, size - i));
            if (!(op == TK_MAXIMUM ? value <= best : value >= best)) {
                best = value;
                at = i;
            }
        }
        unsigned found = 0;
        for (; at < size; at += VL) {
            const vf v = load_some(x + at, size - at);
            if ((found = vm_bits(vm_or(vf_eq(v, vf_splat(best)), vf_isnan(v)))) != 0) break;
        }
        for (; found && !(found & 1); found >>= 1) at++;
        ((int32_t *)job->out)[row] = (int32_t)tk_min(at, size - 1);
    }
}

static void argmax_in_groups(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const i64 lines = p->outer * p->inner;
    (void)scratch;
    for (i64 first = begin * VL; first < end * VL; first += VL) {
        line_group group;
        group_lines(&group, first, lines, p->size, p->inner);
        vf best = group_load(&group, job->x, 0), where = vf_zero();
        for (i64 r = 1; r < p->size; r++) {
            const vf value = group_load(&group, job->x, r * p->inner);
            const vm better = beats((int)p->op, value, best);
            best = vf_select(better, value, best);
            where = vf_select(better, vf_from_bits(vi_splat((int32_t)r)), where);
        }
        store_some((float *)job->out + first, where, lines - first);
    }
}

/* Rows that are too short to fill the lanes are taken `fold` at a time, as one longer row. */
static void argmax_in_columns(const void *context, i64 begin, i64 end, void *scratch) {
    const reduce_job *job = context;
    const reduce_params *p = job->p;
    const i64 strips = tk_ceil_div(p->inner, ARGMAX_STRIP), fold = p->fold;
    float *best = scratch;
    int32_t *where = (int32_t *)scratch + TK_FOLDED_ROW;
    for (i64 item = begin; item < end; item++) {
        const i64 slab = item / strips, column = item % strips * ARGMAX_STRIP, width = tk_min(ARGMAX_STRIP, p->inner - column);
        const float *x = (const float *)job->x + slab * p->size * p->inner + column;
        for (i64 i = 0; i < fold * width; i += VL) {
            vf_store(best + i, vf_splat(identity((int)p->op)));
            vi_store(where + i, vi_splat(0));
        }
        for (i64 r = 0; r < p->size; r += fold)
            for (i64 i = 0, n = tk_min(fold, p->size - r) * width; i < n; i += VL) {
                const vf value = load_some(x + r * p->inner + i, n - i), old = vf_load(best + i);
                vm better = beats((int)p->op, value, old);
                if (n - i < VL) better = vm_and(better, vm_first(n - i));
                vf_store(best + i, vf_select(better, value, old));
                vi_store(where + i, vi_select(better, vi_splat((int32_t)r), vi_load(where + i)));
            }
        for (i64 k = 1; k < fold; k++)
            for (i64 i = 0; i < width; i++) {
                const float value = best[k * width + i];
                const int32_t at = where[k * width + i] + (int32_t)k;
                const int ties = value == best[i] || (value != value && best[i] != best[i]);
                if (ties ? at < where[i] : vm_any(beats((int)p->op, vf_splat(value), vf_splat(best[i])))) {
                    best[i] = value;
                    where[i] = at;
                }
            }
        memcpy((int32_t *)job->out + slab * p->inner + column, where, (size_t)(4 * width));
    }
}

/* The int32 position of each line's extreme. It takes one pass, so it has no use for chunks. */
static int argmax_floats(const void *params, const void *buffers) {
    const reduce_params *p = params;
    const argmax_buffers *b = buffers;
    const reduce_job job = {.p = p, .out = b->out, .x = b->x};
    if (p->size <= 4 * SHORT_LINE && p->inner < VL)
        return tk_parallel_for(tk_ceil_div(p->outer * p->inner, VL), tk_grain(VL * p->size), 0, argmax_in_groups, &job);
    if (p->inner == 1) return tk_parallel_for(p->outer, tk_grain(p->size), 0, argmax_in_rows, &job);
    return tk_parallel_for(p->outer * tk_ceil_div(p->inner, ARGMAX_STRIP), tk_grain(p->size * tk_min(p->inner, ARGMAX_STRIP)),
                           8 * TK_FOLDED_ROW, argmax_in_columns, &job);
}

TK_EXPORT(reduce_floats, TK_KERNEL(reduce_floats, reduce_params, reduce_buffers),
          TK_KERNEL(argmax_floats, reduce_params, argmax_buffers));
