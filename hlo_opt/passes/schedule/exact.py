"""The best order of a small graph, by a search over the sets of nodes that have run."""

from __future__ import annotations

from heapq import heappop, heappush

from hlo_opt.passes.schedule.graph import START
from hlo_opt.passes.schedule.usage import Meter

_MOST_NODES = 100


class _Sets:
    """What can follow a set of nodes, given as a mask."""

    def __init__(self, meter: Meter) -> None:
        self._meter, graph = meter, meter.graph
        self._needs = [sum(1 << each for each in earlier) for earlier in graph.before]
        self._readers = [sum(1 << each for each in block.readers) for block in graph.blocks]
        self.unread = dict.fromkeys(range(START, len(graph)), 0)
        """The bytes that each node makes for nobody."""
        for block, weight in zip(graph.blocks, meter.weights, strict=True):
            if not block.readers and not block.is_kept:
                self.unread[block.maker] += weight

    def choices(self, done: int, room: float) -> list[tuple[int, float, int]]:
        """Each node worth running next, with the bytes that it needs meanwhile and leaves behind.

        One that fits in `room` and leaves nothing behind does no harm, so it is the only choice.
        """
        meter, blocks, found = self._meter, self._meter.graph.blocks, []
        for node, needed in enumerate(self._needs):
            now = done | 1 << node
            if needed & ~done or now == done:
                continue
            read = meter.graph.read[node]
            dying = [n for n in read if not (self._readers[n] & ~now or blocks[n].is_kept)]
            need = meter.need(node, dying)
            net = meter.gains[node] - self.unread[node] - sum(meter.weights[n] for n in dying)
            if net <= 0 and need <= room:
                return [(node, need, net)]
            found.append((node, need, net))
        return found


def best_order(meter: Meter, known: float, budget: float) -> tuple[list[int] | None, bool]:
    """An order whose peak is the least and under `known`, if any; and whether the search ended."""
    count = len(meter.graph)
    if count > _MOST_NODES:
        return None, False
    sets = _Sets(meter)
    # Lowest peak first, and among equals the set that is farthest on.
    frontier: list[tuple[float, int, int, int, tuple[int, ...]]]
    frontier = [(0, 0, 0, meter.given - sets.unread[START], ())]
    seen: set[int] = set()
    while frontier and budget > 0:
        peak, _, done, held, order = heappop(frontier)
        if len(order) == count:
            return list(order), True
        if done not in seen:
            seen.add(done)
            choices = sets.choices(done, peak - held)
            budget -= 40 + count + 30 * len(choices)
            for node, need, net in choices:
                if (top := max(peak, held + need)) < known:
                    state = done | 1 << node, held + net, (*order, node)
                    heappush(frontier, (top, -len(order), *state))
    return None, not frontier
