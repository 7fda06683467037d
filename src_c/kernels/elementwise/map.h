/* Running a function of up to three operands over broadcast tensors of mixed types.
 *
 * The output is cut into tiles of `rows` steps along one axis, times all the later axes. Within a
 * tile an operand is contiguous, or one value, or follows a pattern that every tile shares. What is
 * not contiguous and of the function's type is materialized in a small buffer, which the next tile
 * reuses if it reads the same elements. So a function is one plain loop, whatever the shapes. */
#ifndef TK_MAP_H
#define TK_MAP_H

#include "runtime/parallel.h"
#include "rows.h"

enum { OPERANDS = 3 };

/* With `narrows`, the function's float32 results are stored as float16. */
TK_PARAMS(map_params, operands, type, out_bytes, rank, rows, inner, tiles, grain, stream, narrows);
TK_BUFFERS(map_buffers,
    void *out;
    TK_OPTIONAL const void *inputs[3];
    const map_operand *forms TK_LENGTH(operands); /* `span` counts the elements that a step of the tile's axis reads */
    const i64 *shape TK_LENGTH(rank); /* the axes up to the tile's */
    const i64 *strides TK_LENGTH(operands * rank);
    /* For each operand, the byte in its span that each element of a tile reads. */
    TK_OPTIONAL const int32_t *patterns TK_LENGTH(operands * rows * inner););

static row_fn *converter(i64 from, i64 to);

typedef struct {
    const map_params *p;
    row_fn *function;
    map_buffers b;
} map_job;

typedef union {
    vi alignment;
    char bytes[TK_TILE_BYTES + 4 * TK_GRANULE];
} tile_buffer;

TK_INLINE i64 type_bytes(i64 type) { return type == TK_BOOL ? 1 : type == TK_F16 ? 2 : tk_itemsize(type); }

/* Runs a function on exactly n elements: the last granule goes through buffers that have room. */
static void apply(row_fn *function, char *out, i64 out_bytes, const char *const *in, i64 in_bytes, i64 count,
                  i64 n, int stream) {
    const i64 whole = n & -TK_GRANULE, rest = n - whole;
    const int second = count > 1, third = count > 2 ? 2 : 0;
    if (whole) function(out, in[0], in[second], in[third], whole, stream && !((uintptr_t)out % VBYTES));
    if (rest) {
        int32_t last[1 + OPERANDS][TK_GRANULE];
        for (i64 k = 0; k < count; k++) {
            for (int i = 0; i < TK_GRANULE; i += VL) vi_store(last[1 + k] + i, vi_splat(0));
            memcpy(last[1 + k], in[k] + whole * in_bytes, (size_t)(rest * in_bytes));
        }
        function(last[0], last[1], last[1 + second], last[1 + third], rest, 0);
        memcpy(out + whole * out_bytes, last[0], (size_t)(rest * out_bytes));
    }
}

static void broadcast(char *out, const char *value, i64 bytes, i64 n) {
    uint16_t half = (uint16_t)(*(const uint8_t *)value * 0x101);
    if (bytes == 2) memcpy(&half, value, 2);
    const vi lanes = vi_splat(bytes == 4 ? read_i32(value) : (int32_t)(half * 0x10001u));
    for (i64 i = 0; i < n * bytes; i += 2 * VBYTES) {
        vi_store(out + i, lanes);
        vi_store(out + i + VBYTES, lanes);
    }
}

static void gather(char *restrict out, const char *restrict span, const int32_t *pattern, i64 bytes, i64 n) {
    i64 i = 0;
    if (bytes == 4) {
        for (; i + VL <= n; i += VL) vi_store(out + 4 * i, vi_gather(span, pattern + i));
        for (; i < n; i++) memcpy(out + 4 * i, span + pattern[i], 4);
    } else if (bytes == 2) {
        for (; i < n; i++) memcpy(out + 2 * i, span + pattern[i], 2);
    } else {
        for (; i + 4 <= n; i += 4) {
            TK_UNROLL
            for (int j = 0; j < 4; j++) out[i + j] = span[pattern[i + j]];
        }
        for (; i < n; i++) out[i] = span[pattern[i]];
    }
}

