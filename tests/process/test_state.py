"""Ctrl-C, forks and the heap leave nothing half made or held."""

import os
import signal
import sys

import pytest
from processes import run_python


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
@pytest.mark.parametrize(
    "step", ["optimizer.apply_gradients(gradients)", "optimizer.set_state(next(states))"]
)
def test_ctrl_c_leaves_no_half_made_optimizer_step(step):
    script = f"""
        import itertools, random, signal
        import tensorkit as tk

        variables = [tk.Variable(0.0) for _ in range(30)]
        optimizer, gradients = tk.train.Momentum(variables, 1.0, momentum=0), [tk.tensor(-1.0)] * 30
        first = optimizer.get_state()
        optimizer.apply_gradients(gradients)
        states = itertools.cycle([first, optimizer.get_state()])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                while True:
                    {step}
            except KeyboardInterrupt:
                pass
            assert {{variable.item() for variable in variables}} == {{optimizer.steps}}
            velocities = {{x.item() for key, x in optimizer.get_state().items() if "velocity" in key}}
            assert velocities == {{-1 if optimizer.steps else 0}}
    """
    run_python(script)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_child_forked_while_another_thread_draws_and_differentiates_can_go_on():
    script = """
        import tensorkit as tk
        from tensorkit.core import context

        tk.random.set_seed(0)
        w, drawing, stop = tk.Variable(1.0), threading.Event(), threading.Event()

        def loss():
            while not stop.is_set():
                drawing.set()
                tk.random.normal(1_000_000)
            return w

        def child():
            assert tk.random.normal(2).shape == (2,)
            assert not context.tapes  # it would record every use of `w` for good

        threading.Thread(target=tk.train.SGD([w]).minimize, args=(loss,), daemon=True).start()
        drawing.wait()
        for _ in range(5):
            time.sleep(0.01)
            in_child(child)
        stop.set()
    """
    run_python(script)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("backend", "side", "calls"), [("cpu", 800, 150), ("cpu", 200, 600), ("numpy", 400, 40)]
)
def test_results_of_many_sizes_keep_only_the_pool_resident_and_give_it_back(backend, side, calls):
    script = f"""
        import tensorkit as tk
        from tensorkit.system.extension import native

        def resident_megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

        tk.set_backend("{backend}")
        x = np.ones((30, 40, 3), "float32")
        tk.image.resize_nearest_neighbor(x, (2000, 1000))  # freeing this raises glibc's threshold for mmap
        tk.empty_cache()
        native.set_pool_limit(32 << 20)
        before, results, small = resident_megabytes(), [], []
        for i in range({calls}):
            results.append(tk.image.resize_nearest_neighbor(x, ({side} + i % 97, {side} + i % 89)))
            small.append(np.ones(1000))  # these pin the heap
            if len(results) * results[0].nbytes > 200e6:
                del results[::2]
        del results
        during = resident_megabytes()
        tk.empty_cache()
        print(during - before, resident_megabytes() - before)
    """
    during, after = map(float, run_python(script).split())
    assert during < 32 + 24 or side < 800  # malloc keeps smaller blocks until it is asked
    assert after < 24


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_kernels_working_memory_is_reused_and_given_back():
    script = """
        import resource
        import tensorkit as tk

        def mapped_megabytes():
            return int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") / 2**20

        tk.set_backend("cpu")
        tk.set_num_threads(16)
        x, identity = tk.ones((256, 6000, 2)), [1.0, 0, 0, 0, 1, 0, 0, 0]  # 3 MB of sums for each thread
        inputs = {"dy": x, "image": x, "transforms": identity}
        faults = []
        for _ in range(6):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            dx = tk.engine.run_kernel("TransformImageGrad", inputs, {"interpolation": "bilinear"})
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        assert (dx.numpy() == 1).all()
        held = mapped_megabytes() - tk.memory()["pooled_bytes"] / 2**20
        tk.empty_cache()
        print(min(faults), held - mapped_megabytes())
    """
    faults, freed = map(float, run_python(script).split())
    assert faults < 100
    assert 48 < freed < 100


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_child_forked_while_another_thread_traces_does_not_wait_for_it():
    run_python("""
        import tensorkit as tk
        from tensorkit.graph import compiled
        compiled._WAIT_SECONDS = 1000
        started, done = threading.Event(), threading.Event()

        @tk.compile
        def f(x, waits):
            if waits:
                started.set()
                done.wait()
            return x + 1

        def child():
            assert f(tk.ones(()), False).item() == 2

        threading.Thread(target=f, args=(tk.ones(()), True), daemon=True).start()
        started.wait()
        in_child(child)
    """)
