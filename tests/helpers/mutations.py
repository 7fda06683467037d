"""Random changes to a kernel call, for fuzzing.py."""

import functools
import inspect
import math
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tensorkit.core import registry
from tensorkit.core.plan import spec_of

TUNED = ["float32", "float32", "uint8", "uint16", "int32"]
DTYPES = [*TUNED, *TUNED, "bool", "int16", "int64", "float16", "float64", "complex64"]
# Around every vector width and tile size.
SIZES = [
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    4,
    5,
    6,
    7,
    8,
    9,
    12,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    47,
    63,
    64,
    65,
    130,
    257,
    1100,
]
HUGE = [2**15, 2**16 + 1, 2**24 + 1, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, 2**63, 10**30]
JUNK = [
    None,
    True,
    "",
    "same",
    "x",
    -1,
    0,
    0.5,
    math.nan,
    math.inf,
    -1e300,
    1j,
    (),
    (1,),
    ((1, 2), (3,)),
    b"1",
]


class Case(NamedTuple):
    name: str
    inputs: dict
    attrs: dict
    values: str  # "mild", "not finite" or "extreme"

    def __str__(self):
        inputs = {
            label: f"{a.dtype}{list(a.shape)}" + (f" {a.ravel().tolist()}" if a.size <= 8 else "")
            for label, a in self.inputs.items()
        }
        return f"{self.name} {inputs} {self.attrs} ({self.values} values)"


class Mutator:
    def __init__(self, cases, most_elements):
        self.most_elements = most_elements
        self.cases = cases
        self.seen = defaultdict(list)  # the values that any kernel took for an attr of this name
        for case in cases:
            for label, value in case.attrs.items():
                self.seen[label].append(value)

    def invent(self, name, rng):
        """A call of a kernel that no example reached, with another call's inputs."""
        arrays = list(rng.choice([case for case in self.cases if case.inputs]).inputs.values())
        labels, required, _ = parameters(name)
        inputs = {label: arrays[i % len(arrays)] for i, label in enumerate(labels)}
        attrs = {label: rng.choice(self.seen[label] or [1, 2, (1,), (2, 2)]) for label in required}
        return self.mutate(Case(name, inputs, attrs, "mild"), rng)

    def mutate(self, case, rng):
        shapes = {label: a.shape for label, a in case.inputs.items()}
        dtypes = {label: a.dtype for label, a in case.inputs.items()}
        attrs = dict(case.attrs)
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
            kind, before = rng.random(), dict(shapes)
            if kind < 0.45 and shapes:
                _change_shapes(shapes, attrs, rng)
            elif kind < 0.6 and shapes:
                old, new = rng.choice(list(dtypes.values())), np.dtype(rng.choice(DTYPES))
                dtypes = {k: new if d == old and rng.random() < 0.8 else d for k, d in dtypes.items()}
            else:
                self._change_attr(case, attrs, rng)
            if any(math.prod(shape) > self.most_elements for shape in shapes.values()):
                shapes = before
        values = rng.choice(["mild"] * 4 + ["not finite", "extreme"])
        numbers = np.random.default_rng(rng.getrandbits(32))
        inputs = {k: _values(a, shapes[k], dtypes[k], values, numbers) for k, a in case.inputs.items()}
        if rng.random() < 0.01 and inputs:
            inputs["extra"] = inputs.pop(rng.choice(list(inputs)))
        if values == "mild" and any(isinstance(v, float) and not abs(v) < 1e6 for v in attrs.values()):
            values = "not finite"
        return Case(case.name, inputs, attrs, values)

    def _change_attr(self, case, attrs, rng):
        _, required, defaults = parameters(case.name)
        label = rng.choice([*attrs, *required, *defaults] or ["unknown"])
        value, kind = attrs.get(label, defaults.get(label)), rng.random()
        if kind < 0.02:
            attrs.pop(label, None)
        elif kind < 0.12:
            attrs[label] = rng.choice(JUNK)
        elif "dtype" in label:
            attrs[label] = rng.choice([None, *DTYPES])
        elif isinstance(value, str) and kind < 0.8 and (options := _options(case, label)):
            attrs[label] = rng.choice(options)
        elif value is None or isinstance(value, str) or kind < 0.25:
            attrs[label] = _changed(rng.choice([*self.seen[label], rng.choice([1, (2, 3), (1, 2, 3)])]), rng)
        else:
            attrs[label] = _changed(value, rng)


