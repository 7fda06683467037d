/* Copying short runs of bytes without a call to memcpy. */
#ifndef TK_UNITS_H
#define TK_UNITS_H

#include <string.h>

#include "common.h"

/* Two moves of `half` bytes, which overlap unless the unit is just twice as long. */
TK_INLINE void move_unit(char *out, const char *x, i64 unit, i64 half) {
    memcpy(out, x, (size_t)half);
    if (unit != half) memcpy(out + unit - half, x + unit - half, (size_t)half);
}

/* Runs a statement in which move_unit(..., UNIT, HALF) needs no call unless the unit is long. */
#define WITH_UNIT(unit_, half, ...) { const i64 UNIT = unit_, HALF = half; __VA_ARGS__; }
#define FOR_UNIT(unit, ...)                                             \
    do {                                                                \
        if ((unit) == 1) WITH_UNIT(1, 1, __VA_ARGS__)                   \
        else if ((unit) == 2) WITH_UNIT(2, 2, __VA_ARGS__)              \
        else if ((unit) == 3) WITH_UNIT(3, 2, __VA_ARGS__)              \
        else if ((unit) == 4) WITH_UNIT(4, 4, __VA_ARGS__)              \
        else if ((unit) <= 8) WITH_UNIT(unit, 4, __VA_ARGS__)           \
        else if ((unit) <= 16) WITH_UNIT(unit, 8, __VA_ARGS__)          \
        else if ((unit) <= 32) WITH_UNIT(unit, 16, __VA_ARGS__)         \
        else if ((unit) <= 64) WITH_UNIT(unit, 32, __VA_ARGS__)         \
        else WITH_UNIT(unit, unit, __VA_ARGS__)                         \
    } while (0)

#endif
