"""Every public function says what it does, what each parameter is, what comes back, and shows a call."""

import dataclasses
import inspect
import re
import types

import pytest

import tensorkit as tk

# Strings that are not a choice among a few options.
FREE_TEXT = {"backend", "cause", "device", "equation", "max_memory", "message", "name", "op", "path"}
FREE_TEXT |= {"axes", "voxel_size", "moving_axes", "fixed_axes", "moving_voxel_size", "fixed_voxel_size"}
FREE_TEXT |= {"inputs", "names", "notes", "save", "scheduler", "source", "target", "wrt"}


def public(prefix, module):
    """The functions, the classes and the classes' own methods."""
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, types.ModuleType):
            yield from public(f"{prefix}.{name}", value)
        elif callable(value):
            yield f"{prefix}.{name}", value
        if isinstance(value, type):
            methods = {n: m for n, m in vars(value).items() if n[0] != "_" and inspect.isfunction(m)}
            yield from ((f"{prefix}.{name}.{n}", method) for n, method in methods.items())


PUBLIC = dict([*public("tk", tk), *public("tk.io", tk.io), *public("tk.batch", tk.batch)])


def parameters(value):
    is_built = any(inspect.isfunction(getattr(value, name, None)) for name in ("__init__", "__new__"))
    if isinstance(value, type) and (value is tk.Tensor or not is_built):
        return []
    return [p for p in inspect.signature(value).parameters.values() if p.name != "self" and p.name[0] != "_"]


def sections(doc):
    return dict(re.findall(r"(?m)^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", doc))


def faults(value, needs_example):
    doc = inspect.cleandoc(value.__doc__ or "")
    found = sections(doc)
    described = re.findall(r"(?m)^    \**(\w+): \S", found.get("Args", "") + found.get("Attributes", ""))
    names = [p.name for p in parameters(value)]
    if not re.match(r"(?!>>>|\w+:\n).*\.$", doc.partition("\n")[0]):
        yield "the first line is no summary"
    yield from (f"{name} is not described" for name in names if name not in described)
    if "Args" in found:
        yield from (f"{name} is no parameter" for name in described if name not in names)
    gives = inspect.isfunction(value) and value.__annotations__.get("return") not in ("None", None)
    if gives and (names or needs_example) and not {"Returns", "Yields"} & found.keys():
        yield "the result is not described"
    if needs_example and ">>> " not in doc:
        yield "there is no example"


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_is_whole(name):
    value = PUBLIC[name]
    is_method = name.rpartition(".")[0] in PUBLIC
    assert list(faults(value, needs_example=inspect.isfunction(value) and not is_method)) == []


def test_a_missing_parameter_is_found():
    def scale(x, factor=2) -> "int":
        """Multiply by factor.

        Args:
            x: A number.
        """

    assert list(faults(scale, True)) == [
        "factor is not described",
        "the result is not described",
        "there is no example",
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_string_options_are_literal_types(name):
    value = PUBLIC[name]
    if dataclasses.is_dataclass(value):
        annotations = {field.name: field.type for field in dataclasses.fields(value)}
    else:
        annotations = {
            p.name: getattr(p.annotation, "__forward_arg__", p.annotation) for p in parameters(value)
        }
    plain = {
        label for label, text in annotations.items() if "str" in re.sub(r"\[.*\]", "", str(text)).split()
    }
    assert plain <= FREE_TEXT
