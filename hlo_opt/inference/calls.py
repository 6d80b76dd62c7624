"""Calls, control flow, fusions and the asynchronous wrapper."""

from __future__ import annotations

from collections.abc import Sequence

from hlo_opt.inference.expect import expect, expect_count, expect_shape
from hlo_opt.inference.shapes import PRED, S32, compatible, dims_of, merge_dims, shape_of
from hlo_opt.inference.site import Site, infers
from hlo_opt.ir import Op, Shape, Signature, tuple_shape


def check_arguments(
    callee: Signature, arguments: Sequence[Shape], role: str, mixed: bool = False
) -> None:
    """`callee`, which messages call `role`, can be called with `arguments`."""
    expect_count(callee.parameters, len(arguments), "parameter", f"in {role}")
    for number, (parameter, argument) in enumerate(zip(callee.parameters, arguments, strict=True)):
        if parameter is not argument:
            expect_shape(parameter, argument, f"parameter {number} of {role}", mixed)


@infers(Op.CALL, Op.FUSION)
def call(site: Site) -> Shape:
    check_arguments(site.callees[0], site.operands, "the callee")
    return site.callees[0].result


@infers(Op.WHILE)
def while_(site: Site) -> Shape:
    condition, body = site.callees
    check_arguments(condition, site.operands, "the condition")
    check_arguments(body, site.operands, "the body")
    expect_shape(condition.result, PRED, "the result of the condition")
    expect_shape(body.result, site.operands[0], "the result of the body")
    return site.operands[0]


@infers(Op.CONDITIONAL)
def conditional(site: Site) -> Shape:
    branches = site.callees
    expect(branches, "1 or more branches", 0)
    expect_count(site.operands, len(branches) + 1, "operand")
    selector, *arguments = site.operands
    if compatible(selector, PRED):
        expect(len(branches) == 2, "2 branches for a pred selector", len(branches))
    else:
        expect(compatible(selector, S32), "pred[] or s32[] as the selector", selector)
    result = branches[0].result
    for number, (branch, argument) in enumerate(zip(branches, arguments, strict=True)):
        check_arguments(branch, [argument], f"branch {number}")
        expect_shape(branch.result, result, f"the result of branch {number}")
        result = _dynamic_in_either(result, branch.result)
    return result


def _dynamic_in_either(a: Shape, b: Shape) -> Shape:
    if a is b or b.is_static:
        return a
    if a.is_tuple:
        return tuple_shape(map(_dynamic_in_either, a.elements, b.elements))
    return shape_of(a.type, list(map(merge_dims, dims_of(a), dims_of(b))), a) if a.is_array else a


def in_flight(shape: Shape, what: str) -> tuple[Shape, ...]:
    """The elements of an operation in flight: its inputs, its result, and any context."""
    holds = shape.is_tuple and len(shape.elements) >= 2
    expect(holds, f"{what} of the form (inputs, result, ...)", shape)
    return shape.elements


@infers(Op.ASYNC_START)
def async_start(site: Site) -> Shape:
    context = in_flight(site.written, "a shape")[2:]
    return tuple_shape([tuple_shape(site.operands), call(site), *context])


@infers(Op.ASYNC_UPDATE)
def async_update(site: Site) -> Shape:
    return tuple_shape(in_flight(site.operands[0], "an operand"))


@infers(Op.ASYNC_DONE, Op.ALL_GATHER_DONE, Op.COLLECTIVE_PERMUTE_DONE)
def done(site: Site) -> Shape:
    return in_flight(site.operands[0], "an operand")[1]
