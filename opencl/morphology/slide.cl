/* For rectangle.cl, which includes it once for each direction. It defines the function SLIDE:
 * results[r] is the BEST of READ(source, r) to READ(source, r + taps - 1), for r below RESULTS.
 * What all of them share is read BATCH at a time. */

INLINE void SLIDE(VALUE *results, SOURCE source, int taps) {
    if (taps < RESULTS) {
        UNROLLED for (int r = 0; r < RESULTS; r++)
            results[r] = READ(source, r);
        ROLLED for (int t = 1; t < taps; t++)
            UNROLLED for (int r = 0; r < RESULTS; r++)
                results[r] = BEST(results[r], READ(source, r + t));
        return;
    }
    VALUE after[RESULTS];
    UNROLLED for (int r = 0; r < RESULTS; r++) {
        results[r] = READ(source, r);
        after[r] = READ(source, taps - 1 + r);
    }
    VALUE shared = after[0];
    int t = RESULTS;
    ROLLED for (; t + BATCH <= taps; t += BATCH)
        UNROLLED for (int r = 0; r < BATCH; r++)
            shared = BEST(shared, READ(source, t + r));
    ROLLED for (; t < taps - 1; t += 2)
        shared = BEST(shared, BEST(READ(source, t), READ(source, t + 1)));
    UNROLLED for (int r = RESULTS - 1; r >= 0; r--)
        results[r] = shared = BEST(shared, results[r]);
    UNROLLED for (int r = 1; r < RESULTS; r++) {
        after[r] = r > 1 ? BEST(after[r - 1], after[r]) : after[r];
        results[r] = BEST(results[r], after[r]);
    }
}

#undef SLIDE
#undef VALUE
#undef SOURCE
#undef READ
#undef BEST
#undef RESULTS
#undef BATCH
