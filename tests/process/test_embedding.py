"""Living inside another program: its threads, its memory and its Ctrl-C."""

import signal
import sys
import time

import numpy as np
import pytest
from processes import run_python
from stress import stress
from support import BACKENDS

import tensorkit as tk
from tensorkit.core import limits
from tensorkit.system.extension import native

DOT = np.ones((1, 1, 1), "float32")


def block(kilobytes):
    with tk.use_backend("cpu"):
        return tk.image.resize_nearest_neighbor(DOT, (kilobytes, 256))


@pytest.fixture
def small_pool():
    block(1)
    tk.empty_cache()
    native.set_pool_limit(1 << 20)
    yield
    native.set_pool_limit(min(256 << 20, limits.host_memory() // 16))


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_the_pool_is_capped_and_can_be_emptied(small_pool):
    blocks = [block(300) for _ in range(10)]
    assert native.pooled_bytes() == 0
    del blocks
    assert native.pooled_bytes() == 3 * 300 * 1024
    block(2000)  # too large to keep
    assert native.pooled_bytes() == 3 * 300 * 1024
    tk.empty_cache()
    assert tk.memory()["pooled_bytes"] == 0


def test_memory_is_reused_only_when_its_last_view_is_gone(small_pool):
    view = block(100).numpy()[50:]
    assert not np.shares_memory(view, block(100).numpy())
    address = view.ctypes.data - view.nbytes
    del view
    assert block(100).numpy().ctypes.data == address


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "opencl")) for name in BACKENDS]
)
def test_ops_and_gradients_from_many_threads(name, frequent_switches):
    assert stress(name, 400, large_share=0.05) == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_at_any_moment_leaves_the_engine_as_it_was():
    script = """
        import random, signal
        import tensorkit as tk
        from tensorkit.core import context

        x = tk.tensor(image[:8, :8] / 1000)
        gradient = tk.grad(lambda x: tk.grad(lambda y: tk.image.resize_bilinear(tk.tanh(y), (5, 7)))(x))
        expected, state = gradient(x).tolist(), context.current.get()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for attempt in range(1500):
            if attempt % 10 == 0:
                tk.empty_cache()  # so that planning is interrupted too
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 3e-4))
                for _ in range(100):
                    gradient(x)
                time.sleep(1)
            except KeyboardInterrupt:
                assert context.current.get() is state and not context.tapes
            assert gradient(x).tolist() == expected
        work()
    """
    run_python(script)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tk.image.resize_bilinear(DOT, (2**22, 2**22)),
        lambda: tk.image.transform(DOT, [1, 0, 0, 0, 1, 0, 0, 0], output_shape=(2**22, 2**22)),
        lambda: tk.avg_pool3d(DOT[None], 1, 1, 2**15),
        lambda: tk.tile(DOT, (2**20, 2**20, 2**20)),
    ],
)
def test_an_impossible_size_is_refused_at_once(call, backend):
    start = time.thread_time()
    with pytest.raises((MemoryError, ValueError), match=r"^\w+: "):
        call()
    assert time.thread_time() - start < 2


def test_namespaces_load_on_first_use_and_their_kernels_are_found_by_name():
    script = """
        import importlib, pkgutil
        before = set(sys.modules)
        import tensorkit as tk
        from tensorkit.core import registry

        loaded = set(sys.modules) - before
        assert not loaded & {"tensorkit.image", "tensorkit.ops.warp", "tensorkit.backends"}
        assert not loaded & {"dataclasses", "inspect", "json"}
        assert set(tk.__all__) <= set(dir(tk))
        rules = {name: dict(registry.gradients.get(name, {})) for name in registry.kernels}
        assert "MatrixInverse" not in registry.kernels
        assert tk.engine.run_kernel("MatrixInverse", {"x": [[2.0]]}).tolist() == [[0.5]]
        declared = {*registry.kernels, *registry.compositions}, set(registry.gradients)
        for module in pkgutil.walk_packages(tk.ops.__path__, "tensorkit.ops."):
            importlib.import_module(module.name)
        for name in tk.__all__:
            getattr(tk, name)
        assert declared == ({*registry.kernels, *registry.compositions}, set(registry.gradients))
        assert rules == {name: registry.gradients.get(name, {}) for name in rules}
    """
    run_python(script)


def test_without_the_extension_it_warns_once_and_computes():
    script = """
        import warnings
        sys.modules["tensorkit._native"] = sys.modules["pyopencl"] = None
        import tensorkit as tk
        tk.set_num_threads(2)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for size in (2, 3):
                assert tk.image.resize_bilinear(image[:1, 1:2], (size, 1)).tolist() == [[[1.0]]] * size
        print(len(caught), caught[0].message)
    """
    assert run_python(script).startswith("1 tensorkit runs without its C kernels: the C extension did not")
