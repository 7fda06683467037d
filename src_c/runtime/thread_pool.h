/* The worker threads. */
#ifndef TK_THREAD_POOL_H
#define TK_THREAD_POOL_H

typedef void tk_work_fn(void *task, int thread);

/* Calls `work` here as thread 0, and on workers as threads 1 to `threads` - 1. A worker that comes late
 * or cannot be created is not waited for, so thread 0 must be able to do all the work. One caller at a time. */
void tk_pool_run(int threads, tk_work_fn *work, void *task);

/* For a forked child, which has none of its parent's threads. */
void tk_pool_forget(void);

#endif
