"""The OpenCL runtime: transfers, memory, programs, threads, and life without a driver."""

import contextlib
import gc
import re
import runpy
import sys
import textwrap
import warnings
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from processes import run_python
from support import TARGETS, check_kernel, random_array

import tensorkit as tk
from tensorkit.backends.opencl.runtime import arguments, device, drivers, enqueue, launch, programs, transfer
from tensorkit.core import registry

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

IMAGE = np.arange(60, dtype="float32").reshape(4, 5, 3)
RESIZE = """
import tensorkit as tk

def resized(**where):
    with tk.profile() as p:
        y = tk.image.resize_bilinear(tk.tensor([[[0.0], [4.0]]], **where), (1, 4))
    assert y.tolist() == [[[0], [2], [4], [4]]]
    return p.kernels[0].backend

def refusal(f):
    try:
        f()
    except ValueError as error:
        return str(error)
"""


@pytest.fixture
def gpu():
    assert registry.backend("opencl").is_trusted()  # so that the device check allocates nothing in a test
    tk.empty_cache()
    yield device.current()
    tk.empty_cache()


def on_device(values):
    return tk.tensor(values, device="opencl")


def doubled(x):
    return tk.image.resize_nearest_neighbor(x, (2 * x.shape[0], x.shape[1]))


def test_there_is_a_device_and_it_is_listed_once():
    listed = tk.devices()
    assert [found.name for found in listed if found.selected] == [device.current().found.name]
    assert sum(found.kind == "cpu" for found in listed) <= 1


@pytest.mark.parametrize("size", [0, 1, 1025, transfer.MIRRORED_BYTES + 1, 13 * transfer.STAGE_BYTES + 5])
def test_values_survive_the_round_trip_and_later_edits(rng, size):
    values = random_array(rng, (size,), "uint8")
    source = values.copy()
    x = on_device(source)
    source[:] = 0
    x._data.mirror = None  # so that the device's copy is the one read
    assert np.array_equal(x.numpy(), values)
    tk.empty_cache()


def test_odd_layouts_are_not_scrambled():
    for values in (IMAGE.T, IMAGE[::-1], IMAGE.astype(">u2"), np.broadcast_to(IMAGE[0], (2, 5, 3))):
        assert np.array_equal(doubled(on_device(values)).numpy(), values.repeat(2, 0))


@contextlib.contextmanager
def held_queue(gpu):
    """Nothing that is queued in the block can end before the block does."""
    cl = gpu.cl
    if gpu.nvidia_sm:  # a long kernel is no stand-in, since the outcome would depend on its time
        pytest.skip("NVIDIA's driver crashes or hangs at exit after a copy that waited for a user event")
    hold = cl.UserEvent(gpu.context)
    cl.enqueue_barrier(gpu.queue, wait_for=[hold])
    try:
        yield
    finally:
        hold.set_status(cl.command_execution_status.COMPLETE)


def test_launches_and_small_uploads_do_not_wait(gpu, rng):
    x, filter = on_device(IMAGE), random_array(rng, (7, 7, 3))

    def work(filter):
        made_there = tk.image.resize_nearest_neighbor(on_device(filter), (7, 7))
        return tk.dilation2d(tk.dilation2d(x, filter, 1, "same"), made_there, 1, "same")

    work(filter * 0), work(filter)
    with ThreadPoolExecutor(1) as pool, held_queue(gpu):
        y = pool.submit(work, filter + 1).result(timeout=200)
    np.testing.assert_allclose(y.numpy(), work(filter).numpy() + 2, rtol=1e-6)


def test_buffers_are_freed_by_reference_counting_and_reused(gpu):
    x = on_device(np.ones((100, 100, 3), "float32"))
    y = doubled(x)
    memory, used = y._data.memory, gpu.pool.used
    del y
    assert gpu.pool.idle == used - gpu.pool.used >= 240_000
    assert doubled(x)._data.memory is memory
    tk.empty_cache()
    assert tk.memory()["pooled_bytes"] == 0


