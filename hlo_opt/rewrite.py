"""Local rewrites: a rule says what equals what, and `apply_rules` does the bookkeeping."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hlo_opt.analysis.control import held_by_control_edges
from hlo_opt.analysis.effects import Effects
from hlo_opt.analysis.layouts import interchangeable, layouts_are_final
from hlo_opt.ir import ASYNC_OPS, DONE_OF, Computation, Instruction, Module, Op, Opcode, post_order

Rewrite = Callable[[Instruction], Instruction | None]


class Rule(NamedTuple):
    """A rewrite, and the opcodes that it is tried on."""

    opcodes: tuple[Opcode, ...]
    rewrite: Rewrite


def rule(*opcodes: Opcode) -> Callable[[Rewrite], Rule]:
    """Make a rule of a function that returns an instruction's replacement, or None.

    The replacement is an earlier instruction, or a tree of new ones from `hlo_opt.build`. A rule
    changes nothing itself, and the rules together must not go round in a circle.
    """
    return lambda rewrite: Rule(opcodes, rewrite)


def apply_rules(
    module: Module, rules: Iterable[Rule], computations: Iterable[Computation] | None = None
) -> bool:
    """Sweep each computation once, and say whether a rule fired. By default fusions are skipped.

    New instructions get names, metadata and the place of the one that they replace, and are tried
    in their turn. What a replacement leaves unused goes. A replacement is declined if it would
    lose a control edge, a sharding or a layout that matters.
    """
    sweep = _Sweep(module, rules)
    chosen = module.unfused_computations() if computations is None else computations
    return any([sweep.run(computation) for computation in chosen])  # noqa: C419 - run them all


def remove_unused(
    computation: Computation, effects: Effects, suspects: set[Instruction] | None = None
) -> bool:
    """Remove what nothing needs; with `suspects`, only those and what their going leaves unused."""
    needed = {computation.root, *computation.parameters}
    kept = []
    has_chain = False
    for instruction in reversed(computation.instructions):
        if (
            instruction in needed
            or instruction.control_predecessors
            or (suspects is not None and instruction not in suspects)
            or effects.of(instruction)
        ):
            kept.append(instruction)
            needed.update(instruction.operands)
            if instruction.control_predecessors:
                needed.update(instruction.control_predecessors)
        else:
            has_chain = has_chain or instruction.opcode in ASYNC_OPS
            if suspects is not None:
                suspects.update(instruction.operands)
    kept = _with_async_ends(computation, set(kept)) if has_chain else kept[::-1]
    changed = len(kept) < len(computation.instructions)
    computation.instructions = kept
    return changed


def _with_async_ends(computation: Computation, kept: set[Instruction]) -> list[Instruction]:
    """`kept` in order, with the rest of each chain that starts in it or in what may hand one on."""
    for each in computation.instructions:
        is_later_link = each.opcode in ASYNC_OPS and each.opcode not in DONE_OF
        if is_later_link and each not in kept:
            start = each.operands[0]
            if start in kept or start.opcode not in ASYNC_OPS:
                kept.update(post_order([each], lambda i: () if i in kept else i.operands))
    return [each for each in computation.instructions if each in kept]


class _Sweep:
    def __init__(self, module: Module, rules: Iterable[Rule]) -> None:
        self.module = module
        self.effects = Effects(module)
        self.final_layouts = layouts_are_final(module)
        self.rules: dict[Opcode, list[Rewrite]] = {}
        for opcodes, rewrite in rules:
            for opcode in opcodes:
                self.rules.setdefault(opcode, []).append(rewrite)

    def run(self, computation: Computation) -> bool:
        rules = self.rules
        held = held_by_control_edges(computation)
        replaced: dict[Instruction, Instruction] = {}
        orphans: set[Instruction] = set()
        placed = []
        waiting = computation.instructions[::-1]
        while waiting:
            instruction = waiting.pop()
            if replaced:
                operands = instruction.operands
                for slot, operand in enumerate(operands):
                    while operand in replaced:
                        operands[slot] = operand = replaced[operand]
            if instruction.opcode in rules and instruction not in held:
                replacement = self._find_replacement(instruction)
                if replacement is not None:
                    replaced[instruction] = replacement
                    orphans.update(instruction.operands)
                    if not replacement.name:
                        new = self._adopt(replacement, instruction)
                        orphans.update(new[:-1])
                        waiting += reversed(new)
                    continue
            placed.append(instruction)
        if not replaced:
            return False
        while computation.root in replaced:
            computation.root = replaced[computation.root]
        computation.instructions = placed
        remove_unused(computation, self.effects, orphans)
        return True

    def _find_replacement(self, old: Instruction) -> Instruction | None:
        if "unknown" in old.attrs:
            return None
        for rewrite in self.rules[old.opcode]:
            new = rewrite(old)
            if new is not None and self._fits(new, old):
                return new
        return None

    def _fits(self, new: Instruction, old: Instruction) -> bool:
        if new.name and "sharding" in old.attrs and old.attrs["sharding"] != new.attrs["sharding"]:
            return False
        if new.shape.plain is not old.shape.plain:
            # Mixed precision or a dynamic size: the declared shape is not the one inferred.
            return False
        if not new.name and new.opcode not in _LAYOUT_IS_GIVEN and not self.final_layouts:
            new.shape = old.shape
        return interchangeable(new.shape, old.shape, self.final_layouts)

    def _adopt(self, root: Instruction, old: Instruction) -> list[Instruction]:
        """Name the new instructions under `root`, and list them in order."""
        new = post_order([root], lambda each: [o for o in each.operands if not o.name])
        for instruction in new:
            instruction.name = self.module.fresh_name(instruction.opcode.name)
            instruction.stands_for(old)
        inherited = {key: old.attrs[key] for key in _INHERITED if key in old.attrs}
        if inherited:
            root.attrs = root.attrs.replace(**inherited)
        return new


_INHERITED = ("sharding", "frontend_attributes", "origin")
_LAYOUT_IS_GIVEN = (Op.TUPLE, Op.GET_TUPLE_ELEMENT, Op.CALL, Op.WHILE, Op.CONDITIONAL)
