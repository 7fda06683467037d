"""The cases of test_gradients.py: a line for each way that an op is differentiated.

An input is a shape, for values from -1 to 1, `between(low, high, shape)`, or an array.
"""

from typing import Any, NamedTuple

import numpy as np

import tensorkit as tk
from tensorkit import image, linalg, losses, signal, spectral


class Case(NamedTuple):
    op: Any
    inputs: tuple
    options: dict
    order: int
    single: bool

    def __call__(self, *tensors):
        """The op's result. Several results, or the parts of a complex one, are put end to end."""
        out = self.op(*tensors, **self.options)
        parts = list(out) if isinstance(out, list | tuple) else [out]
        parts = [half for y in parts for half in ([y.real, y.imag] if y.dtype.kind == "c" else [y])]
        parts = [y for y in parts if y.dtype.kind == "f"]
        return parts[0] if len(parts) == 1 else tk.concat([y.flatten() for y in parts])


class between(NamedTuple):  # noqa: N801
    low: float
    high: float
    shape: tuple


CASES = []


def case(op, *inputs, order=2, single=False, **options):
    """Check `op(*inputs, **options)`. `single` is for results that have only float32's digits."""
    CASES.append(Case(op, inputs, options, order, single))


def complex_case(op, *shapes, **options):
    def of_parts(*parts):
        return op(*map(tk.complex, parts[::2], parts[1::2]), **options)

    of_parts.__name__ = f"complex_{op.__name__}"
    case(of_parts, *(between(0.5, 1.5, shape) for shape in shapes for _ in "ri"), single=True)


M, POSITIVE = (2, 3), between(0.5, 2, (2, 3))
IMAGES, VOLUMES = (2, 5, 4, 3), (2, 3, 5, 4, 2)
WARP = np.array([[0.9, 0.21, 0.13, -0.17, 1.1, 0.33, 0.011, 0.023]]) * [[1], [0.93]]
CORNERS = np.array([[0.0, 0], [1, 0.1], [0.9, 1], [0.1, 1.2]])
BOXES = np.array([[0.11, 0.07, 0.83, 0.93], [0.9, -0.2, 0.31, 0.71], [0.2, 0.15, 0.95, 1.1]])

# Elementwise
for _name in "abs acos asin asinh atan atanh ceil clone cos cosh elu erf exp expm1 floor leaky_relu".split():  # noqa: SIM905
    case(getattr(tk, _name), M)
for _name in "log_sigmoid neg relu round selu sigmoid sign sin sinh softplus square step tan tanh".split():  # noqa: SIM905
    case(getattr(tk, _name), M)
for _op in (tk.log, tk.log1p, tk.reciprocal, tk.rsqrt, tk.sqrt):
    case(_op, POSITIVE)
for _op in (tk.add, tk.atan2, tk.maximum, tk.minimum, tk.mul, tk.prelu, tk.squared_difference, tk.sub):
    case(_op, (2, 1, 3), (4, 1))
for _op in (tk.div, tk.div_no_nan, tk.floor_div, tk.mod, tk.pow):
    case(_op, between(0.5, 4, (2, 1, 3)), between(0.5, 2, (4, 1)))
for _op in (tk.log2, tk.log10):
    case(_op, POSITIVE)
    case(_op, np.array([0.01, 0.5, 1, 8, 10]))
for _op in (tk.hypot, tk.logaddexp):
    case(_op, (2, 1, 3), (4, 1), order=3)
case(tk.logaddexp, np.ones(3), np.ones(3), order=3)
for _op in (tk.gelu, tk.silu):
    case(_op, between(-6, 6, (4, 5)), order=3)
case(tk.gelu, between(-6, 6, (4, 5)), approximate=True)
case(tk.nan_to_num, M)
case(tk.acosh, between(1.5, 3, M))
case(tk.relu6, between(-3, 9, (4, 5)))
case(tk.clip_by_value, (4, 5), min=-0.5, max=0.4)
case(tk.clip_by_value, (4, 5), between(-0.6, -0.2, (5,)), between(0.1, 0.5, ()))
case(lambda a, b: tk.where([True, False, True], a, b), M, (2, 1))
case(lambda *xs: tk.add_n(xs), M, M, M)
case(lambda x: tk.cast(tk.cast(x, "float32"), "float64"), M, single=True)
case(lambda x: x * tk.ones_like(x) + tk.zeros_like(x), M)
case(lambda value: tk.fill(M, value), ())
for _op in (tk.abs, tk.conj, tk.real, tk.imag, tk.neg, tk.square, tk.exp, tk.sum, tk.mean, tk.euclidean_norm):
    complex_case(_op, M)
