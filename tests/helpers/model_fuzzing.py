"""Fuzzes the model loader: damages small valid models, then loads, runs and differentiates each.

    python tests/helpers/model_fuzzing.py --seconds 600 --seed 1

A run fails on a crash, a hang or an unclear error, and then leaves the model in `--folder`.
"""

import argparse
import collections
import contextlib
import faulthandler
import json
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import model_files

import tensorkit as tk

NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 64, 9_999, 2**16, 2**27, 2**31 - 1]
ODD = [None, True, False, "", "x", "\ud800", "../x", [], {}, [[]], [None], 0.5, float("nan"), float("inf")]
ODD += [2**63, 10**400, "9" * 30, {"list": {}}, {"i": "-1"}, {"type": "DT_STRING"}, {"shape": {}}]


def places(value):
    """Every (container, key) in a JSON value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def change_json(document, rng, words):
    found = list(places(document))
    if not found:
        return
    owner, key = rng.choice(found)
    old, choice = owner[key], rng.random()
    if choice < 0.1:
        del owner[key]
    elif choice < 0.25:
        owner[key] = json.loads(json.dumps(rng.choice(ODD)))
    elif choice < 0.3 and isinstance(owner, list):
        owner.insert(rng.randrange(len(owner)), json.loads(json.dumps(old)))
    elif isinstance(old, bool):
        owner[key] = not old
    elif isinstance(old, int | float) or (isinstance(old, str) and old.lstrip("-").isdecimal()):
        owner[key] = type(old)(rng.choice(NUMBERS))
    elif key in words and choice < 0.8:  # another op or layer class
        owner[key] = rng.choice(words[key])
    else:  # something of its kind from elsewhere in the file, which rewires the graph
        alike = [
            other[at]
            for other, at in found
            if type(other[at]) is type(old) and (at == key or type(at) is int)
        ]
        owner[key] = json.loads(json.dumps(rng.choice(alike)))


def change_bytes(path, rng):
    data = bytearray(path.read_bytes())
    at = rng.randrange(len(data) + 1)
    data[at : rng.choice([at, at + 1, len(data)])] = rng.randbytes(rng.choice([0, 1, 1]))
    path.write_bytes(data)


def damaged(folder, case, rng, words):
    shutil.rmtree(folder, ignore_errors=True)
    weights = {name: model_files.array_of(x) for name, x in case["weights"].items()}
    # Shapes, axes and loop bounds are weights, so changing those reaches deepest.
    arrays = [x for x in weights.values() if x.size]
    changes_values = arrays and rng.random() < 0.4
    for x in rng.choices(arrays, k=rng.choice([1, 2])) if changes_values else ():
        x.reshape(-1)[rng.randrange(x.size)] = rng.choice(
            NUMBERS + [float("nan"), 1e-9] * (x.dtype.kind == "f")
        )
    path = model_files.write(folder, case["document"], weights, shard_bytes=rng.choice([61, 4096, 4096]))
    if not changes_values and rng.random() < 0.1:
        change_bytes(rng.choice(sorted(folder.iterdir())), rng)
    elif not changes_values:
        document = json.loads(path.read_text())
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            change_json(document, rng, words)
        path.write_text(json.dumps(document))
    return path


def is_clear(error, path):
    """It names the file, and was raised in words, not by a slip in our own code."""
    if str(path) not in str(error):
        return False
    # The JSON decoder's own error is in words, and comes from a StopIteration.
    while not isinstance(error, json.JSONDecodeError) and (cause := error.__cause__ or error.__context__):
        error = cause
    is_from_below = isinstance(error, json.JSONDecodeError | UnicodeDecodeError | OSError | MemoryError)
    return is_from_below or traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise ")


def load_and_run(path, inputs, trainable):
    outcome = "refused"
    try:
        model = tk.load_model(path, trainable=trainable)
        outcome = "failed"
        assert model.outputs
        results = model(*inputs)
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        if not is_clear(error, path):
            raise
        return outcome
    y = next(iter(results.values())) if isinstance(results, dict) else results
    if y.dtype.kind == "f" and y.size < 10_000 and inputs and inputs[0].dtype.kind == "f":
        with contextlib.suppress(MemoryError):
            tk.grad(
                lambda x: tk.sum(model.execute(given(model, [x, *inputs[1:]]), model.outputs[0].name)[0])
            )(inputs[0])
    return "ran"


def given(model, inputs):
    return {info.name: x for info, x in zip(model.inputs, inputs, strict=True)}


def fuzz(seed, folder, more, each_seconds=None):
    """Counts the outcomes of models, while `more(count)`. Each is in `folder` while it is tried."""
    families = [[case for _, case in cases] for cases in model_files.recorded().values()]
    words = {"op": set(), "class_name": set()}
    for owner, key in places([case["document"] for cases in families for case in cases[::2]]):
        if key in words:
            words[key].add(owner[key])
    words = {key: sorted(found) for key, found in words.items()}
    rng, outcomes = random.Random(seed), collections.Counter()
    while more(outcomes.total()):
        case = rng.choice(rng.choice(families))
        path = damaged(folder, case, rng, words)
        if each_seconds:  # a thread of C, which also ends a hang inside a kernel
            faulthandler.dump_traceback_later(each_seconds, exit=True)
        with warnings.catch_warnings(), tk.use_backend("cpu"):
            warnings.simplefilter("error")
            inputs = [model_files.array_of(x) for x in case["calls"][0][0]]
            outcomes[load_and_run(path, inputs, rng.random() < 0.2)] += 1
    faulthandler.cancel_dump_traceback_later()
    shutil.rmtree(folder)
    return outcomes


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--count", type=int, help="stop after this many models, however long they take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each-seconds", type=float, default=30, help="the time limit for one model")
    parser.add_argument("--megabytes", type=int, default=1024, help="the address space that models may add")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    options = parser.parse_args()
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + options.megabytes * 2**20,) * 2)
    faulthandler.enable()
    options.folder.mkdir(parents=True, exist_ok=True)
    folder = options.folder / f"fuzz-model-{options.seed}"
    print(f"A model that fails is left in {folder}", file=sys.stderr, flush=True)
    end = time.monotonic() + options.seconds

    def more(count):
        return count < options.count if options.count else time.monotonic() < end

    outcomes = fuzz(options.seed, folder, more, options.each_seconds)
    print(f"{outcomes['refused']:,} refused, {outcomes['failed']:,} failed clearly, {outcomes['ran']:,} ran")


if __name__ == "__main__":
    main()
