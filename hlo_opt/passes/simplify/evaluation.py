"""Evaluating one instruction with the interpreter, if every platform would get the same bits."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from hlo_opt.errors import HloError
from hlo_opt.interpret import Budget, Interpreter, to_literal
from hlo_opt.ir import Computation, Instruction, Literal, Module, Op, Type
from hlo_opt.passes.simplify.portable import APPROXIMATE, KEEPS_BITS, SUMS_PRODUCTS

_BUDGET = Budget(memory=256 << 20, steps=20_000)
_DOUBT = 2.0**-44
"""Math libraries differ by a few units in the last place of a double; this is 256 of them."""


def evaluate_portably(op: Instruction, operands: Sequence[Instruction]) -> Literal | None:
    """The value of `op`, which `is_portable`, on known constants, their broadcasts, or iotas."""
    op = op.clone(operands)
    interpreter = Interpreter(Module("fold", [Computation("fold", [op])]), budget=_BUDGET)

    def value_of(x: Instruction) -> Any:
        return interpreter.instruction(x, [value_of(each) for each in x.operands])

    try:
        inputs = [value_of(each) for each in operands]
        if op.opcode in SUMS_PRODUCTS and op.shape.type.format and not _sum_is_exact(*inputs):
            return None
        result = interpreter.instruction(op, inputs)
        if op.opcode in APPROXIMATE and op.shape.type.format:
            doubles = [np.asarray(each, np.float64) for each in inputs]
            if not _rounds_clearly(interpreter, op, doubles, result):
                return None
    except HloError:  # Over the budget, or not defined for these types.
        return None
    # Processors disagree on the sign of a NaN that arithmetic makes.
    arrays = result if isinstance(result, tuple) else (result,)
    if op.opcode not in KEEPS_BITS and any(np.any(each != each) for each in arrays):
        return None
    return to_literal(result, op.shape)


def _rounds_clearly(
    interpreter: Interpreter, op: Instruction, doubles: list[Any], result: Any
) -> bool:
    """Whether any double near the function's value rounds to `result`."""
    wide = op.clone(Instruction(Op.PARAMETER, x.shape.with_type(Type.F64), []) for x in op.operands)
    wide.shape = op.shape.with_type(Type.F64)
    value = interpreter.instruction(wide, doubles)
    narrow = Instruction(Op.CONVERT, op.shape, [wide])
    nearby = (np.asarray(value * (1 + side * _DOUBT)) for side in (-1, 1))
    return all(np.array_equal(interpreter.instruction(narrow, [x]), result) for x in nearby)


def _sum_is_exact(left: Any, right: Any) -> bool:
    """Whether a double holds every partial sum of products, so that their order cannot matter."""
    spans = [_span(each) for each in (left, right)]
    return sum(spans) + int(min(left.size, right.size)).bit_length() <= 53


def _span(array: Any) -> float:
    """The bits from the highest that is set in any element down to the lowest."""
    values = np.unique(np.asarray(array, np.float64)).tolist()
    if not all(map(isfinite, values)):
        return np.inf
    ratios = [value.as_integer_ratio() for value in values]
    unit = max((denominator for _, denominator in ratios), default=1)
    return max(((abs(n) * unit // d).bit_length() for n, d in ratios), default=0)
