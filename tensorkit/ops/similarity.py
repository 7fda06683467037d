"""How alike two images look."""

from __future__ import annotations

import math

from tensorkit.core import checks
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, operand, same_shape, split_axes, viewed
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.reduce.reductions import mean
from tensorkit.ops.resample import gaussian_blur
from tensorkit.ops.shape import reshape

# The constants of Wang, Bovik, Sheikh and Simoncelli (2004).
_SIGMA = 1.5
_RADIUS = 5
_K1 = 0.01
_K2 = 0.03


@composed
def ssim(a: TensorLike, b: TensorLike, max_value: float) -> Tensor:
    """Measure the structural similarity (SSIM) of two images.

    The window is a Gaussian of sigma 1.5 and 11 taps, placed wherever it fits without padding. That is
    scikit-image's `structural_similarity` with `gaussian_weights=True, use_sample_covariance=False`.

    Args:
        a: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`, of at least
            11 by 11 pixels.
        b: Images of the same shape.
        max_value: The span of the possible values, such as 255 for uint8, or 1 for floats from 0 to 1.

    Returns:
        The mean over pixels and channels, which is 1 for equal images: `[batch]`, or a scalar for one
        image. It is float32, or float64 if an input is.

    >>> a = np.arange(144, dtype=np.uint8).reshape(12, 12)
    >>> tk.image.ssim(a, a, 255).item(), round(tk.image.ssim(a, a // 2, 255).item(), 2)
    (1.0, 0.66)
    """
    a, b = operand(a, "a"), operand(b, "b")
    batch, sides, channels = split_axes(a._spec, 2, "a")
    checks.real(b._spec, "b")
    same_shape(a=a, b=b)
    if min(sides) <= 2 * _RADIUS:
        raise ValueError(f"the images must have at least 11 by 11 pixels, got shape {a.shape}")
    span = checks.number(max_value, "max_value")
    if not 0 < span < math.inf:
        raise ValueError(f"max_value must be positive and finite, got {max_value!r}")
    dtypes = {a.dtype, b.dtype}
    working = FLOAT64 if dtypes & {INT32, INT64, FLOAT64} else FLOAT32
    shape = (math.prod(batch), *sides, math.prod(channels))
    (a, offset_a), (b, offset_b) = (_centred(viewed(x, shape), span, working) for x in (a, b))

    # In terms of a + b and a - b, each factor is 1 less a ratio that is small, and so accurate, for
    # images that are alike.
    mean_sum, variance_sum = _moments(a + b)
    mean_difference, variance_difference = _moments(a - b)
    luminance = _agreement(
        _squared(mean_sum + (offset_a + offset_b)), _squared(mean_difference + (offset_a - offset_b)), _K1
    )
    structure = _agreement(variance_sum, variance_difference, _K2)
    inside = (luminance * structure)[:, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    return converted(reshape(mean(inside, (1, 2, 3)), batch), FLOAT64 if FLOAT64 in dtypes else FLOAT32)


def _centred(images: Tensor, span: float, dtype: DType) -> tuple[Tensor, Tensor]:
    """The images less their means, and those means, in units of `span`. An offset would drown a variance."""
    images = converted(images, dtype)
    offset = stop_gradient(mean(images, (1, 2), True))
    return (images - offset) / span, offset / span


def _squared(x: Tensor) -> Tensor:
    return x * x


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance in each window."""
    local_mean = gaussian_blur(x, _SIGMA, radius=_RADIUS)
    return local_mean, gaussian_blur(_squared(x), _SIGMA, radius=_RADIUS) - _squared(local_mean)


def _agreement(of_sum: Tensor, of_difference: Tensor, k: float) -> Tensor:
    """`(2 a b + k**2) / (a**2 + b**2 + k**2)`, given `(a + b)**2` and `(a - b)**2`."""
    return 1 - 2 * of_difference / (of_sum + of_difference + 2 * k**2)
