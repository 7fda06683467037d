from typing import Any

from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import Shape, Spec

ISAS: tuple[str, ...]
HAS_OPENMP: bool
DTYPE_CODES: dict[str, int]
CONSTANTS: dict[str, int]
RECORDS: dict[str, tuple[str, ...]]

class Launch:
    name: str
    output: Spec
    tables: tuple[Array, ...]
    def __init__(
        self,
        name: str,
        isa: str,
        params: list[int],
        output: Spec,
        inputs: dict[int, Spec],
        tables: dict[int, Array],
    ) -> None: ...
    def __call__(self, *inputs: Array) -> Array: ...
    def into(self, out: Array, /, *inputs: Array) -> None: ...

class Sequence:
    def __init__(
        self,
        steps: list[tuple[Launch, list[int]]],
        inputs: list[Spec],
        outputs: list[Spec],
        constants: list[Array],
        temporaries: list[tuple[Spec, int]],
    ) -> None: ...
    def __call__(self, *inputs: Array) -> list[Array]: ...

def find_call(
    calls: dict[Any, Any], name: Any, backend: str, inputs: Any, attrs: Any, direct: tuple[Any, ...] | None, /
) -> Any: ...
def new_instance(cls: type, /) -> Any: ...
def declarations(name: str) -> tuple[str, str]: ...
def allocate(shape: Shape, dtype: DType, nbytes: int) -> Array: ...
def pooled_bytes() -> int: ...
def empty_pool() -> None: ...
def set_pool_limit(limit: int) -> None: ...
def set_loose_fit(is_loose: bool) -> None: ...
def set_num_threads(count: int, chosen: bool) -> None: ...
def get_num_threads() -> int: ...
