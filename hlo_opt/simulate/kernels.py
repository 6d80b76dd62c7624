"""What a kernel does to memory: which operands it overwrites, and whether it still needs them.

Where the passes follow a buffer forward to its readers, this goes back from each output, as a
code generator does. The two are written apart so that one can catch the other's mistakes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hlo_opt.ir import Index, Instruction, Op, Shape

Overwrite = tuple[Index, int, Index]
"""A part of the result, then the operand and the part of it whose buffer that is written to."""

_Nest = tuple[Instruction, Any] | None
"""The fusions that have been entered, innermost first."""

_Place = tuple[Instruction, Index, _Nest]

_STEP_FOR_STEP = "step for step"
_ANYWHERE = "anywhere"
_Mode = str | Instruction | tuple[Instruction, Index]
"""How a kernel goes through an array: step for step with the buffer that it writes; or so within
the window of this update; or anywhere; or anywhere, but before its one write to this target."""


def overwritten_operands(instruction: Instruction) -> list[Overwrite]:
    found = _declared(instruction)
    if instruction.opcode is Op.FUSION:
        for output, _ in instruction.shape.leaves:
            if target := _target_of(instruction.callees[0].root, output):
                found.append((output, *target))
    return found


def _declared(instruction: Instruction) -> list[Overwrite]:
    operands, attrs, shape = instruction.operands, instruction.attrs, instruction.shape
    match instruction.opcode:
        case Op.DYNAMIC_UPDATE_SLICE | Op.SET_DIMENSION_SIZE:
            return [((), 0, ())]
        case Op.SCATTER | Op.ALL_REDUCE_START:
            if not shape.is_tuple or operands[0].shape.is_tuple:
                return [((), 0, ())]
            return [((number,), number, ()) for number in range(len(shape.elements))]
        case Op.RAGGED_ALL_TO_ALL:
            return [((), 1, ())]
        case Op.COLLECTIVE_PERMUTE if len(operands) == 4 and attrs["slice_sizes"]:
            return [((), 1, ())]
        case Op.COLLECTIVE_PERMUTE_START if len(operands) == 4 and attrs["slice_sizes"]:
            return [((1,), 1, ())]
        case Op.ASYNC_START:
            return [each[:3] for each in attrs["output_to_operand_aliasing"] if each[0] >= (1,)]
    return [alias[:3] for alias in attrs["output_to_operand_aliasing"]]


def _step_back(at: Instruction, index: Index, nest: _Nest) -> _Place | None:
    """One step towards the operands through what only arranges values; None at anything else."""
    match at.opcode:
        case Op.TUPLE:
            return at.operands[index[0]], index[1:], nest
        case Op.GET_TUPLE_ELEMENT:
            return at.operands[0], (at.attrs["index"], *index), nest
        case Op.BITCAST:
            return at.operands[0], index, nest
        case Op.FUSION if not at.attrs["output_to_operand_aliasing"]:
            return at.callees[0].root, index, (at, nest)
        case Op.PARAMETER if nest:
            return nest[0].operands[at.attrs["number"]], index, nest[1]
    return None


def _origin(at: Instruction, index: Index, nest: _Nest) -> _Place:
    while earlier := _step_back(at, index, nest):
        at, index, nest = earlier
    return at, index, nest


def _target_of(root: Instruction, output: Index) -> tuple[int, Index] | None:
    writer, index, nest = _origin(root, output, None)
    for written, number, part in _declared(writer):
        if index[: len(written)] == written:
            target, index, _ = _origin(writer.operands[number], part + index[len(written) :], nest)
            return (target.attrs["number"], index) if target.opcode is Op.PARAMETER else None
    return None


def late_reads(kernel: Instruction) -> set[tuple[int, Index]]:
    """The operands' arrays of which an element may be read after that of a result is written.

    A result can share a buffer with any other operand: each element is read, then replaced.
    """
    if kernel.opcode is not Op.FUSION:
        if _updates_one_element(kernel):
            return set()
        modes = _operand_modes(kernel, _STEP_FOR_STEP)
        return {
            (number, index)
            for number, (operand, mode) in enumerate(zip(kernel.operands, modes, strict=True))
            if mode != _STEP_FOR_STEP
            for index, _ in operand.shape.leaves
        }
    if kernel.attrs["kind"] == "kCustom" or kernel.attrs["output_to_operand_aliasing"]:
        everything = {
            (n, i) for n, each in enumerate(kernel.operands) for i, _ in each.shape.leaves
        }
        return everything - {overwrite[1:] for overwrite in overwritten_operands(kernel)}
    is_one_element = kernel.shape.is_array and kernel.shape.size == 1
    return set() if is_one_element else set(_late_parameters(kernel))


def _late_parameters(fusion: Instruction) -> Iterator[tuple[int, Index]]:
    root = fusion.callees[0].root
    outputs = [_origin(root, index, None) for index, _ in fusion.shape.leaves]
    waiting: list[tuple[_Place, _Mode]] = [(place, _STEP_FOR_STEP) for place in outputs]
    stored = {at for at, _, _ in outputs}
    seen = set()
    while waiting:
        place, mode = waiting.pop()
        at, index, nest = _origin(*place)
        if (at, index, mode) in seen:
            continue
        seen.add((at, index, mode))
        if at.opcode is Op.PARAMETER and mode != _STEP_FOR_STEP and mode != (at, index):
            yield at.attrs["number"], index
        modes = _operand_modes(at, mode)
        if mode == _STEP_FOR_STEP and at in stored and _updates_one_element(at):
            modes[1:] = [_origin(at.operands[0], (), nest)[:2]] * (len(modes) - 1)
        for operand, inner in zip(at.operands, modes, strict=True):
            waiting += [((operand, leaf, nest), inner) for leaf, _ in operand.shape.leaves]


def _updates_one_element(at: Instruction) -> bool:
    return at.opcode is Op.DYNAMIC_UPDATE_SLICE and at.operands[1].shape.size == 1


def _operand_modes(at: Instruction, mode: _Mode) -> list[_Mode]:
    """How the kernel goes through each operand, given how it goes through the result of `at`."""
    operands = at.operands
    if mode == _ANYWHERE or isinstance(mode, tuple):
        return [mode] * len(operands)
    if at.opcode.is_elementwise or at.opcode is Op.RESHAPE:
        return [mode if _lie_alike(at, each.shape) else _ANYWHERE for each in operands]
    modes: list[_Mode] = [_ANYWHERE] * len(operands)
    if at.opcode is Op.SLICE or at.opcode is Op.DYNAMIC_SLICE:
        if isinstance(mode, Instruction) and _is_window_of(at, mode):
            modes[0] = _STEP_FOR_STEP
        elif _lie_alike(at, operands[0].shape):  # It is the whole array.
            modes[0] = mode
    if isinstance(mode, Instruction):
        return modes
    if at.opcode is Op.DYNAMIC_UPDATE_SLICE:
        modes[1] = mode if _lie_alike(at, operands[1].shape) else at
    for _, number, _ in _declared(at):
        modes[number] = mode
    return modes


def _memory_order(shape: Shape) -> tuple[Any, ...]:
    return shape.layout.tiles, [d for d in shape.layout.minor_to_major if shape.dims[d] != 1]


def _lie_alike(reader: Instruction, operand: Shape) -> bool:
    result = reader.shape
    if result is operand:
        return True
    if reader.opcode is Op.RESHAPE:
        return all(_memory_order(each) == _memory_order(each.plain) for each in (result, operand))
    return result.dims == operand.dims and _memory_order(result) == _memory_order(operand)


def _is_window_of(read: Instruction, update: Instruction) -> bool:
    whole, part = update.shape.dims, update.operands[1].shape.dims
    for seen, written in (
        (read.operands[0].shape, update.shape),
        (read.shape, update.operands[1].shape),
    ):
        if seen.dims != written.dims or _memory_order(seen) != _memory_order(written):
            return False
    if read.opcode is Op.SLICE:
        starts = [dim.start if dim.stride == 1 else None for dim in read.attrs["slice"]]
    else:
        starts = list(map(_start, read.operands[1:]))
    corner = map(_start, update.operands[2:])
    for size, length, a, b in zip(whole, part, starts, corner, strict=False):
        if isinstance(a, int) and isinstance(b, int):
            a, b = (min(max(each, 0), size - length) for each in (a, b))
        if a != b and size != length:
            return False
    return True


def _start(index: Instruction) -> Any:
    """The value of a start index if it is a constant, or else where it comes from."""
    at, part, _ = _origin(index, (), None)
    if at.opcode is Op.CONSTANT and at.shape.size == 1 and at.attrs["literal"].data:
        return at.attrs["literal"].values()[0]
    return at, part
