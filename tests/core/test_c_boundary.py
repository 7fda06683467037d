"""Nothing crosses into C but what the kernel declares."""

import re
from pathlib import Path

import numpy as np
import pytest

from tensorkit.backends.cpu import boundary
from tensorkit.backends.cpu.boundary import launch
from tensorkit.core.dtypes import FLOAT32, FLOAT64, UINT8
from tensorkit.core.plan import spec_of
from tensorkit.system.extension import native

IMAGE = np.float32([[1, 2, 3], [4, 5, 6]])
ROWS, COLUMNS = np.int64([1]), np.int64([2, 0])
RUNS = {"first": [0], "count": [1], "weights": [0]}


def nearest(tables=None, out=(1, 2), images=(2, 3), **changes):
    sizes = {"batch": 1, "height": 2, "width": 3, "out_height": 1, "out_width": 2, "pixel_bytes": 4}
    tables = {"rows": ROWS, "columns": COLUMNS} if tables is None else tables
    inputs = {"images": spec_of(images, FLOAT32)}
    return launch("resize_nearest", spec_of(out, FLOAT32), inputs, tables, **sizes | changes).runner()


def resample(x=FLOAT32, **changes):
    """One value times the weights 2, 3 and 5."""
    tables = {f"{axis}_runs": RUNS for axis in ("depth", "height", "width")}
    tables |= {f"{axis}_weights": np.float32([w]) for axis, w in (("depth", 2), ("height", 3), ("width", 5))}
    sizes = ["batch", "depth", "height", "width", "channels", "out_depth", "out_height", "out_width"]
    params = dict.fromkeys(boundary._signature("resample")[0], 0) | dict.fromkeys(sizes, 1)
    params |= {"in_dtype": FLOAT32, "out_dtype": FLOAT32}
    one = spec_of((1,), FLOAT32)
    inputs = {"x": spec_of((1,), x)}
    return launch("resample", one, inputs, tables | changes, **params)


def test_names_decide_and_not_order():
    assert nearest({"columns": COLUMNS, "rows": ROWS})(IMAGE).tolist() == [[6, 4]]
    reordered = {"weights": [0], "count": [1], "first": [0]}
    assert resample(width_runs=reordered).runner()(np.float32([7])).tolist() == [210]


@pytest.mark.parametrize(
    ("bind", "cause"),
    [
        (lambda: nearest({"rows": COLUMNS, "columns": ROWS}), "rows must have the length out_height = 1"),
        (lambda: resample(width_runs=np.float32([1]), width_weights=RUNS), "width_runs must be columns"),
        (lambda: nearest({"rows": ROWS}), r"\['columns'\] are missing"),
        (lambda: nearest({"rows": ROWS, "columns": None}), r"\['columns'\] are missing"),
        (lambda: nearest({"rows": ROWS, "columns": COLUMNS, "depths": ROWS}), r"\['depths'\] are unknown"),
        (lambda: nearest({"rows": ROWS, "columns": COLUMNS, "images": IMAGE}), "repeated"),
        (lambda: nearest({"rows": np.int32([1]), "columns": COLUMNS}), "rows must hold int64, got int32"),
        (lambda: resample(width_weights=np.float64([1])), "must hold float32, got float64"),
        (lambda: resample(width_runs={"first": [0], "count": [1]}), r"\['weights'\] are missing"),
        (lambda: resample(width_runs=RUNS | {"count": [1.5]}), "width_runs must hold integers"),
        (lambda: resample(width_runs=np.int64([[0, 1, 0]])), "width_runs must be columns"),
        (lambda: resample(x=UINT8), "x must hold float32, got uint8"),
        (lambda: nearest(width=3.9), "width must be an integer, got 3.9"),
        (lambda: nearest(width=np.float32(3)), "width must be an integer"),
        (lambda: nearest(depth=1), r"\['depth'\] are unknown"),
        (lambda: nearest(out=(1, 1)), "out must have the length"),
        (lambda: nearest(images=(2, 2)), "images must have the length"),
    ],
)
def test_a_wrong_binding_is_refused(bind, cause):
    with pytest.raises(RuntimeError, match=cause):
        bind()


@pytest.mark.parametrize(
    "inputs",
    [
        [IMAGE.astype(FLOAT64)],
        [IMAGE.view("int32")],
        [IMAGE.astype(">f4")],
        [IMAGE[:1]],
        [IMAGE.T],
        [IMAGE.tobytes()],
        [],
        [IMAGE, IMAGE],
    ],
)
def test_a_wrong_array_is_refused_at_the_launch(inputs):
    with pytest.raises((TypeError, ValueError)):
        nearest()(*inputs)


def test_a_launch_writes_into_a_given_array():
    arena = np.full(4, -1, FLOAT32)
    nearest().into(arena[1:3], IMAGE)
    assert arena.tolist() == [-1, 6, 4, -1]
    for wrong in (arena, arena[::2], arena[:2].view("int32"), np.frombuffer(bytes(8), FLOAT32)):
        with pytest.raises((TypeError, ValueError)):
            nearest().into(wrong, IMAGE)


def test_every_length_is_made_of_its_kernels_parameters():
    sources = list((Path(__file__).parents[2] / "src_c" / "kernels").rglob("*.c"))
    if not sources:
        pytest.skip("the C sources are not here")
    names = {name for path in sources for name in re.findall(r"TK_KERNEL\((\w+),", path.read_text())}
    assert len(names) > 20
    for name in names:
        params, buffers = boundary._signature(name)
        for buffer in buffers.values():
            assert {*re.findall(r"[a-z]\w*", buffer.length or ""), buffer.typed} <= {*params, None}, name
            assert buffer.type in {*boundary._SCALARS, *native.RECORDS, "void", None}, name
