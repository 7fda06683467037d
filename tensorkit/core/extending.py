"""How other packages add kernels, gradients and backends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import registry
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import HOST, AnyPlan
from tensorkit.core.registry import Backend
from tensorkit.core.steps import Program

_added: set[str] = set()


def register_kernel(
    name: str,
    backend: str,
    kernel: Callable[..., Any],
    *,
    inputs: Sequence[str] | None = None,
    plan: Callable[..., AnyPlan] | None = None,
    supports: Callable[[AnyPlan], bool] | None = None,
) -> None:
    """Add a kernel to a backend, ahead of any that it has under that name.

    `kernel(plan, *buffers)` returns the output buffer; on the host, buffers are NumPy arrays. A new
    name also needs `inputs`, their names in order, and `plan(*specs, **attrs)`, which checks a call
    and returns a `Plan`. A plan for which `supports` is false goes to the next kernel or backend.

    >>> tk.register_kernel(
    ...     "Scale", "numpy", lambda plan, x: x * plan.geometry,
    ...     inputs=["x"], plan=lambda x, by: tk.Plan(x.shape, x.dtype, by),
    ... )
    >>> tk.engine.run_kernel("Scale", {"x": [1.0, 2.0]}, {"by": 3}).tolist()
    [3.0, 6.0]
    """
    registry.declare_all()
    with named_errors("register_kernel"):
        on_host = registry.backend(backend).device == HOST
        if not callable(kernel):
            raise TypeError(f"kernel must be callable, got {type(kernel).__name__}")
        if plan is not None and inputs is not None:
            if name in registry.kernels and name not in _added:
                raise ValueError(
                    f"{name} is built in, and its backends rely on its plan: leave out inputs and plan"
                )
            registry.plan(name, name, inputs)(plan)
            _added.add(name)
        elif plan is not None or inputs is not None or name not in registry.kernels:
            raise ValueError(f"a new kernel such as {name!r} needs both inputs and plan")

    def bind(checked: AnyPlan) -> Program | None:
        if supports and not supports(checked):
            return None
        run = partial(_run_on_host, kernel, checked) if on_host else partial(kernel, checked)
        return registry.python_program(name, checked, run)

    registry.replace_binder(name, backend, bind)


def _run_on_host(kernel: Callable[..., Any], plan: AnyPlan, *arrays: Array) -> Array:
    """Hold a foreign kernel to its plan, since C kernels will read its result."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    out = np.asarray(kernel(plan, *views))
    if out.shape != plan.shape:
        raise ValueError(f"the kernel gave shape {out.shape}, and its plan says {plan.shape}")
    return out.astype(plan.dtype, order="C", copy=not out.flags.owndata)


def register_gradient(
    name: str, wrt: str | Sequence[str], rule: Callable[..., Any], *, save: str | Sequence[str] = ()
) -> None:
    """Say how to differentiate a kernel for the input `wrt`.

    `rule(dy, call)` returns that input's gradient, or None for zeros. Write it with tensorkit's
    ops, and higher gradients follow. `call` has each input as an attribute, the result as `out`,
    and `attrs`. Only the tensors named in `save` keep their values; the others have a shape and a
    dtype. With several names in `wrt` the rule returns one gradient for each, and may give None
    for those not in `call.wanted`.
    """
    registry.declare_all()
    with named_errors("register_gradient"):
        if name not in registry.kernels:
            raise ValueError(f"there is no kernel named {name!r}")
        inputs = registry.kernels[name].inputs
        for names, known in ((wrt, inputs), (save, (*inputs, "out"))):
            if unknown := set([names] if isinstance(names, str) else names).difference(known):
                raise ValueError(f"{name} has the inputs {list(inputs)}, got {sorted(unknown)}")
        registry.gradient(name, wrt, save)(rule)


def register_backend(backend: Backend) -> None:
    """Add a backend that `set_backend` can name. Kernels that it lacks go to its `fallbacks`."""
    if not isinstance(backend, Backend):
        raise TypeError(f"register_backend: backend must be a tk.Backend, got {type(backend).__name__}")
    if backend.name in ("auto", *registry.backend_names()):
        raise ValueError(f"register_backend: the name {backend.name!r} is taken")
    registry.add_backend(backend)
