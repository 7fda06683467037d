/* Reading and writing float32, uint8, uint16 and int16 as floats. `dtype` should be a constant where
 * the call is hot, so that its branches fold away. Indices count elements. */
#ifndef TK_PIXELS_H
#define TK_PIXELS_H

#include "simd/simd.h"

/* Runs a statement with `name` a compile-time constant equal to `dtype`. */
#define FOR_DTYPE(name, dtype, ...)     \
    do {                                \
        if ((dtype) == TK_F32) {        \
            enum { name = TK_F32 };     \
            __VA_ARGS__;                \
        } else if ((dtype) == TK_U8) {  \
            enum { name = TK_U8 };      \
            __VA_ARGS__;                \
        } else if ((dtype) == TK_U16) { \
            enum { name = TK_U16 };     \
            __VA_ARGS__;                \
        } else {                        \
            enum { name = TK_I16 };     \
            __VA_ARGS__;                \
        }                               \
    } while (0)

TK_INLINE const void *element(const void *p, i64 i, i64 dtype) { return BYTES(p) + i * tk_itemsize(dtype); }
TK_INLINE void *out_element(void *p, i64 i, i64 dtype) { return (char *)p + i * tk_itemsize(dtype); }

/* Prefetches p + bytes, which may lie outside any buffer. */
TK_INLINE void fetch_at(const void *p, i64 bytes) { tk_prefetch((const void *)((uintptr_t)p + (uintptr_t)bytes)); }
TK_INLINE void fetch_far(const void *p, i64 bytes) { tk_prefetch_far((const void *)((uintptr_t)p + (uintptr_t)bytes)); }

/* Whether rows that start at `out`, and are `row_bytes` apart, are whole cache lines. Only those stream well. */
TK_INLINE int fills_lines(const void *out, i64 row_bytes) { return ((uintptr_t)out | (uintptr_t)row_bytes) % 64 == 0; }

/* With `stream` it goes past the caches. Otherwise the line that is `ahead` bytes further on is fetched. */
TK_INLINE void put_vector(void *out, vi value, int stream, i64 ahead) {
    if (stream) vi_stream(out, value);
    else fetch_at(out, ahead), vi_store(out, value);
}

/* A copy whose whole cache lines go past the caches. */
TK_NOINLINE void stream_bytes(void *out, const void *from, i64 bytes) {
    i64 i = tk_min((i64)((0 - (uintptr_t)out) % 64), bytes);
    if (i) memcpy(out, from, (size_t)i);
    for (; i + 64 <= bytes; i += 64)
        TK_UNROLL for (int k = 0; k < 64; k += VBYTES) vi_stream((char *)out + i + k, vi_load(BYTES(from) + i + k));
    if (i < bytes) memcpy((char *)out + i, BYTES(from) + i, (size_t)(bytes - i));
}

TK_INLINE float load_one(const void *p, i64 i, i64 dtype) {
    return dtype == TK_F32   ? ((const float *)p)[i]
           : dtype == TK_U8  ? (float)((const uint8_t *)p)[i]
           : dtype == TK_U16 ? (float)((const uint16_t *)p)[i]
                             : (float)((const int16_t *)p)[i];
}

/* Lanes that hold an int16 in their low halves and zeros above, as int32. */
TK_INLINE vi sign_extend_16(vi v) { return vi_sub(vi_xor(v, vi_splat(0x8000)), vi_splat(0x8000)); }

TK_INLINE vf load_as_float(const void *p, i64 i, i64 dtype) {
    if (dtype == TK_F32) return vf_load((const float *)p + i);
    if (dtype == TK_I16) return vf_from_int(sign_extend_16(vi_load_u16((const uint16_t *)p + i)));
    return vf_from_int(dtype == TK_U8 ? vi_load_u8((const uint8_t *)p + i) : vi_load_u16((const uint16_t *)p + i));
}

/* Only the first n <= VL elements are read. */
TK_INLINE vf load_n_as_float(const void *p, i64 i, i64 n, i64 dtype) {
    if (dtype == TK_F32) return vf_load_n((const float *)p + i, n);
    uint16_t lanes[VL] = {0};
    memcpy(lanes, element(p, i, dtype), (size_t)(n * tk_itemsize(dtype)));
    return load_as_float(lanes, 0, dtype);
}

/* Rounds halves to even, for a saturating store. NaN gives 0. */
TK_INLINE vi round_for_store(vf v) { return vf_round_int(vf_min(vf_keep(vf_lt(vf_zero(), v), v), vf_splat(65535))); }

/* The same for int16, which it saturates and leaves in the low half of each lane. */
TK_INLINE vi round_to_int16(vf v) {
    const vf limited = vf_min(vf_max(vf_keep(vm_not(vf_isnan(v)), v), vf_splat(-32768)), vf_splat(32767));
    return vi_and(vf_round_int(limited), vi_splat(0xFFFF));
}

TK_INLINE void store_from_float(void *p, i64 i, vf v, i64 dtype) {
    if (dtype == TK_F32) vf_store((float *)p + i, v);
    else if (dtype == TK_U8) vi_store_u8((uint8_t *)p + i, round_for_store(v));
    else vi_store_u16((uint16_t *)p + i, dtype == TK_U16 ? round_for_store(v) : round_to_int16(v));
}

TK_INLINE void store_n_from_float(void *p, i64 i, vf v, i64 n, i64 dtype) {
    if (dtype == TK_F32) {
        vf_store_n((float *)p + i, v, n);
    } else {
        uint16_t lanes[VL];
        store_from_float(lanes, 0, v, dtype);
        memcpy(out_element(p, i, dtype), lanes, (size_t)(n * tk_itemsize(dtype)));
    }
}

/* n elements to floats. */
TK_NOINLINE void load_row(float *out, const void *row, i64 n, i64 dtype) {
    i64 i = 0;
    FOR_DTYPE(T, dtype, for (; i + VL <= n; i += VL) vf_store(out + i, load_as_float(row, i, T)));
    for (; i < n; i++) out[i] = load_one(row, i, dtype);
}

/* n floats to elements. */
TK_NOINLINE void store_row(void *out, const float *row, i64 n, i64 dtype) {
    i64 i = 0;
    if (dtype == TK_U8)
        for (; i + 4 * VL <= n; i += 4 * VL)
            vi_store((uint8_t *)out + i,
                     vi_pack_u8(round_for_store(vf_load(row + i)), round_for_store(vf_load(row + i + VL)),
                                round_for_store(vf_load(row + i + 2 * VL)),
                                round_for_store(vf_load(row + i + 3 * VL))));
    FOR_DTYPE(T, dtype, for (; i + VL <= n; i += VL) store_from_float(out, i, vf_load(row + i), T));
    if (i < n) store_n_from_float(out, i, vf_load_n(row + i, n - i), n - i, dtype);
}

#endif
