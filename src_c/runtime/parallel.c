/* Cuts a loop into ranges, and decides whether the workers are worth asking.
 *
 * One loop at a time has workers, so many callers never multiply the thread count. A caller that
 * finds them busy works alone, and asks again after each range. */
#include "parallel.h"

#include "atomics.h"
#include "platform.h"
#include "thread_pool.h"
#include "workspace.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#ifdef __SANITIZE_ADDRESS__ /* let it see a kernel that overruns its scratch into the next thread's */
#include <sanitizer/asan_interface.h>
enum { STACK_SCRATCH = 0 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
enum { STACK_SCRATCH = 16384 };
#endif

/* More ranges than threads, so that a thread that is held up does not hold up the rest. */
enum { RANGES_PER_THREAD = 4, LINE = 128 };

/* Each thread has a share of consecutive ranges, which keeps its data in its cache from op to op. */
typedef struct {
    tk_atomic claimed; /* of the share's ranges, by any thread */
    int ranges_done;   /* by its thread, from any share */
    i64 nanoseconds;   /* that those took */
} share;

/* A thread's `stride` bytes of `memory` hold a line with its share, then its scratch. */
typedef struct {
    tk_range_fn *fn;
    const void *job;
    char *memory;
    i64 count, stride;
    int threads, ranges_each;
} loop;

static tk_atomic thread_count = 1, overridden_limit, pool_is_taken;

static share *share_of(const loop *l, int thread) { return (share *)(l->memory + l->stride * thread); }

/* Runs the next range of a share, or returns 0 if it has none left. */
static int run_range(const loop *l, int owner, int thread) {
    tk_atomic *claimed = &share_of(l, owner)->claimed;
    const int next = tk_load(claimed) < l->ranges_each ? tk_fetch_add(claimed, 1) : l->ranges_each;
    if (next >= l->ranges_each) return 0;
    const i64 range = owner * l->ranges_each + next, ranges = l->threads * l->ranges_each;
    char *scratch = l->memory + l->stride * thread + LINE;
    l->fn(l->job, l->count * range / ranges, l->count * (range + 1) / ranges, scratch);
    return 1;
}

/* A thread's own share, then whatever is left of the others'. */
static void work(void *task, int thread) {
    const loop *l = task;
    const i64 start = tk_nanoseconds();
    int done = 0;
    for (int i = 0; i < l->threads; i++)
        while (run_range(l, (thread + i) % l->threads, thread)) done++;
    share_of(l, thread)->ranges_done = done;
    share_of(l, thread)->nanoseconds = tk_nanoseconds() - start;
}

/* A worker that loses its core in the middle of a range makes the caller wait for a whole time slice, and
 * nobody can take the range from it. So the workers have an account: the time that they have saved callers, less
 * the time that they have cost. When it is overdrawn, callers work alone for many times the deficit. That bounds
 * the loss on a busy machine to a few percent, while a quiet one's hiccups come out of the savings. */
enum { MOST_CREDIT_PER_THREAD = 4000000, PAUSE_PER_DEFICIT = 32, LONGEST_PAUSE = 1000000000 }; /* nanoseconds */
static i64 credit = MOST_CREDIT_PER_THREAD, paused_until; /* guarded by `pool_is_taken` */

static void settle_account(const loop *l, i64 start, i64 end) {
    const share *own = share_of(l, 0);
    i64 ranges = 0, saved = 0;
    for (int thread = 1; thread < l->threads; thread++) {
        ranges += share_of(l, thread)->ranges_done;
        saved += share_of(l, thread)->nanoseconds;
    }
    /* Either side may have lost its core meanwhile, so the faster one tells what a range takes. */
    if (own->ranges_done) saved = tk_min(saved, ranges * own->nanoseconds / own->ranges_done);
    const i64 lost = end - start - own->nanoseconds;
    credit = tk_min(credit + saved - lost, (i64)MOST_CREDIT_PER_THREAD * l->threads);
    if (credit < 0) {
        paused_until = end + tk_min(-credit * PAUSE_PER_DEFICIT, LONGEST_PAUSE);
        credit = 0;
    }
}

/* Finishes the loop with the workers, or returns 0 if they are taken or paused. */
static int run_with_workers(loop *l) {
    if (tk_exchange(&pool_is_taken, 1)) return 0;
    const i64 start = tk_nanoseconds();
    const int may_run = start >= paused_until;
    if (may_run) {
        tk_pool_run(l->threads, work, l);
        settle_account(l, start, tk_nanoseconds());
    }
    tk_exchange(&pool_is_taken, 0);
    return may_run;
}

static void run_loop(loop *l) {
    for (int thread = 0; thread < l->threads; thread++) {
        share *s = share_of(l, thread);
        s->claimed = 0;
        s->ranges_done = 0;
        s->nanoseconds = 0;
    }
    for (int owner = 0; owner < l->threads && !run_with_workers(l);)
        if (!run_range(l, owner, 0)) owner++;
}

int tk_parallel_for(i64 count, i64 grain, i64 scratch_bytes, tk_range_fn *fn, const void *job) {
    if (count <= 0) return TK_OK;
    if (scratch_bytes < 0 || scratch_bytes > PTRDIFF_MAX / 1024) return TK_NO_MEMORY;
    const i64 pieces = count / tk_max(grain, 1), stride = LINE + tk_round_up(scratch_bytes, LINE);
    const int threads = pieces > 1 ? (int)tk_min(tk_get_num_threads(), pieces) : 1;
    char small[STACK_SCRATCH + LINE];
    const size_t bytes = (size_t)(stride * threads + LINE);
    char *memory = stride * threads <= STACK_SCRATCH ? small : tk_borrow(bytes);
    if (!memory) return TK_NO_MEMORY;
    char *start = memory + (LINE - (uintptr_t)memory % LINE) % LINE;
    for (int t = 0; t < threads; t++) {
        if (scratch_bytes) start[stride * t + LINE] = 0;
        ASAN_POISON_MEMORY_REGION(start + stride * t + sizeof(share), LINE - sizeof(share));
        ASAN_POISON_MEMORY_REGION(start + stride * t + LINE + scratch_bytes, stride - LINE - scratch_bytes);
    }
    if (threads == 1) {
        fn(job, 0, count, start + LINE);
    } else {
        loop l = {.fn = fn, .job = job, .memory = start, .count = count, .stride = stride, .threads = threads,
                  .ranges_each = (int)tk_min(RANGES_PER_THREAD, pieces / threads)};
        run_loop(&l);
    }
    if (memory != small) tk_give_back(memory, bytes);
    return TK_OK;
}

static void after_fork(void) {
    tk_exchange(&pool_is_taken, 0);
    paused_until = 0;
    tk_pool_forget();
}

int tk_parallel_init(void) { return tk_after_fork(after_fork); }

/* `outside_limit` is what OMP_NUM_THREADS or threadpoolctl allows the calling thread. */
#ifdef _OPENMP
int tk_has_openmp(void) { return 1; }
static int outside_limit(void) { return omp_get_max_threads(); }
#else
int tk_has_openmp(void) { return 0; }
static int outside_limit(void) { return tk_load(&thread_count); }
#ifndef _WIN32
/* How threadpoolctl tells this file from other packages' `_native` modules. */
__attribute__((visibility("default"))) const int tensorkit_native = 1;
#endif
#endif

void tk_set_num_threads(int count, int chosen) {
    tk_exchange(&thread_count, count);
    tk_exchange(&overridden_limit, chosen && outside_limit() < count ? outside_limit() : 0);
}

int tk_get_num_threads(void) {
    const int limit = outside_limit(), count = tk_load(&thread_count);
    return limit == tk_load(&overridden_limit) ? count : (int)tk_min(count, limit);
}
