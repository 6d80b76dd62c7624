"""Following facts about arrays, leaf by leaf, through the instructions that only pass them on.

A *tree* mirrors a shape: a list for each tuple, and anything else for a leaf.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hlo_opt.ir import CONTROL_FLOW, Computation, Instruction, Module, Op, Shape, post_order

Tree = Any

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


def forward(instruction: Instruction, trees: Mapping[Instruction, Tree]) -> Tree:
    """The tree of an instruction in `PLUMBING`, from those of its operands."""
    if instruction.opcode is Op.TUPLE:
        return [trees[operand] for operand in instruction.operands]
    tree = trees[instruction.operands[0]]
    return tree[instruction.attrs["index"]] if instruction.opcode is Op.GET_TUPLE_ELEMENT else tree


def flatten(tree: Tree) -> list[Any]:
    """The leaves, in order."""
    if type(tree) is not list:
        return [tree]
    leaves = []
    for part in tree:
        if type(part) is list:
            leaves += flatten(part)
        else:
            leaves.append(part)
    return leaves


def unflatten(shape: Shape, leaves: Iterable[Any]) -> Tree:
    """The tree of `shape` with these leaves. From an iterator it takes only those it needs."""
    supply: Iterator[Any] = iter(leaves)
    return [unflatten(part, supply) for part in shape.elements] if shape.is_tuple else next(supply)


def filled(shape: Shape, leaf: Any) -> Tree:
    """The tree of `shape` with the same leaf everywhere."""
    return [filled(part, leaf) for part in shape.elements] if shape.is_tuple else leaf


def control_callees(computation: Computation) -> list[Computation]:
    """What its loops, branches and calls run, with repeats."""
    return [
        callee
        for instruction in computation.instructions
        if instruction.opcode in CONTROL_FLOW
        for callee in instruction.callees
    ]


def control_computations(module: Module) -> list[Computation]:
    """The entry and all that it reaches through loops, branches and calls, callees first."""
    return post_order([module.entry], control_callees)
