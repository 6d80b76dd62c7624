"""A placement before it is written into the module, and how long it would take to run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter, mul

from hlo_opt.analysis.spans import merged
from hlo_opt.ir import Instruction
from hlo_opt.passes.fast_memory.addresses import Part
from hlo_opt.passes.fast_memory.lives import Access, Life, Run
from hlo_opt.passes.fast_memory.timeline import Timeline


@dataclass(eq=False, slots=True)
class Transfer:
    """From gap `start` to gap `done`. Those that start in one gap do so by `rank`."""

    start: int
    done: int
    seconds: float
    rank: float = 0

    def copy(self) -> Transfer:
        return Transfer(self.start, self.done, self.seconds, self.rank)


@dataclass(eq=False, slots=True)
class Stay:
    """One copy of an array in fast memory. It serves the accesses from `first` to `last`."""

    life: Life
    first: int
    last: int
    fetches: list[Transfer] = field(default_factory=list)
    """Empty if it is made there, and several if it comes in equal pieces."""
    eviction: Transfer | None = None
    offset: int = -1
    ready: int = 0
    """The first gap in which a fetch may start."""
    takes_over: bool = False
    """Whether it is written over the twin of its definition, and so has that one's offset."""
    replaces: Instruction | None = None
    """The copy or slice whose work the fetch does."""
    is_resident: bool = False
    """Whether it is left there for the next run."""
    refill: Transfer | None = None
    """How a resident array comes back, if it has made room for others after its last use."""

    @property
    def accesses(self) -> list[Access]:
        return self.life.accesses[self.first : self.last + 1]

    @property
    def end(self) -> int:
        end = self.life.accesses[self.last].end
        return max(end, self.eviction.done - 1) if self.eviction else end

    def parts(self) -> list[Part]:
        size, end, count = self.life.size, self.end, len(self.fetches)
        if not count:
            return [Part(0, size, self.life.accesses[0].gap, end)]
        size //= count
        return [Part(n * size, size, each.start, end) for n, each in enumerate(self.fetches)]

    def copy(self) -> Stay:
        """One whose offset and transfers can be changed. `dataclasses.replace` is too slow."""
        return Stay(
            self.life,
            self.first,
            self.last,
            [each.copy() for each in self.fetches],
            self.eviction and self.eviction.copy(),
            self.offset,
            self.ready,
            self.takes_over,
            self.replaces,
            self.is_resident,
            self.refill,
        )


def bare_stay(run: Run) -> Stay:
    """A stay with the transfers that it needs, each of them done as soon as it has started."""
    life, first, last = run
    stay = Stay(life, first, last, ready=life.ready)
    if first:
        gap = life.accesses[first].gap
        stay.fetches.append(Transfer(gap, gap, life.seconds))
    elif last + 1 < len(life.accesses):
        stay.eviction = Transfer(life.ready, life.ready, life.seconds)
    return stay


Chunk = list[Stay]
"""Stays that must have one offset."""


def chunks_of(stays: list[Stay]) -> list[Chunk]:
    """Group the stays by the ties of their accesses, and by what they take over."""
    heirs = {stay.life.accesses[0].twin for stay in stays if stay.takes_over}
    links: dict[Access | None, list[Stay]] = {}
    keys: dict[Stay, list[Access | None]] = {}
    for stay in stays:
        accesses = stay.accesses
        own: list[Access | None] = [each.tie[0] for each in accesses if each.tie]
        own += [accesses[0].twin] * stay.takes_over + [accesses[-1]] * (accesses[-1] in heirs)
        keys[stay] = own
        for key in own:
            links.setdefault(key, []).append(stay)
    chunks, seen = [], set[Stay]()
    for start in stays:
        if start not in seen:
            seen.add(start)
            chunks.append(chunk := [start])
            for stay in chunk:  # The list grows meanwhile.
                for key in keys[stay]:
                    found = [each for each in dict.fromkeys(links.pop(key, ())) if each not in seen]
                    chunk += found
                    seen.update(found)
    return chunks


def parts_of(chunk: Chunk) -> list[Part]:
    """What a chunk takes, with nothing counted twice unless it comes in pieces."""
    if len(chunk) == 1:
        return chunk[0].parts()
    spans: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for stay in chunk:
        for shift, size, first, last in stay.parts():
            spans.setdefault((shift, size), []).append((first, last))
    return [Part(*place, *span) for place, each in spans.items() for span in merged(each)]


_EventKey = tuple[int, bool, int, tuple[float, int, int], int]


def in_order(stays: Iterable[Stay]) -> dict[int, list[tuple[bool, Transfer, Stay]]]:
    """What happens in each gap: (whether it is the start, the transfer, its stay).

    Evictions come first, since they free memory. Of each kind, those under way end before others
    begin, so that no more are in flight than have to be.
    """
    keyed: list[tuple[_EventKey, bool, Transfer, Stay]] = []
    for stay in stays:
        for transfer in transfers_of(stay):
            is_fetch = transfer is not stay.eviction
            start, done, number = transfer.start, transfer.done, len(keyed)
            rest = transfer.rank, done, number
            keyed.append(((start, is_fetch, 1 + (start < done), rest, 0), True, transfer, stay))
            keyed.append(((done, is_fetch, start == done, rest, 1), False, transfer, stay))
    events: dict[int, list[tuple[bool, Transfer, Stay]]] = {}
    for key, is_start, transfer, stay in sorted(keyed, key=itemgetter(0)):
        events.setdefault(key[0], []).append((is_start, transfer, stay))
    return events


def transfers_of(stay: Stay) -> Iterator[Transfer]:
    yield from stay.fetches
    yield from filter(None, (stay.eviction, stay.refill))


def slot_times(timeline: Timeline, stays: Iterable[Stay]) -> tuple[list[float], list[float]]:
    """How long each slot takes, and for how much of that it leaves the slow bus idle."""
    slow, fast, speed_up = timeline.slow.copy(), timeline.fast.copy(), timeline.speed_up
    for stay in stays:
        for access in stay.accesses:
            slow[access.slot] -= access.seconds
            fast[access.slot] += access.seconds / speed_up
    durations = timeline.durations(slow, fast)
    return durations, [total - busy for total, busy in zip(durations, slow, strict=True)]


def estimate(timeline: Timeline, stays: list[Stay]) -> float:
    """The seconds of one run. Transfers advance only while the bus is idle, and dones wait."""
    durations, idle = slot_times(timeline, stays)
    total: float = sum(map(mul, durations, timeline.weight))
    issued, served = [0.0, 0.0], [0.0, 0.0]
    marks: dict[Transfer, float] = {}
    previous, weight = 0, 1.0
    for gap, events in in_order(stays).items():
        if marks:
            _serve(issued, served, sum(idle[previous:gap]))
        previous = gap
        if events[0][2].life.weight != weight:
            # What a caller has left under way holds up its callee once, not in every iteration.
            total += weight * (sum(issued) - sum(served))
            served, weight = issued.copy(), events[0][2].life.weight
        for is_start, transfer, stay in events:
            way = transfer is stay.eviction
            if is_start:
                marks[transfer] = issued[way] = issued[way] + transfer.seconds
            elif (left := marks.pop(transfer) - served[way]) > 0:
                stall = left + min(left, issued[not way] - served[not way])
                _serve(issued, served, stall)
                total += weight * stall
    return total


def _serve(issued: list[float], served: list[float], seconds: float) -> None:
    """Each direction gets half the time, and whatever the other does not need."""
    waiting = issued[0] - served[0], issued[1] - served[1]
    for way in (0, 1):
        served[way] += min(waiting[way], max(seconds / 2, seconds - waiting[1 - way]))
