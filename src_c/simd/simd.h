/* The vector vocabulary that kernels are written in. TK_ISA picks the header that implements it;
 * scalar.h spells each word out in plain C and is the one to read.
 *
 *   vf   VL floats          vi   VL int32s, or the same bits as bytes or 16-bit lanes
 *   vm   a mask of VL lanes
 *
 * VL is 4, 8 or 16. A vector is made of QUADS runs of four lanes, and words with "quad" in their
 * name act on each run alone. No load or store needs alignment. vf_fma rounds once or twice,
 * depending on the target. vf_min and vf_max keep a NaN in their second operand, and may lose one in the first:
 * use vf_max_nan. */
#ifndef TK_SIMD_H
#define TK_SIMD_H

#include <math.h>
#include <string.h>

#include "common.h"

TK_INLINE int32_t read_i32(const void *p) {
    int32_t value;
    memcpy(&value, p, sizeof value);
    return value;
}

TK_INLINE void write_i32(void *p, int32_t value) { memcpy(p, &value, sizeof value); }

#define BYTES(p) ((const char *)(p))

#if defined(TK_ISA_avx512)
#include "avx512.h"
#elif defined(TK_ISA_avx2)
#include "avx2.h"
#elif defined(TK_ISA_sse2)
#include "sse2.h"
#elif defined(TK_ISA_neon)
#include "neon.h"
#else
#include "scalar.h"
#endif

enum { QUADS = VL / 4, VBYTES = VL * 4 };

/* Whether vi_quad_shuffle is one instruction. */
#if defined(TK_ISA_avx512) || defined(TK_ISA_avx2) || defined(TK_ISA_neon)
enum { QUICK_SHUFFLE = 1 };
#else
enum { QUICK_SHUFFLE = 0 };
#endif

#ifndef TK_HAS_MASKED_MEMORY
/* The first n <= VL lanes. The other lanes load as 0, and their memory is not touched. */
TK_INLINE vf vf_load_n(const float *p, i64 n) {
    float lanes[VL] = {0};
    for (i64 i = 0; i < n && i < VL; i++) lanes[i] = p[i];
    return vf_load(lanes);
}

TK_INLINE void vf_store_n(float *p, vf v, i64 n) {
    float lanes[VL];
    vf_store(lanes, v);
    for (i64 i = 0; i < n && i < VL; i++) p[i] = lanes[i];
}
#endif

#ifndef TK_HAS_PICK
/* Lane i is lane at[i] < 2 * VL of a followed by b. */
TK_INLINE vf vf_pick(vf a, vf b, vi at) {
    float both[2 * VL], lanes[VL];
    int32_t places[VL];
    vf_store(both, a), vf_store(both + VL, b), vi_store(places, at);
    for (int i = 0; i < VL; i++) lanes[i] = both[places[i] & (2 * VL - 1)];
    return vf_load(lanes);
}

/* Lane i is lane at[i] % VL of a. */
TK_INLINE vi vi_permute(vi a, vi at) { return vf_bits(vf_pick(vf_from_bits(a), vf_from_bits(a), at)); }
#endif

TK_INLINE vf vf_zero(void) { return vf_splat(0); }
TK_INLINE vi vi_iota(void) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(lanes);
}
TK_INLINE vf vf_iota(void) { return vf_from_int(vi_iota()); }
TK_INLINE vf vf_abs(vf a) { return vf_from_bits(vi_and(vf_bits(a), vi_splat(INT32_MAX))); }
TK_INLINE vf vf_neg(vf a) { return vf_from_bits(vi_xor(vf_bits(a), vi_splat(INT32_MIN))); }
TK_INLINE vf vf_lerp(vf a, vf b, vf t) { return vf_fma(vf_sub(b, a), t, a); }
TK_INLINE vm vf_isnan(vf a) { return vf_unordered(a, a); }
TK_INLINE vi vi_select(vm m, vi a, vi b) { return vf_bits(vf_select(m, vf_from_bits(a), vf_from_bits(b))); }
TK_INLINE int vm_any(vm m) { return vm_bits(m) != 0; }
TK_INLINE int vm_all(vm m) { return vm_bits(m) == (1u << VL) - 1; }
TK_INLINE vm vm_first(i64 n) { return vi_lt(vi_iota(), vi_splat((int32_t)tk_min(n, VL))); }

/* The sum of the lanes, always in the same order. */
TK_INLINE float vf_sum(vf v) {
    float lanes[VL];
    vf_store(lanes, v);
    for (int half = VL / 2; half; half /= 2)
        for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

/* Swaps the rows and columns of the 4x4 matrix that each quad of v[0..3] forms. */
TK_INLINE void vi_quad_transpose(vi v[4]) {
    const vi a = vi_quad_zip_low(v[0], v[2]), b = vi_quad_zip_low(v[1], v[3]);
    const vi c = vi_quad_zip_high(v[0], v[2]), d = vi_quad_zip_high(v[1], v[3]);
    v[0] = vi_quad_zip_low(a, b), v[1] = vi_quad_zip_high(a, b);
    v[2] = vi_quad_zip_low(c, d), v[3] = vi_quad_zip_high(c, d);
}

#endif
