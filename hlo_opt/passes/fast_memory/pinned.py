"""Offsets for the arrays that the input already has in fast memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from hlo_opt.analysis.buffers import Buffer, Value
from hlo_opt.analysis.hardware import FAST_SPACE
from hlo_opt.analysis.spans import Span, aligned, merged
from hlo_opt.analysis.transfers import joins_pieces
from hlo_opt.errors import HloError
from hlo_opt.ir import Op
from hlo_opt.passes.fast_memory.addresses import Addresses, Part
from hlo_opt.passes.fast_memory.lives import RESIDENT_KEY, Lives

_ATTEMPTS = 8
"""How many packings are tried from each first order."""

Group = dict[Buffer, int]
"""Buffers that lie together, each with where it begins among them."""


class Pinned(NamedTuple):
    offsets: dict[Value, int]
    reserved: list[tuple[list[Part], int]]


def pin(lives: Lives, capacity: int, alignment: int) -> Pinned:
    """Pack them by size, then by time, and each time again with whatever did not fit first."""
    buffers = [
        buffer
        for buffer in lives.flow.buffers
        if buffer.bytes and any(value.shape.memory_space == FAST_SPACE for value in buffer.values)
    ]
    for may_share in (False, True):
        chunks = [
            (g, parts)
            for g in _groups(lives, buffers, may_share)
            if (parts := _parts(lives, g, alignment))
        ]
        for order in (
            sorted(chunks, key=lambda chunk: -max(part.shift + part.size for part in chunk[1])),
            sorted(chunks, key=lambda chunk: min(part.first for part in chunk[1])),
        ):
            for _ in range(_ATTEMPTS):
                pinned = _pack(order, Addresses(len(lives.timeline), capacity))
                if len(pinned.reserved) == len(order):
                    return pinned
                order.insert(0, misfit := order.pop(len(pinned.reserved)))
    value = next(iter(misfit[0])).values[-1]
    raise HloError(
        f"'{value.instruction.name}' is marked S({FAST_SPACE}), but no room was found for its"
        f" {value.shape.bytes} bytes in {capacity} of fast memory, beside the others that are;"
        " give a larger capacity, or the target that it was compiled for",
        value.instruction.position,
    )


def _pack(chunks: list[tuple[Group, list[Part]]], addresses: Addresses) -> Pinned:
    """Those before the first that does not fit."""
    pinned = Pinned({}, [])
    for group, parts in chunks:
        if (offset := addresses.first_fit(parts)) is None:
            break
        addresses.take(parts, offset)
        pinned.reserved.append((parts, offset))
        for buffer, shift in group.items():
            pinned.offsets.update(dict.fromkeys(buffer.values, offset + shift))
    return pinned


def _groups(lives: Lives, buffers: list[Buffer], may_share: bool) -> list[Group]:
    """Pieces lie inside what joins them, and a resident array where it is put back.

    With `may_share`, results also lie over dying operands.
    """
    flow, inside = lives.flow, dict[Buffer, tuple[Buffer, int]]()
    known = set(buffers)
    for join in filter(joins_pieces, lives.timeline.slot if buffers else ()):
        shift, wholes = 0, [value.buffer for value in flow.leaves(join)]
        for piece in (value.buffer for each in join.operands for value in flow.leaves(each)):
            is_earlier = len(wholes) == 1 and piece.values[-1].id < wholes[0].values[-1].id
            if is_earlier and wholes[0] in known and piece in known:
                inside.setdefault(piece, (wholes[0], shift))
            shift += piece.bytes
    residents = [[value.buffer for value in copies] for copies in lives.residents.values()]
    for earlier, later in chain.from_iterable(map(pairwise, residents)):
        if {earlier, later} <= known and earlier.values[-1].id < later.values[-1].id:
            inside[earlier] = later, 0
    bound = {*inside, *chain.from_iterable(residents)}
    alone = [b.values[0] for b in buffers if len(b.values) == 1 and b not in bound]
    lasting = [v for v in alone if v.computation in lives.timeline.gaps]
    for operand, result in lives.takeovers(lasting if may_share else []):
        if operand.instruction.opcode not in (Op.PARAMETER, Op.CONSTANT):
            inside[operand.buffer] = result.buffer, 0
    groups: dict[Buffer, Group] = {
        buffer: {buffer: 0} for buffer in buffers if buffer not in inside
    }
    homes = dict(groups)
    for buffer in sorted(inside, key=lambda buffer: -buffer.values[-1].id):  # Later ones first.
        outer, shift = inside[buffer]
        homes[buffer] = group = homes[outer]
        group[buffer] = group[outer] + shift
    return list(groups.values())


def _parts(lives: Lives, group: Group, alignment: int) -> list[Part]:
    return [
        Part(shift, aligned(buffer.bytes, alignment), *span)
        for buffer, shift in group.items()
        for span in merged(_spans(lives, buffer))
    ]


def _spans(lives: Lives, buffer: Buffer) -> Iterator[Span]:
    for value in buffer.values:
        if value.computation in lives.timeline.gaps:
            if lives.is_argument(value) or value.instruction.opcode is Op.CONSTANT:
                yield 0, len(lives.timeline) - 1
            elif copies := lives.residents.get(value.instruction.attrs[RESIDENT_KEY]):
                if value is copies[0]:
                    yield 0, lives.made_at(value)
                if value is copies[-1]:
                    yield lives.made_at(value), len(lives.timeline) - 1
            yield lives.made_at(value), lives.needed_until(value)
