"""What a compiled function does when a device fails under "auto"."""

from __future__ import annotations

from tensorkit.core import context, registry
from tensorkit.core.accelerator import Accelerator
from tensorkit.core.plan import AnyPlan
from tensorkit.core.registry import Backend
from tensorkit.core.steps import Program


class DeviceFailedError(Exception):
    """Under "auto", a device could not run its part. The eager ops know how to go on without it."""


def give_up(backend: Backend, error: Exception) -> None:
    """Raise `DeviceFailedError` if "auto" chose the device. Otherwise the caller re-raises `error`."""
    if isinstance(backend, Accelerator) and context.chosen_backend() == "auto":
        backend.note_error(error)
        raise DeviceFailedError from error


def bind_or_give_up(name: str, backend: Backend, plan: AnyPlan) -> Program | None:
    """On a device, binding builds the kernel and uploads its tables."""
    try:
        return registry.bind(name, backend.name, plan)
    except Exception as error:
        give_up(backend, error)
        raise
