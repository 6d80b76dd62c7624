"""What the tables cannot show: layouts, and the header."""

from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hlo_opt
from hlo_opt.errors import HloWarning
from tests.passes.tables import module_of
from tests.support import count


@st.composite
def shapes_of_24(draw):
    factors = draw(st.permutations([2, 2, 2, 3, 1]))
    cuts = [0, *sorted(draw(st.sets(st.integers(1, 4)))), 5]
    dims = [prod(factors[cuts[n] : cuts[n + 1]]) for n in range(len(cuts) - 1)]
    layout = draw(st.permutations(range(len(dims))))
    return f"f32{dims}{{{','.join(map(str, layout))}}}"


@given(old=shapes_of_24(), new=shapes_of_24())
def test_any_reshape_becomes_a_bitcast_and_copies(optimize, old, new):
    module = optimize(
        "reshape-decomposer", module_of(f"x = {old} parameter(0)\nr = {new} reshape(x)")
    )
    assert (count(module, "reshape"), count(module, "bitcast")) == (0, 1)
    assert module.entry.root.shape.text == new.replace(" ", "")


PACKED = """
x = s4[6]{0} parameter(0)
r = (u2[6]{0}, pred[6]{0}) custom-call(x), custom_call_target="f",
  operand_layout_constraints={s4[6]{0}}
"""


def test_element_sizes_reach_the_header_and_the_constraints_and_go_again(optimize):
    packed = hlo_opt.to_text(optimize("sub-byte-size-setter", module_of(PACKED)))
    assert "{(s4[6]{0:E(4)})->(u2[6]{0:E(2)}, pred[6]{0})}" in packed
    assert "operand_layout_constraints={s4[6]{0:E(4)}}" in packed
    assert hlo_opt.to_text(optimize("despecializer", packed)) == hlo_opt.optimize(module_of(PACKED))


def test_a_bitcast_to_bytes_keeps_the_packing():
    text = module_of("x = s4[6]{0:E(4)} parameter(0)\nr = s8[3]{0} bitcast(x)")
    with pytest.warns(HloWarning, match="the bitcast 'r'"):
        assert not hlo_opt.run_passes(hlo_opt.parse(text), "sub-byte-size-setter{remove}")
