"""A small call of every OpenCL kernel that the tests of the GPU's forms leave out, for Oclgrind to watch."""

import numpy as np
import pytest
from support import check_kernel, random_array

import tensorkit as tk

pytestmark = pytest.mark.variants

rng = np.random.default_rng(0)
IMAGES, MATRIX = random_array(rng, (2, 7, 9, 3)), random_array(rng, (37, 45))
LONG, BYTES = random_array(rng, (9001,)), random_array(rng, (37, 45), "uint8")
FEATURES, INDICES = random_array(rng, (1, 9, 8, 12)), np.int32([3, 0, 36, 3])
TALL, WEIGHTS = random_array(rng, (1100, 3)), random_array(rng, (3, 3, 12, 20))
WARP = np.float32([0.9, 0.2, -1.3, -0.1, 0.8, 1.5, 2e-3, 0])


def differentiated(f, *arrays):
    def both():
        value, gradients = tk.value_and_grads(f)(arrays)
        return [value, *gradients]

    return both


CALLS = {
    "resize": differentiated(lambda x: tk.image.resize_bilinear(x, (11, 5)), IMAGES),
    "nearest": lambda: tk.image.resize_nearest_neighbor(IMAGES, (11, 5)),
    "warp": differentiated(lambda x, m: tk.image.transform(x, m, "bilinear", "reflect"), IMAGES, WARP),
    "magnifying warp": differentiated(
        lambda x: tk.image.transform(x, WARP / 50, "bilinear", "nearest", 0, (65, 64)), IMAGES[:1, ..., :1]
    ),
    "dilation": differentiated(lambda x, f: tk.dilation2d(x, f, 1, "same"), IMAGES, IMAGES[0, :2, :3]),
    "average": differentiated(lambda x: tk.avg_pool(x, 3, 2, "same"), IMAGES),
    "chords": lambda: tk.image.erode(IMAGES, tk.image.disk(3)),
    "ball": differentiated(lambda x: tk.image.dilate3d(x, tk.image.ball(1)), IMAGES),
    "median": differentiated(lambda x: tk.image.median_filter(x, (13, 11)), IMAGES[:1, :5, :4]),
    "blur": lambda: tk.image.gaussian_blur(IMAGES, 1.5),
    "box blur": lambda: [tk.image.box_blur(x, size) for x in (MATRIX, BYTES) for size in (3, (200, 12))],
    "grey": lambda: [tk.image.rgb_to_grayscale(IMAGES), tk.image.rgb_to_grayscale(BYTES.reshape(-1, 3))],
    "histogram": lambda: [tk.histogram(LONG, 7, (-0.9, 1)), tk.histogram(LONG, 4200, (-1, 1))],
    "elementwise": lambda: [tk.add(MATRIX, MATRIX), tk.mul(MATRIX, MATRIX[0]), tk.mul(MATRIX, MATRIX[:, :1])],
    "conversions": lambda: [
        tk.cast(BYTES, "float32"),
        tk.where(MATRIX > 0, MATRIX, 1.0),
        tk.less(MATRIX, 0.5),
    ],
    "copy": lambda: [tk.concat([MATRIX, MATRIX], 1), tk.pad(BYTES, [[1, 2], [3, 0]]), tk.reverse(MATRIX, 1)],
    "transpose": lambda: [tk.transpose(MATRIX), tk.transpose(BYTES), tk.transpose(IMAGES, (0, 3, 1, 2))],
    "gather": differentiated(lambda x: tk.gather(x, INDICES), MATRIX),
    "gather_nd": lambda: tk.gather_nd(MATRIX, INDICES.reshape(2, 2)),
    "segments": lambda: tk.unsorted_segment_sum(LONG, (LONG > 1).astype(np.int32), 2),
    "one_hot": lambda: tk.one_hot(INDICES, 37),
    "sum": lambda: [tk.sum(MATRIX, 0), tk.sum(MATRIX, 1), tk.mean(LONG), tk.max(TALL, 0)],
    "integer sum": lambda: [tk.sum(BYTES, 0), tk.max(BYTES), tk.argmax(MATRIX, 1), tk.argmax(LONG)],
    "scan": lambda: [tk.cumsum(MATRIX, 0), tk.cumsum(MATRIX, 1), tk.cumsum(LONG)],
    "product": lambda: [tk.prod(MATRIX, 0), tk.cumprod(MATRIX, 1)],
    "softmax": lambda: [tk.softmax(MATRIX), tk.softmax(FEATURES), tk.log_softmax(LONG)],
    "matmul": differentiated(tk.matmul, MATRIX, MATRIX.T),
    "deep matmul": lambda: tk.matmul(TALL.T, TALL),
    "conv2d": differentiated(lambda x, w: tk.conv2d(x, w, 1, "same"), FEATURES, WEIGHTS),
    "depthwise": differentiated(
        lambda x, w: tk.depthwise_conv2d(x, w, 2, "same"), FEATURES, WEIGHTS[..., :2]
    ),
    "dropout": lambda: tk.engine.run_kernel(
        "RandomMask", {"key": np.int64([1, 2])}, {"shape": (37,), "rate": 0.5}
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_the_reference(name):
    check_kernel("opencl", CALLS[name], rtol=1e-3, atol=1e-3)
