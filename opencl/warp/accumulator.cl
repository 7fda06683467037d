/* A compensated sum, whose value is the sum of the three. `recent` moves to `carried` before it dwarfs the
 * terms, so the rounding errors, which collect in `lost`, stay too small to drift in their turn. */
typedef struct {
    float recent, carried, lost;
} Accumulator;
