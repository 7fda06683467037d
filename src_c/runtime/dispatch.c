/* Built with baseline flags: nothing here may need more than the oldest CPU has. */
#include "dispatch.h"

#include <string.h>

#if defined(__x86_64__) || defined(_M_X64)
#ifdef TK_NO_AVX512
#define EACH_ISA(X, family) X(family, scalar) X(family, sse2) X(family, avx2)
#else
#define EACH_ISA(X, family) X(family, scalar) X(family, sse2) X(family, avx2) X(family, avx512)
#endif

#ifdef _MSC_VER
#include <immintrin.h>
#include <intrin.h>
static void cpuid(unsigned leaf, unsigned r[4]) { __cpuidex((int *)r, (int)leaf, 0); }
static uint64_t saved_state(void) { return _xgetbv(0); }
#else
#include <cpuid.h>
static void cpuid(unsigned leaf, unsigned r[4]) { __cpuid_count(leaf, 0, r[0], r[1], r[2], r[3]); }
static uint64_t saved_state(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}
#endif

static int has(uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; }

/* CPUID is read directly: __builtin_cpu_supports needs a runtime that some toolchains leave out. */
static int count_isas(void) {
    const unsigned fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29, avx2 = 1u << 5;
    const unsigned avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    unsigned top[4], basic[4], extended[4];
    cpuid(0, top);
    cpuid(1, basic);
    if (top[0] < 7 || !has(basic[2], fma | osxsave | avx | f16c)) return 2;
    cpuid(7, extended);
    const uint64_t state = saved_state(); /* the registers that the OS saves */
    if (!has(extended[1], avx2) || !has(state, 0x06)) return 2;
    return has(extended[1], avx512_f_dq_bw_vl) && has(state, 0xE6) ? 4 : 3;
}

#elif defined(__aarch64__) || defined(_M_ARM64)
#define EACH_ISA(X, family) X(family, scalar) X(family, neon)
static int count_isas(void) { return 2; }

#else
#define EACH_ISA(X, family) X(family, scalar)
static int count_isas(void) { return 1; }
#endif

#define DECLARE(family, isa) extern const tk_kernel TK_TABLE(family, isa)[];
#define FAMILY(family) EACH_ISA(DECLARE, family)
#include "families.h"
#undef FAMILY

#define NAME(family, isa) #isa,
static const char *const isa_names[] = {EACH_ISA(NAME, _)};
enum { ISAS = sizeof isa_names / sizeof *isa_names };

#define ADDRESS(family, isa) TK_TABLE(family, isa),
#define FAMILY(family) {EACH_ISA(ADDRESS, family)},
static const tk_kernel *const tables[][ISAS] = {
#include "families.h"
};

const char *tk_isa_name(int isa) { return isa < ISAS && isa < count_isas() ? isa_names[isa] : NULL; }

/* A name that two kernels have finds neither, so that one cannot hide the other. */
const tk_kernel *tk_find_kernel(int isa, const char *name) {
    const tk_kernel *found = NULL;
    int count = 0;
    for (size_t family = 0; family < sizeof tables / sizeof *tables; family++)
        for (const tk_kernel *kernel = tables[family][isa]; kernel->name; kernel++)
            if (strcmp(kernel->name, name) == 0) found = kernel, count++;
    return count == 1 ? found : NULL;
}

#define DTYPE(code, name) {#name, code},
#define CONSTANT(name, value) {#name, name},
#define OP(name) {"TK_OP_" #name, TK_OP_##name},
#define RECORD(name, ...) {#name, #__VA_ARGS__},
const tk_constant tk_dtypes[] = {TK_DTYPES(DTYPE){NULL, 0}};
const tk_constant tk_constants[] = {TK_CONSTANTS(CONSTANT) TK_OPS(OP){NULL, 0}};
const tk_record tk_records[] = {TK_RECORDS(RECORD){NULL, NULL}};
