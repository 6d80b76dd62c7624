"""Choosing what to compute again in a whole program, round by round."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from hlo_opt.analysis.cost import Costs
from hlo_opt.passes.schedule.graph import LARGEST, Graph, Program
from hlo_opt.passes.schedule.remat.rounds import Prices, Round
from hlo_opt.passes.schedule.remat.rules import Rules, repeatable_computations
from hlo_opt.passes.schedule.remat.timeline import Edit, Timeline
from hlo_opt.passes.schedule.usage import Meter, Weigh
from hlo_opt.passes.stage import Stage

Plan: TypeAlias = dict[Graph, list[int]]
"""The nodes of each graph in the order of their runs."""

MOST_WORK = LARGEST * LARGEST
"""Counts of operations are capped here. Nested loops and shared calls multiply them."""

_STRIDE = 0.1
"""The share of the peak that a round sets out to save. It is halved when a round fails."""

_LEAST_STRIDE = 0.003
_TRAFFIC_WEIGHT = 0.1
"""What moving all of a program's bytes counts for, beside doing all of its operations."""


class Work(NamedTuple):
    """Operations, or runs of a computation. Growth is limited by both counts."""

    executed: float
    """With each loop's `known_trip_count`."""
    written: float
    """With each loop once, which is all that is known of some."""


