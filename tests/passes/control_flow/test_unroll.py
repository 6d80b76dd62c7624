import pytest

import hlo_opt
from hlo_opt.ir import Op
from tests.passes.control_flow.programs import LOG, X, counted, having

WAVE = {"variables": "v: f32[4] = x -> v2", "body": "v2 = f32[4] sine(v)", "before": X}


@pytest.mark.parametrize(("limit", "step", "trips"), [(0, 1, 0), (3, 1, 3), (7, 3, 3)])
def test_each_trip_is_written_out(optimize, limit, step, trips):
    module = optimize("while_loop_unroller", counted(**WAVE, limit=limit, step=step))
    assert len(module.computations) == 1
    assert len(having(Op.SINE, module)) == trips
    assert not having(Op.ADD, module)


@pytest.mark.parametrize("options", ["max-trips=2", "max-instructions=10"])
def test_limits(optimize, options):
    assert having(Op.WHILE, optimize(f"while_loop_unroller{{{options}}}", counted(**WAVE)))


def test_a_huge_count_is_left_at_once():
    text = counted(**WAVE, limit=2_000_000_000)
    passes = "while_loop_unroller{max-trips=2000000000,max-instructions=1000000000000}"
    assert hlo_opt.optimize(text, passes) == hlo_opt.optimize(text)


def test_effects_happen_once_a_trip_and_in_order():
    text = counted(body=LOG, before=X, after="ROOT r = f32[4] negate(x)")
    module = hlo_opt.parse(hlo_opt.optimize(text, "while_loop_unroller,simplify"))
    logged = [each.operands[0].attrs["literal"].values() for each in having(Op.CUSTOM_CALL, module)]
    assert logged == [[0], [1], [2]]
