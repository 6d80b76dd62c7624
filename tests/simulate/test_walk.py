import pytest

import hlo_opt
from hlo_opt.simulate import Settings
from hlo_opt.simulate.walk import Walk


def counting_loop(limit, config=""):
    return hlo_opt.parse(f"""
        more {{ s = (s32[], s32[]) parameter(0)
          n = s32[] get-tuple-element(s), index=0
          end = s32[] get-tuple-element(s), index=1
          ROOT go = pred[] compare(n, end), direction=LT }}
        body {{ s = (s32[], s32[]) parameter(0)
          n = s32[] get-tuple-element(s), index=0
          end = s32[] get-tuple-element(s), index=1
          one = s32[] constant(1)
          next = s32[] add(n, one)
          ROOT t = (s32[], s32[]) tuple(next, end) }}
        ENTRY e {{ limit = s32[] {limit}
          zero = s32[] constant(0)
          start = (s32[], s32[]) tuple(zero, limit)
          ROOT w = (s32[], s32[]) while(start), condition=more, body=body{config} }}""")


def stated(trips):
    return f', backend_config={{"known_trip_count":{{"n":"{trips}"}}}}'


def runs(module, name, **settings):
    steps = Walk(module, Settings(**settings))
    return sum(step.kind == "run" and step.instruction.name == name for step in steps)


@pytest.mark.parametrize(
    ("limit", "config", "trips"),
    [("constant(5)", "", 5), ("parameter(0)", stated(7), 7), ("parameter(0)", "", 2)],
)
def test_trips_without_values(limit, config, trips):
    assert runs(counting_loop(limit, config), "next", values=False) == trips


def test_with_values_the_arguments_decide():
    assert runs(counting_loop("parameter(0)"), "next", arguments=[9]) == 9


def test_a_run_that_is_too_long_is_refused_unless_loops_are_cut_short():
    module = counting_loop("parameter(0)", stated(10**9))
    with pytest.raises(hlo_opt.HloError, match="--max-trips"):
        runs(module, "next", values=False)
    assert runs(module, "next", values=False, max_trips=3) == 3


def test_the_seed_picks_unknown_branches():
    module = hlo_opt.parse("""
        yes { p = f32[4] parameter(0)
          ROOT taken = f32[4] negate(p) }
        no { ROOT q = f32[4] parameter(0) }
        ENTRY e { which = pred[] parameter(0)
          x = f32[4] parameter(1)
          c = f32[4] conditional(which, x, x), true_computation=yes, false_computation=no }""")
    taken = [[runs(module, "taken", values=False, seed=seed) for seed in range(8)] for _ in "ab"]
    assert taken[0] == taken[1]
    assert set(taken[0]) == {0, 1}
