"""Ops and layers give what TensorFlow and Keras gave, for the attributes that they define."""

import model_files
import numpy as np
import pytest
from model_files import array_of

import tensorkit as tk

CASES = [
    pytest.param(case, id=f"{name}-{at}")
    for cases in model_files.recorded().values()
    for at, (name, case) in enumerate(cases)
]


def check(case, folder, trainable=False):
    model = tk.load_model(model_files.write_case(folder, case), trainable=trainable)
    for inputs, outputs in case["calls"]:
        results = model(*map(array_of, inputs))
        results = list(results.values()) if isinstance(results, dict) else [results]
        for got, info, want in zip(results, model.outputs, map(array_of, outputs), strict=True):
            assert (got.shape, got.dtype, info.dtype) == (want.shape, want.dtype, want.dtype)
            assert info.shape is None or all(
                n in (None, m) for n, m in zip(info.shape, want.shape, strict=True)
            )
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
            else:
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("case", CASES)
def test_a_model_gives_the_recorded_answers(case, tmp_path):
    with tk.use_backend("cpu"):
        check(case, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_so_does_a_trainable_one_on_numpy(case, tmp_path):
    with tk.use_backend("numpy"):
        check(case, tmp_path, trainable=True)
