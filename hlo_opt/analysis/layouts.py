"""Whether layouts carry meaning."""

from __future__ import annotations

from hlo_opt.ir import Module, Op, Shape


def layouts_are_final(module: Module) -> bool:
    """Whether a compiler has chosen the layouts, so that a pass must keep each one.

    Before that they are hints. A schedule, a fusion or a bitcast shows that it has happened.
    """
    return module.is_scheduled or any(
        each.opcode is Op.BITCAST or each.opcode is Op.FUSION
        for computation in module.computations
        for each in computation.instructions
    )


def interchangeable(a: Shape, b: Shape, final_layouts: bool) -> bool:
    """Whether a value of one shape may stand in for a value of the other."""
    if a is b:
        return True
    if final_layouts or a.plain is not b.plain:
        return False
    pairs = zip(a.leaves, b.leaves, strict=True)
    return all(x.layout[1:] == y.layout[1:] for (_, x), (_, y) in pairs)
