/* Moving elements of any dtype: strided copies, and gathering and adding by index. */
#include <stdlib.h>

#include "runtime/parallel.h"
#include "simd/simd.h"

typedef struct {
    i64 size, read, write; /* the strides count bytes */
} copy_axis;

/* A table holds these one after another, each followed by `rank` more axes, the outermost first.
 * What moves is a unit of contiguous bytes. Work is shared out in tiles of the rows and columns. */
typedef struct {
    i64 source, read, write, unit, rank, tile_rows, tile_columns;
    copy_axis rows, columns;
} copy_header;

typedef struct {
    const copy_header *copy;
    char *out;
    const char *x;
    i64 stream;
} copy_job;

/* Two moves of `half` bytes, which overlap unless the unit is just twice as long. */
TK_INLINE void move_unit(char *out, const char *x, i64 unit, i64 half) {
    memcpy(out, x, (size_t)half);
    if (unit != half) memcpy(out + unit - half, x + unit - half, (size_t)half);
}

/* Runs a statement in which move_unit(..., UNIT, HALF) needs no call unless the unit is long. */
#define WITH_UNIT(unit_, half, ...) { const i64 UNIT = unit_, HALF = half; __VA_ARGS__; }
#define FOR_UNIT(unit, ...)                                             \
    do {                                                                \
        if ((unit) == 1) WITH_UNIT(1, 1, __VA_ARGS__)                   \
        else if ((unit) == 2) WITH_UNIT(2, 2, __VA_ARGS__)              \
        else if ((unit) == 3) WITH_UNIT(3, 2, __VA_ARGS__)              \
        else if ((unit) == 4) WITH_UNIT(4, 4, __VA_ARGS__)              \
        else if ((unit) <= 8) WITH_UNIT(unit, 4, __VA_ARGS__)           \
        else if ((unit) <= 16) WITH_UNIT(unit, 8, __VA_ARGS__)          \
        else if ((unit) <= 32) WITH_UNIT(unit, 16, __VA_ARGS__)         \
        else if ((unit) <= 64) WITH_UNIT(unit, 32, __VA_ARGS__)         \
        else WITH_UNIT(unit, unit, __VA_ARGS__)                         \
    } while (0)

TK_INLINE void move_line(char *out, const char *x, i64 count, i64 read, i64 write, i64 unit, i64 half) {
    i64 i = 0;
    for (; half <= 8 && i + 4 <= count; i += 4, out += 4 * write, x += 4 * read) {
        move_unit(out, x, unit, half), move_unit(out + write, x + read, unit, half);
        move_unit(out + 2 * write, x + 2 * read, unit, half), move_unit(out + 3 * write, x + 3 * read, unit, half);
    }
    for (; i < count; i++, out += write, x += read) move_unit(out, x, unit, half);
}

TK_NOINLINE void move_block(char *out, const char *x, copy_axis rows, copy_axis columns, i64 unit) {
    FOR_UNIT(unit, for (i64 r = 0; r < rows.size; r++)
                       move_line(out + r * rows.write, x + r * rows.read, columns.size, columns.read, columns.write, UNIT, HALF));
}

/* Fills `bytes` >= VBYTES with a unit whose size divides 8. */
static void repeat_unit(char *out, const char *x, i64 unit, i64 bytes) {
    char pattern[16];
    for (int i = 0; i < 16; i++) pattern[i] = x[i & (unit - 1)];
    const vi lanes = vi_quad_splat(pattern);
    for (i64 i = 0; i + VBYTES <= bytes; i += VBYTES) vi_store(out + i, lanes);
    vi_store(out + bytes - VBYTES, lanes);
}

/* memcpy, with the whole cache lines written past the caches. */
static void stream_bytes(char *out, const char *x, i64 bytes) {
    i64 i = tk_min(bytes, (i64)(-(uintptr_t)out % 64));
    if (i) memcpy(out, x, (size_t)i);
    for (; i + 64 <= bytes; i += 64) {
        TK_UNROLL
        for (int k = 0; k < 64; k += VBYTES) vi_stream(out + i + k, vi_load(x + i + k));
    }
    if (i < bytes) memcpy(out + i, x + i, (size_t)(bytes - i));
}

/* Units of 4 bytes that are read along the rows and written along the columns. Each step writes a
 * whole cache line of four rows, so that streaming stores can combine. */
static void transpose_block(char *out, const char *x, copy_axis rows, copy_axis columns, int stream) {
    enum { STEP = 16 };
    const i64 fast_rows = rows.size & -4, fast_columns = columns.size & -STEP;
    int32_t at[VL];
    for (int i = 0; i < VL; i++) at[i] = (int32_t)(i * columns.read);
    stream = stream && !(((uintptr_t)out | (uintptr_t)rows.write) % 64);
    for (i64 r = 0; r < fast_rows; r += 4)
        for (i64 c = 0; c < fast_columns; c += STEP) {
            vi v[STEP / VL][4];
            TK_UNROLL
            for (int part = 0; part < STEP / VL; part++) {
                TK_UNROLL
                for (int k = 0; k < 4; k++) v[part][k] = vi_gather_quads(x + 4 * r + (c + part * VL + k) * columns.read, at, 4);
                vi_quad_transpose(v[part]);
            }
            TK_UNROLL
            for (int k = 0; k < 4; k++) {
                TK_UNROLL
                for (int part = 0; part < STEP / VL; part++) {
                    char *target = out + (r + k) * rows.write + 4 * (c + part * VL);
                    if (stream) vi_stream(target, v[part][k]);
                    else vi_store(target, v[part][k]);
                }
            }
        }
    const copy_axis done = {fast_rows, 4, rows.write}, right = {columns.size - fast_columns, columns.read, 4};
    if (right.size) move_block(out + 4 * fast_columns, x + fast_columns * columns.read, right, done, 4);
    if ((rows.size -= fast_rows) != 0) move_block(out + fast_rows * rows.write, x + 4 * fast_rows, rows, columns, 4);
}

