/* The maximum, or with MINIMUM the minimum, over a rectangle at stride 1, plus `offset[0]`.
 *
 * A group makes a tile in one pass: down the columns from global memory into local memory, across
 * the rows there, and out. Neighbouring results share most of their window, so a run of them costs
 * about three comparisons each plus one pass over the window (van Herk; Gil and Werman).
 *
 * A row is taken as width * channels elements, of which a tile reads COLUMNS and writes
 * `tile_width`. An item has a Quad, four elements side by side, in 8 rows. Integers (BITS is 8 or
 * 16) are held two to a Word: neighbours in a row on the way down, and in a column on the way across.
 * Every window must touch the image. Then repeating its first and last rows is the same as padding. */

#define COLUMNS 256
#define QUADS (COLUMNS / 4) /* the items of a group */
#define RUN 7       /* results at a time along a row; an odd number avoids bank conflicts */
#define MAX_RUNS 36 /* in a row of a tile */
#define MAX_CHANNELS 16
#define PER_WORD (BITS == 32 ? 1 : 2)
#define WORD_ROWS (8 / PER_WORD)
#define TURNS ((WORD_ROWS * MAX_RUNS + QUADS - 1) / QUADS)

/* Four elements as they lie in memory. Integers stay packed, or the compiler would take them apart. */
#if BITS == 8
#define PACKING uint
#elif BITS == 16
#define PACKING uint2
#else
#define PACKING float4
#endif
typedef PACKING Elements;
typedef PASTE(T, 4) Four;
#define PACKED(four) PASTE(as_, PACKING)(four)
#define APART(elements) PASTE(PASTE(as_, T), 4)(elements)

#if MINIMUM
#define BETTER "min"
#else
#define BETTER "max"
#endif

#if BITS == 32
typedef float Word;
typedef float4 Words, Quad;
#define NEUTRAL (MINIMUM ? INFINITY : -INFINITY)

