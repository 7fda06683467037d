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

    Args:
        name: The name that `run_kernel` takes: a built-in kernel's, or a new one.
        backend: "cpu", "opencl", "numpy" or the name of a registered backend.
        kernel: `kernel(plan, *buffers)` returns the output buffer. On the host, buffers are NumPy
            arrays: the inputs are read-only, and the result is cast to the plan's dtype.
        inputs: The names of the inputs, in order. Only for a new name, which needs it.
        plan: `plan(*specs, **attrs)` checks a call and returns a `Plan`. Each spec has an input's
            `shape` and `dtype`. Only for a new name, which needs it.
        supports: `supports(plan)` says whether `kernel` can run a call. If not, the call goes to the
            built-in kernel or to the next backend. By default it can run all.

    Raises:
        ValueError: If a new name lacks `inputs` or `plan`, or a built-in one is given them.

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
            if name in registry.kernels and name not in registry.user_kernels:
                raise ValueError(
                    f"{name} is built in, and its backends rely on its plan: leave out inputs and plan"
                )
            registry.plan(name, name, inputs)(plan)
            registry.user_kernels.add(name)
        elif plan is not None or inputs is not None or name not in registry.kernels:
            raise ValueError(f"a new kernel such as {name!r} needs both inputs and plan")

    def bind(checked: AnyPlan) -> Program | None:
        if supports and not supports(checked):
            return None
        run = partial(_run_on_host, kernel, checked) if on_host else partial(kernel, checked)
        return registry.python_program(name, checked, run)

    registry.replace_binder(name, backend, bind)


def _run_on_host(kernel: Callable[..., Any], plan: AnyPlan, *arrays: Array) -> Array:
    """Run a user's kernel and check its result against the plan, since C kernels will read it."""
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
    """Give a kernel a gradient rule for one or more of its inputs.

    Write the rule with tensorkit's ops, and gradients of higher order follow.

    Args:
        name: A built-in or registered kernel.
        wrt: The name of an input, or several names.
        rule: `rule(dy, call)` returns that input's gradient, or None for zeros. `call` has each input
            as an attribute, the result as `out`, and `attrs`. With several names in `wrt` it returns
            one gradient for each, and may give None for those not in `call.wanted`.
        save: The inputs, or "out", whose values the rule reads. The others keep only a shape and a dtype.

    >>> tk.register_kernel(
    ...     "Cube", "numpy", lambda plan, x: x**3,
    ...     inputs=["x"], plan=lambda x: tk.Plan(x.shape, x.dtype, None),
    ... )
    >>> tk.register_gradient("Cube", "x", lambda dy, call: 3 * call.x**2 * dy, save="x")
    >>> tk.grad(lambda x: tk.engine.run_kernel("Cube", {"x": x}))(2.0).item()
    12.0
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
        registry.forget_calls()
        registry.user_gradients.add(name)


def register_backend(backend: Backend) -> None:
    """Add a backend that `set_backend` and `use_backend` can name.

    Args:
        backend: An instance of a subclass of `Backend`. Kernels that it lacks go to its `fallbacks`.

    Raises:
        ValueError: If its name is taken.

    >>> class Mine(tk.Backend):
    ...     name = "mine"
    >>> tk.register_backend(Mine())
    >>> with tk.use_backend("mine"):
    ...     tk.add(1, 2).item()
    3
    """
    if not isinstance(backend, Backend):
        raise TypeError(f"register_backend: backend must be a tk.Backend, got {type(backend).__name__}")
    if backend.name in ("auto", *registry.backend_names()):
        raise ValueError(f"register_backend: the name {backend.name!r} is taken")
    registry.add_backend(backend)
