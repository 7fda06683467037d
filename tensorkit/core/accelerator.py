"""The backend to which "auto" may send work of its own accord, and whether "auto" trusts it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Literal

from tensorkit.core import registry
from tensorkit.core.checks import PUBLIC_ERRORS
from tensorkit.core.plan import AnyPlan, Spec
from tensorkit.core.registry import Backend

DeviceKind = Literal["gpu", "accelerator", "cpu"]
DeviceFields = tuple[str, DeviceKind, str, int, bool]  # those of `tk.DeviceInfo`

_LONGEST_REASON = 400  # characters, since a failed build's message holds the compiler's whole log


class Accelerator(Backend):
    """A built-in backend that runs on a device, through a driver that may be faulty.

    "auto" uses it only after `check` has passed, and never again once the driver has failed.
    Choosing it by name bypasses both.
    """

    _takes_empty_inputs = False

    def __init__(self) -> None:
        self.is_checked = False
        self.failures: list[str] = []  # threads may add one each, and only the first is reported

    def offload_test(self, name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> Callable[..., bool] | None:
        """None if a call on host data is faster on the host. Otherwise a last test, of its input arrays."""
        raise NotImplementedError

    def devices(self) -> list[DeviceFields]:
        """The devices that the installed drivers offer, best first."""
        raise NotImplementedError

    def check(self) -> str | None:
        """Run a few kernels with known answers. Gives what was wrong, or None."""
        raise NotImplementedError

    def is_driver_failure(self, error: Exception) -> bool:
        """Whether an error is the driver's fault, and not that of one call or of a full device."""
        return not isinstance(error, PUBLIC_ERRORS)

    def is_trusted(self) -> bool:
        """Whether "auto" may use the device, which must be available. The first call checks it."""
        # No lock: threads that meet here each run the check, which is harmless.
        if not self.is_checked and not self.failures:
            try:
                fault = self.check()
            except Exception as error:
                if isinstance(error, MemoryError) and not self.is_driver_failure(error):
                    return False  # the device is full, so the next call tries again
                fault = _described(error)
            if fault:
                self._distrust(fault)
            self.is_checked = True
        return not self.failures

    def note_error(self, error: Exception) -> None:
        """Take an error that is kept from the user. If it is the driver's, "auto" gives the device up."""
        if self.is_driver_failure(error):
            self._distrust(_described(error))

    def _distrust(self, reason: str) -> None:
        if self.failures:
            return
        message = (
            f"tensorkit continues on the CPU, because the {self.name} device failed: {reason}. "
            "Update the driver, or set TENSORKIT_BACKEND=cpu to leave the device alone"
        )
        self.failures.append(message)
        registry.forget_calls()
        if self.failures[0] is message:
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            except RuntimeWarning as warning:
                # Under `-W error` too, a device that nobody asked for must not fail a call.
                warnings.showwarning(warning, RuntimeWarning, __file__, 0)


def _described(error: BaseException) -> str:
    error = error.__cause__ or error
    return f"{type(error).__name__}: {' '.join(str(error).split())[:_LONGEST_REASON]}"


def accelerator() -> Accelerator:
    """The built-in accelerator. This imports its backend, but loads no driver."""
    return next(found for found in map(registry.backend, registry.BUILT_IN) if isinstance(found, Accelerator))
