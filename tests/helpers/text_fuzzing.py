"""Fuzzing the parsers of the command, the volume stores and the cgroup files.

    python tests/helpers/text_fuzzing.py --list
    python tests/helpers/text_fuzzing.py --parser size --seconds 600 --seed 1

Each input must be accepted, or refused with a clear error, within a cap on time and memory. The work is
done by a child process inside a temporary folder, so that a crash or a hang still shows its input.
It needs NumPy and tensorkit, and for the parsers of those formats `zarr`, `tifffile` and `safetensors`.
"""

import argparse
import contextlib
import copy
import faulthandler
import io
import json
import math
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

MEMORY_CAP = 2 << 30
SECONDS_PER_INPUT = 10
PARSERS = {}
VOLUME_OUTPUTS = ["out.npy", "out.zarr", "out.tif", "out.ome.tif"]

PIECES = [
    *"0123456789xX%.,_-+eE:*()[]'\" \t\n\0/\\=",
    *"\xd7\u2212\u2013\xb0\xb2\xbd\u0663\uff15\uff05\u202f\u200b\u0130\udcff\U0001f600",
    *("px", "pixels", "by", "disk", "rad", "k", "M", "GiB", "nan", "inf", "e99", "e-99", "000", ",000"),
    *("9" * 17, "9" * 40, "0" * 90, "1" * 5000),
]
NUMBERS = [0, 1, -1, 2, 3, 7, 255, 2**16, 2**31, 2**40, 2**63, 2**64, 10**30, 0.5, 1e308, math.nan, True]
# Python's own words, which tell a user nothing when they are a whole message.
UNCLEAR = re.compile(
    r"invalid literal|could not convert|Exceeds the limit|unpack|null byte|invalid \w+ value"
)


def fuzzer(name):
    """Registers a function that prepares the current folder and returns (make an input, try an input)."""
    return lambda prepare: PARSERS.setdefault(name, prepare)


def put(name, data):
    Path(name).unlink(missing_ok=True)  # truncating a file makes ext4 flush it, which is slow
    Path(name).write_bytes(data)


