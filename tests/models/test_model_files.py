"""A model's files are untrusted: each is read exactly, or refused with the file's name and the cause."""

import json
import os
import subprocess
import sys

import model_files
import model_fuzzing
import numpy as np
import pytest
from model_files import graph, layer, node, placeholder, sequential

import tensorkit as tk

X = placeholder("x", [None])


def refused(words, error=ValueError):
    return pytest.raises(error, match=f"model.json: .*{words}")


def edited(folder, change):
    """A model that adds three weights to its input, after `change(manifest's group, weight's entry)`."""
    path = graph(folder, [X, node("y", "AddV2", "x", "w")], {"w": [1.0, 2.0, 3.0]})
    document = json.loads(path.read_text())
    group = document["weightsManifest"][0]
    change(group, group["weights"][0])
    path.write_text(json.dumps(document))
    return path


def test_weights_are_cut_from_joined_shards_and_decoded(tmp_path):
    many = (np.arange(600) % 256).astype("u1")
    stored = {
        "flags": ("bool", np.uint8([1, 0, 1]), None, [True, False, True]),
        "plain": ("float32", np.float32([0.1, np.inf]), None, np.float32([0.1, np.inf])),
        "empty": ("int32", np.int32([]), None, []),
        "half": ("float32", np.float16([0.1, -6e4]), {}, np.float16([0.1, -6e4])),
        "few": ("float32", np.uint8([0, 255]), {"scale": 0.1, "min": -1}, np.float32([-1, 24.5])),
        "many": ("float32", many, {"scale": 0.1, "min": -1}, (many * 0.1 - 1).astype("float32")),
        "wide": ("float32", np.uint16([1, 65535]), {"scale": 0.5, "min": 1}, [1.5, 32768.5]),
        "whole": ("int32", np.uint8([0, 1, 2]), {"scale": 1.3, "min": -2}, [-2, -1, 1]),
    }
    manifest = []
    (tmp_path / "parts").mkdir()
    for number, names in enumerate((list(stored)[:5], list(stored)[5:])):
        data = b"".join(stored[name][1].tobytes() for name in names)
        parts = {f"parts/{number} {at}": part for at, part in enumerate((data[:5], b"", data[5:6], data[6:]))}
        manifest.append({"paths": list(parts), "weights": []})
        for name, part in parts.items():
            (tmp_path / name).write_bytes(part)
        for name in names:
            dtype, values, coding, _ = stored[name]
            extra = {} if coding is None else {"quantization": {"dtype": values.dtype.name, **coding}}
            manifest[-1]["weights"].append({"name": name, "shape": values.shape, "dtype": dtype, **extra})
    document = {"modelTopology": {"node": [X, node("y", "Neg", "x")]}, "weightsManifest": manifest}
    weights = tk.load_model(model_files.write(tmp_path, document)).weights
    assert {name: (w.dtype.name, w.tolist()) for name, w in weights.items()} == {
        name: (dtype, np.asarray(values).tolist()) for name, (dtype, _, _, values) in stored.items()
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_windows_line_ends_are_ordinary(encoding, tmp_path):
    path = edited(tmp_path / "modèle 1", lambda *_: None)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n")
    assert tk.load_model(str(path))([1, 1, 1]).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda g, w: g.update(paths=["other"]), "'other' is missing"),
        (lambda g, w: w.update(shape=[4]), "too short: the manifest needs 16 bytes, 'shard0' has 12"),
        (lambda g, w: w.update(shape=[2]), "too long"),
        (lambda g, w: w.update(shape=[2**30]), "too short"),
        (lambda g, w: w.update(shape=[2**31 - 1]), "past the limit"),
        (lambda g, w: w.update(shape=[0, 2**30, 2**30, 2**30]), "past the limit"),
        (lambda g, w: w.update(shape=[1] * 99), "more axes than the limit"),
        (lambda g, w: w.update(shape=[-1, -3]), "shape must hold sizes"),
        (lambda g, w: w.update(dtype="object"), "dtype 'object' is not supported"),
        (lambda g, w: w.update(dtype="string"), "weights of dtype 'string'"),
        (lambda g, w: w.update(quantization={"dtype": "int4"}), "quantised as 'int4'"),
        (lambda g, w: w.update(quantization={"dtype": "uint8", "scale": 1}), "finite scale and min"),
        (lambda g, w: w.update(name="v"), r"node 'w' \(Const\): the manifest has no weight"),
        (lambda g, w: g.update(paths=["shard0", "./shard0"]), "twice"),
        (lambda g, w: g.update(paths=["shard0\0"]), "control characters"),
        (lambda g, w: g.update(paths=["."]), "not a regular file"),
    ],
)
def test_a_damaged_manifest(change, words, tmp_path):
    with refused(words):
        tk.load_model(edited(tmp_path, change))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"", "not JSON"),
        (b"\xff\0", "not JSON"),
        (b"\x89HDF\r\n", "not JSON, nor any text.* tensorflowjs_converter"),
        (b"[]", "no modelTopology"),
        (b"[" * 10**5, "nested too deeply"),
    ],
    ids=["empty", "binary", "keras", "list", "deep"],
)
def test_a_file_that_is_no_model(text, words, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        tk.load_model(tmp_path)
    (tmp_path / "model.json").write_bytes(text)
    with refused(words):
        tk.load_model(tmp_path)


def test_a_path_that_is_nearly_right_gets_its_remedy(tmp_path):
    edited(tmp_path, lambda *_: None).rename(tmp_path / "pose.json")
    with pytest.raises(FileNotFoundError, match=r"its folder has \['pose.json'\].*model.json"):
        tk.load_model(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"Nothing is downloaded.*'file://"):
        tk.load_model((tmp_path / "pose.json").as_uri())


def test_nothing_outside_the_folder_is_read(tmp_path):
    (secret := tmp_path / "secret").write_bytes(bytes(12))
    for name in ("../secret", "a/../../secret", "..\\secret", str(secret), "C:secret", secret.as_uri()):
        with refused("outside the model's folder"):
            tk.load_model(edited(tmp_path / "model", lambda g, w, name=name: g.update(paths=[name])))


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_are_followed_only_inside_the_folder(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(12))
    (folder := tmp_path / "model").mkdir()
    for name, target in (("file", "../secret"), ("up", ".."), ("inner", "shard0"), ("circle", "circle")):
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    for name, words in (
        ("file", "link"),
        ("up/secret", "link"),
        ("circle", "cannot be read"),
        ("pipe", "regular"),
    ):
        with refused(words):
            tk.load_model(edited(folder, lambda g, w, name=name: g.update(paths=[name])))
    path = edited(folder, lambda g, w: g.update(paths=["inner"]))
    (tmp_path / "alias").symlink_to(folder)
    assert tk.load_model(tmp_path / "alias")([0]).tolist() == [1, 2, 3]
    path.rename(tmp_path / "elsewhere.json")
    path.symlink_to("../elsewhere.json")
    for given in (folder, path):
        with refused("link that leads outside"):
            tk.load_model(given)


def test_all_that_is_unsupported_is_named_at_once(tmp_path):
    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    nodes = [
        node("a", "PyFunc", "x"),
        node("b", "ReadFile", "x"),
        node("c", "Conv2D", "x", "x", **window | {"strides": [2, 1, 1, 1]}),
        node("d", "Conv2D", "x", "x", **window, data_format="NCHW_VECT_C"),
        node("e", "_FusedConv2D", "x", "x", "x", **window, fused_ops=["BiasAdd", "Mish"]),
        node("f", "FusedBatchNormV3", *"xxxxx", is_training=True),
        node("g", "Relu", "x", threshold=2),
        node("h", "ResizeBilinear", "x", "x", align_corners=True, half_pixel_centers=True),
        node("i", "Cast", "x", DstT="DT_STRING"),
    ]
    words = r"PyFunc, ReadFile, Conv2D with strides=\[2, .*NCHW_VECT_C.*Mish.*is_training=True, Relu with "
    with refused(words + "threshold=2, ResizeBilinear with align_corners=True and half.*DT_STRING"):
        tk.load_model(graph(tmp_path, [X, *nodes]))
    layers = [
        layer("a", "Lambda", function=f"open({str(tmp_path / 'ran')!r}, 'w')"),
        layer("b", "Activation", activation="sparsemax"),
        layer("c", "UpSampling2D", interpolation="bicubic"),
        layer("d", "Embedding", input_dim=2, output_dim=2, mask_zero=True),
        layer("e", "Dense", units=2, lora_rank=4),
    ]
    with refused("Lambda, Activation with activation='sparsemax'.*bicubic.*mask_zero=True.*lora_rank=4"):
        tk.load_model(sequential(tmp_path, [None, 2], layers))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("a", "Neg", "b"), node("b", "Neg", "a"), node("y", "Neg", "x")], "cycle through node"),
        ([node("y", "Neg", "x", "^y")], "cycle through node 'y'"),
        ([node("y", "Neg", "z")], "reads 'z', and there is no such node"),
        ([node("y", "Neg", "x"), node("y", "Abs", "x")], "another node has this name"),
        ([node("y", "Neg", "x", "x")], r"'y' \(Neg\): it has 2 inputs"),
        ([node("y", "Conv2D", "x", "x")], "attribute strides is missing"),
        ([node("y", "Exit", "x")], "belongs to no loop"),
        ([placeholder("z", [2**20, 2**20]), node("y", "Neg", "z")], "input 'z'.*past the limit"),
        ([], "no outputs"),
    ],
)
def test_a_damaged_graph(nodes, words, tmp_path):
    with refused(words):
        tk.load_model(graph(tmp_path, [X, *nodes]))


