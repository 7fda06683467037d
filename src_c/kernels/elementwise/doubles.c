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

double tk_sum_doubles(const double *x, i64 n) {
    vf sums[4] = {K(0), K(0), K(0), K(0)};
    double lanes[VL], total = 0;
    i64 i = 0;
    for (; i + 4 * VL <= n; i += 4 * VL)
        TK_UNROLL for (int k = 0; k < 4; k++) sums[k] = vf_add(sums[k], vf_load(x + i + k * VL));
    vf_store(lanes, vf_add(vf_add(sums[0], sums[1]), vf_add(sums[2], sums[3])));
    for (int j = 0; j < VL; j++) total += lanes[j];
    for (; i < n; i++) total += x[i];
    return total;
}

static int map_doubles(const void *params, const void *buffers) {
    return tk_map(row_of(((const map_params *)params)->op), params, buffers);
}

#define FORMULA(name, ...) ROW_KERNEL(name##_of_doubles, name##_row)
FORMULAS(FORMULA)

#define FORMULA_ENTRY(name, ...) MAP_KERNEL(name##_of_doubles),
TK_EXPORT(elementwise_doubles, FORMULAS(FORMULA_ENTRY) MAP_KERNEL(map_doubles));
