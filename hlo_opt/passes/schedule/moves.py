"""Changes to an order that may lower the bytes in use at one of its steps."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from random import Random

import numpy as np

from hlo_opt.passes.schedule.graph import START
from hlo_opt.passes.schedule.min_cut import Closure
from hlo_opt.passes.schedule.usage import Floats, Ints, Meter, places

_WIDEST_CUT = 4000
"""The most steps on either side of a peak that one cut may move."""

_CUT_BUDGET = 3_000_000
_STEPS_PER_CUT_NODE = 60


class Reach(Enum):
    """How far past a step nodes are moved."""

    JUST_PAST = auto()
    FARTHEST = auto()
    EMPTIEST = auto()
    """To the emptiest place of some stretch."""


def pick(random: Random, weights: Floats) -> int:
    """An index, with chances in proportion to `weights`."""
    totals = np.cumsum(weights)
    return min(int(np.searchsorted(totals, random.random() * totals[-1], "right")), len(totals) - 1)


class Moves:
    """The neighbours of one order. `steps` counts the work of making them."""

    def __init__(self, meter: Meter, order: Ints, random: Random) -> None:
        self.meter, self.graph, self.random = meter, meter.graph, random
        self.order = order
        self.place = places(order)
        self._place: list[int] = self.place.tolist()
        self.usage = meter.usage(order, self.place)
        self.steps = 400 + len(order)
        self._births = np.append(self.place, START)[meter.makers]
        self._deaths = meter.ends(self.place)

    def _reordered(self, keys: dict[int, int]) -> Ints:
        """A node that is given a later step lands ahead of the one there; an earlier, behind it."""
        steps = np.arange(len(self.order))
        steps[self.place[list(keys)]] = list(keys.values())
        self.steps += 100 + 15 * len(keys)
        return self.order[np.argsort(steps, kind="stable")]

    def _beyond(self, starts: list[int], step: int, later: bool) -> list[int]:
        """`starts`, and all that must move with them if they are to get past `step`."""
        place, edges = self._place, self.graph.after if later else self.graph.before
        found, seen = list(starts), set(starts)
        for node in found:  # The list grows meanwhile.
            for each in edges[node]:
                if each not in seen and (place[each] <= step if later else place[each] >= step):
                    seen.add(each)
                    found.append(each)
        self.steps += 6 * len(found)
        return found

    def _keys(self, nodes: list[int], goal: int, later: bool) -> dict[int, int]:
        """Each node as near to the step `goal` as those that stay let it get."""
        place, edges = self._place, self.graph.after if later else self.graph.before
        nearest = min if later else max
        keys: dict[int, int] = {}
        for node in sorted(nodes, key=place.__getitem__, reverse=later):
            keys[node] = nearest([goal, *[keys.get(each, place[each]) for each in edges[node]]])
        return keys

    def _goal(self, step: int, later: bool, reach: Reach) -> int:
        count = len(self.order)
        if reach is Reach.JUST_PAST:
            return step + 1 if later else step - 1
        if reach is Reach.FARTHEST:
            return count if later else START
        width = 2 + int(count * self.random.random() ** 3)
        if later:
            return step + 1 + int(self.usage[step : step + width].argmin())
        return step - 1 - int(self.usage[max(step - width, 0) : step + 1][::-1].argmin())

    def shift(self, step: int) -> Ints | None:
        """Rid `step` of one block: make it later, or read it sooner. Large ones are likelier."""
        crosses = (self._births <= step) & (self._deaths >= step)
        if not crosses.any():
            return None
        block = self.graph.blocks[pick(self.random, self.meter.sizes * crosses)]
        later = self.random.random() < 0.5 or block.is_kept
        if later:
            starts = [block.maker] * (block.maker != START)
        else:
            starts = [reader for reader in block.readers if self._place[reader] >= step]
        return self._push(starts, step, later) if starts else None

    def jostle(self) -> Ints:
        """Move any node some way, which may let the buffers pack better."""
        random, count = self.random, len(self.order)
        step, later = random.randrange(count), random.random() < 0.5
        width = 1 + int(count * random.random() ** 4)
        past = min(step + width, count - 1) if later else max(step - width, 0)
        return self._push([int(self.order[step])], past, later)

    def _push(self, starts: list[int], step: int, later: bool) -> Ints:
        nodes = self._beyond(starts, step, later)
        if self.random.random() < 0.5:
            nodes += self._followers(nodes, step, later)
        goal = self._goal(step, later, self.random.choice(list(Reach)))
        return self._reordered(self._keys(nodes, goal, later))

    def _followers(self, nodes: list[int], step: int, later: bool) -> list[int]:
        """Some of the nodes that can come along with `nodes`, and leave nothing behind."""
        place, graph = self._place, self.graph
        back, forth = (graph.before, graph.after) if later else (graph.after, graph.before)
        sign = 1 if later else -1
        found, moved, zeal = list(nodes), set(nodes), self.random.random()
        for node in found:  # The list grows meanwhile.
            for each in back[node][:8]:
                if each in moved or self.random.random() > zeal or len(forth[each]) > 16:
                    continue
                if all(n in moved or sign * (place[n] - step) > 0 for n in forth[each]):
                    moved.add(each)
                    found.append(each)
        self.steps += 20 * len(found)
        return found[len(nodes) :]

    def cuts(self, step: int) -> Iterator[Ints]:
        """Orders in which as little as possible is live at the node of `step`.

        What is live there depends only on which nodes have run, and the best such set is a
        minimum cut. It moves whole subgraphs, which no series of small gains would.
        """
        random = self.random
        width = _WIDEST_CUT if random.random() < 0.5 else 4 + int(300 * random.random() ** 2)
        sides = random.randrange(4)
        first = max(step - width * (sides != 0), 0)
        last = min(step + width * (sides != 1), len(self.order) - 1)
        moved = self._cut(step, first, last, _CUT_BUDGET) or []
        groups = self._groups(moved)
        random.shuffle(groups)
        for nodes in [moved, *groups[: 6 * (len(groups) > 1)]] if moved else ():
            for reach in (Reach.FARTHEST, Reach.JUST_PAST, Reach.EMPTIEST):
                yield self._around(nodes, step, reach)

    def floor(self, step: int, budget: float) -> float:
        """The bytes in use at the node of `step` in every order; 0 if the budget is too small."""
        meter, node, count = self.meter, int(self.order[step]), len(self.order)
        is_affordable = count * _STEPS_PER_CUT_NODE < budget
        if not is_affordable or (moved := self._cut(step, 0, count - 1, budget)) is None:
            return 0
        order = self._around(moved, step, Reach.JUST_PAST)
        place = places(order)
        held: float = meter.held(order, meter.ends(place))[place[node]]
        return held + meter.need(node, self.graph.read[node])

    def _around(self, nodes: list[int], step: int, reach: Reach) -> Ints:
        """The order with `nodes` on the other side of `step`."""
        delayed = [node for node in nodes if self._place[node] < step]
        hoisted = [node for node in nodes if self._place[node] > step]
        keys = self._keys(delayed, self._goal(step, True, reach), True)
        return self._reordered(keys | self._keys(hoisted, self._goal(step, False, reach), False))

    def _cut(self, step: int, first: int, last: int, budget: float) -> list[int] | None:
        """The nodes of the steps `first` to `last` that do better on the other side of `step`.

        None if the budget runs out.
        """
        graph, meter, place = self.graph, self.meter, self._place
        pivot = [int(self.order[step])]
        fixed = {*self._beyond(pivot, first, False), *self._beyond(pivot, last, True)}
        free = [node for node in self.order[first : last + 1].tolist() if node not in fixed]
        item = {node: number for number, node in enumerate(free)}
        closure = Closure([-meter.gains[node] for node in free])
        for number, node in enumerate(free):
            for needed in graph.before[node]:
                if needed in item:
                    closure.require(number, item[needed])
        for number in {number: None for node in free for number in graph.read[node]}:
            block, weight = graph.blocks[number], meter.weights[number]
            is_held = any(place[each] >= step and each not in item for each in block.readers)
            if weight and not block.is_kept and not is_held:
                release = closure.add(weight)
                for reader in block.readers:
                    if reader in item:
                        closure.require(release, item[reader])
        taken = closure.best((item[node] for node in free if place[node] < step), budget)
        self.steps += closure.steps + _STEPS_PER_CUT_NODE * len(free)
        if taken is None:
            return None
        return [node for node in free if (item[node] in taken) != (place[node] < step)]

    def _groups(self, nodes: list[int]) -> list[list[int]]:
        """The nodes in sets that no edge joins, and that can therefore move on their own."""
        graph, left, groups = self.graph, set(nodes), []
        for start in nodes:
            if start in left:
                left.remove(start)
                group = [start]
                for node in group:  # The list grows meanwhile.
                    near = [each for each in graph.before[node] + graph.after[node] if each in left]
                    left.difference_update(near)
                    group += near
                groups.append(group)
        return groups
