"""What a user does with a loaded model."""

import copy
import gc
import pickle
import runpy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import model_files
import numpy as np
import pytest
from model_files import classifier, graph, layer, node, placeholder, sequential
from PIL import Image
from processes import run_python

import tensorkit as tk
from tensorkit.cli import main
from tensorkit.models import definitions

KINDS = pytest.mark.parametrize("kind", ["graph", "layers"])
IMAGES = np.random.default_rng(1).uniform(-1, 1, (6, 8, 8, 3)).astype("float32")


def by_hand(w, x):
    y = tk.conv2d(x, w["conv/kernel"], 1, "same")
    y = tk.batch_norm(y, w["norm/moving_mean"], w["norm/moving_variance"], w["norm/beta"], w["norm/gamma"])
    return tk.mean(tk.relu(y), (1, 2)) @ w["dense/kernel"]


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def positives(folder):
    """The square roots of the positive values, whose count no trace can know."""
    nodes = [
        placeholder("x", [None]),
        node("mask", "Greater", "x", "zero"),
        node("places", "Where", "mask"),
        node("picked", "GatherNd", "x", "places"),
        node("roots", "Sqrt", "picked"),
    ]
    return graph(folder, nodes, {"zero": 0.0})


@KINDS
def test_values_and_gradients_are_those_of_the_ops(kind, tmp_path, backend):
    model = tk.load_model(classifier(tmp_path, kind).parent)
    close(model(IMAGES), by_hand(model.weights, IMAGES))
    got, want = (
        tk.grad(lambda x, f=f: tk.sum(f(x) ** 2))(IMAGES)
        for f in (model, lambda x: by_hand(model.weights, x))
    )
    close(got, want)


@KINDS
def test_a_batch_norm_is_folded_yet_the_convolution_can_be_read_and_given(kind, tmp_path):
    model = tk.load_model(classifier(tmp_path, kind))
    with tk.profile() as p:
        tk.grad(lambda x: tk.sum(model.execute(x, "norm")[0]))(IMAGES)  # which runs op by op
    assert "Multiply" not in {record.name for record in p.kernels}
    conv, scores = model.execute({"x:0": IMAGES}, ["conv", "dense:0"])
    close(conv, tk.conv2d(IMAGES, model.weights["conv/kernel"], 1, "same"))
    close(model.execute({"conv": conv}, ["dense"])[0], scores)


def test_inputs_and_outputs_are_described_and_named(tmp_path):
    nodes = [
        placeholder("a", [2], "uint8"),
        placeholder("b", [2, 1]),
        node("float", "Cast", "a", DstT="DT_FLOAT"),
    ]
    nodes += [node("sum", "AddV2", "float", "b"), node("top", "TopKV2", "sum", "k")]
    model = tk.load_model(graph(tmp_path, nodes, {"k": 1}, ["top:1", "sum:0"]))
    assert model.inputs == [("a", (2,), np.uint8), ("b", (2, 1), np.float32)]
    assert model.outputs == [("top:1", (2, 1), np.int32), ("sum", (2, 2), np.float32)]
    a, b = np.uint8([200, 255]), [[100], [0]]
    for results in (model(a, b), model({"b": b, "a": a})):
        assert {name: y.tolist() for name, y in results.items()} == {
            "top:1": [[1], [1]],
            "sum": [[300, 355], [200, 255]],
        }
    assert model.execute({"a": a}, "float")[0].tolist() == [200, 255]
    assert model.execute({"a": a, "b": b}, ["key of top:1"])[0].tolist() == [[1], [1]]
    assert tk.grad(lambda a: tk.sum(model(a, b)["sum"]))([0.5, 1.5]).tolist() == [
        2,
        2,
    ]  # only cast, so floats do
    layers = tk.load_model(sequential(tmp_path, [None, None, 4], [layer("up", "UpSampling1D")]))
    assert layers.outputs == [("up", (None, None, 4), np.float32)]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m([1, 2, 3]), ValueError, r"input 'x' must have shape \(2,\), got \(3,\)"),
        (lambda m: m([1.5, 2]), TypeError, "input 'x' must be int32, got float32"),
        (lambda m: m([1, 2], [1, 2]), TypeError, r"inputs are \['x'\], got 2"),
        (lambda m: m({}), ValueError, "input 'x' is missing"),
        (lambda m: m({"x": [1, 2], "x:0": [1, 2]}), ValueError, "same input"),
        (lambda m: m({"z": [1, 2]}), ValueError, r"no node, layer or output 'z'.*\['x'\].*\['y'\]"),
        (lambda m: m.execute([1, 2], ["y:1"]), ValueError, "'y'.*no output 1"),
        (lambda m: m.execute([1, 2], [0]), TypeError, "must be a string"),
    ],
)
def test_a_wrong_call_names_the_file_and_the_cause(call, error, words, tmp_path):
    model = tk.load_model(graph(tmp_path, [placeholder("x", [2], "int32"), node("y", "Neg", "x")]))
    with pytest.raises(error, match=f"model.json: .*{words}"):
        call(model)


