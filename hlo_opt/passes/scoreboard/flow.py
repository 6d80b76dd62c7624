"""Carrying what is outstanding across branches and back edges, until nothing changes."""

from __future__ import annotations

from heapq import heappop, heappush

from hlo_opt.analysis.cost import known_trip_count
from hlo_opt.ir import Instruction
from hlo_opt.passes.scoreboard.outstanding import Outstanding, depends
from hlo_opt.passes.scoreboard.program import Block, Program, Step
from hlo_opt.passes.scoreboard.waits import Planner, Waits
from hlo_opt.passes.scoreboard.workaround import History
from hlo_opt.progress import report_progress


def find_waits(program: Program, planner: Planner) -> dict[Step, Waits]:
    """The waits of every step, good for every path that leads to it."""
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
        is_new = block not in self.heads
        state = self.heads.setdefault(block, Outstanding()) if block.is_loop_head else Outstanding()
        grew = [state.absorb(self.ends[each]) for each in block.predecessors if each in self.ends]
        if not block.is_loop_head:
            return state
        return state.copy() if is_new or any(grew) else None

    def _visit(self, block: Block, state: Outstanding) -> None:
        history, planner = History(), self.planner
        is_repeat = block in self.ends
        for step in block.steps:
            if step in self.hoisted:
                self.waits[step] = planner.wait_early(self.hoisted[step], state)
                continue
            if step.loop_entry and is_repeat and planner.tuned and not self.hoisted:
                self._try_hoisting(step, step.loop_entry, state, history)
            self.waits[step] = planner.plan(step, state, history)
            if step.unit:
                history.add(step, step.unit)
            else:
                step.done_at = state.clock
            if not step.index % 4096:
                report_progress(step.index, self.step_count)
        self.ends[block] = state

    def _try_hoisting(self, step: Step, entry: Step, state: Outstanding, history: History) -> None:
        """Note the steps before the loop for which `step` would stall on every iteration.

        A send that is still running there is left: the first iteration can overlap it.
        """
        assert isinstance(entry.anchor, Instruction)
        if known_trip_count(entry.anchor) in (0, 1):
            return
        piped = [each for slots in state.piped.values() for slot in slots for each in slot]
        landed = [each for each in state.flying if each.done_at <= entry.done_at]
        causes = {
            each for each in piped + landed if each.index < entry.index and depends(step, each)
        }
        if causes:
            late, early = state.copy(), state.copy(keep=lambda each: each not in causes)
            self.planner.plan(step, late, history)
            self.planner.plan(step, early, history)
            if early.clock < late.clock:
                self.hoistable.setdefault(entry, set()).update(causes)
