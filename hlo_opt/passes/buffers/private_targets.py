"""Making each update in a fusion the only user of its parameter, where others would race with it.

No copy outside a fusion can separate two uses of one parameter. Once the update has a parameter of
its own, the fusion has one array as two operands, and that is a case for an ordinary copy.
"""

from __future__ import annotations

from hlo_opt import build
from hlo_opt.analysis.in_place import fused_updates, in_place_pairs, racing_reader, source_of
from hlo_opt.ir import Computation, Instruction, Module, Op
from hlo_opt.passes.buffers.copy_placement import Editor


def unsafe_fusions(computation: Computation) -> list[Instruction]:
    return [each for each in computation.instructions if each.opcode is Op.FUSION and _fault(each)]


def _fault(fusion: Instruction) -> tuple[Instruction, int] | None:
    """An instruction of the fusion, and which of its operands must be set apart."""
    if fusion.attrs["kind"] == "kCustom" or "unknown" in fusion.attrs:
        return None
    body, written = fusion.callees[0], set()
    for pair, writer in fused_updates(fusion):
        result = source_of(body.root, pair.output)
        if result in written and body.root.opcode is Op.TUPLE and len(pair.output) == 1:
            return body.root, pair.output[0]
        written.add(result)
        target = body.parameters[pair.operand], pair.operand_index
        if racing_reader(body, target, writer):
            for own in in_place_pairs(writer):
                if own.output == result[1] and not own.operand_index:
                    return writer, own.operand
    return None


def separate_targets(module: Module, computation: Computation, fusions: list[Instruction]) -> None:
    outside = Editor(module, computation)
    for fusion in fusions:
        body = fusion.callees[0]
        for _ in range(2 * len(fusion.shape.leaves)):
            if not (fault := _fault(fusion)):
                break
            user, slot = fault
            inside, old = Editor(module, body), user.operands[slot]
            if user.opcode is Op.TUPLE:
                user.operands[slot] = inside.named(Instruction(Op.COPY, old.shape, [old]), old)
            else:
                shared, index = source_of(old)
                fusion.operands.append(
                    outside.element(fusion.operands[shared.attrs["number"]], index)
                )
                own = build.parameter(len(body.parameters), fusion.operands[-1].shape)
                body.parameters.append(inside.named(own, shared))
                user.operands[slot] = inside.viewed_as(own, old.shape)
            body.instructions = body.parameters
            body.restore_order()
    computation.restore_order()
