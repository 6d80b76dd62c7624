"""Choosing what is in fast memory when, against capacity alone. Offsets come later.

A *move* puts a run of accesses in fast memory and keeps the array there between them. Moves are
made in order of the time that they save for the memory that they take. Both change as others are
made, so a move is priced again when its turn comes.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from hlo_opt.analysis.spans import Span, merged
from hlo_opt.passes.fast_memory.ledger import Claim, Ledger, Window
from hlo_opt.passes.fast_memory.lives import Access, Life, Run, tied_placements
from hlo_opt.passes.fast_memory.plan import Stay, Transfer, slot_times
from hlo_opt.passes.fast_memory.problem import Problem

_NEAR = 4
"""How many accesses a stay may take in at once to reach the definition or the last use."""

_STALE = 0.9
"""A move that has lost more of its worth than this goes back into the queue."""


class Move(NamedTuple):
    runs: list[Run]
    has_ties: bool = False
    """Whether it includes all that is tied to its accesses."""


class Taste(NamedTuple):
    """How one search ranks moves."""

    prices: list[float]
    """The running sum of what a byte costs in each slot."""
    idle_worth: float = 0.1
    """What a second of idle bus is worth, in seconds."""
    size_power: float = 1
    """The power of its size by which the worth of an array is divided."""
    may_overwrite: bool = True
    """Whether a result takes the place of a dying operand. That saves room but binds offsets."""
    favour: dict[Life, float] = {}  # noqa: RUF012
    """Factors on the worth of the moves of some lives."""


class _Booking(NamedTuple):
    window: Window
    claim: Claim
    cost: float


class _Offer:
    """What a move would do now."""

    __slots__ = ("evictions", "fetches", "gain", "spans")

    def __init__(self) -> None:
        self.gain = 0.0
        self.spans: list[Span] = []
        self.fetches: list[tuple[Access, Window]] = []
        self.evictions: list[tuple[Access, Window]] = []


def all_moves(problem: Problem) -> list[Move]:
    lives = problem.open_lives()
    moves = [Move(runs, has_ties=True) for runs in tied_placements(lives)]
    return moves + [Move([(life, *ends)]) for life in lives for ends in _clusters(life)]


def _clusters(life: Life) -> dict[Span, None]:
    """Single accesses, and runs of them that are close together on some scale."""
    accesses = life.accesses
    free = [each.number for each in accesses if not each.is_fixed and not each.tie]
    found = {(n, n): None for n in free if accesses[n].seconds}
    links = {
        first: accesses[second].gap - accesses[first].end
        for first, second in pairwise(free)
        if second == first + 1
    }
    found.update({(first, first + 1): None for first in links})
    if len(links) > 1:
        for scale in sorted({distance.bit_length() + 1 >> 1 for distance in links.values()}):
            close = (n for n, distance in links.items() if distance.bit_length() + 1 >> 1 <= scale)
            for first, last in merged((n, n) for n in close):
                found[first, last + 1] = found[max(first, 1), last + 1] = None
    return found


class Search:
    """Run it once."""

    def __init__(self, problem: Problem, taste: Taste) -> None:
        self.problem, self.taste = problem, taste
        self.timeline = timeline = problem.timeline
        self.ahead = [[stay.copy() for stay in chunk] for chunk in problem.ahead]
        self.profile = problem.profile(self.ahead)
        placed = [stay for chunk in (problem.resident, *self.ahead) for stay in chunk]
        durations, idle = slot_times(timeline, placed)
        self.ledger = Ledger(idle, self.profile)
        self.slack = [d - c for d, c in zip(durations, timeline.compute, strict=True)]
        """By how much each slot can get shorter."""
        self._share = 1 - 1 / timeline.speed_up
        count = len(problem.lives.accesses)
        self.is_fast = [False] * count
        self.is_held = [False] * (count + 1)
        """Whether the array stays in fast memory from the access before to this one."""
        self._held: dict[Life, int] = {}
        self._fetches: dict[Access, _Booking] = {}
        self._evictions: dict[Life, _Booking] = {}
        self._queue: list[tuple[float, int, Move]] = []
        self._unprofitable: list[Move] = []
        self.steps = 0
        self.is_crowded = False
        """Whether any move has found no room."""

    def run(self, moves: list[Move]) -> list[Stay]:
        """The stays, those placed ahead included."""
        stays = [stay for chunk in self.ahead for stay in chunk]
        for stay in stays:
            self._widen(stay)
        self._sweep(moves)
        # What is in fast memory now leaves the bus idle for more transfers.
        self._sweep(self._unprofitable)
        return stays + [stay for life in self._held for stay in self._stays(life)]

    def _widen(self, stay: Stay) -> None:
        for fetch in stay.fetches:
            claim = self.ledger.claim(range(fetch.done - 1, fetch.start - 1, -1), fetch.seconds)
            left = fetch.seconds - sum(share for _, share in claim)
            if stay.replaces and left > 0:
                floor = max(stay.ready, self.timeline.stretch[fetch.start][0])
                window = self.ledger.before(fetch.start, floor, left, stay.life.size)
                self.ledger.claim(range(window.done - 1, window.start - 1, -1), left)
                self.profile.add(stay.life.size, window.start, window.done - 1)
                fetch.start = window.start

    def _sweep(self, moves: list[Move]) -> None:
        self._unprofitable = []
        queue = self._queue
        for move in moves:
            if offer := self._price(move):
                queue.append((-self._worth(move, offer), self.steps, move))
        heapify(queue)
        while queue:
            move = heappop(queue)[2]
            if not (offer := self._price(move)):
                continue
            worth = self._worth(move, offer)
            if queue and worth < -queue[0][0] * _STALE:
                heappush(queue, (-worth, self.steps, move))
                continue
            self._make(move, offer)
            for sequel in self._sequels(move):
                if offer := self._price(sequel):
                    heappush(queue, (-self._worth(sequel, offer), self.steps, sequel))

    def _sequels(self, move: Move) -> Iterator[Move]:
        """The moves that extend one that has been made."""
        for life, first, last in move.runs:
            final, base = len(life.accesses) - 1, life.accesses[0].id
            if first and not self.is_held[base + first]:
                yield Move([(life, first - 1, first)])
                if 1 < first <= _NEAR:
                    yield Move([(life, 0, first)])
            if last < final and not self.is_held[base + last + 1]:
                yield Move([(life, last, last + 1)])
                if 1 < final - last <= _NEAR:
                    yield Move([(life, last, final)])

    def _worth(self, move: Move, offer: _Offer) -> float:
        prices, life = self.taste.prices, move.runs[0][0]
        price = 1e-9
        for first, last in offer.spans:
            price += prices[last + 1] - prices[first]
        area: float = price * life.size**self.taste.size_power
        return offer.gain * self.taste.favour.get(life, 1) / area

    def _price(self, move: Move) -> _Offer | None:
        """None if the move is impossible, or saves nothing."""
        self.steps += 1
        offer = _Offer()
        for run in move.runs:
            if not self._add_accesses(offer, run, move.has_ties):
                return None
        if offer.gain <= 0:
            return None
        if len(offer.spans) > 1:
            offer.spans = merged(offer.spans)
        size = move.runs[0][0].size
        for span in offer.spans:
            if not self.profile.fits(size, *span):
                self.is_crowded = True
                return None
        for run in move.runs:
            if not self._add_transfers(offer, run):
                return None
        if offer.gain <= 0:
            self._unprofitable.append(move)
            return None
        return offer

    def _add_accesses(self, offer: _Offer, run: Run, has_ties: bool) -> bool:
        """Count what the run's accesses save, and the transfers that it makes needless."""
        life, first, last = run
        is_fast, is_held, idle_worth = self.is_fast, self.is_held, self.taste.idle_worth
        accesses, spans = life.accesses, offer.spans
        held = self._held.get(life, 0)
        for number in range(first, last + 1):
            access = accesses[number]
            start, end = access.gap, access.gap - 1
            if not is_fast[access.id]:
                if access.is_fixed or (access.tie and not has_ties):
                    return False
                saved = min(access.seconds * self._share, self.slack[access.slot])
                worth = saved + idle_worth * (access.seconds - saved)
                offer.gain += worth * self.timeline.weight[access.slot]
                end = access.end
                if access.twin and self._shares(access):
                    end -= 1
            if number > first and not is_held[access.id]:
                held += 1
                start = self._left_at(accesses[number - 1])
                if fetch := self._fetches.get(access):
                    offer.gain += fetch.cost
                    end = fetch.window.start - 1
            if spans and spans[-1][1] + 1 == start:
                spans[-1] = spans[-1][0], end
            elif start <= end:
                spans.append((start, end))
        if held + 1 == len(accesses) and (eviction := self._evictions.get(life)):
            offer.gain += eviction.cost
        return True

    def _shares(self, access: Access) -> bool:
        """Whether its twin has already taken the room for their slot."""
        return self.taste.may_overwrite and access.twin is not None and self.is_fast[access.twin.id]

    def _left_at(self, access: Access) -> int:
        """The first gap after an access in which the array takes no fast memory."""
        eviction = self._evictions.get(access.life)
        return max(access.end + 1, eviction.window.done) if eviction else access.end + 1

    def _add_transfers(self, offer: _Offer, run: Run) -> bool:
        life, first, last = run
        access, limits = life.accesses[first], self.problem.limits
        if self.is_fast[access.id]:
            return True
        while not first and self.is_held[access.id + last + 1]:
            last += 1
        if not first and last + 1 == len(life.accesses):
            return True
        if (limits.prefetches if first else limits.evictions) == 0:
            return False
        if offer.gain <= self._cost(life, life.seconds):
            return False
        if first:
            stretch = self.timeline.stretch[access.gap]
            floor = max(life.ready, self._left_at(life.accesses[first - 1]), stretch[0])
            window = self.ledger.before(access.gap, floor, life.seconds, life.size)
            offer.fetches.append((access, window))
            offer.spans.append((window.start, window.done - 1))
        else:
            window = self._eviction_window(life, last)
            offer.evictions.append((access, window))
            beyond = life.accesses[last].end + 1
            offer.spans.append((beyond, max(window.done, beyond) - 1))
        offer.gain -= self._cost(life, window.hidden)
        return True

    def _eviction_window(self, life: Life, last: int) -> Window:
        following = life.accesses[last + 1]
        fetch = self._fetches.get(following)
        deadline = fetch.window.start if fetch else following.gap
        ceiling = min(deadline, self.timeline.stretch[life.ready][-1])
        return self.ledger.after(life.ready, ceiling, life.seconds, life.size)

    def _cost(self, life: Life, hidden: float) -> float:
        """Of a transfer: its stall, and the idle time that it uses up."""
        return (life.seconds - hidden * (1 - self.taste.idle_worth)) * life.weight

    def _make(self, move: Move, offer: _Offer) -> None:
        for span in merged(offer.spans):
            self.profile.add(move.runs[0][0].size, *span)
        for run in move.runs:
            self._hold(*run)
        for access, window in offer.fetches:
            slots = range(window.done - 1, window.start - 1, -1)
            self._fetches[access] = self._book(access.life, window, slots)
        for access, window in offer.evictions:
            slots = range(window.start, window.done)
            self._evictions[access.life] = self._book(access.life, window, slots)

    def _book(self, life: Life, window: Window, slots: range) -> _Booking:
        claim = self.ledger.claim(slots, window.hidden)
        return _Booking(window, claim, self._cost(life, window.hidden))

    def _hold(self, life: Life, first: int, last: int) -> None:
        held = self._held.get(life, 0)
        for access in life.accesses[first : last + 1]:
            if not self.is_fast[access.id]:
                self.is_fast[access.id] = True
                saved = min(access.seconds * self._share, self.slack[access.slot])
                self.slack[access.slot] -= saved
                self.ledger.idle[access.slot] += access.seconds - saved
            if access.number > first and not self.is_held[access.id]:
                self.is_held[access.id] = True
                held += 1
                if fetch := self._fetches.pop(access, None):
                    self.ledger.release(fetch.claim)
        self._held[life] = held
        if held + 1 == len(life.accesses) and (eviction := self._evictions.pop(life, None)):
            self.ledger.release(eviction.claim)

    def _stays(self, life: Life) -> list[Stay]:
        stays: list[Stay] = []
        for access in life.accesses:
            if self.is_held[access.id]:
                stays[-1].last = access.number
            elif self.is_fast[access.id]:
                ready = max(life.ready, stays[-1].end + 1) if stays else life.ready
                stays.append(stay := Stay(life, access.number, access.number, ready=ready))
                stay.takes_over = not access.number and self._shares(access)
                if booking := self._fetches.get(access):
                    stay.fetches.append(Transfer(*booking.window[:2], life.seconds))
                elif booking := self._evictions.get(life):
                    stay.eviction = Transfer(*booking.window[:2], life.seconds)
        return stays
