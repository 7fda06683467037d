import gc
import threading
import weakref

import numpy as np
import pytest
from support import BACKENDS

import tensorkit as tk
from tensorkit.core.dispatch import run_kernel

IMAGE = np.ones((1, 4, 4, 1), "float32")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (("Nope", {}), ValueError, "run_kernel: there is no kernel named 'Nope'"),
        (("AvgPool", [IMAGE]), TypeError, "inputs and attrs must be dicts"),
        (("AvgPool", {"y": IMAGE}), ValueError, r"avg_pool: kernel AvgPool takes the inputs \['x'\]"),
        (("AvgPool", {"x": IMAGE}), TypeError, "avg_pool: kernel AvgPool missing 3 required arguments"),
        (("ResizeBilinear", {"images": IMAGE}, {"size": (2, 2), "sise": 1}), TypeError, "'sise'"),
        (("ResizeBilinear", {"images": IMAGE}, {"size": {}}), TypeError, "^resize_bilinear: "),
        (("ResizeBilinear", {"images": None}, {"size": (2, 2)}), TypeError, "values must be numbers"),
        (
            ("Transform", {"image": IMAGE, "transforms": np.ones(8)}, {"fil": 1}),
            TypeError,
            "kernel Transform .*'fil'",
        ),
        (
            ("ResizeBilinearGrad", {"dy": IMAGE, "images": IMAGE}, {"size": (9, 9)}),
            ValueError,
            "dy must have shape",
        ),
    ],
)
def test_run_kernel_names_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        run_kernel(*call)


def test_inputs_may_come_in_any_order(backend):
    a, b = tk.tensor([5.0]), tk.tensor([3.0])
    for _ in range(2):  # the second round comes from the cache
        assert run_kernel("Sub", {"a": a, "b": b}).item() == run_kernel("Sub", {"b": b, "a": a}).item() == 2


def test_an_edited_attr_is_planned_again():
    size = [2, 2]
    assert tk.image.resize_bilinear(IMAGE, size).shape == (1, 2, 2, 1)
    size[0] = 3
    assert tk.image.resize_bilinear(IMAGE, size).shape == (1, 3, 2, 1)


def test_results_never_share_a_borrowed_array(backend):
    a = np.ones((2, 3), "float32")
    results = [
        tk.tensor(a),
        tk.reshape(a, -1),
        tk.cast(a, "float32"),
        tk.stop_gradient(a),
        tk.grad(lambda x: x)(a, a),
    ]
    a[:] = 5
    assert [result.numpy().max() for result in results] == [1] * len(results)


def test_numpy_is_a_read_only_view_and_from_numpy_shares():
    a = np.ones(3)
    x = tk.from_numpy(a)
    assert np.shares_memory(x.numpy(), a)
    assert not x.numpy().flags.writeable
    assert a.flags.writeable


def test_a_dtype_that_c_lacks_falls_through_and_the_profile_shows_it():
    with tk.use_backend("cpu"), tk.profile() as outer:
        tk.image.median_filter(IMAGE, 3)
        with tk.profile() as inner:
            tk.image.median_filter(tk.tensor(IMAGE, dtype="float64"), 3)
    assert [(k.name, k.backend) for k in outer.kernels] == [
        ("MedianFilter", "cpu"),
        ("MedianFilter", "numpy"),
    ]
    assert [k.backend for k in inner.kernels] == ["numpy"]
    assert all(k.seconds > 0 for k in outer.kernels)
    assert str(outer).count("MedianFilter") == 2


def test_use_backend_stays_in_its_thread():
    seen = []
    with tk.use_backend("numpy"):
        thread = threading.Thread(target=lambda: seen.append(tk.get_backend()))
        thread.start()
        thread.join()
    assert seen == [tk.get_backend()] != ["numpy"]


def test_an_unknown_backend_or_device_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"^set_backend: backend must be one of .*'cpu'.*got 'gpu'"):
        tk.set_backend("gpu")
    with pytest.raises(ValueError, match=r"^tensor: device must be one of .*'opencl'.*got 'cuda'"):
        tk.tensor(1, device="cuda")


