"""Writing a result past the caches changes none of its bits, whatever the length of its rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import TARGETS, random_array, results_on

import tensorkit as tk
from tensorkit.backends.cpu import boundary, caches

pytestmark = pytest.mark.parametrize("isa", [target for target in TARGETS if target.startswith("cpu")])

# A result must have 64 KB to start on a cache line.
HEIGHT, WIDTHS = 140, (128, 131, 400)
TURN = [0.9, -0.4, 30, 0.4, 0.9, -20]


def dilation_gradient(x):
    heights = random_array(np.random.default_rng(1), (3, 3, x.shape[-1]))
    return tk.value_and_grads(lambda x: tk.dilation2d(x, heights, 1, "same"))([x], x)


def pooled(x, *args):
    def pool(volume):
        return tk.avg_pool3d(volume, *args)

    volume = tk.reshape(x, (1, 10, HEIGHT // 10, *x.shape[1:]))
    return [y := pool(volume), tk.grad(pool)(volume, y)]


JOBS = {
    "shrink": lambda x: tk.image.resize_bilinear(tk.tile(x, (2, 2, 1)), (HEIGHT + 43, x.shape[1] + 48)),
    "enlarge": lambda x: tk.image.resize_bilinear(x, (HEIGHT + 9, x.shape[1] + 16)),
    "warp": lambda x: tk.image.transform(x, [*TURN, 0, 0], "bilinear", fill_value=3),
    "tilted warp": lambda x: tk.image.transform(x, [*TURN, 1e-4, 0], "bilinear", "reflect"),
    "nearest warp": lambda x: tk.image.transform(x, [*TURN, 0, 0], "nearest"),
    "sample": lambda x: tk.image.sample(
        x, np.indices(x.shape[:2], "float32")[::-1].transpose(1, 2, 0) * 1.1 - 3
    ),
    "bicubic": lambda x: tk.image.resize(x, (HEIGHT + 9, x.shape[1] + 16), "bicubic"),
    "blur": lambda x: tk.image.gaussian_blur(x, 1.5),
    "flat dilation": lambda x: tk.image.dilate(x, 9),
    "disk": lambda x: tk.image.erode(x, tk.image.disk(3)),
    "dilation": lambda x: [(both := dilation_gradient(x))[0], *both[1]],
    "pooling": lambda x: pooled(x, 3, 1, "same"),
    "pooling by 2": lambda x: pooled(x, 2, 2, "valid"),
    "square": lambda x: x * x,
    "transpose": lambda x: tk.transpose(x, (2, 1, 0)),
    "flip": lambda x: tk.reverse(x, 0),
    "softmax": lambda x: tk.softmax(tk.reshape(x, (HEIGHT, -1))),
    "formula": lambda x: tk.compile(lambda x: x * x + 1)(x),
}


def check(isa, f, monkeypatch):
    plain, asked = results_on(isa, f), []
    with monkeypatch.context() as patch:
        patch.setattr(caches, "_CORE_CACHE_BYTES", 0)
        patch.setattr(caches, "_SHARED_CACHE_BYTES", 0)
        patch.setattr(caches, "constant", lambda name: asked.append(boundary.constant(name)) or 0)
        tk.empty_cache()
        streamed = results_on(isa, f)
    tk.empty_cache()
    assert asked
    for got, want in zip(streamed, plain, strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("job", JOBS)
def test_floats(isa, job, monkeypatch):
    rng = np.random.default_rng(0)
    for channels in (1, 3, 16):
        for width in WIDTHS[: 2 if channels == 16 else None]:
            x = tk.tensor(random_array(rng, (HEIGHT, width, channels)))
            check(isa, lambda x=x: JOBS[job](x), monkeypatch)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_warps_of_integers(isa, interpolation, dtype, monkeypatch):
    for channels in (1, 3, 5):
        x = random_array(np.random.default_rng(0), (HEIGHT, 531, channels), dtype)
        check(isa, lambda x=x: tk.image.transform(x, [*TURN, 0, 0], interpolation, dtype=dtype), monkeypatch)


def test_pooling_by_way_of_the_scratch(isa, no_shared_cache):
    dy = random_array(np.random.default_rng(0), (1, 60, 100, 33, 3))
    x = np.zeros((1, 120, 200, 66, 3), "float32")
    (dx,) = results_on(isa, lambda: tk.avg_pool3d_grad(dy, x, 2, 2, "valid"))
    assert dx.nbytes >= 2 * boundary.constant("STREAM_BYTES")
    assert_array_equal(dx, dy.repeat(2, 1).repeat(2, 2).repeat(2, 3) / 8)
