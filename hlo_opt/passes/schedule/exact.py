"""The best order of a small graph, by a search over the sets of nodes that have run."""

from __future__ import annotations

from heapq import heappop, heappush

from hlo_opt.passes.schedule.usage import Meter

MOST_NODES = 64


def best_order(meter: Meter, known: float, budget: float) -> tuple[list[int] | None, bool]:
    """An order whose peak is the least and under `known`, if any; and whether the search ended."""
    graph = meter.graph
    if len(graph) > MOST_NODES:
        return None, False
    needs = [sum(1 << each for each in earlier) for earlier in graph.before]
    readers = [sum(1 << each for each in block.readers) for block in graph.blocks]
    inside = meter.inside.tolist()
    weighted = zip(graph.blocks, meter.weights, strict=True)
    unread = [(b.maker, weight) for b, weight in weighted if not b.readers and not b.is_kept]
    wasted = [sum(w for maker, w in unread if maker == node) for node in range(-1, len(graph))]
    # Lowest peak first, and among equals the set that is farthest on.
    frontier: list[tuple[float, int, int, int, tuple[int, ...]]]
    frontier = [(0, 0, 0, meter.given - wasted[0], ())]
    seen: set[int] = set()
    while frontier and len(seen) * (40 + 4 * len(graph)) < budget:
        peak, _, done, held, order = heappop(frontier)
        if len(order) == len(graph):
            return list(order), True
        if done in seen:
            continue
        seen.add(done)
        for node, needed in enumerate(needs):
            now = done | 1 << node
            if needed & ~done or now in seen:
                continue
            dying = [
                n for n in graph.read[node] if not (readers[n] & ~now or graph.blocks[n].is_kept)
            ]
            inherited = sum(meter.weights[n] for n in dying if node in graph.blocks[n].heirs)
            top = max(peak, held + max(meter.gains[node] - inherited, inside[node]))
            if top < known:
                net = meter.gains[node] - wasted[node + 1] - sum(meter.weights[n] for n in dying)
                heappush(frontier, (top, -len(order), now, held + net, (*order, node)))
    return None, not frontier