def test_reference_counting_alone_frees_memory():
    gc.collect()
    gc.disable()
    try:
        before = tk.memory()
        y, dx = tk.value_and_grad(lambda x: tk.image.resize_bilinear(x * x, (300, 300)))(IMAGE)
        during, alive = tk.memory(), weakref.ref(y)
        del y, dx
        after = tk.memory()
    finally:
        gc.enable()
    assert during["host_bytes"] - before["host_bytes"] >= 300 * 300 * 4
    assert alive() is None
    assert after["host_bytes"] - before["host_bytes"] < 64
    assert after["pooled_bytes"] >= 300 * 300 * 4


def test_show_config_names_the_instruction_set(capsys):
    tk.show_config()
    assert "cpu: available\n  instruction set: " in capsys.readouterr().out


@pytest.mark.usefixtures("registries")
class TestOtherPackages:
    def test_a_new_kernel_with_a_gradient(self):
        tk.register_kernel(
            "Cube",
            "numpy",
            lambda plan, x: x**3,
            inputs=["x"],
            plan=lambda x: tk.Plan(x.shape, x.dtype, None),
        )

        def cube(x):
            return run_kernel("Cube", {"x": x})

        with pytest.raises(ValueError, match="kernel Cube has no gradient for its input 'x'"):
            tk.grad(cube)(2.0)
        tk.register_gradient("Cube", "x", lambda dy, call: 3 * dy * call.x * call.x)
        with pytest.raises(ValueError, match="did not declare in `save`"):
            tk.grad(cube)(2.0)
        tk.register_gradient("Cube", "x", lambda dy, call: tk.ones(3))
        with pytest.raises(ValueError, match=r"an input of shape \(\) has shape \(3,\)"):
            tk.grad(cube)(2.0)
        tk.register_gradient("Cube", "x", lambda dy, call: 3 * dy * call.x * call.x, save="x")
        assert (cube(2.0).item(), tk.grad(cube)(2.0).item(), tk.grad(tk.grad(cube))(3.0).item()) == (
            8,
            12,
            18,
        )

    def test_a_backend_with_memory_of_its_own(self):
        class Lists(tk.Backend):
            name = device = "lists"

            def upload(self, array):
                return array.ravel().tolist()

            def download(self, buffer, spec):
                return np.array(buffer, spec.dtype).reshape(spec.shape)

        tk.register_backend(Lists())
        tk.register_kernel(
            "Neg", "lists", lambda plan, x: [-v for v in x], supports=lambda plan: len(plan.shape) == 1
        )
        x = tk.tensor([1.0, 4.0], device="lists")
        with tk.profile() as p:
            assert tk.sqrt(tk.neg(tk.neg(x))).tolist() == [1, 2]
            assert tk.neg(tk.reshape(x, (1, 2))).tolist() == [[-1, -4]]
        assert [k.backend for k in p.kernels] == ["lists", "lists", "cpu", "cpu"]

    def test_a_foreign_kernel_is_held_to_its_plan(self):
        tk.register_kernel("Neg", "cpu", lambda plan, x: x[:1])
        with pytest.raises(ValueError, match=r"gave shape \(1,\), and its plan says \(2,\)"):
            tk.neg([1.0, 2.0])
        with pytest.raises(ValueError, match="AvgPool is built in"):
            tk.register_kernel("AvgPool", "numpy", print, inputs=["x"], plan=print)


@pytest.mark.parametrize("device", [name for name in BACKENDS if name != "numpy"])
def test_constants_are_made_on_the_device_asked_for(backend, device):
    made = [tk.zeros(2, device=device), tk.ones(2, device=device), tk.fill(2, 7, device=device)]
    assert [(x.device, x.tolist()) for x in made] == [(device, [n, n]) for n in (0, 1, 7)]


class PlainError(ValueError):
    pass


class ErrorWithFields(IndexError):  # noqa: N818
    def __init__(self, row, column):
        super().__init__(row, column)
        self.row = row


@pytest.mark.parametrize(
    "error", [PlainError("not today"), ErrorWithFields(3, 4), np.linalg.LinAlgError("singular")]
)
@pytest.mark.parametrize("place", ["kernel", "plan"])
def test_an_error_keeps_its_class_and_gains_the_ops_name(error, place, registries):
    def refuse(*arguments):
        raise error

    plan = refuse if place == "plan" else lambda x: tk.Plan(x.shape, x.dtype, None)
    tk.register_kernel("Refuse", "numpy", refuse, inputs=["x"], plan=plan)
    with pytest.raises(type(error), match="Refuse") as caught:
        tk.engine.run_kernel("Refuse", {"x": [1.0]})
    assert caught.value is error
    assert str(error).count("Refuse") <= 1
