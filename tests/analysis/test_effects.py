import pytest

import hlo_opt
from hlo_opt.analysis.effects import Effects


@pytest.mark.parametrize("has_effect", [False, True])
def test_every_link_of_a_chain_has_the_effect_of_its_start(has_effect):
    link = "((f32[]), f32[], u32[])"
    updates = " ".join(f"u{n + 1} = {link} async-update(u{n})" for n in range(5))
    module = hlo_opt.parse(f"""f {{ x = f32[] parameter(0)  y = f32[] custom-call(x),
        custom_call_target="f", custom_call_has_side_effect={str(has_effect).lower()} }}
        e {{ x = f32[] parameter(0)  u0 = {link} async-start(x), calls=f  {updates}
        y = f32[] async-done(u5) }}""")
    links, effects = module.entry.instructions[1:], Effects(module)
    assert [effects.of(each) for each in links[3:] + links[:3]] == [has_effect] * 7
