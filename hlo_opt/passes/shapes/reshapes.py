"""Move reshapes and transposes past elementwise operations, so that they meet and cancel.

`f(reshape(x), reshape(y))` becomes `reshape(f(x, y))` if the operands are rearranged alike, or are
constants or broadcasts that can follow. One of the rearranged operands must have no other reader.
"""

from __future__ import annotations

from hlo_opt.ir import OPCODES, Instruction, Module, Op
from hlo_opt.passes.simplify.dimensions import ascending, inverse
from hlo_opt.passes.simplify.terms import pick, redo, reshape, scalar_in, spread, transpose
from hlo_opt.passes.sweeps.steps import StepSweep, apply_step

_MOST_SWEEPS = 8
_REARRANGING = (Op.RESHAPE, Op.TRANSPOSE)
_POINTWISE = [each for each in OPCODES.values() if each.is_elementwise and each is not Op.COPY]


def run(module: Module) -> bool:
    sweeps = 0  # A move may leave an earlier operation as the only reader of its operand.
    while sweeps < _MOST_SWEEPS and apply_step(module, _sink, *_POINTWISE):
        sweeps += 1
    return sweeps > 0


def _sink(sweep: StepSweep, op: Instruction) -> Instruction | None:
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


def _is_worth_moving(sweep: StepSweep, x: Instruction, op: Instruction) -> bool:
    if x.opcode not in _REARRANGING or x.shape.dims != op.shape.dims:
        return False
    # Those of constants are what this pass leaves behind.
    is_own = sweep.uses[x] == op.operands.count(x) and x.operands[0].opcode is not Op.CONSTANT
    return is_own and bool(sweep.run_of(x, *_REARRANGING))


def _before(sweep: StepSweep, x: Instruction, move: Instruction) -> Instruction | None:
    """What `move` would turn into `x`, if that is to be had for nothing."""
    dims, order = move.operands[0].shape.dims, move.attrs["dimensions"]
    if sweep.sees_through(x, move.opcode):
        if x.operands[0].shape.dims == dims and x.attrs["dimensions"] == order:
            return x.operands[0]
        if move.opcode is Op.RESHAPE:
            x = x.operands[0]
    run = sweep.run_of(x, Op.BROADCAST)
    source = run[-1].operands[0] if run else x
    is_constant = sweep.sees_through(source, Op.CONSTANT)
    if (is_constant or (run and not source.shape.dims)) and (scalar := scalar_in(source)):
        return spread(scalar, dims)
    if run and move.opcode is Op.TRANSPOSE:
        places = pick(order, x.attrs["dimensions"])
        return redo(x, x.operands, dims, dimensions=places) if ascending(places) else None
    if run or not is_constant:
        return None
    return reshape(x, dims) if move.opcode is Op.RESHAPE else transpose(x, inverse(order))
