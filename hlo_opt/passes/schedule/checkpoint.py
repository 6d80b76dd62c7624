"""The last word on a change: the peaks that reports show, and a way back if they are worse.

The searches go by quicker models of their own, which differ from `Liveness` in corners.
"""

from __future__ import annotations

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.liveness import Liveness
from hlo_opt.errors import HloError
from hlo_opt.passes.schedule.graph import Program


def peaks_of(flow: Dataflow) -> dict[int, int]:
    """The most live bytes in each memory space."""
    return {space: peak.bytes for space, peak in Liveness(flow).peaks.items()}


def over_limit(flow: Dataflow, limit: int, advice: str) -> HloError:
    """The error for a limit that is not met, pointing at the peak."""
    live = Liveness(flow)
    peak, at = live.peaks[0].bytes, live.schedule[live.peaks[0].time]
    fixed = {*flow.parameters(flow.module.entry), *flow.leaves(flow.module.entry.root)}
    floor = sum(
        b.bytes for b in {v.buffer for v in fixed} if b in live.occupied and not b.memory_space
    )
    if floor > limit:
        advice = f"the arguments and results alone take {floor:,}"
    return HloError(
        f"cannot meet the limit of {limit:,} bytes: the lowest peak reached is {peak:,} bytes,"
        f" at '{at.name}'; {advice}",
        at.position,
    )


class Checkpoint:
    """The schedules and operands of a program. Changes must assign new lists, not edit these."""

    def __init__(self, program: Program) -> None:
        self._flow = program.flow
        self._computations = program.module.computations
        self._orders = {each: each.instructions for each in program.graphs}
        self._operands = {i: i.operands for listed in self._orders.values() for i in listed}
        self.peaks = peaks_of(program.flow)

    def is_no_lower_than(self, peaks: dict[int, int]) -> bool:
        return all(peak <= self.peaks[space] for space, peak in peaks.items())

    def has_changed(self) -> bool:
        return any(each.instructions != listed for each, listed in self._orders.items())

    def restore(self) -> None:
        self._flow.module.computations = self._computations
        for computation, listed in self._orders.items():
            computation.instructions = listed
        for instruction, operands in self._operands.items():
            instruction.operands = operands
