"""Order each computation so that the module needs as little memory as can be found.

The search starts from the present order and XLA's list, depth-first and post-order schedules. It
is exact on small computations, and elsewhere moves subgraphs past the peak along minimum cuts.
No memory space's peak gets higher than it was, and nor does the scratch memory. Side effects keep
their sequence, and every read stays ahead of the update that overwrites its buffer.
"""

from __future__ import annotations

from random import Random
from typing import Annotated, Literal

import numpy as np

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.ir import Module
from hlo_opt.passes.schedule.arena import Arena
from hlo_opt.passes.schedule.checkpoint import Checkpoint, peaks_of
from hlo_opt.passes.schedule.graph import Program
from hlo_opt.passes.schedule.search import lower_peak, shrink_arena
from hlo_opt.passes.schedule.stage import Stage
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

_STEPS_PER_NODE = 10_000
_LEAST_STEPS, _MOST_STEPS = 300_000, 10_000_000
"""The budget of one search for a peak. A step is about a tenth of a microsecond."""

QUICK = 0.3
"""The effort for scheduling as a part of another pass."""

_ARENA_SHARE = 2.5
_SHORT_SEARCH_NODES = 20_000
"""A larger program gets one search: its sweeps alone take seconds."""


def run(
    module: Module,
    *,
    minimize: Annotated[
        Literal["scratch", "peak"],
        "what an allocator like XLA's adds to the arguments and results, or the most live bytes",
    ] = "scratch",
    effort: Annotated[float, "scales the number of search steps", between(0, 1000)] = 1.0,
) -> bool:
    changed = schedule(module, Stage(), minimize == "scratch", effort)
    changed |= not module.is_scheduled
    module.is_scheduled = True
    return changed


def ensure_schedule(module: Module, stage: Stage) -> bool:
    """Give a module that has no schedule a quick one, and say whether it needed it."""
    if module.is_scheduled:
        return False
    schedule(module, stage, for_scratch=False, effort=QUICK)
    module.is_scheduled = True
    return True


def schedule(module: Module, stage: Stage, for_scratch: bool = True, effort: float = 1) -> bool:
    """Reorder the computations, and say whether any order changed."""
    program = Program(module)
    if all(graph.is_chain for graph in program.graphs.values()):
        return False
    search = _Search(program, effort)
    before = Checkpoint(program)
    for orders in search.ranked(stage, for_scratch):
        if orders is search.given:
            break
        for graph, order in orders.items():
            graph.reorder(order.tolist())
        if before.is_no_lower_than(peaks_of(Dataflow(module))):
            return before.has_changed()
        before.restore()
    return False


class _Search:
    """Collects whole schedules, each the best found by some measure, and ranks them."""

    def __init__(self, program: Program, effort: float) -> None:
        self.program = program
        self.given = present_orders(program)
        self.found = [self.given]
        self.nodes = sum(map(len, self.given))
        self.budget = effort * min(max(self.nodes * _STEPS_PER_NODE, _LEAST_STEPS), _MOST_STEPS)
        self.random = Random(0)
        spaces = sorted({0, *(block.space for graph in self.given for block in graph.blocks)})
        self.gauges = [Gauge(program, in_space(program, space)) for space in spaces]
        self.limits = self.peaks(self.given)

    def peaks(self, orders: Orders) -> list[float]:
        return [gauge.peak(orders) for gauge in self.gauges]

    def is_allowed(self, orders: Orders) -> bool:
        return all(peak <= most for peak, most in zip(self.peaks(orders), self.limits, strict=True))

    def ranked(self, stage: Stage, for_scratch: bool) -> list[Orders]:
        """The schedules that are nowhere worse than the given one, best first."""
        gauges = self.gauges[:4]
        if len(gauges) > 1:
            gauges.append(Gauge(self.program, lambda block: block.size))
        if for_scratch and self.nodes <= _SHORT_SEARCH_NODES:
            gauges += [Gauge(self.program, discounted(self.program, share)) for share in (0, 0.5)]
        searches, packing = stage.split(len(gauges), _ARENA_SHARE * for_scratch)
        for gauge, part in zip(gauges, searches.split(*[1] * len(gauges)), strict=True):
            self._lower(gauge, part)
        allowed = sorted(filter(self.is_allowed, self.found), key=self.peaks)
        if not for_scratch:
            return allowed
        arena = Arena(self.program)
        allowed.sort(key=lambda orders: arena.measure(orders).bytes)
        budget = self.budget * _ARENA_SHARE
        if arena.steps * 10 < budget * len(allowed):
            gauge, start = gauges[-1], allowed[0]
            best = shrink_arena(arena, gauge, start, self.is_allowed, budget, self.random, packing)
            allowed.insert(0, best)
        return allowed

    def _lower(self, gauge: Gauge, stage: Stage) -> None:
        orders: Orders = {}
        parts = dict(zip(self.given, stage.split(*map(len, self.given)), strict=True))

        def search(meter: Meter) -> Ints:
            graph = meter.graph
            starts = [each[graph] for each in self.found]
            budget = self.budget * len(graph) / self.nodes
            orders[graph] = lower_peak(meter, starts, budget, self.random, parts[graph])
            parts[graph](1)
            return orders[graph]

        gauge.settle(search)
        if not any(all(np.array_equal(o[g], orders[g]) for g in orders) for o in self.found):
            self.found.append(orders)
