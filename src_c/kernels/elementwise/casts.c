/* Casts. Some pairs of dtypes have a row, and the others go by way of a dtype that loses nothing. */
#include "casts.h"

#include "halves.h"
#include "map.h"
#include "narrow.h"

enum { CHUNK = 512 };

/* Drops the fraction and saturates. NaN gives 0. */
TK_INLINE vi truncated(vf x, float low, float high) {
    return vf_trunc_int(vf_keep(vm_not(vf_isnan(x)), vf_min(vf_max(x, K(low)), K(high))));
}

VECTOR(f32_to_i32, vf_from_bits(vi_select(vf_le(K(2147483648.f), a), vi_splat(INT32_MAX), truncated(a, -2147483648.f, 2147483520.f))))
VECTOR(i32_to_f32, vf_from_int(vf_bits(a)))

TK_INLINE vf widen_bool(const uint8_t *x) { return vf_keep(vi_lt(vi_splat(0), vi_load_u8(x)), K(1)); }
#define WIDENING(name, T, widen)                                                                 \
    ROW(name) {                                                                                  \
        (void)y, (void)z;                                                                        \
        for (i64 i = 0; i < n; i += VL) STORE_VECTOR((float *)out + i, widen((const T *)x + i)); \
    }
#define NARROWING(name, T, store, lowest, highest)                                                                      \
    ROW(name) {                                                                                                         \
        (void)y, (void)z, (void)stream;                                                                                 \
        for (i64 i = 0; i < n; i += VL) store((T *)out + i, truncated(vf_load((const float *)x + i), lowest, highest)); \
    }
WIDENING(u8_to_f32, uint8_t, widen_u8)
WIDENING(u16_to_f32, uint16_t, widen_u16)
WIDENING(i16_to_f32, uint16_t, widen_i16)
WIDENING(bool_to_f32, uint8_t, widen_bool)
NARROWING(f32_to_u8, uint8_t, vi_store_u8, 0, 255)
NARROWING(f32_to_u16, uint16_t, vi_store_u16, 0, 65535)
NARROWING(f32_to_i16, uint16_t, store_i16, -32768, 32767)

WITH_HALVES WIDENING(f16_to_f32, uint16_t, widen_f16)

WITH_HALVES ROW(f32_to_f16) {
    (void)y, (void)z, (void)stream;
    for (i64 i = 0; i < n; i += VL) store_f16((uint16_t *)out + i, vf_load((const float *)x + i));
}

PLAIN(i16_to_i32, int16_t, int32_t, a)
PLAIN(f32_to_bool, float, uint8_t, a != 0)
PLAIN(u8_to_u16, uint8_t, uint16_t, a)
PLAIN(u8_to_i32, uint8_t, int32_t, a)
PLAIN(u8_to_bool, uint8_t, uint8_t, a != 0) /* and back, since any byte but 0 is a true bool */
PLAIN(u16_to_u8, uint16_t, uint8_t, a)
PLAIN(u16_to_i32, uint16_t, int32_t, a)
PLAIN(u16_to_bool, uint16_t, uint8_t, a != 0)
PLAIN(i32_to_u8, int32_t, uint8_t, a)
PLAIN(i32_to_u16, int32_t, uint16_t, a)
PLAIN(i32_to_bool, int32_t, uint8_t, a != 0)
PLAIN(bool_to_u16, uint8_t, uint16_t, a != 0)
PLAIN(bool_to_i32, uint8_t, int32_t, a != 0)
PLAIN(u8_to_i64, uint8_t, i64, a)
PLAIN(u8_to_f64, uint8_t, double, a)
PLAIN(i64_to_u8, i64, uint8_t, a)
PLAIN(i64_to_u16, i64, uint16_t, a)
PLAIN(i32_to_i64, int32_t, i64, a)
PLAIN(i32_to_f64, int32_t, double, a)
PLAIN(f32_to_f64, float, double, a)
PLAIN(i64_to_i32, i64, int32_t, a)
PLAIN(i64_to_f32, i64, float, a)
PLAIN(i64_to_f64, i64, double, a)
PLAIN(i64_to_bool, i64, uint8_t, a != 0)
PLAIN(f64_to_f32, double, float, a)
PLAIN(f64_to_bool, double, uint8_t, a != 0)

/* Rounds to odd: the last bit tells whether any were dropped, so that rounding again gives what rounding once would. */
TK_INLINE float odd_float(double x) {
    const uint64_t dropped = (1 << 29) - 1;
    uint64_t bits;
    memcpy(&bits, &x, 8);
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    memcpy(&x, &bits, 8);
    return (float)x;
}
PLAIN(f64_to_odd_f32, double, float, odd_float(a))

PLAIN(clamped_to_u8, double, uint8_t, (int32_t)a)
PLAIN(clamped_to_u16, double, uint16_t, (int32_t)a)
PLAIN(clamped_to_i32, double, int32_t, a)
/* No double lies between the largest that fits and 2^63. */
PLAIN(clamped_to_i64, double, i64, (i64)a | (b >= 0x1p63 ? 1023 : 0))