INLINE Word best(Word a, Word b) {
#if NVIDIA_SM >= 80
    asm(BETTER ".NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return MINIMUM ? MIN_NAN(a, b) : MAX_NAN(a, b);
#endif
}

INLINE Quad best_quad(Quad a, Quad b) {
    return (Quad)(best(a.x, b.x), best(a.y, b.y), best(a.z, b.z), best(a.w, b.w));
}
INLINE Quad quad_of(Elements e) { return e; }
INLINE Words words_of(const Quad *rows) { return rows[0]; }
INLINE Elements elements_of(Words w, int row) { return w; }
INLINE Elements raised(Elements e, T offset) { return e + offset; }
#else
typedef uint Word;
typedef uint4 Words;
typedef uint2 Quad; /* elements 0 and 2, then 1 and 3 */
#define NEUTRAL (MINIMUM ? UINT_MAX : 0)

INLINE Word best(Word a, Word b) {
#if NVIDIA_SM >= 90
    asm(BETTER ".u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return as_uint(MINIMUM ? min(as_ushort2(a), as_ushort2(b)) : max(as_ushort2(a), as_ushort2(b)));
#endif
}

INLINE Quad best_quad(Quad a, Quad b) { return (Quad)(best(a.x, b.x), best(a.y, b.y)); }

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

INLINE uint low_halves(uint a, uint b) { return bytes_of(a, b, 0x5410); }
INLINE uint high_halves(uint a, uint b) { return bytes_of(a, b, 0x7632); }

INLINE Quad quad_of(Elements e) {
#if BITS == 8
    return (Quad)(e << 8, e); /* a byte leads its half, so what follows it decides nothing */
#else
    return (Quad)(low_halves(e.x, e.y), high_halves(e.x, e.y));
#endif
}

INLINE Words words_of(const Quad *rows) {
    const Quad a = rows[0], b = rows[1];
    return (Words)(low_halves(a.x, b.x), low_halves(a.y, b.y), high_halves(a.x, b.x), high_halves(a.y, b.y));
}

INLINE Elements elements_of(Words w, int row) {
#if BITS == 8
    const uint left = bytes_of(w.x, w.y, 0x7351), right = bytes_of(w.z, w.w, 0x7351);
    return row ? high_halves(left, right) : low_halves(left, right);
#else
    return row ? (uint2)(high_halves(w.x, w.y), high_halves(w.z, w.w))
               : (uint2)(low_halves(w.x, w.y), low_halves(w.z, w.w));
#endif
}

INLINE Elements raised(Elements e, T offset) { return PACKED(add_sat(APART(e), (Four)offset)); }
#endif

/* results[r] = the best of READ(r) to READ(r + taps - 1), for r below n. What all of them share is
 * read `batch` at a time. */
#define SLIDE(Type, best, READ, results, n, taps, batch)                                          \
    if (taps < n) {                                                                               \
        UNROLLED for (int r = 0; r < n; r++) results[r] = READ(r);                                \
        ROLLED for (int t = 1; t < taps; t++)                                                     \
            UNROLLED for (int r = 0; r < n; r++) results[r] = best(results[r], READ(r + t));      \
    } else {                                                                                      \
        Type after[n];                                                                            \
        UNROLLED for (int r = 0; r < n; r++) results[r] = READ(r), after[r] = READ(taps - 1 + r); \
        Type shared = after[0];                                                                   \
        int t = n;                                                                                \
        ROLLED for (; t + batch <= taps; t += batch)                                              \
            UNROLLED for (int r = 0; r < batch; r++) shared = best(shared, READ(t + r));          \
        ROLLED for (; t < taps - 1; t += 2) shared = best(shared, best(READ(t), READ(t + 1)));    \
        UNROLLED for (int r = n - 1; r >= 0; r--) results[r] = shared = best(shared, results[r]); \
        UNROLLED for (int r = 1; r < n; r++) {                                                    \
            after[r] = r > 1 ? best(after[r - 1], after[r]) : after[r];                           \
            results[r] = best(results[r], after[r]);                                              \
        }                                                                                         \
    }

/* `sizes` are the height and the row length of the input, then of the output. `before` is the
 * padding in rows and in elements. `gate` is explained in flat_filter.cl. */
kernel void flat(global T *restrict out, global const T *restrict x, global const T *restrict offset,
                 int4 sizes, int2 taps, int2 before, Divisor channels, Divisor runs, int tile_width,
                 Divisor tiles_across, Divisor tiles_down, int2 gate) {
    local Words tile[WORD_ROWS * QUADS + RUN * MAX_CHANNELS / 4]; /* a row's last run reads past its end */
    /* Each step asks, because PoCL miscompiles a return that skips the barriers. */
    const bool wanted = !gate.x || offset[gate.x] == gate.y;
    const int quad = get_local_id(0);
    index_t image = get_group_id(0);
    const int left = peel(&image, tiles_across) * tile_width;
    const int top = peel(&image, tiles_down) * 8;
    local Words *mine = tile + quad;

    const int slack = (left - before.y) & 3; /* the tile starts this much early, to align its reads */
    const int4 columns = left - before.y - slack + quad * 4 + (int4)(0, 1, 2, 3);
    const int length = sizes.y, upper = top - before.x, last_row = sizes.x - 1;
    global const T *pixels = x + image * sizes.x * length;
    Quad down[8];
#define ROW(r) ((index_t)clamp(upper + (r), 0, last_row) * length)
    const int column = clamp(columns.x, 0, max(length - 4, 0));
    if (!wanted) {
        UNROLLED for (int r = 0; r < 8; r++)
            down[r] = 0;
    } else if (length % 4 == 0 && upper >= 0 && upper + taps.x + 6 <= last_row) {
        global const T *first = pixels + ((index_t)upper * length + column);
#define READ_INSIDE(r) quad_of(((global const Elements *)first)[(r) * (length >> 2)])
        SLIDE(Quad, best_quad, READ_INSIDE, down, 8, taps.x, 6)
    } else if (length % 4 == 0) {
#define READ_ALIGNED(r) quad_of(*(global const Elements *)(pixels + (ROW(r) + column)))
        SLIDE(Quad, best_quad, READ_ALIGNED, down, 8, taps.x, 6)
    } else {
        const int4 at = clamp(columns, (int4)0, (int4)(length - 1));
#define ONE(r, which) pixels[ROW(r) + at.which]
#define READ_APART(r) quad_of(PACKED((Four)(ONE(r, x), ONE(r, y), ONE(r, z), ONE(r, w))))
        SLIDE(Quad, best_quad, READ_APART, down, 8, taps.x, 6)
    }
    const int4 inside = (columns >= 0) & (columns < length);
    UNROLLED for (int r = 0; r < 8; r += PER_WORD)
        mine[r / PER_WORD * QUADS] = inside ? words_of(down + r) : (Words)NEUTRAL;
    barrier(CLK_LOCAL_MEM_FENCE);

    const int step = CHANNELS ? CHANNELS : value_of(channels);
    local Word *words = (local Word *)tile;
    Word across[TURNS][RUN];
    int starts[TURNS];
    UNROLLED for (int turn = 0; turn < TURNS; turn++) {
        index_t row = turn * QUADS + quad, run = peel(&row, runs);
        const int channel = CHANNELS == 1 ? 0 : peel(&run, channels);
        starts[turn] = row * COLUMNS + run * RUN * step + channel;
        if (wanted && row < WORD_ROWS) {
            local const Word *first = words + starts[turn] + slack;
#define READ_WORD(r) first[(r) * step]
            SLIDE(Word, best, READ_WORD, across[turn], RUN, taps.y, 4)
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int turn = 0; turn < TURNS; turn++)
        if (wanted && starts[turn] < WORD_ROWS * COLUMNS) /* the host keeps every run inside its row */
            UNROLLED for (int r = 0; r < RUN; r++)
                words[starts[turn] + r * step] = across[turn][r];
    barrier(CLK_LOCAL_MEM_FENCE);

    const int room = wanted && quad * 4 < tile_width ? sizes.w - (left + quad * 4) : 0;
    const int rows = room > 0 ? min(8, sizes.z - top) : 0;
    const T added = offset[0];
    global T *target = out + ((image * sizes.z + top) * sizes.w + left + quad * 4);
    if (added == 0 && sizes.w % 4 == 0 && rows == 8) {
        global Elements *quads = (global Elements *)target;
        UNROLLED for (int r = 0; r < 8; r++)
            quads[r * (sizes.w >> 2)] = elements_of(mine[r / PER_WORD * QUADS], r % PER_WORD);
    } else {
        for (int r = 0; r < rows; r++, target += sizes.w) {
            const Elements e = elements_of(mine[r / PER_WORD * QUADS], r % PER_WORD);
            const Four four = APART(added == 0 ? e : raised(e, added));
            target[0] = four.x;
            if (room > 1)
                target[1] = four.y;
            if (room > 2)
                target[2] = four.z;
            if (room > 3)
                target[3] = four.w;
        }
    }
}
