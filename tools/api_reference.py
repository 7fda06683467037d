"""Write docs/api.md from the docstrings and the kernel registry: `python tools/api_reference.py`.

An op's backends are found by running its example and looking up the kernels that it used.
"""

from __future__ import annotations

import doctest
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
BACKENDS = ("cpu", "opencl", "numpy")

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))  # describe this checkout, whatever is installed

import tensorkit as tk  # noqa: E402
from tensorkit.core import registry  # noqa: E402

PREFACE = """\
# API reference

`python tools/api_reference.py` writes this page from the code. The examples assume
`import tensorkit as tk` and `import numpy as np`, and run as tests.

**Backends** names those that have every kernel that an op's example runs: `cpu` is C and `opencl` is a
device. They cover float32, and a dtype or an option that one lacks falls through to the next backend. So
every op works under every backend, and `tk.profile()` shows where each kernel ran. An op with *no kernel*
is a view, or NumPy makes its result on the host. One that *reads values on the host* waits for a device
and downloads an input.
"""


def modules() -> Iterator[tuple[str, ModuleType]]:
    yield "tk", tk
    for name in sorted(tk.__all__):
        if inspect.ismodule(getattr(tk, name)):
            yield f"tk.{name}", getattr(tk, name)


def is_op(value: Any) -> bool:
    return inspect.isfunction(value) and value.__module__.startswith("tensorkit.ops.")


def trace(module: ModuleType, name: str) -> tuple[set[str], bool]:
    """The kernels that an op runs in its example, and whether it reads a tensor's values."""
    op, kernels, reads = getattr(module, name), set[str](), list[int]()

    def traced(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(op).bind(*args, **kwargs)
        for label, value in call.arguments.items():  # lists are on the host anyway, so pass tensors
            if isinstance(value, list | bool) and op.__annotations__[label].startswith("TensorLike"):
                call.arguments[label] = tk.tensor(value)
        reading = mock.patch.object(tk.Tensor, "numpy", autospec=True, side_effect=tk.Tensor.numpy)
        # What the host does in one pass is, for a device, the kernels of its steps.
        by_steps = mock.patch("tensorkit.ops.elementwise.one_pass.stays_on_host", return_value=False)
        with tk.profile() as p, reading as spy, by_steps:
            result = op(*call.args, **call.kwargs)
        kernels.update(record.name for record in p.kernels)
        reads.append(spy.call_count)
        return result

    names = {"tk": tk, "np": np}
    with mock.patch.object(module, name, traced), tk.use_backend("numpy"), redirect_stdout(StringIO()):
        for example in doctest.DocTestParser().get_examples(op.__doc__ or ""):
            exec(example.source, names)
    if not reads:
        raise ValueError(f"{module.__name__}.{name} needs a docstring example that calls it")
    return kernels, any(reads)


def backends_of(module: ModuleType, name: str) -> str:
    kernels, reads = trace(module, name)
    has = {backend: [(kernel, backend) in registry.binders for kernel in kernels] for backend in BACKENDS}
    text = ", ".join(backend for backend in BACKENDS if all(has[backend])) if kernels else "any (no kernel)"
    if partly := [backend for backend in BACKENDS if any(has[backend]) and not all(has[backend])]:
        text += f"; in part {', '.join(partly)}"
    return f"Backends: {text}." + (" Reads values on the host." if reads else "")


def signature(value: Any) -> str:
    """The parameters and their defaults. Editors show the types."""

    class Named(str):
        __repr__ = str.__str__

    parameters = [
        p.replace(
            annotation=p.empty,
            default=Named(p.default.__name__) if inspect.isfunction(p.default) else p.default,
        )
        for p in inspect.signature(value).parameters.values()
        if p.name != "self" and p.name[0] != "_"
    ]
    return str(inspect.Signature(parameters))


def markdown(doc: str | None) -> list[str]:
    """A docstring's paragraphs, with its sections as lists and its examples fenced."""
    return [_block(block) for block in inspect.cleandoc(doc or "").split("\n\n") if block]


def _block(text: str) -> str:
    if text.startswith(">>>"):
        return f"```python\n{text}\n```"
    title, _, body = text.partition(":\n")
    if title in ("Returns", "Yields"):
        return f"{title}: {' '.join(body.split())}"
    if title not in ("Args", "Attributes", "Raises"):
        return text
    items = [" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=    \S)", body)]
    return "\n".join(f"- {'Raises ' * (title == 'Raises')}`{name}`: {text}" for name, _, text in items)


def members(cls: type) -> Iterator[str]:
    inherited = [base for base in cls.__mro__[1:] if base.__module__.startswith("tensorkit")]
    if public := [base.__name__ for base in inherited if any(base in vars(m).values() for _, m in modules())]:
        yield f"- Everything of `{public[0]}`."
    for name, member in sorted(vars(cls).items()):
        member = getattr(member, "__func__", member)
        if name[0] != "_" and member.__doc__ and (inspect.isfunction(member) or isinstance(member, property)):
            prose = itertools.takewhile(lambda block: not block.startswith("```"), markdown(member.__doc__))
            call = signature(member) if inspect.isfunction(member) else ""
            summary, *details = prose
            yield f"- `{name}{call}`: {summary}"
            yield from (
                textwrap.indent(block if block[0] == "-" else f"- {' '.join(block.split())}", "  ")
                for block in details
            )


def entry(prefix: str, module: ModuleType, name: str) -> list[str]:
    value, title = getattr(module, name), f"### {prefix}.{name}"
    if not callable(value):
        return [title, f"A constant, of type `{type(value).__name__}`."]
    has_call = inspect.isfunction(value) or (
        value is not tk.Tensor and any(inspect.isfunction(getattr(value, m)) for m in ("__init__", "__new__"))
    )
    parts = [title, f"`{name}{signature(value)}`" if has_call else "", *markdown(value.__doc__)]
    if inspect.isclass(value):
        parts.append("\n".join(members(value)))
    if is_op(value):
        parts.append(backends_of(module, name))
    return [part for part in parts if part]


def page() -> str:
    for backend in BACKENDS:
        registry.backend(backend)  # declares its kernels, and needs no extension or driver for that
    index, body = ["| Module | Holds |", "|---|---|"], []
    for prefix, module in modules():
        summary = markdown(module.__doc__)[0].replace("\n", " ")
        index.append(f"| [`{prefix}`](#{prefix.replace('.', '')}) | {summary} |")
        names = [n for n in module.__all__ if n[0] != "_" and not inspect.ismodule(getattr(module, n))]
        names.sort(key=str.lower)
        body += [f"## {prefix}", "\n".join(f"[`{n}`](#{prefix.replace('.', '')}{n.lower()})" for n in names)]
        for name in names:
            body += entry(prefix, module, name)
    return "\n\n".join([PREFACE.rstrip(), "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
