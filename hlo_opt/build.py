"""Making instructions. They have no name and no place until `apply_rules` or a pass gives one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from hlo_opt.ir import (
    Attrs,
    Computation,
    ElementType,
    Instruction,
    Literal,
    Op,
    Opcode,
    Shape,
    array_shape,
    tuple_shape,
)


def make(
    opcode: Opcode,
    *operands: Instruction,
    shape: Shape | None = None,
    callees: Sequence[Computation] = (),
    **attributes: Any,
) -> Instruction:
    """Any instruction; its shape is inferred unless it is given."""
    attrs = Attrs(**attributes)
    if shape is None:
        from hlo_opt.inference import infer_shape

        shape = infer_shape(opcode, [each.shape for each in operands], attrs, tuple(callees))
    return Instruction(opcode, shape, list(operands), attrs, tuple(callees))


def parameter(number: int, shape: Shape) -> Instruction:
    return Instruction(Op.PARAMETER, shape, [], Attrs(number=number))


def constant(literal: Literal) -> Instruction:
    """A constant with the default layout."""
    return Instruction(Op.CONSTANT, literal.shape, [], Attrs(literal=literal))


def scalar(element_type: ElementType, value: complex) -> Instruction:
    """A constant of rank 0."""
    return constant(Literal.of(array_shape(element_type), [value]))


def element(of: Instruction, index: int) -> Instruction:
    """A `get-tuple-element`."""
    return Instruction(Op.GET_TUPLE_ELEMENT, of.shape.elements[index], [of], Attrs(index=index))


def tuple_of(elements: Iterable[Instruction]) -> Instruction:
    operands = list(elements)
    return Instruction(Op.TUPLE, tuple_shape(each.shape for each in operands), operands)