/* Writes operand k's values for a tile of `rows` rows to `out`. They start at `source`. */
static void materialize(char *out, const map_job *job, i64 k, const char *source, i64 rows) {
    const map_params *p = job->p;
    const map_operand *operand = job->b.forms + k;
    const i64 bytes = type_bytes(p->type), n = rows * p->inner;
    tile_buffer converted;
    if (operand->type != p->type) {
        const char *in[OPERANDS] = {source};
        char *target = operand->form == TK_CONTIGUOUS ? out : converted.bytes;
        const i64 count = operand->span * (job->b.strides[(k + 1) * p->rank - 1] ? rows : 1);
        apply(converter(operand->type, p->type), target, bytes, in, type_bytes(operand->type), 1, count, 0);
        source = target;
    }
    if (operand->form == TK_ONE_VALUE) broadcast(out, source, bytes, n);
    if (operand->form == TK_PATTERN) gather(out, source, job->b.patterns + k * p->rows * p->inner, bytes, n);
}

static void map_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const map_job *job = context;
    const map_params *p = job->p;
    const i64 last = p->rank - 1, length = job->b.shape[last];
    tile_buffer buffers[OPERANDS], wide;
    const char *held[OPERANDS] = {0}, *in[OPERANDS] = {0};
    i64 held_rows[OPERANDS] = {0}, starts[OPERANDS] = {0}, index[64];
    i64 line = 0, row = 0;
    if (begin) { /* on a tiny tensor, divisions show */
        const i64 per_line = tk_ceil_div(length, p->rows);
        line = begin / per_line;
        row = begin % per_line * p->rows;
    }
    (void)scratch;
    for (i64 axis = last - 1, rest = line; axis >= 0; rest /= job->b.shape[axis--]) {
        index[axis] = rest % job->b.shape[axis];
        for (i64 k = 0; k < p->operands; k++) starts[k] += index[axis] * job->b.strides[k * p->rank + axis];
    }
    for (i64 tile = begin; tile < end; tile++) {
        const i64 rows = tk_min(p->rows, length - row);
        for (i64 k = 0; k < p->operands; k++) {
            const map_operand *operand = job->b.forms + k;
            const i64 at = starts[k] + row * job->b.strides[k * p->rank + last];
            in[k] = BYTES(job->b.inputs[k]) + at * type_bytes(operand->type);
            if (operand->form == TK_CONTIGUOUS && operand->type == p->type) continue;
            if (held[k] != in[k] || held_rows[k] < rows) {
                materialize(buffers[k].bytes, job, k, in[k], rows);
                held[k] = in[k];
                held_rows[k] = rows;
            }
            in[k] = buffers[k].bytes;
        }
        char *out = (char *)job->b.out + (line * length + row) * p->inner * p->out_bytes;
        if (p->narrows) {
            const char *results[OPERANDS] = {wide.bytes};
            apply(job->function, wide.bytes, 4, in, type_bytes(p->type), p->operands, rows * p->inner, 0);
            apply(converter(TK_F32, TK_F16), out, p->out_bytes, results, 4, 1, rows * p->inner, 0);
        } else {
            apply(job->function, out, p->out_bytes, in, type_bytes(p->type), p->operands, rows * p->inner, (int)p->stream);
        }
        if ((row += rows) < length) continue;
        row = 0;
        line++;
        for (i64 axis = last - 1; axis >= 0; axis--) {
            const i64 step = ++index[axis] < job->b.shape[axis] ? 1 : 1 - job->b.shape[axis];
            for (i64 k = 0; k < p->operands; k++) starts[k] += step * job->b.strides[k * p->rank + axis];
            if (step == 1) break;
            index[axis] = 0;
        }
    }
    if (p->stream) tk_stream_fence();
}

TK_NOINLINE int map(row_fn *function, const map_params *p, const map_buffers *buffers) {
    const map_job job = {.p = p, .function = function, .b = *buffers};
    if (p->tiles >= 2 * p->grain) return tk_parallel_for(p->tiles, p->grain, 0, map_tiles, &job);
    map_tiles(&job, 0, p->tiles, NULL);
    return TK_OK;
}

#endif
