/* Elementwise functions of float64, and its way to the integers. */
#define TK_DOUBLES
#include "map.h"
#include "real_rows.h"

void tk_clamp_doubles(double *out, const double *x, i64 n, double low, double high) {
    for (i64 i = 0; i < n; i += VL) {
        const vf value = vf_load(x + i);
        vf_store(out + i, vf_keep(vm_not(vf_isnan(value)), clipped(value, K(low), K(high))));
    }
}

static int map_doubles(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

#define FORMULA(name, ...) \
    static int name##_of_doubles(const void *params, const void *buffers) { return tk_map(name##_row, params, buffers); }
#define FORMULA_KERNEL(name, ...) TK_KERNEL(name##_of_doubles, map_params, map_buffers),
FORMULAS(FORMULA)

TK_EXPORT(elementwise_doubles, FORMULAS(FORMULA_KERNEL) TK_KERNEL(map_doubles, map_params, map_buffers));
