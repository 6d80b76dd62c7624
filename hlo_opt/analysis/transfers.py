"""Which instructions start a transfer, and which join the pieces of one."""

from __future__ import annotations

from typing import NamedTuple

from hlo_opt.analysis.hardware import FAST_SPACE
from hlo_opt.ir import Instruction, Op

MOVES = frozenset({Op.COPY, Op.SLICE, Op.DYNAMIC_SLICE})
"""The opcodes whose work a transfer can do."""

JOIN_PIECES = "ConcatBitcast"
"""The custom call that gives one name to operands that lie side by side. It moves no data."""


class Movement(NamedTuple):
    """What a transfer moves, and between which memory spaces."""

    bytes: int
    source: int
    destination: int

    @property
    def is_prefetch(self) -> bool:
        return self.destination == FAST_SPACE


def transfer_of(start: Instruction) -> Movement | None:
    """The movement of a `copy-start`, or of an `async-start` of a copy or slice."""
    if start.opcode is Op.COPY_START:
        result = start.shape.elements[0]
    elif start.opcode is Op.ASYNC_START and start.callees[0].root.opcode in MOVES:
        result = start.shape.elements[1]
    else:
        return None
    source = start.operands[0].shape.memory_space if start.operands else 0
    return Movement(result.bytes, source, result.memory_space)


def joins_pieces(instruction: Instruction) -> bool:
    is_custom = instruction.opcode is Op.CUSTOM_CALL
    return is_custom and instruction.attrs["custom_call_target"] == JOIN_PIECES
