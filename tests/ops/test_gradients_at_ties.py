"""The gradient that each piecewise op gives at its ties and bounds, where finite differences cannot go.

A new op with a corner or a jump fails here until TABLE has a line for it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pytest
from gradient_cases import CASES
from support import BACKENDS, running_on
from test_gradients import inputs_of, names_in

import tensorkit as tk
from tensorkit import image, losses

SELU_SLOPE_BELOW_ZERO = 1.0507009873554805 * 1.6732632423543772


class Tie(NamedTuple):
    op: Any
    inputs: tuple
    gradients: list  # of the result's sum, for each input
    options: dict


def tie(op, *inputs, gives, **options):
    return Tie(op, inputs, gives, options)


def row(*values):
    """An HWC image of one row and one channel."""
    return np.reshape(values, (1, -1, 1))


def shift(x):
    return [1, 0, x, 0, 1, 0, 0, 0]


def index(x):
    return x[x > 0]


def sort(x):
    return tk.sort(x) * [1, 2, 3, 4]


def non_max_suppression_with_score(scores):
    return image.non_max_suppression_with_score([[0, 0, 1, 1]] * 2, scores, 2).selected_scores


# These jump at dependent columns, where they have no pieces to choose between.
SINGULAR = {"gram_schmidt", "qr"}

FLAT = np.ones((1, 2, 2, 1))
FIRST = np.reshape([1, 0, 0, 0], FLAT.shape)
RAMP = row(1, 3, 7)
WHOLE = [-1, 0, 0.5, 1]

TABLE = [
    # A corner takes the slope on its left, but for `abs`.
    tie(tk.abs, [-1, -0.0, 0, 1], gives=[[-1, 0, 0, 1]]),
    tie(tk.relu, [-1, -0.0, 0, 1], gives=[[0, 0, 0, 1]]),
    tie(tk.leaky_relu, [-1, 0, 1], alpha=0.25, gives=[[0.25, 0.25, 1]]),
    tie(tk.prelu, [-2, 0, 1], [0.25] * 3, gives=[[0.25, 0.25, 1], [-2, 0, 0]]),
    tie(tk.elu, [0, 1], gives=[[1, 1]]),
    tie(tk.selu, [0], gives=[[SELU_SLOPE_BELOW_ZERO]]),
    # The bounds of `relu6` stop the gradient, and those of a clip pass it.
    tie(tk.relu6, [0, 3, 6, 7], gives=[[0, 1, 0, 0]]),
    tie(tk.clip_by_value, [-2, -1, 0, 2, 3], min=-1, max=2, gives=[[0, 1, 1, 1, 0]]),
    tie(tk.clip_by_value, [0, 1, 2], min=1, max=1, gives=[[0, 1, 0]]),
    tie(
        tk.clip_by_value,
        [-2, -1, 2, 3],
        [-1] * 4,
        [2] * 4,
        gives=[[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]],
    ),
    # The first argument wins a tie.
    tie(tk.maximum, [0, 1, 2], [1, 1, 1], gives=[[0, 1, 1], [1, 0, 0]]),
    tie(tk.minimum, [0, 1, 2], [1, 1, 1], gives=[[1, 1, 0], [0, 0, 1]]),
    # A jump adds nothing.
    *(tie(op, WHOLE, gives=[[0] * 4]) for op in (tk.floor, tk.ceil, tk.round, tk.sign, tk.step)),
    tie(tk.floor_div, [4, 0], [2, 2], gives=[[0, 0], [0, 0]]),
    tie(tk.mod, [4, -4, 0], [2, 2, 2], gives=[[1, 1, 1], [-2, 2, 0]]),
    tie(tk.div_no_nan, [3, 0], [0, 0], gives=[[0, 0], [0, 0]]),
    tie(tk.atan2, [0], [-2], gives=[[-0.5], [0]]),
    tie(tk.hypot, [0, 0, -3], [0, 2, 0], gives=[[0, 0, -1], [0, 1, 0]]),
    tie(tk.pow, [0, 0, 0], [0, 1, 2], gives=[[0, 1, 0], [0, 0, 0]]),
    # Reductions share among ties.
    tie(tk.max, [[2, 1, 2], [3, 3, 3]], axis=1, gives=[[[1 / 2, 0, 1 / 2], [1 / 3] * 3]]),
    tie(tk.min, [[1, 1], [1, 2]], gives=[[[1 / 3, 1 / 3], [1 / 3, 0]]]),
    tie(tk.euclidean_norm, [0, 0], gives=[[0, 0]]),
    *(tie(tk.norm, [0, 0], ord=ord, gives=[[0, 0]]) for ord in ("euclidean", 1, 3, math.inf)),
    tie(tk.norm, [-2, 0, 2], ord=1, gives=[[-1, 0, 1]]),
    tie(tk.norm, [-2, 1, 2], ord=math.inf, gives=[[-0.5, 0, 0.5]]),
    tie(tk.norm, [-1, 1, 2], ord=-math.inf, gives=[[-0.5, 0.5, 0]]),
    tie(tk.norm, [[1, -2], [2, 1]], ord=1, axis=(0, 1), gives=[[[0.5, -0.5], [0.5, 0.5]]]),
    # Selections and windows give it all to the first.
    tie(tk.topk, [1, 2, 2, 2], k=2, gives=[[0, 1, 1, 0]]),
    tie(sort, [2, 1, 2, 1], gives=[[3, 1, 4, 2]]),
    tie(index, [-1, 0, 1], gives=[[0, 0, 1]]),
    tie(non_max_suppression_with_score, [0.5, 0.5], gives=[[1, 0]]),
    tie(tk.unique, [5, 3, 5], gives=[[1, 1, 0]]),
    tie(tk.max_pool, FLAT, filter_size=2, strides=2, pad="valid", gives=[FIRST]),
    tie(tk.max_pool, row(1, 1, 1), filter_size=(1, 3), strides=1, pad="same", gives=[row(2, 1, 0)]),
    tie(tk.max_pool3d, FLAT, filter_size=(1, 2, 2), strides=2, pad="valid", gives=[FIRST]),
    tie(tk.max_pool_with_argmax, FLAT, filter_size=2, strides=2, pad="valid", gives=[FIRST]),
    tie(tk.pool, FLAT, window_shape=2, pooling_type="max", pad="valid", gives=[FIRST]),
    tie(tk.dilation2d, row(2, 1), row(0, 1), strides=1, pad="valid", gives=[row(1, 0), row(1, 0)]),
    tie(tk.erosion2d, row(2, 1), row(0, 1), strides=1, pad="valid", gives=[row(1, 0), row(0, -1)]),
    *(tie(op, row(1, 1, 1), footprint=(1, 3), gives=[row(2, 1, 0)]) for op in (image.dilate, image.erode)),
    tie(image.dilate, row(1, 1, 1), footprint=[[True, False, True]], gives=[row(1, 2, 0)]),
    *(tie(op, row(1, 1, 1), footprint=(1, 3), gives=[row(3, 0, 0)]) for op in (image.opening, image.closing)),
    *(tie(op, row(1, 1, 1), footprint=3, gives=[row(2, 1, 0)]) for op in (image.dilate3d, image.erode3d)),
    *(tie(op, row(1, 1, 1), footprint=3, gives=[row(3, 0, 0)]) for op in (image.opening3d, image.closing3d)),
    tie(image.median_filter, row(1, 1, 1, 5), size=(1, 3), gives=[row(2, 1, 0, 1)]),
    # Losses
    tie(losses.absolute_difference, [1, 1], [1, 2], reduction="sum", gives=[[0, -1], [0, 1]]),
    tie(losses.hinge_loss, [1, 1], [1, 0.5], reduction="sum", gives=[[0, -1], [0, -1]]),
    tie(losses.huber_loss, [0, 0], [-2, 2], delta=2, reduction="sum", gives=[[2, -2], [-2, 2]]),
    tie(losses.sigmoid_cross_entropy, [0, 1], [0, 0], reduction="sum", gives=[[0, 0], [0.5, -0.5]]),
    # A weight of 0 is not counted, but has a gradient, unless no weight is counted.
    tie(losses.compute_weighted_loss, [2, 4], [0, 1], gives=[[0, 1], [2, 4]]),
    tie(losses.compute_weighted_loss, [2, 4], [0, 0], gives=[[0, 0], [0, 0]]),
    # On a pixel's centre the slope is that toward the next pixel, or the fill. A clamped position has none.
    *(
        tie(
            image.transform,
            RAMP,
            shift(x),
            interpolation="bilinear",
            fill_mode=fill_mode,
            output_shape=(1, 1),
            gives=[np.eye(3)[x].reshape(RAMP.shape), [0, 0, across, 0, 0, down, 0, 0]],
        )
        for fill_mode, x, across, down in [
            ("constant", 0, 2, -1),
            ("constant", 1, 4, -3),
            ("constant", 2, -7, -7),
            *((mode, 0, 2, 0) for mode in ("nearest", "reflect", "wrap")),
            *((mode, 2, 0, 0) for mode in ("nearest", "reflect", "wrap")),
        ]
    ),
    tie(image.transform, RAMP, shift(0.5), output_shape=(1, 1), gives=[row(0, 1, 0), [0] * 8]),
    # Here the fill mode applies to each tap, so the last pixel's slope is that toward what lies beyond it.
    *(
        line
        for fill_mode, x, across, down in [
            ("constant", 0, 2, -1),
            ("constant", 1, 4, -3),
            ("constant", 2, -7, -7),
            *((mode, 0, 2, 0) for mode in ("nearest", "reflect", "periodic")),
            *((mode, 2, 0, 0) for mode in ("nearest", "reflect")),
            ("periodic", 2, -6, 0),
        ]
        for line in (
            tie(image.sample, RAMP, [x, 0], fill_mode=fill_mode, gives=[row(*np.eye(3)[x]), [across, down]]),
            tie(
                image.transform3d,
                RAMP[None],
                np.c_[np.eye(3), [x, 0, 0]],
                fill_mode=fill_mode,
                output_shape=(1, 1, 1),
                gives=[row(*np.eye(3)[x])[None], np.c_[np.zeros((3, 3)), [across, down, down]]],
            ),
        )
    ),
    tie(image.sample, RAMP, [0.5, 0], interpolation="nearest", gives=[row(0, 1, 0), [0, 0]]),
    *(
        tie(
            image.crop_and_resize,
            RAMP[None],
            [[0, x, 0, x]],
            box_ind=[0],
            crop_size=(1, 1),
            gives=[np.eye(3)[int(2 * x)].reshape(1, 1, 3, 1), [[0, slope, 0, slope]]],
        )
        for x, slope in [(0, 2), (0.5, 4), (1, 0)]
    ),
]


def first_result(line, *inputs):
    out = line.op(*inputs, **line.options)
    return out[0] if isinstance(out, tuple) else out


def assert_gradients(line, dtype):
    inputs = [tk.from_numpy(np.array(x, dtype)) for x in line.inputs]
    gradients = tk.grads(lambda *xs: tk.sum(first_result(line, *xs)))(inputs)
    for got, want in zip(gradients, line.gradients, strict=True):
        assert (got.shape, got.dtype) == (np.shape(want), dtype)
        np.testing.assert_allclose(got.numpy(), np.array(want, dtype), rtol=1e-6)


def on_each_backend(line):
    builds_long = line.op.__name__ in ("sample", "transform3d")
    for name in BACKENDS:
        marks = [pytest.mark.slow] * (name == "opencl" and builds_long)
        yield pytest.param(name, line, marks=marks, id=f"{name}-{line.op.__name__}")


@pytest.mark.parametrize(
    ("backend", "line"), [case for line in TABLE for case in on_each_backend(line)], indirect=["backend"]
)
def test_the_gradient_at_a_tie(backend, line):
    assert_gradients(line, "float32")
    if backend == "numpy":
        assert_gradients(line, "float64")


def probes(case):
    """Inputs at which pieces tend to meet: all of one round number, or a mixture of them."""
    rng, inputs = np.random.default_rng(0), inputs_of(case)
    for values in ([0], [1], [-1, -0.5, 0, 0.5, 1, 2, 6]):
        yield [rng.choice(np.float64(values), np.shape(x)) for x in inputs]


def is_piecewise(case):
    """Whether the values or slopes on the two sides of a probe differ."""
    rng, step = np.random.default_rng(1), 1e-4 if case.single else 1e-7
    for inputs in probes(case):
        directions = [rng.standard_normal(x.shape) for x in inputs]
        try:
            below, at, above = (
                case(*(tk.from_numpy(np.asarray(x + t * d)) for x, d in zip(inputs, directions, strict=True)))
                for t in (-step, 0, step)
            )
        except ValueError:  # outside the op's domain
            continue
        if not below.shape == at.shape == above.shape:
            return True
        values = np.array([below.numpy(), at.numpy(), above.numpy()], np.float64)
        below, at, above = values[:, np.isfinite(values).all(0)] if at.ndim else values
        corner = np.abs(above - 2 * at + below) > 0.05 * step * (1 + np.abs(at))
        jump = np.abs(above - below) > 0.1 * (1 + np.abs(at))
        if (corner | jump).any():
            return True
    return False


def test_every_piecewise_op_is_in_the_table():
    with running_on("numpy"), np.errstate(all="ignore"):
        found = {names_in(case)[0].removeprefix("complex_") for case in CASES if is_piecewise(case)}
    assert found >= {"relu", "clip_by_value", "floor", "sign", "max_pool", "transform"}  # the search works
    assert found - {line.op.__name__ for line in TABLE} == SINGULAR
