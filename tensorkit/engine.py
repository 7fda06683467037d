"""`run_kernel`, the one door from every op to every backend."""

from tensorkit.core.dispatch import run_kernel

__all__ = ["run_kernel"]
