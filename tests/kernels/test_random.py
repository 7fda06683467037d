"""Random tensors: their seeds and their distributions."""

import os
import pickle

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from processes import run_python
from support import TARGETS, check_kernel, results_on

import tensorkit as tk
from tensorkit import random

DRAWS = [
    lambda **seed: random.uniform([40], **seed),
    lambda **seed: random.normal([40], **seed),
    lambda **seed: random.truncated_normal([40], **seed),
    lambda **seed: random.integers([40], 0, 9, **seed),
    lambda **seed: random.multinomial([0.0, 0.0, 0.0], 40, **seed),
    lambda **seed: random.dropout(tk.ones([40]), 0.5, **seed),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_seeds(draw, backend):
    with tk.use_backend("numpy"):
        want = draw(seed=0).tolist()
    assert draw(seed=0).tolist() == want != draw(seed=1).tolist()
    assert draw().tolist() != draw().tolist()
    generator = np.random.default_rng(0)
    assert draw(seed=generator).tolist() == want != draw(seed=generator).tolist()
    try:
        random.set_seed(0)
        assert draw().tolist() == want != draw().tolist()
    finally:
        random.set_seed(None)


def test_another_process_has_another_stream(monkeypatch):
    parent = tk.ops.random.stream.generator_of(None)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert tk.ops.random.stream.generator_of(None) is not parent


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (random.uniform, scipy.stats.uniform(2, 1)),
        (random.normal, scipy.stats.norm(2, 3)),
        (random.truncated_normal, scipy.stats.truncnorm(-2, 2, 2, 3)),
    ],
)
def test_distributions(draw, law, dtype):
    x = draw([100, 200], 2, 3, dtype, 0)
    assert (x.shape, x.dtype, draw((), 2, 3, dtype).shape, draw(0).shape) == ((100, 200), dtype, (), (0,))
    assert scipy.stats.kstest(x.numpy().ravel(), law.cdf).pvalue > 0.01


def test_uniform_never_reaches_maxval():
    assert random.uniform([20000], dtype="float16", seed=0).max() < 1
    assert random.uniform([100], 1e8, 1e8 + 8, seed=0).max() < 1e8 + 8
    assert np.isfinite(random.uniform([100], -3e38, 3e38, seed=0).numpy()).all()


def test_integers_cover_their_range():
    assert set(random.integers([5000], 0, 256, "uint8", 0).tolist()) == set(range(256))


