"""Local search: for the peak of one computation, and for the arena of a whole program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from random import Random

import numpy as np

from hlo_opt.passes.schedule.arena import Arena, Scratch
from hlo_opt.passes.schedule.exact import best_order
from hlo_opt.passes.schedule.graph import Graph
from hlo_opt.passes.schedule.heuristics import first_orders
from hlo_opt.passes.schedule.moves import Moves, pick
from hlo_opt.passes.schedule.stage import Stage
from hlo_opt.passes.schedule.usage import Floats, Gauge, Ints, Meter, Orders, ints, places

_CUT_CHANCE = 0.15
_BLIND_CHANCE = 0.4
_SLACK = 0.01
"""How much worse than the present order the next may be at first. It falls to nothing."""


def heat(usage: Floats) -> Floats:
    """For each step, how near it is to the peak: its share of it, to the power of 16."""
    shares = usage / max(usage.max(), 1)
    for _ in range(4):
        shares *= shares
    return shares


def height(usage: Floats) -> float:
    """The peak, and a little for the steps near it: a plateau can then go one step at a time."""
    # Square roots are exact on every machine, which powers are not.
    norm = np.sqrt(np.sqrt(np.sqrt(np.sqrt(heat(usage).sum()))))
    return float(usage.max() * (1 + norm) / 2)


def _proposals(moves: Moves, step: int) -> Iterable[Ints]:
    if moves.random.random() < _CUT_CHANCE:
        return moves.cuts(step)
    order = moves.shift(step)
    return () if order is None else (order,)


def lower_peak(
    meter: Meter, starts: list[Ints], budget: float, random: Random, progress: Stage
) -> Ints:
    """The order with the lowest peak that the budget finds; `starts[0]` unless one is lower.

    Given only one start, it adds those of the heuristics.
    """
    if meter.graph.is_chain or not any(meter.weights):
        return starts[0]
    starts = [*starts, *map(ints, first_orders(meter))] if len(starts) == 1 else starts
    best = min(starts, key=meter.peak)
    exact, is_over = best_order(meter, meter.peak(best), budget)
    if is_over:
        return best if exact is None else ints(exact)
    moves = min((Moves(meter, order, random) for order in starts), key=lambda m: height(m.usage))
    level, lowest, spent = height(moves.usage), meter.peak(best), 0
    heats = heat(moves.usage)
    while spent < budget:
        progress(spent / budget)
        step = pick(random, heats) if random.random() < 0.5 else int(moves.usage.argmax())
        bar, chosen = level * (1 + _SLACK * random.random() * (1 - spent / budget)), None
        for order in _proposals(moves, step):
            spent += 700 + len(order) // 2
            if (score := height(meter.usage(order, places(order)))) < bar:
                bar, chosen = score, order
        spent += 400 + moves.steps
        moves.steps = 0
        if chosen is not None:
            moves, level = Moves(meter, chosen, random), bar
            heats = heat(moves.usage)
            if moves.usage.max() < lowest:
                best, lowest = chosen, moves.usage.max()
    return moves.order if moves.usage.max() <= lowest < meter.peak(starts[0]) else best


def shrink_arena(
    arena: Arena,
    gauge: Gauge,
    orders: Orders,
    is_allowed: Callable[[Orders], bool],
    budget: float,
    random: Random,
    progress: Stage,
) -> Orders:
    """Search on from `orders` for the smallest arena. `gauge` only suggests the moves."""
    present = arena.measure(orders)
    best, smallest, times = orders, present.bytes, arena.times
    level, start = _score(present), arena.steps
    known: dict[Graph, Moves] = {}
    while smallest and (spent := arena.steps - start) < budget:
        progress(spent / budget)
        tick = pick(random, heat(present.usage))
        graph, node = random.choice(arena.running(times, tick))
        if graph not in known or known[graph].order is not orders[graph]:
            known[graph] = Moves(gauge.meters[graph], orders[graph], random)
        moves = known[graph]
        is_blind = random.random() < _BLIND_CHANCE
        for order in [moves.jostle()] if is_blind else _proposals(moves, int(moves.place[node])):
            bar = level * (1 + _SLACK * random.random() * (1 - spent / budget))
            arena.steps += 700 + len(order) // 2
            is_far_off = moves.meter.peak(order) > moves.usage.max() * 1.1
            if is_far_off or np.array_equal(order, orders[graph]):
                continue
            tried = orders | {graph: order}
            scratch = arena.measure(tried, partial(_is_above, bar))
            if _score(scratch) <= bar and is_allowed(tried):
                orders, present, level, times = tried, scratch, _score(scratch), arena.times
                if scratch.bytes < smallest:
                    best, smallest = orders, scratch.bytes
        arena.steps += 500 + moves.steps
        moves.steps = 0
    return best


def _is_above(bar: float, usage: Floats) -> bool:
    return height(usage) > bar


def _score(scratch: Scratch) -> float:
    return height(scratch.usage) + scratch.bytes - float(scratch.usage.max())
