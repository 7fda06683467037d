/* Blending four pixels of T into one of OUT, for resize and warp.
 * CHANNELS is LANES if an item has a whole pixel, and 0 if the count is only known at run time. */

#include "shared/lanes.cl"

typedef VECTOR(OUT) Pixel;

#if NVIDIA_SM
/* An unsigned integer's bits, read as a float, are that integer times 2^-149. These GPUs take
 * subnormals at full speed and conversions at an eighth of it, so the weights are scaled instead. */
#define RAW(v) PASTE(as_, VECTOR(float))(CONVERT(uint)(v))
#define WEIGHT_SCALE (IS_UNSIGNED(T) ? 0x1p120f : 1.0f)
#define RESULT_SCALE (IS_UNSIGNED(T) ? 0x1p29f : 1.0f)

/* The four bytes of `low` and then `high` that start at `offset` % 4. */
INLINE uint word_at(uint low, uint high, uint offset) {
    asm("prmt.b32.f4e %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(offset));
    return low;
}

INLINE uint byte_of(uint word, uint index) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x4440 + index));
    return word;
}
#else
#define RAW(v) CONVERT(float)(v)
#define WEIGHT_SCALE 1.0f
#define RESULT_SCALE 1.0f

INLINE uint word_at(uint low, uint high, uint offset) {
    return upsample(high, low) >> (offset & 3) * 8;
}

INLINE uint byte_of(uint word, uint index) {
    return word >> index * 8 & 255;
}
#endif

/* A weight of 0 adds nothing, not even the NaN of 0 * inf. */
INLINE V between(V a, V b, float fraction) {
    return fraction == 0 ? a : fma(b, (V)fraction, a * (1 - fraction));
}

/* Reads the pixel at `at` and the one `step` further on. */
INLINE void load_pair(global const T *image, index_t at, index_t step, V *left, V *right) {
#if CHANNELS == 3
    if (sizeof(T) == 1) { /* six bytes in three aligned loads, not six */
        global const uint *words = (global const uint *)image + (at >> 2);
        const uint first = words[0], second = words[1], third = (at & 3) == 3 ? words[2] : second;
        const uint low = word_at(first, second, at), high = word_at(second, third, at);
        *left = RAW((uint3)(byte_of(low, 0), byte_of(low, 1), byte_of(low, 2)));
        *right = RAW((uint3)(byte_of(low, 3), byte_of(high, 0), byte_of(high, 1)));
        return;
    }
#endif
    global const T *p = image + at;
    *left = IS_UNSIGNED(T) ? RAW(LOAD(T, p)) : LOAD_FLOATS(T, p);
    *right = IS_UNSIGNED(T) ? RAW(LOAD(T, p + step)) : LOAD_FLOATS(T, p + step);
}

INLINE Pixel blend(global const T *image, index_t upper, index_t lower, index_t step, float fx,
                   float fy) {
    V a, b, c, d;
    load_pair(image, upper, step, &a, &b);
    load_pair(image, lower, step, &c, &d);
    if (IS_FLOAT(T))
        return TO_PIXELS(OUT, SUFFIX)(between(between(a, b, fx), between(c, d, fx), fy));
    const float right = fx * WEIGHT_SCALE, left = WEIGHT_SCALE - right, above = 1 - fy;
    const V sum = fma(a, (V)(left * above),
                      fma(b, (V)(right * above), fma(c, (V)(left * fy), d * (right * fy))));
    const bool holds_every_t = IS_UNSIGNED(OUT) == IS_UNSIGNED(T) ? sizeof(OUT) >= sizeof(T)
                                                                  : sizeof(OUT) > sizeof(T);
    if (IS_FLOAT(OUT) || !holds_every_t)
        return TO_PIXELS(OUT, SUFFIX)(sum * RESULT_SCALE);
    /* The blend is in range, and adding 1.5 * 2^23 leaves it rounded in the low bits, whatever its sign. */
    return CONVERT(OUT)(PASTE(as_, VECTOR(uint))(fma(sum, (V)RESULT_SCALE, (V)0x1.8p23f)));
}
