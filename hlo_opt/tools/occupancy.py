"""The memory that a module takes, as near to an allocator's figure as live ranges can say."""

from __future__ import annotations

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.analysis.liveness import Liveness
from hlo_opt.ir import Module, Op


class Occupancy(Liveness):
    """Live ranges in which a loop's state keeps its device memory for the whole of each iteration.

    The state is dead between its last read and its next write. But it must come back at the same
    address, so what is made from it meanwhile cannot lie there, and the gap seldom gets used.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(Dataflow(module))
        for loop in self.schedule:
            if loop.opcode is Op.WHILE:
                body = loop.callees[1]
                for value in self.flow.parameters(body):
                    if value.buffer.memory_space == 0:  # Fast memory is packed to fill the gaps.
                        self.ranges[value] = self.spans[body]
