/* Finding a kernel for an instruction set, and what boundary.h declares. */
#ifndef TK_DISPATCH_H
#define TK_DISPATCH_H

#include "common.h"

/* The instruction sets that this build has and this CPU runs, slowest first, then NULL. */
const char *tk_isa_name(int isa);

/* NULL if no family exports that name. */
const tk_kernel *tk_find_kernel(int isa, const char *name);

typedef struct {
    const char *name;
    i64 value;
} tk_constant;

typedef struct {
    const char *name, *fields;
} tk_record;

/* The lists of boundary.h. Each ends with a NULL name. */
extern const tk_constant tk_dtypes[], tk_constants[];
extern const tk_record tk_records[];

#endif
