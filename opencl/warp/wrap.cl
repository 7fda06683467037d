/* TensorFlow's "wrap", which moves a position and leaves a seam. The result may still need clamping. */

INLINE float wrapped(float c, int size) {
    const float n = size, last = n - 1;
    if (size > 1 && c < 0)
        return c + n * (floor(divide(-c, last)) + 1);
    if (size > 1 && c > last)
        return c - n * floor(divide(c, last));
    return c;
}
