"""Runs the main job on an installed tensorkit, and says where each kernel ran and what the import costs.

python tools/check_install.py cpu opencl
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import tensorkit as tk

HEADLINE = {"ResizeBilinear", "ResizeBilinearGrad", "Transform", "Dilation2D", "AvgPool3D", "AvgPool3DGrad"}
TIME_IMPORT = "import numpy, time; t = time.perf_counter(); import tensorkit; print(time.perf_counter() - t)"


def job(images: tk.Tensor) -> tk.Tensor:
    x = tk.image.resize_bilinear(images, (150, 170), half_pixel_centers=True)
    x = tk.image.transform(x, [0.875, 0.125, 2, -0.125, 1, 3, 0, 0], "bilinear", "reflect")
    x = tk.dilation2d(x, np.zeros((1, 1, 3), "float32"), 1, "same")  # no ties, so one right gradient
    return tk.avg_pool3d(x, 2, 2, "same")


def run(backend: str) -> tuple[list[np.ndarray], dict[str, str]]:
    images = np.random.default_rng(0).random((4, 90, 110, 3), "float32")
    with tk.use_backend(backend), tk.profile() as profile:
        arrays = [t.numpy() for t in tk.value_and_grad(job)(images)]
    return arrays, {kernel.name: kernel.backend for kernel in profile.kernels if kernel.name in HEADLINE}


def check_compiled(backend: str) -> None:
    def tone_curve(x: tk.Tensor) -> tk.Tensor:
        return tk.sqrt(x / (x + 0.25) - tk.min(x, -1, keepdims=True) / 2)

    x = np.random.default_rng(0).random((90, 110), "float32")
    with tk.use_backend(backend), tk.profile() as profile:
        got = tk.compile(tone_curve)(x).numpy()
    assert [(kernel.name[:5], kernel.backend) for kernel in profile.kernels] == [("Fused", backend)]
    np.testing.assert_allclose(got, np.sqrt(x / (x + 0.25) - x.min(-1, keepdims=True) / 2), rtol=1e-5)


def main() -> None:
    checkout = Path(__file__).resolve().parents[1]
    assert Path(tk.__file__).resolve().parents[1] != checkout, "this is the checkout, not an installed copy"
    expected, _ = run("numpy")
    for backend in sys.argv[1:]:
        arrays, ran = run(backend)
        assert ran == dict.fromkeys(HEADLINE, backend), ran
        for got, want in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
        check_compiled(backend)
        print(f"{backend}: the headline kernels and a compiled function ran there and agree with NumPy")
    if getattr(sys, "frozen", False):
        return  # there is no Python to start
    command = [sys.executable, "-P", "-c", TIME_IMPORT]
    milliseconds = 1000 * min(float(subprocess.check_output(command)) for _ in range(30))  # noise only adds
    print(f"import: {milliseconds:.1f} ms beyond NumPy's")
    assert milliseconds < 50


if __name__ == "__main__":
    main()
