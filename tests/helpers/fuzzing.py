"""Sends random calls, valid and invalid, through `run_kernel` for every registered kernel.

    python tests/helpers/fuzzing.py --seconds 600 [--seed N] [--targets cpu-avx2,opencl] [--kernels A,B]

It walks the registry. The ops' docstring examples and their gradients give the first calls, and
each further call changes an earlier one's shapes, dtypes, attrs or values. A call must raise one of
the library's four errors or give the planned result, and each target must agree with NumPy.
"""

import argparse
import contextlib
import doctest
import faulthandler
import importlib
import inspect
import io
import math
import pkgutil
import random
import re
import signal
import sys
import tempfile
import time
import warnings
import zlib
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
from mutations import Case, Mutator, parameters
from support import TARGETS, running_on

import tensorkit as tk
from tensorkit.core import dispatch, limits, registry
from tensorkit.core.plan import spec_of

ERRORS = (ValueError, TypeError, IndexError, MemoryError)
KEPT_PER_KERNEL = 24
# An integer result of these can round either way.
ROUNDING = ("GaussianBlur", "GaussianBlur3D", "Resample", "ResizeBilinear", "Sample", "Transform")
# Among extreme values, the order of these kernels' float operations decides the result. Sums cancel, and
# overflow only near the dtype's limit. Products overflow anywhere, and a warp's positions are float32.
SUMS = re.compile(
    "Sum|Mean|Cumsum|AvgPool|Resample|Blur|Grayscale|ResizeBilinear|Scatter|(Gather|Resize).*Grad"
)
PRODUCTS = re.compile("Conv|MatMul|Prod|Cumprod|Sample|Transform")
FAR_BELOW_OVERFLOW = 1e31


class TooLarge(BaseException):
    """A call that may be valid, but would take too long."""