for _op in (tk.add, tk.sub, tk.mul, tk.div):
    complex_case(_op, M, (3,))

# Reductions and scans
for _op in (tk.sum, tk.mean, tk.prod, tk.max, tk.min, tk.logsumexp, tk.moments, tk.euclidean_norm):
    case(_op, (2, 3, 4), axis=(0, 2))
    case(_op, M, keepdims=True)
for _op in (tk.cumsum, tk.cumprod):
    case(_op, (2, 4, 3), axis=1)
    case(_op, (4, 3), exclusive=True, reverse=True)
case(tk.prod, np.array([[0.0, 2, 3], [0, 0, 1], [1, 2, 3]]), axis=1)
case(tk.cumprod, np.array([2.0, 0, 3, 0, 1]))
case(tk.softmax, (2, 3, 4), axis=1)
case(tk.log_softmax, (2, 3, 4))
for _ord in ("euclidean", 1, 3, np.inf, -np.inf):
    case(tk.norm, (3, 4), ord=_ord, axis=1)
case(tk.norm, (3, 4, 2), ord=1, axis=(1, 0))

# Layout
case(tk.reshape, M, shape=(3, 2))
case(tk.expand_dims, M, axis=1)
case(tk.squeeze, (2, 1, 3))
case(tk.transpose, (2, 3, 4), perm=(1, 2, 0))
complex_case(tk.transpose, M, conjugate=True)
case(tk.reverse, M, axis=1)
case(tk.flip, M, axis=0)
case(tk.ravel, M)
case(tk.moveaxis, (2, 3, 4), source=0, destination=-1)
case(tk.swapaxes, (2, 3, 4), axis1=0, axis2=2)
case(tk.roll, (3, 4), shift=(1, -1), axis=(0, 1))
case(tk.repeat, M, repeats=2, axis=0)
case(tk.repeat, M, repeats=[2, 0, 3], axis=1)
case(lambda *xs: tk.hstack(xs), M, (2, 1))
case(lambda *xs: tk.vstack(xs), M, (3,))
case(lambda x, before, after: tk.diff(x, 2, 1, before, after), M, (), (2, 2))
for _op in (tk.diagonal, tk.trace):
    case(_op, (3, 2, 4), offset=-1, axis1=2, axis2=0)
case(tk.dot, (3,), (3,))
for _op in (tk.tril, tk.triu):
    case(_op, (2, 3, 4), k=1)
case(tk.broadcast_to, (2, 1), shape=(4, 2, 3))
case(tk.tile, M, reps=(2, 3))
case(lambda *xs: tk.concat(xs, 1), M, (2, 1), (2, 2))
case(lambda *xs: tk.stack(xs, 1), M, M)
case(tk.split, (2, 5), num_or_size_splits=(2, 3), axis=1)
case(tk.unstack, M, axis=1)
case(tk.pad, M, paddings=[[1, 0], [2, 1]], constant_value=3)
case(tk.mirror_pad, M, paddings=[[1, 1], [2, 0]], mode="reflect")
case(tk.mirror_pad, M, paddings=[[2, 1], [0, 3]], mode="symmetric")
case(tk.slice, (3, 4), begin=(1, 1), size=(2, 2))
case(tk.strided_slice, (4, 5), begin=(3, 0), end=(0, 5), strides=(-2, 2))
case(tk.ensure_shape, M, shape=M)
case(tk.diag, M)
case(tk.linspace, (), (), num=4, dtype="float64")
case(tk.meshgrid, (2,), (3,))
case(tk.space_to_batch_nd, IMAGES, block_shape=(3, 2), paddings=[[1, 0], [0, 2]])
case(tk.batch_to_space_nd, (6, 2, 2, 1), block_shape=(3, 2), crops=[[1, 0], [0, 2]])
case(tk.depth_to_space, (1, 2, 3, 8), block_size=2)
case(lambda x: x[1:, None, ::-2], (3, 4))
case(lambda x: x[[0, -1, 0], :, [1, 2, 1]], (2, 3, 4))
case(lambda x: x[x > 0], (3, 4))

