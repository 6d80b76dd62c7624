"""One round of recomputation in one computation: the best bargains first, down to a target."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise, takewhile
from math import inf
from typing import NamedTuple

import numpy as np

from hlo_opt.passes.schedule.graph import START
from hlo_opt.passes.schedule.remat.timeline import Edit, Timeline
from hlo_opt.passes.schedule.usage import Floats

_LONGEST_CHAIN = 24
_MOST_OPERANDS = 256
"""These two bound the work for one offer."""

_STALE = 0.7
"""An offer that has fallen below this share of the next one's worth goes back into the queue."""

_MOVE_PRICE = 1e-3
"""The share of its price that a run costs if it only takes the place of an unread one."""

_LOOK_AHEAD = 0.3
"""Steps this share of the peak below the target count too, as the next rounds will reach them."""

_NEGLIGIBLE = 1000
"""A block this many times smaller than the peak is not worth a run, unless most are like it."""


class Prices(NamedTuple):
    """For each node, what one more run of it costs."""

    operations: list[float]
    ranking: list[float]
    """Never 0: it also counts the bytes moved."""


class Offer(NamedTuple):
    """Nodes to run again in one even slot, so that a block need not be held until then."""

    worth: float
    """The memory saved, weighted by how full each step is, for the price."""
    slot: int
    nodes: list[int]
    superseded: list[int]
    """Later runs of those nodes, which the new ones replace."""


