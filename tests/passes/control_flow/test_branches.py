import pytest

import hlo_opt
from hlo_opt.ir import Op
from tests.passes.control_flow.programs import having

PAIR = "(f32[4], f32[4])"
TRIPLE = "(f32[4], f32[4], f32[4])"


def branching(selector, results="w, a, w", after=f"ROOT r = {TRIPLE} tuple(r0, r1, r2)", extra=""):
    """Branches that read only the first of two operands, and apply sine, cosine or tanh."""
    names = ["sine", "cosine"] + ["tanh"] * selector.startswith("s32")
    branches = "".join(
        f"""{name} {{ t = {PAIR} parameter(0); a = f32[4] get-tuple-element(t), index=0
            w = f32[4] {name}(a); n = f32[4] negate(w); {extra}
            ROOT r = {TRIPLE} tuple({results}) }}
        """
        for name in names
    )
    reads = ";".join(
        f"r{n} = f32[4] get-tuple-element(c), index={n}" for n in range(3) if f"r{n}" in after
    )
    callees = f"branch_computations={{{', '.join(names)}}}"
    if len(names) == 2:
        callees = "true_computation=sine, false_computation=cosine"
    return f"""{branches}
        ENTRY main {{ x = f32[4] parameter(0); y = f32[4] parameter(1); s = {selector}
            t = {PAIR} tuple(x, y); c = {TRIPLE} conditional(s{", t" * len(names)}), {callees}
            {reads}; {after} }}""".replace(";", "\n")


@pytest.mark.parametrize(
    ("selector", "opcode"),
    [
        ("pred[] constant(true)", Op.SINE),
        ("pred[] constant(false)", Op.COSINE),
        ("s32[] constant(1)", Op.COSINE),
        ("s32[] constant(-2)", Op.TANH),
        ("s32[] constant(3)", Op.TANH),
    ],
)
def test_a_constant_picks_the_branch(optimize, selector, opcode):
    module = optimize("simplify-conditional", branching(selector))
    assert len(module.computations) == 1
    assert having(opcode, module)


def test_repeated_and_passed_results_and_unread_operands_go(optimize):
    (found,) = having(
        Op.CONDITIONAL, optimize("simplify-conditional", branching("pred[] parameter(2)"))
    )
    assert len(found.shape.elements) == 1
    assert [len(each.operands) for each in found.operands[1:]] == [1, 1]


def test_work_for_an_unread_result_goes(optimize):
    text = branching("s32[] parameter(2)", "n, w, n", "ROOT r = f32[4] abs(r1)")
    assert not having(Op.NEGATE, optimize("simplify-conditional", text))


def test_effects_survive_when_no_result_is_read():
    log = 'log = () custom-call(w), custom_call_target="log", custom_call_has_side_effect=true'
    text = branching("pred[] parameter(2)", after="ROOT r = f32[4] abs(x)", extra=log)
    assert len(having(Op.CUSTOM_CALL, hlo_opt.parse(hlo_opt.optimize(text, "simplify")))) == 2


def test_module_dce_drops_the_unread_results_of_a_call(optimize):
    text = f"""f {{ a = f32[4] parameter(0); s = f32[4] sine(a); c = f32[4] cosine(a)
                   ROOT t = {PAIR} tuple(s, c) }}
        ENTRY main {{ x = f32[4] parameter(0); both = {PAIR} call(x), to_apply=f
                      ROOT r = f32[4] get-tuple-element(both), index=1 }}"""
    module = optimize("hlo-module-dce", text.replace(";", "\n"))
    assert having(Op.CALL, module)
    assert not having(Op.SINE, module)
