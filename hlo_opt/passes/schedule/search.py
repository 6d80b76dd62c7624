"""Local search: for the peak of one computation, and for the arena of a whole program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import inf
from random import Random

import numpy as np

from hlo_opt.passes.schedule.arena import Arena
from hlo_opt.passes.schedule.exact import best_order
from hlo_opt.passes.schedule.graph import Graph
from hlo_opt.passes.schedule.heuristics import first_orders
from hlo_opt.passes.schedule.moves import Moves, pick
from hlo_opt.passes.schedule.usage import Floats, Gauge, Ints, Meter, Orders, ints, places
from hlo_opt.passes.stage import Stage

_CUT_CHANCE = 0.15
_BLIND_CHANCE = 0.4
"""Of a move that is not aimed at a full step."""

_SLACK = 0.01
"""How much worse than the present order the next may be at first. It falls to nothing."""

_GAIN = 0.0003
"""The share of its bytes that a schedule must save to be worth searching for."""

_PATIENCE = 0.3
"""A search ends when this share of its budget has brought no such gain."""

_HOLES = 0.003
"""While holes take more of the arena than this, a lucky move may close them, so it goes on."""


def _heat(usage: Floats) -> Floats:
    """For each step, how near it is to the peak: its share of it, to the power of 16."""
    shares = usage / max(usage.max(), 1)
    for _ in range(4):
        shares *= shares
    return shares


def _height(usage: Floats) -> float:
    """The peak, and a little for the steps near it: a plateau can then go one step at a time."""
    # Square roots are exact on every machine, which powers are not.
    norm = np.sqrt(np.sqrt(np.sqrt(np.sqrt(_heat(usage).sum()))))
    return float(usage.max() * (1 + norm) / 2)


def _steps_to_measure(order: Ints) -> int:
    return 700 + len(order) // 2


def _proposals(moves: Moves, step: int) -> Iterable[Ints]:
    if moves.random.random() < _CUT_CHANCE:
        return moves.cuts(step)
    order = moves.shift(step)
    return () if order is None else (order,)


class _Clock:
    """Ends a search when its budget is spent, or when it has long stopped gaining."""

    def __init__(self, budget: float, first: float, progress: Stage) -> None:
        self._budget, self._progress = budget, progress
        self._mark, self._end = first, budget * _PATIENCE
        self.spent = 0

    def goes_on(self) -> bool:
        if self.spent >= self._end:
            return False
        self._progress(self.spent / self._budget)
        return True

    def bar(self, level: float, random: Random) -> float:
        """How high the next order may be."""
        return level * (1 + _SLACK * random.random() * (1 - self.spent / self._budget))

    def note(self, lowest: float) -> None:
        if lowest < self._mark * (1 - _GAIN):
            self._mark = lowest
            self.renew()

    def renew(self) -> None:
        self._end = min(self.spent + self._budget * _PATIENCE, self._budget)


def lower_peak(
    meter: Meter, starts: list[Ints], budget: float, random: Random, progress: Stage
) -> Ints:
    """The order with the lowest peak that the budget finds; `starts[0]` unless one is lower.

    `starts[0]` is the present order. If there is no other, those of the heuristics are added.
    """
    if meter.graph.is_chain or not any(meter.weights):
        return starts[0]
    orders = first_orders(meter) if len(starts) == 1 else starts
    usages = [meter.usage(order, places(order)) for order in orders]
    peaks, heights = [usage.max() for usage in usages], list(map(_height, usages))
    lowest, _, first = min(zip(peaks, heights, range(len(orders)), strict=True))
    best = orders[first] if lowest < peaks[0] else starts[0]
    moves = Moves(meter, best, random)
    floor = moves.floor(int(moves.usage.argmax()), budget * _PATIENCE / 2)
    if lowest <= floor * (1 + _GAIN):
        return best
    exact, is_over = best_order(meter, lowest, budget)
    if is_over:
        return best if exact is None else ints(exact)
    flattest = Moves(meter, orders[heights.index(min(heights))], random)
    found = _descend(flattest, floor, _Clock(budget, lowest, progress))
    return found if meter.peak(found) < lowest else best


def _descend(moves: Moves, floor: float, clock: _Clock) -> Ints:
    """The last of the lowest orders on a walk that is mostly downhill. None is below `floor`."""
    meter, random, best = moves.meter, moves.random, moves.order
    level, lowest, heats = _height(moves.usage), moves.usage.max(), _heat(moves.usage)
    while lowest > floor * (1 + _GAIN) and clock.goes_on():
        step = pick(random, heats) if random.random() < 0.5 else int(moves.usage.argmax())
        bar, chosen = clock.bar(level, random), None
        for order in _proposals(moves, step):
            clock.spent += _steps_to_measure(order)
            if (score := _height(meter.usage(order, places(order)))) < bar:
                bar, chosen = score, order
        clock.spent += 400 + moves.steps
        moves.steps = 0
        if chosen is not None:
            moves, level = Moves(meter, chosen, random), bar
            heats = _heat(moves.usage)
            if moves.usage.max() <= lowest:
                best, lowest = chosen, moves.usage.max()
                clock.note(lowest)
    return best


def tidiest(meter: Meter, slack: float, budget: float) -> Ints:
    """An order that holds little throughout, with a peak within `slack` of the present one.

    An order with the lowest peak may leave anything lying around below that peak.
    """
    present, random = np.arange(len(meter.graph)), Random(0)
    if meter.graph.is_chain or not any(meter.weights):
        return present
    most, spent = meter.peak(present) * (1 + slack), 0

    def clutter(order: Ints) -> float:
        usage = meter.usage(order, places(order))
        return float((usage * usage).sum()) if usage.max() <= most else inf

    moves = Moves(meter, min(first_orders(meter), key=clutter), random)
    most = moves.usage.max()
    while spent < budget:
        orders = [moves.order, *moves.cuts(pick(random, moves.usage))]
        spent += moves.steps + len(orders) * _steps_to_measure(present)
        moves = Moves(meter, min(orders, key=clutter), random)
    return moves.order


def shrink_arena(
    arena: Arena,
    gauge: Gauge,
    orders: Orders,
    smallest: float,
    is_allowed: Callable[[Orders], bool],
    budget: float,
    random: Random,
    progress: Stage,
) -> Orders:
    """Search on from `orders` for an arena below `smallest`. `gauge` only suggests the moves."""
    present, best = arena.measure(orders), orders
    level = _height(present.usage) + smallest - present.usage.max()
    clock, start = _Clock(budget, smallest, progress), arena.steps
    known: dict[Graph, Moves] = {}
    while smallest and clock.goes_on():
        graph, node = random.choice(arena.running(present, pick(random, _heat(present.usage))))
        if graph not in known or known[graph].order is not orders[graph]:
            known[graph] = Moves(gauge.meters[graph], orders[graph], random)
        moves = known[graph]
        is_blind = random.random() < _BLIND_CHANCE
        for order in [moves.jostle()] if is_blind else _proposals(moves, int(moves.place[node])):
            arena.steps += _steps_to_measure(order)
            is_far_off = moves.meter.peak(order) > moves.usage.max() * 1.1
            if is_far_off or np.array_equal(order, orders[graph]):
                continue
            scratch = arena.measure(tried := orders | {graph: order})
            bar, score = clock.bar(level, random), _height(scratch.usage)
            size = live = float(scratch.usage.max())
            if score <= bar and live < smallest:  # Only what may be the best is worth packing.
                size = arena.size(scratch)
                if live < smallest * (1 - _HOLES):
                    clock.renew()
            if score + size - live <= bar and is_allowed(tried):
                orders, present, level = tried, scratch, score + size - live
                if size < smallest:
                    best, smallest = orders, size
                    clock.note(smallest)
        arena.steps += 500 + moves.steps
        clock.spent, moves.steps = arena.steps - start, 0
    return best
