/* A pool of POSIX threads, for wherever OpenMP is absent or cannot be trusted. */
#ifndef TK_WORKERS_H
#define TK_WORKERS_H

typedef void tk_work_fn(void *task, int thread);

/* Calls `work` here as thread 0, and on up to `helpers` workers as threads 1 to `helpers`. A worker
 * that comes late or cannot be created is not waited for, so thread 0 must be able to do all the
 * work. One caller at a time. */
void tk_workers_run(int helpers, tk_work_fn *work, void *task);

/* For a forked child, which has none of its parent's threads. */
void tk_workers_forget(void);

/* Whether the system lets this process have `count` more threads, at most 1024, right now. */
int tk_can_create_threads(int count);

#endif
