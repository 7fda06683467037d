/* Memory straight from the system. malloc keeps what is freed, and glibc's keeps blocks of up to 32 MB. */
#ifndef TK_PAGES_H
#define TK_PAGES_H

#include <stddef.h>

/* Bytes by which a tensor's start may be moved into its block. A sanitizer sees no overrun that lands in them. */
extern const size_t tk_block_slack;

/* NULL if there is no room. */
void *tk_map_pages(size_t bytes);
void tk_unmap_pages(void *start, size_t bytes);

/* Returns the kept workspaces to the system, and asks malloc to return its free pages. */
void tk_trim_heap(void);

#endif