/* Integers wrap, so int16 differs from uint16 only where it widens, or comes from a float. */
static row_fn *const converters[TK_DTYPE_COUNT][TK_DTYPE_COUNT] = {
    [TK_F32] = {[TK_U8] = f32_to_u8, [TK_U16] = f32_to_u16, [TK_I16] = f32_to_i16, [TK_I32] = f32_to_i32,
                [TK_BOOL] = f32_to_bool, [TK_F16] = f32_to_f16, [TK_F64] = f32_to_f64},
    [TK_F16] = {[TK_F32] = f16_to_f32},
    [TK_F64] = {[TK_F32] = f64_to_f32, [TK_BOOL] = f64_to_bool},
    [TK_U8] = {[TK_F32] = u8_to_f32, [TK_U16] = u8_to_u16, [TK_I16] = u8_to_u16, [TK_I32] = u8_to_i32, [TK_BOOL] = u8_to_bool,
               [TK_I64] = u8_to_i64, [TK_F64] = u8_to_f64},
    [TK_U16] = {[TK_F32] = u16_to_f32, [TK_U8] = u16_to_u8, [TK_I32] = u16_to_i32, [TK_BOOL] = u16_to_bool},
    [TK_I16] = {[TK_F32] = i16_to_f32, [TK_U8] = u16_to_u8, [TK_I32] = i16_to_i32, [TK_BOOL] = u16_to_bool},
    [TK_I32] = {[TK_F32] = i32_to_f32, [TK_U8] = i32_to_u8, [TK_U16] = i32_to_u16, [TK_I16] = i32_to_u16,
                [TK_BOOL] = i32_to_bool, [TK_I64] = i32_to_i64, [TK_F64] = i32_to_f64},
    [TK_I64] = {[TK_F32] = i64_to_f32, [TK_I32] = i64_to_i32, [TK_BOOL] = i64_to_bool, [TK_F64] = i64_to_f64,
                [TK_U8] = i64_to_u8, [TK_U16] = i64_to_u16, [TK_I16] = i64_to_u16},
    [TK_BOOL] = {[TK_F32] = bool_to_f32, [TK_U8] = u8_to_bool, [TK_U16] = bool_to_u16, [TK_I16] = bool_to_u16,
                 [TK_I32] = bool_to_i32},
};

/* Takes at most CHUNK doubles into an integer dtype's range, and drops their fractions. */
static void saturate(void *out, i64 to, const double *x, i64 n) {
    static const double lowest[TK_DTYPE_COUNT] = {[TK_I16] = INT16_MIN, [TK_I32] = INT32_MIN, [TK_I64] = -0x1p63};
    static const double highest[TK_DTYPE_COUNT] = {
        [TK_U8] = UINT8_MAX, [TK_U16] = UINT16_MAX, [TK_I16] = INT16_MAX, [TK_I32] = INT32_MAX, [TK_I64] = 0x1p63 - 1024};
    double padded[CHUNK], clamped[CHUNK];
    const i64 whole = tk_round_up(n, TK_GRANULE);
    if (whole > n) {
        memset(padded + whole - TK_GRANULE, 0, 8 * TK_GRANULE);
        x = memcpy(padded, x, (size_t)(8 * n));
    }
    tk_clamp_doubles(clamped, x, whole, lowest[to], highest[to]);
    const char *in[OPERANDS] = {BYTES(clamped), BYTES(x)};
    row_fn *finish = to == TK_I64 ? clamped_to_i64 : to == TK_I32 ? clamped_to_i32 : to == TK_U8 ? clamped_to_u8 : clamped_to_u16;
    tk_apply(finish, out, type_bytes(to), in, (const i64[]){8, 8}, 2, n, 0);
}

void tk_convert(void *out, i64 to, const void *x, i64 from, i64 n, int stream) {
    const i64 from_bytes = type_bytes(from), to_bytes = type_bytes(to);
    const char *in[OPERANDS] = {x};
    if (converters[from][to]) {
        tk_apply(converters[from][to], out, to_bytes, in, &from_bytes, 1, n, stream);
    } else if (from == to || (from == TK_U16 && to == TK_I16) || (from == TK_I16 && to == TK_U16)) {
        memcpy(out, x, (size_t)(n * to_bytes));
    } else {
        const i64 between = from == TK_F16 || to == TK_F16 ? TK_F32 : from == TK_F32 ? TK_F64 : TK_I32;
        i64 staged[CHUNK];
        for (i64 i = 0; i < n; i += CHUNK, in[0] += CHUNK * from_bytes) {
            const i64 count = tk_min(CHUNK, n - i);
            char *target = (char *)out + i * to_bytes;
            if (from == TK_F64 && to != TK_F16) {
                saturate(target, to, (const double *)in[0], count);
                continue;
            }
            tk_apply(from == TK_F64 ? f64_to_odd_f32 : converters[from][between], (char *)staged, type_bytes(between), in,
                     &from_bytes, 1, count, 0);
            tk_convert(target, to, staged, between, count, stream);
        }
    }
}

static int cast(const void *params, const void *buffers) { return tk_map(NULL, params, buffers); }

TK_EXPORT(elementwise_casts, TK_KERNEL(cast, map_params, map_buffers));
