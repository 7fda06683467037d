"""Checks with gcc that the C keeps to what MSVC accepts. Nothing is built.

gcc lets code add, index and cast vectors, even when pedantic. To MSVC they are structs, so this
swaps the intrinsics' headers for one that says so, and takes the `_MSC_VER` branches.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "src_c"
MSVC = ["-D_MSC_VER=1930", "-D_WIN32", "-D__forceinline=inline", "-D__declspec(x)=", "-fopenmp"]
STRICT = ["-std=c11", "-pedantic-errors", "-Werror=vla", "-Werror=div-by-zero", "-fsyntax-only"]
TYPES = """#pragma once
typedef unsigned char __mmask8; typedef unsigned short __mmask16;
typedef unsigned __mmask32; typedef unsigned long long __mmask64;
typedef int _MM_PERM_ENUM; enum _mm_hint { _MM_HINT_NTA, _MM_HINT_T2, _MM_HINT_T1, _MM_HINT_T0 };
long _InterlockedExchangeAdd(volatile long *, long), _InterlockedExchange(volatile long *, long);
long _InterlockedCompareExchange(volatile long *, long, long);
void __cpuidex(int *, int, int); unsigned long long _xgetbv(unsigned);
"""


def header(folder: Path) -> str:
    """The intrinsics that the sources name, as gcc declares them."""
    used = set(re.findall(r"\b_[A-Za-z]\w+", " ".join(path.read_text() for path in SOURCES.rglob("*.[ch]"))))
    gcc = ["gcc", "-O2", "-march=skylake-avx512", "-include", "immintrin.h", "-xc", "/dev/null"]
    subprocess.run([*gcc, "-fsyntax-only", "-aux-info", folder / "functions"], check=True)
    functions = re.findall(r"\*/ \w+ (.*?\b(_\w+) \(.*?\);)", (folder / "functions").read_text())
    defines = subprocess.check_output([*gcc, "-E", "-dM"], text=True)
    found = re.findall(r"(?m)^(#define (_(?:MM_|CMP_|mm|k)\w+).*)$", defines)
    macros = [line for line, _ in found]
    used.update(re.findall(r"\w+", " ".join(line for line, name in found if name in used)))
    vectors = ["__m64", *(f"__m{bits}{kind}" for bits in (128, 256, 512) for kind in ("", "i", "d"))]
    return "\n".join(
        [
            TYPES,
            *(f"typedef struct {{ char lanes; }} {name}, {name}_u;" for name in vectors),
            *(line for line, name in functions if name in used and name != "_xgetbv"),
            *macros,
        ]
    )


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "immintrin.h").write_text(header(folder))
        for other in ("emmintrin.h", "xmmintrin.h", "intrin.h"):
            (folder / other).write_text("#include <immintrin.h>\n")
        files = [
            SOURCES / "runtime/dispatch.c",
            SOURCES / "runtime/draws.c",
            SOURCES / "runtime/parallel.c",
            SOURCES / "runtime/thread_pool.c",
            *sorted(SOURCES.glob("kernels/*/*.c")),
        ]
        command = ["gcc", *STRICT, *MSVC, "-isystem", folder, "-I", SOURCES, *files]
        isas = ("scalar", "sse2", "avx2", "avx512")
        return max(subprocess.call([*command, f"-DTK_ISA={isa}", f"-DTK_ISA_{isa}"]) for isa in isas)


if __name__ == "__main__":
    sys.exit(main())