# Gathering and scattering
case(tk.gather, (2, 4, 3), indices=[[3, 0, 3], [1, 1, 2]], axis=1, batch_dims=1)
case(tk.gather_nd, (2, 3, 2), indices=[[1, 2], [0, 0], [1, 2]])
case(lambda updates: tk.scatter_nd([[2], [0], [2]], updates, (4, 2)), (3, 2))
case(lambda x, updates: tk.tensor_scatter_update(x, [[2], [0], [2]], updates), (4, 2), (3, 2))
case(tk.unsorted_segment_sum, (4, 2), segment_ids=[2, -1, 0, 2], num_segments=3)
case(tk.boolean_mask, (2, 3, 2), mask=[True, False, True], axis=1)
case(tk.take, M, indices=[[-1, 0], [2, 2]], axis=1)
case(tk.take_along_axis, (2, 3, 1), indices=[[[0, -1], [2, 2]]], axis=1)
case(tk.sort, (4, 3), order=3, axis=0)
case(tk.topk, (2, 5), k=3)
case(tk.unique, (5,))
case(lambda x: tk.setdiff1d(x, [7.0]), (4,))
case(lambda weights: tk.bincount([1, 1, 0, 7], weights, 3), (4,))
case(lambda weights: tk.dense_bincount([[1, 1, 0], [2, 7, 0]], weights, 3), M)

# Products
for _a, _b in ((False, False), (False, True), (True, False), (True, True)):
    case(tk.matmul, (2, 1, 3, 3), (4, 3, 3), transpose_a=_a, transpose_b=_b)
case(tk.matmul, (2, 4, 3), (3, 2))
complex_case(tk.matmul, M, (3, 2))
case(tk.dot, M, (3,))
case(tk.outer_product, (2,), (3,))
case(lambda *xs: tk.einsum("bij,jk,bk->ib", *xs), (2, 3, 4), (4, 2), (2, 2))
case(lambda *xs: tk.einsum("...ii,...i->...", *xs), (2, 3, 3), (1, 3))
case(linalg.band_part, (2, 3, 4), num_lower=1, num_upper=0)
case(linalg.gram_schmidt, (3, 4))
for _shape in ((2, 3, 3), (2, 5, 3), (2, 4)):
    case(linalg.qr, _shape)
case(linalg.qr, (2, 5, 2), full_matrices=True)

# Signals
for _op in (spectral.fft, spectral.ifft, spectral.irfft):
    complex_case(_op, (2, 4))
complex_case(spectral.irfft, (3,), fft_length=5)
case(spectral.rfft, (2, 5), single=True)
case(spectral.rfft, (2, 5), single=True, fft_length=8)
case(signal.frame, (2, 7), frame_length=3, frame_step=2, pad_end=True)
case(signal.stft, (9,), single=True, frame_length=4, frame_step=2)

# Networks
case(tk.conv1d, (2, 7, 3), (3, 3, 2), stride=1, pad="same", dilation=2)
case(tk.conv2d, IMAGES, (3, 2, 3, 2), strides=(2, 1), pad="same")
case(tk.conv2d, IMAGES, (2, 2, 3, 2), strides=1, pad=1, dilations=(2, 3))
case(tk.conv3d, VOLUMES, (2, 3, 2, 2, 3), strides=(1, 2, 1), pad="same")
case(tk.conv2d_transpose, (2, 3, 2, 2), (3, 2, 3, 2), output_shape=IMAGES, strides=2, pad="same")
case(tk.conv3d_transpose, (2, 2, 3, 2, 3), (2, 3, 2, 2, 3), output_shape=VOLUMES, strides=2, pad="same")
case(tk.depthwise_conv2d, IMAGES, (3, 2, 3, 2), strides=1, pad="same", dilations=(2, 1))
case(tk.separable_conv2d, IMAGES, (3, 2, 3, 2), (1, 1, 6, 2), strides=2, pad="valid")
case(tk.avg_pool, IMAGES, filter_size=(3, 2), strides=2, pad="same")
case(tk.avg_pool3d, VOLUMES, filter_size=(2, 3, 2), strides=(1, 2, 1), pad="same")
case(tk.avg_pool3d_grad, (2, 2, 3, 2, 2), VOLUMES, filter_size=3, strides=2, pad="same")
case(tk.max_pool, IMAGES, order=3, filter_size=(3, 2), strides=(1, 2), pad="same")
case(tk.max_pool3d, VOLUMES, filter_size=(2, 3, 2), strides=2, pad=1)
case(tk.max_pool_with_argmax, IMAGES, filter_size=2, strides=1, pad="valid")
for _kind in ("avg", "max"):
    case(tk.pool, IMAGES, window_shape=2, pooling_type=_kind, pad="same", dilations=2)
