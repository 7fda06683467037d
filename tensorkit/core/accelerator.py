"""The backends to which "auto" may send host data of its own accord."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from tensorkit.core import registry
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.registry import Backend

DeviceKind = Literal["gpu", "accelerator", "cpu"]
DeviceFields = tuple[str, DeviceKind, str, int, bool]  # those of `tk.DeviceInfo`


class Accelerator(Backend):
    """A built-in backend that runs on a device, through a driver."""

    _takes_empty_inputs = False

    def offload_test(self, name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> Callable[..., bool] | None:
        """None if a call on host data is faster on the host. Otherwise a last test, of its input arrays."""
        raise NotImplementedError

    def devices(self) -> list[DeviceFields]:
        """The devices that the installed drivers offer, best first."""
        raise NotImplementedError


def accelerator() -> Accelerator:
    """The built-in accelerator. This imports its backend, but loads no driver."""
    return next(found for found in map(registry.backend, registry.BUILT_IN) if isinstance(found, Accelerator))
