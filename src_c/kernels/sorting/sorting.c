/* Stable sorts, the largest elements, distinct elements and binary search, for every real dtype. */
#include <stdlib.h>
#include <string.h>

#include "runtime/parallel.h"

enum { MOST_COUNTED = 16, MOST_DIGIT_BITS = 11, SEARCHES = 8 };

typedef struct {
    uint64_t key;
    i64 at;
} entry;

/* The bits that tell a dtype's kind: its sign, and its infinity. Each is 0 if it has none. */
typedef struct {
    uint64_t sign, infinity;
} key_form;

static key_form form_of(i64 dtype) {
    switch (dtype) {
    case TK_F16: return (key_form){0x8000, 0x7C00};
    case TK_F32: return (key_form){0x80000000u, 0x7F800000};
    case TK_F64: return (key_form){1ull << 63, 0x7FFull << 52};
    case TK_I16: return (key_form){0x8000, 0};
    case TK_I32: return (key_form){0x80000000u, 0};
    case TK_I64: return (key_form){1ull << 63, 0};
    default: return (key_form){0, 0};
    }
}

/* An unsigned integer in the order of the values. The two zeros are equal, and all NaNs come last. */
TK_INLINE uint64_t key_at(const void *x, i64 i, i64 bytes, key_form form) {
    uint64_t b8;
    uint32_t b4;
    const char *p = (const char *)x + i * bytes;
    const uint64_t bits = bytes == 8 ? (memcpy(&b8, p, 8), b8) : bytes == 4 ? (memcpy(&b4, p, 4), b4)
                        : bytes == 2 ? ((const uint16_t *)x)[i] : ((const uint8_t *)x)[i];
    if (!form.infinity) return bits ^ form.sign;
    const uint64_t size = bits & (form.sign - 1), negative = 0 - (uint64_t)(bits != size);
    return size > form.infinity ? 2 * form.sign - 1 : form.sign + ((size ^ negative) - negative);
}

/* Sorts a row by the digits of its keys, lowest first. `from` has room for twice the row. */
static entry *radix_sort(entry *from, const void *x, i64 size, i64 bytes, key_form form) {
    entry *to = from + size;
    uint64_t least = UINT64_MAX, most = 0;
    for (i64 i = 0; i < size; i++) {
        const uint64_t key = key_at(x, i, bytes, form);
        from[i] = (entry){key, i};
        least = key < least ? key : least, most = key > most ? key : most;
    }
    const int bits = size < 4096 ? 8 : MOST_DIGIT_BITS;
    const uint64_t mask = (1u << bits) - 1;
    for (int shift = 0; shift < 64 && (most - least) >> shift; shift += bits) {
        uint32_t starts[1 << MOST_DIGIT_BITS], total = 0;
        memset(starts, 0, sizeof *starts << bits);
        for (i64 i = 0; i < size; i++) starts[(from[i].key - least) >> shift & mask]++;
        for (uint64_t digit = 0; digit <= mask; digit++) total += starts[digit], starts[digit] = total - starts[digit];
        for (i64 i = 0; i < size; i++) to[starts[(from[i].key - least) >> shift & mask]++] = from[i];
        entry *sorted = to;
        to = from, from = sorted;
    }
    return from;
}

/* The first `kept` of each row's order, as int32 indices or as the `values`. A `descending` order keeps at most
 * TK_MOST_INSERTED. */
TK_PARAMS(sort_params, rows, size, kept, dtype, bytes, out_bytes, values, descending);
TK_BUFFERS(sort_buffers,
    void *out TK_LENGTH(rows * kept * out_bytes);
    const TK_TYPED(dtype) *x TK_LENGTH(rows * size););

typedef struct {
    const sort_params *p;
    const sort_buffers *b;
} sort_job;

/* `flip` inverts the keys. A short row counts the elements before each one, which takes no branches. */
TK_INLINE void first_in_order(entry *best, const void *x, i64 size, i64 kept, i64 bytes, key_form form, uint64_t flip) {
    if (size <= MOST_COUNTED) {
        uint64_t keys[MOST_COUNTED];
        for (i64 i = 0; i < size; i++) keys[i] = key_at(x, i, bytes, form) ^ flip;
        for (i64 i = 0; i < size; i++) {
            i64 rank = 0;
            for (i64 j = 0; j < size; j++) rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
            best[rank].at = i;
        }
        return;
    }
    uint64_t bar = 0;
    for (i64 i = 0; i < size; i++) {
        const uint64_t key = key_at(x, i, bytes, form) ^ flip;
        if (key >= bar && i >= kept) continue;
        i64 place = tk_min(i, kept - 1);
        for (; place && best[place - 1].key > key; place--) best[place] = best[place - 1];
        best[place] = (entry){key, i};
        bar = best[tk_min(i, kept - 1)].key;
    }
}

#define FOR_BYTES(bytes, ...)                                    \
    do {                                                         \
        if ((bytes) == 1) { enum { B = 1 }; __VA_ARGS__; }       \
        else if ((bytes) == 2) { enum { B = 2 }; __VA_ARGS__; }  \
        else if ((bytes) == 4) { enum { B = 4 }; __VA_ARGS__; }  \
        else { enum { B = 8 }; __VA_ARGS__; }                    \
    } while (0)

