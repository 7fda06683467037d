"""Binding: what `launch` refuses, programs that are given their memory, and a kernel's own limits."""

import numpy as np
import pytest
from support import TARGETS, check_kernel, random_array

import tensorkit as tk
from tensorkit.backends.opencl.runtime import arguments, device, launch, programs
from tensorkit.core import registry, steps
from tensorkit.core.plan import spec_of

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")


@pytest.fixture(autouse=True)
def fresh_calls():
    registry.calls.clear()
    yield
    registry.calls.clear()


def bind_nearest(**changes):
    pixels, index = spec_of((2, 2), np.dtype("uint8")), np.int32([0, 1])
    params = {"rows": index, "columns": index, "count": 4, "units": 1}
    params |= {"height": 2, "width": 2, "out_height": 2, "out_width": 2, **changes}
    params = {name: value for name, value in params.items() if value is not None}
    return launch.launch(
        "resize/nearest.resize_nearest", pixels, [pixels], items=4, defines={"T": "uchar"}, **params
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": np.float32([0, 1])}, "rows points to int, got a buffer of float32"),
        ({"columns": np.int64([0, 1])}, "columns points to int, got a buffer of int64"),
        ({"rows": 3}, "rows must be an array"),
        ({"rows": None}, "takes"),
        ({"row": np.int32([0, 1])}, "takes"),
        ({"width": 4.9}, "width must be an integer"),
        ({"units": 1.5}, "units must be an integer"),
    ],
)
def test_a_wrong_argument_is_refused_when_it_is_bound(changes, message):
    assert bind_nearest().output.shape == (2, 2)
    with pytest.raises(TypeError, match=message):
        bind_nearest(**changes)


def test_an_input_of_another_dtype_is_refused():
    mask, key = spec_of((8,), np.dtype("bool")), spec_of((2,), np.dtype("float64"))
    with pytest.raises(TypeError, match="key points to long, got a buffer of float64"):
        launch.launch("random/philox.random_mask", mask, [key], items=1, count=8, level=0)


def test_a_struct_is_packed_by_name_as_the_device_aligns_it(monkeypatch):
    text = "typedef struct { int a; Divisor b; index_t c; float d; } Mixed;"
    monkeypatch.setattr(programs, "source", lambda _: text)
    data, _ = arguments.pack(
        "made/up", {"index_t": "long"}, "m", "Mixed", {"d": 0.5, "c": -2, "b": 1, "a": 7}
    )
    assert (len(data), data[16:32]) == (48, arguments.divisor_bytes(1))
    assert (
        data[:4] + data[32:44] == np.int32(7).tobytes() + np.int64(-2).tobytes() + np.float32(0.5).tobytes()
    )
    with pytest.raises(TypeError, match="has the fields"):
        arguments.pack("made/up", {}, "m", "Mixed", {"a": 7})


def several_passes(rng):
    """Calls whose programs have temporaries, constants, checks, a branch or a visit to the host."""
    table, images = random_array(rng, (37, 5)), random_array(rng, (1, 9, 8, 2))
    long, picks = random_array(rng, (40000,)), rng.integers(0, 37, 9000, dtype=np.int32)
    return lambda: [
        tk.sum(long),
        tk.cumsum(long),
        tk.pad(table, [[1, 2], [3, 0]], 7),
        tk.concat([table, table], 1),
        tk.gather(table, picks),
        tk.gather_nd(table, picks[:, None]),
        tk.unsorted_segment_sum(long[:9000], picks, 37),
        tk.image.erode(images, tk.image.disk(3)),
        tk.dilation2d(images, np.ones((9, 9, 2), "float32"), 1, "same"),
    ]


def test_a_program_gives_the_same_result_in_memory_that_it_is_given(rng, monkeypatch):
    given = []

    def dirty(spec):
        buffer = launch.allocate(spec.nbytes)
        gpu = device.current()
        gpu.cl.enqueue_copy(gpu.queue, buffer.memory, np.full(buffer.capacity, 0xFF, np.uint8))
        given.append(buffer)
        return buffer

    def runner(program, usual=steps.Program.runner):
        def run(*inputs):
            if isinstance(inputs[0], np.ndarray):
                return usual(program)(*inputs)
            places = {slot: dirty(spec) for slot, spec in program.written.items()}
            out = program.execute({**dict(enumerate(inputs)), **places})
            assert out is places[program.result]
            return out

        return run

    monkeypatch.setattr(steps.Program, "runner", runner)
    check_kernel("opencl", several_passes(rng), rtol=1e-4, atol=1e-3)
    assert len(given) > 9


def limit_groups(monkeypatch, limit):
    """As a driver does for a kernel that takes many registers. Gives the group sizes that are launched."""
    build, enqueuer, used = programs.kernel, launch.enqueuer, set()

    def limited(*args):
        kernel = build(*args)
        monkeypatch.setattr(kernel, "max_group", limit)
        return kernel

    def noting(gpu, kernel, items, group):
        enqueue = enqueuer(gpu, kernel, items, group)
        return lambda buffers: used.add(group[0]) or enqueue(buffers)

    monkeypatch.setattr(programs, "kernel", limited)
    monkeypatch.setattr(launch, "enqueuer", noting)
    return used


def test_groups_shrink_to_what_a_kernel_allows(rng, monkeypatch):
    used, x = limit_groups(monkeypatch, 200), random_array(rng, (3, 9001))
    check_kernel("opencl", lambda: tk.sum(x, 1), atol=1e-3)
    assert used == {128}


@pytest.mark.variants
def test_every_family_works_in_the_smallest_groups(rng, monkeypatch):
    monkeypatch.setattr(device.current(), "specialises", True)
    monkeypatch.setattr(device.current(), "max_group", 16)
    used, x = limit_groups(monkeypatch, 8), random_array(rng, (1, 20, 17, 1))

    def everything(x, matrix, filter):
        y = tk.dilation2d(tk.image.transform(x, matrix, "bilinear"), filter, 1, "same")
        y = tk.reshape(tk.avg_pool(tk.max_pool(y, 3, 1, "same"), 3, 1, "same"), (20, 17))
        return tk.softmax(tk.matmul(y, tk.transpose(y)))

    inputs = [x, np.float32([0.9, 0.2, -1.3, -0.1, 0.8, 1.5, 0, 0]), random_array(rng, (2, 2, 1))]
    dy = random_array(rng, (20, 20))
    check_kernel("opencl", lambda: tk.grads(everything)(inputs, dy), rtol=1e-3, atol=1e-3)
    assert used == {8}
