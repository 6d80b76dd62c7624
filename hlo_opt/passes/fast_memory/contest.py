"""The default policy: search under several tastes, time and pack each result, and keep the best."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, islice
from random import Random

from hlo_opt.passes.fast_memory import greedy
from hlo_opt.passes.fast_memory.packing import packings, start_earlier
from hlo_opt.passes.fast_memory.plan import Stay, chunks_of, estimate
from hlo_opt.passes.fast_memory.problem import Problem
from hlo_opt.passes.fast_memory.residency import Search, Taste, all_moves
from hlo_opt.passes.fast_memory.retiming import covering_starts, limit_transfers, retime
from hlo_opt.passes.stage import Stage

_STEPS = 100_000
"""How many moves are priced before no further search is begun."""

_MOST_SEARCHES = 24
_REPACKINGS = 4

_SCARCE_FROM = 0.9
_LEAST_PRICE = 0.01
"""A byte costs this, until the demand in its slot passes that share of the capacity."""


def place(problem: Problem, effort: float, repack: bool, stage: Stage) -> list[Stay]:
    """The stays, with offsets. They are never estimated slower than those of `greedy`."""
    return _Contest(problem, effort, repack).run(stage)


def _prices(problem: Problem) -> list[float]:
    """The running sum of what a byte costs in each slot."""
    shares = (each / max(problem.limits.capacity, 1) for each in problem.demand())
    return [0.0, *accumulate(min(max(each - _SCARCE_FROM, _LEAST_PRICE), 1) for each in shares)]


class _Contest:
    def __init__(self, problem: Problem, effort: float, repack: bool) -> None:
        self.problem = problem
        self.budget = max(_STEPS * effort, 1)
        self.searches = max(round(_MOST_SEARCHES * effort), 1)
        self.packings = 1 + _REPACKINGS * repack
        self.steps = 0
        self.best: list[Stay] = []
        self.seconds = float("inf")
        self.best_taste = Taste(_prices(problem))
        self.is_crowded = False

    def run(self, stage: Stage) -> list[Stay]:
        problem = self.problem
        self._enter([stay.copy() for chunk in problem.ahead for stay in chunk])
        moves, (searching, _) = all_moves(problem), stage.split(7, 1)
        for count, taste in enumerate(islice(self._tastes(), self.searches)):
            searching(max(self.steps / self.budget, count / self.searches))
            search = Search(problem, taste)
            if self._finish(search.run(moves)):
                self.best_taste = taste
            self.is_crowded |= search.is_crowded
            self.steps += search.steps + len(problem.timeline) // 4
            if self.steps > self.budget * (count + 1) / (count + 2):
                break  # One more like those so far would pass the budget.
        searching(1)
        self._cover()
        self._enter(greedy.place(problem))
        return self.best

    def _tastes(self) -> Iterator[Taste]:
        """Three of all kinds; then, if memory was short, variations on the best so far."""
        usual = self.best_taste
        yield usual
        yield usual._replace(idle_worth=0.5, may_overwrite=False)
        yield usual._replace(idle_worth=0.01)
        if not self.is_crowded:
            return
        for power in (0.5, 0):
            yield self.best_taste._replace(size_power=power)
        random, lives = Random(0), self.problem.open_lives()
        while True:
            favour = dict(self.best_taste.favour)
            for life in random.sample(lives, (len(lives) + 3) // 4):
                favour[life] = random.choice((0.1, 0.5, 2, 10))
            yield self.best_taste._replace(favour=favour)

    def _seconds(self, stays: list[Stay]) -> float:
        everything = self.problem.resident + stays
        limit_transfers(self.problem, everything)
        return estimate(self.problem.timeline, everything)

    def _enter(self, stays: list[Stay]) -> bool:
        """Keep a packed plan if it is the best so far."""
        seconds = self._seconds(stays)
        is_better = seconds < self.seconds * (1 - 1e-9)
        if is_better:
            self.best, self.seconds = stays, seconds
        return is_better

    def _finish(self, stays: list[Stay]) -> bool:
        """Time and pack what a search chose, and say whether that is the best so far."""
        timings = [retime(self.problem, stays), stays]
        seconds = list(map(self._seconds, timings))
        packed = packings(self.problem, timings[seconds[1] < seconds[0]])
        has_won = False
        for _ in range(self.packings):
            self.steps += 2 * len(stays)
            # Packing only takes away, so what is too slow before it is not worth the work.
            if min(seconds) >= self.seconds * (1 - 1e-6):
                break
            packing = next(packed)
            has_won |= self._enter(packing.stays)
            self.is_crowded |= bool(packing.misfits)
            if not packing.misfits or self.steps > self.budget:
                break
        return has_won

    def _cover(self) -> None:
        """Start prefetches early enough to have work beside them, where that costs nothing."""
        problem = self.problem
        for may_move in (False, True):
            stays = [stay.copy() for stay in self.best]
            if not (starts := covering_starts(problem, stays)):
                return
            if may_move:
                for stay, start in starts.items():
                    stay.fetches[0].start = start
                stays = next(packings(problem, stays)).stays
            else:
                addresses = problem.addresses(chunks_of(stays))
                for stay, start in starts.items():
                    start_earlier(stay, start, addresses)
            if (seconds := self._seconds(stays)) <= self.seconds * (1 + 1e-9):
                self.best, self.seconds = stays, seconds
