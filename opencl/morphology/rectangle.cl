/* The maximum, or with MINIMUM the minimum, over a rectangle at stride 1, plus `offset[0]`.
 *
 * A group makes a tile in one pass: down the columns from global memory into local memory, across
 * the rows there, and out. Neighbouring results share most of their window, so a run of them costs
 * about three comparisons each plus one pass over the window (van Herk; Gil and Werman).
 *
 * A row is taken as width * channels elements, of which a tile reads COLUMNS and writes
 * `tile_width`. An item has a Quad, four elements side by side, in ROWS rows. Integers (BITS is 8 or
 * 16) are held two to a Word: neighbours in a row on the way down, and in a column on the way across.
 * Every window must touch the image. Then repeating its first and last rows is the same as padding.
 * Along a row it makes RUN results at a time. */

#include "shared/bytes.cl"
#include "shared/gate.cl"
#include "shared/prefetch.cl"

#define QUADS (COLUMNS / 4) /* the items of a group */
#define PITCH (COLUMNS + RUN / 8 * 16) /* 16 long runs fill a row, and the next 16 then get the other banks */
#define MAX_RUNS (COLUMNS / RUN) /* in a row of a tile */
#define PER_WORD (BITS == 32 ? 1 : 2)
#define WORD_ROWS (ROWS / PER_WORD)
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
INLINE Elements add_offset(Elements e, T offset) { return e + offset; }
#else
typedef uint Word;
typedef uint4 Words;
typedef uint2 Quad; /* elements 0 and 2, then 1 and 3 */
#if SIGNED
#define HALVES ".s16x2"
#define AS_HALVES as_short2
#define NEUTRAL (MINIMUM ? 0x7FFF7FFFu : 0x80008000u)
#else
#define HALVES ".u16x2"
#define AS_HALVES as_ushort2
#define NEUTRAL (MINIMUM ? UINT_MAX : 0)
#endif

