"""The scratch memory that an allocator like XLA's takes for a schedule.

That is not the peak of live bytes. Largest first, a temporary moves into the memory of a result
(or of a donated argument) if that is large enough and empty for as long as the temporary lives.
The rest is packed into one arena by best fit, which leaves holes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hlo_opt.analysis.buffers import Buffer
from hlo_opt.analysis.spans import Span, aligned, merged
from hlo_opt.ir import Instruction, Op, post_order
from hlo_opt.passes.schedule.best_fit import Packer, masks_of
from hlo_opt.passes.schedule.graph import START, Block, Graph, Program
from hlo_opt.passes.schedule.usage import Ends, Floats, Ints, Orders, ints, places, present_orders

_MOST_PLACED = 2000
"""Packing is quadratic, so only this many buffers get a place. The rest count by their bytes."""

_NEGLIGIBLE = 2048
"""So does a buffer that is this many times smaller than the largest."""

_ALIGNMENT = 64


class Scratch(NamedTuple):
    """What one schedule takes, before it is packed."""

    usage: Floats
    """The live bytes of the arena at each tick."""
    times: dict[Graph, Ints]
    """The step of the whole program at which each node runs."""
    buffers: list[tuple[int, list[Span]]]
    """The sizes and spans of those that get a place."""
    fullest: float
    """The most bytes of these that are live at once."""


class Arena:
    """Measures whole schedules of one program, in memory space 0.

    Each step has two ticks, so that an operand can die at the first and its heir be born at the
    second. A callee's steps come just before its caller's. What has several callers is left out.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self.steps = 0
        """The work done so far, for budgets."""
        self._graphs = [program.entry]
        self._callees: dict[Graph, list[tuple[int, list[Graph]]]] = {}
        for graph in self._graphs:  # The list grows meanwhile.
            self._callees[graph] = []
            for node in graph.callers:
                own = [g for g in program.callees(graph, node) if not program.is_shared(g)]
                self._callees[graph].append((node, own))
                self._graphs += own
        self._lengths = {graph: np.ones(len(graph), np.intp) for graph in self._graphs}
        for graph in reversed(self._graphs):
            for node, callees in self._callees[graph]:
                self._lengths[graph][node] += sum(self._lengths[each].sum() for each in callees)
        self._ticks = 2 * int(self._lengths[program.entry].sum()) + 3
        self._ends = {graph: Ends(graph) for graph in self._graphs}
        self._makers = {g: ints([block.maker for block in g.blocks]) for g in self._graphs}
        self._sort_buffers([block for graph in self._graphs for block in graph.blocks])

    def _sort_buffers(self, blocks: list[Block]) -> None:
        """Into those that get a place, those that count by their bytes, and the results."""
        rank = _ranks(self._program)
        members: dict[Buffer, list[int]] = {}
        for number in sorted(range(len(blocks)), key=lambda n: rank[blocks[n].value.instruction]):
            if blocks[number].space == 0:
                members.setdefault(blocks[number].value.buffer, []).append(number)
        entry, lasting = self._program.entry, self._program.lasting
        ranked = sorted(members.items(), key=lambda item: -item[0].bytes)
        temporaries = [(blocks[m[0]].size, m) for buffer, m in ranked if buffer not in lasting]
        least = temporaries[0][0] // _NEGLIGIBLE if temporaries else 0
        self._placed = [each for each in temporaries[:_MOST_PLACED] if each[0] >= least]
        rest = [m for _, m in temporaries[len(self._placed) :]]
        self._loose = ints([n for m in rest for n in m if not blocks[n].is_borrowed])
        self._loose_sizes = np.array([blocks[number].size for number in self._loose], float)
        written = {b.value.buffer for b in entry.blocks if b.maker != START} & lasting
        hosts = [(blocks[m[0]].size, m) for buffer, m in ranked if buffer in written]
        self._hosts = [each for each in hosts[:_MOST_PLACED] if each[0] >= least]

    def _spans(self, orders: Orders) -> tuple[Ints, Ints, dict[Graph, Ints]]:
        """The first and the last tick of each block, and the time of each node."""
        starts, ends = [], []
        begins = {self._program.entry: 0}
        node_times = {}
        for graph in self._graphs:
            order, lengths, begin = orders[graph], self._lengths[graph], begins[graph]
            place = places(order)
            times = np.cumsum(lengths[order]) + begin
            node_times[graph] = times[place]
            born = 2 * np.append(times[place], begin)[self._makers[graph]] + 1
            reads = np.append(2 * times + 1, (2 * times[-1] + 1, 2 * begin + 1))
            for node, callees in self._callees[graph]:
                time = int(times[place[node]] - lengths[node])
                for callee in callees:
                    begins[callee] = time
                    time += int(self._lengths[callee].sum())
                if callees and graph.nodes[node].opcode in (Op.WHILE, Op.CALL):
                    reads[place[node]] = 2 * begins[callees[-1]] + 1
            last = self._ends[graph](place)
            died = np.maximum(reads[last], born)
            nodes = np.append(order, (START, START))[last].tolist()
            hands_on = [node in b.heirs for node, b in zip(nodes, graph.blocks, strict=True)]
            starts.append(born)
            ends.append(np.maximum(died - ints(hands_on), born))
        return np.concatenate(starts), np.concatenate(ends), node_times

    def measure(self, orders: Orders) -> Scratch:
        firsts, lasts, times = self._spans(orders)
        spans = list(zip(firsts.tolist(), lasts.tolist(), strict=True))
        self.steps += 12 * len(spans) + 600 * len(self._graphs) + 2000
        buffers = _chained(self._unhosted(spans))
        stretches = [(*span, size) for size, own in buffers for span in merged(own)]
        starts, ends, sizes = np.array(stretches, float).reshape(-1, 3).T
        placed = self._sum(starts.astype(np.intp), ends.astype(np.intp), sizes)
        usage = placed + self._sum(firsts[self._loose], lasts[self._loose], self._loose_sizes)
        return Scratch(usage, times, buffers, float(placed.max()))

    def size(self, scratch: Scratch) -> float:
        """The bytes of the arena, holes included. Packing is far slower than measuring."""
        packer = Packer(scratch.buffers)
        holes = packer.height(scratch.fullest) - scratch.fullest
        self.steps += packer.steps
        return float(scratch.usage.max()) + holes

    def running(self, scratch: Scratch, tick: int) -> list[tuple[Graph, int]]:
        """The node that runs at a tick, and its callers."""
        found, waiting, time = [], [self._program.entry], max(tick // 2, 1)
        while waiting:
            graph = waiting.pop(0)
            self.steps += 150 + len(graph) // 20 + len(graph.callers)
            ahead = scratch.times[graph] - time
            if ahead.max() >= 0 or graph is self._program.entry:
                node = int(np.where(ahead < 0, self._ticks, ahead).argmin())
                found.append((graph, node))
                waiting = [g for n, callees in self._callees[graph] if n == node for g in callees]
        return found

    def _sum(self, firsts: Ints, lasts: Ints, sizes: Floats) -> Floats:
        ticks = self._ticks + 1
        changes = np.bincount(firsts, sizes, ticks) - np.bincount(lasts + 1, sizes, ticks)
        return np.cumsum(changes, dtype=float)

    def _unhosted(self, spans: list[Span]) -> list[tuple[int, list[Span]]]:
        """The sizes and spans of the temporaries for which no result has room."""
        hosts, count, left = self._hosts, 0, []
        lives = [[spans[number] for number in members] for _, members in self._placed + hosts]
        masks = masks_of(lives)
        taken = masks[len(self._placed) :]
        for (size, _), own, mask in zip(self._placed, lives, masks, strict=False):
            while count < len(hosts) and hosts[count][0] >= size:
                count += 1
            host = count - 1
            while host >= 0 and taken[host] & mask:
                host -= 1
            self.steps += 40 + count - host
            if host < 0:
                left.append((aligned(size, _ALIGNMENT), own))
            else:
                taken[host] |= mask
        return left


def scratch_bytes(program: Program) -> float:
    """The size of the arena under the present orders."""
    arena = Arena(program)
    return arena.size(arena.measure(present_orders(program)))


def _ranks(program: Program) -> dict[Instruction, int]:
    """How XLA breaks ties between buffers of one size: callers first, and each in post-order."""
    listed: list[Instruction] = []
    for computation in reversed(program.graphs):
        starts = [computation.root, *computation.instructions]
        listed += post_order(starts, lambda each: [*each.control_predecessors, *each.operands])
    return {each: rank for rank, each in enumerate(listed)}


def _chained(buffers: list[tuple[int, list[Span]]]) -> list[tuple[int, list[Span]]]:
    """Join each result with the operand that it overwrites, which ends on an even tick.

    Only buffers of one value do that in the arena. Any other operand lasts the whole step.
    """
    chains = [
        (size, sorted((first, last | 1) for first, last in spans))
        for size, spans in buffers
        if len(spans) > 1
    ]
    open_ends: dict[tuple[int, int], list[Span]] = {}
    for (first, last), size in sorted((own[0], size) for size, own in buffers if len(own) == 1):
        chain = open_ends.pop((first - 1, size), [])
        if not chain:
            chains.append((size, chain))
        chain.append((first, last | 1))
        open_ends.setdefault((last, size), chain)
    return chains
