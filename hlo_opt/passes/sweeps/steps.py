"""Replacing instructions one at a time, for expanders, canonicalizers and movers.

This is the sweep of `hlo_opt.rewrite` for a single step that may run at any stage of a compilation,
and so has to respect final layouts, placements and the buffers of a scheduled module.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from operator import attrgetter

from hlo_opt.analysis.forwarding import PLUMBING
from hlo_opt.build import parameter
from hlo_opt.ir import Computation, ElementType, Instruction, Layout, Module, Op, Opcode, post_order
from hlo_opt.passes.cleanup.tuples import forward_element
from hlo_opt.passes.simplify.terms import shape_of
from hlo_opt.passes.sweeps.eligibility import (
    has_default_layouts,
    is_ordinary,
    results_of,
    untouchable,
)
from hlo_opt.rewrite import Plan, Rule, Sweep, new_instructions

Step = Callable[["StepSweep", Instruction], Instruction | None]
"""Like a rule, but it may ask the sweep about other instructions, and have it make callees."""

LONGEST_RUN = 8
"""How many reshapes, transposes and the like in a row a step looks through, to stay linear."""

_PLACEMENTS = ("manual", "maximal")


def apply_step(
    module: Module,
    step: Step,
    *opcodes: Opcode,
    admits: Callable[[Instruction], bool] = is_ordinary,
    sets_layouts: bool = False,
) -> bool:
    """Offer `step` each instruction of `opcodes` outside fusions, those that it makes included.

    `admits` may look at the attributes and at the shapes of the instruction and its operands.
    Where layouts are final, a replacement is declined if it needs one chosen, unless the step
    `sets_layouts` itself.
    """
    uncalled = module.uncalled_computations()
    if changed := StepSweep(module, step, opcodes, admits, sets_layouts).run_all():
        module.sort_computations()
        module.remove_unreachable_computations(uncalled)
    return changed


class StepSweep(Sweep):
    """See `apply_step`. A tuple that a step returns is taken apart again by its readers."""

    def __init__(
        self,
        module: Module,
        step: Step,
        opcodes: tuple[Opcode, ...],
        admits: Callable[[Instruction], bool],
        sets_layouts: bool,
    ) -> None:
        super().__init__(module, [Rule(opcodes, partial(step, self))])
        self._opcodes = frozenset(opcodes)
        self._admits = admits
        self._sets_layouts = sets_layouts
        self._tuples: set[Instruction] = set()
        self._functions: dict[Hashable, Computation] = {}

    def run(self, computation: Computation, watch: set[Instruction] | None = None) -> bool:
        if self._opcodes.isdisjoint(map(attrgetter("opcode"), computation.instructions)):
            return False
        self._thread = computation.thread
        self._results = results_of(self.module, computation)
        return super().run(computation, watch)

    def hold(self, computation: Computation) -> set[Instruction]:
        return untouchable(self.module, computation)

    def plan(self, instruction: Instruction) -> Plan:
        if instruction.opcode is Op.GET_TUPLE_ELEMENT:
            return Plan([self._take_apart] if instruction.operands[0].opcode is Op.TUPLE else [])
        is_wanted = instruction.opcode in self._opcodes and self._admits(instruction)
        is_open = is_wanted and not self.effects.of(instruction)
        return super().plan(instruction) if is_open else Plan(())

    def _take_apart(self, read: Instruction) -> Instruction | None:
        return forward_element.rewrite(read) if read.operands[0] in self._tuples else None

    def sees_through(self, x: Instruction, *opcodes: Opcode) -> bool:
        """Whether `x` has one of `opcodes`, and its operands may be read in its place."""
        is_free = x.opcode in opcodes and x not in self.held and "sharding" not in x.attrs
        return is_free and is_ordinary(x) and not self.effects.of(x)

    def run_of(self, x: Instruction, *opcodes: Opcode) -> list[Instruction]:
        """`x` and its first operands for as long as they have `opcodes`; none if too many do."""
        run: list[Instruction] = []
        while self.sees_through(x, *opcodes):
            if len(run) == LONGEST_RUN:
                return []
            run.append(x)
            x = x.operands[0]
        return run

    def function(
        self,
        name: str,
        types: Sequence[ElementType],
        body: Callable[..., Instruction],
        variant: Hashable = None,
    ) -> Computation:
        """A computation of scalars. There is one for each name, list of types and `variant`."""
        key = name, tuple(types), variant, self._thread
        if key not in self._functions:
            parameters = [parameter(number, shape_of(kind)) for number, kind in enumerate(types)]
            root = body(*parameters)
            instructions = post_order([*parameters, root], attrgetter("operands"))
            for each in instructions:
                each.name = self.module.fresh_name(each.opcode.name)
            unique = self.module.fresh_computation_name(name)
            self._functions[key] = Computation(unique, instructions, root, self._thread)
        return self._functions[key]

    def fits(self, new: Instruction, old: Instruction) -> bool:
        if old in self._results and _may_be_shared(new):
            return False
        if not new.name:
            made = new_instructions(new)
            if self.final_layouts and not self._sets_layouts and not _lay_out(made, old):
                return False
            _place(made, old)
            if new.opcode is Op.TUPLE and "sharding" not in old.attrs:
                self._tuples.add(new)
        return super().fits(new, old)


def _may_be_shared(x: Instruction) -> bool:
    """Whether `x` gives an array that was there before."""
    if x.name or x.opcode not in PLUMBING:
        return bool(x.name)
    return any(map(_may_be_shared, x.operands))


def _place(made: Iterable[Instruction], old: Instruction) -> None:
    """Drop what was copied from `old` but describes its result. Only its device holds for all."""
    sharding = old.attrs["sharding"]
    shared = sharding if sharding and sharding.kind in _PLACEMENTS else None
    for each in made:
        if shared or not each.attrs.keys().isdisjoint(("sharding", "origin")):
            own = shared if each.shape.is_array else None
            each.attrs = each.attrs.replace(sharding=own, origin=None)


def _lay_out(made: Sequence[Instruction], old: Instruction) -> bool:
    """Say whether no layout has to be chosen. Elementwise work takes that of `old`."""
    if all(map(has_default_layouts, made)) and old.shape is old.shape.plain:
        return True
    layout, arrays = Layout(old.shape.layout.minor_to_major), [x for x in made if x.shape.dims]
    for each in arrays:
        inputs = [x for x in each.operands if x.shape.dims]
        is_pointwise = each.opcode.is_elementwise or (each.opcode is Op.BROADCAST and not inputs)
        if not is_pointwise or each.shape.dims != old.shape.dims:
            return False
        if any(x.name and x.shape.layout[0] != layout[0] for x in inputs):
            return False
        each.shape = each.shape.with_layout(old.shape.layout if each is made[-1] else layout)
    return bool(arrays)
