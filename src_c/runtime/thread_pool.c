/* The workers are an OpenMP team, and the caller is no member of it.
 *
 * A parallel region ends with a barrier, at which a member waits for threads that have not even been given a
 * core. So a thread of ours opens one region that never ends, and its members join each task if they come in
 * time. This also keeps libgomp's team, which is per thread and hangs after a fork, off the host's threads.
 * Without OpenMP the same loop runs on plain threads. The code keeps to OpenMP 2.0, which is all that MSVC has. */
#include "thread_pool.h"

#include "atomics.h"
#include "platform.h"

/* Long enough to bridge the Python between two ops, and short enough to cost an idle app nothing. */
enum { SPIN_NANOSECONDS = 500000, YIELD_NANOSECONDS = 5000, PAUSES_PER_CLOCK = 16 };

/* The fields of `gate`: how many workers have joined the task, the threads that it is open to, and its number. */
enum { FIELD_BITS = 9, FIELD = (1 << FIELD_BITS) - 1, NUMBER_SHIFT = 2 * FIELD_BITS, NUMBERS = 1 << 12 };
enum { CACHE_LINE = 128 };

typedef struct {
    tk_atomic value;
    char padding[CACHE_LINE - sizeof(tk_atomic)];
} padded_atomic;

static padded_atomic gate, finished, asleep[TK_MAX_THREADS];
static tk_atomic last_worker; /* the workers are threads 1 to this */
static padded_atomic callers_core;

/* The caller's own. The task stays put while any worker has joined it. */
static int requested_workers, task_number;
static struct {
    tk_work_fn *work;
    void *task;
    uint64_t float_mode;
} current;

static int open_threads(int state) { return state >> FIELD_BITS & FIELD; }

static void wake(int thread) {
    tk_atomic *flag = &asleep[thread].value;
    if (tk_load(flag) && tk_exchange(flag, 0)) tk_semaphore_post(thread);
}

/* Each thread wakes two more, so that the caller pays for two system calls at most. */
static void wake_children(int thread, int threads) {
    for (int child = 2 * thread + 1; child <= 2 * thread + 2 && child < threads; child++) wake(child);
}

typedef int condition_fn(int thread, int argument);

/* Spins until the condition holds, or else sleeps until it is woken. Then the condition need not hold. */
static void wait_for(condition_fn *condition, int thread, int argument) {
    for (i64 start = 0;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK; i++) {
            if (condition(thread, argument)) return;
            tk_spin_pause();
        }
        const i64 now = tk_nanoseconds();
        if (!start) start = now;
        if (now - start > SPIN_NANOSECONDS) break;
        /* Where another library's threads hold the other cores, a worker is woken on its caller's. */
        if (thread && now - start > YIELD_NANOSECONDS) tk_yield();
    }
    tk_exchange(&asleep[thread].value, 1);
    /* Whoever clears the flag first decides: if that was a waker, its post must be taken. */
    if (!condition(thread, argument) || !tk_exchange(&asleep[thread].value, 0)) tk_semaphore_wait(thread);
}

static int is_new_task(int state, int thread, int last_number) {
    return thread < open_threads(state) && state >> NUMBER_SHIFT != last_number;
}

static int has_new_task(int thread, int last_number) { return is_new_task(tk_load(&gate.value), thread, last_number); }

static int all_have_finished(int thread, int joined) {
    (void)thread;
    return tk_load(&finished.value) == joined;
}

/* Where another library's threads spin on the other cores, Linux wakes a worker on its caller's, and leaves the two
 * to take turns there. Those threads give way, or stop soon, so their cores are the better ones to share. */
static void keep_off_callers_core(int thread) {
    const int core = tk_current_core();
    if (core >= 0 && core == tk_load(&callers_core.value)) tk_leave_core(core, thread + 1);
}

static void *run_worker(void *unused) {
    const int thread = tk_fetch_add(&last_worker, 1) + 1;
    if (thread >= TK_MAX_THREADS || tk_semaphore_init(thread)) return unused;
    for (int last_number = -1;;) {
        wait_for(has_new_task, thread, last_number);
        keep_off_callers_core(thread);
        int state = tk_load(&gate.value);
        wake_children(thread, open_threads(state));
        while (is_new_task(state, thread, last_number) && !tk_compare_exchange(&gate.value, state, state + 1))
            state = tk_load(&gate.value);
        if (!is_new_task(state, thread, last_number)) continue;
        last_number = state >> NUMBER_SHIFT;
        /* The host may flush denormals on its own thread, and results must not depend on who computes them. */
        if (tk_get_float_mode() != current.float_mode) tk_set_float_mode(current.float_mode);
        current.work(current.task, thread);
        tk_fetch_add(&finished.value, 1);
        wake(0);
    }
}

/* Becomes `count` workers. */
static void *run_team(void *count) {
    const int size = (int)(intptr_t)count;
#ifdef _OPENMP
    /* libgomp ends the process if it cannot create a thread. This asks for twice the need, since a thread that
     * was just joined may still count against the limit. */
    if (tk_can_start_threads(2 * (size - 1))) {
#pragma omp parallel num_threads(size)
        run_worker(NULL);
        return NULL;
    }
#endif
    for (int started = 1; started < size && !tk_start_thread(run_worker, NULL);) started++;
    return run_worker(NULL);
}

static void start_workers(int count) {
    if (!requested_workers && tk_semaphore_init(0)) return;
    if (!tk_start_thread(run_team, (void *)(intptr_t)(count - requested_workers))) requested_workers = count;
}

void tk_pool_run(int threads, tk_work_fn *work, void *task) {
    if (requested_workers < threads - 1) start_workers(threads - 1);
    current.work = work;
    current.task = task;
    current.float_mode = tk_get_float_mode();
    task_number = (task_number + 1) % NUMBERS;
    const int core = tk_current_core();
    if (core != tk_load(&callers_core.value)) tk_exchange(&callers_core.value, core);
    tk_exchange(&finished.value, 0);
    tk_exchange(&gate.value, task_number << NUMBER_SHIFT | threads << FIELD_BITS);
    wake_children(0, threads);
    work(task, 0);
    const int joined = tk_exchange(&gate.value, 0) & FIELD;
    while (!all_have_finished(0, joined)) wait_for(all_have_finished, 0, joined);
}

void tk_pool_forget(void) {
    requested_workers = 0;
    tk_exchange(&last_worker, 0);
    tk_exchange(&gate.value, 0);
    for (int thread = 0; thread < TK_MAX_THREADS; thread++) tk_exchange(&asleep[thread].value, 0);
}