@pytest.mark.parametrize(
    ("wanted", "given", "ending"),
    [
        ([None, 8, 6, 3], (8, 6, 3), ": add a batch axis with x[None]"),
        ([1, 8, 6, 3], (1, 3, 8, 6), ": move the channels with x.transpose(0, 2, 3, 1)"),
        ([1, 3, 8, 6], (1, 8, 6, 3), ": move the channels with x.transpose(0, 3, 1, 2)"),
        ([1, 8, 6, 3], (1, 9, 6, 3), ""),
    ],
)
def test_a_wrong_shape_gets_its_remedy_if_there_is_one(wanted, given, ending, tmp_path):
    model = tk.load_model(graph(tmp_path, [placeholder("x", wanted), node("y", "Neg", "x")]))
    with pytest.raises(ValueError, match="must have shape") as raised:
        model(np.zeros(given))
    assert str(raised.value).endswith(f"got {given}{ending}")


def test_a_result_never_shares_the_callers_array(tmp_path):
    model = tk.load_model(graph(tmp_path, [placeholder("x", [2]), node("y", "Identity", "x")]))
    x = np.float32([1, 2])
    results = [model(x), *model.execute(x, ["x", "y"])]
    x[:] = 0
    assert [y.tolist() for y in results] == [[1, 2]] * 3


def test_loops_and_shapes_that_depend_on_values_have_gradients(tmp_path, backend):
    loop = tk.load_model(graph(tmp_path / "loop", *model_files.counting_loop(3), ["y"]))
    assert loop([8.0]).tolist() == [15]
    assert tk.grad(lambda x: tk.sum(loop(x)))([8.0]).tolist() == [1.875]
    with pytest.raises(ValueError, match="only inside its loop"):
        loop.execute([8.0], ["halved"])
    model = tk.load_model(positives(tmp_path / "where"))
    assert [model(x).tolist() for x in ([4.0, -1, 16], [-4.0, -1, 9], [0.0, 0, 0])] == [[2, 4], [3], []]
    assert tk.grad(lambda x: tk.sum(model(x)))([4.0, -1, 16]).tolist() == [0.25, 0, 0.125]


def test_a_model_works_inside_a_compiled_function(tmp_path):
    model = tk.load_model(classifier(tmp_path, "graph"))
    close(tk.compile(lambda model, x: model(x * 2))(model, IMAGES), model(IMAGES * 2))
    loop = tk.load_model(graph(tmp_path / "loop", *model_files.counting_loop(3), ["y"]))
    fast = tk.compile(lambda x: loop(x) + 1)
    assert [fast(tk.tensor([x])).item() for x in (8.0, 16.0)] == [16, 31]
    with pytest.raises(TypeError, match=r"'places' \(Where\).*tk.compile"):
        tk.compile(tk.load_model(positives(tmp_path / "where")))(tk.ones(3))


