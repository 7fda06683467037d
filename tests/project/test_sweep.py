"""benchmarks/cliffs.py times every public op."""

import inspect
import re
import runpy
from pathlib import Path

import tensorkit as tk

EVERYDAY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/harness/everyday.py"))
NAMESPACES = ("image", "linalg", "losses", "random", "signal", "spectral")


def public_functions():
    modules = {"": tk} | {f"{name}.": getattr(tk, name) for name in NAMESPACES}
    return {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if callable(value := getattr(module, name)) and not inspect.isclass(value)
    }


def test_each_public_function_is_either_swept_or_exempt():
    cases = [case for group in EVERYDAY["GROUPS"].values() for case in group]
    swept = {name for case in cases for name in re.findall(r"\btk\.([\w.]+)\(", case.ours)}
    exempt = {name for names in EVERYDAY["EXEMPT"].values() for name in names.split()}
    assert all(case.numpy or case.torch for case in cases)
    assert not swept & exempt
    assert swept | exempt == public_functions()
