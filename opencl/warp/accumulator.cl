/* A sum that does not drift. */

#define DOUBLE_SUMS (NVIDIA_SM >= 60) /* which add doubles atomically. warp/sums.py knows this too */

#if DOUBLE_SUMS
typedef double Accumulator;

INLINE float total_of(global const Accumulator *sum) {
    return (float)*sum;
}
#else
/* `recent` moves to `carried` before it dwarfs the terms. Their rounding errors collect in `lost`. A GPU adds
 * very many terms before the move happens, so `lost` can drift in its turn: `residue` has its errors. */
typedef struct {
    float recent, carried, lost, residue;
} Accumulator;

INLINE float total_of(global const Accumulator *sum) {
    return sum->carried + (sum->recent + (sum->lost + sum->residue));
}
#endif
