/* Layer normalisation in float64. */
#define TK_DOUBLES
#include "standardise.h"

static int standardise_doubles(const void *params, const void *buffers) { return standardise(params, buffers); }

TK_EXPORT(reduce_double_standardise, TK_KERNEL(standardise_doubles, standardise_params, standardise_buffers));
