"""Windows and filters of any size: memory follows the data, and a part has the bits of the whole."""

import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from scipy import ndimage
from support import TARGETS, check_kernel, random_array, results_on, running_on

import tensorkit as tk
from tensorkit import image

CPU_TARGETS = [target for target in TARGETS if target.startswith("cpu")]
on_host = pytest.mark.parametrize("host", ["numpy", *CPU_TARGETS])


@on_host
@pytest.mark.parametrize("dtype", ["float32", "uint8", "uint16"])
def test_a_blurred_part_has_the_bits_of_the_whole(host, rng, dtype):
    for channels, sigma in [(1, (1, 1)), (3, (0, 1)), (1, (1, 0)), (2, (30, 0.5))]:
        x = random_array(rng, (11, 90, channels), dtype)
        with running_on(host):
            whole = image.gaussian_blur(x, sigma).numpy()
            for width in (1, 5, 20, 40):
                assert_array_equal(image.gaussian_blur(x[:, : width + 4], sigma)[:, :width], whole[:, :width])


@on_host
@pytest.mark.parametrize("shape", [(1, 5), (2, 2), (4, 4), (5, 70), (70, 3)])
def test_a_blur_may_reach_further_than_the_image(host, rng, shape):
    x = random_array(rng, shape)
    for sigma in (1, 9):
        (got,) = results_on(host, lambda sigma=sigma: image.gaussian_blur(x, sigma))
        assert_allclose(got, ndimage.gaussian_filter(x.astype(float), sigma), atol=1e-6)


@on_host
def test_a_long_average_has_the_same_bits_in_a_narrow_part(host, rng):
    x = random_array(rng, (2, 300, 1))
    with running_on(host):
        whole = tk.avg_pool(x, (1, 75), 1, "same")
        part = tk.avg_pool(x[:, :40], (1, 75), 1, [[0, 0], [0, 0], [37, 0], [0, 0]])
    assert_array_equal(part, whole[:, :3])


@pytest.mark.parametrize("host", CPU_TARGETS)
@pytest.mark.parametrize("channels", [1, 3])
def test_halving_rounds_alike_at_any_width(host, rng, channels):
    x = random_array(rng, (400, 80, channels), "uint8")
    with running_on(host):
        whole = image.resize(x, (200, 40))
        for width in (2, 7):
            assert_array_equal(image.resize(x[:, : 2 * width], (200, width))[:, :-1], whole[:, : width - 1])


@on_host
@pytest.mark.parametrize(
    "options",
    [
        (9, 1, "same"),
        ((40, 50), 1, "same"),
        ((12, 15), (1, 2), 6, "ceil"),
        (11, 1, [[0, 0], [14, 0], [0, 13], [0, 0]]),
    ],
)
def test_a_large_max_pool_goes_axis_by_axis_to_the_same_first_maximum(host, rng, options):
    x = rng.integers(0, 30, (2, 17, 19, 2)).astype(np.float32)
    with running_on(host), tk.profile() as profile:
        y = tk.max_pool(x, *options)
        dy = rng.integers(1, 9, y.shape).astype(np.float32)
        got = tk.grad(lambda x: tk.max_pool(x, *options))(x, dy)
    assert [record.name for record in profile.kernels].count("WindowScatter") == 2
    attrs = dict(zip(("filter_size", "strides", "pad", "dim_rounding_mode"), options, strict=False))
    with running_on("numpy"):
        assert_array_equal(y, tk.max_pool(x, *options))
        assert_array_equal(got, tk.engine.run_kernel("MaxPoolGrad", {"dy": dy, "input": x}, attrs))


@pytest.mark.parametrize("host", CPU_TARGETS)
def test_large_windows_over_volumes_match_the_reference(host, rng):
    x = random_array(rng, (2, 9, 10, 11, 2))
    for options in [(7, 1, "same"), ((9, 9, 1), 1, "same"), (25, (1, 2, 1), "same"), ((1, 3, 3), 1, "valid")]:
        check_kernel(host, lambda options=options: tk.max_pool3d(x, *options), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_wide_blur_builds_no_table_for_each_pixel(backend):
    x = np.ones((1, 4100), np.float32)
    with running_on(backend):
        image.gaussian_blur(x, 1)
        tracemalloc.start()
        try:
            image.gaussian_blur(x, 500)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 100 * x.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_huge_windows_take_memory_in_proportion_to_the_image(backend):
    code = f"""
        import numpy as np, tensorkit as tk

        def peak():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

        tk.set_backend("{backend}")
        square, column = tk.ones((256, 256, 1)), tk.ones((65536, 1, 1))
        tk.grad(lambda x: tk.max_pool(x, 2, 2, "valid"))(square)
        before = peak()
        for x, f in [
            (square, lambda x: tk.max_pool(x, 256, 256, "valid")),
            (square, lambda x: tk.max_pool(x, 40000, 1, "same")),
            (square, lambda x: tk.max_pool(x, 2**15, 2**14, 2**14)),
            (square, lambda x: tk.avg_pool(x, 40000, 1, "same")),
            (square, lambda x: tk.dilation2d(x, square, 256, "valid")),
            (square, lambda x: tk.image.resize(x, (1, 1), "bicubic")),
            (column, lambda x: tk.max_pool(x, (65536, 1), 1, "valid")),
            (column, lambda x: tk.max_pool(x, (2**30, 1), (2**29, 1),
                                           [[0, 0], [2**30, 2**30], [0, 0], [0, 0]])),
        ]:
            tk.grad(f)(x)
        assert peak() - before < 24, peak() - before
    """
    run_python(code)
