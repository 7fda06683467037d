"""Under "auto", a faulty driver costs one warning and never a result."""

import warnings
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import TARGETS, random_array

import tensorkit as tk
from tensorkit.backends.cpu import instruction_set
from tensorkit.backends.opencl import BACKEND, known_answers
from tensorkit.backends.opencl.runtime import device
from tensorkit.core import registry, selection

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

rng = np.random.default_rng(0)
IMAGE, FILTER = random_array(rng, (100, 100, 1)), random_array(rng, (41, 41, 1))


def dilated(x=IMAGE):
    return tk.dilation2d(x, FILTER, 1, "same")


def backend_of(f):
    with tk.profile() as p:
        f()
    return p.kernels[-1].backend


@pytest.fixture(scope="module")
def expected():
    with tk.use_backend("cpu"):
        return dilated().numpy()


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """The device, checked and passed off as a large GPU."""
    assert BACKEND.is_trusted()
    monkeypatch.setattr(BACKEND, "failures", [])
    monkeypatch.setattr(BACKEND, "is_checked", True)
    for name, value in {"is_gpu": True, "on_host": False, "compute_units": 1000}.items():
        monkeypatch.setattr(device.current(), name, value)
    threads = tk.get_num_threads()
    tk.set_num_threads(1)
    tk.empty_cache()
    with tk.use_backend("auto"):
        yield device.current()
    tk.set_num_threads(threads)
    registry.calls.clear()


@pytest.fixture
def break_driver(gpu, monkeypatch):
    cl, copy = gpu.cl, gpu.cl.enqueue_copy

    def raising(code):
        def fail(*_, **__):
            raise cl.RuntimeError(cl._cl._ErrorRecord("clCall", code, "planted"))

        return fail

    def failing_copy(to_host):
        def enqueue(queue, target, source, **options):
            failing = isinstance(target, np.ndarray) == to_host
            return (raising(-36) if failing else copy)(queue, target, source, **options)

        return enqueue

    def plant(fault):
        if fault == "build":
            monkeypatch.setattr(gpu, "programs", OrderedDict())
            monkeypatch.setattr(cl.Program, "build", raising(-11))
            return
        name, function = {
            "launch": ("enqueue_nd_range_kernel", raising(-54)),
            "resources": ("enqueue_nd_range_kernel", raising(-5)),
            "upload": ("enqueue_copy", failing_copy(to_host=False)),
            "download": ("enqueue_copy", failing_copy(to_host=True)),
            "wait": ("enqueue_marker", raising(-36)),
            "check": ("enqueue_nd_range_kernel", lambda *_: None),
        }[fault]
        monkeypatch.setattr(cl, name, function)
        monkeypatch.setattr(gpu, "entry_points", ())  # so that launches meet the fault
        if fault == "check":
            BACKEND.is_checked = False
            monkeypatch.setattr(gpu.transfers, "download", lambda buffer, out: out.fill(0))

    return plant


@pytest.fixture
def one_warning():
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    (warning,) = caught
    assert warning.category is RuntimeWarning
    assert "tensorkit continues on the CPU" in str(warning.message)


FAULTS = ["build", "launch", "resources", "upload", "download", "wait", "check"]


def test_a_sound_device_takes_the_work_and_is_checked_once_unseen(monkeypatch):
    checks = []
    BACKEND.is_checked = False
    monkeypatch.setattr(BACKEND, "check", lambda: checks.append(1) or known_answers.first_fault())
    with tk.profile() as p:
        dilated(), dilated(IMAGE[1:])
    assert [record.backend for record in p.kernels] == ["opencl"] * 2
    assert (len(checks), len(p.transfers)) == (1, 6)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("action", ["always", "error"])
def test_offloaded_work_finishes_on_the_cpu(break_driver, one_warning, expected, fault, action):
    break_driver(fault)
    warnings.simplefilter(action)
    assert np.array_equal(dilated().numpy(), expected)
    assert backend_of(dilated) == backend_of(lambda: dilated(IMAGE[1:])) == "cpu"
    tk.synchronize()
    tk.empty_cache()


@pytest.mark.parametrize("fault", ["build", "launch", "resources", "check"])
def test_a_tensor_on_the_device_comes_back_to_the_cpu(break_driver, one_warning, expected, fault):
    x = tk.tensor(IMAGE, device="opencl")
    break_driver(fault)
    for y, want in [(x + x, 2 * IMAGE), (dilated(x), expected)]:
        assert y.device == "cpu"
        assert np.array_equal(y.numpy(), want)


@pytest.mark.parametrize("fault", ["build", "launch", "download", "check"])
def test_without_the_c_kernels_numpy_takes_over(break_driver, one_warning, monkeypatch, fault):
    monkeypatch.setattr(instruction_set, "failure", "planted")
    monkeypatch.setattr(selection, "_warned", True)
    assert backend_of(lambda: tk.add(IMAGE, IMAGE)) == "opencl"
    registry.calls.clear()
    break_driver(fault)
    assert np.array_equal(tk.add(IMAGE, IMAGE).numpy(), 2 * IMAGE)
    assert backend_of(lambda: tk.add(IMAGE, IMAGE)) == "numpy"


def test_threads_that_fail_together_warn_once(break_driver, one_warning, expected):
    break_driver("launch")
    with ThreadPoolExecutor(4, initializer=tk.get_num_threads) as pool:
        results = list(pool.map(tk.use_backend("auto")(lambda _: dilated().numpy()), range(8)))
    assert all(np.array_equal(y, expected) for y in results)


