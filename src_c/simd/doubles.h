/* The arithmetic words of scalar.h, with doubles in vf and int64s in vi. VL is 1, 2, 4 or 8.
 * vf_from_int takes lanes below 2^51 in size. */
#ifndef TK_DOUBLES_H
#define TK_DOUBLES_H

#include <math.h>
#include <string.h>

#include "common.h"

#if defined(TK_ISA_avx512)
#include <immintrin.h>

enum { VL = 8 };
typedef __m512d vf;
typedef __m512i vi;
typedef __mmask8 vm;

TK_INLINE vf vf_splat(double x) { return _mm512_set1_pd(x); }
TK_INLINE vf vf_load(const double *p) { return _mm512_loadu_pd(p); }
TK_INLINE void vf_store(double *p, vf v) { _mm512_storeu_pd(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return _mm512_add_pd(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return _mm512_sub_pd(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return _mm512_mul_pd(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return _mm512_div_pd(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_pd(a, b, c); }
TK_INLINE vf vf_sqrt(vf a) { return _mm512_sqrt_pd(a); }
TK_INLINE vf vf_round(vf a) { return _mm512_roundscale_pd(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_floor(vf a) { return _mm512_roundscale_pd(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_min(vf a, vf b) { return _mm512_min_pd(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return _mm512_mask_min_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return _mm512_mask_max_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b); }

TK_INLINE vm vf_lt(vf a, vf b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
TK_INLINE vm vf_le(vf a, vf b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
TK_INLINE vm vf_eq(vf a, vf b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
TK_INLINE vm vf_isnan(vf a) { return _mm512_cmp_pd_mask(a, a, _CMP_UNORD_Q); }
TK_INLINE vm vi_lt(vi a, vi b) { return _mm512_cmplt_epi64_mask(a, b); }
TK_INLINE vm vi_eq(vi a, vi b) { return _mm512_cmpeq_epi64_mask(a, b); }
TK_INLINE vm vm_and(vm a, vm b) { return _kand_mask8(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return _kor_mask8(a, b); }
TK_INLINE vm vm_not(vm a) { return _knot_mask8(a); }
TK_INLINE unsigned vm_bits(vm m) {
#if defined(__GNUC__) && !defined(__clang__)
    __asm__("" : "+k"(m)); /* as in avx512.h */
#endif
    return m;
}
TK_INLINE vf vf_select(vm m, vf a, vf b) { return _mm512_mask_blend_pd(m, b, a); }
TK_INLINE vf vf_keep(vm m, vf a) { return _mm512_maskz_mov_pd(m, a); }

TK_INLINE vi vf_bits(vf a) { return _mm512_castpd_si512(a); }
TK_INLINE vf vf_from_bits(vi a) { return _mm512_castsi512_pd(a); }
TK_INLINE vi vi_splat(i64 x) { return _mm512_set1_epi64(x); }
TK_INLINE vi vi_add(vi a, vi b) { return _mm512_add_epi64(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return _mm512_sub_epi64(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return _mm512_and_si512(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return _mm512_xor_si512(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return _mm512_slli_epi64(a, (unsigned)n); }
TK_INLINE vi vi_shift_right(vi a, int n) { return _mm512_srli_epi64(a, (unsigned)n); }
TK_INLINE void vi_stream(void *p, vi v) { _mm512_stream_si512((vi *)p, v); }

#elif defined(TK_ISA_avx2)
#include <immintrin.h>

enum { VL = 4 };
typedef __m256d vf;
typedef __m256i vi;
typedef __m256d vm;

TK_INLINE vf vf_splat(double x) { return _mm256_set1_pd(x); }
TK_INLINE vf vf_load(const double *p) { return _mm256_loadu_pd(p); }
TK_INLINE void vf_store(double *p, vf v) { _mm256_storeu_pd(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return _mm256_add_pd(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return _mm256_sub_pd(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return _mm256_mul_pd(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return _mm256_div_pd(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_pd(a, b, c); }
TK_INLINE vf vf_sqrt(vf a) { return _mm256_sqrt_pd(a); }
TK_INLINE vf vf_round(vf a) { return _mm256_round_pd(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_floor(vf a) { return _mm256_floor_pd(a); }
TK_INLINE vf vf_min(vf a, vf b) { return _mm256_min_pd(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return _mm256_or_pd(_mm256_min_pd(a, b), _mm256_cmp_pd(a, a, _CMP_UNORD_Q)); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return _mm256_or_pd(_mm256_max_pd(a, b), _mm256_cmp_pd(a, a, _CMP_UNORD_Q)); }

TK_INLINE vm vf_lt(vf a, vf b) { return _mm256_cmp_pd(a, b, _CMP_LT_OQ); }
TK_INLINE vm vf_le(vf a, vf b) { return _mm256_cmp_pd(a, b, _CMP_LE_OQ); }
TK_INLINE vm vf_eq(vf a, vf b) { return _mm256_cmp_pd(a, b, _CMP_EQ_OQ); }
TK_INLINE vm vf_isnan(vf a) { return _mm256_cmp_pd(a, a, _CMP_UNORD_Q); }
TK_INLINE vm vi_lt(vi a, vi b) { return _mm256_castsi256_pd(_mm256_cmpgt_epi64(b, a)); }
TK_INLINE vm vi_eq(vi a, vi b) { return _mm256_castsi256_pd(_mm256_cmpeq_epi64(a, b)); }
TK_INLINE vm vm_and(vm a, vm b) { return _mm256_and_pd(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return _mm256_or_pd(a, b); }
TK_INLINE vm vm_not(vm a) { return _mm256_xor_pd(a, _mm256_castsi256_pd(_mm256_set1_epi32(-1))); }
TK_INLINE unsigned vm_bits(vm m) { return (unsigned)_mm256_movemask_pd(m); }
TK_INLINE vf vf_select(vm m, vf a, vf b) { return _mm256_blendv_pd(b, a, m); }
TK_INLINE vf vf_keep(vm m, vf a) { return _mm256_and_pd(m, a); }

TK_INLINE vi vf_bits(vf a) { return _mm256_castpd_si256(a); }
TK_INLINE vf vf_from_bits(vi a) { return _mm256_castsi256_pd(a); }
TK_INLINE vi vi_splat(i64 x) { return _mm256_set1_epi64x(x); }
TK_INLINE vi vi_add(vi a, vi b) { return _mm256_add_epi64(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return _mm256_sub_epi64(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return _mm256_and_si256(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return _mm256_xor_si256(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return _mm256_slli_epi64(a, n); }
TK_INLINE vi vi_shift_right(vi a, int n) { return _mm256_srli_epi64(a, n); }
TK_INLINE void vi_stream(void *p, vi v) { _mm256_stream_si256((vi *)p, v); }

#elif defined(TK_ISA_neon)
#include <arm_neon.h>

enum { VL = 2 };
typedef float64x2_t vf;
typedef uint64x2_t vi;
typedef uint64x2_t vm;

TK_INLINE vf vf_splat(double x) { return vdupq_n_f64(x); }
TK_INLINE vf vf_load(const double *p) { return vld1q_f64(p); }
TK_INLINE void vf_store(double *p, vf v) { vst1q_f64(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return vaddq_f64(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return vsubq_f64(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return vmulq_f64(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return vdivq_f64(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f64(c, a, b); }
TK_INLINE vf vf_sqrt(vf a) { return vsqrtq_f64(a); }
TK_INLINE vf vf_round(vf a) { return vrndnq_f64(a); }
TK_INLINE vf vf_floor(vf a) { return vrndmq_f64(a); }
TK_INLINE vf vf_min(vf a, vf b) { return vminq_f64(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return vminq_f64(a, b); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return vmaxq_f64(a, b); }

TK_INLINE vi vi_splat(i64 x) { return vdupq_n_u64((uint64_t)x); }
TK_INLINE vm vf_lt(vf a, vf b) { return vcltq_f64(a, b); }
TK_INLINE vm vf_le(vf a, vf b) { return vcleq_f64(a, b); }
TK_INLINE vm vf_eq(vf a, vf b) { return vceqq_f64(a, b); }
TK_INLINE vm vi_lt(vi a, vi b) { return vcltq_s64(vreinterpretq_s64_u64(a), vreinterpretq_s64_u64(b)); }
TK_INLINE vm vi_eq(vi a, vi b) { return vceqq_u64(a, b); }
TK_INLINE vm vm_and(vm a, vm b) { return vandq_u64(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return vorrq_u64(a, b); }
TK_INLINE vm vm_not(vm a) { return veorq_u64(a, vi_splat(-1)); }
TK_INLINE vm vf_isnan(vf a) { return vm_not(vf_eq(a, a)); }
TK_INLINE unsigned vm_bits(vm m) { return (unsigned)((vgetq_lane_u64(m, 0) & 1) | (vgetq_lane_u64(m, 1) & 2)); }
TK_INLINE vi vf_bits(vf a) { return vreinterpretq_u64_f64(a); }
TK_INLINE vf vf_from_bits(vi a) { return vreinterpretq_f64_u64(a); }
TK_INLINE vf vf_select(vm m, vf a, vf b) { return vbslq_f64(m, a, b); }
TK_INLINE vf vf_keep(vm m, vf a) { return vf_from_bits(vandq_u64(m, vf_bits(a))); }

TK_INLINE vi vi_add(vi a, vi b) { return vaddq_u64(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return vsubq_u64(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return vandq_u64(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return veorq_u64(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return vshlq_u64(a, vdupq_n_s64(n)); }
TK_INLINE vi vi_shift_right(vi a, int n) { return vshlq_u64(a, vdupq_n_s64(-n)); }
TK_INLINE void vi_stream(void *p, vi v) { vf_store((double *)p, vf_from_bits(v)); }

#else /* SSE2 too: without rounding, blends and 64-bit comparisons, a second lane gains little */
enum { VL = 1 };
typedef double vf;
typedef uint64_t vi;
typedef unsigned vm;

TK_INLINE vf vf_splat(double x) { return x; }
TK_INLINE vf vf_load(const double *p) { return *p; }
TK_INLINE void vf_store(double *p, vf v) { *p = v; }
TK_INLINE vf vf_add(vf a, vf b) { return a + b; }
TK_INLINE vf vf_sub(vf a, vf b) { return a - b; }
TK_INLINE vf vf_mul(vf a, vf b) { return a * b; }
TK_INLINE vf vf_div(vf a, vf b) { return a / b; }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
TK_INLINE vf vf_sqrt(vf a) { return sqrt(a); }
TK_INLINE vf vf_round(vf a) { return rint(a); }
TK_INLINE vf vf_floor(vf a) { return floor(a); }
TK_INLINE vf vf_min(vf a, vf b) { return a < b ? a : b; }
TK_INLINE vf vf_min_nan(vf a, vf b) { return a < b || a != a ? a : b; }
TK_INLINE vf vf_max_nan(vf a, vf b) { return a > b || a != a ? a : b; }

TK_INLINE vm vf_lt(vf a, vf b) { return a < b; }
TK_INLINE vm vf_le(vf a, vf b) { return a <= b; }
TK_INLINE vm vf_eq(vf a, vf b) { return a == b; }
TK_INLINE vm vf_isnan(vf a) { return a != a; }
TK_INLINE vm vi_lt(vi a, vi b) { return (i64)a < (i64)b; }
TK_INLINE vm vi_eq(vi a, vi b) { return a == b; }
TK_INLINE vm vm_and(vm a, vm b) { return a & b; }
TK_INLINE vm vm_or(vm a, vm b) { return a | b; }
TK_INLINE vm vm_not(vm a) { return a ^ 1; }
TK_INLINE unsigned vm_bits(vm m) { return m; }
TK_INLINE vf vf_select(vm m, vf a, vf b) { return m ? a : b; }
TK_INLINE vf vf_keep(vm m, vf a) { return m ? a : 0; }

TK_INLINE vi vf_bits(vf a) { vi r; memcpy(&r, &a, sizeof r); return r; }
TK_INLINE vf vf_from_bits(vi a) { vf r; memcpy(&r, &a, sizeof r); return r; }
TK_INLINE vi vi_splat(i64 x) { return (vi)x; }
TK_INLINE vi vi_add(vi a, vi b) { return a + b; }
TK_INLINE vi vi_sub(vi a, vi b) { return a - b; }
TK_INLINE vi vi_and(vi a, vi b) { return a & b; }
TK_INLINE vi vi_xor(vi a, vi b) { return a ^ b; }
TK_INLINE vi vi_shift_left(vi a, int n) { return a << n; }
TK_INLINE vi vi_shift_right(vi a, int n) { return a >> n; }
TK_INLINE void vi_stream(void *p, vi v) { vf_store((double *)p, vf_from_bits(v)); }
#endif

TK_INLINE vf vf_abs(vf a) { return vf_from_bits(vi_and(vf_bits(a), vi_splat(INT64_MAX))); }
TK_INLINE vf vf_neg(vf a) { return vf_from_bits(vi_xor(vf_bits(a), vi_splat(INT64_MIN))); }
TK_INLINE vi vi_select(vm m, vi a, vi b) { return vf_bits(vf_select(m, vf_from_bits(a), vf_from_bits(b))); }
TK_INLINE int vm_all(vm m) { return vm_bits(m) == (1u << VL) - 1; }
TK_INLINE vf vf_from_int(vi a) {
    const vf shift = vf_splat(0x1.8p52);
    return vf_sub(vf_from_bits(vi_add(a, vf_bits(shift))), shift);
}

#endif
