/* Integers of 8 and 16 bits, to and from the lanes of a vector. */
#ifndef TK_NARROW_H
#define TK_NARROW_H

#include "simd/simd.h"

TK_INLINE vf widen_u8(const uint8_t *x) { return vf_from_int(vi_load_u8(x)); }
TK_INLINE vf widen_u16(const uint16_t *x) { return vf_from_int(vi_load_u16(x)); }
TK_INLINE vf widen_i16(const uint16_t *x) { return vf_from_int(vi_sub(vi_xor(vi_load_u16(x), vi_splat(0x8000)), vi_splat(0x8000))); }
TK_INLINE void store_i16(uint16_t *out, vi v) { vi_store_u16(out, vi_and(v, vi_splat(0xFFFF))); }

#endif
