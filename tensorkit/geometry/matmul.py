"""A stack of matrix products, with the leading axes broadcast."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorkit.core.plan import Shape


class Product(NamedTuple):
    """Each product is [rows, depth] times [depth, columns], once the transposes are applied."""

    batch: Shape
    a_batch: Shape
    b_batch: Shape
    rows: int
    depth: int
    columns: int
    transpose_a: bool
    transpose_b: bool

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)

    def merged(self) -> Product:
        """The same work as one tall product, if every matrix of `a` meets the same `b`."""
        if self.transpose_a or math.prod(self.b_batch) != 1:
            return self
        return self._replace(batch=(), a_batch=(), b_batch=(), rows=self.matrices * self.rows)

    def stack_table(self) -> list[tuple[int, int, int]]:
        """The leading axes, innermost first and merged where possible: (size, step in a, step in b)."""
        table: list[tuple[int, int, int]] = []
        a_step, b_step = self.rows * self.depth, self.depth * self.columns
        for size, a_size, b_size in reversed(list(zip(self.batch, self.a_batch, self.b_batch, strict=True))):
            steps = a_step * (a_size > 1), b_step * (b_size > 1)
            if table and steps == (table[-1][0] * table[-1][1], table[-1][0] * table[-1][2]):
                table[-1] = (table[-1][0] * size, *table[-1][1:])
            elif size > 1:
                table.append((size, *steps))
            a_step, b_step = a_step * a_size, b_step * b_size
        return table or [(1, 0, 0)]


def resolve(a: Shape, b: Shape, transpose_a: bool, transpose_b: bool) -> Product:
    if len(a) < 2 or len(b) < 2:
        raise ValueError(f"a and b must have rank 2 or more, got shapes {a} and {b}")
    rows, depth = (a[-1], a[-2]) if transpose_a else a[-2:]
    inner, columns = (b[-1], b[-2]) if transpose_b else b[-2:]
    if depth != inner:
        flags = f" with {transpose_a=} and {transpose_b=}" if transpose_a or transpose_b else ""
        raise ValueError(
            f"the inner sizes must match, got {depth} and {inner} from shapes {a} and {b}{flags}"
        )
    rank = max(len(a), len(b)) - 2
    a_batch, b_batch = (((1,) * rank + shape[:-2])[len(shape) - 2 :] for shape in (a, b))
    if any(i != j and 1 not in (i, j) for i, j in zip(a_batch, b_batch, strict=True)):
        raise ValueError(f"the leading axes of shapes {a} and {b} do not broadcast")
    batch = tuple(j if i == 1 else i for i, j in zip(a_batch, b_batch, strict=True))
    return Product(batch, a_batch, b_batch, rows, depth, columns, transpose_a, transpose_b)
