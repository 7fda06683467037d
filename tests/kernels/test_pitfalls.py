"""Small inputs on which similar libraries go wrong, with the right results, on every backend."""

import numpy as np
import pytest
from support import random_array

import tensorkit as tk
from tensorkit.image import resize_bilinear, transform

pytestmark = pytest.mark.usefixtures("backend")
NAN, INF = np.nan, np.inf


def row(*values, dtype="float32"):
    return np.array(values, dtype).reshape(1, -1, 1)


def shift(s):
    return np.float32([1, 0, s, 0, 1, 0, 0, 0])


def is_row(y, *expected, rtol=1e-6):
    np.testing.assert_allclose(y.numpy().ravel(), expected, rtol=rtol)


HEADLINE = {
    "resize": lambda x: resize_bilinear(x, (7, 9), half_pixel_centers=True),
    "nearest": lambda x: tk.image.resize_nearest_neighbor(x, (7, 9)),
    "transform": lambda x: transform(x, [0.9, 0.1, 0.3, -0.1, 1.1, 0.2, 0.01, 0], "bilinear"),
    "dilation": lambda x: tk.dilation2d(x, np.arange(18, dtype="float32").reshape(2, 3, 3) / 9, 1, "same"),
    "avg_pool3d": lambda x: tk.avg_pool3d(x, 2, 1, "same"),
    "max_pool": lambda x: tk.max_pool(x, 2, 1, "same"),
}
each_op = pytest.mark.parametrize("op", HEADLINE.values(), ids=HEADLINE)


class TestGradients:
    def test_every_image_of_a_batch_is_warped_by_its_own_matrix(self, rng):
        x, matrices = random_array(rng, (3, 4, 5, 2)), np.stack([shift(s) for s in (0, 1, 2)])
        y = transform(x, matrices).numpy()
        for s in range(3):
            np.testing.assert_array_equal(y[s, :, : 5 - s], x[s, :, s:])

    def test_half_pixel_resize(self):
        gradient = tk.grad(lambda x: resize_bilinear(x, (4, 4), half_pixel_centers=True))
        is_row(gradient(np.ones((2, 2, 1))), 4, 4, 4, 4)
        assert gradient(row(1, 2)).tolist() == [[[8], [8]]]

    def test_pooling_leaves_padding_out_both_ways(self):
        for pool, x in ((tk.avg_pool, row(1, 2, 3)), (tk.avg_pool3d, row(1, 2, 3)[None])):
            y, dx = tk.value_and_grad(lambda x, pool=pool: pool(x, 2, 2, "same"))(x)
            is_row(y, 1.5, 3)
            is_row(dx, 0.5, 0.5, 1)

    def test_the_image_gradient_is_the_transpose_not_the_inverse_warp(self):
        is_row(tk.grad(lambda x: transform(x, shift(1), fill_mode="nearest"))(row(1, 2, 3)), 0, 1, 2)
        singular = np.float32([0, 0, 1, 0, 0, 0, 0, 0])
        is_row(tk.grad(lambda x: transform(x, singular, "bilinear"))(row(1, 2, 3)), 0, 3, 0)

    def test_the_gradient_of_a_shift(self):
        dm = tk.grad(lambda m: transform(row(10, 20, 30, 40), m, "bilinear", "nearest"))(shift(0.25))
        assert dm.numpy()[2] == pytest.approx(30)

    def test_a_tie_goes_to_the_first_tap(self):
        is_row(tk.grad(lambda x: tk.dilation2d(x, row(0, 0, 0), 1, "valid"))(row(5, 5, 5)), 1, 0, 0)

    def test_the_winner_is_that_of_the_rounded_sum(self):
        is_row(tk.grad(lambda x: tk.dilation2d(x, row(1e8, 1e8), 1, "valid"))(row(1, 2)), 1, 0)


class TestConventions:
    def test_the_three_resize_modes(self):
        is_row(resize_bilinear(row(0, 4), (1, 4)), 0, 2, 4, 4)
        is_row(resize_bilinear(row(0, 4), (1, 4), half_pixel_centers=True), 0, 1, 3, 4)
        is_row(resize_bilinear(row(0, 4), (1, 4), align_corners=True), 0, 4 / 3, 8 / 3, 4)

    def test_plain_bilinear_aliases_and_resize_does_not(self):
        x = row(255, 0, 0, 255, 255, 0, 0, 255)
        is_row(resize_bilinear(x, (1, 2), half_pixel_centers=True), 0, 0)
        is_row(tk.image.resize(x, (1, 2)), 118.39, 118.39, rtol=1e-4)

    def test_dilation_adds_the_filter_unmirrored(self):
        is_row(tk.dilation2d(row(0, 0, 9, 0, 0), row(1, 2, 3), 1, "same"), 3, 12, 11, 10, 2)

    def test_nearest_at_minus_a_half_reads_pixel_0(self):
        is_row(transform(row(7, 8), shift(-0.5)), 7, 8)

    def test_wrap_jumps_at_the_seam(self):
        is_row(transform(row(10, 20, 30), shift(0.5), "bilinear", "wrap"), 15, 25, 10)


