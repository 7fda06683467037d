/* The orthonormal basis of thin matrices, by Householder's reflections in float64. */
#include <math.h>
#include <string.h>

#include "runtime/parallel.h"

/* Only the first min(rows, columns) columns of a matrix shape its basis, which has `kept` columns. A basis that is
 * in doubt starts with NaN. */
TK_PARAMS(qr_params, matrices, rows, columns, kept, dtype);
TK_BUFFERS(qr_buffers,
    TK_TYPED(dtype) *out TK_LENGTH(matrices * rows * kept);
    const TK_TYPED(dtype) *x TK_LENGTH(matrices * rows * columns););

typedef struct {
    const qr_params *p;
    const qr_buffers *b;
} qr_job;

enum { LANES = 8 };

TK_NOINLINE double dot(const double *a, const double *b, i64 size) {
    double lanes[LANES] = {0}, total = 0;
    for (; size >= LANES; size -= LANES, a += LANES, b += LANES) {
        TK_UNROLL
        for (int j = 0; j < LANES; j++) lanes[j] += a[j] * b[j];
    }
    for (int j = 0; j < LANES; j++) total += lanes[j] + (j < size ? a[j] * b[j] : 0);
    return total;
}

TK_NOINLINE void add_scaled(double *restrict out, const double *restrict x, double scale, i64 size) {
    for (; size >= LANES; size -= LANES, out += LANES, x += LANES)
        for (int j = 0; j < LANES; j++) out[j] += x[j] * scale;
    for (i64 i = 0; i < size; i++) out[i] += x[i] * scale;
}

/* Turns the end of a column, from `at` on, into the normal of its mirror, and gives 2 over that one's squared length.
 * Gives NaN if the squares are out of range, or the column depends on those before, so that rounding would decide. */
static double make_normal(double *column, i64 at, i64 rows) {
    double *v = column + at;
    const double squares = dot(v, v, rows - at), length = sqrt(squares);
    if (!(squares > 1e-200 + 1e-16 * dot(column, column, at) && squares < 1e200)) return NAN;
    v[0] += v[0] > 0 ? length : -length;
    return 1 / (length * fabs(v[0]));
}

static void qr_range(const void *context, i64 begin, i64 end, void *scratch) {
    const qr_job *job = context;
    const qr_params p = *job->p;
    const i64 rank = tk_min(p.rows, p.columns);
    double *columns = scratch, *scales = columns + p.rows * p.kept, *spare = scales + p.kept;
    for (i64 matrix = begin; matrix < end; matrix++) {
        for (i64 r = 0, at = matrix * p.rows * p.columns; r < p.rows; r++, at += p.columns)
            for (i64 c = 0; c < rank; c++)
                columns[c * p.rows + r] = p.dtype == TK_F32 ? ((const float *)job->b->x)[at + c] : ((const double *)job->b->x)[at + c];
        double doubt = 0;
        for (i64 j = 0; j < rank; j++) {
            double *v = columns + j * p.rows + j;
            scales[j] = make_normal(v - j, j, p.rows);
            doubt += 0 * scales[j];
            for (i64 c = 1; j + c < rank; c++) add_scaled(v + c * p.rows, v, -scales[j] * dot(v, v + c * p.rows, p.rows - j), p.rows - j);
        }
        /* A column of the basis needs only the normals up to its own, whose place it then takes. */
        for (i64 c = p.kept - 1; c >= 0; c--) {
            memset(spare, 0, (size_t)p.rows * sizeof *spare);
            spare[c] = 1;
            for (i64 j = tk_min(c, rank - 1); j >= 0; j--) {
                const double *v = columns + j * p.rows + j;
                add_scaled(spare + j, v, -scales[j] * (j == c ? v[0] : dot(v, spare + j, p.rows - j)), p.rows - j);
            }
            memcpy(columns + c * p.rows, spare, (size_t)p.rows * sizeof *spare);
        }
        columns[0] += doubt;
        for (i64 r = 0, at = matrix * p.rows * p.kept; r < p.rows; r++)
            for (i64 c = 0; c < p.kept; c++, at++)
                if (p.dtype == TK_F32) ((float *)job->b->out)[at] = (float)columns[c * p.rows + r];
                else ((double *)job->b->out)[at] = columns[c * p.rows + r];
    }
}

static int qr_basis(const void *params, const void *buffers) {
    const qr_job job = {params, buffers};
    const qr_params *p = params;
    return tk_parallel_for(p->matrices, tk_grain(p->rows * p->kept * p->kept), 8 * (p->rows + 1) * (p->kept + 1), qr_range, &job);
}

TK_EXPORT(linalg_qr, TK_KERNEL(qr_basis, qr_params, qr_buffers));
