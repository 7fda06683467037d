"""Nested dicts, lists and tuples, taken apart and put together again."""

from collections import Counter, OrderedDict, defaultdict, namedtuple

import pytest

from tensorkit.core.trees import LEAF, MAX_DEPTH, flatten

Layer = namedtuple("Layer", "weight bias")


def test_a_tree_comes_back_with_its_types_and_order():
    tree = {"z": [1, (2, None)], "a": OrderedDict(k=Layer(3, 4)), "d": defaultdict(list, x=5), "e": {}}
    leaves, structure = flatten(tree)
    assert leaves == [1, 2, None, 3, 4, 5]
    assert structure.names == ["z.0", "z.1.0", "z.1.1", "a.k.weight", "a.k.bias", "d.x"]
    assert repr(structure.unflatten(iter(leaves))) == repr(tree)
    with pytest.raises(ValueError, match="has 6 leaves, got 5"):
        structure.unflatten(leaves[1:])


@pytest.mark.parametrize("leaf", [None, "text", {1, 2}, Counter(a=1), range(3)])
def test_anything_else_is_a_leaf(leaf):
    assert flatten(leaf) == ([leaf], LEAF)
    assert flatten([leaf])[0] == [leaf]
    assert LEAF.unflatten([leaf]) is leaf


def test_structures_are_equal_only_if_they_build_the_same_trees():
    trees = [0, [0], (0,), [[0]], [0, 0], (0, 0), Layer(0, 0), [], {}, {1: 0}, {1.0: 0}, {True: 0}]
    trees += [{"a": 0, "b": 0}, {"b": 0, "a": 0}, OrderedDict(a=0, b=0)]
    trees += [defaultdict(int, a=0), defaultdict(list, a=0)]
    assert len({flatten(tree)[1] for tree in trees + trees}) == len(trees)
    assert flatten({"a": [1, 2]})[1] == flatten({"a": ["x", None]})[1]


def test_cycles_and_absurd_depth_are_refused():
    loop = {"a": []}
    loop["a"] += [loop, loop]
    with pytest.raises(ValueError, match="contains itself"):
        flatten(loop)
    deep = 0
    for _ in range(MAX_DEPTH):
        deep = [deep]
    assert flatten(deep)[1].unflatten([0]) == deep
    with pytest.raises(ValueError, match="at most 100 deep"):
        flatten([deep])
