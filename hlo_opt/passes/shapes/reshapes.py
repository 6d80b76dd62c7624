"""Move reshapes and transposes past elementwise operations, so that they meet and cancel.

`f(reshape(x), reshape(y))` becomes `reshape(f(x, y))` if the operands are rearranged alike, or are
constants or broadcasts of scalars. One of the rearranged operands must have no other reader.
"""

from __future__ import annotations

from hlo_opt.ir import OPCODES, Instruction, Module, Op
from hlo_opt.passes.rewriter import Rewriter, rewrite
from hlo_opt.passes.simplify.terms import redo, reshape, scalar_in, spread, transpose

_REARRANGING = (Op.RESHAPE, Op.TRANSPOSE)
_POINTWISE = [each for each in OPCODES.values() if each.is_elementwise and each is not Op.COPY]


def run(module: Module) -> bool:
    return rewrite(module, _sink, *_POINTWISE)


def _sink(sweep: Rewriter, op: Instruction) -> Instruction | None:
    move = next((x for x in op.operands if _is_worth_moving(sweep, x, op)), None)
    if move is None:
        return None
    operands = []
    for x in op.operands:
        is_scalar = not x.shape.dims and op.shape.dims and op.opcode in (Op.SELECT, Op.CLAMP)
        if (source := x if is_scalar else _before(sweep, x, move)) is None:
            return None
        operands.append(source)
    moved = move.clone([redo(op, operands, move.operands[0].shape.dims)])
    moved.shape = op.shape
    return moved


def _is_worth_moving(sweep: Rewriter, x: Instruction, op: Instruction) -> bool:
    if x.opcode not in _REARRANGING or x.shape.dims != op.shape.dims:
        return False
    # Those of constants are what this pass leaves behind.
    is_own = sweep.uses[x] == op.operands.count(x) and x.operands[0].opcode is not Op.CONSTANT
    return is_own and bool(sweep.run_of(x, *_REARRANGING))


def _before(sweep: Rewriter, x: Instruction, move: Instruction) -> Instruction | None:
    """What `move` would turn into `x`, if that is to be had for nothing."""
    dims, order = move.operands[0].shape.dims, move.attrs["dimensions"]
    if sweep.sees_through(x, move.opcode):
        is_alike = x.operands[0].shape.dims == dims and x.attrs["dimensions"] == order
        if is_alike:
            return x.operands[0]
    elif sweep.sees_through(x, Op.BROADCAST, Op.CONSTANT) and (scalar := scalar_in(x)):
        return spread(scalar, dims)
    source = x.operands[0] if sweep.sees_through(x, *_REARRANGING) else x
    if not sweep.sees_through(source, Op.CONSTANT):
        return None
    if move.opcode is Op.RESHAPE:
        return reshape(source if x.opcode is Op.RESHAPE else x, dims)
    return transpose(x, tuple(map(order.index, range(len(order))))) if source is x else None
