"""Copies and bitcasts. The sweep declines these rules where a layout or a memory space differs."""

from __future__ import annotations

from hlo_opt.ir import Instruction, Op
from hlo_opt.passes.simplify.laws import Context, law


@law(Op.COPY, Op.BITCAST)
def plain_copy(_: Context, op: Instruction) -> Instruction | None:
    """copy(x) => x, and bitcast(x) => x"""
    return op.operands[0]


@law(Op.COPY, Op.BITCAST, when=lambda op: op.operands[0].opcode is op.opcode)
def there_and_back(_: Context, op: Instruction) -> Instruction | None:
    """copy(copy(x)) => x, and bitcast(bitcast(x)) => x"""
    return op.operands[0].operands[0]
