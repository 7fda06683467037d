import copy
import pickle

import numpy as np
import pytest

import tensorkit as tk

# tk.Variable([1.5, -2.0]) as format 1 pickles it. Every later release must open these bytes.
STORED = (
    b"\x80\x04\x95m\x00\x00\x00\x00\x00\x00\x00\x8c\x12tensorkit.variable\x94\x8c\x08Va"
    b"riable\x94\x93\x94\x8c\ttensorkit\x94\x8c\x0f_restore_tens"
    b"or\x94\x93\x94(K\x01\x8c\x07float32\x94K\x02\x85\x94\x8c\x03cpu\x94C\x08\x00\x00\xc0?\x00\x00"
    b"\x00\xc0\x94t\x94R\x94\x85\x94R\x94."
)


def test_assigning_changes_nothing_that_was_made_before(backend):
    source = np.array([1, 2], "float32")
    w = tk.Variable(source)
    made = [w.numpy(), tk.reshape(w, (2,)), tk.cast(w, "float32"), w.to(w.device), tk.stop_gradient(w), w[:]]
    assert w.assign(source) is w
    source[:] = 9
    assert w.tolist() == [1, 2]
    w.assign([3, 4])
    assert w.tolist() == [3, 4]
    assert [x.tolist() for x in made] == [[1, 2]] * len(made)


def test_assigning_keeps_the_dtype_and_the_device(backend):
    w = tk.Variable([0.0], "float64")
    device = w.device
    for values in ([0.1], np.array([0.1]), tk.from_numpy(np.array([0.1])), tk.Variable([0.1], "float64")):
        assert w.assign([0]).assign(values).tolist() == [0.1]
        assert (w.dtype, w.device) == ("float64", device)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, 2, 3], "shape"),
        (1, "shape"),
        ([0.5, 1], "cannot hold"),
        ([1, 2**40], "do not fit"),
        (["a", "b"], "numbers"),
    ],
)
def test_bad_values_are_refused_and_the_old_ones_stay(values, cause):
    w = tk.Variable([1, 2])
    with pytest.raises((ValueError, TypeError), match=f"^assign: .*{cause}"):
        w.assign(values)
    assert w.tolist() == [1, 2]


def test_augmented_assignment_is_in_place():
    w = same = tk.Variable([2.0])
    w += 4
    w -= 1
    w *= 3
    w /= 5
    assert (w is same, w.tolist()) == (True, [3])


def test_augmented_assignment_is_refused_in_a_model():
    w = tk.Variable(1.0)

    def loss():
        total = w
        total += 1
        return total

    with pytest.raises(ValueError, match="gradient is being taken"):
        tk.train.SGD([w]).minimize(loss)
    assert w.item() == 1


def test_the_gradient_uses_the_values_that_the_forward_pass_saw():
    w = tk.Variable(3.0)

    def loss():
        y = w * w
        w.assign(100.0)
        return y

    assert tk.train.SGD([w]).compute_gradients(loss)[1]["0"].item() == 6


def test_a_snapshot_is_followed_only_in_the_gradient_that_took_it():
    w, kept = tk.Variable(3.0), []
    optimizer = tk.train.SGD([w])

    def loss():
        kept.append(tk.cast(w, "float32"))
        return kept[0] * w

    assert [optimizer.compute_gradients(loss)[1]["0"].item() for _ in range(2)] == [6, 3]


def test_second_gradients_pass_through_saved_variables():
    w = tk.Variable(3.0)
    penalty = tk.train.SGD([w]).compute_gradients(lambda: tk.grad(lambda x: x * w * w)(1.0))
    assert (penalty[0].item(), penalty[1]["0"].item()) == (9, 6)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_copies_are_variables_of_their_own(backend, duplicate):
    w = tk.Variable([0.1, 2.0], "float64")
    twin = duplicate(w)
    w.assign([0, 0])
    assert (type(twin), twin.tolist(), twin.device) == (tk.Variable, [0.1, 2.0], w.device)


def test_a_stored_pickle_still_opens():
    assert repr(pickle.loads(STORED)) == "Variable([ 1.5, -2. ], dtype=float32)"
