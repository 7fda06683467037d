"""TensorFlow's own kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from harness.cases import Case, Job, upstream


def job(case: Case, arrays: list[np.ndarray]) -> Job | None:
    if (case.op == "warp" and (case.gradient or case.dtype == "uint16")) or (
        case.op == "pool" and case.dtype != "float32"
    ):
        return None
    step, gap = [1, case.stride, case.stride, 1], [1, case.dilation, case.dilation, 1]
    options = {
        "fill_value": 0.0,
        "interpolation": case.interpolation.upper(),
        "fill_mode": case.fill_mode.upper(),
    }
    f = {
        "resize": lambda x: tf.cast(
            tf.raw_ops.ResizeBilinear(images=x, size=case.size, half_pixel_centers=True), x.dtype
        ),
        "warp": lambda x, m: tf.raw_ops.ImageProjectiveTransformV3(
            images=x, transforms=m, output_shape=case.shape[1:3], **options
        ),
        "dilate": lambda x, k: tf.nn.dilation2d(x, k, step, "SAME", "NHWC", gap),
        "pool": lambda x: tf.nn.avg_pool3d(x, case.window, case.stride, "SAME"),
    }[case.op]
    xs = [tf.constant(array) for array in arrays]
    if not case.gradient:
        return lambda: f(*xs), np.asarray
    dy = tf.constant(upstream(f(*xs).shape))

    def gradients() -> Any:
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = f(*xs)
        return tape.gradient(y, xs, dy)[0]

    return gradients, np.asarray
