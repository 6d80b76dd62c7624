"""The vocabulary of rules: short builders, and a reader of constants.

The builders work out shapes themselves, as a rule knows them and inference costs time. Those that
would change nothing give back their operand.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from math import copysign, prod
from typing import Any, TypeVar

from hlo_opt.build import constant, scalar
from hlo_opt.ir import (
    NO_ATTRS,
    Attrs,
    ElementType,
    Instruction,
    Literal,
    Op,
    Opcode,
    PadDim,
    Shape,
    SliceDim,
    Type,
    array_shape,
)

Dims = tuple[int, ...]
Item = TypeVar("Item")

FEW = 16
"""A constant of no more elements may be written out again in another shape or type."""

_MOST_EMPTY_ROWS = 1024

shape_of = cache(array_shape)
"""The plain shape of a type and a tuple of sizes."""

_attrs = lru_cache(4096)(Attrs)


def splat(x: Instruction) -> Any:
    """The Python number that fills `x`, if it is a constant or a broadcast of one; else None."""
    if x.opcode is Op.BROADCAST:
        x = x.operands[0]
    return _only_value(x.attrs) if x.opcode is Op.CONSTANT else None


@lru_cache(4096)
def _only_value(attrs: Attrs) -> Any:
    literal: Literal = attrs["literal"]
    if not literal.data:
        return None
    first = literal.data[: literal.shape.type.bytes]
    if literal.data != first * literal.shape.size:
        return None
    return Literal(shape_of(literal.shape.type), first).values()[0]


def is_exactly(x: Instruction, number: float) -> bool:
    """Whether `x` is filled with `number`. The two zeros of a float differ."""
    value = splat(x)
    if value != number or isinstance(value, complex):
        return False
    return not isinstance(value, float) or copysign(1, value) == copysign(1, number)


def same_value(x: Instruction, y: Instruction) -> bool:
    """Whether two arrays of one type are filled with the same constant, bit for bit."""
    x, y = (each.operands[0] if each.opcode is Op.BROADCAST else each for each in (x, y))
    if any(each.opcode is not Op.CONSTANT or splat(each) is None for each in (x, y)):
        return False
    width = x.shape.type.bytes
    return bool(x.attrs["literal"].data[:width] == y.attrs["literal"].data[:width])


def either_order(op: Instruction) -> tuple[tuple[Instruction, Instruction], ...]:
    """The two operands of a commutative operation, both ways round."""
    x, y = op.operands
    return (x, y), (y, x)


def from_bytes(kind: ElementType, dims: Dims, data: bytes) -> Instruction:
    return constant(Literal(shape_of(kind, dims), data))


def nothing(like: Instruction) -> Instruction | None:
    """The plainest array like the empty `like`; None if that is plain already."""
    kind, dims = like.shape.type, like.shape.dims
    if like.opcode is Op.CONSTANT:
        return None
    if prod(dims[: dims.index(0)]) <= _MOST_EMPTY_ROWS:
        return from_bytes(kind, dims, b"")
    # As a constant it would be printed with a `{}` for every row.
    is_plain = like.opcode is Op.BROADCAST and splat(like) is not None
    return None if is_plain else spread(from_bytes(kind, (), bytes(kind.bytes)), dims)


def filled(like: Instruction, value: Any) -> Instruction:
    """An array of the type and sizes of `like`, all `value`. Floats round and integers wrap."""
    return spread(scalar(like.shape.type, value), like.shape.dims)


def scalar_in(x: Instruction) -> Instruction | None:
    """The scalar that fills `x`, be it a constant or not."""
    if x.opcode is Op.BROADCAST:
        x = x.operands[0]
    if not x.shape.dims:
        return x
    if x.opcode is not Op.CONSTANT or splat(x) is None:
        return None
    return from_bytes(x.shape.type, (), x.attrs["literal"].data[: x.shape.type.bytes])


def apply(opcode: Opcode, *operands: Instruction) -> Instruction:
    """An elementwise operation whose result is like its last operand."""
    return Instruction(opcode, operands[-1].shape, list(operands))


def redo(op: Instruction, operands: Iterable[Instruction], dims: Dims, **attrs: Any) -> Instruction:
    """The operation of `op` on other operands, with the given sizes and changed attributes."""
    changed = _changed(op.attrs, *attrs.items()) if attrs else op.attrs
    shape = shape_of(op.shape.type, dims)
    return Instruction(op.opcode, shape, list(operands), changed, op.callees)


@lru_cache(4096)
def _changed(attrs: Attrs, *changes: tuple[str, Any]) -> Attrs:
    return attrs.replace(**dict(changes))


def _move(opcode: Opcode, operands: list[Instruction], dims: Dims, attrs: Attrs) -> Instruction:
    return Instruction(opcode, shape_of(operands[0].shape.type, dims), operands, attrs)


def convert(x: Instruction, kind: ElementType) -> Instruction:
    return x if x.shape.type is kind else Instruction(Op.CONVERT, x.shape.with_type(kind), [x])


def compare(x: Instruction, direction: str, y: Instruction) -> Instruction:
    shape = x.shape.with_type(Type.PRED)
    return Instruction(Op.COMPARE, shape, [x, y], _attrs(direction=direction))


def iota(kind: ElementType, dims: Dims, along: int) -> Instruction:
    return Instruction(Op.IOTA, shape_of(kind, dims), [], _attrs(iota_dimension=along))


def spread(value: Instruction, dims: Dims) -> Instruction:
    """A broadcast of a scalar."""
    return _move(Op.BROADCAST, [value], dims, NO_ATTRS) if dims else value


def broadcast(x: Instruction, dims: Dims, mapping: Dims) -> Instruction:
    if mapping == tuple(range(len(dims))):
        return x
    return _move(Op.BROADCAST, [x], dims, _attrs(dimensions=mapping))


def reshape(x: Instruction, dims: Dims) -> Instruction:
    return x if x.shape.dims == dims else _move(Op.RESHAPE, [x], dims, NO_ATTRS)


def transpose(x: Instruction, order: Dims) -> Instruction:
    if order == tuple(range(len(order))):
        return x
    return _move(Op.TRANSPOSE, [x], pick(x.shape.dims, order), _attrs(dimensions=order))


def slice_of(x: Instruction, ranges: Iterable[SliceDim]) -> Instruction:
    ranges = tuple(ranges)
    dims = tuple(len(range(*each)) for each in ranges)
    return x if dims == x.shape.dims else _move(Op.SLICE, [x], dims, _attrs(slice=ranges))


def whole(shape: Shape) -> list[SliceDim]:
    """The ranges of a slice that takes everything."""
    return [SliceDim(0, size) for size in shape.dims]


def concatenate(parts: Sequence[Instruction], along: int) -> Instruction:
    if len(parts) == 1:
        return parts[0]
    dims = put(parts[0].shape.dims, along, sum(part.shape.dims[along] for part in parts))
    return _move(Op.CONCATENATE, list(parts), dims, _attrs(dimensions=(along,)))


def pad(x: Instruction, value: Instruction, padding: Iterable[PadDim]) -> Instruction:
    padding = tuple(padding)
    if not any(map(any, padding)):
        return x
    dims = tuple(
        low + size + high + max(size - 1, 0) * interior
        for size, (low, high, interior) in zip(x.shape.dims, padding, strict=True)
    )
    return _move(Op.PAD, [x, value], dims, _attrs(padding=padding))


def pick(items: Sequence[Item], places: Iterable[int]) -> tuple[Item, ...]:
    return tuple([items[place] for place in places])


def put(items: Sequence[Item], place: int, item: Item) -> tuple[Item, ...]:
    return (*items[:place], item, *items[place + 1 :])
