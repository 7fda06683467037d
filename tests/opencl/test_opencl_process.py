"""OpenCL under Ctrl-C, at exit and across a fork."""

import signal
import sys

import pytest
from processes import run_python
from support import TARGETS

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_is_never_swallowed_and_leaves_the_pool_and_the_locks_in_order():
    script = """
        import gc, random, signal
        import tensorkit as tk
        from tensorkit.backends.opencl.runtime import device

        tk.set_backend("opencl")
        swallowed = []
        sys.unraisablehook = swallowed.append
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        small, large = np.arange(1000, dtype="float32"), np.arange(13 << 18, dtype="float32")

        def add(values):
            x = tk.tensor(values)
            assert np.array_equal((x + x).numpy(), 2 * values)

        x = tk.tensor(small[:16])
        (x + x).numpy(), add(small), add(large)
        random.seed(0)
        jobs = [(lambda: x + x, 3e-4)] * 300 + [(lambda: add(small), 5e-4)] * 200
        for job, longest in jobs + [(lambda: add(large), 2e-2)] * 10:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, longest))
                while not swallowed:
                    job()
            except KeyboardInterrupt:
                tk.synchronize()
            assert not swallowed, swallowed[0]

        other = threading.Thread(target=lambda: swallowed.append(add(large[::-1].copy()) or "done"))
        other.start()
        other.join(120)
        assert swallowed == ["done"]
        del x
        gc.collect(), tk.empty_cache()
        print(device.current().pool.used, device.current().pool.idle)
    """
    assert run_python(script, TENSORKIT_NUM_THREADS="2") == "0 0"


def test_the_interpreter_exits_while_daemon_threads_use_the_device():
    script = """
        import atexit

        rounds = threading.Semaphore(0)

        @atexit.register
        def needs_the_threads():
            while rounds.acquire(blocking=False):
                pass
            print(rounds.acquire(timeout=120))

        import tensorkit as tk
        tk.set_backend("opencl")

        def work(side):
            while True:
                x = tk.tensor(np.ones((side, side, 4), "float32"))
                (x + x).numpy()
                rounds.release()

        for side in (10, 300, 900, 900):
            threading.Thread(target=work, args=(side,), daemon=True).start()
        assert all(rounds.acquire(timeout=200) for _ in range(20))
    """
    assert run_python(script) == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_forked_while_the_locks_are_held_frees_no_buffer_and_exits():
    run_python("""
        import signal, weakref
        import tensorkit as tk
        from tensorkit.backends.opencl.runtime import device, locking

        device.current().pool.limit = 0
        x = tk.tensor(image, device="opencl")
        block, held, done = weakref.ref(x._data._block), threading.Event(), threading.Event()

        def hold():
            with locking.queue_lock, device._lock:
                held.set()
                done.wait()

        threading.Thread(target=hold).start()
        held.wait()
        if not os.fork():
            signal.alarm(120)
            del x
            work(), tk.empty_cache(), tk.synchronize(), tk.memory()
            sys.exit(block() is None or tk.devices() != [] or tk.warm_up())
        done.set()
        assert os.wait()[1] == 0
        del x
        assert block() is None
    """)
