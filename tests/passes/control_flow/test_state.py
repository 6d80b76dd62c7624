import json

import pytest

import hlo_opt
from hlo_opt.ir import Op
from tests.passes.control_flow.programs import LOG, XY, X, counted, having, loop, only_loop

DOUBLING = {"variables": "v: f32[4] = x -> twice", "body": "twice = f32[4] add(v, v)", "before": X}


def state_size(module):
    return len(only_loop(module).shape.elements)


@pytest.mark.parametrize(("limit", "step", "adds"), [(0, 1, 0), (1, 1, 2), (3, 5, 2)])
def test_loops_of_no_trips_or_one_go(optimize, limit, step, adds):
    module = optimize("simplify-while-loops", counted(**DOUBLING, limit=limit, step=step))
    assert [each.name for each in module.computations] == ["main"]
    assert len(having(Op.ADD, module)) == adds


def test_a_counter_that_wraps_runs_more_than_once(optimize):
    text = counted(**DOUBLING, start=100, limit=127, step=100, kind="s8", sense="NE")
    module = hlo_opt.parse(hlo_opt.optimize(text, "simplify-while-loops"))
    assert having(Op.WHILE, module)
    assert having(Op.WHILE, optimize("simplify", counted(start=120, limit=125, step=9, kind="s8")))


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_effects_in_the_condition_keep_the_loop(limit):
    text = counted(limit=limit).replace("limit =", f"{LOG}\nlimit =")
    module = hlo_opt.parse(hlo_opt.optimize(text, "simplify"))
    assert having(Op.CUSTOM_CALL, only_loop(module).callees[0])


def test_effects_keep_a_loop_whose_results_nobody_reads():
    text = counted("v: f32[4] = x -> v", LOG, X, after="ROOT r = f32[4] negate(v.out)")
    module = hlo_opt.parse(hlo_opt.optimize(text, "simplify"))
    assert state_size(module) == 1
    assert having(Op.CUSTOM_CALL, only_loop(module).callees[1])
    assert module.entry.root.operands == module.entry.parameters


def test_a_loop_that_changes_nothing_keeps_its_effects():
    text = loop(
        "i: pred[] = p -> i; j: pred[] = p -> j",
        "ROOT go = pred[] not(j)",
        LOG,
        "p = pred[] parameter(0)",
    )
    assert having(Op.CUSTOM_CALL, hlo_opt.parse(hlo_opt.optimize(text, "simplify")))


def test_state_that_feeds_only_itself_goes(optimize):
    text = counted(
        "a: f32[4] = x -> a2; b: f32[4] = y -> b2; c: f32[4] = y -> c2",
        "a2 = f32[4] sine(a); b2 = f32[4] add(a, c); c2 = f32[4] cosine(b)",
        XY,
        after="ROOT r = f32[4] negate(a.out)",
    )
    module = optimize("simplify-while-loops", text)
    assert state_size(module) == 2
    assert not having(Op.COSINE, module)


def test_state_that_feeds_a_result_on_a_later_trip_stays(optimize):
    variables = "a: f32[4] = x -> b; b: f32[4] = y -> c; c: f32[4] = x -> c2"
    text = counted(
        variables, "c2 = f32[4] sine(c)", XY, limit=4, after="ROOT r = f32[4] negate(a.out)"
    )
    assert state_size(optimize("simplify-while-loops", text)) == 4


@pytest.mark.parametrize(
    ("start", "update", "size"), [("x", "sine", 2), ("y", "sine", 3), ("x", "tanh", 3)]
)
def test_twins_need_the_same_start_and_step(optimize, start, update, size):
    variables = f"a: f32[4] = x -> a2; b: f32[4] = {start} -> b2"
    text = counted(variables, f"a2 = f32[4] sine(a); b2 = f32[4] {update}(b)", XY)
    assert state_size(optimize("simplify-while-loops", text)) == size


def test_the_counter_is_renumbered_in_the_config(optimize):
    text = loop(
        "v: f32[4] = x -> v; i: s32[] = zero -> more",
        "n = s32[] constant(3); ROOT go = pred[] compare(i, n), direction=LT",
        "one = s32[] constant(1); more = s32[] add(i, one)",
        f"{X}; zero = s32[] constant(0)",
    )
    module = optimize("while-loop-trip-count-annotator,simplify-while-loops", text)
    config = json.loads(only_loop(module).attrs["backend_config"])
    assert state_size(module) == 1
    assert config["known_induction_variable"] == {"tuple_index": "0"}
    assert config["known_trip_count"] == {"n": "3"}


