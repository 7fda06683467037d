/* The only file that knows OpenMP. It keeps to version 2.0, which is all that MSVC has.
 *
 * One loop at a time has helpers, so many callers never multiply the thread count. A caller that
 * finds them busy works alone, and asks again after each range.
 */
#ifndef _WIN32
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include <pthread.h>

#include "thread_pool.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "parallel.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#ifdef _MSC_VER
#include <intrin.h>
typedef volatile long counter; /* the type that these intrinsics take */
static int fetch_add(counter *value, int n) { return (int)_InterlockedExchangeAdd(value, n); }
static int exchange(counter *value, int n) { return (int)_InterlockedExchange(value, n); }
#else
#include <stdatomic.h>
typedef atomic_int counter;
static int fetch_add(counter *value, int n) { return atomic_fetch_add(value, n); }
static int exchange(counter *value, int n) { return atomic_exchange(value, n); }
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

/* Each thread has a share of consecutive ranges, which keeps its data in its cache from op to op.
 * Its `stride` bytes of `memory` hold a line with the count of those claimed, then its scratch. */
typedef struct {
    tk_range_fn *fn;
    const void *job;
    char *memory;
    i64 count, stride;
    int threads, ranges_each;
} loop;

static counter thread_count = 1, overridden_limit, helpers_busy;

static counter *claimed(const loop *l, int share) { return (counter *)(l->memory + l->stride * share); }

/* Runs the next range of a share, or returns 0 if it has none left. */
static int run_range(const loop *l, int share, int thread) {
    const int next = *claimed(l, share) < l->ranges_each ? fetch_add(claimed(l, share), 1) : l->ranges_each;
    if (next >= l->ranges_each) return 0;
    const i64 range = share * l->ranges_each + next, ranges = l->threads * l->ranges_each;
    char *scratch = l->memory + l->stride * thread + LINE;
    l->fn(l->job, l->count * range / ranges, l->count * (range + 1) / ranges, scratch);
    return 1;
}

/* A thread's own share, then whatever is left of the others'. */
static void work(void *task, int thread) {
    const loop *l = task;
    if (thread >= l->threads) return;
    for (int i = 0; i < l->threads; i++)
        while (run_range(l, (thread + i) % l->threads, thread)) continue;
}

#ifdef _OPENMP
/* The team keeps its size even for a small loop: libgomp ends the threads that a region leaves out. */
static void run_openmp(loop *l, int team) {
#pragma omp parallel num_threads(team)
    work(l, omp_get_thread_num());
}
#endif

#if defined(_OPENMP) && !defined(_WIN32)
/* libgomp gives each calling thread a team of its own, hangs in a forked child, and ends the process
 * if it cannot create a thread. So one thread owns a team, and all other cases go to workers.c. */
static counter team_owned, openmp_unsafe;
static pthread_key_t team_size; /* NULL on every thread but the owner */

static void disown_team(void *size) {
    (void)size;
    team_owned = 0;
}

static int may_use_openmp(int team) {
    if (openmp_unsafe) return 0;
    const int size = (int)(intptr_t)pthread_getspecific(team_size);
    if (size == team) return 1;
    if (!size && exchange(&team_owned, 1)) return 0;
    /* Twice the need, since a thread that was just joined may still count against the limit. */
    if ((team > size && !tk_can_create_threads(2 * team)) || pthread_setspecific(team_size, (void *)(intptr_t)team))
        openmp_unsafe = 1;
    return !openmp_unsafe;
}

/* A fork from before this library was loaded may have left libgomp waiting for threads that are gone. */
static int maybe_forked(void) {
#ifdef __linux__
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    char text[512];
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return 1;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *after_name = strrchr(text, ')');
    if (!after_name || sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) != 1) return 1;
    return !flags || flags & FORKED_WITHOUT_EXEC; /* emulators and sandboxes report no flags */
#else
    return 0;
#endif
}

/* Our team would also hang any other user of this libgomp in the child, so it ends before a fork.
 * LLVM's runtime looks after forks by itself. */
#if __GNUC__ >= 9 && !defined(__clang__)
#pragma weak omp_pause_resource_all
static void before_fork(void) {
    if (!omp_pause_resource_all || !pthread_getspecific(team_size)) return;
    if (omp_pause_resource_all(omp_pause_soft) == 0 && pthread_setspecific(team_size, NULL) == 0) team_owned = 0;
}
#else
static void before_fork(void) {}
#endif

