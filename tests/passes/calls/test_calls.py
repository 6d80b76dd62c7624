"""call-inliner, defuser, flatten-call-graph and computation-deduplicator."""

import pytest

import hlo_opt
from tests.support import count, expression, find, names

TWICE = """twice { p = f32[4] parameter(0)
    s = f32[4] sine(p), metadata={op_name="sin"}  ROOT t = f32[4] add(s, s) }"""


def entry(lines, before=TWICE, header=""):
    return f"HloModule m{header}\n{before}\nENTRY e {{ x = f32[4] parameter(0)\n{lines} }}"


def tower(height, calls):
    """Each level calls the one below `calls` times."""
    levels = ["f0 {\n x0 = f32[] parameter(0)\n y = f32[] negate(x0)\n}"]
    for level in range(1, height):
        lines = "".join(
            f" x{n + 1} = f32[] call(x{n}), to_apply=f{level - 1}\n" for n in range(calls)
        )
        levels.append(f"f{level} {{\n x0 = f32[] parameter(0)\n{lines}}}")
    return "\n".join(levels)


def test_inlining_keeps_the_order_the_names_and_the_scope(optimize):
    lines = """a = f32[4] call(x), to_apply=twice, metadata={op_name="jit(f)"}
        between = f32[4] abs(a)  ROOT b = f32[4] call(between), to_apply=twice"""
    module = optimize("call-inliner", entry(lines, header=", is_scheduled=true"))
    assert [names(each) for each in module.computations] == [
        ["x", "s", "t", "between", "s.1", "t.1"]
    ]
    assert find(module, "s").metadata["op_name"] == "jit(f)/sin"


@pytest.mark.parametrize(
    ("passes", "operation"),
    [
        ("call-inliner", "call(x), to_apply=twice"),
        ("defuser", "fusion(x), kind=kLoop, calls=twice"),
    ],
)
def test_control_edges_go_to_the_first_and_last_instructions(optimize, passes, operation):
    lines = f"""before = f32[4] abs(x)  c = f32[4] {operation}, control-predecessors={{before}}
        after = f32[4] tanh(x), control-predecessors={{c}}  ROOT y = f32[4] add(c, after)"""
    module = optimize(passes, entry(lines))
    edges = {i.name: [p.name for p in i.control_predecessors] for i in module.instructions()}
    assert {name: before for name, before in edges.items() if before} == {
        "s": ["before"],
        "after": ["t"],
    }


def test_a_call_that_also_waits_through_a_tuple_stays(optimize):
    callee = """log { p = (f32[4]) parameter(0)
        ROOT r = f32[4] custom-call(), custom_call_target="log" }"""
    lines = """first = f32[4] abs(x)  t = (f32[4]) tuple(x), control-predecessors={first}
        c = f32[4] call(t), to_apply=log
        ROOT last = f32[4] negate(x), control-predecessors={c}"""
    assert count(optimize("call-inliner", entry(lines, callee), partly=True), "call") == 1


def test_control_edges_of_nested_calls_are_not_repeated(optimize):
    outer = """outer { q = f32[4] parameter(0)  early = f32[4] cosine(q)
        inner = f32[4] call(q), to_apply=twice, control-predecessors={early}
        ROOT late = f32[4] negate(q), control-predecessors={inner} }"""
    lines = """before = f32[4] abs(x)
        c = f32[4] call(x), to_apply=outer, control-predecessors={before}
        ROOT after = f32[4] tanh(x), control-predecessors={c}"""
    module = optimize("call-inliner", entry(lines, f"{TWICE}\n{outer}"))
    edges = {i.name: [p.name for p in i.control_predecessors] for i in module.instructions()}
    assert {name: before for name, before in edges.items() if before} == {
        "early": ["before"],
        "s": ["early"],
        "late": ["t"],
        "after": ["late"],
    }


@pytest.mark.parametrize(
    "mark",
    ['backend_config="b"', 'frontend_attributes={inlineable="false"}', 'frontend_attributes={_xla_stream_annotation="1"}'],
)  # fmt: skip
def test_a_marked_call_stays(optimize, mark):
    assert (
        count(optimize("call-inliner", entry(f"y = call(x), to_apply=twice, {mark}")), "call") == 1
    )


def test_an_asynchronous_call_stays(optimize):
    lines = "s = ((f32[4]), f32[4]) call-start(x), to_apply=twice  d = f32[4] call-done(s)"
    assert "call-start" in hlo_opt.to_text(optimize("call-inliner", entry(lines)))


def test_the_sharding_of_a_call_goes_to_its_result(optimize):
    module = optimize("call-inliner", entry("y = call(x), to_apply=twice, sharding={replicated}"))
    assert expression(module.entry.root) == "add(sine(x), sine(x))"
    assert module.entry.root.attrs["sharding"].kind == "replicated"


def test_each_inlined_fusion_gets_its_own_body(optimize):
    outer = (
        TWICE + "outer { q = f32[4] parameter(0) f = f32[4] fusion(q), kind=kLoop, calls=twice }"
    )
    module = optimize(
        "call-inliner", entry("a = call(x), to_apply=outer b = call(a), to_apply=outer", outer)
    )
    assert len(module.fused_computations()) == 2


def test_deep_calls_need_no_recursion():
    assert hlo_opt.optimize(tower(3000, 1), "call-inliner").count(" = ") == 2


@pytest.mark.parametrize("passes", ["call-inliner", "flatten-call-graph"])
def test_calls_that_double_are_refused_at_once(passes):
    with pytest.raises(hlo_opt.HloError, match="limit of 1,000,000 instructions"):
        hlo_opt.optimize(tower(60, 2), passes)


def test_flattening_and_deduplicating_undo_each_other(optimize):
    flat = optimize("flatten-call-graph", tower(4, 2))
    callees = [callee for each in flat.computations for callee in each.callees()]
    assert len(callees) == len(set(callees)) == 14
    assert len(optimize("computation-deduplicator", hlo_opt.to_text(flat)).computations) == 4


def test_reducers_stay_shared_and_fused_bodies_apart(optimize):
    total = "sum { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }"
    bodies = total + TWICE + TWICE.replace("twice", "again")
    lines = """m = map(x, x), to_apply=sum  n = map(m, m), to_apply=sum
        f = f32[4] fusion(n), kind=kLoop, calls=twice  g = f32[4] fusion(f), kind=kLoop, calls=again"""
    module = optimize("flatten-call-graph,computation-deduplicator", entry(lines, bodies))
    assert [each.name for each in module.computations] == ["sum", "twice", "again", "e"]


def test_computations_that_differ_in_operand_order_stay_apart(optimize):
    minus = "NAME { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] subtract(ORDER) }"
    bodies = [
        minus.replace("NAME", n).replace("ORDER", o) for n, o in (("f", "a, b"), ("g", "b, a"))
    ]
    lines = "m = map(x, x), to_apply=f  n = map(m, x), to_apply=g"
    assert (
        len(optimize("computation-deduplicator", entry(lines, "".join(bodies))).computations) == 3
    )


def test_equal_computations_with_effects_are_merged_and_each_call_still_has_them(optimize):
    logging = """NAME { p = f32[4] parameter(0)  ROOT q = f32[4] abs(p)
        log = () custom-call(q), custom_call_target="log", custom_call_has_side_effect=true }"""
    bodies = logging.replace("NAME", "f") + logging.replace("NAME", "g")
    lines = "a = call(x), to_apply=f  b = call(a), to_apply=g"
    assert len(optimize("computation-deduplicator", entry(lines, bodies)).computations) == 2
