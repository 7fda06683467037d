/* Products of float32. */
#include "product.h"

static int multiply_floats(const void *params, const void *buffers) { return multiply(params, buffers); }

TK_EXPORT(reduce_float_product, TK_KERNEL(multiply_floats, product_params, product_buffers));