INLINE Word best(Word a, Word b) {
#if NVIDIA_SM >= 90
    asm(BETTER HALVES " %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    return as_uint(MINIMUM ? min(AS_HALVES(a), AS_HALVES(b)) : max(AS_HALVES(a), AS_HALVES(b)));
#endif
}

INLINE Quad best_quad(Quad a, Quad b) { return (Quad)(best(a.x, b.x), best(a.y, b.y)); }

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

INLINE Elements add_offset(Elements e, T offset) { return PACKED(add_sat(APART(e), (Four)offset)); }
#endif

/* An item's four columns of the image. The faster ways to read them need more of the tile. */
enum { UNALIGNED, ALIGNED, ALIGNED_AND_INSIDE };

typedef struct {
    int how;
    global const T *pixels;
    int top, last_row, length;
    int4 columns; /* an aligned read needs only the first */
} Columns;

INLINE Quad read_quad(const Columns *c, int r) {
    if (c->how == ALIGNED_AND_INSIDE) {
        global const T *first = c->pixels + ((index_t)c->top * c->length + c->columns.s0);
        return quad_of(((global const Elements *)first)[r * (c->length >> 2)]);
    }
    const index_t row = (index_t)clamp(c->top + r, 0, c->last_row) * c->length;
    if (c->how == ALIGNED)
        return quad_of(*(global const Elements *)(c->pixels + (row + c->columns.s0)));
    return quad_of(PACKED((Four)(c->pixels[row + c->columns.s0], c->pixels[row + c->columns.s1],
                                 c->pixels[row + c->columns.s2], c->pixels[row + c->columns.s3])));
}

#define SLIDE slide_down
#define VALUE Quad
#define SOURCE const Columns *
#define READ read_quad
#define BEST best_quad
#define RESULTS ROWS
#define BATCH 6
#include "morphology/slide.cl"

/* One channel of a row of the tile. */
typedef struct {
    local const Word *first;
    int step;
} Row;

INLINE Word read_word(const Row *row, int r) { return row->first[r * row->step]; }

#define SLIDE slide_across
#define VALUE Word
#define SOURCE const Row *
#define READ read_word
#define BEST best
#define RESULTS RUN
#define BATCH 4
#include "morphology/slide.cl"

/* Along x, the sizes and the padding `before` count elements, and `taps` pixels. */
kernel void flat(global T *restrict out, global const T *restrict x, global const T *restrict offset, Axes2 size,
                 Axes2 out_size, Axes2 taps, Axes2 before, Divisor channels, Divisor runs, int tile_width,
                 Divisor tiles_across, Divisor tiles_down, Gate gate, Prefetch ahead) {
    local Words tile[WORD_ROWS * PITCH / 4 + RUN * MAX_CHANNELS / 4]; /* a row's last run reads past its end */
    /* Each step asks, because PoCL miscompiles a return that skips the barriers. */
    const bool wanted = IS_OPEN(gate, offset);
    if (BITS < 32 && wanted) /* floats keep enough bytes in flight */
        fetch_ahead(x, ahead);
    const int quad = get_local_id(0);
    index_t image = get_group_id(0);
    const int left = divmod(&image, tiles_across) * tile_width;
    const int top = divmod(&image, tiles_down) * ROWS;
    local Words *mine = tile + quad;

    const int slack = (left - before.x) & 3; /* the tile starts this much early, to align its reads */
    const int4 columns = left - before.x - slack + quad * 4 + (int4)(0, 1, 2, 3);
    const int length = size.x, upper = top - before.y, last_row = size.y - 1;
    global const T *pixels = x + image * size.y * length;
    const int4 aligned = clamp(columns.s0, 0, max(length - 4, 0));
    Quad down[ROWS];
    if (!wanted) {
        UNROLLED for (int r = 0; r < ROWS; r++)
            down[r] = 0;
    } else if (length % 4 == 0 && upper >= 0 && upper + taps.y + ROWS - 2 <= last_row) {
        const Columns source = {ALIGNED_AND_INSIDE, pixels, upper, last_row, length, aligned};
        slide_down(down, &source, taps.y);
    } else if (length % 4 == 0) {
        const Columns source = {ALIGNED, pixels, upper, last_row, length, aligned};
        slide_down(down, &source, taps.y);
    } else {
        const int4 clamped = clamp(columns, (int4)0, (int4)(length - 1));
        const Columns source = {UNALIGNED, pixels, upper, last_row, length, clamped};
        slide_down(down, &source, taps.y);
    }
    const int4 inside = (columns >= 0) & (columns < length);
    UNROLLED for (int r = 0; r < ROWS; r += PER_WORD)
        mine[r / PER_WORD * (PITCH / 4)] = inside ? words_of(down + r) : (Words)NEUTRAL;
    barrier(CLK_LOCAL_MEM_FENCE);

    const int step = CHANNELS ? CHANNELS : value_of(channels);
    local Word *words = (local Word *)tile;
    Word across[TURNS][RUN];
    int starts[TURNS];
    UNROLLED for (int turn = 0; turn < TURNS; turn++) {
        index_t row = turn * QUADS + quad, run = divmod(&row, runs);
        const int channel = CHANNELS == 1 ? 0 : divmod(&run, channels);
        starts[turn] = row * PITCH + run * RUN * step + channel;
        if (wanted && row < WORD_ROWS) {
            const Row source = {words + starts[turn] + slack, step};
            slide_across(across[turn], &source, taps.x);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int turn = 0; turn < TURNS; turn++)
        if (wanted && starts[turn] < WORD_ROWS * PITCH) /* the host keeps every run inside its row */
            UNROLLED for (int r = 0; r < RUN; r++)
                words[starts[turn] + r * step] = across[turn][r];
    barrier(CLK_LOCAL_MEM_FENCE);

    const int room = wanted && quad * 4 < tile_width ? out_size.x - (left + quad * 4) : 0;
    const int rows = room > 0 ? min(ROWS, out_size.y - top) : 0;
    const T added = offset[0];
    global T *target = out + ((image * out_size.y + top) * out_size.x + left + quad * 4);
    if (added == 0 && out_size.x % 4 == 0 && rows == ROWS) {
        global Elements *quads = (global Elements *)target;
        UNROLLED for (int r = 0; r < ROWS; r++)
            quads[r * (out_size.x >> 2)] = elements_of(mine[r / PER_WORD * (PITCH / 4)], r % PER_WORD);
    } else {
        for (int r = 0; r < rows; r++, target += out_size.x) {
            const Elements e = elements_of(mine[r / PER_WORD * (PITCH / 4)], r % PER_WORD);
            const Four four = APART(added == 0 ? e : add_offset(e, added));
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