def test_the_pool_keeps_to_its_limit(gpu, monkeypatch):
    monkeypatch.setattr(gpu.pool, "limit", 100_000)
    for size in range(5_000, 200_000, 7_000):
        launch.allocate(size)
        assert size * (size < 90_000) <= gpu.pool.idle <= 100_000


def test_buffers_that_are_freed_together_go_back_to_the_driver_at_once(gpu, monkeypatch):
    monkeypatch.setattr(gpu.pool, "limit", 100_000)
    used, capacity = gpu.pool.used, gpu.pool.capacity_for(30_000)
    buffers = [gpu.pool.take(capacity) for _ in range(20)]
    assert gpu.pool.used == used + 20 * capacity
    del buffers
    assert gpu.pool.used == used
    assert 0 < gpu.pool.idle <= 100_000


def test_long_lived_buffers_do_not_keep_temporaries_out_of_the_pool(gpu, monkeypatch):
    monkeypatch.setattr(gpu.pool, "limit", 100_000)
    kept = [gpu.pool.take(32_768) for _ in range(3)]
    first = gpu.pool.take(32_768).memory
    assert gpu.pool.take(32_768).memory is first
    assert all(buffer.memory is not first for buffer in kept)


def test_a_buffer_in_a_reference_cycle_is_reused_once_collected(gpu):
    cycle = [gpu.pool.take(4096)]
    cycle.append(cycle)
    memory = cycle[0].memory
    del cycle
    gc.collect()
    assert gpu.pool.take(4096).memory is memory


def test_emptying_the_cache_frees_tables_and_pinned_memory(gpu, monkeypatch):
    gc.collect()
    used, stages, init = gpu.pool.used, weakref.WeakSet(), transfer._Stage.__init__
    monkeypatch.setattr(
        transfer._Stage, "__init__", lambda self, *args: stages.add(self) or init(self, *args)
    )
    for x in (IMAGE, np.ones((600, 400, 3), "float32")):
        assert np.array_equal(doubled(on_device(x)).numpy(), x.repeat(2, 0))
    assert gpu.pool.used > used
    assert len(stages) == 5
    tk.empty_cache()
    assert (gpu.pool.used, gpu.pool.idle, len(stages)) == (used, 0, 0)


def test_the_least_recently_bound_program_is_dropped(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "programs", OrderedDict())
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    monkeypatch.setattr(programs, "_build", lambda gpu, file, defines: defines)
    monkeypatch.setattr(programs, "Kernel", lambda gpu, program, file, name: [program, name])
    first, second, again, _ = (programs.kernel(gpu, "file", "k", (("N", n),)) for n in "1213")
    assert again is first != second
    assert [defines for _, defines in gpu.programs] == [(("N", "1"),), (("N", "3"),)]


