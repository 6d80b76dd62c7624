"""Orders that take one sweep to find. The search starts from the best of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush

from hlo_opt.ir import post_order
from hlo_opt.passes.schedule.graph import Graph
from hlo_opt.passes.schedule.usage import Ints, Meter, ints

Rank = Callable[[int, int, int], tuple[int, ...]]
"""The priority of a ready node, lowest first, from its number, net bytes and place in the queue."""


def first_orders(meter: Meter) -> list[Ints]:
    """The present order, and then each other one that the heuristics give."""
    orders = range(len(meter.graph)), *_heuristic_orders(meter)
    return list(map(ints, dict.fromkeys(map(tuple, orders))))


def _heuristic_orders(meter: Meter) -> Iterator[list[int]]:
    """XLA's list, depth-first and post-order schedules, one by depth, and eager forms."""
    graph = meter.graph

    def by_bytes(node: int, net: int, arrival: int) -> tuple[int, ...]:
        is_large = graph.nodes[node].shape.size > 1
        return is_large, net, -len(graph.after[node]), -arrival

    yield _listed(meter, by_bytes)
    traversals = _by_fan_out(meter), _depth_first(graph, graph.before.__getitem__), _by_depth(graph)
    yield from traversals
    for order in (range(len(graph)), *traversals):
        yield _eager(meter, order)


def _depth_first(graph: Graph, inputs: Callable[[int], Sequence[int]]) -> list[int]:
    return post_order([node for node in range(len(graph)) if not graph.after[node]], inputs)


def _by_fan_out(meter: Meter) -> list[int]:
    """Depth first, into the operand with the most fan-out behind it, and then the most bytes."""
    graph = meter.graph
    fan_out: list[int] = []
    behind: list[int] = []
    total = 0
    for node, earlier in enumerate(graph.before):
        total += meter.gains[node]
        users = max(len(graph.after[node]) - 1, 0)
        fan_out.append(min(users + sum(fan_out[each] for each in earlier), len(graph)))
        behind.append(min(meter.gains[node] + sum(behind[each] for each in earlier), total))
    return _depth_first(
        graph, lambda node: sorted(graph.before[node], key=lambda n: (-fan_out[n], -behind[n]))
    )


def _by_depth(graph: Graph) -> list[int]:
    """The results that the shortest chains lead to first, and within each the longest chain first.

    A training step then finishes each layer's gradient before it goes on to the next layer.
    """
    depth: list[int] = []
    for earlier in graph.before:
        depth.append(1 + max(map(depth.__getitem__, earlier), default=0))
    last = len(graph) - 1
    return _depth_first(
        graph, lambda node: sorted(graph.before[node], key=depth.__getitem__, reverse=node != last)
    )


def _eager(meter: Meter, order: Sequence[int]) -> list[int]:
    """`order`, except that a node which frees as much as it makes runs as soon as it can."""
    place = {node: step for step, node in enumerate(order)}
    return _listed(meter, lambda node, net, _: (net > 0, place[node]))


def _listed(meter: Meter, rank: Rank) -> list[int]:
    """Again and again, run the best of the ready nodes. Freeing more never makes one worse."""
    graph, weights = meter.graph, meter.weights
    waiting = [len(earlier) for earlier in graph.before]
    unread = [len(block.readers) + block.is_kept for block in graph.blocks]
    # The sum of the readers to come is, in the end, the last of them.
    last = [sum(block.readers) for block in graph.blocks]
    net = list(meter.gains)
    for block, weight in zip(graph.blocks, weights, strict=True):
        if len(block.readers) == 1 and not block.is_kept:
            net[block.readers[0]] -= weight
    ready = sorted((rank(n, net[n], 0), n) for n, count in enumerate(waiting) if not count)
    order: dict[int, None] = {}
    while ready:
        node = heappop(ready)[1]
        if node in order:
            continue
        order[node] = None
        touched = graph.after[node].copy()
        for later in touched:
            waiting[later] -= 1
        for number in graph.read[node]:
            unread[number] -= 1
            last[number] -= node
            if unread[number] == 1 and not graph.blocks[number].is_kept:
                net[last[number]] -= weights[number]
                touched.append(last[number])
        for each in touched:
            if not waiting[each]:
                heappush(ready, (rank(each, net[each], len(order)), each))
    return list(order)