@KINDS
def test_fine_tuning_then_saving_and_restoring(kind, tmp_path):
    path, labels = classifier(tmp_path, kind), tk.one_hot([0, 1, 2, 0, 1, 2], 3, dtype="float32")
    model, original = tk.load_model(path, trainable=True), tk.load_model(path)
    assert set(model.weights) == set(original.weights) - {"axes"}
    assert all(isinstance(w, tk.Variable) for w in model.weights.values())
    close(model(IMAGES), original(IMAGES))
    optimizer = tk.train.Adam(model.weights, learning_rate=0.05)
    step = tk.compile(lambda x: optimizer.minimize(lambda: tk.losses.softmax_cross_entropy(labels, model(x))))
    before = optimizer.minimize(lambda: tk.losses.softmax_cross_entropy(labels, model(IMAGES))).item()
    assert [step(IMAGES).item() for _ in range(80)][-1] < before / 3
    close(model(IMAGES), by_hand(model.weights, IMAGES))
    for name, w in model.weights.items():
        assert np.array_equal(w, original.weights[name]) == ("moving" in name)

    tk.save_tensors(tmp_path / "tuned.safetensors", model.weights)
    restored = tk.load_model(path, trainable=True)
    restored(IMAGES)  # a trace made before the assignments must see them
    for name, values in tk.load_tensors(tmp_path / "tuned.safetensors").items():
        restored.weights[name].assign(values)
    np.testing.assert_array_equal(restored(IMAGES), model(IMAGES))


def test_a_float_that_sets_a_size_is_not_trained(tmp_path):
    nodes = [placeholder("x", [None]), node("steps", "Range", "start", "stop", "step")]
    nodes += [node("scaled", "Mul", "steps", "gain"), node("y", "AddV2", "x", "scaled")]
    weights = {"start": 0.0, "stop": 1.0, "step": 0.5, "gain": 4.0}
    model = tk.load_model(graph(tmp_path, nodes, weights), trainable=True)
    assert list(model.weights) == ["gain"]
    assert tk.compile(model)(tk.zeros(2)).tolist() == [0, 2]


def test_a_pickle_holds_the_whole_model_with_its_present_weights(tmp_path):
    model = tk.load_model(classifier(tmp_path, "layers"), trainable=True)
    model.weights["dense/kernel"].assign(model.weights["dense/kernel"] * 2)
    for path in tmp_path.iterdir():
        path.unlink()
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin(IMAGES), model(IMAGES))
        twin.weights["dense/kernel"].assign(tk.zeros((4, 3)))
        assert not twin(IMAGES).numpy().any()
        assert model(IMAGES).numpy().all()


def test_a_stored_pickle_opens(tmp_path):
    """Of the first version of the format. It is never to be written again."""
    stored = pickle.loads(Path(__file__).with_name("model-1.pickle").read_bytes())
    close(stored(IMAGES), tk.load_model(classifier(tmp_path, "graph"))(IMAGES))


def test_threads_share_a_model(tmp_path):
    nodes, weights = model_files.counting_loop(3)
    cases = [
        (classifier(tmp_path / "a", "layers"), IMAGES),
        (graph(tmp_path / "b", nodes, weights, ["y"]), IMAGES.ravel()),
    ]
    for path, data in cases:
        inputs = [data[at % 3 : 3 + at % 4] for at in range(48)]
        shared, alone = tk.load_model(path), tk.load_model(path)
        with ThreadPoolExecutor(6) as pool:
            for got, x in zip(pool.map(shared, inputs), inputs, strict=True):
                np.testing.assert_array_equal(got, alone(x))


def test_memory_is_flat_over_a_thousand_frames(tmp_path, rng):
    models = tk.load_model(classifier(tmp_path / "a", "graph")), tk.load_model(positives(tmp_path / "b"))

    def traced_after(frames):
        for _ in range(frames):
            x = rng.standard_normal((1, 8, 8, 3), "float32")
            models[0](x), models[1](x.ravel()[:4])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    traced_after(200)
    tracemalloc.start()
    try:
        before = traced_after(20)
        assert traced_after(1000) - before < 16_000
    finally:
        tracemalloc.stop()


