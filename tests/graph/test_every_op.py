"""Every op works in a compiled function, on values other than those that it was traced with."""

import numpy as np
import pytest
from gradient_cases import CASES, between
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk
from tensorkit.core import trees


def tensors_of(case, seed):
    rng = np.random.default_rng(seed)
    given = [between(-1, 1, x) if type(x) is tuple else x for x in case.inputs]
    arrays = [rng.uniform(*x) if isinstance(x, between) else np.asarray(x) * (1 + seed / 64) for x in given]
    return [tk.tensor(x, dtype="float32") for x in arrays]


def is_refused(f, *xs):
    try:
        f(*xs)
    except TypeError as error:
        assert "tk.compile cannot read" in str(error)
        return True
    return False


def test_ops_and_their_gradients():
    refused = set()
    for case in CASES:
        fast, inside = tk.compile(case), tk.compile(lambda *xs, case=case: tk.grads(case)(xs))
        if is_refused(fast, *tensors_of(case, 0)):
            refused.add(case.op.__name__ if case.op.__name__ != "<lambda>" else case.op.__code__.co_names)
            continue
        xs = tensors_of(case, 1)
        wanted = [case(*xs), *tk.grads(case)(xs) * 2]
        for a, b in zip([fast(*xs), *inside(*xs), *tk.grads(fast)(xs)], wanted, strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype), case
            assert_allclose(a, b, 1e-4, 1e-5, err_msg=str(case))
    assert refused == SHAPED_BY_VALUES


SHAPED_BY_VALUES = {
    "unique",
    ("tk", "setdiff1d"),
    "non_max_suppression_with_score",
    (),
}  # the last is x[mask]
WITHOUT_GRADIENT = {
    "histogram": lambda x, n: (tk.histogram(x, 4), tk.histogram(x, 4, (0, 1))),
    "bincount": lambda x, n: (tk.bincount(n, None, 4), tk.dense_bincount(n, x[0, 0, :, 0], 4)),
    "confusion": lambda x, n: tk.confusion_matrix(tk.cast(n, "float32"), n[::-1], 4),
    "otsu": lambda x, n: tk.image.threshold(x * 255, "otsu"),
    "argmax pool": lambda x, n: tk.max_pool_with_argmax(x, 2, 2, "same"),
    "label": lambda x, n: (
        tk.image.label(x[0, ..., 0] > 0.5),
        tk.image.distance_transform(x[0, ..., 0] > 0.3),
    ),
    "indices": lambda x, n: (x[0, n], x[:, n[0]], x[0, n, n, 1], tk.one_hot(n, 4), tk.gather(x, n, 1)),
    "scatter": lambda x, n: tk.tensor_scatter_update(x[0, 0], n[:2, None], x[0, 1, :2]),
    "sorting": lambda x, n: (
        tk.topk(x, 2),
        tk.argmax(x, 1),
        tk.searchsorted(tk.sort(x[0, 0, 0]), x[0, 0, 1]),
    ),
    "boxes": lambda x, n: tk.image.non_max_suppression_padded(
        x[0, :4, :, 0], x[0, 0, :, 1], 3, 0.5, 0.4, True
    ),
    "crops": lambda x, n: tk.image.crop_and_resize(x, x[0, :4, :, 0], n * 0, (2, 2)),
    "turn": lambda x, n: tk.image.rotate(x, x[0, 0, 0, 0] * 90),
    "whole matrices": lambda x, n: (
        tk.image.scale_matrix(n[:2] + 1),
        tk.image.matrix_from_3x3(tk.eye(3, dtype="int32") * (n[0] + 1)),
        tk.image.homography_matrix(tk.tensor([(0, 0), (1, 0), (1, 1), (0, 1)]) + n[0], x[0, :4, 0, :2]),
    ),
    "dtypes": lambda x, n: (tk.cast(n, np.result_type(x, np.float16)), x * np.isrealobj(x)),
    "copies": lambda x, n: (tk.tensor(x, -1, "float64"), tk.tensor(x * 9, dtype="int32"), tk.fill(3, n[0])),
    "empty": lambda x, n: (x[:0] + 1, tk.sum(x[:0] * 2, 0), tk.pad(n[:0] * 0.5, [(1, 1)], 2) * 3),
    "integers": lambda x, n: (tk.cast(n * 100, "uint8") * 3 + 7, (n << 2 | 1) % 3, tk.sum(x > 0.5)),
}


@pytest.mark.parametrize("name", WITHOUT_GRADIENT)
def test_other_ops(name, rng):
    f = WITHOUT_GRADIENT[name]
    fast = tk.compile(f)
    for _ in range(3):
        x, n = tk.tensor(rng.random((1, 5, 4, 3))), tk.tensor(rng.integers(0, 4, 4), dtype="int32")
        (got, structure), (wanted, wanted_structure) = trees.flatten(fast(x, n)), trees.flatten(f(x, n))
        assert structure == wanted_structure
        for a, b in zip(got, wanted, strict=True):
            assert_array_equal(a, b, strict=True)


def test_an_op_that_reads_values_checks_them_at_each_call():
    fast = tk.compile(tk.image.invert_matrix)
    fast(tk.image.shift_matrix((1, 2)))
    with pytest.raises(ValueError, match=r"^invert_matrix: matrix is singular"):
        fast(tk.zeros(8))
