"""What may still be running at a point of the program, and what a step must wait for there."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain, zip_longest
from operator import attrgetter

from hlo_opt.analysis.swsb import MAX_DISTANCE, PIPES, Unit, first_common
from hlo_opt.passes.scoreboard.encoding import Distance, Line, clipped
from hlo_opt.passes.scoreboard.program import Step

UNREAD = 1
"""No wait has shown that the step has read its sources."""
EXPOSED = 2
"""The step is a send that the Ponte Vecchio bug may still strike."""


def depends(later: Step, earlier: Step) -> bool:
    """Whether `later` must wait for `earlier`, which ran in a pipe."""
    if later.unit is earlier.unit:
        return first_common(earlier.writes, later.reads) is not None
    return (
        first_common(earlier.writes, later.touches) is not None
        or first_common(earlier.reads, later.writes) is not None
    )


class Outstanding:
    """The steps that no wait has covered on some path to here, and an estimate of the time.

    The depths of the pipes and the number of tokens keep it small, until many paths have joined.
    """

    __slots__ = ("clock", "flying", "piped", "read_until", "recent")

    def __init__(self) -> None:
        self.piped: dict[Unit, list[tuple[Step, ...]]] = {pipe: [] for pipe in PIPES}
        """For each pipe, the steps that may be at distance 1, 2, ..."""
        self.flying: dict[Step, int] = {}
        """The unfinished holders of tokens, each with `UNREAD` and `EXPOSED` as they apply."""
        self.clock = 0
        self.recent = {pipe: [0] * MAX_DISTANCE for pipe in PIPES}
        """For each pipe, when the instructions at distance 1, 2, ... finish."""
        self.read_until: dict[Unit, int] = {}

    @classmethod
    def union(cls, paths: Sequence[Outstanding]) -> Outstanding:
        """What is outstanding on any of `paths`, at the time of the longest."""
        both, longest = cls(), max(reversed(paths), key=attrgetter("clock"))
        for pipe in PIPES:
            ranks = zip_longest(*(path.piped[pipe] for path in paths), fillvalue=())
            both.piped[pipe] = [tuple(dict.fromkeys(chain(*slots))) for slots in ranks]
        for path in paths:
            for step, flags in path.flying.items():
                both.flying[step] = flags | both.flying.get(step, 0)
        both.clock, both.read_until = longest.clock, dict(longest.read_until)
        both.recent = {pipe: times[:] for pipe, times in longest.recent.items()}
        return both

    def copy(self, without: Container[Step] = ()) -> Outstanding:
        copy = Outstanding.union([self])
        if without:
            copy.flying = {
                step: flags for step, flags in self.flying.items() if step not in without
            }
            for pipe, slots in self.piped.items():
                copy.piped[pipe] = [tuple(x for x in slot if x not in without) for slot in slots]
        return copy

    def in_pipes(self) -> list[Step]:
        """Each step once for every distance at which it may be."""
        return [step for slots in self.piped.values() for slot in slots for step in slot]

    def distances(self, matters: Callable[[Step], bool]) -> list[Distance]:
        """For each pipe, the distance of the nearest step that `matters`."""
        found = []
        for pipe, slots in self.piped.items():
            for back, slot in enumerate(slots, 1):
                if any(map(matters, slot)):
                    found.append(clipped(pipe, back))
                    break
        return found

    def holders(self, tokens: Iterable[int]) -> list[Step]:
        return [step for step in self.flying if step.token in tokens]

    def ready_at(self, line: Line) -> int:
        """The estimated cycle at which the waits of `line` are over."""
        time = self.clock
        if line.distance:
            for pipe in line.distance.pipes:
                time = max(time, self.recent[pipe][line.distance.back - 1])
        if line.src or line.dst:
            for step in self.flying:
                if step.token in line.dst:
                    time = max(time, step.done_at)
                elif step.token in line.src:
                    time = max(time, step.read_at)
        return time

    def end_of(self, lines: Iterable[Line]) -> int:
        """The estimated cycle after `lines` have issued, one by one."""
        time = self.clock
        for line in lines:
            time = max(time, self.ready_at(line)) + 1
        return time

    def issue(self, line: Line) -> None:
        """Retire what the waits of `line` cover."""
        self.clock = self.ready_at(line) + 1
        if line.distance:
            for pipe in line.distance.pipes:
                del self.piped[pipe][line.distance.back - 1 :]
        if line.src or line.dst:
            for step in list(self.flying):
                if step.token in line.dst:
                    del self.flying[step]
                elif step.token in line.src:
                    self.flying[step] &= ~UNREAD
        if line.move:
            self._enter_pipe(line.move.pipe, ())

    def execute(self, step: Step, line: Line) -> None:
        """Issue `step` with the waits of `line`. Without a unit or a wait, it takes no cycle."""
        if step.unit or any(line):
            self.issue(line)
        if step.unit:
            self._start(step, step.unit)

    def _start(self, step: Step, unit: Unit) -> None:
        now = self.clock - 1
        if unit.depth:
            self._enter_pipe(unit, (step,))
        elif unit.is_send:
            step.read_at = max(now, self.read_until.get(unit, 0)) + unit.read_cycles(step.payload)
            self.read_until[unit], step.done_at = step.read_at, step.read_at + unit.latency
            self.flying[step] = UNREAD | EXPOSED
        else:
            step.read_at, step.done_at = now + unit.read_cycles(step.payload), now + unit.latency
            self.flying[step] = UNREAD

    def _enter_pipe(self, pipe: Unit, slot: tuple[Step, ...]) -> None:
        slots, times = self.piped[pipe], self.recent[pipe]
        slots.insert(0, slot)
        del slots[pipe.depth - 1 :]
        times.insert(0, self.clock - 1 + pipe.latency)
        times.pop()
