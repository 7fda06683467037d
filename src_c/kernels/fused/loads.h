/* Bringing a tile of a fused kernel's input into floats that lie side by side.
 *
 * A load reads `inner` values for each step along the tile's axis. If they form a pattern, that is cut into
 * runs of `run` values, `step` apart in the input, of which [begin, end) exist. From `runs` on, a table
 * gives each run's offset. Whatever lies outside the load's window is 0, and its memory is not touched. */
#ifndef TK_LOADS_H
#define TK_LOADS_H

#include "steps.h"

#define NO_RUN INT64_MIN

/* May write up to a vector too much, as all of these may. */
TK_INLINE void fill(float *out, float value, i64 n) {
    for (i64 i = 0; i < n; i += VL) vf_store(out + i, vf_splat(value));
}

TK_INLINE float value_at(const void *x, i64 at, i64 type) {
    return type == TK_I32    ? (float)((const int32_t *)x)[at]
           : type == TK_BOOL ? (float)(((const uint8_t *)x)[at] != 0)
                             : load_one(x, at, type);
}

#define FOR_LOADED_TYPE(type, ...)                                    \
    do {                                                              \
        if ((type) == TK_I32) { enum { T = TK_I32 }; __VA_ARGS__; }   \
        else if ((type) == TK_BOOL) { enum { T = TK_BOOL }; __VA_ARGS__; } \
        else FOR_DTYPE(T, type, __VA_ARGS__);                         \
    } while (0)

TK_INLINE vf vector_at(const void *x, i64 at, i64 type) {
    return type == TK_I32    ? vf_from_int(vi_load((const int32_t *)x + at))
           : type == TK_BOOL ? vf_keep(vi_lt(vi_splat(0), vi_load_u8((const uint8_t *)x + at)), K(1))
                             : load_as_float(x, at, type);
}

TK_INLINE void read_run(float *out, const void *x, i64 at, i64 step, i64 n, i64 type) {
    if (step == 0) {
        fill(out, value_at(x, at, type), n);
    } else if (step == 1 && n >= VL) {
        for (i64 i = 0; i < n - VL; i += VL) vf_store(out + i, vector_at(x, at + i, type));
        vf_store(out + n - VL, vector_at(x, at + n - VL, type));
    } else {
        for (i64 i = 0; i < n; i++) out[i] = value_at(x, at + i * step, type);
    }
}

TK_INLINE void read_pattern(float *out, const fused_load *l, const void *x, i64 at, const i64 *runs, i64 count, i64 type) {
    if (l->run == 1) {
        for (i64 i = 0; i < count; i++) out[i] = runs[i] == NO_RUN ? 0 : value_at(x, at + runs[i], type);
        return;
    }
    for (i64 i = 0; i < count; i++, out += l->run) {
        if (runs[i] == NO_RUN) {
            fill(out, 0, l->run);
            continue;
        }
        fill(out, 0, l->begin);
        read_run(out + l->begin, x, at + runs[i] + l->begin * l->step, l->step, l->end - l->begin, type);
        fill(out + l->end, 0, l->run - l->end);
    }
}

/* A tile of `rows` steps from element `at` on, of which [begin, end) lie in the window. */
TK_NOINLINE void stage(float *out, const fused_load *l, const void *x, const i64 *runs, i64 at, i64 begin, i64 end, i64 rows) {
    const i64 first = begin * l->inner, last = end * l->inner, step = l->form == TK_CONTIGUOUS;
    fill(out, 0, first);
    if (first < last && l->form == TK_PATTERN)
        FOR_LOADED_TYPE(l->type, read_pattern(out + first, l, x, at, runs + l->runs + first / l->run, (last - first) / l->run, T));
    else if (first < last)
        FOR_LOADED_TYPE(l->type, read_run(out + first, x, at + first * step, step, last - first, T));
    fill(out + last, 0, rows * l->inner - last);
    fill(out + rows * l->inner, 1, BLOCK); /* no function takes its slow path for a 1 */
}

#endif