def test_a_damaged_layer(tmp_path):
    with refused("the input's shape must be a list, got False"):
        tk.load_model(sequential(tmp_path, None, [layer("y", "ReLU")], batch_shape=False))
    with refused("Conv2D with groups=0"):
        tk.load_model(
            sequential(tmp_path, [1, 4, 4, 2], [layer("y", "Conv2D", filters=2, kernel_size=1, groups=0)])
        )


def test_depth_is_limited_but_length_is_not(tmp_path):
    call = {"f": {"func": {"name": "f"}}}
    signature = {"name": "f", "inputArg": [{"name": "x"}], "outputArg": [{"name": "y"}]}
    body = [node("y", "PartitionedCall", "x", **call)]
    function = {"signature": signature, "nodeDef": body, "ret": {"y": "y:output:0"}}
    with refused("nested past the limit of 8"):
        tk.load_model(
            model_files.write(
                tmp_path, {"modelTopology": {"node": [X, *body], "library": {"function": [function]}}}
            )
        )
    inner = layer("relu", "ReLU")
    for _ in range(9):
        inner = layer("inner", "Sequential", layers=[inner])
    with refused("nested past the limit of 8"):
        tk.load_model(sequential(tmp_path, [None, 2], [inner]))
    chain = [node(f"n{at + 1}", "Identity", f"n{at}") for at in range(3000)]
    assert tk.load_model(graph(tmp_path, [*chain[::-1], node("n0", "Neg", "x"), X]))([1]).tolist() == [-1]


