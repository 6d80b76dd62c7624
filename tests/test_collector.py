"""The Python API leaves the cycle collector as it found it."""

import gc

import pytest

import hlo_opt


def test_the_setting_holds_during_a_call_and_is_restored_after_a_failure(plant):
    seen, usual = [], gc.get_threshold()

    def failing(module):
        hlo_opt.to_text(module)
        seen.append(gc.get_threshold()[0])
        raise hlo_opt.HloError("no")

    plant(failing)
    with pytest.raises(hlo_opt.HloError):
        hlo_opt.optimize("e { x = f32[] parameter(0) }", "failing")
    assert seen[0] > usual[0]
    assert gc.get_threshold() == usual
