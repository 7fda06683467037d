/* A formula of one uint8 tensor, from its 256 results. */
#include "runtime/parallel.h"
#include "simd/simd.h"

TK_PARAMS(look_up_params, count, bytes);
TK_BUFFERS(look_up_buffers,
    void *out TK_LENGTH(count * bytes);
    const uint8_t *x TK_LENGTH(count);
    const void *table TK_LENGTH(256 * bytes););

enum { CHUNK = 1 << 14 };

typedef struct {
    const look_up_params *p;
    const look_up_buffers *b;
} look_up_job;

/* Each sixteenth of the table is shuffled in where the high half of a byte names it. This needs x86's
 * shuffle, which reads only the low half of a pick, and gives 0 for one of 128 or more. */
TK_INLINE vi shuffled(const uint8_t *table, vi x) {
    vi found = vi_splat(0);
    TK_UNROLL
    for (int part = 0; part < 16; part++) {
        const vi pick = vi_add_sat_u8(vi_xor(x, vi_splat((int32_t)(0x10101010u * (unsigned)part))), vi_splat(0x70707070));
        found = vi_or(found, vi_quad_shuffle(vi_quad_splat(table + 16 * part), pick));
    }
    return found;
}

static void look_up_chunks(const void *context, i64 begin, i64 end, void *scratch) {
    const look_up_job *job = context;
    const uint8_t *restrict x = job->b->x;
    const i64 last = tk_min(end * CHUNK, job->p->count);
    i64 i = begin * CHUNK;
    (void)scratch;
    if (job->p->bytes == 1) {
        uint8_t *restrict out = job->b->out;
        const uint8_t *restrict table = job->b->table;
        for (; VL >= 8 && i + VBYTES <= last; i += VBYTES) vi_store(out + i, shuffled(table, vi_load(x + i)));
        for (; i < last; i++) out[i] = table[x[i]];
    } else if (job->p->bytes == 2) {
        uint16_t *restrict out = job->b->out;
        const uint16_t *restrict table = job->b->table;
        for (; i < last; i++) out[i] = table[x[i]];
    } else {
        float *restrict out = job->b->out;
        const float *restrict table = job->b->table;
        for (; i + VL <= last; i += VL) {
            int32_t at[VL];
            vi_store(at, vi_shift_left(vi_load_u8(x + i), 2));
            vi_store(out + i, vi_gather(table, at));
        }
        for (; i < last; i++) out[i] = table[x[i]];
    }
}

static int look_up(const void *params, const void *buffers) {
    const look_up_job job = {params, buffers};
    return tk_parallel_for(tk_ceil_div(job.p->count, CHUNK), 4, 0, look_up_chunks, &job);
}

TK_EXPORT(fused_look_up, TK_KERNEL(look_up, look_up_params, look_up_buffers));
