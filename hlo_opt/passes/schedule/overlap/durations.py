"""How long an order takes when transfers run beside the other work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hlo_opt.analysis.cost import Costs, is_free
from hlo_opt.analysis.hardware import Target
from hlo_opt.analysis.transfers import transfer_of
from hlo_opt.ir import DONE_OF, Instruction, Op
from hlo_opt.passes.schedule.graph import LARGEST, Graph, Program


class Network(NamedTuple):
    """The link to the other devices and the host."""

    bandwidth: float
    latency: float


class Transfer(NamedTuple):
    """An asynchronous operation. Those of one channel run one after another."""

    start: int
    channel: str
    seconds: float


def payload(start: Instruction) -> Instruction:
    """What a start does: the root of its callee if it has one."""
    return start.callees[0].root if start.opcode is Op.ASYNC_START else start


class Timing:
    """The times of one graph's nodes, given those of its callees."""

    def __init__(
        self,
        program: Program,
        graph: Graph,
        target: Target,
        network: Network,
        inside: Mapping[Graph, float],
    ) -> None:
        self._target, self._network, self._costs = target, network, Costs()
        self.seconds = [self._alone(each) for each in graph.nodes]
        for node in graph.callers:
            times = [inside[each] for each in program.callees(graph, node)]
            once = sum(times) if graph.nodes[node].opcode is Op.WHILE else max(times)
            self.seconds[node] = min(once * program.trips(graph, node), LARGEST)
        self.transfers: dict[int, Transfer] = {}
        """By the node that ends them."""
        for node, done in enumerate(graph.nodes):
            start = done.operands[0] if done.operands else done
            while start.opcode is Op.ASYNC_UPDATE and done.opcode is Op.ASYNC_DONE:
                start = start.operands[0]
            if DONE_OF.get(start.opcode) is done.opcode:
                begin = graph.node_of[start]
                self.transfers[node] = Transfer(begin, _channel(start), self.seconds[begin])
                self.seconds[begin] = 0

    def _alone(self, instruction: Instruction) -> float:
        if is_free(instruction):
            return 0
        if _channel(instruction) == "network":
            cost = self._costs.of(instruction)
            size = max(sum(cost.reads), sum(cost.writes))
            return self._network.latency + min(size, LARGEST) / self._network.bandwidth
        return self._costs.seconds(instruction, self._target) + self._target.launch_seconds

    def total(self, order: Iterable[int]) -> float:
        """The seconds from the first node to the end of the last."""
        starts = {transfer.start: transfer for transfer in self.transfers.values()}
        clock = 0.0
        free: dict[str, float] = {}
        ends: dict[int, float] = {}
        for node in order:
            clock += self.seconds[node]
            if transfer := starts.get(node):
                begin = max(clock, free.get(transfer.channel, 0))
                ends[node] = free[transfer.channel] = begin + transfer.seconds
            elif transfer := self.transfers.get(node):
                clock = max(clock, ends[transfer.start])
        return clock


def _channel(instruction: Instruction) -> str:
    opcode = payload(instruction).opcode
    if opcode.is_collective or opcode is Op.SEND or opcode is Op.RECV:
        return "network"
    if transfer_of(instruction):
        return "memory"
    return f"thread {instruction.attrs['async_execution_thread']}"