static void copy_tile(char *out, const char *x, copy_axis rows, copy_axis columns, i64 unit, int stream) {
    const i64 bytes = columns.size * unit;
    const int runs = columns.write == unit && columns.read == unit;
    if (runs && stream && (bytes >= 2048 || !(((uintptr_t)out | (uintptr_t)(rows.write | bytes)) % 64)))
        for (i64 r = 0; r < rows.size; r++) stream_bytes(out + r * rows.write, x + r * rows.read, bytes);
    else if (runs)
        for (i64 r = 0; r < rows.size; r++) memcpy(out + r * rows.write, x + r * rows.read, (size_t)bytes);
    else if (columns.write == unit && columns.read == 0 && 8 % unit == 0 && bytes >= 128)
        for (i64 r = 0; r < rows.size; r++) repeat_unit(out + r * rows.write, x + r * rows.read, unit, bytes);
    else if (unit == 4 && columns.write == 4 && rows.read == 4 && llabs(columns.read) < INT32_MAX / VL)
        transpose_block(out, x, rows, columns, stream);
    else
        move_block(out, x, rows, columns, unit);
}

static void copy_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const copy_job *job = context;
    const copy_header *copy = job->copy;
    const copy_axis *outer = (const copy_axis *)(copy + 1);
    const i64 across = tk_ceil_div(copy->columns.size, copy->tile_columns), down = tk_ceil_div(copy->rows.size, copy->tile_rows);
    (void)scratch;
    for (i64 tile = begin; tile < end; tile++) {
        const i64 column = tile % across * copy->tile_columns, row = tile / across % down * copy->tile_rows;
        copy_axis rows = copy->rows, columns = copy->columns;
        i64 read = copy->read + row * rows.read + column * columns.read;
        i64 write = copy->write + row * rows.write + column * columns.write;
        for (i64 axis = copy->rank - 1, rest = tile / across / down; axis >= 0; rest /= outer[axis--].size)
            read += rest % outer[axis].size * outer[axis].read, write += rest % outer[axis].size * outer[axis].write;
        rows.size = tk_min(copy->tile_rows, rows.size - row), columns.size = tk_min(copy->tile_columns, columns.size - column);
        copy_tile(job->out + write, job->x + read, rows, columns, copy->unit, (int)job->stream);
    }
    if (job->stream) tk_stream_fence();
}

TK_PARAMS(copies_params, copies, sources, stream);

/* The sources are the inputs and the constant. The table of copies comes after them. */
static int strided_copies(const void *params, void *const *buffers) {
    const copies_params *p = params;
    const copy_header *copy = buffers[1 + p->sources];
    for (i64 i = 0; i < p->copies; i++) {
        const copy_axis *outer = (const copy_axis *)(copy + 1);
        const copy_job job = {copy, buffers[0], buffers[1 + copy->source], p->stream};
        i64 tiles = tk_ceil_div(copy->rows.size, copy->tile_rows) * tk_ceil_div(copy->columns.size, copy->tile_columns);
        for (i64 axis = 0; axis < copy->rank; axis++) tiles *= outer[axis].size;
        tk_parallel_for(tiles, tk_grain(copy->tile_rows * copy->tile_columns * copy->unit / 4), 0, copy_tiles, &job);
        copy = (const copy_header *)(outer + copy->rank);
    }
    return TK_OK;
}

/* A table (batch, outer, size, inner), its rows (batch, outer, picks, inner) and indices (batch, picks).
 * The caller has checked the indices, but they may be a borrowed array that has changed since. */
TK_PARAMS(lookup_params, batch, outer, size, picks, inner, item_bytes, index_bytes);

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

static int gather_rows(const void *params, void *const *buffers) {
    const lookup_params *p = params;
    const lookup_job job = {p, buffers[0], buffers[1], buffers[2], NULL, NULL};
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
        if (++row == p.size) row = 0, slab++;
    }
}

/* Adds float32 rows into a table of zeros. A counting sort gives each table row one writer, which
 * adds its picks in order and in doubles. Indices out of range go to a spare row and are left out. */
static int add_rows(const void *params, void *const *buffers) {
    const lookup_params *p = params;
    const i64 rows = p->batch * (p->size + 1), picks = p->batch * p->picks;
    i64 *starts = calloc((size_t)(rows + 2 + 2 * picks), sizeof *starts);
    if (!starts) return TK_NO_MEMORY;
    i64 *order = starts + rows + 2, *targets = order + picks;
    for (i64 batch = 0, i = 0; batch < p->batch; batch++)
        for (i64 pick = 0; pick < p->picks; pick++, i++) {
            targets[i] = batch * (p->size + 1) + index_at(buffers[2], i, p->index_bytes, p->size);
            starts[targets[i] + 2]++;
        }
    for (i64 row = 0; row < rows; row++) starts[row + 2] += starts[row + 1];
    for (i64 batch = 0, i = 0; batch < p->batch; batch++)
        for (i64 pick = 0; pick < p->picks; pick++, i++) order[starts[targets[i] + 1]++] = pick;
    const lookup_job job = {p, buffers[0], buffers[1], buffers[2], starts, order};
    const i64 grain = tk_grain(p->inner * (1 + p->picks / p->size));
    const int status = tk_parallel_for(p->batch * p->outer * p->size, grain, 8 * SUM_STRIP, add_range, &job);
    free(starts);
    return status;
}

TK_EXPORT(copy, TK_KERNEL(strided_copies, copies_params), TK_KERNEL(gather_rows, lookup_params),
          TK_KERNEL(add_rows, lookup_params));