class Fuzzer:
    def __init__(self, seed=0, most_elements=400_000, log=None):
        self.seed, self.most_elements, self.log = seed, most_elements, log
        self.corpus = defaultdict(list)
        self.counts = Counter()
        self.valid = Counter()
        self.ran = Counter()  # by kernel and backend, since a target may pass a call on to NumPy
        self._collect_examples()
        self.mutator = Mutator([case for cases in self.corpus.values() for case in cases], most_elements)

    @staticmethod
    def names():
        return sorted({*registry.kernels, *registry.compositions})

    def fuzz(self, name, targets, calls, round_=0):
        """Make some calls of one kernel. Gives a description of each that went wrong."""
        rng = random.Random(zlib.crc32(f"{self.seed} {name} {round_}".encode()))
        cases, faults = self.corpus[name], []
        unchanged = cases[: 0 if round_ else calls // 3]  # so that even a short run has valid calls
        for _ in range(calls):
            if unchanged:
                case = unchanged.pop()
            else:
                case = (
                    self.mutator.mutate(rng.choice(cases), rng) if cases else self.mutator.invent(name, rng)
                )
            if self.log:
                self.log(case)
            try:
                with self._watching():
                    if self.check(case, targets) and case.values == "mild":
                        self._keep(case, rng)
                        if rng.random() < 0.1:
                            self._differentiate(case, rng)
            except TooLarge:
                self.counts["too large"] += 1
            except Exception as error:
                faults.append(f"{case}\n    {type(error).__name__}: {str(error).strip()[:500]}")
        return faults

    def check(self, case, targets):
        """Whether the call is valid. Raises if it is mishandled."""
        want = _outcome(case, "numpy")
        refused = isinstance(want, Exception)
        self.counts["refused" if refused else "valid"] += 1
        self.valid[case.name] += not refused
        for target in targets:
            with tk.profile() as profile:
                got = _outcome(case, target)
            self.ran.update((record.name, record.backend) for record in profile.kernels)
            if case.name in registry.compositions:  # its kernels are compared one by one
                continue
            assert isinstance(got, Exception) == refused, f"{target} gave {got!r}, and NumPy {want!r}"
            if not refused:
                assert (got.shape, got.dtype) == (want.shape, want.dtype), target
                _compare(got, want, case, target)
        return not refused

    def _keep(self, case, rng):
        cases = self.corpus[case.name]
        if cases and not all(0 < a.size < self.most_elements // 8 for a in case.inputs.values()):
            return
        if len(cases) < KEPT_PER_KERNEL:
            cases.append(case)
        else:  # the first few stay, so that the walk cannot drift away for good
            cases[rng.randrange(KEPT_PER_KERNEL // 3, KEPT_PER_KERNEL)] = case

    def _differentiate(self, case, rng, order=1):
        """Gradient kernels need inputs that fit each other, which is how they get them."""
        labels = [label for label, a in case.inputs.items() if a.dtype.kind == "f"]

        def f(*xs):
            return dispatch.run_kernel(
                case.name, case.inputs | dict(zip(labels, xs, strict=True)), case.attrs
            )

        found = []
        with running_on("numpy"), _recording(found), contextlib.suppress(*ERRORS, NotImplementedError):
            tk.grads(f)([tk.from_numpy(case.inputs[label]) for label in labels])
        for other in found:
            if other.name != case.name:
                is_new = not self.corpus[other.name]
                self._keep(other, rng)
                if is_new and order > 1:
                    self._differentiate(other, rng, order - 1)

    def _collect_examples(self):
        found, rng = [], random.Random(0)
        modules = [m.name for m in pkgutil.walk_packages(tk.ops.__path__, "tensorkit.ops.")]
        tests = [t for name in modules for t in doctest.DocTestFinder().find(importlib.import_module(name))]
        with running_on("numpy"), _recording(found), contextlib.redirect_stdout(io.StringIO()):
            _typical_calls()
            for test in tests:
                names = test.globs | {"tk": tk, "np": np}
                for example in test.examples:
                    # The examples have tests of their own.
                    with contextlib.suppress(Exception), _recording_compositions(found):
                        exec(example.source, names)
        for case in found:
            if len(self.corpus[case.name]) < KEPT_PER_KERNEL // 3:
                self.corpus[case.name].append(case)
        with self._watching():
            for case in [case for cases in self.corpus.values() for case in cases[:4]]:
                with contextlib.suppress(TooLarge):
                    self._differentiate(case, rng, order=3)
        for name in self.names():
            self.corpus[name] += [] if self.corpus[name] else self._borrowed(name)

    def _borrowed(self, name):
        """Calls of, say, MaxPool3DGrad made from those of MaxPool3D, whose result stands for `dy`."""
        relatives = [other for other in self.names() if name.startswith(other) and self.corpus[other]]
        cases = []
        for case in self.corpus[max(relatives, key=len)][:4] if relatives else []:
            out, first = _outcome(case, "numpy"), next(iter(case.inputs.values()), None)
            inputs = {"input": first, **case.inputs}
            inputs = {label: inputs.get(label, out) for label in parameters(name)[0]}
            if all(isinstance(a, np.ndarray) for a in inputs.values()):
                cases.append(Case(name, inputs, case.attrs, "mild"))
        return cases

    @contextlib.contextmanager
    def _watching(self):
        """Stops a call between its plan and its kernel if it is possible but long."""
        select = dispatch.select

        def select_small(kernel, plan, *others):
            if math.prod(plan.shape) > 4 * self.most_elements or plan.cost > 200 * self.most_elements:
                limits.check_output(spec_of(plan.shape, plan.dtype))
                raise TooLarge
            return select(kernel, plan, *others)

        with mock.patch.object(dispatch, "select", select_small), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            yield


def _typical_calls():
    """The docstrings' examples are too small to reach the fast paths that real images take."""
    rng = np.random.default_rng(0)
    matrix = np.float32([0.9, 0.1, 1, -0.1, 1.1, 0.5, 0.001, 0.002])
    for name in ("BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"):  # which have no docstring
        tk.engine.run_kernel(name, {"a": np.arange(-40, 40, dtype="int16"), "b": np.int16([3])})
    tk.dot(np.arange(70), np.arange(70))
    for channels, dtype in [(3, "float32"), (1, "float32"), (3, "uint8"), (4, "uint16")]:
        x = (200 * rng.random((2, 21, 37, channels))).astype(dtype)
        tk.image.resize_bilinear(x, (18, 45), half_pixel_centers=channels == 3, dtype=dtype)
        tk.image.resize_nearest_neighbor(x, (30, 20))
        tk.image.resize(x, (9, 17), "bicubic")
        tk.image.transform(x, matrix, "bilinear", "reflect" if channels == 1 else "constant", dtype=dtype)
        tk.dilation2d(x, x[0, :3, :4] * (channels != 1), 1, "same")
        tk.avg_pool3d(np.stack([x, x, x], 1), 2, 1 + channels % 3, "same")
        tk.max_pool(x, 3, 2, "same")
        tk.image.box_blur(x, (channels, 9))
        tk.image.median_filter(x, (3, 5))
        tk.image.gaussian_blur3d(x, 0.7)
        tk.histogram(x, 50, (3, 190))
        tk.image.dilate3d(x, tk.image.ball(1))
        tk.image.label(x > 90, 2)
        tk.image.distance_transform3d(x > 5)
        for rank, interpolation in [(2, "cubic"), (3, "linear")]:
            positions = rng.uniform(-2, 22, (1,) * (rank == 2) + (5, 19, rank)).astype("float32")
            tk.image.sample(x, positions, interpolation, "periodic" if channels == 1 else "constant")
    tk.layer_norm(np.linspace(-1, 2, 120, dtype="float32").reshape(3, 40))


@contextlib.contextmanager
def _recording(found):
    def spy(function):
        def record(name, inputs, attrs, *choice):
            result = function(name, inputs, attrs, *choice)
            arrays = {
                label: np.zeros(x.shape, x.dtype) if x._data is None else np.array(x._data)
                for label, x in inputs.items()
            }
            found.append(Case(name, arrays, dict(attrs), "mild"))
            return result

        return record

    with mock.patch.multiple(dispatch, resolve=spy(dispatch.resolve), _compose=spy(dispatch._compose)):
        yield


@contextlib.contextmanager
def _recording_compositions(found):
    """Many compositions are public ops, which the examples call without `run_kernel`."""
    names = {inspect.unwrap(function).__code__: name for name, function in registry.compositions.items()}

    def record(frame, event, _):
        if event == "call" and (name := names.get(frame.f_code)):
            labels, required, defaults = parameters(name)
            given = frame.f_locals
            with contextlib.suppress(*ERRORS):
                inputs = {label: np.array(tk.tensor(given[label])) for label in labels}
                attrs = {label: dispatch.freeze(given[label]) for label in [*required, *defaults]}
                found.append(Case(name, inputs, attrs, "mild"))

    sys.setprofile(record)
    try:
        yield
    finally:
        sys.setprofile(None)


def _outcome(case, target):
    """The result of a call, or the error that refused it."""
    with running_on(target):
        try:
            out = dispatch.run_kernel(case.name, {k: _tensor(a) for k, a in case.inputs.items()}, case.attrs)
            if not isinstance(out, tk.Tensor):
                return [y.numpy() for y in out]
            array = out.numpy()
        except ERRORS as error:
            assert ": " in str(error), f"{target}: {error!r} does not name the op"
            return error
    assert (array.shape, array.dtype) == (out.shape, out.dtype), f"{target} gave {array.shape} {array.dtype}"
    assert array.flags.c_contiguous, f"{target} gave an array that is not contiguous"
    return array


def _tensor(array):
    """A copy with no slack around it, for the sanitizer to guard."""
    return tk.from_numpy(array.copy())


def _compare(got, want, case, target):
    inputs = list(case.inputs.values())
    if want.dtype.kind in "fc":
        finite = [np.abs(a[np.isfinite(a)].astype(np.complex128)) for a in (want, *inputs)]
        scale = max(a.max(initial=0) for a in finite)
        if case.values == "extreme":
            is_sum = SUMS.search(case.name) or (case.name == "Formula" and case.attrs["reduction"])
            if PRODUCTS.search(case.name) or (is_sum and scale > FAR_BELOW_OVERFLOW):
                return
            if not is_sum:
                scale = 1  # a huge value excuses no error in another
        tolerance = 2e-2 if np.float16 in [a.dtype for a in (want, *inputs)] else 1e-3
        with np.errstate(all="ignore"):
            close = np.isclose(got, want, tolerance, min(tolerance * scale, 1e300), equal_nan=True)
        # A backend may skip a product with zero, be it padding or a weight, which then makes no NaN.
        weights = case.inputs.get("dy" if "Filter" in case.name else "filter")
        if (
            "Conv" in case.name
            and case.values != "mild"
            and not (np.isfinite(weights).all() and weights.all())
        ):
            close |= np.isnan(got) | np.isnan(want)
    elif case.values == "extreme" and case.name in ROUNDING:
        return  # these round a float sum
    else:
        close = got == want
        if want.dtype.kind in "iu" and case.name in ROUNDING:
            close |= np.abs(got.astype(float) - want) <= 1 + 1e-6 * np.abs(want.astype(float))
    if not close.all():
        first = tuple(map(int, np.argwhere(~close)[0]))
        raise AssertionError(
            f"{target} differs from NumPy in {np.sum(~close)} of {want.size}: "
            f"{got[first]} for {want[first]} at {first}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--targets", default=",".join(TARGETS))
    parser.add_argument("--kernels", help="all by default")
    options = parser.parse_args()
    faulthandler.enable()
    with tempfile.NamedTemporaryFile("w", prefix="tensorkit-fuzz-", suffix=".txt") as last:
        print(f"after a crash or a hang, the call is in {last.name}", flush=True)

        def log(case):
            last.seek(0)
            print(case, file=last, flush=True)
            last.truncate()
            faulthandler.dump_traceback_later(600, exit=True)
            signal.signal(signal.SIGVTALRM, lambda *_: give_up(case))
            signal.setitimer(
                signal.ITIMER_VIRTUAL, 20 if "opencl" in options.targets else 2
            )  # builds are slow

        def give_up(case):
            print(f"slow: {case}", flush=True)
            raise TooLarge

        fuzzer, faults, round_ = Fuzzer(options.seed, log=log), Counter(), 0
        names = options.kernels.split(",") if options.kernels else fuzzer.names()
        with contextlib.suppress(KeyboardInterrupt):
            while time.process_time() < options.seconds:
                for name in names:
                    if time.process_time() > options.seconds:
                        break
                    for fault in fuzzer.fuzz(name, options.targets.split(","), _share(name), round_):
                        faults[name] += 1
                        if faults[name] <= 3:
                            print(fault, flush=True)
                round_ += 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{len(names)} kernels, {round_} rounds, {time.process_time():.0f} s: {dict(fuzzer.counts)}")
    print(f"never valid: {[name for name in names if not fuzzer.valid[name]]}\nfaults: {dict(faults)}")
    return bool(faults)


def _share(name):
    """Kernels with C of their own and with attrs to get wrong deserve more of the time."""
    registry.backend("cpu")
    has_geometry = name in registry.kernels and registry.kernels[name].inputs not in (("x",), ("a", "b"))
    return (10 if (name, "cpu") in registry.binders else 4) * (3 if has_geometry else 1)


if __name__ == "__main__":
    sys.exit(main())