def mutated(rng, text, pieces=PIECES):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(text))
        stop = start + rng.choice([0, 0, 1, 1, 3])
        new = rng.choice(["", rng.choice(pieces), rng.choice(pieces), text[start:stop] * rng.choice([2, 30])])
        text = text[:start] + new + text[stop:]
    return text


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(data))
        data[start : start + rng.choice([0, 1, 1, 4, len(data)])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    return bytes(data)


def mutated_json(rng, document, values):
    """A copy with one to three entries removed or replaced, at any depth."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2, 3])):
        node = document
        while node:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.7:
                node = node[key]
                continue
            if rng.random() < 0.15:
                del node[key]
            else:
                likely = NUMBERS if isinstance(node[key], int) and rng.random() < 0.7 else values
                node[key] = copy.deepcopy(rng.choice(likely))
            break
    return document


@contextlib.contextmanager
def clear_refusal(kinds, naming=""):
    """Lets through only errors of these kinds that name their subject, or else are in our own words."""
    try:
        yield
    except kinds as error:
        message = str(error)
        is_clear = re.search(naming, message) if naming else message and not UNCLEAR.search(message)
        if not is_clear or message.rstrip().endswith(":"):
            raise AssertionError(f"the error is unclear: {message!r}") from error


def numbers_in(value):
    if isinstance(value, tuple):
        return [number for item in value for number in numbers_in(item)]
    return [value] if isinstance(value, int | float) else []


def value_fuzzer(seeds, *parsers):
    from tensorkit.batch.spelling import SpellingError

    def attempt(text):
        for parse in parsers:
            with clear_refusal(SpellingError):
                assert all(map(math.isfinite, numbers_in(parse(text))))

    return lambda rng: mutated(rng, rng.choice(seeds)), attempt


@fuzzer("size")
def _size():
    from tensorkit.cli import values

    seeds = ["50%", "12,5 %", "800x600", "1,920 x 1,080 px", "800x", "x600", "0.5x", "64x256x256", "2", "8,6"]
    return value_fuzzer(seeds, values.image_size, values.volume_size, values.longer_side)


@fuzzer("amount")
def _amount():
    from tensorkit.batch.spelling import memory_size
    from tensorkit.cli import values

    seeds = ["256M", "1.5 GiB", "1,5g", "1 000 000", "2 gigabytes", "12 MP", "250,000,000", "1e9", "80x60"]
    return value_fuzzer(seeds, memory_size, values.pixel_count)


@fuzzer("footprint")
def _footprint():
    from tensorkit.cli import values

    return value_fuzzer(
        ["3", "5x3", "disk:4", "Disc (2,5)", "1x2x2", "(1, 2, 2)"],
        values.footprint,
        values.window,
        values.odd_window,
    )


@fuzzer("axes")
def _axes():
    from tensorkit.batch.stores import axes
    from tensorkit.cli import values

    seeds = [
        "TZCYX",
        "z, y, x",
        "depth height width",
        "2x0.5x0.5um",
        "(2, 0.5, 0.5)",
        "1 mm x 0,3 \xb5m x 3nm",
        "1.5",
    ]
    return value_fuzzer(seeds, axes.axis_letters, axes.voxel_size, values.sigmas)


@fuzzer("threshold")
def _threshold():
    from tensorkit.cli import values

    return value_fuzzer(["128", "-500", "0,5", "30.000", "12,5 %", "50%%", "1e4", "Otsu"], values.threshold)


@fuzzer("number")
def _number():
    from tensorkit.cli import values

    seeds = ["7", "-7,5\xb0", "1.5708", "3 rad", "85%", "1.000,5", "1_000.5", "2 px", "Nearest", ".JPG"]
    parsers = values.angle, values.sigma, values.quality, values.count
    return value_fuzzer(seeds, *parsers, lambda text: values.choice(("nearest", "jpeg"), text))


@fuzzer("command-line")
def _command_line():
    """Parses the words and builds the steps. No job is run."""
    from tensorkit.batch import UsageError
    from tensorkit.batch.outcomes import usage_errors
    from tensorkit.cli import arguments

    os.mkdir("in")
    top = arguments.parser()
    lines = [
        "batch in -o out --resize 80 x 60 --rotate -7,5 --method nearest --dilate disk:2 --blur 1.5",
        "batch in -o out -j 2 --erode 3x5 --resize 50% --expand",
        "batch in -o out --gray --median 5 x 3 --threshold 50 % --strip --threshold -7,5",
        "batch 'my in' -o \"out\" \u2013\u2013fit=99 --format jpg --quality 9 --max-pixels 5 MP",
        "volume in out.npy --avg-pool 1x2x2 --stride 2 --resize 50 % --max-memory 1 GB --pad same",
        "volume in out.zarr --blur 1 x 2 x 2 --levels 3 --axes zyx --voxel-size 2x1x1 um --zarr-format 2",
        "align a b -o c --model rigid --loss MI --fixed-mask m --moving-voxel-size 2 x 1 x 1 mm",
    ]
    pieces = [piece for piece in PIECES if piece not in ("/", "\0")] + ['" -o', "--", "\u201c", "\u201d"]

    def make(rng):
        words = rng.choice(lines).split()
        for _ in range(rng.randint(1, 3)):
            at, count = rng.randrange(len(words)), rng.choice([1, 1, 1, 3])
            words[at : at + count] = [
                mutated(rng, rng.choice([" ", '" ']).join(words[at : at + count]), pieces)
            ]
        return words

    def attempt(words):
        said = io.StringIO()
        try:
            with contextlib.redirect_stderr(said), contextlib.redirect_stdout(io.StringIO()):
                args = arguments.parse(top, words)
        except SystemExit as stop:
            message = said.getvalue()
            assert stop.code == 0 or (stop.code == 2 and "error: " in message and not UNCLEAR.search(message))
            return
        with clear_refusal(UsageError), usage_errors():
            for make_step in getattr(args, "steps", ()):
                make_step(args)

    return make, attempt


@fuzzer("wildcard")
def _wildcard():
    from tensorkit.batch import UsageError
    from tensorkit.cli import paths

    root, most_steps_up = os.getcwd(), 3
    os.makedirs(inner := os.path.join(*"u" * (most_steps_up + 2)))
    os.chdir(inner)
    for name in ("a/1.png", "a/b/2.JPG", "a [1]/x[2].tif", "c/.hidden", "c/" + "a" * 200):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for link, target in (("a/to_c", "../c"), ("c/to_a", "../a"), ("c/self", "self")):
        os.symlink(target, link)
    os.environ.update(HOME=os.getcwd(), PHOTOS="a")
    seeds = [
        "a/*.png",
        "**/*.{png,JPG}",
        "a [1]/x[2]*",
        "~/?/[0-9].*",
        "%PHOTOS%/*",
        "$env:PHOTOS/**",
        "*/*/*",
    ]
    pieces = [*"*?[]!^-{},/\\~%$.a\0\n\udcff", "**/", "*/", "../", "*a" * 40, "**/" * 50, "[z-a]", "x" * 300]

    def make(rng):
        while True:
            pattern = mutated(rng, rng.choice(seeds), pieces)
            start = pattern.strip("\n")
            leaves = start.startswith("/") or re.match(r"~[^/]|[$%](?!PHOTOS|env:PHOTOS)", start)
            if not leaves and pattern.count("..") <= most_steps_up:
                return pattern

    def attempt(pattern):
        with clear_refusal(UsageError):
            paths.output(pattern)
        with clear_refusal(UsageError):
            found = paths.matches(pattern, excluded="a/b")
            assert found == [paths.expanded(pattern)] or all(map(os.path.lexists, found))
            assert all(os.path.realpath(path).startswith(root) for path in found)

    return make, attempt


class Enough(BaseException):
    """Ends a job that is valid but long."""


def run_volume(source, output, step):
    from tensorkit import batch

    def progress(done, total):
        if done == 2:
            raise Enough

    steps = [[], [batch.AvgPool(2)], [batch.MaxPool((1, 2, 2), pad="same")], [batch.Resize3d(0.5)]][step]
    naming = rf"{re.escape(source)}|{re.escape(output)}|max_memory must be at least"
    with contextlib.suppress(Enough), clear_refusal((ValueError, OSError), naming):
        batch.process_volume(source, output, steps, max_memory="300K", jobs=1, progress=progress)
    assert not [name for name in os.listdir() if name.startswith(".")], "a partial output is left"


@fuzzer("npy")
def _npy():
    dtypes = ["<f4", ">u2", "|b1", "|i1", "<u8", "<f2", "<f16", "<c8", "|O", "<U3", "<M8[s]", "|V0", "(2,)f4"]
    pieces = [*"(){}[],:'-L \n\\\0", "None", "True", "1e3", "(" * 300, *map(str, NUMBERS)]

    def make(rng):
        shape = tuple(
            rng.choice([4, 3, 2] * 12 + NUMBERS) for _ in range(rng.choice([3, 3, 3, 4, 4, 0, 2, 70]))
        )
        fields = {"descr": rng.choice(dtypes), "fortran_order": rng.random() < 0.5, "shape": shape}
        header = (mutated(rng, repr(fields), pieces) if rng.random() < 0.4 else repr(fields)).encode() + b"\n"
        version = rng.choice([1, 2, 3]) if len(header) < 2**16 else 2
        length = struct.pack("<H" if version == 1 else "<I", len(header))
        start = b"\x93NUMPY" + bytes([version, 0]) + length + header
        return (
            damaged(rng, start) if rng.random() < 0.2 else start,
            rng.choice([0, 99, 4096, 4096]),
            rng.randrange(4),
        )

    def attempt(case):
        start, size, step = case
        put("in.npy", start + (bytes(range(256)) * 16)[:size])
        run_volume("in.npy", "out.npy", step)

    return make, attempt


@fuzzer("zarr")
def _zarr():
    import numpy as np
    import zarr

    data, names = np.arange(2 * 4**3, dtype="u2").reshape(2, 4, 4, 4), list("czyx")
    chunked = {"data": data, "chunks": (1, 2, 4, 4), "fill_value": 7}
    zarr.create_array("v3.zarr", **chunked, dimension_names=names, attributes={"spacing": [1, 2, 3]})
    zarr.create_array("shards.zarr", **chunked, shards=(1, 4, 4, 4))
    zarr.create_array("v2.zarr", **chunked, zarr_format=2, attributes={"_ARRAY_DIMENSIONS": names})
    zarr.create_array("ome.zarr/0", **chunked, zarr_format=2)
    axes = [{"name": name} for name in names]
    Path("ome.zarr/.zattrs").write_text(
        json.dumps({"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]})
    )
    files = ["v3.zarr/zarr.json", "shards.zarr/zarr.json", "v2.zarr/.zarray"] * 3
    files += ["v2.zarr/.zattrs", "ome.zarr/.zattrs"]
    originals = {name: Path(name).read_bytes() for name in files}
    values = [
        *NUMBERS,
        None,
        "",
        "x",
        "t",
        "NaN",
        "group",
        "F",
        "/",
        ".",
        "big",
        "start",
        [],
        {},
        [[]],
        [2, 2],
    ]
    values += ["float32", "bool", "uint64", "string", "complex64", "<f8", "|O", "|S2", "gzip", "crc32c", "v2"]
    values += [list("tcyx"), list("xyzc"), [None] * 4, [1, 1, 1, 1], {"id": "pickle"}, [{"id": "zlib"}]]

    def make(rng):
        name = rng.choice(files)
        text = json.dumps(mutated_json(rng, json.loads(originals[name]), values)).encode()
        text = rng.choice([text] * 12 + [damaged(rng, originals[name]), b"[" * 5000, b"null", b"[1]"])
        return name, text, rng.choice(["out.npy", "out.zarr"]), rng.randrange(4)

    def attempt(case):
        name, text, output, step = case
        put(name, text)
        run_volume(os.path.dirname(name).replace("ome.zarr", "ome.zarr/0"), output, step)
        put(name, originals[name])

    return make, attempt


@fuzzer("ome-zarr")
def _ome_zarr():
    import numpy as np

    from tensorkit import batch

    np.save("in.npy", np.arange(2 * 4**3, dtype="u2").reshape(2, 4, 4, 4))
    documents = {}
    for version, name in ((2, "v2.zarr/.zattrs"), (3, "v3.zarr/zarr.json")):
        options = {"axes": "czyx", "voxel_size": "2x1x1um", "levels": 2, "zarr_format": version}
        batch.process_volume("in.npy", os.path.dirname(name), **options)
        documents[name] = json.loads(Path(name).read_text())
    channel = {"label": "a", "color": "FF0000", "window": {"start": 0, "end": 9}}
    documents["v2.zarr/.zattrs"]["omero"] = {"channels": [channel, dict(channel)]}
    values = [
        *NUMBERS,
        None,
        "",
        "x",
        "t",
        "c",
        "s",
        "1",
        ".",
        "..",
        "/",
        "time",
        "space",
        "scale",
        "\0<&",
        "\udcff",
    ]
    values += ["parsec", "second", [], {}, [[]], [1, 1, 1, 1], 1e-29, 1e29, list("tzyx")]

    def make(rng):
        name = rng.choice(list(documents))
        text = json.dumps(mutated_json(rng, documents[name], values)).encode()
        return name, text, rng.choice(VOLUME_OUTPUTS), rng.randrange(4)

    def attempt(case):
        name, text, output, step = case
        put(name, text)
        run_volume(os.path.dirname(name), output, step)

    return make, attempt


@fuzzer("tiff-stack")
def _tiff_stack():
    import file_fuzzing
    import numpy as np
    import tifffile

    data = np.arange(2 * 2 * 16 * 16, dtype="u2").reshape(2, 2, 16, 16)
    imagej = {"axes": "ZCYX", "unit": "um", "spacing": 2, "xorigin": 3, "finterval": 1, "Labels": [*"abab"]}
    ome = {"axes": "TCYX", "PhysicalSizeX": 2, "TimeIncrement": 3, "Plane": {"PositionX": [1] * 4}}
    ome["Channel"] = {"Name": ["a", "b"], "Color": [255, -1]}
    stacks = []
    for options in (
        {"imagej": True, "metadata": imagej, "resolution": (2, 2)},
        {"imagej": True, "metadata": imagej, "truncate": True, "byteorder": ">"},
        {"imagej": True, "metadata": imagej, "compression": "lzw", "rowsperstrip": 5},
        {"ome": True, "metadata": ome, "tile": (16, 16), "compression": "zlib", "bigtiff": True},
        {"ome": True, "metadata": ome},
        {"metadata": ome},
        {"metadata": None, "resolution": (9, 9), "resolutionunit": 3},
    ):
        tifffile.imwrite(out := io.BytesIO(), data, photometric="minisblack", **options)
        stacks.append(out.getvalue())
    words = [b"0", b"-1", b"1", b"3", b"9", b"nan", b"inf", b"x", b"", b"nm", b"XYZ", b"1e99", b"99999"]

    def change_value(stack, rng):
        """Of the description, and with the same length, so that every offset stays right."""
        found = rng.choice(
            list(re.finditer(rb'(?<=[a-z]=)[\w.]+|(?<==")[^"]+|(?<=": )[\w"]+', stack)) or [None]
        )
        new = found and rng.choice(words)[: len(found[0])].ljust(len(found[0]))
        return stack[: found.start()] + new + stack[found.end() :] if found else stack

    def make(rng):
        stack = rng.choice(stacks)
        for _ in range(rng.choice([1, 1, 2, 3])):
            stack = rng.choice(
                [change_value, file_fuzzing.change_directory] * 3 + [file_fuzzing.change_bytes]
            )(stack, rng)
        return stack, rng.choice(VOLUME_OUTPUTS), rng.randrange(4)

    def attempt(case):
        stack, output, step = case
        put("in.tif", stack)
        run_volume("in.tif", output, step)

    return make, attempt


@fuzzer("safetensors")
def _safetensors():
    import tensorkit as tk

    header = {
        "__metadata__": {"tensorkit_format": "1"},
        "a": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},
        "b": {"dtype": "U8", "shape": [8], "data_offsets": [8, 16]},
        "c": {"dtype": "F32", "shape": [0, 3], "data_offsets": [16, 16]},
    }
    values = [
        *NUMBERS,
        None,
        "",
        [],
        {},
        [1] * 70,
        [0, 2**62, 2**62],
        "F16",
        "I8",
        "BOOL",
        "F8_E4M3",
        "U64",
        "F4",
    ]

    def make(rng):
        text = json.dumps(mutated_json(rng, header, values)).encode()
        data = struct.pack("<Q", len(text)) + text + rng.randbytes(16)
        return damaged(rng, data) if rng.random() < 0.2 else data

    def attempt(data):
        put("w.safetensors", data)
        with clear_refusal(ValueError, r"^load_tensors: .*w\.safetensors"):
            tk.load_tensors("w.safetensors", device="cpu")

    return make, attempt


@fuzzer("cgroups")
def _cgroups():
    """These files are not the user's, so nothing in them may raise."""
    from tensorkit.system import cgroups

    originals = {
        "proc/cgroup": "0::/pod\n3:cpu,cpuacct:/pod\n2:memory:/pod",
        "proc/mountinfo": "1 2 0:3 / top rw - cgroup2 cgroup2 rw\n"
        "1 2 0:4 /pod t\\157p rw - cgroup cgroup rw,cpu,memory",
        "top/pod/cpu.max": "250000 100000",
        "top/pod/memory.max": "1000000",
        "top/cpu.cfs_quota_us": "-1",
        "top/cpu.cfs_period_us": "100000",
        "top/memory.limit_in_bytes": "9223372036854771712",
    }
    os.makedirs("proc")
    os.makedirs("top/pod")
    root, read = os.getcwd(), cgroups._read
    # A mutated mount point may lie anywhere, and only this folder may be read.
    cgroups._read = lambda folder, name: (
        read(folder, name) if os.path.abspath(folder).startswith(root) else ""
    )
    pieces = [*PIECES, " - ", "\\000", "\\777", "..", "max", "cgroup ", "\x1c"]

    def make(rng):
        return {
            name: mutated(rng, text, pieces) if rng.random() < 0.4 else text
            for name, text in originals.items()
        }

    def attempt(files):
        for name, text in files.items():
            put(name, text.encode(errors="surrogateescape"))
        for quota in (cgroups.cpu_quota("proc"), cgroups.memory_quota("proc")):
            assert quota is None or (type(quota) is int and quota > 0)

    return make, attempt


def work(options):
    """In the child. Each input is written to a file before it is tried."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    import tensorkit as tk

    faulthandler.enable()
    warnings.simplefilter("ignore")
    tk.set_backend("cpu")
    with open(os.path.join(options.inside, "input"), "r+", encoding="ascii") as record:
        for name in options.parser:
            os.mkdir(folder := os.path.join(options.inside, name))
            os.chdir(folder)
            make, attempt = PARSERS[name]()
            rng, end, count = random.Random(options.seed), time.monotonic() + options.seconds, 0
            while count < options.inputs and time.monotonic() < end:
                case = make(rng)
                record.seek(0)
                record.write(f"{name}, input {count} of seed {options.seed}: {case!a}\n")
                record.flush()
                faulthandler.dump_traceback_later(SECONDS_PER_INPUT, exit=True)
                attempt(case)
                faulthandler.cancel_dump_traceback_later()
                count += 1
            print(f"{name}: {count} inputs", flush=True)


def main(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--list", action="store_true", help="print the parsers' names")
    parser.add_argument("--parser", nargs="+", choices=PARSERS, default=list(PARSERS))
    parser.add_argument("--seconds", type=float, default=60, help="for each parser")
    parser.add_argument("--inputs", type=int, default=sys.maxsize, help="the most for each parser")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.list:
        print(*PARSERS, sep="\n")
        return 0
    if options.inside:
        work(options)
        return 0
    # Each thread's heap and stack count against the cap on address space.
    small = {"MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "2"}
    path = [os.path.abspath(part) for part in os.environ.get("PYTHONPATH", "").split(os.pathsep) if part]
    variables = {**os.environ, **small, "PYTHONPATH": os.pathsep.join(path)}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, *argv, "--inside", os.path.realpath(folder)]
        (record := Path(folder, "input")).write_text("no input\n")
        if status := subprocess.run(command, env=variables).returncode:
            print(f"FAILED with status {status} on", record.read_text().partition("\n")[0])
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
