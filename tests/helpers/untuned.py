"""What the tests of the C kernels for wide dtypes, short rows and bands share."""

import numpy as np
import pytest
from support import TARGETS, results_on

import tensorkit as tk

INTEGERS = ["uint8", "uint16", "int16", "int32", "int64"]
on_each_isa = pytest.mark.parametrize("target", [target for target in TARGETS if target.startswith("cpu")])
equal = np.testing.assert_array_equal


def noise(rng, shape, dtype):
    if dtype in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.normal(size=shape).astype(dtype)


def run(target, kernel, op, *arrays):
    return results_on(target, lambda: op(*map(tk.from_numpy, arrays)), [kernel])[0]
