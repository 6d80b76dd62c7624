"""Removing reshapes by doing elementwise work in another shape.

Elementwise instructions that read each other form a region, which can be computed in any shape of
its size. A region takes the shape of a neighbour if fewer instructions are then needed at its edge:
there a reshape cancels another, and a broadcast or a reduction often absorbs one.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from hlo_opt.ir import Computation, Instruction, Op
from hlo_opt.passes.simplify.dimensions import (
    carried,
    embedding,
    proper_places,
    regrouped_broadcast,
    regrouped_reduction,
)
from hlo_opt.passes.simplify.simplifier import Simplifier
from hlo_opt.passes.simplify.terms import FEW, Dims, reshape, shape_of

Region = dict[Instruction, None]

_MOST_READERS = 64
"""The most readers of one instruction that are looked at."""
_MOST_SHAPES = 4
"""The most shapes that are tried for one region."""


class Regions:
    """One look at a computation. The reshapes that it adds are for the next sweep to cancel."""

    def __init__(self, simplifier: Simplifier, computation: Computation) -> None:
        self.simplifier = simplifier
        self.computation = computation
        self.fixed = simplifier.left_alone
        self.touched: set[Instruction] = set()
        """What has changed, or borders on a change, so that `users` is no longer right for it."""
        self.added: dict[Instruction, list[Instruction]] = {}
        """The new reshapes of each instruction."""

    @cached_property
    def users(self) -> dict[Instruction, list[Instruction]]:
        return self.computation.users()

    def reshape_all(self, near: set[Instruction] | None) -> set[Instruction]:
        """Try the regions beside each reshape, or else those beside what is `near`.

        The result is what has changed, for a sweep to watch.
        """
        seen: set[Instruction] = set()
        instructions = self.computation.instructions
        starts = [x for x in instructions if (x in near if near else x.opcode is Op.RESHAPE)]
        for each in starts:
            for member in (each, *each.operands[:1], *self.users[each][:_MOST_READERS]):
                if member not in seen and self._is_free(member):
                    region = self._around(member)
                    seen.update(region)
                    self._improve(region)
        if self.added:
            placed = []
            for each in self.computation.instructions:
                placed.append(each)
                if each in self.added:
                    placed += self.added[each]
            self.computation.instructions = placed
        return self.touched

    def _is_free(self, x: Instruction) -> bool:
        if not x.opcode.is_elementwise or x in self.fixed or x.opcode is Op.COPY:
            return False
        return x.operands[0].shape.dims == x.shape.dims == x.operands[-1].shape.dims

    def _around(self, start: Instruction) -> Region:
        region = {start: None}
        members = [start]
        for member in members:  # The list grows meanwhile.
            for each in (*member.operands, *self.users.get(member, ())):
                if each not in region and self._is_free(each):
                    region[each] = None
                    members.append(each)
        return region

    def _improve(self, region: Region) -> None:
        inputs = dict.fromkeys(x for member in region for x in member.operands if x not in region)
        if not (self.touched.isdisjoint(region) and self.touched.isdisjoint(inputs)):
            return
        outputs = {}
        for member in region:
            readers = [user for user in self.users[member] if user not in region]
            if readers or member is self.computation.root:
                outputs[member] = readers
        reshapes = [x for readers in outputs.values() for x in readers if self._is_reshape(x)]
        if not self.touched.isdisjoint(reshapes):
            return
        shapes = [x.operands[0].shape.dims for x in inputs if self._is_reshape(x)]
        shapes += (x.shape.dims for x in reshapes)
        best, least = None, -0.01
        own = next(iter(region)).shape.dims
        for dims in [each for each in dict.fromkeys(shapes) if each != own][:_MOST_SHAPES]:
            cost = sum(self._input_cost(x, region, dims) for x in inputs)
            cost += sum(self._output_cost(x, readers, dims) for x, readers in outputs.items())
            if cost < least:
                best, least = dims, cost
        if best is not None:
            self._move(region, inputs, outputs, best)
            self.touched.update(region, reshapes, filter(self._is_reshape, inputs))

    def _is_reshape(self, x: Instruction) -> bool:
        return x.opcode is Op.RESHAPE and x not in self.fixed

    def _input_cost(self, x: Instruction, region: Region, dims: Dims) -> float:
        """How many more instructions it takes to have `x` in the sizes `dims`."""
        users = self.users[x]
        outside = (
            sum(user not in region for user in users) if len(users) < _MOST_READERS else len(users)
        )
        stays = outside > 0 or x is self.computation.root
        if x in self.fixed:
            return 1
        if x.opcode is Op.RESHAPE:
            source = x.operands[0]
            return (source.shape.dims != dims and not self._has_reshape(source, dims)) - (not stays)
        if _takes_any_shape(x, dims):
            # Regions that share such an input tend to move alike, and then share the new one.
            return stays / (1 + outside)
        return not self._has_reshape(x, dims)

    def _has_reshape(self, x: Instruction, dims: Dims) -> bool:
        return any(self._is_reshape(y) and y.shape.dims == dims for y in self.users.get(x, ())[:8])

    def _output_cost(self, x: Instruction, readers: list[Instruction], dims: Dims) -> int:
        """How many more instructions the readers of `x` need once it has the sizes `dims`."""
        needs_old = x is self.computation.root or not all(
            self._absorbs(reader, x, dims) for reader in readers
        )
        return needs_old - any(self._is_reshape(y) and y.shape.dims == dims for y in readers)

    def _absorbs(self, reader: Instruction, x: Instruction, dims: Dims) -> bool:
        """Whether a rule lets `reader` take `x` in the sizes `dims`."""
        opcode, result = reader.opcode, reader.shape.dims
        if reader in self.fixed:
            return False
        if opcode is Op.BROADCAST:
            places = proper_places(reader.attrs["dimensions"], result)
            return embedding(dims, places, result) is not None
        if opcode is Op.REDUCE and reader.shape.is_array and x is not reader.operands[1]:
            reduced = reader.attrs["dimensions"]
            return regrouped_reduction(reduced, x.shape.dims, dims, result) is not None
        return opcode is Op.RESHAPE

    def _move(
        self,
        region: Region,
        inputs: Iterable[Instruction],
        outputs: dict[Instruction, list[Instruction]],
        dims: Dims,
    ) -> None:
        old = next(iter(region)).shape.dims
        entering = {x: self._add(x, dims) for x in inputs}
        for member in region:
            member.shape = shape_of(member.shape.type, dims)
            member.operands = [entering.get(x, x) for x in member.operands]
        for member, readers in outputs.items():
            leaving = self._add(member, old)
            for reader in readers:
                reader.operands = [leaving if x is member else x for x in reader.operands]
            if member is self.computation.root:
                self.computation.root = leaving

    def _add(self, x: Instruction, dims: Dims) -> Instruction:
        new = reshape(x, dims).stands_for(x)
        new.name = self.simplifier.module.fresh_name("reshape")
        self.added.setdefault(x, []).append(new)
        self.touched.add(new)
        return new


def _takes_any_shape(x: Instruction, dims: Dims) -> bool:
    """Whether a rule makes one instruction of a reshape of `x` to `dims`."""
    if x.opcode is Op.BROADCAST:
        places = regrouped_broadcast(x.attrs["dimensions"], x.shape.dims, dims)
        return places is not None and embedding(x.operands[0].shape.dims, places, dims) is not None
    if x.opcode is Op.IOTA:
        return x.attrs["iota_dimension"] in carried(x.shape.dims, dims)
    return x.opcode is Op.CONSTANT and bool(x.attrs["literal"].data) and x.shape.size <= FEW
