/* Plain products in float32. */
#include "plain.h"

static int plain_float_product(const void *params, const void *buffers) { return plain_product(params, buffers); }

TK_EXPORT(matmul_plain_floats, TK_KERNEL(plain_float_product, plain_params, plain_buffers));
