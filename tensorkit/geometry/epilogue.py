"""What a convolution or a product does to each of its float32 sums before it stores it.

Only `tk.compile` makes these. A backend takes them with a binder for `CONVOLUTION` or `PRODUCT`, and
without one, or if that declines, the ops run one by one.
"""

from __future__ import annotations

from typing import Generic, Literal, NamedTuple, TypeVar

from tensorkit.geometry.conv import Convolution

CONVOLUTION, PRODUCT, SEPARABLE = "ConvolutionWithEpilogue", "ProductWithEpilogue", "SeparableConvolution"

Work = TypeVar("Work")


class Activation(NamedTuple):
    """With `clamp(y) = y < low ? low : y > high ? high : y`, which keeps NaN and -0:

    clamp       clamp(y)
    leaky       y < 0 ? y * scale : y
    prelu       y < 0 ? y * slopes[column] : y
    hard_swish  y * clamp(y + shift) * scale
    """

    kind: Literal["clamp", "leaky", "prelu", "hard_swish"]
    low: float = 0.0
    high: float = 0.0
    shift: float = 0.0
    scale: float = 1.0


class Epilogue(NamedTuple):
    """The output is [rows, columns], with a convolution's channels as the columns. The steps, in order:

    1. Add `bias[column]`.
    2. Add `residual[row, column]`, unless that comes last.
    3. Apply the activation.
    4. Add the residual, if it comes last.

    The residual is [rows, residual_columns], and counts as 0 in any columns after those.
    """

    has_bias: bool = False
    residual_columns: int = 0  # 0 if there is no residual
    residual_is_last: bool = False
    activation: Activation | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the plan's inputs after the first two."""
        has_slopes = self.activation is not None and self.activation.kind == "prelu"
        present = {"bias": self.has_bias, "residual": self.residual_columns, "slopes": has_slopes}
        return tuple(name for name, is_present in present.items() if is_present)


class Finished(NamedTuple, Generic[Work]):
    """A forward `Convolution` or a `Product`, with an epilogue that may be empty."""

    work: Work
    epilogue: Epilogue
    # The second input is the same in every call, so on the host, steps that read only that run just once.
    has_fixed_weights: bool = False


class Separable(NamedTuple):
    """A depthwise convolution of one filter per channel, with a pointwise one on one side or both.

    Only the latest has a residual, and all have fixed weights. The plan's inputs are the image, and then each
    one's weights with its epilogue's inputs.
    """

    first: Finished[Convolution] | None
    depthwise: Finished[Convolution]
    last: Finished[Convolution] | None
