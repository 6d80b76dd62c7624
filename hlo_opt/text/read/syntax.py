"""What the grammar's rules build: typed values, and instructions whose names are not resolved."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from lark import Token

from hlo_opt.errors import HloError, suggestion
from hlo_opt.ir import (
    TYPES,
    UNBOUNDED,
    Alias,
    ElementType,
    FrozenDict,
    Layout,
    Literal,
    Metadata,
    Shape,
    Signature,
    array_shape,
    tuple_shape,
)
from hlo_opt.ir.metadata import FileLocation, FrameTables, StackFrame
from hlo_opt.ir.shape import MAX_NESTING, MERGED, buffer_shape
from hlo_opt.ir.strings import quote
from hlo_opt.text.read.parser import Parser
from hlo_opt.text.values.devices import DeviceRules
from hlo_opt.text.values.geometry import GeometryRules
from hlo_opt.text.values.literals import ELIDED, Group, read_literal
from hlo_opt.text.values.records import Record, integer, read_fields, read_metadata
from hlo_opt.text.values.words import (
    clipped,
    ints_text,
    read_ints,
    read_string,
    refusal,
)

Attribute = tuple[Token, Any]
"""A key, with its `=`, and the value."""

MAX_RANK = 64


class Reference(NamedTuple):
    """An operand by name, with the shape written before it and the `#n` after it."""

    shape: Shape | None
    name: Token
    path: tuple[int, ...]


class Operation(NamedTuple):
    """`shape opcode(arguments)`. Those of a parameter or constant are its number or literal."""

    shape: Shape | None
    opcode: Token
    arguments: list[Any]


class Statement(NamedTuple):
    """An instruction."""

    root: Token | None
    name: Token
    operation: Operation
    attributes: list[Attribute]


class Definition(NamedTuple):
    """A computation."""

    entry: Token | None
    name: Token
    result: Shape | None
    statements: list[Statement]
    thread: str | None


class ShapeRules:
    def ARRAY(self, token: Token) -> Shape:
        return read_array(str(token), token.start_pos or 0)

    def PRINTED_TUPLE(self, token: Token) -> Shape:
        arrays = parser().pattern("ARRAY").findall(token)
        return tuple_shape(
            [_ARRAYS.get(each) or read_array(each, token.start_pos or 0) for each in arrays]
        )

    def tuple_shape(self, parts: list[Shape]) -> Shape:
        return _shallow(tuple_shape(parts))

    def buffer_shape(self, parts: list[Shape]) -> Shape:
        if not parts[0].is_array:
            raise HloError("a buffer holds an array")
        return buffer_shape(parts[0])

    def array(self, parts: list[Any]) -> Shape:
        name, *dims, layout = parts
        return _array(name, tuple(size for size, _ in dims), layout, [flag for _, flag in dims])

    def dimension(self, parts: list[Token]) -> tuple[int, bool]:
        if parts[0] == "?":
            return UNBOUNDED, True
        if not 0 <= int(parts[-1]) < 1 << 63:
            raise refusal(parts[-1], f"a dimension cannot have the size {parts[-1]}")
        return int(parts[-1]), len(parts) == 2

    def layout(self, parts: list[Any]) -> Layout:
        if parts[0] and "-" in parts[0]:
            raise refusal(parts[0], "a layout lists dimensions, which count from 0")
        return Layout(read_ints(parts[0]), **parts[1] or {})

    def extras(self, parts: list[Any]) -> dict[str, Any]:
        listed: list[tuple[Token, list[Any]]] = []
        for part in parts:
            if isinstance(part, Token):
                listed.append((part, []))
            else:
                listed[-1][1].append(part)
        fields, allowed = {}, list(_EXTRAS)
        for letter, groups in listed:
            if letter not in allowed:
                raise refusal(letter, f"a layout's extras come in the order {' '.join(_EXTRAS)}")
            del allowed[: allowed.index(letter) + 1]
            field, read = _EXTRAS[letter]
            try:
                fields[field] = read(groups)
            except (KeyError, ValueError):
                raise refusal(
                    letter, f"this is not a value for {letter}(...) in a layout"
                ) from None
        fields.pop("", None)
        return fields

    def group(self, parts: list[Token]) -> list[Token]:
        return parts


def _only(groups: list[list[str]]) -> str:
    [[word]] = groups
    return word


def _natural(word: str, least: int = 0) -> int:
    if int(word) < least:
        raise ValueError(word)
    return int(word)


def _tiles(groups: list[list[str]]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(MERGED if word == "*" else _natural(word) for word in g) for g in groups)


def _splits(groups: list[list[str]]) -> tuple[tuple[int, ...], ...]:
    return tuple((_natural(dim), *map(_natural, places)) for dim, *places in groups)


_EXTRAS: dict[str, tuple[str, Callable[[list[list[str]]], Any]]] = {
    "D": ("", list),
    "T": ("tiles", _tiles),
    "L": ("tail_padding", lambda groups: _natural(_only(groups), 1)),
    "#": ("index_type", lambda groups: TYPES[_only(groups)]),
    "*": ("pointer_type", lambda groups: TYPES[_only(groups)]),
    "E": ("element_bits", lambda groups: _natural(_only(groups))),
    "S": ("memory_space", lambda groups: _natural(_only(groups))),
    "SC": ("splits", _splits),
    "M": ("prefix_bytes", lambda groups: _natural(_only(groups))),
}


def _array(name: str, dims: tuple[int, ...], layout: Layout | None, dynamic: Any = ()) -> Shape:
    kind: ElementType | None = TYPES.get(name)
    if kind is None:
        raise HloError(f"unknown element type {clipped(name)}{suggestion(name, list(TYPES))}", 0)
    if len(dims) > MAX_RANK:
        raise HloError(f"an array has at most {MAX_RANK} dimensions", 0)
    if dims and not kind.is_array:
        raise HloError(f"a {kind} has no dimensions", 0)
    if layout and len(layout.minor_to_major) != len(dims):
        count = len(layout.minor_to_major)
        raise HloError(f"the layout lists {count} dimensions, but the array has {len(dims)}", 0)
    return array_shape(kind, dims, layout if kind.is_array else None, dynamic)


def _shallow(shape: Shape) -> Shape:
    if shape.depth > MAX_NESTING:
        raise HloError(f"tuples nest at most {MAX_NESTING} deep")
    return shape


_ARRAYS: dict[str, Shape] = {}


def read_array(text: str, position: int = 0) -> Shape:
    """The shape that an ARRAY spells; each distinct one is read once."""
    if text not in _ARRAYS:
        printed = parser().pattern("PRINTED_ARRAY").fullmatch(text)
        try:
            if printed:
                name, dims, order = printed.groups()
                _ARRAYS[text] = _array(
                    name, read_ints(dims), Layout(read_ints(order)) if order else None
                )
            else:
                _ARRAYS[text] = parser().parse(text, "array")
        except HloError as error:
            error.position = position + max(error.position, 0)
            raise
    return _ARRAYS[text]


def typed_literal(shape: Shape, syntax: Any, label: str) -> Literal:
    return read_literal(shape, syntax, label, parser().pattern("SCALAR").fullmatch)


class LiteralRules:
    def ROW(self, token: Token) -> list[str]:
        return token[1:-1].replace(",", " ").split()

    def ELIDED(self, _token: Token) -> Any:
        return ELIDED

    def rows(self, parts: list[Any]) -> list[Any]:
        return parts

    def literal_tuple(self, parts: list[Any]) -> Group:
        return Group(parts)

    def shaped_literal(self, parts: list[Any]) -> Literal:
        return typed_literal(parts[0], parts[1], "literal")

    def shaped_tuple(self, parts: list[Literal]) -> Literal:
        literal = Literal.of_tuple(parts)
        _shallow(literal.shape)
        return literal


class ValueRules:
    def attribute(self, parts: list[Any]) -> Attribute:
        return parts[0], parts[1]

    unknown_attribute = attribute

    def printed_ints(self, parts: list[Token]) -> tuple[int, ...]:
        return read_ints(parts[0][1:-1])

    def ints(self, parts: list[Token]) -> tuple[int, ...]:
        return tuple(map(int, parts))

    def int_lists(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(parts)

    shapes = int_lists

    def bools(self, parts: list[Token]) -> tuple[bool, ...]:
        return tuple(word == "true" for word in parser().pattern("BOOL").findall(parts[0]))

    one_bool = bools

    def names(self, parts: list[Any]) -> list[Any]:
        return parts

    inline_computation = nested = names

    def record(self, parts: list[Any]) -> Record:
        return list(zip(parts[::2], parts[1::2], strict=True))

    def records(self, parts: list[Record]) -> tuple[Metadata, ...]:
        return tuple(map(read_metadata, parts))

    def aliases(self, parts: list[Token]) -> tuple[Alias, ...]:
        @cache
        def index(text: str) -> tuple[int, ...]:
            return tuple(map(int, text.replace(",", " ").split()))

        rows = parser().pattern("ALIAS").findall("".join(parts))
        return tuple(Alias(index(a), int(n), index(b), kind == "must") for a, n, b, kind in rows)

    def labels(self, parts: list[tuple[str, str]]) -> FrozenDict:
        return FrozenDict(sorted(dict(parts).items()))

    def label(self, parts: list[Any]) -> tuple[str, str]:
        key, value = parts
        return key[:-1], read_string(value) if isinstance(value, Token) else value

    def origin(self, parts: list[Any]) -> str:
        return f"{{{parts[0] or '()'}}}"

    def origin_array(self, parts: list[Any]) -> str:
        name, index = parts
        words = [quote(read_string(name)) if name else "", index and f"{{{ints_text(index)}}}"]
        return f"{{{' '.join(filter(None, words))}}}"

    def origin_tuple(self, parts: list[str]) -> str:
        if any(part.startswith("(" * MAX_NESTING) for part in parts):
            raise HloError(f"tuples nest at most {MAX_NESTING} deep")
        return f"({', '.join(parts)})"

    def opaque(self, parts: list[Any]) -> str:
        pieces, waiting = [], [parts]
        while waiting:
            part: Any = waiting.pop()
            if isinstance(part, list):
                pieces.append("{")
                waiting += ["}", *reversed(part)]  # type: ignore[list-item]
            else:
                pieces.append(part)
        return "".join(pieces)

    def unknown_value(self, parts: list[str]) -> str:
        return str(parts[0])


class StructureRules:
    def module(self, parts: list[Any]) -> list[Any]:
        return parts

    content = computations = more_computations = instructions = remainder = module

    def lone_instruction(self, parts: list[Statement]) -> list[Any]:
        return [None, parts[0]]

    def header(self, parts: list[Any]) -> tuple[str, list[Attribute]]:
        return parts[0].lstrip("%"), parts[1:]

    def entry_layout(self, parts: list[Shape]) -> Signature:
        if not parts[0].is_tuple:
            raise HloError("entry_computation_layout is {(parameters)->result}")
        return Signature(parts[0].elements, parts[1])

    def donors(self, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(sorted(set(parts)))

    def donor(self, parts: list[Any]) -> tuple[int, tuple[int, ...]]:
        return int(parts[0]), parts[1]

    def tables(self, parts: list[Any]) -> FrameTables:
        def rows(kind: Any, records: list[Record]) -> list[Any]:
            readers = dict.fromkeys(kind._fields, integer)
            blank = dict.fromkeys(kind._fields, 0)
            return [kind(**blank | read_fields(each, readers, "this table")) for each in records]

        return FrameTables(
            parts[0], parts[1], rows(FileLocation, parts[2]), rows(StackFrame, parts[3])
        )

    def name_rows(self, parts: list[Token]) -> list[str]:
        return list(map(read_string, parts[1::2]))

    def record_rows(self, parts: list[Any]) -> list[Record]:
        return parts[1::2]

    def computation(self, parts: list[Any]) -> Definition:
        return Definition(*parts)

    def signature(self, parts: list[Shape]) -> Shape:
        return parts[-1]

    def typed_parameter(self, _parts: list[Any]) -> None:
        """XLA ignores the parameters in a signature."""

    def thread(self, parts: list[Token]) -> str:
        return read_string(parts[0])

    def instruction(self, parts: list[Any]) -> Statement:
        return Statement(parts[0], parts[1], parts[2], parts[3:])

    def operation(self, parts: list[Any]) -> Operation:
        return Operation(parts[0], parts[1], parts[2:])

    def reference(self, parts: list[Any]) -> Reference:
        return Reference(parts[0], parts[1], tuple(int(part[1:]) for part in parts[2:]))


class _Rules(ShapeRules, LiteralRules, ValueRules, GeometryRules, DeviceRules, StructureRules):
    """Lark calls the method that has the name of each rule or terminal that it has read."""


@cache
def parser() -> Parser:
    return Parser(_Rules())
