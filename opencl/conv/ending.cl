/* The epilogue of the depthwise kernels, where T is LANES floats: 1 or 4. */

#include "shared/lanes.cl"
#include "shared/epilogue.cl"

INLINE T finished_lanes(const Ending *ending, T sum, index_t pixel, index_t channel) {
    const float4 y = finished(ending, (float4)sum, pixel, channel, LANES);
#if LANES == 4
    return y;
#else
    return y.x;
#endif
}
