"""Order each computation so that the module needs as little memory as can be found.

The search starts from the present order and XLA's list, depth-first and post-order schedules. It
is exact on small computations, and elsewhere moves subgraphs past the peak along minimum cuts.
No memory space's peak gets higher than it was, and nor does the scratch memory. Side effects keep
their sequence, and every read stays ahead of the update that overwrites its buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush
from random import Random
from typing import Annotated, Literal

import numpy as np

from hlo_opt.ir import Module
from hlo_opt.passes.schedule.arena import Arena
from hlo_opt.passes.schedule.checkpoint import Checkpoint
from hlo_opt.passes.schedule.graph import Program
from hlo_opt.passes.schedule.search import lower_peak, shrink_arena
from hlo_opt.passes.schedule.usage import (
    Gauge,
    Ints,
    Meter,
    Orders,
    discounted,
    in_space,
    present_orders,
)
from hlo_opt.passes.spec import between
from hlo_opt.passes.stage import Stage

_STEPS_PER_NODE = 10_000
_LEAST_STEPS, _MOST_STEPS = 300_000, 10_000_000
"""The budget of one search for a peak."""

_QUICK = 0.3
"""The effort for scheduling as a part of another pass."""

_ARENA_SHARE = 2.5
"""The budget of the search for a small arena, over that of one for a peak."""

_MOST_SPACES = 4
"""How many memory spaces get a search of their own."""


def run(
    module: Module,
    *,
    minimize: Annotated[
        Literal["scratch", "peak"],
        "what an allocator like XLA's adds to the arguments and results, or the most live bytes",
    ] = "scratch",
    effort: Annotated[float, "scales the number of search steps", between(0, 1000)] = 1.0,
) -> bool:
    before, was_scheduled = Checkpoint(module), module.is_scheduled
    module.is_scheduled = True
    after = schedule(before, Stage(), for_scratch=minimize == "scratch", effort=effort)
    return after is not before or not was_scheduled


def ensure_schedule(module: Module, stage: Stage) -> Checkpoint:
    """Give a module that has no schedule a quick one."""
    if module.is_scheduled:
        return Checkpoint(module)
    module.is_scheduled = True
    return schedule(Checkpoint(module), stage)


def schedule(
    before: Checkpoint, stage: Stage, *, for_scratch: bool = False, effort: float = _QUICK
) -> Checkpoint:
    """Reorder the computations, and give the module as it then is: `before` if none changed."""
    program = Program(before.flow)
    if all(graph.is_chain for graph in program.graphs.values()):
        return before
    for orders in _Search(program, effort).ranked(stage, for_scratch):
        for graph, order in orders.items():
            graph.reorder(order.tolist())
        if (after := before.updated()).is_no_higher_than(before):
            return after
        before.restore()
    return before


class _Search:
    """Collects whole schedules, each the best found by some measure, and ranks them."""

    def __init__(self, program: Program, effort: float) -> None:
        self.program = program
        self.given = present_orders(program)
        self.found = [self.given]
        steps = min(max(program.nodes * _STEPS_PER_NODE, _LEAST_STEPS), _MOST_STEPS)
        self.budget = effort * steps
        self.random = Random(0)
        spaces = sorted({0, *(block.space for graph in self.given for block in graph.blocks)})
        self.gauges = [Gauge(program, in_space(program, space)) for space in spaces]
        self.limits = self.peaks(self.given)

    def peaks(self, orders: Orders) -> list[float]:
        return [gauge.peak(orders) for gauge in self.gauges]

    def is_allowed(self, orders: Orders) -> bool:
        return all(peak <= most for peak, most in zip(self.peaks(orders), self.limits, strict=True))

    def ranked(self, stage: Stage, for_scratch: bool) -> Iterator[Orders]:
        """The schedules that raise no peak, the given one among them, best first."""
        gauges = self.gauges[:_MOST_SPACES]
        if len(gauges) > 1:
            gauges.append(Gauge(self.program, lambda block: block.size))
        if for_scratch and not self.program.is_large:
            gauges += [Gauge(self.program, discounted(self.program, share)) for share in (0, 0.5)]
        searches, packing = stage.split(len(gauges), _ARENA_SHARE * for_scratch)
        for gauge, part in zip(gauges, searches.split(*[1] * len(gauges)), strict=True):
            self._lower(gauge, part)
        allowed = sorted(filter(self.is_allowed, self.found), key=self.peaks)
        return self._by_scratch(allowed, gauges[-1], packing) if for_scratch else iter(allowed)

    def _by_scratch(self, allowed: list[Orders], gauge: Gauge, stage: Stage) -> Iterator[Orders]:
        """Smallest arena first, led by what a search makes of the smallest."""
        arena, budget = Arena(self.program), self.budget * _ARENA_SHARE
        ranking = _smallest_first(arena, allowed)
        size, best = next(ranking)
        if not self.program.is_large:
            yield shrink_arena(
                arena, gauge, best, size, self.is_allowed, budget, self.random, stage
            )
        yield best
        yield from (orders for _, orders in ranking)

    def _lower(self, gauge: Gauge, stage: Stage) -> None:
        orders: Orders = {}
        parts = dict(zip(self.given, stage.split(*map(len, self.given)), strict=True))

        def search(meter: Meter) -> Ints:
            graph = meter.graph
            starts = [each[graph] for each in self.found]
            budget = self.budget * len(graph) / self.program.nodes
            orders[graph] = lower_peak(meter, starts, budget, self.random, parts[graph])
            parts[graph](1)
            return orders[graph]

        gauge.settle(search)
        if not any(all(np.array_equal(o[g], orders[g]) for g in orders) for o in self.found):
            self.found.append(orders)


def _smallest_first(arena: Arena, schedules: list[Orders]) -> Iterator[tuple[float, Orders]]:
    """Each with the size of its arena. One is packed only when its live bytes are the least."""
    measured = list(map(arena.measure, schedules))
    queue = sorted((float(each.usage.max()), n, False) for n, each in enumerate(measured))
    while queue:
        size, number, is_packed = heappop(queue)
        if is_packed:
            yield size, schedules[number]
        else:
            heappush(queue, (arena.size(measured[number]), number, True))
