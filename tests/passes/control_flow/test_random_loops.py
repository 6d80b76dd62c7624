"""Loops whose variables start and change alike so often that every edit finds work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.passes.control_flow.programs import XY, counted

PASSES = """simplify simplify-while-loops hlo-module-dce while-loop-constant-sinking
while-loop-invariant-code-motion while_loop_unroller""".split()
CONSTANTS = """one = f32[] constant(1); ones = f32[4] broadcast(one), dimensions={}
    row = f32[4] constant({1, 2, 3, 4})"""


@st.composite
def loops(draw):
    def pick(choices):
        return draw(st.sampled_from(choices))

    names = list("abcd"[: draw(st.integers(1, 4))])
    lines, values = [CONSTANTS], [*names, "ones", "row"]
    for name in names:
        operands = f"{pick([name, *values])}, {pick(values)}"
        lines.append(f"{name}2 = f32[4] {pick(['add', 'subtract'])}({operands})")
        values.append(f"{name}2")
    starts = [pick(["x", "y", "ones", "row"]) for _ in names]
    updates = [pick([name, f"{name}2"] * 3 + values) for name in names]
    variables = "; ".join(map("{}: f32[4] = {} -> {}".format, names, starts, updates))
    state = f"(s32[]{', f32[4]' * len(names)})"
    results = [f"{name}.out" for name in names]
    again = f"""init2 = {state} tuple(first, {", ".join(pick(["x", *results]) for _ in names)})
        loop2 = {state} while(init2), condition=test, body=body
        ROOT r = f32[4] get-tuple-element(loop2), index={len(names)}"""
    after = pick([None, again, f"ROOT r = f32[4] multiply({pick(results)}, {pick(results)})"])
    return counted(
        variables, "; ".join(lines), f"{XY}; {CONSTANTS}", limit=pick([3, 3, 5, 1, 0]), after=after
    )


@pytest.mark.parametrize("passes", PASSES)
@settings(max_examples=settings().max_examples // 3)
@given(text=loops())
def test_results_stay(optimize, passes, text):
    optimize(passes, text)
