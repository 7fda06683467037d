/* The vocabulary of scalar.h in NEON on 64-bit Arm. */
#include <arm_neon.h>

enum { VL = 4 };
typedef float32x4_t vf;
typedef int32x4_t vi;
typedef uint32x4_t vm;

#define U8(v) vreinterpretq_u8_s32(v)
#define FROM_U8(v) vreinterpretq_s32_u8(v)
#define U16(v) vreinterpretq_u16_s32(v)
#define FROM_U16(v) vreinterpretq_s32_u16(v)
#define U32(v) vreinterpretq_u32_s32(v)
#define FROM_U32(v) vreinterpretq_s32_u32(v)
#define WORD(i) read_i32(BYTES(base) + at[i])
#define PAIR(i) vld1_u8((const uint8_t *)base + at[i])

TK_INLINE vf vf_splat(float x) { return vdupq_n_f32(x); }
TK_INLINE vf vf_load(const float *p) { return vld1q_f32(p); }
TK_INLINE void vf_store(float *p, vf v) { vst1q_f32(p, v); }
TK_INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
TK_INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
TK_INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
TK_INLINE vf vf_div(vf a, vf b) { return vdivq_f32(a, b); }
TK_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
TK_INLINE vf vf_sqrt(vf a) { return vsqrtq_f32(a); }
TK_INLINE vf vf_round(vf a) { return vrndnq_f32(a); }
TK_INLINE vf vf_floor(vf a) { return vrndmq_f32(a); }
TK_INLINE vf vf_min(vf a, vf b) { return vminq_f32(a, b); }
TK_INLINE vf vf_max(vf a, vf b) { return vmaxq_f32(a, b); }
TK_INLINE vf vf_min_nan(vf a, vf b) { return vminq_f32(a, b); }
TK_INLINE vf vf_max_nan(vf a, vf b) { return vmaxq_f32(a, b); }

TK_INLINE vm vf_lt(vf a, vf b) { return vcltq_f32(a, b); }
TK_INLINE vm vf_le(vf a, vf b) { return vcleq_f32(a, b); }
TK_INLINE vm vf_eq(vf a, vf b) { return vceqq_f32(a, b); }
TK_INLINE vm vf_unordered(vf a, vf b) { return vmvnq_u32(vandq_u32(vceqq_f32(a, a), vceqq_f32(b, b))); }
TK_INLINE vm vi_lt(vi a, vi b) { return vcltq_s32(a, b); }
TK_INLINE vm vi_eq(vi a, vi b) { return vceqq_s32(a, b); }
TK_INLINE vm vm_and(vm a, vm b) { return vandq_u32(a, b); }
TK_INLINE vm vm_or(vm a, vm b) { return vorrq_u32(a, b); }
TK_INLINE vm vm_not(vm a) { return vmvnq_u32(a); }
TK_INLINE unsigned vm_bits(vm m) {
    static const uint32_t bits[4] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(m, vld1q_u32(bits)));
}
TK_INLINE vf vf_select(vm m, vf a, vf b) { return vbslq_f32(m, a, b); }
TK_INLINE vf vf_keep(vm m, vf a) { return vreinterpretq_f32_u32(vandq_u32(m, vreinterpretq_u32_f32(a))); }

TK_INLINE vi vf_bits(vf a) { return vreinterpretq_s32_f32(a); }
TK_INLINE vf vf_from_bits(vi a) { return vreinterpretq_f32_s32(a); }
TK_INLINE vf vf_from_int(vi a) { return vcvtq_f32_s32(a); }
TK_INLINE vi vf_trunc_int(vf a) { return vcvtq_s32_f32(a); }
TK_INLINE vi vf_round_int(vf a) { return vcvtnq_s32_f32(a); }

TK_INLINE vi vi_splat(int32_t x) { return vdupq_n_s32(x); }
TK_INLINE vi vi_load(const void *p) { return FROM_U8(vld1q_u8((const uint8_t *)p)); }
TK_INLINE void vi_store(void *p, vi v) { vst1q_u8((uint8_t *)p, U8(v)); }
TK_INLINE vi vi_add(vi a, vi b) { return FROM_U32(vaddq_u32(U32(a), U32(b))); }
TK_INLINE vi vi_sub(vi a, vi b) { return FROM_U32(vsubq_u32(U32(a), U32(b))); }
TK_INLINE vi vi_mul(vi a, vi b) { return FROM_U32(vmulq_u32(U32(a), U32(b))); }
TK_INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
TK_INLINE vi vi_and(vi a, vi b) { return vandq_s32(a, b); }
TK_INLINE vi vi_or(vi a, vi b) { return vorrq_s32(a, b); }
TK_INLINE vi vi_xor(vi a, vi b) { return veorq_s32(a, b); }
TK_INLINE vi vi_shift_left(vi a, int n) { return vshlq_s32(a, vdupq_n_s32(n)); }
TK_INLINE vi vi_shift_right(vi a, int n) { return FROM_U32(vshlq_u32(U32(a), vdupq_n_s32(-n))); }