class Planner:
    """Holds a `plan`, with its `peak` and its `work`. The module itself stays as it is."""

    def __init__(self, program: Program, weigh: Weigh) -> None:
        self.program = program
        self.steps = 0
        """The work of planning so far, for budgets."""
        repeatable = repeatable_computations(program)
        self.lines: dict[Graph, Timeline] = {}
        self._operations: dict[Graph, list[float]] = {}
        self._traffic: dict[Graph, list[float]] = {}
        costs = Costs()
        for graph in program.graphs.values():
            self.lines[graph] = Timeline(Meter(graph, weigh), Rules(program, graph, repeatable))
            totals = [costs.including_callees(each) for each in graph.nodes]
            self._operations[graph] = [min(each.operations, LARGEST) for each in totals]
            self._traffic[graph] = [min(each.bytes, LARGEST) for each in totals]
        self.plan: Plan = {}
        self._settle({graph: line.steps for graph, line in self.lines.items()})
        self._rates = (
            1 / max(self.work.executed, 1),
            _TRAFFIC_WEIGHT / max(sum(self._traffic[program.entry]), 1),
        )

    def _settle(self, plan: Plan) -> None:
        """Follow `plan`, and find its peak and its work."""
        added: dict[Graph, float] = {}
        executed: dict[Graph, float] = {}
        written: dict[Graph, float] = {}
        program = self.program
        for graph, line in self.lines.items():
            operations, inside = self._operations[graph], line.meter.inside
            looped, is_stale = operations.copy(), plan[graph] is not line.steps
            for node in graph.callers:
                most = max(added[each] for each in program.callees(graph, node))
                is_stale, inside[node] = is_stale or most != inside[node], most
                operations[node] = program.one_trip(graph, node, written.__getitem__)
                trip = program.one_trip(graph, node, executed.__getitem__)
                looped[node] = min(trip * program.trips(graph, node), MOST_WORK)
            if is_stale:
                line.reset(plan[graph])
                self.steps += 30 * len(line.steps)
            self.steps += 100 + 2 * len(line.steps)
            added[graph] = max(line.usage.max() - line.meter.given, 0)
            executed[graph] = sum(map(looped.__getitem__, line.steps))
            written[graph] = min(sum(map(operations.__getitem__, line.steps)), MOST_WORK)
        self.plan, self.work = plan, Work(executed[program.entry], written[program.entry])
        self.peak = float(self.lines[self.program.entry].usage.max())

    def _contexts(self) -> dict[Graph, tuple[float, Work]]:
        """For each graph, the most that its callers hold meanwhile, and how often it runs."""
        self.steps += 100 * len(self.lines)
        contexts = {self.program.entry: (0.0, Work(1, 1))}
        for graph, line in reversed(self.lines.items()):
            below, runs = contexts[graph]
            for node in graph.callers:
                for time in line.runs[node]:
                    held = below + line.usage[time // line.width - 1]
                    for callee in self.program.callees(graph, node):
                        most, (executed, written) = contexts.get(callee, (-LARGEST, Work(0, 0)))
                        executed = min(
                            executed + runs.executed * self.program.trips(graph, node), LARGEST
                        )
                        total = Work(executed, min(written + runs.written, LARGEST))
                        contexts[callee] = max(most, held - self.lines[callee].meter.given), total
        return contexts

    def lower(self, limit: float, aim: float, most: Work, budget: float, stage: Stage) -> None:
        """Bring the peak down to `limit`, or as near as the work and the budget allow.

        The choices are made as if to reach `aim`, which is no higher.
        """
        stride, first = _STRIDE, self.peak
        best, lowest, failures = self.plan, self.peak, 0
        while self.peak > limit and stride >= _LEAST_STRIDE and self.steps < budget:
            plan, peak = self.plan, self.peak
            self._round(max(peak * (1 - stride), aim), aim, most, (budget - self.steps) / 3)
            if self.work.executed > most.executed or self.work.written > most.written:
                self._settle(plan)
            if self.peak < lowest:
                best, lowest = self.plan, self.peak
            failures = 0 if self.peak <= peak * (1 - stride / 4) else failures + 1
            if failures == 2 or self.plan == plan:
                self._settle(best)
                self._prune(max(lowest, limit), self.steps + (budget - self.steps) / 8)
                best, stride, failures = self.plan, stride / 2, 0
            stage(max(self.steps / budget, (first - lowest) / (first - aim)))
        self._settle(best)
        self._prune(max(lowest, limit), self.steps + budget / 8)

    def _round(self, target: float, aim: float, most: Work, budget: float) -> None:
        plan, end = dict(self.plan), self.steps + budget
        left = [allowed - done for allowed, done in zip(most, self.work, strict=True)]
        for graph, (below, runs) in reversed(self._contexts().items()):
            line = self.lines[graph]
            if (peak := below + line.usage.max()) > target and line.repeatable:
                attempt = Round(line, self._prices(graph), target - below, peak - aim)
                allowance = min(room / count for room, count in zip(left, runs, strict=True))
                attempt.run(allowance, end - self.steps)
                self.steps += attempt.steps + 10 * len(graph)
                left = [room - attempt.spent * n for room, n in zip(left, runs, strict=True)]
                if attempt.has_changed:
                    plan[graph] = line.edited_steps()
        self._settle(plan)

    def _prices(self, graph: Graph) -> Prices:
        pairs = zip(self._operations[graph], self._traffic[graph], strict=True)
        ranking = [done * self._rates[0] + (moved + 1) * self._rates[1] for done, moved in pairs]
        return Prices(self._operations[graph], ranking)

    def _prune(self, limit: float, budget: float) -> None:
        """Take back the runs that `limit` turns out not to need, dearest first.

        An edit's account of memory is not exact. So all go at once only if the result holds, and
        otherwise half as many are tried at a time.
        """
        for graph, line in self.lines.items():
            refused: set[tuple[int, int]] = set()
            batch = len(line.steps) - len(graph)
            while batch and self.steps < budget:
                plan = self.plan
                dropped = self._drop(line, limit - self._contexts()[graph][0], batch, refused)
                if not dropped:
                    break
                self._settle(plan | {graph: line.edited_steps()})
                if self.peak > limit:
                    self._settle(plan)
                    refused.update(dropped[: len(dropped) == 1])
                    batch = max(len(dropped) // 2, 1)

    def _drop(
        self, line: Timeline, limit: float, count: int, refused: set[tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Remove up to `count` second runs. Each is told by its node and its place among them."""
        prices, dropped = self._prices(line.graph).ranking, []
        repeats = [
            (n, at, t) for n, runs in enumerate(line.runs) for at, t in enumerate(runs) if at
        ]
        for node, at, time in sorted(repeats, key=lambda each: -prices[each[0]]):
            if (node, at) in refused or time not in line.runs[node][1:]:
                continue
            edit = Edit(line)
            edit.remove(time)
            old, new = edit.preview()
            self.steps += 300 + 200 * len(edit.removed) + len(old) // 10
            if new.max(initial=0) > limit:
                edit.undo()
                continue
            edit.keep()
            dropped.append((node, at))
            if len(dropped) == count:
                break
        return dropped
