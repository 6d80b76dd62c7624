"""Whether layouts carry meaning."""

from __future__ import annotations

from itertools import chain
from operator import attrgetter

from hlo_opt.ir import Module, Op, Shape


def layouts_are_final(module: Module) -> bool:
    """Whether a compiler has chosen the layouts, so that a pass must keep each one.

    Before that they are hints. A schedule, a fusion or a bitcast shows that it has happened.
    """
    opcodes = (map(attrgetter("opcode"), each.instructions) for each in module.computations)
    return module.is_scheduled or not {Op.BITCAST, Op.FUSION}.isdisjoint(
        chain.from_iterable(opcodes)
    )


def interchangeable(a: Shape, b: Shape, final_layouts: bool) -> bool:
    """Whether a value of one shape may stand in for a value of the other."""
    if a is b:
        return True
    if final_layouts or a.plain is not b.plain:
        return False
    pairs = zip(a.leaves, b.leaves, strict=True)
    return all(x.layout[1:] == y.layout[1:] for (_, x), (_, y) in pairs)
