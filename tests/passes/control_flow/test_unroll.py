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


@pytest.mark.parametrize("option", ["max-trips", "max-instructions"])
def test_a_negative_limit_is_refused(option):
    with pytest.raises(hlo_opt.HloError, match="at least 0"):
        hlo_opt.optimize(counted(**WAVE), f"while_loop_unroller{{{option}=-1}}")


def test_many_trips_of_a_short_body_with_a_wide_state_are_left():
    variables = "; ".join(f"v{n}: f32[4] = x -> v0" for n in range(200))
    text = hlo_opt.optimize(counted(variables, before=X, limit=100_000), "dce")
    passes = "while_loop_unroller{max-trips=100000,max-instructions=1000000}"
    assert hlo_opt.optimize(text, passes) == text


def test_a_huge_count_is_left_at_once():
    text = counted(**WAVE, limit=2_000_000_000)
    passes = "while_loop_unroller{max-trips=2000000000,max-instructions=1000000000000}"
    assert hlo_opt.optimize(text, passes) == hlo_opt.optimize(text)


@pytest.mark.parametrize(("limit", "loops"), [(1, 0), (3, 1)])
def test_effects_are_not_copied(optimize, limit, loops):
    text = counted(body=LOG, before=X, limit=limit, after="ROOT r = f32[4] negate(x)")
    module = optimize("while_loop_unroller", text)
    assert (len(having(Op.WHILE, module)), len(having(Op.CUSTOM_CALL, module))) == (loops, 1)
