/* The vocabulary of scalar.h in AVX-512 (F, BW, DQ and VL). */
#include <immintrin.h>

enum { VL = 16 };
typedef __m512 vf;
typedef __m512i vi;
typedef __mmask16 vm;

#define LOAD_64(p) _mm_loadl_epi64((const __m128i *)(p))
#define LOAD_128(p) _mm_loadu_si128((const __m128i *)(p))
#define QUAD(q) LOAD_128(BYTES(base) + at[(q) * step])
#define EVENS _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)

TK_INLINE vf vf_splat(float x) { return _mm512_set1_ps(x); }
TK_INLINE vf vf_load(const float *p) { return _mm512_loadu_ps(p); }
TK_INLINE void vf_store(float *p, vf v) { _mm512_storeu_ps(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return _mm512_add_ps(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return _mm512_sub_ps(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return _mm512_mul_ps(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return _mm512_div_ps(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
TK_INLINE vf vf_sqrt(vf a) { return _mm512_sqrt_ps(a); }
TK_INLINE vf vf_round(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_floor(vf a) { return _mm512_roundscale_ps(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
TK_INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b); }

TK_INLINE vm vf_lt(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
TK_INLINE vm vf_le(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
TK_INLINE vm vf_eq(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
TK_INLINE vm vf_unordered(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q); }
TK_INLINE vm vi_lt(vi a, vi b) { return _mm512_cmplt_epi32_mask(a, b); }
TK_INLINE vm vi_eq(vi a, vi b) { return _mm512_cmpeq_epi32_mask(a, b); }
TK_INLINE vm vm_and(vm a, vm b) { return _kand_mask16(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return _kor_mask16(a, b); }
TK_INLINE vm vm_not(vm a) { return _knot_mask16(a); }
TK_INLINE unsigned vm_bits(vm m) {
#if defined(__GNUC__) && !defined(__clang__)
    /* GCC 12 can join a comparison with this widening, spill only 16 bits of it, and read back 32 or 64. */
    __asm__("" : "+k"(m));
#endif
    return m;
}
TK_INLINE vf vf_select(vm m, vf a, vf b) { return _mm512_mask_blend_ps(m, b, a); }
TK_INLINE vf vf_keep(vm m, vf a) { return _mm512_maskz_mov_ps(m, a); }

TK_INLINE vi vf_bits(vf a) { return _mm512_castps_si512(a); }
TK_INLINE vf vf_from_bits(vi a) { return _mm512_castsi512_ps(a); }
TK_INLINE vf vf_from_int(vi a) { return _mm512_cvtepi32_ps(a); }
TK_INLINE vi vf_trunc_int(vf a) { return _mm512_cvttps_epi32(a); }
TK_INLINE vi vf_round_int(vf a) { return _mm512_cvtps_epi32(a); }

TK_INLINE vi vi_splat(int32_t x) { return _mm512_set1_epi32(x); }
TK_INLINE vi vi_load(const void *p) { return _mm512_loadu_si512(p); }
TK_INLINE void vi_store(void *p, vi v) { _mm512_storeu_si512(p, v); }
TK_INLINE vi vi_add(vi a, vi b) { return _mm512_add_epi32(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return _mm512_sub_epi32(a, b); }
TK_INLINE vi vi_mul(vi a, vi b) { return _mm512_mullo_epi32(a, b); }
TK_INLINE vi vi_max(vi a, vi b) { return _mm512_max_epi32(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return _mm512_and_si512(a, b); }
TK_INLINE vi vi_or(vi a, vi b) { return _mm512_or_si512(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return _mm512_xor_si512(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return _mm512_slli_epi32(a, (unsigned)n); }
TK_INLINE vi vi_shift_right(vi a, int n) { return _mm512_srli_epi32(a, (unsigned)n); }

TK_INLINE vi vi_max_u8(vi a, vi b) { return _mm512_max_epu8(a, b); }
TK_INLINE vi vi_min_u8(vi a, vi b) { return _mm512_min_epu8(a, b); }
TK_INLINE vi vi_add_sat_u8(vi a, vi b) { return _mm512_adds_epu8(a, b); }
TK_INLINE vi vi_max_u16(vi a, vi b) { return _mm512_max_epu16(a, b); }
TK_INLINE vi vi_min_u16(vi a, vi b) { return _mm512_min_epu16(a, b); }
TK_INLINE vi vi_add_sat_u16(vi a, vi b) { return _mm512_adds_epu16(a, b); }
TK_INLINE vi vi_dot_i16(vi a, vi b) { return _mm512_madd_epi16(a, b); }
TK_INLINE vi vi_dot_u8(vi a, vi weights) { return _mm512_maddubs_epi16(a, weights); }
TK_INLINE vi vi_narrow_u16(vi a, vi b) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), _mm512_packus_epi16(a, b));
}
TK_INLINE vi vi_load_triples(const void *p) {
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12), vi_load(p));
}
TK_INLINE vi vi_zip(vi a, vi b, int half) {
    const vi first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_epi32(a, vi_add(first, vi_splat(8 * half)), b);
}

TK_INLINE vi vi_load_u8(const uint8_t *p) { return _mm512_cvtepu8_epi32(LOAD_128(p)); }
TK_INLINE vi vi_load_u16(const uint16_t *p) { return _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)p)); }
TK_INLINE vi vi_quad_pack_u8(vi a, vi b, vi c, vi d) {
    return _mm512_packus_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
}
TK_INLINE vi vi_pack_u8(vi a, vi b, vi c, vi d) {
    const vi order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_permutexvar_epi32(order, vi_quad_pack_u8(a, b, c, d));
}
TK_INLINE void vi_store_u8(uint8_t *p, vi v) {
    _mm_storeu_si128((__m128i *)p, _mm512_cvtusepi32_epi8(_mm512_max_epi32(v, vi_splat(0))));
}
TK_INLINE void vi_store_u16(uint16_t *p, vi v) {
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtusepi32_epi16(_mm512_max_epi32(v, vi_splat(0))));
}

TK_INLINE vf vf_evens(vf a, vf b) { return _mm512_permutex2var_ps(a, EVENS, b); }
TK_INLINE vf vf_odds(vf a, vf b) { return _mm512_permutex2var_ps(a, vi_add(EVENS, vi_splat(1)), b); }

TK_INLINE vi vi_gather(const void *base, const int32_t *at) { return _mm512_i32gather_epi32(vi_load(at), base, 1); }
/* Quad q holds the pairs at at[4 * q] and at[4 * q + 1]. Broadcasts and blends: the gather instruction takes
 * twice as long on patched Intel CPUs. */
TK_INLINE vf two_pairs_per_quad(const void *base, const int32_t *at) {
    vi v[4];
    TK_UNROLL for (int q = 0; q < 4; q++, at += 4)
        v[q] = _mm512_mask_broadcastq_epi64(_mm512_broadcastq_epi64(LOAD_64(BYTES(base) + at[0])), 0xAA,
                                            LOAD_64(BYTES(base) + at[1]));
    return vf_from_bits(_mm512_mask_blend_epi64(0xF0, _mm512_mask_blend_epi64(0xCC, v[0], v[1]),
                                                _mm512_mask_blend_epi64(0xCC, v[2], v[3])));
}
TK_INLINE void vi_gather_pairs(const void *base, const int32_t *at, vi *first, vi *second) {
    const vf a = two_pairs_per_quad(base, at), b = two_pairs_per_quad(base, at + 2);
    *first = vf_bits(_mm512_shuffle_ps(a, b, 0x88));
    *second = vf_bits(_mm512_shuffle_ps(a, b, 0xDD));
}
TK_INLINE vi vi_gather_quads(const void *base, const int32_t *at, int step) {
    const vi low = _mm512_inserti32x4(_mm512_castsi128_si512(QUAD(0)), QUAD(1), 1);
    return _mm512_inserti32x4(_mm512_inserti32x4(low, QUAD(2), 2), QUAD(3), 3);
}
TK_INLINE vi vi_quad_splat(const void *p) { return _mm512_broadcast_i32x4(LOAD_128(p)); }
TK_INLINE void vi_store_quad(void *p, vi v, int quad) {
    const __m256i half = quad < 2 ? _mm512_castsi512_si256(v) : _mm512_extracti32x8_epi32(v, 1);
    _mm_storeu_si128((__m128i *)p, quad % 2 ? _mm256_extracti128_si256(half, 1) : _mm256_castsi256_si128(half));
}

TK_INLINE vi vi_quad_shuffle(vi a, vi pick) { return _mm512_shuffle_epi8(a, pick); }
TK_INLINE vf vf_quad_lane(vf a, int lane) {
    return lane == 0 ? _mm512_shuffle_ps(a, a, 0x00) : lane == 1 ? _mm512_shuffle_ps(a, a, 0x55)
         : lane == 2 ? _mm512_shuffle_ps(a, a, 0xAA) : _mm512_shuffle_ps(a, a, 0xFF);
}
TK_INLINE vi vi_quad_zip_low(vi a, vi b) { return _mm512_unpacklo_epi32(a, b); }
TK_INLINE vi vi_quad_zip_high(vi a, vi b) { return _mm512_unpackhi_epi32(a, b); }

TK_INLINE void vi_stream(void *p, vi v) { _mm512_stream_si512((vi *)p, v); }
TK_INLINE void tk_stream_fence(void) { _mm_sfence(); }
TK_INLINE void tk_prefetch(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T0); }
TK_INLINE void tk_prefetch_far(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T1); }

#define TK_HAS_PICK
TK_INLINE vf vf_pick(vf a, vf b, vi at) { return _mm512_permutex2var_ps(a, at, b); }
TK_INLINE vi vi_permute(vi a, vi at) { return _mm512_permutexvar_epi32(at, a); }

#define TK_HAS_MASKED_MEMORY
TK_INLINE vf vf_load_n(const float *p, i64 n) { return _mm512_maskz_loadu_ps((vm)((1u << n) - 1), p); }
TK_INLINE void vf_store_n(float *p, vf v, i64 n) { _mm512_mask_storeu_ps(p, (vm)((1u << n) - 1), v); }

#undef LOAD_64
#undef LOAD_128
#undef QUAD
#undef EVENS
