"""The last step of a sum that many work-groups share."""

from __future__ import annotations

from tensorkit.backends.opencl.runtime.launch import group_size, launch
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.plan import spec_of
from tensorkit.core.steps import Run


def add_partials(outer: int, terms: int, inner: int) -> Run:
    """Bind the sum over the middle axis of float32 [outer, terms, inner]."""
    group = group_size(128)
    return launch(
        "shared/partials.add_partials",
        spec_of((outer, inner), FLOAT32),
        [spec_of((outer, terms, inner), FLOAT32)],
        items=outer * inner * group,
        group=group,
        defines={"GROUP": group},
        terms=terms,
        inner=inner,
    )
