/* Code that is written once for LANES adjacent channels, from 1 to 4. V is that many floats.
 * With 2 or 4 lanes, every address must be a multiple of the lane count. */

#if LANES == 1
#define SUFFIX
#define LOAD(type, p) (*(p))
#define STORE(type, p, v) (*(p) = (v))
#define SUM(v) (v)
#elif LANES == 3
#define SUFFIX 3
#define LOAD(type, p) vload3(0, p)
#define STORE(type, p, v) vstore3(v, 0, p)
#define SUM(v) ((v).x + (v).y + (v).z)
#else
#define SUFFIX LANES
#define LOAD(type, p) (*(global const VECTOR(type) *)(p))
#define STORE(type, p, v) (*(global VECTOR(type) *)(p) = (v))
#define SUM(v) dot(v, (V)1)
#endif

#define VECTOR(type) PASTE(type, SUFFIX)
#define CONVERT(type) PASTE(convert_, VECTOR(type))
#define LOAD_FLOATS(type, p) CONVERT(float)(LOAD(type, p))
#define STORE_PIXELS(type, p, v) STORE(type, p, TO_PIXELS(type, SUFFIX)(v))
#define IS_FLOAT(type) (sizeof(type) == 4) /* of float, uchar, ushort and short */
#define IS_UNSIGNED(type) ((type)-1 > 0)

typedef VECTOR(float) V;
typedef VECTOR(int) Ints;

/* Kahan's sum, whose error does not grow with the number of terms. An inf stays an inf. */
INLINE void add_compensated(V *sum, V *lost, V term) {
    const V corrected = term - *lost, next = *sum + corrected;
    *lost = fabs(next) < (V)INFINITY ? (next - *sum) - corrected : (V)0;
    *sum = next;
}
