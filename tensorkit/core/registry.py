"""The kernel, gradient and backend registries."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorkit.core import context, steps
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import HOST, AnyPlan, Shape, Spec, spec_of
from tensorkit.core.steps import Program
from tensorkit.system.extension import native

Binder = Callable[[AnyPlan], Program | None]
Function = TypeVar("Function", bound=Callable[..., Any])

ANY_INPUT = "*"  # stands for every input of a kernel that takes any number


class Kernel(NamedTuple):
    """What all backends' versions of one kernel share."""

    name: str
    op: str  # the public name that its errors start with
    inputs: tuple[str, ...]  # (ANY_INPUT,) takes any names, in the caller's order
    plan: Callable[..., AnyPlan]
    shape_only: tuple[str, ...] = ()  # inputs whose values are neither moved nor passed on
    is_view: bool = False  # the output is the input's memory, so no backend has any work


class Gradient(NamedTuple):
    """How to differentiate a kernel for some of its inputs, and what that needs kept."""

    wrt: tuple[str, ...]
    save: tuple[str, ...]
    rule: Callable[..., Any]


class Backend:
    """A place where kernels run.

    Subclass it, pass an instance to `register_backend`, and give it kernels with `register_kernel`.
    A backend on the host only needs a name. One with memory of its own also names its `device` and
    implements `upload` and `download`. Its buffers may be any objects.

    Attributes:
        name: What `set_backend` and `register_kernel` call it.
        device: The `Tensor.device` of its results. The default, "cpu", means NumPy arrays on the host.
        fallbacks: The backends that run the kernels that it lacks, in order of preference.
    """

    name: str
    device: str = HOST
    fallbacks: tuple[str, ...] = ("cpu", "numpy")
    _takes_empty_inputs = True  # if not, a call with an empty input goes to the fallbacks

    def why_unavailable(self) -> str | None:
        """Say whether kernels can run here.

        Returns:
            None if they can, or else the reason and the remedy.
        """
        return None

    def upload(self, array: Array) -> Any:
        """Copy an array to the device.

        Args:
            array: A C-contiguous array, which the caller may change afterwards.

        Returns:
            A buffer that holds its values.
        """
        raise NotImplementedError(f"backend {self.name} has no memory of its own")

    def download(self, buffer: Any, spec: Spec) -> Array:
        """Copy a buffer to the host.

        Args:
            buffer: What `upload`, `reshape` or one of this backend's kernels returned.
            spec: The tensor's `shape`, `dtype`, `size` and `nbytes`.

        Returns:
            A C-contiguous array of that shape and dtype.
        """
        raise NotImplementedError(f"backend {self.name} has no memory of its own")

    def reshape(self, buffer: Any, shape: Shape) -> Any:
        """View a buffer under another shape, without a copy.

        Args:
            buffer: One of this backend's buffers.
            shape: The new shape, with as many elements as the old one.

        Returns:
            A buffer over the same memory. By default it is `buffer`, which suits those that store no shape.
        """
        return buffer

    def _allocate(self, spec: Spec) -> Any:
        """A buffer for a fused kernel to fill."""
        return (
            native.allocate(spec.shape, spec.dtype, spec.nbytes)
            if native
            else np.empty(spec.shape, spec.dtype)
        )

    def synchronize(self) -> None:
        """Wait until every kernel that was launched has finished."""

    def pooled_bytes(self) -> int:
        """Count the free memory that is kept for reuse, for `tk.memory`.

        Returns:
            Its size in bytes.
        """
        return 0

    def empty_pool(self) -> None:
        """Release the free memory that is kept for reuse, for `tk.empty_cache`."""

    def describe(self) -> dict[str, Any]:
        """Describe the backend, for `tk.show_config`.

        Returns:
            The values to print, by label.
        """
        return {}


class Calls(dict[tuple[Any, ...], Any]):
    """Resolved calls by key, and the shortcuts that are made of them."""

    def __init__(self) -> None:
        self.shortcuts: dict[bytes, Any] = {}
        self.epoch = object()  # changes whenever a call is dropped

    def clear(self) -> None:
        super().clear()
        self.epoch = object()
        self.shortcuts.clear()


kernels: dict[str, Kernel] = {}
user_kernels: set[str] = set()  # the names that `register_kernel` declared
user_gradients: set[str] = set()  # the kernels that `register_gradient` gave a rule
compositions: dict[str, Callable[..., Any]] = {}
gradients: dict[str, dict[str, Gradient]] = {}
binders: dict[tuple[str, str], Binder] = {}
# The engine's resolved calls. They depend on all of the above, so every registration drops them.
calls = Calls()
compiled: weakref.WeakSet[Any] = weakref.WeakSet()  # functions, whose traces hold such calls too