@pytest.mark.parametrize("fault", ["build", "launch", "wait", "check"])
def test_warming_up_a_faulty_driver_gives_false(break_driver, one_warning, fault, capsys):
    break_driver(fault)
    assert (tk.warm_up(), tk.warm_up()) == (False, False)
    tk.show_config()
    assert "auto: tensorkit continues on the CPU" in capsys.readouterr().out


@pytest.mark.parametrize("wrong", range(len(list(known_answers._cases()))))
def test_each_known_answer_is_compared(gpu, monkeypatch, wrong):
    download, results = gpu.transfers.download, []

    def slightly_wrong(buffer, out):
        download(buffer, out)
        out.flat[-1] += 0.01 * (len(results) == wrong)
        results.append(out)

    monkeypatch.setattr(gpu.transfers, "download", slightly_wrong)
    assert f"its {list(known_answers._cases())[wrong].kernel} kernel" in known_answers.first_fault()


def test_choosing_opencl_by_name_skips_the_check_and_shows_the_drivers_errors(gpu, break_driver, monkeypatch):
    BACKEND.is_checked = False
    monkeypatch.setattr(BACKEND, "check", lambda: pytest.fail("the device was checked"))
    break_driver("launch")
    break_driver("wait")
    for f in (dilated, tk.synchronize):
        with tk.use_backend("opencl"), pytest.raises(gpu.cl.Error, match="planted"):
            f()
    assert not BACKEND.failures


def test_a_callers_mistake_or_a_full_device_is_not_held_against_the_driver(gpu, monkeypatch):
    with pytest.raises(IndexError, match=r"^gather: "):
        tk.gather(tk.tensor(IMAGE, device="opencl"), [100])
    BACKEND.is_checked = False
    tk.empty_cache()
    with monkeypatch.context() as patch:
        patch.setattr(gpu.pool, "total", 0)
        assert backend_of(dilated) == "cpu"
    assert backend_of(dilated) == "opencl"


def compiled_step():
    """A step that draws and assigns, compiled, and what two eager steps on the CPU give and leave."""

    def make(device):
        total, own = tk.Variable(tk.zeros(50, device=device)), np.random.default_rng(1)

        def step(x):
            y = x * 2 + tk.random.uniform(50, seed=own)
            total.assign(total + y)
            return y * y

        return step, lambda: [total.numpy(), own.random()]

    with tk.use_backend("cpu"):
        step, state = make("cpu")
        wanted = [step(IMAGE[0, :50, 0]).numpy() for _ in range(2)] + state()
    step, state = make("opencl")
    return tk.compile(step), state, wanted


@pytest.mark.parametrize("fault", ["build", "launch", "resources"])
def test_a_compiled_step_happens_once_when_its_fused_kernel_fails(
    gpu, break_driver, one_warning, monkeypatch, fault
):
    (step, state, wanted), x = compiled_step(), tk.tensor(IMAGE[0, :50, 0], device="opencl")
    bind, bound = registry.binders["Fused", "opencl"], []

    def breaking(plan):
        bound.append(break_driver(fault))
        return bind(plan)

    monkeypatch.setitem(registry.binders, ("Fused", "opencl"), breaking)
    results = [step(x) for _ in range(2)]
    assert (len(bound), results[1].device) == (1, "cpu")
    for got, want in zip(results + state(), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-6)


def test_compiled_functions_on_a_full_device(gpu, monkeypatch):
    x, total = tk.tensor(IMAGE, device="opencl"), tk.Variable(tk.zeros(IMAGE.shape, device="opencl"))
    fast, step = tk.compile(lambda x: x * 2 + 1), tk.compile(lambda x: total.assign(total * 2 + x))
    before = fast(x)
    step(x)
    with monkeypatch.context() as patch:
        gpu.pool.empty()
        patch.setattr(gpu.pool, "total", 0)
        meanwhile = fast(x)
        with pytest.raises(MemoryError, match="has no room for"):  # a variable stays on its device
            step(x)
    assert [y.device for y in (before, meanwhile, fast(x))] == ["opencl", "cpu", "opencl"]
    assert (meanwhile.tolist(), BACKEND.failures) == (before.tolist(), [])
    assert np.array_equal(step(x).numpy(), IMAGE * 2 + IMAGE)


def test_a_compiled_function_on_the_chosen_device_shows_its_errors(gpu, break_driver, monkeypatch):
    x = tk.tensor(IMAGE, device="opencl")
    with tk.use_backend("opencl"):
        fast = tk.compile(lambda x: x * 2 + 1)
        fast(x)
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="has no room for"):
            gpu.pool.empty()
            patch.setattr(gpu.pool, "total", 0)
            fast(x)
        break_driver("launch")
        with pytest.raises(gpu.cl.Error, match="planted"):
            tk.compile(lambda x: x * 2 + 1)(x)
    assert not BACKEND.failures


def test_a_compiled_function_takes_host_and_device_inputs_together():
    fast = tk.compile(lambda a, b: (b * 2 + 1) * a + b)
    for places in [("opencl", "cpu"), ("cpu", "opencl")]:
        for a, b in [(IMAGE, -IMAGE), (IMAGE + 1, IMAGE)]:
            with tk.profile() as p:
                y = fast(*(tk.tensor(x, device=place) for x, place in zip((a, b), places, strict=True)))
            assert (y.device, p.kernels[-1].name[:5], p.kernels[-1].backend) == ("opencl", "Fused", "opencl")
            assert np.array_equal(y.numpy(), (b * 2 + 1) * a + b)
