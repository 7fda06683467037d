/* Gathering rows of any dtype by index, and adding float32 rows at indices. */
#include <stdlib.h>

#include "kernels/shared/units.h"
#include "runtime/parallel.h"
#include "simd/simd.h"

/* A table (batch, outer, size, inner), its rows (batch, outer, picks, inner) and indices (batch, picks).
 * The caller has checked the indices, but they may be a borrowed array that has changed since. */
TK_PARAMS(lookup_params, batch, outer, size, picks, inner, item_bytes, index_bytes);
TK_BUFFERS(gather_buffers,
    void *out TK_LENGTH(batch * outer * picks * inner * item_bytes);
    const void *x TK_LENGTH(batch * outer * size * inner * item_bytes);
    const void *indices TK_LENGTH(batch * picks * index_bytes););
TK_BUFFERS(add_buffers,
    float *out TK_LENGTH(batch * outer * size * inner);
    const float *x TK_LENGTH(batch * outer * picks * inner);
    const void *indices TK_LENGTH(batch * picks * index_bytes););

typedef struct {
    const lookup_params *p;
    void *out;
    const void *x, *indices;
    const i64 *starts, *order; /* each table row's range in `order`, which lists the picks by row */
} lookup_job;

/* `size` for an index that is out of range. */
TK_INLINE i64 index_at(const void *indices, i64 i, i64 bytes, i64 size) {
    const i64 index = bytes == 8 ? ((const i64 *)indices)[i] : bytes == 4 ? ((const int32_t *)indices)[i]
                    : bytes == 2 ? ((const uint16_t *)indices)[i] : ((const uint8_t *)indices)[i];
    return (uint64_t)index < (uint64_t)size ? index : size;
}

static void gather_range(const void *context, i64 begin, i64 end, void *scratch) {
    const lookup_job *job = context;
    const lookup_params p = *job->p;
    const i64 unit = p.inner * p.item_bytes;
    i64 slab = begin / p.picks, pick = begin % p.picks;
    (void)scratch;
    for (i64 item = begin; item < end; slab++, pick = 0) {
        const i64 count = tk_min(p.picks - pick, end - item);
        const char *table = BYTES(job->x) + slab * p.size * unit;
        const char *indices = BYTES(job->indices) + ((p.batch > 1 ? slab / p.outer * p.picks : 0) + pick) * p.index_bytes;
        char *out = (char *)job->out + item * unit;
        FOR_UNIT(unit, for (i64 i = 0; i < count; i++)
                           move_unit(out + i * UNIT, table + tk_min(index_at(indices, i, p.index_bytes, p.size), p.size - 1) * UNIT, UNIT, HALF));
        item += count;
    }
}

static int gather_rows(const void *params, const void *buffers) {
    const lookup_params *p = params;
    const gather_buffers *b = buffers;
    const lookup_job job = {.p = p, .out = b->out, .x = b->x, .indices = b->indices};
    return tk_parallel_for(p->batch * p->outer * p->picks, tk_grain(p->inner), 0, gather_range, &job);
}

enum { SUM_STRIP = 512, SUM_BLOCK = 8 };

static void add_range(const void *context, i64 begin, i64 end, void *scratch) {
    const lookup_job *job = context;
    const lookup_params p = *job->p;
    double *restrict totals = scratch;
    i64 slab = begin / p.size, row = begin % p.size;
    for (i64 item = begin; item < end; item++) {
        const i64 *range = job->starts + (p.batch > 1 ? slab / p.outer * (p.size + 1) : 0) + row;
        for (i64 column = 0; column < p.inner; column += SUM_STRIP) {
            const i64 width = tk_min(SUM_STRIP, p.inner - column);
            float *out = (float *)job->out + item * p.inner + column;
            if (range[0] == range[1]) {
                memset(out, 0, (size_t)(4 * width));
                continue;
            }
            for (i64 i = 0; i < width; i++) totals[i] = 0;
            for (i64 k = range[0]; k < range[1]; k++) {
                const float *x = (const float *)job->x + (slab * p.picks + job->order[k]) * p.inner + column;
                i64 i = 0;
                for (; i + SUM_BLOCK <= width; i += SUM_BLOCK)
                    for (int j = 0; j < SUM_BLOCK; j++) (totals + i)[j] += (x + i)[j];
                for (; i < width; i++) totals[i] += x[i];
            }
            for (i64 i = 0; i < width; i++) out[i] = (float)totals[i];
        }
        if (++row == p.size) {
            row = 0;
            slab++;
        }
    }
}

/* Adds float32 rows into a table of zeros. A counting sort gives each table row one writer, which
 * adds its picks in order and in doubles. Indices out of range go to a spare row and are left out. */
static int add_rows(const void *params, const void *buffers) {
    const lookup_params *p = params;
    const add_buffers *b = buffers;
    const i64 rows = p->batch * (p->size + 1), picks = p->batch * p->picks;
    i64 *starts = calloc((size_t)(rows + 2 + 2 * picks), sizeof *starts);
    if (!starts) return TK_NO_MEMORY;
    i64 *order = starts + rows + 2, *targets = order + picks;
    for (i64 batch = 0, i = 0; batch < p->batch; batch++)
        for (i64 pick = 0; pick < p->picks; pick++, i++) {
            targets[i] = batch * (p->size + 1) + index_at(b->indices, i, p->index_bytes, p->size);
            starts[targets[i] + 2]++;
        }
    for (i64 row = 0; row < rows; row++) starts[row + 2] += starts[row + 1];
    for (i64 batch = 0, i = 0; batch < p->batch; batch++)
        for (i64 pick = 0; pick < p->picks; pick++, i++) order[starts[targets[i] + 1]++] = pick;
    const lookup_job job = {.p = p, .out = b->out, .x = b->x, .starts = starts, .order = order};
    const i64 grain = tk_grain(p->inner * (1 + p->picks / p->size));
    const int status = tk_parallel_for(p->batch * p->outer * p->size, grain, 8 * SUM_STRIP, add_range, &job);
    free(starts);
    return status;
}

TK_EXPORT(gather, TK_KERNEL(gather_rows, lookup_params, gather_buffers),
          TK_KERNEL(add_rows, lookup_params, add_buffers));
