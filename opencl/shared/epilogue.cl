/* What a convolution or a product does to its sums before it stores them: see tensorkit/geometry/epilogue.py.
 * FINISHES is 0 in the programs of the plain ops, which then hold none of this. */

typedef struct {
    index_t columns, residual_columns;
    int has_bias, residual_is_last, activation;
    float low, high, shift, scale;
} Epilogue;

typedef struct {
    global const float *bias, *residual, *slopes;
    Epilogue epilogue;
} Ending;

/* A kernel takes those inputs that there are first, and then buffers that it does not read. */
INLINE Ending ending_of(global const float *first, global const float *second, global const float *third,
                        const Epilogue *epilogue) {
    const int before_slopes = epilogue->has_bias + (epilogue->residual_columns > 0);
    const Ending ending = {first, epilogue->has_bias ? second : first,
                           before_slopes == 2 ? third : before_slopes ? second : first, *epilogue};
    return ending;
}

/* One value of a row of `count`, or four from a multiple of four on. Past its end they are 0. */
INLINE float4 in_row(global const float *row, index_t column, index_t count, int lanes) {
    if (column >= count)
        return (float4)0;
    row += column;
    if (lanes == 1)
        return (float4)row[0];
    if (count % 4 == 0)
        return *(global const float4 *)row;
    count -= column;
    return (float4)(row[0], count > 1 ? row[1] : 0, count > 2 ? row[2] : 0, count > 3 ? row[3] : 0);
}

INLINE float4 finished(const Ending *ending, float4 y, index_t row, index_t column, int lanes) {
#pragma OPENCL FP_CONTRACT OFF
#if FINISHES
    const Epilogue *e = &ending->epilogue;
    const float4 residual = in_row(ending->residual + row * e->residual_columns, column, e->residual_columns, lanes);
    if (e->has_bias)
        y += in_row(ending->bias, column, e->columns, lanes);
    if (e->residual_columns && !e->residual_is_last)
        y += residual;
    if (e->activation == LEAKY || e->activation == PRELU) {
        const float4 slope = e->activation == PRELU ? in_row(ending->slopes, column, e->columns, lanes) : (float4)e->scale;
        y = y < 0 ? y * slope : y;
    } else if (e->activation != NO_ACTIVATION) {
        const float4 x = e->activation == CLAMP ? y : y + e->shift;
        const float4 clamped = x < e->low ? (float4)e->low : x > e->high ? (float4)e->high : x;
        y = e->activation == CLAMP ? clamped : y * clamped * e->scale;
    }
    if (e->residual_columns && e->residual_is_last)
        y += residual;
#endif
    return y;
}
