"""What is public is kept for good, so every name, argument, default and flag is pinned.

After adding to the surface on purpose, run this file to rewrite the list. A line may gain optional
arguments at its end; it must never go or change otherwise.
"""

import argparse
import inspect
import types
from pathlib import Path

import tensorkit as tk
from tensorkit.cli.arguments import parser

PINNED = Path(__file__).with_name("public_surface.txt")


def signature(function):
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name.startswith("_"):
            continue  # a dataclass's private field, which `dataclasses.replace` must be able to pass on
        default = parameter.default
        if default is not parameter.empty and callable(default):
            default = default.__name__  # its repr holds an address
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def describe(name, value):
    if isinstance(value, types.ModuleType):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif isinstance(value, type):
        ours = [base for base in value.__mro__ if base.__module__.startswith("tensorkit")]
        built = any("__init__" in vars(base) or "_fields" in vars(base) for base in ours)
        yield f"{name}{signature(value) if built and value is not tk.Tensor else ''}"
        if value is not tk.Tensor and tk.Tensor in ours:
            ours.remove(tk.Tensor)
        for member in {member for base in ours for member in vars(base)}:
            attribute = getattr(value, member)
            is_operator = (
                member.endswith("__") and issubclass(value, tk.Tensor) and inspect.isfunction(attribute)
            )
            if is_operator and member != "__init__":
                yield f"{name}.{member}"
            elif not member.startswith("_"):
                yield f"{name}.{member}{signature(attribute) if inspect.isroutine(attribute) else ''}"
    else:
        yield f"{name}{signature(value) if callable(value) else ''}"


def flags(command, name):
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from flags(inner, f"{name} {word}")
        else:
            yield from (f"{name} {flag}" for flag in action.option_strings or [f"<{action.dest}>"])


def surface():
    modules = [describe("tk", tk), describe("tk.io", tk.io), describe("tk.batch", tk.batch)]
    return sorted({line for lines in [*modules, flags(parser(), "tensorkit")] for line in lines})


def test_the_surface_is_the_pinned_one():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


def test_a_public_module_has_no_stray_function():
    modules = [tk, tk.image, tk.linalg, tk.losses, tk.random, tk.signal, tk.spectral, tk.io, tk.batch]
    for module in [*modules, tk.models]:
        ours = {
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "").startswith("tensorkit")
        }
        assert {name for name in ours if not name.startswith("_")} <= set(module.__all__), module


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
