"""The Tensor, and the ways that values become one."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from tensorkit.core import context, plan, registry, tracing
from tensorkit.core.checks import MAX_RANK, UnknownValueError, named_errors, resolve_shape
from tensorkit.core.dtypes import FLOAT64, KEPT, Array, DType, DTypeLike, plain_dtype, refuse_masked, to_array
from tensorkit.core.plan import HOST, Shape, Spec, spec_of
from tensorkit.system.extension import native

if TYPE_CHECKING:
    # ops/methods.py and ops/operators.py attach these members, and editors see them as inherited.
    from tensorkit.core.members import Members

    _Attached = Members["Tensor"]
else:
    _Attached = object

TensorLike: TypeAlias = Union["Tensor", Array, "np.generic", complex, Sequence[Any]]

_ids = itertools.count(1)
_shared: dict[int, weakref.ref[Any]] = {}  # the arrays that `from_numpy` was given, by id, while they live
_ALIGNED_BYTES = 1 << 16  # from which the memory pool serves an array
_NUMBERS = frozenset([bool, int, float, complex])
_BARE = _NUMBERS | {np.ndarray}  # these hold no tensor and no mask
_FLAT = (str, bytes, bytearray, memoryview, range, np.dtype)  # these have a length, but are no nested values


class Tensor(_Attached):
    """An immutable, C-contiguous array on the host or on a device. Make one with `tk.tensor`."""

    __slots__ = ("__weakref__", "_data", "_id", "_spec")
    _is_variable = False

    def __init__(self, data: Any = None, spec: Spec = ..., /) -> None:  # type: ignore[assignment]
        if type(spec) is not Spec:
            raise TypeError("Tensor: make a tensor with tk.tensor(values) or tk.from_numpy(array)")
        self._data = data  # an array of the spec's shape on the host, or else the backend's buffer
        self._spec = spec
        self._id = 0  # set once a tape follows this tensor

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._spec.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._spec.size

    @property
    def nbytes(self) -> int:
        """The size of the elements together, in bytes."""
        return self._spec.nbytes

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or "opencl"."""
        return self._spec.device

    def numpy(self) -> Array:
        """The values as a read-only NumPy array.

        No gradient passes through.

        Returns:
            An array of the tensor's shape and dtype. On the host it is a view, not a copy.
        """
        view: Array = move(self._read(), self._spec, HOST).view()
        view.flags.writeable = False
        return view

    def item(self) -> Any:
        """The only value, as a Python number.

        Returns:
            A bool, int, float or complex.

        Raises:
            ValueError: If the tensor does not have exactly one element.
        """
        return self._only("item")

    def tolist(self) -> Any:
        """The values as nested Python lists.

        Returns:
            A list for each axis, or one number for shape ().
        """
        return self.numpy().tolist()

    def tobytes(self) -> bytes:
        """The values as bytes, in row-major order.

        Returns:
            `nbytes` bytes, in the machine's byte order.
        """
        return self.numpy().tobytes()

    def to(self, device: str) -> Tensor:
        """The same values on a device.

        Gradients pass through.

        Args:
            device: "cpu" or "opencl".

        Returns:
            A tensor of the same shape and dtype. Nothing is copied if it is there already.
        """
        source = self._keep()
        if device == source.device:
            return source
        with named_errors("to"):
            trace = tracing.tracing_of(source)
            data = trace.moved(source, device) if trace else move(source._data, source._spec, device)
            moved = Tensor(data, spec_of(self.shape, self.dtype, device))
        moved._id = self._id
        return moved

    def _read(self) -> Any:
        """The buffer, or what stands for it in a trace."""
        if tracing.traces and shares_an_array(self) and (trace := tracing.tracing_of(self)):
            return trace.symbol(self)
        return self._data

    def _keep(self) -> Tensor:
        """This tensor in a form that cannot change later, for a tape or a result to hold."""
        return self

    def _keep_as_read(self, buffer: Any) -> Tensor:
        """`_keep`, given the buffer that a kernel has just read from this tensor."""
        return self._keep()

    def _only(self, op: str) -> Any:
        if self.size != 1:
            raise ValueError(f"{op}: the tensor must have one element, got shape {self.shape}")
        return self.numpy().item()

    def _identify(self) -> int:
        self._id = self._id or next(_ids)
        return self._id

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # Pillow knows no other protocol, and calls `tobytes` only if there are strides. `data` is the array
        # and not its address, so that a view of a variable keeps its memory alive after an assignment.
        values = self.numpy()
        return {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "strides": values.strides,
            "data": values,
        }

    @property
    def _mask(self) -> np.bool_:
        # `masked_array * tensor` reads `_data` and this, and calls neither our operators nor `__array__`.
        if would_lose_gradient(self):
            raise TypeError("numpy.ma would lose the gradient: pass a.filled(value) of the masked array")
        return np.False_

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = self.numpy()
        if copy is False and (self.device != HOST or (dtype is not None and dtype != values.dtype)):
            raise ValueError("this tensor cannot become such an array without a copy")
        return values.astype(dtype or values.dtype, copy=bool(copy))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len: a tensor of shape () has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"bool: a tensor of shape {self.shape} has no truth value: use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._only("int"))

    def __float__(self) -> float:
        return float(self._only("float"))

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._only("round"), ndigits)

    def __index__(self) -> int:
        # Only shape (): NumPy asks this first, and would take `array[tensor([1])]` for `array[1]`.
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(
                f"an index must be an integer of shape (), got {self.dtype} of shape {self.shape}"
            )
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self._only("format"), spec) if spec else str(self)

    def __repr__(self) -> str:
        if self._data is None:
            return f"Tensor(<not saved>, shape={self.shape}, dtype={self.dtype})"
        try:
            array = self.numpy()
        except UnknownValueError:
            return f"Tensor(<traced by tk.compile>, shape={self.shape}, dtype={self.dtype})"
        values = np.array2string(array, separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if "..." in values or (self.size == 0 and self.ndim > 1) else ""
        device = "" if self.device == HOST else f", device={self.device!r}"
        return f"Tensor({values}{shape}, dtype={self.dtype}{device})"


class Borrowed(Tensor):
    """A caller's array for the length of one op. The caller may edit it afterwards."""

    __slots__ = ()

    def _keep(self) -> Tensor:
        return Tensor(self._data.copy(), self._spec)


class Narrowed(Tensor):
    """A float64 array among a compiled function's arguments. Ops take it as they would the array."""

    __slots__ = ("narrow", "wide")

    def __init__(self, narrow: Tensor, wide: Tensor) -> None:
        # No call is cached under a spec of its own, so `run_kernel` too goes by `as_tensor`.
        super().__init__(narrow._data, Spec(narrow.shape, narrow.dtype, narrow.device))
        self.narrow, self.wide = narrow, wide

    def _keep(self) -> Tensor:
        return self.narrow


def placeholder(spec: Spec) -> Tensor:
    """A tensor with a shape and a dtype but no values: an input that a gradient did not save."""
    return Tensor(None, spec)


def move(buffer: Any, spec: Spec, device: str) -> Any:
    """The values of `buffer` as a buffer on `device`."""
    if buffer is None:
        raise ValueError("a gradient read a tensor that it did not declare in `save`")
    if isinstance(buffer, tracing.Symbol):
        buffer = buffer.read()
    if spec.device == device:
        return buffer
    if spec.device != HOST:
        buffer = registry.device_owner(spec.device).download(buffer, spec)
    return buffer if device == HOST else registry.device_owner(device).upload(buffer)


def wrap(array: Array) -> Tensor:
    """A tensor over a fresh C-contiguous array that nothing else will write to."""
    return Tensor(array, spec_of(array.shape, array.dtype))


# Without __init__, whose frame shows on small tensors.
new_tensor: Callable[[Any, Spec], Tensor] = native.new_tensor if native else Tensor

if native and not TYPE_CHECKING:
    native.start_tensors(Tensor, plan)
    wrap = native.wrap


def is_sequence(values: Any) -> bool:
    """Whether `values` could hold tensors: a list, a deque, an array of objects or the like."""
    if isinstance(values, list | tuple):
        return True
    if isinstance(values, np.ndarray):
        return values.dtype.kind == "O" and values.ndim > 0
    kind = type(values)
    is_collection = hasattr(kind, "__len__") and (hasattr(kind, "__getitem__") or hasattr(kind, "__iter__"))
    return is_collection and not hasattr(kind, "__array__") and not isinstance(values, (*_FLAT, Mapping))


def leaves(values: Any, depth: int = MAX_RANK) -> Iterator[Any]:
    """The tensors, arrays and other items in nested sequences. Rows of Python numbers are skipped."""
    if not is_sequence(values):
        yield values
    elif depth < 0:
        raise ValueError(f"sequences must not be nested more than {MAX_RANK} deep")
    elif not _NUMBERS.issuperset(map(type, values)):
        for item in values:
            if type(item) is not list or not _NUMBERS.issuperset(map(type, item)):
                yield from leaves(item, depth - 1)


def is_followed(values: Any) -> bool:
    """Whether a gradient may be taken through a tensor, or through any in nested sequences.

    A trace serves calls under a gradient too, so every tensor that varies in one counts.
    """
    return is_traced(values) or (
        bool(context.tapes)
        and any(
            tape.follows(x) for x in leaves(values) if isinstance(x, Tensor) for tape in context.tapes.copy()
        )
    )


def is_traced(values: Any) -> bool:
    """Whether `tk.compile` keeps the values of a tensor, or of any in nested sequences, from being read."""
    return bool(tracing.traces) and any(
        tracing.tracing_of(x) for x in leaves(values) if isinstance(x, Tensor)
    )


def is_readable(x: Tensor) -> bool:
    """Whether a tensor's values are at hand, for a shortcut that is not worth a wait."""
    return x.device == HOST and not isinstance(x._data, tracing.Symbol) and not is_traced(x)


def would_lose_gradient(values: Any) -> bool:
    """`is_followed`, for a refusal: another thread's training does not restrict this one's inference."""
    return bool(context.tapes) and any(context.is_guarded(x) for x in leaves(values) if isinstance(x, Tensor))


def has_float64(values: Sequence[Any]) -> bool:
    """Whether there is a float64 tensor among an op's arguments, or in their nested sequences."""
    for value in values:
        if isinstance(value, Tensor):
            if value._spec.dtype is FLOAT64:
                return True
        elif isinstance(value, list | tuple) and any(
            isinstance(x, Tensor) and x.dtype is FLOAT64 for x in leaves(value)
        ):
            return True
    return False


def refuse_followed_list(values: TensorLike) -> None:
    """Call this before making an array of an op's argument, which would cut off the tensors in a list."""
    if not isinstance(values, Tensor) and would_lose_gradient(values):
        raise TypeError("a list of tensors would lose their gradients here: join them with tk.stack")


def checked_array(values: TensorLike, dtype: DTypeLike | None = None, keep_float64: bool = False) -> Array:
    """`to_array`, but it refuses what would lose a gradient or a mask, and never narrows a tensor."""
    if type(values) in _BARE or (type(values) is list and _NUMBERS.issuperset(map(type, values))):
        return to_array(values, dtype, keep_float64)
    for leaf in leaves(values):
        if isinstance(leaf, Tensor):
            keep_float64 |= leaf.dtype is FLOAT64
        else:
            refuse_masked(leaf)
    refuse_followed_list(values)
    return to_array(values, dtype, keep_float64)


def as_tensor(values: TensorLike, op: str, keep_float64: bool = False) -> Tensor:
    """An op's argument as a tensor. An array is borrowed: `_keep` it before returning it.

    float64 values narrow unless `keep_float64`. An op with several operands uses `as_tensors`.
    """
    if isinstance(values, Tensor):
        if type(values) is Narrowed:
            return values.wide if keep_float64 else values.narrow
        return values
    if type(values) is np.ndarray and plain_dtype(values) in KEPT:
        return Borrowed(values, spec_of(values.shape, values.dtype))  # the common case, quickly
    try:
        array = checked_array(values, None, keep_float64)
    except (TypeError, ValueError):
        with named_errors(op):
            raise
    fresh = isinstance(values, int | float | list | tuple) or (
        type(values) is np.ndarray and array is not values
    )
    return (Tensor if fresh else Borrowed)(array, spec_of(array.shape, array.dtype))


def as_tensors(values: Sequence[TensorLike], op: str) -> list[Tensor]:
    """An op's operands as tensors. Beside a float64 tensor, no float64 value narrows."""
    for x in values:
        if type(x) is not Tensor and not (type(x) is np.ndarray and x.dtype in KEPT):
            keep_float64 = has_float64(values)
            return [as_tensor(x, op, keep_float64) for x in values]
    return [x if type(x) is Tensor else as_tensor(x, op) for x in values]


def default_device() -> str:
    name = context.chosen_backend()
    return HOST if name in ("auto", "cpu", "numpy") else registry.backend(name).device


def placed(array: Array, device: str | None) -> Tensor:
    """`wrap`, on a device. None stands for the chosen backend's."""
    device = device or default_device()
    if device == HOST:
        return wrap(array)
    return Tensor(registry.device_owner(device).upload(array), spec_of(array.shape, array.dtype, device))


def tensor(
    values: TensorLike,
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Copy numbers, nested lists or an array into a new tensor.

    Python ints give int32 (int64 if they do not fit) and floats give float32. Arrays keep their dtype,
    except that float64 and complex128 narrow unless `dtype` asks for float64. No gradient passes through.

    Args:
        values: A number, nested lists or tuples, a NumPy array or a tensor.
        shape: A shape to give the elements, in which one size may be -1, or None for their own.
        dtype: The result's dtype, or None to choose it as above.
        device: "cpu" or "opencl". None stands for a tensor's own, and otherwise for the chosen backend's.

    Returns:
        A tensor that shares no memory with `values`.

    Raises:
        ValueError: If Python numbers do not fit an integer `dtype`, or the lists are ragged.
        TypeError: If the values are not numbers, are complex and `dtype` is not, have masked elements, or
            are a list of tensors whose gradient is being taken. `tk.stack` joins those.

    >>> tk.tensor([1, 2, 3, 4], shape=(2, 2)).tolist()
    [[1, 2], [3, 4]]
    """
    with named_errors("tensor"):
        if isinstance(values, Tensor):
            if trace := tracing.tracing_of(values):
                copy: Tensor = trace.copied(values, shape, dtype, device)
                return copy
            dtype, device = dtype or values.dtype, device or values.device
        array = checked_array(values, dtype)
        if shape is not None:
            array = array.reshape(resolve_shape(shape, array.shape))
        device = device or default_device()
        return placed(_copied(array) if device == HOST else array, device)


def _copied(array: Array) -> Array:
    """A large copy starts on a cache line, as a kernel's result does, so that no vector straddles two."""
    if array.nbytes < _ALIGNED_BYTES or not native:
        return array.copy()
    copy: Array = native.allocate(array.shape, array.dtype, array.nbytes)
    copy[...] = array
    return copy


def from_numpy(a: Array) -> Tensor:
    """A tensor that shares an array's memory and keeps its dtype, float64 included.

    Editing the array afterwards changes the tensor, and any gradient that saved it. An array that is not
    C-contiguous, aligned and in native byte order is copied.

    Args:
        a: A NumPy array of a supported dtype.

    Returns:
        A host tensor of the array's shape and dtype.

    >>> tk.from_numpy(np.arange(3.0)).dtype
    dtype('float64')
    """
    with named_errors("from_numpy"):
        if not isinstance(a, np.ndarray):
            raise TypeError(f"a must be a NumPy array, got {type(a).__name__}")
        return sharing(a)


def sharing(array: Array) -> Tensor:
    """A tensor over an array that its owner may go on to edit."""
    view = to_array(array, array.dtype).view()  # which keeps its shape when the array is reshaped in place
    if (key := id(view.base)) not in _shared:
        _shared[key] = weakref.ref(view.base, functools.partial(_shared.pop, key))
    return wrap(view)


def shares_an_array(x: Tensor) -> bool:
    """Whether a tensor came from `from_numpy`, or is a reshape of one, and so can be edited."""
    return isinstance(x._data, np.ndarray) and id(x._data.base) in _shared