@functools.cache
def parameters(name):
    """The names of a kernel's inputs and required attrs, and its other attrs' defaults."""
    kernel = registry.kernels.get(name)
    everything = inspect.signature(kernel.plan if kernel else registry.compositions[name]).parameters
    named = [p for p in everything.values() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if not kernel:
        inputs = [p.name for p in named if "Tensor" in str(p.annotation) and p.default is p.empty]
        attrs = [p for p in named if p.name not in inputs]
    elif registry.ANY_INPUT in kernel.inputs:
        inputs, attrs = ["0", "1"], named
    else:
        inputs, attrs = list(kernel.inputs), named[len(kernel.inputs) :]
    required = [p.name for p in attrs if p.default is p.empty]
    return inputs, required, {p.name: p.default for p in attrs if p.default is not p.empty}


def _options(case, label):
    """The words that an attr takes, as the error for a wrong one lists them."""
    kernel = registry.kernels.get(case.name)
    try:
        if kernel:
            specs = [spec_of(a.shape, a.dtype) for a in case.inputs.values()]
            kernel.plan(*specs, **case.attrs | {label: "?"})
    except (ValueError, TypeError, IndexError) as error:
        return re.findall(r"""['"](\w+)['"]""", str(error))
    return []


def _changed(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        kind = rng.random()
        if kind < 0.12:
            return rng.choice(HUGE) * rng.choice([1, 1, 1, -1])
        if kind < 0.2:
            return tuple(rng.randint(0, 4) for _ in range(rng.randint(1, 4)))
        return rng.choice([value + 1, value - 1, rng.randint(-3, 5), rng.randint(1, 4), rng.choice(SIZES)])
    if isinstance(value, float):
        return rng.choice([-value, value * 2, rng.uniform(-3, 3), 0.0, 300.0, math.nan, math.inf, 1e39])
    if isinstance(value, tuple) and value:
        i, j, kind = rng.randrange(len(value)), rng.randrange(len(value)), rng.random()
        items = list(value)
        if kind < 0.08:
            del items[i]
        elif kind < 0.16:
            items.insert(i, items[j])
        elif kind < 0.3:
            items[i], items[j] = items[j], items[i]
        else:
            items[i] = _changed(items[i], rng)
        return tuple(items)
    return value


def _change_shapes(shapes, attrs, rng):
    """Axes that had one length tend to get one length again, which keeps many calls valid."""
    label = rng.choice(list(shapes))
    shape, kind = shapes[label], rng.random()
    if not shape or kind < 0.15:
        axis, grow, size = rng.randint(0, len(shape)), not shape or rng.random() < 0.7, rng.choice(SIZES[:9])
        for k, s in shapes.items():
            if k == label or (len(s) == len(shape) and rng.random() < 0.8):
                shapes[k] = (*s[:axis], size, *s[axis:]) if grow else s[:axis] + s[axis + 1 :]
        return
    axis = rng.randrange(len(shape))
    old, new = shape[axis], 0 if rng.random() < 0.04 else rng.choice(SIZES)
    share = rng.choice([0, 0.5, 1, 1])
    for k, s in shapes.items():
        aligned = axis - len(shape) + len(s)
        shapes[k] = tuple(
            new
            if (k, i) == (label, axis) or (n == old and (i == aligned or old > 1) and rng.random() < share)
            else n
            for i, n in enumerate(s)
        )
    for k, value in attrs.items():
        if isinstance(value, tuple) and old > 1 and rng.random() < share / 2:
            attrs[k] = tuple(new if n == old else n for n in value)


def _values(like, shape, dtype, kind, rng):
    """Values that resemble those of `like`, since some inputs are indices or matrices."""
    with np.errstate(all="ignore"):
        old = np.nan_to_num(like.real.astype(np.float64).ravel(), posinf=1, neginf=-1).clip(-1e4, 1e4)
        a = np.resize(old, shape) if old.size else np.zeros(shape)
        style = rng.integers(4)
        if dtype.kind == "b":
            a = rng.integers(0, 2, shape)
        elif dtype.kind == "u" and style:
            a = rng.integers(0, np.iinfo(dtype).max, shape, endpoint=True)
        elif dtype.kind in "iu":
            a = rng.integers(min(a.min(initial=0), 0), max(a.max(initial=0), 1) + 1, shape) if style else a
        elif style == 1:  # eighths are exact, and give ties
            a = a + rng.integers(-4, 5, shape) / 8
        elif style:
            a = rng.uniform(-2, 2, shape) if style == 2 else a * rng.uniform(0.8, 1.2, shape)
        if dtype.kind == "c":
            a = a + 1j * rng.uniform(-2, 2, shape)
        a = np.array(a).astype(dtype)
        if kind != "mild" and dtype.kind in "fi":
            if dtype.kind == "i":
                info = np.iinfo(dtype)
                odd = np.array([-1, 1000] + [info.min, info.max, info.max - 1] * (kind == "extreme"), dtype)
            else:
                big = [2.0**31, -(2.0**31), 2.0**24, 2.0**63, 1e30, -3e38, 3e38, 1e-30, 1e-42, -0.0]
                odd = np.array([np.nan, np.inf, -np.inf, 0] + big * (kind == "extreme")).astype(dtype)
            a = np.where(rng.random(shape) < rng.choice([0, 0.02, 0.2, 0.9]), rng.choice(odd, shape), a)
    return a