static void after_fork(void) {
    openmp_unsafe = 1;
    helpers_busy = 0;
    tk_workers_forget();
}

int tk_parallel_init(void) {
    openmp_unsafe = maybe_forked();
    return pthread_key_create(&team_size, disown_team) || pthread_atfork(before_fork, NULL, after_fork);
}

static void run_with_helpers(loop *l, int team) {
    if (may_use_openmp(team)) run_openmp(l, team);
    else tk_workers_run(l->threads - 1, work, l);
}

const char *tk_threading(void) { return openmp_unsafe ? "pthreads" : "openmp"; }

#elif !defined(_WIN32)
static void after_fork(void) {
    helpers_busy = 0;
    tk_workers_forget();
}

int tk_parallel_init(void) { return pthread_atfork(NULL, NULL, after_fork); }

static void run_with_helpers(loop *l, int team) {
    (void)team;
    tk_workers_run(l->threads - 1, work, l);
}

const char *tk_threading(void) { return "pthreads"; }

#elif defined(_OPENMP)
int tk_parallel_init(void) { return 0; }
static void run_with_helpers(loop *l, int team) { run_openmp(l, team); }
const char *tk_threading(void) { return "openmp"; }

#else
#define ONE_THREAD
int tk_parallel_init(void) { return 0; }

static void run_with_helpers(loop *l, int team) {
    (void)team;
    work(l, 0);
}

const char *tk_threading(void) { return "none"; }
#endif

/* `outside_limit` is what OMP_NUM_THREADS or threadpoolctl allows the calling thread. */
#ifdef _OPENMP
int tk_has_openmp(void) { return 1; }
static int outside_limit(void) { return omp_get_max_threads(); }
#else
int tk_has_openmp(void) { return 0; }
static int outside_limit(void) { return thread_count; }
#ifndef _WIN32
/* How threadpoolctl tells this file from other packages' `_native` modules. */
__attribute__((visibility("default"))) const int tensorkit_native = 1;
#endif
#endif

void tk_set_num_threads(int count, int chosen) {
#ifdef ONE_THREAD
    count = 1;
#endif
    thread_count = count;
    overridden_limit = chosen && outside_limit() < count ? outside_limit() : 0;
}

int tk_get_num_threads(void) {
    const int limit = outside_limit();
    return limit == overridden_limit ? (int)thread_count : (int)tk_min(thread_count, limit);
}

static void run_loop(loop *l, int team) {
    for (int share = 0; share < l->threads; share++) *claimed(l, share) = 0;
    for (int share = 0; share < l->threads;) {
        if (!exchange(&helpers_busy, 1)) {
            run_with_helpers(l, team);
            exchange(&helpers_busy, 0);
            return;
        }
        if (!run_range(l, share, 0)) share++;
    }
}

int tk_parallel_for(i64 count, i64 grain, i64 scratch_bytes, tk_range_fn *fn, const void *job) {
    if (count <= 0) return TK_OK;
    if (scratch_bytes < 0 || scratch_bytes > PTRDIFF_MAX / 1024) return TK_NO_MEMORY;
    const i64 pieces = count / tk_max(grain, 1), stride = LINE + tk_round_up(scratch_bytes, LINE);
    const int team = pieces > 1 ? tk_get_num_threads() : 1, threads = (int)tk_max(1, tk_min(team, pieces));
    char small[STACK_SCRATCH + LINE];
    char *memory = stride * threads <= STACK_SCRATCH ? small : malloc((size_t)(stride * threads + LINE));
    if (!memory) return TK_NO_MEMORY;
    char *start = memory + (LINE - (uintptr_t)memory % LINE) % LINE;
    for (int t = 0; t < threads; t++) {
        ASAN_POISON_MEMORY_REGION(start + stride * t + 8, LINE - 8);
        ASAN_POISON_MEMORY_REGION(start + stride * t + LINE + scratch_bytes, stride - LINE - scratch_bytes);
    }
    if (threads == 1) {
        fn(job, 0, count, start + LINE);
    } else {
        loop l = {fn, job, start, count, stride, threads, (int)tk_min(RANGES_PER_THREAD, pieces / threads)};
        run_loop(&l, team);
    }
    if (memory != small) free(memory);
    return TK_OK;
}
