/* Gathering rows by index, adding rows at indices, and checking and flattening the indices. */
#include <stdlib.h>

#include "kernels/shared/units.h"
#include "runtime/parallel.h"
#include "simd/simd.h"

/* A table (batch, outer, size, inner), its rows (batch, outer, picks, inner) and indices (batch, picks).
 * The caller has checked the indices, but they may be a borrowed array that has changed since. */
TK_PARAMS(lookup_params, batch, outer, size, picks, inner, item_bytes, index_bytes, dtype, out_dtype);
TK_BUFFERS(gather_buffers,
    void *out TK_LENGTH(batch * outer * picks * inner * item_bytes);
    const void *x TK_LENGTH(batch * outer * size * inner * item_bytes);
    const void *indices TK_LENGTH(batch * picks * index_bytes););
TK_BUFFERS(add_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(batch * outer * size * inner);
    const TK_TYPED(dtype) *x TK_LENGTH(batch * outer * picks * inner);
    const void *indices TK_LENGTH(batch * picks * index_bytes););

typedef struct {
    const lookup_params *p;
    void *out;
    const void *x, *indices;
    const i64 *starts, *order; /* each table row's range in `order`, which lists the picks by row */
} lookup_job;

TK_INLINE i64 raw_index(const void *indices, i64 i, i64 bytes) {
    return bytes == 8 ? ((const i64 *)indices)[i] : bytes == 4 ? ((const int32_t *)indices)[i]
         : bytes == 2 ? ((const uint16_t *)indices)[i] : ((const uint8_t *)indices)[i];
}

