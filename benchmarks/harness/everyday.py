"""Everyday calls of the public ops, each beside its spelling in NumPy and in PyTorch.

A call is an expression over the inputs that `cliffs.py` makes. An empty one means that a library has no such
op.
"""

from __future__ import annotations

from typing import NamedTuple

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("uint8", "int16", "int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
BOOLS = ("bool",)
IMAGES = (*FLOATS, "uint8", "int32")
_PEERS = ("np", "torch")
ONCE = ("float32",)  # for a call that has one dtype


class Case(NamedTuple):
    ours: str
    numpy: str
    torch: str
    dtypes: tuple[str, ...] = NUMBERS


def _alike(names: str, arguments: str, dtypes: tuple[str, ...]) -> list[Case]:
    """Each name is "ours", or "ours:numpy:torch" where they differ."""
    cases = []
    for name in names.split():
        spellings = zip(("tk", "np", "torch"), name.split(":") if ":" in name else [name] * 3, strict=True)
        ours, numpy, torch = (word and f"{module}.{word}({arguments})" for module, word in spellings)
        cases.append(Case(ours, numpy, torch, dtypes))
    return cases


def _same(expression: str, dtypes: tuple[str, ...] = NUMBERS) -> Case:
    return Case(expression, expression, expression, dtypes)


# x and y are matrices, mask is x's booleans, row and column broadcast against it, and line is x, flat.
ELEMENTWISE = [
    *_alike("acos:arccos:acos asin:arcsin:asin atan:arctan:atan acosh:arccosh:acosh", "x", FLOATS),
    *_alike("asinh:arcsinh:asinh atanh:arctanh:atanh cos cosh sin sinh tan tanh exp expm1", "x", FLOATS),
    *_alike("log log1p log2 log10 sqrt rsqrt::rsqrt reciprocal erf::erf ceil floor round", "x", FLOATS),
    *_alike("isfinite isinf isnan nan_to_num sigmoid::sigmoid selu::selu", "x", FLOATS),
    *_alike("abs neg:negative:neg sign square relu::relu", "x", NUMBERS),
    *(
        Case(f"tk.{name}(x)", "", f"F.{name.replace('log_', 'log')}(x)", FLOATS)
        for name in ("elu", "gelu", "silu", "softplus", "relu6", "leaky_relu", "log_sigmoid")
    ),
    *_alike("add sub:subtract:sub mul:multiply:mul div:divide:div maximum minimum", "x, y", NUMBERS),
    *_alike("floor_div:floor_divide:floor_divide mod:mod:remainder pow:power:pow", "x, y", NUMBERS),
    *_alike("equal:equal:eq not_equal greater greater_equal less less_equal", "x, y", NUMBERS),
    *_alike("atan2:arctan2:atan2 hypot logaddexp isclose", "x, y", FLOATS),
    *_alike("logical_and logical_or logical_xor", "x, y", BOOLS),
    *_alike("logical_not", "x", BOOLS),
    *_alike("bitwise_and", "x, y", INTEGERS),
    *_alike("where", "mask, x, y", NUMBERS),
    *_alike("clip_by_value:clip:clip", "x, 0, 1", NUMBERS),
    *map(_same, ("x * 3", "x + row", "x - column", "x // 3", "x % 3", "x ** 2", "x ** 3")),
    *(_same(expression, INTEGERS) for expression in ("x | y", "x ^ y", "~x", "x << 2", "x >> 2")),
    Case("tk.squared_difference(x, y)", "np.square(x - y)", "torch.square(x - y)"),
    Case("tk.div_no_nan(x, y)", "np.where(y == 0, 0, x / y)", "torch.where(y == 0, 0, x / y)", FLOATS),
    Case("tk.prelu(x, row)", "np.where(x > 0, x, x * row)", "F.prelu(x, row)", FLOATS),
    Case("tk.step(x)", "(x > 0).astype(x.dtype)", "(x > 0).to(x.dtype)"),
    Case("tk.add_n([x, y, x])", "x + y + x", "x + y + x"),
    Case("tk.complex(x, y)", "x + 1j * y", "torch.complex(x, y)", ("float32",)),
    Case("tk.conj(z)", "np.conj(z)", "torch.conj_physical(z)", ONCE),
    Case("tk.real(z)", "z.real.copy()", "z.real.contiguous()", ONCE),
    Case("tk.imag(z)", "z.imag.copy()", "z.imag.contiguous()", ONCE),
    Case("tk.moving_average(x, y, 0.9, None, False)", "x + 0.1 * (y - x)", "torch.lerp(x, y, 0.1)", FLOATS),
    *(
        Case(f"tk.cast(x, '{to}')", f"x.astype('{to}')", f"x.to(torch.{to})", (*NUMBERS, *BOOLS))
        for to in (*NUMBERS, *BOOLS)
    ),
]

REDUCTIONS = [
    case
    for axis in ("0", "1", "None")
    for case in (
        *_alike("sum max:max:amax min:min:amin argmax argmin", f"x, {axis}", NUMBERS),
        *_alike("mean", f"x, {axis}", FLOATS),
        *_alike("all any", f"x, {axis}", BOOLS),
    )
] + [
    case
    for axis in (0, 1)
    for case in (
        *_alike("prod cumsum cumprod", f"x, {axis}", NUMBERS),
        *_alike("softmax::softmax log_softmax::log_softmax logsumexp::logsumexp", f"x, {axis}", FLOATS),
        Case(
            f"tk.moments(x, {axis})", f"x.mean({axis}), x.var({axis})", f"torch.var_mean(x, {axis})", FLOATS
        ),
        Case(f"tk.norm(x, 2, {axis})", f"np.linalg.norm(x, 2, {axis})", f"torch.norm(x, 2, {axis})", FLOATS),
        Case(f"tk.euclidean_norm(x, {axis})", f"np.linalg.norm(x, 2, {axis})", f"x.norm(2, {axis})", FLOATS),
        *_alike("sort argsort", f"x, {axis}", NUMBERS),
        *_alike("diff", f"x, 1, {axis}", NUMBERS),
    )
]

# picks are indices into x's rows, order sorts each row, and levels is x as uint8.
ARRANGING = [
    _same("x[picks]"),
    _same("x[mask]"),
    Case("line[levels]", "line[levels]", "line[levels.long()]"),
    Case("x.T", "x.T.copy()", "x.T.contiguous()"),
    Case("x[::2, 1:]", "x[::2, 1:].copy()", "x[::2, 1:].contiguous()"),
    Case("tk.concat([x, y], 1)", "np.concatenate([x, y], 1)", "torch.cat([x, y], 1)"),
    Case(
        "tk.broadcast_to(column, x.shape)",
        "np.broadcast_to(column, x.shape).copy()",
        "column.expand(x.shape).clone()",
    ),
    Case("tk.flip(x, 1)", "np.flip(x, 1).copy()", "torch.flip(x, [1])"),
    Case("tk.pad(x, [(1, 1)] * 2)", "np.pad(x, 1)", "F.pad(x, [1] * 4)"),
    Case(
        "tk.mirror_pad(x, [(1, 1)] * 2, 'reflect')",
        "np.pad(x, 1, 'reflect')",
        "F.pad(x[None], [1] * 4, 'reflect')",
    ),
    *_alike("stack", "[x, y], 2", NUMBERS),
    *_alike("hstack vstack", "[x, y]", NUMBERS),
    *_alike("tile", "x, (1, 2)", NUMBERS),
    *_alike("roll", "x, 1, 1", NUMBERS),
    *_alike("repeat:repeat:repeat_interleave", "x, 2, 1", NUMBERS),
    *_alike("tril triu zeros_like ones_like trace", "x", NUMBERS),
    *_alike("take_along_axis:take_along_axis:take_along_dim", "x, order, 1", NUMBERS),
    Case("tk.gather(x, picks)", "x.take(picks, 0)", "x.index_select(0, picks)"),
    Case("tk.take(x, order[0], 1)", "x.take(order[0], 1)", "x.index_select(1, order[0])"),
    Case("tk.boolean_mask(x, mask)", "x[mask]", "x[mask]"),
    Case("tk.where(mask)", "np.argwhere(mask)", "torch.argwhere(mask)", BOOLS),
    Case(
        "tk.one_hot(levels % 4, 4)",
        "np.eye(4, dtype='int32')[levels % 4]",
        "F.one_hot(levels.long() % 4, 4)",
        BOOLS,
    ),
    Case("tk.topk(x, 2)", "", "torch.topk(x, 2)"),
    Case(
        "tk.unique(line)", "np.unique(line, return_inverse=True)", "torch.unique(line, return_inverse=True)"
    ),
    Case("tk.searchsorted(sorted_rows, y)", "", "torch.searchsorted(sorted_rows, y)"),
    Case(
        "tk.bincount(line, None, 100)", "np.bincount(line, minlength=100)", "torch.bincount(line)", INTEGERS
    ),
    Case("tk.histogram(x, 50, (0, 99))", "np.histogram(x, 50, (0, 99))", "torch.histc(x, 50, 0, 99)"),
    Case("tk.unsorted_segment_sum(x, picks, len(x))", "", "torch.zeros_like(x).index_add_(0, picks, x)"),
    Case("tk.scatter_nd(picks[:, None], x, x.shape)", "", "torch.zeros_like(x).index_add_(0, picks, x)"),
    Case("tk.tensor_scatter_update(x, picks[:, None], y)", "", "x.index_put((picks,), y)"),
    # points are coordinates in x, labels has a column for each row, and short is the start of line.
    Case("tk.gather_nd(x, points)", "x[points[:, 0], points[:, 1]]", "x[points[:, 0], points[:, 1]]"),
    Case("tk.in_top_k(x, labels, 2)", "", "(torch.topk(x, 2).indices == labels[:, None]).any(1)"),
    Case("tk.lower_bound(sorted_rows[0], y)", *(f"{m}.searchsorted(sorted_rows[0], y)" for m in _PEERS)),
    Case("tk.upper_bound(sorted_rows, y)", "", "torch.searchsorted(sorted_rows, y, right=True)"),
    Case("tk.setdiff1d(line, row)", *(f"line[~{m}.isin(line, row)]" for m in _PEERS)),
    Case(
        "tk.dense_bincount(line, line, 100)",
        "np.bincount(line, line, 100)",
        "torch.bincount(line, line, 100)",
        INTEGERS,
    ),
    Case(
        "tk.confusion_matrix(line, line, 100)",
        "np.bincount(line.astype(int) * 100 + line, minlength=10_000).reshape(100, 100)",
        "torch.bincount(line.long() * 100 + line, minlength=10_000).reshape(100, 100)",
        INTEGERS,
    ),
    *_alike("reshape", "x, (-1, 2)", NUMBERS),
    *_alike("ravel squeeze clone:copy:clone", "x", NUMBERS),
    *_alike("expand_dims:expand_dims:unsqueeze", "x, 1", NUMBERS),
    *_alike("diag", "short", NUMBERS),
    *(
        Case(f"tk.{ours}", f"np.{numpy}.copy()", f"torch.{torch}.contiguous()")
        for ours, numpy, torch in (
            ("transpose(x)", "transpose(x)", "t(x)"),
            ("reverse(x, 0)", "flip(x, 0)", "flip(x, [0])"),
            *((call,) * 3 for call in ("moveaxis(x, 0, 1)", "swapaxes(x, 0, 1)", "diagonal(x)")),
        )
    ),
    Case("tk.slice(x, (1, 1))", "x[1:, 1:].copy()", "x[1:, 1:].contiguous()"),
    Case("tk.strided_slice(x, (0, 0), x.shape, (1, 2))", "x[:, ::2].copy()", "x[:, ::2].contiguous()"),
    Case(
        "tk.split(x, 2, 1)",
        "[part.copy() for part in np.split(x, 2, 1)]",
        "[part.contiguous() for part in x.chunk(2, 1)]",
    ),
    Case(
        "tk.unstack(x, int(height > width))",
        "[part.copy() for part in (x.T if height > width else x)]",
        "[part.clone() for part in x.unbind(int(height > width))]",
    ),
    Case(
        "tk.meshgrid(row, column)",
        "np.meshgrid(row, column)",
        "[grid.contiguous() for grid in torch.meshgrid(row, column[:, 0], indexing='xy')]",
    ),
    Case("tk.depth_to_space(blocks, 2)", "", "F.pixel_shuffle(blocks, 2)"),
    Case("tk.space_to_batch_nd(image, (2, 2), [(0, 0)] * 2)", "", "F.pixel_unshuffle(image, 2)"),
    Case("tk.batch_to_space_nd(x.reshape(4, *half), (2, 2), [(0, 0)] * 2)", "", "F.pixel_shuffle(blocks, 2)"),
    Case("tk.linalg.band_part(x, 1, 2)", *(f"{m}.triu({m}.tril(x, 2), -1)" for m in _PEERS)),
    Case(
        "tk.signal.frame(x, 4, 2)",
        "np.lib.stride_tricks.sliding_window_view(x, 4, 1)[:, ::2].copy()",
        "x.unfold(1, 4, 2).clone(memory_format=torch.contiguous_format)",
    ),
]

# array is x in NumPy, and dtype is its dtype in each library's own terms.
CREATING = [
    *_alike("zeros ones", "image_size, dtype=dtype", NUMBERS),
    *_alike("fill:full:full", "image_size, 3, dtype=dtype", NUMBERS),
    *_alike("eye", "height, width, dtype=dtype", NUMBERS),
    *_alike("range:arange:arange", "size, dtype=dtype", ("float32", "float64", "int32", "int64")),
    *_alike("linspace", "0, 1, size, dtype=dtype", FLOATS),
    *_alike("tensor:array:tensor", "array, dtype=dtype", NUMBERS),
    *_alike("scalar:array:tensor", "3, dtype=dtype", NUMBERS),
    *_alike("from_numpy::from_numpy from_dlpack", "array", NUMBERS),
    *_alike("broadcast_args:broadcast_shapes:broadcast_shapes", "image_size, (1, width)", ONCE),
    Case("tk.stop_gradient(x)", "", "x.detach()"),
    Case("tk.signal.hann_window(size)", "np.hanning(size)", "torch.hann_window(size)", ONCE),
    Case("tk.signal.hamming_window(size)", "np.hamming(size)", "torch.hamming_window(size)", ONCE),
    Case("tk.image.grid(image_size)", "np.stack(np.indices(image_size, 'f')[::-1], -1)", "", ONCE),
    Case(
        "tk.random.integers(image_size, 0, 100, dtype)",
        "rng.integers(0, 100, image_size, dtype)",
        "torch.randint(100, image_size, dtype=dtype)",
        INTEGERS,
    ),
    Case(
        "tk.random.truncated_normal(image_size, dtype=dtype)",
        "",
        "torch.nn.init.trunc_normal_(torch.empty_like(x))",
        FLOATS,
    ),
    Case("tk.random.multinomial(x, 4, normalized=True)", "", "torch.multinomial(x, 4, True)", FLOATS),
]

LINEAR = [
    Case("tk.matmul(x[:, :64], y[:, :64], True)", "x[:, :64].T @ y[:, :64]", "x[:, :64].T @ y[:, :64]"),
    _same("x @ row"),
    *_alike("dot", "line, line", NUMBERS),
    *_alike("einsum", "'ij,ij->i', x, y", NUMBERS),
    Case("tk.layer_norm(x)", "", "F.layer_norm(x, x.shape[1:])", FLOATS),
    Case(
        "tk.batch_norm(x, row, row)", "(x - row) / np.sqrt(row + 1e-3)", "F.batch_norm(x, row, row)", FLOATS
    ),
    Case("tk.spectral.rfft(x)", "np.fft.rfft(x)", "torch.fft.rfft(x)", ("float32",)),
    Case("tk.losses.mean_squared_error(x, y)", "np.mean((x - y) ** 2)", "F.mse_loss(x, y)", FLOATS),
    Case("tk.losses.absolute_difference(x, y)", "np.mean(abs(x - y))", "F.l1_loss(x, y)", FLOATS),
    Case("tk.losses.huber_loss(x, y)", "", "F.huber_loss(x, y)", FLOATS),
    Case("tk.losses.log_loss(x, y)", "", "F.binary_cross_entropy(y, x)", FLOATS),
    Case("tk.losses.sigmoid_cross_entropy(x, y)", "", "F.binary_cross_entropy_with_logits(y, x)", FLOATS),
    Case("tk.losses.softmax_cross_entropy(x, y)", "", "F.cross_entropy(y, x)", FLOATS),
    Case(
        "tk.random.uniform(x.shape, dtype=x.dtype)",
        "rng.random(x.shape, x.dtype)",
        "torch.rand_like(x)",
        FLOATS,
    ),
    Case(
        "tk.random.normal(x.shape, dtype=x.dtype)",
        "rng.standard_normal(x.shape, x.dtype)",
        "torch.randn_like(x)",
        FLOATS,
    ),
    Case("tk.random.dropout(x, 0.5)", "", "F.dropout(x)", FLOATS),
    Case("tk.outer_product(short, short)", "np.outer(short, short)", "torch.outer(short, short)"),
    Case("tk.linalg.qr(x)", "np.linalg.qr(x)", "torch.linalg.qr(x)", FLOATS),
    Case("tk.linalg.gram_schmidt(x[:4])", "np.linalg.qr(x[:4].T)", "torch.linalg.qr(x[:4].T)", FLOATS),
    *(
        Case(f"tk.spectral.{name}(z)", f"np.fft.{name}(z)", f"torch.fft.{name}(z)", ONCE)
        for name in ("fft", "ifft", "irfft")
    ),
    Case(
        "tk.signal.stft(line, 16, 8)",
        "",
        "torch.stft(line, 16, 8, window=torch.hann_window(16), center=False, return_complex=True)",
        ONCE,
    ),
    Case("tk.losses.compute_weighted_loss(x, y, 'sum')", "np.sum(x * y)", "torch.sum(x * y)", FLOATS),
    Case(
        "tk.losses.cosine_distance(x, y, 1)",
        *(f"{m}.mean(1 - (x * y).sum(1))" for m in _PEERS),
        dtypes=FLOATS,
    ),
    Case(
        "tk.losses.hinge_loss(x, y)",
        "np.maximum(1 - (2 * x - 1) * y, 0).mean()",
        "torch.relu(1 - (2 * x - 1) * y).mean()",
        FLOATS,
    ),
    Case(
        "tk.basic_lstm_cell(1.0, gates, bias, x, state, state)",
        "",
        "torch.lstm_cell(x, (state, state), gates[:-4].T, gates[-4:].T, bias, bias)",
        FLOATS,
    ),
    Case("tk.local_response_normalization(rgb, 1)", "", "F.local_response_norm(rgb, 3, 3, 0.5)", FLOATS),
]

_DILATE, _ERODE = "F.max_pool{}d({}, 3, 1, 1)", "-F.max_pool{}d(-{}, 3, 1, 1)"
_WARP = "F.grid_sample({0}, F.affine_grid({1}, {0}.shape, True), '{2}', align_corners=True)"

# image is x as a batch of one, in each library's own layout, and half is half its size.
WINDOWS = [
    Case("tk.image.resize_bilinear(image, half)", "", "F.interpolate(image, half, mode='bilinear')", IMAGES),
    Case("tk.image.resize_nearest_neighbor(image, half)", "", "F.interpolate(image, half)", IMAGES),
    Case(
        "tk.image.resize(image, half)",
        "",
        "F.interpolate(image, half, mode='bilinear', antialias=True)",
        IMAGES,
    ),
    Case(
        "tk.image.sample(image, places)", "", "F.grid_sample(image, unit_places, align_corners=True)", IMAGES
    ),
    Case("tk.image.dilate(image, 3)", "", "F.max_pool2d(image, 3, 1, 1)", IMAGES),
    Case("tk.image.box_blur(image, 3)", "", "F.avg_pool2d(image, 3, 1, 1)", IMAGES),
    *(
        Case(
            f"tk.{name}_pool(image, {window}, {stride}, 'valid')",
            "",
            f"F.{name}_pool2d(image, {window}, {stride})",
            IMAGES,
        )
        for name in ("max", "avg")
        for window, stride in ((2, 2), (3, 1), ("half", "half"), ("image_size", 1))
    ),
    Case("tk.conv2d(image, filter, 1, 'same')", "", "F.conv2d(image, filter, padding=1)", FLOATS),
    Case("tk.depthwise_conv2d(image, filter, 1, 'same')", "", "F.conv2d(image, filter, padding=1)", FLOATS),
    # signals are x's rows, volume is x in two layers, rgb has three channels, and turn is a rotation.
    *(
        Case(f"tk.{ours}", "", f"F.{torch}", FLOATS)
        for ours, torch in (
            ("conv1d(signals, filter1d, 1, 'same')", "conv1d(signals, filter1d, padding=1)"),
            ("conv3d(volume, filter3d, 1, 'same')", "conv3d(volume, filter3d, padding=1)"),
            (
                "conv2d_transpose(image, filter, image.shape, 1, 'same')",
                "conv_transpose2d(image, filter, padding=1)",
            ),
            (
                "conv3d_transpose(volume, filter3d, volume.shape, 1, 'same')",
                "conv_transpose3d(volume, filter3d, padding=1)",
            ),
            (
                "separable_conv2d(image, filter, point, 1, 'same')",
                "conv2d(F.conv2d(image, filter, padding=1), point)",
            ),
        )
    ),
    Case(
        "tk.avg_pool3d_grad(pooled, volume, 2, 2, 'valid')",
        "",
        "torch.ops.aten.avg_pool3d_backward(pooled, volume, [2] * 3, [2] * 3, [0] * 3, False, True, None)",
        FLOATS,
    ),
    *(
        Case(f"tk.{ours}", "", torch, IMAGES)
        for ours, torch in (
            ("avg_pool3d(volume, 2, 2, 'valid')", "F.avg_pool3d(volume, 2)"),
            ("max_pool3d(volume, 2, 2, 'valid')", "F.max_pool3d(volume, 2)"),
            ("max_pool_with_argmax(image, 2, 2, 'valid')", "F.max_pool2d(image, 2, return_indices=True)"),
            ("pool(image, 2, 'max', 'valid', 2)", "F.max_pool2d(image, 2, 1, 0, 2)"),
            ("dilation2d(image, heights, 1, 'same')", _DILATE.format(2, "image")),
            ("erosion2d(image, heights, 1, 'same')", _ERODE.format(2, "image")),
            ("image.erode(image, 3)", _ERODE.format(2, "image")),
            ("image.opening(image, 3)", _DILATE.format(2, _ERODE.format(2, "image"))),
            ("image.closing(image, 3)", _ERODE.format(2, _DILATE.format(2, "image"))),
            ("image.dilate3d(volume, 3)", _DILATE.format(3, "volume")),
            ("image.erode3d(volume, 3)", _ERODE.format(3, "volume")),
            ("image.opening3d(volume, 3)", _DILATE.format(3, _ERODE.format(3, "volume"))),
            ("image.closing3d(volume, 3)", _ERODE.format(3, _DILATE.format(3, "volume"))),
            (
                "image.gaussian_blur(image, 1, radius=3)",
                "F.conv2d(F.conv2d(image, taps, padding='same'), taps.mT, padding='same')",
            ),
            (
                "image.gaussian_blur3d(volume, 1, radius=3)",
                "F.conv3d(F.conv3d(F.conv3d(volume, taps[None], padding='same'), taps[None].mT, "
                "padding='same'), taps[None].transpose(2, 4), padding='same')",
            ),
            (
                "image.median_filter(image, 3)",
                "F.pad(image, [1] * 4, 'replicate').unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4)",
            ),
            ("image.resize3d(volume, (2, *half))", "F.interpolate(volume, (2, *half), mode='trilinear')"),
            ("image.transform(image, turn, 'bilinear')", _WARP.format("image", "turn", "bilinear")),
            ("image.rotate(image, 16)", _WARP.format("image", "turn", "bilinear")),
            ("image.rotate_with_offset(image, 0.28)", _WARP.format("image", "turn", "nearest")),
            ("image.transform3d(volume, turn3d)", _WARP.format("volume", "turn3d", "bilinear")),
            (
                "image.crop_and_resize(image, [[0, 0, 0.5, 0.5]], [0], image_size)",
                "F.interpolate(image[..., : half[0], : half[1]], image_size, mode='bilinear')",
            ),
        )
    ),
    Case("tk.image.flip_left_right(rgb)", "rgb[:, :, ::-1].copy()", "rgb.flip(3)", IMAGES),
    Case("tk.image.grayscale_to_rgb(image)", "image.repeat(3, 3)", "image.repeat(1, 3, 1, 1)", IMAGES),
    Case(
        "tk.image.rgb_to_grayscale(rgb)",
        "(rgb @ np.array([0.2989, 0.5871, 0.114], 'f')).astype(dtype)",
        "(0.2989 * rgb[:, 0] + 0.5871 * rgb[:, 1] + 0.114 * rgb[:, 2]).to(dtype)",
        IMAGES,
    ),
    Case(
        "tk.image.threshold(image[0])",
        "(image[0] > 127.5) * np.int32(255)",
        "(image[0] > 127.5).int() * 255",
        IMAGES,
    ),
    Case("tk.image.invert_matrix(turn)", "np.linalg.inv(turn)", "", ONCE),
    Case("tk.image.compose_matrices(turn, turn)", "(both := turn @ turn) / both[2, 2]", "", ONCE),
]

GROUPS = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "arranging": ARRANGING,
    "creating": CREATING,
    "linear": LINEAR,
    "windows": WINDOWS,
}

# The public functions that are left out, by the reason.
EXEMPT = {
    "it is no op, but a setting, a query, a file's reader or a function of functions": """
        compile custom_grad devices empty_cache get_backend get_num_threads grad grads jacobian jvp load_model
        load_tensors memory profile register_backend register_gradient register_kernel save_tensors
        set_backend set_num_threads show_config synchronize use_backend value_and_grad value_and_grads vjp
        warm_up random.get_state random.set_seed random.set_state
    """,
    "neither NumPy nor PyTorch has a counterpart": """
        ensure_shape image.ball image.disk image.distance_transform image.distance_transform3d image.label
        image.label3d image.ssim image.homography_matrix image.matrix_from_3x3 image.matrix_to_3x3
        image.rotation_matrix image.scale_matrix image.shift_matrix image.non_max_suppression
        image.non_max_suppression_padded image.non_max_suppression_with_score image.register image.register3d
        image.register_dense image.register_dense3d
    """,
}
