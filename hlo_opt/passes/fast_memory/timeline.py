"""The schedule as a row of slots, each with what its instruction costs.

Instructions that only name a value have no slot. A callee's slots come just before its caller's
own, between one for entering and one for leaving. Transfers begin and end in *gaps*: gap `g` is the
moment before slot `g`, and belongs to the computation whose next instruction begins there.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from hlo_opt.analysis.cost import Costs, known_trip_count
from hlo_opt.analysis.forwarding import FORWARDING
from hlo_opt.analysis.hardware import FAST_SPACE, Target
from hlo_opt.analysis.transfers import transfer_of
from hlo_opt.ir import CONTROL_FLOW, Computation, Instruction, Module, Op

SLOTLESS = FORWARDING | {Op.PARAMETER, Op.CONSTANT}

_UNKNOWN_TRIPS = 2
"""Few, so that whatever pays in the estimate also pays in a loop that runs longer."""

_MOST_WEIGHT = 1e30


class Timeline:
    """Times are in seconds, for one run of the slot, with the arrays where they are now."""

    def __init__(self, module: Module, target: Target) -> None:
        self.target = target
        self.costs = Costs()
        self.speed_up = target.fast_bandwidth / target.bandwidth
        self.compute: list[float] = []
        self.slow: list[float] = []
        """How long each slot keeps the bus to the slow memory busy."""
        self.fast: list[float] = []
        self.weight: list[float] = []
        """How often each slot runs."""
        self.slot: dict[Instruction, int] = {}
        self.gap: dict[Instruction, int] = {}
        """The gap before each instruction and all that it runs, or the one that it stands in."""
        self.gaps: dict[Computation, list[int]] = {}
        """In order; the last is before the slot for leaving. Callees come before callers."""
        self.stretch: dict[int, list[int]] = {}
        """For each gap, those that no call, loop or branch separates from it."""
        stack = [self._lay_out(module.entry, 1.0)]
        while stack:
            if callee := next(stack[-1], None):
                stack.append(self._lay_out(*callee))
            else:
                stack.pop()
        self.overlook(())

    def overlook(self, instructions: Iterable[Instruction]) -> None:
        """Find the time `elapsed` before each slot, as if these took none."""
        durations = self.durations(self.slow, self.fast)
        for each in instructions:
            durations[self.slot[each]] = 0
        self.elapsed = [0.0, *accumulate(durations)]

    def __len__(self) -> int:
        return len(self.weight)

    def durations(self, slow: list[float], fast: list[float]) -> list[float]:
        """Each slot takes the larger of its compute time and its memory time."""
        slots = zip(self.compute, slow, fast, strict=True)
        return [c if c > s + f else s + f for c, s, f in slots]

    def entered(self, computation: Computation) -> int:
        """The slot in which its parameters arrive."""
        return self.gaps[computation][0] - 1

    def gap_from(self, computation: Computation, slot: int) -> int:
        """Its first gap at or after `slot`, or its last."""
        gaps = self.gaps[computation]
        return gaps[min(bisect_left(gaps, slot), len(gaps) - 1)]

    def gap_ahead(self, computation: Computation, gap: int, seconds: float) -> int:
        """Its latest gap with `seconds` of work between it and `gap`, or else its first."""
        gaps = self.gaps[computation]
        slot = bisect_right(self.elapsed, self.elapsed[gap] - seconds, hi=gap) - 1
        return gaps[max(bisect_right(gaps, slot) - 1, 0)]

    def _lay_out(
        self, computation: Computation, weight: float
    ) -> Iterator[tuple[Computation, float]]:
        """Add its slots, pausing wherever those of a callee go."""
        self._add(weight)
        gaps: list[int] = []
        stretch: list[int] = []
        for each in [*computation.instructions, None]:
            gap = len(self.weight)
            if each:
                self.gap[each] = gap
                if each.opcode in SLOTLESS:
                    continue
            gaps.append(gap)
            stretch.append(gap)
            self.stretch[gap] = stretch
            if each and each.opcode in CONTROL_FLOW:
                stretch = []
                for callee, runs in zip(each.callees, _runs(each), strict=True):
                    yield callee, min(weight * runs, _MOST_WEIGHT)
            if each:
                self.slot[each] = len(self.weight)
            self._add(weight, *(self._seconds(each) if each else ()))
        self.gaps[computation] = gaps

    def _add(self, weight: float, compute: float = 0, slow: float = 0, fast: float = 0) -> None:
        self.weight.append(weight)
        self.compute.append(compute)
        self.slow.append(slow)
        self.fast.append(fast)

    def _seconds(self, instruction: Instruction) -> tuple[float, float, float]:
        target = self.target
        if transfer := transfer_of(instruction):
            return 0, transfer.bytes / target.bandwidth, 0
        if instruction.opcode is Op.ASYNC_START:
            total = self.costs.including_callees(instruction)
            return total.operations / target.flops, total.bytes / target.bandwidth, 0
        cost = self.costs.of(instruction)
        fast = self.costs.bytes_in(instruction, FAST_SPACE)
        compute = (cost.operations + cost.repeated) / target.flops
        return compute, (cost.bytes - fast) / target.bandwidth, fast / target.fast_bandwidth


def _runs(caller: Instruction) -> list[float]:
    """How often each callee runs when the caller does once."""
    if caller.opcode is not Op.WHILE:
        return [1 / len(caller.callees)] * len(caller.callees)
    trips = known_trip_count(caller)
    trips = _UNKNOWN_TRIPS if trips is None else trips
    return [trips + 1, trips]
