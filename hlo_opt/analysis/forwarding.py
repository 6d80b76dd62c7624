"""The instructions that only hand on arrays which others have made."""

from __future__ import annotations

from hlo_opt.ir import Instruction, Op, Opcode, post_order

FORWARDING = frozenset({Op.TUPLE, Op.GET_TUPLE_ELEMENT, Op.BITCAST})
"""The opcodes that do no work, order nothing and only hand a value on."""

PLUMBING = frozenset(
    {Op.TUPLE, Op.GET_TUPLE_ELEMENT, Op.BITCAST, Op.OPT_BARRIER, Op.ADD_DEPENDENCY, Op.DOMAIN}
)
"""The opcodes that give their operands' arrays other names, and read none of them."""

REPACKING = frozenset({Op.TUPLE, Op.GET_TUPLE_ELEMENT, Op.OPT_BARRIER})
"""Those of them that hand on every operand, each array in its shape and sharding domain."""

RESULT_AT = {
    Op.COPY_START: 0,
    Op.RECV: 0,
    Op.ALL_GATHER_START: 1,
    Op.COLLECTIVE_PERMUTE_START: 1,
    Op.ASYNC_START: 1,
    Op.SEND: -1,
}
"""Where a start's tuple has the result. The rest is its context and an echo of its operands."""


def behind(ends: list[Instruction], through: frozenset[Opcode] = PLUMBING) -> set[Instruction]:
    """`ends`, and whatever they only hand on."""
    return set(post_order(ends, lambda each: each.operands if each.opcode in through else ()))
