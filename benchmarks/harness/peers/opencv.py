"""OpenCV, which writes into an array made beforehand."""

from __future__ import annotations

import cv2
import numpy as np

from harness.cases import Case, Job


def job(case: Case, arrays: list[np.ndarray]) -> Job | None:
    x = arrays[0]
    if case.gradient or case.op == "pool" or (case.op == "dilate" and (not case.flat or case.stride > 1)):
        return None
    if case.op == "warp" and x.shape[-1] > 4:
        return None
    out = np.empty((len(x), *case.size, x.shape[3]) if case.op == "resize" else x.shape, x.dtype)
    size = out.shape[2:0:-1]
    if case.op == "resize":
        f = lambda i: cv2.resize(x[i], size, out[i])  # noqa: E731
    elif case.op == "dilate":
        element = np.zeros([(case.window - 1) * case.dilation + 1] * 2, "uint8")
        element[:: case.dilation, :: case.dilation] = 1
        f = lambda i: cv2.dilate(x[i], element, out[i])  # noqa: E731
    else:
        matrix = np.append(arrays[1][0], 1).reshape(3, 3)
        flags = cv2.WARP_INVERSE_MAP | (
            cv2.INTER_LINEAR if case.interpolation == "bilinear" else cv2.INTER_NEAREST
        )
        border = getattr(cv2, "BORDER_" + case.fill_mode.upper().replace("NEAREST", "REPLICATE"))
        warp, matrix = (cv2.warpPerspective, matrix) if case.tilt else (cv2.warpAffine, matrix[:2])
        f = lambda i: warp(x[i], matrix, size, out[i], flags, border)  # noqa: E731
    return lambda: [f(i) for i in range(len(x))], lambda ys: np.stack(ys).reshape(out.shape)