def test_a_shared_body_is_changed_only_for_the_loop_that_allows_it(optimize):
    again = """again = (s32[], f32[4], f32[4]) tuple(first, a.out, y)
        second = (s32[], f32[4], f32[4]) while(again), condition=test, body=body
        ROOT r = f32[4] get-tuple-element(second), index=1"""
    before = f"{XY}; two = f32[] constant(2); twos = f32[4] broadcast(two), dimensions={{}}"
    text = counted(
        "a: f32[4] = x -> a2; k: f32[4] = twos -> k",
        "a2 = f32[4] multiply(a, k)",
        before,
        after=again,
    )
    module = optimize("while-loop-constant-sinking", text)
    assert [len(each.shape.elements) for each in having(Op.WHILE, module)] == [2, 3]


@pytest.mark.parametrize(("update", "size"), [("k", 2), ("k2", 3)])
def test_only_a_constant_that_stays_so_is_sunk(optimize, update, size):
    text = counted(
        f"a: f32[4] = x -> a2; k: f32[4] = table -> {update}",
        "a2 = f32[4] multiply(a, k); k2 = f32[4] negate(k)",
        f"{X}; table = f32[4] constant({{1, 2, 3, 4}})",
    )
    assert state_size(optimize("while-loop-constant-sinking", text)) == size


def test_a_sunk_limit_reaches_the_condition(optimize):
    text = loop(
        "i: s32[] = zero -> more; n: s32[] = three -> n",
        "ROOT go = pred[] compare(i, n), direction=LT",
        "one = s32[] constant(1); more = s32[] add(i, one)",
        "zero = s32[] constant(0); three = s32[] constant(3)",
    )
    assert having(Op.CONSTANT, only_loop(optimize("simplify-while-loops", text)).callees[0])


def test_control_edges_keep_a_loop_as_it_is(optimize):
    text = counted(**DOUBLING, limit=1).replace("body=body", "body=body, control-predecessors={x}")
    assert only_loop(optimize("simplify", text)).control_predecessors


def test_dead_state_is_followed_through_an_inner_loop(optimize):
    helpers = """
        inner_test { s = (s32[], f32[4]) parameter(0); j = s32[] get-tuple-element(s), index=0
            n = s32[] constant(4); ROOT go = pred[] compare(j, n), direction=LT }
        inner_body { s = (s32[], f32[4]) parameter(0); j = s32[] get-tuple-element(s), index=0
            w = f32[4] get-tuple-element(s), index=1; two = s32[] constant(2)
            j2 = s32[] add(j, two); w2 = f32[4] sine(w); ROOT t = (s32[], f32[4]) tuple(j2, w2) }"""
    body = """t = (s32[], f32[4]) tuple(i, v)
        inner = (s32[], f32[4]) while(t), condition=inner_test, body=inner_body
        j = s32[] get-tuple-element(inner), index=0; v2 = f32[4] get-tuple-element(inner), index=1
        sum2 = s32[] add(sum, j)"""
    variables, after = (
        "v: f32[4] = x -> v2; sum: s32[] = first -> sum2",
        "ROOT r = s32[] negate(sum.out)",
    )
    module = optimize("hlo-module-dce", counted(variables, body, X, after=after, helpers=helpers))
    assert [len(each.shape.elements) for each in having(Op.WHILE, module)] == [1, 2]
    assert not having(Op.SINE, module)


@pytest.mark.parametrize(("start", "selects"), [(0, 0), (-1, 1)])
def test_simplify_knows_the_range_of_the_counter(optimize, start, selects):
    body = """zero = s32[] constant(0); four = s32[] constant(4)
        below = pred[] compare(i, zero), direction=LT; wrapped = s32[] add(i, four)
        at = s32[] select(below, wrapped, i)
        cell = f32[1] dynamic-slice(v, at), dynamic_slice_sizes={1}
        less = f32[1] negate(cell); v2 = f32[4] dynamic-update-slice(v, less, at)"""
    module = optimize("simplify", counted("v: f32[4] = x -> v2", body, X, start=start))
    assert len(having(Op.SELECT, module)) == selects


@pytest.mark.parametrize("passes", ["simplify", "simplify-while-loops", "hlo-module-dce"])
def test_a_body_that_reads_its_state_whole_needs_every_variable(optimize, passes):
    text = """
        test { s = (s32[], f32[4], f32[4]) parameter(0); i = get-tuple-element(s), index=0
            n = s32[] constant(3); ROOT go = compare(i, n), direction=LT }
        body { s = (s32[], f32[4], f32[4]) parameter(0); whole = opt-barrier(s)
            i = get-tuple-element(whole), index=0; a = get-tuple-element(whole), index=1
            one = s32[] constant(1); j = add(i, one); b = sine(a); ROOT t = tuple(j, b, a) }
        ENTRY e { x = f32[4] parameter(0); zero = s32[] constant(0); t = tuple(zero, x, x)
            w = while(t), condition=test, body=body; ROOT r = get-tuple-element(w), index=2 }"""
    assert having(Op.SINE, optimize(passes, text.replace(";", "\n")))
