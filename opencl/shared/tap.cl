/* What walk.cl tells `visit` about the value that it read. */

#include "shared/lanes.cl"

typedef struct {
    index_t at; /* the value's offset in the source */
    int index;  /* the tap's, in the window */
    int channel, channels;
    Axes3 place, size; /* in and of the source */
    bool live;  /* if false, the value must be ignored */
} Tap;
