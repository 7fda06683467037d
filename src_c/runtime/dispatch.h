/* Finding a kernel for an instruction set. */
#ifndef TK_DISPATCH_H
#define TK_DISPATCH_H

#include "common.h"

/* The instruction sets that this build has and this CPU runs, slowest first, then NULL. */
const char *tk_isa_name(int isa);

/* NULL if no family exports that name. */
const tk_kernel *tk_find_kernel(int isa, const char *name);

#endif