case(tk.batch_norm, IMAGES, (3,), between(0.5, 2, (3,)), (3,), (3,))
case(tk.layer_norm, (2, 3, 4), (4,), (3, 1), axis=(1, 2), epsilon=0.1)
case(tk.layer_norm, between(5, 6, (2, 4)), order=3)
case(
    lambda x: tk.engine.run_kernel("Standardise", {"x": x}, {"axes": 2, "epsilon": 0.1, "dtype": x.dtype}),
    (2, 3, 6),
)
case(
    lambda x, w: tk.engine.run_kernel(
        "STFT",
        {"signal": tk.cast(x, "float32"), "window": tk.cast(w, "float32")},
        {"step": 2, "fft_length": 4},
    ),
    *((2, 9), (3,)),
    single=True,
)
for _reduction in (None, "Mean"):
    case(
        lambda a, b, c, **attrs: tk.engine.run_kernel(
            "Formula", {"a": a, "b": b, "c": c}, {"name": "lerp", "numbers": (), "dtype": a.dtype, **attrs}
        ),
        *(M, M, (3,)),
        reduction=_reduction,
    )
case(
    lambda a, b: tk.engine.run_kernel("RowDots", {"a": tk.cast(a, "float64"), "b": tk.cast(b, "float64")}),
    M,
    (3,),
)
case(tk.local_response_normalization, (2, 1, 2, 5), depth_radius=1, alpha=0.7, beta=0.75)
case(tk.basic_lstm_cell, (), (5, 8), (8,), M, (2, 2), (2, 2))
case(tk.moving_average, M, M, between(0.5, 0.9, ()), between(1, 3, ()))
case(tk.random.dropout, (4, 5), rate=0.4, seed=1)
for _op in (losses.absolute_difference, losses.hinge_loss, losses.mean_squared_error):
    case(_op, M, M, POSITIVE, reduction="mean")
for _reduction in ("none", "sum", "mean", "sum_by_nonzero_weights"):
    case(losses.compute_weighted_loss, M, between(0.5, 2, (3,)), reduction=_reduction)
case(losses.huber_loss, M, M, POSITIVE, delta=0.6)
case(losses.cosine_distance, M, M, axis=1)
case(losses.log_loss, M, between(0.1, 0.9, M), POSITIVE)
case(losses.sigmoid_cross_entropy, M, np.array([[0.0, 1, -2], [30, -30, 0.5]]), POSITIVE, label_smoothing=0.1)
case(losses.softmax_cross_entropy, M, M, between(0.5, 2, (2,)), label_smoothing=0.1)

# Images
case(image.resize_bilinear, IMAGES, size=(3, 7), half_pixel_centers=True)
case(image.resize_nearest_neighbor, IMAGES, size=(3, 7), align_corners=True)
case(image.transform, IMAGES, WARP, interpolation="bilinear", fill_value=0.5)
for _mode in ("reflect", "wrap", "nearest"):
    case(
        image.transform,
        IMAGES[1:],
        WARP[0] * np.pi,
        interpolation="bilinear",
        fill_mode=_mode,
    )
case(image.transform, IMAGES, WARP, interpolation="nearest", fill_mode="reflect")
case(image.transform, IMAGES, WARP, interpolation="bicubic", fill_mode="wrap")
case(image.transform, IMAGES, WARP, interpolation="bilinear", fill_mode="periodic")
case(image.sample, IMAGES, between(-2, 6, (2, 5, 2)), order=3, interpolation="cubic", fill_value=0.5)
case(image.sample, VOLUMES, between(-2, 6, (1, 5, 3)), fill_mode="reflect")
case(image.transform3d, VOLUMES, between(0.1, 0.6, (2, 3, 4)), fill_value=0.5)
case(tk.dilation2d, IMAGES, (3, 2, 3), order=3, strides=(1, 2), pad="same")
case(tk.erosion2d, IMAGES, (3, 2, 3), strides=1, pad="valid")
for _op in (image.dilate, image.erode, image.opening, image.closing):
    case(_op, IMAGES, footprint=image.disk(1))
