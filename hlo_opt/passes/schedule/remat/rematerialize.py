"""Compute values again instead of holding them, to meet a memory limit at the least added work.

The limit is on the peak of live bytes in the default memory space, arguments and results included.
One that cannot be met is an error. Without a limit, the scratch memory gets as low as `max-work`
allows. Side effects, collectives, custom calls, loops and updates in place never run twice. The
pass also reorders, which costs no work, and schedules a module that has no schedule. A later `cse`
or `simplify` undoes it.
"""

from __future__ import annotations

from typing import Annotated

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.cost import Costs
from hlo_opt.ir import Module
from hlo_opt.passes.calls.unshare import unshare_control_flow
from hlo_opt.passes.schedule.arena import Arena
from hlo_opt.passes.schedule.checkpoint import Checkpoint, over_limit, peaks_of
from hlo_opt.passes.schedule.graph import Program
from hlo_opt.passes.schedule.heuristics import tidiest
from hlo_opt.passes.schedule.remat.clones import Emitter
from hlo_opt.passes.schedule.remat.into_loops import sink_into_loops
from hlo_opt.passes.schedule.remat.planner import Planner, Work
from hlo_opt.passes.schedule.scheduler import QUICK, ensure_schedule, schedule
from hlo_opt.passes.schedule.stage import Stage
from hlo_opt.passes.schedule.usage import (
    Gauge,
    Ints,
    Meter,
    Weigh,
    discounted,
    in_space,
    present_orders,
)
from hlo_opt.passes.spec import Size, between

_BUDGET = 30_000_000
"""Steps for one plan, each about a tenth of a microsecond; and on top of that, for each node:"""
_STEPS_PER_NODE = 400

_ATTEMPTS = 2
_LARGE = 20_000
"""A program with more nodes gets no second look: one sweep over it takes seconds."""


def run(
    module: Module,
    *,
    limit: Annotated[
        Size | None, "the highest peak allowed; without it, as low as possible"
    ] = None,
    max_work: Annotated[
        float, "the most operations, as a multiple of the input's", between(1)
    ] = 1.35,
) -> bool:
    first, rest = Stage().split(not module.is_scheduled, 3)
    changed = is_fresh = ensure_schedule(module, first)
    spent = 1.0
    program = Program(module)
    before = Checkpoint(program)
    if len(program.graphs) > 1 and (limit is None or before.peaks[0] > limit):
        work = Costs().total(module.entry).operations
        if sink_into_loops(program.flow, (max_work - 1) * work):
            changed, program = True, Program(module)
            before = Checkpoint(program)
            spent = max(Costs().total(module.entry).operations / max(work, 1), 1)
    if limit is None:
        _minimize(program, before, max_work / spent, rest)
    elif before.peaks[0] > limit and not _meet(program, limit, max_work / spent, rest, is_fresh):
        raise over_limit(Dataflow(module), limit, f"max-work was {max_work:g}")
    return changed or before.has_changed()


def _minimize(program: Program, before: Checkpoint, max_work: float, stage: Stage) -> None:
    """Go for scratch memory; and if that raises a peak or saves nothing, for the peak itself."""
    module, scratch = program.module, _scratch(program)
    is_large = _size(program) > _LARGE
    for for_scratch, part in zip((True, False), stage.split(4, 1), strict=True):
        planning, ordering = part.split(3, 1)
        start = program
        if for_scratch and not is_large:
            start = _tidied(program, discounted(program, 0), 0.1)
        planner = Planner(start, discounted(start, 0) if for_scratch else in_space(start, 0))
        _apply(planner, 0, _allowed(planner, max_work), planning)
        if before.has_changed():
            if not is_large:
                schedule(module, ordering, effort=QUICK)
            result = Program(module)
            peaks = peaks_of(result.flow)
            is_better = (_scratch(result), peaks[0]) < (scratch, before.peaks[0])
            if is_better and before.is_no_lower_than(peaks):
                return
            before.restore()


def _meet(program: Program, limit: int, max_work: float, stage: Stage, is_fresh: bool) -> bool:
    """Reorder; then aim straight at the limit; then go down as if there were none.

    The last does the same whatever the limit, so that the peak which an error names can be had.
    """
    module = program.module
    ordering, aiming, descending = stage.split(1, 2, 3)
    if not is_fresh and schedule(module, ordering, False, QUICK):
        program = Program(module)
    if peaks_of(program.flow)[0] <= limit:
        return True
    is_large = _size(program) > _LARGE
    if not is_large:
        program = _tidied(program, in_space(program, 0), 0)
    start = Checkpoint(program)
    planner = Planner(program, in_space(program, 0))
    most = _allowed(planner, max_work)
    _apply(planner, planner.peak - (start.peaks[0] - limit), most, aiming, is_aimed=True)
    if peaks_of(Dataflow(module))[0] <= limit:
        return True
    start.restore()
    peak = start.peaks[0]
    for part in descending.split(*[1] * (1 if is_large else _ATTEMPTS)):
        planning, ordering = part.split(3, 1)
        planner = Planner(program, in_space(program, 0))
        _apply(planner, planner.peak - (peak - limit), most, planning)
        if not is_large:
            schedule(module, ordering, False, QUICK)
        program = Program(module)
        earlier, peak = peak, peaks_of(program.flow)[0]
        if peak <= limit:
            return True
        if peak >= earlier:
            break
    return False


def _size(program: Program) -> int:
    return sum(map(len, program.graphs.values()))


def _scratch(program: Program) -> float:
    return Arena(program).measure(present_orders(program)).bytes


def _allowed(planner: Planner, max_work: float) -> Work:
    return Work(*(done * max_work for done in planner.work))


def _tidied(program: Program, weigh: Weigh, slack: float) -> Program:
    """Run readers as soon as that saves memory: one that is put off needs a copy of its own."""
    graphs = program.graphs.values()
    if any(block.space and not block.is_borrowed for graph in graphs for block in graph.blocks):
        return program
    changes = []

    def tidy(meter: Meter) -> Ints:
        order = tidiest(meter, slack)
        changes.append(meter.graph.reorder(order.tolist()))
        return order

    Gauge(program, weigh).settle(tidy)
    return Program(program.module) if any(changes) else program


def _apply(
    planner: Planner, limit: float, most: Work, stage: Stage, is_aimed: bool = False
) -> None:
    module, budget = planner.program.module, _BUDGET + _STEPS_PER_NODE * _size(planner.program)
    planner.lower(max(limit, 0), max(limit, 0) * is_aimed, most, budget, stage)
    for graph, steps in planner.plan.items():
        if steps != list(range(len(graph))):
            Emitter(module, graph).emit(steps)
    module.sort_computations()
    plans = planner.plan.items()
    if not planner.program.flow.shared and any(g.callers and len(s) > len(g) for g, s in plans):
        # A call that runs twice would otherwise leave a callee shared, which XLA cannot allocate.
        unshare_control_flow(module)
