"""List scheduling from the end: a done as late as it can be, its start once it has had its time.

The nodes that are not placed yet are taken to run in the given order. The last of them is always
ready and fits, and any other is placed only if the rest still fits without it. So the memory limit
holds by construction, and no order is ever tried again.
"""

from __future__ import annotations

from collections import Counter, deque
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

import numpy as np

from hlo_opt.passes.schedule.graph import Graph
from hlo_opt.passes.schedule.overlap.durations import Timing, Transfer
from hlo_opt.passes.schedule.usage import Floats, Meter

_FARTHEST = 5000
"""Under a limit, no node is put off by more steps than this, as checking costs that many."""

_REFUSALS = 4
"""How often a node that does not fit is offered again."""


class Room:
    """The limit of one memory space, and the usage of the steps that are still to be placed."""

    def __init__(self, meter: Meter, limit: float) -> None:
        self._meter, self._blocks = meter, meter.graph.blocks
        order = np.arange(len(meter.graph))
        self._usage = meter.usage(order, order)
        self._limit = max(limit, self._usage.max())
        self._live = [block.is_kept for block in self._blocks]
        self._held = sum(w for w, is_live in zip(meter.weights, self._live, strict=True) if is_live)

    def _effect(self, node: int) -> tuple[list[int], int]:
        """The blocks that would die at `node`, and the bytes that would be live before it."""
        graph, weights = self._meter.graph, self._meter.weights
        dying = [number for number in graph.read[node] if not self._live[number]]
        made = sum(weights[number] for number in graph.made[node] if self._live[number])
        return dying, self._held - made + sum(weights[number] for number in dying)

    def _without(self, node: int, last: int, dying: list[int], held: int) -> Floats:
        """The usage of the steps from `node` to `last` once the node has moved behind them."""
        weights = self._meter.weights
        usage = self._usage[node : last + 1] + (held - self._held - sum(weights[n] for n in dying))
        for number in dying:
            usage[self._blocks[number].readers[-1] - node :] += weights[number]
        usage[0] = -inf
        return usage

    def fits(self, node: int, last: int) -> bool:
        if last - node > _FARTHEST:
            return False
        dying, held = self._effect(node)
        own = held + self._meter.need(node, dying)
        return bool(max(own, self._without(node, last, dying, held).max()) <= self._limit)

    def place(self, node: int, last: int) -> None:
        dying, held = self._effect(node)
        if node != last:
            self._usage[node : last + 1] = self._without(node, last, dying, held)
        self._held = held
        for number in dying:
            self._live[number] = True


class Policy(NamedTuple):
    """How to choose among the transfers of one channel."""

    most_open: int
    """How many may be under way, unless the given order has more."""
    by_input: bool
    """Whether they go in the order in which their operands are made, or else as given."""


class Backwards:
    """One run of the scheduler. Its clock counts from the end."""

    def __init__(self, graph: Graph, timing: Timing, rooms: list[Room], policy: Policy) -> None:
        self._graph, self._timing, self._rooms, self._policy = graph, timing, rooms, policy
        self._waiting = [len(later) for later in graph.after]
        self._placed: dict[int, None] = {}
        self._last = len(graph) - 1
        self._clock = 0.0
        self._starts = {transfer.start for transfer in timing.transfers.values()}
        # Heaps of negated ranks and nodes, so that the latest comes first.
        self._work: list[tuple[int, int]] = []
        self._dones: dict[str, list[tuple[int, int]]] = {
            t.channel: [] for t in timing.transfers.values()
        }
        self._open: dict[str, deque[tuple[float, int]]] = {each: deque() for each in self._dones}
        """For each channel, the starts to come, each with the clock at which it is due."""
        self._due: dict[int, float] = {}
        self._refused: list[int] = []
        self._refusals: Counter[int] = Counter()

    def order(self) -> list[int]:
        for node, count in enumerate(self._waiting):
            if not count:
                self._offer(node)
        while self._last >= 0:
            self._place(self._next())
        return list(reversed(self._placed))

    def _offer(self, node: int) -> None:
        if transfer := self._timing.transfers.get(node):
            inputs = self._graph.before[transfer.start] if self._policy.by_input else ()
            heappush(self._dones[transfer.channel], (-max(inputs, default=0), -node))
        elif node not in self._starts:
            heappush(self._work, (0, -node))

    def _fits(self, node: int) -> bool:
        return node == self._last or all(room.fits(node, self._last) for room in self._rooms)

    def _next(self) -> int:
        for queue in self._open.values():
            while queue and queue[0][1] in self._placed:
                queue.popleft()
        heads = sorted(queue[0] for queue in self._open.values() if queue)
        starts = [(due, node) for due, node in heads if not self._waiting[node]]
        for due, node in starts:
            if due <= self._clock and self._fits(node):
                return node
        heaps = [
            h for name, h in self._dones.items() if len(self._open[name]) < self._policy.most_open
        ]
        for heap in (*heaps, self._work):
            while heap:
                node = -heappop(heap)[1]
                if node not in self._placed:
                    if self._fits(node):
                        return node
                    self._refusals[node] += 1
                    self._refused += [node] * (self._refusals[node] < _REFUSALS)
        if self._last in self._starts or self._last in self._timing.transfers:
            return next((node for _, node in starts if self._fits(node)), self._last)
        return self._last

    def _place(self, node: int) -> None:
        for room in self._rooms:
            room.place(node, self._last)
        self._placed[node] = None
        while self._last in self._placed:
            self._last -= 1
        self._clock += self._timing.seconds[node]
        if transfer := self._timing.transfers.get(node):
            self._begin(transfer)
        elif node in self._starts:
            self._clock = max(self._clock, self._due[node])
            while self._refused:
                self._offer(self._refused.pop())
        for earlier in self._graph.before[node]:
            self._waiting[earlier] -= 1
            if not self._waiting[earlier]:
                self._offer(earlier)

    def _begin(self, transfer: Transfer) -> None:
        queue = self._open[transfer.channel]
        due = max(self._clock, queue[-1][0] if queue else 0) + transfer.seconds
        self._due[transfer.start] = due
        queue.append((due, transfer.start))
