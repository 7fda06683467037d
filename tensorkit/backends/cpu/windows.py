"""The parameters that the C kernels of pooling and morphology share."""

from __future__ import annotations

from tensorkit.geometry.window import Window


def window_fields(window: Window) -> dict[str, int]:
    """The WINDOW_FIELDS of src_c/kernels/shared/window.h."""
    fields = {"batch": window.batch, "channels": window.channels}
    for prefix, axis in zip("dhw", window.axes, strict=True):
        fields.update({f"{prefix}_{name}": value for name, value in axis._asdict().items()})
    return fields
