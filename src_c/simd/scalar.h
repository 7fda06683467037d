/* The vocabulary in plain C, on four lanes: the portable target, and each word's definition. */
enum { VL = 4 };

typedef struct { float f[VL]; } vf;
typedef union { int32_t i[VL]; uint32_t u[VL]; uint16_t h[2 * VL]; int16_t s[2 * VL]; uint8_t b[4 * VL]; } vi;
typedef unsigned vm;

/* Left to the compiler to inline: forcing it makes this target several times the size of the others. */
#define WORD static inline
#define FLOATS(value) { vf r; for (int i = 0; i < VL; i++) r.f[i] = (value); return r; }
#define LANES(field, count, type, value) { vi r; for (int i = 0; i < (count); i++) r.field[i] = (type)(value); return r; }
#define INTS(value) LANES(u, VL, uint32_t, value)
#define MASK(test) { vm r = 0; for (int i = 0; i < VL; i++) r |= (vm)(test) << i; return r; }

WORD vf vf_splat(float x) FLOATS(x)
WORD vf vf_load(const float *p) { vf r; memcpy(&r, p, sizeof r); return r; }
WORD void vf_store(float *p, vf v) { memcpy(p, &v, sizeof v); }
WORD vf vf_add(vf a, vf b) FLOATS(a.f[i] + b.f[i])
WORD vf vf_sub(vf a, vf b) FLOATS(a.f[i] - b.f[i])
WORD vf vf_mul(vf a, vf b) FLOATS(a.f[i] * b.f[i])
WORD vf vf_div(vf a, vf b) FLOATS(a.f[i] / b.f[i])
WORD vf vf_fma(vf a, vf b, vf c) FLOATS(a.f[i] * b.f[i] + c.f[i])
WORD vf vf_sqrt(vf a) FLOATS(sqrtf(a.f[i]))
WORD vf vf_floor(vf a) FLOATS(floorf(a.f[i]))
WORD vf vf_round(vf a) FLOATS(rintf(a.f[i])) /* halves go to even */
WORD vf vf_min(vf a, vf b) FLOATS(a.f[i] < b.f[i] ? a.f[i] : b.f[i])
WORD vf vf_max(vf a, vf b) FLOATS(a.f[i] > b.f[i] ? a.f[i] : b.f[i])
WORD vf vf_min_nan(vf a, vf b) FLOATS(a.f[i] < b.f[i] || a.f[i] != a.f[i] ? a.f[i] : b.f[i])
WORD vf vf_max_nan(vf a, vf b) FLOATS(a.f[i] > b.f[i] || a.f[i] != a.f[i] ? a.f[i] : b.f[i])

WORD vm vf_lt(vf a, vf b) MASK(a.f[i] < b.f[i])
WORD vm vf_le(vf a, vf b) MASK(a.f[i] <= b.f[i])
WORD vm vf_eq(vf a, vf b) MASK(a.f[i] == b.f[i])
WORD vm vf_unordered(vf a, vf b) MASK(a.f[i] != a.f[i] || b.f[i] != b.f[i])
WORD vm vi_lt(vi a, vi b) MASK(a.i[i] < b.i[i])
WORD vm vi_eq(vi a, vi b) MASK(a.i[i] == b.i[i])
WORD vm vm_and(vm a, vm b) { return a & b; }
WORD vm vm_or(vm a, vm b) { return a | b; }
WORD vm vm_not(vm a) { return a ^ 15; }
WORD unsigned vm_bits(vm m) { return m; }
WORD vf vf_select(vm m, vf a, vf b) FLOATS(m >> i & 1 ? a.f[i] : b.f[i])
WORD vf vf_keep(vm m, vf a) FLOATS(m >> i & 1 ? a.f[i] : 0)

WORD vi vf_bits(vf a) { vi r; memcpy(&r, &a, sizeof r); return r; }
WORD vf vf_from_bits(vi a) { vf r; memcpy(&r, &a, sizeof r); return r; }
WORD vf vf_from_int(vi a) FLOATS((float)a.i[i])
/* A lane outside int32, or NaN, gives a value that depends on the target. */
WORD vi vf_trunc_int(vf a) INTS(fabsf(a.f[i]) < 2147483648.f ? (int32_t)a.f[i] : INT32_MIN)
WORD vi vf_round_int(vf a) { return vf_trunc_int(vf_round(a)); }

WORD vi vi_splat(int32_t x) INTS(x)
WORD vi vi_load(const void *p) { vi r; memcpy(&r, p, sizeof r); return r; }
WORD void vi_store(void *p, vi v) { memcpy(p, &v, sizeof v); }
WORD vi vi_add(vi a, vi b) INTS(a.u[i] + b.u[i])
WORD vi vi_sub(vi a, vi b) INTS(a.u[i] - b.u[i])
WORD vi vi_mul(vi a, vi b) INTS(a.u[i] * b.u[i])
WORD vi vi_max(vi a, vi b) INTS(tk_max(a.i[i], b.i[i]))
WORD vi vi_and(vi a, vi b) INTS(a.u[i] & b.u[i])
WORD vi vi_or(vi a, vi b) INTS(a.u[i] | b.u[i])
WORD vi vi_xor(vi a, vi b) INTS(a.u[i] ^ b.u[i])
WORD vi vi_shift_left(vi a, int n) INTS(a.u[i] << n)
WORD vi vi_shift_right(vi a, int n) INTS(a.u[i] >> n) /* brings in zeros */

