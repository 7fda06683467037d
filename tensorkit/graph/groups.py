"""Deciding which formulas and reductions share a kernel.

Every node has a level. A value passes from one group to another only upwards, so groups on one level can be
joined with no risk of a cycle. A node outside all groups counts as later than the groups on its level.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable

from tensorkit.geometry.op_table import DIVISIONS, ROWS
from tensorkit.graph import nodes as kinds
from tensorkit.graph.fusible import Domain, call_of, domain_of, squeezed, view_of
from tensorkit.graph.nodes import Node
from tensorkit.graph.simplify import Dataflow

_SMALL = 4096  # elements, at which a launch costs as much as the work
_LONGEST_VIEW_CHAIN = 4
# A formula this cheap is computed again wherever it is needed, rather than stored.
_CHEAP_COST, _CHEAP_LOADS = 5, 2
_HOISTED_FROM = 1 << 16  # elements, for which one more step costs the CPU as much as a launch


class Group:
    __slots__ = ("domain", "level", "parent")

    def __init__(self, domain: Domain, level: int) -> None:
        self.domain, self.level, self.parent = domain, level, self

    def root(self) -> Group:
        group = self
        while group.parent is not group:
            group.parent = group = group.parent.parent
        return group


class Grouping:
    """`costs` has the nodes that any kernel may take in: views and cheap formulas."""

    def __init__(self, flow: Dataflow) -> None:
        self.domains = {node: domain for node in flow.nodes if (domain := domain_of(node))}
        for node, domain in list(self.domains.items()):
            if domain.parts and node.kind is not kinds.PARTS:
                del self.domains[node]
        self.costs: dict[Node, int] = {}
        self._groups: dict[Node, Group] = {}
        self._levels: dict[Node, int] = {}
        self._outputs = set(flow.outputs)
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in flow.nodes:
            for source in dict.fromkeys(node.inputs):
                self._readers[source].append(node)
            self._place_early(node)
        self._sink(flow.nodes)
        self._join_siblings()
        self._find_cheap(flow.nodes)

    def group(self, node: Node) -> Group | None:
        group = self._groups.get(node)
        return group and group.root()

    def level(self, node: Node) -> int:
        return self._groups[node].level if node in self._groups else self._levels[node]

    def _place_early(self, node: Node) -> None:
        """Put a node with its latest inputs, or else in a group of its own."""
        latest = max(map(self.level, node.inputs), default=0)
        if node not in self.domains:
            self._levels[node] = latest
            return
        edges = [(node, at) for at, x in enumerate(node.inputs) if self.level(x) == latest]
        groups = [self.group(node.inputs[at]) for _, at in edges]
        if not (joined := self._join(self.domains[node], groups, edges)):
            # Smaller work comes in between, so that waiting for a scalar does not split a large kernel.
            size = max(node.spec.size, node.seen[0].size)
            step = 1 if size == 1 else 8 if size <= _SMALL else 64
            joined = Group(self.domains[node], (latest // step + 1) * step)
        self._groups[node] = joined

    def _join(
        self, domain: Domain, groups: Iterable[Group | None], edges: list[tuple[Node, int]]
    ) -> Group | None:
        """Make one of some groups on a level, if it can serve `domain` and hold these edges."""
        found: list[Group] = []
        for group in groups:
            if group is None or (joined := domain.joined(group.domain)) is None:
                return None
            found.append(group)
            domain = joined
        if not all(_stays_in_kernel(reader, at, domain) for reader, at in edges):
            return None
        for group in found:
            group.parent = found[0]
        found[0].domain = domain
        return found[0]

    def _sink(self, nodes: list[Node]) -> None:
        """Move a formula that only later groups use to the first of them, unless that stores more."""
        movable: set[Node] = set()  # with all that leads to them in their group
        for node in nodes:
            if self._is_free(node) and len(self._readers[node]) == 1:
                own = self.group(node)
                if all(x in movable or self.group(x) is not own for x in node.inputs):
                    movable.add(node)
        for node in reversed(nodes):
            if not self._is_free(node):
                continue
            own, readers = self.group(node), self._readers[node]
            level = min(map(self.level, readers))
            if level == self.level(node):
                continue
            left = {x for x in node.inputs if self.group(x) is own and x not in movable}
            if sum(not self._leaves_group(x) for x in left) <= 1:
                first = [reader for reader in readers if self.level(reader) == level]
                edges = [(reader, at) for reader in first for at, x in enumerate(reader.inputs) if x is node]
                if joined := self._join(self.domains[node], map(self.group, first), edges):
                    self._groups[node] = joined

    def _is_free(self, node: Node) -> bool:
        """Whether it is a formula that only other fused nodes read."""
        if node not in self.domains or self.domains[node].kept is not None or node in self._outputs:
            return False
        return all(reader in self.domains for reader in self._readers[node])

    def _leaves_group(self, node: Node) -> bool:
        own = self.group(node)
        return node in self._outputs or any(self.group(reader) is not own for reader in self._readers[node])

    def _join_siblings(self) -> None:
        """Join the groups that read the same large input, and the small ones of one shape."""
        first: dict[object, Group] = {}
        for node, domain in self.domains.items():
            for source, seen in zip(node.inputs, node.seen, strict=True):
                if seen.size < node.spec.size or self.group(source) is (group := self._groups[node].root()):
                    continue
                key = (group.level, domain.shape, source if seen.size > _SMALL else None)
                other = first.setdefault(key, group).root()
                if other is not group:
                    self._join(domain, [other, group], [])

    def _find_cheap(self, nodes: list[Node]) -> None:
        chains: dict[Node, int] = {}
        for node in nodes:
            if (
                view_of(node)
                and (length := 1 + sum(chains.get(x, 0) for x in node.inputs)) <= _LONGEST_VIEW_CHAIN
            ):
                chains[node] = length
        stored = set(self._outputs)
        for node in reversed(nodes):
            if node not in self.domains and (node not in chains or node in stored):
                stored.update(node.inputs)
            elif node in self.domains and _hoists(node, self.domains[node]):
                stored.update(x for x in node.inputs if _is_small_beside(x, node))
        loads: dict[Node, int] = {}
        leaves_group = functools.cache(self._leaves_group)  # a node may have thousands of readers
        for node in nodes:
            xs = [x for x in node.inputs if not _is_small_beside(x, node) or x in self.costs]
            cost = sum(self.costs.get(x, 0) for x in xs)
            count = sum(loads.get(x, 1) for x in set(xs))
            if node in chains:
                self.costs[node], loads[node] = cost, count if xs else 0
            elif node in self.domains and self.domains[node].kept is None and node not in stored:
                cost += _cost(node)
                at_hand = all(x in self.costs or x not in self.domains or leaves_group(x) for x in xs)
                if at_hand and cost <= _CHEAP_COST and count <= _CHEAP_LOADS:
                    self.costs[node], loads[node] = cost, count


def _hoists(node: Node, domain: Domain) -> bool:
    """Whether what it broadcasts is worth computing once. A GPU hides the repeats behind its loads."""
    return domain.backend == "cpu" and node.spec.size >= _HOISTED_FROM


def _is_small_beside(x: Node, reader: Node) -> bool:
    return 8 * x.spec.size <= reader.spec.size


def _cost(node: Node) -> int:
    name = call_of(node).kernel.name
    return 3 if name in DIVISIONS else 1 if name == "Cast" or ROWS[name].cost == 1 else _CHEAP_COST + 1


def _stays_in_kernel(reader: Node, at: int, domain: Domain) -> bool:
    """Whether each element of a reader takes that input at its own place, or at its own row."""
    source, seen = reader.inputs[at], reader.seen[at].shape
    if source.kind is kinds.PARTS or squeezed(seen) != squeezed(source.spec.shape):
        return False
    if source.spec.size >= reader.spec.size:
        return True
    shape = reader.spec.shape
    padded = (1,) * (len(shape) - len(seen)) + seen
    sizes = tuple(own for own, size in zip(padded, shape, strict=True) if size != 1)
    if domain.kept is None or domain.parts or squeezed(shape) != domain.shape:
        return False
    return sizes == domain.shape[: domain.kept] + (1,) * (len(sizes) - domain.kept)
