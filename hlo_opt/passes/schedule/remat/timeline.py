"""A schedule in which a node may run several times, and the memory that it takes.

A read takes the latest copy of its block, so the list of steps says everything. Step `i` has the
slot `2i + 1`. New runs go into the even slot before it, in the order of their nodes, until `reset`
makes them steps too. A time is `slot * len(graph) + node`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from itertools import accumulate, chain, compress, pairwise
from typing import TypeAlias

import numpy as np

from hlo_opt.passes.schedule.graph import START
from hlo_opt.passes.schedule.remat.rules import Rules
from hlo_opt.passes.schedule.usage import Floats, Ints, Meter, ints

Change: TypeAlias = tuple[int, int, int]
"""Bytes that are added to the slots from a first to before a last."""


class _Table:
    """A list of blocks for each node."""

    def __init__(self, lists: list[list[int]]) -> None:
        self.blocks = ints([number for each in lists for number in each])
        self._counts = ints(list(map(len, lists)))
        self._ends = np.cumsum(self._counts)

    def along(self, nodes: Ints) -> tuple[Ints, Ints]:
        """For each block of each of these nodes: the place of the node, and its own in `blocks`."""
        counts = self._counts[nodes]
        steps = np.repeat(np.arange(len(nodes)), counts)
        return steps, np.arange(len(steps)) + (self._ends[nodes] - np.cumsum(counts))[steps]


def _grouped(keys: Ints, values: Ints, count: int) -> list[list[int]]:
    """For each key below `count`, its values in their order."""
    flat = values[np.argsort(keys, kind="stable")].tolist()
    ends = np.cumsum(np.bincount(keys, minlength=count)).tolist()
    return [flat[start:end] for start, end in pairwise([0, *ends])]


def _weighted_median(sizes: list[int]) -> int:
    """Of sizes in order, the one that holds the middle byte."""
    totals = list(accumulate(sizes))
    return sizes[bisect_left(totals, totals[-1] // 2)] if sizes else 0


class Timeline:
    """`runs` has the times of each node, `uses` those of each block, and `usage` is by slot."""

    def __init__(self, meter: Meter, rules: Rules) -> None:
        self.meter, self.rules = meter, rules
        self.graph, self.weights, self.width = meter.graph, meter.weights, len(meter.graph)
        blocks = self.graph.blocks
        # A stand-in node after the last step reads the results.
        reads = [*rules.reads, [number for number, block in enumerate(blocks) if block.is_kept]]
        self._reads, self._made = _Table(reads), _Table(self.graph.made)
        heirs = [node in blocks[n].heirs for node, each in enumerate(reads) for n in each]
        self._is_heir = np.array(heirs, bool)
        made = compress(self.graph.made, rules.may_repeat)
        weighty = (number for number in chain.from_iterable(made) if self.weights[number])
        self.repeatable = sorted(weighty, key=lambda number: -self.weights[number])
        """The blocks that may be made again, largest first."""
        self.typical_weight = _weighted_median([self.weights[each] for each in self.repeatable])
        self.reset(list(range(self.width)))

    def reset(self, steps: list[int]) -> None:
        self.steps, count, nodes = steps, len(steps), ints(steps)
        times = (2 * np.arange(count) + 1) * self.width + nodes
        self.runs = _grouped(nodes, times, self.width)
        read_at, reads = self._reads.along(np.append(nodes, self.width))
        read_times = np.append(times, 2 * count * self.width)[read_at]
        self.uses = _grouped(self._reads.blocks[reads], read_times, len(self.weights))
        self._added: dict[int, list[int]] = {}
        self.bursts: dict[int, float] = {}
        """The `burst` that `usage` includes for each even slot."""
        self.usage = self._measure(nodes, read_at, reads)

    def _measure(self, nodes: Ints, read_at: Ints, reads: Ints) -> Floats:
        """The bytes in each slot. A copy dies at a read or a run that no read of it follows."""
        count, (made_at, made) = len(nodes), self._made.along(nodes)
        blocks = np.append(self._reads.blocks[reads], self._made.blocks[made])
        steps, sizes = np.append(read_at, made_at), self.meter.sizes[blocks]
        events = np.lexsort((steps, blocks))
        is_last = np.ones(len(events), bool)
        is_last[events[:-1]] = (np.diff(blocks[events]) != 0) | (events[1:] >= len(reads))
        freed = np.bincount(steps, sizes * is_last, count + 1)
        gains = np.bincount(made_at, sizes[len(reads) :], count + 1)
        legacies = (sizes * is_last)[: len(reads)] * self._is_heir[reads]
        needs = (gains - np.bincount(read_at, legacies, count + 1))[:count]
        usage = np.empty(2 * count + 1)
        usage[::2] = np.cumsum((freed - gains)[::-1])[::-1]
        usage[1::2] = usage[:-1:2] + np.maximum(needs, self.meter.inside[nodes])
        return usage

    def edited_steps(self) -> list[int]:
        return [time % self.width for time in sorted(chain.from_iterable(self.runs))]

    def last_run(self, block: int, time: int) -> int:
        """When the copy that a read at `time` gets was made."""
        maker = self.graph.blocks[block].maker
        runs = [] if maker == START else self.runs[maker]
        return runs[at - 1] if (at := bisect_left(runs, time)) else START

    def last_touch(self, block: int, time: int) -> int:
        """When the block was last made or read before `time`."""
        uses, made = self.uses[block], self.last_run(block, time)
        return max(uses[at - 1], made) if (at := bisect_left(uses, time)) else made

    def next_use(self, block: int, time: int) -> int | None:
        """The first read after `time` of the copy that there is then, if it is still live."""
        uses = self.uses[block]
        at = bisect_right(uses, time)
        return uses[at] if at < len(uses) and self.last_run(block, uses[at]) <= time else None

    def is_dead(self, time: int) -> bool:
        """Whether nothing reads what the run at `time` makes."""
        node = time % self.width
        made = self.graph.made[node]
        return self.rules.may_repeat[node] and all(self.next_use(b, time) is None for b in made)

    def may_run(self, node: int, time: int) -> bool:
        sealed = self.rules.sealed_at
        return self.rules.may_repeat[node] and all(
            number not in sealed or time < self.runs[sealed[number]][0]
            for number in self.graph.made[node]
        )

    def may_read(self, block: int, time: int) -> bool:
        lost = self.rules.lost_at.get(block)
        return lost is None or time < self.runs[lost][0]

    def toggle(self, time: int) -> list[Change]:
        """Add the run at `time`, or remove it if it is there; and say what that does to memory."""
        slot, node = divmod(time, self.width)
        is_new = time not in self.runs[node]
        edit = insort if is_new else list.remove
        edit(self.runs[node], time)
        if not slot & 1:
            edit(self._added.setdefault(slot, []), time)
        sign = 1 if is_new else -1
        changes = []
        for number in self.rules.reads[node]:
            edit(self.uses[number], time)
            if self.weights[number] and self.next_use(number, time) is None:
                first = self._after(self.last_touch(number, time))
                changes.append((first, self._after(time), sign * self.weights[number]))
        for number in self.graph.made[node]:
            uses, runs = self.uses[number], self.runs[node]
            use, rerun = bisect_right(uses, time), bisect_right(runs, time)
            if use < len(uses) and (rerun == len(runs) or uses[use] < runs[rerun]):
                first = self._after(self.last_touch(number, time))
                changes.append((first, slot, -sign * self.weights[number]))
            elif slot & 1:
                changes.append((slot, slot + 1, sign * self.weights[number]))
        return changes

    def _after(self, time: int) -> int:
        """The first slot that a block does not fill if it dies at `time`.

        An even slot shows what is live once its runs are over.
        """
        return (max(time, 0) // self.width + 1) & ~1

    def burst(self, slot: int) -> float:
        """How far above their end the new runs of an even slot take the memory."""
        level, top = 0, 0.0
        for time in reversed(self._added.get(slot, ())):
            node = time % self.width
            made, read = self.graph.made[node], self.rules.reads[node]
            dying = [number for number in read if self.next_use(number, time) is None]
            level -= sum(self.weights[n] for n in made if self.next_use(n, time) is not None)
            level += sum(self.weights[number] for number in dying)
            top = max(top, level + self.meter.need(node, dying))
        return top


class Edit:
    """Some runs added and removed, to be kept or taken back."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._changes: list[Change] = []
        self.added: list[int] = []
        self.removed: list[int] = []

    def add(self, time: int) -> None:
        self._changes += self._timeline.toggle(time)
        self.added.append(time)

    def remove(self, time: int) -> None:
        """Remove a run, and then those that were only there for it."""
        line, waiting = self._timeline, [time]
        while waiting:
            time = waiting.pop()
            if time in line.runs[time % line.width]:
                self._changes += line.toggle(time)
                self.removed.append(time)
                sources = (line.last_run(b, time) for b in line.rules.reads[time % line.width])
                waiting += (each for each in sources if each != START and line.is_dead(each))

    def preview(self) -> tuple[Floats, Floats]:
        """The usage of the slots that the edit touches, before and after it."""
        line = self._timeline
        slots = {time // line.width for time in self.added + self.removed}
        self._bursts = {slot: line.burst(slot) for slot in slots if not slot & 1}
        changes: list[tuple[int, int, float]] = [*self._changes]
        changes += ((s, s + 1, top - line.bursts.get(s, 0)) for s, top in self._bursts.items())
        first = min(change[0] for change in changes)
        self._old = line.usage[first : max(change[1] for change in changes)]
        self._new = self._old.copy()
        for start, end, size in changes:
            self._new[start - first : end - first] += size
        return self._old, self._new

    def keep(self) -> None:
        self._old[:] = self._new
        self._timeline.bursts.update(self._bursts)

    def undo(self) -> None:
        for time in self.removed + self.added:
            self._timeline.toggle(time)
