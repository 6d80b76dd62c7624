"""A schedule in a few sweeps, for a report that needs one and cannot wait for the search."""

from __future__ import annotations

from hlo_opt.analysis.buffers import Dataflow
from hlo_opt.ir import Module
from hlo_opt.passes.schedule.graph import Program
from hlo_opt.passes.schedule.heuristics import first_orders
from hlo_opt.passes.schedule.usage import Gauge, Ints, Meter, in_space


def schedule_quickly(module: Module) -> None:
    """Give each computation the best of its present order and those that the search starts from."""

    def adopt_best(meter: Meter) -> Ints:
        order = min(first_orders(meter), key=meter.peak)
        meter.graph.reorder(order.tolist())
        return order

    program = Program(Dataflow(module))
    Gauge(program, in_space(program, 0)).settle(adopt_best)
    module.is_scheduled = True
