"""The orders that the table of cases cannot show."""

import pytest

import hlo_opt
from hlo_opt.errors import HloError
from tests.passes.tables import module_of
from tests.support import names

LATE = """@ is_scheduled=true
x = f32[2] parameter(0)
n = f32[2] negate(x)
c = f32[2] constant({1, 2})
sum = f32[2] add(n, c)
p = (f32[1,2]) parameter(1)
s = f32[2] sine(sum)
y = f32[1,2] get-tuple-element(p), index=0
flat = f32[2] bitcast(y)
r = f32[2] add(s, flat)
"""


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ("", "x p y flat c n sum s r"),
        ("{constants=false}", "x p y flat n c sum s r"),
        ("{parameters=false}", "c x n sum p y flat s r"),
    ],
)
def test_hoisting(optimize, options, order):
    assert names(optimize(f"instruction-hoister{options}", module_of(LATE)).entry) == order.split()


def test_hoisting_needs_a_schedule():
    with pytest.raises(HloError, match="has no schedule"):
        hlo_opt.optimize(module_of("x = f32[] parameter(0)"), "instruction-hoister")