@pytest.fixture
def _no_user_ops():
    yield
    definitions.USER_OPS.clear()
    definitions.USER_LAYERS.clear()


@pytest.mark.usefixtures("_no_user_ops")
def test_users_add_ops_and_layers(tmp_path):
    nodes = [
        placeholder("x", [None]),
        node("a", "Powers", "x", exponents=[2, 3], T="DT_FLOAT"),
        node("b", "Trim", "a:1"),
    ]
    path = graph(tmp_path / "graph", nodes)
    with pytest.raises(ValueError, match=r"not supported: Powers, Trim\. tk.models.register_op"):
        tk.load_model(path)
    tk.models.register_op("Powers", lambda xs, a: [tk.cast(xs[0] ** n, a["T"]) for n in a["exponents"]])
    tk.models.register_op("Trim", lambda xs, _: xs[0][: int(xs[0].numpy().argmax())], reads_values=True)
    model = tk.load_model(path)
    assert (model([1.0, 2, 3]).tolist(), model([2.0, 3, 1]).tolist()) == ([1, 8], [8])
    assert tk.grad(lambda x: tk.sum(model(x)))([1.0, 2, 3]).tolist() == [3, 12, 0]

    tk.models.register_layer("Scale", lambda xs, weights, config: xs[0] * weights["gain"] + config["shift"])
    path = sequential(tmp_path / "layers", [None, 2], [layer("s", "Scale", shift=1)], {"s/gain": [2.0, 3.0]})
    assert tk.load_model(path)([[1, 1]]).tolist() == [[3, 4]]
    with pytest.raises(ValueError, match="part of the format"):
        tk.models.register_op("Const", print)
    with pytest.raises(TypeError, match="must be callable"):
        tk.models.register_layer("Scale", None)


def test_info_describes_a_model(tmp_path, capsys):
    assert main(["info", str(classifier(tmp_path, "layers"))]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "layers model of 6 layers",
        *("inputs:", "  x: float32, [?, 8, 8, 3]", "outputs:", "  dense: float32, [?, 3]"),
        "weights: 136 values in 6 tensors, 544 bytes stored, 544 bytes loaded",
        "unsupported: none",
    ]
    graph(tmp_path, [placeholder("x", [1]), node("y", "Erase\x1b[2J", "x")])
    assert main(["info", str(tmp_path)]) == 1
    assert capsys.readouterr().out.endswith("unsupported:\n  Erase\\x1b[2J\n")
    assert main(["info", str(tmp_path / "none.json")]) == 1
    assert "none.json" in capsys.readouterr().err


def test_the_example_draws_where_the_result_comes_from(tmp_path):
    """The model looks only at the top left quarter of the photo."""
    nodes = [placeholder("x", [1, 16, 16, 3], "int32"), node("float", "Cast", "x", DstT="DT_FLOAT")]
    nodes += [node("corner", "Slice", "float", "begin", "size"), node("y", "Mean", "corner", "axes")]
    path = graph(tmp_path, nodes, {"begin": [0] * 4, "size": [1, 8, 8, 3], "axes": [1, 2]})
    Image.new("RGB", (30, 20)).save(tmp_path / "photo.png")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "saliency.py"))["main"]
    assert example([str(path), str(tmp_path / "photo.png"), "-o", str(tmp_path / "out.png")]) == 0
    with Image.open(tmp_path / "out.png") as picture:
        result, heat = np.split(np.asarray(picture.convert("L")), 2, axis=1)
    assert result.any()
    assert heat[:150, :150].min() > 100
    assert heat[250:].max() == heat[:, 250:].max() == 0


def test_importing_tensorkit_leaves_the_loader_out():
    script = "import tensorkit as tk; print('tensorkit.models' in sys.modules, tk.load_model.__name__)"
    assert run_python(script) == "False load_model"
