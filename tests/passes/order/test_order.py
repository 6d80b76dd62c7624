"""root-instruction-sinker and the plain passes on schedules."""

import pytest

import hlo_opt
from tests.support import expression, names


def scheduled(lines):
    return f"HloModule m, is_scheduled=true\nENTRY e {{\n x = f32[4] parameter(0)\n{lines}\n}}"


@pytest.mark.parametrize(
    ("root", "added"),
    [
        ("f32[4]{0:S(1)} negate(x)", ["bitcast"]),
        ("token[] after-all()", ["bitcast"]),
        ("() tuple()", ["tuple"]),
        (
            "((f32[4]), f32[4]) tuple(tuple(x), x)",
            ["get-tuple-element", "get-tuple-element.1", "tuple"],
        ),
    ],
)
def test_a_new_root_is_appended_and_nothing_moves(optimize, root, added):
    text = scheduled(f"ROOT old = {root}\n late = tuple(old)")
    before, module = hlo_opt.parse(text), optimize("root-instruction-sinker", text)
    assert names(module.entry) == names(before.entry) + added
    assert module.entry.root is module.entry.instructions[-1]
    assert module.entry.root.shape is before.entry.root.shape
    assert not hlo_opt.run_passes(module, "root-instruction-sinker")


def test_fused_computations_are_not_sunk_but_callees_are(optimize):
    body = "NAME { ROOT p = f32[4] parameter(0) q = f32[4] abs(p) }\n"
    fused = "f { p = f32[4] parameter(0) ROOT q = f32[4] abs(p) }\n"
    text = scheduled("a = call(x), to_apply=g\n b = f32[4] fusion(a), kind=kLoop, calls=f")
    module = optimize(
        "root-instruction-sinker",
        text.replace("ENTRY", fused + body.replace("NAME", "g") + "ENTRY"),
    )
    assert [expression(each.root) for each in module.computations[:2]] == ["abs(p)", "bitcast(p)"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("e { x = f32[] parameter(0) }", "hlo-memory-scheduler"),
        (
            scheduled("ROOT s = (f32[4], f32[4], u32[]) copy-start(x)\n d = f32[4] copy-done(s)"),
            "cannot sink the root 's'",
        ),
    ],
)
def test_what_cannot_be_sunk_is_refused(text, cause):
    with pytest.raises(hlo_opt.HloError, match=cause):
        hlo_opt.optimize(text, "root-instruction-sinker")


def test_the_trivial_schedule_is_depth_first_and_honours_edges(optimize):
    text = """e { x = f32[4] parameter(0)  c = f32[4] cosine(x)  b = f32[4] abs(x)
        a = f32[4] sine(x), control-predecessors={b}  ROOT y = f32[4] add(a, c)  dead = f32[4] tanh(x) }"""
    module = optimize("hlo-trivial-scheduler", text)
    assert module.is_scheduled
    assert names(module.entry) == ["x", "dead", "b", "a", "c", "y"]


def test_scheduling_again_keeps_a_read_ahead_of_the_update(optimize):
    lines = """u = f32[1] parameter(1)  i = s32[] parameter(2)  own = f32[4] negate(x)
        read = f32[4] abs(own)  put = f32[4] dynamic-update-slice(own, u, i)  y = f32[4] add(put, read)"""
    order = names(optimize("hlo-trivial-scheduler", scheduled(lines)).entry)
    assert order.index("read") < order.index("put")


def test_the_schedule_and_the_edges_can_each_be_dropped_alone(optimize):
    text = scheduled("a = f32[4] abs(x)\n b = f32[4] sine(x), control-predecessors={a}")
    for passes, kept in ("hlo-descheduler", (False, True)), ("control-dep-remover", (True, False)):
        module = optimize(passes, text)
        assert (module.is_scheduled, bool(module.entry.root.control_predecessors)) == kept
