"""The public function. The rest of this folder is imported at its first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def compile(f: Callable[..., Result]) -> Callable[..., Result]:
    """Make a faster version of a function of tensors, whose chains of ops each pass over memory once.

    `f` is traced once for each set of shapes, dtypes, devices and other argument values. Variables are read
    and assigned at every call, and random ops draw afresh. Python values that `f` closes over are frozen.

    Args:
        f: Takes and returns tensors, arrays, other values, or nested dicts, lists and tuples of them. It must
            not read a tensor's values, as `item`, `numpy` and `bool` do.

    Returns:
        A function with the same arguments and, within rounding, the same results and gradients.

    Raises:
        TypeError: From a call, if `f` reads a value that may change between calls.

    >>> @tk.compile
    ... def contrast(x, gain):
    ...     return tk.clip_by_value((x - 0.5) * gain + 0.5, 0, 1)
    >>> contrast(tk.tensor([0.25, 0.5, 0.875]), 2).tolist()
    [0.0, 0.5, 1.0]
    """
    if not callable(f):
        raise TypeError(f"compile: f must be a function, got {type(f).__name__}")
    from tensorkit.graph.compiled import Compiled

    compiled: Any = Compiled(f)
    return compiled  # type: ignore[no-any-return]


compile.__module__ = "tensorkit"  # which is how a pickle of a compiled function names it
