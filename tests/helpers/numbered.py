"""Inputs whose elements can be told apart, for the tests of ops that only move elements."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support import results_on

DTYPES = st.sampled_from(["uint8", "uint16", "float32", "int64"])  # one of each size
SHAPES = array_shapes(min_dims=1, max_dims=5, max_side=6)


def numbered(shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 65521).astype(dtype).reshape(shape)


def assert_same(target, f, want, kernels=None):
    (got,) = results_on(target, f, kernels)
    np.testing.assert_array_equal(got, want, strict=True)