def test_pyopencls_cache_of_binaries_is_never_used(gpu, monkeypatch):
    """It is off for PoCL and NVIDIA anyway, so this driver poses as another."""
    monkeypatch.setattr("pyopencl.characterize.has_src_build_cache", lambda device: None)
    monkeypatch.setattr("pyopencl._PYOPENCL_NO_CACHE", False)
    monkeypatch.setattr("pyopencl.cache.create_built_program_from_source_cached", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(gpu, "programs", OrderedDict())
    with pytest.raises(ZeroDivisionError):
        gpu.cl.Program(gpu.context, "kernel void k() {}").build()
    with warnings.catch_warnings(action="error"):
        check_kernel("opencl", lambda: doubled(IMAGE))
    assert gpu.programs


@pytest.mark.parametrize("specialises", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_new_shape_builds_nothing(gpu, rng, specialises, monkeypatch):
    monkeypatch.setattr(gpu, "specialises", specialises)
    monkeypatch.setattr(gpu, "programs", OrderedDict())

    def step(batch, height, width):
        def f(x, matrix, filter):
            y = tk.image.transform(tk.image.resize_bilinear(x, (height + 3, 2 * width)), matrix, "bilinear")
            return tk.avg_pool(tk.dilation2d(y, filter, 1, "same"), 2, 2, "same")

        inputs = [random_array(rng, shape) for shape in [(batch, height, width, 3), (8,), (2, 2, 3)]]
        with tk.use_backend("opencl"):
            tk.grads(f)(inputs)

    step(1, 5, 6)
    built = set(gpu.programs)
    step(3, 17, 8), step(2, 64, 33)
    assert set(gpu.programs) == built


def test_threads_that_share_a_kernel_get_their_own_results():
    def work(seed):
        x = np.full((1, seed + 1, 3), seed, "float32")
        results = [doubled(on_device(x + i)) for i in range(300)]
        return all(np.array_equal(y.numpy(), (x + i).repeat(2, 0)) for i, y in enumerate(results))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("largest", r"a tensor of 240,000 bytes .* at most [\d,]+"),
        ("total", r".* no room for 24[\d,]+ bytes: .* of its"),
    ],
)
def test_too_much_for_the_device(gpu, monkeypatch, limit, message):
    values = np.ones((100, 100, 3), "float32")
    x = on_device(values)
    monkeypatch.setattr(gpu.pool, limit, 200_000 if limit == "largest" else gpu.pool.used + 100_000)
    with tk.use_backend("opencl"), pytest.raises(MemoryError, match=f"^resize_nearest_neighbor: {message}"):
        doubled(x)
    with pytest.raises(MemoryError, match=f"^tensor: {message}"):
        on_device(values.repeat(2, 0))
    with tk.use_backend("auto"), tk.profile() as p:
        y, dx = tk.value_and_grad(doubled)(x, values.repeat(2, 0))
        assert doubled(on_device(IMAGE)).device == "opencl"
    assert (p.kernels[0].backend, y.device) == ("cpu", "cpu")
    assert (y.numpy() == 1).all()
    assert (dx.numpy() == 2).all()


def test_a_driver_that_runs_out_at_launch_gives_a_memory_error(gpu):
    def refuse(*arguments):
        raise gpu.cl.MemoryError(gpu.cl._cl._ErrorRecord("clEnqueueNDRangeKernel", -4, ""))

    x = on_device(IMAGE)
    with tk.use_backend("opencl"):
        doubled(x)
        (call,) = registry.calls.values()
        call.run._enqueue = refuse
        with pytest.raises(MemoryError, match="no room for"):
            doubled(x)


def test_a_direct_launch_makes_no_event_and_leaves_its_errors_to_pyopencl(gpu, monkeypatch):
    if gpu.needs_flush or sys.platform != "linux":
        pytest.skip("this driver's launches go through pyopencl")
    x, calls, real = on_device(IMAGE), [], gpu.cl.enqueue_nd_range_kernel
    monkeypatch.setattr(gpu.cl, "enqueue_nd_range_kernel", lambda *args: calls.append(real(*args)))
    with tk.use_backend("opencl"):
        y = doubled(x).numpy()
    assert not calls
    (call,) = registry.calls.values()
    np.testing.assert_allclose(y, doubled(IMAGE))
    uneven = enqueue.enqueuer(gpu, call.run._kernel.handle, (3,), (2,))
    with pytest.raises(gpu.cl.Error, match="INVALID_WORK_GROUP_SIZE"):
        uneven((call.run(x._data), x._data))


def test_each_launch_is_flushed_for_a_driver_that_waits_for_that(gpu, monkeypatch):
    x, flushes = on_device(IMAGE), []
    doubled(x)
    monkeypatch.setattr(gpu.cl.CommandQueue, "flush", lambda queue: flushes.append(queue))
    for needs_flush in (False, True):
        monkeypatch.setattr(gpu, "needs_flush", needs_flush)
        doubled(x)
        assert len(flushes) == needs_flush


def test_a_dtype_without_a_kernel_falls_through():
    with tk.use_backend("opencl"), tk.profile() as p:
        y = tk.image.resize_bilinear(IMAGE.astype("int64"), (4, 5))
    assert p.kernels[0].backend != "opencl"
    assert np.array_equal(y.numpy(), IMAGE)