for _op in (image.dilate3d, image.erode3d, image.opening3d, image.closing3d):
    case(_op, VOLUMES, footprint=image.ball(1))
case(image.erode3d, VOLUMES, footprint=(2, 3, 2))
case(image.median_filter, IMAGES, size=(3, 5))
case(image.resize, IMAGES, size=(3, 7), method="bicubic")
case(image.resize3d, VOLUMES, size=(4, 2, 5))
case(image.gaussian_blur, IMAGES, sigma=0.8)
case(image.gaussian_blur3d, VOLUMES, sigma=(0.8, 0.5, 1.1))
case(image.box_blur, IMAGES, size=3)
case(image.box_blur, IMAGES, size=(2, 10))
case(image.ssim, (2, 12, 13, 2), (2, 12, 13, 2), max_value=2)
case(image.rotate, IMAGES, degrees=25)
case(image.rotation_matrix, (), (2,))
case(image.scale_matrix, between(0.5, 2, (2,)), (2,))
case(image.shift_matrix, (2,))
case(image.compose_matrices, WARP, WARP[::-1])
case(image.invert_matrix, WARP)
case(lambda matrix: image.matrix_from_3x3(image.matrix_to_3x3(matrix) + 0.5), WARP)
case(image.homography_matrix, CORNERS, CORNERS[::-1] * 2)
case(image.flip_left_right, IMAGES)
case(image.rotate_with_offset, IMAGES, radians=0.5, fill_value=(1, 2, 3))
case(image.grayscale_to_rgb, (2, 3, 1))
case(image.rgb_to_grayscale, IMAGES)
for _method in ("bilinear", "nearest"):
    case(image.crop_and_resize, IMAGES, BOXES, box_ind=[1, 0, 1], crop_size=(3, 4), method=_method)
case(
    lambda x, rows, columns: tk.engine.run_kernel(
        "SampleCrops",
        {"image": x, "rows": rows, "columns": columns, "indices": np.int64([1, 0, 1])},
        {"bilinear": True, "fill": 2},
    ),
    IMAGES,
    BOXES * 3,
    BOXES[::-1, 1:] * 2.5,
)
case(
    image.non_max_suppression_with_score,
    BOXES,
    between(0.1, 1, (3,)),
    max_output_size=3,
    iou_threshold=1,
    soft_nms_sigma=0.5,
)

# Kernels whose results are integers or bools, serve only to draw those, or depend on no input's values.
KERNELS_WITHOUT_GRADIENT = set(
    """
    All Any ArgMax ArgMin BitwiseAnd Dilation2DWinners Equal FlatIndex Greater GreaterEqual IsFinite IsInf
    IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr LogicalXor MaxPoolWinners NotEqual OneHot RandomMask
    Dilation3DWinners DistanceTransform Label LabelCount MedianWinners
    ArgSort Bincount Histogram NumberDistinct ScatterSources SearchSorted TopKIndices
    BitwiseOr BitwiseXor ClassEdges LeftShift RightShift
    """.split()  # noqa: SIM905
)
# Inputs that only ever hold integers or bools.
INDEX_INPUTS = {"condition", "indices", "segment_ids", "winners"}
# Likewise for the public functions.
OPS_WITHOUT_GRADIENT = set(
    """
    all any argmax argmin bitwise_and broadcast_args confusion_matrix equal eye greater greater_equal in_top_k
    isfinite isinf isnan less less_equal logical_and logical_not logical_or logical_xor lower_bound
    not_equal one_hot ones range scalar searchsorted upper_bound zeros
    disk non_max_suppression non_max_suppression_padded threshold hamming_window hann_window
    ball distance_transform distance_transform3d grid label label3d
    get_state histogram integers multinomial normal set_seed set_state truncated_normal uniform
    argsort isclose
    """.split()  # noqa: SIM905
)