static void sort_range(const void *context, i64 begin, i64 end, void *scratch) {
    const sort_job *job = context;
    const sort_params p = *job->p;
    const key_form form = form_of(p.dtype);
    for (i64 row = begin; row < end; row++) {
        const char *x = (const char *)job->b->x + row * p.size * p.bytes;
        char *out = (char *)job->b->out + row * p.kept * p.out_bytes;
        entry *order = scratch;
        if (p.kept > TK_MOST_INSERTED) order = radix_sort(order, x, p.size, p.bytes, form);
        else FOR_BYTES(p.bytes, first_in_order(order, x, p.size, p.kept, B, form, p.descending ? UINT64_MAX : 0));
        if (p.values) FOR_BYTES(p.bytes, for (i64 i = 0; i < p.kept; i++) memcpy(out + i * B, x + order[i].at * B, B));
        else for (i64 i = 0; i < p.kept; i++) ((int32_t *)out)[i] = (int32_t)order[i].at;
    }
}

static int sort_rows(const void *params, const void *buffers) {
    const sort_job job = {params, buffers};
    const i64 entries = job.p->kept > TK_MOST_INSERTED ? 2 * job.p->size : TK_MOST_INSERTED;
    return tk_parallel_for(job.p->rows, tk_grain(4 * job.p->size), entries * (i64)sizeof(entry), sort_range, &job);
}

/* Numbers the distinct values in order of appearance, and gives each element its value's number. */
TK_PARAMS(distinct_params, size, dtype, bytes);
TK_BUFFERS(distinct_buffers,
    int32_t *out TK_LENGTH(size);
    const TK_TYPED(dtype) *x TK_LENGTH(size););

static int number_distinct(const void *params, const void *buffers) {
    const distinct_params *p = params;
    const distinct_buffers *b = buffers;
    entry *room = calloc((size_t)p->size, 2 * sizeof *room);
    if (!room) return TK_NO_MEMORY;
    const entry *order = radix_sort(room, b->x, p->size, p->bytes, form_of(p->dtype));
    for (i64 i = 0, first = 0; i < p->size; i++) {
        first = order[i].key == order[first].key ? first : i;
        b->out[order[i].at] = (int32_t)order[first].at;
    }
    for (int32_t i = 0, count = 0; i < p->size; i++) b->out[i] = b->out[i] == i ? count++ : b->out[b->out[i]];
    free(room);
    return TK_OK;
}

/* Each row of the sequence has `count` values to place. If a row is not sorted, the first result is -1 and the
 * others are not written. */
TK_PARAMS(search_params, rows, size, count, dtype, bytes, right);
TK_BUFFERS(search_buffers,
    int32_t *out TK_LENGTH(rows * count);
    const TK_TYPED(dtype) *sequence TK_LENGTH(rows * size);
    const TK_TYPED(dtype) *values TK_LENGTH(rows * count););

typedef struct {
    const search_params *p;
    const search_buffers *b;
} search_job;

/* Several searches go in step and without branches, so that their loads overlap. */
TK_INLINE void search_some(const search_job *job, i64 first, i64 count, i64 bytes, key_form form) {
    const search_params p = *job->p;
    const uint64_t flip = p.right ? UINT64_MAX : 0; /* a <= b is !(~a < ~b) */
    uint64_t keys[SEARCHES];
    i64 starts[SEARCHES], places[SEARCHES];
    for (i64 k = 0, row = first / p.count, column = first % p.count; k < count; k++) {
        keys[k] = key_at(job->b->values, first + k, bytes, form) ^ flip;
        places[k] = starts[k] = row * p.size;
        if (++column == p.count) column = 0, row++;
    }
    for (i64 left = p.size; left; left = left > 1 ? left - left / 2 : 0) {
        const i64 step = tk_max(left / 2, 1);
        for (i64 k = 0; k < count; k++) {
            const i64 is_before = ((key_at(job->b->sequence, places[k] + step - 1, bytes, form) ^ flip) < keys[k]) ^ p.right;
            places[k] += step & -is_before;
        }
    }
    for (i64 k = 0; k < count; k++) job->b->out[first + k] = (int32_t)(places[k] - starts[k]);
}

static void search_range(const void *context, i64 begin, i64 end, void *scratch) {
    const search_job *job = context;
    const key_form form = form_of(job->p->dtype);
    (void)scratch;
    FOR_BYTES(job->p->bytes, for (i64 i = begin; i < end; i += SEARCHES) search_some(job, i, tk_min(SEARCHES, end - i), B, form));
}

static int is_sorted(const search_params p, const void *sequence) {
    const key_form form = form_of(p.dtype);
    int sorted = 1;
    for (i64 i = 0; i < p.rows * p.size;) {
        uint64_t before = 0;
        for (const i64 end = i + p.size; i < end; i++) {
            const uint64_t key = key_at(sequence, i, p.bytes, form);
            sorted &= before <= key, before = key;
        }
    }
    return sorted;
}

static int search_sorted(const void *params, const void *buffers) {
    const search_job job = {params, buffers};
    if (!is_sorted(*job.p, job.b->sequence)) {
        job.b->out[0] = -1;
        return TK_OK;
    }
    return tk_parallel_for(job.p->rows * job.p->count, tk_grain(16), 0, search_range, &job);
}

TK_EXPORT(sorting, TK_KERNEL(sort_rows, sort_params, sort_buffers), TK_KERNEL(number_distinct, distinct_params, distinct_buffers),
          TK_KERNEL(search_sorted, search_params, search_buffers));