def test_multinomial_follows_each_row():
    chances = np.array([[0.2, 0, 0.8, 0], [0, 0.5, 0.25, 0.25]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 1000
    for draws in (random.multinomial(logits, 20000, 0), random.multinomial(chances * 3, 20000, 0, True)):
        shares = tk.dense_bincount(draws, None, 4).numpy() / 20000
        assert_allclose(shares, chances, atol=0.01)
        assert_array_equal(shares == 0, chances == 0)


@pytest.mark.parametrize("shape", [(3, 5), (40, 300), (1, 9000)])
def test_multinomial_keeps_its_stream(shape, backend, rng):
    weights = rng.random(shape, np.float32)
    sums = weights.astype(float).cumsum(1)
    shares = np.random.default_rng(3).random((len(weights), 50))
    want = [np.searchsorted(row / row[-1], at, "right") for row, at in zip(sums, shares, strict=True)]
    assert_array_equal(random.multinomial(weights, 50, 3, True), want)
    for bad in (0, np.inf, np.nan, -1):
        weights[-1] = bad
        with pytest.raises(ValueError, match="each row must give finite chances"):
            random.multinomial(weights, 50, 3, True)


def test_dropout():
    y = random.dropout(np.ones((200, 100), np.uint8), 0.2, seed=0).numpy()
    assert set(y.ravel().tolist()) == {0, 1.25}
    assert abs(y.mean() - 1) < 0.01
    rows = random.dropout(np.full((50, 4), np.inf), 0.5, [None, 1], seed=0).tolist()
    assert set(map(tuple, rows)) == {(0,) * 4, (np.inf,) * 4}
    assert random.dropout([1.0, 2.0], 0).tolist() == [1, 2]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [*range(1, 18), 2049, 100_003])
def test_each_target_draws_numpys_mask(target, size):
    inputs, attrs = {"key": np.int64([-5, 2**62 + 3])}, {"shape": (size,), "rate": 0.7}
    check_kernel(target, lambda: tk.engine.run_kernel("RandomMask", inputs, attrs))


@pytest.mark.parametrize("isa", [target for target in TARGETS if target != "opencl"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_class_edges(isa, dtype, rng):
    def edges(weights):
        return results_on(
            isa, lambda: tk.engine.run_kernel("ClassEdges", {"weights": tk.from_numpy(weights)})
        )[0]

    for shape in [*((3, size) for size in range(1, 18)), (300, 400)]:
        weights = (rng.random(shape) + 0.01).astype(dtype)
        sums = weights.astype(float).cumsum(1)
        assert_array_equal(edges(weights), sums / sums[:, -1:])
    for bad in (np.inf, np.nan, -0.001):
        weights[200, 7] = bad
        with pytest.raises(ValueError, match=r"^multinomial: each row must give finite chances"):
            edges(weights)


def twin_generators(bits):
    return np.random.Generator(bits(3)), np.random.Generator(bits(3))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_are_those_of_numpys_generator(bits, dtype):
    (ours, theirs), wide = twin_generators(bits), np.promote_types(dtype, "float32")
    for size in (0, 1, 5, 300_001):  # the largest reaches every layer of the ziggurat, and its tail
        want = theirs.standard_normal(size, wide).astype(dtype)
        assert random.normal(size, dtype=dtype, seed=ours).tobytes() == want.tobytes()
        for low, high in (0, 1), (-2, 0.5):
            shares, below = theirs.random(size, wide), np.nextafter(*np.array([high, low], dtype))
            want = ((1 - shares) * low + shares * high).astype(dtype).clip(low, below)
            assert_array_equal(random.uniform(size, low, high, dtype, ours), want)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "int64"])
def test_integers_are_those_of_numpys_generator(bits, dtype):
    (ours, theirs), limits = twin_generators(bits), np.iinfo(dtype)
    for span in (1, 2, 100, 129, 255, 256, 2**15 + 1, 2**16, 2**31 + 1, 2**32 - 1, 2**32, 2**32 + 1):
        for low in (limits.min, limits.max + 1 - span) if span <= 2**limits.bits else ():
            for size in (*range(6), 3001):
                want = theirs.integers(low, low + span, size, dtype)
                assert_array_equal(
                    random.integers(size, low, low + span, dtype, ours).numpy(), want, strict=True
                )


@pytest.mark.parametrize("draw", DRAWS)
def test_a_repeated_call_goes_on_with_the_stream(draw, unseeded_after):
    generator = np.random.default_rng(4)
    want = [draw(seed=generator).tolist() for _ in range(8)]
    tk.empty_cache()
    random.set_seed(4)
    assert [draw().tolist() for _ in range(8)] == want
    assert [draw(seed=4).tolist() for _ in range(8)] == want[:1] * 8


def test_a_refused_call_draws_nothing(unseeded_after):
    for _ in range(8):
        random.multinomial(tk.tensor([1.0, 2.0]), 3, normalized=True)
    state = random.get_state()
    with pytest.raises(ValueError, match=r"^multinomial: each row"):
        random.multinomial(tk.tensor([1.0, -2.0]), 3, normalized=True)
    assert random.get_state().tolist() == state.tolist()


@pytest.fixture
def unseeded_after():
    yield
    random.set_seed(None)


@pytest.mark.parametrize("seed", [None, 5])
def test_a_state_brings_back_every_kind_of_draw(seed, unseeded_after):
    random.set_seed(seed)
    random.uniform([1])  # takes half of 64 bits
    state = random.get_state()
    want = [draw().tolist() for draw in DRAWS]
    for stored in (state, pickle.loads(pickle.dumps(state)), state.numpy(), state.tolist()):
        random.set_seed(1)
        random.set_state(stored)
        assert random.get_state().tolist() == state.tolist()
        assert [draw().tolist() for draw in DRAWS] == want


def test_a_state_of_format_1_still_loads(unseeded_after):
    high, low, step_high, step_low = 1 << 40, 2, -3, 5
    random.set_state([1, 1, high, low, step_high, step_low, 0, 0])
    bits = np.random.PCG64()
    words = {"state": high << 64 | low, "inc": step_high % 2**64 << 64 | step_low}
    bits.state = {**bits.state, "state": words}
    assert random.normal([4]).tolist() == random.normal([4], seed=np.random.Generator(bits)).tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_set_state_forks_draw_apart_unless_a_seed_was_set():
    script = """
        import tensorkit as tk
        for seed in (None, 5):
            tk.random.set_seed(seed)
            state = tk.random.get_state()
            want = tk.random.uniform([4]).tolist()
            tk.random.set_seed(1)
            tk.random.set_state(state)
            in_child(lambda: print(tk.random.uniform([4]).tolist() == want, flush=True))
    """
    assert run_python(script).split() == ["False", "True"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s.astype("float64"), "int64 vector, got float32"),
        (lambda s: s[None], r"of shape \(1, 8\)"),
        (lambda s: s[:-1], "cut off"),
        (lambda s: s[2:], "not from get_state"),
        (lambda s: np.r_[2, s[1:], 0], "format 2: upgrade"),
        (lambda s: s * [1, 1, 1, 1, 1, 0, 1, 1], "damaged"),
        (lambda s: np.r_[s[:-1], -1], "damaged"),
        (lambda s: None, ""),
    ],
)
def test_a_bad_state_changes_nothing(change, cause):
    state = random.get_state()
    with pytest.raises((TypeError, ValueError), match=f"^set_state: .*{cause}"):
        random.set_state(change(state.numpy()))
    assert random.get_state().tolist() == state.tolist()
