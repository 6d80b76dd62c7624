"""Which parameter each result is given."""

from hlo_opt.passes.buffers.copy_insertion import needs_copies
from tests.passes.tables import module_of
from tests.support import count

STEP = """
a = f32[2,3] parameter(0)
b = f32[2,3] parameter(1)
c = s32[6] parameter(2)
next_b = f32[2,3] negate(b)
next_a = f32[2,3] sine(a)
other = u32[6] convert(c)
r = tuple(other, next_b, next_a)
"""


def aliases(module):
    return {each.output[0]: each.operand for each in module.attrs["input_output_alias"]}


def test_results_go_to_the_parameters_that_they_come_from(optimize):
    module = optimize("optimize_input_output_buffer_alias", module_of(STEP))
    assert aliases(module) == {0: 2, 1: 1, 2: 0}
    assert count(module, "copy") == 0


def test_aliases_stay_and_donors_are_used_up(optimize):
    header = "@ input_output_alias={ {1}: (0, {}) }, buffer_donor={ (1, {}) }"
    module = optimize("optimize_input_output_buffer_alias{donors-only}", module_of(header + STEP))
    assert aliases(module) == {1: 0, 2: 1}
    assert not module.attrs["buffer_donor"]


def test_a_module_that_needed_no_copies_still_needs_none(optimize):
    text = module_of("x = f32[4] parameter(0)\nr = f32[4] reverse(x), dimensions={0}")
    module = optimize("copy-insertion,optimize_input_output_buffer_alias", text)
    assert module.attrs["input_output_alias"]
    assert count(module, "copy") == 1
    assert not needs_copies(module)
