"""Where "auto" runs a kernel."""

import numpy as np
import pytest
from processes import run_python
from support import TARGETS, random_array

import tensorkit as tk
from tensorkit.backends.opencl import costs
from tensorkit.backends.opencl.runtime import device
from tensorkit.core import registry

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

rng = np.random.default_rng(0)
IMAGE, FILTER = random_array(rng, (100, 100, 1)), random_array(rng, (41, 41, 1))


@pytest.fixture(autouse=True)
def _automatic():
    threads = tk.get_num_threads()
    tk.set_num_threads(1)
    registry.calls.clear()
    with tk.use_backend("auto"):
        yield
    tk.set_num_threads(threads)
    registry.calls.clear()


@pytest.fixture
def gpu(monkeypatch):
    """The device, passed off as a large GPU."""
    for name, value in {"is_gpu": True, "on_host": False, "compute_units": 100}.items():
        monkeypatch.setattr(device.current(), name, value)
    return device.current()


def dilated(x=IMAGE, filter=FILTER):
    """The result, and the backend that made it."""
    with tk.profile() as p:
        y = tk.dilation2d(x, filter, 1, "same")
    (record,) = p.kernels
    return y, record.backend


def test_the_cost_table_names_kernels_that_can_be_offloaded():
    registry.declare_all()
    assert costs.CORE_RATES.keys() <= registry.kernels.keys()
    assert costs.CORE_RATES.keys() <= {name for name, backend in registry.binders if backend == "opencl"}


def test_a_kernel_runs_where_its_inputs_are():
    small = FILTER[:2, :2]
    assert dilated(IMAGE, small)[1] == "cpu"
    for inputs in [(tk.tensor(IMAGE, device="opencl"), small), (IMAGE, tk.tensor(small, device="opencl"))]:
        y, backend = dilated(*inputs)
        assert (y.device, backend) == ("opencl", "opencl")


def test_heavy_work_visits_a_gpu_and_comes_back(gpu):
    y, backend = dilated()
    assert (y.device, backend) == ("cpu", "opencl")
    with tk.use_backend("cpu"):
        assert np.array_equal(y.numpy(), dilated()[0].numpy())


def test_work_that_is_light_for_its_size_stays(gpu):
    assert dilated(np.zeros((2000, 2000, 1), "float32"), FILTER[:1, :2])[1] == "cpu"
    assert dilated(IMAGE, FILTER * 0)[1] == "cpu"


def test_opencl_on_the_cpu_never_takes_host_data(gpu):
    gpu.is_gpu = False
    assert dilated()[1] == "cpu"


def test_a_full_gpu_hands_the_work_back(gpu, monkeypatch):
    tk.empty_cache()
    monkeypatch.setattr(gpu.pool, "total", 0)
    assert dilated()[1] == "cpu"


def test_an_operator_that_has_run_before_leaves_a_full_device_too(monkeypatch):
    x = tk.tensor(IMAGE, device="opencl")
    first = x + x
    assert first.device == "opencl"
    pool = device.current().pool
    pool.empty()
    monkeypatch.setattr(pool, "total", 0)
    second = x + x
    assert second.device == "cpu"
    assert np.array_equal(second.numpy(), 2 * IMAGE)


def test_the_driver_starts_only_when_it_would_have_paid():
    run_python(f"""
        import tensorkit as tk
        tk.set_num_threads(1)
        tk.image.resize_bilinear(image[:16, :16], (9, 9))
        assert "tensorkit.backends.opencl" not in sys.modules

        filter = np.arange(441.0).reshape(21, 21, 1)
        tk.dilation2d(image[:200, :200], filter, 1, "same")
        assert "pyopencl" not in sys.modules
        sys.modules["{costs.__name__}"].START_SECONDS = 0.01
        for _ in range(50):
            tk.dilation2d(image[:200, :200], filter, 1, "same")
        assert "pyopencl" in sys.modules
    """)