@pytest.mark.parametrize(
    ("inputs", "op", "weights"),
    [
        (["size", "one"], "Fill", {"size": [2**15, 2**15]}),
        (["x", "times"], "Tile", {"times": [2**29]}),
        (["x", "pads"], "Pad", {"pads": [[2**29, 0]]}),
        (["one", "far", "one"], "Range", {"far": 1e12}),
        (["row", "column"], "Mul", {"row": np.ones((1, 2**14)), "column": np.ones((2**14, 1))}),
        (["x", "count"], "TensorListReserve", {"count": 2**30}),
    ],
)
def test_sizes_are_limited(inputs, op, weights, tmp_path):
    attributes = {"element_dtype": "DT_FLOAT"} if "List" in op else {}
    nodes = [placeholder("x", [1], "int32"), node("y", op, *inputs, **attributes)]
    model = tk.load_model(graph(tmp_path, nodes, weights | {"one": 1.0}))
    with refused(rf"'y' \({op}\).* limit of"):
        model([1])
    assert tk.core.limits.max_elements.get() == np.inf  # for the rest of the program


def test_what_is_held_at_one_time_is_limited(tmp_path):
    tiles = [node(f"t{at}", "Tile", "x", "times") for at in range(5)]
    model = tk.load_model(graph(tmp_path, [X, *tiles], {"times": [2**27]}))
    with refused("held at one time are past the limit"):
        model([1])


def test_an_endless_loop_is_stopped(tmp_path):
    model = tk.load_model(graph(tmp_path, *model_files.counting_loop(2**31 - 1), ["y"]))
    with refused("past the limit of 10,000 iterations"):
        model([1])


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_damaged_models_never_crash_or_hang(tmp_path):
    command = [
        sys.executable,
        model_fuzzing.__file__,
        "--count",
        "150",
        "--each-seconds",
        "120",
        "--folder",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(int(part.split()[0]) > 10 for part in done.stdout.split(", "))


def test_a_slip_in_the_loader_fails_the_fuzzer(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorkit.models.limits.MAX_NODES", None)
    with pytest.raises(TypeError, match="NoneType"):
        model_fuzzing.fuzz(0, tmp_path / "model", lambda count: count < 20)