class TestNumbers:
    @pytest.mark.parametrize("channels", [1, 3, 9])
    def test_a_tap_of_weight_0_adds_nothing(self, channels):
        x = np.tile(row(1, INF, 3), (3, 11, channels))
        x[1] = -INF
        np.testing.assert_array_equal(resize_bilinear(x, x.shape[:2]).numpy(), x)
        np.testing.assert_array_equal(resize_bilinear(x, (1, 11)).numpy(), x[:1, ::3])
        np.testing.assert_array_equal(tk.grad(lambda x: resize_bilinear(x, x.shape[:2]))(x, x).numpy(), x)
        np.testing.assert_array_equal(tk.grad(lambda x: transform(x, shift(0), "bilinear"))(x, x).numpy(), x)
        is_row(transform(row(1, 2, 3), shift(0), "bilinear", fill_value=NAN), 1, 2, 3)

    def test_a_maximum_starts_from_minus_infinity(self):
        is_row(tk.dilation2d(row(-1e20, -1e20), row(0, 0), 1, "same"), -1e20, -1e20)
        is_row(tk.dilation2d(row(-INF, -INF), row(0, 0), 1, "same"), -INF, -INF)

    @pytest.mark.parametrize("second", [0, 1e-9])
    def test_nan_wins_wherever_it_sits(self, second):
        is_row(tk.dilation2d(row(1, NAN, 3, 0), row(0, second), 1, "valid"), NAN, NAN, 3)

    def test_no_running_sums(self):
        is_row(tk.avg_pool(row(1, NAN, 1, 1, 1), (1, 3), 1, "valid"), NAN, NAN, 1)
        is_row(tk.avg_pool(row(1, 1e20, 1, 1, 1), (1, 3), 1, "valid"), 1e20 / 3, 1e20 / 3, 1)

    def test_long_sums_keep_their_digits(self):
        x = tk.tensor(np.full((256, 256, 256, 1), 0.1, "float32"))
        assert tk.mean(x).item() == pytest.approx(0.1, abs=1e-6)
        assert tk.avg_pool3d(x, 256, 1, "valid").item() == pytest.approx(0.1, abs=1e-6)

    def test_integers_round_and_saturate(self):
        x = row(0, 255, dtype="uint8")
        assert transform(x, shift(0.25), "bilinear", dtype="uint8").numpy()[0, 0, 0] == 64
        assert resize_bilinear(x, (1, 8), dtype="uint8").numpy()[0, 1, 0] == 64
        is_row(tk.dilation2d(row(250, dtype="uint8"), row(10, dtype="uint8"), 1, "same"), 255)
        is_row(resize_bilinear(row(-5, 300, NAN, INF, 2.5), (1, 5), dtype="uint8"), 0, 255, 0, 255, 2)

    def test_resize_positions_are_exact_on_a_long_row(self):
        x = np.arange(100_000) % 2
        positions = np.clip((np.arange(99_991) + 0.5) * 100_000 / 99_991 - 0.5, 0, 99_999)
        y = resize_bilinear(row(*x), (1, 99_991), half_pixel_centers=True)
        np.testing.assert_allclose(y.numpy().ravel(), np.interp(positions, np.arange(100_000), x), atol=1e-6)

    @pytest.mark.parametrize("fill_mode", ["constant", "reflect", "wrap", "nearest"])
    @pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
    def test_wild_coordinates_stay_inside(self, interpolation, fill_mode):
        x = np.full((5, 19, 3), 2, "float32")

        def warp(x, m):
            return transform(x, m, interpolation, fill_mode, 7)

        for entry in range(8):
            for value in (NAN, INF, -INF, 1e30, -1e30, -1):
                matrix = shift(0)
                matrix[entry] = value
                y, (dx, _) = tk.value_and_grads(warp)([x, matrix])
                assert ((y.numpy() > 1.999) & (y.numpy() < 7.001)).all()
                assert dx.numpy().sum() <= x.size + 0.01
        assert warp(x, [1, 0, 0, 0, 1, 0, -1, 0]).numpy()[0, 1, 0] == 7  # a denominator of zero


def unaligned(a):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


class TestInputs:
    @each_op
    def test_any_layout_gives_the_result_of_a_plain_copy(self, rng, op):
        a = random_array(rng, (3, 4, 5, 3))
        frozen = a.copy()
        frozen.flags.writeable = False
        odd_strides = np.lib.stride_tricks.as_strided(a, (1, 4, 5, 3), (-(2**40), *a.strides[1:]))
        big_endian = random_array(rng, a.shape, "uint16").astype(">u2")
        for x in (
            a[..., ::-1],
            a.T,
            np.broadcast_to(a[0], a.shape),
            frozen,
            unaligned(a),
            big_endian,
            odd_strides,
        ):
            plain = np.array(x.tolist(), x.dtype.newbyteorder("="))
            np.testing.assert_array_equal(op(x).numpy(), op(plain).numpy())

    def test_editing_the_source_leaves_the_gradient(self):
        source = np.float32([2])

        def square_then_edit(x):
            y = x * x + x * source
            source[0] = 100
            return y

        is_row(tk.grad(square_then_edit)(source), 4 + 2)

    @each_op
    def test_an_empty_batch_gives_an_empty_result(self, op):
        x = np.zeros((0, 2, 4, 5, 3) if op is HEADLINE["avg_pool3d"] else (0, 4, 5, 3), "float32")
        y, dx = tk.value_and_grad(op)(x)
        assert (y.shape[0], y.ndim, dx.shape) == (0, x.ndim, x.shape)

    def test_impossible_requests_are_refused(self):
        with pytest.raises(ValueError, match="height and width of images must be at least 1"):
            resize_bilinear(np.zeros((1, 0, 4, 1)), (2, 2))
        with pytest.raises(ValueError, match="a window of 5 does not fit an axis of 3"):
            tk.avg_pool(row(1, 2, 3), (1, 5), 1, "valid")
        with pytest.raises(ValueError, match="fill_mode must be one of"):
            transform(row(1), shift(0), fill_mode="reflct")

    @pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
    def test_a_wide_identity_warp(self, rng, interpolation):
        x = random_array(rng, (2, 40_000, 1))
        np.testing.assert_array_equal(transform(x, shift(0), interpolation).numpy(), x)
