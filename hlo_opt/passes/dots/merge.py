"""Join independent dots that share an operand: `x @ a` and `x @ b` become slices of `x @ [a, b]`.

The other operands must agree in all but the size of their first free dimension. The products are
the same, but a library may sum those of a larger dot in another order. Sharded dots stay.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Annotated

from hlo_opt.analysis.layouts import layouts_are_final
from hlo_opt.ir import Instruction, Module, Op, SliceDim
from hlo_opt.passes.simplify.rules.dots import sides_of
from hlo_opt.passes.simplify.terms import concatenate, put, redo, slice_of, whole
from hlo_opt.passes.spec import Size
from hlo_opt.passes.sweeps.eligibility import has_default_layouts, is_ordinary
from hlo_opt.passes.sweeps.joining import Joining, join_groups

MaxSize = Annotated[Size, "The most that a joined operand and result hold together."]

_SIZE, _MOST_DOTS = Size(64 << 20), 256


def run(module: Module, *, max_size: MaxSize = _SIZE) -> bool:
    final_layouts, changed = layouts_are_final(module), False
    for own in (1, 0):
        kind, weight = partial(_kind, final_layouts, own), partial(_weight, own)
        joining = Joining(kind, partial(_slices, own), weight, max_size, _MOST_DOTS)
        changed |= join_groups(module, joining)
    return changed


def _kind(final_layouts: bool, own: int, dot: Instruction) -> Hashable:
    """All that dots must have in common. `own` is the place of the operand that they do not."""
    if dot.opcode is not Op.DOT or "sharding" in dot.attrs or not is_ordinary(dot):
        return None
    side = sides_of(dot)[own]
    if not side.free or (final_layouts and not has_default_layouts(dot)):
        return None
    shape, attrs = side.array.shape, dot.attrs.without("origin")
    sizes = put(shape.dims, side.free[0], 0)
    return dot.operands[1 - own], attrs, dot.shape.type, shape.type, sizes


def _weight(own: int, dot: Instruction) -> int:
    return dot.shape.bytes + dot.operands[own].shape.bytes


def _slices(own: int, dots: list[Instruction]) -> Iterator[Instruction]:
    first, sides = dots[0], sides_of(dots[0])
    joined = concatenate([dot.operands[own] for dot in dots], sides[own].free[0])
    along = len(sides[0].batch) + own * len(sides[0].free)
    ends = [0, *accumulate(dot.shape.dims[along] for dot in dots)]
    dims = put(first.shape.dims, along, ends[-1])
    joint = redo(first, put(first.operands, own, joined), dims, origin=None)
    for start, limit in pairwise(ends):
        yield slice_of(joint, put(whole(joint.shape), along, SliceDim(start, limit)))
