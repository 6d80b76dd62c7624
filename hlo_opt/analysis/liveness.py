"""The flattened schedule, when each buffer is live in it, and the peak of each memory space.

live = Liveness(Dataflow(module))
peak = live.peaks[0]
peak.bytes, live.schedule[peak.time], live.live_at(peak.time, 0)
"""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

from hlo_opt.analysis.buffers import Buffer, Dataflow, Use, Value
from hlo_opt.analysis.calls import RUNS_CALLEES
from hlo_opt.analysis.in_place import may_reuse
from hlo_opt.analysis.spans import Span, merged, totals
from hlo_opt.analysis.transfers import joins_pieces
from hlo_opt.ir import Computation, Instruction, Op


class Range(NamedTuple):
    """A stretch of the flattened schedule, both ends included."""

    start: int
    end: int


class Peak(NamedTuple):
    """The most bytes that are live at once, and the first time at which they are."""

    bytes: int
    time: int


class Liveness:
    """Live ranges under the present order of the instructions, scheduled or not.

    A callee's instructions come just before their caller's own slot. A computation with several
    call sites has no one place there: it is laid out once, ahead of the entry, and its own peak
    is added at each site. `spans[module.entry]` is therefore the whole run.
    """

    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.schedule: list[Instruction] = []
        self.spans: dict[Computation, Range] = {}
        """Each computation, with its callees, in the schedule."""
        self._outermost = [
            each for each in flow.computations if each in flow.shared or each is flow.module.entry
        ]
        for computation in self._outermost:
            self._lay_out(computation)
        self.time = {each: time for time, each in enumerate(self.schedule)}
        self.ranges = self._find_ranges()
        """For each value: from where it is made to its last use, or to the end if it is returned.

        A parameter starts with its computation, and the operand that it stands for ends there.
        """

    def _lay_out(self, outermost: Computation) -> None:
        schedule, shared = self.schedule, self.flow.shared
        starts: dict[Computation, int] = {}
        waiting: list[Instruction | Computation] = [outermost]
        while waiting:
            item = waiting.pop()
            if isinstance(item, Instruction):
                schedule.append(item)
            elif item in starts:
                self.spans[item] = Range(starts[item], len(schedule) - 1)
            else:
                starts[item] = len(schedule)
                waiting.append(item)
                for each in reversed(item.instructions):
                    waiting.append(each)
                    if each.callees and each.opcode in RUNS_CALLEES:
                        waiting += [c for c in reversed(each.callees) if c not in shared]

    def _find_ranges(self) -> dict[Value, Range]:
        flow, time, spans = self.flow, self.time, self.spans
        kept = {value for each in flow.computations for value in flow.leaves(each.root)}
        kept.update(flow.parameters(flow.module.entry))
        ranges = {}
        for value in flow.values:
            maker = value.instruction
            end = start = time[maker]
            if maker.opcode is Op.PARAMETER:
                start = spans[value.computation].start
            if value in kept:
                end = spans[value.computation].end
            elif value.uses:
                last = value.uses[-1]
                has_callees = last.instruction.opcode in RUNS_CALLEES
                end = self._time_of(last) if has_callees else time[last.instruction]
                # From a join on, a piece counts as part of the whole.
                end -= joins_pieces(last.instruction)
            ranges[value] = Range(start, end)
        return ranges

    def _time_of(self, use: Use) -> int:
        """When a use reads. One that hands the value to a callee does so as that one starts."""
        user = use.instruction
        if user.opcode in RUNS_CALLEES:
            number = max(use.operand - 1, 0) if user.opcode is Op.CONDITIONAL else -1
            if (callee := user.callees[number]) not in self.flow.shared:
                return self.spans[callee].start
        return self.time[user]

    @cached_property
    def occupied(self) -> dict[Buffer, list[Span]]:
        """When each buffer takes memory.

        Constants take none, and nor does what a shared callee borrows from its caller. Where a
        result takes over an operand that dies there, only the result counts in that slot.
        """
        flow = self.flow
        free = {
            value.buffer
            for computation in self._outermost[:-1]
            for value in flow.parameters(computation) + flow.leaves(computation.root)
        }
        occupied: dict[Buffer, list[Span]] = {}
        taken: set[Instruction] = set()
        for buffer in flow.buffers:
            values = buffer.values
            if not buffer.bytes or buffer in free:
                continue
            if len(values) > 1:
                if all(value.instruction.opcode is not Op.CONSTANT for value in values):
                    occupied[buffer] = merged(self.ranges[value] for value in values)
            elif values[0].instruction.opcode is not Op.CONSTANT:
                span = self.ranges[values[0]]
                heir = self.schedule[span.end]
                if heir not in taken and self._takes_over(heir, values[0]):
                    taken.add(heir)
                    span = Range(span.start, span.end - 1)
                occupied[buffer] = [span]
        return occupied

    def _takes_over(self, heir: Instruction, value: Value) -> bool:
        made = self.flow.defined[heir]
        if len(made) != 1 or made[0].buffer.bytes != value.buffer.bytes:
            return False
        if value.instruction.opcode is Op.PARAMETER or heir in self.flow.overwritten:
            return False
        slots = [use.operand for use in value.uses if use.instruction is heir]
        return bool(slots) and all(may_reuse(heir, slot) for slot in slots)

    @cached_property
    def usage(self) -> dict[int, list[int]]:
        """For each memory space, 0 always among them, the bytes live at each time."""
        loads: dict[int, list[tuple[int, int, int]]] = {0: []}
        for buffer, spans in self.occupied.items():
            loads.setdefault(buffer.memory_space, []).extend((buffer.bytes, *s) for s in spans)
        usage = {space: totals(len(self.schedule), loads[space]) for space in sorted(loads)}
        if self.flow.shared:
            for levels in usage.values():
                self._add_shared_callees(levels)
        return usage

    def _add_shared_callees(self, levels: list[int]) -> None:
        peaks: dict[Computation, int] = {}
        for computation in self._outermost:
            start, end = self.spans[computation]
            for time in range(start, end + 1):
                if callees := self.schedule[time].callees:
                    levels[time] += max(peaks.get(callee, 0) for callee in callees)
            peaks[computation] = max(levels[start : end + 1])

    def peak_of(self, computation: Computation, space: int = 0) -> Peak:
        """The peak while a computation runs, with what its callers hold unless it is shared."""
        start, end = self.spans[computation]
        levels = self.usage[space]
        most = max(levels[start : end + 1])
        return Peak(most, levels.index(most, start))

    @cached_property
    def peaks(self) -> dict[int, Peak]:
        """The peak of the whole run in each memory space, parameters and outputs included."""
        return {space: self.peak_of(self.flow.module.entry, space) for space in self.usage}

    def live_at(self, time: int, space: int = 0) -> list[Buffer]:
        """The buffers that add up to `usage[space][time]`."""
        times = [time]
        while callees := [c for c in self.schedule[times[-1]].callees if c in self.flow.shared]:
            peaks = (self.peak_of(callee, space) for callee in callees)
            times.append(max(peaks).time)
        times.sort()
        return [
            buffer
            for buffer, ranges in self.occupied.items()
            if buffer.memory_space == space
            and any(bisect_right(times, end) > bisect_right(times, at - 1) for at, end in ranges)
        ]
