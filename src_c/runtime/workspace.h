/* Working memory of kernels. The last few large blocks are kept, since fresh pages cost a fault each, which
 * threads take in turn, and one thread has to unmap them all again. Any thread may call these. */
#ifndef TK_WORKSPACE_H
#define TK_WORKSPACE_H

#include <stddef.h>

/* Not cleared. NULL if there is no room. */
void *tk_borrow(size_t bytes);

/* Takes what `tk_borrow` gave for as many bytes, or NULL. */
void tk_give_back(void *start, size_t bytes);

/* Returns the kept blocks to the system. */
void tk_free_workspaces(void);

#endif
