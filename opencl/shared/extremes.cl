/* The lesser and the greater of two pixels of type T, and NaN if either is. FLOATS says whether T is float.
 * Integers are held as int, which is what a GPU compares. */

#if FLOATS
typedef float Value;
#else
typedef int Value;
#endif

INLINE Value lesser(Value a, Value b) {
#if !FLOATS
    return min(a, b);
#elif NVIDIA_SM >= 80
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return MIN_NAN(a, b);
#endif
}

INLINE Value greater(Value a, Value b) {
#if !FLOATS
    return max(a, b);
#elif NVIDIA_SM >= 80
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return MAX_NAN(a, b);
#endif
}
