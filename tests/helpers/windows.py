"""Random window geometries for the pooling and dilation tests."""

from hypothesis import strategies as st


@st.composite
def windows(draw, rank, longest=40, most_taps=6):
    """A shape, and the window sizes, strides, padding and dilations of a call that is valid on it."""
    limits = [5, 9, longest][-rank:]
    sizes = [draw(st.integers(1, limit)) for limit in limits]
    taps = [draw(st.integers(1, limit)) for limit in [3, most_taps, most_taps][-rank:]]
    strides = [draw(st.sampled_from([1, 1, 2, 3, 5])) for _ in limits]
    dilations = [draw(st.sampled_from([1, 1, 1, 2, 3])) for _ in limits]
    pad = "same"
    if draw(st.booleans()):
        befores = [draw(st.integers(0, 3)) for _ in limits]
        missing = [
            (k - 1) * d + 1 - n - b for n, k, d, b in zip(sizes, taps, dilations, befores, strict=True)
        ]
        pairs = [[b, max(m, draw(st.integers(0, 3)))] for b, m in zip(befores, missing, strict=True)]
        pad = [[0, 0], *pairs, [0, 0]]
    shape = (draw(st.integers(1, 2)), *sizes, draw(st.sampled_from([1, 2, 3, 4, 5, 8, 17, 40])))
    return shape, taps, strides, pad, dilations
