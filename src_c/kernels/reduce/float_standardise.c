/* Layer normalisation in float32. */
#include "standardise.h"

static int standardise_floats(const void *params, const void *buffers) { return standardise(params, buffers); }

TK_EXPORT(reduce_float_standardise, TK_KERNEL(standardise_floats, standardise_params, standardise_buffers));
