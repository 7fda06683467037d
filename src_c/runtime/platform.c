#define _GNU_SOURCE /* for the affinity calls */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include "platform.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
void tk_spin_pause(void) { _mm_pause(); }
uint64_t tk_get_float_mode(void) { return _mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK; }
void tk_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

#elif defined(_M_ARM64)
#include <intrin.h>
void tk_spin_pause(void) { __yield(); }
uint64_t tk_get_float_mode(void) { return (uint64_t)_ReadStatusReg(ARM64_FPCR); }
void tk_set_float_mode(uint64_t mode) { _WriteStatusReg(ARM64_FPCR, (__int64)mode); }

#elif defined(__aarch64__)
void tk_spin_pause(void) { __asm__ volatile("yield"); }
uint64_t tk_get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void tk_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

#else
#include <fenv.h>
void tk_spin_pause(void) {}
uint64_t tk_get_float_mode(void) { return (uint64_t)fegetround(); }
void tk_set_float_mode(uint64_t mode) { fesetround((int)mode); }
#endif

enum { STACK_BYTES = 2 << 20 };

#ifdef _WIN32
#include <process.h>
#include <stdlib.h>
#include <windows.h>

void tk_yield(void) { SwitchToThread(); }

i64 tk_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

static HANDLE semaphores[TK_MAX_THREADS];
int tk_semaphore_init(int thread) { return !(semaphores[thread] = CreateSemaphoreW(NULL, 0, MAXLONG, NULL)); }
void tk_semaphore_post(int thread) { ReleaseSemaphore(semaphores[thread], 1, NULL); }
void tk_semaphore_wait(int thread) { WaitForSingleObject(semaphores[thread], INFINITE); }

typedef struct {
    void *(*function)(void *);
    void *argument;
} thread_start;

static unsigned __stdcall run_thread(void *allocated) {
    const thread_start start = *(thread_start *)allocated;
    free(allocated);
    start.function(start.argument);
    return 0;
}

int tk_start_thread(void *(*function)(void *), void *argument) {
    thread_start *start = malloc(sizeof *start);
    if (!start) return 1;
    *start = (thread_start){.function = function, .argument = argument};
    const uintptr_t thread =
        _beginthreadex(NULL, STACK_BYTES, run_thread, start, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread) CloseHandle((HANDLE)thread);
    else free(start);
    return !thread;
}

/* Windows limits threads by memory alone. */
int tk_can_start_threads(int count) { return count >= 0; }

int tk_after_fork(void (*in_child)(void)) {
    (void)in_child;
    return 0;
}

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

void tk_yield(void) { sched_yield(); }

i64 tk_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (i64)now.tv_sec * 1000000000 + now.tv_nsec;
}

#ifdef __APPLE__ /* it has no unnamed POSIX semaphores */
#include <mach/mach.h>
static semaphore_t semaphores[TK_MAX_THREADS];
int tk_semaphore_init(int thread) {
    return semaphore_create(mach_task_self(), &semaphores[thread], SYNC_POLICY_FIFO, 0) != KERN_SUCCESS;
}
void tk_semaphore_post(int thread) { semaphore_signal(semaphores[thread]); }
void tk_semaphore_wait(int thread) {
    while (semaphore_wait(semaphores[thread]) == KERN_ABORTED) continue;
}

#else /* no condition variable: glibc's can block a signaller until an earlier waiter has run */
#include <semaphore.h>
static sem_t semaphores[TK_MAX_THREADS];
int tk_semaphore_init(int thread) { return sem_init(&semaphores[thread], 0, 0); }
void tk_semaphore_post(int thread) { sem_post(&semaphores[thread]); }
void tk_semaphore_wait(int thread) {
    while (sem_wait(&semaphores[thread])) continue; /* a signal interrupted it */
}
#endif

int tk_start_thread(void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t signals, before;
    if (pthread_attr_init(&attributes)) return 1;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&signals);
    sigdelset(&signals, SIGSEGV); /* faults still reach the host's handlers */
    sigdelset(&signals, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &signals, &before);
    const int failed = pthread_create(&thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failed;
}

static void *wait_at(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

int tk_can_start_threads(int count) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_t threads[2 * TK_MAX_THREADS];
    int made = 0;
    pthread_mutex_lock(&gate);
    while (made < tk_min(count, 2 * TK_MAX_THREADS) && !pthread_create(&threads[made], NULL, wait_at, &gate)) made++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < made; i++) pthread_join(threads[i], NULL);
    return made == count;
}

int tk_after_fork(void (*in_child)(void)) { return pthread_atfork(NULL, NULL, in_child); }
#endif

#ifdef __linux__
int tk_current_core(void) { return sched_getcpu(); }

void tk_leave_core(int core, int least) {
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < least) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int tk_current_core(void) { return -1; }

void tk_leave_core(int core, int least) {
    (void)core;
    (void)least;
}
#endif
