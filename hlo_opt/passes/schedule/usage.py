"""The bytes that one computation holds at each step of an order, fast enough to search with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hlo_opt.passes.schedule.graph import START, Block, Graph, Program

Ints: TypeAlias = NDArray[np.intp]
Floats: TypeAlias = NDArray[np.float64]
Orders: TypeAlias = dict[Graph, Ints]
Weigh: TypeAlias = Callable[[Block], int]
"""How many bytes a block counts for."""


def ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.intp)


def places(order: Ints) -> Ints:
    """The step of each node."""
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return place


def present_orders(program: Program) -> Orders:
    return {graph: np.arange(len(graph)) for graph in program.graphs.values()}


def in_space(program: Program, space: int) -> Weigh:
    """The weights of the peak of one memory space, less the arguments, which are always there."""
    given = {block.value.buffer for block in program.entry.blocks if block.maker == START}
    return lambda block: block.size * (block.space == space and block.value.buffer not in given)


def discounted(program: Program, share: float) -> Weigh:
    """The weights of scratch memory. A result counts for a `share`: it could hold a temporary."""
    lasting = program.lasting
    return lambda b: 0 if b.space else int(b.size * share) if b.value.buffer in lasting else b.size


class Ends:
    """Finds the step at which each block dies."""

    def __init__(self, graph: Graph) -> None:
        count = len(graph)
        # Two stand-in nodes follow the real ones: the end of the computation, and its start.
        lists = [[count] if b.is_kept else b.readers or [b.maker] for b in graph.blocks]
        self._readers = ints([reader for each in lists for reader in each])
        self._firsts = np.cumsum(ints([0, *map(len, lists)]))[:-1]
        self._steps = np.zeros(count + 2, np.intp)
        self._steps[count:] = count, START

    def __call__(self, place: Ints) -> Ints:
        """`START` for a parameter that nothing reads, and one past the last step for a result."""
        self._steps[:-2] = place
        return np.maximum.reduceat(self._steps[self._readers], self._firsts)


class Meter:
    """Measures the orders of one graph."""

    def __init__(self, graph: Graph, weigh: Weigh) -> None:
        self.graph = graph
        self.weights = [0 if block.is_borrowed else weigh(block) for block in graph.blocks]
        self.gains = [sum(map(self.weights.__getitem__, made)) for made in graph.made]
        """The bytes that each node makes."""
        self.inside = np.zeros(len(graph))
        """For each caller, the most that its callees add to what they are given."""
        weighted = list(zip(graph.blocks, self.weights, strict=True))
        self.given = sum(weight for block, weight in weighted if block.maker == START)
        self.ends = Ends(graph)
        self.sizes = np.array(self.weights, float)
        self.makers = ints([block.maker for block in graph.blocks])
        self._gains = np.array(self.gains, float)
        pairs = [(n, heir) for n, (b, weight) in enumerate(weighted) if weight for heir in b.heirs]
        self._left, self._heirs = ints([n for n, _ in pairs]), ints([heir for _, heir in pairs])
        self._legacies = self.sizes[self._left]

    def need(self, node: int, dying: Iterable[int]) -> float:
        """What a running node adds to what was live before it, if these blocks die there."""
        blocks, need = self.graph.blocks, self.gains[node]
        for number in dying:
            if node in blocks[number].heirs:
                need -= self.weights[number]
        return max(need, self.inside.item(node))

    def usage(self, order: Ints, place: Ints) -> Floats:
        """The bytes in use at each step."""
        count, ends = len(order), self.ends(place)
        steps = place[self._heirs]
        inherited = np.bincount(steps, self._legacies * (ends[self._left] == steps), count)
        gains = self._gains[order]
        usage: Floats = self.held(order, ends) + np.maximum(gains - inherited, self.inside[order])
        return usage

    def held(self, order: Ints, ends: Ints) -> Floats:
        """The bytes that are live just before each step."""
        gains = self._gains[order]
        freed = np.bincount(ends + 1, self.sizes, len(order) + 2)[: len(order)]
        held: Floats = np.cumsum(gains - freed) - gains + self.given
        return held

    def peak(self, order: Ints) -> float:
        return float(self.usage(order, places(order)).max())


class Gauge:
    """Measures the orders of a whole program."""

    def __init__(self, program: Program, weigh: Weigh) -> None:
        self.program = program
        self.meters = {graph: Meter(graph, weigh) for graph in program.graphs.values()}
        self._added: dict[Graph, float] = {}

    def settle(self, order_of: Callable[[Meter], Ints]) -> float:
        """The peak, with each graph in the order that `order_of` gives or finds, callees first."""
        peak = 0.0
        for graph in self.meters:
            peak = self.leave(graph, order_of(self.enter(graph)))
        return peak

    def enter(self, graph: Graph) -> Meter:
        """The meter of a graph whose callees have all been left."""
        meter = self.meters[graph]
        for node in graph.callers:
            meter.inside[node] = max(
                self._added[each] for each in self.program.callees(graph, node)
            )
        return meter

    def leave(self, graph: Graph, order: Ints) -> float:
        """Note the order of a graph for its callers, and give its peak."""
        meter = self.meters[graph]
        peak = meter.peak(order)
        self._added[graph] = max(peak - meter.given, 0)
        return peak

    def surroundings(self) -> dict[Graph, float]:
        """For each graph, the most that its callers hold besides, all in their present orders."""
        around = {self.program.entry: 0.0}
        for graph, meter in reversed(self.meters.items()):
            if graph.callers:
                order = np.arange(len(graph))
                held = meter.held(order, meter.ends(order)) + around[graph]
                for node in graph.callers:
                    for callee in self.program.callees(graph, node):
                        besides = held[node] - self.meters[callee].given
                        around[callee] = max(around.get(callee, besides), besides)
        return around

    def peak(self, orders: Orders) -> float:
        return self.settle(lambda meter: orders[meter.graph])
