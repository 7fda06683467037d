/* Strided copies of any dtype. What moves is a unit of contiguous bytes, and strides count bytes.
 *
 * A copy's axes start at `first_axis`: its rows, its columns, then `rank` more, the outermost first.
 * Work is shared out in tiles of the rows and columns. */
#include <stdlib.h>

#include "kernels/shared/pixels.h"
#include "kernels/shared/units.h"
#include "runtime/parallel.h"
#include "simd/simd.h"

TK_PARAMS(copies_params, count, stream, shuffles);
TK_BUFFERS(copies_buffers,
    void *out;
    TK_OPTIONAL const void *sources[TK_MAX_SOURCES];
    const copy_header *copies TK_LENGTH(count);
    const copy_axis *axes;);

typedef struct {
    const copy_header *copy;
    copy_axis rows, columns;
    const copy_axis *outer;
    char *out;
    const char *x;
    i64 stream, shuffles;
} copy_job;

TK_INLINE void move_line(char *out, const char *x, i64 count, i64 read, i64 write, i64 unit, i64 half) {
    i64 i = 0;
    for (; half <= 8 && i + 4 <= count; i += 4, out += 4 * write, x += 4 * read) {
        move_unit(out, x, unit, half);
        move_unit(out + write, x + read, unit, half);
        move_unit(out + 2 * write, x + 2 * read, unit, half);
        move_unit(out + 3 * write, x + 3 * read, unit, half);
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

/* A line of groups, each of `group.size` units, that is written without gaps and read from nearby bytes: a reversal, a
 * repeat or a short stride. One shuffle makes several groups. Gives how many it made, and leaves the last few. */
static i64 shuffle_line(char *out, const char *x, copy_axis line, copy_axis group, i64 unit, copy_axis lines) {
    const i64 bytes = group.size * unit, apart = llabs(line.read), span = (group.size - 1) * llabs(group.read) + unit;
    if (line.write != bytes || (group.size > 1 && group.write != unit) || !apart || bytes > 16 || span > 16) return 0;
    const i64 each = tk_min(16 / bytes, (16 - span) / apart + 1);
    /* The 16 bytes of a load or a store stay within those of the line. */
    const i64 last = line.size - tk_max(tk_ceil_div(16, bytes), tk_ceil_div(16 - span, apart) + 1);
    if (each * group.size < 2 || last < 4 * each) return 0;
    const i64 lowest = tk_min(0, (group.size - 1) * group.read), start = line.read > 0 ? lowest : lowest + span - 16;
    uint8_t picks[16] = {0}, *pick = picks;
    for (i64 g = 0; g < each; g++)
        for (i64 u = 0; u < group.size; u++)
            for (i64 byte = 0; byte < unit; byte++) *pick++ = (uint8_t)(g * line.read + u * group.read + byte - start);
    const vi pattern = vi_quad_splat(picks);
    for (i64 r = 0; r < lines.size; r++)
        for (i64 i = 0; i <= last; i += each)
            vi_store_quad(out + r * lines.write + i * bytes, vi_quad_shuffle(vi_quad_splat(x + (r * lines.read + i * line.read + start)), pattern), 0);
    return (last / each + 1) * each;
}

/* Rows of at least a vector's bytes, in units of 4 or 8, that are read backwards. The hardware follows neither the
 * jump from row to row nor the turn, so the next row is fetched meanwhile. */
static void reverse_rows(char *out, const char *x, copy_axis rows, i64 bytes, i64 unit) {
    const vi order = vi_xor(vi_iota(), vi_splat((int32_t)(VL - unit / 4)));
    const i64 ahead = rows.size > 1 ? rows.read : -bytes; /* a row with a tile to itself goes on in the next */
    x += unit - VBYTES;
    for (i64 r = 0; r < rows.size; r++)
        for (i64 next = 0; next < bytes; next += VBYTES) {
            const i64 i = tk_min(next, bytes - VBYTES);
            const vf lanes = vf_from_bits(vi_load(x + (r * rows.read - i)));
            tk_prefetch((const void *)((uintptr_t)x + (uintptr_t)(r * rows.read + ahead + i - bytes + VBYTES)));
            vi_store(out + r * rows.write + i, vf_bits(vf_pick(lanes, lanes, order)));
        }
}

static void move_shuffled(char *out, const char *x, copy_axis rows, copy_axis columns, i64 unit) {
    const copy_axis one = {1, 0, 0};
    const i64 done = columns.write == unit ? shuffle_line(out, x, columns, one, unit, rows) : shuffle_line(out, x, columns, rows, unit, one);
    if ((columns.size -= done) != 0) move_block(out + done * columns.write, x + done * columns.read, rows, columns, unit);
}

/* A long memcpy is a string instruction, which on AMD's cores crawls if it moves the data by a few bytes within
 * their page. */
TK_INLINE void copy_run(char *out, const char *x, i64 bytes) {
    if (bytes < 2048 || ((uintptr_t)out - (uintptr_t)x) % 4096 >= 64) {
        memcpy(out, x, (size_t)bytes);
        return;
    }
    for (i64 i = 0; i + VBYTES < bytes; i += VBYTES) vi_store(out + i, vi_load(x + i));
    vi_store(out + bytes - VBYTES, vi_load(x + bytes - VBYTES));
}

static void copy_tile(char *out, const char *x, copy_axis rows, copy_axis columns, i64 unit, int stream, int shuffles) {
    const i64 bytes = columns.size * unit;
    const int runs = columns.write == unit && columns.read == unit;
    if (runs && stream && (bytes >= 2048 || !(((uintptr_t)out | (uintptr_t)(rows.write | bytes)) % 64)))
        for (i64 r = 0; r < rows.size; r++) stream_bytes(out + r * rows.write, x + r * rows.read, bytes);
    else if (runs)
        for (i64 r = 0; r < rows.size; r++) copy_run(out + r * rows.write, x + r * rows.read, bytes);
    else if (columns.write == unit && columns.read == 0 && 8 % unit == 0 && bytes >= 128)
        for (i64 r = 0; r < rows.size; r++) repeat_unit(out + r * rows.write, x + r * rows.read, unit, bytes);
    else if (unit == 4 && columns.write == 4 && rows.read == 4 && llabs(columns.read) < INT32_MAX / VL)
        transpose_block(out, x, rows, columns, stream);
    else if (VL > 4 && (unit == 4 || unit == 8) && columns.write == unit && columns.read == -unit && bytes >= VBYTES)
        reverse_rows(out, x, rows, bytes, unit);
    else if (shuffles)
        move_shuffled(out, x, rows, columns, unit);
    else
        move_block(out, x, rows, columns, unit);
}

static void copy_tiles(const void *context, i64 begin, i64 end, void *scratch) {
    const copy_job *job = context;
    const copy_header *copy = job->copy;
    const copy_axis *outer = job->outer;
    const i64 across = tk_ceil_div(job->columns.size, copy->tile_columns), down = tk_ceil_div(job->rows.size, copy->tile_rows);
    (void)scratch;
    for (i64 tile = begin; tile < end; tile++) {
        const i64 column = tile % across * copy->tile_columns, row = tile / across % down * copy->tile_rows;
        copy_axis rows = job->rows, columns = job->columns;
        i64 read = copy->read + row * rows.read + column * columns.read;
        i64 write = copy->write + row * rows.write + column * columns.write;
        for (i64 axis = copy->rank - 1, rest = tile / across / down; axis >= 0; rest /= outer[axis--].size) {
            read += rest % outer[axis].size * outer[axis].read;
            write += rest % outer[axis].size * outer[axis].write;
        }
        rows.size = tk_min(copy->tile_rows, rows.size - row);
        columns.size = tk_min(copy->tile_columns, columns.size - column);
        copy_tile(job->out + write, job->x + read, rows, columns, copy->unit, (int)job->stream, (int)job->shuffles);
    }
    if (job->stream) tk_stream_fence();
}

static int strided_copies(const void *params, const void *buffers) {
    const copies_params *p = params;
    const copies_buffers *b = buffers;
    for (const copy_header *copy = b->copies; copy < b->copies + p->count; copy++) {
        const copy_axis *axes = b->axes + copy->first_axis, *outer = axes + 2;
        const copy_job job = {.copy = copy, .rows = axes[0], .columns = axes[1], .outer = outer, .out = b->out,
                              .x = b->sources[copy->source], .stream = p->stream, .shuffles = p->shuffles};
        i64 tiles = tk_ceil_div(job.rows.size, copy->tile_rows) * tk_ceil_div(job.columns.size, copy->tile_columns);
        for (i64 axis = 0; axis < copy->rank; axis++) tiles *= outer[axis].size;
        tk_parallel_for(tiles, tk_grain(copy->tile_rows * copy->tile_columns * copy->unit / 4), 0, copy_tiles, &job);
    }
    return TK_OK;
}

TK_EXPORT(layout, TK_KERNEL(strided_copies, copies_params, copies_buffers));
