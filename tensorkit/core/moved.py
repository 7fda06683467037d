"""The modules that stored pickles name and that have since moved.

A pickle names a class or function by its module, so each old name stays importable for good. The
stand-ins go straight into `sys.modules`: importing a real `tensorkit/tensor.py` would replace the
function `tk.tensor` with that module.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "autodiff": ["core.autodiff"],
    "extending": ["core.extending"],
    "interop": ["core.interop"],
    "plan": ["core.plan"],
    "registry": ["core.registry"],
    "runtime": ["core.runtime"],
    "storage": ["core.serialization"],
    "tensor": ["core.tensor"],
    "threads": ["core.threads"],
    "geometry.convolution": ["geometry.conv"],
    "geometry.footprint": ["geometry.morphology"],
    "geometry.product": ["geometry.matmul"],
    "geometry.strided": ["geometry.layout"],
    "ops.activation": ["ops.elementwise.activation"],
    "ops.arithmetic": ["ops.elementwise.arithmetic"],
    "ops.basic": ["ops.shape", "ops.elementwise.cast", "ops.layout.fill"],
    "ops.blocks": ["ops.layout.blocks"],
    "ops.dilation": ["ops.morphology.dilation"],
    "ops.logic": ["ops.elementwise.logic"],
    "ops.matrices": ["ops.warp.matrices"],
    "ops.pictures": ["ops.color", "ops.warp.orientation"],
    "ops.ranges": ["ops.creation"],
    "ops.scan": ["ops.reduce.scan"],
    "ops.slicing": ["ops.layout.slicing"],
    "ops.softmax": ["ops.reduce.softmax"],
    "ops.transform": ["ops.warp.transform"],
    "ops.unary": ["ops.elementwise.unary"],
}


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):  # tools that walk `sys.modules` ask for `__file__` and its like
            for target in _MOVED[self.__name__.removeprefix("tensorkit.")]:
                members = vars(importlib.import_module(f"tensorkit.{target}"))
                if name in members:
                    return members[name]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


sys.modules.update({f"tensorkit.{old}": _StandIn(f"tensorkit.{old}") for old in _MOVED})
