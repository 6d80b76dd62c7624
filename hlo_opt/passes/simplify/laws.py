"""How an algebraic rule is declared, and what it may ask about its surroundings."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from hlo_opt.ir import OPCODES, TYPES, ElementType, Instruction, Op, Opcode, Type
from hlo_opt.passes.simplify.facts import Range

INTEGERS = frozenset(kind for kind in TYPES.values() if kind.is_integer)
PRED = frozenset({Type.PRED})
BITS = INTEGERS | PRED
FLOATS = frozenset(
    kind for kind in TYPES.values() if kind.is_float and kind.format and kind.format.style != "fnu"
)
"""The real types with a sign and a zero. Complex arithmetic keeps almost no identity exactly."""
REALS = INTEGERS | FLOATS

ELEMENTWISE = tuple(op for op in OPCODES.values() if op.is_elementwise and op is not Op.COPY)
CONSTANTS = (Op.CONSTANT, Op.BROADCAST)
"""The opcodes in which `splat` may find a number."""


class Context(Protocol):
    """What a rule may ask besides the instructions themselves."""

    fast_math: bool

    def only_use(self, x: Instruction, times: int = 1) -> bool:
        """Whether `x` is read just `times` times, and so goes when its reader does."""

    def any_zero_will_do(self, x: Instruction) -> bool:
        """Whether no result would change if `x` had -0 for +0, or the reverse."""

    def range(self, x: Instruction) -> Range:
        """Bounds on an integer or `pred` array."""


Equation = Callable[[Context, Instruction], Instruction | None]
When = Callable[[Instruction], object]


class Law(NamedTuple):
    """A rule of `algsimp`. All but `rewrite` is a filter that is settled once for many
    instructions, so that the function is seldom called in vain."""

    rewrite: Equation
    opcodes: tuple[Opcode, ...]
    on: frozenset[Opcode]
    """Some operand has one of these opcodes, if any are given."""
    types: Collection[ElementType]
    """The result has one of these types, if any are given."""
    when: When | None
    """A test of nothing but what `Sweep.plan` may depend on."""

    def suits(self, kind: ElementType, inputs: frozenset[Opcode]) -> bool:
        """Whether it may apply to a result of this type and operands of these opcodes."""
        return (not self.types or kind in self.types) and not (
            self.on and self.on.isdisjoint(inputs)
        )


def law(
    *opcodes: Opcode,
    on: Opcode | Collection[Opcode] = (),
    types: Collection[ElementType] = (),
    when: When | None = None,
) -> Callable[[Equation], Law]:
    """Declare a rule, as `hlo_opt.rewrite.rule` does."""
    triggers = frozenset([on] if isinstance(on, Opcode) else on)
    return lambda rewrite: Law(rewrite, opcodes, triggers, types, when)


def is_empty(op: Instruction) -> bool:
    """Only laws with this as their `when` are given an array without elements."""
    return op.shape.is_array and not op.shape.size


def may_all_be_spread(op: Instruction) -> bool:
    """Whether each operand is a broadcast or a constant, of the sizes of the result."""
    return all(x.opcode in CONSTANTS and x.shape.dims == op.shape.dims for x in op.operands)
