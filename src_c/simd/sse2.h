/* The vocabulary of scalar.h in SSE2. */
#include <emmintrin.h>

enum { VL = 4 };
typedef __m128 vf;
typedef __m128i vi;
typedef __m128 vm;

#define LOAD_64(p) _mm_loadl_epi64((const __m128i *)(p))
#define WORD(i) read_i32(BYTES(base) + at[i])
#define PAIR(i) LOAD_64(BYTES(base) + at[i])

TK_INLINE vf vf_splat(float x) { return _mm_set1_ps(x); }
TK_INLINE vf vf_load(const float *p) { return _mm_loadu_ps(p); }
TK_INLINE void vf_store(float *p, vf v) { _mm_storeu_ps(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return _mm_add_ps(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return _mm_sub_ps(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return _mm_mul_ps(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return _mm_div_ps(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm_add_ps(_mm_mul_ps(a, b), c); }
TK_INLINE vf vf_sqrt(vf a) { return _mm_sqrt_ps(a); }
TK_INLINE vf vf_round(vf a) {
    const vf sign = _mm_and_ps(a, _mm_set1_ps(-0.f)), size = _mm_xor_ps(a, sign);
    /* Adding 2^23 drops the fraction; anything larger has none. */
    const vf shift = _mm_and_ps(_mm_cmplt_ps(size, _mm_set1_ps(8388608.f)), _mm_set1_ps(8388608.f));
    return _mm_or_ps(_mm_sub_ps(_mm_add_ps(size, shift), shift), sign);
}
TK_INLINE vf vf_floor(vf a) {
    const vf whole = vf_round(a);
    return _mm_sub_ps(whole, _mm_and_ps(_mm_cmplt_ps(a, whole), _mm_set1_ps(1)));
}
TK_INLINE vf vf_min(vf a, vf b) { return _mm_min_ps(a, b); }
TK_INLINE vf vf_max(vf a, vf b) { return _mm_max_ps(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return _mm_or_ps(_mm_min_ps(a, b), _mm_cmpunord_ps(a, a)); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return _mm_or_ps(_mm_max_ps(a, b), _mm_cmpunord_ps(a, a)); }

TK_INLINE vm vf_lt(vf a, vf b) { return _mm_cmplt_ps(a, b); }
TK_INLINE vm vf_le(vf a, vf b) { return _mm_cmple_ps(a, b); }
TK_INLINE vm vf_eq(vf a, vf b) { return _mm_cmpeq_ps(a, b); }
TK_INLINE vm vf_unordered(vf a, vf b) { return _mm_cmpunord_ps(a, b); }
TK_INLINE vm vi_lt(vi a, vi b) { return _mm_castsi128_ps(_mm_cmpgt_epi32(b, a)); }
TK_INLINE vm vi_eq(vi a, vi b) { return _mm_castsi128_ps(_mm_cmpeq_epi32(a, b)); }
TK_INLINE vm vm_and(vm a, vm b) { return _mm_and_ps(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return _mm_or_ps(a, b); }
TK_INLINE vm vm_not(vm a) { return _mm_xor_ps(a, _mm_castsi128_ps(_mm_set1_epi32(-1))); }
TK_INLINE unsigned vm_bits(vm m) { return (unsigned)_mm_movemask_ps(m); }
TK_INLINE vf vf_select(vm m, vf a, vf b) { return _mm_or_ps(_mm_and_ps(m, a), _mm_andnot_ps(m, b)); }
TK_INLINE vf vf_keep(vm m, vf a) { return _mm_and_ps(m, a); }

TK_INLINE vi vf_bits(vf a) { return _mm_castps_si128(a); }
TK_INLINE vf vf_from_bits(vi a) { return _mm_castsi128_ps(a); }
TK_INLINE vf vf_from_int(vi a) { return _mm_cvtepi32_ps(a); }
TK_INLINE vi vf_trunc_int(vf a) { return _mm_cvttps_epi32(a); }
TK_INLINE vi vf_round_int(vf a) { return _mm_cvtps_epi32(a); }

TK_INLINE vi vi_splat(int32_t x) { return _mm_set1_epi32(x); }
TK_INLINE vi vi_load(const void *p) { return _mm_loadu_si128((const vi *)p); }
TK_INLINE void vi_store(void *p, vi v) { _mm_storeu_si128((vi *)p, v); }
TK_INLINE vi vi_add(vi a, vi b) { return _mm_add_epi32(a, b); }
TK_INLINE vi vi_sub(vi a, vi b) { return _mm_sub_epi32(a, b); }
TK_INLINE vi vi_mul(vi a, vi b) {
    const vi even = _mm_mul_epu32(a, b), odd = _mm_mul_epu32(_mm_srli_epi64(a, 32), _mm_srli_epi64(b, 32));
    return _mm_unpacklo_epi32(_mm_shuffle_epi32(even, 0x08), _mm_shuffle_epi32(odd, 0x08));
}
TK_INLINE vi vi_max(vi a, vi b) { return vf_bits(vf_select(vi_lt(a, b), vf_from_bits(b), vf_from_bits(a))); }
TK_INLINE vi vi_and(vi a, vi b) { return _mm_and_si128(a, b); }
TK_INLINE vi vi_or(vi a, vi b) { return _mm_or_si128(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return _mm_xor_si128(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return _mm_slli_epi32(a, n); }
TK_INLINE vi vi_shift_right(vi a, int n) { return _mm_srli_epi32(a, n); }

TK_INLINE vi vi_max_u8(vi a, vi b) { return _mm_max_epu8(a, b); }
TK_INLINE vi vi_min_u8(vi a, vi b) { return _mm_min_epu8(a, b); }
TK_INLINE vi vi_add_sat_u8(vi a, vi b) { return _mm_adds_epu8(a, b); }
TK_INLINE vi vi_max_u16(vi a, vi b) { return _mm_add_epi16(_mm_subs_epu16(a, b), b); }
TK_INLINE vi vi_min_u16(vi a, vi b) { return _mm_sub_epi16(a, _mm_subs_epu16(a, b)); }
TK_INLINE vi vi_add_sat_u16(vi a, vi b) { return _mm_adds_epu16(a, b); }
TK_INLINE vi vi_dot_i16(vi a, vi b) { return _mm_madd_epi16(a, b); }
TK_INLINE vi vi_dot_u8(vi a, vi weights) {
    const vi low = _mm_set1_epi16(0xFF);
    return _mm_add_epi16(_mm_mullo_epi16(vi_and(a, low), vi_and(weights, low)),
                         _mm_mullo_epi16(_mm_srli_epi16(a, 8), _mm_srli_epi16(weights, 8)));
}
TK_INLINE vi vi_narrow_u16(vi a, vi b) { return _mm_packus_epi16(a, b); }
TK_INLINE vi vi_load_triples(const void *p) { return vi_load(p); }
TK_INLINE vi vi_zip(vi a, vi b, int half) { return half ? _mm_unpackhi_epi32(a, b) : _mm_unpacklo_epi32(a, b); }

TK_INLINE vi vi_load_u8(const uint8_t *p) {
    return _mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(read_i32(p)), vi_splat(0)), vi_splat(0));
}
TK_INLINE vi vi_load_u16(const uint16_t *p) { return _mm_unpacklo_epi16(LOAD_64(p), vi_splat(0)); }
TK_INLINE vi vi_quad_pack_u8(vi a, vi b, vi c, vi d) {
    return _mm_packus_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d));
}
TK_INLINE vi vi_pack_u8(vi a, vi b, vi c, vi d) { return vi_quad_pack_u8(a, b, c, d); }
TK_INLINE void vi_store_u8(uint8_t *p, vi v) { write_i32(p, _mm_cvtsi128_si32(vi_quad_pack_u8(v, v, v, v))); }
TK_INLINE void vi_store_u16(uint16_t *p, vi v) {
    /* SSE2 only packs signed values, so the range is shifted down and back. */
    const vi shifted = vi_sub(_mm_andnot_si128(_mm_srai_epi32(v, 31), v), vi_splat(32768));
    _mm_storel_epi64((vi *)p, vi_xor(_mm_packs_epi32(shifted, shifted), _mm_set1_epi16(INT16_MIN)));
}

TK_INLINE vf vf_evens(vf a, vf b) { return _mm_shuffle_ps(a, b, 0x88); }
TK_INLINE vf vf_odds(vf a, vf b) { return _mm_shuffle_ps(a, b, 0xDD); }

TK_INLINE vi vi_gather(const void *base, const int32_t *at) {
    return _mm_setr_epi32(WORD(0), WORD(1), WORD(2), WORD(3));
}
TK_INLINE void vi_gather_pairs(const void *base, const int32_t *at, vi *first, vi *second) {
    const vi a = _mm_unpacklo_epi32(PAIR(0), PAIR(1)), b = _mm_unpacklo_epi32(PAIR(2), PAIR(3));
    *first = _mm_unpacklo_epi64(a, b), *second = _mm_unpackhi_epi64(a, b);
}
TK_INLINE vi vi_gather_quads(const void *base, const int32_t *at, int step) {
    (void)step;
    return vi_load(BYTES(base) + at[0]);
}
TK_INLINE vi vi_quad_splat(const void *p) { return vi_load(p); }
TK_INLINE void vi_store_quad(void *p, vi v, int quad) {
    (void)quad;
    vi_store(p, v);
}

TK_INLINE vi vi_quad_shuffle(vi a, vi pick) {
    uint8_t from[16], picks[16], to[16]; /* the byte shuffle came after SSE2 */
    vi_store(from, a), vi_store(picks, pick);
    for (int i = 0; i < 16; i++) to[i] = picks[i] & 128 ? 0 : from[picks[i] & 15];
    return vi_load(to);
}
TK_INLINE vf vf_quad_lane(vf a, int lane) {
    return lane == 0 ? _mm_shuffle_ps(a, a, 0x00) : lane == 1 ? _mm_shuffle_ps(a, a, 0x55)
         : lane == 2 ? _mm_shuffle_ps(a, a, 0xAA) : _mm_shuffle_ps(a, a, 0xFF);
}
TK_INLINE vi vi_quad_zip_low(vi a, vi b) { return _mm_unpacklo_epi32(a, b); }
TK_INLINE vi vi_quad_zip_high(vi a, vi b) { return _mm_unpackhi_epi32(a, b); }

TK_INLINE void vi_stream(void *p, vi v) { _mm_stream_si128((vi *)p, v); }
TK_INLINE void tk_stream_fence(void) { _mm_sfence(); }
TK_INLINE void tk_prefetch(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T0); }
TK_INLINE void tk_prefetch_far(const void *p) { _mm_prefetch(BYTES(p), _MM_HINT_T1); }

#undef LOAD_64
#undef WORD
#undef PAIR
