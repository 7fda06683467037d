/* The vocabulary of scalar.h in AVX2 with FMA. */
#include <immintrin.h>

enum { VL = 8 };
typedef __m256 vf;
typedef __m256i vi;
typedef __m256 vm;

#define LOAD_64(p) _mm_loadl_epi64((const __m128i *)(p))
#define LOAD_128(p) _mm_loadu_si128((const __m128i *)(p))
#define WORD(i) _mm256_set1_epi32(read_i32(BYTES(base) + at[i]))
#define PAIR(i) _mm256_broadcastq_epi64(LOAD_64(BYTES(base) + at[i]))
#define QUAD(q) LOAD_128(BYTES(base) + at[(q) * step])
#define SWAP_MIDDLE(v) _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(v), 0xD8))

TK_INLINE vf vf_splat(float x) { return _mm256_set1_ps(x); }
TK_INLINE vf vf_load(const float *p) { return _mm256_loadu_ps(p); }
TK_INLINE void vf_store(float *p, vf v) { _mm256_storeu_ps(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return _mm256_add_ps(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return _mm256_sub_ps(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return _mm256_mul_ps(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return _mm256_div_ps(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
TK_INLINE vf vf_sqrt(vf a) { return _mm256_sqrt_ps(a); }
TK_INLINE vf vf_round(vf a) { return _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
TK_INLINE vf vf_floor(vf a) { return _mm256_floor_ps(a); }
TK_INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
TK_INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return _mm256_or_ps(_mm256_min_ps(a, b), _mm256_cmp_ps(a, a, _CMP_UNORD_Q)); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps(a, a, _CMP_UNORD_Q)); }

TK_INLINE vm vf_lt(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
TK_INLINE vm vf_le(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_LE_OQ); }
TK_INLINE vm vf_eq(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
TK_INLINE vm vf_unordered(vf a, vf b) { return _mm256_cmp_ps(a, b, _CMP_UNORD_Q); }
TK_INLINE vm vi_lt(vi a, vi b) { return _mm256_castsi256_ps(_mm256_cmpgt_epi32(b, a)); }
TK_INLINE vm vi_eq(vi a, vi b) { return _mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b)); }
TK_INLINE vm vm_and(vm a, vm b) { return _mm256_and_ps(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return _mm256_or_ps(a, b); }
TK_INLINE vm vm_not(vm a) { return _mm256_xor_ps(a, _mm256_castsi256_ps(_mm256_set1_epi32(-1))); }
TK_INLINE unsigned vm_bits(vm m) { return (unsigned)_mm256_movemask_ps(m); }
TK_INLINE vf vf_select(vm m, vf a, vf b) { return _mm256_blendv_ps(b, a, m); }
TK_INLINE vf vf_keep(vm m, vf a) { return _mm256_and_ps(m, a); }

TK_INLINE vi vf_bits(vf a) { return _mm256_castps_si256(a); }
TK_INLINE vf vf_from_bits(vi a) { return _mm256_castsi256_ps(a); }
TK_INLINE vf vf_from_int(vi a) { return _mm256_cvtepi32_ps(a); }
TK_INLINE vi vf_trunc_int(vf a) { return _mm256_cvttps_epi32(a); }
TK_INLINE vi vf_round_int(vf a) { return _mm256_cvtps_epi32(a); }

TK_INLINE vi vi_splat(int32_t x) { return _mm256_set1_epi32(x); }
TK_INLINE vi vi_load(const void *p) { return _mm256_loadu_si256((const vi *)p); }
TK_INLINE void vi_store(void *p, vi v) { _mm256_storeu_si256((vi *)p, v); }
TK_INLINE vi vi_add(vi a, vi b) { return _mm256_add_epi32(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return _mm256_sub_epi32(a, b); }
TK_INLINE vi vi_mul(vi a, vi b) { return _mm256_mullo_epi32(a, b); }
TK_INLINE vi vi_max(vi a, vi b) { return _mm256_max_epi32(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return _mm256_and_si256(a, b); }
TK_INLINE vi vi_or(vi a, vi b) { return _mm256_or_si256(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return _mm256_xor_si256(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return _mm256_slli_epi32(a, n); }
TK_INLINE vi vi_shift_right(vi a, int n) { return _mm256_srli_epi32(a, n); }

TK_INLINE vi vi_max_u8(vi a, vi b) { return _mm256_max_epu8(a, b); }
TK_INLINE vi vi_min_u8(vi a, vi b) { return _mm256_min_epu8(a, b); }
TK_INLINE vi vi_add_sat_u8(vi a, vi b) { return _mm256_adds_epu8(a, b); }
TK_INLINE vi vi_max_u16(vi a, vi b) { return _mm256_max_epu16(a, b); }
TK_INLINE vi vi_min_u16(vi a, vi b) { return _mm256_min_epu16(a, b); }
TK_INLINE vi vi_add_sat_u16(vi a, vi b) { return _mm256_adds_epu16(a, b); }
TK_INLINE vi vi_dot_i16(vi a, vi b) { return _mm256_madd_epi16(a, b); }
TK_INLINE vi vi_dot_u8(vi a, vi weights) { return _mm256_maddubs_epi16(a, weights); }
TK_INLINE vi vi_narrow_u16(vi a, vi b) { return _mm256_permute4x64_epi64(_mm256_packus_epi16(a, b), 0xD8); }
TK_INLINE vi vi_load_triples(const void *p) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(LOAD_128(p)), LOAD_128(BYTES(p) + 12), 1);
}
TK_INLINE vi vi_zip(vi a, vi b, int half) {
    const vi low = _mm256_unpacklo_epi32(a, b), high = _mm256_unpackhi_epi32(a, b);
    return half ? _mm256_permute2x128_si256(low, high, 0x31) : _mm256_permute2x128_si256(low, high, 0x20);
}

TK_INLINE vi vi_load_u8(const uint8_t *p) { return _mm256_cvtepu8_epi32(LOAD_64(p)); }
TK_INLINE vi vi_load_u16(const uint16_t *p) { return _mm256_cvtepu16_epi32(LOAD_128(p)); }
TK_INLINE vi vi_quad_pack_u8(vi a, vi b, vi c, vi d) {
    return _mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
}
TK_INLINE vi vi_pack_u8(vi a, vi b, vi c, vi d) {
    return _mm256_permutevar8x32_epi32(vi_quad_pack_u8(a, b, c, d), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}
TK_INLINE void vi_store_u8(uint8_t *p, vi v) {
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    _mm_storel_epi64((__m128i *)p, _mm_packus_epi16(halves, halves));
}
TK_INLINE void vi_store_u16(uint16_t *p, vi v) {
    _mm_storeu_si128((__m128i *)p, _mm_packus_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1)));
}

TK_INLINE vf vf_evens(vf a, vf b) { return SWAP_MIDDLE(_mm256_shuffle_ps(a, b, 0x88)); }
TK_INLINE vf vf_odds(vf a, vf b) { return SWAP_MIDDLE(_mm256_shuffle_ps(a, b, 0xDD)); }

TK_INLINE vi vi_gather(const void *base, const int32_t *at) {
    /* Broadcasts and blends: the gather instruction is slower on AMD and on patched Intel CPUs. */
    const vi a = _mm256_blend_epi32(WORD(0), WORD(1), 0x02), b = _mm256_blend_epi32(WORD(2), WORD(3), 0x08);
    const vi c = _mm256_blend_epi32(WORD(4), WORD(5), 0x20), d = _mm256_blend_epi32(WORD(6), WORD(7), 0x80);
    return _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x0C), _mm256_blend_epi32(c, d, 0xC0), 0xF0);
}
TK_INLINE void vi_gather_pairs(const void *base, const int32_t *at, vi *first, vi *second) {
    const vi a = _mm256_blend_epi32(_mm256_blend_epi32(PAIR(0), PAIR(1), 0x0C), _mm256_blend_epi32(PAIR(4), PAIR(5), 0xC0), 0xF0);
    const vi b = _mm256_blend_epi32(_mm256_blend_epi32(PAIR(2), PAIR(3), 0x0C), _mm256_blend_epi32(PAIR(6), PAIR(7), 0xC0), 0xF0);
    *first = vf_bits(_mm256_shuffle_ps(vf_from_bits(a), vf_from_bits(b), 0x88));
    *second = vf_bits(_mm256_shuffle_ps(vf_from_bits(a), vf_from_bits(b), 0xDD));
}
TK_INLINE vi vi_gather_quads(const void *base, const int32_t *at, int step) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(QUAD(0)), QUAD(1), 1);
}
TK_INLINE vi vi_quad_splat(const void *p) { return _mm256_broadcastsi128_si256(LOAD_128(p)); }
TK_INLINE void vi_store_quad(void *p, vi v, int quad) {
    _mm_storeu_si128((__m128i *)p, quad ? _mm256_extracti128_si256(v, 1) : _mm256_castsi256_si128(v));
}

TK_INLINE vi vi_quad_shuffle(vi a, vi pick) { return _mm256_shuffle_epi8(a, pick); }
TK_INLINE vf vf_quad_lane(vf a, int lane) {
    return lane == 0 ? _mm256_shuffle_ps(a, a, 0x00) : lane == 1 ? _mm256_shuffle_ps(a, a, 0x55)
         : lane == 2 ? _mm256_shuffle_ps(a, a, 0xAA) : _mm256_shuffle_ps(a, a, 0xFF);
}
TK_INLINE vi vi_quad_zip_low(vi a, vi b) { return _mm256_unpacklo_epi32(a, b); }
TK_INLINE vi vi_quad_zip_high(vi a, vi b) { return _mm256_unpackhi_epi32(a, b); }

TK_INLINE void vi_stream(void *p, vi v) { _mm256_stream_si256((vi *)p, v); }
TK_INLINE void tk_stream_fence(void) { _mm_sfence(); }
TK_INLINE void tk_prefetch(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T0); }
TK_INLINE void tk_prefetch_far(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T1); }

#define TK_HAS_PICK
TK_INLINE vi vi_permute(vi a, vi at) { return _mm256_permutevar8x32_epi32(a, at); }
TK_INLINE vf vf_pick(vf a, vf b, vi at) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(a, at), _mm256_permutevar8x32_ps(b, at),
                            vf_from_bits(vi_shift_left(at, 28)));
}

#define TK_HAS_MASKED_MEMORY
TK_INLINE vf vf_load_n(const float *p, i64 n) {
    return _mm256_maskload_ps(p, _mm256_cmpgt_epi32(vi_splat((int32_t)n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}
/* In pieces, since the masked store is microcoded on AMD. */
TK_INLINE void vf_store_n(float *p, vf v, i64 n) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (n & 8) vf_store(p, v);
    if (n & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(v, 1), p += 4;
    if (n & 2) _mm_storel_epi64((__m128i *)p, _mm_castps_si128(rest)), rest = _mm_movehl_ps(rest, rest), p += 2;
    if (n & 1) _mm_store_ss(p, rest);
}

#undef LOAD_64
#undef LOAD_128
#undef WORD
#undef PAIR
#undef QUAD
#undef SWAP_MIDDLE
