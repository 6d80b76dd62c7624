"""Canonical forms of the operations that move data."""

from __future__ import annotations

from hlo_opt.ir import Instruction, Module, Op, SliceDim
from hlo_opt.passes.simplify.dimensions import ascending, inverse
from hlo_opt.passes.simplify.rules import load_laws
from hlo_opt.passes.simplify.simplifier import Simplifier
from hlo_opt.passes.simplify.terms import broadcast, pick, reshape, slice_of, transpose
from hlo_opt.passes.sweeps.eligibility import is_understood
from hlo_opt.passes.sweeps.steps import StepSweep, apply_step

_SIZE_LAWS = """same_type same_sizes reshape_twice moved_scalar flat_concatenation
slice_of_everything sliced_concatenation""".split()


def sort_broadcasts(module: Module) -> bool:
    """Replace each `broadcast` whose dimensions do not ascend by one whose do, and a transpose."""
    return apply_step(module, _sorted_broadcast, Op.BROADCAST)


def _sorted_broadcast(_: StepSweep, op: Instruction) -> Instruction | None:
    mapping = op.attrs["dimensions"]
    if ascending(mapping):
        return None
    places, every = tuple(sorted(mapping)), range(op.shape.rank)
    moved = dict(zip(mapping, places, strict=True))
    order = tuple(moved.get(dim, dim) for dim in every)
    dims = pick(op.shape.dims, inverse(order))
    return transpose(broadcast(op.operands[0], dims, places), order)


def split_indices(module: Module) -> bool:
    """Turn the start vector of a `dynamic-slice` or `dynamic-update-slice` into scalars."""
    opcodes = Op.DYNAMIC_SLICE, Op.DYNAMIC_UPDATE_SLICE
    return apply_step(module, _with_scalar_starts, *opcodes, admits=is_understood)


def _with_scalar_starts(_: StepSweep, op: Instruction) -> Instruction | None:
    count = 1 if op.opcode is Op.DYNAMIC_SLICE else 2
    if not op.shape.dims:
        return op.operands[count - 1]
    if not (vector := op.operands[count]).shape.dims:
        return None
    cuts = (slice_of(vector, [SliceDim(dim, dim + 1)]) for dim in range(op.shape.rank))
    return op.clone([*op.operands[:count], *(reshape(each, ()) for each in cuts)])


def simplify_sizes(module: Module) -> bool:
    """Cancel the steps by which dynamic sizes are packed into vectors and taken out again.

    These are the rules of `algsimp` for nested and sliced concatenations, for reshapes of reshapes
    and of scalars, and for conversions that change nothing. They apply to any static array.
    """
    laws = load_laws(fast_math=False)
    return Simplifier(module, [laws[name] for name in _SIZE_LAWS]).run_all()
