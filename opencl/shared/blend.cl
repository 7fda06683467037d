/* Blending four pixels of T into one of OUT, for resize and warp.
 * CHANNELS is LANES if an item has a whole pixel, and 0 if the count is only known at run time. */

#include "shared/bytes.cl"
#include "shared/lanes.cl"

/* The bits of each lane's result. Narrow vectors would cost a GPU instructions to pack them. */
typedef VECTOR(uint) Pixel;

INLINE Pixel pixel_of(V value) {
    return IS_FLOAT(OUT) ? PASTE(as_, VECTOR(uint))(value) : CONVERT(uint)(TO_PIXELS(OUT, SUFFIX)(value));
}

INLINE void store_pixel(global OUT *target, Pixel pixel) {
    if (IS_FLOAT(OUT)) {
        STORE(float, (global float *)target, PASTE(as_, VECTOR(float))(pixel));
        return;
    }
#if LANES == 3
    target[0] = pixel.x;
    target[1] = pixel.y;
    target[2] = pixel.z;
#else
    STORE(OUT, target, CONVERT(OUT)(pixel));
#endif
}

#if NVIDIA_SM
/* An unsigned integer's bits, read as a float, are that integer times 2^-149. These GPUs take
 * subnormals at full speed and conversions at an eighth of it, so the weights are scaled instead. */
#define RAW(v) PASTE(as_, VECTOR(float))(CONVERT(uint)(v))
#define WEIGHT_SCALE (IS_UNSIGNED(T) ? 0x1p120f : 1.0f)
#define RESULT_SCALE (IS_UNSIGNED(T) ? 0x1p29f : 1.0f)
#else
#define RAW(v) CONVERT(float)(v)
#define WEIGHT_SCALE 1.0f
#define RESULT_SCALE 1.0f
#endif

/* A weight of 0 adds nothing, not even the NaN of 0 * inf. */
INLINE V between(V a, V b, float fraction) {
    return fraction == 0 ? a : fma(b, (V)fraction, a * (1 - fraction));
}

/* The word at `words` + 2 if `at` % 4 is 3, where six bytes reach it, and else anything. */
INLINE uint third_word(global const uint *words, uint at) {
#if NVIDIA_SM >= 35
    uint word;
    asm("{.reg .pred p; setp.eq.u32 p, %2, 0; @p ld.global.nc.u32 %0, [%1+8];}"
        : "=r"(word) : "l"(words), "r"(~at & 3));
    return word;
#else
    return (at & 3) == 3 ? words[2] : 0;
#endif
}

/* Six bytes in three aligned loads, not six. */
INLINE uint2 six_bytes(global const void *image, index_t at) {
    global const uint *words = (global const uint *)image + (at >> 2);
    const uint second = words[1];
    return (uint2)(word_at(words[0], second, at), word_at(second, third_word(words, at), at));
}

/* Reads the pixel at `at` and the one `step` further on. */
INLINE void load_pair(global const T *image, index_t at, index_t step, V *left, V *right) {
#if CHANNELS == 3
    if (sizeof(T) == 1) {
        const uint2 six = six_bytes(image, at);
        *left = RAW((uint3)(byte_of(six.x, 0), byte_of(six.x, 1), byte_of(six.x, 2)));
        *right = RAW((uint3)(byte_of(six.x, 3), byte_of(six.y, 0), byte_of(six.y, 1)));
        return;
    }
#endif
    global const T *p = image + at;
    *left = IS_UNSIGNED(T) ? RAW(LOAD(T, p)) : LOAD_FLOATS(T, p);
    *right = IS_UNSIGNED(T) ? RAW(LOAD(T, p + step)) : LOAD_FLOATS(T, p + step);
}

/* Times RESULT_SCALE it is true. */
INLINE V blend_across(global const T *image, index_t at, index_t step, float fraction) {
    V a, b;
    load_pair(image, at, step, &a, &b);
    const float right = fraction * WEIGHT_SCALE;
    return IS_FLOAT(T) ? between(a, b, fraction) : fma(b, (V)right, a * (WEIGHT_SCALE - right));
}

INLINE Pixel blend_down(V upper, V lower, float fraction) {
    if (IS_FLOAT(T))
        return pixel_of(between(upper, lower, fraction));
    const V sum = fma(lower - upper, (V)fraction, upper);
    const bool holds_every_t = IS_UNSIGNED(OUT) == IS_UNSIGNED(T) ? sizeof(OUT) >= sizeof(T)
                                                                  : sizeof(OUT) > sizeof(T);
    if (IS_FLOAT(OUT) || !holds_every_t)
        return pixel_of(sum * RESULT_SCALE);
    /* The blend is in range, and adding 1.5 * 2^23 leaves it rounded in the low bits, whatever its sign. */
    return PASTE(as_, VECTOR(uint))(fma(sum, (V)RESULT_SCALE, (V)0x1.8p23f));
}