class Round:
    """Run it once. It edits the timeline."""

    def __init__(self, line: Timeline, prices: Prices, target: float, excess: float) -> None:
        """`excess` is all that there is left to save: no block is worth more than that."""
        self.line, self.prices, self.target, self.excess = line, prices, target, excess
        self.steps = 0
        self.spent = 0.0
        """The operations added."""
        self.has_changed = False
        self._peak = float(line.usage.max())
        floor = target - min(_LOOK_AHEAD * self._peak, excess - (self._peak - target))
        pressure = np.maximum(line.usage - floor, 0)
        self._area: list[float] = np.append(0, np.cumsum(pressure)).tolist()

    def run(self, allowance: float, budget: float) -> None:
        """Add at most `allowance` operations, in about `budget` steps."""
        line, queue = self.line, []
        for block, slot in self._idle_blocks():
            if self.steps > budget / 2:
                break
            if offers := self._offers(block, slot):
                queue.append((-offers[0].worth, block, slot))
        heapify(queue)
        while queue and self.steps < budget:
            rank, block, slot = heappop(queue)
            slot = self._fullest(block, slot)
            offers = self._offers(block, slot) if line.usage[slot] > self.target else []
            if offers and queue and offers[0].worth < min(-rank, -queue[0][0]) * _STALE:
                heappush(queue, (-offers[0].worth, block, slot))
            elif offers and not self._take(offers[0], allowance) and len(offers) > 1:
                self._take(offers[1], allowance)

    def _idle_blocks(self) -> Iterator[tuple[int, int]]:
        """Each block that is held unread through a slot over the target, largest first."""
        line, width = self.line, self.line.width
        over = np.append(0, np.cumsum(line.usage > self.target)).tolist()
        self.steps += 3 * len(over)
        small = min(self._peak / _NEGLIGIBLE, self.excess / 16, line.typical_weight)
        for number in takewhile(lambda each: line.weights[each] >= small, line.repeatable):
            maker = line.graph.blocks[number].maker
            for earlier, later in pairwise(sorted(line.runs[maker] + line.uses[number])):
                first, last = earlier // width + 1, later // width - 1
                if over[last] > over[first] and later % width != maker:
                    yield number, first

    def _fullest(self, block: int, slot: int) -> int:
        """The fullest slot of the idle stretch of a block that holds `slot`."""
        line, time = self.line, slot * self.line.width
        first = line.last_touch(block, time) // line.width + 1
        last = (line.next_use(block, time) or 0) // line.width & ~1
        self.steps += 60 + max(last - first, 0) // 100
        return first + int(line.usage[first:last].argmax()) if first < last else slot

    def _held(self, block: int, since: int, slot: int) -> float:
        """What it costs to hold a block from the time `since` to a slot."""
        area = self._area[slot] - self._area[min(since // self.line.width + 1, slot)]
        return self.line.weights[block] * area

    def _offers(self, block: int, idle: int) -> list[Offer]:
        """The best bargain for the block's next read, and then the one that saves most.

        Whatever the new run needs is held longer, or else run again too, dearest first.
        """
        line, width = self.line, self.line.width
        use = line.next_use(block, idle * width)
        node = line.graph.blocks[block].maker
        if use is None or not line.may_run(node, (slot := use // width & ~1) * width + node):
            return []
        touched = line.last_touch(block, use)
        saved = self._held(block, touched, slot) * min(self.excess / line.weights[block], 1)
        is_move = touched == line.last_run(block, use) and len(line.graph.made[node]) == 1
        price = self.prices.ranking[node] * (_MOVE_PRICE if is_move else 1)
        nodes = [node]
        superseded: list[int] = []
        wanted: list[tuple[float, int]] = []
        seen: set[int] = set()
        fixed = 0.0
        found: list[tuple[float, Offer]] = []
        while len(nodes) <= _LONGEST_CHAIN and fixed < saved:
            fixed += self._want(node, slot, wanted, seen)
            if (net := saved - fixed + sum(cost for cost, _ in wanted)) > 0:
                found.append((net, Offer(net / price, slot, nodes.copy(), superseded.copy())))
            while wanted and line.graph.blocks[wanted[0][1]].maker in nodes:
                heappop(wanted)
            if not wanted:
                break
            operand = heappop(wanted)[1]
            nodes.append(node := line.graph.blocks[operand].maker)
            rerun = next((time for time in line.runs[node] if time // width > slot), None)
            cost = self._held(operand, slot * width, rerun // width) if rerun else inf
            if rerun and cost < saved / 8:  # Bringing a later run forward adds no work.
                superseded.append(rerun)
                fixed += cost
            else:
                price += self.prices.ranking[node]
        if not found:
            return []
        best, largest = max(found, key=lambda f: f[1].worth)[1], max(found)[1]
        return [best] if best is largest else [best, largest]

    def _want(self, node: int, slot: int, wanted: list[tuple[float, int]], seen: set[int]) -> float:
        """Queue the operands that could be run again too; give the cost of holding the others."""
        line, time = self.line, slot * self.line.width + node
        operands = line.rules.reads[node]
        if len(operands) > _MOST_OPERANDS:
            return inf
        self.steps += 60 + 30 * len(operands)
        fixed = 0.0
        for block in operands:
            if not line.may_read(block, time):
                return inf
            if block in seen or not line.weights[block] or line.next_use(block, time) is not None:
                continue
            seen.add(block)
            cost = self._held(block, line.last_touch(block, time), slot)
            maker = line.graph.blocks[block].maker
            if cost and maker != START and line.may_run(maker, time):
                heappush(wanted, (-cost, block))
            else:
                fixed += cost
        return fixed

    def _take(self, offer: Offer, allowance: float) -> bool:
        """Make the change if it lowers what is over the target and makes no new peak."""
        line, edit = self.line, Edit(self.line)
        times = [offer.slot * line.width + node for node in sorted(offer.nodes)]
        times = [time for time in times if time not in line.runs[time % line.width]]
        for time in times:
            edit.add(time)
        for time in offer.superseded:
            edit.remove(time)
        for time in reversed(times):
            for run in line.runs[time % line.width].copy():
                if line.is_dead(run):
                    edit.remove(run)
        if not edit.added:
            edit.undo()
            return False
        operations = self.prices.operations
        cost = sum(operations[time % line.width] for time in edit.added)
        cost -= sum(operations[time % line.width] for time in edit.removed)
        old, new = edit.preview()
        self.steps += 300 + 200 * (len(edit.added) + len(edit.removed)) + len(old) // 6
        is_lower = new.max() <= self._peak and self._over(new) < self._over(old)
        if is_lower and self.spent + cost <= allowance:
            edit.keep()
            self.spent += cost
            self.has_changed = True
            return True
        edit.undo()
        return False

    def _over(self, usage: Floats) -> float:
        excess = np.maximum(usage - self.target, 0)
        return float((excess * excess).sum())
