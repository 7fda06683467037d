"""docs/migrating.md lists exactly the names that NumPy also has and that behave differently here."""

import contextlib
import copy
import inspect
import re
import warnings
from pathlib import Path

import numpy as np

import tensorkit as tk

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
VECTOR, MATRIX = np.float32([2.5, -1.5, 0, np.nan, 2.5, 1]), np.float32([[3, 1, 2], [0, -5, 4]])
INTEGERS, BYTES, BOOLS = MATRIX.astype(np.int32), np.uint8([3, 3, 100, 200]), MATRIX > 1
ARRAYS = [VECTOR, MATRIX, INTEGERS, BYTES, BOOLS, MATRIX[None]]
PROBES = [
    *((x,) for x in ARRAYS),
    *((x, x) for x in ARRAYS),
    *((MATRIX, option) for option in (0, 1, -1, 2, (0, 1), (1, 0), (3, 2), [(1, 1), (0, 1)], MATRIX.T)),
    *[(MATRIX, 1, True), (MATRIX, 0, 1), (MATRIX, [1, 2], 1), (MATRIX[None], ()), (BOOLS, MATRIX, MATRIX)],
    *[(3,), (2, 3), ((2, 3),), (0, 1, 5), (2, 3, 1), ([MATRIX, MATRIX],), ([MATRIX, MATRIX], 1)],
    *[("ij->j", MATRIX), (INTEGERS, -1), (BYTES, 3), (3, [0.5, 0.5])],
]


def method(name, convert):
    def call(x, *arguments):
        member = getattr(convert(x[...]), name)
        return member(*arguments) if callable(member) else member

    if inspect.isfunction(own := getattr(tk.Tensor, name)):
        call.__signature__ = inspect.signature(own)
    return call


def shared_names():
    """Each of our names, with our function and NumPy's."""
    spaces = [("", tk, np), ("", tk, np.linalg), ("linalg.", tk.linalg, np.linalg)]
    spaces += [("spectral.", tk.spectral, np.fft), ("random.", tk.random, np.random.default_rng(0))]
    for prefix, ours, theirs in spaces:
        for name in set(ours.__all__) - {"show_config"}:
            is_shadowed = theirs is np.linalg and not prefix and hasattr(np, name)  # as `trace` is
            if callable(getattr(theirs, name, None)) and not is_shadowed:
                yield prefix + name, getattr(ours, name), getattr(theirs, name)
    for name in dir(tk.Tensor):
        if name[0] != "_" and hasattr(np.ndarray, name):
            yield f"x.{name}", method(name, tk.tensor), method(name, np.asarray)


def results(f, arguments):
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        out = f(*copy.deepcopy(arguments))
        return [np.asarray(y) for y in (out if isinstance(out, list | tuple) else [out])]


def agree(a, b):
    is_number = a.dtype.kind in "biufc"
    return a.shape == b.shape and (np.allclose(a, b, 2e-3, 1e-5, equal_nan=True) if is_number else a == b)


def differs(ours, theirs):
    """Whether a call that NumPy takes gives other values or shapes, or is refused.

    Dtypes and the options that we lack are left to the rules above the table.
    """
    parameters = inspect.signature(ours).parameters.values()
    has_rest = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    most = np.inf if has_rest else sum(p.kind is not p.KEYWORD_ONLY for p in parameters)
    for arguments in PROBES:
        want = results(theirs, arguments) if len(arguments) <= most else None
        if want is not None:
            got = results(ours, arguments)
            if got is None or len(got) != len(want) or not all(map(agree, got, want)):
                return True
    return False


def test_the_table_lists_what_differs():
    section = PAGE.read_text(encoding="utf-8").partition("## From NumPy")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w.]+)`", " ".join(re.findall(r"(?m)^\| (.*?) \|", section))))
    shared = list(shared_names())
    found = {name for name, ours, theirs in shared if differs(ours, theirs)}
    assert found - listed == set()
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # earlier ones lack some of the names
        assert listed - found == set()
