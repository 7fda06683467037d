"""An eager, differentiable tensor library on SIMD C and OpenCL.

The public names are those in `__all__`, here and in the modules that it lists.
"""

import typing as _typing

from tensorkit import engine
from tensorkit.core import moved as _moved  # noqa: F401  (keeps stored pickles' module names)
from tensorkit.core.autodiff import custom_grad, grad, grads, stop_gradient, value_and_grad, value_and_grads
from tensorkit.core.extending import register_backend, register_gradient, register_kernel
from tensorkit.core.interop import (
    _restore_tensor,  # noqa: F401  (stored pickles name it)
    from_dlpack,
)
from tensorkit.core.jacobians import jacobian, jvp, vjp
from tensorkit.core.plan import Plan
from tensorkit.core.registry import Backend
from tensorkit.core.runtime import (
    empty_cache,
    get_backend,
    memory,
    set_backend,
    show_config,
    synchronize,
    use_backend,
)
from tensorkit.core.serialization import load_tensors, save_tensors
from tensorkit.core.tensor import Tensor, from_numpy, tensor
from tensorkit.core.threads import get_num_threads, set_num_threads
from tensorkit.graph.api import compile
from tensorkit.hardware import devices, warm_up
from tensorkit.ops import methods as _methods  # noqa: F401  (attaches the operators and methods to Tensor)
from tensorkit.ops.arranging import diff, flip, hstack, moveaxis, ravel, repeat, roll, swapaxes, vstack
from tensorkit.ops.contraction import dot, einsum, outer_product
from tensorkit.ops.conv import (
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    depthwise_conv2d,
    separable_conv2d,
)
from tensorkit.ops.counting import bincount, confusion_matrix, dense_bincount, histogram
from tensorkit.ops.creation import broadcast_args, diag, ensure_shape, eye, linspace, meshgrid, range, scalar
from tensorkit.ops.diagonals import diagonal, trace, tril, triu
from tensorkit.ops.elementwise import gradients as _derivatives  # noqa: F401  (registers gradients)
from tensorkit.ops.elementwise.activation import (
    clip_by_value,
    elu,
    leaky_relu,
    log_sigmoid,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    softplus,
    step,
)
from tensorkit.ops.elementwise.arithmetic import (
    add,
    add_n,
    atan2,
    bitwise_and,
    complex,
    div,
    div_no_nan,
    floor_div,
    maximum,
    minimum,
    mod,
    mul,
    pow,
    squared_difference,
    sub,
)
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.elementwise.formulas import hypot, isclose, log2, log10, logaddexp, nan_to_num
from tensorkit.ops.elementwise.gated import gelu, silu
from tensorkit.ops.elementwise.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    where,
)
from tensorkit.ops.elementwise.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    conj,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    imag,
    log,
    log1p,
    neg,
    real,
    reciprocal,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)
from tensorkit.ops.gather import (
    gather,
    gather_nd,
    one_hot,
    scatter_nd,
    tensor_scatter_update,
    unsorted_segment_sum,
)
from tensorkit.ops.layer_norm import layer_norm
from tensorkit.ops.layers import basic_lstm_cell, max_pool_with_argmax, moving_average, pool
from tensorkit.ops.layout.blocks import batch_to_space_nd, depth_to_space, space_to_batch_nd
from tensorkit.ops.layout.fill import fill, ones, ones_like, zeros, zeros_like
from tensorkit.ops.layout.rearrange import (
    broadcast_to,
    concat,
    mirror_pad,
    pad,
    reverse,
    stack,
    tile,
    transpose,
)
from tensorkit.ops.layout.slicing import slice, split, strided_slice, unstack
from tensorkit.ops.matmul import matmul
from tensorkit.ops.morphology.dilation import dilation2d
from tensorkit.ops.morphology.flat import erosion2d
from tensorkit.ops.norms import batch_norm, euclidean_norm, local_response_normalization, moments, norm
from tensorkit.ops.pool import avg_pool, avg_pool3d, avg_pool3d_grad, max_pool, max_pool3d
from tensorkit.ops.reduce.reductions import all, any, argmax, argmin, max, mean, min, prod, sum
from tensorkit.ops.reduce.scan import cumprod, cumsum
from tensorkit.ops.reduce.softmax import log_softmax, logsumexp, softmax
from tensorkit.ops.shape import clone, expand_dims, reshape, squeeze
from tensorkit.ops.sorting import (
    argsort,
    boolean_mask,
    in_top_k,
    lower_bound,
    searchsorted,
    setdiff1d,
    sort,
    topk,
    unique,
    upper_bound,
)
from tensorkit.ops.taking import take, take_along_axis
from tensorkit.profiler import profile
from tensorkit.system.version import __version__
from tensorkit.variable import Variable

