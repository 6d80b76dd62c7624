"""Races inside a fusion, found by experiment, against both the simulator and the passes."""

from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_opt
from hlo_opt.simulate import simulate

ROWS, COLUMNS = "{1,0}", "{0,1}"


def random_fusion(seed):
    """A fusion over a 3 by 3 argument, whose result is to replace that argument."""
    rng, lines = Random(seed), []

    def add(size, layout, operation):
        lines.append(f"v{len(lines)} = s32[{size},{size}]{layout} {operation}")
        return f"v{len(lines) - 1}", layout

    def disguised(size, array, last_layout=None):
        for _ in range(rng.choice([0, 0, 1, 2])):
            name, layout = array
            array = rng.choice(
                [
                    lambda x, same: add(size, same, f"negate({x})"),
                    lambda x, _: add(size, rng.choice([ROWS, COLUMNS]), f"bitcast({x})"),
                    lambda x, _: add(size, rng.choice([ROWS, COLUMNS]), f"copy({x})"),
                    lambda x, same: add(size, same, f"transpose({x}), dimensions={{1,0}}"),
                ]
            )(name, layout)
        if last_layout not in (None, array[1]):
            array = add(size, last_layout, f"{rng.choice(['bitcast', 'copy'])}({array[0]})")
        return array

    size, corner = rng.choice([1, 2, 2, 3]), rng.choice(["o, l", "l, o"])
    source, layout = disguised(3, ("p", ROWS))
    read = f"dynamic-slice({source}, {rng.choice([corner, corner, 'l, l'])})"
    part = add(size, layout, f"{read}, dynamic_slice_sizes={{{size},{size}}}")
    target, layout = disguised(3, ("p", ROWS))
    update = f"dynamic-update-slice({target}, {disguised(size, part, layout)[0]}, {corner})"
    disguised(3, add(3, layout, update), ROWS)
    return f"""HloModule m, is_scheduled=true, input_output_alias={{ {{}}: (0, {{}}) }}
        f {{ p = s32[3,3] parameter(0)  o = s32[] constant(0)  l = s32[] constant(1)
            {"  ".join(lines)} }}
        ENTRY e {{ x = s32[3,3] parameter(0)  r = s32[3,3] fusion(x), kind=kLoop, calls=f }}"""


def races(module):
    """Whether an element of the result comes from another one, which changes as well."""
    numbered = np.arange(1, 10, dtype=np.int32)
    result = np.asarray(hlo_opt.evaluate(module, [numbered.reshape(3, 3)])).ravel()
    sources = abs(result) - 1
    return any(at != n and result[at] != numbered[at] for n, at in enumerate(sources))


@settings(max_examples=5 * settings().max_examples)
@given(st.integers(0, 10**9), st.sampled_from(["copy-insertion", "defuser,fusion,copy-insertion"]))
def test_a_real_race_is_seen_and_copy_insertion_mends_it(seed, passes):
    module = hlo_opt.parse(random_fusion(seed))
    if races(module):
        assert simulate(module, values=False).verdict == "overwritten-read"
    hlo_opt.run_passes(module, passes)
    assert simulate(module, values=False).verdict == "clean"
