/* Work-groups run in order, and so sweep through their input. Each one asks for its share of what those a little
 * later will read, which then wait for the level 2 cache and not for memory. That helps kernels with too much
 * arithmetic, or too narrow loads, to keep many bytes in flight. */

typedef struct {
    index_t share, size; /* in bytes */
} Prefetch;

INLINE void fetch_line(global const void *address) {
#if NVIDIA_SM
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

INLINE void fetch_ahead(global const void *input, Prefetch bytes) {
#if NVIDIA_SM
    enum { LEAD = 2 << 20, LINE = 64 };
    const index_t start = get_group_id(0) * bytes.share + LEAD, count = min(bytes.share, bytes.size - start);
    for (index_t at = get_local_id(0) * LINE; at < count; at += get_local_size(0) * LINE)
        fetch_line((global const char *)input + start + at);
#endif
}
