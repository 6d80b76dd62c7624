"""The last word on a change: the peaks that reports show, and a way back if they are worse.

The searches go by quicker models of their own, which differ from `Liveness` in corners.
"""

from __future__ import annotations

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.liveness import Liveness
from hlo_opt.errors import HloError
from hlo_opt.ir import Module


class Checkpoint:
    """A module as it stands now. Changes must assign new lists, not edit those that it has."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.flow = Dataflow(module)
        self.peaks = {space: peak.bytes for space, peak in Liveness(self.flow).peaks.items()}
        """The most live bytes in each memory space."""
        self._computations = module.computations
        self._orders = {each: each.instructions for each in self.flow.computations}
        self._operands = {i: i.operands for listed in self._orders.values() for i in listed}
        self._callees = {each: each.callees for each in module.instructions() if each.callees}

    def is_no_higher_than(self, other: Checkpoint) -> bool:
        return all(peak <= other.peaks[space] for space, peak in self.peaks.items())

    def has_changed(self) -> bool:
        return any(each.instructions != listed for each, listed in self._orders.items())

    def updated(self) -> Checkpoint:
        """The module as it stands after any changes to its schedules."""
        return Checkpoint(self.module) if self.has_changed() else self

    def restore(self) -> None:
        self.module.computations = self._computations
        for computation, listed in self._orders.items():
            computation.instructions = listed
        for instruction, operands in self._operands.items():
            instruction.operands = operands
        for instruction, callees in self._callees.items():
            instruction.callees = callees

    def over_limit(self, limit: int, advice: str) -> HloError:
        """The error for a limit that is not met, pointing at the peak."""
        flow, entry, live = self.flow, self.module.entry, Liveness(self.flow)
        at = live.schedule[live.peaks[0].time]
        fixed = {value.buffer for value in flow.parameters(entry) + flow.leaves(entry.root)}
        floor = sum(each.bytes for each in fixed if each in live.occupied and not each.memory_space)
        if floor > limit:
            advice = f"the arguments and results alone take {floor:,}"
        return HloError(
            f"cannot meet the limit of {limit:,} bytes: the lowest peak reached is"
            f" {self.peaks[0]:,} bytes, at '{at.name}'; {advice}",
            at.position,
        )
