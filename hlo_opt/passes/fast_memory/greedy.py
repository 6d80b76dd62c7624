"""The baseline: our reimplementation of the allocator that XLA describes, with its test ratios.

Buffers are taken once, by benefit over the root of their size, as estimated with everything else
in slow memory. Each gets its offset at once, and no choice is revisited.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from math import sqrt

from hlo_opt.analysis.buffers import Buffer
from hlo_opt.passes.fast_memory.addresses import Part
from hlo_opt.passes.fast_memory.lives import Access, Life, Run, tied_placements
from hlo_opt.passes.fast_memory.plan import Chunk, Stay, Transfer, bare_stay, parts_of, transfers_of
from hlo_opt.passes.fast_memory.problem import Problem

_LEAST_OVERLAP, _PREFERRED_OVERLAP = 0.8, 1.5
"""Of a transfer with other work, in transfer times."""

_MOST_OVERLAP = 10
"""In times to fill all of fast memory. No array waits longer than this for its next use."""

_MOST_STARTS = 16
_MOST_DELAYED = 64
"""These two bound the work for one prefetch."""


def place(problem: Problem) -> list[Stay]:
    """The stays, with offsets."""
    return _Allocator(problem).run()


class _Queue:
    """Transfers in one direction, which may use all the time between their start and their done."""

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._entries: list[tuple[float, float]] = []
        self._ends: list[float] = []

    def delayed_ends(self, start: float, done: float, seconds: float) -> list[float] | None:
        """When a new transfer and those that it delays would end; None if one would be late."""
        at = bisect_right(self._starts, start)
        ends = [max(start, self._ends[at - 1] if at else 0) + seconds]
        deadline = done
        while ends[-1] <= deadline and len(ends) < _MOST_DELAYED:
            if at == len(self._starts) or ends[-1] <= self._ends[at] - self._entries[at][1]:
                return ends
            deadline, length = self._entries[at]
            ends.append(ends[-1] + length)
            at += 1
        return None

    def add(self, start: float, done: float, seconds: float) -> None:
        """One that does not fit takes no time from the others."""
        if ends := self.delayed_ends(start, done, seconds):
            at = bisect_right(self._starts, start)
            self._starts.insert(at, start)
            self._entries.insert(at, (done, seconds))
            self._ends[at : at + len(ends) - 1] = ends


class _Allocator:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.timeline = problem.timeline
        self.elapsed = self.timeline.elapsed
        self.addresses = problem.addresses(problem.ahead)
        self.profile = problem.profile(problem.ahead)
        self.longest = _MOST_OVERLAP * problem.limits.capacity / self.timeline.target.bandwidth
        self.queues = _Queue(), _Queue()
        self.stays = [stay.copy() for chunk in problem.ahead for stay in chunk]
        for stay in self.stays:
            self._enqueue(stay)

    def run(self) -> list[Stay]:
        buffers: dict[Buffer, list[Life]] = {}
        for life in self.problem.open_lives():
            buffers.setdefault(life.value.buffer, []).append(life)
        for lives in sorted(buffers.values(), key=self._rank):
            placed: set[Life] = set()
            for runs in tied_placements(lives) if len(lives) > 1 else ():
                if placed.isdisjoint(run[0] for run in runs) and self._place_tied(runs):
                    placed.update(run[0] for run in runs)
            for life in lives:
                if life not in placed:
                    self._commit(*([stay] for stay in self._segments(life)))
        return self.stays

    def _saving(self, access: Access) -> float:
        timeline, slot = self.timeline, access.slot
        excess = timeline.slow[slot] + timeline.fast[slot] - timeline.compute[slot]
        return access.seconds * (1 - 1 / timeline.speed_up) if excess > 0 else excess

    def _rank(self, lives: list[Life]) -> tuple[float, ...]:
        accesses = [access for life in lives for access in life.accesses]
        benefits = [self._saving(each) * self.timeline.weight[each.slot] for each in accesses]
        benefit = sum(each for each in benefits if each > 0) or max(benefits)
        start, end = min(each.gap for each in accesses), max(each.end for each in accesses)
        size = lives[0].size
        return -benefit / sqrt(size), -size, start - end, end, start

    def _commit(self, *chunks: Chunk) -> None:
        for chunk in chunks:
            parts = parts_of(chunk)
            self.addresses.take(parts, chunk[0].offset)
            for part in parts:
                self.profile.add(*part[1:])
            for stay in chunk:
                self._enqueue(stay)
            self.stays += chunk

    def _enqueue(self, stay: Stay) -> None:
        for each in transfers_of(stay):
            queue = self.queues[each is stay.eviction]
            queue.add(self.elapsed[each.start], self.elapsed[each.done], each.seconds)

    def _is_soon(self, earlier: Access, later: Access) -> bool:
        return self.elapsed[later.gap] - self.elapsed[earlier.end + 1] <= self.longest

    def _offset(self, parts: list[Part]) -> int | None:
        is_possible = all(self.profile.fits(*part[1:]) for part in parts)
        return self.addresses.best_fit(parts) if is_possible else None

    def _place_tied(self, runs: list[Run]) -> bool:
        """Values that share a buffer are placed all at one offset, or not at all."""
        chunk = list(map(bare_stay, runs))
        if not any(a.seconds for stay in chunk for a in stay.accesses):
            return False
        for stay in chunk:
            pairs = zip(stay.accesses, stay.accesses[1:], strict=False)
            if not all(self._is_soon(a, b) for a, b in pairs if b.user):
                return False
            if stay.eviction:
                stay.eviction = self._eviction(stay)
            elif stay.fetches:
                stay.ready = max(stay.ready, stay.life.accesses[stay.first - 1].end + 1)
                if (start := next(self._starts(stay), None)) is None:
                    return False
                stay.fetches[0].start = start
        offset = self._offset(parts_of(chunk)) if self.problem.can_transfer(chunk) else None
        if offset is None or len({stay.life for stay in chunk}) < len(chunk):
            return False
        for stay in chunk:
            stay.offset = offset
        self._commit(chunk)
        return True

    def _segments(self, life: Life) -> list[Stay]:
        """For each use: stay, or else be evicted and prefetched, or else read slow memory."""
        stays: list[Stay] = []
        accesses = life.accesses
        for access in accesses[1:]:
            is_open = not access.is_fixed and not access.tie
            if is_open and self._keep(stays, access):
                continue
            if (
                stays
                and not stays[-1].first
                and not stays[-1].eviction
                and not self._evict(stays[0])
            ):
                return []
            if is_open and self.problem.limits.prefetches != 0:
                stay = bare_stay((life, access.number, access.number))
                stay.ready = max(life.ready, stays[-1].end + 1) if stays else life.ready
                if self._prefetch(stay):
                    stays.append(stay)
        return stays

    def _keep(self, stays: list[Stay], access: Access) -> bool:
        life = access.life
        before = life.accesses[access.number - 1]
        if not self._is_soon(before, access):
            return False
        if stays and stays[-1].last == before.number:
            parts = [Part(0, life.size, before.end + 1, access.end)]
            if self.addresses.is_free(parts, stays[-1].offset):
                stays[-1].last = access.number
                return True
        elif not before.number and not before.is_fixed and not before.tie:
            stay = Stay(life, 0, 1)
            if self._give_offset(stay):
                stays.append(stay)
                return True
        return False

    def _give_offset(self, stay: Stay) -> bool:
        """Best fit, in a hole that stays free until the last use if there is one."""
        part, end = stay.parts()[0], stay.life.accesses[-1].end
        for last in dict.fromkeys((end, part.last)):
            if (offset := self._offset([part._replace(last=last)])) is not None:
                stay.offset = offset
                return True
        return False

    def _eviction(self, stay: Stay) -> Transfer:
        life = stay.life
        aim = self.elapsed[life.ready] + _PREFERRED_OVERLAP * life.seconds
        done = self.timeline.gap_from(life.value.computation, bisect_left(self.elapsed, aim))
        return Transfer(life.ready, min(done, life.accesses[stay.last + 1].gap), life.seconds)

    def _evict(self, stay: Stay) -> bool:
        if self.problem.limits.evictions == 0:
            return False
        held = stay.end + 1
        stay.eviction = eviction = self._eviction(stay)
        extra = [Part(0, stay.life.size, held, eviction.done - 1)]
        if eviction.done > held and not self.addresses.is_free(extra, stay.offset):
            eviction.done = held
        return True

    def _prefetch(self, stay: Stay) -> bool:
        fetch, access = stay.fetches[0], stay.life.accesses[stay.first]
        if not self.profile.fits(stay.life.size, access.gap, access.end):
            return False
        crowded = -1
        for start in self._starts(stay):
            if start > crowded:
                fetch.start = start
                if self._give_offset(stay):
                    return True
                crowded = start
        return False

    def _starts(self, stay: Stay) -> Iterator[int]:
        """The gaps with enough overlap and bandwidth, from the preferred one outwards."""
        life, elapsed = stay.life, self.elapsed
        access, gaps = life.accesses[stay.first], self.timeline.gaps[life.value.computation]
        done = elapsed[access.gap]
        least = _LEAST_OVERLAP * life.seconds - max(self._saving(access), 0)
        low = max(bisect_left(gaps, stay.ready), self._first_after(life, done - self.longest))
        high = min(bisect_left(gaps, access.gap), self._first_after(life, done - least + 1e-18))
        aim = done - _PREFERRED_OVERLAP * life.seconds
        nearest = min(max(self._first_after(life, aim), low), high - 1)
        if nearest > low and aim - elapsed[gaps[nearest - 1]] < elapsed[gaps[nearest]] - aim:
            nearest -= 1
        outwards = zip_longest(range(nearest, low - 1, -1), range(nearest + 1, high))
        for at in islice(chain.from_iterable(outwards), _MOST_STARTS if low < high else 0):
            if at is not None and self.queues[0].delayed_ends(
                elapsed[gaps[at]], done, life.seconds
            ):
                yield gaps[at]

    def _first_after(self, life: Life, moment: float) -> int:
        """The number of the first gap of its computation that is not before `moment`."""
        gaps = self.timeline.gaps[life.value.computation]
        return bisect_left(gaps, bisect_left(self.elapsed, moment))
