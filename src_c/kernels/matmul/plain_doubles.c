/* Plain products in float64. */
#define TK_DOUBLES
#include "plain.h"

static int plain_double_product(const void *params, const void *buffers) { return plain_product(params, buffers); }

TK_EXPORT(matmul_plain_doubles, TK_KERNEL(plain_double_product, plain_params, plain_buffers));