__all__ = [
    "Backend",
    "Plan",
    "Tensor",
    "Variable",
    "__version__",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "avg_pool",
    "avg_pool3d",
    "avg_pool3d_grad",
    "basic_lstm_cell",
    "batch",
    "batch_norm",
    "batch_to_space_nd",
    "bincount",
    "bitwise_and",
    "boolean_mask",
    "broadcast_args",
    "broadcast_to",
    "cast",
    "ceil",
    "clip_by_value",
    "clone",
    "compile",
    "complex",
    "concat",
    "confusion_matrix",
    "conj",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "custom_grad",
    "dense_bincount",
    "depth_to_space",
    "depthwise_conv2d",
    "devices",
    "diag",
    "diagonal",
    "diff",
    "dilation2d",
    "div",
    "div_no_nan",
    "dot",
    "einsum",
    "elu",
    "empty_cache",
    "engine",
    "ensure_shape",
    "equal",
    "erf",
    "erosion2d",
    "euclidean_norm",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fill",
    "flip",
    "floor",
    "floor_div",
    "from_dlpack",
    "from_numpy",
    "gather",
    "gather_nd",
    "gelu",
    "get_backend",
    "get_num_threads",
    "grad",
    "grads",
    "greater",
    "greater_equal",
    "histogram",
    "hstack",
    "hypot",
    "imag",
    "image",
    "in_top_k",
    "io",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "jacobian",
    "jvp",
    "layer_norm",
    "leaky_relu",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "load_model",
    "load_tensors",
    "local_response_normalization",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_sigmoid",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "losses",
    "lower_bound",
    "matmul",
    "max",
    "max_pool",
    "max_pool3d",
    "max_pool_with_argmax",
    "maximum",
    "mean",
    "memory",
    "meshgrid",
    "min",
    "minimum",
    "mirror_pad",
    "mod",
    "models",
    "moments",
    "moveaxis",
    "moving_average",
    "mul",
    "nan_to_num",
    "neg",
    "norm",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "outer_product",
    "pad",
    "pool",
    "pow",
    "prelu",
    "prod",
    "profile",
    "random",
    "range",
    "ravel",
    "real",
    "reciprocal",
    "register_backend",
    "register_gradient",
    "register_kernel",
    "relu",
    "relu6",
    "repeat",
    "reshape",
    "reverse",
    "roll",
    "round",
    "rsqrt",
    "save_tensors",
    "scalar",
    "scatter_nd",
    "searchsorted",
    "selu",
    "separable_conv2d",
    "set_backend",
    "set_num_threads",
    "setdiff1d",
    "show_config",
    "sigmoid",
    "sign",
    "signal",
    "silu",
    "sin",
    "sinh",
    "slice",
    "softmax",
    "softplus",
    "sort",
    "space_to_batch_nd",
    "spectral",
    "split",
    "sqrt",
    "square",
    "squared_difference",
    "squeeze",
    "stack",
    "step",
    "stop_gradient",
    "strided_slice",
    "sub",
    "sum",
    "swapaxes",
    "synchronize",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensor",
    "tensor_scatter_update",
    "tile",
    "topk",
    "trace",
    "train",
    "transpose",
    "tril",
    "triu",
    "unique",
    "unsorted_segment_sum",
    "unstack",
    "upper_bound",
    "use_backend",
    "value_and_grad",
    "value_and_grads",
    "vjp",
    "vstack",
    "warm_up",
    "where",
    "zeros",
    "zeros_like",
]

if _typing.TYPE_CHECKING:
    from tensorkit import batch, image, io, linalg, losses, models, random, signal, spectral, train
    from tensorkit.models.loading import load_model
else:

    def __getattr__(name: str) -> object:
        """Load a namespace when it is first used, which keeps the import quick."""
        if name == "load_model":
            from tensorkit.models.loading import load_model

            return load_model
        if name not in __all__:  # of which all the others are here already
            raise AttributeError(f"module 'tensorkit' has no attribute {name!r}")
        import importlib

        return importlib.import_module(f"tensorkit.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
