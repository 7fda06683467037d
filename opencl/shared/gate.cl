/* A launch that runs only if a flag on the device has the wanted value: see morphology/flat_filter.cl. */

typedef struct {
    int at; /* the flag's index in the filter's buffer, or 0 to run in any case */
    int wanted;
} Gate;

#define IS_OPEN(gate, filter) (!(gate).at || (filter)[(gate).at] == (gate).wanted)
