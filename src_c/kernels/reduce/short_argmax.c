/* The position of the extreme of each short line, for integers and doubles. */
#include "kernels/elementwise/casts.h"
#include "runtime/parallel.h"

TK_PARAMS(argmax_params, op, type, outer, size, inner);
TK_BUFFERS(argmax_buffers,
    int32_t *out TK_LENGTH(outer * inner);
    const TK_TYPED(type) *x TK_LENGTH(outer * size * inner););

typedef struct {
    const argmax_params *p;
    const argmax_buffers *b;
} argmax_job;

enum { STAGED = TK_FOLDED_ROW, BLOCK = 8 };

/* Makes the bits of doubles into integers of the same order, with NaN as the best, and turns all round for a minimum. */
static void make_keys(i64 *keys, i64 n, i64 is_double, i64 flip) {
    for (i64 i = n; i % BLOCK; i++) keys[i] = 0;
    for (i64 i = 0; is_double && i < n; i += BLOCK)
        for (int j = 0; j < BLOCK; j++) {
            const i64 bits = (keys + i)[j], size = bits & INT64_MAX;
            (keys + i)[j] = size > 0x7FF0000000000000 ? INT64_MAX : (bits < 0 ? -size : size) ^ flip;
        }
    for (i64 i = 0; !is_double && flip && i < n; i += BLOCK)
        for (int j = 0; j < BLOCK; j++) (keys + i)[j] ^= flip;
}

static void search_slabs(const void *context, i64 begin, i64 end, void *scratch) {
    const argmax_job *job = context;
    const argmax_params *p = job->p;
    const i64 size = p->size, inner = p->inner, most = STAGED / (size * inner);
    i64 *keys = scratch;
    for (i64 first = begin; first < end; first += most) {
        const i64 slabs = tk_min(most, end - first), n = slabs * size * inner;
        const char *x = (const char *)job->b->x + first * size * inner * type_bytes(p->type);
        int32_t *out = job->b->out + first * inner;
        tk_convert(keys, p->type == TK_F64 ? TK_F64 : TK_I64, x, p->type, n, 0);
        make_keys(keys, n, p->type == TK_F64, p->op == TK_MINIMUM ? -1 : 0);
        for (i64 i = 0; i < inner; i++)
            for (i64 slab = 0; slab < slabs; slab++) {
                const i64 *line = keys + slab * size * inner + i;
                i64 best = *line, where = 0;
                for (i64 r = 1; r < size; r++) { /* a branch would be mispredicted */
                    where ^= (where ^ r) & -(i64)(line[r * inner] > best);
                    best = tk_max(best, line[r * inner]);
                }
                out[slab * inner + i] = (int32_t)where;
            }
    }
}

/* `size * inner` is at most TK_FOLDED_ROW. */
static int short_argmax(const void *params, const void *buffers) {
    const argmax_job job = {.p = params, .b = buffers};
    return tk_parallel_for(job.p->outer, tk_grain(2 * job.p->size * job.p->inner), 8 * STAGED, search_slabs, &job);
}

TK_EXPORT(reduce_short_argmax, TK_KERNEL(short_argmax, argmax_params, argmax_buffers));
