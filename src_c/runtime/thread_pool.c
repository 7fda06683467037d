/* Workers take the seats that a caller offers. Between tasks they spin briefly, then sleep. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include "thread_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

/* Long enough to bridge the Python between two ops, and short enough to cost an idle app nothing. */
enum { SPIN_NANOSECONDS = 200000, STACK_BYTES = 2 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t seats_offered = PTHREAD_COND_INITIALIZER, seat_finished = PTHREAD_COND_INITIALIZER;
static _Alignas(128) atomic_int seats, finished;
static atomic_int sleepers, caller_sleeps;
static int workers;
static tk_work_fn *current_work; /* these two stay put while any seat is taken */
static void *current_task;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Whether `value` reached `least` before it was time to sleep. */
static int spin_until(atomic_int *value, int least) {
    int64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < 64; i++, relax())
            if (*value >= least) return 1;
        if (!deadline) deadline = nanoseconds() + SPIN_NANOSECONDS;
        else if (nanoseconds() > deadline) return 0;
    }
}

static void *worker(void *unused) {
    for (;;) {
        if (!spin_until(&seats, 1)) {
            pthread_mutex_lock(&lock);
            sleepers++;
            if (!seats) pthread_cond_wait(&seats_offered, &lock);
            sleepers--;
            pthread_mutex_unlock(&lock);
        }
        int seat = seats;
        if (!seat || !atomic_compare_exchange_weak(&seats, &seat, seat - 1)) continue;
        current_work(current_task, seat);
        finished++;
        if (caller_sleeps) {
            pthread_mutex_lock(&lock);
            pthread_cond_signal(&seat_finished);
            pthread_mutex_unlock(&lock);
        }
    }
    return unused;
}

static void hire(int count) {
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t signals, before;
    if (pthread_attr_init(&attributes)) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&signals); /* the host's signals go to its own threads; faults still reach its handlers */
    sigdelset(&signals, SIGSEGV);
    sigdelset(&signals, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    while (workers < count && !pthread_create(&thread, &attributes, worker, NULL)) workers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

void tk_workers_run(int helpers, tk_work_fn *work, void *task) {
    if (workers < helpers) hire(helpers);
    current_work = work;
    current_task = task;
    finished = 0;
    seats = helpers;
    if (workers - sleepers < helpers) {
        pthread_mutex_lock(&lock);
        if (helpers >= workers) pthread_cond_broadcast(&seats_offered);
        else for (int awake = workers - sleepers; awake < helpers; awake++) pthread_cond_signal(&seats_offered);
        pthread_mutex_unlock(&lock);
    }
    work(task, 0);
    const int taken = helpers - atomic_exchange(&seats, 0);
    if (spin_until(&finished, taken)) return;
    pthread_mutex_lock(&lock);
    caller_sleeps = 1;
    while (finished < taken) pthread_cond_wait(&seat_finished, &lock);
    caller_sleeps = 0;
    pthread_mutex_unlock(&lock);
}

void tk_workers_forget(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&seats_offered, NULL);
    pthread_cond_init(&seat_finished, NULL);
    workers = 0;
    seats = 0;
    sleepers = 0;
    caller_sleeps = 0;
}

static void *wait_at(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

int tk_can_create_threads(int count) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_t threads[1024];
    int made = 0;
    pthread_mutex_lock(&gate);
    while (made < count && made < 1024 && !pthread_create(&threads[made], NULL, wait_at, &gate)) made++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < made; i++) pthread_join(threads[i], NULL);
    return made == count;
}
