"""Converting a tensor to another dtype."""

from __future__ import annotations

import numpy as np

from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import DTypeLike, as_dtype
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.geometry.elementwise import Map

# Narrowing is then the cast itself, and stays on the tuned kernels.
_NAMES_OF_FLOAT32 = ("float32", np.float32)


@with_shortcuts
def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Convert to another dtype.

    Floats become integers by dropping their fraction. A float beyond an integer dtype's range saturates and
    NaN gives 0; an integer beyond it wraps. A complex number keeps its real part.

    Args:
        x: A tensor of any shape.
        dtype: A supported dtype or its name, such as "float32" or `np.uint8`.

    Returns:
        A tensor of the shape of `x`, in `dtype`. Gradients pass between float and complex dtypes.

    >>> tk.cast([1.7, -1.7], "int32").tolist()
    [1, -1]
    """
    x = as_tensor(x, "cast", keep_float64=dtype not in _NAMES_OF_FLOAT32)
    return converted(x, dtype)._keep()


def converted(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`cast` for use inside an op: a borrowed array of that dtype stays borrowed."""
    if not isinstance(dtype, np.dtype):
        with named_errors("cast"):
            dtype = as_dtype(dtype)
    return x if x.dtype is dtype else run_kernel("Cast", {"x": x}, {"dtype": dtype})


@plan("Cast", "cast", "x")
def _plan_cast(x: Spec, dtype: DTypeLike) -> Plan[Map]:
    return Plan(x.shape, as_dtype(dtype), Map((x.size,), ((1,),), x.dtype, ()))


@gradient("Cast", "x")
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    return dy  # the tape casts every gradient to its input's dtype
