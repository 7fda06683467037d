"""Builds the extension. Each file in src_c/kernels is compiled once per instruction set."""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError, LinkError

WITH_AVX512 = os.environ.get("TENSORKIT_AVX512") != "0"
AVX2 = ["-mavx2", "-mfma"]
GCC_TARGETS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]}
MSVC_TARGETS = {"avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}
# A fused multiply-add that the source did not ask for can move a coordinate across a pixel's edge.
GCC_FLAGS = [
    "-std=c11",
    "-O2",
    "-g0",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fvisibility=hidden",
    "-Wall",
    "-Wextra",
]
# Where there is SIMD, only tests run the scalar target. Fully optimised, it takes half of the build's time
# and a fifth of the wheel.
GCC_QUICK = ["-Os", "-Dalways_inline=unused", "-DTK_UNROLL="]
MSVC_FLAGS = ["/std:c11", "/O2", "/GL-", "/fp:precise"]


def isas(target: str) -> list[str]:
    """The same lists as in src_c/runtime/dispatch.c."""
    if target.endswith(("x86_64", "amd64")):
        return ["scalar", "sse2", "avx2", *(["avx512"] if WITH_AVX512 else [])]
    return ["scalar", "neon"] if target.endswith(("aarch64", "arm64")) else ["scalar"]


def choose_one_mac_architecture() -> None:
    """A universal2 Python asks for two architectures at once, but each has its own kernels."""
    if sys.platform != "darwin":
        return
    system, _, target = sysconfig.get_platform().rpartition("-")
    wanted = set(re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS", "")))
    if len(wanted) > 1:
        raise SystemExit("error: tensorkit builds for one architecture at a time: name one in ARCHFLAGS")
    machine = wanted.pop() if wanted else target if target in ("arm64", "x86_64") else platform.machine()
    os.environ.update(ARCHFLAGS=f"-arch {machine}", _PYTHON_HOST_PLATFORM=f"{system}-{machine}")


def included(source: Path) -> set[Path]:
    """A file and the project's headers that it reaches."""
    names = re.findall(r'#include "(.+)"', source.read_text())
    headers = [
        Path("src_c", name) if "/" in name or name in ("boundary.h", "common.h") else source.with_name(name)
        for name in names
    ]
    return {source}.union(*map(included, headers))


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        msvc = self.compiler.compiler_type == "msvc"
        base, extra = MSVC_FLAGS if msvc else GCC_FLAGS, os.environ.get("TENSORKIT_CFLAGS", "").split()
        flags = base + extra
        quick = flags if msvc or len(isas(self.plat_name)) == 1 else base + GCC_QUICK + extra
        targets = MSVC_TARGETS if msvc else GCC_TARGETS
        openmp = self.openmp_flags(msvc)
        pthreads = [] if self.plat_name.startswith(("win", "mingw")) else ["-pthread"]
        runtime = flags + openmp + pthreads + ([] if WITH_AVX512 else ["-DTK_NO_AVX512"])
        jobs = [(source, "common", runtime) for source in sorted(Path("src_c/runtime").glob("*.c"))]
        for source in sorted(Path("src_c/kernels").glob("*/*.c")):
            for isa in isas(self.plat_name):
                own = [*targets.get(isa, []), f"-DTK_ISA={isa}", f"-DTK_ISA_{isa}"]
                jobs.append((source, isa, (quick if isa == "scalar" else flags) + own))
        if msvc and not self.compiler.initialized:  # it sets itself up on first use, with no lock
            self.compiler.initialize()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda job: self.compile_once(*job), jobs))
        ext.extra_objects, ext.depends = objects, objects
        ext.extra_compile_args = [] if msvc else ["-O2"]  # CFLAGS replaces Python's own, with their -O
        ext.extra_link_args = [] if msvc else openmp + pthreads
        super().build_extension(ext)

    def compile_once(self, source: Path, folder: str, flags: list[str]) -> str:
        """Compile a file unless its object is newer than all that went into it."""
        directory = str(Path(self.build_temp, folder))
        target = Path(self.compiler.object_filenames([str(source)], output_dir=directory)[0])
        stamp = target.with_suffix(".flags")
        command = repr([getattr(self.compiler, "compiler_so", ""), flags])
        newest = max(path.stat().st_mtime for path in included(source))
        fresh = (
            target.exists()
            and stamp.exists()
            and stamp.read_text() == command
            and target.stat().st_mtime > newest
        )
        if self.force or not fresh:
            target.parent.mkdir(parents=True, exist_ok=True)
            self.compiler.compile(
                [str(source)], output_dir=directory, include_dirs=["src_c"], extra_postargs=flags
            )
            stamp.write_text(command)
        return str(target)

    def openmp_flags(self, msvc: bool) -> list[str]:
        # On macOS a bundled libomp clashes with other packages' copies, and the system has none.
        if self.plat_name.startswith("macosx") or os.environ.get("TENSORKIT_OPENMP") == "0":
            return []
        flags = ["/openmp" if msvc else "-fopenmp"]
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n")
            try:
                objects = self.compiler.compile([str(probe)], output_dir=folder, extra_postargs=flags)
                self.compiler.link_executable(
                    objects, "probe", output_dir=folder, extra_postargs=[] if msvc else flags
                )
            except (CompileError, LinkError):
                print("warning: no OpenMP was found, so tensorkit will run on plain threads", file=sys.stderr)
                return []
        return flags


class BuildPackage(build_py):
    """Puts the OpenCL sources inside the package, where programs.py looks for them."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            folder = Path(self.build_lib, "tensorkit/backends/opencl/kernels")
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree("opencl", folder)


choose_one_mac_architecture()
native = Extension(
    "tensorkit._native",
    ["pyx/_native.pyx"],
    include_dirs=["src_c", numpy.get_include()],
    # Built with NumPy 2's headers, it runs under 1.26 too.
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
)
setup(
    ext_modules=cythonize([native], build_dir="build/cython"),
    cmdclass={"build_ext": BuildKernels, "build_py": BuildPackage},
)