def test_division_by_multiplying_is_exact():
    for divisor in [1, 2, 3, 7, 641, 1920, 2**30, 2**30 + 1, 2**31 - 1]:
        _, magic, shift, _ = np.frombuffer(arguments.divisor_bytes(divisor), np.uint32).tolist()
        top = (2**31 - 1) // divisor * divisor
        for n in [0, divisor - 1, divisor, top - 1, top, 2**31 - 1]:
            assert (2 * n * magic >> 32) >> shift == n // divisor


def test_the_profile_shows_transfers():
    with tk.profile() as p:
        doubled(doubled(on_device(IMAGE))).numpy()
    assert p.transfers == [("upload", 240), ("download", 960)]
    assert re.search(r"downloads +1 +960 bytes", str(p))


def test_warming_up_builds_what_the_first_call_needs(gpu):
    assert tk.warm_up()
    built = set(gpu.programs)
    check_kernel("opencl", lambda: tk.image.transform(IMAGE, [1, 0, 0.5, 0, 1, 0, 0, 0], "bilinear"))
    assert set(gpu.programs) == built
    with pytest.raises(ValueError, match=r"^warm_up: channels must be at least 1"):
        tk.warm_up(0)


@pytest.mark.slow
def test_alignment_stays_on_the_device_and_agrees_with_the_cpu():
    from skimage import data

    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "align.py"))
    photo = data.coffee()[::6, ::6]
    corners = np.float32([[0, 0], [99, 0], [99, 66], [0, 66]])
    fixed = tk.image.transform(photo, [1.01, 0.01, -1, -0.01, 1, 1.2, 1e-4, 0], "bilinear", "reflect").numpy()
    found = {}
    for backend in ("cpu", "opencl"):
        with tk.use_backend(backend), tk.profile() as p:
            found[backend] = example["recover"](tk.tensor(photo), tk.tensor(fixed), corners)
    assert {record.backend for record in p.kernels if record.name != "Homography"} == {"opencl"}
    after_set_up = p.transfers[[nbytes for _, nbytes in p.transfers].index(256) :]  # the 8 x 8 basis
    assert [nbytes for direction, nbytes in after_set_up if direction == "download"] == [4] * 3
    on_cpu, on_opencl = (example["project"](matrix, corners) for matrix in found.values())
    np.testing.assert_allclose(on_opencl, on_cpu, atol=0.05)


def platform(name, *devices):
    handles = [
        SimpleNamespace(
            name=label,
            type=kind,
            vendor_id=label[:2],
            global_mem_size=memory,
            host_unified_memory=label != "Card",
            available=True,
            compiler_available=True,
            endian_little=sys.byteorder == "little",
            version="OpenCL 3.0",
        )
        for label, kind, memory in devices
    ]
    return SimpleNamespace(name=name, get_devices=lambda: handles)


def test_devices_are_ranked_listed_once_and_chosen(gpu, monkeypatch):
    cpu, graphics = gpu.cl.device_type.CPU, gpu.cl.device_type.GPU
    platforms = [
        platform("Portable Computing Language", ("pthread", cpu, 64), ("Card", graphics, 8)),
        platform("Portable Computing Language", ("cpu-skylake", cpu, 64)),
        platform("Empty"),
        platform("Chips", ("Built-in 770", graphics, 32)),
        platform("Maker", ("Card", graphics, 8), ("Card", graphics, 8)),
    ]
    monkeypatch.setattr(gpu.cl, "get_platforms", lambda: platforms)
    found = drivers.find()
    assert [entry.name for entry in found] == ["Card", "Card", "Built-in 770", "pthread"]
    assert found[0].platform == "Maker"
    for wanted, index in {"": 0, "1": 1, "770": 2, "CHIPS": 2, "cpu": 3}.items():
        monkeypatch.setenv("TENSORKIT_OPENCL_DEVICE", wanted)
        assert drivers.choose(found) is found[index]
    monkeypatch.setenv("TENSORKIT_OPENCL_DEVICE", "4")
    with pytest.raises(drivers.UnavailableError, match=r"is '4', but the devices are 0 \(Card\)"):
        drivers.choose(found)


