/* Bytes in 32-bit words. On NVIDIA each of these is one instruction. */

/* Four of the eight bytes of a and b, chosen by the hexadecimal digits of `which`. */
INLINE uint bytes_of(uint a, uint b, uint which) {
#if NVIDIA_SM
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(which));
    return a;
#else
    uint word = 0;
    UNROLLED for (int i = 0; i < 4; i++, which >>= 4)
        word |= ((which & 4 ? b : a) >> (which & 3) * 8 & 255) << i * 8;
    return word;
#endif
}

INLINE uint byte_of(uint word, uint index) {
    return bytes_of(word, 0, 0x4440 + index);
}

/* The four bytes of `low` and then `high` that start at `offset` % 4. */
INLINE uint word_at(uint low, uint high, uint offset) {
#if NVIDIA_SM
    asm("prmt.b32.f4e %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(offset));
    return low;
#else
    return upsample(high, low) >> (offset & 3) * 8;
#endif
}

#define HAS_DOT_PRODUCTS (NVIDIA_SM >= 61)
#if HAS_DOT_PRODUCTS
/* Adds the two halves of `weights` times the two low bytes, or the two high ones. */
INLINE uint dot_low(uint weights, uint bytes, uint sum) {
    asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
    return sum;
}

INLINE uint dot_high(uint weights, uint bytes, uint sum) {
    asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
    return sum;
}
#endif
