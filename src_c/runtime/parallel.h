/* Sharing a loop among threads. */
#ifndef TK_PARALLEL_H
#define TK_PARALLEL_H

#include "common.h"

/* Does items [begin, end). `scratch` is this thread's own and aligned to 64 bytes. Only its first byte is cleared,
 * before the thread's first range. */
typedef void tk_range_fn(const void *job, i64 begin, i64 end, void *scratch);

/* Calls `fn` on ranges that cover [0, count) once. `grain` is the fewest items worth a thread, so
 * a small job stays on the caller's. Where the ranges are cut depends on the thread count: an item's
 * result must not. Returns TK_OK or TK_NO_MEMORY. */
int tk_parallel_for(i64 count, i64 grain, i64 scratch_bytes, tk_range_fn *fn, const void *job);

/* The grain for items that each touch about `elements` values. */
TK_INLINE i64 tk_grain(i64 elements) { return 1 + 32768 / (elements + 1); }

/* Call once, before any loop. Returns 0 on success. */
int tk_parallel_init(void);

/* A count that the user has `chosen` overrides the limit that OpenMP has now, but not a later one. */
void tk_set_num_threads(int count, int chosen);
int tk_get_num_threads(void);

int tk_has_openmp(void);

#endif
