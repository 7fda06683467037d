"""Which kernels ran, where, and for how long."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorkit.core import context
from tensorkit.core.plan import Shape
from tensorkit.core.registry import Backend


class KernelRecord(NamedTuple):
    """One kernel's run. `shape` is that of its result."""

    name: str
    backend: str
    seconds: float
    shape: Shape


class TransferRecord(NamedTuple):
    """One copy of a tensor. `direction` is "upload", to the OpenCL device, or "download"."""

    direction: str
    nbytes: int


class Profile:
    """The `kernels` and `transfers` of a `profile` block, in order. `str` gives a table of totals."""

    def __init__(self) -> None:
        self.kernels: list[KernelRecord] = []
        self.transfers: list[TransferRecord] = []

    def _transferred(self, direction: str, nbytes: int) -> None:
        self.transfers.append(TransferRecord(direction, nbytes))

    @staticmethod
    def _time(
        name: str, backend: Backend, shape: Shape, run: Callable[[], Any], profiles: tuple[Profile, ...]
    ) -> Any:
        backend.synchronize()
        start = time.perf_counter()
        data = run()
        backend.synchronize()
        record = KernelRecord(name, backend.name, time.perf_counter() - start, shape)
        for open_profile in profiles:
            open_profile.kernels.append(record)
        return data

    def __str__(self) -> str:
        groups: dict[tuple[str, str], list[float]] = {}
        for record in self.kernels:
            groups.setdefault((record.name, record.backend), []).append(record.seconds)
        lines = [f"{'kernel':28} {'backend':8} {'calls':>7} {'total ms':>10} {'each ms':>10}"]
        for (name, backend), times in sorted(groups.items(), key=lambda group: -sum(group[1])):
            total = sum(times) * 1e3
            lines.append(f"{name:28} {backend:8} {len(times):7} {total:10.3f} {total / len(times):10.3f}")
        for direction in dict.fromkeys(record.direction for record in self.transfers):
            sizes = [record.nbytes for record in self.transfers if record.direction == direction]
            lines.append(f"{direction + 's':37} {len(sizes):7} {sum(sizes):15,} bytes")
        return "\n".join(lines)


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the kernels that this thread or task runs in a block, and its copies to and from a device.

    A device is waited for around each kernel, so that the times are its own; they include moving
    its inputs. Reshapes and empty results run no kernel and leave no record.

    Yields:
        A profile that fills as the block runs. Each of its `kernels` has a `name`, `backend`, `seconds` and
        `shape`, and each of its `transfers` a `direction` and `nbytes`. `str` gives a table of totals.

    >>> with tk.profile() as p:
    ...     _ = tk.image.resize_bilinear(np.ones((4, 4, 3), "float32"), (8, 8))
    >>> [record.name for record in p.kernels]
    ['ResizeBilinear']
    """
    records = Profile()
    with context.opened(profile=records):
        yield records