/* `size` for an index that is out of range. */
TK_INLINE i64 index_at(const void *indices, i64 i, i64 bytes, i64 size) {
    const i64 index = raw_index(indices, i, bytes);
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

enum { SUM_STRIP = 512, SUM_PIECE = 16 * SUM_STRIP, BLOCK = 8, MOST_DIRECT = 4 };

/* Runs a statement with T the type of a summand, and Total a double or an integer that wraps. */
#define WITH_TYPES(summand, total, ...) { typedef summand T; typedef total Total; __VA_ARGS__; } break
#define FOR_SUMMAND(dtype, ...)                                     \
    switch (dtype) {                                                \
    case TK_F32: WITH_TYPES(float, double, __VA_ARGS__);            \
    case TK_F64: WITH_TYPES(double, double, __VA_ARGS__);           \
    case TK_I64: WITH_TYPES(i64, uint64_t, __VA_ARGS__);            \
    case TK_I32: WITH_TYPES(int32_t, uint64_t, __VA_ARGS__);        \
    case TK_I16: WITH_TYPES(int16_t, uint64_t, __VA_ARGS__);        \
    case TK_U16: WITH_TYPES(uint16_t, uint64_t, __VA_ARGS__);       \
    default: WITH_TYPES(uint8_t, uint64_t, __VA_ARGS__);            \
    }
/* The loop of a fixed length is the one that compilers turn into vectors. */
#define EACH(i, count, statement)                                                               \
    do {                                                                                        \
        i64 at = 0;                                                                             \
        for (; at + BLOCK <= (count); at += BLOCK)                                              \
            for (int j = 0; j < BLOCK; j++) { const i64 i = at + j; statement; }                \
        for (i64 i = at; i < (count); i++) statement;                                           \
    } while (0)

TK_NOINLINE void add_line(void *restrict totals, const void *restrict x, i64 first, i64 count, i64 dtype) {
    FOR_SUMMAND(dtype, EACH(i, count, ((Total *)totals)[i] += (Total)((const T *)x + first)[i]))
}

/* The sum of one row needs no wider dtype. Adding it to 0 turns -0 into 0, as any other sum does. */
TK_NOINLINE void store_only_line(void *restrict out, const void *restrict x, i64 count, i64 dtype) {
    if (dtype == TK_F32) EACH(i, count, ((float *)out)[i] = 0 + ((const float *)x)[i]);
    else if (dtype == TK_F64) EACH(i, count, ((double *)out)[i] = 0 + ((const double *)x)[i]);
    else memcpy(out, x, (size_t)(count * (dtype == TK_I32 ? 4 : 8)));
}

TK_NOINLINE void store_line(void *restrict out, i64 first, const void *restrict totals, i64 count, i64 dtype) {
    if (dtype == TK_F32) EACH(i, count, ((float *)out + first)[i] = (float)((const double *)totals)[i]);
    else if (dtype == TK_I32) EACH(i, count, ((uint32_t *)out + first)[i] = (uint32_t)((const uint64_t *)totals)[i]);
    else memcpy((char *)out + 8 * first, totals, (size_t)(8 * count));
}

static void add_range(const void *context, i64 begin, i64 end, void *totals) {
    const lookup_job *job = context;
    const lookup_params p = *job->p;
    const i64 out_bytes = p.out_dtype == TK_F32 || p.out_dtype == TK_I32 ? 4 : 8;
    const i64 pieces = tk_ceil_div(p.inner, SUM_PIECE);
    i64 line = begin / pieces, first = begin % pieces * SUM_PIECE, slab = line / p.size, row = line % p.size;
    for (i64 item = begin; item < end; item++) {
        const i64 *range = job->starts + (p.batch > 1 ? slab / p.outer * (p.size + 1) : 0) + row;
        const i64 last = tk_min(first + SUM_PIECE, p.inner);
        char *out = (char *)job->out + (line * p.inner + first) * out_bytes;
        if (range[0] == range[1]) {
            memset(out, 0, (size_t)((last - first) * out_bytes));
        } else if (range[0] + 1 == range[1] && p.dtype == p.out_dtype) {
            const i64 at = (slab * p.picks + job->order[range[0]]) * p.inner + first;
            store_only_line(out, BYTES(job->x) + at * out_bytes, last - first, p.dtype);
        } else {
            for (i64 column = first; column < last; column += SUM_STRIP) {
                const i64 width = tk_min(SUM_STRIP, last - column);
                memset(totals, 0, (size_t)(8 * width));
                for (i64 k = range[0]; k < range[1]; k++) add_line(totals, job->x, (slab * p.picks + job->order[k]) * p.inner + column, width, p.dtype);
                store_line(job->out, line * p.inner + column, totals, width, p.out_dtype);
            }
        }
        if ((first = last) < p.inner) continue;
        first = 0;
        line++;
        if (++row == p.size) {
            row = 0;
            slab++;
        }
    }
}

/* Short rows are not worth sorting: a slab's one writer adds them as they come. */
static void add_slabs(const void *context, i64 begin, i64 end, void *totals) {
    const lookup_job *job = context;
    const lookup_params p = *job->p;
    for (i64 slab = begin; slab < end; slab++) {
        const char *indices = BYTES(job->indices) + slab / p.outer * p.picks * p.index_bytes;
        memset(totals, 0, (size_t)(8 * (p.size + 1) * p.inner));
        FOR_SUMMAND(p.dtype, const T *x = (const T *)job->x + slab * p.picks * p.inner;
                    for (i64 pick = 0; pick < p.picks; pick++) {
                        Total *row = (Total *)totals + index_at(indices, pick, p.index_bytes, p.size) * p.inner;
                        i64 i = 0;
                        do row[i] += (Total)*x++;
                        while (++i < p.inner);
                    })
        store_line(job->out, slab * p.size * p.inner, totals, p.size * p.inner, p.out_dtype);
    }
}

/* Adds rows into a table of zeros. A counting sort gives each piece of a table row one writer,
 * which adds its picks in order and in 64 bits. Indices out of range go to a spare row and are left out. */
static int add_rows(const void *params, const void *buffers) {
    const lookup_params *p = params;
    const add_buffers *b = buffers;
    if (p->inner <= MOST_DIRECT) {
        const lookup_job direct = {.p = p, .out = b->out, .x = b->x, .indices = b->indices};
        return tk_parallel_for(p->batch * p->outer, tk_grain((p->picks + p->size) * p->inner), 8 * (p->size + 1) * p->inner, add_slabs, &direct);
    }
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
    const i64 grain = tk_grain(tk_min(p->inner, SUM_PIECE) * (1 + p->picks / p->size));
    const i64 items = p->batch * p->outer * p->size * tk_ceil_div(p->inner, SUM_PIECE);
    const int status = tk_parallel_for(items, grain, 8 * SUM_STRIP, add_range, &job);
    free(starts);
    return status;
}

/* Whether any index may be `size` or more, or else negative unless those are `skipped`. */
TK_PARAMS(outside_params, count, size, skipped, index_bytes);
TK_BUFFERS(outside_buffers,
    uint8_t *out TK_LENGTH(1);
    const void *indices TK_LENGTH(count * index_bytes););

static int any_outside(const void *params, const void *buffers) {
    const outside_params p = *(const outside_params *)params;
    const outside_buffers b = *(const outside_buffers *)buffers;
    const uint64_t last = (uint64_t)p.size - 1, negatives = p.skipped ? 0 : UINT64_MAX;
    uint64_t signs = 0;
#define SIGNS(bytes)                                                                                                  \
    for (i64 i = 0; i < whole; i++) signs |= (last - (uint64_t)raw_index(b.indices, i, bytes)) | ((uint64_t)raw_index(b.indices, i, bytes) & negatives)
    const i64 whole = p.count & -64;
    if (p.index_bytes == 8) SIGNS(8);
    else if (p.index_bytes == 4) SIGNS(4);
    else if (p.index_bytes == 2) SIGNS(2);
    else SIGNS(1);
    for (i64 i = whole; i < p.count; i++) {
        const uint64_t index = (uint64_t)raw_index(b.indices, i, p.index_bytes);
        signs |= (last - index) | (index & negatives);
    }
    *b.out = (uint8_t)(signs >> 63);
    return TK_OK;
}

/* Rows of coordinates as positions in a flattened shape, or -1 where one is out of range. */
TK_PARAMS(flatten_params, count, rank, index_bytes, out_dtype);
TK_BUFFERS(flatten_buffers,
    TK_TYPED(out_dtype) *out TK_LENGTH(count);
    const void *indices TK_LENGTH(count * rank * index_bytes);
    const i64 *sizes TK_LENGTH(rank););

static int flatten_indices(const void *params, const void *buffers) {
    const flatten_params p = *(const flatten_params *)params;
    const flatten_buffers b = *(const flatten_buffers *)buffers;
    for (i64 i = 0; i < p.count; i++) {
        i64 flat = 0;
        for (i64 axis = 0; axis < p.rank && flat >= 0; axis++) {
            const i64 index = index_at(b.indices, i * p.rank + axis, p.index_bytes, b.sizes[axis]);
            flat = index < b.sizes[axis] ? (i64)((uint64_t)flat * (uint64_t)b.sizes[axis] + (uint64_t)index) : -1;
        }
        if (p.out_dtype == TK_I32) ((int32_t *)b.out)[i] = (int32_t)flat;
        else ((i64 *)b.out)[i] = flat;
    }
    return TK_OK;
}

/* For each of `size` rows its own number, or `size + k` if `k` is the last place that names it. */
TK_PARAMS(sources_params, size, picks, index_bytes);
TK_BUFFERS(sources_buffers,
    int32_t *out TK_LENGTH(size);
    const void *indices TK_LENGTH(picks * index_bytes););

static int scatter_sources(const void *params, const void *buffers) {
    const sources_params p = *(const sources_params *)params;
    const sources_buffers b = *(const sources_buffers *)buffers;
    for (i64 row = 0; row < p.size; row++) b.out[row] = (int32_t)row;
    for (i64 k = 0; k < p.picks; k++) {
        const i64 row = index_at(b.indices, k, p.index_bytes, p.size);
        if (row < p.size) b.out[row] = (int32_t)(p.size + k);
    }
    return TK_OK;
}

TK_EXPORT(gather, TK_KERNEL(gather_rows, lookup_params, gather_buffers), TK_KERNEL(add_rows, lookup_params, add_buffers),
          TK_KERNEL(any_outside, outside_params, outside_buffers), TK_KERNEL(flatten_indices, flatten_params, flatten_buffers),
          TK_KERNEL(scatter_sources, sources_params, sources_buffers));
