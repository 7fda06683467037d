"""Random programs. A seed gives the same one wherever the inputs have the same shapes and dtypes."""

import random

import numpy as np

import tensorkit as tk

SMOOTH = [tk.tanh, tk.sin, tk.cos, tk.sigmoid, tk.erf, tk.neg, tk.softplus, tk.atan, tk.asinh]
SMOOTH += [lambda x: x * 0.5 + 0.25, lambda x: 1 - x, lambda x: tk.sqrt(x * x + 1), lambda x: 2 / (2 + x * x)]
SMOOTH += [
    lambda x: x**2 / 2,
    lambda x: tk.exp(-tk.square(x)),
    lambda x: tk.log1p(x * x),
    lambda x: (1 + x * x) ** -0.5,
]
# Rounding may flip these, so they only take values that no sum has gone into.
KINKED = [tk.relu, tk.relu6, tk.abs, tk.floor, tk.round, tk.sign, tk.elu, lambda x: tk.leaky_relu(x, 0.1)]
KINKED += [lambda x: tk.clip_by_value(x, -0.3, 0.6), lambda x: x % 0.7, lambda x: x * ~(x > 0.2)]
KINKED += [
    lambda x, dtype=dtype: tk.cast(x * 200, dtype) / 200 for dtype in ("uint8", "int16", "int32", "bool")
]
KINKED += [lambda x: tk.cast(tk.cast(x, "float16"), "float32"), lambda x: x * tk.stop_gradient(x)]
SMOOTH_PAIRS = [
    tk.add,
    tk.sub,
    tk.mul,
    lambda a, b: a / (1 + b * b),
    lambda a, b: tk.squared_difference(a, b) / 4,
]
KINKED_PAIRS = [tk.maximum, tk.minimum, tk.prelu, lambda a, b: tk.where(a > b, a, -b)]
KINKED_PAIRS += [
    lambda a, b: tk.where((a < 0.5) & (b >= 0) | (a == b), b, 0.5),
    lambda a, b: tk.atan2(a, 2 + b * b),
]
LARGEST = 40_000


def inputs_for(shape, seed=0):
    """Two float tensors of that shape, one for its last axis, and a uint8 image."""
    rng = np.random.default_rng(seed)
    floats = [rng.uniform(-1, 1, size).astype("float32") for size in (shape, shape, shape[-1:])]
    return [tk.tensor(x) for x in (*floats, rng.integers(0, 256, shape, "uint8"))]


def program(seed, length=14):
    """A function of `inputs_for` that gives a list of float32 tensors."""

    def run(x, y, row, image):
        rng = random.Random(seed)
        values = [(value, True) for value in (row, image / 255, y, x)]  # each with whether it is exact
        for _ in range(length):
            value, exact = values[-1] if rng.random() < 0.6 else rng.choice(values)
            step = rng.choices(*zip(*_STEPS, strict=True))[0]
            made = step(rng, value, exact, values)
            if made is not None and 0 < made[0].size <= max(LARGEST, x.size):
                values.append(made)
        return [value for value, _ in (values[-1], *rng.sample(values, 2))]

    return run


def loss_of(f):
    """One number that gives each element of each result its own weight."""

    def loss(*inputs):
        results = f(*inputs)
        weights = [np.cos(np.arange(y.size, dtype="float32")).reshape(y.shape) for y in results]
        return sum(tk.sum(y * weight) for y, weight in zip(results, weights, strict=True)) + tk.mean(
            inputs[0]
        )

    return loss


def _unary(rng, x, exact, values):
    return rng.choice(SMOOTH + KINKED * exact)(x), exact


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


def _binary(rng, x, exact, values):
    other, other_exact = rng.choice([pair for pair in values if _broadcasts(x, pair[0])])
    exact &= other_exact
    if np.prod(np.broadcast_shapes(x.shape, other.shape)) > max(LARGEST, x.size):
        return None
    return rng.choice(SMOOTH_PAIRS + KINKED_PAIRS * exact)(*rng.sample([x, other], 2)), exact