TK_INLINE vi vi_max_u8(vi a, vi b) { return FROM_U8(vmaxq_u8(U8(a), U8(b))); }
TK_INLINE vi vi_min_u8(vi a, vi b) { return FROM_U8(vminq_u8(U8(a), U8(b))); }
TK_INLINE vi vi_add_sat_u8(vi a, vi b) { return FROM_U8(vqaddq_u8(U8(a), U8(b))); }
TK_INLINE vi vi_max_u16(vi a, vi b) { return FROM_U16(vmaxq_u16(U16(a), U16(b))); }
TK_INLINE vi vi_min_u16(vi a, vi b) { return FROM_U16(vminq_u16(U16(a), U16(b))); }
TK_INLINE vi vi_add_sat_u16(vi a, vi b) { return FROM_U16(vqaddq_u16(U16(a), U16(b))); }
TK_INLINE vi vi_dot_i16(vi a, vi b) {
    const int16x8_t x = vreinterpretq_s16_s32(a), y = vreinterpretq_s16_s32(b);
    return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
TK_INLINE vi vi_dot_u8(vi a, vi weights) {
    return FROM_U16(vpaddq_u16(vmull_u8(vget_low_u8(U8(a)), vget_low_u8(U8(weights))), vmull_high_u8(U8(a), U8(weights))));
}
TK_INLINE vi vi_narrow_u16(vi a, vi b) { return FROM_U8(vuzp1q_u8(U8(a), U8(b))); }
TK_INLINE vi vi_load_triples(const void *p) { return vi_load(p); }
TK_INLINE vi vi_zip(vi a, vi b, int half) { return half ? vzip2q_s32(a, b) : vzip1q_s32(a, b); }

TK_INLINE vi vi_load_u8(const uint8_t *p) {
    return FROM_U32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s32(vdup_n_s32(read_i32(p)))))));
}
TK_INLINE vi vi_load_u16(const uint16_t *p) { return FROM_U32(vmovl_u16(vld1_u16(p))); }
TK_INLINE vi vi_quad_pack_u8(vi a, vi b, vi c, vi d) {
    const uint16x8_t low = vqmovun_high_s32(vqmovun_s32(a), b), high = vqmovun_high_s32(vqmovun_s32(c), d);
    return FROM_U8(vqmovn_high_u16(vqmovn_u16(low), high));
}
TK_INLINE vi vi_pack_u8(vi a, vi b, vi c, vi d) { return vi_quad_pack_u8(a, b, c, d); }
TK_INLINE void vi_store_u8(uint8_t *p, vi v) { write_i32(p, vgetq_lane_s32(vi_quad_pack_u8(v, v, v, v), 0)); }
TK_INLINE void vi_store_u16(uint16_t *p, vi v) { vst1_u16(p, vqmovun_s32(v)); }

TK_INLINE vf vf_evens(vf a, vf b) { return vuzp1q_f32(a, b); }
TK_INLINE vf vf_odds(vf a, vf b) { return vuzp2q_f32(a, b); }

TK_INLINE vi vi_gather(const void *base, const int32_t *at) {
    const int32_t lanes[4] = {WORD(0), WORD(1), WORD(2), WORD(3)};
    return vld1q_s32(lanes);
}
TK_INLINE void vi_gather_pairs(const void *base, const int32_t *at, vi *first, vi *second) {
    const vi a = FROM_U8(vcombine_u8(PAIR(0), PAIR(1))), b = FROM_U8(vcombine_u8(PAIR(2), PAIR(3)));
    *first = vuzp1q_s32(a, b), *second = vuzp2q_s32(a, b);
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

TK_INLINE vi vi_quad_shuffle(vi a, vi pick) { return FROM_U8(vqtbl1q_u8(U8(a), U8(pick))); }
TK_INLINE vf vf_quad_lane(vf a, int lane) {
    return lane == 0 ? vdupq_laneq_f32(a, 0) : lane == 1 ? vdupq_laneq_f32(a, 1)
         : lane == 2 ? vdupq_laneq_f32(a, 2) : vdupq_laneq_f32(a, 3);
}
TK_INLINE vi vi_quad_zip_low(vi a, vi b) { return vzip1q_s32(a, b); }
TK_INLINE vi vi_quad_zip_high(vi a, vi b) { return vzip2q_s32(a, b); }

TK_INLINE void vi_stream(void *p, vi v) { vi_store(p, v); }
TK_INLINE void tk_stream_fence(void) {}
TK_INLINE void tk_prefetch(const void *p) {
#ifdef _MSC_VER
    (void)p;
#else
    __builtin_prefetch(p);
#endif
}
TK_INLINE void tk_prefetch_far(const void *p) { tk_prefetch(p); }

#undef U8
#undef FROM_U8
#undef U16
#undef FROM_U16
#undef U32
#undef FROM_U32
#undef WORD
#undef PAIR