def test_direct3d_adds_only_the_cards_that_have_no_driver_of_their_own(gpu, monkeypatch):
    graphics = gpu.cl.device_type.GPU
    names = ["A: its marketing name", "B: another vendor's", "Microsoft Basic Render Driver"]
    platforms = [
        platform("OpenCLOn12", *[(name, graphics, 16) for name in names]),
        platform("Maker", ("A: gfx1101", graphics, 32)),
    ]
    monkeypatch.setattr(gpu.cl, "get_platforms", lambda: platforms)
    found = [(entry.name, entry.kind) for entry in drivers.find()]
    assert found == [("A: gfx1101", "gpu"), (names[1], "gpu"), (names[2], "cpu")]


def test_a_pocl_that_does_not_know_the_cpu_is_passed_over(gpu, monkeypatch):
    old, new = (platform(drivers.POCL, (name, gpu.cl.device_type.CPU, 64)) for name in ("old", "new"))
    old.get_devices()[0].version = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
    monkeypatch.setattr(gpu.cl, "get_platforms", lambda: [old, new])
    assert [entry.name for entry in drivers.find()] == ["new"]
    monkeypatch.setattr(gpu.cl, "get_platforms", lambda: [old])
    with pytest.raises(drivers.UnavailableError, match=r"older than the CPU.*pocl-opencl-icd"):
        drivers.find()


def run(script, **variables):
    return run_python(RESIZE + textwrap.dedent(script), **variables)


FALLS_BACK = """
assert resized() == "cpu" and not tk.warm_up()
assert "not available" in refusal(lambda: tk.set_backend("opencl"))
assert "not available" in refusal(lambda: resized(device="opencl"))
tk.synchronize()
tk.show_config()
"""


def test_without_a_driver():
    hide = """
import pyopencl
def none():
    raise pyopencl.LogicError(pyopencl._cl._ErrorRecord("clGetPlatformIDs", -1001, ""))
pyopencl.get_platforms = none
assert tk.devices() == []
"""
    assert "opencl: not available: no OpenCL driver is installed" in run(hide + FALLS_BACK)


def test_with_a_broken_pyopencl(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise OSError('lost its data')")
    printed = run(f"sys.path.insert(0, {str(tmp_path)!r})" + FALLS_BACK)
    assert "pyopencl did not load (OSError: lost its data)" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="the cache follows XDG_CACHE_HOME on Linux")
def test_with_an_unwritable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("PYOPENCL_NO_CACHE", raising=False)
    assert "cannot be written: set XDG_CACHE_HOME" in run(
        FALLS_BACK, XDG_CACHE_HOME=str(tmp_path / "file" / "cache")
    )


def test_without_the_c_kernels_opencl_takes_everything():
    script = 'import warnings; warnings.simplefilter("ignore"); sys.modules["tensorkit._native"] = None'
    assert run_python(script + RESIZE + "print(resized())") == "opencl"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_never_calls_the_driver():
    run("""
        def before_the_driver():
            assert resized(device="opencl") == "opencl"

        def after():
            assert resized() == "cpu" and tk.devices() == []
            for f in [y.numpy, lambda: y + y, lambda: tk.set_backend("opencl")]:
                assert "spawn" in refusal(f)
            tk.synchronize(), tk.empty_cache()

        in_child(before_the_driver)
        y = tk.image.resize_bilinear(tk.tensor(image, device="opencl"), (9, 9))
        in_child(after)
        if not os.fork():
            sys.exit(0)  # an ordinary exit, which frees every object
        assert os.wait()[1] == 0 and resized(device="opencl") == "opencl"
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_first_import_in_a_child_knows_of_the_parents_driver():
    run_python("""
        import pyopencl
        pyopencl.get_platforms()[0].get_devices()

        def child():
            import tensorkit as tk
            assert not tk.warm_up()

        in_child(child)
    """)
