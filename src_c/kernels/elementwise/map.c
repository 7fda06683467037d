/* Running a function of up to three operands over broadcast tensors of mixed types.
 *
 * The output is cut into tiles of `rows` steps along one axis, times all the later axes. Within a
 * tile an operand is contiguous, or one value, or follows a pattern that every tile shares. What is
 * not contiguous and of the function's type is materialized in a small buffer, which the next tile
 * reuses if it reads the same elements. So a function is one plain loop, whatever the shapes. */
#include "map.h"

#include "casts.h"
#include "kernels/reduce/lines.h"
#include "runtime/parallel.h"
#include "simd/simd.h"

typedef struct {
    const map_params *p;
    row_fn *function;
    map_buffers b;
} map_job;

typedef union {
    vi alignment;
    char bytes[TK_TILE_BYTES + 8 * TK_GRANULE];
} tile_buffer;

/* A last granule that is not full overlaps the one before, or else goes through buffers that have room. */
void tk_apply(row_fn *function, char *out, i64 out_bytes, const char *const *in, const i64 *in_bytes, i64 count, i64 n, int stream) {
    const i64 whole = n & -TK_GRANULE, rest = n - whole;
    const int second = count > 1, third = count > 2 ? 2 : 0;
    if (whole) function(out, in[0], in[second], in[third], whole, stream && !((uintptr_t)out % VBYTES));
    if (rest && whole) {
        const i64 at = n - TK_GRANULE;
        function(out + at * out_bytes, in[0] + at * in_bytes[0], in[second] + at * in_bytes[second],
                 in[third] + at * in_bytes[third], TK_GRANULE, 0);
    } else if (rest) {
        i64 last[1 + OPERANDS][TK_GRANULE];
        for (i64 k = 0; k < count; k++) {
            for (i64 i = 0; i < TK_GRANULE * in_bytes[k]; i += VBYTES) vi_store((char *)last[1 + k] + i, vi_splat(0));
            memcpy(last[1 + k], in[k], (size_t)(rest * in_bytes[k]));
        }
        function(last[0], last[1], last[1 + second], last[1 + third], rest, 0);
        memcpy(out, last[0], (size_t)(rest * out_bytes));
    }
}

static void broadcast(char *out, const char *value, i64 bytes, i64 n) {
    uint16_t half = (uint16_t)(*(const uint8_t *)value * 0x101);
    if (bytes == 2) memcpy(&half, value, 2);
    vi lanes = vi_splat(bytes >= 4 ? read_i32(value) : (int32_t)(half * 0x10001u));
    if (bytes == 8) lanes = vi_quad_zip_low(lanes, vi_splat(read_i32(value + 4)));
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
    } else if (bytes == 8) {
        for (; i < n; i++) memcpy(out + 8 * i, span + pattern[i], 8);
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

TK_INLINE i64 type_taken(const map_params *p, i64 k) { return k == 2 ? p->third_type : p->type; }

/* Writes operand k's values for a tile of `rows` rows to `out`. They start at `source`. */
static void materialize(char *out, const map_job *job, i64 k, const char *source, i64 rows) {
    const map_params *p = job->p;
    const map_operand *operand = job->b.forms + k;
    const i64 type = type_taken(p, k), bytes = type_bytes(type), n = rows * p->inner;
    tile_buffer converted;
    if (operand->type != type) {
        char *target = operand->form == TK_CONTIGUOUS ? out : converted.bytes;
        const i64 count = operand->span * (job->b.strides[(k + 1) * p->rank - 1] ? rows : 1);
        tk_convert(target, type, source, operand->type, count, 0);
        source = target;
    }
    if (operand->form == TK_ONE_VALUE) broadcast(out, source, bytes, n);
    if (operand->form == TK_PATTERN) gather(out, source, job->b.patterns + k * p->rows * p->inner, bytes, n);
}

static void map_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const map_job *job = context;
    const map_params *p = job->p;
    const i64 last = p->rank - 1, length = job->b.shape[last], out_bytes = type_bytes(p->out_type);
    const i64 in_bytes[OPERANDS] = {type_bytes(p->type), type_bytes(p->type), type_bytes(p->third_type)};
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
            if (operand->form == TK_CONTIGUOUS && operand->type == type_taken(p, k)) continue;
            if (held[k] != in[k] || held_rows[k] < rows) {
                materialize(buffers[k].bytes, job, k, in[k], rows);
                held[k] = in[k];
                held_rows[k] = rows;
            }
            in[k] = buffers[k].bytes;
        }
        char *out = (char *)job->b.out + (p->sums ? tile : (line * length + row) * p->inner) * out_bytes;
        const i64 n = rows * p->inner;
        if (!job->function) {
            tk_convert(out, p->out_type, in[0], p->type, n, (int)p->stream);
        } else if (p->sums) {
            tk_apply(job->function, wide.bytes, out_bytes, in, in_bytes, p->operands, n, 0);
            if (p->out_type == TK_F64) *(double *)out = tk_sum_doubles((const double *)wide.bytes, n);
            else *(float *)out = combine_block(TK_SUM, (const float *)wide.bytes, n);
        } else if (p->result_type != p->out_type) {
            tk_apply(job->function, wide.bytes, type_bytes(p->result_type), in, in_bytes, p->operands, n, 0);
            tk_convert(out, p->out_type, wide.bytes, p->result_type, n, 0);
        } else {
            tk_apply(job->function, out, out_bytes, in, in_bytes, p->operands, n, (int)p->stream);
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

int tk_map(row_fn *function, const map_params *p, const map_buffers *buffers) {
    const map_job job = {.p = p, .function = function, .b = *buffers};
    if (p->tiles >= 2 * p->grain) return tk_parallel_for(p->tiles, p->grain, 0, map_tiles, &job);
    map_tiles(&job, 0, p->tiles, NULL);
    return TK_OK;
}
