"""Carrying what is outstanding across branches and back edges, until nothing changes."""

from __future__ import annotations

from heapq import heappop, heappush

from hlo_opt.analysis.cost import known_trip_count
from hlo_opt.ir import Instruction
from hlo_opt.passes.scoreboard.encoding import NO_TOKEN, Line
from hlo_opt.passes.scoreboard.outstanding import Outstanding, depends
from hlo_opt.passes.scoreboard.program import Block, Program, Step
from hlo_opt.passes.scoreboard.waits import Planner, Waits, wait_for
from hlo_opt.passes.scoreboard.workaround import History
from hlo_opt.progress import report_progress

_CROWD = 256
"""Where more than this is outstanding, all of it is waited for. Otherwise each of a long row of
branches could leave something behind, and every later step would have to look at it."""

_STEPS_A_REPORT = 4096


def find_waits(program: Program, planner: Planner) -> dict[Step, Waits]:
    """The waits of every step, good for every path that leads to it."""
    for step in program.steps:
        step.token = NO_TOKEN
    flow = _Flow(program, planner, {})
    if flow.hoistable:
        flow = _Flow(program, planner, flow.hoistable)
    return flow.waits


class _Flow:
    def __init__(self, program: Program, planner: Planner, hoisted: dict[Step, set[Step]]) -> None:
        self.planner = planner
        self.hoisted = hoisted
        """For the entry of each loop, the earlier steps to wait for there."""
        self.hoistable: dict[Step, set[Step]] = {}
        self.waits: dict[Step, Waits] = {}
        self.step_count = len(program.steps)
        self.call_edges = set() if planner.tuned else program.call_edges
        """To nGEN's rules, a call ends a block."""
        self.ends: dict[Block, Outstanding] = {}
        self.heads: dict[Block, Outstanding] = {}
        # The lowest block first: a loop settles before anything after it is looked at.
        waiting, queued = [0], {0}
        while waiting:
            block = program.blocks[heappop(waiting)]
            queued.remove(block.index)
            if (state := self._state_before(block)) is None:
                continue
            self._visit(block, state)
            for successor in block.successors:
                if successor.index not in queued:
                    queued.add(successor.index)
                    heappush(waiting, successor.index)

    def _state_before(self, block: Block) -> Outstanding | None:
        """The union over the predecessors; None at a loop that has seen all of it already.

        More waits retire more, so a block's end does not grow with its start. Only because a
        loop's head never forgets does the iteration end.
        """
        paths = [self.ends[each] for each in block.predecessors if each in self.ends]
        if not block.is_loop_head:
            return Outstanding.union(paths) if paths else Outstanding()
        old = self.heads.get(block)
        self.heads[block] = new = Outstanding.union([old, *paths] if old else paths)
        is_same = old and old.flying == new.flying and old.in_pipes() == new.in_pipes()
        return None if is_same else new.copy()

    def _visit(self, block: Block, state: Outstanding) -> None:
        history, planner = History(), self.planner
        may_hoist = block in self.ends and planner.tuned and not self.hoisted
        draining = _drain_if_crowded(state) if block.steps else []
        for step in block.steps:
            if step.index in self.call_edges:
                history = History()
            if step in self.hoisted:
                self.waits[step] = Waits(wait_for(self.hoisted[step], state))
                continue
            if may_hoist and step.loop_entry:
                self._try_hoisting(step, step.loop_entry, state, history)
            self.waits[step] = planner.plan(step, state, history)
            if step.unit:
                history.add(step, step.unit)
            else:
                step.done_at = state.clock
            if not step.index % _STEPS_A_REPORT:
                report_progress(step.index, self.step_count)
        if draining:
            self.waits[block.steps[0]].before[:0] = draining
        self.ends[block] = state

    def _try_hoisting(self, step: Step, entry: Step, state: Outstanding, history: History) -> None:
        """Note the steps before the loop for which `step` would stall on every iteration.

        A send that is still running there is left: the first iteration can overlap it.
        """
        assert isinstance(entry.anchor, Instruction)
        if known_trip_count(entry.anchor) in (0, 1):
            return
        landed = [each for each in state.flying if each.done_at <= entry.done_at]
        earlier = (each for each in state.in_pipes() + landed if each.index < entry.index)
        causes = {each for each in earlier if depends(step, each)}
        if causes:
            late, early = state.copy(), state.copy(without=causes)
            self.planner.plan(step, late, history)
            self.planner.plan(step, early, history)
            if early.clock < late.clock:
                self.hoistable.setdefault(entry, set()).update(causes)


def _drain_if_crowded(state: Outstanding) -> list[Line]:
    steps = [*state.in_pipes(), *state.flying]
    return wait_for(set(steps), state) if len(steps) > _CROWD else []
