"""The thread count, forking and idling."""

import importlib.util
import os
import platform
import sys

import numpy as np
import pytest
from processes import run_python
from support import random_array

import tensorkit as tk
from tensorkit.core import limits, threads
from tensorkit.system import cgroups
from tensorkit.system.extension import native

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
openmp = pytest.mark.skipif(sys.platform != "linux" or not native.HAS_OPENMP, reason="needs libgomp")
torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

# Stands for any other library that runs a region on the system's libgomp.
OTHER_REGION = """
import ctypes
gomp = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
def other_region():
    gomp.GOMP_parallel(gomp.omp_get_thread_num, None, 2, 0)
"""


@pytest.fixture
def restore_threads():
    before = tk.get_num_threads()
    yield
    tk.set_num_threads(before)


@pytest.mark.parametrize("count", [2, 3, 7, 64])
def test_any_count_does_each_row_once(count, rng, restore_threads):
    image = random_array(rng, (3, 301, 700, 3))
    tk.set_num_threads(count)
    assert tk.get_num_threads() == count
    for height in (301, 33, 602):
        got = tk.image.resize_nearest_neighbor(image, (height, 700)).numpy()
        np.testing.assert_array_equal(got, image[:, np.arange(height) * 301 // height])


@pytest.mark.parametrize("count", [0, -1, 257, 1.5, "2", None])
def test_a_bad_count_is_refused(count):
    with pytest.raises((ValueError, TypeError), match="set_num_threads: n must be"):
        tk.set_num_threads(count)


def test_a_bad_variable_fails_the_first_op_and_not_the_import():
    script = """
        import tensorkit as tk
        try:
            work()
        except ValueError as error:
            print(error)
        tk.set_num_threads(2)
        work()
    """
    assert "TENSORKIT_NUM_THREADS must be from 1" in run_python(script, TENSORKIT_NUM_THREADS="many")


@linux
def test_importing_and_small_ops_leave_the_process_as_it_was():
    script = """
        before = dict(os.environ), threads()
        import tensorkit as tk
        assert "pyopencl" not in sys.modules and "threadpoolctl" not in sys.modules
        tk.set_num_threads(4)
        tk.image.resize_nearest_neighbor(image[:32, :32], (64, 64))
        tk.image.resize_bilinear(image[:32, :32], (64, 64))
        assert (dict(os.environ), threads()) == before
        work()
        assert dict(os.environ) == before[0] and reaches(before[1] + 3)
        assert np.float32(1e-40) * np.float32(1) != 0
    """
    assert run_python(script) == ""


@linux
def test_the_default_is_the_affinity():
    script = """
        import tensorkit as tk
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        work()
        print(tk.get_num_threads(), threads())
    """
    assert run_python(script) == "1 1"


@linux
def test_omp_proc_bind_pins_neither_the_importer_nor_the_count():
    script = """
        cores = os.sched_getaffinity(0)
        import tensorkit as tk
        assert os.sched_getaffinity(0) == cores
        assert tk.get_num_threads() == min(len(cores), tk.system.cgroups.cpu_quota() or 256)
    """
    run_python(script, OMP_PROC_BIND="true")


@linux
def test_a_chosen_count_overrides_omp_num_threads():
    script = """
        import tensorkit as tk
        work()
        assert (tk.get_num_threads(), threads()) == (1, 1)
        tk.set_num_threads(3)
        work()
        assert tk.get_num_threads() == 3 and reaches(3)
    """
    run_python(script, OMP_NUM_THREADS="1")


@linux
def test_threadpoolctl_limits_even_the_first_op():
    script = """
        from threadpoolctl import threadpool_limits
        import tensorkit as tk
        with threadpool_limits(1):
            work()
            assert (tk.get_num_threads(), threads()) == (1, 1)
        work()
        assert tk.get_num_threads() == 4 and reaches(4)
    """
    run_python(script, TENSORKIT_NUM_THREADS="4")


V2 = "0::/pod/job", "1 0 0:1 / {top} rw - cgroup2 cgroup2 rw"
V1 = "3:cpu,cpuacct:/docker/1f\n2:cpuset:/", "1 0 0:1 /docker/1f {top} rw - cgroup cgroup rw,cpu,cpuacct"


def fake_proc(folder, groups, mounts, files):
    top = folder / "control groups"
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text + "\n")
    (folder / "cgroup").write_text(groups)
    (folder / "mountinfo").write_text(mounts.format(top=str(top).replace(" ", r"\040")))
    return str(folder)


@posix
@pytest.mark.parametrize(
    ("layout", "files", "cores"),
    [
        (V2, {"pod/job/cpu.max": "100000 100000"}, 1),
        (V2, {"pod/job/cpu.max": "250000 100000"}, 3),
        (V2, {"pod/job/cpu.max": "max 100000"}, None),
        (V2, {"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "10000 100000"}, 1),
        (V2, {"cpu.max": "200000 100000"}, 2),
        (V2, {"cpu.max": "1 0", "pod/cpu.max": "junk"}, None),
        (V1, {"cpu.cfs_quota_us": "200000", "cpu.cfs_period_us": "100000"}, 2),
        (V1, {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, None),
        (("", ""), {}, None),
    ],
)
def test_cpu_quotas(tmp_path, layout, files, cores):
    assert cgroups.cpu_quota(fake_proc(tmp_path, *layout, files)) == cores


def test_a_quota_caps_the_default(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "affinity", lambda: set(range(64)))
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: 3)
    assert threads._available() == 3


@posix
def test_a_memory_quota_caps_the_largest_result(tmp_path, monkeypatch):
    proc = fake_proc(tmp_path, *V2, {"pod/memory.max": "1000000", "pod/job/memory.max": "max"})
    quota = cgroups.memory_quota(proc)
    monkeypatch.setattr(cgroups, "memory_quota", lambda: quota)
    monkeypatch.setattr(limits, "host_memory", limits.host_memory.__wrapped__)
    with pytest.raises(MemoryError, match=r"needs 4,004,000 bytes.* 1,000,000"):
        tk.image.resize_bilinear(np.ones((2, 2, 1), "float32"), (1000, 1001))


@linux
def test_many_callers_share_the_helpers():
    script = """
        import tensorkit as tk
        from concurrent.futures import ThreadPoolExecutor
        tk.set_num_threads(4)
        together = threading.Barrier(8)
        def call(_):
            for _ in range(10):
                work()
            together.wait()
            for _ in range(8):  # now in turns, so that each has had the helpers to itself
                with turn:
                    work()
            together.wait()
            settled = reaches(1 + 8 + 3)
            together.wait()
            return settled
        turn = threading.Lock()
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(call, range(8)))
    """
    run_python(script)


@linux
def test_a_process_that_cannot_create_threads_still_computes():
    script = """
        import resource
        import tensorkit as tk
        tk.set_num_threads(1)
        work()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (24 << 20), -1))  # room for a few stacks
        tk.set_num_threads(200)
        work()
        time.sleep(0.5)
        work()
        print(threads())
    """
    assert int(run_python(script)) < 16


@linux
def test_idle_threads_use_no_cpu():
    script = """
        import tensorkit as tk
        tk.set_num_threads(3)
        work()
        other = threading.Thread(target=work)
        other.start()
        other.join()
        def state(task):
            try:
                return open(f"/proc/self/task/{task}/stat").read().split()[2]
            except OSError:  # the joined thread was still on its way out
                return "gone"
        def running():
            return [*map(state, os.listdir("/proc/self/task"))].count("R")
        while running() > 1 and time.process_time() < 20:
            time.sleep(0.02)
        start = time.process_time()
        time.sleep(0.2)
        print(time.process_time() - start)
    """
    assert float(run_python(script)) < 0.01


@linux
def test_a_worker_that_leaves_its_callers_core_keeps_its_affinity():
    script = """
        import tensorkit as tk
        cores = os.sched_getaffinity(0)
        tk.set_num_threads(2)
        work()
        assert reaches(2)
        (worker,) = {int(task) for task in os.listdir("/proc/self/task")} - {os.getpid()}
        os.sched_setaffinity(0, {min(cores)})
        os.sched_setaffinity(worker, {min(cores)})
        work()
        assert os.sched_getaffinity(worker) == {min(cores)}
        for core in cores - {min(cores)}:  # with those taken, it is woken where it was
            if not os.fork():
                os.sched_setaffinity(0, {core})
                deadline = time.monotonic() + 0.3
                while time.monotonic() < deadline:
                    pass
                os._exit(0)
        time.sleep(0.05)
        os.sched_setaffinity(worker, cores)
        for _ in range(10):
            work()
            time.sleep(0.01)
        deadline = time.monotonic() + 10  # on a busy machine it may still be on its way
        while os.sched_getaffinity(worker) != cores and time.monotonic() < deadline:
            time.sleep(0.01)
        print(os.sched_getaffinity(worker) == cores)
    """
    assert run_python(script) == "True"


@linux
def test_the_caller_does_not_wait_for_a_worker_that_gets_no_core():
    """A tracer holds the worker still, as a busy scheduler would."""
    script = """
        import ctypes, signal
        import tensorkit as tk
        tk.set_num_threads(2)
        work()
        assert reaches(2)
        (worker,) = {int(task) for task in os.listdir("/proc/self/task")} - {os.getpid()}
        libc, (stopped, tell) = ctypes.CDLL(None), os.pipe()
        PR_SET_PTRACER, PTRACE_SEIZE, PTRACE_INTERRUPT, ANY_THREAD = 0x59616D61, 0x4206, 0x4207, 0x40000000
        libc.prctl(PR_SET_PTRACER, ctypes.c_ulong(-1), 0, 0, 0)
        tracer = os.fork()
        if not tracer:
            held = not any(libc.ptrace(request, worker, 0, 0) for request in (PTRACE_SEIZE, PTRACE_INTERRUPT))
            if held:
                os.waitpid(worker, ANY_THREAD)
            os.write(tell, b"y" if held else b"n")
            time.sleep(60)
            os._exit(0)
        try:
            if os.read(stopped, 1) == b"y":
                for _ in range(20):
                    work()
                assert os.waitpid(tracer, os.WNOHANG) == (0, 0), "the ops waited for the worker"
                print("ran")
        finally:
            os.kill(tracer, signal.SIGKILL)
    """
    if run_python(script) != "ran":
        pytest.skip("this system does not let a process trace its parent")


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64", reason="sets MXCSR through glibc"
)
def test_workers_take_the_callers_floating_point_mode():
    script = """
        import ctypes
        import tensorkit as tk
        tk.set_num_threads(3)
        x = tk.tensor(np.full(3_000_000, 1e-39, np.float32))
        x * 2
        assert reaches(3)
        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(environment)
        for flush in (0x8040, 0):  # flush to zero, and denormals are zero
            environment[7] = environment[7] & ~0x8040 | flush
            libm.fesetenv(environment)
            for _ in range(20):
                assert np.count_nonzero((x * 2).numpy().view(np.int32)) == (0 if flush else x.size)
    """
    run_python(script, TENSORKIT_BACKEND="cpu")


@posix
def test_op_fork_op_keeps_threads_in_parent_child_and_grandchild():
    script = """
        def child():
            work()
            assert sys.platform != "linux" or reaches(3)
        work()
        in_child(child)
        work()
        in_child(lambda: (child(), in_child(child)))
    """
    run_python(script, TENSORKIT_NUM_THREADS="3")


@posix
def test_forking_while_other_threads_compute():
    script = """
        work()
        stop = threading.Event()
        def spin():
            while not stop.is_set():
                work()
        others = [threading.Thread(target=spin, daemon=True) for _ in range(2)]
        for other in others:
            other.start()
        for _ in range(10):
            in_child(work)
        stop.set()
    """
    run_python(script, TENSORKIT_NUM_THREADS="2")


@openmp
def test_a_first_import_in_a_child_after_another_library_used_libgomp():
    run_python(OTHER_REGION + "other_region()\nin_child(work)", TENSORKIT_NUM_THREADS="2")


@openmp
def test_our_threads_do_not_hang_another_library_in_a_child():
    run_python(OTHER_REGION + "work()\nin_child(other_region)", TENSORKIT_NUM_THREADS="2")


@posix
@torch
@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        "import torch, tensorkit; theirs(); work(); in_child(work); theirs(); work()",
        "import tensorkit, torch; work(); theirs(); in_child(work); work(); theirs()",
        "import tensorkit, torch; theirs(); in_child(work)",
        "import torch; theirs(); in_child(work)",
    ],
)
def test_fork_beside_pytorch(steps):
    theirs = "def theirs():\n    torch.set_num_threads(2)\n    assert torch.ones(1 << 22).sum() == 1 << 22\n"
    run_python(theirs + steps, TENSORKIT_NUM_THREADS="2")
