/* float16, to and from the lanes of a vector. A function that uses these is marked WITH_HALVES. */
#ifndef TK_HALVES_H
#define TK_HALVES_H

#include "kernels/shared/vmath.h"

#if defined(TK_ISA_avx2) && defined(__GNUC__)
#define WITH_HALVES __attribute__((target("f16c")))
#else
#define WITH_HALVES
#endif

#if defined(TK_ISA_avx512)
TK_INLINE vf widen_f16(const uint16_t *x) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)x)); }
TK_INLINE void store_f16(uint16_t *out, vf value) { _mm256_storeu_si256((__m256i *)out, _mm512_cvtps_ph(value, 0)); }
#elif defined(TK_ISA_avx2)
WITH_HALVES TK_INLINE vf widen_f16(const uint16_t *x) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)x)); }
WITH_HALVES TK_INLINE void store_f16(uint16_t *out, vf value) { _mm_storeu_si128((__m128i *)out, _mm256_cvtps_ph(value, 0)); }
#else /* these are long, so the compiler may choose to call them */
static inline vf widen_f16(const uint16_t *x) {
    const vi bits = vi_load_u16(x), size = vi_and(bits, vi_splat(0x7FFF)), moved = vi_shift_left(size, 13);
    const vi normal = vi_add(moved, vi_select(vi_lt(size, vi_splat(0x7C00)), vi_splat(112 << 23), vi_splat(224 << 23)));
    const vf y = vf_select(vi_lt(size, vi_splat(0x400)), vf_mul(vf_from_int(size), K(0x1p-24f)), vf_from_bits(normal));
    return flip_sign(y, vf_from_bits(vi_shift_left(bits, 16)));
}

/* Rounds to the nearest, and ties to even. Adding a half leaves a subnormal's bits at the end of a float. */
static inline void store_f16(uint16_t *out, vf value) {
    const vf size = at_most(vf_abs(value), 65536);
    const vi odd = vi_and(vi_shift_right(vf_bits(size), 13), vi_splat(1));
    const vi normal = vi_shift_right(vi_add(vi_add(vf_bits(size), vi_splat(0xFFF - (112 << 23))), odd), 13);
    const vi subnormal = vi_sub(vf_bits(vf_add(size, K(0.5f))), vf_bits(K(0.5f)));
    const vi bits = vi_select(vf_isnan(value), vi_splat(0x7E00), vi_select(vf_lt(size, K(0x1p-14f)), subnormal, normal));
    vi_store_u16(out, vi_or(bits, vi_and(vi_shift_right(vf_bits(value), 16), vi_splat(0x8000))));
}
#endif

#endif
