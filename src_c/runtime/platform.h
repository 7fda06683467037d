/* What the thread pool needs of POSIX or Windows. */
#ifndef TK_PLATFORM_H
#define TK_PLATFORM_H

#include "common.h"

/* On a clock that never goes back. */
i64 tk_nanoseconds(void);

/* Tells the core that this thread is spinning. */
void tk_spin_pause(void);

/* Lets another thread that waits for this core have it. */
void tk_yield(void);

/* The core that the calling thread is on, or -1 where tk_leave_core does nothing. */
int tk_current_core(void);

/* Moves the calling thread to another core, if it may run on `least` or more. Its affinity stays as it was. */
void tk_leave_core(int core, int least);

/* The calling thread's rounding and flush-to-zero modes. */
uint64_t tk_get_float_mode(void);
void tk_set_float_mode(uint64_t mode);

/* One semaphore for each thread number. A post never waits for the thread that it wakes. */
int tk_semaphore_init(int thread); /* 0 on success */
void tk_semaphore_post(int thread);
void tk_semaphore_wait(int thread);

/* Starts a detached thread that takes none of the host's signals. Returns 0 on success. */
int tk_start_thread(void *(*function)(void *), void *argument);

/* Whether the system lets this process have `count` more threads right now. */
int tk_can_start_threads(int count);

/* Returns 0 on success. */
int tk_after_fork(void (*in_child)(void));

#endif