WORD vi vi_max_u8(vi a, vi b) LANES(b, 4 * VL, uint8_t, tk_max(a.b[i], b.b[i]))
WORD vi vi_min_u8(vi a, vi b) LANES(b, 4 * VL, uint8_t, tk_min(a.b[i], b.b[i]))
WORD vi vi_add_sat_u8(vi a, vi b) LANES(b, 4 * VL, uint8_t, tk_min(a.b[i] + b.b[i], 255))
WORD vi vi_max_u16(vi a, vi b) LANES(h, 2 * VL, uint16_t, tk_max(a.h[i], b.h[i]))
WORD vi vi_min_u16(vi a, vi b) LANES(h, 2 * VL, uint16_t, tk_min(a.h[i], b.h[i]))
WORD vi vi_add_sat_u16(vi a, vi b) LANES(h, 2 * VL, uint16_t, tk_min(a.h[i] + b.h[i], 65535))
/* Multiplies int16 lanes and adds each neighbouring pair. */
WORD vi vi_dot_i16(vi a, vi b) INTS((i64)a.s[2 * i] * b.s[2 * i] + (i64)a.s[2 * i + 1] * b.s[2 * i + 1])
/* The same for bytes, of which those of `weights` are under 64, into 16-bit lanes. */
WORD vi vi_dot_u8(vi a, vi weights) LANES(h, 2 * VL, uint16_t, a.b[2 * i] * weights.b[2 * i] + a.b[2 * i + 1] * weights.b[2 * i + 1])
/* The 16-bit lanes of a and then of b, each under 256, as bytes. */
WORD vi vi_narrow_u16(vi a, vi b) LANES(b, 4 * VL, uint8_t, (i < 2 * VL ? a : b).h[i % (2 * VL)])
/* Quad q starts with the 12 bytes at p + 12 * q. It reads a whole vector. */
WORD vi vi_load_triples(const void *p) { return vi_load(p); }
/* The lanes of the first or the second halves of a and b, in turn. */
WORD vi vi_zip(vi a, vi b, int half) INTS((i % 2 ? b : a).u[2 * half + i / 2])

/* VL narrow values to and from int32 lanes. Narrowing saturates. */
WORD vi vi_load_u8(const uint8_t *p) INTS(p[i])
WORD vi vi_load_u16(const uint16_t *p) INTS(p[i])
WORD void vi_store_u8(uint8_t *p, vi v) { for (int i = 0; i < VL; i++) p[i] = (uint8_t)tk_min(tk_max(v.i[i], 0), 255); }
WORD void vi_store_u16(uint16_t *p, vi v) { for (int i = 0; i < VL; i++) p[i] = (uint16_t)tk_min(tk_max(v.i[i], 0), 65535); }
/* Each quad of the result holds that quad of a, b, c and d, as saturated bytes. */
WORD vi vi_quad_pack_u8(vi a, vi b, vi c, vi d)
    LANES(b, 4 * VL, uint8_t, tk_min(tk_max((i < 4 ? a : i < 8 ? b : i < 12 ? c : d).i[i % 4], 0), 255))
/* The lanes of a, then of b, c and d, as saturated bytes. */
WORD vi vi_pack_u8(vi a, vi b, vi c, vi d) { return vi_quad_pack_u8(a, b, c, d); }

/* Gathers, by offsets in bytes. Lane i is the 4 bytes at base + at[i]. */
WORD vi vi_gather(const void *base, const int32_t *at) INTS(read_i32(BYTES(base) + at[i]))
/* The 8 bytes at base + at[i] are lane i of `first` and of `second`. */
WORD void vi_gather_pairs(const void *base, const int32_t *at, vi *first, vi *second) {
    *first = vi_gather(base, at), *second = vi_gather(BYTES(base) + 4, at);
}
/* Quad q is the 16 bytes at base + at[q * step]. */
WORD vi vi_gather_quads(const void *base, const int32_t *at, int step) { (void)step; return vi_load(BYTES(base) + at[0]); }
WORD vi vi_quad_splat(const void *p) { return vi_load(p); }
WORD void vi_store_quad(void *p, vi v, int quad) { (void)quad; vi_store(p, v); }

/* Byte i of a quad becomes its byte pick[i], which is below 16, or 0 where pick[i] is 128. */
WORD vi vi_quad_shuffle(vi a, vi pick) LANES(b, 4 * VL, uint8_t, pick.b[i] & 128 ? 0 : a.b[pick.b[i] & 15])
WORD vf vf_quad_lane(vf a, int lane) FLOATS(a.f[lane])
WORD vi vi_quad_zip_low(vi a, vi b) INTS((i % 2 ? b : a).u[i / 2])
WORD vi vi_quad_zip_high(vi a, vi b) INTS((i % 2 ? b : a).u[2 + i / 2])
/* The even and the odd lanes of a followed by b. */
WORD vf vf_evens(vf a, vf b) FLOATS((i < 2 ? a : b).f[2 * i % VL])
WORD vf vf_odds(vf a, vf b) FLOATS((i < 2 ? a : b).f[2 * i % VL + 1])

/* A store that passes the caches by. `p` is aligned to VBYTES; call tk_stream_fence after the last. */
WORD void vi_stream(void *p, vi v) { vi_store(p, v); }
WORD void tk_stream_fence(void) {}
WORD void tk_prefetch(const void *p) { (void)p; }
/* Only into the second cache, which can wait for many more lines from memory than the first. */
WORD void tk_prefetch_far(const void *p) { (void)p; }

#undef WORD
#undef FLOATS
#undef LANES
#undef INTS
#undef MASK