# Imported on first use, so that importing tensorkit stays quick and loads no driver.
BUILT_IN = {name: f"tensorkit.backends.{name}" for name in ("cpu", "opencl", "numpy")}
_backends: dict[str, Backend] = {}
_replacements: dict[tuple[str, str], Binder] = {}


def forget_calls() -> None:
    """Have all calls resolved anew, also those in compiled functions."""
    calls.clear()
    for function in list(compiled):
        function._forget()


def declare_all() -> None:
    """Import the namespaces that load on first use and declare kernels, for a lookup by name."""
    for name in ("image", "linalg", "random", "spectral"):
        importlib.import_module(f"tensorkit.{name}")


def is_declared(name: str) -> bool:
    if name not in kernels and name not in compositions:
        declare_all()
    return name in kernels or name in compositions


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def plan(
    name: str,
    op: str,
    inputs: str | Sequence[str],
    *,
    shape_only: str | Sequence[str] = (),
    is_view: bool = False,
) -> Callable[[Function], Function]:
    """Declare a kernel. The function takes the inputs' specs and the attrs, and gives a Plan."""

    def register(function: Function) -> Function:
        kernels[name] = Kernel(name, op, _names(inputs), function, _names(shape_only), is_view)
        calls.clear()
        return function

    return register


def composition(name: str) -> Callable[[Function], Function]:
    """Let `run_kernel` answer to a name with other kernels. Inputs and attrs come by keyword."""

    def register(function: Function) -> Function:
        compositions[name] = function
        return function

    return register


def gradient(
    name: str, wrt: str | Sequence[str], save: str | Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Declare a gradient rule: see `register_gradient`."""

    def register(rule: Function) -> Function:
        entry = Gradient(_names(wrt), _names(save), rule)
        gradients.setdefault(name, {}).update(dict.fromkeys(entry.wrt, entry))
        return rule

    return register


def binder(backend: str, *names: str) -> Callable[[Function], Function]:
    """Declare a backend's version of some kernels.

    The function is called once per plan and returns the program that computes it, or None to pass
    the plan on to the next backend. It never gets an empty output, and only NumPy's get empty inputs.
    """

    def register(bind: Function) -> Function:
        binders.update({(name, backend): bind for name in names})
        calls.clear()
        return bind

    return register


def replace_binder(name: str, backend: str, bind: Binder) -> None:
    """Put another package's kernel ahead of a built-in one, which may not be imported yet."""
    _replacements[name, backend] = bind
    forget_calls()


def is_replaced(name: str, backend: str) -> bool:
    return (name, backend) in _replacements


def bind(name: str, backend: str, checked: AnyPlan) -> Program | None:
    for table in (_replacements, binders):
        function = table.get((name, backend))
        if function and (program := function(checked)):
            return program
    return None


def python_program(name: str, checked: AnyPlan, run: steps.Run, inner: Program | None = None) -> Program:
    """The program of a kernel that is a Python function of the buffers that it reads."""
    arity = len(checked.inputs) - len(kernels[name].shape_only)
    return steps.single(steps.Function(run, spec_of(checked.shape, checked.dtype), inner), arity)


def add_backend(backend: Backend) -> None:
    _backends[backend.name] = backend
    calls.clear()


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_backends]))


def loaded_backends() -> list[Backend]:
    return list(_backends.values())


def backend(name: str) -> Backend:
    found = _backends.get(name) if isinstance(name, str) else None
    if found is None:
        if name not in backend_names():
            raise ValueError(f"backend must be one of {['auto', *backend_names()]}, got {name!r}")
        found = _backends[name] = importlib.import_module(BUILT_IN[name]).BACKEND
    return found


def note_transfer(direction: str, nbytes: int) -> None:
    """Tell the open profiles of a copy to or from a device."""
    for profile in context.current.get().profiles:
        profile._transferred(direction, nbytes)


def available_backend(name: str) -> Backend:
    found = backend(name)
    if reason := found.why_unavailable():
        raise ValueError(f"backend {name!r} is not available: {reason}")
    return found


def device_owner(device: str) -> Backend:
    """The backend that holds the memory of a device other than the host."""
    names = [name for name in backend_names() if name not in (HOST, "numpy")]
    for name in sorted(names, key=lambda name: name != device):
        if backend(name).device == device:
            return available_backend(name)
    devices = list(dict.fromkeys([HOST, *(backend(name).device for name in names)]))
    raise ValueError(f"device must be one of {devices}, got {device!r}")
