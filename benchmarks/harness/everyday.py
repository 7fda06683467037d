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
]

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
]

GROUPS = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "arranging": ARRANGING,
    "linear": LINEAR,
    "windows": WINDOWS,
}