def _span(rng, size):
    spans = np.s_[:, :, 1:, :-1, ::-1, ::2, ::-3, -1:]
    return rng.choice([*spans, slice(rng.randrange(size), None), rng.randrange(size)])


def _layout(rng, x, exact, values):
    axes, kind = range(x.ndim), rng.randrange(9)
    if kind < 2:
        return x[tuple(_span(rng, size) for size in x.shape)], exact
    if kind == 2:
        margins = [(rng.choice([0, 0, 1, 3]), rng.choice([0, 0, 2])) for _ in axes]
        return tk.pad(x, margins, rng.choice([0, 0, 0.5])), exact
    if kind == 3:
        return tk.transpose(x, rng.sample(axes, x.ndim)), exact
    if kind == 4:
        return tk.reshape(x, rng.choice([(-1,), (1, *x.shape), (*x.shape, 1), x.shape[::-1]])), exact
    if kind == 5:
        return tk.broadcast_to(x, (2, *(3 if size == 1 else size for size in x.shape))), exact
    if kind == 6:
        return tk.ones_like(x) * 0.5 + tk.zeros(x.shape) - x, exact
    if not x.ndim or x.shape[axis := rng.choice(axes)] < 2:
        return None
    ahead, behind = (x[(slice(None),) * axis + (part,)] for part in (slice(1, None), slice(None, -1)))
    if kind == 7:
        return (ahead - behind) / 2, exact
    return tk.pad(ahead, [(int(at == axis), 0) for at in axes]) * x, exact


def _reduction(rng, x, exact, values):
    if not x.ndim:
        return None
    axes = rng.choice([None, -1, -1, tuple(range(rng.randrange(x.ndim), x.ndim)), rng.randrange(x.ndim)])
    reduce = rng.choice([tk.mean, tk.mean, tk.sum, *[tk.max, tk.min] * exact])
    keepdims = rng.random() < 0.7
    y = reduce(x, axes, keepdims)
    y = y * (y.size / x.size) if reduce is tk.sum else y
    return x - y if keepdims and rng.random() < 0.5 else y, exact and reduce in (tk.max, tk.min)


def _weights(rng, *shape):
    values = np.random.default_rng(rng.randrange(1000)).normal(size=shape) / np.sqrt(np.prod(shape[:-1]))
    return values.astype("float32")


def _layer(rng, x, exact, values):
    if x.ndim < 2 or x.shape[-1] > 100:
        return None
    channels, kind = x.shape[-1], rng.randrange(3) if x.ndim in (3, 4) else 0
    filters = rng.choice([channels, channels, 1, 5])
    if kind == 0:
        y = x @ _weights(rng, channels, filters)
    elif kind == 1:
        y = tk.conv2d(x, _weights(rng, *rng.choice([(1, 1), (3, 3)]), channels, filters), 1, "same")
    else:
        y = tk.depthwise_conv2d(x, _weights(rng, 3, 3, channels, 1), 1, "same")
    y = y + _weights(rng, 2, y.shape[-1])[0] if rng.random() < 0.7 else y
    y = y + x if y.shape == x.shape and rng.random() < 0.5 else y
    return rng.choice([tk.relu, tk.relu6, tk.tanh, tk.clone])(y + 0.001), False


def _image_op(rng, x, exact, values):
    if x.ndim not in (3, 4):
        return None
    ops = [
        lambda: tk.image.resize_bilinear(x, (7, 9)),
        lambda: tk.image.gaussian_blur(x, 1.0),
        lambda: tk.image.rotate(x, 20),
        lambda: tk.avg_pool(x, 2, 1, "same"),
        lambda: tk.softmax(x),
        *[lambda: tk.image.dilate(x, 3)] * exact,
    ]
    return rng.choice(ops)(), False


_STEPS = [(_unary, 5), (_binary, 6), (_layout, 4), (_reduction, 3), (_layer, 1), (_image_op, 1)]
