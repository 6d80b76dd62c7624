import pytest

import hlo_opt
from hlo_opt.ir import Op
from tests.passes.control_flow.programs import EFFECT, XY, counted, having, only_loop

PASS = "while-loop-invariant-code-motion"


def with_work(work, update="k", **rest):
    body = f"k2 = f32[4] negate(k); {work}; a2 = f32[4] add(a, w)"
    return counted(f"a: f32[4] = x -> a2; k: f32[4] = y -> {update}", body, XY, **rest)


def test_invariant_work_moves_out_with_its_constants(optimize):
    work = """c = f32[] constant(3); b = f32[4] broadcast(c), dimensions={}
        m = f32[4] multiply(k, b); w = f32[4] sine(m)"""
    module = optimize(PASS, with_work(work))
    body = only_loop(module).callees[1]
    assert having(Op.SINE, module.entry)
    assert not having(Op.SINE, body) + having(Op.MULTIPLY, body) + having(Op.BROADCAST, body)
    assert len(body.root.operands) == 4


@pytest.mark.parametrize(
    "text",
    [
        with_work("w = f32[4] sine(k)", update="k2"),
        with_work("w = f32[4] sine(k)", limit=0),
        with_work("w = f32[4] reverse(k), dimensions={0}"),
        with_work("w = f32[4] sine(k), control-predecessors={i.next}"),
        with_work("o = f32[4] opt-barrier(k); w = f32[4] sine(o)"),
        with_work(f"w = f32[4] custom-call(k), {EFFECT}"),
        with_work(
            "b = f32[4,999] broadcast(k), dimensions={0}; big = f32[4,999] sine(b);"
            "cut = f32[4,1] dynamic-slice(big, i, i), dynamic_slice_sizes={4,1}; w = f32[4] reshape(cut)"
        ),
    ],
    ids="changing never-run cheap ordered barrier effect larger".split(),
)
def test_what_stays_in_the_loop(text):
    assert hlo_opt.optimize(text, PASS) == hlo_opt.optimize(text)


def test_a_schedule_stays_valid(optimize):
    module = optimize(
        PASS, with_work("s = f32[4] sine(k2); w = f32[4] tanh(s)", header=", is_scheduled=true")
    )
    assert module.is_scheduled
