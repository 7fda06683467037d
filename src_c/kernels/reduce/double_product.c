/* Products of float64. */
#define TK_DOUBLES
#include "product.h"

static int multiply_doubles(const void *params, const void *buffers) { return multiply(params, buffers); }

TK_EXPORT(reduce_double_product, TK_KERNEL(multiply_doubles, product_params, product_buffers));
