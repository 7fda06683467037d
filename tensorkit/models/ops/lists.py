"""TensorLists and TensorArrays, which loops read from and collect into.

Both are values here. A TensorArray's contents travel as its `flow`, which already orders its reads after its
writes, and its handle holds nothing.
"""

from typing import Any, NamedTuple

from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.models.attributes import Type
from tensorkit.models.definitions import Int, Ints, op, tensors_only
from tensorkit.models.ops.shapes import integers
from tensorkit.ops.layout.fill import zeros
from tensorkit.ops.layout.rearrange import concat, stack
from tensorkit.ops.layout.slicing import unstack

Partial = tuple[int | None, ...] | None  # a shape, as far as it is known

_LISTS: dict[str, Any] = {"takes_lists": True, "is_eager": True}


class Items(NamedTuple):
    tensors: tuple[Tensor | None, ...]  # None until it is written
    shape: Partial
    dtype: str
    grows: bool = False
    size: int = 0  # the elements of the tensors that were written, which count as held


def _items(value: Any) -> Items:
    if type(value) is not Items:
        raise TypeError("an input must be a list of tensors")
    limits.count_steps(len(value.tensors) // 64)  # a change copies the list
    return value


def _partial(sizes: list[int]) -> Partial:
    """A lone -1 is taken for an unknown rank, which covers an unknown length too."""
    return None if sizes == [-1] else tuple(None if n < 0 else n for n in sizes)


def _check_index(items: Items, at: int) -> None:
    if not 0 <= at < len(items.tensors):
        raise IndexError(f"index {at} is out of range for a list of {len(items.tensors)}")


def _blank(items: Items, shape: Partial, is_empty: bool = False) -> list[int]:
    """The shape of the zeros that stand for an item that was never written."""
    shapes = [next((x.shape for x in items.tensors if x is not None), None), shape, items.shape]
    known = [s for s in shapes if s is not None]
    sizes = [next((n for n in column if n is not None), None) for column in zip(*known, strict=False)]
    if not is_empty and (not known or None in sizes):
        raise ValueError("an item that was never written is read, and its shape is unknown")
    return [n or 0 for n in sizes]


def _read(items: Items, at: int, shape: Partial) -> Tensor:
    _check_index(items, at)
    x = items.tensors[at]
    return zeros(_blank(items, shape), items.dtype) if x is None else x


def _gathered(items: Items, places: Any, shape: Partial) -> Tensor:
    if not places:
        return zeros([0, *_blank(items, shape, True)], items.dtype)
    limits.count_steps(len(places))
    if any(x is None for x in items.tensors):
        for at in places:
            _check_index(items, at)
        if any(items.tensors[at] is None for at in places):
            blank = zeros(_blank(items, shape), items.dtype)
            items = items._replace(tensors=tuple(blank if x is None else x for x in items.tensors))
    return stack([_read(items, at, shape) for at in places])


def _written(items: Items, places: list[int], xs: list[Tensor], grows: bool = False) -> Items:
    tensors_only(tuple(xs))
    if len(places) != len(xs):
        raise ValueError(f"there are {len(places)} indices for {len(xs)} items")
    if grows or items.grows:
        items = _resized(items, max(len(items.tensors), max(places, default=-1) + 1))
    tensors, size = list(items.tensors), items.size
    for at, x in zip(places, xs, strict=True):
        _check_index(items, at)
        old, tensors[at] = tensors[at], x
        size += x.size - (0 if old is None else old.size)
    return items._replace(tensors=tuple(tensors), size=size)


def _resized(items: Items, count: int) -> Items:
    limits.check_items(count)
    return items._replace(tensors=items.tensors[:count] + (None,) * (count - len(items.tensors)))


def _rows(x: Tensor) -> list[Tensor]:
    tensors_only((x,))
    limits.count_steps(limits.check_items(x.shape[0] if x.ndim else 0))
    return unstack(x)


@op("TensorListReserve", **_LISTS)
def reserve(shape: Ints, count: Int, *, element_dtype: Type) -> Items:
    return _resized(Items((), _partial(shape), element_dtype.dtype.name), count)


@op("EmptyTensorList", **_LISTS)
def empty(shape: Ints, most: Int, *, element_dtype: Type) -> Items:
    return Items((), _partial(shape), element_dtype.dtype.name)


@op("TensorListFromTensor", **_LISTS)
def from_tensor(x: Tensor, shape: Ints) -> Items:
    return Items(tuple(_rows(x)), x.shape[1:], x.dtype.name)


@op("TensorListScatter", "TensorListScatterV2", **_LISTS)
def scatter(x: Tensor, places: Ints, shape: Ints, count: Int = -1) -> Items:
    rows = _rows(x)
    return _written(_resized(Items((), x.shape[1:], x.dtype.name), max(count, 0)), places, rows, count < 0)


@op("TensorListGetItem", **_LISTS)
def get_item(items: Any, at: Int, shape: Ints) -> Tensor:
    return _read(_items(items), at, _partial(shape))


@op("TensorListSetItem", **_LISTS)
def set_item(items: Any, at: Int, x: Tensor, *, resize_if_index_out_of_bounds: bool = False) -> Items:
    return _written(_items(items), [at], [x], resize_if_index_out_of_bounds)


@op("TensorListPushBack", **_LISTS)
def push(items: Any, x: Tensor) -> Items:
    return _written(_items(items), [len(items.tensors)], [x], True)


@op("TensorListPopBack", **_LISTS)
def pop(items: Any, shape: Ints) -> list[Any]:
    last = _read(_items(items), len(items.tensors) - 1, _partial(shape))
    return [_resized(items, len(items.tensors) - 1), last]


@op("TensorListResize", **_LISTS)
def resize(items: Any, count: Int) -> Items:
    return _resized(_items(items), count)


@op("TensorListLength", **_LISTS)
def length(items: Any) -> Tensor:
    return integers(len(_items(items).tensors))


@op("TensorListStack", **_LISTS)
def stacked(items: Any, shape: Ints, *, num_elements: int = -1) -> Tensor:
    count = len(_items(items).tensors)
    if num_elements not in (-1, count):
        raise ValueError(f"expected a list of {num_elements} tensors, got {count}")
    return _gathered(items, range(count), _partial(shape))


@op("TensorListGather", **_LISTS)
def gather(items: Any, places: Ints, shape: Ints) -> Tensor:
    return _gathered(_items(items), places, _partial(shape))


@op("TensorArrayV3", **_LISTS, unused=("clear_after_read", "identical_element_shapes", "tensor_array_name"))
def array(count: Int, *, dtype: Type, element_shape: Partial = None, dynamic_size: bool = False) -> list[Any]:
    return [None, _resized(Items((), element_shape, dtype.dtype.name, dynamic_size), count)]


@op("TensorArrayWriteV3", **_LISTS)
def array_write(handle: Any, at: Int, x: Tensor, flow: Any) -> Items:
    return _written(_items(flow), [at], [x])


@op("TensorArrayScatterV3", **_LISTS)
def array_scatter(handle: Any, places: Ints, x: Tensor, flow: Any) -> Items:
    return _written(_items(flow), places, _rows(x))


@op("TensorArrayReadV3", **_LISTS)
def array_read(handle: Any, at: Int, flow: Any) -> Tensor:
    return _read(_items(flow), at, None)


@op("TensorArrayGatherV3", **_LISTS)
def array_gather(handle: Any, places: Ints, flow: Any, *, element_shape: Partial = None) -> Tensor:
    return _gathered(_items(flow), places, element_shape)


@op("TensorArrayConcatV3", **_LISTS, unused=("element_shape_except0",))
def array_concat(handle: Any, flow: Any) -> list[Tensor]:
    xs = [_read(flow, at, None) for at in range(len(_items(flow).tensors))]
    return [concat(xs), integers([x.shape[0] for x in xs])]


@op("TensorArraySizeV3", **_LISTS)
def array_size(handle: Any, flow: Any) -> Tensor:
    return length(flow)


@op("TensorArrayCloseV3", takes_lists=True)
def array_close(handle: Any) -> list[None]:
    return [None]
