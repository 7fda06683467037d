"""Write tensorkit/core/members.pyi, which shows type checkers what ops/ attaches to Tensor.

Run `python tools/tensor_stub.py` after changing ops/methods.py or ops/operators.py. The stub is
generic in the tensor's type, so that the core imports no op even for a type checker.
"""

from __future__ import annotations

import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
STUB = ROOT / "tensorkit" / "core" / "members.pyi"

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))  # describe this checkout, whatever is installed

import tensorkit as tk  # noqa: E402

HEAD = """\
# Written by tools/tensor_stub.py: the members that ops/methods.py and ops/operators.py attach to Tensor.
# ruff: noqa
# fmt: off
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from tensorkit.core.dtypes import Array, DTypeLike

Tensor = TypeVar("Tensor")
Like: TypeAlias = Tensor | Array | np.generic | complex | Sequence[Any]
Axes: TypeAlias = int | Sequence[int] | None

class Members(Generic[Tensor]):
"""


class _Source(str):
    """An annotation that prints without quotes."""

    __repr__ = str.__str__


def _annotation(text: str) -> _Source:
    return _Source(re.sub(r"\bTensorLike\b", "Like[Tensor]", text))


def declaration(name: str, member: Any) -> Iterator[str]:
    function = member.fget if isinstance(member, property) else member
    signature = inspect.signature(function)
    first, *others = signature.parameters.values()
    signature = signature.replace(
        parameters=[
            first.replace(name="self", annotation=first.empty),
            *(other.replace(annotation=_annotation(other.annotation)) for other in others),
        ],
        return_annotation=_annotation(signature.return_annotation),
    )
    if isinstance(member, property):
        yield "@property"
    if function.__doc__:
        yield f"def {name}{signature}:"
        doc = inspect.cleandoc(function.__doc__)
        yield textwrap.indent(f'"""{doc}\n"""' if "\n" in doc else f'"""{doc}"""', "    ")
    else:
        yield f"def {name}{signature}: ..." + "  # type: ignore[override]" * (name in ("__eq__", "__ne__"))


def stub() -> str:
    lines = [
        line
        for name, member in sorted(vars(tk.Tensor).items())
        if getattr(getattr(member, "fget", member), "__module__", "").startswith("tensorkit.ops.")
        for line in declaration(name, member)
    ]
    return HEAD + textwrap.indent("\n".join(lines), "    ") + "\n"


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8", newline="\n")
