"""When transfers start and end, once it is settled what is in fast memory.

Prefetches are served in the order of their starts, so one that starts early for a late use holds
up all the others. They are therefore lined up along the idle time of the bus: each as early as
memory allows, in the order of their uses, and then each as late as that line allows.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from hlo_opt.ir import Computation
from hlo_opt.passes.fast_memory.forms import piece_of
from hlo_opt.passes.fast_memory.ledger import Ledger
from hlo_opt.passes.fast_memory.plan import Stay, Transfer, chunks_of, slot_times
from hlo_opt.passes.fast_memory.problem import Problem

_HORIZON = 4096
"""The most slots by which a prefetch is ahead of its use."""

_HOLES = 8
"""How many stretches of idle time that were passed over are remembered."""

_LEAST_PIECE = 4096
"""In bytes."""

_WORTH_SLICING = 0.1
"""The share of a transfer that slicing has to hide besides."""


class _Turn(NamedTuple):
    """A prefetch has the bus from `begin` to `end`, counted in idle time since the run began."""

    begin: float
    end: float
    earliest: int
    transfer: Transfer


def retime(problem: Problem, stays: list[Stay]) -> list[Stay]:
    """The same stays with their transfers timed afresh."""
    return _Timer(problem, [stay.copy() for stay in stays]).run()


class _Timer:
    def __init__(self, problem: Problem, stays: list[Stay]) -> None:
        self.problem, self.stays = problem, stays
        self.timeline = problem.timeline
        self.fetched = [stay for stay in stays if stay.fetches]
        self.fetched.sort(key=lambda stay: (stay.fetches[0].done, stay.ready))
        for stay in self.fetched:
            stay.fetches[0].start = stay.fetches[0].done
        self.profile = problem.profile(chunks_of(stays))
        self.ledger = Ledger(slot_times(self.timeline, problem.resident + stays)[1], self.profile)
        self.cursor = 0.0
        self.holes: list[tuple[float, float]] = []
        self.turns: list[_Turn] = []

    def run(self) -> list[Stay]:
        evicted = [(stay, stay.eviction) for stay in self.stays if stay.eviction]
        unhidden = [self._claim(eviction) for _, eviction in evicted]
        self.idle_before = [0.0, *accumulate(self.ledger.idle)]
        for stay in self.fetched:
            self._line_up(stay)
        self._slide()
        self.profile = self.problem.profile(chunks_of(self.stays))
        refetches = {stay.life: stay for stay in reversed(self.fetched)}
        for (stay, eviction), left in zip(evicted, unhidden, strict=True):
            self._prolong(stay, eviction, left, refetches.get(stay.life))
        return self.stays

    def _claim(self, eviction: Transfer) -> float:
        claim = self.ledger.claim(range(eviction.start, eviction.done), eviction.seconds)
        return eviction.seconds - sum(share for _, share in claim)

    def _prolong(self, stay: Stay, eviction: Transfer, left: float, refetch: Stay | None) -> None:
        """Let an eviction go on for as long as it may need, if there is room."""
        life, end, idle_before = stay.life, stay.end + 1, self.idle_before
        wanted = bisect_right(idle_before, idle_before[eviction.done] + left + eviction.seconds)
        deadline = life.accesses[stay.last + 1].gap
        if refetch:
            deadline = min(deadline, refetch.fetches[0].start)
        ceiling = min(wanted, deadline, self.timeline.stretch[eviction.done][-1])
        done = self.profile.latest(life.size, end, ceiling) if ceiling > end else ceiling
        self.profile.add(life.size, end, done - 1)
        eviction.done = max(done, eviction.done)
        if refetch:
            refetch.ready = max(refetch.ready, eviction.done)

    def _line_up(self, stay: Stay) -> None:
        fetch, size = stay.fetches[0], stay.life.size
        floor = max(stay.ready, self.timeline.stretch[fetch.done][0], fetch.done - _HORIZON)
        release = self.profile.earliest(size, floor, fetch.done)
        begin, end = self._free_turn(release, fetch)
        is_cramped = release > floor and end - begin < fetch.seconds * (1 - _WORTH_SLICING)
        if is_cramped and (count := self._pieces(stay, floor, end - begin)):
            stay.fetches = [Transfer(0, fetch.done, fetch.seconds / count) for _ in range(count)]
        for piece in stay.fetches:
            if piece is not fetch:
                release = self.profile.earliest(size // len(stay.fetches), floor, fetch.done)
                begin, end = self._free_turn(release, piece)
            self._take_turn(begin, end)
            piece.start = floor = self._gap_at(begin, release, piece) if end > begin else piece.done
            self.profile.add(size // len(stay.fetches), piece.start, piece.done - 1)
            self.turns.append(_Turn(begin, end, piece.start, piece))

    def _free_turn(self, release: int, fetch: Transfer) -> tuple[float, float]:
        """The longest turn that a prefetch can have: after all others, or else between two."""
        opens, closes = self.idle_before[release], self.idle_before[fetch.done]
        begin = min(max(self.cursor, opens), closes)
        best = begin, min(begin + fetch.seconds, closes)
        for low, high in self.holes if best[1] - begin < fetch.seconds * (1 - 1e-9) else ():
            begin = max(low, opens)
            if high - begin >= fetch.seconds:
                return begin, begin + fetch.seconds
            if high - begin > best[1] - best[0]:
                best = begin, high
        return best

    def _take_turn(self, begin: float, end: float) -> None:
        if end <= begin:
            return
        if begin >= self.cursor:
            if begin > self.cursor:
                self.holes = [*self.holes[1 - _HOLES :], (self.cursor, begin)]
            self.cursor = end
        else:
            halves = (
                (a, b) for low, high in self.holes for a, b in _without(low, high, begin, end)
            )
            self.holes = list(halves)[-_HOLES:]

    def _pieces(self, stay: Stay, floor: int, hidden: float) -> int:
        """Into how many pieces to cut a prefetch so that clearly more of it is hidden, or 0."""
        life, done, limits = stay.life, stay.fetches[0].done, self.problem.limits
        for count in range(0 if stay.replaces else limits.slices, 1, -1):
            size, seconds = life.size // count, life.seconds / count
            cut = piece_of(life.value.shape, count)
            if not cut or cut[1].bytes != size or size % limits.alignment or size < _LEAST_PIECE:
                continue
            at, closes, total = self.cursor, self.idle_before[done], 0.0
            for number in range(1, count + 1):
                at = max(at, self.idle_before[self.profile.earliest(size * number, floor, done)])
                total += max(min(seconds, closes - at), 0)
                at += seconds
            return count if total > hidden + _WORTH_SLICING * life.seconds else 0
        return 0

    def _gap_at(self, moment: float, earliest: int, transfer: Transfer) -> int:
        """The last gap that is not past a moment of idle time."""
        moment += transfer.seconds * 1e-6
        return max(
            bisect_right(self.idle_before, moment, earliest, transfer.done + 1) - 1, earliest
        )

    def _slide(self) -> None:
        limit = self.idle_before[-1]
        for begin, end, earliest, transfer in sorted(self.turns, key=lambda t: t[:2])[::-1]:
            transfer.rank = begin
            if end > begin:
                limit = max(min(limit, self.idle_before[transfer.done]) - (end - begin), begin)
                transfer.start = self._gap_at(limit, earliest, transfer)
        for stay in self.fetched:
            stay.fetches.sort(key=lambda piece: piece.start)
            if len(stay.fetches) > 1 and stay.fetches[0].start == stay.fetches[-1].start:
                start_whole(stay, stay.fetches[0].start)


def _without(low: float, high: float, begin: float, end: float) -> list[tuple[float, float]]:
    return [(a, b) for a, b in ((low, min(high, begin)), (max(low, end), high)) if a < b]


def start_whole(stay: Stay, gap: int) -> None:
    """Fetch the array in one piece, from `gap` on."""
    first = stay.fetches[0]
    stay.fetches = [Transfer(gap, first.done, stay.life.seconds, first.rank)]


def covering_starts(problem: Problem, stays: list[Stay]) -> dict[Stay, int]:
    """For each prefetch with less other work beside it than it takes, a start that has enough.

    This gains nothing in the estimate, where a transfer needs an idle bus. It does on a device that
    can do a little of both. No prefetch gets ahead of one that it was behind.
    """
    starts, behind = {}, dict[Computation, int]()
    fetched = [stay for stay in stays if len(stay.fetches) == 1]
    for stay in sorted(fetched, key=lambda stay: (stay.fetches[0].start, stay.fetches[0].rank)):
        fetch, home = stay.fetches[0], stay.life.value.computation
        cover = problem.timeline.gap_ahead(home, fetch.done, fetch.seconds)
        start = behind[home] = min(max(cover, stay.ready, behind.get(home, 0)), fetch.start)
        if start < fetch.start:
            starts[stay] = start
    return starts


def limit_transfers(problem: Problem, stays: list[Stay]) -> None:
    """Put off starts until no more transfers are under way at once than the limits allow."""
    fetches = [(t, s) for s in stays for t in (*s.fetches, s.refill) if t]
    evictions = [(s.eviction, s) for s in stays if s.eviction]
    limits = problem.limits
    for transfers, limit in ((fetches, limits.prefetches), (evictions, limits.evictions)):
        transfers.sort(key=lambda each: (each[0].done, each[0].start, each[0].rank))
        for (earlier, _), (later, stay) in zip(
            transfers, transfers[limit or len(transfers) :], strict=False
        ):
            if later.start < earlier.done:
                later.start = problem.timeline.gap_from(stay.life.value.computation, earlier.done)
